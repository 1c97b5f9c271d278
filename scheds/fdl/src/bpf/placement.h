/* SPDX-License-Identifier: GPL-2.0-only */
/* Choosing among busy CPUs for a waking or new task. What other CPUs publish is only a hint. */
#pragma once

#include "entities.h"

#define NO_BUCKET_THERE (~0ULL)

/* How many neighbours a fair task's CPU is compared with. */
#define MAX_FAIR_CANDIDATES 7

/* The best so far. Global functions fill it in, which spares the verifier the comparisons. */
struct choice {
	u64 score; /* higher is better */
	s64 cpu;
};

/* How long a newcomer could have CPU @id without endangering a bucket there. */
__noinline u64 slack_on(s32 id, u64 now)
{
	const struct cpu_state *cpu = cpu_state(id);
	const struct rq *rq = cpu_runqueue(id);
	u64 slack = NO_BUCKET_THERE, rr_ns, due_at;

	if (!cpu || !rq || cpu_is_lost(rq))
		return 0;
	rr_ns = READ_ONCE(cpu->policy.running_rr_ns);
	due_at = READ_ONCE(cpu->policy.bucket_due_at);
	if (rr_ns)
		slack = rr_ns / 2;
	return due_at ? min(slack, (u64)time_delta(due_at, now)) : slack;
}

/* Any CPU with enough slack beats those without, which go by their pressure. */
__noinline int consider_for_bucket(s32 id, u64 now, u64 needed, struct choice *best __arg_nonnull)
{
	const struct cpu_state *cpu = cpu_state(id);
	const struct rq *rq = cpu_runqueue(id);
	u64 score = slack_on(id, now);

	if (!cpu || !rq || cpu_is_lost(rq))
		return 0;
	if (score > needed)
		score |= 1ULL << 63;
	else
		score = (1ULL << 62) - READ_ONCE(cpu->policy.pressure) -
			(READ_ONCE(cpu->policy.best_effort_load) >> LOAD_SHIFT);
	if (score > best->score)
		*best = (struct choice){.score = score, .cpu = id};
	return 0;
}

/* The previous CPU if it has room for the deadline, else the neighbour with the most. */
static __noinline s32 place_by_deadline(const struct event *ev, const struct task_struct *p,
					u64 wakeup_ns)
{
	u64 needed = slack_needed(wakeup_ns, ev->cfg->wake_margin);
	const struct cpu_topology *topo = topology_of(ev->cpu->id);
	struct choice best = {.cpu = ev->cpu->id};
	u32 i;

	if (!topo || !ev->cfg->wake_scan)
		return best.cpu;
	if (is_allowed(p, best.cpu))
		consider_for_bucket(best.cpu, ev->now, needed, &best);
	if (best.score >> 63)
		return best.cpu;
	bpf_for(i, 0, NR_NEAR_PEERS) {
		s32 id = nearest_cpu(topo, i);

		/* Slack is no reason to leave the cache, but pressure is. */
		if (id < 0 || best.score == NO_BUCKET_THERE ||
		    (best.score >> 63 && i + 1 >= topo->llc_size))
			break;
		if (is_allowed(p, id))
			consider_for_bucket(id, ev->now, needed, &best);
	}
	if (best.cpu != ev->cpu->id)
		count(CTR_DEADLINE_PLACEMENTS);
	return best.cpu;
}

/* Make CPU @id look tight until the wakee arrives, so that simultaneous wakees spread. */
static __always_inline void reserve(s32 id, u64 wakeup_ns)
{
	struct cpu_state *cpu = cpu_state(id);
	u32 rr_ns = cpu ? READ_ONCE(cpu->policy.running_rr_ns) : 0;

	if (cpu && (!rr_ns || rr_ns > wakeup_ns / 4))
		WRITE_ONCE(cpu->policy.running_rr_ns, wakeup_ns / 4);
}

/* How crowded CPU @id would be for tasks without a guarantee, with @load more. */
__noinline u64 crowding_on(s32 id, u64 load)
{
	struct cpu_state *cpu = cpu_state(id);

	if (!cpu)
		return 0;
	return crowding(READ_ONCE(cpu->policy.pressure), weighted_load(cpu) + load,
			fair_floor(settings()));
}

__noinline int consider_for_fair(s32 id, u64 load, u64 handicap_pct,
				 struct choice *best __arg_nonnull)
{
	const struct rq *rq = cpu_runqueue(id);
	u64 score = ~(crowding_on(id, load) * handicap_pct);

	if (rq && !cpu_is_lost(rq) && score > best->score)
		*best = (struct choice){.score = score, .cpu = id};
	return 0;
}

/*
 * A wakee keeps its CPU unless it would do half again as well on a neighbour, as it does where only
 * the idle class runs. A new task has no cache to keep.
 */
static __noinline s32 place_by_load(const struct event *ev, const struct task_struct *p,
				    const struct task_state *t)
{
	const struct cpu_topology *topo = topology_of(ev->cpu->id);
	struct choice best = {.cpu = ev->cpu->id};
	u32 i;

	if (!topo)
		return best.cpu;
	if (is_allowed(p, best.cpu))
		consider_for_fair(best.cpu, t->policy.load, 100, &best);
	bpf_for(i, 0, min(topo->llc_size - 1, MAX_FAIR_CANDIDATES)) {
		s32 id = nearest_cpu(topo, i);

		if (id >= 0 && is_allowed(p, id))
			consider_for_fair(id, t->policy.load, t->forked ? 100 : 150, &best);
	}
	return best.cpu;
}

/* A bucket's wakee reserves its CPU, and its waits are recorded. */
static bool policy_allows_shortcuts(const struct event *ev)
{
	return !READ_ONCE(bucket_generation);
}

static s32 policy_select_cpu(const struct event *ev, struct task_struct *p, struct task_state *t)
{
	s32 cpu = claim_idle_cpu(p, ev->cpu->id);
	const struct bucket_state *bucket;

	follow_cgroup(p, &t->policy);
	bucket = t->policy.slot ? bucket_at(t->policy.slot) : NULL;
	if (!bucket)
		return cpu >= 0 ? cpu : place_by_load(ev, p, t);
	if (cpu < 0)
		cpu = place_by_deadline(ev, p, bucket->wakeup_ns);
	reserve(cpu, bucket->wakeup_ns);
	return cpu;
}
