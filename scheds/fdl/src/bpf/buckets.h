/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Buckets as the whole machine sees them, and how a task finds its own.
 *
 * The loader says which cgroups are buckets and what they ask for. The control loop adopts that,
 * and the CPUs read only what the loop has published. src/buckets/slots.rs mirrors these layouts.
 */
#pragma once

#include "core/core.h"

/* Only the loader writes this. */
struct bucket_request {
	u64 serial; /* differs for each user of the slot; 0 while it is free */
	u64 rr_ns;  /* 0 for --fair-deadline-us */
	u64 wakeup_ns;
	u64 shares; /* 0 for best effort */
	u64 parent; /* the bucket whose bandwidth @shares claims a part of; absolute without one */
};

/* Where the tasks in and below a cgroup belong. */
struct membership {
	u64 slot;
	u64 serial;
};

struct bucket_state {
	/* The loop writes these, and every CPU reads them. */
	u64 serial;
	u64 rr_ns;
	u64 wakeup_ns;
	u64 weight; /* @guarantee times @boost; 0 for best effort */
	u64 padding[4];

	/* The loop's own. Bandwidths are in units of a CPU / UNIT. */
	u64 guarantee; /* for its own tasks */
	u64 boost;
	u64 use;
	u64 wait;
	u64 bandwidth;	 /* for its own tasks and its children */
	u64 claims;	 /* on @bandwidth, by those that were runnable */
	u64 next_claims; /* the same, while it is being added up */
	u64 claimed;	 /* its own part of its parent's @claims */
	u64 was_runnable;
	u64 seen_run_ns;
	u64 seen_wait_ns;

	/* The CPUs add to these atomically, about once a tick. They outlive the slot's user. */
	s64 nr_tasks;
	u64 run_ns;
	u64 wait_ns;
	u64 misses;
};

struct bucket_waits {
	u64 of[HISTOGRAM_BUCKETS];
};

#define SLOT_ARRAY(name, value_type)                  \
	struct {                                      \
		__uint(type, BPF_MAP_TYPE_ARRAY);     \
		__uint(max_entries, MAX_BUCKETS + 1); \
		__type(key, u32);                     \
		__type(value, value_type);            \
	} name SEC(".maps")

SLOT_ARRAY(bucket_requests, struct bucket_request);
SLOT_ARRAY(buckets, struct bucket_state);
SLOT_ARRAY(bucket_waits, struct bucket_waits);

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_RULE_CGROUPS);
	__type(key, u64);
	__type(value, struct membership);
} memberships SEC(".maps");

/* The loader writes this last. */
struct bucket_roster {
	u64 version;
	u64 last_slot;
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct bucket_roster);
} bucket_roster SEC(".maps");

/* The loop advances this when tasks must look for their buckets again; 0 before the first one. */
u32 bucket_generation SEC(".data.generation");

static __always_inline struct bucket_state *bucket_at(u32 slot)
{
	return bpf_map_lookup_elem(&buckets, &slot);
}

/* The slot of the nearest bucket at or above the cgroup at @address, and that one's @level. */
__noinline u32 find_bucket(u64 address, u8 *level __arg_nonnull)
{
	struct cgroup *cgroup = (struct cgroup *)address;

	bpf_repeat(MAX_CGROUP_DEPTH) {
		u64 id = BPF_CORE_READ(cgroup, kn, id);
		const struct membership *member = bpf_map_lookup_elem(&memberships, &id);
		const struct bucket_state *bucket = member ? bucket_at(member->slot) : NULL;

		if (bucket && READ_ONCE(bucket->serial) == member->serial) {
			*level = min(BPF_CORE_READ(cgroup, level), MAX_CGROUP_DEPTH);
			return member->slot;
		}
		cgroup = BPF_CORE_READ(cgroup, self.parent, cgroup);
		if (!cgroup)
			break;
	}
	return NO_BUCKET;
}

/*
 * Bring @task->slot up to date. No callback announces a move between cgroups that lack the cpu
 * controller, so the task's cgroup is compared each time.
 */
static __always_inline void follow_cgroup(struct task_struct *p, struct policy_task *task)
{
	u32 generation = READ_ONCE(bucket_generation);
	u64 cgroup;

	if (!generation)
		return;
	cgroup = untrusted(p)->cgroups->dfl_cgrp->kn->id;
	if (cgroup == task->cgroup && generation == task->generation)
		return;
	task->cgroup = cgroup;
	task->generation = generation;
	task->slot = find_bucket(address_of(untrusted(p)->cgroups->dfl_cgrp), &task->level);
}

/* A bucket's runnable tasks on all CPUs, with the latest of @entity's. */
static __always_inline s64 bucket_tasks(const struct bucket_state *bucket,
					const struct entity *entity)
{
	return READ_ONCE(bucket->nr_tasks) - entity->folded_tasks + READ_ONCE(entity->nr_tasks);
}

/* Tell the bucket in @lane of CPU @id, which is locked, what it has done there. */
__noinline int fold_entity(s32 id, u32 lane, u64 now)
{
	struct cpu_state *cpu = cpu_state(id);
	struct bucket_waits *waits;
	struct entity *entity;
	struct bucket_state *bucket;
	u32 slot, nr_tasks, i;

	if (!cpu)
		return 0;
	entity = &cpu->policy.lanes[lane % NR_LANES];
	slot = entity->slot;
	bucket = bucket_at(slot);
	waits = bpf_map_lookup_elem(&bucket_waits, &slot);
	if (!bucket || !waits)
		return 0;

	nr_tasks = READ_ONCE(entity->nr_tasks);
	__sync_fetch_and_add(&bucket->nr_tasks, (s64)nr_tasks - entity->folded_tasks);
	entity->folded_tasks = nr_tasks;
	__sync_fetch_and_add(&bucket->run_ns, entity->unfolded.run_ns);
	__sync_fetch_and_add(&bucket->wait_ns, entity->unfolded.wait_ns);
	if (entity->unfolded.misses)
		__sync_fetch_and_add(&bucket->misses, entity->unfolded.misses);
	bpf_for(i, 0, entity->unfolded.nr_waits) {
		u64 place = entity->unfolded.waits[i % WAIT_BATCH];

		barrier_var(place);
		if (place < HISTOGRAM_BUCKETS)
			__sync_fetch_and_add(&waits->of[place], 1);
	}
	entity->unfolded = (struct unfolded){.due_at = now + tick_ns};
	return 0;
}

/* A task of the bucket in @lane of CPU @id has waited @ns. */
__noinline int note_wait(s32 id, u32 lane, u64 now, u64 ns)
{
	struct cpu_state *cpu = cpu_state(id);
	struct unfolded *unfolded;

	if (!cpu)
		return 0;
	unfolded = &cpu->policy.lanes[lane % NR_LANES].unfolded;
	unfolded->wait_ns += ns;
	unfolded->waits[unfolded->nr_waits % WAIT_BATCH] = histogram_bucket(ns);
	if (++unfolded->nr_waits >= WAIT_BATCH)
		fold_entity(id, lane, now);
	return 0;
}
