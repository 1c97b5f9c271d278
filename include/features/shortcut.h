/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Wake-ups that leave nothing to decide: the task's last CPU is idle, or has nothing else to run.
 *
 * Such a task goes straight to the local queue, without a look at its state. The policy and the
 * cgroup gate first meet it as it starts, as they meet one that has been pulled.
 */
#pragma once

#include "core/place.h"

static __always_inline bool shortcuts_apply(const struct event *ev)
{
	return ev->cfg->handoff && policy_allows_shortcuts(ev);
}

/* In a wake-up: claim ev->cpu, where @p last ran, if no CPU could be better. */
static __always_inline bool shortcut_claim(const struct event *ev, const struct task_struct *p)
{
	s32 id = ev->cpu->id;

	if (asymmetric_capacity || ev->rq->nr_running ||
	    (nr_llcs > 1 && cpu_distance(bpf_get_smp_processor_id(), id) > DISTANCE_LLC))
		return false;
	return (!smt_enabled || core_is_idle(id)) && claim_cpu(p, id);
}

/*
 * Insert @p, which has claimed ev->cpu, and so spare it the enqueue. That CPU is not locked, and
 * may have work by the time that @p arrives. Only a kernel that then hands the task back will do.
 */
static __always_inline void shortcut_insert(const struct event *ev, struct task_struct *p)
{
	if (!ONTO_IDLE_CPU || ev->cfg->histograms || READ_ONCE(ev->cpu->owed_at))
		return;
	run_next(p, ONTO_IDLE_CPU);
}

/* Returns whether @p, which is waking, has been made the next task of ev->cpu. */
static __always_inline bool shortcut_enqueue(const struct event *ev, struct task_struct *p)
{
	if (!cpu_is_vacant(ev) || !may_skip_queue(ev, 0))
		return false;
	run_next(p, ONTO_IDLE_CPU);
	return true;
}
