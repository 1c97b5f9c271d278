/* SPDX-License-Identifier: GPL-2.0-only */
/* The arithmetic of 4BSD. Pure. FreeBSD's name for a step follows its comment. */
#pragma once

#include "families/freebsd.h"
#include "math/weights.h"

#ifdef SCX_HOST
#define can_loop true
#endif

/* A load average of 1. */
#define LOAD_ONE 2048ULL

/* What one sample, every 5 s or so, leaves of a one-minute average: LOAD_ONE * e^(-1/12). */
#define LOAD_KEPT 1884

/* After this many seconds no usage is left. */
#define MAX_DECAYS 1024

/* loadav() */
static inline u64 load_after_sample(u64 load, u64 runnable)
{
	return (LOAD_KEPT * load + runnable * LOAD_ONE * (LOAD_ONE - LOAD_KEPT)) / LOAD_ONE;
}

/* The load with which fixed mode decays: that of one CPU, and never so low as to erase usage. */
static inline u64 load_per_cpu(u64 load, u64 cpus)
{
	return max(load / cpus, LOAD_ONE);
}

/* The most usage that counts, in ticks. ESTCPULIM() */
static inline u64 estcpu_limit(u64 weight, u64 nice_weight)
{
	return weight * (40 * nice_weight - 4) + weight - 1;
}

/* resetpriority() */
static inline u64 user_priority(u64 estcpu, s64 nice, u64 weight, u64 nice_weight)
{
	u64 pri = PRI_MIN_TIMESHARE + estcpu / weight + nice_weight * (nice + 20);

	return min(pri, (u64)PRI_MAX_TIMESHARE);
}

/*
 * Fixed: what a task's CPU time counts for, in 1024ths. A difference in priority alone would
 * leave a niced task far more than the kernel does.
 */
static inline u64 nice_cost(s32 nice)
{
	return nice > 0 ? 768 + 256 * NICE_0_WEIGHT / nice_weight(nice) : 1024;
}

/* Fixed: a task that sleeps this many times as long as it works wakes so many levels better. */
#define LIGHT_SLEEP_RATIO  4
#define LIGHT_SLEEP_LEVELS 12

/* What longer sleeps may make up for, so that one short sleep does not cost it a hog's turn. */
#define MAX_THRIFT_NS MSEC

/* The levels for one without any usage, which may yet prove a hog. */
#define UNPROVEN_LEVELS 4

/* Usage after @seconds at @load. The busier the machine, the longer its memory. decay_cpu() */
static inline u64 decayed(u64 estcpu, u64 load, u64 seconds)
{
	if (seconds > MAX_DECAYS)
		return 0;
	for (; seconds && estcpu && can_loop; seconds--)
		estcpu = 2 * load * estcpu / (2 * load + LOAD_ONE);
	return estcpu;
}

/* How often a sleep across this many @boundaries between seconds decays usage. updatepri() */
static inline u64 sleep_decays(u64 boundaries)
{
	return boundaries > 2 ? boundaries - 1 : boundaries;
}

struct usage {
	u32 estcpu;   /* in ticks */
	u32 carry_ns; /* less than a tick */
	u64 second;   /* up to which @estcpu has decayed */
};

static inline void usage_charge(struct usage *usage, u64 ns, u64 limit)
{
	ns += usage->carry_ns;
	usage->carry_ns = ns % STAT_TICK_NS;
	usage->estcpu = min(usage->estcpu + ns / STAT_TICK_NS, limit);
}

/* The CPUs that share a queue, as a range of ranks. */
struct shard {
	u32 first;
	u32 size;
};

/* Split @cache evenly, by whole cores of @threads, into shards of at most @limit CPUs. */
static inline void find_shard(struct shard *shard, const struct shard *cache, u32 rank, u32 limit,
			      u32 threads)
{
	u32 cores = (cache->size + threads - 1) / threads, most = max(limit / threads, 1U);
	u32 shards = (cores + most - 1) / most, size = (cores + shards - 1) / shards * threads;
	u32 offset = (rank - cache->first) / size * size;

	shard->first = cache->first + offset;
	shard->size = min(size, cache->size - offset);
}
