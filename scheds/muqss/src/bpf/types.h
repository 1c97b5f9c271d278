/* SPDX-License-Identifier: GPL-2.0-only */
/* The policy's state. The tags are those of include/core/state.h. */
#pragma once

#include "muqss.h"

#define POLICY_MAKES_PROMISES

/* Not even an ISO task preempts a rescue, so it is kept well below an audio buffer. */
#define RESCUE_TURN_NS	 MSEC
#define RESCUE_SHARE_PCT 10

/* How many other CPUs a wake-up looks at, and how many other queues every pick does. */
#define MAX_NEIGHBOURS	15
#define MAX_NEAR_QUEUES 7

struct policy_task {
	struct entity se; /* (r) a fork also writes the parent's, which it is running on */
	u8 band;	  /* (p) enum band, decided whenever it is queued */
	bool iso;	  /* (p) it is entitled to the ISO class, within the limit */
	bool refused;	  /* (r) it asks for that class and is not entitled */
	bool lent_iso;	  /* (r) a kernel thread that is in that class until it sleeps or expires */
	bool worsened;	  /* (r) it was reniced or changed class for the worse as it ran */
};

/* The state of one pick. It lies in map memory, where it costs the verifier no states. */
struct lookup {
	u64 key;	  /* the best so far, or NO_KEY */
	u32 queue;	  /* the queue that holds it, or NO_QUEUE for the running task */
	u32 length;	  /* of the queue that it belongs to */
	u32 waiters;	  /* in all the queues so far */
	u32 sibling_bias; /* 0 if SMT nice is off */
	bool refused;	  /* SMT nice has ruled a task out */
};

struct policy_cpu {
	u64 standing;		/* (r) of the running task */
	u64 bar;		/* (a) the same, or that of a wakee which is on its way here */
	u32 queue;		/* (p) every task that waits on this CPU is in this queue */
	u32 smt_bias;		/* (p) */
	u32 smt_tolerance;	/* (p) */
	bool runs_kthread;	/* (p) */
	struct iso_average iso; /* (p) */
	struct lookup lookup;	/* (r) */
	s32 favoured_pid;	/* (r) whom the running task has just yielded to, or 0 */

	u8 rqshare;	   /* (r) the level that @queue and the following were made for */
	u8 nr_near_queues; /* (r) */
	u8 nr_node_queues; /* (r) how many of those are on this NUMA node */
	bool sees_all;	   /* (r) the machine has no further queues */
	u16 near_queues[MAX_NEAR_QUEUES]; /* (r) nearest first */

	u8 nr_neighbours;		/* (c) */
	u8 nr_siblings;			/* (c) how many of those are threads of this core */
	u16 neighbours[MAX_NEIGHBOURS]; /* (c) nearest first */
};
