/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The arithmetic of cpu.max. Pure.
 *
 * A group's pool gains its quota each period, up to quota plus burst. Tasks pay after running,
 * so the pool goes negative, and the debt is carried: however coarsely use is noticed, the
 * long-run rate is exact.
 */
#pragma once

#include "math/base.h"

/* Debt is forgiven past what this long would repay, or it would outlive its cause for ever. */
#define MAX_DEBT_NS (60 * SEC_NS)

struct bandwidth_limit {
	u64 quota_ns;
	u64 period_ns;
	u64 burst_ns;
};

struct bandwidth_pool {
	struct bandwidth_limit limit;
	s64 runtime_ns;
	u64 period_end;
};

/* Bring @pool up to @now. A changed @limit starts it afresh. */
static __always_inline void pool_refill(struct bandwidth_pool *pool,
					const struct bandwidth_limit *limit, u64 now)
{
	s64 full = limit->quota_ns + limit->burst_ns;
	u64 periods, missing;

	if (pool->limit.quota_ns != limit->quota_ns || pool->limit.period_ns != limit->period_ns ||
	    pool->limit.burst_ns != limit->burst_ns) {
		pool->limit = *limit;
		pool->runtime_ns = limit->quota_ns;
		pool->period_end = now + limit->period_ns;
	}
	if (time_before(now, pool->period_end))
		return;
	periods = (now - pool->period_end) / limit->period_ns + 1;
	pool->period_end += periods * limit->period_ns;
	missing = full - pool->runtime_ns;
	if (periods > missing / limit->quota_ns)
		pool->runtime_ns = full;
	else
		pool->runtime_ns += periods * limit->quota_ns;
}

/* Take @ns, or give it back if negative. */
static __always_inline void pool_spend(struct bandwidth_pool *pool, s64 ns)
{
	const struct bandwidth_limit *limit = &pool->limit;
	s64 deepest = -(s64)(MAX_DEBT_NS / limit->period_ns * limit->quota_ns);

	pool->runtime_ns =
		clamp(pool->runtime_ns - ns, deepest, (s64)(limit->quota_ns + limit->burst_ns));
}

/* How long from @now until @pool has something in it; 0 if it has. */
static __always_inline u64 pool_wait(const struct bandwidth_pool *pool, u64 now)
{
	if (pool->runtime_ns > 0)
		return 0;
	return pool->period_end - now +
	       (u64)-pool->runtime_ns / pool->limit.quota_ns * pool->limit.period_ns;
}
