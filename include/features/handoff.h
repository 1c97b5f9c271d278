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

/* Returns whether it has handed @p the CPU. */
static __always_inline bool handoff_enqueue(const struct event *ev, struct task_struct *p,
					    struct task_state *t, enum arrival why,
					    const struct placement *place)
{
	struct cpu_state *cpu = ev->cpu;

	if (why != ARRIVE_WAKEUP || place->urgency != WAIT || !cpu->busy || !expects_handoff(ev) ||
	    !may_skip_queue(ev, cpu->handoff.pending))
		return false;
	t->handoff.handed = true;
	cpu->handoff.pending = true;
	run_next(p);
	time_slice_end(ev);
	count(CTR_HANDOFFS);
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

/* @t is queued anew, so it no longer waits in the local queue. */
static __always_inline void handoff_forget(struct task_state *t)
{
	t->handoff.handed = false;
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
	return ev->rq->scx.local_dsq.nr && ev->now - ev->cpu->handoff.woken_at > HANDOFF_WINDOW_NS;
}

/* @t starts. If it was handed the CPU and now has rivals, the policy has yet to choose. */
static __always_inline void handoff_start(const struct event *ev, struct task_state *t)
{
	if (!t->handoff.handed)
		return;
	t->handoff.handed = false;
	ev->cpu->handoff.pending = false;
	if (likely(ev->rq->nr_running == 1))
		return;
	count(CTR_FALLBACK_HANDOFF);
	scx_bpf_kick_cpu(ev->cpu->id, SCX_KICK_PREEMPT);
}
