/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Which tasks of a barred seat run all the same. They are billed like any other, and the seat's bar
 * rises with the cgroup's debt, so that more threads buy no more grace.
 */
#pragma once

#include "features/cgroups/syscall_exit.h"
#include "features/cgroups/verdict.h"

/* How much CPU time one task gets, out of quota: after a sleep, and to leave the kernel. */
#define LIGHT_GRACE_NS	 (100 * USEC)
#define KERNEL_GRACE_NS	 (2 * MSEC)
#define SYSCALL_GRACE_NS MAX_GRACE_NS

/* The turn of a task that others wait for, while its cgroup is ahead of its share. */
#define WAITED_FOR_TURN_NS MSEC

static __always_inline bool is_needed(const struct task_struct *p, u64 grace_ns)
{
	return is_halting(p) || is_waited_for(p) ||
	       (grace_ns < 2 * KERNEL_GRACE_NS && may_begin_a_stop(p));
}

/*
 * An interrupt can look like a page fault: in a string instruction, and always under emulation.
 * A task whose registers have changed without a fault has been back to user mode.
 */
static __always_inline bool is_still_faulting(struct task_struct *p, struct cgroups_task *task)
{
	u16 faults = p->min_flt + p->maj_flt;
	u32 digest = user_digest(p);

	if (task->grace_ns && faults == task->faults && digest != task->digest)
		task->grace_ns = max(task->grace_ns, (u32)KERNEL_GRACE_NS);
	task->faults = faults;
	task->digest = digest;
	return task->grace_ns < KERNEL_GRACE_NS;
}

static __always_inline bool may_hold_a_lock(struct task_struct *p, struct cgroups_task *task,
					    u64 now)
{
	switch (position_of(p)) {
	case IN_SYSCALL:
		if (task->grace_ns > STUBBORN_NS)
			request_exit_hook(now);
		return task->grace_ns < SYSCALL_GRACE_NS;
	case IN_FAULT:
		return is_still_faulting(p, task);
	case IN_WORKER:
		return task->grace_ns < KERNEL_GRACE_NS;
	default:
		return false;
	}
}

__noinline int pass_of(struct task_struct *p __arg_trusted, struct cgroups_task *task __arg_nonnull,
		       bool dry, u64 now)
{
	if (is_needed(p, task->grace_ns))
		return PASS_ALWAYS;
	/* Timers, I/O and RCU wait for kernel threads. */
	if (!dry)
		return is_kthread(p) ? PASS_ALWAYS : PASS_NONE;
	/* A voluntary sleep is in a system call too, but it holds no lock. */
	if ((task->rested || task->pass == PASS_LIGHT) && task->grace_ns < LIGHT_GRACE_NS)
		return PASS_LIGHT;
	return !task->rested && may_hold_a_lock(p, task, now) ? PASS_KERNEL : PASS_NONE;
}

/* Whether @p may run, where its @seat's last verdict does not settle that. */
__noinline int judge_task(struct cgroups_cpu *gate __arg_nonnull, struct seat *seat __arg_nonnull,
			  struct task_struct *p __arg_trusted,
			  struct cgroups_task *task __arg_nonnull, u64 now)
{
	bool stale = seat->unbilled_ns >= max(seat->allowance_ns, MIN_SLICE_NS) ||
		     time_delta(now, seat->settled_at) >= tick_ns;

	if (unlikely(seat->index == SPARE_SEAT)) {
		seat->group = group_address(p);
		seat->realm = 0;
		stale = true;
	}
	seat->reach = p->nr_cpus_allowed;
	if (stale)
		judge_seat(gate, seat, now, false);
	else if (seat->bar && !seat->dry)
		rank_seat(gate, seat, now);

	if (!seat->bar) {
		task->pass = PASS_NONE;
		task->grace_ns = 0;
		task->turn_ns = 0;
		if (seat->strict)
			task->turn_ns = max((u64)time_delta(seat->allowance_ns, seat->unbilled_ns),
					    MIN_ALLOWANCE_NS);
		return true;
	}
	task->pass = pass_of(p, task, seat->dry, now);
	task->turn_ns = seat->dry ? MIN_ALLOWANCE_NS : WAITED_FOR_TURN_NS;
	if (p->flags & PF_EXITING || (is_kthread(p) && !seat->dry))
		task->turn_ns = 0;
	return task->pass >= seat->bar;
}

/* Whether @p, which has @seat on ev->cpu, may run. */
static __always_inline bool passes(const struct event *ev, struct task_struct *p,
				   struct task_state *t, struct seat *seat)
{
	/* A task that is alone and has no quota needs no verdict, and so no shared memory. */
	if (unlikely(ev->now >= seat->open_until) &&
	    (ev->rq->scx.nr_running > 1 || seat->bar || !seat->listed || has_quota(p)))
		return judge_task(&ev->cpu->cgroups, seat, p, &t->cgroups, ev->now);
	t->cgroups.pass = PASS_NONE;
	t->cgroups.grace_ns = 0;
	t->cgroups.turn_ns = 0;
	return true;
}

/* Tell the policy what @t, of @seat, weighs. */
static __always_inline void weigh(struct task_state *t, const struct seat *seat)
{
#ifdef POLICY_USES_LOAD
	u64 load = (u64)t->cgroups.weight << LOAD_SHIFT;

	if (seat->leaf_members)
		load = clamp(load_within_parent(load, load, seat->leaf_members, seat->worth),
			     MIN_LOAD, MAX_LOAD);
	t->load = load;
#endif
	t->in_idle_group = seat->idle;
}
