/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Latencies: how long tasks wait for a CPU, and how long they then keep it. A wait begins at a
 * wake-up, or when a task that is still runnable loses its CPU.
 */
#pragma once

#include "buckets.h"
#include "tally.h"
#include "waiting.h"

/* A task that has worked this long without sleeping has nobody waiting for its answer. */
#define BURST_NS (50 * MSEC)

enum latency_kind {
	LATENCY_RUN,
	LATENCY_WAIT,
	LATENCY_HARMFUL_WAIT,
	LATENCY_THROTTLED, /* a part of a wait that is counted as well */
};

/* Written under the lock of the task's run queue. */
struct stamps {
	struct waiting waiting;
	s64 burst_left_ns;
};

PER_TASK(stamped, struct stamps);
PREPARE_TASKS(latency_prepare, stamped)

/* When the CPU last switched. */
PER_CPU(switched_at, u64);

struct wait_counts {
	u64 buckets[NR_BUCKETS];
};

/* All waits, when tasks are not told apart. */
PER_CPU(ungrouped, struct wait_counts);

/* Written by user space before loading. Groups are cgroups unless they are commands. */
const volatile bool grouped;
const volatile bool by_comm;
const volatile u32 own_pid;

/* NULL for the idle task, and on a failed allocation. */
static __always_inline struct stamps *stamps_of(struct task_struct *p)
{
	struct stamps *stamps;

	if (!p->pid)
		return NULL;
	stamps = bpf_task_storage_get(&stamped, p, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
	if (!stamps)
		count_lost();
	return stamps;
}

/* Nobody is taken to wait for kernel threads, for work that calls itself background, or for us. */
static __always_inline bool is_harmed(const struct stamps *stamps, const struct task_struct *p)
{
	return stamps->burst_left_ns > 0 && !(p->flags & PF_KTHREAD) &&
	       p->static_prio <= DEFAULT_PRIO && p->policy != SCHED_BATCH &&
	       p->policy != SCHED_IDLE && p->tgid != own_pid;
}

static __always_inline void add_sample(struct desk desk, struct task_struct *p,
				       enum latency_kind kind, u64 ns)
{
	struct tally_key key = {.tag = TAG(kind, 0, bucket_of(ns), 0)};

	if (by_comm)
		copy_comm(key.comm, p);
	else
		key.cgroup = cgroup_of(p);
	tally(desk, &key, ns);
}

static __always_inline void stamp_wait(struct stamps *stamps, struct task_struct *p, u64 now)
{
	if (grouped)
		begin_waiting(&stamps->waiting, p, now);
	else
		stamp_waiting(&stamps->waiting, p, now);
}

static __always_inline void count_wait(struct desk desk, struct stamps *stamps,
				       struct task_struct *p, u64 now)
{
	u64 ns = elapsed(stamps->waiting.since, now);
	struct wait_counts *counts;

	if (!grouped) {
		counts = element(&ungrouped, 0);
		if (counts)
			counts->buckets[bucket_of(ns)]++;
		return;
	}
	add_sample(desk, p, is_harmed(stamps, p) ? LATENCY_HARMFUL_WAIT : LATENCY_WAIT, ns);
	ns = throttled_ns(&stamps->waiting, p, now);
	if (ns)
		add_sample(desk, p, LATENCY_THROTTLED, ns);
}

static __always_inline int stamp_wakeup(struct task_struct *p, s64 burst_ns)
{
	struct stamps *stamps = stamps_of(p);

	if (!stamps)
		return 0;
	stamps->burst_left_ns = burst_ns;
	/* One that was preempted on its way to sleep is waiting already, and one may not have left.
	 */
	if (!is_waiting(&stamps->waiting, p) && !is_on_cpu(p))
		stamp_wait(stamps, p, bpf_ktime_get_ns());
	return 0;
}

SEC("tp_btf/sched_wakeup")
int BPF_PROG(latency_wakeup, struct task_struct *p)
{
	return stamp_wakeup(p, BURST_NS);
}

SEC("tp_btf/sched_wakeup_new")
int BPF_PROG(latency_fork, struct task_struct *p)
{
	return stamp_wakeup(p, 0);
}

SEC("tp_btf/sched_switch")
int BPF_PROG(latency_switch, bool preempt, struct task_struct *prev, struct task_struct *next,
	     unsigned int prev_state)
{
	u64 now = bpf_ktime_get_ns(), *since = element(&switched_at, 0), ran_ns = 0;
	struct desk desk = {};
	struct stamps *stamps;

	if (grouped && since) {
		notice_releases(now);
		desk = own_desk();
		ran_ns = *since ? now - *since : 0;
		*since = now;
		if (ran_ns && prev->pid)
			add_sample(desk, prev, LATENCY_RUN, ran_ns);
	}

	stamps = stays_runnable(prev, preempt, prev_state) ? stamps_of(prev) : NULL;
	if (stamps) {
		stamps->burst_left_ns -= ran_ns;
		stamp_wait(stamps, prev, now);
	}

	stamps = stamps_of(next);
	if (stamps && stamps->waiting.since) {
		count_wait(desk, stamps, next, now);
		stamps->waiting.since = 0;
	}
	return 0;
}
