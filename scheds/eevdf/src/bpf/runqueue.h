/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * One CPU's EEVDF queue.
 *
 * "The earliest deadline among the eligible" needs two orders and a DSQ has one, so there are
 * two: ready holds tasks that were eligible when queued, by deadline, and pending the rest, by
 * vruntime. A pick promotes the pending tasks that the average has reached, about one on
 * average, and takes the first ready task that is still eligible.
 *
 * Tasks that sleep often all have a whole request before them. Among such tasks the two orders are
 * one, so they are all filed as ready, and the first is eligible without a look at it.
 */
#pragma once

#include "core/core.h"

#define READY(cpu)   ((u64)(cpu) << 1)
#define PENDING(cpu) ((u64)(cpu) << 1 | 1)

/* How many tasks one pick moves between the queues, and one wake-up or survey looks at. */
#define MAX_MOVES  64
#define MAX_RIVALS 16

struct departure_lock {
	struct bpf_spin_lock lock;
	u8 padding[60];
};

MACHINE_ARRAY(departure_locks_by_cpu, struct departure_lock);

static __always_inline void forget_requests(struct policy_cpu *rq)
{
	rq->shortest_ns = MAX_REQUEST_NS;
	rq->longest_ns = 0;
	rq->extremes_stale = false;
}

static __always_inline void note_request(struct policy_cpu *rq, u32 request_ns)
{
	rq->shortest_ns = min(rq->shortest_ns, request_ns);
	rq->longest_ns = max(rq->longest_ns, request_ns);
}

/* A request has left the queue. Usually all are alike, and then the extremes still hold. */
static __always_inline void drop_request(struct policy_cpu *rq)
{
	if (rq->shortest_ns != rq->longest_ns)
		rq->extremes_stale = true;
}

/* Find the extremes of CPU @id's requests anew. On a long queue the old ones do as bounds. */
__noinline int survey_requests(s32 id, u32 running_ns)
{
	struct cpu_state *cpu = cpu_state(id);
	struct task_struct *p;

	if (!cpu || nr_waiting_on(id) > MAX_RIVALS)
		return 0;
	forget_requests(&cpu->policy);
	note_request(&cpu->policy, running_ns);
	for (int pending = 0; pending < 2; pending++) {
		for_each_queued(p, cpu, READY(id) + pending, MAX_RIVALS) {
			struct task_state *t = task_state(p);

			if (t)
				note_request(&cpu->policy, t->policy.se.request_ns);
		}
	}
	return 0;
}

/* The most lag that @t may carry away from @rq, in real time. */
static __always_inline u64 lag_limit_on(const struct event *ev, const struct policy_cpu *rq,
					const struct policy_task *t)
{
	return lag_limit_ns(max(rq->longest_ns, t->se.request_ns),
			    max((u64)t->hold_ns, ev->cfg->wake_hold_ns), tick_ns);
}

static __always_inline void remove_load(struct policy_cpu *rq, u64 moment, u64 load)
{
	average_remove(&rq->avg, moment, load);
	drop_request(rq);
	if (!rq->avg.load) {
		rq->drains++;
		forget_requests(rq);
	}
}

/* Leave word on @cpu, whose run queue we do not hold, that @se has been pulled from it. */
static void post_departure(struct cpu_state *cpu, const struct entity *se)
{
	struct departure_lock *slot = bpf_map_lookup_elem(&departure_locks_by_cpu, &cpu->id);

	if (!slot)
		return;
	bpf_spin_lock(&slot->lock);
	cpu->policy.gone.load += se->load;
	cpu->policy.gone.moment += se->load * se->vruntime;
	bpf_spin_unlock(&slot->lock);
}

__noinline int collect_departures(s32 id)
{
	struct departure_lock *slot = bpf_map_lookup_elem(&departure_locks_by_cpu, &id);
	struct cpu_state *cpu = cpu_state(id);
	struct departures gone;

	if (!slot || !cpu)
		return 0;
	bpf_spin_lock(&slot->lock);
	gone = cpu->policy.gone;
	cpu->policy.gone = (struct departures){};
	bpf_spin_unlock(&slot->lock);
	remove_load(&cpu->policy, gone.moment, gone.load);
	return 0;
}

/* The queue of ev->cpu, with an average that is up to date. */
static __always_inline struct policy_cpu *own_queue(const struct event *ev)
{
	if (unlikely(READ_ONCE(ev->cpu->policy.gone.load)))
		collect_departures(ev->cpu->id);
	return &ev->cpu->policy;
}

/* The load on a CPU that need not be locked. */
static __always_inline u64 load_on(const struct cpu_state *cpu)
{
	return time_delta(READ_ONCE(cpu->policy.avg.load), READ_ONCE(cpu->policy.gone.load));
}

static __always_inline void note_pending(struct policy_cpu *rq, u64 vruntime)
{
	if (!rq->has_pending || time_before(vruntime, rq->first_pending))
		rq->first_pending = vruntime;
	rq->has_pending = true;
}

static __always_inline bool may_promote(const struct policy_cpu *rq)
{
	return rq->has_pending && is_eligible(&rq->avg, rq->first_pending);
}

/* Returns whether @se, which is to wait, is as far from its deadline as the last one was. */
static __always_inline bool note_span(struct policy_cpu *rq, const struct entity *se, bool alone)
{
	u64 span = se->deadline - se->vruntime;
	bool same = span == rq->span;

	if (alone) {
		rq->has_odd = false;
	} else if (!same) {
		rq->has_odd = true;
		rq->odd_until = rq->latest_deadline;
	}
	rq->span = span;
	if (alone || time_before(rq->latest_deadline, se->deadline))
		rq->latest_deadline = se->deadline;
	return same;
}

/* Whether the first ready task is certain to be eligible, if no task is running. */
static __always_inline bool is_uniform(const struct policy_cpu *rq)
{
	return !rq->has_odd && !rq->has_pending;
}

/* @se waits on @cpu, @alone or not. */
static __always_inline void choose_queue(struct cpu_state *cpu, const struct entity *se, bool alone,
					 struct placement *place)
{
	if (note_span(&cpu->policy, se, alone) || is_eligible(&cpu->policy.avg, se->vruntime)) {
		place->queue = READY(cpu->id);
		place->key = se->deadline;
	} else {
		place->queue = PENDING(cpu->id);
		place->key = se->vruntime;
		note_pending(&cpu->policy, se->vruntime);
	}
	cpu->policy.last_queue = place->queue;
}

/* Whether an eligible waiter on CPU @id has a deadline no later than @deadline. */
__noinline int has_earlier_waiter(s32 id, u64 deadline)
{
	struct cpu_state *cpu = cpu_state(id);
	struct task_struct *p;
	struct task_state *t;

	if (!cpu)
		return false;
	for_each_queued(p, cpu, READY(id), MAX_RIVALS) {
		if (time_before(deadline, queued_key(p)))
			break;
		t = task_state(p);
		if (!t || is_eligible(&cpu->policy.avg, t->policy.se.vruntime))
			return true;
	}
	if (walk_was_cut(cpu, MAX_RIVALS))
		return true;
	if (!may_promote(&cpu->policy))
		return false;
	for_each_queued(p, cpu, PENDING(id), MAX_RIVALS) {
		if (!is_eligible(&cpu->policy.avg, queued_key(p)))
			break;
		t = task_state(p);
		if (!t || !time_before(deadline, t->policy.se.deadline))
			return true;
	}
	return walk_was_cut(cpu, MAX_RIVALS);
}

static __always_inline void promote_pending(struct cpu_state *cpu)
{
	struct policy_cpu *rq = &cpu->policy;
	struct task_struct *p;

	rq->has_pending = false;
	for_each_queued(p, cpu, PENDING(cpu->id), MAX_MOVES) {
		struct task_state *t;

		if (!is_eligible(&rq->avg, queued_key(p))) {
			note_pending(rq, queued_key(p));
			break;
		}
		t = task_state(p);
		if (t)
			move_task(p, READY(cpu->id), t->policy.se.deadline);
	}
	if (walk_was_cut(cpu, MAX_MOVES)) {
		note_pending(rq, rq->first_pending);
		count(CTR_FALLBACK_PICK);
	}
}

/*
 * Take the eligible waiter with the earliest deadline. If the running task is eligible it is the
 * @rival, and stays if its deadline is earlier still.
 */
static __noinline enum pick pick_waiter(const struct event *ev, const struct entity *rival)
{
	struct cpu_state *cpu = ev->cpu;
	struct policy_cpu *rq = &cpu->policy;
	struct task_struct *p;

	if (may_promote(rq))
		promote_pending(cpu);
	for_each_queued(p, cpu, READY(cpu->id), MAX_MOVES) {
		struct task_state *t;

		if (rival && time_before(rival->deadline, queued_key(p)))
			return PICK_NOTHING;
		t = task_state(p);
		if (!t || is_eligible(&rq->avg, t->policy.se.vruntime)) {
			if (!rq->has_pending && cpu->steps == 1 &&
			    time_before(rq->odd_until, queued_key(p)))
				rq->has_odd = false;
			if (take_task(ev, p))
				return PICK_TAKEN;
			continue;
		}
		/* It was filed here unseen, or the average fell as a task left with a debt. */
		note_pending(rq, t->policy.se.vruntime);
		move_task(p, PENDING(cpu->id), t->policy.se.vruntime);
	}
	if (walk_was_cut(cpu, MAX_MOVES) && take_first(ev->cpu, READY(cpu->id)))
		return PICK_TAKEN;
	if (rival)
		return PICK_NOTHING;

	/* The only eligible task is on its way to another CPU, or to be held. */
	return take_first(ev->cpu, PENDING(cpu->id)) ? PICK_TAKEN : PICK_NOTHING;
}
