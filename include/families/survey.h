/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Bounded looks at other CPUs and their queues, for policies whose keys mean the same everywhere.
 * Nothing here is locked, so every answer is a hint.
 */
#pragma once

#include "families/freebsd.h"
#include "core/core.h"

/* A wakee compares its last CPU with the nearest ones, and on a large machine a few at random. */
#define NEAR_CANDIDATES 7
#define FAR_CANDIDATES	2

/* Supplied by the policy: how badly ev->cpu, which is not locked, suits a task from CPU @last. */
static u64 cpu_cost(const struct event *ev, const struct task_state *t, s32 last);

/* Running and waiting tasks, those of higher classes included. */
static __always_inline u32 cpu_load(const struct cpu_state *cpu, const struct rq *rq)
{
	return max((s32)(rq->nr_running - READ_ONCE(cpu->nr_held)), 0);
}

static inline u32 cpu_load_on(s32 id)
{
	const struct cpu_state *cpu = cpu_state(id);
	const struct rq *rq = cpu_runqueue(id);

	return cpu && rq ? cpu_load(cpu, rq) : 0;
}

/*
 * Global, so that the verifier does not follow each range of costs through the caller's loop. Weak,
 * or the compiler would not pass an argument that the policy ignores.
 */
__weak __noinline u64 cost_of(const struct settings *cfg __arg_nonnull,
			      const struct task_state *t __arg_nonnull, u64 now, s32 last, s32 id)
{
	struct event ev = {.cfg = cfg, .cpu = cpu_state(id), .rq = cpu_runqueue(id), .now = now};

	return ev.cpu && ev.rq ? cpu_cost(&ev, t, last) : ~0ULL;
}

/* The candidate of least cpu_cost() that @p may use. Of equals, the nearest to ev->cpu. */
static __noinline s32 cheapest_cpu(const struct event *ev, const struct task_struct *p,
				   const struct task_state *t)
{
	s32 last = ev->cpu->id, cheapest = last;
	const struct cpu_topology *topo = topology_of(last);
	u64 least = ~0ULL;

	if (!topo)
		return last;
	for (u32 i = 0; i < min(nr_online_cpus, 1 + NEAR_CANDIDATES + FAR_CANDIDATES); i++) {
		s32 id = last;
		u64 cost;

		if (i > NEAR_CANDIDATES)
			id = cpu_at_rank(bpf_get_prandom_u32());
		else if (i)
			id = nearest_cpu(topo, i - 1);
		cost = cost_of(ev->cfg, t, ev->now, last, id);
		if (cost < least && is_allowed(p, id)) {
			least = cost;
			cheapest = id;
		}
	}
	return cheapest;
}

/* NO_KEY if @queue is empty. This and the next two are global, so that each is verified once. */
__noinline u64 first_key(u64 queue)
{
	struct task_struct *p = first_queued(queue);

	return p ? queued_key(p) : NO_KEY;
}

/* The first task of a queue that a CPU could run. */
struct offer {
	u64 key;
	u64 queued_at;
	u64 pri;
	u64 first_movable_key; /* up to that task; NO_KEY if all those looked at are pinned */
};

__noinline int find_offer(s32 to, u64 queue, struct offer *offer __arg_nonnull)
{
	struct cpu_state *cpu = cpu_state(to);
	struct task_struct *p;

	*offer = (struct offer){.key = NO_KEY, .first_movable_key = NO_KEY};
	if (!cpu)
		return false;
	for_each_queued(p, cpu, queue, MAX_STEAL_SCAN) {
		const struct task_state *t;

		if (p->nr_cpus_allowed > 1)
			offer->first_movable_key = min(offer->first_movable_key, queued_key(p));
		t = may_run_on(p, to) ? task_state(p) : NULL;
		if (t) {
			offer->key = queued_key(p);
			offer->queued_at = t->queued_at;
			offer->pri = t->policy.pri;
			return true;
		}
	}
	return false;
}
