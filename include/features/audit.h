/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Accounting that checks itself: a CPU without runnable tasks must count nothing.
 *
 * The tests run this program after every scenario. It takes no lock, so a fault that it reports
 * is real only if it stays. tests/src/guest/audit.rs mirrors struct audit.
 */
#pragma once

#include "core/policy.h"

struct audit {
	u32 busy_cpus;
	u32 faulty_cpus;
	u32 faulty_groups; /* meaningful if no CPU is busy */
};

/* Whether the other features count no task on @cpu. ops.h defines it. */
static bool features_count_nothing(const struct cpu_state *cpu);

__noinline int audit_cpu(s32 id, struct audit *found __arg_nonnull)
{
	struct cpu_state *cpu = cpu_state(id);
	const struct rq *rq = cpu_runqueue(id);

	if (!cpu || !rq)
		return 0;
	/* The kernel counts the tasks in all our queues, so this shows that they are empty too. */
	if (rq->scx.nr_running)
		found->busy_cpus++;
	else if (cpu->busy || cpu->protected || cpu->nr_held || !policy_counts_nothing(cpu) ||
		 !features_count_nothing(cpu))
		found->faulty_cpus++;
	return 0;
}

static __always_inline void audit(struct audit *result, u32 faulty_groups)
{
	struct audit found = {};
	u32 rank;

	bpf_for(rank, 0, nr_online_cpus)
		audit_cpu(cpu_at_rank(rank), &found);
	result->busy_cpus = found.busy_cpus;
	result->faulty_cpus = found.faulty_cpus;
	result->faulty_groups = faulty_groups;
}
