/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The pick: the earliest deadline of a CPU's own queue and its near ones, nearest first.
 *
 * It looks at ten queues at most: its own, MAX_NEAR_QUEUES, that of a CPU which summoned it, and
 * on a larger machine one more that rotates.
 */
#pragma once

#include "classes.h"
#include "smt_nice.h"

/* How many tasks that may not run here a CPU steps over in its own queue. */
#define MAX_OWN_SCAN 128

#define NR_FAR_QUEUES 2

/* Each step takes the lock of the queue, which the CPUs of a crowd can ill spare. */
static __always_inline u32 scan_depth(s32 length)
{
	return length > MAX_LOCKED_WALK ? MAX_STEAL_SCAN : MAX_OWN_SCAN;
}

static __always_inline bool is_candidate(struct cpu_state *cpu, struct task_struct *p)
{
	struct lookup *lookup = &cpu->policy.lookup;
	const struct task_state *t;

	if (!may_run_on(p, cpu->id))
		return false;
	if (likely(!lookup->sibling_bias))
		return true;
	t = task_state(p);
	if (!t || smt_admits(tolerance_of(p, t), lookup->sibling_bias))
		return true;
	lookup->refused = true;
	return false;
}

/* The key of the first task among @depth of @queue that CPU @id may run, if it is @below. */
__noinline u64 first_key(s32 id, u32 queue, u64 below, u32 depth)
{
	struct cpu_state *cpu = cpu_state(id);
	struct task_struct *p;

	if (!cpu)
		return NO_KEY;
	/* Where the kernel can, this takes no lock, and it settles most looks at another queue. */
	if (bpf_ksym_exists(scx_bpf_dsq_peek)) {
		p = first_queued(queue);
		if (!p || queued_key(p) >= below)
			return NO_KEY;
	}
	for_each_queued(p, cpu, queue, depth) {
		u64 key = queued_key(p);

		if (key >= below)
			break;
		if (is_candidate(cpu, p))
			return key;
		if (cpu->steps < depth || queue != cpu->policy.queue || !nr_waiting_on(id))
			continue;
		/* This CPU's waiters are further back. take_from() finds them. */
		count(CTR_FALLBACK_LOOKUP);
		return key;
	}
	return NO_KEY;
}

/* Whether a newcomer with @key would have to wait behind the head of @queue. */
__noinline int has_earlier(u32 queue, u64 key)
{
	const struct task_struct *first = first_queued(queue);

	return first && queued_key(first) <= key;
}

/* Run the first task of @queue that CPU @id may run. */
__noinline int take_from(s32 id, u32 queue)
{
	struct task_struct *p;
	struct event ev;

	if (!open_event(&ev, id))
		return false;
	if (!ev.cpu->policy.lookup.sibling_bias)
		return take_within(ev.cpu, queue, scx_bpf_dsq_nr_queued(queue));
	for_each_queued(p, ev.cpu, queue, MAX_OWN_SCAN) {
		if (is_candidate(ev.cpu, p) && take_task(&ev, p))
			return true;
	}
	return false;
}

/* The @index'th other queue to look at, for @index below nr_other_queues(); or NO_QUEUE. */
__noinline u32 other_queue(s32 id, u32 index)
{
	const struct cpu_state *cpu = cpu_state(id), *peer;

	if (!cpu)
		return NO_QUEUE;
	if (index < cpu->policy.nr_near_queues)
		return near_queue(cpu, index);
	if (index == cpu->policy.nr_near_queues)
		peer = cpu_state(READ_ONCE(cpu->pull_from));
	else
		peer = cpu_state(cpu_at_rank(id + cpu->cursor));
	return peer && peer->policy.queue != cpu->policy.queue ? peer->policy.queue : NO_QUEUE;
}

static __always_inline u32 nr_other_queues(const struct cpu_state *cpu)
{
	return cpu->policy.nr_near_queues + (cpu->policy.sees_all ? 0 : NR_FAR_QUEUES);
}

/* Compare the other queues with CPU @id's best so far. A tie goes to the nearer. */
__noinline int look_at_others(s32 id, bool interactive)
{
	struct cpu_state *cpu = cpu_state(id);
	struct lookup *best;
	u32 i;

	if (!cpu)
		return 0;
	best = &cpu->policy.lookup;
	cpu->cursor++;
	bpf_for(i, 0, nr_other_queues(cpu)) {
		u32 queue = other_queue(id, i);
		s32 length;
		u64 key;

		if (!interactive && best->key != NO_KEY && i >= cpu->policy.nr_node_queues)
			break;
		length = queue == NO_QUEUE ? 0 : scx_bpf_dsq_nr_queued(queue);
		if (length <= 0 || (!interactive && length <= best->length))
			continue;
		best->waiters += length;
		key = first_key(id, queue, best->key, interactive ? MAX_STEAL_SCAN : 1);
		if (key != NO_KEY) {
			best->key = key;
			best->queue = queue;
			best->length = length;
		}
	}
	return 0;
}

/* CPU @id would idle, after a lost race or a search that was cut short: take whatever it can. */
__noinline int take_any(s32 id)
{
	const struct cpu_state *cpu = cpu_state(id);
	u32 i, queue;

	if (!cpu)
		return false;
	if (take_from(id, cpu->policy.queue))
		return true;
	bpf_for(i, 0, nr_other_queues(cpu)) {
		queue = other_queue(id, i);
		if (queue != NO_QUEUE && take_from(id, queue))
			return true;
	}
	return false;
}

/*
 * Take the best waiter for ev->cpu, unless the running task, which has @running_key, is better.
 * That is NO_KEY if it cannot go on. It counts as the last of its own queue, so it loses a tie
 * there and wins one elsewhere.
 */
static __always_inline bool take_earliest(const struct event *ev, u64 running_key)
{
	struct cpu_state *cpu = ev->cpu;
	struct lookup *best = &cpu->policy.lookup;
	bool running = running_key != NO_KEY;
	u32 own = cpu->policy.queue;
	u64 own_key = NO_KEY;

	best->waiters = max(scx_bpf_dsq_nr_queued(own), 0);
	if (!running && !nr_other_queues(cpu) && !best->sibling_bias)
		return take_within(cpu, own, best->waiters);

	if (best->waiters)
		own_key = first_key(cpu->id, own, running_key + running, scan_depth(best->waiters));
	best->key = min(own_key, running_key);
	best->queue = own_key == NO_KEY ? NO_QUEUE : own;
	best->length = best->key == NO_KEY ? 0 : best->waiters + running;
	if (nr_other_queues(cpu))
		look_at_others(cpu->id, ev->cfg->interactive);

	if (best->queue != NO_QUEUE && best->queue != own && take_from(cpu->id, best->queue)) {
		count(CTR_REMOTE_PICKS);
		return true;
	}
	if (own_key != NO_KEY && take_from(cpu->id, own))
		return true;
	return !running && best->waiters && take_any(cpu->id);
}

/* Sort the task that CPU @id has yielded to by its new deadline. A yield cannot move tasks. */
__noinline int resort_favoured(s32 id)
{
	struct bpf_iter_scx_dsq it;
	struct task_struct *p;
	struct task_state *t;
	struct event ev;
	u64 queue;

	if (!open_event(&ev, id))
		return 0;
	p = bpf_task_from_pid(ev.cpu->policy.favoured_pid);
	ev.cpu->policy.favoured_pid = 0;
	if (!p)
		return 0;
	t = task_state(p);
	queue = queue_holding(p);
	if (t && queue < POLICY_QUEUES) {
		if (!bpf_iter_scx_dsq_new(&it, queue, 0))
			move_visited(&it, p, queue, min(key_of(&ev, t), queued_key(p)));
		bpf_iter_scx_dsq_destroy(&it);
	}
	bpf_task_release(p);
	return 0;
}
