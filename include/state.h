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

#include "clock.h"
#include "settings.h"
#include "stats.h"
#include "rules.h"
#include "topology.h"

#define NO_CPU (-1)

#define SCHED_BATCH 3
#define SCHED_IDLE  5

#define TASK_UNINTERRUPTIBLE 0x0002
#define TASK_DEAD	     0x0080
#define TASK_NOLOAD	     0x0400
#define TASK_FROZEN	     0x8000

/* Why a task is being counted on a CPU, or queued there. */
enum arrival {
	ARRIVE_WAKEUP,
	ARRIVE_FORK,
	ARRIVE_MIGRATION, /* pulled while runnable, or its affinity changed */
	ARRIVE_RESTORE,	  /* after an attribute change or throttling, or found at load */
	ARRIVE_REQUEUE,	  /* switched out while runnable: see cpu.stop_cause */
};

enum departure {
	LEAVE_SLEEP,
	LEAVE_EXIT,
	LEAVE_MIGRATION,
	LEAVE_CHANGE, /* an attribute change or throttling; ARRIVE_RESTORE follows */
};

/* Why the running task is asked to give way. The order is that of the switch counters. */
enum stop_cause {
	STOP_EXPIRED,
	STOP_PREEMPTED,
	STOP_YIELDED,
	STOP_DISPLACED, /* by a real-time, deadline or stop task */
};

enum sleep_kind {
	SLEEP_VOLUNTARY, /* timers, poll, pipes, futexes */
	SLEEP_LOCK,	 /* uninterruptible: a kernel lock or completion */
	SLEEP_IO,
};

struct task_state {
	s32 cpu;	 /* (r) where the policy counts it, or NO_CPU */
	s32 last_cpu;	 /* (r) where it last ran, or NO_CPU */
	u64 queued_at;	 /* (r) when its wait began; 0 while it runs */
	u64 stopped_at;	 /* (r) when it last left a CPU */
	u32 wake_flags;	 /* (w) of the wake-up in progress; 0 if select_cpu was skipped */
	u8 sleep_kind;	 /* (r) of its last sleep */
	bool forked;	 /* (r) new, and not yet counted anywhere */
	bool running;	 /* (r) */
	bool rescued;	 /* (r) in a turn that the starvation guard gave it */
	bool cut_short;	 /* (r) its slice was over when an attribute change took it off its CPU */
	bool handed;	 /* (r) it waits in the local queue: see handoff.h */
	bool throttled;	 /* (r) out of quota: parked, or on its way there */
	s32 parked_on;	 /* (r) the CPU whose nr_parked counts it, or NO_CPU */
	s64 unbilled_ns; /* (r) CPU time not yet taken from its quota; negative if prepaid */
	u64 grace_ns;	 /* (r) CPU time used while out of quota */
	struct rule_cache rule;
	struct policy_task policy;
};

_Static_assert(sizeof(struct task_state) <= 256, "per-task state is limited to 256 bytes");

#define MAX_NOTED_KTHREADS 32
#define MAX_NOTED_VITAL	   (MAX_NOTED_KTHREADS + 8)

struct cpu_state {
	struct bpf_timer timer;
	u64 rq_address; /* (c) */
	s32 id;		/* (c) */
	s32 pull_from;	/* (a) the CPU that woke this one to take a waiter, or NO_CPU */
	bool busy;	/* (p) one of our tasks is running */
	bool protected; /* (p) it is in a rescue turn */
	bool starving;	/* (p) the guard has a task to rescue */
	bool brief; /* (r) the task being switched out will not wait long: summon no CPU for it */
	bool contended;	    /* (r) set by policy_start(): a shared queue has waiters for this CPU */
	bool resting;	    /* (p) it has chosen to idle beside waiting tasks */
	bool in_grace;	    /* (p) the running task is out of quota */
	bool nohz_full;	    /* (c) its tick stops under a lone task */
	bool stepped_aside; /* (r) see nohz.h */
	bool endless;	    /* (r) the running task's slice began without an end: see nohz.h */
	u8 stop_cause;	    /* (a) */
	bool timer_is_remote; /* (r) the pending timer was armed from another CPU */
	bool handing_off;   /* (r) a task in the local queue, if there is one, was handed the CPU */
	u32 handoff_streak; /* (r) */
	u32 nr_parked;	    /* atomic: tasks that wait here for quota */
	u32 steps;	    /* (r) bounds a loop: in memory, a count costs the verifier no states */
	u32 cursor;	    /* (r) rotates bounded scans over the machine */
	u64 changed_at;	    /* (p) when @busy last changed */
	u64 charged_at;	    /* (r) the task clock up to which the running task has paid */
	u64 run_ns;	    /* (r) what it has used since it was switched in */
	u64 slice_end;	    /* (r) when its slice ends */
	u64 alarm_at;	    /* (r) when the timer is to make this CPU choose again, or 0 */
	u64 timer_at;	    /* (a) when the pending timer fires, or 0 */
	u64 guard_at;	    /* (r) when to look for a starving task next */
	u64 rescue_after;   /* (r) when the rescue budget allows another turn */
	u64 release_at;	    /* (r) when a parked task may have quota again, or 0 */
	u64 dry_group;	    /* (r) the group that a release last found without quota */
	u64 handoff_at;	    /* (r) when a waker last became the only waiter */
	u64 misfit_at;	    /* (r) when it may next give a task up to a larger core */
	u64 sampled_at;	    /* (r) when @utilisation was last updated */
	u64 busy_ns;	    /* (r) CPU time used since then */
	u32 utilisation;    /* (p) see cpufreq.h */
	u32 perf_hint;	    /* (r) */
	struct policy_cpu policy;
	s32 vital[MAX_NOTED_VITAL]; /* (p) pids, or 0: see vital.h */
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

/* What one callback works with. */
struct event {
	const struct settings *cfg; /* read once, so that an update is seen whole or not at all */
	struct cpu_state *cpu;	    /* locked, except in select_cpu; not always the executing CPU */
	struct rq *rq;		    /* the kernel's run queue of @cpu */
	u64 now;		    /* nanoseconds, comparable across CPUs */
	struct task_state *charged; /* charge_current()'s memo, or NULL */
};

static __always_inline struct task_state *task_state(struct task_struct *p)
{
	return bpf_task_storage_get(&tasks, p, NULL, 0);
}

static __always_inline struct cpu_state *cpu_state(s32 cpu)
{
	return bpf_map_lookup_elem(&cpus, &cpu);
}

static __always_inline struct rq *cpu_runqueue(s32 cpu)
{
	return bpf_per_cpu_ptr(&runqueues, cpu);
}

/*
 * In a callback that is handed @cpu's run queue locked, with a fresh clock. It fails for a CPU that
 * was offline at load. That one has no queues: until the restart, its tasks take turns in order.
 */
static __always_inline bool open_locked_event(struct event *ev, s32 cpu)
{
	ev->cfg = settings();
	ev->charged = NULL;
	ev->cpu = cpu_state(cpu);
	if (unlikely(!ev->cpu || !ev->cpu->rq_address))
		return false;
	ev->rq = bpf_core_cast((void *)ev->cpu->rq_address, struct rq);
	/* That is what scx_bpf_now() would read. Without it, ours is another clock. */
	ev->now = bpf_ksym_exists(scx_bpf_now) ? ev->rq->clock : bpf_ktime_get_ns();
	return true;
}

/* Deeper into a dispatch, which may have dropped the lock and taken its time. */
static __always_inline bool open_event(struct event *ev, s32 cpu)
{
	if (!open_locked_event(ev, cpu))
		return false;
	if (bpf_ksym_exists(scx_bpf_now))
		ev->now = scx_bpf_now();
	return true;
}

/* In a wake-up, which has locked no run queue. */
static __always_inline bool open_unlocked_event(struct event *ev, s32 cpu)
{
	if (!open_locked_event(ev, cpu))
		return false;
	if (bpf_ksym_exists(scx_bpf_now))
		ev->now = unlocked_now();
	return true;
}

/*
 * The kernel counts a CPU's runnable tasks itself, a task in a shared queue on the CPU that it
 * was queued from. That count cannot drift, so we keep none of our own.
 */
static __always_inline u32 nr_runnable(const struct cpu_state *cpu, const struct rq *rq)
{
	return max((s32)(rq->scx.nr_running - READ_ONCE(cpu->nr_parked)), 0);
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

/* Whether a task of a higher class has the CPU, so that ours wait whatever their rank. */
static __always_inline bool cpu_is_lost(const struct rq *rq)
{
	return rq->nr_running > rq->scx.nr_running;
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

/* scx_bpf_task_cpu() without the call. */
static __always_inline s32 task_cpu(const struct task_struct *p)
{
	return p->thread_info.cpu;
}

static __always_inline s32 task_nice(const struct task_struct *p)
{
	return p->static_prio - 120;
}

/* Whether @p belongs to a higher class, so that no policy sees it run or sleep. */
static __always_inline bool is_real_time(const struct task_struct *p)
{
	return p->normal_prio < 100;
}

static __always_inline bool is_kthread(const struct task_struct *p)
{
	return p->flags & PF_KTHREAD;
}

static __always_inline bool is_per_cpu_kthread(const struct task_struct *p)
{
	return is_kthread(p) && p->nr_cpus_allowed == 1;
}

static __always_inline bool is_movable(const struct task_struct *p)
{
	return p->nr_cpus_allowed > 1 && !is_migration_disabled(p);
}

/* Not p->cpus_ptr, for the reason given at untrusted(). They differ only if !is_movable(). */
#define allowed_cpus(p) (&(p)->cpus_mask)

static __always_inline bool is_allowed(const struct task_struct *p, s32 cpu)
{
	return bpf_cpumask_test_cpu(cpu, allowed_cpus(p));
}

/* The values of the first rule that matches @p, or NULL. */
static __always_inline const struct rule_values *
rule_of(const struct event *ev, struct task_struct *p, struct task_state *t)
{
	return task_rule(ev->cfg, p, &t->rule);
}
