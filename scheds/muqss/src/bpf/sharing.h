/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Which CPUs share a queue, and in which order a CPU looks at the other CPUs and queues.
 *
 * A queue's id is that of its sharing domain, which is below nr_cpu_ids at every level.
 */
#pragma once

#include "core/core.h"

#define NO_QUEUE (~0U)

/* How many CPUs the search for a CPU's near queues passes. */
#define MAX_QUEUE_SEARCH 256

static u32 queue_of(s32 id, u32 rqshare)
{
	const struct cpu_topology *topo = topology_of(id);

	if (!topo)
		return 0;
	switch (rqshare) {
	case RQSHARE_NONE:
		return id;
	case RQSHARE_SMT:
		return topo->core;
	case RQSHARE_LLC8:
		return topo->llc_first_rank +
		       group_start(topo->rank - topo->llc_first_rank, topo->llc_size);
	case RQSHARE_LLC:
		return topo->llc;
	case RQSHARE_MC:
		return topo->package;
	case RQSHARE_SMP:
		return topo->node;
	default:
		return 0;
	}
}

/* The @index'th nearest other CPU, or NO_CPU. */
static __always_inline s32 neighbour(const struct cpu_state *cpu, u64 index)
{
	barrier_var(index);
	if (index >= MAX_NEIGHBOURS || index >= cpu->policy.nr_neighbours)
		return NO_CPU;
	return cpu->policy.neighbours[index];
}

/* The @index'th nearest other queue, or NO_QUEUE. */
static __always_inline u32 near_queue(const struct cpu_state *cpu, u64 index)
{
	barrier_var(index);
	if (index >= MAX_NEAR_QUEUES || index >= cpu->policy.nr_near_queues)
		return NO_QUEUE;
	return cpu->policy.near_queues[index];
}

/* Global, like the other steps of the loops here, so that it is verified once. */
__noinline u32 order_from(s32 id, s32 other)
{
	if (other == NO_CPU)
		return ~0U;
	return visiting_order(id, other, cpu_distance(id, other), nr_cpu_ids);
}

/* Of the CPUs that the topology lists as nearest to @id, list the next in MuQSS's order. */
__noinline int add_neighbour(s32 id)
{
	const struct cpu_topology *topo = topology_of(id);
	struct cpu_state *cpu = cpu_state(id);
	u32 i, after;
	u64 count;

	if (!topo || !cpu)
		return 0;
	count = cpu->policy.nr_neighbours;
	after = count ? order_from(id, neighbour(cpu, count - 1)) : 0;
	barrier_var(count);
	if (count >= MAX_NEIGHBOURS)
		return 0;
	bpf_for(i, 0, topo->nr_nearest) {
		s32 other = nearest_cpu(topo, i);
		u32 order = order_from(id, other);

		if (order > after && order < order_from(id, neighbour(cpu, count))) {
			cpu->policy.neighbours[count] = other;
			cpu->policy.nr_neighbours = count + 1;
		}
	}
	if (cpu_distance(id, neighbour(cpu, count)) == DISTANCE_SMT)
		cpu->policy.nr_siblings++;
	return 0;
}

/* Have CPU @id look at the queue of @other. False if its list is full. */
__noinline int add_near_queue(s32 id, s32 other)
{
	struct cpu_state *cpu = cpu_state(id);
	u32 i, queue;
	u64 count;

	if (!cpu || other == NO_CPU)
		return false;
	queue = queue_of(other, cpu->policy.rqshare);
	if (queue == cpu->policy.queue)
		return true;
	bpf_for(i, 0, cpu->policy.nr_near_queues) {
		if (near_queue(cpu, i) == queue)
			return true;
	}
	count = cpu->policy.nr_near_queues;
	barrier_var(count);
	if (count >= MAX_NEAR_QUEUES)
		return false;
	cpu->policy.near_queues[count] = queue;
	cpu->policy.nr_near_queues++;
	if (cpu->policy.nr_node_queues == count && cpu_distance(id, other) != DISTANCE_REMOTE)
		cpu->policy.nr_node_queues++;
	return true;
}

/* Choose CPU @id's queue and list its near ones. */
__noinline int plan_queues(s32 id, u32 rqshare)
{
	const struct cpu_topology *topo = topology_of(id);
	struct cpu_state *cpu = cpu_state(id);
	u32 i;

	if (!topo || !cpu)
		return 0;
	WRITE_ONCE(cpu->policy.queue, queue_of(id, rqshare));
	cpu->policy.rqshare = rqshare;
	cpu->policy.nr_near_queues = 0;
	cpu->policy.nr_node_queues = 0;
	cpu->policy.sees_all = nr_online_cpus <= MAX_QUEUE_SEARCH;
	bpf_for(i, 0, cpu->policy.nr_neighbours)
		add_near_queue(id, neighbour(cpu, i));
	bpf_for(i, 0, topo->nr_nearest)
		add_near_queue(id, nearest_cpu(topo, i));
	bpf_for(i, 1, min(nr_online_cpus, MAX_QUEUE_SEARCH)) {
		if (!add_near_queue(id, cpu_at_rank(topo->rank + i))) {
			cpu->policy.sees_all = false;
			break;
		}
	}
	return 0;
}

/*
 * In a dispatch of CPU @id: follow a change of --rqshare. Each CPU takes its own waiters along
 * under its own lock, so none is left in a queue that its CPU no longer reads.
 */
__noinline int change_queue(s32 id, u32 rqshare)
{
	struct cpu_state *cpu = cpu_state(id);
	struct task_struct *p;
	u32 old;

	if (!cpu)
		return 0;
	old = cpu->policy.queue;
	plan_queues(id, rqshare);
	if (old == cpu->policy.queue)
		return 0;
	for_each_queued(p, cpu, old, WHOLE_QUEUE) {
		if (task_cpu(p) == id)
			move_task(p, cpu->policy.queue, queued_key(p));
	}
	return 0;
}
