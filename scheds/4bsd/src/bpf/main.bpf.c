// SPDX-License-Identifier: GPL-2.0-only
/*
 * 4BSD, the traditional BSD scheduler, as FreeBSD keeps it.
 *
 * A task's priority is its nice level plus its recent CPU usage. Usage decays once a second, the
 * more slowly the higher the load. The best priority runs, and equals take turns. So a hog sinks
 * until it meets the other hogs, and a task that mostly sleeps stays above them.
 *
 * 4bsd.h has the arithmetic, usage.h the load average and the decay, shards.h the queues.
 * docs/4bsd.md has a worked example and lists the deviations.
 */
#include "types.h"
#include "shards.h"

static s32 policy_init(void)
{
	return start_sampler();
}

static s32 policy_init_cpu(struct cpu_state *cpu)
{
	const struct cpu_topology *topo = topology_of(cpu->id);

	if (!topo)
		return -ENOENT;
	open_contest(cpu);
	reshard(settings(), cpu->id, 0);
	/* Any CPU may come to lead a shard. */
	return create_queue(SHARD_QUEUE(topo->rank)) ?: create_queue(CPU_QUEUE(cpu->id));
}

static void policy_init_task(const struct settings *cfg, struct task_struct *p,
			     struct task_state *t, struct task_state *parent)
{
	t->policy.dormancy = NEWBORN;
	if (!parent || is_real_time(bpf_get_current_task_btf()))
		return;
	t->policy.usage = parent->policy.usage;
	usage_charge(&t->policy.usage, READ_ONCE(parent->policy.bequest), usage_limit(cfg));
	t->policy.usage.carry_ns = 0;
	t->policy.inherited = t->policy.usage;
}

/* Fixed: new tasks share a bucket until their usage tells them apart, so their turns are short. */
static __always_inline u64 new_quantum(const struct event *ev, const struct task_struct *p,
				       const struct policy_task *task)
{
	u64 ticks = whole_ticks(ev->cfg->slice_ns);

	if (is_classic(ev->cfg))
		return ticks * STAT_TICK_NS;
	ticks = min(ticks, max(task->usage.estcpu / 8ULL, 2ULL));
	return jittered(as_cpu_time(ev->cfg, p, ticks * STAT_TICK_NS), scramble(ev->now));
}

static __always_inline bool earns_boost(const struct settings *cfg, const struct task_struct *p,
					const struct task_state *t)
{
	if (t->policy.dormancy != ASLEEP || p->policy == SCHED_BATCH || p->policy == SCHED_IDLE)
		return false;
	return cfg->sleep_boost == SLEEP_BOOST_ALL ||
	       (cfg->sleep_boost == SLEEP_BOOST_IO && t->sleep_kind != SLEEP_VOLUNTARY);
}

/*
 * Usage lasts for seconds, so a hog that has just started has less than an audio thread. Such a
 * thread is told by its sleep. Only a timer or a device counts, as tasks could pass the favour
 * round. A task without any usage has had no chance to show its sleeps, and is favoured for a tick.
 */
static __always_inline void favour_light_task(const struct event *ev, const struct task_struct *p,
					      struct task_state *t)
{
	struct policy_task *task = &t->policy;
	u64 turn_ns = time_delta(ev->now, t->stopped_at) / LIGHT_SLEEP_RATIO + task->thrift_ns;
	s32 levels = LIGHT_SLEEP_LEVELS;

	task->thrift_ns = min((u64)time_delta(turn_ns, task->burst_ns), MAX_THRIFT_NS);
	if (task->boost || p->policy == SCHED_BATCH || p->policy == SCHED_IDLE)
		return;
	if (turn_ns < max((u64)task->burst_ns, MIN_SLICE_NS) || task->dormancy != ASLEEP ||
	    t->woken_by != WOKEN_BY_INTERRUPT) {
		if (task->usage.estcpu)
			return;
		levels = UNPROVEN_LEVELS;
	}
	if (!task->usage.estcpu)
		turn_ns = STAT_TICK_NS;
	task->pri = task->boost = max(task->pri - levels, PRI_MIN_TIMESHARE);
	task->left_ns = min(task->left_ns, max(turn_ns, MSEC));
}

/* sched_wakeup(), in whichever hook first sees a sleeping or new task. */
static __noinline void wake(const struct event *ev, struct task_struct *p, struct task_state *t)
{
	struct policy_task *task = &t->policy;

	task->boost = 0;
	if (is_per_cpu_kthread(p)) {
		task->boost = PRI_KERNEL;
	} else if (earns_boost(ev->cfg, p, t)) {
		task->boost = PRI_DISK_WAIT;
		count(CTR_SLEEP_BOOSTS);
	}
	update_usage(ev, p, t, 0);
	task->left_ns = task->dormancy == NEWBORN ? STAT_TICK_NS : new_quantum(ev, p, task);
	if (!is_classic(ev->cfg))
		favour_light_task(ev, p, t);
	task->burst_ns = 0;
	task->dormancy = AWAKE;
}

/* Whether a wakee of @pri takes the CPU from a task of @other. */
static __always_inline bool outranks(const struct settings *cfg, u64 pri, u64 other)
{
	return is_classic(cfg) ? pri < other : bucket_of(pri) < bucket_of(other);
}

/* Classic: the shortest queue. Fixed: the worst task that @t would preempt, else its last CPU. */
static u64 cpu_cost(const struct event *ev, const struct task_state *t, s32 last)
{
	const struct cpu_state *cpu = ev->cpu;
	u64 leader = contest_leader(&cpu->policy.contest);

	if (is_classic(ev->cfg))
		return scx_bpf_dsq_nr_queued(CPU_QUEUE(cpu->id));
	if (cpu_is_lost(ev->rq))
		return 3 * NO_KEY;
	if (outranks(ev->cfg, t->policy.pri, leader) && !READ_ONCE(cpu->protected))
		return NO_KEY - bucket_of(leader);
	return 2 * NO_KEY + (t->policy.restricted ? cpu_load(cpu, ev->rq) : 0);
}

/* An idle CPU, or else the waker's: no other is ever preempted. forward_wakeup() */
static __always_inline s32 forward_wakeup(const struct event *ev, struct task_struct *p)
{
	s32 here = bpf_get_smp_processor_id(), idle;

	if (!ev->cfg->forward_wakeup || cpu_is_idle(here)) {
		claim_cpu(p, here);
		return here;
	}
	count(CTR_FORWARDS_REQUESTED);
	idle = claim_idle_cpu(p, here);
	if (idle < 0)
		return here;
	count(CTR_FORWARDS_DELIVERED);
	return idle;
}

static s32 policy_select_cpu(const struct event *ev, struct task_struct *p, struct task_state *t)
{
	s32 idle = NO_CPU;

	if (t->policy.dormancy != AWAKE)
		wake(ev, p, t);
	t->policy.restricted = is_restricted(p);
	if (!is_classic(ev->cfg))
		idle = claim_idle_cpu(p, ev->cpu->id);
	else if (!t->policy.restricted)
		return forward_wakeup(ev, p);
	return idle >= 0 ? idle : cheapest_cpu(ev, p, t);
}

static void policy_join(const struct event *ev, struct task_struct *p, struct task_state *t,
			enum arrival why)
{
	if (t->policy.dormancy != AWAKE)
		wake(ev, p, t);
	else if (why == ARRIVE_RESTORE)
		update_usage(ev, p, t, 0);
	if (begins_work(why) && is_niced(p) && niced_debt(ev) && !is_classic(ev->cfg))
		inherit_usage(ev, p, &t->policy);
}

/*
 * What a task's exit costs its parent. FreeBSD counts the inherited part again, so that a few
 * children of any length leave a shell or make with the worst priority there is.
 */
static __always_inline u64 legacy_ns(const struct event *ev, const struct policy_task *task)
{
	u64 ticks = task->usage.estcpu;

	if (!is_classic(ev->cfg))
		ticks = time_delta(ticks, decay(task->inherited.estcpu,
						seconds_behind(ev, &task->inherited), false));
	return ticks * STAT_TICK_NS + task->usage.carry_ns;
}

static void policy_leave(const struct event *ev, struct task_struct *p, struct task_state *t,
			 struct cpu_state *from, enum departure why)
{
	if (why == LEAVE_SLEEP)
		t->policy.dormancy = ASLEEP;
	if (why <= LEAVE_EXIT && is_niced(p) && niced_debt(ev))
		niced_usage(ev, as_usage(ev->cfg, p, t->policy.burst_ns));
}

/* The key of the running task. If its quantum is spent it gets a new one, and loses its place. */
static __noinline u64 requeue_key(const struct event *ev, struct task_struct *p,
				  struct task_state *t)
{
	struct contest *contest = &ev->cpu->policy.contest;
	struct policy_task *task = &t->policy;

	if (task->left_ns < MIN_SLICE_NS) {
		task->left_ns = new_quantum(ev, p, task);
		task->boost = 0;
		task->pri = priority_at(ev->cfg, p, task->usage.estcpu);
		contest->to_tail = true;
	}
	return fifo_key(bucket_of(task->pri), !contest->to_tail);
}

/* maybe_preempt(), maybe_resched() and kick_other_cpu() */
static __always_inline enum urgency urgency_of(const struct event *ev, u64 pri)
{
	struct contest *contest = &ev->cpu->policy.contest;

	if (!ev->cpu->busy)
		return cpu_is_vacant(ev) ? RUN_NOW : WAIT;
	if (!outranks(ev->cfg, pri, contest->running))
		return WAIT;
	contest->to_tail |= pri > PRI_KERNEL;
	if (pri >= contest->challenger || (is_classic(ev->cfg) && pri >= PRI_MIN_TIMESHARE))
		return RESCHEDULE;
	return RUN_NOW;
}

static void policy_enqueue(const struct event *ev, struct task_struct *p, struct task_state *t,
			   enum arrival why, struct placement *place)
{
	bool restricted = is_restricted(p);

	follow_settings(ev);
	ev->cpu->policy.has_own |= restricted;
	place->queue = restricted ? CPU_QUEUE(ev->cpu->id) : shard_queue(ev->cpu);
	if (why == ARRIVE_REQUEUE) {
		place->key = requeue_key(ev, p, t);
		return;
	}
	place->key = fifo_key(bucket_of(t->policy.pri), false);
	place->urgency = urgency_of(ev, t->policy.pri);
	place->stay = is_classic(ev->cfg) && !ev->cfg->forward_wakeup;
	challenge(ev->cpu, t->policy.pri);
}

static enum pick policy_dispatch(const struct event *ev, struct task_struct *prev,
				 struct task_state *t)
{
	struct candidate best = {{.key = NO_KEY, .queued_at = ev->now}, RUNNING_TASK};
	struct policy_cpu *rq = &ev->cpu->policy;
	bool expired = t && slice_is_over(ev);

	rq->contest.challenger = NO_KEY;
	follow_settings(ev);
	/* Each waiter is counted on some CPU, and on a small machine all of those are in sight. */
	if (nr_online_cpus <= NR_PEERS && !ev->rq->scx.nr_running && !work_in_sight(ev->cpu->id))
		return PICK_NOTHING;
	if (expired)
		t->policy.left_ns = 0;
	if (t)
		best.offer.key = requeue_key(ev, prev, t);
	if (unlikely(rq->resharded_at) && take_leftover(ev))
		return PICK_TAKEN;
	if (unlikely(rq->sorted_second != ev->now / SEC_NS))
		sort_queues(ev);

	if (take_best(ev, &best, expired))
		return PICK_TAKEN;
	if (t)
		return PICK_NOTHING;
	/* There was nothing to compare, or another CPU was quicker to the best task. */
	if (take_first(ev->cpu, shard_queue(ev->cpu)) ||
	    (rq->has_own && take_first(ev->cpu, CPU_QUEUE(ev->cpu->id))))
		return PICK_TAKEN;
	return work_in_sight(ev->cpu->id) && idle_pull(ev->cpu->id) ? PICK_TAKEN : PICK_NOTHING;
}

static u64 policy_start(const struct event *ev, struct task_struct *p, struct task_state *t,
			bool kept)
{
	struct policy_task *task = &t->policy;
	struct cpu_state *cpu = ev->cpu;
	bool outranked = outranks(ev->cfg, cpu->policy.contest.challenger, task->pri);

	/* A sleep priority gets a task onto the CPU, and ends there. */
	if (task->boost == PRI_DISK_WAIT) {
		task->boost = 0;
		update_usage(ev, p, t, 0);
	}
	close_contest(cpu, task->pri, outranked);
	cpu->contended = cpu->policy.shard.size > 1 && scx_bpf_dsq_nr_queued(shard_queue(cpu)) > 0;
	return task->left_ns;
}

static void policy_charge(const struct event *ev, struct task_struct *p, struct task_state *t,
			  u64 ns)
{
	t->policy.left_ns = time_delta(t->policy.left_ns, ns);
	t->policy.burst_ns = min(t->policy.burst_ns + ns, SEC_NS);
	update_usage(ev, p, t, ns);
	ev->cpu->policy.contest.running = t->policy.pri;
	count_runtime(policy_class(p, t), ns);
}

static void policy_stop(const struct event *ev, struct task_struct *p, struct task_state *t,
			bool runnable)
{
	ev->cpu->policy.contest.running = NO_KEY;
	if (owes_bequest(p, t))
		bequeath(p, t, as_cpu_time(ev->cfg, p, legacy_ns(ev, &t->policy)));
}

/* Fixed: a better task that was displaced, or has spent a short turn, does not wait out a quantum.
 */
static bool policy_tick(const struct event *ev, struct task_struct *p, struct task_state *t)
{
	return !is_classic(ev->cfg) &&
	       fifo_of(first_key(shard_queue(ev->cpu))) < bucket_of(t->policy.pri);
}

static bool policy_yield(const struct event *ev, struct task_struct *p, struct task_state *t,
			 struct task_struct *to)
{
	if (to)
		return false;
	ev->cpu->policy.contest.to_tail = true;
	return true;
}

static enum task_class policy_class(const struct task_struct *p, const struct task_state *t)
{
	return class_of(p, !bucket_of(t->policy.usage.estcpu / settings()->estcpu_weight));
}

#include "ops.h"
