/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Moving waiting tasks between CPUs. The CPU with less to do pulls, and runs the task at once.
 *
 * Guaranteed tasks spread by pressure, whatever else runs. The rest then spread by load over what
 * the guarantees leave of each CPU.
 */
#pragma once

#include "placement.h"

/* A task moves if its new CPU, with it, stays below this many sixteenths of its old one. */
#define BALANCE_16THS 15
#define ROTATE_16THS  17

/* Take any waiter of CPU @from for CPU @to, a bucket's if possible. */
__noinline int take_any(s32 to, s32 from)
{
	struct cpu_state *cpu = cpu_state(from);
	u32 i;

	if (!cpu)
		return false;
	bpf_for(i, 0, READ_ONCE(cpu->policy.nr_active)) {
		if (take_first_allowed(to, LANE_QUEUE(from, active_entity(cpu, i)->lane)))
			return true;
	}
	return take_first_allowed(to, LANE_QUEUE(from, FAIR_LANE));
}

static __always_inline bool pull_for_idle(s32 to, s32 from, bool summoner)
{
	return take_any(to, from);
}

/* CPU @id has nothing to run. */
__noinline int idle_pull(s32 id)
{
	return pull_nearest(id, pull_for_idle);
}

/* Take a guaranteed task from CPU @from if that evens out the pressure. */
__noinline int pull_by_pressure(s32 to, s32 from, u64 sixteenths)
{
	struct cpu_state *here = cpu_state(to), *there = cpu_state(from);
	u32 i;

	if (!here || !there)
		return false;
	bpf_for(i, 0, READ_ONCE(there->policy.nr_active)) {
		const struct entity *entity = active_entity(there, i);
		u64 weight = READ_ONCE(entity->weight) / max(READ_ONCE(entity->nr_tasks), 1U);
		u64 pressure = READ_ONCE(there->policy.pressure);

		/* A CPU's only guaranteed task has nothing to gain. */
		if (!entity->guaranteed || weight >= pressure ||
		    (here->policy.pressure + weight) * 16 >= pressure * sixteenths)
			continue;
		if (take_first_allowed(to, LANE_QUEUE(from, entity->lane))) {
			/* Or the next CPU to balance would pull too. */
			WRITE_ONCE(there->policy.pressure, pressure - weight);
			return true;
		}
	}
	return false;
}

static __always_inline bool crowds_less(const struct event *ev, struct task_struct *p, u64 limit)
{
	const struct task_state *t = task_state(p);

	return t && crowding_on(ev->cpu->id, t->policy.load) < limit;
}

/* Take a task from @queue with which CPU @to is less crowded than @limit. */
__noinline int pull_lighter(s32 to, u64 queue, u64 limit)
{
	struct event ev;

	return open_event(&ev, to) && take_wanted(&ev, queue, MAX_STEAL_SCAN, crowds_less, limit);
}

/* Take a task without a guarantee from CPU @from, if it does better on CPU @to. */
__noinline int pull_by_load(s32 to, s32 from, u64 sixteenths)
{
	u64 limit = crowding_on(from, 0) * sixteenths / 16;
	struct cpu_state *there = cpu_state(from);
	u32 i;

	if (!there || crowding_on(to, MIN_LOAD) >= limit)
		return false;
	if (pull_lighter(to, LANE_QUEUE(from, FAIR_LANE), limit))
		return true;
	bpf_for(i, 0, min(READ_ONCE(there->policy.nr_active), MAX_STEAL_SCAN)) {
		const struct entity *entity = active_entity(there, i);

		if (!entity->guaranteed && pull_lighter(to, LANE_QUEUE(from, entity->lane), limit))
			return true;
	}
	return false;
}

/* Compare CPU @id with the most pressed and the most crowded so far. */
__noinline int consider_source(s32 id, struct choice *pressed __arg_nonnull,
			       struct choice *crowded __arg_nonnull)
{
	struct cpu_state *cpu = cpu_state(id);
	u64 score;

	if (!cpu || !has_spare_task(id))
		return 0;
	score = READ_ONCE(cpu->policy.pressure);
	if (score > pressed->score)
		*pressed = (struct choice){.score = score, .cpu = id};
	score = crowding_on(id, 0);
	if (score > crowded->score)
		*crowded = (struct choice){.score = score, .cpu = id};
	return 0;
}

/* CPU @id has work: pull from a peer if that brings the two closer. */
__noinline int busy_balance(s32 id, u64 now)
{
	struct choice pressed = {.cpu = NO_CPU}, crowded = {.cpu = NO_CPU};
	struct cpu_state *cpu = cpu_state(id);
	u64 sixteenths;
	enum distance reach;
	u32 i;

	if (!cpu)
		return false;
	sixteenths =
		start_balance(&cpu->policy.balance, settings(), now) ? ROTATE_16THS : BALANCE_16THS;
	reach = is_wide_balance(&cpu->policy.balance) ? DISTANCE_REMOTE : DISTANCE_LLC;

	/* A peer must be worse off than this CPU, or a rotation would move work uphill. */
	pressed.score = cpu->policy.pressure;
	crowded.score = crowding_on(id, 0);
	for (i = 1; i < nr_peers(); i++) {
		s32 peer = peer_of(cpu->id, i);

		if (peer != NO_CPU && cpu_distance(id, peer) <= reach)
			consider_source(peer, &pressed, &crowded);
	}
	if (!(pressed.cpu != NO_CPU && pull_by_pressure(id, pressed.cpu, sixteenths)) &&
	    !(crowded.cpu != NO_CPU && pull_by_load(id, crowded.cpu, sixteenths)))
		return false;
	count(CTR_BALANCE_PULLS);
	return true;
}
