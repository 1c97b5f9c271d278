/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Where a task is counted, and what it has been charged.
 *
 * The kernel moves a runnable task between CPUs without a callback, so each task records where
 * the policy last saw it and every callback that may be the first to learn of a move settles it.
 */
#pragma once

#include "core/policy.h"

static __noinline void leave(const struct event *ev, struct task_struct *p, struct task_state *t,
			     enum departure why)
{
	struct cpu_state *from = t->cpu == ev->cpu->id ? ev->cpu : cpu_state(t->cpu);

	if (from)
		policy_leave(ev, p, t, from, why);
	t->cpu = NO_CPU;
}

/* Count @p on ev->cpu if it is not yet. Returns why it was not; ARRIVE_REQUEUE if it was. */
static __noinline enum arrival settle(const struct event *ev, struct task_struct *p,
				      struct task_state *t, bool waking)
{
	enum arrival why = waking ? ARRIVE_WAKEUP : t->forked ? ARRIVE_FORK : ARRIVE_RESTORE;

	if (t->cpu == ev->cpu->id)
		return ARRIVE_REQUEUE;
	if (t->cpu != NO_CPU) {
		leave(ev, p, t, LEAVE_MIGRATION);
		why = ARRIVE_MIGRATION;
	}
	t->forked = false;
	t->cpu = ev->cpu->id;
	policy_join(ev, p, t, why);
	return why;
}

/* leave() for a task that the kernel may have moved here unannounced. */
static __always_inline void depart(const struct event *ev, struct task_struct *p,
				   struct task_state *t, enum departure why)
{
	if (t->cpu == NO_CPU)
		return;
	if (unlikely(t->cpu != ev->cpu->id))
		settle(ev, p, t, false);
	leave(ev, p, t, why);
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
