/* SPDX-License-Identifier: GPL-2.0-only */
/* The policy's state. The tags are those of include/core/state.h. */
#pragma once

#include "eevdf.h"
#include "families/balance_clock.h"

#define POLICY_USES_LOAD
#define POLICY_KNOWS_URGENCY

/* A rescue is a loan against the task's share, so it is kept small. */
#define RESCUE_TURN_NS	 MSEC
#define RESCUE_SHARE_PCT 50

/* The queue that a task slept in debt to, and how things stood there. */
struct debt {
	u64 served;
	u64 others; /* 0 if there is no debt */
	u32 drains;
	s32 cpu;
};

struct policy_task {
	struct entity se;     /* (r) */
	struct debt debt;     /* (r) */
	u32 hold_ns;	      /* (r) how long it keeps a CPU once it has it */
	u32 burst_ns;	      /* (r) CPU time since it last slept, up to a second */
	u32 average_burst_ns; /* (p) */
	bool beside_waker;    /* (w) it was placed behind a short waker */
	u8 wakee_streak;      /* wake-ups of @last_wakee in a row, up to a limit; its own */
	u32 flips;	      /* how often it wakes another task than last time; its own */
	s32 last_wakee;	      /* its own */
	u32 flips_decayed_s;  /* its own */
};

/* Tasks that other CPUs have pulled, and that this one has yet to take out of its average. */
struct departures {
	u64 load;
	u64 moment;
};

struct policy_cpu {
	struct average avg;  /* (p) over the waiting tasks and the running one */
	u64 protected_until; /* (p) the vruntime up to which the running task stays */
	u64 first_pending;   /* (r) no pending task has a smaller vruntime */
	u64 last_queue;	     /* (r) where a task was last queued */
	u64 span;	     /* (r) from the vruntime to the deadline of that task */
	u64 latest_deadline; /* (r) of any waiter */
	u64 odd_until;	     /* (r) of any waiter that has another span, if @has_odd */
	u64 served;	     /* (p) virtual time from running alone, without joins and leaves */
	u32 drains;	     /* (p) how often the queue has emptied */
	u32 shortest_ns;     /* (r) no request on the queue is shorter */
	u32 longest_ns;	     /* (p) or longer */
	bool extremes_stale; /* (r) the task that had one of those may have left */
	bool has_pending;    /* (r) @first_pending is valid */
	bool has_odd;	     /* (r) there may be such a waiter */
	bool holding;	     /* (p) the running task has a hold in force */
	bool rescuing;	     /* (r) the running task was started by the guard */
	bool running_idle;   /* (p) it is of the idle class */
	u64 waiting_since;   /* (p) when tasks began to wait here */
	u64 smoothed_load;   /* (p) */
	struct balance_clock balance;
	u32 failed_balances;	/* (r) */
	struct departures gone; /* under the CPU's entry in departure_locks_by_cpu */
};
