/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Entering what happened on one CPU into a ledger and all above it. Additions commute, so one lock
 * at a time does.
 */
#pragma once

#include "features/cgroups/ledger.h"

/* Runnable tasks, or a change in them. */
struct census {
	s64 load;
	s32 tasks;
	s32 waiting;
	s32 held;
};

/* One entry on its way up. */
struct posting {
	u64 id; /* the next ledger; 0 past the root */
	u64 now;
	u64 used_ns;
	u64 billed_ns; /* the part of that for which it is charged */
	u64 leaf_load; /* of an autogroup, or the least of a group's own tasks; or 0 */
	s64 unposted_load;
	struct census change;
	u32 cpu;
	u32 fence;    /* ledgers down to this depth are not charged for their share */
	bool sample;  /* @change is from a fresh census */
	bool waiting; /* in which some task waited */
	bool crowded;

	struct outlook view; /* of the next ledger */

	/* From the ledger below. */
	u64 vtime;
	u64 below; /* its load; 0 at the leaf */
	bool steady;

	/* What the ledgers so far say of their tasks. */
	u64 wait_ns;	  /* until all have quota */
	u64 allowance_ns; /* until one may have none */
	u64 leaf_members; /* the tasks of the leaf weigh this much, and together are worth */
	u64 worth;	  /* this load among the root's children */
	u64 all;	  /* which together have this */
	u8 bar;		  /* the least pass that still runs while there is no quota */
	bool idle;
};

/* One for each CPU, under its run-queue lock. BPF's stack is too small for it. */
MACHINE_ARRAY(postings_by_cpu, struct posting);

static __always_inline struct posting *posting_of(s32 cpu)
{
	return bpf_map_lookup_elem(&postings_by_cpu, &cpu);
}

static __always_inline u8 bar_of(const struct bandwidth_pool *pool)
{
	u64 debt_ns = -pool->runtime_ns;

	/* The next refill must leave something for the tasks that are held. */
	if (debt_ns < min(pool->limit.quota_ns, tick_ns) / 2)
		return PASS_LIGHT;
	/* The rest of a tick per CPU is for the turns that are under way. */
	return debt_ns < min(nr_online_cpus * tick_ns * 3 / 4, MAX_GRACE_NS) ? PASS_KERNEL
									     : PASS_ALWAYS;
}

/* Charge the next ledger's own cpu.max, if it has one. */
__noinline int post_quota(struct posting *post __arg_nonnull)
{
	struct ledger *ledger = ledger_of(post->id);
	struct bandwidth_limit limit;
	u64 now = post->now, wait;
	bool stayed_dry;

	if (!ledger || !read_limit(group_at(ledger->group),
				   cgroup_at(ledger->cgroup)->level > MAX_CGROUP_DEPTH, &limit))
		return 0;
	bpf_spin_lock(&ledger->lock);
	pool_refill(&ledger->pool, &limit, now);
	stayed_dry = ledger->pool.runtime_ns <= 0;
	pool_spend(&ledger->pool, post->billed_ns, post->cpu);
	ledger->billed_ns += post->billed_ns;
	wait = pool_wait(&ledger->pool, now);
	if (wait && time_before(ledger->dry_until, ledger->pool.period_end)) {
		/* A group in debt may go unseen for several periods. */
		u64 dry_ns = ledger->pool.period_end - (stayed_dry ? ledger->dry_until : now);

		ledger->throttles += (dry_ns + limit.period_ns - 1) / limit.period_ns;
		ledger->throttled_ns += dry_ns;
		ledger->dry_until = ledger->pool.period_end;
	}
	if (wait)
		post->bar = max(post->bar, bar_of(&ledger->pool));
	post->wait_ns = max(post->wait_ns, wait);
	post->allowance_ns = min(post->allowance_ns, pool_allowance(&ledger->pool, nr_online_cpus));
	bpf_spin_unlock(&ledger->lock);
	return 0;
}

/* Fill in @post's view but for its load, as the ledger @parent has its children. */
__noinline int look_around(u64 parent, struct posting *post __arg_nonnull)
{
	struct outlook *view = &post->view;
	const struct ledger *above = ledger_of(parent);

	view->now = post->now;
	view->tick_ns = tick_ns;
	view->crowded = post->crowded;
	if (!above)
		return 0;
	view->runnable = floor_value(&above->children.runnable);
	view->waiting = floor_value(&above->children.waiting);
	view->contended = floor_is_fresh(&above->children.waiting, post->now, tick_ns);
	view->pace = to_virtual(SHARE_QUANTUM_NS, max(above->members, (s64)view->load)) *
		     clamp(above->account.nr_tasks, 1U, nr_online_cpus);
	return 0;
}

/* The load of @ledger among its siblings, by its cgroup's settings as they are now. */
static __always_inline u64 read_load(struct ledger *ledger, const struct posting *post)
{
	u64 load, tasks = ledger->account.nr_tasks + post->change.tasks;

	if (post->id & OWN_TASKS)
		return max(ledger->members + post->change.load + post->unposted_load,
			   (s64)max(post->leaf_load, (u64)IDLE_WEIGHT << LOAD_SHIFT));
	if (ledger->cgroup && !ledger->group)
		ledger->group = group_of_cgroup(ledger->cgroup);
	if (ledger->group) {
		load = group_weight(group_at(ledger->group));
		ledger->idle = group_is_idle(group_at(ledger->group));
	} else if (!(load = post->leaf_load)) {
		return ledger->load;
	}
	if (tasks > 1 && settings()->cgroup_mode == CGROUP_MODE_CONCUR)
		load *= min(tasks, (u64)(ledger->group ? count_group_cpus(ledger->group)
						       : nr_online_cpus));
	return load;
}

/* Flatten the tree by one level, for the policies that share a CPU by load. */
static __always_inline void carry_worth(struct posting *post, const struct ledger *ledger)
{
	if (!post->below) {
		post->leaf_members = max(ledger->members + post->unposted_load, 1LL);
		post->worth = ledger->load;
	} else if (ledger->depth) {
		post->worth = load_within_parent(min(post->worth, MAX_LOAD), post->below,
						 ledger->members, ledger->load);
	} else {
		post->all = max(ledger->members, (s64)post->below);
	}
	post->below = ledger->load;
	post->idle |= ledger->idle;
	post->unposted_load = 0;
	post->leaf_load = 0;
}

/* Apply @post's change, and make it that which the parent sees. */
static __always_inline void post_census(struct posting *post, struct ledger *ledger)
{
	u64 elapsed = time_delta(post->now, ledger->counted_at), contribution;

	ledger->counted_at += elapsed;
	ledger->waiting_ns += elapsed * (u32)ledger->nr_waiting;
	ledger->held_ns += elapsed * (u32)ledger->nr_held;
	ledger->nr_waiting += post->change.waiting;
	ledger->nr_held += post->change.held;
	ledger->members += post->change.load;
	contribution = ledger->account.nr_tasks ? ledger->load : 0;
	post->change.load = contribution - ledger->contributed;
	ledger->contributed = contribution;
}

/* Enter @post into its next ledger. False if there is none. */
__noinline int post_next(struct posting *post __arg_nonnull)
{
	struct ledger *ledger = ledger_of(post->id);
	struct outlook *view = &post->view;

	if (!ledger)
		return false;
	view->load = clamp(read_load(ledger, post), MIN_LOAD, MAX_GROUP_LOAD);
	if (ledger->group && group_has_quota(group_at(ledger->group)))
		post_quota(post);
	look_around(ledger->parent, post);

	bpf_spin_lock(&ledger->lock);
	if (unlikely(ledger->closed)) {
		bpf_spin_unlock(&ledger->lock);
		return false;
	}
	if (post->steady) {
		floor_note(&ledger->children.runnable, post->vtime, post->now, tick_ns);
		if (post->waiting)
			floor_note(&ledger->children.waiting, post->vtime, post->now, tick_ns);
	}
	ledger->load = view->load;
	ledger->used_ns += post->used_ns;
	/* On a crowded CPU a seat is not sampled at every tick. */
	if (ledger->nr_waiting)
		ledger->account.waited_at = post->now;
	account_level(&ledger->account, view);
	if (post->sample)
		account_sample(&ledger->account, post->change.tasks, post->waiting, post->now,
			       tick_ns);
	post->steady = false;
	if (ledger->depth > post->fence) {
		ledger->account.vtime += to_virtual(post->billed_ns, view->load);
		post->vtime = ledger->account.vtime;
		post->steady = post->sample && ledger->account.nr_tasks && ledger->account.steady;
	}
	post_census(post, ledger);
	bpf_spin_unlock(&ledger->lock);

	carry_worth(post, ledger);
	post->id = ledger->parent;
	return true;
}

/* Returns whether the first ledger was there. If not, nothing has been entered. */
static __always_inline bool post_all(struct posting *post)
{
	u64 leaf = post->id;

	if (leaf & (OWN_TASKS | AUTOGROUP_LEDGER) && !ledger_of(leaf) &&
	    open_ledger(leaf, leaf & OWN_TASKS ? leaf & ~OWN_TASKS : ROOT_LEDGER, 0) == -ENOSPC)
		count(CTR_FALLBACK_NO_GROUP);
	bpf_repeat(MAX_CGROUP_DEPTH + 2) {
		if (!post->id || !post_next(post))
			break;
	}
	return post->id != leaf;
}

/* CPUs may have yet to report that its tasks are gone, so take back all that it counts. */
static __always_inline void close_ledger(u64 id)
{
	struct ledger *ledger = ledger_of(id);
	u64 own = id | OWN_TASKS;
	struct posting post;

	if (!ledger)
		return;
	/* A CPU may have looked it up already. From here on that changes nothing. */
	bpf_spin_lock(&ledger->lock);
	ledger->closed = true;
	bpf_spin_unlock(&ledger->lock);
	bpf_map_delete_elem(&ledgers, &id);
	bpf_map_delete_elem(&ledgers, &own);
	post = (struct posting){.id = ledger->parent,
				.now = unlocked_now(),
				.change = {.load = -ledger->contributed,
					   .tasks = -ledger->account.nr_tasks,
					   .waiting = -ledger->nr_waiting,
					   .held = -ledger->nr_held},
				.sample = true,
				.crowded = true};
	if (post.change.tasks)
		post_all(&post);
}
