/* SPDX-License-Identifier: GPL-2.0-only */
/* Classic mode across CPUs: the choice of a CPU, stealing, and the periodic balancer. */
#pragma once

#include "priority.h"

/* A cache stays warm for its level times --affinity-us. */
#define CORE_CACHE_LEVEL 2
#define LAST_CACHE_LEVEL 3

/* One round of the balancer covers this many neighbouring CPUs, from a random one on. */
#define BALANCE_SPAN 64

/* When the next round is due. The CPU that advances it runs the round. */
static u64 balance_at;

/* The least loaded CPU on which @pri would be the best, else the least loaded. cpu_search_lowest()
 */
static __always_inline u64 cost_classic(const struct event *ev, u64 pri, s32 last)
{
	u64 cost = 256 * (cpu_load(ev->cpu, ev->rq) + 1ULL) - bpf_get_prandom_u32() % 128;

	if (ev->cpu->id == last)
		cost -= 128;
	if (cpu_is_lost(ev->rq) || contest_leader(&ev->cpu->policy.contest) <= pri)
		cost += NO_KEY;
	return cost;
}

static __always_inline s32 claim_idle_classic(const struct event *ev, struct task_struct *p,
					      const struct task_state *t)
{
	u64 away_ns = time_delta(ev->now, t->stopped_at);
	s32 last = ev->cpu->id;

	if (away_ns < CORE_CACHE_LEVEL * ev->cfg->affinity_ns && core_is_idle(last) &&
	    claim_cpu(p, last))
		return last;
	if (nr_llcs == 1 || away_ns < LAST_CACHE_LEVEL * ev->cfg->affinity_ns)
		return claim_idle_cpu(p, last);
	/* With no cache to keep, tasks spread over the machine. */
	return claim_core_first(p, allowed_cpus(p));
}

/* sched_pickcpu() */
static __always_inline s32 select_classic(const struct event *ev, struct task_struct *p,
					  struct task_state *t)
{
	s32 cpu = claim_idle_classic(ev, p, t), waker = bpf_get_smp_processor_id();
	const struct cpu_state *here = cpu_state(waker);

	if (cpu >= 0)
		return cpu;
	cpu = cheapest_cpu(ev, p, t);
	if (here && here->busy && contest_leader(&here->policy.contest) > t->policy.pri &&
	    cpu_load_on(waker) <= cpu_load_on(cpu) + 1 && is_allowed(p, waker))
		return waker;
	return cpu;
}

/* The calendar's front task is about to run where it is, so it is taken last. tdq_steal() */
static __always_inline bool steal_from(s32 to, s32 from)
{
	return take_offer(to, INTERACTIVE(from), 0, NO_KEY) ||
	       take_offer(to, CALENDAR(from), 1, IDLE_KEYS - 1) ||
	       take_offer(to, CALENDAR(from), 0, NO_KEY);
}

static __always_inline bool has_offer(s32 to, s32 from)
{
	struct offer offer;

	return find_offer(to, INTERACTIVE(from), &offer) || find_offer(to, CALENDAR(from), &offer);
}

/* Steal from the busiest of the nearest CPUs that have @threshold tasks. tdq_idled() */
__noinline int steal_nearest(s32 id, u32 threshold)
{
	struct cpu_state *cpu = cpu_state(id);
	struct search *busiest;

	if (!cpu)
		return false;
	busiest = &cpu->policy.search;
	*busiest = (struct search){.cpu = NO_CPU};
	for (u32 i = 0; i < nr_peers(); i++) {
		s32 peer = peer_of(cpu->id, i);
		u64 load = cpu_load_on(peer), appeal;

		/* A CPU that summons this one may have stepped aside for it. */
		if (load < threshold && (i || !has_spare_task(peer)))
			continue;
		appeal = (u64)(DISTANCE_REMOTE - cpu_distance(id, peer)) << 32 | load;
		if (appeal > busiest->merit && has_offer(id, peer))
			*busiest = (struct search){.merit = appeal, .cpu = peer};
	}
	return busiest->cpu != NO_CPU && steal_from(id, busiest->cpu);
}

/* In a dispatch: take the task that the balancer has allotted to @cpu. */
static __always_inline bool accept_donation(struct cpu_state *cpu)
{
	s32 donor = READ_ONCE(cpu->policy.donor);

	WRITE_ONCE(cpu->policy.donor, NO_CPU);
	if (donor == NO_CPU || cpu_load_on(donor) <= cpu_load_on(cpu->id) ||
	    !steal_from(cpu->id, donor))
		return false;
	count(CTR_BALANCE_PULLS);
	return true;
}

/* Use up the most or the least loaded CPU that this @round has not used yet. */
__noinline s32 pair_off(u32 first_rank, u64 round, bool busiest)
{
	struct cpu_state *chosen = NULL;
	u32 i, best = 0;

	bpf_for(i, 0, min(nr_online_cpus, BALANCE_SPAN)) {
		struct cpu_state *cpu = cpu_state(cpu_at_rank(first_rank + i));
		u32 appeal;

		if (!cpu || cpu->policy.paired_at == round)
			continue;
		appeal = busiest ? cpu_load_on(cpu->id) : ~cpu_load_on(cpu->id);
		if (appeal > best) {
			best = appeal;
			chosen = cpu;
		}
	}
	if (!chosen)
		return NO_CPU;
	chosen->policy.paired_at = round;
	return chosen->id;
}

/* Pair busy CPUs with less busy ones, each of which then pulls one task. sched_balance_group() */
__noinline int balance_round(u64 round)
{
	u32 first_rank = bpf_get_prandom_u32() % nr_online_cpus;

	bpf_repeat(BALANCE_SPAN / 2) {
		s32 high = pair_off(first_rank, round, true);
		struct cpu_state *low = cpu_state(pair_off(first_rank, round, false));
		u32 load = cpu_load_on(high);

		if (!low || load < 2 || cpu_load_on(low->id) >= load)
			break;
		WRITE_ONCE(low->policy.donor, high);
		scx_bpf_kick_cpu(low->id, SCX_KICK_IDLE);
	}
	return 0;
}

static __always_inline void balance_if_due(const struct event *ev)
{
	u64 due = READ_ONCE(balance_at), interval = ev->cfg->balance_ns, next;

	if (time_before(ev->now, due))
		return;
	next = ev->now + interval / 2 + interval * (bpf_get_prandom_u32() % 1024) / 1024;
	if (__sync_val_compare_and_swap(&balance_at, due, next) == due)
		balance_round(next);
}
