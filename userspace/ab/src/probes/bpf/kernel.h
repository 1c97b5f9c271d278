/* SPDX-License-Identifier: GPL-2.0-only */
/* What the probes read of the kernel's structures, and the few tools that they all use. */
#pragma once

#include <vmlinux.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

#define PF_EXITING   0x4
#define PF_KTHREAD   0x200000
#define TASK_RUNNING 0
#define TASK_WAKING  0x200
#define MAX_RT_PRIO  100
#define DEFAULT_PRIO 120
#define SCHED_BATCH  3
#define SCHED_IDLE   5

#define USEC  1000ULL
#define MSEC  (1000 * USEC)
#define NEVER (~0ULL)

/* Levels further above a task than this are ignored. */
#define MAX_DEPTH 64

#define min(a, b) ((a) < (b) ? (a) : (b))
#define max(a, b) ((a) > (b) ? (a) : (b))

#define ARRAY(name, kind, flags, value_type) \
	struct {                             \
		__uint(type, kind);          \
		__uint(map_flags, flags);    \
		__uint(max_entries, 1);      \
		__type(key, u32);            \
		__type(value, value_type);   \
	} name SEC(".maps")

/* User space sizes this one, and maps it into its memory. */
#define MAPPED_ARRAY(name, value_type) ARRAY(name, BPF_MAP_TYPE_ARRAY, BPF_F_MMAPABLE, value_type)
#define PER_CPU(name, value_type)      ARRAY(name, BPF_MAP_TYPE_PERCPU_ARRAY, 0, value_type)

#define PER_TASK(name, value_type)                       \
	struct {                                         \
		__uint(type, BPF_MAP_TYPE_TASK_STORAGE); \
		__uint(map_flags, BPF_F_NO_PREALLOC);    \
		__type(key, int);                        \
		__type(value, value_type);               \
	} name SEC(".maps")

/*
 * Gives every task its storage beforehand. In a wake-up, with interrupts off, the kernel can
 * allocate only a few at a time.
 */
#define PREPARE_TASKS(name, storage)                                                             \
	SEC("iter/task")                                                                         \
	int name(struct bpf_iter__task *ctx)                                                     \
	{                                                                                        \
		struct task_struct *p = ctx->task;                                               \
                                                                                                 \
		if (p)                                                                           \
			bpf_task_storage_get(&storage, p, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE); \
		return 0;                                                                        \
	}

static __always_inline void *element(void *array, u32 index)
{
	return bpf_map_lookup_elem(array, &index);
}

/* Stamps from two CPUs may be a little out of order. */
static __always_inline u64 elapsed(u64 from, u64 to)
{
	return to > from ? to - from : 0;
}

/*
 * A kernel pointer as a number, which can be stored and passed to a global function. Loads through
 * task_at() never fault, for a few instructions each. Following a pointer from there is much
 * quicker to verify than from a trusted task.
 */
static __always_inline u64 address_of(const void *pointer)
{
	return (u64)pointer - (u64)bpf_core_cast(NULL, struct list_head);
}

#define task_at(address) bpf_core_cast((void *)(address), struct task_struct)

/* It is in every switch, so it is worth the slower verification. */
static __always_inline u64 cgroup_of(const struct task_struct *p)
{
	return p->cgroups->dfl_cgrp->kn->id;
}

static __always_inline u32 cpu_of(const struct task_struct *p)
{
	return p->thread_info.cpu;
}

/* The field's type differs from kernel to kernel. */
static __always_inline bool is_on_cpu(const struct task_struct *task)
{
	return BPF_CORE_READ_BITFIELD(task, on_cpu);
}

static __always_inline void copy_comm(u64 *comm, const struct task_struct *p)
{
	comm[0] = *(u64 *)&p->comm[0];
	comm[1] = *(u64 *)&p->comm[8];
}

/* Deadline tasks too, and those that have inherited such a priority through a lock. */
static __always_inline bool is_realtime(const struct task_struct *p)
{
	return p->prio < MAX_RT_PRIO;
}

/*
 * Whether a task that is losing its CPU still wants one. Older kernels pass a stale @state for a
 * task that a signal kept from sleeping.
 */
static __always_inline bool stays_runnable(const struct task_struct *p, bool preempted, u32 state)
{
	return preempted || state == TASK_RUNNING || p->__state == TASK_RUNNING;
}

/*
 * The time that a hypervisor has taken from @p's CPU. Without CONFIG_PARAVIRT_TIME_ACCOUNTING the
 * kernel learns of it only at the next tick, or when the CPU stops being idle.
 */
struct rq___steal {
	u64 prev_steal_time;
	u64 prev_steal_time_rq;
} __attribute__((preserve_access_index));

#define is_steal_exact() bpf_core_field_exists(struct rq___steal, prev_steal_time_rq)

static __always_inline u64 stolen_ns(const struct task_struct *p)
{
	struct rq___steal *rq;

	if (!bpf_core_field_exists(p->se.cfs_rq))
		return 0;
	rq = (void *)task_at(p)->se.cfs_rq->rq;
	if (is_steal_exact())
		return rq->prev_steal_time_rq;
	return bpf_core_field_exists(rq->prev_steal_time) ? rq->prev_steal_time : 0;
}
