/* SPDX-License-Identifier: GPL-2.0-only */
/* How much CPU time tasks may take out of turn, and still have had no more than their share. Pure.
 */
#pragma once

#include "math/base.h"

/* The whole of a CPU. */
#define SHARE_SHIFT 20

/* Neither thrift nor excess is remembered beyond this. */
#define MAX_CREDIT_NS ((s64)(20 * MSEC))

struct credit {
	s64 ns;
	u64 updated_at;
};

/* Up to @now, tasks of @weight among @total have used @used_ns more. */
static inline void credit_update(struct credit *credit, u64 now, u64 weight, u64 total, u64 used_ns)
{
	u64 share = (weight << SHARE_SHIFT) / max(total, max(weight, 1ULL));
	u64 earned =
		min((u64)time_delta(now, credit->updated_at), 60 * SEC_NS) * share >> SHARE_SHIFT;

	credit->ns = clamp(credit->ns + (s64)(earned - used_ns), -MAX_CREDIT_NS, MAX_CREDIT_NS);
	credit->updated_at = now;
}
