/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Finding work in queues whose tasks may be barred from this CPU: shared ones, and other CPUs'.
 *
 * take_first() steps over those with the queue locked and interrupts off. Done at each dispatch
 * beside a pinned crowd, that stalls the crowd's own CPUs until the watchdog fires.
 */
#pragma once

#include "core/peers.h"
#include "core/waiters.h"

/* The kernel's steps are some twenty times cheaper than ours, so it searches the short queues. */
#define MAX_LOCKED_WALK 512

#define MAX_OWN_WAITERS 128

/* In a dispatch: run the first task after the first @skip that may move, up to @max_key. */
__noinline int take_offer(s32 to, u64 queue, u32 skip, u64 max_key)
{
	struct task_struct *p;
	struct event ev;

	if (!open_event(&ev, to))
		return false;
	for_each_queued(p, ev.cpu, queue, MAX_STEAL_SCAN) {
		if (queued_key(p) > max_key)
			break;
		if (ev.cpu->steps > skip && take_task(&ev, p))
			return true;
	}
	return false;
}

/* In a dispatch of CPU @id: take_first() at a bounded cost, for another CPU's @queue. */
static __always_inline bool take_first_allowed(s32 id, u64 queue)
{
	s32 length = scx_bpf_dsq_nr_queued(queue);
	const struct cpu_state *cpu = length > 0 ? cpu_state(id) : NULL;

	if (unlikely(length > MAX_LOCKED_WALK))
		return take_offer(id, queue, 0, ~0ULL);
	return cpu && take_first(cpu, queue);
}

/* The waiter in @queue with the least key, of those that CPU @id has had for the longest. */
__noinline int find_own_waiter(s32 id, u64 queue, struct waiter *found __arg_nonnull)
{
	struct rq *rq = cpu_runqueue(id);
	struct task_struct *p;
	u64 least = 0;

	found->address = 0;
	if (!rq)
		return false;
	p = first_waiter(rq);
	bpf_repeat(MAX_OWN_WAITERS) {
		if (!p)
			break;
		if (queue_holding(p) == queue &&
		    (!found->address || time_before(queued_key(p), least))) {
			found->queue = queue;
			least = queued_key(p);
			found->address = address_of(p);
			found->pid = p->pid;
		}
		p = next_waiter(rq, p);
	}
	return found->address != 0;
}

/* Take one of the first tasks of @queue, or else one that waits on CPU @id. */
__noinline int take_from_long_queue(s32 id, u64 queue)
{
	struct waiter own = {};
	struct event ev;

	if (take_offer(id, queue, 0, ~0ULL))
		return true;
	return open_event(&ev, id) && find_own_waiter(id, queue, &own) && take_waiter(&ev, &own);
}

/* take_first_allowed() for a @queue of @length tasks, which @cpu may share. */
static __always_inline bool take_within(const struct cpu_state *cpu, u64 queue, s32 length)
{
	if (unlikely(length > MAX_LOCKED_WALK))
		return take_from_long_queue(cpu->id, queue);
	return length > 0 && take_first(cpu, queue);
}

/*
 * CPU @id has nothing to run: have it @take from the nearest CPU with a task to spare, its summoner
 * first. @take is told whether that is the one.
 */
static __always_inline bool pull_nearest(s32 id, bool (*take)(s32 id, s32 peer, bool summoner))
{
	for (u32 i = 0; i < nr_peers(); i++) {
		s32 peer = peer_of(id, i);

		if (peer != NO_CPU && has_spare_task(peer) && take(id, peer, i == 0))
			return true;
	}
	return false;
}
