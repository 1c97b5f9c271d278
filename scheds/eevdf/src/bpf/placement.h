/* SPDX-License-Identifier: GPL-2.0-only */
/* Choosing a CPU for a waking or new task. */
#pragma once

#include "runqueue.h"

/* How many CPUs near a busy target are compared with it. */
#define MAX_CANDIDATES 7

/*
 * A task has one partner once it has woken the same one this often in a row. Its flips would not
 * tell: every wake-up from an interrupt counts as the running task's, so they seldom decay to 0.
 */
#define PARTNER_STREAK 16

static __always_inline void note_wakee(const struct event *ev, struct policy_task *waker, s32 wakee)
{
	u32 second = ev->now >> 30;

	if (waker->flips_decayed_s != second) {
		waker->flips_decayed_s = second;
		waker->flips /= 2;
	}
	if (waker->last_wakee != wakee) {
		waker->last_wakee = wakee;
		waker->flips++;
		waker->wakee_streak = 0;
	} else if (waker->wakee_streak < PARTNER_STREAK) {
		waker->wakee_streak++;
	}
}

/* A task with one partner, that runs only briefly between sleeps. */
static __always_inline bool is_short(const struct event *ev, const struct policy_task *t)
{
	return t->wakee_streak >= PARTNER_STREAK && t->average_burst_ns &&
	       t->average_burst_ns < ev->cfg->short_ns && t->burst_ns < 2 * ev->cfg->short_ns;
}

/* Whether over half of a cache domain is in use, and with SMT no whole core is free. */
static __always_inline bool llc_is_busy(const struct cpu_topology *topo)
{
	const struct cpumask *llc = domain_mask(&llc_masks, topo->llc), *idle;
	struct bpf_cpumask *both;
	bool busy = true;

	if (!llc)
		return false;
	if (smt_enabled) {
		idle = scx_bpf_get_idle_smtmask();
		busy = !bpf_cpumask_intersects(llc, idle);
		scx_bpf_put_idle_cpumask(idle);
	}
	idle = scx_bpf_get_idle_cpumask();
	both = intersect(llc, idle);
	if (both && 2 * bpf_cpumask_weight(cast_mask(both)) > topo->llc_size)
		busy = false;
	scx_bpf_put_idle_cpumask(idle);
	return busy;
}

/* Whether a wakee had better run near its waker's CPU, @here, than near its own last one. */
static bool prefers_waker(const struct event *ev, const struct task_state *t,
			  const struct cpu_state *here, bool alone)
{
	if (t->wake_flags & SCX_WAKE_SYNC && alone)
		return cpu_distance(here->id, ev->cpu->id) > DISTANCE_LLC || ev->cpu->busy;
	if (!ev->rq->nr_running)
		return false;
	return load_on(here) + t->policy.se.load < load_on(ev->cpu);
}

/* What crowding() says of a CPU that is busy in the ordinary way, unless waits are compared. */
#define ORDINARY 1

/*
 * How badly CPU @id suits a task that must share one; lower is better. With @by_wait that is about
 * how long it would wait: a slice for each task. How soon the running one ends is no guide, since
 * another with an earlier deadline then comes first.
 */
__noinline u64 crowding(s32 id, bool by_wait)
{
	const struct cpu_state *cpu = cpu_state(id);
	const struct rq *rq = cpu_runqueue(id);

	if (!cpu || !rq || cpu_is_lost(rq))
		return 3ULL << 60;
	if (READ_ONCE(cpu->policy.holding))
		return (2ULL << 60) + load_on(cpu);
	if (READ_ONCE(cpu->policy.running_idle) && load_on(cpu) < NICE_0_LOAD / 16)
		return 0;
	return ORDINARY + (by_wait ? load_on(cpu) * settings()->slice_ns / NICE_0_LOAD : 0);
}

/*
 * No CPU is idle. A task whose cache is warm keeps @target unless a neighbour runs only the idle
 * class, or @target is held or lost to a higher class. A @cold one also moves to wait @margin_ns
 * less. Only a new one, which has no margin, leaves the cache for that.
 */
__noinline s32 least_crowded(struct task_struct *p __arg_trusted, s32 target, bool cold,
			     u64 margin_ns)
{
	const struct cpu_topology *topo = topology_of(target);
	u64 least = is_allowed(p, target) ? crowding(target, cold) : 4ULL << 60;
	u32 i;

	if (!topo)
		return target;
	if (cold && least)
		least = max((u64)time_delta(least, margin_ns), (u64)ORDINARY);
	bpf_for(i, 0, MAX_CANDIDATES) {
		s32 id = nearest_cpu(topo, i);
		u64 theirs;

		if (id < 0 || !least ||
		    (margin_ns && least < 1ULL << 60 && i + 1 >= topo->llc_size))
			break;
		theirs = crowding(id, cold);
		if (theirs < least && is_allowed(p, id)) {
			least = theirs;
			target = id;
		}
	}
	return target;
}

static bool policy_allows_shortcuts(const struct event *ev)
{
	return !ev->cfg->short_placement;
}

static s32 policy_select_cpu(const struct event *ev, struct task_struct *p, struct task_state *t)
{
	s32 here_id = bpf_get_smp_processor_id(), target = ev->cpu->id, idle;
	const struct cpu_topology *topo = topology_of(here_id);
	struct cpu_state *here = cpu_state(here_id);
	struct rq *here_rq = cpu_runqueue(here_id);
	struct task_state *waker = NULL;
	u64 cost_ns;

	t->policy.beside_waker = false;
	if (!topo || !here || !here_rq)
		return target;
	if (here->busy && !t->forked)
		waker = task_state(bpf_get_current_task_btf());
	if (waker) {
		bool alone = here_rq->nr_running - here->nr_held == 1;

		note_wakee(ev, &waker->policy, p->pid);
		if (ev->cfg->short_placement && alone && is_short(ev, &waker->policy) &&
		    is_short(ev, &t->policy) && is_allowed(p, here_id) && llc_is_busy(topo)) {
			t->policy.beside_waker = true;
			count(CTR_SHORT_PLACEMENTS);
			return here_id;
		}
		if (here_id != target && is_allowed(p, here_id) &&
		    !wakes_wide(waker->policy.flips, t->policy.flips, topo->llc_size) &&
		    prefers_waker(ev, t, here, alone))
			target = here_id;
	}

	idle = claim_idle_cpu(p, target);
	if (idle >= 0)
		return idle;
	if (t->forked)
		return least_crowded(p, target, true, 0);
	cost_ns = ev->cfg->migration_cost_ns ?: 1;
	return least_crowded(p, target, ev->now - t->stopped_at > cost_ns, cost_ns);
}
