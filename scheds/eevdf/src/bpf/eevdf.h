/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The arithmetic of EEVDF. Pure.
 *
 * Virtual time is nanoseconds at nice 0. It wraps, so only differences mean anything. A load
 * times a virtual difference is a real lag scaled by 2^20, which keeps each product in 64 bits.
 */
#pragma once

#include "math/weights.h"

#define MIN_REQUEST_NS (100 * USEC)
#define MAX_REQUEST_NS (100 * MSEC)

struct entity {
	u64 vruntime;
	u64 deadline; /* relative to @vruntime while the entity is in no queue */
	s64 lag;      /* average - vruntime when it left; positive if it is owed service */
	u64 load;
	u32 carry; /* the remainder of the last charge, in virtual ns times @load */
	u32 request_ns;
};

/* The weighted average of a queue's vruntimes is exactly @vtime + @excess / @load. */
struct average {
	u64 vtime;
	s64 excess; /* at least 0 and below @load */
	u64 load;
};

/* Rounds up, so that running this long does reach @vtime. */
static inline u64 to_real(u64 vtime, u64 load)
{
	return (vtime * load + NICE_0_LOAD - 1) / NICE_0_LOAD;
}

/* Add @weighted, a sum of load * (vruntime - vtime), and move @vtime to the new average. */
static inline void average_adjust(struct average *avg, s64 weighted)
{
	s64 sum = avg->excess + weighted, load = avg->load, step;

	if (!load) {
		avg->excess = 0;
		return;
	}
	/* Round towards minus infinity: then the leftmost entity is always eligible. */
	step = sum >= 0 ? (s64)((u64)sum / (u64)load) : -(s64)((u64)(load - 1 - sum) / (u64)load);
	avg->vtime += step;
	avg->excess = sum - step * load;
}

static inline void average_add(struct average *avg, u64 vruntime, u64 load)
{
	s64 offset = vruntime - avg->vtime, weighted = offset * load;

	if (!avg->load) {
		*avg = (struct average){.vtime = vruntime, .load = load};
		return;
	}
	/* Measure from the heavier side, or a heavy entity joining a light queue overflows. */
	if (load > avg->load) {
		weighted = -offset * avg->load;
		avg->vtime = vruntime;
	}
	avg->load += load;
	average_adjust(avg, weighted);
}

/* Remove entities with a total of @load, whose load * vruntime add up to @moment modulo 2^64. */
static inline void average_remove(struct average *avg, u64 moment, u64 load)
{
	s64 weighted = load * avg->vtime - moment;

	avg->load -= load;
	average_adjust(avg, weighted);
}

static inline bool is_eligible(const struct average *avg, u64 vruntime)
{
#ifdef FEATURE_NO_ELIGIBILITY
	return true; /* a broken build, for proving that the tests notice */
#else
	return !time_before(avg->vtime, vruntime);
#endif
}

static inline u64 virtual_request(const struct entity *se)
{
	return to_virtual(se->request_ns, se->load);
}

/* @se ran for @ns. Returns whether that completed its request. */
static inline bool entity_charge(struct entity *se, struct average *avg, u64 ns)
{
	u64 scaled = ns * NICE_0_LOAD + se->carry, step = scaled / se->load;

	se->carry = scaled - step * se->load;
	se->vruntime += step;
	average_adjust(avg, step * se->load);
	return !time_before(se->vruntime, se->deadline);
}

static inline void entity_renew(struct entity *se)
{
	se->deadline = se->vruntime + virtual_request(se);
}

/* A new task gets half a request, as those it joins are on average half-way through theirs. */
static inline u64 first_deadline(const struct entity *se)
{
	return virtual_request(se) / 2;
}

/* The most lag that a task keeps: the longest turn on its queue, and a tick to notice its end. */
static inline u64 lag_limit_ns(u64 longest_request_ns, u64 hold_ns, u64 tick_ns)
{
	return max(longest_request_ns, hold_ns) + tick_ns;
}

/* Record @se's lag behind @vtime, up to @limit_ns of real time, before it is removed. */
static inline void entity_detach(struct entity *se, u64 vtime, u64 limit_ns)
{
	s64 limit = to_virtual(limit_ns, se->load);

	se->lag = clamp((s64)(vtime - se->vruntime), -limit, limit);
	se->deadline -= se->vruntime;
}

/* Add @se so that it has its old lag behind the average that includes it. */
static inline void entity_attach(struct entity *se, struct average *avg)
{
	s64 lag = avg->load ? se->lag + se->lag * (s64)se->load / (s64)avg->load : 0;

	se->vruntime = avg->vtime - lag;
	se->deadline += se->vruntime;
	average_add(avg, se->vruntime, se->load);
}

static inline s64 rescale(s64 vtime, u64 old_load, u64 new_load)
{
	return vtime * (s64)old_load / (s64)new_load;
}

/* Change the load of a detached entity. What it is owed and may still run stays the same. */
static inline void entity_rescale(struct entity *se, u64 load)
{
	se->lag = rescale(se->lag, se->load, load);
	se->deadline = rescale(se->deadline, se->load, load);
	se->load = load;
	se->carry = 0;
}

/* Change the load of an attached entity, and clamp its lag to @limit_ns. */
static inline void entity_reweight(struct entity *se, struct average *avg, u64 load, u64 limit_ns)
{
	u64 vtime = avg->vtime, deadline = vtime + rescale(se->deadline - vtime, se->load, load);
	s64 lag = vtime - se->vruntime;

	average_remove(avg, se->load * se->vruntime, se->load);
	entity_detach(se, vtime, limit_ns);
	if (se->lag != lag)
		deadline = vtime + rescale(se->deadline - se->lag, se->load, load);
	entity_rescale(se, load);
	se->vruntime = vtime - se->lag;
	se->deadline = deadline;
	average_add(avg, se->vruntime, load);
}

/* An eligible entity that yields gives up the rest of its request. */
static inline void entity_yield(struct entity *se, struct average *avg)
{
	if (!is_eligible(avg, se->vruntime))
		return;
	average_adjust(avg, (se->deadline - se->vruntime) * se->load);
	se->vruntime = se->deadline;
	entity_renew(se);
}

/*
 * The vruntime up to which @se runs undisturbed once it is picked: its deadline, or where it
 * stops being eligible if another entity asks for less than it does. It gets that shorter request
 * in any case, or two long ones would overtake each other in ever smaller steps.
 */
static inline u64 protection(const struct entity *se, const struct average *avg, u64 shortest_ns)
{
	struct average others = *avg;
	u64 until;

	if (shortest_ns >= se->request_ns || avg->load <= se->load)
		return se->deadline;
	average_remove(&others, se->load * se->vruntime, se->load);
	until = se->vruntime + max((u64)time_delta(others.vtime + 1, se->vruntime),
				   to_virtual(shortest_ns, se->load));
	return time_before(until, se->deadline) ? until : se->deadline;
}

/*
 * The lag of an entity that slept in debt. The kernel leaves such a task in the queue until the
 * others have caught up. Those had @others as their load, and have since advanced by @served.
 */
static inline s64 lag_after_sleep(const struct entity *se, u64 others, u64 served)
{
	u64 debt = -se->lag;

	if (!others || served >= debt + debt * se->load / others)
		return 0;
	return min(se->lag + (s64)(served * others / (others + se->load)), (s64)0);
}

/* The request that stands for a latency-nice level. */
static inline u64 latency_nice_request(u64 base_ns, s32 level)
{
	return clamp(base_ns * NICE_0_WEIGHT / nice_weight(level), MIN_REQUEST_NS, MAX_REQUEST_NS);
}

/* The moving average of the CPU time that a task uses between sleeps. */
static inline u32 average_burst(u32 average_ns, u64 burst_ns)
{
	return average_ns + ((s64)min(burst_ns, SEC_NS) - average_ns) / 8;
}

/* Whether two tasks that change partner so often are one of many, and best left apart. */
static inline bool wakes_wide(u32 waker_flips, u32 wakee_flips, u32 llc_size)
{
	u64 fewer = min(waker_flips, wakee_flips);

	return fewer >= llc_size && max(waker_flips, wakee_flips) >= fewer * llc_size;
}
