/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A seat is one cgroup's presence on one CPU: its runnable tasks there, the CPU time that its
 * ledgers have yet to hear of, and the gate's last verdict. So a switch touches nothing shared.
 *
 * Each seat has a lane, the queue in which its held tasks wait. Seats that have had tasks lately
 * are listed in a ring, which each tick goes round.
 */
#pragma once

#include "core/held.h"
#include "features/cgroups/posting.h"

/* The loader overwrites this. */
const volatile u32 seats_per_cpu = 64;

/*
 * Takes the tasks for whose cgroups a CPU has no seat left, and is settled anew for each. They pay
 * and keep their quotas, but are not held for their shares. As a link or a rival, it means none.
 */
#define SPARE_SEAT 0

#define MAX_SEAT_PROBES 32

/* For how many reviews a seat remembers having been empty. */
#define EMPTIED_REVIEWS 2

/* seat.members has the tasks' weights above their number, so that one atomic step changes both. */
#define MEMBER_BITS 24

/* Written under its CPU's run-queue lock, unless said otherwise. Other CPUs read it as a hint. */
struct seat {
	u64 group;	/* the address of a task_group, which is alive while there are members */
	u64 members;	/* atomic */
	u64 open_until; /* its tasks pass without a look until then */
	u64 unbilled_ns;
	u64 billed_members; /* @members when that last grew */
	u64 allowance_ns;   /* how much of that may gather */
	u32 realm;
	u32 modest_ns; /* how long it may run and stay modest: see math/shares.h */
	u16 reach;     /* how many CPUs the last of its tasks to be judged may use */
	u16 index;     /* (c) */
	u16 next;      /* in the ring */
	u16 rival;     /* the seat that it yields to */
	u16 met;       /* the seat that was running when a task last came here, and */
	u8 outcome;    /* what that meant */
	u8 bar;	       /* the least pass with which a task runs; PASS_NONE if it is open */
	bool dry;      /* it is barred for want of quota */
	bool strict;   /* its allowance is too short for the tick: each task is judged and timed */
	bool listed;
	bool timed;   /* it is in its CPU's heap of looks */
	bool awaited; /* (a) some seat yields to it */
	u8 emptied;   /* (a) set as its last task leaves; each review counts it down */
	bool idle;
	u64 leaf_members; /* see struct posting; 0 if tasks keep their own loads */
	u64 worth;

	u64 ledger;
	u64 settled_at;
	u64 changed_at;	 /* when it was last barred or opened */
	u64 occupied_at; /* when a tick last found tasks here */
	struct census posted;
};

MACHINE_ARRAY(seats, struct seat);

static __always_inline struct seat *seat_at(const struct cgroups_cpu *gate, u32 index)
{
	index += gate->first_seat;
	return bpf_map_lookup_elem(&seats, &index);
}

static __always_inline u64 lane_of(const struct cgroups_cpu *gate, const struct seat *seat)
{
	return HELD_QUEUE(gate->first_seat + seat->index);
}

static __always_inline u32 nr_seated(const struct seat *seat)
{
	return READ_ONCE(seat->members) & ((1 << MEMBER_BITS) - 1);
}

static __always_inline u64 load_of(u64 members)
{
	return members >> MEMBER_BITS << LOAD_SHIFT;
}

static __always_inline u64 member_of_weight(u32 weight)
{
	return (u64)weight << MEMBER_BITS | 1;
}

static __always_inline bool has_held_tasks(const struct cgroups_cpu *gate, const struct seat *seat)
{
	return scx_bpf_dsq_nr_queued(lane_of(gate, seat)) > 0;
}

static __always_inline s32 seats_init_cpu(struct cpu_state *cpu, u32 rank)
{
	struct cgroups_cpu *gate = &cpu->cgroups;
	u32 index;

	gate->id = cpu->id;
	gate->first_seat = rank * seats_per_cpu;
	bpf_for(index, 0, seats_per_cpu) {
		struct seat *seat = seat_at(gate, index);
		s32 err;

		if (!seat)
			return -ENOENT;
		seat->index = index;
		err = scx_bpf_create_dsq(lane_of(gate, seat), NUMA_NO_NODE);
		if (err)
			return err;
	}
	return 0;
}

static __always_inline struct seat *probe_seat(const struct cgroups_cpu *gate, u64 group, u32 probe)
{
	return seat_at(gate,
		       1 + ((group * 0x9e3779b97f4a7c15ULL >> 40) + probe) % (seats_per_cpu - 1));
}

/* The seat of @group in @realm on @gate's CPU, which need not be locked; SPARE_SEAT if it has none.
 */
__noinline u32 find_seat(const struct cgroups_cpu *gate __arg_nonnull, u64 group, u32 realm)
{
	u32 probe;

	bpf_for(probe, 0, MAX_SEAT_PROBES) {
		const struct seat *seat = probe_seat(gate, group, probe);

		if (!seat || !seat->ledger)
			break;
		if (seat->group == group && seat->realm == realm)
			return seat->index;
	}
	return SPARE_SEAT;
}

/* find_seat(), or else take over one that is not in use. */
__noinline u32 claim_seat(const struct cgroups_cpu *gate __arg_nonnull, u64 group, u32 realm)
{
	u32 probe, index = find_seat(gate, group, realm);

	if (index != SPARE_SEAT)
		return index;
	bpf_for(probe, 0, MAX_SEAT_PROBES) {
		struct seat *seat = probe_seat(gate, group, probe);

		if (!seat || seat->listed || seat->timed || seat->unbilled_ns || nr_seated(seat))
			continue;
		index = seat->index;
		*seat = (struct seat){
			.group = group, .realm = realm, .index = index, .ledger = ledger_id(group)};
		return index;
	}
	count(CTR_FALLBACK_NO_SEAT);
	return SPARE_SEAT;
}

/* Make @seat the first of the ring. */
__noinline int list_seat(struct cgroups_cpu *gate __arg_nonnull, struct seat *seat __arg_nonnull)
{
	struct seat *last = gate->nr_listed ? seat_at(gate, gate->last_listed) : seat;

	if (!last || seat->listed || seat->index == SPARE_SEAT)
		return 0;
	seat->listed = true;
	seat->next = last->next;
	last->next = seat->index;
	gate->last_listed = last->index;
	gate->nr_listed++;
	return 0;
}

/* Take @first, which follows @last, out of the ring. */
static __always_inline void unlist_first(struct cgroups_cpu *gate, struct seat *last,
					 struct seat *first)
{
	last->next = first->next;
	first->listed = false;
	gate->nr_listed--;
}

/* How many seats one trip round the ring passes. */
#define MAX_RING_WALK 32

/* Go round @gate's ring from its first, with @seat, which is a struct seat *. */
#define for_each_listed(seat, gate)                                       \
	seat = seat_at(gate, (gate)->last_listed);                        \
	bpf_repeat(min((u32)READ_ONCE((gate)->nr_listed), MAX_RING_WALK)) \
		if (!seat || !(seat = seat_at(gate, seat->next)))         \
			break;                                            \
		else

static __always_inline struct census take_census(const struct cgroups_cpu *gate,
						 const struct seat *seat)
{
	const struct cpu_state *cpu = cpu_state(gate->id);
	struct census census = {};

	/* The kernel does not count throttled tasks as runnable either. */
	if (!cpu || seat->dry || !nr_seated(seat))
		return census;
	census.load = load_of(READ_ONCE(seat->members));
	census.tasks = nr_seated(seat);
	census.waiting = max(census.tasks - (cpu->busy && gate->running == seat->index), 0);
	if (seat->bar)
		census.held = census.waiting;
	return census;
}

/* Enter @seat's bill into its ledgers, and with post->sample that it now has @census. */
__noinline int post_seat(struct cgroups_cpu *gate __arg_nonnull, struct seat *seat __arg_nonnull,
			 const struct census *census __arg_nonnull,
			 struct posting *post __arg_nonnull)
{
	post->id = seat->ledger;
	post->cpu = gate->id;
	post->fence = realm_level(seat->realm);
	post->used_ns = seat->unbilled_ns;
	/* The tasks that ran may be asleep by now, and would be billed as if they weighed nothing.
	 */
	if (seat->ledger & OWN_TASKS && post->used_ns)
		post->leaf_load = load_of(seat->billed_members);
	/* Without a tick it ran alone and under no quota. A new one must not be billed for its
	 * past. */
	post->billed_ns = any_nohz_full ? min(seat->unbilled_ns, 4 * tick_ns) : seat->unbilled_ns;
	post->allowance_ns = 2 * tick_ns;
	seat->unbilled_ns = 0;
	if (post->sample) {
		post->waiting = census->waiting;
		post->change = (struct census){.load = census->load - seat->posted.load,
					       .tasks = census->tasks - seat->posted.tasks,
					       .waiting = census->waiting - seat->posted.waiting,
					       .held = census->held - seat->posted.held};
		seat->posted = *census;
	}
	post->unposted_load = census->load - seat->posted.load;
	/* A cgroup that is gone has taken back what it counted. */
	if (!post_all(post))
		seat->posted = (struct census){};
	gate->unsettled |= seat->posted.tasks > 0;
	return 0;
}

/* How long @seat may run and stay modest, after the posting @post. */
__noinline u32 modest_room(const struct seat *seat __arg_nonnull,
			   const struct posting *post __arg_nonnull)
{
	u64 rate = modest_rate(post->worth ?: 1, post->all, seat->reach ?: 1), at;
	struct ledger *leaf = ledger_of(seat->ledger);

	if (!leaf)
		return 0;
	at = modest_after(leaf->modest_at, post->now, post->billed_ns, rate);
	WRITE_ONCE(leaf->modest_at, at);
	return min(time_delta(post->now, at) * rate >> RATE_SHIFT, 2 * tick_ns);
}

/* Settle @seat with its ledgers, whose answer is in its CPU's posting. A @sample is from a tick. */
__noinline int settle_seat(struct cgroups_cpu *gate __arg_nonnull, struct seat *seat __arg_nonnull,
			   u64 now, bool sample)
{
	struct posting *post = posting_of(gate->id);
	u64 ledger = nr_seated(seat) ? ledger_id(seat->group) : seat->ledger;
	struct census census = {};
	bool weighed;

	if (!post)
		return 0;
	/* The group has gained children, or another has its address, or this is the spare seat. */
	if (unlikely(ledger != seat->ledger)) {
		*post = (struct posting){.now = now, .sample = true, .crowded = true};
		post_seat(gate, seat, &census, post);
		seat->ledger = ledger;
	}
	*post = (struct posting){
		.now = now, .sample = sample, .crowded = gate->nr_listed > 1 && !sample};
	census = take_census(gate, seat);
	if (ledger & AUTOGROUP_LEDGER && census.tasks)
		post->leaf_load = group_weight(group_at(seat->group));
	post_seat(gate, seat, &census, post);

	weighed = shares_apply() && ledger != (ROOT_LEDGER | OWN_TASKS);
	seat->leaf_members = weighed ? post->leaf_members : 0;
	seat->worth = post->worth;
	seat->idle = weighed && post->idle;
	seat->allowance_ns = post->allowance_ns;
	seat->strict = post->allowance_ns < tick_ns;
	seat->modest_ns = modest_room(seat, post);
	seat->settled_at = now;
	seat->met = SPARE_SEAT;
	return 0;
}
