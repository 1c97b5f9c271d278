/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * What is kept per task and per CPU. The policy defines struct policy_task and struct policy_cpu
 * before including this.
 *
 * Who may write a field:
 *   (c) constant once attached
 *   (r) the holder of the run-queue lock: the CPU's own, or for a task that of its CPU
 *   (p) as (r), and published: other CPUs read it without the lock, as a hint
 *   (w) whoever is waking the task, in select_cpu
 *   (a) anyone; a lost update costs at most a tick
 */
#pragma once

#include "config/rules.h"
#include "config/stats.h"
#include "kernel/clock.h"
#include "kernel/position.h"
#include "kernel/runqueue.h"
#include "math/weights.h"
#include "features/state.h"

/* Why a task is being counted on a CPU, or queued there. */
enum arrival {
	ARRIVE_WAKEUP,
	ARRIVE_FORK,
	ARRIVE_MIGRATION, /* pulled while runnable, or its affinity changed */
	ARRIVE_RESTORE,	  /* after an attribute change or a hold, or found at load */
	ARRIVE_REQUEUE,	  /* switched out while runnable: see cpu.stop_cause */
};

#define begins_work(arrival) ((arrival) <= ARRIVE_FORK)

enum departure {
	LEAVE_SLEEP,
	LEAVE_EXIT,
	LEAVE_MIGRATION,
	LEAVE_CHANGE, /* an attribute change or a hold; ARRIVE_RESTORE follows */
};

/* Why the running task is asked to give way. The order is that of the switch counters. */
enum stop_cause {
	STOP_EXPIRED,
	STOP_PREEMPTED,
	STOP_YIELDED,
	STOP_DISPLACED, /* by a real-time, deadline or stop task */
};

enum waker {
	NOT_WOKEN,
	WOKEN_BY_TASK,
	WOKEN_BY_INTERRUPT,
};

/* Which core suits a task, by its utilisation and its uclamp. */
enum core_size {
	NEEDS_LARGE,
	FITS_SMALL,
	CAPPED_TO_SMALL,
};

struct task_state {
	s32 cpu;	/* (r) where the policy counts it, or NO_CPU */
	s32 last_cpu;	/* (r) where it last ran, or NO_CPU */
	s32 held_on;	/* (r) the CPU whose nr_held counts it, or NO_CPU */
	u32 load;	/* (r) its weight among all tasks, by nice and cpu.weight: see policy.h */
	u64 queued_at;	/* (r) when its wait began; 0 while it runs */
	u64 stopped_at; /* (r) when it last left a CPU */
	u8 wake_flags;	/* (w) of the wake-up in progress; 0 if select_cpu was skipped */
	u8 core_size;	/* (p) enum core_size, where cores differ */
	bool in_idle_group; /* (r) some cgroup above it has cpu.idle set */
	u8 sleep_kind;	    /* (r) of its last sleep */
	bool forked;	    /* (r) new, and not yet counted anywhere */
	bool asleep;	    /* (r) no hook has seen it since it went to sleep */
	bool running;	    /* (r) */
	bool cut_short; /* (r) its slice was over when an attribute change took it off its CPU */
	u8 woken_by;	/* (w, r) enum waker, until it starts */

	struct guard_task guard;
	struct latency_task latency;
	struct companions_task companions;
	struct cgroups_task cgroups;
	struct power_task power;
	struct rule_cache rule;
	struct policy_task policy;
};

_Static_assert(sizeof(struct task_state) <= 256, "per-task state is limited to 256 bytes");

/* The most CPUs that one search for work looks at: a summoner, the nearest, and a few more. */
#define NR_NEAR_PEERS 15
#define NR_PEERS      (1 + NR_NEAR_PEERS + 4)

struct slice_timer {
	u64 alarm_at; /* (r) when it is to make this CPU choose again, or 0 */
	u64 fires_at; /* (a) when the pending timer fires, or 0 */
	bool remote;  /* (r) that was armed from another CPU */
};

struct cpu_state {
	struct bpf_timer timer;
	u64 rq_address;	  /* (c) */
	s32 id;		  /* (c) */
	s32 pull_from;	  /* (a) the CPU that woke this one to take a waiter, or NO_CPU */
	bool nohz_full;	  /* (c) its tick stops under a lone task */
	bool busy;	  /* (p) one of our tasks is running */
	bool protected;	  /* (p) nothing of ours may preempt that task */
	bool resting;	  /* (p) it has chosen to idle beside waiting tasks */
	bool contended;	  /* (r) set by policy_start(): a shared queue has waiters for this CPU */
	bool brief;	  /* (r) the task being switched out will not wait long: summon no CPU */
	bool chatty;	  /* (a) the running task has just woken, or has woken another */
	bool screening;	  /* (r) the policy is picking, and screen() must agree with its pick */
	u8 stop_cause;	  /* (a) */
	u32 nr_held;	  /* atomic: runnable tasks that are kept from the policy: see held.h */
	u32 steps;	  /* (r) bounds a loop: in memory, a count costs the verifier no states */
	u32 cursor;	  /* (r) rotates bounded scans over the machine */
	u64 changed_at;	  /* (p) when @busy last changed */
	u64 charged_at;	  /* (r) the task clock up to which the running task has paid */
	u64 run_ns;	  /* (r) what that task has used since it was switched in */
	u64 busy_ns;	  /* (r) what all tasks have used here */
	u64 contested_at; /* (r) when a task that is not niced last had to give way */
	u64 niced_until;  /* (r) when the debt of niced.h lapses, at */
	u32 niced_weight; /* this rate */
	u64 skipped_at;	  /* (r) when a wakee last went to the local queue unseen */
	u64 slice_end;	  /* (r) when the running task's slice ends */
	u64 owed_at;	  /* (r) when a feature needs a dispatch, or 0 */
	struct slice_timer slice_timer;
	u64 near_rqs[NR_PEERS - 1]; /* (c) the addresses of the nearest CPUs' run queues */

	struct handoff_cpu handoff;
	struct latency_cpu latency;
	struct nohz_cpu nohz;
	struct power_cpu power;
	struct cgroups_cpu cgroups;
	struct guard_cpu guard;
	struct policy_cpu policy;
	/* Array elements lie end to end: keep the next CPU's writes off this one's lines. */
	u8 padding[64];
};

MACHINE_ARRAY(cpus, struct cpu_state);

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct task_state);
} tasks SEC(".maps");

static __always_inline struct task_state *task_state(struct task_struct *p)
{
	return bpf_task_storage_get(&tasks, p, NULL, 0);
}

static __always_inline struct cpu_state *cpu_state(s32 cpu)
{
	return bpf_map_lookup_elem(&cpus, &cpu);
}

/*
 * The kernel counts a CPU's runnable tasks itself, a task in a shared queue on the CPU that it
 * was queued from. That count cannot drift, so we keep none of our own.
 */
static __always_inline u32 nr_runnable(const struct cpu_state *cpu, const struct rq *rq)
{
	return max((s32)(rq->scx.nr_running - READ_ONCE(cpu->nr_held)), 0);
}

static __always_inline u32 nr_waiting(const struct cpu_state *cpu, const struct rq *rq)
{
	return max((s32)nr_runnable(cpu, rq) - READ_ONCE(cpu->busy), 0);
}

/* nr_waiting() for a CPU that is not locked. */
static inline u32 nr_waiting_on(s32 id)
{
	const struct cpu_state *cpu = cpu_state(id);
	const struct rq *rq = cpu_runqueue(id);

	return cpu && rq ? nr_waiting(cpu, rq) : 0;
}

/* Whether @cpu, which need not be locked, has a waiter that it is not just about to run. */
static __always_inline bool spares_a_task(const struct cpu_state *cpu, const struct rq *rq)
{
	return rq->scx.nr_running &&
	       nr_runnable(cpu, rq) > !(cpu_is_lost(rq) || READ_ONCE(cpu->resting));
}

__noinline int has_spare_task(s32 id)
{
	const struct cpu_state *cpu = cpu_state(id);
	const struct rq *rq = cpu_runqueue(id);

	return cpu && rq && spares_a_task(cpu, rq);
}

static __always_inline bool is_idle_class(const struct task_struct *p, const struct task_state *t)
{
	return p->policy == SCHED_IDLE || t->in_idle_group;
}
