/* SPDX-License-Identifier: GPL-2.0-only */
/* The tasks inside one entity, which take turns in the order of their virtual times. */
#pragma once

#include "entities.h"

/* How far behind the running task a wakee must be to preempt it, in the wakee's own time. */
#define WAKEUP_GRANULARITY_NS MSEC

/* A lead of more than two turns comes from rescues or a change of weight, and is forgiven. */
static __always_inline s64 max_lead(const struct event *ev, const struct policy_task *task)
{
	return to_virtual(2 * max(ev->cfg->slice_ns, tick_ns), task->load);
}

/* Count @p in its bucket's entity on ev->cpu. It keeps its distance from the others, up to a turn.
 */
static __noinline void attach(const struct event *ev, struct task_struct *p, struct task_state *t,
			      bool waking)
{
	struct policy_task *task = &t->policy;
	struct cpu_state *cpu = ev->cpu, *home = cpu_state(task->home);
	s64 lead = home ? task->vtime - READ_ONCE(entity_in(home, task->lane)->vtime) : 0;
	struct entity *entity;
	u64 load, credit;
	u32 others;

	task->home = cpu->id;
	task->lane = task->slot ? lane_for(cpu->id, task->slot, ev->now) : FAIR_LANE;
	task->load = t->load;
	entity = entity_in(cpu, task->lane);
	load = __sync_fetch_and_add(&entity->load, task->load) + task->load;
	others = __sync_fetch_and_add(&entity->nr_tasks, 1);
	if (!others)
		activate(ev, entity, waking);
	cpu->policy.stale = true;

	/* A turn of a light task is a long virtual time, and would put it before every other. */
	credit = to_virtual(ev->cfg->slice_ns, max(task->load, load / (others + 1)));
	if (is_idle_class(p, t))
		credit = 0;
	task->vtime = entity->vtime + clamp(lead, -(s64)credit, max_lead(ev, task));
}

/* @task, which is niced, has just been attached. */
static __always_inline void pay_niced_debt(const struct event *ev, struct policy_task *task)
{
	u64 lead = to_virtual(niced_debt(ev), task->load);
	u64 vtime = entity_in(ev->cpu, task->lane)->vtime + lead;

	if (lead && time_before(task->vtime, vtime))
		task->vtime = vtime;
}

/* @from need not be locked. The lane may be lent again once its count is 0, so that goes last. */
static __always_inline void detach(struct cpu_state *from, struct policy_task *task)
{
	struct entity *entity = entity_in(from, task->lane);

	__sync_fetch_and_sub(&entity->load, task->load);
	__sync_fetch_and_sub(&entity->nr_tasks, 1);
	task->turn_ns = 0;
}

/* Move the running task if its bucket has changed, or if it found no lane before. */
static __always_inline void follow_bucket(const struct event *ev, struct task_struct *p,
					  struct task_state *t)
{
	struct policy_task *task = &t->policy;

	follow_cgroup(p, task);
	if (likely(entity_in(ev->cpu, task->lane)->slot == task->slot))
		return;
	detach(ev->cpu, task);
	attach(ev, p, t, false);
	ev->cpu->policy.running = task->lane;
}

/* Give the running task its present load. */
static __always_inline void follow_load(const struct event *ev, struct task_state *t)
{
	struct policy_task *task = &t->policy;

	if (t->load == task->load)
		return;
	__sync_fetch_and_add(&entity_in(ev->cpu, task->lane)->load, t->load - task->load);
	task->load = t->load;
}

/* The running task, of @entity, has used @ns. */
static __always_inline void advance(struct entity *entity, struct policy_task *task, u64 ns)
{
	u64 least;

	task->turn_ns = time_delta(task->turn_ns, ns + MIN_SLICE_NS) ? task->turn_ns - ns : 0;
	task->vtime += to_virtual(ns, task->load);
	least = task->vtime;
	if (entity->nr_tasks > 1 && time_before(entity->next_vtime, least))
		least = entity->next_vtime;
	if (time_before(entity->vtime, least))
		WRITE_ONCE(entity->vtime, least);
}

/* Where @task, of @entity, waits. One that a deadline cut off is the next to run. */
static __always_inline u64 queue_key(const struct event *ev, struct entity *entity,
				     struct policy_task *task)
{
	u32 running = ev->cpu->busy && ev->cpu->policy.running == task->lane;
	bool first = entity->nr_tasks <= 1 + running;
	u64 key;

	if (time_before(entity->vtime + max_lead(ev, task), task->vtime))
		task->vtime = entity->vtime + max_lead(ev, task);
	key = task->vtime;
	if (!first && task->turn_ns && !time_before(key, entity->next_vtime))
		key = entity->next_vtime - 1;
	if (first || time_before(key, entity->next_vtime))
		entity->next_vtime = key;
	return key;
}

/* Read the key of the first waiter in @lane of CPU @id. Returns whether there is one. */
__noinline int peek_lane(s32 id, u32 lane)
{
	struct task_struct *first = first_queued(LANE_QUEUE(id, lane));
	struct cpu_state *cpu = cpu_state(id);

	if (!first || !cpu)
		return false;
	entity_in(cpu, lane)->next_vtime = queued_key(first);
	return true;
}

/* Whether @p, which has just arrived, is to take over from @curr, of the same entity. */
static __always_inline bool preempts_peer(const struct event *ev, const struct task_struct *p,
					  const struct task_state *t, const struct task_state *curr)
{
	if (!ev->cfg->wakeup_preempt)
		return false;
	if (ev->cpu->policy.running_idle != is_idle_class(p, t))
		return ev->cpu->policy.running_idle;
	if (p->policy == SCHED_BATCH || p->policy == SCHED_IDLE)
		return false;
	return time_before(t->policy.vtime + to_virtual(WAKEUP_GRANULARITY_NS, t->policy.load),
			   curr->policy.vtime);
}
