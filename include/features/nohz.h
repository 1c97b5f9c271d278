/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Leaving a lone task on a nohz_full CPU alone.
 *
 * The kernel stops the tick for a task that is switched in with an endless slice, and looks at
 * the slice at no other time. So a task that becomes the only one steps aside and comes straight
 * back. And one that gets company may go on without a tick, so there the timer ends every slice.
 */
#pragma once

#include "core/place.h"
#include "kernel/cgroup.h"

static __always_inline bool is_nohz_full(const struct cpu_state *cpu)
{
	return any_nohz_full && cpu->nohz_full;
}

/* Whether nothing would come of interrupting @p, the running task. */
static __always_inline bool needs_no_tick(const struct event *ev, const struct task_struct *p)
{
	return is_nohz_full(ev->cpu) && ev->rq->scx.nr_running == 1 && !ev->cpu->contended &&
	       !has_quota(p);
}

static __always_inline void nohz_dispatch(const struct event *ev)
{
	if (any_nohz_full)
		ev->cpu->nohz.stepped_aside = false;
}

/* Whether @p, which a dispatch is about to keep, must be switched in anew for the tick to stop. */
static __always_inline bool nohz_step_aside(const struct event *ev, const struct task_struct *p)
{
	if (!needs_no_tick(ev, p) || ev->rq->scx.flags & SCX_RQ_CAN_STOP_TICK)
		return false;
	ev->cpu->nohz.stepped_aside = true;
	return true;
}

/* Returns whether @p had stepped aside, and is now on its way back. */
static __always_inline bool nohz_enqueue(const struct event *ev, struct task_struct *p, u64 flags)
{
	if (!is_nohz_full(ev->cpu) || !ev->cpu->nohz.stepped_aside || !(flags & SCX_ENQ_LAST))
		return false;
	run_next(p, 0);
	scx_bpf_kick_cpu(ev->cpu->id, 0);
	return true;
}

/* @p has been given a slice. cpu.slice_end stays, for when another task arrives. */
static __always_inline void nohz_run(const struct event *ev, struct task_struct *p)
{
	if (needs_no_tick(ev, p))
		scx_bpf_task_set_slice(p, SCX_SLICE_INF);
	else if (is_nohz_full(ev->cpu))
		set_alarm(ev, ev->cpu->slice_end);
}

/* Whether this is the tick that another CPU makes for a stopped one, once a second. */
static __always_inline bool nohz_is_remote_tick(const struct event *ev, const struct task_struct *p)
{
	return needs_no_tick(ev, p) && p->scx.slice == SCX_SLICE_INF;
}
