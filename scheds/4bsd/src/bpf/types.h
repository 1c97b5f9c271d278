/* SPDX-License-Identifier: GPL-2.0-only */
/* The policy's state. The tags are those of include/core/state.h. */
#pragma once

#include "4bsd.h"

#define POLICY_KNOWS_URGENCY

/* A shard's queue is named after its first rank. Tasks that may not run everywhere use a CPU's. */
#define SHARD_QUEUE(rank) ((u64)(rank) << 1)
#define CPU_QUEUE(cpu)	  ((u64)(cpu) << 1 | 1)

/* (r), and (w) until the task is awake. */
struct policy_task {
	struct usage usage;
	struct usage inherited; /* (c) what it was born with */
	u64 bequest;  /* atomic: the usage of children that have exited, in ns, not yet in @usage */
	u64 left_ns;  /* of its quantum */
	u32 burst_ns; /* CPU time since it last woke, up to a second */
	u32 thrift_ns; /* fixed: what its sleeps have earned beyond its bursts */
	u8 pri;	       /* (a) the pass updates it while the task waits */
	u8 boost;      /* the priority that it woke with, if that is not its own; or 0 */
	u8 dormancy;
	bool bequeathed;
	bool restricted; /* (w) it will wait in one CPU's queue */
};

struct policy_cpu {
	struct contest contest; /* (p) priorities */
	struct shard shard;	/* (p) */
	u64 generation;		/* (r) of the settings that @shard follows from */
	u64 old_queue;		/* (r) the shard queue that it had before */
	u64 resharded_at;	/* (r) when that changed; 0 once the tasks left there have run */
	u64 sorted_second;	/* (r) when its queues were last sorted */
	u64 shard_sorted;	/* atomic: the same for the shard that begins with this CPU */
	struct usage niced;	/* (r) fixed: of the niced tasks that have gone to sleep here */
	bool has_own;		/* (r) its own queue may have tasks */
	u32 next_shard;		/* (r) a rank in the shard to compare with next */
};
