// SPDX-License-Identifier: GPL-2.0-only
/*
 * ULE, FreeBSD's default scheduler.
 *
 * A task's score says how much it has run against how much it has slept. One that mostly sleeps
 * is interactive, and runs before every task that is not. The others are batch tasks: they share
 * what is left through a calendar, in which nice and recent usage file a task further ahead.
 *
 * ule.h has the arithmetic. classic.h and classic_balance.h are FreeBSD's policy. fixed.h keeps
 * the score and the priorities, and puts the calendar on the clock. docs/ule.md has a worked
 * example and lists the deviations.
 */
#include "types.h"
#include "classic.h"
#include "fixed.h"

static s32 policy_init(void)
{
	return 0;
}

static s32 policy_init_cpu(struct cpu_state *cpu)
{
	open_contest(cpu);
	cpu->policy.best_movable = NO_KEY;
	cpu->policy.sole_key = NO_KEY;
	cpu->policy.donor = NO_CPU;
	return create_queue(INTERACTIVE(cpu->id)) ?: create_queue(CALENDAR(cpu->id));
}

static void policy_init_task(const struct settings *cfg, struct task_struct *p,
			     struct task_state *t, struct task_state *parent)
{
	struct policy_task *task = &t->policy;

	task->dormancy = NEWBORN;
	if (parent)
		inherit_mark(cfg, t, parent);
	if (!parent || is_real_time(bpf_get_current_task_btf())) {
		task->history.sleep_ns = FORK_HISTORY_NS;
		task->window.first = task->window.last = unlocked_now();
		return;
	}
	task->history = parent->policy.history;
	task->window = parent->policy.window;
	interact_update(&task->history, READ_ONCE(parent->policy.bequest), 0);
	interact_fork(&task->history);
	/* A fork costs a tick, so that forking is no way to stay interactive. */
	__sync_fetch_and_add(&parent->policy.bequest, STAT_TICK_NS);
}

/* sched_wakeup(), in whichever hook first sees a sleeping or new task. */
static __noinline void wake(const struct event *ev, struct task_struct *p, struct task_state *t)
{
	struct policy_task *task = &t->policy;
	u64 slept_ns = task->dormancy == ASLEEP ? time_delta(ev->now, t->stopped_at) : 0;

	/* Waiting for a disk or a lock is no sign that a person is waiting too. */
	if (t->sleep_kind != SLEEP_VOLUNTARY && !is_classic(ev->cfg)) {
		slept_ns = 0;
		count(CTR_NEUTRAL_WAITS);
	}
	account(task, ev->now, 0, slept_ns);
	task->kernel = is_per_cpu_kthread(p);
	if (is_classic(ev->cfg))
		wake_classic(ev, p, t);
	else
		wake_fixed(ev, p, t);
	task->dormancy = AWAKE;
}

static u64 cpu_cost(const struct event *ev, const struct task_state *t, s32 last)
{
	if (is_classic(ev->cfg))
		return cost_classic(ev, t->policy.pri, last);
	return cost_fixed(ev, t->policy.key, last);
}

static s32 policy_select_cpu(const struct event *ev, struct task_struct *p, struct task_state *t)
{
	s32 idle;

	if (t->policy.dormancy != AWAKE)
		wake(ev, p, t);
	if (is_classic(ev->cfg))
		return select_classic(ev, p, t);
	idle = claim_idle_cpu(p, ev->cpu->id);
	return idle >= 0 ? idle : cheapest_cpu(ev, p, t);
}

static void policy_join(const struct event *ev, struct task_struct *p, struct task_state *t,
			enum arrival why)
{
	if (t->policy.dormancy != AWAKE) {
		wake(ev, p, t);
	} else if (unlikely(t->policy.attributes != attributes_of(p))) {
		prioritise(ev->cfg, p, t);
		if (!is_classic(ev->cfg))
			refresh(ev, p, t);
	}
	if (begins_work(why) && is_niced(p) && !is_classic(ev->cfg))
		pay_niced_debt(ev, p, &t->policy);
}

static void policy_leave(const struct event *ev, struct task_struct *p, struct task_state *t,
			 struct cpu_state *from, enum departure why)
{
	t->policy.woken_from = NO_CPU;
	if (why == LEAVE_SLEEP)
		t->policy.dormancy = ASLEEP;
}

static void policy_enqueue(const struct event *ev, struct task_struct *p, struct task_state *t,
			   enum arrival why, struct placement *place)
{
	if (is_classic(ev->cfg))
		enqueue_classic(ev, p, t, why, place);
	else
		enqueue_fixed(ev, p, t, why, place);
	place->queue = queue_for(ev->cpu->id, place->key);
	/* This spares a CPU with two tasks from looking into its queues. */
	ev->cpu->policy.sole_key =
		nr_waiting(ev->cpu, ev->rq) == ev->rq->scx.local_dsq.nr + 1 ? place->key : NO_KEY;
	if (cpu_is_vacant(ev))
		place->urgency = RUN_NOW;
}

static enum pick policy_dispatch(const struct event *ev, struct task_struct *prev,
				 struct task_state *t)
{
	struct policy_cpu *rq = &ev->cpu->policy;
	bool taken;

	rq->contest.challenger = NO_KEY;
	if (t && slice_is_over(ev) && !rq->turn_end)
		t->policy.used_ns = is_classic(ev->cfg) ? SPENT_NS : t->policy.budget_ns;
	if (is_classic(ev->cfg)) {
		rq->turn_end = 0;
		taken = dispatch_classic(ev, prev, t);
	} else {
		taken = dispatch_fixed(ev, prev, t);
	}
	return taken ? PICK_TAKEN : PICK_NOTHING;
}

static u64 policy_start(const struct event *ev, struct task_struct *p, struct task_state *t,
			bool kept)
{
	u64 key = t->policy.key, turn_ns = batch_turn_left(ev);

	if (is_classic(ev->cfg))
		start_classic(ev, p, t);
	else
		close_contest(ev->cpu, key,
			      !turn_ns && outranks(ev->cpu->policy.contest.challenger, key));
	return min(slice_left(ev, &t->policy), turn_ns ?: SPENT_NS);
}

static void policy_charge(const struct event *ev, struct task_struct *p, struct task_state *t,
			  u64 ns)
{
	t->policy.used_ns = min(t->policy.used_ns + ns, SPENT_NS);
	account(&t->policy, ev->now, ns, 0);
	count_runtime(policy_class(p, t), ns);
	if (!is_classic(ev->cfg))
		charge_fixed(ev, &t->policy, ns);
}

static void policy_stop(const struct event *ev, struct task_struct *p, struct task_state *t,
			bool runnable)
{
	ev->cpu->policy.contest.running = NO_KEY;
	if (owes_bequest(p, t))
		bequeath(p, t, t->policy.history.run_ns);
}

static bool policy_tick(const struct event *ev, struct task_struct *p, struct task_state *t)
{
	return is_classic(ev->cfg) ? tick_classic(ev, p, t) : tick_fixed(ev);
}

static bool policy_yield(const struct event *ev, struct task_struct *p, struct task_state *t,
			 struct task_struct *to)
{
	bool classic = is_classic(ev->cfg);

	if (to || !(nr_waiting(ev->cpu, ev->rq) || (!classic && nr_online_cpus > 1)))
		return false;
	if (classic)
		t->policy.used_ns = SPENT_NS;
	else
		yield_fixed(ev, p, t);
	return true;
}

static enum task_class policy_class(const struct task_struct *p, const struct task_state *t)
{
	return class_of(p, is_interactive(t->policy.pri));
}

#include "ops.h"
