/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Holding a runnable task outside the policy's queues.
 *
 * To the policy it leaves, as if its attributes were changing. To the kernel it still waits, so
 * the watchdog's clock runs on.
 */
#pragma once

#include "core/lifecycle.h"

/* The queues of held tasks. The kernel's own have the top bit set. */
#define HELD_QUEUE(number) (RESERVED_QUEUES | (number))

/*
 * The turn of a task that starts although it is to be held. The clock was read before the dispatch,
 * which may have been moving tasks, so MIN_SLICE_NS could be over before the task has begun.
 */
#define HELD_TURN_NS (100 * USEC)

/* Set in a held task's key if it is meant to wait for long: see the guard. */
#define HELD_FIRMLY 1

static __always_inline bool is_held_queue(u64 queue)
{
	return queue >> 62 == 1;
}

/* @p, which is runnable on ev->cpu, goes into such a queue. */
static __always_inline void hold(const struct event *ev, struct task_struct *p,
				 struct task_state *t)
{
	depart(ev, p, t, LEAVE_CHANGE);
	t->held_on = ev->cpu->id;
	__sync_fetch_and_add(&ev->cpu->nr_held, 1);
}

/* @t is in no such queue, or no longer. The CPU that held it need not be locked. */
static __always_inline void end_hold(struct task_state *t)
{
	struct cpu_state *cpu;

	if (likely(t->held_on == NO_CPU))
		return;
	cpu = cpu_state(t->held_on);
	if (cpu)
		__sync_fetch_and_sub(&cpu->nr_held, 1);
	t->held_on = NO_CPU;
}
