/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Hierarchical cpu.weight and cpu.idle, flattened into one load per task.
 *
 * A task's load is its own, times, for each group above it, that group's weight over the total
 * of the group's runnable members on all CPUs. Those totals are shared, so a CPU gathers its
 * changes and folds them in at the tick or before it idles. A task that wakes and sleeps in
 * between cancels out, and writes nothing shared.
 *
 * A policy that wants this defines POLICY_GROUP_WEIGHTS, which has ops.h do the folding, and
 * group_weight_is_per_cpu(). Its struct policy_task has a struct group_member @group.
 */
#pragma once

#include "families/group_member.h"
#include "core/core.h"

/* Whether cpu.weight counts once per CPU that the group could keep busy, rather than once. */
static bool group_weight_is_per_cpu(const struct settings *cfg);

static __always_inline bool is_idle_class(const struct task_struct *p, const struct task_state *t)
{
	return p->policy == SCHED_IDLE || t->policy.group.idle;
}

#define MAX_GROUP_LOAD (1ULL << 33)

/* All fields but @parent are written under @lock, and read without it. */
struct group {
	struct bpf_spin_lock lock;
	s32 nr_tasks;	 /* runnable, in the whole subtree */
	s64 members;	 /* the loads of its runnable tasks and children; negative in passing */
	u64 shares;	 /* cpu.weight as a load */
	u32 max_cpus;	 /* how many times @shares may count */
	u64 contributed; /* what it has added to its parent's @members */
	u64 parent;
};

GROUP_TABLE(groups, struct group);

#define NR_GROUP_CHANGES 4

struct group_change {
	u64 id;
	s64 load;
	s64 nr_tasks;
};

/* Written under the CPU's run-queue lock. */
struct group_changes {
	struct group_change pending[NR_GROUP_CHANGES];
	u8 padding[96];
};

MACHINE_ARRAY(group_changes_by_cpu, struct group_changes);

static __always_inline u64 group_load(const struct group *group)
{
	return min(group->shares * clamp(group->nr_tasks, 1, (s32)group->max_cpus), MAX_GROUP_LOAD);
}

/* Add to group @id and carry the effect upwards. Additions commute, so one lock at a time does. */
__noinline int fold_into_group(u64 id, s64 load, s32 nr_tasks)
{
	bpf_repeat(MAX_GROUP_DEPTH) {
		struct group *group = id ? bpf_map_lookup_elem(&groups, &id) : NULL;
		u64 contribution;

		if (!group)
			break;
		bpf_spin_lock(&group->lock);
		group->members += load;
		group->nr_tasks += nr_tasks;
		contribution = group->nr_tasks > 0 ? group_load(group) : 0;
		load = contribution - group->contributed;
		group->contributed = contribution;
		bpf_spin_unlock(&group->lock);
		id = group->parent;
	}
	return 0;
}

static __always_inline void fold_change(struct group_change *change)
{
	if (!change->load && !change->nr_tasks)
		return;
	fold_into_group(change->id, change->load, change->nr_tasks);
	change->load = 0;
	change->nr_tasks = 0;
}

__noinline int fold_group_changes(s32 cpu)
{
	struct group_changes *changes = bpf_map_lookup_elem(&group_changes_by_cpu, &cpu);

	for (int i = 0; changes && i < NR_GROUP_CHANGES; i++)
		fold_change(&changes->pending[i]);
	return 0;
}

/* Note a change to group @id on @cpu, which is locked. Returns the load that is not yet folded. */
__noinline s64 change_group(s32 cpu, u64 id, s64 load, s32 nr_tasks)
{
	struct group_changes *changes = bpf_map_lookup_elem(&group_changes_by_cpu, &cpu);
	struct group_change *change;

	if (!changes)
		return 0;
	/* Ids of cgroups made one after the other differ by a constant: mix before choosing. */
	change = &changes->pending[(id * 0x9e3779b97f4a7c15ULL >> 32) % NR_GROUP_CHANGES];
	if (change->id != id)
		fold_change(change);
	change->id = id;
	change->load += load;
	change->nr_tasks += nr_tasks;
	return change->load;
}

/* A cpumask_var_t is a pointer or an array, by the kernel's configuration. */
struct cpuset___pointer {
	struct cpumask *effective_cpus;
} __attribute__((preserve_access_index));

struct cpuset___array {
	struct cpumask effective_cpus[1];
} __attribute__((preserve_access_index));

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
	bpf_repeat(MAX_GROUP_DEPTH) {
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

/*
 * Recompute @member's load from the group at @address upwards, and pick up changes to the groups'
 * settings on the way. @unfolded is what this CPU has yet to add to that first group.
 */
__noinline int flatten_load(u64 address, s64 unfolded, bool per_cpu,
			    struct group_member *member __arg_nonnull)
{
	struct task_group *tg = group_at(address);
	u64 below = member->own_load;

	member->load = member->own_load;
	member->idle = false;
	if (!bpf_core_field_exists(tg->shares))
		return 0;
	bpf_repeat(MAX_GROUP_DEPTH) {
		struct group blank = {}, *group;
		u64 id = group_id(tg);
		u32 max_cpus;

		if (!id)
			break;
		blank.parent = group_id(tg->parent);
		group = group_entry(&groups, tg, &blank);
		if (!group)
			break;
		max_cpus = per_cpu ? count_group_cpus(address_of(tg)) : 1;
		if (group->shares != tg->shares || group->max_cpus != max_cpus) {
			group->shares = tg->shares;
			group->max_cpus = max_cpus;
			fold_into_group(id, 0, 0);
		}
		member->load = min(load_within_parent(member->load, below,
						      group->members + unfolded, group_load(group)),
				   MAX_LOAD);
		member->idle |= tg->idle > 0;
		below = group_load(group);
		unfolded = 0;
		tg = group_at((u64)tg->parent);
	}
	member->load = max(member->load, MIN_LOAD);
	return 0;
}

/* Bring @member->load up to date, at most once a tick. @p must have entered its group. */
static __always_inline void refresh_group_load(const struct event *ev, const struct task_struct *p,
					       struct group_member *member)
{
	if (!member->id || time_before(ev->now, member->refresh_at))
		return;
	member->refresh_at = ev->now + tick_ns - tick_ns / 8;
	flatten_load(group_address(p), change_group(ev->cpu->id, member->id, 0, 0),
		     group_weight_is_per_cpu(ev->cfg), member);
}

/* @p becomes runnable. Without @grouped it counts as a task of the root. */
static __always_inline void enter_group(const struct event *ev, const struct task_struct *p,
					struct group_member *member, bool grouped)
{
	u64 address = grouped ? group_address(p) : 0;
	u64 id = address ? group_id(group_at(address)) : 0;
	u32 own = (p->policy == SCHED_IDLE ? IDLE_WEIGHT : nice_weight(task_nice(p))) << LOAD_SHIFT;

	if (id != member->id || own != member->own_load)
		*member = (struct group_member){
			.id = id, .own_load = own, .load = own, .refresh_at = ev->now};
	if (!id)
		return;
	change_group(ev->cpu->id, id, own, 1);
	refresh_group_load(ev, p, member);
}

/* The task is no longer runnable. A migration needs neither this nor enter_group(). */
static __always_inline void leave_group(const struct event *ev, const struct group_member *member)
{
	if (member->id)
		change_group(ev->cpu->id, member->id, -(s64)member->own_load, -1);
}

/* Changes that are still pending for a removed group get lost, so take back all that it holds. */
static void forget_group_weight(u64 id)
{
	struct group *group = bpf_map_lookup_elem(&groups, &id);

	if (!group)
		return;
	bpf_map_delete_elem(&groups, &id);
	fold_into_group(group->parent, -group->contributed, -group->nr_tasks);
}

static long count_if_loaded(void *map, u64 *id, const struct group *group, u32 *loaded)
{
	*loaded += group->nr_tasks || group->members || group->contributed;
	return 0;
}

static u32 count_loaded_groups(void)
{
	u32 loaded = 0;

	bpf_for_each_map_elem(&groups, count_if_loaded, &loaded, 0);
	return loaded;
}
