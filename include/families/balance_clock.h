/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * When a busy CPU compares itself with others, for policies that declare --balance-ms and
 * --rotate-ms.
 *
 * With one task too many no move evens out the load, and the two that share a CPU would share it
 * for ever. So now and then a round is a rotation, in which a move that only swaps the roles is
 * made too. Those come at random, so that no CPU is favoured.
 */
#pragma once

#include "config/settings.h"
#include "math/base.h"

/* Every this many rounds look beyond the cache. */
#define WIDE_BALANCE_EVERY 8

/* Written under its CPU's run-queue lock. */
struct balance_clock {
	u64 due_at;
	u64 rotate_at;
	u32 rounds;
};

/* Start the round that is due. Returns whether it is a rotation. */
static __always_inline bool start_balance(struct balance_clock *clock, const struct settings *cfg,
					  u64 now)
{
	clock->rounds++;
	clock->due_at = now + cfg->balance_ns;
	if (!cfg->rotate_ns || time_before(now, clock->rotate_at))
		return false;
	clock->rotate_at =
		now + cfg->rotate_ns / 2 + (cfg->rotate_ns >> 10) * (bpf_get_prandom_u32() % 1024);
	return true;
}

static __always_inline bool is_wide_balance(const struct balance_clock *clock)
{
	return clock->rounds % WIDE_BALANCE_EVERY == 0;
}
