/* SPDX-License-Identifier: GPL-2.0-only */
/* What the kernel knows of a task. */
#pragma once

#include "kernel/topology.h"
#include "math/weights.h"

#define SCHED_BATCH 3
#define SCHED_IDLE  5

#define TASK_UNINTERRUPTIBLE 0x0002
#define TASK_DEAD	     0x0080
#define TASK_NOLOAD	     0x0400
#define TASK_FROZEN	     0x8000

enum sleep_kind {
	SLEEP_VOLUNTARY, /* timers, poll, pipes, futexes */
	SLEEP_LOCK,	 /* uninterruptible: a kernel lock or completion */
	SLEEP_IO,
};

/*
 * @p, for following its pointers. Each time that the verifier meets a pointer being loaded from
 * a trusted one, it searches all the kernel's types by name: done freely, that is seconds of
 * load time. From an untrusted pointer it does not.
 */
#define untrusted(p) bpf_core_cast(p, struct task_struct)

/* A kernel pointer as a number. To the verifier, only the difference of two pointers is one. */
static __always_inline u64 address_of(const void *pointer)
{
	return (u64)pointer - (u64)bpf_core_cast(NULL, struct list_head);
}

/* scx_bpf_task_cpu() without the call. */
static __always_inline s32 task_cpu(const struct task_struct *p)
{
	return p->thread_info.cpu;
}

static __always_inline s32 task_nice(const struct task_struct *p)
{
	return p->static_prio - 120;
}

static __always_inline u32 task_weight(const struct task_struct *p)
{
	return p->policy == SCHED_IDLE ? IDLE_WEIGHT : nice_weight(task_nice(p));
}

/* Whether @p belongs to a higher class, so that no policy sees it run or sleep. */
static __always_inline bool is_real_time(const struct task_struct *p)
{
	return p->normal_prio < 100;
}

static __always_inline bool is_kthread(const struct task_struct *p)
{
	return p->flags & PF_KTHREAD;
}

static __always_inline bool is_per_cpu_kthread(const struct task_struct *p)
{
	return is_kthread(p) && p->nr_cpus_allowed == 1;
}

static __always_inline bool is_movable(const struct task_struct *p)
{
	return p->nr_cpus_allowed > 1 && !is_migration_disabled(p);
}

/* Not p->cpus_ptr, for the reason given at untrusted(). They differ only if !is_movable(). */
#define allowed_cpus(p) (&(p)->cpus_mask)

static __always_inline bool is_allowed(const struct task_struct *p, s32 cpu)
{
	return bpf_cpumask_test_cpu(cpu, allowed_cpus(p));
}

/* is_allowed() for a task that is not referenced. */
static __always_inline bool seems_allowed(const struct task_struct *p, u32 cpu)
{
	u64 word = 0;

	bpf_probe_read_kernel(&word, sizeof(word), (const u64 *)p->cpus_ptr + cpu / 64);
	return word >> (cpu % 64) & 1;
}

/* Whether @p, which waits in a queue, may start on @cpu. */
static __always_inline bool may_run_on(const struct task_struct *p, s32 cpu)
{
	return task_cpu(p) == cpu || (is_movable(p) && is_allowed(p, cpu));
}

static __always_inline enum sleep_kind sleep_kind_of(const struct task_struct *task)
{
	u32 kind = task->__state & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD | TASK_FROZEN);

	if (BPF_CORE_READ_BITFIELD(task, in_iowait))
		return SLEEP_IO;
	return kind == TASK_UNINTERRUPTIBLE ? SLEEP_LOCK : SLEEP_VOLUNTARY;
}

/* How long @p has been waiting, to the tick. */
static __always_inline u64 waited_ns(const struct task_struct *p)
{
	return time_delta(bpf_jiffies64(), p->scx.runnable_at) * tick_ns;
}

/* The queue that holds @p; SCX_DSQ_LOCAL if it is running or about to run. */
static __always_inline u64 queue_holding(const struct task_struct *p)
{
	const struct scx_dispatch_q *queue = untrusted(p)->scx.dsq;

	return queue ? queue->id : SCX_DSQ_LOCAL;
}

/* Kernels that never preempt a reader lack the field. */
static __always_inline bool holds_up_rcu(const struct task_struct *p)
{
	return bpf_core_field_exists(p->rcu_read_unlock_special) &&
	       p->rcu_read_unlock_special.b.blocked;
}

/* Whether a grace period or a change of affinity waits for @p. */
static __always_inline bool is_waited_for(const struct task_struct *task)
{
	const struct task_struct *p = untrusted(task);

	if (bpf_core_field_exists(p->rcu_blocked_node) && p->rcu_blocked_node &&
	    (p->rcu_blocked_node->gp_tasks || p->rcu_blocked_node->exp_tasks))
		return true;
	return p->migration_pending;
}
