/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * How much of the fastest CPU a task needs, or a CPU's tasks together. Pure.
 *
 * It has the half-life of the kernel's own signal, 32 ms, and like that one counts time at half
 * speed as half the work. But work that has had no pause for long shows only that the CPU is too
 * slow, not by how much, so that counts double whatever the speed.
 */
#pragma once

#include "math/base.h"

/* The fastest CPU at its highest frequency. */
#define FULL_CAPACITY 1024

/* Utilisation keeps this many more bits, so that small steps are not rounded away. */
#define UTILISATION_SHIFT 5
#define FULL_UTILISATION  (FULL_CAPACITY << UTILISATION_SHIFT)

#define HALF_LIFE_NS (32 * MSEC)

/* Work without a pause for longer than this is saturation. */
#define SATURATED_US 16000

struct utilisation {
	u16 value;
	u16 unbroken_us; /* up to SATURATED_US */
};

/* What @ns leave of @value. Within a half-life, (2T - t) / (2T + t) stands for e^(-t / T). */
static inline u64 faded(u64 value, u64 ns)
{
	u64 halvings = ns / HALF_LIFE_NS, rest = ns % HALF_LIFE_NS, twice = 92 * MSEC;

	return (value >> min(halvings, 16ULL)) * (twice - rest) / (twice + rest);
}

/* Of the last @elapsed_ns, @ran_ns were work at @speed, which is out of FULL_CAPACITY. */
static inline void utilisation_update(struct utilisation *u, u64 elapsed_ns, u64 ran_ns, u64 speed)
{
	u64 ran = min(ran_ns, elapsed_ns), work = ran * speed / FULL_CAPACITY;

	if (ran < elapsed_ns - elapsed_ns / 8)
		u->unbroken_us = 0;
	else if (u->unbroken_us == SATURATED_US)
		work = 2 * ran;
	else
		u->unbroken_us = min(u->unbroken_us + ran / USEC, (u64)SATURATED_US);
	u->value = FULL_UTILISATION -
		   faded(FULL_UTILISATION - faded(u->value, time_delta(elapsed_ns, work)), work);
}

static inline u32 capacity_used(const struct utilisation *u)
{
	return (u->value + (1 << UTILISATION_SHIFT) / 2) >> UTILISATION_SHIFT;
}

/* What a task is expected to need for its next burst, after one that ended at @used. */
static inline u32 next_peak(u32 peak, u32 used)
{
	return max(used, (3 * peak + used) / 4);
}

/* Whether @demand leaves a fifth of @capacity spare, as the kernel asks. */
static inline bool fits_capacity(u32 demand, u32 capacity)
{
	return demand * 5 < capacity * 4;
}
