/* SPDX-License-Identifier: GPL-2.0-only */
/* State that is kept per cgroup. */
#pragma once

#include "config/stats.h"
#include "kernel/cgroup.h"

/* Groups that have had runnable tasks. Further ones are ignored, and counted as a fallback. */
#define MAX_GROUPS 32768

#define CSS_DYING_FLAG (1 << 4)

/* A table by cgroup id. Entries are made on first use and dropped with their cgroup. */
#define GROUP_TABLE(name, value_type)                 \
	struct {                                      \
		__uint(type, BPF_MAP_TYPE_HASH);      \
		__uint(map_flags, BPF_F_NO_PREALLOC); \
		__uint(max_entries, MAX_GROUPS);      \
		__type(key, u64);                     \
		__type(value, value_type);            \
	} name SEC(".maps")

/* @group's entry in @table, made from @blank if need be. NULL if it is full or @group is dying. */
static __always_inline void *group_entry(void *table, const struct task_group *group,
					 const void *blank)
{
	u64 id = group_id(group);
	void *entry = bpf_map_lookup_elem(table, &id);

	if (entry || group->css.flags & CSS_DYING_FLAG)
		return entry;
	bpf_map_update_elem(table, &id, blank, BPF_NOEXIST);
	entry = bpf_map_lookup_elem(table, &id);
	if (!entry)
		count(CTR_FALLBACK_NO_GROUP);
	return entry;
}
