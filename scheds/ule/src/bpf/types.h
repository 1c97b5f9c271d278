/* SPDX-License-Identifier: GPL-2.0-only */
/* The policy's state. The tags are those of include/core/state.h. */
#pragma once

#include "ule.h"

#define POLICY_KNOWS_URGENCY

/* Each CPU has two queues. The first is served before the second. */
#define INTERACTIVE(cpu) ((u64)(cpu) << 1)
#define CALENDAR(cpu)	 ((u64)(cpu) << 1 | 1)

/* A key's top bits are its class, so that keys of both queues compare. */
#define BATCH_KEYS (1ULL << 60)
#define IDLE_KEYS  (1ULL << 61)

/* What a comm or pid rule can name a task by. */
struct identity {
	u64 comm[2];
	s32 pid;
	s32 tgid;
};

/* The mark that a task hands down. */
struct marking {
	struct identity origin; /* the ancestor that a rule marked, or the task itself */
	u64 terminal;		/* the origin's, when it was marked */
	u32 exec_id;		/* the task's count of execs when it was last looked at */
	u32 generation;		/* of the rules, and */
	u32 own_rule;		/* the task's own rule, for which @mark was worked out */
	u8 mark;
	bool boundary; /* an interactive mark ends at the next exec */
};

/* (r), and (w) until the task is awake. */
struct policy_task {
	struct history history;
	struct usage_window window;
	struct marking marking;
	u64 bequest;   /* atomic: run time from forks and exits, not yet in @history */
	u64 key;       /* fixed: its class, and when it is due */
	u32 budget_ns; /* fixed: the length of its slice */
	u32 used_ns;   /* of its slice, up to SPENT_NS */
	s32 woken_from;
	u16 attributes; /* the nice level and policy that @pri was worked out for */
	u8 pri;
	u8 dormancy;
	bool bequeathed;
	bool kernel; /* a per-CPU kernel thread in the first slice after a wake-up */
};

/* The best that a search of other CPUs has found. In memory, it costs the verifier no states. */
struct search {
	u64 merit;
	u64 key;
	s32 cpu;
};

struct policy_cpu {
	struct contest contest; /* (p) priorities in classic mode, keys in fixed */
	u64 best_movable;	/* (a) fixed: no waiter that may move has a lower key */
	u64 sole_key; /* (r) of the last task to be queued, if it was alone there; else NO_KEY */
	struct search search; /* (r) */

	struct calendar calendar; /* (r) */
	u64 unticked_ns;	  /* (r) time for which the calendar has yet to turn */
	u64 paired_at;		  /* (a) the last round of the balancer that used this CPU */
	s32 donor;		  /* (a) whom the balancer wants it to take a task from */

	bool overdue; /* (r) the last tick found a batch task waiting past its time */
	u64 debt_ns;  /* (r) interactive time taken from overdue batch tasks */
	u64 turn_end; /* (p) when the batch guard's turn ends, or 0 */
};
