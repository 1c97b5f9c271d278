/* SPDX-License-Identifier: GPL-2.0-only */
/* MuQSS's arithmetic: deadlines, keys, the ISO limit, SMT nice and the order of CPUs. Pure. */
#pragma once

#include "math/renewal.h"

/* Less of a slice than this is not worth a switch, and counts as none. */
#define RESCHED_NS (100 << 10)

#define MAX_NICE 19

/* From nice -20 on. Each is 11/10 of the one before, rounded down. */
static const u32 priority_ratios[40] = {
	128,  140,  154,  169,	185,  203,  223,  245,	269,  295,  /* -20 */
	324,  356,  391,  430,	473,  520,  572,  629,	691,  760,  /* -10 */
	836,  919,  1010, 1111, 1222, 1344, 1478, 1625, 1787, 1965, /* 0 */
	2161, 2377, 2614, 2875, 3162, 3478, 3825, 4207, 4627, 5089, /* 10 */
};

/* How far ahead a new deadline lies: one slice at nice -20, and 40 at nice 19. */
static inline u64 deadline_offset(s32 nice, u64 slice_ns)
{
	u64 index = (u32)(nice + 20);

	/* The barrier keeps the compiler from testing one register and indexing with another. */
	asm volatile("" : "+r"(index));
	return index < 40 ? priority_ratios[index] * slice_ns / 128 : slice_ns;
}

/* A task's claim on a CPU. It is renewed only by use, so a sleeper's deadline ages. */
struct entity {
	u64 deadline;
	s64 left_ns;   /* of its slice */
	s32 nice;      /* that @deadline was set for */
	u32 countdown; /* SMT nice: falls from nice_bias() to 1, a step per slice */
};

static inline u32 nice_bias(s32 nice)
{
	return 20 - nice;
}

static inline void entity_expire(struct entity *se, u64 now, u64 slice_ns)
{
	se->left_ns = slice_ns;
	se->deadline = now + deadline_offset(se->nice, slice_ns);
	se->countdown = se->countdown > 1 ? se->countdown - 1 : nice_bias(se->nice);
}

/* Whether a task expires as it passes through the scheduler. A @batch task does if it has run. */
static inline bool entity_is_spent(const struct entity *se, bool batch, u64 slice_ns)
{
	return se->left_ns < (batch ? (s64)slice_ns : RESCHED_NS);
}

/*
 * A task that goes to sleep renews the part of its slice that it has used. It can preempt a hog,
 * which on average is half-way through a slice, so it aims that much further ahead.
 */
static inline void entity_top_up(struct entity *se, u64 now, u64 slice_ns)
{
	se->deadline =
		renew_part(se->deadline, now + deadline_offset(se->nice, slice_ns) + slice_ns / 2,
			   time_delta(slice_ns, se->left_ns), slice_ns);
	se->left_ns = slice_ns;
}

/* A niced task waits behind a hog of nice 0 for as long as its own use of @debt_ns would take. */
static inline void entity_pay(struct entity *se, u64 now, u64 debt_ns, u64 slice_ns)
{
	u64 hogs = deadline_offset(0, slice_ns);
	u64 round = time_delta(deadline_offset(se->nice, slice_ns), hogs);
	u64 deadline = now + hogs + round * debt_ns / slice_ns;

	if (debt_ns && time_before(se->deadline, deadline))
		se->deadline = deadline;
}

static inline void entity_renice(struct entity *se, s32 nice, u64 slice_ns)
{
	se->deadline += deadline_offset(nice, slice_ns) - deadline_offset(se->nice, slice_ns);
	se->nice = nice;
	se->countdown = nice_bias(nice);
}

/* Cut a claim that was made under a longer slice down to what a new one would be. */
static inline void entity_trim(struct entity *se, u64 now, u64 slice_ns)
{
	u64 latest = now + deadline_offset(se->nice, slice_ns);

	if (time_before(latest, se->deadline))
		se->deadline = latest;
	se->left_ns = min(se->left_ns, (s64)slice_ns);
}

/*
 * Split @parent's slice with @child, so that forking gains no CPU time. @parent has used
 * @uncharged_ns that it is still to be charged for.
 */
static inline void entity_fork(struct entity *parent, struct entity *child, s64 uncharged_ns,
			       u64 now, u64 slice_ns)
{
	s64 half = time_delta(parent->left_ns, uncharged_ns) >> 1;

	*child = *parent;
	child->left_ns = half;
	parent->left_ns -= half;
	if (half < RESCHED_NS)
		entity_expire(child, now, slice_ns);
}

/* A directed yield: @to gets the earlier deadline and what is left of @from's slice. */
static inline void entity_donate(struct entity *from, struct entity *to, u64 now, u64 slice_ns)
{
	if (time_before(from->deadline, to->deadline))
		to->deadline = from->deadline;
	to->left_ns = min(to->left_ns + max(from->left_ns, 0), (s64)slice_ns);
	entity_expire(from, now, slice_ns);
}

/* The effective classes, best first. A promoted IDLEPRIO task competes with normal ones. */
enum band {
	BAND_ISO,
	BAND_NORMAL,
	BAND_PROMOTED,
	BAND_IDLEPRIO,
};

/* Classes lie 36 years apart, and all below the sign bit: queues compare signed differences. */
#define CLASS_SPAN (1ULL << 60)
#define NO_KEY	   (~0ULL)

/* What decides a preemption: the class, then the deadline. Lower wins. */
static inline u64 standing(enum band band, u64 deadline, u64 slice_ns)
{
	switch (band) {
	case BAND_ISO:
		return CLASS_SPAN + deadline;
	case BAND_NORMAL:
		return 3 * CLASS_SPAN + deadline;
	case BAND_PROMOTED:
		return 3 * CLASS_SPAN + deadline + deadline_offset(MAX_NICE, slice_ns);
	default:
		return 5 * CLASS_SPAN + deadline;
	}
}

/* What decides a pick: the same, except that ISO tasks take turns. */
static inline u64 queue_key(enum band band, u64 deadline, u64 now, u64 slice_ns)
{
	return standing(band, band == BAND_ISO ? now : deadline, slice_ns);
}

/* Whether a waking task preempts the running one. A @batch task needs a better class for that. */
static inline bool outranks(u64 waking, bool batch, u64 running)
{
	return batch ? waking / (2 * CLASS_SPAN) < running / (2 * CLASS_SPAN) : waking < running;
}

/* The ISO average moves in steps of a nominal tick, whatever the kernel's own, and spans 5 s. */
#define ISO_TICK_NS (4 * MSEC)
#define ISO_PERIOD  1250

struct iso_average {
	u64 stepped_at;
	u64 used_ns;	 /* ISO time that is not yet in @level */
	u32 level;	 /* percent of the CPU, times ISO_PERIOD */
	bool refractory; /* ISO tasks run as normal ones until @level has fallen by a tenth */
};

/*
 * Bring @iso up to @now. The original samples who runs at each tick, which a task could dodge.
 * Here a tick is an ISO tick once a tick's worth of ISO time has been used.
 */
static inline void iso_advance(struct iso_average *iso, u64 now, u32 limit_pct)
{
	u64 ticks = (u64)time_delta(now, iso->stepped_at) / ISO_TICK_NS;
	u64 busy = min(iso->used_ns / ISO_TICK_NS, ticks);
	u64 level = iso->level;

	iso->stepped_at += ticks * ISO_TICK_NS;
	iso->used_ns -= busy * ISO_TICK_NS;
	if (ticks > busy) {
		level = level * (ISO_PERIOD - min(ticks - busy, ISO_PERIOD)) / ISO_PERIOD;
		if (level < ISO_PERIOD * (limit_pct * 115 / 128))
			iso->refractory = false;
	}
	if (busy) {
		busy = min(busy, ISO_PERIOD);
		level = level * (ISO_PERIOD - busy) / ISO_PERIOD + 100 * busy;
		if (level > ISO_PERIOD * limit_pct)
			iso->refractory = true;
	}
	iso->level = level;
}

#define ISO_BIAS (1U << 29)

/* The bias that a running task holds against its SMT siblings. */
static inline u32 smt_bias(enum band band, const struct entity *se)
{
	if (band == BAND_NORMAL)
		return se->countdown;
	return band == BAND_ISO ? ISO_BIAS : band == BAND_PROMOTED;
}

/* The highest bias beside which a task always runs. */
static inline u32 smt_tolerance(enum band band, const struct entity *se)
{
	if (band == BAND_NORMAL)
		return nice_bias(se->nice);
	return band == BAND_IDLEPRIO ? 0 : ISO_BIAS;
}

/* Whether a task may run beside @bias. All but IDLEPRIO get one slice in four of a normal task. */
static inline bool smt_admits(u32 tolerance, u32 bias)
{
	return tolerance >= bias || (tolerance && bias % 4 == 1);
}

/*
 * Where @other stands among the CPUs that @cpu looks at; lower is sooner. At one @distance, the
 * lower half of the machine counts upward and the upper half downward.
 */
static inline u32 visiting_order(u32 cpu, u32 other, u32 distance, u32 nr_cpus)
{
	u32 steps = cpu < nr_cpus / 2 ? other + nr_cpus - cpu : cpu + nr_cpus - other;

	return distance * nr_cpus + steps % nr_cpus;
}

#define MAX_DEFAULT_SHARERS 8

/* Cut a cache's @size CPUs into even groups of whole cores. Returns where @index's group starts. */
static inline u32 group_start(u32 index, u32 size)
{
	u32 groups = (size + MAX_DEFAULT_SHARERS - 1) / MAX_DEFAULT_SHARERS;
	u32 width = 2 * ((size + 2 * groups - 1) / (2 * groups));

	return index - index % width;
}
