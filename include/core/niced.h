/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * What niced tasks owe a CPU between them.
 *
 * A task pays for its CPU time by waiting, and one that sleeps instead has waited for free. So
 * threads that take turns would get a share each, although only one is ever runnable. Instead, a
 * task of less than the default weight adds its last run to a debt. That lapses at the
 * rate of its share, and until then a policy places each such wakee as if it had used the rest
 * itself.
 */
#pragma once

#include "core/event.h"

#define MAX_NICED_DEBT_NS (8 * MSEC)

/* Niced tasks owe nothing on a CPU where no other has had to wait for this long. */
#define UNCONTESTED_NS (2 * SEC_NS)

static __always_inline bool is_niced(const struct task_struct *p)
{
	return unlikely(task_nice(p) > 0 || p->policy == SCHED_IDLE);
}

/* The CPU time that a niced task which wakes on ev->cpu, or is born there, is to pay for. */
static __always_inline u64 niced_debt(const struct event *ev)
{
	const struct cpu_state *cpu = ev->cpu;

	return time_delta(cpu->niced_until, ev->now) * cpu->niced_weight / NICE_0_WEIGHT;
}

/* @p is switched out and stays runnable. */
static __always_inline void note_contest(const struct event *ev, const struct task_struct *p)
{
	if (!is_niced(p))
		ev->cpu->contested_at = ev->now;
}

/* @p, which is niced and has been running, goes to sleep or exits. */
static __noinline void leave_niced_debt(const struct event *ev, const struct task_struct *p)
{
	struct cpu_state *cpu = ev->cpu;
	u64 ns = min(niced_debt(ev) + cpu->run_ns, MAX_NICED_DEBT_NS);

	if (time_delta(ev->now, cpu->contested_at) > UNCONTESTED_NS)
		return;
	cpu->niced_weight = task_weight(p);
	cpu->niced_until = ev->now + ns * NICE_0_WEIGHT / task_weight(p);
}
