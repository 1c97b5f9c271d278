/* SPDX-License-Identifier: GPL-2.0-only */
/* New cgroups, so that user space can name even one that is gone before it looks. */
#pragma once

#include "kernel.h"

struct birth {
	u64 id;
	u64 parent;
	u8 name[256];
};

struct {
	__uint(type, BPF_MAP_TYPE_QUEUE);
	__uint(max_entries, 1024);
	__type(value, struct birth);
} births SEC(".maps");

/* When this rises, user space reads the whole tree again. */
u64 births_missed;

SEC("tp_btf/cgroup_mkdir")
int BPF_PROG(births_mkdir, struct cgroup *born)
{
	struct cgroup *cgroup = bpf_core_cast(born, struct cgroup);
	struct birth birth = {};

	/* Version 1's hierarchies have ids of their own. */
	if (cgroup->root->hierarchy_id)
		return 0;
	birth.id = cgroup->kn->id;
	birth.parent = cgroup->self.parent->cgroup->kn->id;
	bpf_probe_read_kernel_str(birth.name, sizeof(birth.name), cgroup->kn->name);
	if (bpf_map_push_elem(&births, &birth, 0))
		__sync_fetch_and_add(&births_missed, 1);
	return 0;
}
