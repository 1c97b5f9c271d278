/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Each feature's own state, which core/state.h embeds and whose tags it explains. Only the feature
 * that a struct is named after touches it.
 */
#pragma once

#include "math/base.h"

#define MAX_NOTED_KTHREADS 32
#define MAX_NOTED_VITAL	   (MAX_NOTED_KTHREADS + 8)

struct guard_task {
	bool rescued; /* (r) it was taken for a rescue, and has yet to start */
};

struct guard_cpu {
	u64 due_at;		    /* (r) when to look for a starving task next */
	u64 rescue_after;	    /* (r) when the rescue budget allows another turn */
	s32 vital[MAX_NOTED_VITAL]; /* (p) pids, or 0 */
};

struct quota_task {
	s64 unbilled_ns; /* (r) CPU time not yet taken from its quota; negative if prepaid */
	u64 grace_ns;	 /* (r) CPU time used while out of quota */
	bool throttled;	 /* (r) out of quota: parked, or on its way there */
};

struct quota_cpu {
	u64 billed_ns;	/* (r) how much of cpu.busy_ns has gone into tasks' bills */
	u64 release_at; /* (r) when a parked task may have quota again, or 0 */
	u64 dry_group;	/* (r) the group that a release last found without quota */
	bool in_grace;	/* (p) the running task is out of quota */
};

struct handoff_task {
	bool handed; /* (r) it waits in the local queue */
};

struct handoff_cpu {
	u64 woken_at; /* (r) when a wakee last became the only waiter */
	u32 streak;   /* (r) */
	bool pending; /* (r) a task in the local queue, if there is one, was handed the CPU */
};

struct nohz_cpu {
	bool stepped_aside; /* (r) the running task is switched out only to come straight back */
};

struct power_cpu {
	u64 misfit_at;	     /* (r) when it may next give a task up to a larger core */
	u64 sampled_at;	     /* (r) when @utilisation was last updated */
	u64 sampled_busy_ns; /* (r) cpu.busy_ns at that time */
	u32 utilisation;     /* (p) */
	u32 perf_hint;	     /* (r) */
};
