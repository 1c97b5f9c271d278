/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The queues, and the choice between them. A CPU serves its shard's queue and its own. Classic
 * mode has a single shard, the whole machine.
 */
#pragma once

#include "usage.h"

/* A task that a CPU could run next: the first of a queue, or the one that it is running. */
struct candidate {
	struct offer offer;
	u64 queue;
};

#define RUNNING_TASK RESERVED_QUEUES

static __always_inline bool is_restricted(const struct task_struct *p)
{
	return p->nr_cpus_allowed < nr_online_cpus || is_migration_disabled(p);
}

static __always_inline u64 shard_queue(const struct cpu_state *cpu)
{
	return SHARD_QUEUE(READ_ONCE(cpu->policy.shard.first));
}

/* Work out CPU @id's shard from the settings. Global, to be verified once. */
__noinline int reshard(const struct settings *cfg __arg_nonnull, s32 id, u64 now)
{
	const struct cpu_topology *topo = topology_of(id);
	struct shard shard = {.size = nr_online_cpus}, cache;
	struct cpu_state *cpu = cpu_state(id);

	if (!topo || !cpu)
		return 0;
	cache = (struct shard){topo->llc_first_rank, topo->llc_size};
	if (!is_classic(cfg))
		find_shard(&shard, &cache, topo->rank, cfg->shard_cpus, smt_enabled ? 2 : 1);
	if (shard.first != cpu->policy.shard.first) {
		cpu->policy.old_queue = shard_queue(cpu);
		cpu->policy.resharded_at = now;
	}
	cpu->policy.shard = shard;
	cpu->policy.generation = cfg->generation;
	return 0;
}

static __always_inline void follow_settings(const struct event *ev)
{
	if (unlikely(ev->cpu->policy.generation != ev->cfg->generation))
		reshard(ev->cfg, ev->cpu->id, ev->now);
}

/* Take a task that was queued before the shards changed: its queue may have no CPU now. */
static __noinline bool take_leftover(const struct event *ev)
{
	struct policy_cpu *rq = &ev->cpu->policy;
	struct offer offer;

	if (find_offer(ev->cpu->id, rq->old_queue, &offer) &&
	    time_before(offer.queued_at, rq->resharded_at) && take_first(ev->cpu, rq->old_queue))
		return true;
	rq->resharded_at = 0;
	return false;
}

/* Once a second, sort the CPU's queue, and the shard's unless another CPU has. */
static __noinline void sort_queues(const struct event *ev)
{
	struct policy_cpu *rq = &ev->cpu->policy;
	struct cpu_state *leader = cpu_state(cpu_at_rank(rq->shard.first));
	u64 second = ev->now / SEC_NS;

	rq->sorted_second = second;
	sort_queue(ev->cpu->id, CPU_QUEUE(ev->cpu->id));
	if (leader && __sync_lock_test_and_set(&leader->policy.shard_sorted, second) != second)
		sort_queue(ev->cpu->id, shard_queue(ev->cpu));
}

/* Make the first task of @queue the @best, if it is better or has waited @margin_ns longer. */
__noinline int consider(s32 id, u64 queue, u64 margin_ns, struct candidate *best __arg_nonnull)
{
	struct offer offer;

	if (!find_offer(id, queue, &offer) || offer.key > best->offer.key)
		return false;
	if (offer.key == best->offer.key &&
	    time_before(best->offer.queued_at, offer.queued_at + margin_ns))
		return false;
	*best = (struct candidate){offer, queue};
	return true;
}

/* Classic mode compares the two queues by exact priority, and the global one wins a tie. */
static __noinline void consider_classic(const struct event *ev, struct candidate *best)
{
	struct candidate first = {.queue = shard_queue(ev->cpu)};
	s32 id = ev->cpu->id;
	struct offer own;

	find_offer(id, first.queue, &first.offer);
	if (find_offer(id, CPU_QUEUE(id), &own) &&
	    (first.offer.key == NO_KEY || own.pri < first.offer.pri))
		first = (struct candidate){own, CPU_QUEUE(id)};
	if (first.offer.key != NO_KEY && first.offer.key <= best->offer.key)
		*best = first;
}

static __always_inline u64 pull_margin(const struct event *ev, s32 from)
{
	bool remote = nr_nodes > 1 && cpu_distance(ev->cpu->id, from) == DISTANCE_REMOTE;

	return ev->cfg->pull_margin_ns * (remote ? 4 : 1);
}

/* A CPU of one other shard, a different one each time, if tasks wait there. Else NULL. */
static __always_inline const struct cpu_state *next_shard(const struct event *ev)
{
	struct policy_cpu *rq = &ev->cpu->policy;
	const struct cpu_state *peer;

	if (rq->shard.size == nr_online_cpus)
		return NULL;
	if (rq->next_shard - rq->shard.first < rq->shard.size)
		rq->next_shard = rq->shard.first + rq->shard.size;
	peer = cpu_state(cpu_at_rank(rq->next_shard));
	if (!peer)
		return NULL;
	rq->next_shard = (rq->next_shard + peer->policy.shard.size) % nr_online_cpus;
	return scx_bpf_dsq_nr_queued(shard_queue(peer)) > 0 ? peer : NULL;
}

/* Consider the queues of nearby CPUs, so that tasks confined to a few CPUs rotate too. */
__noinline int consider_peers(s32 id, struct candidate *best __arg_nonnull)
{
	bool found = false;
	struct event ev;

	if (!open_event(&ev, id))
		return false;
	for (u32 i = 1; i < nr_peers(); i++) {
		s32 peer = peer_of(ev.cpu->id, i);

		if (cpu_load_on(peer) > 1 &&
		    consider(id, CPU_QUEUE(peer), pull_margin(&ev, peer), best))
			found = true;
	}
	return found;
}

static __always_inline bool pull_for_idle(s32 to, s32 from, bool summoner)
{
	const struct cpu_state *peer = cpu_state(from);

	return peer && (take_first_allowed(to, shard_queue(peer)) ||
			take_offer(to, CPU_QUEUE(from), 0, NO_KEY));
}

/* CPU @id has nothing to run. */
__noinline int idle_pull(s32 id)
{
	return pull_nearest(id, pull_for_idle);
}

static __always_inline bool is_familiar(const struct event *ev, struct task_struct *p, u64 bucket)
{
	const struct task_state *t = task_state(p);

	return t && t->last_cpu == ev->cpu->id && fifo_of(queued_key(p)) == bucket;
}

/* Take one of the first @fuzz tasks of @bucket that last ran on CPU @id. runq_choose_fuzz() */
__noinline int take_familiar(s32 id, u64 queue, u64 bucket, u32 fuzz)
{
	struct event ev;

	return open_event(&ev, id) && take_wanted(&ev, queue, fuzz, is_familiar, bucket);
}

/* Take the best waiting task, unless @best, the running one, is better. sched_choose() */
static __always_inline bool take_best(const struct event *ev, struct candidate *best, bool expired)
{
	u64 shard = shard_queue(ev->cpu), fuzz = ev->cfg->runq_fuzz;
	s32 id = ev->cpu->id;
	const struct cpu_state *peer = next_shard(ev);
	struct policy_cpu *rq = &ev->cpu->policy;
	bool pulled = false;

	if (rq->has_own)
		rq->has_own = scx_bpf_dsq_nr_queued(CPU_QUEUE(id)) > 0;
	/* With nothing to compare, the caller takes the shard's first task unseen. */
	if (best->offer.key == NO_KEY && !rq->has_own && !peer && fuzz == 1)
		return false;

	if (is_classic(ev->cfg)) {
		consider_classic(ev, best);
	} else {
		consider(id, shard, 0, best);
		if (rq->has_own)
			consider(id, CPU_QUEUE(id), 0, best);
		if (best->offer.key != NO_KEY && peer)
			pulled = consider(id, shard_queue(peer), pull_margin(ev, peer->id), best);
		if (expired)
			pulled |= consider_peers(id, best);
	}

	if (best->queue == RUNNING_TASK)
		return false;
	if (best->queue == shard && fuzz > 1 &&
	    take_familiar(id, shard, fifo_of(best->offer.key), fuzz))
		return true;
	if (!take_first(ev->cpu, best->queue))
		return false;
	if (pulled)
		count(CTR_BALANCE_PULLS);
	return true;
}
