/* SPDX-License-Identifier: GPL-2.0-only */
/* The other CPUs that one looks at for work. */
#pragma once

#include "core/state.h"

static __always_inline u32 nr_peers(void)
{
	return min(nr_online_cpus, NR_PEERS);
}

/*
 * The @index'th CPU to look at for work, for @index below nr_peers(); NO_CPU if that place is
 * empty. The last few rotate over a large machine. A waiter that the search misses is not lost:
 * its own CPU summons an idle one at every tick.
 *
 * Walk the peers with a plain loop over this, not with bpf_for(). That is quicker, and the
 * verifier of 6.18 can trip over its own precision tracking in an iterator's loop.
 */
__noinline s32 peer_of(s32 id, u32 index)
{
	const struct cpu_topology *topo = topology_of(id);
	struct cpu_state *cpu = cpu_state(id);
	s32 peer;

	if (!topo || !cpu)
		return NO_CPU;
	if (index == 0)
		peer = READ_ONCE(cpu->pull_from);
	else if (index <= NR_NEAR_PEERS || nr_online_cpus <= NR_PEERS)
		peer = nearest_cpu(topo, index - 1);
	else
		peer = cpu_at_rank(topo->rank + ++cpu->cursor);
	return peer == cpu->id ? NO_CPU : peer;
}

static __always_inline void peers_init_cpu(struct cpu_state *cpu, const struct cpu_topology *topo)
{
	for (u32 i = 0; i + 1 < nr_peers(); i++) {
		struct rq *rq = cpu_runqueue(nearest_cpu(topo, i));

		if (rq)
			cpu->near_rqs[i] = address_of(rq);
	}
}

/*
 * Whether a search of CPU @id's peers could find anything. Most times that a CPU goes idle it could
 * not, and this says so from one word of each near peer. A far peer with work becomes the summoner.
 */
__noinline int work_in_sight(s32 id)
{
	struct cpu_state *cpu = cpu_state(id);
	u32 near = nr_online_cpus <= NR_PEERS ? nr_online_cpus - 1 : NR_NEAR_PEERS;

	if (!cpu || READ_ONCE(cpu->pull_from) != NO_CPU)
		return true;
	for (u32 i = 0; i < near && i < NR_PEERS - 1; i++) {
		if (runqueue_at(cpu->near_rqs[i])->nr_running > 1)
			return true;
	}
	for (u32 i = near + 1; i < nr_peers(); i++) {
		s32 peer = peer_of(cpu->id, i);

		if (peer != NO_CPU && has_spare_task(peer)) {
			WRITE_ONCE(cpu->pull_from, peer);
			return true;
		}
	}
	return false;
}
