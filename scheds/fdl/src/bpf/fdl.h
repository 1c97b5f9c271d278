/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The arithmetic of the bucket model. Pure.
 *
 * A bucket with share s and round-robin deadline R fills at rate s, drains at rate 1 while it
 * runs, and holds s * R. Its level is kept as the time at which it would overflow: its deadline.
 */
#pragma once

#include "math/weights.h"

/* One CPU as a share or a bandwidth, and no boost. */
#define UNIT 1024ULL

/* A CPU's shares add up to this. What is left over keeps the deadlines feasible. */
#define USABLE 970ULL

/* The least that a miss sets a CPU's clock back. */
#define MIN_SETBACK_NS (50 * USEC)

/* The part of a bucket's @weight that counts on a CPU with @here of its @total runnable tasks. */
static inline u64 local_weight(u64 weight, u64 here, s64 total)
{
	return max(weight * here / max(total, (s64)max(here, 1ULL)), 1ULL);
}

/*
 * The part of a CPU, out of UNIT, for buckets whose guarantees there add up to @guaranteed, when
 * all else weighs @weighted: their guarantee or their weight's due, whichever is more, but never
 * the last @floor.
 */
static inline u64 guaranteed_part(u64 guaranteed, u64 weighted, u64 floor)
{
	if (!guaranteed)
		return 0;
	if (!weighted)
		return UNIT;
	return min(UNIT - floor,
		   max(guaranteed * UNIT / USABLE, guaranteed * UNIT / (guaranteed + weighted)));
}

/* The share of an entity that has @weight among the @total that divide @part of a CPU. */
static inline u64 share_of(u64 part, u64 weight, u64 total)
{
	return max(part * weight * USABLE / (max(total, 1ULL) * UNIT), 1ULL);
}

/* How long an empty bucket takes to fill. One that held less than a slice would run for free. */
static inline u64 fill_time(u64 rr_ns, u64 share, u64 min_slice_ns)
{
	return max(rr_ns, min_slice_ns * UNIT / share);
}

/* The deadline after running for @ns until @clock. A bucket cannot be emptier than empty. */
static inline u64 drain(u64 deadline, u64 clock, u64 ns, u64 share, u64 fill_ns)
{
	return clock + min((s64)(deadline - clock + ns * UNIT / share), (s64)fill_ns);
}

/* The deadline of a bucket that has work again. Sleep earns nothing, and recent use is owed. */
static inline u64 resume(u64 deadline, u64 clock, u64 soonest_ns, u64 fill_ns)
{
	return clock + clamp((s64)(deadline - clock), (s64)soonest_ns, (s64)fill_ns);
}

/* How far a CPU's clock goes back when its earliest deadline is @overdue_ns past. */
static inline u64 setback(u64 overdue_ns, u64 shortest_rr_ns)
{
	return max(overdue_ns + shortest_rr_ns / 4, MIN_SETBACK_NS);
}

/* How long an entity may run when another's deadline is @due_in_ns away. */
static inline u64 run_length(u64 due_in_ns, u64 min_slice_ns)
{
	return max(due_in_ns * USABLE / UNIT, min_slice_ns);
}

/*
 * How long an entity may run on end: as long as a full bucket lasts, or until its rival would be
 * due first. An empty bucket runs for free, so a small share would otherwise get several times its
 * due. The actual level is no limit, or spare time would make all runs ever shorter.
 */
static inline u64 longest_run(u64 rival_due_in_ns, u64 share, u64 fill_ns)
{
	return max(fill_ns * share / (UNIT - share), (u64)time_delta(rival_due_in_ns, fill_ns));
}

/* A CPU must have more slack than this to suit a wakee. */
static inline u64 slack_needed(u64 wakeup_ns, u64 margin)
{
	return wakeup_ns * margin / UNIT;
}

/* How much load competes for each whole CPU that the guarantees leave. Lower is better. */
static inline u64 crowding(u64 guaranteed, u64 load, u64 floor)
{
	return load * UNIT /
	       (UNIT - guaranteed_part(guaranteed, max(load >> LOAD_SHIFT, 1ULL), floor));
}

/* The bandwidth of a bucket that @claims a part of its family's, among claims of @total. */
static inline u64 family_share(u64 bandwidth, u64 claims, u64 total)
{
	return max(bandwidth * claims / max(total, 1ULL), 1ULL);
}

/* An average that moves a quarter of the way each period, and does reach zero. */
static inline u64 smooth(u64 average, u64 sample)
{
	return (3 * average + sample) / 4;
}

/* One step of the bandwidth loop: raise a bucket that waits and is short of its guarantee. */
static inline u64 next_boost(u64 boost, u64 guarantee, u64 use, u64 wait, u64 max_boost)
{
	if (use < guarantee && wait > use * 100 / UNIT)
		boost += (guarantee - use) * 256 / guarantee;
	else
		boost -= ((boost - UNIT) * 20 + UNIT - 1) / UNIT;
	return min(boost, max_boost * UNIT);
}

/* The turn of one of @nr_tasks in an entity: shorter in a long queue, down to a quarter. */
static inline u64 turn_length(u64 slice_ns, u64 nr_tasks)
{
	return clamp(8 * slice_ns / max(nr_tasks, 1ULL), slice_ns / 4, slice_ns);
}
