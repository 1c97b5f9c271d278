/* SPDX-License-Identifier: GPL-2.0-only */
/* What ULE and 4BSD have in common: FreeBSD's clock and its priorities. Pure. */
#pragma once

#include "math/base.h"

/* One period of the 127 Hz statistics clock, in which FreeBSD counts usage and slices. */
#define STAT_TICK_NS (SEC_NS / 127)

/* The shortest turn that either policy hands out on purpose. */
#define SHORT_TURN_NS (2 * STAT_TICK_NS)

#define RESCUE_TURN_NS	 SHORT_TURN_NS
#define RESCUE_SHARE_PCT 50

/* Lower is better. */
#define PRI_KERNEL	  48
#define PRI_DISK_WAIT	  60
#define PRI_MIN_TIMESHARE 88
#define PRI_MAX_TIMESHARE 223
#define PRI_IDLE	  224

/* Worse than any key or priority, with room to add a margin. */
#define NO_KEY (1ULL << 62)

/* Whether a task's next arrival begins a new stretch of work. */
enum dormancy {
	AWAKE,
	ASLEEP,
	NEWBORN,
};

/* What a wakee must beat on one CPU, as keys or priorities. Published; NO_KEY for none. */
struct contest {
	u64 running;
	u64 challenger; /* the best task to arrive since the CPU last chose */
	bool to_tail;	/* the running task has lost its place in the queue */
};

static inline u64 contest_leader(const struct contest *contest)
{
	return min(contest->running, contest->challenger);
}

static inline u64 whole_ticks(u64 ns)
{
	return (ns + STAT_TICK_NS / 2) / STAT_TICK_NS;
}

/* A run queue has a FIFO for every four priorities. */
static inline u64 bucket_of(u64 pri)
{
	return pri / 4;
}

/* The key for the head or the tail of one of a row of FIFOs. */
static inline u64 fifo_key(u64 fifo, bool head)
{
	return 2 * fifo + !head;
}

static inline u64 fifo_of(u64 key)
{
	return key / 2;
}

/* Random enough for jitter, from a clock, and cheaper than asking the kernel at each wake-up. */
static inline u32 scramble(u64 now)
{
	return now * 0x9e3779b97f4a7c15ULL >> 40;
}

/* Take up to an eighth off @ns, so that CPUs do not end their slices in step. */
static inline u64 jittered(u64 ns, u32 random)
{
	return ns - ns * (random % 1024) / (8 * 1024);
}
