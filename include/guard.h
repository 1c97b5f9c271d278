/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The starvation guard.
 *
 * The kernel ejects a scheduler that leaves a task waiting for 30 s, and every policy here has
 * mixes that would. The guard runs the oldest waiter out of turn once it has waited
 * --max-wait-ms, for RESCUE_TURN_NS that nothing of ours may preempt.
 *
 * Rescues take at most RESCUE_SHARE_PCT of a CPU until a wait is urgent, and all of it after.
 * A round of them takes RESCUE_ROUND_NS at most, which leaves as long again for the switches
 * between them, so no wait exceeds max(--max-wait-ms, 10 s) + 10 s. Other CPUs help with a round
 * that is under way, and some tasks go before it: see vital.h.
 */
#pragma once

#include "vital.h"

#define URGENT_WAIT_NS	(10 * SEC_NS)
#define RESCUE_ROUND_NS (5 * SEC_NS)

/* The longest between two looks, and how long a task is left behind a real-time one. */
#define GUARD_PERIOD_NS (100 * MSEC)

/* How far a CPU falls behind with its urgent rescues before its peers help. */
#define HELP_AFTER_NS SEC_NS

/* From this wait on, a task is rescued whatever share of the CPU that takes. */
static __always_inline u64 urgent_after_ns(const struct settings *cfg)
{
	return max(cfg->max_wait_ns, URGENT_WAIT_NS);
}

/* How long until @waiter is to be rescued; 0 if that is now. */
static u64 time_to_rescue(const struct event *ev, const struct waiter *waiter)
{
	u64 overdue_in = time_delta(ev->cfg->max_wait_ns, waiter->waited_ns);
	u64 urgent_in = time_delta(URGENT_WAIT_NS, waiter->waited_ns);

	return max(overdue_in, min(urgent_in, (u64)time_delta(ev->cpu->rescue_after, ev->now)));
}

/* Whether CPU @id can take a task that CPU @peer will not get to in time. */
__noinline int find_stranded_on(s32 peer, s32 id, struct waiter *found __arg_nonnull)
{
	struct rq *rq = cpu_runqueue(peer);
	u64 patience = urgent_after_ns(settings()) + HELP_AFTER_NS;
	const struct task_struct *oldest = rq ? first_waiter(rq) : NULL;

	if (!rq || !oldest)
		return false;
	/* A CPU that a higher class holds neither ticks nor dispatches for us. */
	if (cpu_is_lost(rq)) {
		if (find_overdue_vital(peer, id, found))
			return true;
		patience = GUARD_PERIOD_NS;
	} else if (waited_ns(oldest) < patience || queue_holding(oldest) >= RESERVED_QUEUES) {
		return false;
	}
	return find_oldest_waiter(peer, id, found) && found->waited_ns >= patience;
}

__noinline int find_stranded(s32 id, struct waiter *found __arg_nonnull)
{
	for (u32 i = 1; i < nr_peers(); i++) {
		s32 peer = peer_of(id, i);

		if (peer != NO_CPU && find_stranded_on(peer, id, found))
			return true;
	}
	return false;
}

/* Find a task to rescue now, or else plan the next look. */
static bool find_starving(const struct event *ev, struct waiter *waiter)
{
	struct cpu_state *cpu = ev->cpu;
	u64 next = GUARD_PERIOD_NS;

	/* This is the one thing that every CPU does seldom, and without fail while it has work. */
	calibrate_clock(ev->now);
	if (find_overdue_vital(cpu->id, cpu->id, waiter))
		return true;
	if (find_oldest_waiter(cpu->id, cpu->id, waiter))
		next = min(next, time_to_rescue(ev, waiter));
	if (!next || find_stranded(cpu->id, waiter))
		return true;
	cpu->guard_at = ev->now + next;
	return false;
}

static __always_inline bool guard_is_due(const struct event *ev)
{
	return !time_before(ev->now, ev->cpu->guard_at);
}

/* In a tick: whether the guard needs a dispatch. */
static bool guard_tick(const struct event *ev)
{
	struct waiter waiter = {};

	if (guard_is_due(ev) && !ev->cpu->protected)
		ev->cpu->starving = find_starving(ev, &waiter);
	return ev->cpu->starving;
}

/* In a dispatch with the guard due: take a starving task, if there is one. */
__noinline int guard_dispatch(s32 cpu)
{
	struct waiter waiter = {};
	struct event ev;

	if (!open_event(&ev, cpu))
		return false;
	ev.cpu->starving = false;
	/* Another CPU may be after the same task, and losing it would cost the round a tick. */
	for (u32 attempt = 0; attempt < 2 && find_starving(&ev, &waiter); attempt++) {
		if (take_waiter(&ev, &waiter, true))
			return true;
	}
	return false;
}

/* A round that is running late makes up for it with shorter turns. */
static __always_inline u64 rescue_round_ns(const struct event *ev, const struct task_struct *p)
{
	u64 late_ns = time_delta(waited_ns(p), urgent_after_ns(ev->cfg));

	return max((u64)time_delta(RESCUE_ROUND_NS, late_ns), RESCUE_ROUND_NS / 8);
}

/* Begin the turn of @p, which was rescued for @ns. Returns the length that it gets. */
static u64 start_rescue(const struct event *ev, const struct task_struct *p, u64 ns)
{
	ns = fit_turn(ns, nr_runnable(ev->cpu, ev->rq), rescue_round_ns(ev, p));
	ev->cpu->protected = true;
	ev->cpu->rescue_after = ev->now + ns * 100 / RESCUE_SHARE_PCT;
	count(CTR_RESCUES);
	return is_kthread(p) ? KTHREAD_TURN_NS : ns;
}
