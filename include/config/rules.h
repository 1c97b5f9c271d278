/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Rules: values for the tasks that match a cgroup, a command name, a user or a process.
 *
 * The loader keeps a hash from each thing that can be matched to the first rule that matches it.
 * A task's rule is the lowest that any of its properties finds, so the cost does not grow with
 * the number of rules. It is looked up again only when the task or the rules have changed.
 */
#pragma once

#include "config/settings.h"
#include "kernel/task.h"

/* userspace/loader/src/bpf/publish.rs mirrors this enum and struct rule_subject. */
enum rule_subject_kind {
	RULE_BY_CGROUP,
	RULE_BY_COMM,
	RULE_BY_UID,
	RULE_BY_PID,
};

struct rule_subject {
	u32 copy; /* which copy of the settings the entry belongs to */
	u32 kind;
	u64 id[2];
};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 2 * (MAX_RULES + MAX_RULE_CGROUPS));
	__type(key, struct rule_subject);
	__type(value, u32);
} rule_index SEC(".maps");

/* Part of a task's state, and zero at first. Whoever may write that state may pass it in. */
struct rule_cache {
	u64 comm[2];
	u64 cgroup_id;
	u32 uid;
	u32 generation;
	u32 rule; /* MAX_RULES if none matches */
};

static __always_inline u32 earlier_rule(u32 rule, u32 copy, u32 kind, u64 id0, u64 id1)
{
	struct rule_subject subject = {.copy = copy, .kind = kind, .id = {id0, id1}};
	u32 *found = bpf_map_lookup_elem(&rule_index, &subject);

	return found && *found < rule ? *found : rule;
}

/*
 * Sets cache->rule from the rest of @cache. It is global, so that the verifier walks it once, and
 * takes the cgroup as a bare address, so that the task need not be a trusted pointer.
 */
__noinline int find_rule(struct rule_cache *cache, u32 pid, u32 tgid, u64 cgroup_address)
{
	struct cgroup *cgrp = (struct cgroup *)cgroup_address;
	u32 copy, level;

	if (!cache)
		return 0;

	copy = cache->generation & 1;
	cache->rule = earlier_rule(MAX_RULES, copy, RULE_BY_COMM, cache->comm[0], cache->comm[1]);
	cache->rule = earlier_rule(cache->rule, copy, RULE_BY_UID, cache->uid, 0);
	cache->rule = earlier_rule(cache->rule, copy, RULE_BY_PID, pid, 0);
	cache->rule = earlier_rule(cache->rule, copy, RULE_BY_PID, tgid, 0);
	bpf_for(level, 0, MAX_CGROUP_DEPTH) {
		if (!cgrp)
			break;
		cache->rule = earlier_rule(cache->rule, copy, RULE_BY_CGROUP,
					   BPF_CORE_READ(cgrp, kn, id), 0);
		cgrp = BPF_CORE_READ(cgrp, self.parent, cgroup);
	}
	return 0;
}

/* The values of the first rule that matches @p, or NULL. Valid as long as @cfg is. */
static __always_inline const struct rule_values *
task_rule(const struct settings *cfg, struct task_struct *p, struct rule_cache *cache)
{
	u64 comm0, comm1, cgroup_id, rule;
	u32 uid, generation;

	if (!cfg->nr_rules)
		return NULL;

	/* The kernel pads comm with zeroes. */
	comm0 = ((const u64 *)p->comm)[0];
	comm1 = ((const u64 *)p->comm)[1];
	cgroup_id = untrusted(p)->cgroups->dfl_cgrp->kn->id;
	uid = untrusted(p)->real_cred->uid.val;
	generation = cfg->generation;

	/* One branch rather than five, for the verifier's sake. */
	rule = (comm0 ^ cache->comm[0]) | (comm1 ^ cache->comm[1]) |
	       (cgroup_id ^ cache->cgroup_id) | (uid ^ cache->uid) |
	       (generation ^ cache->generation);
	barrier_var(rule);
	if (rule) {
		cache->comm[0] = comm0;
		cache->comm[1] = comm1;
		cache->cgroup_id = cgroup_id;
		cache->uid = uid;
		cache->generation = generation;
		find_rule(cache, p->pid, p->tgid, (u64)BPF_CORE_READ(p, cgroups, dfl_cgrp));
	}

	rule = cache->rule;
	barrier_var(rule);
	if (rule >= MAX_RULES)
		return NULL;
	return &published.rules[(generation & 1) * MAX_RULES + rule];
}
