/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The kernel's weights for nice levels and cgroups. Pure.
 *
 * A "load" is a weight with LOAD_SHIFT fraction bits, which it needs once a cgroup's weight is
 * divided among a thousand threads.
 */
#pragma once

#include "math/base.h"

#define NICE_0_WEIGHT 1024
#define IDLE_WEIGHT   3

#define LOAD_SHIFT  10
#define NICE_0_LOAD ((u64)NICE_0_WEIGHT << LOAD_SHIFT)

/* These bounds keep every product of a load and a virtual time inside 64 bits. */
#define MIN_LOAD       (1ULL << 6)
#define MAX_LOAD       (1ULL << 30)
#define MAX_GROUP_LOAD (1ULL << 33)

static const u32 nice_weights[40] = {
	88761, 71755, 56483, 46273, 36291, 29154, 23254, 18705, 14949, 11916, /* -20 */
	9548,  7620,  6100,  4904,  3906,  3121,  2501,	 1991,	1586,  1277,  /* -10 */
	1024,  820,   655,   526,   423,   335,	  272,	 215,	172,   137,   /* 0 */
	110,   87,    70,    56,    45,	   36,	  29,	 23,	18,    15,    /* 10 */
};

static inline u32 nice_weight(s32 nice)
{
	u64 index = (u32)(nice + 20);

	/* The barrier keeps the compiler from testing one register and indexing with another. */
	asm volatile("" : "+r"(index));
	return index < 40 ? nice_weights[index] : NICE_0_WEIGHT;
}

/* How far @ns of running advances the virtual time of a task of @load. */
static inline u64 to_virtual(u64 ns, u64 load)
{
	return ns * NICE_0_LOAD / load;
}

/*
 * A task's load after climbing one level of the cgroup tree. It had @load inside a group whose
 * members add up to @members and which has @group_load among its own siblings. @member is the
 * task itself or the subgroup that holds it, and bounds @members where that sum lags behind.
 */
static inline u64 load_within_parent(u64 load, u64 member, s64 members, u64 group_load)
{
	return load * group_load / max(members, (s64)member);
}
