/* SPDX-License-Identifier: GPL-2.0-only */
/* The other CPUs that one looks at for work. */
#pragma once

#include "core/state.h"

/* The most CPUs that one search for work looks at: a summoner, the nearest, and a few more. */
#define NR_NEAR_PEERS 15
#define NR_PEERS      (1 + NR_NEAR_PEERS + 4)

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

/*
 * Whether a search of CPU @id's peers could find anything. Most times that a CPU goes idle it could
 * not, and this says so without a call per peer. A far peer with work becomes the summoner.
 */
__noinline int work_in_sight(s32 id)
{
	const struct cpu_topology *topo = topology_of(id);
	struct cpu_state *cpu = cpu_state(id);

	if (!topo || !cpu || READ_ONCE(cpu->pull_from) != NO_CPU)
		return true;
	for (u32 i = 1; i < nr_peers(); i++) {
		bool near = i <= NR_NEAR_PEERS || nr_online_cpus <= NR_PEERS;
		const struct cpu_state *peer =
			cpu_state(near ? nearest_cpu(topo, i - 1) : peer_of(id, i));

		if (!peer || !spares_a_task(peer, runqueue_at(peer->rq_address)))
			continue;
		if (!near)
			WRITE_ONCE(cpu->pull_from, peer->id);
		return true;
	}
	return false;
}
