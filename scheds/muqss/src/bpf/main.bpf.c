// SPDX-License-Identifier: GPL-2.0-only
/*
 * MuQSS: the Multiple Queue Skiplist Scheduler, by the rules of Con Kolivas's version 0.192.
 *
 * Every task gets the same slice. When that is used up it gets another, and a virtual deadline
 * that lies further ahead the nicer it is. The earliest deadline runs. Sleep earns neither, so a
 * task that uses little keeps an old deadline and preempts when it wakes: there is no other bonus.
 * ISO tasks come before all of that, up to a limit, and IDLEPRIO tasks after it. Nothing balances
 * load: a CPU looks at its neighbours' queues each time that it picks.
 *
 * muqss.h has the arithmetic, classes.h the classes, sharing.h the queues, lookup.h the pick and
 * wakeup.h the choice of CPU. docs/muqss.md has a worked example and lists the deviations.
 */
#include "types.h"
#include "lookup.h"
#include "wakeup.h"

static s32 policy_init(void)
{
	s32 queue, err;

	/* Enough for every level of sharing, since that can change while we run. */
	bpf_for(queue, 0, nr_cpu_ids) {
		err = create_queue(queue);
		if (err)
			return err;
	}
	return 0;
}

static s32 policy_init_cpu(struct cpu_state *cpu)
{
	bpf_repeat(MAX_NEIGHBOURS)
		add_neighbour(cpu->id);
	return plan_queues(cpu->id, settings()->rqshare);
}

static void policy_init_task(const struct settings *cfg, struct task_struct *p,
			     struct task_state *t, struct task_state *parent)
{
	/* A real-time parent is on none of our CPUs, and has no slice to share. */
	const struct cpu_state *cpu = parent ? cpu_state(parent->cpu) : NULL;
	struct entity *se = &t->policy.se;
	u64 now = unlocked_now();

	t->policy.band = p->policy == SCHED_IDLE ? BAND_IDLEPRIO : BAND_NORMAL;
	if (parent && cpu) {
		s64 uncharged = parent->policy.se.left_ns - time_delta(cpu->slice_end, now);

		entity_fork(&parent->policy.se, se, clamp(uncharged, 0, (s64)tick_ns), now,
			    cfg->slice_ns);
	} else {
		se->nice = task_nice(p);
		entity_expire(se, now, cfg->slice_ns);
	}
}

static void policy_join(const struct event *ev, struct task_struct *p, struct task_state *t,
			enum arrival why)
{
	u64 before;

	/* It has taken a shortcut past policy_enqueue(). */
	if (t->asleep)
		classify(ev, p, t, true);
	/* A task whose attributes change while it runs goes on without being queued, too. */
	if (likely(why != ARRIVE_RESTORE))
		return;
	before = standing_of(ev, t);
	classify(ev, p, t, false);
	t->policy.worsened = standing_of(ev, t) > before;
}

static void policy_leave(const struct event *ev, struct task_struct *p, struct task_state *t,
			 struct cpu_state *from, enum departure why)
{
	t->policy.lent_iso = false;
}

/* Whether an ISO task has ev->cpu, or had it until a real-time task came. */
static __always_inline bool is_held_by_iso(const struct event *ev)
{
	return ev->cpu->policy.standing < 2 * CLASS_SPAN && !cpu_is_vacant(ev);
}

static bool policy_has_promised(const struct task_state *t)
{
	return t->policy.band == BAND_ISO;
}

static u64 policy_time_to_spare(const struct event *ev, const struct task_state *t)
{
	return is_held_by_iso(ev) && t->policy.band != BAND_ISO ? 0 : SEC_NS;
}

/* What the arrival of @p, which has @key, means for the task that ev->cpu is running. */
static __always_inline enum urgency challenge(const struct event *ev, const struct task_struct *p,
					      const struct task_state *t, enum arrival why, u64 key)
{
	const struct cpu_state *cpu = ev->cpu;

	/* The parent has less of its slice than it was started with, and loses a tie. */
	if (why == ARRIVE_FORK && bpf_get_smp_processor_id() == cpu->id)
		return RESCHEDULE;
	if (t->policy.lent_iso)
		return RUN_NOW;
	if (!may_preempt(p, t) ||
	    !outranks(standing_of(ev, t), p->policy == SCHED_BATCH, cpu->policy.standing))
		return WAIT;
	if (scx_bpf_dsq_nr_queued(cpu->policy.queue) > 0 && has_earlier(cpu->policy.queue, key))
		return RESCHEDULE;
	return RUN_NOW;
}

static void policy_enqueue(const struct event *ev, struct task_struct *p, struct task_state *t,
			   enum arrival why, struct placement *place)
{
	struct cpu_state *cpu = ev->cpu;

	/* Timers, I/O and RCU wait for these threads, and so does the end of an ISO slice. */
	if (why == ARRIVE_WAKEUP && unlikely(is_held_by_iso(ev)))
		t->policy.lent_iso = is_per_cpu_kthread(p);
	classify(ev, p, t, why == ARRIVE_WAKEUP);
	if (begins_work(why) && is_niced(p) && ev->cfg->top_up)
		entity_pay(&t->policy.se, ev->now, niced_debt(ev), ev->cfg->slice_ns);
	t->policy.worsened = false;
	place->queue = cpu->policy.queue;
	place->key = key_of(ev, t);
	if (why == ARRIVE_REQUEUE) {
		if (unlikely(t->policy.band == BAND_ISO) &&
		    (cpu->stop_cause == STOP_PREEMPTED || cpu->stop_cause == STOP_DISPLACED))
			relocate_iso(ev, p);
		return;
	}

	if (!smt_nice_admits(ev, cpu->id, tolerance_of(p, t)))
		place->urgency = WAIT;
	else if (cpu->busy)
		place->urgency = challenge(ev, p, t, why, place->key);
	else
		place->urgency = cpu_is_vacant(ev) ? RUN_NOW : WAIT;
}

/* @p passes through the scheduler: renew its slice and deadline if they are spent. */
static __always_inline void check_expiry(const struct event *ev, const struct task_struct *p,
					 struct task_state *t)
{
	if (!entity_is_spent(&t->policy.se, p->policy == SCHED_BATCH, ev->cfg->slice_ns))
		return;
	entity_expire(&t->policy.se, ev->now, ev->cfg->slice_ns);
	t->policy.lent_iso = false;
}

static enum pick policy_dispatch(const struct event *ev, struct task_struct *prev,
				 struct task_state *t)
{
	struct cpu_state *cpu = ev->cpu;
	struct lookup *lookup = &cpu->policy.lookup;
	u64 running_key = NO_KEY;
	bool taken;

	if (unlikely(cpu->policy.rqshare != ev->cfg->rqshare))
		change_queue(cpu->id, ev->cfg->rqshare);
	if (unlikely(cpu->policy.favoured_pid))
		resort_favoured(cpu->id);

	lookup->sibling_bias = smt_nice_applies(ev) ? sibling_bias(cpu->id) : 0;
	lookup->refused = false;
	if (t) {
		check_expiry(ev, prev, t);
		classify(ev, prev, t, false);
		if (smt_admits(tolerance_of(prev, t), lookup->sibling_bias))
			running_key = key_of(ev, t);
		else
			lookup->refused = true;
	}

	taken = take_earliest(ev, running_key);
	cpu->contended = lookup->waiters > taken;
	if (taken)
		return PICK_TAKEN;
	if (running_key != NO_KEY)
		return PICK_NOTHING;
	set_bias(ev, 0);
	if (likely(!lookup->refused))
		return PICK_NOTHING;
	count(CTR_SMT_REFUSALS);
	return PICK_IDLE;
}

static u64 policy_start(const struct event *ev, struct task_struct *p, struct task_state *t,
			bool kept)
{
	struct cpu_state *cpu = ev->cpu;
	bool reconsider = smt_nice_start(ev, p, t) || t->policy.worsened;

	cpu->policy.standing = standing_of(ev, t);
	WRITE_ONCE(cpu->policy.bar, cpu->policy.standing);
	WRITE_ONCE(cpu->policy.runs_kthread, is_kthread(p));
	t->policy.worsened = false;
	/* A sibling waits for the end of this slice, or this task is to make way at once. */
	if (unlikely(cpu->policy.smt_bias || reconsider))
		cpu->contended = true;
	return reconsider ? 0 : max(t->policy.se.left_ns, 0);
}

static enum task_class policy_class(const struct task_struct *p, const struct task_state *t)
{
	if (t->policy.band == BAND_ISO)
		return CLASS_ISO;
	if (t->policy.band != BAND_NORMAL)
		return CLASS_IDLE;
	return p->policy == SCHED_BATCH ? CLASS_BATCH : CLASS_NORMAL;
}

_Static_assert(CTR_RAN_IDLE_NS - CTR_RAN_ISO_NS == CLASS_IDLE - CLASS_ISO,
	       "the counters of CPU time are in the order of the classes");

static void policy_charge(const struct event *ev, struct task_struct *p, struct task_state *t,
			  u64 ns)
{
	t->policy.se.left_ns -= ns;
	if (t->policy.band == BAND_ISO)
		ev->cpu->policy.iso.used_ns += ns;
	count_add(CTR_RAN_ISO_NS + policy_class(p, t), ns);
}

static void policy_stop(const struct event *ev, struct task_struct *p, struct task_state *t,
			bool runnable)
{
	check_expiry(ev, p, t);
	/* With a single rival, a round is one slice. */
	if (!runnable && (ev->cpu->contended || nr_runnable(ev->cpu, ev->rq) > 2) &&
	    ev->cfg->top_up)
		entity_top_up(&t->policy.se, ev->now, ev->cfg->slice_ns);
	if (unlikely(ev->cpu->policy.smt_bias) && cpu_is_lost(ev->rq))
		set_bias(ev, 0);
}

static bool policy_tick(const struct event *ev, struct task_struct *p, struct task_state *t)
{
	const struct iso_average *iso = &ev->cpu->policy.iso;
	struct policy_task *task = &t->policy;

	if (task->iso || iso->level || iso->used_ns) {
		if (is_refractory(ev)) {
			if (task->band == BAND_ISO)
				task->se.left_ns = 0;
		} else if (task->iso && task->band != BAND_ISO) {
			return true;
		}
	}
	/* A fork shortens the slice without moving the timer. */
	return task->se.left_ns < RESCHED_NS;
}

static bool policy_yield(const struct event *ev, struct task_struct *p, struct task_state *t,
			 struct task_struct *to)
{
	struct task_state *heir;

	if (!to) {
		if (ev->cfg->yield_type == 2)
			entity_expire(&t->policy.se, ev->now, ev->cfg->slice_ns);
		return ev->cfg->yield_type;
	}
	/* The kernel holds the lock of @to's CPU too. */
	heir = task_state(to);
	if (!heir || queue_holding(to) >= RESERVED_QUEUES)
		return false;
	entity_donate(&t->policy.se, &heir->policy.se, ev->now, ev->cfg->slice_ns);
	ev->cpu->policy.favoured_pid = to->pid;
	return true;
}

static bool policy_counts_nothing(struct cpu_state *cpu)
{
	return !cpu->policy.smt_bias;
}

#include "ops.h"
