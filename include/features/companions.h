/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Keeping a client and its servers on one CPU, while no CPU is idle.
 *
 * There they take turns, and each finds all the others' messages when its own comes. Spread over
 * CPUs they wake for every message, and each wake-up looks for a place anew.
 */
#pragma once

#include "core/idle.h"

/* A task that one other has woken this often in a row follows that one. */
#define FOLLOWER_STREAK 3

/* A waker that has run for longer than this is not taken to be about to sleep. */
#define MAX_COMPANION_RUN_NS MSEC

/*
 * How many more runnable tasks the waker's CPU may have: than a follower's last, for that to come;
 * and than a neighbour, for a wakee to stay. The waker is one of them.
 */
#define FOLLOW_MARGIN 2
#define STAY_MARGIN   6

static __always_inline bool follows(struct companions_task *task, s32 pid)
{
	u8 waker = pid % 64U;

	if (task->waker != waker)
		*task = (struct companions_task){.waker = waker};
	if (task->streak == FOLLOWER_STREAK)
		return true;
	task->streak++;
	return false;
}

/* In a wake-up of @p, which last ran on CPU @last: whether it is to stay with its waker, @here. */
__noinline int joins_waker(struct task_struct *p __arg_trusted,
			   struct companions_task *task __arg_nonnull, s32 last, u64 now)
{
	bool follower = follows(task, bpf_get_current_task_btf()->pid);
	const struct cpu_state *here = cpu_state(bpf_get_smp_processor_id());
	const struct rq *other;
	u32 margin = FOLLOW_MARGIN;

	if (!here || !here->busy || here->protected || here->nr_held ||
	    time_delta(now, here->changed_at) > MAX_COMPANION_RUN_NS)
		return false;
	if (last == here->id) {
		/* A different one every 65 us. */
		u64 peer = (now >> 16) % (min(nr_online_cpus, NR_PEERS) - 1);

		barrier_var(peer);
		if (peer >= NR_PEERS - 1)
			return false;
		other = runqueue_at(here->near_rqs[peer]);
		margin = STAY_MARGIN;
	} else {
		if (!follower || (nr_llcs > 1 && cpu_distance(here->id, last) > DISTANCE_LLC))
			return false;
		other = cpu_runqueue(last);
	}
	return other && runqueue_at(here->rq_address)->nr_running <= other->nr_running + margin &&
	       is_allowed(p, here->id) && !any_idle_cpu();
}

/* Whether @p is to wake on the executing CPU, whatever the policy would say. */
static __always_inline bool companions_gather(const struct event *ev, struct task_struct *p,
					      struct task_state *t)
{
	return nr_online_cpus > 1 && t->wake_flags & SCX_WAKE_SYNC &&
	       t->woken_by == WOKEN_BY_TASK && joins_waker(p, &t->companions, ev->cpu->id, ev->now);
}
