/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Renewing a slice by parts. Pure.
 *
 * A task that works in short bursts would otherwise run a slice's worth of them at the front of the
 * queue, be cut off in the middle of one, and wait a whole round. Its share is the same either way.
 */
#pragma once

#include "math/base.h"

/* The place of a task that was at @key, for having @used this much of a @slice that ends at @fresh.
 */
static inline u64 renew_part(u64 key, u64 fresh, u64 used, u64 slice)
{
	u64 way = min((u64)time_delta(fresh, key), SEC_NS);

	return fresh - way + way * min(used, slice) / max(slice, 1ULL);
}
