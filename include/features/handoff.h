/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Handing a CPU from a task that is about to sleep to the one that it has just woken.
 *
 * A lone waiter runs next under any policy, so it may wait in the local queue, which saves an
 * ordered queue and a dispatch. But there it can be neither stolen nor overtaken. So this is done
 * only while a CPU's tasks keep sleeping right after such a wake-up, and a wrong guess is undone
 * by the next tick: the waiter starts, and the CPU at once chooses again.
 */
#pragma once

#include "core/place.h"

/* How soon after the wake-up a task must sleep, and how many in a row must have done so. */
#define HANDOFF_WINDOW_NS (50 * USEC)
#define HANDOFF_STREAK	  8

/* A wakee is to wait on ev->cpu, which is busy. Returns whether that will be brief. */
static __always_inline bool expects_handoff(const struct event *ev)
{
	struct cpu_state *cpu = ev->cpu;

	if (ev->rq->nr_running != 2 || cpu->contended || !ev->cfg->handoff) {
		cpu->handoff.streak = 0;
		return false;
	}
	cpu->handoff.woken_at = ev->now;
	return cpu->handoff.streak >= HANDOFF_STREAK;
}

static __always_inline void hand_over(const struct event *ev, struct task_struct *p)
{
	ev->cpu->handoff.handed = address_of(p);
	ev->cpu->handoff.pending = true;
	run_next(p, 0);
	time_slice_end(ev);
	count(CTR_HANDOFFS);
}

/* Returns whether it has handed @p the CPU. */
static __always_inline bool handoff_enqueue(const struct event *ev, struct task_struct *p,
					    enum arrival why, const struct placement *place)
{
	struct handoff_cpu *handoff = &ev->cpu->handoff;

	if (why != ARRIVE_WAKEUP || place->urgency != WAIT || !ev->cpu->busy ||
	    !expects_handoff(ev) || !may_skip_queue(ev, handoff->pending))
		return false;
	handoff->partners[1] = handoff->partners[0];
	handoff->partners[0] = address_of(p);
	hand_over(ev, p);
	return true;
}

/* The same without asking the policy, if that has given its answer about @p within this tick. */
static __always_inline bool handoff_again(const struct event *ev, struct task_struct *p)
{
	const struct handoff_cpu *handoff = &ev->cpu->handoff;
	u64 address = address_of(p);

	if ((address != handoff->partners[0] && address != handoff->partners[1]) ||
	    !expects_handoff(ev) || ev->cpu->protected || dispatch_is_owed(ev))
		return false;
	hand_over(ev, p);
	return true;
}

/* Whether a task may take ev->cpu at once. It goes before one that was handed the CPU. */
static __always_inline bool handoff_overtake(const struct event *ev)
{
	if (!may_skip_queue(ev, ev->cpu->handoff.pending) || cpu_is_lost(ev->rq))
		return false;
	ev->cpu->handoff.pending = false;
	return true;
}

/* @p is queued anew, so it no longer waits in the local queue. */
static __always_inline void handoff_forget(const struct event *ev, const struct task_struct *p)
{
	if (ev->cpu->handoff.handed == address_of(p))
		ev->cpu->handoff.handed = 0;
}

/* The running task is switched out. */
static __always_inline void handoff_stop(const struct event *ev, bool runnable)
{
	struct cpu_state *cpu = ev->cpu;

	if (!runnable && ev->now - cpu->handoff.woken_at < HANDOFF_WINDOW_NS)
		cpu->handoff.streak++;
	else
		cpu->handoff.streak = 0;
}

/* Returns whether to dispatch, since a waiter has been left in the local queue. */
static __always_inline bool handoff_tick(const struct event *ev)
{
	/* Policies balance in their dispatches, so there must be some. */
	ev->cpu->handoff.streak = 0;
	ev->cpu->handoff.partners[0] = ev->cpu->handoff.partners[1] = 0;
	return ev->rq->scx.local_dsq.nr && ev->now - ev->cpu->handoff.woken_at > HANDOFF_WINDOW_NS;
}

/* @p starts. If it was handed the CPU and now has rivals, the policy has yet to choose. */
static __always_inline void handoff_start(const struct event *ev, const struct task_struct *p)
{
	if (ev->cpu->handoff.handed != address_of(p))
		return;
	ev->cpu->handoff.handed = 0;
	ev->cpu->handoff.pending = false;
	if (likely(ev->rq->nr_running == 1))
		return;
	count(CTR_FALLBACK_HANDOFF);
	scx_bpf_kick_cpu(ev->cpu->id, SCX_KICK_PREEMPT);
}
