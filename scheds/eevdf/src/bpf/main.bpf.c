// SPDX-License-Identifier: GPL-2.0-only
/*
 * EEVDF: Earliest Eligible Virtual Deadline First, by the rules of Linux's own scheduler.
 *
 * Running advances a task's vruntime in inverse proportion to its weight. A task is eligible
 * while its vruntime is not past its queue's weighted average, that is, while it has had no more
 * than its share. Each asks for a slice, which ends at its virtual deadline, and the eligible
 * task with the earliest deadline runs. So weight decides how much a task gets and its slice how
 * soon, and neither buys the other.
 *
 * eevdf.h has the arithmetic, runqueue.h the pick, placement.h and balance.h the choice of CPU.
 * docs/eevdf.md has a worked example and lists the deviations.
 */
#include "types.h"
#include "balance.h"
#include "placement.h"

/* Look up @p's slice and hold: its own from sched_setattr(), else its rule's, else the default. */
static __always_inline void read_request(const struct event *ev, struct task_struct *p,
					 struct task_state *t)
{
	const struct rule_values *rule = rule_of(ev, p, t);
	u64 request = ev->cfg->slice_ns, hold = ev->cfg->hold_ns;

	if (rule) {
		if (rule->set & RULE_HAS_LATENCY_NICE)
			request = latency_nice_request(request, rule->latency_nice);
		if (rule->set & RULE_HAS_SLICE)
			request = rule->slice_ns;
		if (rule->set & RULE_HAS_HOLD)
			hold = rule->hold_ns;
	}
	t->policy.se.request_ns = p->se.custom_slice ? p->se.slice : request;
	t->policy.hold_ns = hold;
}

static s32 policy_init(void)
{
	return 0;
}

static s32 policy_init_cpu(struct cpu_state *cpu)
{
	forget_requests(&cpu->policy);
	cpu->policy.last_queue = READY(cpu->id);
	return create_queue(READY(cpu->id)) ?: create_queue(PENDING(cpu->id));
}

static void policy_init_task(const struct settings *cfg, struct task_struct *p,
			     struct task_state *t, struct task_state *parent)
{
	t->policy.se.load = NICE_0_LOAD;
}

/* A debt melts while its task sleeps, but never turns into credit. */
static __always_inline void repay_debt(struct policy_task *t)
{
	const struct cpu_state *cpu = cpu_state(t->debt.cpu);

	if (cpu && READ_ONCE(cpu->policy.drains) == t->debt.drains)
		t->se.lag = lag_after_sleep(&t->se, t->debt.others,
					    READ_ONCE(cpu->policy.served) - t->debt.served);
	else
		t->se.lag = 0;
	t->debt.others = 0;
}

static void policy_join(const struct event *ev, struct task_struct *p, struct task_state *t,
			enum arrival why)
{
	struct policy_task *task = &t->policy;
	struct entity *se = &task->se;
	u32 old_request_ns = se->request_ns;
	struct policy_cpu *rq = own_queue(ev);

	/* The average must include what the running task has used so far. */
	charge_current(ev);
	if (task->debt.others)
		repay_debt(task);
	if (!ev->cfg->place_lag)
		se->lag = 0;
	if (se->load != t->load)
		entity_rescale(se, t->load);
	if (begins_work(why) && is_niced(p) && ev->cfg->delay_dequeue && ev->cfg->place_lag &&
	    niced_debt(ev))
		se->lag = min(se->lag, -(s64)to_virtual(niced_debt(ev), se->load));

	read_request(ev, p, t);
	if (why == ARRIVE_FORK)
		se->deadline = first_deadline(se);
	else if (why == ARRIVE_WAKEUP || se->request_ns != old_request_ns)
		se->deadline = virtual_request(se);
	entity_attach(se, &rq->avg);
	note_request(rq, se->request_ns);
}

static void policy_leave(const struct event *ev, struct task_struct *p, struct task_state *t,
			 struct cpu_state *from, enum departure why)
{
	struct policy_task *task = &t->policy;
	struct entity *se = &task->se;
	struct policy_cpu *rq;

	if (why == LEAVE_MIGRATION) {
		entity_detach(se, READ_ONCE(from->policy.avg.vtime),
			      lag_limit_on(ev, &from->policy, task));
		post_departure(from, se);
		return;
	}

	rq = own_queue(ev);
	entity_detach(se, rq->avg.vtime, lag_limit_on(ev, rq, task));
	remove_load(rq, se->load * se->vruntime, se->load);
	if (why != LEAVE_SLEEP)
		return;

	task->average_burst_ns = average_burst(task->average_burst_ns, task->burst_ns);
	task->burst_ns = 0;
	if (se->lag < 0 && ev->cfg->delay_dequeue)
		task->debt = (struct debt){.served = rq->served,
					   .others = rq->avg.load,
					   .drains = rq->drains,
					   .cpu = from->id};
}

static __noinline void renew_request(const struct event *ev, struct task_struct *p,
				     struct task_state *t)
{
	struct policy_cpu *rq = &ev->cpu->policy;
	u32 old_ns = t->policy.se.request_ns;

	read_request(ev, p, t);
	if (t->policy.se.request_ns != old_ns) {
		note_request(rq, t->policy.se.request_ns);
		drop_request(rq);
	}
	entity_renew(&t->policy.se);
}

static void policy_charge(const struct event *ev, struct task_struct *p, struct task_state *t,
			  u64 ns)
{
	struct policy_cpu *rq = own_queue(ev);

	t->policy.burst_ns = min(t->policy.burst_ns + ns, SEC_NS);
	rq->served += to_virtual(ns, rq->avg.load);
	if (entity_charge(&t->policy.se, &rq->avg, ns))
		renew_request(ev, p, t);
}

/* What is left of the hold of @t, the running task. */
static __always_inline u64 hold_left(const struct event *ev, const struct task_state *t)
{
	if (!ev->cpu->policy.holding)
		return 0;
	return max(time_delta(t->policy.hold_ns, ev->cpu->run_ns),
		   time_delta(ev->cfg->wake_hold_ns, t->policy.burst_ns));
}

static __always_inline void end_protection(struct policy_cpu *rq, const struct task_state *curr)
{
	rq->protected_until = curr->policy.se.vruntime;
	rq->holding = false;
}

/* A short slice is how a task asks to run soon. */
static bool policy_is_urgent(const struct event *ev, const struct task_state *t)
{
	return t->policy.se.request_ns < ev->cfg->slice_ns;
}

/* Whether @p, which has just arrived, is to take the CPU from @curr. */
static __always_inline bool preempts(const struct event *ev, struct task_struct *p,
				     struct task_state *t, const struct task_state *curr,
				     enum arrival why)
{
	const struct entity *se = &t->policy.se, *running = &curr->policy.se;
	const struct policy_cpu *rq = &ev->cpu->policy;

	if (!ev->cfg->wakeup_preempt || t->policy.beside_waker)
		return false;
	if (rq->running_idle != is_idle_class(p, t))
		return rq->running_idle;
	if (p->policy == SCHED_BATCH || p->policy == SCHED_IDLE ||
	    !is_eligible(&rq->avg, se->vruntime))
		return false;
	if (hold_left(ev, curr) && !is_per_cpu_kthread(p)) {
		count(CTR_HOLDS_HONOURED);
		return false;
	}
	if (ev->cfg->preempt_short && se->request_ns < running->request_ns)
		return true;
	if (why == ARRIVE_FORK)
		return false;
	if (is_eligible(&rq->avg, running->vruntime) &&
	    (time_before(running->vruntime, rq->protected_until) ||
	     time_before(running->deadline, se->deadline)))
		return false;
	/* If that is put off, the pick will tell whether this is the one. */
	return nr_waiting(ev->cpu, ev->rq) <= 1 || is_batched(ev, p, t) ||
	       !has_earlier_waiter(ev->cpu->id, se->deadline);
}

/* A newcomer that must wait does so for no longer than the shortest request on the queue. */
static __always_inline void limit_protection(const struct event *ev, const struct task_state *curr)
{
	const struct entity *se = &curr->policy.se;
	struct policy_cpu *rq = &ev->cpu->policy;
	u64 limit = time_before(se->vruntime, rq->avg.vtime) ? se->vruntime : rq->avg.vtime;

	limit += to_virtual(rq->shortest_ns, se->load);
	if (hold_left(ev, curr) || !time_before(limit, rq->protected_until))
		return;
	rq->protected_until = limit;
	shorten_slice(ev, to_real(time_delta(limit, se->vruntime), se->load));
}

static void policy_enqueue(const struct event *ev, struct task_struct *p, struct task_state *t,
			   enum arrival why, struct placement *place)
{
	struct policy_cpu *rq = own_queue(ev);
	u32 runnable = nr_runnable(ev->cpu, ev->rq);
	struct task_state *curr;

	choose_queue(ev->cpu, &t->policy.se, runnable == 1 + ev->cpu->busy, place);
	if (runnable == 2)
		rq->waiting_since = ev->now;
	if (why == ARRIVE_REQUEUE)
		return;

	curr = charge_current(ev);
	if (!curr) {
		place->urgency = cpu_is_vacant(ev) ? RUN_NOW : WAIT;
	} else if (preempts(ev, p, t, curr, why)) {
		end_protection(rq, curr);
		place->urgency = RUN_NOW;
	} else {
		limit_protection(ev, curr);
	}
	place->stay = t->policy.beside_waker;
	t->policy.beside_waker = false;
}

static enum pick policy_dispatch(const struct event *ev, struct task_struct *prev,
				 struct task_state *t)
{
	struct policy_cpu *rq = own_queue(ev);
	u32 waiting = nr_waiting(ev->cpu, ev->rq);
	const struct entity *rival = NULL;

	if (t) {
		if (hold_left(ev, t))
			return PICK_NOTHING;
		if (time_before(t->policy.se.vruntime, rq->protected_until))
			return PICK_NOTHING;
		if (is_eligible(&rq->avg, t->policy.se.vruntime))
			rival = &t->policy.se;
	}
	if ((t || waiting) && nr_online_cpus > 1 && !time_before(ev->now, rq->balance.due_at) &&
	    busy_balance(ev))
		return PICK_TAKEN;

	/* With one candidate there is nothing to compare, which is the common case of a busy pipe.
	 */
	if (waiting == 1 && !rival && take_first(ev->cpu, rq->last_queue))
		return PICK_TAKEN;
	if (waiting && !ev->cpu->busy && is_uniform(rq) && take_first(ev->cpu, READY(ev->cpu->id)))
		return PICK_TAKEN;
	if (waiting && pick_waiter(ev, rival) == PICK_TAKEN)
		return PICK_TAKEN;
	if (t)
		return PICK_NOTHING;
	rq->smoothed_load = 0;
	if (!work_in_sight(ev->cpu->id))
		return PICK_NOTHING;
	return idle_pull(ev->cpu->id) ? PICK_TAKEN : PICK_NOTHING;
}

static u64 policy_start(const struct event *ev, struct task_struct *p, struct task_state *t,
			bool kept)
{
	struct policy_cpu *rq = own_queue(ev);
	const struct entity *se = &t->policy.se;
	u64 ns, hold;

	if (unlikely(rq->extremes_stale))
		survey_requests(ev->cpu->id, se->request_ns);
	rq->rescuing = ev->cpu->protected;
	if (!kept) {
		rq->holding = !rq->rescuing;
		rq->running_idle = is_idle_class(p, t);
	}
	if (!kept || !time_before(se->vruntime, rq->protected_until)) {
		/* A task that was pulled here has not won a pick, and may have to make way at once.
		 */
		rq->protected_until = se->vruntime;
		if (is_eligible(&rq->avg, se->vruntime))
			rq->protected_until = protection(se, &rq->avg, rq->shortest_ns);
	}
	ns = to_real(rq->protected_until - se->vruntime, se->load);
	if (!ev->cfg->run_to_parity)
		rq->protected_until = se->vruntime;
	hold = hold_left(ev, t);
	rq->holding = hold;
	return max(ns, hold);
}

/* Give the running task its present load, and forgive lag beyond the limit. */
static __noinline void reweight_current(const struct event *ev, struct task_state *t)
{
	struct policy_cpu *rq = own_queue(ev);
	struct entity *se = &t->policy.se;
	s64 protected = rescale(time_delta(rq->protected_until, se->vruntime), se->load, t->load);

	entity_reweight(se, &rq->avg, t->load, lag_limit_on(ev, rq, &t->policy));
	rq->protected_until = se->vruntime + protected;
	if (time_before(se->deadline, rq->protected_until))
		rq->protected_until = se->deadline;
}

static __always_inline void follow_load(const struct event *ev, struct task_state *t)
{
	/* Rescues would otherwise add up to a debt without bound. */
	if (t->load != t->policy.se.load || unlikely(ev->cpu->policy.rescuing))
		reweight_current(ev, t);
}

static void policy_stop(const struct event *ev, struct task_struct *p, struct task_state *t,
			bool runnable)
{
	if (runnable)
		follow_load(ev, t);
	ev->cpu->policy.holding = false;
	ev->cpu->policy.running_idle = false;
}

static bool policy_tick(const struct event *ev, struct task_struct *p, struct task_state *t)
{
	follow_load(ev, t);
	smooth_load(&ev->cpu->policy);
	return false;
}

static bool policy_yield(const struct event *ev, struct task_struct *p, struct task_state *t,
			 struct task_struct *to)
{
	struct policy_cpu *rq = own_queue(ev);

	if (to || !nr_waiting(ev->cpu, ev->rq))
		return false;
	entity_yield(&t->policy.se, &rq->avg);
	end_protection(rq, t);
	return true;
}

static enum task_class policy_class(const struct task_struct *p, const struct task_state *t)
{
	if (is_idle_class(p, t))
		return CLASS_IDLE;
	return p->policy == SCHED_BATCH ? CLASS_BATCH : CLASS_NORMAL;
}

static bool policy_counts_nothing(struct cpu_state *cpu)
{
	return cpu->policy.avg.load == cpu->policy.gone.load;
}

#include "ops.h"
