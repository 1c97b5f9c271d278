/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Slices that end on time.
 *
 * The kernel notices a spent slice only at a tick, so each CPU has a timer that makes it choose
 * again. Programming a timer costs more than a switch. It is therefore armed only while a task
 * waits, only if no earlier firing is pending, and never cancelled: when it fires it rereads
 * its alarm. The kernel's own slice stays set, which makes the tick the backstop for every
 * race here.
 */
#pragma once

#include "core/event.h"

/* Below this a task would spend its turn on being switched in. */
#define MIN_SLICE_NS (50 * USEC)

/* Slices shrink until all the tasks of a CPU fit into this. */
#define MAX_ROUND_NS (10 * SEC_NS)

/* An alarm this near is due: another interrupt would cost more than the error. */
#define TIMER_SLACK_NS (5 * USEC)

/* A CPU that is this late with a dispatch is not about to make it. */
#define LOST_AFTER_NS (25 * MSEC)

static void start_timer(struct cpu_state *cpu, u64 now, u64 at)
{
	WRITE_ONCE(cpu->slice_timer.fires_at, at);
	if (bpf_timer_start(&cpu->timer, time_delta(at, now), BPF_F_TIMER_CPU_PIN)) {
		WRITE_ONCE(cpu->slice_timer.fires_at, 0);
		count(CTR_FALLBACK_TIMER);
	}
}

/*
 * A higher class has @cpu, which cannot dispatch for the tasks that it holds. Busy CPUs come for
 * those by themselves, through the guard. Idle ones must be woken.
 */
static __always_inline void call_for_help(struct cpu_state *cpu, u64 now, u64 alarm_at)
{
	const struct cpu_topology *topo = topology_of(cpu->id);
	u32 i;

	start_timer(cpu, now, now + LOST_AFTER_NS);
	if (!topo || time_before(now, alarm_at + LOST_AFTER_NS))
		return;
	bpf_for(i, 0, topo->nr_nearest)
		scx_bpf_kick_cpu(nearest_cpu(topo, i), SCX_KICK_IDLE);
}

static int timer_fired(void *map, u32 *id, struct cpu_state *cpu)
{
	u64 now = unlocked_now(), alarm_at;

	WRITE_ONCE(cpu->slice_timer.fires_at, 0);
	alarm_at = READ_ONCE(cpu->slice_timer.alarm_at);
	if (!alarm_at)
		return 0;
	if (time_before(now + TIMER_SLACK_NS, alarm_at)) {
		start_timer(cpu, now, alarm_at);
	} else {
		scx_bpf_kick_cpu(cpu->id, SCX_KICK_PREEMPT);
		count(CTR_TIMER_KICKS);
		if (unlikely(READ_ONCE(cpu->nr_held)) && cpu_is_lost(runqueue_at(cpu->rq_address)))
			call_for_help(cpu, now, alarm_at);
	}
	return 0;
}

static s32 slice_init_cpu(struct cpu_state *cpu)
{
	return bpf_timer_init(&cpu->timer, &cpus, CLOCK_MONOTONIC)
		       ?: bpf_timer_set_callback(&cpu->timer, timer_fired);
}

/* Make ev->cpu dispatch at @at or sooner, even if it idles. Each new slice clears the alarm. */
static __noinline void set_alarm(const struct event *ev, u64 at)
{
	struct cpu_state *cpu = ev->cpu;
	bool remote = bpf_get_smp_processor_id() != cpu->id;
	u64 fires_at;

	if (cpu->slice_timer.alarm_at && time_before(cpu->slice_timer.alarm_at, at))
		at = cpu->slice_timer.alarm_at;
	WRITE_ONCE(cpu->slice_timer.alarm_at, at);

	/* A timer stays on the CPU that armed it, and would keep that one awake: take it home. */
	fires_at = READ_ONCE(cpu->slice_timer.fires_at);
	if (fires_at && !time_before(at, fires_at) && (remote || !cpu->slice_timer.remote))
		return;
	cpu->slice_timer.remote = remote;
	start_timer(cpu, ev->now, at);
}

static __always_inline void clear_alarm(const struct event *ev)
{
	WRITE_ONCE(ev->cpu->slice_timer.alarm_at, 0);
}

/*
 * Have ev->cpu dispatch at @at or sooner, whatever runs by then, once a slice or an idle spell
 * begins. Each dispatch that may choose cancels the debt, so owe it again there if it still stands.
 */
static __always_inline void owe_dispatch(const struct event *ev, u64 at)
{
	if (!ev->cpu->owed_at || time_before(at, ev->cpu->owed_at))
		ev->cpu->owed_at = at;
}

static __always_inline bool dispatch_is_owed(const struct event *ev)
{
	return unlikely(ev->cpu->owed_at) && !time_before(ev->now, ev->cpu->owed_at);
}

/* Have the running task's slice end on time, now that something waits for that. */
static __always_inline void time_slice_end(const struct event *ev)
{
	struct cpu_state *cpu = ev->cpu;
	u64 fires_at;

	/* A round of rescues that each lasted until a tick would outlast the watchdog. */
	if (!ev->cfg->slice_timer && !cpu->nohz_full && !cpu->protected)
		return;
	if (!cpu->slice_timer.alarm_at) {
		/* The usual case of set_alarm(), without the call. */
		WRITE_ONCE(cpu->slice_timer.alarm_at, cpu->slice_end);
		fires_at = READ_ONCE(cpu->slice_timer.fires_at);
		if (fires_at && !time_before(cpu->slice_end, fires_at) && !cpu->slice_timer.remote)
			return;
	}
	set_alarm(ev, cpu->slice_end);
}

/* @ns, or less if that is what it takes to give @runnable tasks a turn each within @round_ns. */
static __always_inline u64 fit_turn(u64 ns, u32 runnable, u64 round_ns)
{
	if (unlikely(ns * runnable > round_ns))
		ns = round_ns / runnable;
	return max(ns, MIN_SLICE_NS);
}

/* Give @p, the running task, @ns from now. */
static __always_inline void start_slice(const struct event *ev, struct task_struct *p, u64 ns)
{
	struct cpu_state *cpu = ev->cpu;
	u32 runnable = nr_runnable(cpu, ev->rq);

	ns = fit_turn(ns, runnable, MAX_ROUND_NS);
	cpu->stop_cause = STOP_EXPIRED;
	cpu->brief = false;
	cpu->slice_end = ev->now + ns;
	scx_bpf_task_set_slice(p, ns);
	clear_alarm(ev);
	if (runnable > 1 || cpu->contended)
		time_slice_end(ev);
	if (unlikely(cpu->owed_at) && !cpu->protected)
		set_alarm(ev, cpu->owed_at);
}

/* End the running task's slice within @ns, unless it is protected. */
static inline void shorten_slice(const struct event *ev, u64 ns)
{
	u64 end = ev->now + max(ns, MIN_SLICE_NS);

	if (ev->cpu->protected || !time_before(end, ev->cpu->slice_end))
		return;
	ev->cpu->slice_end = end;
	time_slice_end(ev);
}

/* Whether a kick that was meant for its predecessor would end a protected turn that has just begun.
 */
static __always_inline bool is_barely_protected(const struct cpu_state *cpu)
{
	return unlikely(cpu->protected) && cpu->run_ns < MIN_SLICE_NS / 2 &&
	       cpu->stop_cause != STOP_YIELDED;
}

/* In a dispatch: what is left of the running task's protected turn; 0 if there is none. */
static __always_inline u64 protection_left(const struct event *ev)
{
	struct cpu_state *cpu = ev->cpu;

	if (likely(!cpu->protected))
		return 0;
	if (time_before(ev->now + MIN_SLICE_NS, cpu->slice_end) && cpu->stop_cause != STOP_YIELDED)
		return cpu->slice_end - ev->now;
	if (is_barely_protected(cpu))
		return MIN_SLICE_NS;
	cpu->protected = false;
	return 0;
}
