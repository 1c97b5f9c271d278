/* SPDX-License-Identifier: GPL-2.0-only */
/* A task's priority and its slice, as both modes see them. */
#pragma once

#include "core/core.h"
#include "marks.h"
#include "families/survey.h"
#include "families/timeshare.h"

/* More than any slice. */
#define SPENT_NS (2 * SEC_NS)

static __always_inline u16 attributes_of(const struct task_struct *p)
{
	return p->policy << 8 | p->static_prio;
}

/* Work out t->policy.pri. Global, to be verified once. */
__noinline int prioritise(const struct settings *cfg __arg_nonnull,
			  struct task_struct *p __arg_trusted, struct task_state *t __arg_nonnull)
{
	struct policy_task *task = &t->policy;
	u64 bequest = collect_bequest(t), mark = RULE_MARK_AUTO;

	if (bequest)
		interact_update(&task->history, bequest, 0);
	if (cfg->nr_rules && !is_classic(cfg))
		mark = find_mark(cfg, p, &t->rule, &task->marking);
	if (p->policy == SCHED_BATCH)
		mark = RULE_MARK_BATCH;

	task->attributes = attributes_of(p);
	if (p->policy == SCHED_IDLE)
		task->pri = PRI_IDLE;
	else if (task->kernel)
		task->pri = PRI_KERNEL;
	else
		task->pri = timeshare_priority(interact_score(&task->history, cfg->interact),
					       task_nice(p), usage_levels(&task->window),
					       cfg->interact, mark);
	return 0;
}

/* Record that a task has run or slept until @now. Global, to be verified once. */
__noinline int account(struct policy_task *task __arg_nonnull, u64 now, u64 run_ns, u64 sleep_ns)
{
	interact_update(&task->history, run_ns, sleep_ns);
	window_update(&task->window, now, run_ns);
	return 0;
}

/* What is left of @task's slice on ev->cpu. A classic slice follows the load as it changes. */
static __always_inline u64 slice_left(const struct event *ev, const struct policy_task *task)
{
	u64 slice = task->budget_ns;

	if (is_classic(ev->cfg))
		slice = slice_for_load(ev->cfg->slice_ns, nr_runnable(ev->cpu, ev->rq));
	return time_delta(slice, task->used_ns);
}

static __always_inline bool is_spent(const struct event *ev, const struct policy_task *task)
{
	return slice_left(ev, task) < MIN_SLICE_NS;
}

static __always_inline u64 queue_for(s32 cpu, u64 key)
{
	return key < BATCH_KEYS ? INTERACTIVE(cpu) : CALENDAR(cpu);
}

/* The lowest key that waits on ev->cpu. */
static __always_inline u64 first_waiting_key(const struct event *ev)
{
	u64 key = ev->cpu->policy.sole_key;

	if (!nr_waiting(ev->cpu, ev->rq))
		return NO_KEY;
	if (key != NO_KEY)
		return key;
	key = first_key(INTERACTIVE(ev->cpu->id));
	return key != NO_KEY ? key : first_key(CALENDAR(ev->cpu->id));
}

/* Take the waiter with the key @first, unless the running task's key, @own, is lower. */
static __always_inline bool take_local(const struct event *ev, u64 first, u64 own)
{
	if (first == NO_KEY || first > own)
		return false;
	if (take_first(ev->cpu, queue_for(ev->cpu->id, first)))
		return true;
	/* Another CPU was quicker. */
	return own == NO_KEY && (take_first(ev->cpu, INTERACTIVE(ev->cpu->id)) ||
				 take_first(ev->cpu, CALENDAR(ev->cpu->id)));
}
