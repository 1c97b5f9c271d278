/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A CPU's waiting tasks, oldest first, whatever queues the policy keeps them in.
 *
 * This is the list that the kernel's watchdog reads. Reading it costs a switch nothing, and needs
 * no help from the policy. Its tasks are not referenced and another CPU's list may change under
 * us: treat what it says as a hint, and look a task up by pid to act on it.
 */
#pragma once

#include "queue.h"

#define PARKED_QUEUE(cpu) (RESERVED_QUEUES | (cpu))

/* A throttled task is meant to wait. Only the watchdog is a reason to run it. */
#define MAX_PARKED_WAIT_NS (15 * SEC_NS)

/* How many throttled or pinned tasks a search steps over. */
#define MAX_WAITER_SCAN 4096

static __always_inline struct task_struct *waiter_at(struct rq *rq, struct list_head *node)
{
	if (!node || node == &rq->scx.runnable_list)
		return NULL;
	return bpf_core_cast((void *)node -
				     bpf_core_field_offset(struct task_struct, scx.runnable_node),
			     struct task_struct);
}

#define first_waiter(rq)   waiter_at(rq, (rq)->scx.runnable_list.next)
#define next_waiter(rq, p) waiter_at(rq, (p)->scx.runnable_node.next)

/* To the tick. */
static __always_inline u64 waited_ns(const struct task_struct *p)
{
	return time_delta(bpf_jiffies64(), p->scx.runnable_at) * tick_ns;
}

/* The queue that holds @p; above RESERVED_QUEUES if it is parked, running or about to run. */
static __always_inline u64 queue_holding(const struct task_struct *p)
{
	const struct scx_dispatch_q *queue = p->scx.dsq;

	return queue ? queue->id : SCX_DSQ_LOCAL;
}

/* is_allowed() for a task that is not referenced. */
static __always_inline bool seems_allowed(const struct task_struct *p, u32 cpu)
{
	u64 word = 0;

	bpf_probe_read_kernel(&word, sizeof(word), (const u64 *)p->cpus_ptr + cpu / 64);
	return word >> (cpu % 64) & 1;
}

struct waiter {
	u64 queue;
	u64 waited_ns;
	u64 address; /* identifies a task that has exited and lost its pid */
	s32 pid;
};

/* The oldest waiter on CPU @from that CPU @to could run. Global, so that it is verified once. */
__noinline int find_oldest_waiter(s32 from, s32 to, struct waiter *found __arg_nonnull)
{
	struct rq *rq = cpu_runqueue(from);
	struct task_struct *p;

	if (!rq)
		return false;
	p = first_waiter(rq);
	bpf_repeat(MAX_WAITER_SCAN) {
		bool runnable;

		if (!p)
			break;
		found->queue = queue_holding(p);
		found->waited_ns = waited_ns(p);
		runnable =
			found->queue < RESERVED_QUEUES || (found->queue == PARKED_QUEUE(from) &&
							   found->waited_ns >= MAX_PARKED_WAIT_NS);
		if (runnable && (from == to || seems_allowed(p, to))) {
			found->address = address_of(p);
			found->pid = p->pid;
			return true;
		}
		p = next_waiter(rq, p);
	}
	return false;
}

static bool take_found(const struct event *ev, struct bpf_iter_scx_dsq *it, struct task_struct *p,
		       bool rescued)
{
	struct task_state *t = task_state(p);

	if (!t || !take_visited(ev, it, p))
		return false;
	t->rescued = rescued;
	return true;
}

/* In a dispatch: run @waiter, if it is still in its queue. */
static bool take_waiter(const struct event *ev, const struct waiter *waiter, bool rescued)
{
	struct bpf_iter_scx_dsq it;
	struct task_struct *p;
	bool taken = false;

	/* An iterator can move any task of its queue, without walking to it. */
	if (bpf_iter_scx_dsq_new(&it, waiter->queue, 0))
		goto out;
	p = bpf_task_from_pid(waiter->pid);
	if (p) {
		taken = take_found(ev, &it, p, rescued);
		bpf_task_release(p);
		goto out;
	}
	while ((p = bpf_iter_scx_dsq_next(&it))) {
		if (address_of(p) == waiter->address) {
			taken = take_found(ev, &it, p, rescued);
			break;
		}
	}
out:
	bpf_iter_scx_dsq_destroy(&it);
	return taken;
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
