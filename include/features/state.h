/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Each feature's own state, which core/state.h embeds and whose tags it explains. Only the feature
 * that a struct is named after touches it.
 */
#pragma once

#include "math/credit.h"
#include "math/utilisation.h"

/* A place in a CPU's list of waiters: see core/waiters.h. */
struct bookmark {
	u64 address;
	u64 runnable_at;
};

#define MAX_NOTED_KTHREADS 32
#define MAX_NOTED_VITAL	   (MAX_NOTED_KTHREADS + 8)

struct companions_task {
	u8 waker : 6;  /* (w) the low bits of the pid that last woke it synchronously */
	u8 streak : 2; /* (w) how often in a row, up to FOLLOWER_STREAK */
};

struct guard_task {
	u8 turn; /* (r) enum guard_turn: what it was taken for, until it starts */
};

struct guard_cpu {
	u64 due_at;		     /* (r) when to look for a starving task next */
	u64 rescue_after;	     /* (r) when the rescue budget allows another turn */
	u64 held_after;		     /* (r) the same for held tasks */
	u64 trickle_after;	     /* (r) and for the idle class */
	u64 trickle_left_ns;	     /* (r) of a turn that was cut short */
	u64 trickle_end;	     /* (r) cpu.busy_ns at the end of the one that is under way */
	u64 rewind_at;		     /* (r) when to forget the bookmarks */
	struct bookmark passed;	     /* (r) the waiters before this one were all held */
	struct bookmark passed_idle; /* (r) or of the idle class */
	s32 vital[MAX_NOTED_VITAL];  /* (p) pids, or 0 */
};

#define MAX_REFUSALS 16

/* All (r). */
struct cgroups_task {
	s32 cpu;      /* where it has a seat, or NO_CPU */
	u32 weight;   /* what it has added to that seat */
	u32 grace_ns; /* CPU time used since its seat was barred */
	u32 turn_ns;  /* how long it may run before the gate looks again; 0 for a tick */
	u32 digest;   /* of its registers, and */
	u16 faults;   /* its count of page faults, when it last seemed to be in one */
	u16 seat;     /* that it has, or had last */
	u16 slept_at; /* the runtime_mark() of its last sleep, until it wakes; or 0 */
	u8 pass;      /* enum pass */
	bool rested;  /* it has not run since it woke from a voluntary sleep */
};

/* (r) unless said otherwise. Other CPUs may read any field, as a hint. */
struct cgroups_cpu {
	s32 id;		  /* (c) */
	u32 first_seat;	  /* (c) */
	u64 billed_ns;	  /* how much of cpu.busy_ns has been put on seats */
	u64 open_until;	  /* that of the seat @running, or earlier */
	u64 spare_ledger; /* the running task's, if that has the spare seat */
	u64 due_at;	  /* when a dispatch has work to do for the gate, or 0 */
	u32 offered;	  /* (a) the seat of another CPU whose task this one is to run, or 0 */
	u32 nr_barred;	  /* seats */
	u16 running;	  /* the seat of the running task, or of the last one */
	bool reconsider;  /* (a) a seat may have lost the rival that it yields to */
	bool unsettled;	  /* the ledgers count tasks here, or are owed a bill */
	bool in_grace;	  /* the running task is let through to finish its system call */
	bool unscreened;  /* the next dispatch is to refuse nothing */
	bool refused;	  /* this one has refused a task */
	u8 nr_refusals;	  /* and so many that wait on this CPU */
	u16 last_listed;  /* the end of the ring of listed seats */
	u16 nr_listed;
	u16 last_rival; /* a seat that another has yielded to: the nearer the root, the more may */
	u8 last_rival_depth;
	u16 nr_looks; /* in its heap */
	u32 budget;   /* what a bounded loop has left; in memory, it costs the verifier no states */
	u32 comparisons;
	u64 patrol_at; /* when to search the held tasks next, or 0 */
	struct bookmark patrolled;
	s32 refusals[MAX_REFUSALS]; /* pids */
};

/* All (r). Tasks are known by their addresses. */
struct handoff_cpu {
	u64 woken_at;	 /* when a wakee last became the only waiter */
	u64 handed;	 /* the task that waits in the local queue for that reason, or 0 */
	u64 partners[2]; /* the last that the policy has had wait, since the last tick */
	u32 streak;
	bool pending; /* a task in the local queue, if there is one, is that one */
};

struct nohz_cpu {
	bool stepped_aside; /* (r) the running task is switched out only to come straight back */
};

/* All (r). */
struct power_task {
	u32 sampled_at; /* when @utilisation was last updated, in SAMPLE_UNITs; it wraps */
	u32 ran_ns;	/* since then */
	struct utilisation utilisation;
	u16 demand; /* the greater of that and @peak, as a capacity */
	u16 peak;   /* of its recent bursts */
};

struct power_cpu {
	u64 misfit_at;			/* (r) when it may next give a task up to a larger core */
	u64 sampled_at;			/* (r) when @utilisation was last updated */
	u64 sampled_busy_ns;		/* (r) cpu.busy_ns at that time */
	u64 counted_busy_ns;		/* (r) how much of cpu.busy_ns is in the tasks' ran_ns */
	struct utilisation utilisation; /* (p) */
	u32 perf_hint;			/* (r) */
};

struct latency_task {
	bool tracked; /* (r) it is runnable under a target, and has a struct tracking */
};

/* All (p). */
struct latency_cpu {
	u64 displaced_at; /* when a higher class last took it */
	u32 running_ns;	  /* the target of the running task, if that runs out of turn; or 0 */
	bool queued;	  /* its express queue may have tasks */
};
