/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The cpu controller's groups, read where the kernel keeps them.
 *
 * The callbacks that announce cpu.max and cpu.idle are missing from older kernels. Reading the
 * task_group works on all of them, sees a change at once, and costs nothing per idle cgroup.
 */
#pragma once

#include "kernel/task.h"

/* Levels further above a task than this are ignored. */
#define MAX_GROUP_DEPTH 32

/* The address of @p's group, for group_at(); 0 on a kernel without the cpu controller. */
static __always_inline u64 group_address(const struct task_struct *p)
{
	return bpf_core_field_exists(p->sched_task_group)
		       ? address_of(untrusted(p)->sched_task_group)
		       : 0;
}

static __always_inline struct task_group *group_at(u64 address)
{
	return bpf_core_cast((void *)address, struct task_group);
}

/* The cgroup id; 0 for the root and for an autogroup, which counts as the root. */
static __always_inline u64 group_id(const struct task_group *group)
{
	return group->parent && group->css.cgroup ? group->css.cgroup->kn->id : 0;
}

#define NO_QUOTA (-1LL)

static __always_inline bool has_quota(const struct task_struct *p)
{
	struct task_group *tg = group_at(group_address(p));

	return bpf_core_field_exists(tg->cfs_bandwidth.hierarchical_quota) &&
	       tg->cfs_bandwidth.hierarchical_quota != NO_QUOTA;
}
