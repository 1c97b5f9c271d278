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
	u64 cpus[2]; /* by id modulo 64: those that drew on it in this period, and in the last */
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
	if (pool->cpus[0])
		pool->cpus[1] = pool->cpus[0];
	pool->cpus[0] = 0;
	missing = full - pool->runtime_ns;
	if (periods > missing / limit->quota_ns)
		pool->runtime_ns = full;
	else
		pool->runtime_ns += periods * limit->quota_ns;
}

/* @cpu has used @ns. */
static __always_inline void pool_spend(struct bandwidth_pool *pool, u64 ns, u32 cpu)
{
	const struct bandwidth_limit *limit = &pool->limit;
	s64 deepest = -(s64)(MAX_DEBT_NS / limit->period_ns * limit->quota_ns);

	pool->runtime_ns = max(pool->runtime_ns - (s64)ns, deepest);
	if (ns)
		pool->cpus[0] |= 1ULL << cpu % 64;
}

/* How long from @now until @pool has something in it; 0 if it has. */
static __always_inline u64 pool_wait(const struct bandwidth_pool *pool, u64 now)
{
	if (pool->runtime_ns > 0)
		return 0;
	return pool->period_end - now +
	       (u64)-pool->runtime_ns / pool->limit.quota_ns * pool->limit.period_ns;
}

/*
 * How long one of @nr_cpus may run on @pool before it looks again. Others are doing the same, so it
 * gets half of an even part, and their last steps together are small.
 */
static __always_inline u64 pool_allowance(const struct bandwidth_pool *pool, u32 nr_cpus)
{
	u64 users = __builtin_popcountll(pool->cpus[0] | pool->cpus[1]) * ((nr_cpus + 63) / 64);

	return (u64)max(pool->runtime_ns, 0LL) / (users > 1 ? 2 * users : 1);
}
