/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * One ledger per cgroup: what it has used, against its weight and against its quota.
 *
 * The ledgers form the cgroups' tree, with two more kinds of leaf: the tasks that a group has
 * beside its children, which weigh what they weigh together, and autogroups. CPUs write here about
 * once a tick each: see seats.h.
 */
#pragma once

#include "config/settings.h"
#include "core/state.h"
#include "kernel/cgroup.h"
#include "math/shares.h"

/* A ledger is known by its cgroup's id, or by one of these. */
#define ROOT_LEDGER	 1
#define OWN_TASKS	 (1ULL << 63)
#define AUTOGROUP_LEDGER (1ULL << 62)

/* Nothing announces an autogroup's end, so they take turns with this many ledgers. */
#define NR_AUTOGROUP_LEDGERS 16384

/* What lets a task run although its cgroup is barred. Each is worth more than the one before. */
enum pass {
	PASS_NONE,
	PASS_LIGHT,  /* it has just woken, and may need next to nothing */
	PASS_KERNEL, /* it may hold a lock that other cgroups need */
	PASS_ALWAYS, /* others are waiting for it */
};

/* The most debt that a cgroup runs up to leave the kernel, however many CPUs there are. */
#define MAX_GRACE_NS (100 * MSEC)

/* Written under @lock, and read without it. */
struct ledger {
	struct bpf_spin_lock lock;
	/* userspace/loader/src/stats/ledgers.rs reads these. None ever falls. */
	u64 throttles;	  /* times that the pool ran dry */
	u64 throttled_ns; /* for how long in all */
	u64 billed_ns;	  /* to the pool */
	u64 used_ns;
	u64 waiting_ns;
	u64 held_ns;

	u64 parent; /* (c) 0 for the root */
	u64 cgroup; /* (c) its address; 0 for the other leaves */
	u64 group;  /* the same for the cgroup's task_group, once that is known */
	u32 depth;  /* (c) */
	bool idle;
	bool closed;	/* what it counts has been taken back from its parent */
	s32 nr_waiting; /* of account.nr_tasks */
	s32 nr_held;	/* of those */
	u64 counted_at;
	u64 load;	 /* among its siblings */
	u64 contributed; /* what it has added to its parent's @members */
	s64 members;	 /* the loads of its runnable tasks or children */
	struct account account;
	struct siblings children;
	u64 modest_at; /* of a leaf. Written without the lock: a lost update is a lost bill */

	u64 dry_until; /* @throttled_ns is counted up to here */
	struct bandwidth_pool pool;
};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_LEDGERS);
	__type(key, u64);
	__type(value, struct ledger);
} ledgers SEC(".maps");

static __always_inline struct ledger *ledger_of(u64 id)
{
	return bpf_map_lookup_elem(&ledgers, &id);
}

static __always_inline bool shares_apply(void)
{
	return settings()->cgroup_mode != CGROUP_MODE_OFF;
}

/* The ledger of the tasks in the group at @address. */
__noinline u64 ledger_id(u64 address)
{
	const struct task_group *tg = group_at(address);

	if (!address)
		return ROOT_LEDGER | OWN_TASKS;
	if (is_autogroup(tg))
		return AUTOGROUP_LEDGER | autogroup_id(tg) % NR_AUTOGROUP_LEDGERS;
	return tg->css.cgroup->kn->id | (!tg->parent || has_child_groups(tg) ? OWN_TASKS : 0);
}

/* Open ledger @id below @parent, which must have one unless it is 0. */
__noinline int open_ledger(u64 id, u64 parent, u64 cgroup)
{
	static const struct ledger blank = {.load = NICE_0_LOAD};
	const struct ledger *above = ledger_of(parent);
	struct ledger *ledger;

	if (parent && !above)
		return -ENOENT;
	bpf_map_update_elem(&ledgers, &id, &blank, BPF_NOEXIST);
	ledger = ledger_of(id);
	if (!ledger)
		return -ENOSPC;
	ledger->cgroup = cgroup;
	ledger->depth = above ? above->depth + 1 : 0;
	ledger->parent = parent;
	return 0;
}

/* A cgroup past the depth that is followed counts as a child of its ancestor there. */
static __always_inline s32 open_cgroup_ledger(struct cgroup *cgroup)
{
	u64 address = address_of(cgroup);
	u32 level = min(cgroup->level, MAX_CGROUP_DEPTH);

	return open_ledger(cgroup->kn->id, level ? ancestor_id(address, level - 1) : 0, address);
}

/* How two ledgers stand, at the level where they have the same parent. */
struct standing {
	u64 room_ns; /* how long the first may run before it is a quantum ahead */
	bool ahead;  /* by anything */
	bool owed;   /* the second is steady, so that the first is to yield once it has no room */
	bool light;  /* running for a tick would put the first more than a quantum ahead */
	bool idle[2];
	bool spoiled[2]; /* at some level below that one */
	bool above_leaf; /* that level is above the first's own */
	u8 depth;
};

/* Fill in @out, which is zeroed. False if there is no such level. */
__noinline int compare_ledgers(u64 first, u64 second, u64 now, struct standing *out __arg_nonnull)
{
	const struct ledger *leaf = ledger_of(first), *a = leaf, *b = ledger_of(second);
	s64 lead;

	bpf_repeat(2 * MAX_CGROUP_DEPTH + 2) {
		if (!a || !b || a->parent == b->parent)
			break;
		if (a->depth > b->depth) {
			out->spoiled[0] |= a->account.spoiled;
			a = ledger_of(a->parent);
		} else {
			out->spoiled[1] |= b->account.spoiled;
			b = ledger_of(b->parent);
		}
	}
	if (!a || !b || a == b)
		return false;
	lead = account_vtime(&a->account, now) - account_vtime(&b->account, now);
	lead += (out->spoiled[0] - out->spoiled[1]) *
		handicap(a->load, b->load,
			 min(a->account.nr_tasks + b->account.nr_tasks, nr_online_cpus));
	out->room_ns = room_to_run(lead, a->load, b->load);
	out->ahead = lead > 0;
	out->light = a->load * SHARE_QUANTUM_NS < b->load * tick_ns;
	out->owed = is_steady(&b->account, now, tick_ns);
	out->depth = a->depth;
	out->above_leaf = a != leaf;
	out->idle[0] = a->idle;
	out->idle[1] = b->idle;
	return true;
}

static long count_if_loaded(void *map, u64 *id, const struct ledger *ledger, u32 *loaded)
{
	*loaded += ledger->account.nr_tasks || ledger->nr_waiting || ledger->nr_held ||
		   ledger->members || ledger->contributed;
	return 0;
}

/* For the audit: how many ledgers count some task. */
static u32 count_loaded_ledgers(void)
{
	u32 loaded = 0;

	bpf_for_each_map_elem(&ledgers, count_if_loaded, &loaded, 0);
	return loaded;
}
