/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Moving waiting tasks between CPUs. The CPU with less to do pulls, in its own dispatch, and runs
 * the task at once: that is the only move that the kernel checks for us.
 */
#pragma once

#include "runqueue.h"

/* After this many balances that found only cache-hot tasks, one of those moves. */
#define HOT_BALANCE_TRIES 2

static __always_inline bool is_lighter(const struct event *ev, struct task_struct *p, u64 max_load)
{
	const struct task_state *t = task_state(p);

	return t && t->policy.se.load < max_load;
}

static __always_inline bool is_lighter_and_cold(const struct event *ev, struct task_struct *p,
						u64 max_load)
{
	const struct task_state *t = task_state(p);

	return t && t->policy.se.load < max_load &&
	       !time_before(ev->now, t->stopped_at + ev->cfg->migration_cost_ns);
}

/*
 * Take a waiter of CPU @from that has less than @max_load, and with @cold_only has not run within
 * the migration cost. Global, so that it is verified once.
 */
__noinline int pull_matching(s32 to, s32 from, u64 max_load, bool cold_only)
{
	struct event ev;

	if (!open_event(&ev, to))
		return false;
	for (int pending = 0; pending < 2; pending++) {
		u64 queue = READY(from) + pending;

		if (cold_only
			    ? take_wanted(&ev, queue, MAX_STEAL_SCAN, is_lighter_and_cold, max_load)
			    : take_wanted(&ev, queue, MAX_STEAL_SCAN, is_lighter, max_load))
			return true;
	}
	return false;
}

static __always_inline bool pull_any(s32 to, s32 from)
{
	return take_first_allowed(to, READY(from)) || take_first_allowed(to, PENDING(from));
}

/*
 * The shared wake queue, without the queue: each CPU publishes since when it has had waiters,
 * and one about to idle serves the CPU of its cache domain that has waited longest.
 */
__noinline s32 longest_waiting_neighbour(s32 id)
{
	const struct cpu_topology *topo = topology_of(id);
	const struct cpu_state *oldest = NULL;

	if (!topo)
		return NO_CPU;
	for (u32 i = 0; i < min(nr_peers(), NR_NEAR_PEERS) && i + 1 < topo->llc_size; i++) {
		const struct cpu_state *peer = cpu_state(nearest_cpu(topo, i));

		if (peer && has_spare_task(peer->id) &&
		    (!oldest ||
		     time_before(peer->policy.waiting_since, oldest->policy.waiting_since)))
			oldest = peer;
	}
	return oldest ? oldest->id : NO_CPU;
}

/* A summoner knows best. Otherwise a task that is cache-hot stays, unless wake-ups are shared. */
static __always_inline bool pull_for_idle(s32 to, s32 from, bool summoner)
{
	if (summoner || settings()->shared_wake)
		return pull_any(to, from);
	return pull_matching(to, from, ~0ULL, true);
}

/* CPU @id has nothing to run. */
__noinline int idle_pull(s32 id)
{
	s32 peer = settings()->shared_wake ? longest_waiting_neighbour(id) : NO_CPU;

	if (peer != NO_CPU && pull_any(id, peer)) {
		count(CTR_SHARED_WAKE_PULLS);
		return true;
	}
	return pull_nearest(id, pull_for_idle);
}

/* A peer's load, not counting what may be a passing spike. */
static __always_inline u64 lasting_load(const struct cpu_state *cpu)
{
	return min(load_on(cpu), READ_ONCE(cpu->policy.smoothed_load));
}

static __always_inline void smooth_load(struct policy_cpu *rq)
{
	/* A half-life of about 32 ms. */
	rq->smoothed_load +=
		(s64)(rq->avg.load - rq->smoothed_load) * (s64)tick_ns / (s64)(46 * MSEC + tick_ns);
}

/* The heaviest CPU within @reach of CPU @id that has a task to spare; @id if none is heavier. */
__noinline s32 busiest_peer(s32 id, enum distance reach)
{
	struct cpu_state *cpu = cpu_state(id);
	const struct cpu_state *busiest = cpu;

	if (!cpu)
		return id;
	for (u32 i = 1; i < nr_peers(); i++) {
		const struct cpu_state *peer = cpu_state(peer_of(cpu->id, i));

		if (peer && cpu_distance(id, peer->id) <= reach &&
		    lasting_load(peer) > lasting_load(busiest) && has_spare_task(peer->id))
			busiest = peer;
	}
	return busiest->id;
}

/* ev->cpu has work: pull from a heavier peer if that brings the two closer. */
static __noinline bool busy_balance(const struct event *ev)
{
	struct cpu_state *cpu = ev->cpu;
	struct policy_cpu *rq = &cpu->policy;
	bool rotate = start_balance(&rq->balance, ev->cfg, ev->now);
	bool wide = is_wide_balance(&rq->balance);
	enum distance near = rotate ? DISTANCE_NODE : DISTANCE_LLC;
	const struct cpu_state *busiest;
	u64 theirs, gap;

	busiest = cpu_state(busiest_peer(cpu->id, wide ? DISTANCE_REMOTE : near));
	if (!busiest || busiest == cpu)
		return false;
	theirs = rotate ? load_on(busiest) : lasting_load(busiest);
	if (theirs * 100 <= rq->avg.load * ev->cfg->imbalance_pct)
		return false;

	gap = theirs - rq->avg.load;
	if (rotate && lasting_load(busiest) < rq->avg.load + gap / 4)
		return false;
	if (!pull_matching(cpu->id, busiest->id, rotate ? gap + gap / 16 : gap - gap / 16,
			   !rotate && rq->failed_balances < HOT_BALANCE_TRIES)) {
		rq->failed_balances++;
		return false;
	}
	rq->failed_balances = 0;
	count(CTR_BALANCE_PULLS);
	return true;
}
