/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * When each cpu.max held its tasks back, under the kernel's scheduler or one of ours.
 *
 * No tracepoint says so. A spell begins when a task that starts to wait is found to be held. That
 * task is its witness, and the spell ends when the witness is next seen free: by the CPU that found
 * it, which looks in its switches and interrupts, or when a task under that limit gets a CPU. A
 * spell covers all that wait under the limit, also those that were queued before it began.
 *
 * A task under no limit costs two loads. CPUs race for a spell of our schedulers, whose limits
 * hold on all CPUs at once; the exchange of @witness decides, and a reader errs by one spell at
 * most.
 */
#pragma once

#include "kernel.h"

#define NR_SPELLS   8
#define MAX_WATCHED 32
#define LOOK_NS	    (250 * USEC)

/* Shorter waits are not worth a look, unless they began held. */
#define MIN_THROTTLED_NS (100 * USEC)

#define NO_QUOTA	(-1LL)
#define ALL_CPUS	(~0ULL)
#define SCX_TASK_IS_EXT 1

struct limit_key {
	u64 cgroup;
	u64 cpu; /* the kernel throttles each CPU on its own; ALL_CPUS under ours */
};

struct spell {
	u64 from;
	u64 to; /* NEVER while it lasts */
};

struct spells {
	u64 cgroup;
	u64 witness; /* of the spell that lasts, or 0: the address of a task, or of a cfs_rq */
	u64 count;
	struct spell latest[NR_SPELLS];
};

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1);
	__type(key, struct limit_key);
	__type(value, struct spells);
} limits SEC(".maps");

struct watched {
	struct limit_key key;
	u64 witness;
};

struct watch {
	u64 count;
	u64 looked_at;
	struct watched spells[MAX_WATCHED];
	struct spells found; /* the result of find_spells() */
};

PER_CPU(watches, struct watch);

/* Whether the ids of dispatch queues mean what ours do. Written by user space. */
u32 ours_is_running;

/* Whether one of our schedulers holds @p for a cpu.max. It does not say for whose. */
static __always_inline bool held_by_ours(const struct task_struct *p)
{
	return bpf_core_field_exists(p->scx) && ours_is_running && p->scx.dsq->id >> 62 == 1 &&
	       p->scx.dsq_vtime & 1;
}

static __always_inline bool has_quota(const struct task_struct *p)
{
	return bpf_core_field_exists(struct task_group, cfs_bandwidth) &&
	       p->sched_task_group->cfs_bandwidth.hierarchical_quota != NO_QUOTA && !is_realtime(p);
}

static __always_inline bool is_ext(const struct task_struct *p)
{
	return bpf_core_field_exists(p->scx) && p->scx.flags & SCX_TASK_IS_EXT;
}

static __always_inline bool is_still_held(const struct limit_key *key, u64 witness)
{
	struct cfs_rq *queue = bpf_core_cast((void *)witness, struct cfs_rq);

	if (key->cpu == ALL_CPUS)
		return held_by_ours(task_at(witness));
	return bpf_core_field_exists(queue->throttle_count) && queue->throttle_count;
}

static __always_inline void end_spell(struct spells *spells, u64 witness, u64 now)
{
	u64 last = (spells->count - 1) % NR_SPELLS;

	if (__sync_val_compare_and_swap(&spells->witness, witness, 0) == witness)
		spells->latest[last].to = now;
}

__noinline int begin_spell(const struct watched *seen __arg_nonnull, u64 now)
{
	static const struct spells none;
	struct spells *spells = bpf_map_lookup_elem(&limits, &seen->key);
	struct watch *watch = element(&watches, 0);
	u64 slot;

	if (!spells) {
		bpf_map_update_elem(&limits, &seen->key, &none, BPF_NOEXIST);
		spells = bpf_map_lookup_elem(&limits, &seen->key);
	}
	if (!spells || !watch || spells->witness ||
	    __sync_val_compare_and_swap(&spells->witness, 0, seen->witness))
		return 0;
	spells->cgroup = seen->key.cgroup;
	spells->latest[spells->count % NR_SPELLS] = (struct spell){now, NEVER};
	spells->count++;

	slot = watch->count;
	if (slot < MAX_WATCHED) {
		watch->spells[slot] = *seen;
		watch->count = slot + 1;
	}
	return 0;
}

/* For a task that has a quota and is starting to wait. Returns whether it is held. */
__noinline int notice_hold(u64 task, u64 now)
{
	struct task_struct *p = task_at(task);
	struct watched seen = {.key = {.cpu = ALL_CPUS}, .witness = task};
	struct sched_entity *entity = &p->se;
	struct task_group *group;

	if (!bpf_core_field_exists(entity->cfs_rq->throttle_count))
		return false;
	if (held_by_ours(p)) {
		/* The nearest limit stands for those above it, and user space tells them apart. */
		group = p->sched_task_group;
		bpf_repeat(MAX_DEPTH) {
			if (group->cfs_bandwidth.quota != NO_QUOTA)
				break;
			group = group->parent;
		}
		seen.key.cgroup = group->css.cgroup->kn->id;
	} else if (!is_ext(p) && entity->cfs_rq->throttle_count) {
		seen.key.cpu = cpu_of(p);
		/* Each level counts the throttled ones at and above it, so the highest is one. */
		bpf_repeat(MAX_DEPTH) {
			if (!entity || !entity->cfs_rq->throttle_count)
				break;
			seen.key.cgroup = entity->cfs_rq->tg->css.cgroup->kn->id;
			seen.witness = address_of(entity->cfs_rq);
			entity = entity->parent;
		}
	}
	if (!seen.key.cgroup)
		return false;
	begin_spell(&seen, now);
	return true;
}

__noinline int look_at_witnesses(u64 now)
{
	struct watch *watch = element(&watches, 0);
	struct watched *watched;
	struct spells *spells;
	int i;

	if (!watch)
		return 0;
	watch->looked_at = now;
	bpf_for(i, 0, MAX_WATCHED) {
		if (i >= watch->count)
			break;
		watched = &watch->spells[i];
		if (is_still_held(&watched->key, watched->witness))
			continue;
		spells = bpf_map_lookup_elem(&limits, &watched->key);
		if (spells)
			end_spell(spells, watched->witness, now);
		/* The one that takes its place is looked at next time. */
		*watched = watch->spells[--watch->count % MAX_WATCHED];
	}
	return 0;
}

/* Call this often, with interrupts off. */
static __always_inline void notice_releases(u64 now)
{
	struct watch *watch = element(&watches, 0);

	if (watch && watch->count && now - watch->looked_at >= LOOK_NS)
		look_at_witnesses(now);
}

/*
 * How much of the time @from to @to lies in a spell. Before the oldest spell that is still known,
 * the limit is taken to have held for the same part of the time as it has since.
 */
__noinline u64 time_in_spells(const struct spells *spells __arg_nonnull, u64 from, u64 to)
{
	u64 oldest = spells->latest[spells->count % NR_SPELLS].from;
	u64 newest = spells->latest[(spells->count - 1) % NR_SPELLS].from;
	u64 inside = 0, all = 0;
	int i;

	bpf_for(i, 0, NR_SPELLS) {
		const struct spell *spell = &spells->latest[i];

		inside += elapsed(max(spell->from, from), min(spell->to, to));
		all += elapsed(spell->from, min(spell->to, newest));
	}
	if (spells->count > NR_SPELLS && newest > oldest)
		inside += elapsed(from, min(oldest, to)) * (1024 * all / (newest - oldest)) / 1024;
	return min(inside, elapsed(from, to));
}

/* Makes the spells at @key those found, if they cover more than @most of the wait. */
__noinline u64 consider_limit(const struct limit_key *key __arg_nonnull, u64 from, u64 now,
			      u64 most)
{
	struct spells *spells = bpf_map_lookup_elem(&limits, key);
	struct watch *watch = element(&watches, 0);
	u64 witness, covered;

	if (!spells || !watch)
		return most;
	witness = spells->witness;
	if (witness && !is_still_held(key, witness))
		end_spell(spells, witness, now);
	if (spells->latest[(spells->count - 1) % NR_SPELLS].to <= from)
		return most;
	covered = time_in_spells(spells, from, now);
	if (covered <= most)
		return most;
	watch->found = *spells;
	return covered;
}

/*
 * How long a task was throttled in a wait that began on @first_cpu and ends @now. Unless that is
 * zero, this CPU's @found has the spells of the limit that held it longest.
 */
__noinline u64 find_spells(u64 task, u32 first_cpu, u64 from, u64 now)
{
	struct task_struct *p = task_at(task);
	struct task_group *group;
	struct limit_key key;
	u64 most = 0;

	if (!bpf_core_field_exists(struct task_group, cfs_bandwidth))
		return 0;
	group = p->sched_task_group;
	bpf_repeat(MAX_DEPTH) {
		if (!group || group->cfs_bandwidth.hierarchical_quota == NO_QUOTA)
			break;
		if (group->cfs_bandwidth.quota != NO_QUOTA) {
			key.cgroup = group->css.cgroup->kn->id;
			key.cpu = is_ext(p) ? ALL_CPUS : first_cpu;
			most = consider_limit(&key, from, now, most);
			if (!is_ext(p) && cpu_of(p) != first_cpu) {
				key.cpu = cpu_of(p);
				most = consider_limit(&key, from, now, most);
			}
		}
		group = group->parent;
	}
	return most;
}
