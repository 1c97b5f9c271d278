/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Fixed mode: the calendar runs in real time, so that keys compare across CPUs.
 *
 * A key is a class and the moment at which its task is due. No new key lies in the past, so once
 * a task is due only those already ahead of it can delay it, for one budget each. The batch guard
 * limits what interactive tasks add to that.
 */
#pragma once

#include "priority.h"
#include "math/renewal.h"

/* A wakee must be due this much earlier than the running task to preempt it. */
#define PREEMPT_MARGIN_NS MSEC

/* How many CPUs of its cache a busy CPU looks at in one dispatch. */
#define PULL_PEERS 8

static __always_inline bool outranks(u64 key, u64 other)
{
	return key + PREEMPT_MARGIN_NS < other;
}

/* Give @p, whose priority is up to date, a new key and a new budget. */
static __noinline void refresh(const struct event *ev, struct task_struct *p, struct task_state *t)
{
	struct policy_task *task = &t->policy;
	u64 load = nr_runnable(ev->cpu, ev->rq) + (t->cpu == NO_CPU);
	u64 step_ns = ev->cfg->nice_step_ns, budget_ns;

	budget_ns = interactive_budget(task->budget_ns, task->used_ns);
	task->used_ns = 0;
	task->budget_ns = SHORT_TURN_NS;
	if (task->pri == PRI_KERNEL) {
		task->key = ev->now + interactive_delay(task->pri);
	} else if (is_interactive(task->pri)) {
		task->budget_ns = budget_ns;
		task->key = ev->now + (task->dormancy == AWAKE ? overrun_delay(load, budget_ns)
							       : interactive_delay(task->pri));
	} else if (task->pri >= PRI_IDLE) {
		task->key = IDLE_KEYS + ev->now;
	} else {
		task->key = BATCH_KEYS + ev->now +
			    batch_delay(task_nice(p), usage_levels(&task->window), step_ns);
		budget_ns = batch_budget(slice_for_load(ev->cfg->slice_ns, load), task_nice(p));
		task->budget_ns = jittered(budget_ns, scramble(ev->now));
	}
}

/*
 * Blocking neither costs a batch task its place nor buys it CPU time: it moves back by the part of
 * its budget that it has used, and has a whole one again.
 */
static __always_inline void wake_fixed(const struct event *ev, struct task_struct *p,
				       struct task_state *t)
{
	struct policy_task *task = &t->policy;
	bool unchanged = task->attributes == attributes_of(p);
	u64 key = task->key, used_ns = task->used_ns, budget_ns = task->budget_ns;

	prioritise(ev->cfg, p, t);
	refresh(ev, p, t);
	if (unchanged && key >= BATCH_KEYS && !is_interactive(task->pri))
		task->key =
			renew_part(max(key, BATCH_KEYS + ev->now), task->key, used_ns, budget_ns);
}

static __always_inline bool is_marked_interactive(const struct event *ev,
						  const struct policy_task *task)
{
	return ev->cfg->nr_rules && task->marking.mark == RULE_MARK_INTERACTIVE;
}

/* @p, which is niced, waits behind a hog of nice 0 for as long as its own use of the debt would
 * take. */
static __noinline void pay_niced_debt(const struct event *ev, const struct task_struct *p,
				      struct policy_task *task)
{
	u64 debt_ns = niced_debt(ev), step_ns = ev->cfg->nice_step_ns;
	u64 budget_ns = batch_budget(ev->cfg->slice_ns, task_nice(p));
	u64 hogs = BATCH_KEYS + ev->now + batch_delay(0, USAGE_LEVELS, step_ns);

	if (!debt_ns || is_marked_interactive(ev, task))
		return;
	task->key = max(task->key, renew_part(hogs, hogs + max(task_nice(p), 0) * step_ns, debt_ns,
					      budget_ns));
}

static __always_inline void expire_fixed(const struct event *ev, struct task_struct *p,
					 struct task_state *t)
{
	if (!is_spent(ev, &t->policy))
		return;
	t->policy.kernel = false;
	prioritise(ev->cfg, p, t);
	refresh(ev, p, t);
}

/* @p yields: it goes behind every task of its nice level, which may be what it is waiting for. */
static __always_inline void yield_fixed(const struct event *ev, struct task_struct *p,
					struct task_state *t)
{
	struct policy_task *task = &t->policy;

	task->key = max(task->key,
			BATCH_KEYS + ev->now +
				batch_delay(task_nice(p), USAGE_LEVELS, ev->cfg->nice_step_ns));
	task->used_ns = 0;
}

static __always_inline u64 batch_turn_left(const struct event *ev)
{
	return time_delta(READ_ONCE(ev->cpu->policy.turn_end), ev->now);
}

/* How much better a task or a CPU must be for a move between @from and @to to be worth it. */
static __always_inline u64 move_margin(const struct event *ev, s32 from, s32 to)
{
	if (from == to)
		return 0;
	return ev->cfg->pull_margin_ns *
	       (nr_llcs > 1 && cpu_distance(from, to) > DISTANCE_LLC ? 4 : 1);
}

/*
 * The CPU with the worst task that @key would preempt, else the least loaded. A batch task does not
 * move for one task less: the keys there may be a margin ahead of its own.
 */
static __always_inline u64 cost_fixed(const struct event *ev, u64 key, s32 last)
{
	const struct cpu_state *cpu = ev->cpu;
	u64 leader = contest_leader(&cpu->policy.contest);

	if (cpu_is_lost(ev->rq))
		return 3 * NO_KEY + cpu_load(cpu, ev->rq);
	if (!outranks(key, leader) || READ_ONCE(cpu->protected) || batch_turn_left(ev))
		return 2 * NO_KEY + cpu_load(cpu, ev->rq) + (key >= BATCH_KEYS && cpu->id != last);
	return NO_KEY - leader + move_margin(ev, last, cpu->id);
}

/*
 * Whether @p, which is waking, goes behind the running task. Consumers score better than their
 * producers, so in a crowd each would run as soon as it had one message.
 */
static __always_inline bool joins_the_crowd(const struct event *ev, struct task_struct *p,
					    const struct task_state *t)
{
	return nr_waiting(ev->cpu, ev->rq) > TASKS_PER_BATCH &&
	       ev->cpu->policy.contest.running < IDLE_KEYS &&
	       !is_marked_interactive(ev, &t->policy) && is_batched(ev, p, t);
}

static __always_inline void enqueue_fixed(const struct event *ev, struct task_struct *p,
					  struct task_state *t, enum arrival why,
					  struct placement *place)
{
	struct policy_cpu *rq = &ev->cpu->policy;
	u64 key, slot;

	expire_fixed(ev, p, t);
	if (why == ARRIVE_WAKEUP && joins_the_crowd(ev, p, t))
		t->policy.key = max(t->policy.key, rq->contest.running);
	key = place->key = t->policy.key;
	if (why != ARRIVE_REQUEUE) {
		if (ev->cpu->busy && outranks(key, rq->contest.running) && !batch_turn_left(ev))
			place->urgency = key < rq->contest.challenger ? RUN_NOW : RESCHEDULE;
		challenge(ev->cpu, key);
	}
	if (key < rq->best_movable && p->nr_cpus_allowed > 1)
		WRITE_ONCE(rq->best_movable, key);

	/* After a switch to classic mode, the tasks that wait now are to come first. */
	slot = fifo_of(key - BATCH_KEYS);
	if (key >= BATCH_KEYS && key < IDLE_KEYS && slot > rq->calendar.insert)
		rq->calendar = (struct calendar){slot, slot};
}

/* Some CPUs of the same cache, in rotation, and for the last @index one beyond it. */
static __always_inline s32 pull_peer(const struct cpu_topology *topo, u32 rotation, u32 index)
{
	u32 size = topo->llc_size, first = topo->llc_first_rank;
	u32 step = 1 + (rotation * PULL_PEERS + index) % (size - 1);

	if (index < min(size - 1, PULL_PEERS))
		return cpu_at_rank(first + (topo->rank - first + step) % size);
	return cpu_at_rank(first + size + rotation % (nr_online_cpus - size));
}

/* The key of the best task on CPU @from that CPU @to could run. */
__noinline u64 best_offer(s32 to, s32 from)
{
	struct cpu_state *peer = cpu_state(from);
	struct offer offer;
	u64 movable;

	if (!peer || !has_spare_task(from))
		return NO_KEY;
	find_offer(to, INTERACTIVE(from), &offer);
	movable = offer.first_movable_key;
	if (offer.key == NO_KEY)
		find_offer(to, CALENDAR(from), &offer);
	/* This can hide a task that is queued meanwhile, but only from CPUs that have work. */
	WRITE_ONCE(peer->policy.best_movable, min(movable, offer.first_movable_key));
	return offer.key;
}

/* Take the best task of another CPU, if it beats @local, the best key here, by the margin. */
__noinline int pull_better(s32 id, u64 local)
{
	const struct cpu_topology *topo = topology_of(id);
	u32 peers = nr_peers();
	struct search *best;
	struct event ev;

	if (!topo || !open_event(&ev, id))
		return false;
	best = &ev.cpu->policy.search;
	*best = (struct search){.merit = local, .cpu = NO_CPU};
	ev.cpu->cursor++;
	if (local != NO_KEY)
		peers = min(topo->llc_size - 1, PULL_PEERS) + (nr_online_cpus > topo->llc_size);
	for (u32 i = 0; i < peers && i < nr_peers(); i++) {
		s32 from = local == NO_KEY ? peer_of(ev.cpu->id, i)
					   : pull_peer(topo, ev.cpu->cursor, i);
		const struct cpu_state *peer = cpu_state(from);
		u64 key, margin;

		if (!peer ||
		    (local != NO_KEY &&
		     READ_ONCE(peer->policy.best_movable) + ev.cfg->pull_margin_ns >= best->merit))
			continue;
		key = best_offer(id, from);
		if (key == NO_KEY)
			continue;
		margin = move_margin(&ev, from, id);
		if (key + margin < best->merit)
			*best = (struct search){.merit = key + margin, .key = key, .cpu = from};
	}
	if (best->cpu == NO_CPU || !take_offer(id, queue_for(best->cpu, best->key), 0, best->key))
		return false;
	if (local != NO_KEY)
		count(CTR_BALANCE_PULLS);
	return true;
}

static __always_inline bool batch_turn_is_owed(const struct event *ev)
{
	u64 debt_ns = ev->cpu->policy.debt_ns;

	return debt_ns && debt_ns >= interactive_allowance(SHORT_TURN_NS, ev->cfg->batch_guard_pct);
}

/* Begin or end the batch guard's turn, as is due. Returns whether it is on. */
static __always_inline bool in_batch_turn(const struct event *ev)
{
	struct policy_cpu *rq = &ev->cpu->policy;

	if (unlikely(batch_turn_is_owed(ev))) {
		rq->debt_ns = 0;
		rq->turn_end = ev->now + SHORT_TURN_NS;
		count(CTR_BATCH_TURNS);
	}
	if (unlikely(rq->turn_end) && batch_turn_left(ev) < MIN_SLICE_NS)
		rq->turn_end = 0;
	return rq->turn_end;
}

static __always_inline bool dispatch_fixed(const struct event *ev, struct task_struct *prev,
					   struct task_state *t)
{
	s32 id = ev->cpu->id;
	u64 own = NO_KEY, first, local;

	if (t) {
		expire_fixed(ev, prev, t);
		own = t->policy.key;
	}
	if (unlikely(in_batch_turn(ev))) {
		if (t && own >= BATCH_KEYS)
			return take_local(ev, first_key(CALENDAR(id)), own);
		if (take_first(ev->cpu, CALENDAR(id)))
			return true;
		ev->cpu->policy.turn_end = 0;
	}
	first = first_waiting_key(ev);
	local = min(own, first);
	/*
	 * No margin for a task that has had a whole budget alone, so that a surplus one rotates
	 * evenly, or for one that yields.
	 */
	if (t && ((first == NO_KEY && !t->policy.used_ns) || ev->cpu->stop_cause == STOP_YIELDED))
		local += ev->cfg->pull_margin_ns;
	if (nr_online_cpus > 1 && (local != NO_KEY || work_in_sight(ev->cpu->id)) &&
	    pull_better(id, local))
		return true;
	return take_local(ev, first, own);
}

static __always_inline void charge_fixed(const struct event *ev, const struct policy_task *task,
					 u64 ns)
{
	struct policy_cpu *rq = &ev->cpu->policy;

	if (likely(!rq->overdue))
		return;
	if (task->key < BATCH_KEYS)
		rq->debt_ns += ns;
	else
		rq->debt_ns = time_delta(rq->debt_ns,
					 interactive_allowance(ns, ev->cfg->batch_guard_pct));
}

static __always_inline bool tick_fixed(const struct event *ev)
{
	struct policy_cpu *rq = &ev->cpu->policy;
	u64 first = nr_waiting(ev->cpu, ev->rq) ? first_key(CALENDAR(ev->cpu->id)) : NO_KEY;

	rq->overdue = first <= BATCH_KEYS + ev->now;
	if (!rq->overdue)
		rq->debt_ns = 0;
	return batch_turn_is_owed(ev);
}
