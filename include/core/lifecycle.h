/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Where a task is counted, and what it has been charged.
 *
 * The kernel moves a runnable task between CPUs without a callback, so each task records where
 * the policy last saw it and every callback that may be the first to learn of a move settles it.
 */
#pragma once

#include "core/policy.h"

/* @p, which the policy counts on another CPU, has been moved to ev->cpu. */
static __noinline void leave_old_cpu(const struct event *ev, struct task_struct *p,
				     struct task_state *t)
{
	struct cpu_state *from = cpu_state(t->cpu);

	if (from)
		policy_leave(ev, p, t, from, LEAVE_MIGRATION);
}

/* Count @p on ev->cpu if it is not yet. Returns why it was not; ARRIVE_REQUEUE if it was. */
static __always_inline enum arrival arrive_on_cpu(const struct event *ev, struct task_struct *p,
						  struct task_state *t, bool waking)
{
	enum arrival why = waking ? ARRIVE_WAKEUP : t->forked ? ARRIVE_FORK : ARRIVE_RESTORE;

	if (t->cpu == ev->cpu->id)
		return ARRIVE_REQUEUE;
	if (unlikely(t->cpu != NO_CPU)) {
		leave_old_cpu(ev, p, t);
		why = ARRIVE_MIGRATION;
	}
	t->forked = false;
	t->cpu = ev->cpu->id;
	policy_join(ev, p, t, why);
	return why;
}

/* The same outside an enqueue, where a call costs less than the stack that it saves. */
static __noinline enum arrival settle(const struct event *ev, struct task_struct *p,
				      struct task_state *t)
{
	return arrive_on_cpu(ev, p, t, t->asleep);
}

/* @p is no longer runnable. If it was waiting, the kernel may have moved it here unannounced. */
static __always_inline void depart(const struct event *ev, struct task_struct *p,
				   struct task_state *t, enum departure why)
{
	if (likely(t->cpu == ev->cpu->id))
		policy_leave(ev, p, t, ev->cpu, why);
	else if (t->cpu != NO_CPU)
		leave_old_cpu(ev, p, t);
	t->cpu = NO_CPU;
}

/* Charge @p, the running task, up to now. Charging twice is harmless. */
static __always_inline void charge(const struct event *ev, struct task_struct *p,
				   struct task_state *t)
{
	struct cpu_state *cpu = ev->cpu;
	u64 ns = time_delta(ev->rq->clock_task, cpu->charged_at);

	if (!ns || !cpu->busy)
		return;
	cpu->charged_at += ns;
	cpu->run_ns += ns;
	cpu->busy_ns += ns;
	if (t->cpu == cpu->id)
		policy_charge(ev, p, t, ns);
}

/* The state of ev->cpu's running task, charged up to now; NULL if none of ours is running. */
static __always_inline struct task_state *charge_current(const struct event *ev)
{
	struct task_struct *p;
	struct task_state *t;

	if (ev->charged || !ev->cpu->busy)
		return ev->charged;
	p = get_running_task(ev->rq, ev->cpu->id);
	if (!p)
		return NULL;
	t = task_state(p);
	if (t && t->cpu == ev->cpu->id)
		charge(ev, p, t);
	else
		t = NULL;
	put_running_task(p);
	((struct event *)ev)->charged = t;
	return t;
}
