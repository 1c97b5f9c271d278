/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Moving a busy task to a better core that is idle: from a small one to a large one, or from half
 * of one to a whole one.
 *
 * Wake-ups prefer such cores, but a task that never sleeps has none. Its CPU summons the better
 * one, and idles so that the task is queued where that can take it.
 */
#pragma once

#include "core/idle.h"
#include "core/slice.h"
#include "features/power/cpufreq.h"

/* How often a CPU tries, and how soon it takes the task back if no other has. */
#define MISFIT_PERIOD_NS   (100 * MSEC)
#define MISFIT_PATIENCE_NS (500 * USEC)

static __always_inline bool is_heavily_used(const struct cpu_state *cpu)
{
	return READ_ONCE(cpu->busy) &&
	       !fits_capacity(capacity_used(&cpu->power.utilisation), FULL_CAPACITY);
}

/* Claim a better core than CPU @id for @p; negative if none is idle. Global, to be verified once.
 */
__noinline s32 claim_better_core(struct task_struct *p __arg_trusted, s32 id)
{
	const struct cpumask *large = cast_mask(large_cpus.mask);
	const struct cpu_topology *topo = topology_of(id);
	const struct cpu_state *sibling;
	s32 cpu = NO_CPU;

	if (!topo || !large || !is_movable(p) || !any_idle_cpu())
		return NO_CPU;
	if (asymmetric_capacity && !bpf_cpumask_test_cpu(id, large))
		cpu = claim_by_size(p, id);
	/* Only one thread of a core steps aside, or both would go. */
	sibling = cpu_state(nearest_cpu(topo, 0));
	if (cpu >= 0 || !sibling || sibling->id > id || !is_heavily_used(sibling) ||
	    cpu_distance(id, sibling->id) != DISTANCE_SMT)
		return cpu;
	cpu = claim_in(p, domain_mask(&llc_masks, topo->llc), SCX_PICK_IDLE_CORE);
	if (cpu < 0)
		cpu = claim_in(p, domain_mask(&node_masks, topo->node), SCX_PICK_IDLE_CORE);
	return cpu >= 0 ? cpu : claim_in(p, allowed_cpus(p), SCX_PICK_IDLE_CORE);
}

/* Whether ev->cpu is to give up @p, which it was about to keep, to a CPU that is now summoned. */
static __always_inline bool power_give_up(const struct event *ev, struct task_struct *p)
{
	struct cpu_state *cpu = ev->cpu;

	if (!(asymmetric_capacity || smt_enabled) || time_before(ev->now, cpu->power.misfit_at) ||
	    !is_heavily_used(cpu) || nr_waiting(cpu, ev->rq) ||
	    !summon(claim_better_core(p, cpu->id), cpu->id))
		return false;
	cpu->power.misfit_at = ev->now + MISFIT_PERIOD_NS;
	cpu->resting = true;
	cpu->brief = true;
	owe_dispatch(ev, ev->now + MISFIT_PATIENCE_NS);
	return true;
}
