// SPDX-License-Identifier: GPL-2.0-only
/*
 * FDL: the Fair Deadline scheduling class, after Xi Wang's proposal of 2023.
 *
 * A workload is a bucket that fills steadily and is drained by CPU time, and the scheduler keeps
 * every bucket from overflowing. A cgroup says how long its empty bucket takes to fill, how soon
 * it wants a CPU after a wake-up, and how much bandwidth it is guaranteed. On each CPU the bucket
 * that would overflow first runs, until another is nearly due. All other tasks form one more
 * bucket, the fair container, which is why they cannot starve.
 *
 * fdl.h has the arithmetic, entities.h the shares and the order on one CPU, tasks.h the turns
 * inside a bucket, control.h the hierarchy and the bandwidth loop, and placement.h and balance.h
 * the choice of CPU. docs/fdl.md has a worked example and lists the deviations.
 */
#include "types.h"
#include "balance.h"
#include "control.h"
#include "tasks.h"

static s32 policy_init(void)
{
	return start_control_loop();
}

static s32 policy_init_cpu(struct cpu_state *cpu)
{
	u32 lane;

	bpf_for(lane, 0, settings()->buckets_per_cpu + 1) {
		s32 err = create_queue(LANE_QUEUE(cpu->id, lane));

		if (err)
			return err;
		entity_in(cpu, lane)->lane = lane;
		entity_in(cpu, lane)->share = USABLE;
	}
	return 0;
}

static void policy_init_task(const struct settings *cfg, struct task_struct *p,
			     struct task_state *t, struct task_state *parent)
{
	t->policy.load = parent ? parent->policy.load : NICE_0_LOAD;
	t->policy.home = NO_CPU;
}

/* A guarantee outranks cpu.weight. */
static __always_inline u32 policy_realm(struct task_struct *p, struct task_state *t)
{
	const struct bucket_state *bucket;

	follow_cgroup(p, &t->policy);
	bucket = t->policy.slot ? bucket_at(t->policy.slot) : NULL;
	return bucket && READ_ONCE(bucket->weight) ? REALM(t->policy.slot, t->policy.level) : 0;
}

static bool policy_has_promised(const struct task_state *t)
{
	return t->policy.lane != FAIR_LANE;
}

/* Until another entity is nearly due, so that deadlines and guarantees hold. */
static u64 policy_time_to_spare(const struct event *ev, const struct task_state *t)
{
	const struct entity *rival =
		ev->cpu->policy.nr_active ? rival_of(ev->cpu, t->policy.lane) : NULL;

	return rival ? time_delta(rival->deadline, deadline_clock(ev)) * USABLE / UNIT : SEC_NS;
}

static void policy_join(const struct event *ev, struct task_struct *p, struct task_state *t,
			enum arrival why)
{
	/* The running entity's deadline and virtual time must include what it has used so far. */
	charge_current(ev);
	follow_cgroup(p, &t->policy);
	attach(ev, p, t, why == ARRIVE_WAKEUP);
	if (begins_work(why) && is_niced(p))
		pay_niced_debt(ev, &t->policy);
}

static void policy_leave(const struct event *ev, struct task_struct *p, struct task_state *t,
			 struct cpu_state *from, enum departure why)
{
	detach(from, &t->policy);
	if (why == LEAVE_MIGRATION)
		return;
	from->policy.stale = true;
	t->policy.waiting_since = 0;
}

static void policy_charge(const struct event *ev, struct task_struct *p, struct task_state *t,
			  u64 ns)
{
	struct entity *entity = entity_in(ev->cpu, t->policy.lane);

	advance(entity, &t->policy, ns);
	entity->deadline =
		drain(entity->deadline, deadline_clock(ev), ns, entity->share, entity->fill_ns);
	entity->unfolded.run_ns += ns;
	ev->cpu->policy.stale = true;
}

/* How long @running may go on: until @rival is nearly due, and for a bucketful at most. */
static __always_inline u64 time_before_rival(const struct event *ev, const struct entity *running,
					     const struct entity *rival)
{
	u64 rival_due_in = time_delta(rival->deadline, deadline_clock(ev));
	u64 longest = longest_run(rival_due_in, running->share, running->fill_ns);

	return clamp(longest, ev->cfg->min_slice_ns,
		     run_length(rival_due_in, ev->cfg->min_slice_ns));
}

/*
 * Timers, I/O and RCU wait for per-CPU kernel threads, so those go first, as long as they are
 * within their share and no bucket is about to overflow.
 */
static __always_inline bool jumps_queue(const struct event *ev, const struct task_struct *p,
					const struct task_state *t, const struct entity *entity)
{
	return is_per_cpu_kthread(p) && has_time_to_spare(ev) &&
	       time_before(t->policy.vtime, entity->vtime + ev->cfg->slice_ns);
}

/* What the arrival of @p, in @entity, means for @curr. */
static __always_inline enum urgency arrive(const struct event *ev, struct task_struct *p,
					   struct task_state *t, struct entity *entity,
					   struct task_state *curr)
{
	const struct entity *running = entity_in(ev->cpu, curr->policy.lane);

	if (jumps_queue(ev, p, t, entity))
		return RUN_NOW;
	if (t->policy.lane == curr->policy.lane) {
		if (!preempts_peer(ev, p, t, curr))
			return WAIT;
		curr->policy.turn_ns = 0;
	} else if (entity->nr_tasks > 1) {
		return WAIT;
	} else if (!time_before(entity->deadline, running->deadline)) {
		shorten_slice(ev, time_before_rival(ev, running, entity));
		return WAIT;
	} else {
		count(CTR_DEADLINE_PREEMPTIONS);
	}
	return most_urgent(ev->cpu) == entity ? RUN_NOW : RESCHEDULE;
}

/* Inline, or it may return with @place in r0, which the verifier takes for a leak. */
static __always_inline void policy_enqueue(const struct event *ev, struct task_struct *p,
					   struct task_state *t, enum arrival why,
					   struct placement *place)
{
	struct policy_task *task = &t->policy;
	struct entity *entity = entity_in(ev->cpu, task->lane);
	struct task_state *curr;

	/* One that is being fed finds more messages if it goes behind those that wait already. */
	if (why == ARRIVE_WAKEUP && entity->nr_tasks > 2 &&
	    time_before(task->vtime, entity->vtime) && is_batched(ev, p, t))
		task->vtime = entity->vtime;
	place->queue = LANE_QUEUE(ev->cpu->id, task->lane);
	place->key = queue_key(ev, entity, task);
	if (task->lane && !task->waiting_since)
		task->waiting_since = ev->now;
	if (why == ARRIVE_REQUEUE)
		return;

	curr = charge_current(ev);
	if (ev->cpu->policy.nr_active) {
		survey(ev);
		publish_slack(ev->cpu);
	}
	if (curr)
		place->urgency = arrive(ev, p, t, entity, curr);
	else if (cpu_is_vacant(ev))
		place->urgency = RUN_NOW;
}

/* Whether the running task is to make way for another of its entity. */
static __always_inline bool turn_is_over(const struct event *ev, const struct policy_task *task,
					 const struct entity *entity)
{
	return !task->turn_ns && entity->nr_tasks > 1 && peek_lane(ev->cpu->id, task->lane) &&
	       !time_before(task->vtime, entity->next_vtime);
}

static enum pick policy_dispatch(const struct event *ev, struct task_struct *prev,
				 struct task_state *t)
{
	struct cpu_state *cpu = ev->cpu;
	const struct entity *first;

	if (t)
		follow_bucket(ev, prev, t);
	survey(ev);
	first = most_urgent(cpu);
	if (first && nr_online_cpus > 1 && !time_before(ev->now, cpu->policy.balance.due_at) &&
	    has_time_to_spare(ev) && busy_balance(cpu->id, ev->now))
		return PICK_TAKEN;

	if (t) {
		const struct entity *own = entity_in(cpu, t->policy.lane);

		if (first && time_before(first->deadline, own->deadline) &&
		    take_first(ev->cpu, LANE_QUEUE(cpu->id, first->lane)))
			return PICK_TAKEN;
		if (turn_is_over(ev, &t->policy, own) &&
		    take_first(ev->cpu, LANE_QUEUE(cpu->id, own->lane)))
			return PICK_TAKEN;
		return PICK_NOTHING;
	}

	/* An entity's last task may be held, or on its way to another CPU. */
	if (first &&
	    (take_first(ev->cpu, LANE_QUEUE(cpu->id, first->lane)) || take_any(cpu->id, cpu->id)))
		return PICK_TAKEN;
	publish_slack(cpu);
	return work_in_sight(cpu->id) && idle_pull(cpu->id) ? PICK_TAKEN : PICK_NOTHING;
}

static u64 policy_start(const struct event *ev, struct task_struct *p, struct task_state *t,
			bool kept)
{
	struct policy_task *task = &t->policy;
	struct cpu_state *cpu = ev->cpu;
	const struct entity *entity = entity_in(cpu, task->lane), *rival;

	if (task->waiting_since && task->lane)
		note_wait(cpu->id, task->lane, ev->now, time_delta(ev->now, task->waiting_since));
	task->waiting_since = 0;
	/* The guard sets the length of a rescue, and no turn follows it. */
	if (unlikely(cpu->protected))
		task->turn_ns = 0;
	else if (!task->turn_ns)
		task->turn_ns = turn_length(ev->cfg->slice_ns, entity->nr_tasks);
	if (entity->nr_tasks > 1 && !kept)
		peek_lane(cpu->id, task->lane);

	cpu->policy.running = task->lane;
	cpu->policy.running_idle = is_idle_class(p, t);
	if (cpu->policy.stale)
		survey(ev);
	publish_slack(cpu);
	rival = rival_of(cpu, task->lane);
	return rival ? min((u64)task->turn_ns, time_before_rival(ev, entity, rival))
		     : task->turn_ns;
}

static void policy_stop(const struct event *ev, struct task_struct *p, struct task_state *t,
			bool runnable)
{
	if (runnable)
		follow_load(ev, t);
	ev->cpu->policy.running = FAIR_LANE;
	ev->cpu->policy.running_idle = false;
}

static bool policy_tick(const struct event *ev, struct task_struct *p, struct task_state *t)
{
	follow_load(ev, t);
	if (ev->cpu->policy.nr_active)
		fold_active_entities(ev->cpu->id, ev->now);
	return false;
}

/* The task gives up its turn and goes behind the next of its entity. Deadlines are unaffected. */
static bool policy_yield(const struct event *ev, struct task_struct *p, struct task_state *t,
			 struct task_struct *to)
{
	struct policy_task *task = &t->policy;
	const struct entity *entity = entity_in(ev->cpu, task->lane);

	if (to || entity->nr_tasks < 2)
		return false;
	task->turn_ns = 0;
	if (time_before(task->vtime, entity->next_vtime))
		task->vtime += min(entity->next_vtime - task->vtime,
				   to_virtual(ev->cfg->slice_ns, task->load));
	return true;
}

static enum task_class policy_class(const struct task_struct *p, const struct task_state *t)
{
	if (t->policy.slot)
		return CLASS_BUCKET;
	return is_idle_class(p, t) ? CLASS_IDLE : CLASS_FAIR;
}

static bool policy_counts_nothing(struct cpu_state *cpu)
{
	u32 lane;

	bpf_for(lane, 0, NR_LANES) {
		if (entity_in(cpu, lane)->nr_tasks || entity_in(cpu, lane)->load)
			return false;
	}
	return true;
}

#include "ops.h"
