/* SPDX-License-Identifier: GPL-2.0-only */
/* The buckets of the log-linear histograms. Pure arithmetic, which the tests compile for the host.
 */
#pragma once

#include "declared.h"

/*
 * The first 2 << HISTOGRAM_STEP_BITS buckets are one unit wide. After them the width doubles every
 * 1 << HISTOGRAM_STEP_BITS buckets, and the last bucket has no upper end.
 */
static inline unsigned long long histogram_bucket(unsigned long long ns)
{
	unsigned long long units = ns >> HISTOGRAM_UNIT_SHIFT, bucket = 0;

	/* BPF cannot count leading zeroes, so search for the top bit. */
	for (unsigned int shift = 16; shift; shift /= 2) {
		if (units >> shift >> HISTOGRAM_STEP_BITS) {
			units >>= shift;
			bucket += shift << HISTOGRAM_STEP_BITS;
		}
	}
	bucket += units;
	return bucket < HISTOGRAM_BUCKETS ? bucket : HISTOGRAM_BUCKETS - 1;
}
