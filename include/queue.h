/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The one way into a queue and the one way out.
 *
 * Nothing here names another CPU's local queue, which is fatal if the task's affinity has just
 * changed. Tasks move between CPUs only by being pulled, and the kernel checks a pull under the
 * locks that make the answer hold.
 */
#pragma once

#include "policy.h"
#include "handoff.h"
#include "idle.h"

/* How many waiters a search for one that may move looks at. */
#define MAX_STEAL_SCAN 8

static inline s32 create_queue(u64 queue)
{
	return scx_bpf_create_dsq(queue, NUMA_NO_NODE);
}

/* Walk @queue in key order, as @p. take_task() and move_task() apply inside. */
#define for_each_queued(p, queue) bpf_for_each(scx_dsq, p, queue, 0)

#define queued_key(p) ((p)->scx.dsq_vtime)

static __always_inline struct task_struct *first_queued(u64 queue)
{
	return __COMPAT_scx_bpf_dsq_peek(queue);
}

/* In a dispatch: run the first task of @queue. If it may be barred, see mixed_queue.h. */
static __always_inline bool take_first(u64 queue)
{
	return scx_bpf_dsq_move_to_local(queue, 0);
}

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

	if (task_cpu(p) != cpu && !(is_movable(p) && is_allowed(p, cpu)))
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

/* Make @cpu, which need not be locked, choose again. A rescue turn survives that. */
static inline void preempt_cpu(struct cpu_state *cpu)
{
	WRITE_ONCE(cpu->stop_cause, STOP_PREEMPTED);
	scx_bpf_kick_cpu(cpu->id, SCX_KICK_PREEMPT);
	count(CTR_PREEMPTIONS);
}

/* Whether the task being enqueued is all that ev->cpu has to run. */
static __always_inline bool cpu_is_vacant(const struct event *ev)
{
	return ev->rq->nr_running == ev->cpu->nr_parked + 1 && !ev->cpu->busy;
}

/*
 * The local queue is served without a dispatch and cannot be stolen from. So it holds one task
 * at most, ahead of one that was handed the CPU, and none while a dispatch is owed or a higher
 * class has the CPU.
 */
static __always_inline bool may_skip_queue(const struct event *ev)
{
	const struct cpu_state *cpu = ev->cpu;

	if (cpu->protected || cpu->starving || ev->rq->scx.local_dsq.nr > cpu->handing_off)
		return false;
	if (unlikely(cpu->release_at) && !time_before(ev->now, cpu->release_at))
		return false;
	return !cpu_is_lost(ev->rq);
}

/* In an enqueue: carry out the policy's decision for @p. */
static __always_inline void place_task(const struct event *ev, struct task_struct *p,
				       struct task_state *t, enum arrival why,
				       const struct placement *place)
{
	struct cpu_state *cpu = ev->cpu;

	if (place->urgency == RUN_NOW && why != ARRIVE_REQUEUE && may_skip_queue(ev)) {
		if (cpu->busy) {
			cpu->stop_cause = STOP_PREEMPTED;
			/* Moving a task costs more than waiting for such a thread. */
			cpu->brief = is_per_cpu_kthread(p);
			count(CTR_PREEMPTIONS);
		}
		cpu->handing_off = false;
		scx_bpf_dsq_insert(p, SCX_DSQ_LOCAL, MIN_SLICE_NS, SCX_ENQ_PREEMPT);
		return;
	}
	if (why == ARRIVE_WAKEUP && place->urgency == WAIT && cpu->busy && expects_handoff(ev) &&
	    may_skip_queue(ev)) {
		t->handed = true;
		cpu->handing_off = true;
		scx_bpf_dsq_insert(p, SCX_DSQ_LOCAL, MIN_SLICE_NS, 0);
		time_slice_end(ev);
		count(CTR_HANDOFFS);
		return;
	}

	scx_bpf_dsq_insert_vtime(p, place->queue, MIN_SLICE_NS, place->key, 0);
	if (why == ARRIVE_REQUEUE) {
		if (cpu->brief)
			return;
	} else if (cpu->busy) {
		if (place->urgency != WAIT && !cpu->protected) {
			preempt_cpu(cpu);
			return;
		}
		time_slice_end(ev);
	} else if (!cpu_is_lost(ev->rq)) {
		/* The CPU is idle, or in a dispatch that may have looked at the queue already. */
		scx_bpf_kick_cpu(cpu->id, SCX_KICK_IDLE);
		if (cpu_is_vacant(ev))
			return;
	}
	if (!place->stay && is_movable(p))
		summon_idle_cpu(p, cpu->id);
}
