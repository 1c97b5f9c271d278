/* SPDX-License-Identifier: GPL-2.0-only */
/* Buckets are 64 ns wide up to 2 us, then 16 to each doubling up to 69 s. buckets.rs inverts this.
 */
#pragma once

#include "kernel.h"

#define UNIT_BITS  6
#define SUB_BITS   4
#define NR_BUCKETS 432

/* How many binary digits a number has. BPF has no instruction for that. */
static const u8 digits[256] = {
	[1] = 1,	 [2 ... 3] = 2,	  [4 ... 7] = 3,    [8 ... 15] = 4,
	[16 ... 31] = 5, [32 ... 63] = 6, [64 ... 127] = 7, [128 ... 255] = 8,
};

/* A global function, so that the verifier follows its branches once and not once per caller. */
__noinline u64 unbounded_bucket(u64 ns)
{
	/* The shift that leaves the top SUB_BITS + 1 bits. */
	u64 excess = ns >> (UNIT_BITS + SUB_BITS + 1), shift = 0;

	for (; excess > 255; excess >>= 8) {
		shift += 8;
		/* Keeps the compiler from working out every case, short times and long alike. */
		barrier_var(shift);
	}
	barrier_var(excess);
	shift += digits[excess & 255];
	return (shift << SUB_BITS) + (ns >> UNIT_BITS >> shift);
}

static __always_inline u64 bucket_of(u64 ns)
{
	u64 bucket = unbounded_bucket(ns);

	/* Keeps the compiler from checking one copy and indexing with another. */
	barrier_var(bucket);
	return min(bucket, NR_BUCKETS - 1);
}
