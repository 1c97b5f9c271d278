/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Rules: values for the tasks that match a cgroup, a command name, a user or a process.
 *
 * The loader keeps a hash from each thing that can be matched to the first rule that matches it.
 * A task's deepest cgroup there, the longest match of its name, its user and its ids each find a
 * rule, and the lowest is the task's. So the cost does not grow with the number of rules. It is
 * looked up again only when the task or the rules have changed.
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
	RULE_BY_COMM_STEM, /* the start of a name, padded with zeroes */
	RULE_STEM_LENGTHS, /* one entry, whose value has a bit for each length of stem in use */
};

struct rule_subject {
	u32 copy; /* which copy of the settings the entry belongs to */
	u32 kind;
	u64 id[2];
};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 2 * (1 + MAX_RULES + MAX_RULE_CGROUPS));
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

/*
 * The first rule that matches a subject, or MAX_RULES. Callers pass one @key for all their
 * look-ups, with its copy set, since rules are found at the end of the deepest chains of calls.
 */
static __always_inline u32 indexed_rule(struct rule_subject *key, u32 kind, u64 id0, u64 id1)
{
	u32 *found;

	key->kind = kind;
	key->id[0] = id0;
	key->id[1] = id1;
	found = bpf_map_lookup_elem(&rule_index, key);
	return found ? *found : MAX_RULES;
}

/* The rule with the longest match of @comm, or MAX_RULES. */
static __always_inline u32 rule_for_comm(struct rule_subject *key, const u64 *comm)
{
	u32 *lengths, rule, cut;

	*key = (struct rule_subject){.copy = key->copy, .kind = RULE_STEM_LENGTHS};
	lengths = bpf_map_lookup_elem(&rule_index, key);
	rule = indexed_rule(key, RULE_BY_COMM, comm[0], comm[1]);
	if (!lengths)
		return rule;
	bpf_for(cut, 1, sizeof(key->id) + 1) {
		u64 length = sizeof(key->id) - cut;

		barrier_var(length);
		if (rule != MAX_RULES || length >= sizeof(key->id))
			break;
		((u8 *)key->id)[length] = 0;
		if (*lengths & 1 << length)
			rule = indexed_rule(key, RULE_BY_COMM_STEM, key->id[0], key->id[1]);
	}
	return rule;
}

/* The first of the rules for a task's name and ids, or MAX_RULES. */
static __always_inline u32 rule_naming_task(struct rule_subject *key, const u64 *comm, u32 pid,
					    u32 tgid)
{
	u32 rule = indexed_rule(key, RULE_BY_PID, pid, 0);

	rule = min(rule, indexed_rule(key, RULE_BY_PID, tgid, 0));
	return min(rule, rule_for_comm(key, comm));
}

/*
 * Sets cache->rule from the rest of @cache. It is global, so that the verifier walks it once, and
 * takes the cgroup as a bare address, so that the task need not be a trusted pointer.
 */
__noinline int find_rule(struct rule_cache *cache, u32 pid, u32 tgid, u64 cgroup_address)
{
	struct cgroup *cgrp = (struct cgroup *)cgroup_address;
	struct rule_subject key;
	u32 level, rule;

	if (!cache)
		return 0;

	key.copy = cache->generation & 1;
	rule = rule_naming_task(&key, cache->comm, pid, tgid);
	cache->rule = min(rule, indexed_rule(&key, RULE_BY_UID, cache->uid, 0));
	bpf_for(level, 0, MAX_CGROUP_DEPTH) {
		if (!cgrp)
			break;
		rule = indexed_rule(&key, RULE_BY_CGROUP, BPF_CORE_READ(cgrp, kn, id), 0);
		if (rule != MAX_RULES) {
			cache->rule = min(cache->rule, rule);
			break;
		}
		cgrp = BPF_CORE_READ(cgrp, self.parent, cgroup);
	}
	return 0;
}

/* The values of the rule of @p, or NULL. Valid as long as @cfg is. */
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
