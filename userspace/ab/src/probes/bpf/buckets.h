/* SPDX-License-Identifier: GPL-2.0-only */
/* Buckets are 64 ns wide up to 2 us, then 16 to each doubling up to 69 s. buckets.rs inverts this.
 */
#pragma once

#include "kernel.h"

#define UNIT_BITS  6
#define SUB_BITS   4
#define NR_BUCKETS 432

/* A global function, so that the verifier follows its branches once and not once per caller. */
__noinline u64 unbounded_bucket(u64 ns)
{
	u64 units = ns >> UNIT_BITS, shift = 0;

	/* A binary search for the shift that leaves the top SUB_BITS + 1 bits. */
	for (u32 step = 16; step; step /= 2) {
		if (units >> step >> SUB_BITS) {
			units >>= step;
			shift += step;
		}
	}
	return (shift << SUB_BITS) + units;
}

static __always_inline u64 bucket_of(u64 ns)
{
	u64 bucket = unbounded_bucket(ns);

	/* Keeps the compiler from checking one copy and indexing with another. */
	barrier_var(bucket);
	return min(bucket, NR_BUCKETS - 1);
}
