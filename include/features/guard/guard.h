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
 * between them, so no wait exceeds 20 s. Other CPUs help with a round that is under way, and some
 * tasks go before it: see vital.h.
 */
#pragma once

#include "core/held.h"
#include "core/niced.h"
#include "core/peers.h"
#include "core/place.h"
#include "features/guard/vital.h"

#define URGENT_WAIT_NS	(10 * SEC_NS)
#define RESCUE_ROUND_NS (5 * SEC_NS)

/* A --max-wait-ms beyond that leaves less time for a round, so it holds for no more tasks than
 * this. */
#define MAX_PATIENT_TASKS 100

/*
 * Where a policy has no weights, the idle class would run only when nothing else does, and keep
 * whoever needs its work waiting. So it gets a trickle: a turn that any wakee may cut short.
 */
#define TRICKLE_WAIT_NS	  (200 * MSEC)
#define TRICKLE_TURN_NS	  (2 * MSEC)
#define TRICKLE_SHARE_PCT 8

/* The longest between two looks, and how long a task is left behind a real-time one. */
#define GUARD_PERIOD_NS (100 * MSEC)

/* How far a CPU falls behind with its urgent rescues before its peers help. */
#define HELP_AFTER_NS SEC_NS

/*
 * A held task is meant to wait, so its turns are HELD_TURN_NS, and come this far apart.
 * One that is held firmly gets the first at URGENT_WAIT_NS. The watchdog outranks both.
 */
#define HELD_TURNS_APART_NS (100 * HELD_TURN_NS)
#define MAX_HELD_WAIT_NS    (15 * SEC_NS)

/*
 * How many held or pinned tasks one search steps over. A CPU's search of its own goes on from there
 * a little later, and starts from the oldest again now and then.
 */
#define MAX_WAITER_SCAN	 256
#define SCAN_PAUSE_NS	 (500 * USEC)
#define REWIND_PERIOD_NS SEC_NS

/* In place of a wait, from a search that failed. */
#define SEARCH_WAS_CUT (~0ULL)

enum sought {
	SEEK_QUEUED = 1,
	SEEK_HELD = 2,
	SEEK_NO_TRICKLE = 4,
};

enum guard_turn {
	NO_TURN,
	RESCUE,
	TRICKLE,
};

static __always_inline bool trickles(const struct task_struct *p)
{
#ifdef POLICY_USES_LOAD
	return false;
#else
	return p->policy == SCHED_IDLE;
#endif
}

static __always_inline void note_waiter(struct waiter *found, const struct task_struct *p)
{
	*found = (struct waiter){.queue = queue_holding(p),
				 .waited_ns = waited_ns(p),
				 .address = address_of(p),
				 .pid = p->pid,
				 .trickles = trickles(p)};
}

/*
 * The oldest waiter on CPU @from, from @mark on, that is @sought and that CPU @to could run. It
 * moves @mark past the tasks that are not sought. Global, so that it is verified once.
 */
__noinline int find_oldest_waiter(s32 from, s32 to, enum sought sought,
				  struct bookmark *mark __arg_nonnull,
				  struct waiter *found __arg_nonnull)
{
	struct rq *rq = cpu_runqueue(from);
	struct task_struct *p;

	if (!rq)
		return false;
	p = waiter_from(rq, from, mark);
	bpf_repeat(MAX_WAITER_SCAN) {
		u64 queue;

		if (!p)
			return false;
		queue = queue_holding(p);
		if (sought & SEEK_NO_TRICKLE && trickles(p)) {
			set_bookmark(mark, p);
		} else if ((sought & SEEK_QUEUED && queue < RESERVED_QUEUES) ||
			   (sought & SEEK_HELD && is_held_queue(queue))) {
			if (from == to || seems_allowed(p, to)) {
				note_waiter(found, p);
				return true;
			}
		} else if (is_held_queue(queue)) {
			set_bookmark(mark, p);
		}
		p = next_waiter(rq, p);
	}
	found->waited_ns = SEARCH_WAS_CUT;
	return false;
}

/* From this wait on, a task of @rq is rescued whatever share of the CPU that takes. */
static __always_inline u64 urgent_after_ns(const struct settings *cfg, const struct rq *rq)
{
	return rq->scx.nr_running > MAX_PATIENT_TASKS ? URGENT_WAIT_NS
						      : max(cfg->max_wait_ns, URGENT_WAIT_NS);
}

/* How long until @waiter is to have a turn; 0 if that is now. */
static u64 time_to_rescue(const struct event *ev, const struct waiter *waiter)
{
	const struct guard_cpu *guard = &ev->cpu->guard;
	u64 patience = ev->cfg->max_wait_ns, allowed_at = guard->rescue_after, due_in;

	if (waiter->trickles) {
		patience = guard->trickle_left_ns ? 0 : min(patience, TRICKLE_WAIT_NS);
		allowed_at = guard->trickle_after;
	}
	due_in = max(time_delta(patience, waiter->waited_ns), time_delta(allowed_at, ev->now));
	return min(due_in, (u64)time_delta(urgent_after_ns(ev->cfg, ev->rq), waiter->waited_ns));
}

/* The same for a held task. */
static __always_inline u64 time_to_held_turn(const struct event *ev, const struct waiter *waiter)
{
	bool firmly = queued_key(untrusted((void *)waiter->address)) & HELD_FIRMLY;
	u64 patience = firmly ? URGENT_WAIT_NS : min(ev->cfg->max_wait_ns, URGENT_WAIT_NS);
	u64 due_in = max(time_delta(patience, waiter->waited_ns),
			 time_delta(ev->cpu->guard.held_after, ev->now));

	return min(due_in, (u64)time_delta(MAX_HELD_WAIT_NS, waiter->waited_ns));
}

/* Whether CPU @id can take a task that CPU @peer will not get to in time. */
__noinline int find_stranded_on(s32 peer, s32 id, u64 now, struct waiter *found __arg_nonnull)
{
	const struct cpu_state *cpu = cpu_state(peer);
	struct rq *rq = cpu_runqueue(peer);
	const struct task_struct *oldest = rq ? first_waiter(rq) : NULL;
	enum sought sought = SEEK_QUEUED;
	struct bookmark start = {};
	u64 patience;

	if (!cpu || !rq || !oldest)
		return false;
	patience = urgent_after_ns(settings(), rq) + HELP_AFTER_NS;
	/* A CPU that a higher class holds neither ticks nor dispatches for us. */
	if (cpu_is_lost(rq)) {
		if (find_overdue_vital(peer, id, found))
			return true;
		patience = GUARD_PERIOD_NS;
		if (time_delta(now, READ_ONCE(cpu->owed_at)) >= LOST_AFTER_NS)
			sought |= SEEK_HELD;
	} else if (waited_ns(oldest) < patience || queue_holding(oldest) >= RESERVED_QUEUES) {
		return false;
	}
	return find_oldest_waiter(peer, id, sought, &start, found) && found->waited_ns >= patience;
}

__noinline int find_stranded(s32 id, u64 now, struct waiter *found __arg_nonnull)
{
	for (u32 i = 1; i < nr_peers(); i++) {
		s32 peer = peer_of(id, i);

		if (peer != NO_CPU && find_stranded_on(peer, id, now, found))
			return true;
	}
	return false;
}

/* How long until ev->cpu's oldest @sought waiter from @mark on, which is @found, is to have a turn.
 */
static __always_inline u64 time_to_oldest(const struct event *ev, enum sought sought,
					  struct bookmark *mark, struct waiter *found)
{
	*found = (struct waiter){};
	if (find_oldest_waiter(ev->cpu->id, ev->cpu->id, sought, mark, found))
		return time_to_rescue(ev, found);
	if (found->waited_ns != SEARCH_WAS_CUT)
		return GUARD_PERIOD_NS;
	ev->cpu->guard.rewind_at = ev->now + REWIND_PERIOD_NS;
	owe_dispatch(ev, ev->now + SCAN_PAUSE_NS);
	return SCAN_PAUSE_NS;
}

/* Find a task for CPU @id to rescue now, or else plan the next look. */
__noinline int find_starving(s32 id, u64 now, struct waiter *waiter __arg_nonnull)
{
	struct bookmark start = {};
	u64 next = GUARD_PERIOD_NS;
	struct guard_cpu *guard;
	struct event ev;

	if (!open_untimed_event(&ev, id))
		return false;
	ev.now = now;
	guard = &ev.cpu->guard;
	/* This is the one thing that every CPU does seldom, and without fail while it has work. */
	calibrate_clock(now);
	if (find_overdue_vital(id, id, waiter))
		return true;
	if (ev.cpu->nr_held && find_oldest_waiter(id, id, SEEK_HELD, &start, waiter))
		next = min(next, time_to_held_turn(&ev, waiter));
	if (!next)
		return true;

	/* A bookmark hides the tasks that are released before it, so only a crowd is worth one. */
	if (ev.rq->scx.nr_running < MAX_WAITER_SCAN / 2 || !time_before(now, guard->rewind_at)) {
		guard->rewind_at = now + REWIND_PERIOD_NS;
		guard->passed.address = 0;
		guard->passed_idle.address = 0;
	}
	/* A task that only trickles must hide no other. One call, since each is more to verify. */
	*waiter = (struct waiter){};
	bpf_repeat(2) {
		bool again = waiter->trickles;

		next = min(next,
			   time_to_oldest(&ev, SEEK_QUEUED | (again ? SEEK_NO_TRICKLE : 0),
					  again ? &guard->passed_idle : &guard->passed, waiter));
		if (!next || !waiter->trickles)
			break;
	}
	if (!next || find_stranded(id, now, waiter))
		return true;
	guard->due_at = now + next;
	return false;
}

static __always_inline bool guard_is_due(const struct event *ev)
{
	return !time_before(ev->now, ev->cpu->guard.due_at);
}

static void guard_tick(const struct event *ev)
{
	struct waiter waiter = {};

	if (guard_is_due(ev) && !ev->cpu->protected && find_starving(ev->cpu->id, ev->now, &waiter))
		owe_dispatch(ev, ev->now);
}

__noinline int take_starving(s32 cpu)
{
	struct waiter waiter = {};
	struct event ev;

	if (!open_event(&ev, cpu))
		return false;
	/* Another CPU may be after the same task, and losing it would cost the round a tick. */
	for (u32 attempt = 0; attempt < 2 && find_starving(cpu, ev.now, &waiter); attempt++) {
		struct task_state *t = take_waiter(&ev, &waiter);

		if (!t)
			continue;
		t->guard.turn = RESCUE;
		if (is_held_queue(waiter.queue))
			ev.cpu->guard.held_after = ev.now + HELD_TURNS_APART_NS;
		else if (waiter.trickles && waiter.waited_ns < URGENT_WAIT_NS)
			t->guard.turn = TRICKLE;
		return true;
	}
	return false;
}

/* Returns whether it has taken a starving task. */
static __always_inline bool guard_dispatch(const struct event *ev)
{
	return unlikely(guard_is_due(ev)) && take_starving(ev->cpu->id);
}

/* An idle CPU has no tick, and the guard must go on looking after what waits there. */
static __always_inline void guard_idle(const struct event *ev)
{
	if (unlikely(ev->rq->scx.nr_running))
		set_alarm(ev,
			  ev->now + max(time_delta(ev->cpu->guard.due_at, ev->now), SCAN_PAUSE_NS));
}

/* Returns whether it has made @p the next task. */
static __always_inline bool guard_enqueue(const struct event *ev, struct task_struct *p,
					  struct task_state *t, enum arrival why)
{
	/* Attribute changes send a task to the back of the guard's list, as often as they like. */
	if (unlikely(why == ARRIVE_RESTORE) && ev->now - t->queued_at > URGENT_WAIT_NS &&
	    !cpu_is_lost(ev->rq)) {
		t->guard.turn = RESCUE;
		run_next(p, 0);
		return true;
	}
	if (unlikely(is_vital(p)))
		note_vital(ev->cpu->id, p->pid, is_kthread(p));
	return false;
}

/* @t has been switched in. Returns whether that is a rescue, whose turn is guard_turn(). */
static __always_inline bool guard_start(const struct event *ev, struct task_state *t)
{
	if (likely(!t->guard.turn))
		return false;
	ev->cpu->protected = t->guard.turn == RESCUE;
	t->guard.turn = NO_TURN;
	return true;
}

/* @p is switched out and stays runnable. What is left of a trickle is made up soon. */
static __always_inline void guard_stop(const struct event *ev, const struct task_struct *p)
{
	struct guard_cpu *guard = &ev->cpu->guard;

	if (likely(!trickles(p)) ||
	    time_delta(guard->trickle_end, ev->cpu->busy_ns) < 2 * MIN_SLICE_NS)
		return;
	guard->trickle_left_ns = guard->trickle_end - ev->cpu->busy_ns;
	guard->trickle_end = 0;
	guard->due_at = guard->trickle_after;
}

/* A round that is running late makes up for it with shorter turns. */
static __always_inline u64 rescue_round_ns(const struct event *ev, const struct task_struct *p)
{
	u64 late_ns = time_delta(waited_ns(p), urgent_after_ns(ev->cfg, ev->rq));

	return max((u64)time_delta(RESCUE_ROUND_NS, late_ns), RESCUE_ROUND_NS / 8);
}

/* Begin the turn of @p, which was rescued for @ns. Returns the length that it gets. */
__noinline u64 guard_turn(struct task_struct *p __arg_trusted,
			  const struct task_state *t __arg_nonnull, u64 now, u64 ns)
{
	struct guard_cpu *guard;
	struct event ev;

	if (!open_untimed_event(&ev, task_cpu(p)))
		return ns;
	guard = &ev.cpu->guard;
	if (trickles(p))
		ns = min(ns, TRICKLE_TURN_NS);
	else if (task_nice(p) > 0)
		ns = max(ns * (40 - task_nice(p)) / 40, HELD_TURN_NS);
	ns = fit_turn(ns, nr_runnable(ev.cpu, ev.rq), rescue_round_ns(&ev, p));
	if (ev.cpu->protected) {
		guard->rescue_after = now + ns * 100 / RESCUE_SHARE_PCT;
	} else {
		ns = guard->trickle_left_ns ?: TRICKLE_TURN_NS;
		guard->trickle_after = now + ns * 100 / TRICKLE_SHARE_PCT;
		guard->trickle_end = ev.cpu->busy_ns + ns;
		guard->trickle_left_ns = 0;
	}
	count(CTR_RESCUES);
	if (is_niced(p) || t->in_idle_group || p->policy == SCHED_BATCH)
		count(CTR_BEST_EFFORT_RESCUES);
	return is_kthread(p) ? KTHREAD_TURN_NS : ns;
}
