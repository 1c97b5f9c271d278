/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A CPU's waiting tasks, oldest first, whatever queues the policy keeps them in.
 *
 * This is the list that the kernel's watchdog reads. Reading it costs a switch nothing, and needs
 * no help from the policy. Its tasks are not referenced and another CPU's list may change under
 * us: treat what it says as a hint, and look a task up by pid to act on it.
 */
#pragma once

#include "core/idle.h"
#include "core/queue.h"

static __always_inline void set_bookmark(struct bookmark *mark, const struct task_struct *p)
{
	*mark = (struct bookmark){.address = address_of(p), .runnable_at = p->scx.runnable_at};
}

/* The waiter of CPU @id at @mark, or its first if that one has run or gone since. */
static __always_inline struct task_struct *waiter_from(struct rq *rq, s32 id,
						       const struct bookmark *mark)
{
	struct task_struct *p = untrusted((void *)mark->address);

	if (mark->address && p->scx.runnable_at == mark->runnable_at && task_cpu(p) == id &&
	    p->scx.dsq)
		return p;
	return first_waiter(rq);
}

struct waiter {
	u64 queue;
	u64 waited_ns;
	u64 address; /* identifies a task that has exited and lost its pid */
	s32 pid;
	bool trickles; /* for the guard: it is of the idle class, and has no share of its own */
};

/* In a dispatch: run @waiter, if it is still in its queue. Returns its state, or else NULL. */
static struct task_state *take_waiter(const struct event *ev, const struct waiter *waiter)
{
	struct task_state *t = NULL;
	struct bpf_iter_scx_dsq it;
	struct task_struct *p;

	/* An iterator can move any task of its queue, without walking to it. */
	if (bpf_iter_scx_dsq_new(&it, waiter->queue, 0))
		goto out;
	p = bpf_task_from_pid(waiter->pid);
	if (p) {
		t = take_visited(ev, &it, p) ? task_state(p) : NULL;
		bpf_task_release(p);
		goto out;
	}
	while ((p = bpf_iter_scx_dsq_next(&it))) {
		if (address_of(p) == waiter->address) {
			t = take_visited(ev, &it, p) ? task_state(p) : NULL;
			break;
		}
	}
out:
	bpf_iter_scx_dsq_destroy(&it);
	return t;
}

/*
 * Summon an idle CPU for one of @cpu's waiters. Enqueueing does that too, but can race with a CPU
 * going idle, and that CPU's search is bounded. With this at every tick, no CPU idles for longer.
 */
__noinline int offer_waiters(s32 cpu)
{
	struct rq *rq = cpu_runqueue(cpu);
	struct task_struct *waiter, *p;
	bool summoned = false;

	if (!rq || !any_idle_cpu())
		return false;
	waiter = first_waiter(rq);
	bpf_repeat(8 * MAX_STEAL_SCAN) {
		if (!waiter || summoned)
			break;
		if (waiter->nr_cpus_allowed > 1 && queue_holding(waiter) < RESERVED_QUEUES) {
			p = bpf_task_from_pid(waiter->pid);
			if (p) {
				summoned = is_movable(p) && summon_idle_cpu(p, cpu);
				bpf_task_release(p);
			}
		}
		waiter = next_waiter(rq, waiter);
	}
	return summoned;
}
