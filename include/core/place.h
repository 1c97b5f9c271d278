/* SPDX-License-Identifier: GPL-2.0-only */
/* The one way into a queue: carrying out a policy's placement, in an enqueue. */
#pragma once

#include "core/idle.h"
#include "core/queue.h"
#include "core/slice.h"

/* Make @cpu, which need not be locked, choose again. A protected turn survives that. */
static inline void preempt_cpu(struct cpu_state *cpu)
{
	WRITE_ONCE(cpu->stop_cause, STOP_PREEMPTED);
	scx_bpf_kick_cpu(cpu->id, SCX_KICK_PREEMPT);
	count(CTR_PREEMPTIONS);
}

/* Whether the task being enqueued is all that ev->cpu has to run. */
static __always_inline bool cpu_is_vacant(const struct event *ev)
{
	return ev->rq->nr_running == ev->cpu->nr_held + 1 && !ev->cpu->busy;
}

/*
 * The local queue is served without a dispatch and cannot be stolen from. So it holds one task
 * at most, ahead of @overtakable others, and none while a dispatch is owed. Nor may the CPU be lost
 * to a higher class, which is for the caller to know.
 */
static __always_inline bool may_skip_queue(const struct event *ev, u32 overtakable)
{
	return !ev->cpu->protected && ev->rq->scx.local_dsq.nr <= overtakable &&
	       !dispatch_is_owed(ev);
}

/*
 * No callback tells of a higher class that takes an idle CPU before its wakee has started. This
 * flag has the kernel hand that task back. It is 0 before Linux 7.1.
 */
#define ONTO_IDLE_CPU SCX_ENQ_IMMED

/* Make @p the next task of its CPU, after the running one's slice. */
static __always_inline void run_next(struct task_struct *p, u64 flags)
{
	scx_bpf_dsq_insert(p, SCX_DSQ_LOCAL, MIN_SLICE_NS, flags);
}

/* Make @p the next task of ev->cpu, at once. */
static __always_inline void run_now(const struct event *ev, struct task_struct *p)
{
	struct cpu_state *cpu = ev->cpu;

	if (cpu->busy) {
		cpu->stop_cause = STOP_PREEMPTED;
		/* Moving a task costs more than waiting for such a thread. */
		cpu->brief = is_per_cpu_kthread(p);
		count(CTR_PREEMPTIONS);
	}
	run_next(p, SCX_ENQ_PREEMPT | (cpu->busy ? 0 : ONTO_IDLE_CPU));
}

/* Have @p wait where the policy said, and see to it that some CPU comes for it. */
static __always_inline void queue_task(const struct event *ev, struct task_struct *p,
				       enum arrival why, const struct placement *place)
{
	struct cpu_state *cpu = ev->cpu;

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
