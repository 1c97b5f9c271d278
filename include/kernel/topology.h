/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The machine's shape. The loader writes it before attaching and it never changes: CPU hotplug
 * restarts the scheduler.
 */
#pragma once

#include "math/base.h"
#include "kernel/abi.h"

/* The loader overwrites these. They are not zero so that offline verification sees real paths. */
const volatile u32 nr_cpu_ids = 4;
const volatile u32 nr_online_cpus = 4;
const volatile u32 nr_llcs = 2;
const volatile u32 nr_nodes = 2;
const volatile u64 tick_ns = 4 * MSEC;
const volatile bool smt_enabled = true;
const volatile bool asymmetric_capacity = true;
const volatile bool any_nohz_full = true;

#define NO_CPU (-1)

/* An array that the loader sizes to the machine. */
#define MACHINE_ARRAY(name, value_type)           \
	struct {                                  \
		__uint(type, BPF_MAP_TYPE_ARRAY); \
		__uint(max_entries, 1);           \
		__type(key, u32);                 \
		__type(value, value_type);        \
	} name SEC(".maps")

struct mask_slot {
	struct bpf_cpumask __kptr *mask;
};

MACHINE_ARRAY(topology, struct cpu_topology);
MACHINE_ARRAY(cpu_by_rank, u32);
MACHINE_ARRAY(llc_masks, struct mask_slot);
MACHINE_ARRAY(node_masks, struct mask_slot);

/* The CPUs of more than average capacity, and 5% more than the least. Empty where all are alike. */
private(large) struct mask_slot large_cpus;

/* That least capacity. Constant once attached. */
u32 small_capacity SEC(".data.capacity") = ~0U;

enum distance {
	DISTANCE_SELF,
	DISTANCE_SMT,
	DISTANCE_LLC,
	DISTANCE_NODE,
	DISTANCE_REMOTE,
};

static __always_inline const struct cpu_topology *topology_of(s32 cpu)
{
	return bpf_map_lookup_elem(&topology, &cpu);
}

static enum distance cpu_distance(s32 from, s32 to)
{
	const struct cpu_topology *a = topology_of(from), *b = topology_of(to);

	if (from == to)
		return DISTANCE_SELF;
	if (!a || !b || a->node != b->node)
		return DISTANCE_REMOTE;
	if (a->llc != b->llc)
		return DISTANCE_NODE;
	return a->core == b->core ? DISTANCE_SMT : DISTANCE_LLC;
}

/* The @index'th closest other CPU, or -1 past the NR_NEAREST that are listed. */
static __always_inline s32 nearest_cpu(const struct cpu_topology *topo, u64 index)
{
	barrier_var(index);
	return index < NR_NEAREST && index < topo->nr_nearest ? topo->nearest[index] : -1;
}

/* Online CPUs in topological order. @rank wraps around. */
static __always_inline s32 cpu_at_rank(u32 rank)
{
	u32 key = rank % nr_online_cpus;
	const u32 *cpu = bpf_map_lookup_elem(&cpu_by_rank, &key);

	return cpu ? *cpu : -1;
}

static __always_inline const struct cpumask *domain_mask(void *masks, u32 domain)
{
	struct mask_slot *slot = bpf_map_lookup_elem(masks, &domain);

	return slot ? cast_mask(slot->mask) : NULL;
}

static s32 create_mask(struct mask_slot *slot)
{
	struct bpf_cpumask *mask;

	if (!slot)
		return -ENOENT;
	mask = bpf_cpumask_create();
	if (!mask)
		return -ENOMEM;
	mask = bpf_kptr_xchg(&slot->mask, mask);
	if (mask)
		bpf_cpumask_release(mask);
	return 0;
}

static void add_to_mask(struct mask_slot *slot, s32 cpu)
{
	struct bpf_cpumask *mask;

	if (!slot)
		return;
	bpf_rcu_read_lock();
	mask = slot->mask;
	if (mask)
		bpf_cpumask_set_cpu(cpu, mask);
	bpf_rcu_read_unlock();
}

/* Build the domain masks from the loader's table. Sleepable. */
static s32 topology_init(void)
{
	const struct cpu_topology *topo;
	static u64 total_capacity;
	u32 i, key;

	if (create_mask(&large_cpus))
		return -ENOMEM;
	bpf_for(i, 0, nr_llcs) {
		key = i;
		if (create_mask(bpf_map_lookup_elem(&llc_masks, &key)))
			return -ENOMEM;
	}
	bpf_for(i, 0, nr_nodes) {
		key = i;
		if (create_mask(bpf_map_lookup_elem(&node_masks, &key)))
			return -ENOMEM;
	}
	bpf_for(i, 0, nr_cpu_ids) {
		topo = topology_of(i);
		if (!topo || !topo->online)
			continue;
		add_to_mask(bpf_map_lookup_elem(&llc_masks, &topo->llc), i);
		add_to_mask(bpf_map_lookup_elem(&node_masks, &topo->node), i);
		total_capacity += topo->capacity;
		small_capacity = min(small_capacity, (u32)topo->capacity);
	}
	bpf_for(i, 0, nr_cpu_ids) {
		topo = topology_of(i);
		if (topo && topo->online && (u64)topo->capacity * nr_online_cpus > total_capacity &&
		    topo->capacity * 20 > small_capacity * 21)
			add_to_mask(&large_cpus, i);
	}
	return 0;
}
