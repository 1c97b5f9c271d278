/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The cpu controller's groups, read where the kernel keeps them.
 *
 * The callbacks that announce cpu.max and cpu.idle are missing from older kernels. Reading the
 * task_group works on all of them, sees a change at once, and costs nothing per idle cgroup.
 */
#pragma once

#include "kernel/task.h"
#include "math/bandwidth.h"
#include "math/weights.h"

#define NO_QUOTA (-1LL)

/* The kernel's unit for a quota over its period. */
#define QUOTA_RATIO_SHIFT 20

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

static __always_inline struct cgroup *cgroup_at(u64 address)
{
	return bpf_core_cast((void *)address, struct cgroup);
}

/* The address of the group of the cgroup at @address; 0 until that is online. */
static __always_inline u64 group_of_cgroup(u64 address)
{
	u64 group = 0;

	if (bpf_core_enum_value_exists(enum cgroup_subsys_id, cpu_cgrp_id))
		bpf_probe_read_kernel(
			&group, sizeof(group),
			cgroup_at(address)->subsys +
				bpf_core_enum_value(enum cgroup_subsys_id, cpu_cgrp_id));
	return group;
}

/* The id of the cgroup at @level above the one at @address. */
static __always_inline u64 ancestor_id(u64 address, u32 level)
{
	u64 ancestor = 0;

	bpf_probe_read_kernel(&ancestor, sizeof(ancestor),
			      (void *)address + bpf_core_field_offset(struct cgroup, ancestors) +
				      level * sizeof(void *));
	return cgroup_at(ancestor)->kn->id;
}

struct autogroup___sessions {
	unsigned long id;
} __attribute__((preserve_access_index));

struct task_group___sessions {
	struct autogroup___sessions *autogroup;
} __attribute__((preserve_access_index));

/* A session's group, which has no cgroup. */
static __always_inline bool is_autogroup(const struct task_group *tg)
{
	return !tg->css.cgroup;
}

static __always_inline bool is_in_root(u64 address)
{
	return !group_at(address)->parent || is_autogroup(group_at(address));
}

/* Sessions do not count: a server such as PostgreSQL starts one for each connection. */
static __always_inline bool share_a_cgroup(const struct task_struct *p,
					   const struct task_struct *other)
{
	u64 own = group_address(p), theirs = group_address(other);

	return own == theirs || (is_in_root(own) && is_in_root(theirs));
}

static __always_inline u32 autogroup_id(const struct task_group *tg)
{
	const struct task_group___sessions *group = (void *)tg;

	return bpf_core_field_exists(group->autogroup) ? group->autogroup->id : 0;
}

static __always_inline bool has_child_groups(const struct task_group *tg)
{
	return address_of(tg->children.next) != address_of(&tg->children);
}

/* cpu.weight as a load. cpu.idle makes it the least there is. */
static __always_inline u64 group_weight(const struct task_group *tg)
{
	return bpf_core_field_exists(tg->shares) ? tg->shares : NICE_0_LOAD;
}

static __always_inline bool group_is_idle(const struct task_group *tg)
{
	return bpf_core_field_exists(tg->idle) && tg->idle > 0;
}

struct uclamp_se___bounds {
	unsigned int value : 11;
} __attribute__((preserve_access_index));

struct task_struct___bounds {
	struct uclamp_se___bounds uclamp_req[2];
} __attribute__((preserve_access_index));

struct task_group___bounds {
	struct uclamp_se___bounds uclamp[2];
} __attribute__((preserve_access_index));

struct uclamp_range {
	u32 least;
	u32 most;
};

/* Each bound has its value in the low bits of a word. BPF_CORE_READ_BITFIELD is far more to verify.
 */
static __always_inline struct uclamp_range read_uclamp(const struct uclamp_se___bounds *bounds)
{
	u32 words[2];

	bpf_probe_read_kernel(words, sizeof(words), bounds);
	return (struct uclamp_range){words[0] & 0x7ff, words[1] & 0x7ff};
}

/* @task's uclamp, within its group's. The kernel's own copy is valid only once uclamp is in use. */
static __always_inline struct uclamp_range uclamp_of(const struct task_struct *task)
{
	const struct task_group *tg = group_at(group_address(task));
	const struct task_struct___bounds *asked = (void *)untrusted(task);
	const struct task_group___bounds *granted = (void *)tg;
	struct uclamp_range own = {0, 1024}, group = own;

	if (bpf_core_field_exists(asked->uclamp_req))
		own = read_uclamp(asked->uclamp_req);
	if (bpf_core_field_exists(granted->uclamp) && tg->parent && !is_autogroup(tg))
		group = read_uclamp(granted->uclamp);
	return (struct uclamp_range){clamp(own.least, group.least, group.most),
				     clamp(own.most, group.least, group.most)};
}

/* Whether cpu.max is set in or above @tg. */
static __always_inline bool group_has_quota(const struct task_group *tg)
{
	return bpf_core_field_exists(tg->cfs_bandwidth.hierarchical_quota) &&
	       tg->cfs_bandwidth.hierarchical_quota != NO_QUOTA;
}

static __always_inline bool has_quota(const struct task_struct *p)
{
	return group_has_quota(group_at(group_address(p)));
}

/* Read @tg's own cpu.max, or with @tightest the least rate in or above it. False if there is none.
 */
static __always_inline bool read_limit(const struct task_group *tg, bool tightest,
				       struct bandwidth_limit *limit)
{
	if (!group_has_quota(tg))
		return false;
	limit->quota_ns = tg->cfs_bandwidth.quota;
	limit->period_ns = tg->cfs_bandwidth.period;
	limit->burst_ns = tg->cfs_bandwidth.burst;
	if (tightest)
		limit->quota_ns = tg->cfs_bandwidth.hierarchical_quota * limit->period_ns >>
				  QUOTA_RATIO_SHIFT;
	return limit->quota_ns != NO_QUOTA && limit->quota_ns && limit->period_ns;
}

/* A cpumask_var_t is a pointer or an array, by the kernel's configuration. */
struct cpuset___pointer {
	struct cpumask *effective_cpus;
} __attribute__((preserve_access_index));

struct cpuset___array {
	struct cpumask effective_cpus[1];
} __attribute__((preserve_access_index));

/* How far above a group its cpuset is looked for. */
#define MAX_CPUSET_DISTANCE 64

/* How many CPUs the cpuset of the group at @address has. */
__noinline u32 count_group_cpus(u64 address)
{
	struct cgroup *cgroup = group_at(address)->css.cgroup;
	const u64 *words = NULL;
	void *cpuset = NULL;
	u32 i, controller, total = 0;

	if (!bpf_core_enum_value_exists(enum cgroup_subsys_id, cpuset_cgrp_id))
		return nr_online_cpus;
	controller = bpf_core_enum_value(enum cgroup_subsys_id, cpuset_cgrp_id);
	bpf_repeat(MAX_CPUSET_DISTANCE) {
		bpf_probe_read_kernel(&cpuset, sizeof(cpuset), cgroup->subsys + controller);
		if (cpuset || !cgroup->self.parent)
			break;
		cgroup = cgroup->self.parent->cgroup;
	}
	if (bpf_core_field_exists(struct cpuset___pointer, effective_cpus))
		words = (void *)BPF_CORE_READ((struct cpuset___pointer *)cpuset, effective_cpus);
	else if (bpf_core_field_exists(struct cpuset___array, effective_cpus))
		words = (void *)((struct cpuset___array *)cpuset)->effective_cpus;

	bpf_for(i, 0, (nr_cpu_ids + 63) / 64) {
		u64 word;

		bpf_probe_read_kernel(&word, sizeof(word), words + i);
		total += __builtin_popcountll(word);
	}
	return total ?: nr_online_cpus;
}
