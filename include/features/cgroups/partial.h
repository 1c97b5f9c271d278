/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * With --partial the kernel's scheduler runs a cgroup's other tasks, and gives them its whole
 * quota. So what they use is entered into the ledgers too, and ours get the rest.
 */
#pragma once

#include "features/cgroups/posting.h"

#define SCHED_EXT_POLICY 7

/* The loader loads this only with --partial. The task's run queue is locked. */
SEC("tp_btf/sched_stat_runtime")
int BPF_PROG(classic_fair_runtime, struct task_struct *p, u64 ns)
{
	const struct rq *rq = cpu_runqueue(task_cpu(p));
	struct posting post = {.billed_ns = ns, .cpu = task_cpu(p)};

	if (!rq || p->policy == SCHED_EXT_POLICY || is_real_time(p) || !has_quota(p))
		return 0;
	post.now = locked_now(rq);
	post.id = ledger_id(group_address(p)) & ~OWN_TASKS;
	bpf_repeat(MAX_CGROUP_DEPTH) {
		struct ledger *ledger = ledger_of(post.id);

		if (!ledger)
			break;
		ledger->group = ledger->group ?: group_of_cgroup(ledger->cgroup);
		post_quota(&post);
		post.id = ledger->parent;
	}
	return 0;
}
