/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * One CPU's entities: which are active, what share each has, and whose deadline comes first.
 *
 * A CPU that pulls a task takes it out of its old entity's two atomic sums. Everything else about
 * an entity changes under its own CPU's lock, and that CPU retires it at the next survey.
 */
#pragma once

#include "buckets.h"

#define LANE_QUEUE(cpu, lane) ((u64)(cpu) * NR_LANES + (lane))

static __always_inline struct entity *entity_in(struct cpu_state *cpu, u64 lane)
{
	barrier_var(lane);
	return &cpu->policy.lanes[lane % NR_LANES];
}

static __always_inline struct entity *active_entity(struct cpu_state *cpu, u64 index)
{
	barrier_var(index);
	return entity_in(cpu, cpu->policy.active[index % NR_LANES]);
}

static __always_inline struct entity *fair_entity(struct cpu_state *cpu)
{
	return &cpu->policy.lanes[FAIR_LANE];
}

/* The clock that ev->cpu's deadlines are on. */
static __always_inline u64 deadline_clock(const struct event *ev)
{
	return ev->now - ev->cpu->policy.lag;
}

static __always_inline u64 fair_floor(const struct settings *cfg)
{
	return cfg->fair_floor_pct * UNIT / 100;
}

/* The load on @cpu that has no guarantee. */
static __always_inline u64 weighted_load(struct cpu_state *cpu)
{
	return READ_ONCE(fair_entity(cpu)->load) + READ_ONCE(cpu->policy.best_effort_load);
}

static __always_inline void set_fill_time(const struct settings *cfg, struct entity *entity,
					  u64 rr_ns)
{
	entity->rr_ns = rr_ns;
	entity->fill_ns = fill_time(rr_ns, entity->share, cfg->min_slice_ns);
}

/* The lane of the bucket in @slot on CPU @id, lent now if need be. FAIR_LANE if all are in use. */
__noinline u32 lane_for(s32 id, u64 slot, u64 now)
{
	u32 nr_lanes = settings()->buckets_per_cpu;
	struct cpu_state *cpu = cpu_state(id);
	struct entity *entity;

	if (!cpu || slot > MAX_BUCKETS)
		return FAIR_LANE;
	entity = entity_in(cpu, cpu->policy.lane_of[slot]);
	if (entity->slot == slot)
		return entity->lane;

	/* In rotation, so that a bucket that naps usually finds its debt where it left it. */
	bpf_repeat(nr_lanes) {
		cpu->policy.last_lent = cpu->policy.last_lent % nr_lanes + 1;
		entity = entity_in(cpu, cpu->policy.last_lent);
		if (entity->listed)
			continue;
		fold_entity(id, entity->lane, now);
		entity->slot = slot;
		entity->share = USABLE;
		entity->deadline = now - cpu->policy.lag;
		cpu->policy.lane_of[slot] = entity->lane;
		return entity->lane;
	}
	count(CTR_FALLBACK_NO_LANE);
	return FAIR_LANE;
}

/* @entity has work again. Only a wake-up earns the shorter deadline. */
static __always_inline void activate(const struct event *ev, struct entity *entity, bool waking)
{
	struct policy_cpu *rq = &ev->cpu->policy;
	const struct bucket_state *bucket = entity->slot ? bucket_at(entity->slot) : NULL;

	if (!bucket) {
		set_fill_time(ev->cfg, entity, ev->cfg->fair_deadline_ns);
		entity->deadline = deadline_clock(ev) + entity->rr_ns;
		return;
	}
	set_fill_time(ev->cfg, entity, bucket->rr_ns);
	entity->deadline = resume(entity->deadline, deadline_clock(ev),
				  waking ? bucket->wakeup_ns : entity->rr_ns, entity->fill_ns);
	if (!entity->listed) {
		entity->listed = true;
		rq->active[rq->nr_active++ % NR_LANES] = entity->lane;
	}
}

/* Weigh the active bucket at @index of CPU @id's list, or retire it if it has no work left. */
__noinline int weigh_entity(s32 id, u32 index, u64 now, u64 *pressure __arg_nonnull,
			    u64 *best_effort_load __arg_nonnull)
{
	struct cpu_state *cpu = cpu_state(id);
	const struct bucket_state *bucket;
	struct entity *entity;
	u64 weight;
	u32 nr_tasks;

	if (!cpu)
		return 0;
	entity = active_entity(cpu, index);
	bucket = bucket_at(entity->slot);
	nr_tasks = READ_ONCE(entity->nr_tasks);
	if (!nr_tasks || !bucket) {
		if (entity->folded_tasks || !time_before(now, entity->unfolded.due_at))
			fold_entity(id, entity->lane, now);
		entity->listed = false;
		cpu->policy.active[index % NR_LANES] =
			active_entity(cpu, --cpu->policy.nr_active)->lane;
		return 0;
	}

	weight = READ_ONCE(bucket->weight);
	entity->guaranteed = weight;
	entity->rr_ns = bucket->rr_ns;
	if (weight) {
		entity->weight = local_weight(weight, nr_tasks, bucket_tasks(bucket, entity));
		*pressure += entity->weight;
	} else {
		entity->weight = max(READ_ONCE(entity->load) >> LOAD_SHIFT, 1ULL);
		*best_effort_load += entity->weight << LOAD_SHIFT;
	}
	return 0;
}

/* What a CPU's shares are computed from. */
struct division {
	u64 guaranteed;
	u64 weighted;
	u64 guaranteed_part;
	u64 clock;
	u64 contended;
};

/* Give the active entity in @lane of CPU @id its share, and its place among the earliest. */
__noinline int rank_entity(s32 id, u32 lane, const struct division *division __arg_nonnull)
{
	struct cpu_state *cpu = cpu_state(id);
	struct entity *entity;
	struct policy_cpu *rq;

	if (!cpu)
		return 0;
	rq = &cpu->policy;
	entity = entity_in(cpu, lane);
	/* Charged as a lone entity, it would regain slack so slowly that wakees must wait. */
	if (division->contended)
		entity->share = entity->guaranteed ? share_of(division->guaranteed_part,
							      entity->weight, division->guaranteed)
						   : share_of(UNIT - division->guaranteed_part,
							      entity->weight, division->weighted);
	set_fill_time(settings(), entity, entity->rr_ns);
	rq->shortest_rr_ns = min(rq->shortest_rr_ns, entity->rr_ns);
	if (lane == FAIR_LANE)
		return 0;

	if (time_before(entity->deadline, division->clock)) {
		entity->unfolded.misses++;
		count(CTR_DEADLINE_MISSES);
	}
	if (!rq->earliest[0] ||
	    time_before(entity->deadline, entity_in(cpu, rq->earliest[0])->deadline)) {
		rq->earliest[1] = rq->earliest[0];
		rq->earliest[0] = lane;
	} else if (!rq->earliest[1] ||
		   time_before(entity->deadline, entity_in(cpu, rq->earliest[1])->deadline)) {
		rq->earliest[1] = lane;
	}
	return 0;
}

/* The lane of the most urgent bucket but the one in @lane; FAIR_LANE if there is none. */
static __always_inline u8 rival_bucket(const struct cpu_state *cpu, u8 lane)
{
	return cpu->policy.earliest[0] == lane ? cpu->policy.earliest[1] : cpu->policy.earliest[0];
}

/* Whichever is due first: the bucket in @lane, or the fair container. NULL if neither is active. */
static __always_inline struct entity *bucket_or_fair(struct cpu_state *cpu, u8 lane)
{
	struct entity *fair = fair_entity(cpu), *bucket = lane ? entity_in(cpu, lane) : NULL;

	if (!READ_ONCE(fair->nr_tasks))
		return bucket;
	return bucket && !time_before(fair->deadline, bucket->deadline) ? bucket : fair;
}

static __always_inline struct entity *most_urgent(struct cpu_state *cpu)
{
	return bucket_or_fair(cpu, cpu->policy.earliest[0]);
}

/* The most urgent entity but the one in @lane, or NULL. */
static __always_inline struct entity *rival_of(struct cpu_state *cpu, u8 lane)
{
	u8 rival = rival_bucket(cpu, lane);

	if (lane != FAIR_LANE)
		return bucket_or_fair(cpu, rival);
	return rival ? entity_in(cpu, rival) : NULL;
}

__noinline int survey_entities(s32 id, u64 now)
{
	const struct settings *cfg = settings();
	struct cpu_state *cpu = cpu_state(id);
	struct division division = {};
	u64 best_effort_load = 0;
	struct entity *fair, *first;
	struct policy_cpu *rq;
	u32 i, listed;

	if (!cpu)
		return 0;
	rq = &cpu->policy;
	fair = fair_entity(cpu);

	/* Backwards, since a retired entity's place goes to the last. */
	listed = rq->nr_active;
	bpf_for(i, 0, listed)
		weigh_entity(id, listed - 1 - i, now, &division.guaranteed, &best_effort_load);
	WRITE_ONCE(rq->pressure, division.guaranteed);
	WRITE_ONCE(rq->best_effort_load, best_effort_load);
	rq->earliest[0] = rq->earliest[1] = FAIR_LANE;
	rq->stale = false;
	if (!rq->nr_active)
		return 0;

	fair->weight = READ_ONCE(fair->nr_tasks) ? max(fair->load >> LOAD_SHIFT, 1ULL) : 0;
	fair->rr_ns = cfg->fair_deadline_ns;
	division.weighted = fair->weight + (best_effort_load >> LOAD_SHIFT);
	division.guaranteed_part =
		guaranteed_part(division.guaranteed, division.weighted, fair_floor(cfg));
	division.clock = now - rq->lag;
	division.contended = rq->nr_active > 1 || fair->weight;
	rq->shortest_rr_ns = SEC_NS;
	if (fair->weight)
		rank_entity(id, FAIR_LANE, &division);
	bpf_for(i, 0, rq->nr_active)
		rank_entity(id, active_entity(cpu, i)->lane, &division);

	/* A miss sets the clock back: order and proportions survive, and no backlog builds up. */
	first = most_urgent(cpu);
	if (first && time_before(first->deadline, division.clock)) {
		rq->lag += setback(division.clock - first->deadline, rq->shortest_rr_ns);
		count(CTR_CLOCK_SETBACKS);
	}
	return 0;
}

/* Bring ev->cpu's shares and order up to date. A CPU without buckets has neither. */
static __always_inline void survey(const struct event *ev)
{
	if (ev->cpu->policy.nr_active)
		survey_entities(ev->cpu->id, ev->now);
	else if (unlikely(ev->cpu->policy.pressure)) /* left by a puller that lost a race */
		WRITE_ONCE(ev->cpu->policy.pressure, 0);
}

/* Tell wakees how much room this CPU has for another deadline. It must have been surveyed. */
static __always_inline void publish_slack(struct cpu_state *cpu)
{
	struct policy_cpu *rq = &cpu->policy;
	u8 waiting = rival_bucket(cpu, rq->running);

	WRITE_ONCE(rq->running_rr_ns, rq->running ? entity_in(cpu, rq->running)->rr_ns : 0);
	WRITE_ONCE(rq->bucket_due_at, waiting ? entity_in(cpu, waiting)->deadline + rq->lag : 0);
}

/* Whether a task could run out of turn for a least slice, and no bucket miss its deadline. */
static __always_inline bool has_time_to_spare(const struct event *ev)
{
	u8 lane = ev->cpu->policy.earliest[0];

	return !lane || time_before(deadline_clock(ev) + 2 * ev->cfg->min_slice_ns,
				    entity_in(ev->cpu, lane)->deadline);
}

__noinline int fold_active_entities(s32 id, u64 now)
{
	struct cpu_state *cpu = cpu_state(id);
	u32 i;

	if (!cpu)
		return 0;
	bpf_for(i, 0, cpu->policy.nr_active)
		fold_entity(id, active_entity(cpu, i)->lane, now);
	return 0;
}
