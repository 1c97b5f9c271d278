/* SPDX-License-Identifier: GPL-2.0-only */
/* What one callback works with. */
#pragma once

#include "core/state.h"

struct event {
	const struct settings *cfg; /* read once, so that an update is seen whole or not at all */
	struct cpu_state *cpu;	    /* locked, except in select_cpu; not always the executing CPU */
	struct rq *rq;		    /* the kernel's run queue of @cpu */
	u64 now;		    /* nanoseconds, comparable across CPUs */
	struct task_state *charged; /* charge_current()'s memo, or NULL */
};

/*
 * It fails for a CPU that was offline at load. That one has no queues: until the restart, its tasks
 * take turns in order.
 */
static __always_inline bool open_untimed_event(struct event *ev, s32 cpu)
{
	ev->cfg = settings();
	ev->charged = NULL;
	ev->cpu = cpu_state(cpu);
	if (unlikely(!ev->cpu || !ev->cpu->rq_address))
		return false;
	ev->rq = runqueue_at(ev->cpu->rq_address);
	return true;
}

/* In a callback that is handed @cpu's run queue locked, with a fresh clock. */
static __always_inline bool open_locked_event(struct event *ev, s32 cpu)
{
	if (!open_untimed_event(ev, cpu))
		return false;
	ev->now = locked_now(ev->rq);
	return true;
}

/* Deeper into a dispatch. */
static __always_inline bool open_event(struct event *ev, s32 cpu)
{
	if (!open_untimed_event(ev, cpu))
		return false;
	ev->now = dispatch_now();
	return true;
}

/* Open the event of a callback about @p. That may execute on any CPU, so ask the task. */
static __always_inline struct task_state *open_task_event(struct event *ev, struct task_struct *p)
{
	struct task_state *t = task_state(p);

	if (likely(open_locked_event(ev, task_cpu(p)) && t))
		return t;
	count(CTR_FALLBACK_NO_STATE);
	return NULL;
}

/* The values of the first rule that matches @p, or NULL. */
static __always_inline const struct rule_values *
rule_of(const struct event *ev, struct task_struct *p, struct task_state *t)
{
	return task_rule(ev->cfg, p, &t->rule);
}
