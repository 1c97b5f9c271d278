/* SPDX-License-Identifier: GPL-2.0-only */
/* What the kernel knows of a CPU. */
#pragma once

#include "kernel/task.h"
#include <bpf_experimental.h>

static __always_inline struct rq *cpu_runqueue(s32 cpu)
{
	return bpf_per_cpu_ptr(&runqueues, cpu);
}

static __always_inline struct rq *runqueue_at(u64 address)
{
	return bpf_core_cast((void *)address, struct rq);
}

/*
 * Whether the executing CPU is in a hard or soft interrupt. Linux 7.3 counts the hard ones from bit
 * 24 rather than 16, where bpf_in_interrupt() does not look.
 */
static __always_inline bool in_interrupt(void)
{
	return get_preempt_count() & 0x0fffff00;
}

/* Whether a task of a higher class has the CPU, so that ours wait whatever their rank. */
static __always_inline bool cpu_is_lost(const struct rq *rq)
{
	return rq->nr_running > rq->scx.nr_running;
}

static __always_inline struct task_struct *waiter_at(struct rq *rq, struct list_head *node)
{
	if (!node || node == &rq->scx.runnable_list)
		return NULL;
	return bpf_core_cast((void *)node -
				     bpf_core_field_offset(struct task_struct, scx.runnable_node),
			     struct task_struct);
}

#define first_waiter(rq)   waiter_at(rq, runqueue_at((u64)(rq))->scx.runnable_list.next)
#define next_waiter(rq, p) waiter_at(rq, (p)->scx.runnable_node.next)

/* The task that runs on @cpu, or NULL. Hand it to put_running_task(). */
static __always_inline struct task_struct *get_running_task(const struct rq *rq, s32 cpu)
{
	/* Before 6.18 the verifier trusts no pointer to another CPU's task but one from its pid. */
	if (bpf_ksym_exists(scx_bpf_cpu_curr))
		return scx_bpf_cpu_curr(cpu);
	return bpf_task_from_pid(rq->curr->pid);
}

static __always_inline void put_running_task(struct task_struct *p)
{
	if (!bpf_ksym_exists(scx_bpf_cpu_curr))
		bpf_task_release(p);
}
