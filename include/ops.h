/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The sched_ext callbacks of every policy. They turn the kernel's events into the hooks of
 * core/policy.h, and call the features' hooks in the order written here.
 *
 * Each callback costs a switch some 150 instructions, so there is neither runnable nor quiescent.
 * A running task leaves in stopping. One that was waiting has left if it is enqueued again, or
 * disabled.
 */
#pragma once

#include "core/core.h"
#include "core/switch.h"
#include "features/audit.h"
#include "features/cgroups/cgroups.h"
#include "features/companions.h"
#include "features/guard/guard.h"
#include "features/handoff.h"
#include "features/latency/latency.h"
#include "features/nohz.h"
#include "features/power/misfit.h"
#include "features/shortcut.h"

char _license[] SEC("license") = "GPL";

UEI_DEFINE(uei);

static __always_inline bool may_skip_policy(const struct event *ev)
{
	return shortcuts_apply(ev) && cgroups_bar_nothing(ev);
}

/* A latency target must see each of its wake-ups. */
static __always_inline bool may_take_shortcut(const struct event *ev)
{
	return !latency_applies(ev) && may_skip_policy(ev);
}

s32 BPF_STRUCT_OPS(classic_select_cpu, struct task_struct *p, s32 prev_cpu, u64 wake_flags)
{
	struct task_state *t;
	struct event ev;
	s32 cpu;

	if (!open_untimed_event(&ev, prev_cpu))
		return prev_cpu;
	if (wake_flags & SCX_WAKE_TTWU && may_take_shortcut(&ev) && shortcut_claim(&ev, p)) {
		shortcut_insert(&ev, p);
		return prev_cpu;
	}
	t = task_state(p);
	if (!t)
		return prev_cpu;
	ev.now = unlocked_now();
	t->wake_flags = wake_flags;
	note_waker(t);
	if (may_skip_policy(&ev) && companions_gather(&ev, p, t))
		return latency_select_cpu(&ev, p, t, bpf_get_smp_processor_id());
	cpu = policy_select_cpu(&ev, p, t);
	if (likely(cpu >= 0 && cpu < nr_cpu_ids))
		return cgroups_select_cpu(&ev, p, t, latency_select_cpu(&ev, p, t, cpu));
	count(CTR_FALLBACK_AFFINITY);
	return prev_cpu;
}

/* If @p was waiting, it has been taken out of its queue. Global, so that it is verified once. */
__noinline int withdraw(struct task_struct *p __arg_trusted)
{
	struct task_state *t = task_state(p);
	struct event ev;

	if (!t || !open_locked_event(&ev, task_cpu(p)))
		return 0;
	end_hold(t);
	cgroups_leave(&ev, t, false);
	latency_leave(p, t);
	depart(&ev, p, t, LEAVE_CHANGE);
	return 0;
}

/* Whether a change of attributes has done that. A task being switched out is still current. */
static __always_inline bool was_withdrawn(const struct event *ev, const struct task_struct *p,
					  const struct task_state *t, u64 flags)
{
	return !(flags & (SCX_ENQ_WAKEUP | SCX_ENQ_REENQ)) &&
	       address_of(ev->rq->curr) != address_of(p) &&
	       (t->cpu == ev->cpu->id || t->held_on == ev->cpu->id);
}

void BPF_STRUCT_OPS(classic_enqueue, struct task_struct *p, u64 flags)
{
	struct placement place = {};
	struct task_state *t = NULL;
	enum arrival why;
	struct event ev;
	u32 waking;

	if (likely(open_locked_event(&ev, task_cpu(p)))) {
		if (flags & SCX_ENQ_WAKEUP && may_take_shortcut(&ev) &&
		    (ev.cpu->busy ? handoff_again(&ev, p) : shortcut_enqueue(&ev, p))) {
			ev.cpu->skipped_at = ev.now;
			return;
		}
		t = task_state(p);
	}
	if (!t) {
		count(CTR_FALLBACK_NO_STATE);
		scx_bpf_dsq_insert(p, SCX_DSQ_LOCAL, MSEC, 0);
		if (flags & SCX_ENQ_LAST)
			scx_bpf_kick_cpu(task_cpu(p), 0);
		return;
	}
	if (nohz_enqueue(&ev, p, flags))
		return;
	if (unlikely(was_withdrawn(&ev, p, t, flags)))
		withdraw(p);
	if (flags & SCX_ENQ_WAKEUP && !t->woken_by)
		note_waker(t);
	/* A wakee that took a shortcut may be handed back. */
	waking = (flags & SCX_ENQ_WAKEUP) | t->asleep;
	t->asleep = false;
	t->queued_at = t->queued_at ?: ev.now;
	t->cut_short = false;
	handoff_forget(&ev, p);
	end_hold(t);
	if (cgroups_enqueue(&ev, p, t, flags)) {
		t->wake_flags = 0;
		latency_held(&ev, p, t, waking, cgroups_lacks_quota(&ev, t));
		return;
	}

	why = arrive_on_cpu(&ev, p, t, waking);
	policy_enqueue(&ev, p, t, why, &place);
	if (why == ARRIVE_WAKEUP)
		batch_wakeup(&ev, p, t, &place);
	t->wake_flags = 0;
	if (why != ARRIVE_REQUEUE)
		cgroups_preempt(&ev, t, &place);
	if (latency_applies(&ev))
		latency_enqueue(&ev, p, t, waking, cgroups_rivals(&ev, t), &place);

	if (guard_enqueue(&ev, p, t, why))
		return;
	if (place.urgency == RUN_NOW && why != ARRIVE_REQUEUE && handoff_overtake(&ev))
		run_now(&ev, p);
	else if (!handoff_enqueue(&ev, p, why, &place))
		queue_task(&ev, p, why, &place);

	/* The task that the dispatch took was snatched away, and the CPU is about to idle. */
	if (unlikely(flags & SCX_ENQ_LAST) && !ev.cpu->resting)
		scx_bpf_kick_cpu(ev.cpu->id, 0);
}

/* Let @p, the running task, run for @ns. */
static __always_inline void run_for(const struct event *ev, struct task_struct *p,
				    struct task_state *t, u64 ns)
{
	start_slice(ev, p, ns);
	nohz_run(ev, p);
	cgroups_run(ev, t);
}

static __always_inline void go_idle(const struct event *ev)
{
	clear_alarm(ev);
	cgroups_idle(ev);
	guard_idle(ev);
	if (unlikely(ev->cpu->owed_at))
		set_alarm(ev, ev->cpu->owed_at);
}

/* Charge @prev, and return its state if it is a running task of ours that may go on. */
static __always_inline struct task_state *check_prev(const struct event *ev,
						     struct task_struct *prev)
{
	struct task_state *t = prev && ev->cpu->busy ? task_state(prev) : NULL;

	if (!t)
		return NULL;
	charge(ev, prev, t);
	return cgroups_go_on(ev, prev, t) || is_barely_protected(ev->cpu) ? t : NULL;
}

static __always_inline bool screen(const struct event *ev, struct task_struct *p)
{
	return cgroups_screen(ev, p);
}

/* Ask the policy. @t is NULL if @prev may not go on. */
static __always_inline enum pick choose(const struct event *ev, struct task_struct *prev,
					struct task_state *t)
{
	enum pick pick;

	ev->cpu->screening = cgroups_screens(ev);
	pick = policy_dispatch(ev, t ? prev : NULL, t);
	ev->cpu->screening = false;
	if (cgroups_picked(ev, pick == PICK_NOTHING && !t))
		pick = PICK_TAKEN;
	ev->cpu->pull_from = NO_CPU;
	ev->cpu->resting = pick == PICK_IDLE;
	return pick;
}

void BPF_STRUCT_OPS(classic_dispatch, s32 id, struct task_struct *prev)
{
	struct task_state *t;
	struct event ev;
	enum pick pick;

	if (!open_locked_event(&ev, id))
		return;
	nohz_dispatch(&ev);
	t = check_prev(&ev, prev);
	if (t && protection_left(&ev)) {
		run_for(&ev, prev, t, protection_left(&ev));
		return;
	}

	ev.cpu->owed_at = 0;
	cgroups_dispatch(&ev);
	if (guard_dispatch(&ev) || latency_dispatch(&ev) || cgroups_accept(&ev))
		return;
	pick = choose(&ev, prev, t);
	if (pick == PICK_TAKEN)
		return;

	/* A failed pull drops the lock, so make sure that the task is still ours. */
	if (pick == PICK_IDLE || !t || !ev.cpu->busy || power_give_up(&ev, prev))
		go_idle(&ev);
	else if (!nohz_step_aside(&ev, prev))
		run_for(&ev, prev, t, policy_start(&ev, prev, t, true));
}

void BPF_STRUCT_OPS(classic_running, struct task_struct *p)
{
	struct event ev;
	struct task_state *t = open_task_event(&ev, p);
	bool passed, rescued;
	u64 slice;

	if (!t)
		return;
	passed = cgroups_start(&ev, p, t);
	switch_in(&ev, p, t);
	power_run(&ev, p, t, true);
	rescued = guard_start(&ev, t);
	slice = policy_start(&ev, p, t, false);
	if (unlikely(rescued))
		slice = guard_turn(p, t, ev.now, passed ? RESCUE_TURN_NS : HELD_TURN_NS);
	else if (unlikely(!passed))
		cgroups_turn_back(&ev, t);
	run_for(&ev, p, t, latency_start(&ev, p, t, slice, passed && !rescued));
	handoff_start(&ev, p);
	/*
	 * The kernel takes a task off its CPU and puts it back to change an attribute, and also as
	 * it preempts one that has migration disabled. A new slice would cancel that preemption.
	 */
	if (unlikely(t->cut_short)) {
		t->cut_short = false;
		ev.cpu->stop_cause = STOP_PREEMPTED;
		scx_bpf_task_set_slice(p, 0);
	}
}

static __always_inline void stop(const struct event *ev, struct task_struct *p,
				 struct task_state *t, bool runnable)
{
	switch_out(ev, p, t, runnable);
	power_charge(ev, t);
	latency_charge(ev, p, t, true);
	handoff_stop(ev, runnable);
}

/* @p has been switched out, and stays runnable. */
static __always_inline void give_way(const struct event *ev, struct task_struct *p,
				     struct task_state *t)
{
	if (unlikely(cpu_is_lost(ev->rq))) {
		/* With slice left it would wait in the local queue, where no CPU can take it. */
		scx_bpf_task_set_slice(p, 0);
		ev->cpu->stop_cause = STOP_DISPLACED;
		latency_displaced(ev);
		/* Kernels that cannot do this here do it in cpu_release. */
		if (ev->rq->scx.local_dsq.nr)
			scx_bpf_reenqueue_local_from_anywhere();
	}
	count_switch(ev->cpu->stop_cause);
	stop(ev, p, t, true);
	note_contest(ev, p);
	guard_stop(ev, p);
	cgroups_stop(ev, t);
}

/*
 * @p was running, and is no longer runnable. A change of attributes that finds it about to sleep
 * passes for that sleep, and its next start for a wake-up.
 */
static __always_inline void step_down(const struct event *ev, struct task_struct *p,
				      struct task_state *t)
{
	enum departure why = LEAVE_CHANGE;
	bool ran = t->running;

	if (ran)
		stop(ev, p, t, false);
	cgroups_leave(ev, t, ran);
	if (likely(p->__state)) {
		why = p->__state == TASK_DEAD ? LEAVE_EXIT : LEAVE_SLEEP;
		t->asleep = true;
		t->sleep_kind = sleep_kind_of(p);
		cgroups_sleep(p, t);
		if (is_niced(p))
			leave_niced_debt(ev, p);
		count(CTR_SWITCHES_BLOCKED);
	}
	t->cut_short = why == LEAVE_CHANGE && !p->scx.slice;
	latency_leave(p, t);
	depart(ev, p, t, why);
}

void BPF_STRUCT_OPS(classic_stopping, struct task_struct *p, bool runnable)
{
	struct event ev;
	struct task_state *t = open_task_event(&ev, p);

	if (!t)
		return;
	if (runnable)
		give_way(&ev, p, t);
	else
		step_down(&ev, p, t);
}

/* @p leaves sched_ext, perhaps while it waits. */
void BPF_STRUCT_OPS(classic_disable, struct task_struct *p)
{
	struct task_state *t = task_state(p);

	withdraw(p);
	if (!t)
		return;
	t->queued_at = 0;
	cgroups_disable(t);
}

void BPF_STRUCT_OPS(classic_tick, struct task_struct *p)
{
	struct event ev;
	struct task_state *t = open_task_event(&ev, p);
	bool dispatch;

	if (!t || t->cpu != ev.cpu->id)
		return;
	charge(&ev, p, t);
	power_charge(&ev, t);
	power_run(&ev, p, t, false);
	latency_charge(&ev, p, t, false);
	guard_tick(&ev);

	dispatch = cgroups_tick(&ev, p, t);
	dispatch |= policy_tick(&ev, p, t);
	dispatch |= handoff_tick(&ev);
	/* The backstop for a lost timer, and for a slice that was shortened without one. */
	dispatch |= !time_before(ev.now, ev.cpu->slice_end) || dispatch_is_owed(&ev);
	if (nohz_is_remote_tick(&ev, p))
		return;
	if (dispatch)
		scx_bpf_task_set_slice(p, 0);
	if (nr_waiting(ev.cpu, ev.rq))
		offer_waiters(ev.cpu->id);
}

bool BPF_STRUCT_OPS(classic_yield, struct task_struct *p, struct task_struct *to)
{
	struct event ev;
	struct task_state *t = open_task_event(&ev, p);

	if (!t || t->cpu != ev.cpu->id)
		return false;
	charge(&ev, p, t);
	if (!policy_yield(&ev, p, t, to))
		return false;
	ev.cpu->stop_cause = STOP_YIELDED;
	scx_bpf_task_set_slice(p, 0);
	return true;
}

/* A higher class took the CPU before it ran the task in its local queue. */
void BPF_STRUCT_OPS(classic_cpu_release, s32 cpu, struct scx_cpu_release_args *args)
{
	scx_bpf_reenqueue_local();
}

s32 BPF_STRUCT_OPS_SLEEPABLE(classic_init_task, struct task_struct *p,
			     struct scx_init_task_args *args)
{
	struct task_state *t =
		bpf_task_storage_get(&tasks, p, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);

	if (!t)
		return -ENOMEM;
	t->cpu = NO_CPU;
	t->last_cpu = NO_CPU;
	t->held_on = NO_CPU;
	t->forked = args->fork;
	t->load = NICE_0_LOAD;
	cgroups_init_task(t);
	power_init_task(p, t);
	policy_init_task(settings(), p, t,
			 args->fork ? task_state(bpf_get_current_task_btf()) : NULL);
	return 0;
}

/* A cgroup without a ledger would have no limits, so past MAX_LEDGERS this refuses to make it. */
s32 BPF_STRUCT_OPS(classic_cgroup_init, struct cgroup *cgroup, struct scx_cgroup_init_args *args)
{
	return open_cgroup_ledger(cgroup);
}

void BPF_STRUCT_OPS(classic_cgroup_exit, struct cgroup *cgroup)
{
	close_ledger(cgroup->kn->id);
}

/* The loader watches this. */
u32 has_new_cpus SEC(".data");

/*
 * Without this the kernel would unload us at once, perhaps as it starts the next CPU. The loader
 * restarts us after the last one instead: see await_last_cpu().
 */
void BPF_STRUCT_OPS(classic_cpu_online, s32 cpu)
{
	WRITE_ONCE(has_new_cpus, true);
}

static s32 init_cpu(s32 id)
{
	const struct cpu_topology *topo = topology_of(id);
	struct cpu_state *cpu = cpu_state(id);
	struct rq *rq = cpu_runqueue(id);
	s32 err;

	if (!topo || !cpu || !rq)
		return -ENOENT;
	cpu->id = id;
	cpu->nohz_full = topo->nohz_full;
	cpu->pull_from = NO_CPU;
	power_init_cpu(cpu);
	if (!topo->online)
		return 0;
	cpu->rq_address = address_of(rq);
	peers_init_cpu(cpu, topo);
	err = create_mask(bpf_map_lookup_elem(&scratch_by_cpu, &id));
	err = err ?: seats_init_cpu(cpu, topo->rank);
	err = err ?: latency_init_cpu(cpu);
	err = err ?: slice_init_cpu(cpu);
	return err ?: policy_init_cpu(cpu);
}

s32 BPF_STRUCT_OPS_SLEEPABLE(classic_init)
{
	s32 id, err = topology_init() ?: policy_init();

	if (err)
		return err;
	calibrate_clock(scx_bpf_now());
	bpf_for(id, 0, nr_cpu_ids) {
		err = init_cpu(id);
		if (err)
			return err;
	}
	return 0;
}

void BPF_STRUCT_OPS(classic_exit, struct scx_exit_info *info)
{
	UEI_RECORD(uei, info);
}

static bool features_count_nothing(const struct cpu_state *cpu)
{
	return cgroups_count_nothing(cpu);
}

SEC("syscall")
int classic_audit(struct audit *result)
{
	audit(result, count_loaded_ledgers() + count_weighted_accounts());
	return 0;
}

/* The loader sets the name, the flags and the time-out, and drops what a kernel lacks. */
/* clang-format off */
SCX_OPS_DEFINE(classic_ops,
	       .select_cpu	= (void *)classic_select_cpu,
	       .enqueue		= (void *)classic_enqueue,
	       .dispatch	= (void *)classic_dispatch,
	       .running		= (void *)classic_running,
	       .stopping	= (void *)classic_stopping,
	       .disable		= (void *)classic_disable,
	       .tick		= (void *)classic_tick,
	       .yield		= (void *)classic_yield,
	       .cpu_release	= (void *)classic_cpu_release,
	       .cpu_online	= (void *)classic_cpu_online,
	       .init_task	= (void *)classic_init_task,
	       .cgroup_init	= (void *)classic_cgroup_init,
	       .cgroup_exit	= (void *)classic_cgroup_exit,
	       .init		= (void *)classic_init,
	       .exit		= (void *)classic_exit,
	       .name		= "classic");
/* clang-format on */
