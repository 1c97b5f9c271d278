/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The census: host-wide sums of three counters that the kernel keeps only per task. It runs when
 * asked and when a task exits, never in a context switch.
 */
#pragma once

#include "kernel.h"

struct counts {
	u64 voluntary;
	u64 involuntary;
	u64 migrations;
};

/* Written atomically by count_task(). */
struct counts totals;

/* How much of a task's counters is already in the totals. */
PER_TASK(counted, struct counts);

/* The exchange keeps a census and an exit that race from both adding the same part. */
static __always_inline void add_growth(u64 *total, u64 *seen, u64 now)
{
	__sync_fetch_and_add(total, now - __sync_lock_test_and_set(seen, now));
}

static __always_inline void count_task(struct task_struct *p, struct counts *seen)
{
	add_growth(&totals.voluntary, &seen->voluntary, p->nvcsw);
	add_growth(&totals.involuntary, &seen->involuntary, p->nivcsw);
	add_growth(&totals.migrations, &seen->migrations, p->se.nr_migrations);
}

SEC("iter/task")
int census_living(struct bpf_iter__task *ctx)
{
	struct task_struct *p = ctx->task;
	struct counts *seen;

	if (!p || (p->flags & PF_EXITING))
		return 0;
	seen = bpf_task_storage_get(&counted, p, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
	if (seen)
		count_task(p, seen);
	return 0;
}

SEC("tp_btf/sched_process_exit")
int BPF_PROG(census_exit, struct task_struct *p)
{
	struct counts *seen = bpf_task_storage_get(&counted, p, NULL, 0);
	struct counts nothing = {};

	if (seen)
		count_task(p, seen);
	else
		count_task(p, &nothing);
	return 0;
}
