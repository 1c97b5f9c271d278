/* SPDX-License-Identifier: GPL-2.0-only */
/* The bookkeeping of a switch, and its statistics. */
#pragma once

#include "core/held.h"

static __always_inline void count_migration(s32 from, s32 to)
{
	switch (cpu_distance(from, to)) {
	case DISTANCE_SMT:
		return count(CTR_MIGRATIONS_SMT);
	case DISTANCE_LLC:
		return count(CTR_MIGRATIONS_LLC);
	case DISTANCE_NODE:
		return count(CTR_MIGRATIONS_NODE);
	default:
		return count(CTR_MIGRATIONS_REMOTE);
	}
}

static __always_inline void count_switch(enum stop_cause cause)
{
	switch (cause) {
	case STOP_EXPIRED:
		return count(CTR_SWITCHES_EXPIRED);
	case STOP_PREEMPTED:
		return count(CTR_SWITCHES_PREEMPTED);
	case STOP_YIELDED:
		return count(CTR_SWITCHES_YIELDED);
	case STOP_DISPLACED:
		return count(CTR_SWITCHES_DISPLACED);
	}
}

/* @p is switched in. It may have been pulled from another CPU or a hold, or woken unseen. */
static __always_inline void switch_in(const struct event *ev, struct task_struct *p,
				      struct task_state *t)
{
	struct cpu_state *cpu = ev->cpu;

	if (t->cpu != cpu->id) {
		end_hold(t);
		if (settle(ev, p, t) == ARRIVE_MIGRATION)
			count(CTR_STEALS);
	}
	if (t->last_cpu != cpu->id && t->last_cpu != NO_CPU)
		count_migration(t->last_cpu, cpu->id);
	t->last_cpu = cpu->id;
	if (unlikely(ev->cfg->histograms) && (t->queued_at || t->asleep))
		record_wait(policy_class(p, t),
			    time_delta(ev->now, t->queued_at ?: cpu->skipped_at));
	cpu->chatty = t->asleep | t->woken_by;
	t->queued_at = 0;
	t->asleep = false;
	t->wake_flags = 0;
	t->woken_by = NOT_WOKEN;

	t->running = true;
	cpu->busy = true;
	cpu->resting = false;
	cpu->changed_at = ev->now;
	cpu->charged_at = ev->rq->clock_task;
	cpu->run_ns = 0;
}

static __always_inline void switch_out(const struct event *ev, struct task_struct *p,
				       struct task_state *t, bool runnable)
{
	struct cpu_state *cpu = ev->cpu;

	charge(ev, p, t);
	if (unlikely(ev->cfg->histograms))
		record_run(policy_class(p, t), cpu->run_ns);
	policy_stop(ev, p, t, runnable);
	t->stopped_at = ev->now;
	t->running = false;
	cpu->busy = false;
	cpu->protected = false;
	cpu->changed_at = ev->now;
}
