/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Finding idle CPUs. A CPU that a claim_*() function returns is marked busy, so that two wakees
 * never get the same one: the caller owes it a task or a kick.
 */
#pragma once

#include "core/state.h"

/* Scratch space for intersections. Callbacks run with interrupts off, so one per CPU will do. */
MACHINE_ARRAY(scratch_by_cpu, struct mask_slot);

static inline bool any_idle_cpu(void)
{
	const struct cpumask *idle = scx_bpf_get_idle_cpumask();
	bool any = !bpf_cpumask_empty(idle);

	scx_bpf_put_idle_cpumask(idle);
	return any;
}

static inline bool cpu_is_idle(s32 cpu)
{
	const struct cpumask *idle = scx_bpf_get_idle_cpumask();
	bool found = bpf_cpumask_test_cpu(cpu, idle);

	scx_bpf_put_idle_cpumask(idle);
	return found;
}

/* Whether @cpu and all its SMT siblings are idle. */
static inline bool core_is_idle(s32 cpu)
{
	const struct cpumask *idle = scx_bpf_get_idle_smtmask();
	bool found = bpf_cpumask_test_cpu(cpu, idle);

	scx_bpf_put_idle_cpumask(idle);
	return found;
}

static inline bool claim_cpu(const struct task_struct *p, s32 cpu)
{
	return is_allowed(p, cpu) && scx_bpf_test_and_clear_cpu_idle(cpu);
}

static __always_inline struct bpf_cpumask *intersect(const struct cpumask *a,
						     const struct cpumask *b)
{
	struct bpf_cpumask *both =
		(struct bpf_cpumask *)domain_mask(&scratch_by_cpu, bpf_get_smp_processor_id());

	return both && bpf_cpumask_and(both, a, b) ? both : NULL;
}

/* Claim a CPU of @domain that @p may use. @flags is 0 or SCX_PICK_IDLE_CORE. Negative if none. */
static __noinline s32 claim_in(const struct task_struct *p, const struct cpumask *domain, u64 flags)
{
	if (domain && p->nr_cpus_allowed < nr_cpu_ids)
		domain = cast_mask(intersect(domain, allowed_cpus(p)));
	return domain ? scx_bpf_pick_idle_cpu(domain, flags) : NO_CPU;
}

/* @near itself, or else a CPU that shares its last-level cache. Whole cores come first. */
static s32 claim_in_llc(const struct task_struct *p, s32 near)
{
	const struct cpu_topology *topo = topology_of(near);
	s32 cpu;

	if (!topo)
		return NO_CPU;
	if (smt_enabled) {
		if (core_is_idle(near) && claim_cpu(p, near))
			return near;
		cpu = claim_in(p, domain_mask(&llc_masks, topo->llc), SCX_PICK_IDLE_CORE);
		if (cpu >= 0)
			return cpu;
	}
	if (claim_cpu(p, near))
		return near;
	return claim_in(p, domain_mask(&llc_masks, topo->llc), 0);
}

static s32 claim_core_first(const struct task_struct *p, const struct cpumask *domain)
{
	s32 cpu = smt_enabled ? claim_in(p, domain, SCX_PICK_IDLE_CORE) : NO_CPU;

	return cpu >= 0 ? cpu : claim_in(p, domain, 0);
}

/*
 * Where cores differ: a whole large one, since half of one is no better than a small one. A task
 * that fits a small core keeps @near if that is idle, and does not leave its node for a large one.
 */
static s32 claim_by_size(const struct task_struct *p, s32 near)
{
	const struct cpumask *large = cast_mask(large_cpus.mask), *node;
	const struct task_state *t = task_state((struct task_struct *)p);
	const struct cpu_topology *topo = topology_of(near);
	u64 flags = smt_enabled ? SCX_PICK_IDLE_CORE : 0;
	s32 cpu = NO_CPU;

	if (!large || !t || !topo || t->core_size == CAPPED_TO_SMALL)
		return NO_CPU;
	if ((t->core_size == FITS_SMALL || bpf_cpumask_test_cpu(near, large)) &&
	    core_is_idle(near) && claim_cpu(p, near))
		return near;
	node = nr_nodes > 1 ? domain_mask(&node_masks, topo->node) : NULL;
	if (node)
		cpu = claim_in(p, cast_mask(intersect(large, node)), flags);
	return cpu >= 0 || (node && t->core_size == FITS_SMALL) ? cpu : claim_in(p, large, flags);
}

/*
 * Claim the best idle CPU for @p: one of the right size, then by distance from @near. Negative if
 * every CPU that @p may use is busy.
 */
static __noinline s32 claim_idle_cpu(const struct task_struct *p, s32 near)
{
	const struct cpu_topology *topo = topology_of(near);
	s32 cpu = NO_CPU;

	if (!topo || !any_idle_cpu())
		return NO_CPU;
	if (asymmetric_capacity)
		cpu = claim_by_size(p, near);
	if (cpu < 0)
		cpu = claim_in_llc(p, near);
	if (cpu < 0 && nr_llcs > nr_nodes)
		cpu = claim_core_first(p, domain_mask(&node_masks, topo->node));
	if (cpu < 0 && nr_nodes > 1)
		cpu = claim_core_first(p, allowed_cpus(p));
	return cpu;
}

/* Wake CPU @id, which is claimed or negative, to take a waiter of @cpu. */
static bool summon(s32 id, s32 cpu)
{
	struct cpu_state *helper = cpu_state(id);

	if (!helper)
		return false;
	WRITE_ONCE(helper->pull_from, cpu);
	scx_bpf_kick_cpu(id, SCX_KICK_IDLE);
	return true;
}

/* @p waits on @cpu: wake an idle CPU that may take it, if there is one. */
static __always_inline bool summon_idle_cpu(const struct task_struct *p, s32 cpu)
{
	return summon(claim_idle_cpu(p, cpu), cpu);
}
