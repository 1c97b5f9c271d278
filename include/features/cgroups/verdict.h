/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Whether a seat is open. It is barred for one of two reasons: its cgroup is out of quota, or it is
 * ahead of its share while a rival has tasks on the same CPU. So a share never makes a CPU idle.
 */
#pragma once

#include "features/cgroups/looks.h"

/* The least that a task runs between two looks, which is also the turn of one in its grace. */
#define MIN_ALLOWANCE_NS (100 * USEC)

/* The longest between two looks at a dry seat, which is how soon a raised quota applies. */
#define POLL_PERIOD_NS (240 * MSEC)

/* Polls fall on multiples of this, so that many share an interrupt. */
#define POLL_GRID_NS (4 * MSEC)

/* How many seats one is compared with. */
#define MAX_RIVAL_SEATS 8

static __always_inline void set_bar(struct cgroups_cpu *gate, struct seat *seat, u8 bar, u64 now)
{
	if (!bar != !seat->bar) {
		gate->nr_barred += bar ? 1 : -1;
		seat->changed_at = now;
		/* Its rival may be held, and have been waiting for this. */
		gate->reconsider |= bar && gate->nr_barred > 1;
	}
	seat->bar = bar;
	seat->open_until = 0;
	gate->open_until = 0;
}

static __always_inline void yield_to(struct cgroups_cpu *gate, struct seat *seat,
				     struct seat *rival, u64 now)
{
	seat->rival = rival->index;
	WRITE_ONCE(rival->awaited, true);
	set_bar(gate, seat, PASS_ALWAYS, now);
}

static __always_inline bool can_contend(const struct seat *seat, const struct seat *other)
{
	return other->index != seat->index && other->index != SPARE_SEAT && nr_seated(other) &&
	       !other->dry && other->realm == seat->realm;
}

static __always_inline bool is_session(const struct seat *seat)
{
	return seat->ledger & AUTOGROUP_LEDGER || seat->ledger == (ROOT_LEDGER | OWN_TASKS);
}

/*
 * Whether @seat owes @other nothing for now. A server may start a session for each connection, and
 * would then be held at each message. So a session counts only while it keeps wanting the CPU.
 */
static __always_inline bool is_excused(const struct seat *seat, const struct seat *other)
{
	return READ_ONCE(other->emptied) && is_session(seat) && is_session(other);
}

/* @seat may run for @ns, by its @standing against a rival. */
static __always_inline void limit_allowance(struct seat *seat, u64 ns,
					    const struct standing *standing)
{
	seat->allowance_ns = min(seat->allowance_ns, ns);
#ifdef POLICY_USES_LOAD
	/* The policy's own slices end such a turn in time. */
	if (!standing->light)
		return;
#endif
	seat->strict |= ns < tick_ns;
}

/*
 * Have @seat yield to the one at @index if it is a quantum ahead, or has been and is not yet level.
 * Otherwise lower its allowance to what would take it that far.
 */
__noinline int contend(struct cgroups_cpu *gate __arg_nonnull, struct seat *seat __arg_nonnull,
		       u32 index, u64 now)
{
	struct seat *other = seat_at(gate, index), *last;
	struct standing standing = {};

	if (!other || !can_contend(seat, other) || is_excused(seat, other))
		return false;
	gate->comparisons++;
	if (!compare_ledgers(seat->ledger, other->ledger, now, &standing) || !standing.owed)
		return false;
	if (standing.room_ns && !(standing.ahead && seat->rival == index)) {
		limit_allowance(seat, standing.room_ns, &standing);
		return false;
	}
	if (seat->modest_ns >= MIN_ALLOWANCE_NS && standing.above_leaf) {
		limit_allowance(seat, seat->modest_ns, &standing);
		return false;
	}
	yield_to(gate, seat, other, now);
	last = seat_at(gate, gate->last_rival);
	if (!last || !can_contend(seat, last) || standing.depth <= gate->last_rival_depth) {
		gate->last_rival = index;
		gate->last_rival_depth = standing.depth;
	}
	return true;
}

/* Bar or open @seat, which has quota, by its share. */
__noinline int rank_seat(struct cgroups_cpu *gate __arg_nonnull, struct seat *seat __arg_nonnull,
			 u64 now)
{
	u32 rival = seat->rival, last_rival = gate->last_rival;
	bool was_barred = seat->bar;
	struct seat *other;

	if (gate->nr_listed > 1 && seat->listed && shares_apply()) {
		gate->comparisons = 0;
		/* On a long ring the walk may miss a rival that was found before. */
		if (contend(gate, seat, rival, now) ||
		    (last_rival != rival && contend(gate, seat, last_rival, now)))
			return 0;
		for_each_listed(other, gate) {
			if (gate->comparisons >= MAX_RIVAL_SEATS)
				break;
			if (other->index != rival && other->index != last_rival &&
			    contend(gate, seat, other->index, now))
				return 0;
		}
	}
	seat->rival = SPARE_SEAT;
	set_bar(gate, seat, PASS_NONE, now);
	if (was_barred && has_held_tasks(gate, seat))
		plan_look(gate, seat, now);
	if (!seat->strict && seat->index != SPARE_SEAT)
		seat->open_until = seat->settled_at + 2 * tick_ns;
	return 0;
}

/* Settle @seat, and bar or open it. A @sample is from a tick. */
__noinline int judge_seat(struct cgroups_cpu *gate __arg_nonnull, struct seat *seat __arg_nonnull,
			  u64 now, bool sample)
{
	struct posting *post = posting_of(gate->id);
	u64 poll_at = (now + POLL_PERIOD_NS) / POLL_GRID_NS * POLL_GRID_NS;
	bool was_dry = seat->dry;

	if (!post)
		return 0;
	settle_seat(gate, seat, now, sample);
	seat->dry = post->wait_ns;
	if (!seat->dry) {
		if (was_dry)
			list_seat(gate, seat);
		return rank_seat(gate, seat, now);
	}
	seat->rival = SPARE_SEAT;
	gate->reconsider |= !was_dry && seat->awaited;
	set_bar(gate, seat, post->bar, now);
	if (seat->index == SPARE_SEAT)
		poll_at = now + POLL_GRID_NS;
	return plan_look(gate, seat, earlier(now + post->wait_ns, poll_at));
}

/* What a task's arrival means for the seat that has been running. */
enum outcome {
	POLICY_DECIDES,
	IT_YIELDS,   /* for its share */
	IT_IS_IDLE,  /* by cpu.idle, and the newcomer is not */
	IT_OUTRANKS, /* the other way round */
};

/* A task has come to @seat, which is open. The answer is kept until that is next settled. */
__noinline int meet(struct cgroups_cpu *gate __arg_nonnull, struct seat *seat __arg_nonnull,
		    u64 now)
{
	struct seat *running = seat_at(gate, gate->running);
	struct standing standing = {};

	if (!running || !can_contend(seat, running) || !seat->listed || !shares_apply() ||
	    is_excused(running, seat))
		return POLICY_DECIDES;
	if (seat->met != running->index) {
		seat->met = running->index;
		seat->outcome = POLICY_DECIDES;
		if (!compare_ledgers(running->ledger, seat->ledger, now, &standing))
			return POLICY_DECIDES;
		if (standing.owed && !standing.room_ns && !standing.idle[1] &&
		    (running->modest_ns < MIN_ALLOWANCE_NS || !standing.above_leaf))
			seat->outcome = IT_YIELDS;
		else if (standing.idle[0] != standing.idle[1])
			seat->outcome = standing.idle[0] ? IT_IS_IDLE : IT_OUTRANKS;
	}
	if (seat->outcome == IT_YIELDS)
		yield_to(gate, running, seat, now);
	return seat->outcome;
}
