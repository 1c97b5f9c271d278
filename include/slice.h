/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Slices that end on time.
 *
 * The kernel notices a spent slice only at a tick, so each CPU has a timer that makes it choose
 * again. Programming a timer costs more than a switch. It is therefore armed only while a task
 * waits, only if no earlier firing is pending, and never cancelled: when it fires it rereads
 * cpu.alarm_at. The kernel's own slice stays set, which makes the tick the backstop for every
 * race here.
 */
#pragma once

#include "state.h"

/* Below this a task would spend its turn on being switched in. */
#define MIN_SLICE_NS (50 * USEC)

/* Slices shrink until all the tasks of a CPU fit into this. */
#define MAX_ROUND_NS (10 * SEC_NS)

/* An alarm this near is due: another interrupt would cost more than the error. */
#define TIMER_SLACK_NS (5 * USEC)

static void start_timer(struct cpu_state *cpu, u64 now, u64 at)
{
	WRITE_ONCE(cpu->timer_at, at);
	if (bpf_timer_start(&cpu->timer, time_delta(at, now), BPF_F_TIMER_CPU_PIN)) {
		WRITE_ONCE(cpu->timer_at, 0);
		count(CTR_FALLBACK_TIMER);
	}
}

static int timer_fired(void *map, u32 *id, struct cpu_state *cpu)
{
	u64 now = unlocked_now(), alarm_at;

	WRITE_ONCE(cpu->timer_at, 0);
	alarm_at = READ_ONCE(cpu->alarm_at);
	if (!alarm_at)
		return 0;
	if (time_before(now + TIMER_SLACK_NS, alarm_at)) {
		start_timer(cpu, now, alarm_at);
	} else {
		scx_bpf_kick_cpu(cpu->id, SCX_KICK_PREEMPT);
		count(CTR_TIMER_KICKS);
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
	u64 timer_at;

	if (cpu->alarm_at && time_before(cpu->alarm_at, at))
		at = cpu->alarm_at;
	WRITE_ONCE(cpu->alarm_at, at);

	/* A timer stays on the CPU that armed it, and would keep that one awake: take it home. */
	timer_at = READ_ONCE(cpu->timer_at);
	if (timer_at && !time_before(at, timer_at) && (remote || !cpu->timer_is_remote))
		return;
	cpu->timer_is_remote = remote;
	start_timer(cpu, ev->now, at);
}

/* Have the running task's slice end on time, now that something waits for that. */
static __always_inline void time_slice_end(const struct event *ev)
{
	struct cpu_state *cpu = ev->cpu;
	u64 timer_at;

	/* A round of rescues that each lasted until a tick would outlast the watchdog. */
	if (!ev->cfg->slice_timer && !cpu->nohz_full && !cpu->protected)
		return;
	if (!cpu->alarm_at) {
		/* The usual case of set_alarm(), without the call. */
		WRITE_ONCE(cpu->alarm_at, cpu->slice_end);
		timer_at = READ_ONCE(cpu->timer_at);
		if (timer_at && !time_before(cpu->slice_end, timer_at) && !cpu->timer_is_remote)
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
	u32 runnable = nr_runnable(ev->cpu, ev->rq);

	ns = fit_turn(ns, runnable, MAX_ROUND_NS);
	scx_bpf_task_set_slice(p, ns);
	ev->cpu->slice_end = ev->now + ns;
	WRITE_ONCE(ev->cpu->alarm_at, 0);
	if (runnable > 1 || ev->cpu->contended)
		time_slice_end(ev);
}

/* End the running task's slice within @ns, unless it is being rescued. */
static inline void shorten_slice(const struct event *ev, u64 ns)
{
	u64 end = ev->now + max(ns, MIN_SLICE_NS);

	if (ev->cpu->protected || !time_before(end, ev->cpu->slice_end))
		return;
	ev->cpu->slice_end = end;
	time_slice_end(ev);
}
