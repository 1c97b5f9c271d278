/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The sched_ext callbacks of every policy. They turn the kernel's events into the hooks of
 * policy.h, and add what no policy should write: quotas, the guard, timers and statistics.
 *
 * There is no runnable callback: every wake-up passes through enqueue, which saves a call.
 */
#pragma once

#include "cpufreq.h"
#include "guard.h"
#include "misfit.h"
#include "mixed_queue.h"
#include "nohz.h"
#include "quota.h"
#ifdef POLICY_GROUP_WEIGHTS
#include "group_weights.h"
#else
#define fold_group_changes(cpu)
#define forget_group_weight(id)
#define count_loaded_groups() 0
#endif
#include "audit.h"

char _license[] SEC("license") = "GPL";

UEI_DEFINE(uei);

/* Open the event of a callback about @p. That may execute on any CPU, so ask the task. */
static __always_inline struct task_state *open_task_event(struct event *ev, struct task_struct *p)
{
	struct task_state *t = task_state(p);

	if (likely(open_locked_event(ev, task_cpu(p)) && t))
		return t;
	count(CTR_FALLBACK_NO_STATE);
	return NULL;
}

s32 BPF_STRUCT_OPS(classic_select_cpu, struct task_struct *p, s32 prev_cpu, u64 wake_flags)
{
	struct task_state *t = task_state(p);
	struct event ev;
	s32 cpu;

	if (!t || !open_unlocked_event(&ev, prev_cpu))
		return prev_cpu;
	t->wake_flags = wake_flags;
	cpu = policy_select_cpu(&ev, p, t);
	if (likely(cpu >= 0 && cpu < nr_cpu_ids))
		return cpu;
	count(CTR_FALLBACK_AFFINITY);
	return prev_cpu;
}

void BPF_STRUCT_OPS(classic_enqueue, struct task_struct *p, u64 flags)
{
	bool waking = flags & SCX_ENQ_WAKEUP;
	struct placement place = {};
	enum arrival why;
	struct event ev;
	struct task_state *t = open_task_event(&ev, p);

	if (!t) {
		scx_bpf_dsq_insert(p, SCX_DSQ_LOCAL, MSEC, 0);
		if (flags & SCX_ENQ_LAST)
			scx_bpf_kick_cpu(task_cpu(p), 0);
		return;
	}
	if (is_nohz_full(ev.cpu) && ev.cpu->stepped_aside && flags & SCX_ENQ_LAST) {
		scx_bpf_dsq_insert(p, SCX_DSQ_LOCAL, MIN_SLICE_NS, 0);
		scx_bpf_kick_cpu(ev.cpu->id, 0);
		return;
	}
	t->queued_at = t->queued_at ?: ev.now;
	t->handed = false;
	t->cut_short = false;
	unpark_count(t);
	if (throttle(&ev, p, t, waking)) {
		park(&ev, p, t);
		return;
	}

	why = settle(&ev, p, t, waking);
	policy_enqueue(&ev, p, t, why, &place);
	t->wake_flags = 0;

	/* Attribute changes send a task to the back of the guard's list, as often as they like. */
	if (unlikely(why == ARRIVE_RESTORE) && ev.now - t->queued_at > URGENT_WAIT_NS) {
		t->rescued = true;
		scx_bpf_dsq_insert(p, SCX_DSQ_LOCAL, MIN_SLICE_NS, 0);
		return;
	}
	place_task(&ev, p, t, why, &place);
	if (unlikely(is_vital(p)))
		note_vital(ev.cpu->id, p->pid, is_kthread(p));

	/* The task that the dispatch took was snatched away, and the CPU is about to idle. */
	if (unlikely(flags & SCX_ENQ_LAST) && !ev.cpu->resting)
		scx_bpf_kick_cpu(ev.cpu->id, 0);
}

/* Let @p, the running task, run for @ns. */
static __always_inline void run_for(const struct event *ev, struct task_struct *p,
				    struct task_state *t, u64 ns)
{
	struct cpu_state *cpu = ev->cpu;

	cpu->stop_cause = STOP_EXPIRED;
	cpu->brief = false;
	cpu->in_grace = t->grace_ns;
	start_slice(ev, p, unlikely(t->grace_ns) ? min(ns, GRACE_SLICE_NS) : ns);
	adapt_slice_to_nohz(ev, p);
	if (unlikely(t->grace_ns))
		set_alarm(ev, cpu->slice_end);
	if (unlikely(cpu->release_at))
		set_alarm(ev, cpu->release_at);
}

static __always_inline void go_idle(const struct event *ev)
{
	struct cpu_state *cpu = ev->cpu;

	WRITE_ONCE(cpu->alarm_at, 0);
	fold_group_changes(cpu->id);
	if (likely(!ev->rq->scx.nr_running))
		return;
	/* An idle CPU has no tick, and the guard must go on looking after what waits here. */
	set_alarm(ev, ev->now + GUARD_PERIOD_NS);
	if (cpu->release_at)
		set_alarm(ev, cpu->release_at);
}

void BPF_STRUCT_OPS(classic_dispatch, s32 id, struct task_struct *prev)
{
	struct task_state *t = NULL;
	struct event ev;
	struct cpu_state *cpu;
	enum pick pick;

	if (!open_locked_event(&ev, id))
		return;
	cpu = ev.cpu;
	if (any_nohz_full)
		cpu->stepped_aside = false;
	if (prev && cpu->busy)
		t = task_state(prev);
	if (t) {
		charge(&ev, prev, t);
		if (unlikely(cpu->protected)) {
			if (time_before(ev.now + MIN_SLICE_NS, cpu->slice_end) &&
			    cpu->stop_cause != STOP_YIELDED) {
				run_for(&ev, prev, t, cpu->slice_end - ev.now);
				return;
			}
			cpu->protected = false;
		}
		if (throttle(&ev, prev, t, false))
			t = NULL;
	}

	if (unlikely(cpu->release_at) && !time_before(ev.now + TIMER_SLACK_NS, cpu->release_at))
		release_parked(id);
	if (unlikely(guard_is_due(&ev)) && guard_dispatch(id))
		return;

	pick = policy_dispatch(&ev, t ? prev : NULL, t);
	cpu->pull_from = NO_CPU;
	cpu->resting = pick == PICK_IDLE;
	if (pick == PICK_TAKEN)
		return;
	/* A failed pull drops the lock, so make sure that the task is still ours. */
	if (pick == PICK_IDLE || !t || !cpu->busy) {
		go_idle(&ev);
	} else if (must_step_aside(&ev, prev)) {
		cpu->stepped_aside = true;
	} else if (give_up_misfit(&ev, prev)) {
		cpu->resting = true;
		cpu->brief = true;
		go_idle(&ev);
		set_alarm(&ev, ev.now + MISFIT_PATIENCE_NS);
	} else {
		t->rescued = false;
		run_for(&ev, prev, t, policy_start(&ev, prev, t, true));
	}
}

static __always_inline void count_migration(s32 from, s32 to)
{
	switch (cpu_distance(from, to)) {
	case DISTANCE_SMT:
		return count(CTR_MIGRATIONS_SMT);
	case DISTANCE_LLC:
		return count(CTR_MIGRATIONS_LLC);
	case DISTANCE_NODE:
		return count(CTR_MIGRATIONS_NODE);
	default:
		return count(CTR_MIGRATIONS_REMOTE);
	}
}

void BPF_STRUCT_OPS(classic_running, struct task_struct *p)
{
	struct event ev;
	struct task_state *t = open_task_event(&ev, p);
	struct cpu_state *cpu;
	u64 slice;

	if (!t)
		return;
	cpu = ev.cpu;
	if (unlikely(t->cpu != cpu->id)) {
		unpark_count(t);
		if (settle(&ev, p, t, false) == ARRIVE_MIGRATION)
			count(CTR_STEALS);
	}
	if (t->last_cpu != cpu->id && t->last_cpu != NO_CPU)
		count_migration(t->last_cpu, cpu->id);
	t->last_cpu = cpu->id;
	if (unlikely(ev.cfg->histograms) && t->queued_at)
		record_wait(policy_class(p, t), time_delta(ev.now, t->queued_at));
	t->queued_at = 0;

	t->running = true;
	cpu->busy = true;
	cpu->resting = false;
	cpu->changed_at = ev.now;
	cpu->charged_at = ev.rq->clock_task;
	cpu->run_ns = 0;
	update_utilisation(&ev);

	slice = policy_start(&ev, p, t, false);
	if (unlikely(t->rescued))
		slice = start_rescue(&ev, p, t->grace_ns ? GRACE_SLICE_NS : RESCUE_TURN_NS);
	run_for(&ev, p, t, slice);
	finish_handoff(&ev, t);
	/*
	 * The kernel takes a task off its CPU and puts it back to change an attribute, and also as
	 * it preempts one that has migration disabled. A new slice would cancel that preemption.
	 */
	if (unlikely(t->cut_short)) {
		t->cut_short = false;
		cpu->stop_cause = STOP_PREEMPTED;
		scx_bpf_task_set_slice(p, 0);
	}
}

static __always_inline void count_switch(enum stop_cause cause)
{
	switch (cause) {
	case STOP_EXPIRED:
		return count(CTR_SWITCHES_EXPIRED);
	case STOP_PREEMPTED:
		return count(CTR_SWITCHES_PREEMPTED);
	case STOP_YIELDED:
		return count(CTR_SWITCHES_YIELDED);
	case STOP_DISPLACED:
		return count(CTR_SWITCHES_DISPLACED);
	}
}

static __always_inline void stop(const struct event *ev, struct task_struct *p,
				 struct task_state *t, bool runnable)
{
	struct cpu_state *cpu = ev->cpu;

	charge(ev, p, t);
	if (unlikely(ev->cfg->histograms))
		record_run(policy_class(p, t), cpu->run_ns);
	policy_stop(ev, p, t, runnable);
	score_handoff(ev, runnable);
	t->stopped_at = ev->now;
	t->running = false;
	t->rescued = false;
	cpu->busy = false;
	cpu->protected = false;
	cpu->in_grace = false;
	cpu->changed_at = ev->now;
}

void BPF_STRUCT_OPS(classic_stopping, struct task_struct *p, bool runnable)
{
	struct task_state *t;
	struct event ev;

	/* Otherwise quiescent follows at once, and has to look the task up anyway. */
	t = runnable ? open_task_event(&ev, p) : NULL;
	if (!t)
		return;
	if (unlikely(cpu_is_lost(ev.rq))) {
		/* With slice left it would wait in the local queue, where no CPU can take it. */
		scx_bpf_task_set_slice(p, 0);
		ev.cpu->stop_cause = STOP_DISPLACED;
		/* Kernels that cannot do this here do it in cpu_release. */
		if (ev.rq->scx.local_dsq.nr)
			scx_bpf_reenqueue_local_from_anywhere();
	}
	count_switch(ev.cpu->stop_cause);
	stop(&ev, p, t, true);
}

static __always_inline enum sleep_kind sleep_kind_of(const struct task_struct *task)
{
	u32 kind = task->__state & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD | TASK_FROZEN);

	if (BPF_CORE_READ_BITFIELD(task, in_iowait))
		return SLEEP_IO;
	return kind == TASK_UNINTERRUPTIBLE ? SLEEP_LOCK : SLEEP_VOLUNTARY;
}

void BPF_STRUCT_OPS(classic_quiescent, struct task_struct *p, u64 flags)
{
	enum departure why = LEAVE_CHANGE;
	struct event ev;
	struct task_state *t = open_task_event(&ev, p);

	if (!t)
		return;
	t->cut_short = !(flags & SCX_DEQ_SLEEP) && t->running && !p->scx.slice;
	if (t->running)
		stop(&ev, p, t, false);
	if (flags & SCX_DEQ_SLEEP) {
		why = p->__state == TASK_DEAD ? LEAVE_EXIT : LEAVE_SLEEP;
		t->sleep_kind = sleep_kind_of(p);
		t->throttled = false;
		count(CTR_SWITCHES_BLOCKED);
	}
	unpark_count(t);
	close_bill(&ev, p, t, why);
	depart(&ev, p, t, why);
}

void BPF_STRUCT_OPS(classic_tick, struct task_struct *p)
{
	struct event ev;
	struct task_state *t = open_task_event(&ev, p);
	bool dispatch;

	if (!t || t->cpu != ev.cpu->id)
		return;
	charge(&ev, p, t);
	update_utilisation(&ev);
	fold_group_changes(ev.cpu->id);

	dispatch = policy_tick(&ev, p, t);
	dispatch |= out_of_quota(&ev, p, t);
	dispatch |= guard_tick(&ev);
	dispatch |= handoff_is_overdue(&ev);
	/* The backstop for a lost timer, and for a slice that was shortened without one. */
	dispatch |= !time_before(ev.now, ev.cpu->slice_end);
	dispatch |= ev.cpu->release_at && !time_before(ev.now, ev.cpu->release_at);
	/* Another CPU ticks for a stopped one, once a second. */
	if (needs_no_tick(&ev, p) && p->scx.slice == SCX_SLICE_INF)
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
	t->parked_on = NO_CPU;
	t->forked = args->fork;
	policy_init_task(settings(), p, t,
			 args->fork ? task_state(bpf_get_current_task_btf()) : NULL);
	return 0;
}

void BPF_STRUCT_OPS(classic_cgroup_exit, struct cgroup *cgroup)
{
	u64 id = cgroup->kn->id;

	bpf_map_delete_elem(&quotas, &id);
	forget_group_weight(id);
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
	cpu->perf_hint = FULL_SPEED;
	cpu->sampled_at = unlocked_now();
	if (!topo->online)
		return 0;
	cpu->rq_address = address_of(rq);
	err = create_mask(bpf_map_lookup_elem(&scratch_by_cpu, &id));
	err = err ?: create_queue(PARKED_QUEUE(cpu->id));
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

/* The loader sets the name, the flags and the time-out, and drops what a kernel lacks. */
/* clang-format off */
SCX_OPS_DEFINE(classic_ops,
	       .select_cpu	= (void *)classic_select_cpu,
	       .enqueue		= (void *)classic_enqueue,
	       .dispatch	= (void *)classic_dispatch,
	       .running		= (void *)classic_running,
	       .stopping	= (void *)classic_stopping,
	       .quiescent	= (void *)classic_quiescent,
	       .tick		= (void *)classic_tick,
	       .yield		= (void *)classic_yield,
	       .cpu_release	= (void *)classic_cpu_release,
	       .cpu_online	= (void *)classic_cpu_online,
	       .init_task	= (void *)classic_init_task,
	       .cgroup_exit	= (void *)classic_cgroup_exit,
	       .init		= (void *)classic_init,
	       .exit		= (void *)classic_exit,
	       .name		= "classic");
/* clang-format on */
