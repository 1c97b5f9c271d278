/* SPDX-License-Identifier: GPL-2.0-only */
/* Going round a CPU's seats: at each tick, and when one that others yield to has emptied. */
#pragma once

#include "features/cgroups/spread.h"

/* How many seats one trip judges. The next goes on from there. */
#define MAX_REVIEWED 8

/* How long an empty seat stays barred for its share, unless its cgroup has waiters elsewhere. */
#define LINGER_NS (100 * MSEC)

/* Whether @seat, which is empty and barred, stays so, lest the policy pull its tasks back. */
static __always_inline bool lingers(const struct cgroups_cpu *gate, const struct seat *seat,
				    u64 now)
{
	const struct ledger *ledger;

	if (now - seat->occupied_at < LINGER_NS)
		return true;
	ledger = gate->nr_listed <= MAX_REVIEWED ? ledger_of(seat->ledger) : NULL;
	return ledger && READ_ONCE(ledger->nr_waiting) > 0;
}

/* Judge the first seat of the ring, and make it the last or retire it. Returns whether it had work.
 */
__noinline int review_first(struct cgroups_cpu *gate __arg_nonnull, u64 now)
{
	struct seat *last = seat_at(gate, gate->last_listed),
		    *running = seat_at(gate, gate->running);
	struct seat *seat = last ? seat_at(gate, last->next) : NULL;
	bool judged;

	if (!last || !seat || !running)
		return false;
	judged = nr_seated(seat) || seat->posted.tasks || seat->unbilled_ns || seat->bar;
	if (judged)
		judge_seat(gate, seat, now, true);
	if (nr_seated(seat))
		seat->occupied_at = now;
	seat->emptied -= seat->emptied > 0;

	if (seat->posted.tasks ||
	    (!seat->dry && (nr_seated(seat) || (seat->bar && lingers(gate, seat, now))))) {
		gate->last_listed = seat->index;
		/*
		 * If the running seat has just been barred, this one's first waiter is about to
		 * run. A session whose tasks come and go is being served, and a move would part
		 * them from those that they wake.
		 */
		if (nr_online_cpus > 1 && !seat->dry && shares_apply() &&
		    !(seat->emptied && is_session(seat)) &&
		    seat->posted.waiting > (running->bar && !seat->bar))
			offer_waiter(gate, seat, now);
		return judged;
	}
	if (seat->bar && !seat->dry)
		set_bar(gate, seat, PASS_NONE, now);
	unlist_first(gate, last, seat);
	return judged;
}

/* Tell the ledgers what runs and waits on @gate's CPU, and renew the seats' verdicts. */
__noinline int review_seats(struct cgroups_cpu *gate __arg_nonnull, u64 now)
{
	u32 listed = gate->nr_listed, i;

	gate->unsettled = listed > MAX_REVIEWED;
	gate->budget = MAX_REVIEWED;
	bpf_for(i, 0, min(listed, MAX_RING_WALK)) {
		if (!gate->nr_listed || (review_first(gate, now) && !--gate->budget))
			break;
	}
	return 0;
}

/* Open the seats whose rivals have gone. */
__noinline int reconsider_seats(struct cgroups_cpu *gate __arg_nonnull, u64 now)
{
	struct seat *seat;

	WRITE_ONCE(gate->reconsider, false);
	gate->budget = MAX_REVIEWED;
	for_each_listed(seat, gate) {
		if (!seat->bar || seat->dry)
			continue;
		rank_seat(gate, seat, now);
		if (!--gate->budget)
			break;
	}
	return 0;
}
