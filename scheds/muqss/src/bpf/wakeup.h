/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Where a waking task goes: to an idle CPU, else to the nearest one whose task it outranks, else
 * to the least loaded. The original queues it on the least loaded and has the victim pull it.
 * Sending it straight to the victim has the same outcome, and saves the kick and the pull.
 */
#pragma once

#include "classes.h"
#include "smt_nice.h"

/* A CPU that a real-time task holds is the last choice. */
#define LOST_LOAD (1U << 24)
#define NO_LOAD	  (~0U)

/*
 * The idle CPU of best rank: the previous one, a whole core of its cache and then of its node,
 * half a core in the same order, and last another node.
 */
static __always_inline s32 claim_by_rank(const struct task_struct *p, s32 prev)
{
	const struct cpu_topology *topo = topology_of(prev);
	s32 cpu = NO_CPU;

	if (!topo || !any_idle_cpu())
		return NO_CPU;
	if (asymmetric_capacity)
		cpu = claim_by_size(p, prev);
	if (cpu < 0 && claim_cpu(p, prev))
		cpu = prev;
	if (cpu < 0 && smt_enabled && nr_llcs > nr_nodes) {
		cpu = claim_in(p, domain_mask(&llc_masks, topo->llc), SCX_PICK_IDLE_CORE);
		if (cpu < 0)
			cpu = claim_in(p, domain_mask(&node_masks, topo->node), SCX_PICK_IDLE_CORE);
	}
	return cpu < 0 ? claim_idle_cpu(p, prev) : cpu;
}

/* The tasks that run or wait on CPU @id. */
__noinline u32 load_on(s32 id)
{
	const struct cpu_state *cpu = cpu_state(id);
	const struct rq *rq = cpu_runqueue(id);

	if (!cpu || !rq)
		return NO_LOAD;
	return nr_runnable(cpu, rq) + (cpu_is_lost(rq) ? LOST_LOAD : 0);
}

/* The first of @prev and its neighbours with the lowest load. */
static __noinline s32 least_loaded(const struct task_struct *p, const struct cpu_state *prev)
{
	u32 i, lowest = is_allowed(p, prev->id) ? load_on(prev->id) : NO_LOAD;
	s32 best = prev->id;

	bpf_for(i, 0, prev->policy.nr_neighbours) {
		s32 id = neighbour(prev, i);
		u32 load = is_allowed(p, id) ? load_on(id) : NO_LOAD;

		if (load < lowest) {
			lowest = load;
			best = id;
		}
	}
	return lowest == NO_LOAD ? bpf_cpumask_any_distribute(allowed_cpus(p)) : best;
}

/*
 * Whether a wakee outranks what CPU @id runs. If so it raises the bar there, so that the next
 * wakee looks elsewhere. An @iso task is of that class only where the limit allows. With @by_class
 * an earlier deadline is not enough.
 */
__noinline int claim_victim(s32 id, u64 deadline, bool iso, bool by_class, u32 tolerance)
{
	struct event ev;
	u64 waking;

	ev.cfg = settings();
	ev.cpu = cpu_state(id);
	if (!ev.cpu || !READ_ONCE(ev.cpu->busy) || READ_ONCE(ev.cpu->protected))
		return false;
	iso = iso && !READ_ONCE(ev.cpu->policy.iso.refractory);
	waking = standing(iso ? BAND_ISO : BAND_NORMAL, deadline, 0);
	if (!outranks(waking, by_class, READ_ONCE(ev.cpu->policy.bar)) ||
	    !smt_nice_admits(&ev, id, iso ? ISO_BIAS : tolerance))
		return false;
	WRITE_ONCE(ev.cpu->policy.bar, waking);
	return true;
}

static __always_inline bool preempts_on(s32 id, const struct task_struct *p,
					const struct task_state *t)
{
	return is_allowed(p, id) && claim_victim(id, t->policy.se.deadline, t->policy.iso,
						 p->policy == SCHED_BATCH, tolerance_of(p, t));
}

/* The first CPU from @target on whose task @p outranks; @target if there is none. */
static __noinline s32 find_victim(const struct event *ev, const struct task_struct *p,
				  const struct task_state *t, s32 target)
{
	const struct cpu_state *cpu = cpu_state(target);
	u32 i;

	if (!cpu || preempts_on(target, p, t))
		return target;
	bpf_for(i, 0, cpu->policy.nr_neighbours) {
		s32 id = neighbour(cpu, i);

		if ((ev->cfg->interactive || load_on(id) > load_on(target)) &&
		    preempts_on(id, p, t))
			return id;
	}
	return target;
}

/*
 * Claim ev->cpu or the nearest CPU that @p, an ISO task, can have at once and without harm to its
 * own class; NO_CPU if there is none. A kernel thread may not give way for many milliseconds.
 */
static __noinline s32 claim_for_iso(const struct event *ev, const struct task_struct *p)
{
	const struct cpu_state *near = ev->cpu;
	u32 i;

	bpf_for(i, 0, near->policy.nr_neighbours + 1) {
		const struct cpu_state *cpu = i ? cpu_state(neighbour(near, i - 1)) : near;

		if (cpu && !READ_ONCE(cpu->policy.runs_kthread) && is_allowed(p, cpu->id) &&
		    claim_victim(cpu->id, ev->now, true, true, ISO_BIAS))
			return cpu->id;
	}
	return NO_CPU;
}

/* @p, an ISO task, has been preempted on ev->cpu: find it another. */
static __always_inline void relocate_iso(const struct event *ev, const struct task_struct *p)
{
	struct cpu_state *victim;

	if (!is_movable(p) || summon_idle_cpu(p, ev->cpu->id))
		return;
	victim = cpu_state(claim_for_iso(ev, p));
	if (!victim)
		return;
	WRITE_ONCE(victim->pull_from, ev->cpu->id);
	preempt_cpu(victim);
}

/* A synchronous waker is about to give up its CPU, and IDLEPRIO takes one from nobody. */
static __always_inline bool may_preempt(const struct task_struct *p, const struct task_state *t)
{
	return !(t->wake_flags & SCX_WAKE_SYNC) && p->policy != SCHED_IDLE;
}

static bool policy_allows_shortcuts(const struct event *ev)
{
	return !smt_nice_applies(ev);
}

static s32 policy_select_cpu(const struct event *ev, struct task_struct *p, struct task_state *t)
{
	s32 cpu = claim_by_rank(p, ev->cpu->id);

	if (cpu >= 0) {
		if (t->policy.iso || smt_nice_admits(ev, cpu, tolerance_of(p, t)))
			return cpu;
		/* It finds nothing to run, and so becomes idle again. */
		scx_bpf_kick_cpu(cpu, SCX_KICK_IDLE);
	}
	/* A child runs first, in its parent's place. */
	if (t->forked && ev->cpu->busy && is_allowed(p, ev->cpu->id))
		return ev->cpu->id;
	if (!may_preempt(p, t))
		return least_loaded(p, ev->cpu);
	read_attributes(ev, p, t);
	cpu = t->policy.iso ? claim_for_iso(ev, p) : NO_CPU;
	return cpu >= 0 ? cpu : find_victim(ev, p, t, least_loaded(p, ev->cpu));
}
