/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The arithmetic of cpu.weight. Pure.
 *
 * Each cgroup has a virtual time, which CPU time advances in inverse proportion to its weight. One
 * that is a quantum ahead of a sibling yields to it. That alone would be exact if every cgroup
 * could always use its share. The rest of this file bounds what a cgroup that cannot may save up:
 *
 *   it slept              it comes back level with the siblings that ran meanwhile
 *   it has few threads    its lag stops growing, since none of them waits
 *   it has few CPUs       its siblings' leads melt, all at one rate, which keeps them in order
 *   nobody waits at all   leads are forgiven
 */
#pragma once

#include "math/weights.h"

#define SHARE_QUANTUM_NS (8 * MSEC)

/* A lead melts with a time constant of 2^28 ns, about a quarter of a second. */
#define MELT_SHIFT 28

/* After this long away, a virtual time may have been lapped. */
#define FORGOTTEN_NS (10 * SEC_NS)

/* The least of the virtual times that were noted in the last two to four ticks. */
struct floor {
	u64 least;
	u64 before;
	u64 since;
};

/* What a parent knows of its children. */
struct siblings {
	struct floor runnable;
	struct floor waiting;
};

struct account {
	u64 vtime;
	u64 excess; /* the part of its lead that is melting */
	u64 lag;    /* behind the siblings that wait */
	u64 leveled_at;
	u64 waited_at;
	u64 present_since;
	u64 absent_since;
	u32 nr_tasks; /* runnable, as of the CPUs' last ticks */
	bool spoiled; /* it is well ahead of a sibling that waits */
	bool steady;  /* it has been runnable at two ticks in a row, and ever since */
};

/* An account's surroundings at one moment. */
struct outlook {
	u64 now;
	u64 tick_ns;
	u64 load;     /* its own */
	u64 runnable; /* the two floors of its siblings */
	u64 waiting;
	u64 pace;	/* the virtual time that passes among them in a quantum */
	bool contended; /* @waiting is fresh */
	bool crowded;	/* it is sharing a CPU, which may have begun since the last tick */
};

static __always_inline u64 earlier(u64 a, u64 b)
{
	return time_before(a, b) ? a : b;
}

static __always_inline bool floor_is_fresh(const struct floor *floor, u64 now, u64 tick_ns)
{
	return time_delta(now, floor->since) < 4 * tick_ns;
}

static __always_inline void floor_note(struct floor *floor, u64 vtime, u64 now, u64 tick_ns)
{
	if (time_delta(now, floor->since) < 2 * tick_ns) {
		floor->least = earlier(floor->least, vtime);
		return;
	}
	floor->before = floor_is_fresh(floor, now, tick_ns) ? floor->least : vtime;
	floor->least = vtime;
	floor->since = now;
}

static __always_inline u64 floor_value(const struct floor *floor)
{
	return earlier(floor->least, floor->before);
}

/* How much of @vtime melts in @ns. */
static __always_inline u64 melted(u64 vtime, u64 ns)
{
	return (vtime >> 10) * (min(ns, 1ULL << MELT_SHIFT) >> 8) >> (MELT_SHIFT - 18);
}

static __always_inline u64 account_vtime(const struct account *account, u64 now)
{
	return account->vtime - melted(account->excess, time_delta(now, account->leveled_at));
}

/* Ticks of different CPUs are not in step, so a gap of one is no absence. */
static __always_inline bool is_present(const struct account *account, u64 now, u64 tick_ns)
{
	return account->nr_tasks || time_delta(now, account->absent_since) < tick_ns + tick_ns / 2;
}

/* Whether siblings are to yield to it. One that only wakes now and then is left to the policy. */
static __always_inline bool is_steady(const struct account *account, u64 now, u64 tick_ns)
{
	return account->steady && is_present(account, now, tick_ns);
}

/* Bring @account up to date, short of billing it: see the head of this file. */
static __always_inline void account_level(struct account *account, const struct outlook *view)
{
	u64 elapsed = time_delta(view->now, account->leveled_at);
	u64 vtime = account_vtime(account, view->now), bound;

	if (!is_present(account, view->now, view->tick_ns)) {
		account->steady = false;
		account->present_since = view->now;
		if (elapsed >= FORGOTTEN_NS || time_before(vtime, view->runnable))
			vtime = view->runnable;
	} else if (view->contended &&
		   time_delta(view->now, account->waited_at) > 6 * view->tick_ns) {
		/* Two quanta keep the others yielding, so that it does not begin to wait. */
		bound = max(to_virtual(2 * SHARE_QUANTUM_NS, view->load),
			    account->lag - melted(account->lag, elapsed));
		if (time_before(vtime, view->waiting - bound))
			vtime = view->waiting - bound;
	}

	account->lag = 0;
	account->excess = 0;
	account->spoiled = false;
	if (view->contended) {
		/* Leads within this are the gate's own doing, and must stay exact. */
		bound = view->pace * (6 + 4 * view->tick_ns / SHARE_QUANTUM_NS);
		account->spoiled = time_before(view->waiting + bound - 5 * view->pace, vtime);
		account->lag = time_delta(view->waiting, vtime);
		account->excess = time_delta(vtime, view->waiting + bound);
	} else if (!view->crowded) {
		vtime = earlier(vtime, view->runnable + view->pace);
	}
	account->vtime = vtime;
	account->leveled_at = view->now;
}

/* A tick has found @change more runnable tasks than the last, and some @waiting or none. */
static __always_inline void account_sample(struct account *account, s32 change, bool waiting,
					   u64 now, u64 tick_ns)
{
	account->nr_tasks += change;
	if (waiting)
		account->waited_at = now;
	if (!account->nr_tasks && change)
		account->absent_since = now;
	if (account->nr_tasks && time_delta(now, account->present_since) >= tick_ns / 2)
		account->steady = true;
}

/*
 * What is added to a parent's lead for its spoiled child, so that the parent's share goes to the
 * others where they can use it. Both rivals have @nr_tasks in all, which may run at once.
 */
static __always_inline u64 handicap(u64 load, u64 rival_load, u32 nr_tasks)
{
	return to_virtual(SHARE_QUANTUM_NS, max(load, rival_load)) * max(nr_tasks, 2U);
}

/*
 * How long a cgroup of @load, which is @lead ahead of a sibling of @rival_load, may run before it
 * yields; 0 if that is now. The quantum is the heavier one's, so neither waits long for the other.
 */
static __always_inline u64 room_to_run(s64 lead, u64 load, u64 rival_load)
{
	s64 room = to_virtual(SHARE_QUANTUM_NS, max(load, rival_load)) - lead;

	return room < 0 ? 0 : min(room, 1LL << 30) * load / NICE_0_LOAD + 1;
}

/*
 * A cgroup is modest while it uses less than half of what the weights above it come to, on the CPUs
 * that it may use. It then yields to nobody, although its siblings may have put its parent ahead.
 */
#define MODEST_CREDIT_NS (50 * MSEC)
#define MODEST_DEBT_NS	 SEC_NS

/* A rate of one CPU. */
#define RATE_SHIFT 20

static __always_inline u64 modest_rate(u64 worth, u64 all, u32 nr_cpus)
{
	return max((worth << RATE_SHIFT) / max(all, worth) * nr_cpus / 2, 1ULL);
}

/* The moment from which a cgroup is modest again, after using @ns more. It was @modest_at. */
static __always_inline u64 modest_after(u64 modest_at, u64 now, u64 ns, u64 rate)
{
	u64 from =
		time_before(modest_at, now - MODEST_CREDIT_NS) ? now - MODEST_CREDIT_NS : modest_at;

	return earlier(from + (min(ns, SEC_NS) << RATE_SHIFT) / rate, now + MODEST_DEBT_NS);
}
