/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The ordered queues: the one way to walk them, and the one way out.
 *
 * Nothing here names another CPU's local queue, which is fatal if the task's affinity has just
 * changed. Tasks move between CPUs only by being pulled, and the kernel checks a pull under the
 * locks that make the answer hold.
 */
#pragma once

#include "core/policy.h"

/* How many waiters a search for one that may move looks at. */
#define MAX_STEAL_SCAN 8

static inline s32 create_queue(u64 queue)
{
	return scx_bpf_create_dsq(queue, NUMA_NO_NODE);
}

/*
 * Walk at most @limit tasks of @queue in key order, as @p, on behalf of @cpu, which is locked.
 * take_task() and move_task() apply inside. Walks do not nest.
 */
#define for_each_queued(p, cpu, queue, limit)                    \
	bpf_for_each(scx_dsq, p, ((cpu)->steps = 0, (queue)), 0) \
		if (++(cpu)->steps > (limit))                    \
			break;                                   \
		else

/* Whether @cpu's last walk ended at its @limit with tasks left. */
#define walk_was_cut(cpu, limit) ((cpu)->steps > (limit))

/* For a walk that must see every task, and that something else keeps short or rare. */
#define WHOLE_QUEUE (~0U)

#define queued_key(p) ((p)->scx.dsq_vtime)

static __always_inline struct task_struct *first_queued(u64 queue)
{
	return __COMPAT_scx_bpf_dsq_peek(queue);
}

/* Whether @p may leave its queue for ev->cpu, which is screening. ops.h defines it. */
static bool screen(const struct event *ev, struct task_struct *p);

/*
 * In a dispatch: run @p, which @it is visiting. False if it may not run here or has gone.
 *
 * Moving a task to a CPU that it may not use is fatal. An affinity change takes the task out of
 * its queue first, and the iterator ignores it once it is back, so the test below holds. Only a
 * running task can disable migration.
 */
static __always_inline bool take_visited(const struct event *ev, struct bpf_iter_scx_dsq *it,
					 struct task_struct *p)
{
	s32 cpu = ev->cpu->id;

	if (!may_run_on(p, cpu) || (unlikely(ev->cpu->screening) && !screen(ev, p)))
		return false;
	return scx_bpf_dsq_move(it, p, SCX_DSQ_LOCAL_ON | cpu, 0);
}

/* In a dispatch: give @p, which @it is visiting, a new @key in @queue, which may be the same. */
static __always_inline bool move_visited(struct bpf_iter_scx_dsq *it, struct task_struct *p,
					 u64 queue, u64 key)
{
	scx_bpf_dsq_move_set_vtime(it, key);
	return scx_bpf_dsq_move_vtime(it, p, queue, 0);
}

#define take_task(ev, p)	 take_visited(ev, BPF_FOR_EACH_ITER, p)
#define move_task(p, queue, key) move_visited(BPF_FOR_EACH_ITER, p, queue, key)

/*
 * In a dispatch: run the first of @limit tasks of @queue that may run here and is @wanted, which
 * gets @arg as it is.
 */
static __always_inline bool
take_wanted(const struct event *ev, u64 queue, u32 limit,
	    bool (*wanted)(const struct event *ev, struct task_struct *p, u64 arg), u64 arg)
{
	struct task_struct *p;

	for_each_queued(p, ev->cpu, queue, limit) {
		if (wanted(ev, p, arg) && take_task(ev, p))
			return true;
	}
	return false;
}

/* How many tasks take_first() steps over while its CPU is screening. */
#define MAX_SCREENED 16

__noinline int take_first_screened(s32 id, u64 queue)
{
	struct task_struct *p;
	bool refused = false;
	struct event ev;

	if (!open_event(&ev, id))
		return false;
	for_each_queued(p, ev.cpu, queue, MAX_SCREENED) {
		if (take_task(&ev, p))
			return true;
		refused |= may_run_on(p, id);
	}
	/* All of those were only barred by their affinity. */
	return !refused && walk_was_cut(ev.cpu, MAX_SCREENED) &&
	       scx_bpf_dsq_move_to_local(queue, 0);
}

/* In a dispatch of @cpu: run the first task of @queue. If it may be barred, see pull.h. */
static __always_inline bool take_first(const struct cpu_state *cpu, u64 queue)
{
	if (unlikely(cpu->screening))
		return take_first_screened(cpu->id, queue);
	return scx_bpf_dsq_move_to_local(queue, 0);
}
