/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Taking from a queue whose tasks may be barred from this CPU: a shared one, or another CPU's.
 *
 * take_first() steps over those with the queue locked and interrupts off. Done at each dispatch
 * beside a pinned crowd, that stalls the crowd's own CPUs until the watchdog fires.
 */
#pragma once

#include "waiters.h"

/* The kernel's steps are some twenty times cheaper than ours, so it searches the short queues. */
#define MAX_LOCKED_WALK 512

#define MAX_OWN_WAITERS 128

/* The waiter in @queue with the least key, of those that CPU @id has had for the longest. */
__noinline int find_own_waiter(s32 id, u64 queue, struct waiter *found __arg_nonnull)
{
	struct rq *rq = cpu_runqueue(id);
	struct task_struct *p;

	found->address = 0;
	if (!rq)
		return false;
	p = first_waiter(rq);
	bpf_repeat(MAX_OWN_WAITERS) {
		if (!p)
			break;
		if (queue_holding(p) == queue &&
		    (!found->address || time_before(queued_key(p), found->key))) {
			found->queue = queue;
			found->key = queued_key(p);
			found->address = address_of(p);
			found->pid = p->pid;
		}
		p = next_waiter(rq, p);
	}
	return found->address != 0;
}

/* Take one of the first @depth tasks of @queue, or else one that waits on CPU @id. */
__noinline int take_from_long_queue(s32 id, u64 queue, u32 depth)
{
	struct waiter own = {};
	struct task_struct *p;
	struct event ev;

	if (!open_event(&ev, id))
		return false;
	ev.cpu->steps = 0;
	for_each_queued(p, queue)
	{
		if (take_task(&ev, p))
			return true;
		if (++ev.cpu->steps >= depth)
			break;
	}
	return find_own_waiter(id, queue, &own) && take_waiter(&ev, &own, false);
}

/* In a dispatch of CPU @id: take_first() at a bounded cost, for a @queue of @length tasks. */
static __always_inline bool take_within(s32 id, u64 queue, s32 length, u32 depth)
{
	if (unlikely(length > MAX_LOCKED_WALK))
		return take_from_long_queue(id, queue, depth);
	return length > 0 && take_first(queue);
}

/* The same for another CPU's @queue. */
static __always_inline bool take_first_allowed(s32 id, u64 queue)
{
	return take_within(id, queue, scx_bpf_dsq_nr_queued(queue), 2 * MAX_STEAL_SCAN);
}
