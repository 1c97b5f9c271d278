/* SPDX-License-Identifier: GPL-2.0-only */
/* The policy's state. The tags are those of include/core/state.h. */
#pragma once

#include "fdl.h"
#include "families/balance_clock.h"

#define POLICY_USES_LOAD
#define POLICY_HAS_GUARANTEES
#define POLICY_MAKES_PROMISES

/* Nothing preempts a rescue, and it comes out of the guarantees: keep both short. */
#define RESCUE_TURN_NS	 (200 * USEC)
#define RESCUE_SHARE_PCT 2

/* A bucket is known by its slot, from 1 to this. src/buckets/plan.rs has the same number. */
#define MAX_BUCKETS 1024
#define NO_BUCKET   0

/*
 * A lane is an entity and its queue. Each CPU lends its lanes to the buckets that have work there,
 * so queues do not multiply with cgroups. There are as many as a u8 can name.
 */
#define NR_LANES  256
#define FAIR_LANE 0

#define WAIT_BATCH 16

/* What a bucket did on one CPU and has not yet been told. All (r). */
struct unfolded {
	u64 due_at;
	u64 run_ns;
	u64 wait_ns;
	u32 misses;
	u32 nr_waits;
	u8 waits[WAIT_BATCH]; /* places in the histogram */
};

/* A bucket, or the fair container, on one CPU. */
struct entity {
	u64 deadline;	  /* (r) when it overflows, on its CPU's clock */
	u64 load;	  /* atomic: of its runnable tasks */
	u64 vtime;	  /* (p) the least of its tasks'; never goes back, whoever has the lane */
	u64 next_vtime;	  /* (r) the key of its first waiter, if it has one */
	u64 weight;	  /* (p) what its share is computed from */
	u32 nr_tasks;	  /* atomic: runnable here */
	u32 folded_tasks; /* (r) how many of them its bucket's count includes */
	u32 share;	  /* (r) out of UNIT, as of the last time that it had a rival */
	u32 rr_ns;	  /* (r) */
	u32 fill_ns;	  /* (r) @rr_ns, or more if @share is tiny */
	u16 slot;	  /* (p) */
	u8 lane;	  /* (c) */
	bool listed;	  /* (r) it is in its CPU's active list */
	bool guaranteed;  /* (p) */
	struct unfolded unfolded;
};

struct policy_task {
	u64 vtime;	   /* (r) on the scale of @lane of @home */
	u64 load;	   /* (r) what it has added to its entity's */
	u64 waiting_since; /* (r) 0 unless it waits in a bucket */
	u64 cgroup;	   /* (r, w) the cgroup and the generation for which */
	u32 generation;	   /*        @slot was looked up */
	u16 slot;	   /* (r, w) */
	u8 level;	   /* (r, w) of the cgroup that is its bucket */
	u8 lane;	   /* (r) where it is counted, or was last */
	s32 home;	   /* (r) the CPU of that lane, or NO_CPU */
	u32 turn_ns;	   /* (r) what is left of its turn */
};

struct policy_cpu {
	u64 lag;	      /* (r) how far misses have set the clock back */
	u64 pressure;	      /* (a) the weights of the guaranteed entities */
	u64 best_effort_load; /* (p) the loads of the other buckets' */
	u64 bucket_due_at;    /* (p) the earliest deadline of a waiting bucket, or 0 */
	u32 running_rr_ns;    /* (a) of the running bucket, or 0; lowered by a wakee on its way */
	u32 nr_active;	      /* (p) */
	u8 running;	      /* (p) the lane of the running task; FAIR_LANE if there is none */
	u8 earliest[2];	      /* (r) the two most urgent buckets' lanes, or FAIR_LANE */
	u8 last_lent;	      /* (r) */
	bool stale;	      /* (r) something has changed since the last survey */
	bool running_idle;    /* (r) the running task is of the idle class */
	u32 shortest_rr_ns;   /* (r) among the active entities */
	struct balance_clock balance;
	struct entity lanes[NR_LANES];
	u8 active[NR_LANES];	     /* (p) the lanes of the buckets that have work here */
	u8 lane_of[MAX_BUCKETS + 1]; /* (r) by slot: the lane that it had last */
};
