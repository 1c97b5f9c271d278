/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * SMT nice: a hardware thread idles rather than slow down a more important task on its sibling.
 * Each CPU publishes its task's bias, and has its siblings choose again when that changes.
 */
#pragma once

#include "sharing.h"

static __always_inline bool smt_nice_applies(const struct event *ev)
{
	return smt_enabled && ev->cfg->smt_nice;
}

/* The highest bias on the other threads of CPU @id's core. */
__noinline u32 sibling_bias(s32 id)
{
	const struct cpu_state *cpu = cpu_state(id), *sibling;
	u32 i, bias = 0;

	if (!cpu)
		return 0;
	bpf_for(i, 0, cpu->policy.nr_siblings) {
		sibling = cpu_state(neighbour(cpu, i));
		if (sibling)
			bias = max(bias, READ_ONCE(sibling->policy.smt_bias));
	}
	return bias;
}

/* Kernel threads neither give way nor make others do so. */
static __always_inline u32 tolerance_of(const struct task_struct *p, const struct task_state *t)
{
	return is_kthread(p) ? ISO_BIAS : smt_tolerance(t->policy.band, &t->policy.se);
}

static __always_inline bool smt_nice_admits(const struct event *ev, s32 id, u32 tolerance)
{
	return !smt_nice_applies(ev) || smt_admits(tolerance, sibling_bias(id));
}

/* Publish CPU @id's new @bias: stop the siblings that it rules out, and wake those that rest. */
__noinline int publish_bias(s32 id, u32 bias)
{
	struct cpu_state *cpu = cpu_state(id), *sibling;
	u32 i;

	if (!cpu)
		return 0;
	/* Ordered, so that of two siblings that start at once, one sees the other. */
	__sync_lock_test_and_set(&cpu->policy.smt_bias, bias);
	bpf_for(i, 0, cpu->policy.nr_siblings) {
		sibling = cpu_state(neighbour(cpu, i));
		if (!sibling)
			continue;
		if (!READ_ONCE(sibling->busy)) {
			if (READ_ONCE(sibling->policy.lookup.refused))
				scx_bpf_kick_cpu(sibling->id, SCX_KICK_IDLE);
		} else if (!smt_admits(READ_ONCE(sibling->policy.smt_tolerance), bias)) {
			preempt_cpu(sibling);
		}
	}
	return 0;
}

static __always_inline void set_bias(const struct event *ev, u32 bias)
{
	if (unlikely(ev->cpu->policy.smt_bias != bias))
		publish_bias(ev->cpu->id, bias);
}

/* @p starts a turn on ev->cpu. Returns whether a sibling has ruled it out since it was picked. */
static __always_inline bool smt_nice_start(const struct event *ev, const struct task_struct *p,
					   const struct task_state *t)
{
	if (likely(!smt_nice_applies(ev))) {
		set_bias(ev, 0);
		return false;
	}
	WRITE_ONCE(ev->cpu->policy.smt_tolerance, tolerance_of(p, t));
	set_bias(ev, is_kthread(p) ? 0 : smt_bias(t->policy.band, &t->policy.se));
	return !smt_nice_admits(ev, ev->cpu->id, ev->cpu->policy.smt_tolerance);
}
