/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The contract between the mechanism and a policy.
 *
 * A policy defines struct policy_task, struct policy_cpu and the constants below, includes
 * core/core.h, implements the hooks declared here, and ends with ops.h. The mechanism reduces the
 * kernel's callbacks, which do not pair up, to one life cycle that does:
 *
 *   select_cpu -> join -> enqueue -> start -> charge... -> stop -> leave
 *                            ^                               |
 *                            +-------------------------------+
 *
 * A waiting task can leave and join too: when it is pulled to another CPU (just before it starts
 * there), held or reniced. It can also start without having been enqueued or picked: while
 * the scheduler loads, after an attribute change, when the guard rescues it, or by a shortcut. So a
 * policy derives what is queued from the queues, never from a count of its own.
 *
 * Constants:
 *   RESCUE_TURN_NS    how long the starvation guard lets a task run, with cpu.protected set
 *   RESCUE_SHARE_PCT  how much of a CPU those turns may take until a wait becomes urgent
 *
 * Cgroups get their shares and quotas, and rules their latency, under any policy. Four more
 * constants are optional:
 *   POLICY_USES_LOAD       keep task_state.load up to date. A policy that shares CPUs by it comes
 *                          close to the cgroups' shares by itself, so its tasks are seldom held
 *   POLICY_HAS_GUARANTEES  it implements policy_realm()
 *   POLICY_MAKES_PROMISES  it implements policy_has_promised() and policy_time_to_spare()
 *   POLICY_KNOWS_URGENCY   it implements policy_is_urgent()
 */
#pragma once

#include "core/event.h"

/* A policy's queue ids lie below this. Its queues are ordered by key, and FIFO among equals. */
#define POLICY_QUEUES (1ULL << 61)

/* Tasks in any queue below this count as waiting with the policy. */
#define RESERVED_QUEUES (1ULL << 62)

enum urgency {
	WAIT,
	RESCHEDULE, /* queue it, and have the CPU choose again */
	RUN_NOW,    /* it is the CPU's next task: skip the queue if possible, else RESCHEDULE */
};

/* Where a task is to wait. @queue and @key are needed whatever the urgency. */
struct placement {
	u64 queue;
	u64 key;
	enum urgency urgency;
	bool stay; /* it is about to run here: do not wake an idle CPU for it */
};

enum pick {
	PICK_NOTHING, /* keep the previous task if it is runnable, else idle */
	PICK_TAKEN,   /* take_task() or take_first() succeeded */
	PICK_IDLE,    /* idle although there may be work; the policy must kick the CPU later */
};

/* Sleepable: create the queues. policy_init_cpu() follows for each online CPU. */
static s32 policy_init(void);
static s32 policy_init_cpu(struct cpu_state *cpu);

/*
 * @t is zeroed. In a fork, @parent is the state of the current task, whose CPU is not locked;
 * for a task found at load it is NULL.
 */
static void policy_init_task(const struct settings *cfg, struct task_struct *p,
			     struct task_state *t, struct task_state *parent);

/*
 * Choose a CPU for a waking or new task; ev->cpu is its previous one, and nothing is locked.
 * Skipped for a task that has only one choice.
 */
static s32 policy_select_cpu(const struct event *ev, struct task_struct *p, struct task_state *t);

/*
 * Whether a wakee may skip policy_select_cpu() if its last CPU is idle, and policy_enqueue() if no
 * other task waits there. It then joins just before it starts. Only ev->cfg and ev->cpu are set.
 */
static bool policy_allows_shortcuts(const struct event *ev);

/* @p becomes runnable on ev->cpu. @why is never ARRIVE_REQUEUE. */
static void policy_join(const struct event *ev, struct task_struct *p, struct task_state *t,
			enum arrival why);

/* @p is no longer runnable on @from. That is ev->cpu, or for LEAVE_MIGRATION an unlocked CPU. */
static void policy_leave(const struct event *ev, struct task_struct *p, struct task_state *t,
			 struct cpu_state *from, enum departure why);

/* Fill in @place, which is zeroed. The queue must be one that ev->cpu takes from. */
static void policy_enqueue(const struct event *ev, struct task_struct *p, struct task_state *t,
			   enum arrival why, struct placement *place);

/*
 * Choose what ev->cpu runs next. @prev is its running task, fully charged and in no queue, or
 * NULL (like @t) if that cannot go on. This may be called at any time, not only at a slice's end.
 */
static enum pick policy_dispatch(const struct event *ev, struct task_struct *prev,
				 struct task_state *t);

/* @p is switched in, or @kept by a dispatch. Returns how long until the next dispatch. */
static u64 policy_start(const struct event *ev, struct task_struct *p, struct task_state *t,
			bool kept);

/* The running task has used @ns more. Time in interrupts and stolen time are left out. */
static void policy_charge(const struct event *ev, struct task_struct *p, struct task_state *t,
			  u64 ns);

/* @p, fully charged, is switched out. */
static void policy_stop(const struct event *ev, struct task_struct *p, struct task_state *t,
			bool runnable);

/* The tick found @p running, and charged it. Returns whether to dispatch. */
static bool policy_tick(const struct event *ev, struct task_struct *p, struct task_state *t);

/* @p, fully charged, yields, to @to unless that is NULL. Returns whether to dispatch. */
static bool policy_yield(const struct event *ev, struct task_struct *p, struct task_state *t,
			 struct task_struct *to);

/*
 * Tasks that the policy has promised CPU time, whatever cpu.weight says, form a realm: @number for
 * those below one cgroup at @level. Shares apply inside a realm and below that level, but not
 * between realms. Realm 0 has all other tasks.
 */
#define REALM(number, level) ((number) << 8 | (level))
#define realm_level(realm)   ((realm) & 0xff)

#ifdef POLICY_HAS_GUARANTEES
static u32 policy_realm(struct task_struct *p, struct task_state *t);
#else
#define policy_realm(p, t) 0
#endif

/* A latency target ranks below what the policy itself has promised. */
#ifdef POLICY_MAKES_PROMISES
/* Whether @t, which has just been placed, may cut short a turn that a target has won. */
static bool policy_has_promised(const struct task_state *t);
/* How long @t, which has been placed on ev->cpu or started there, could run out of turn. */
static u64 policy_time_to_spare(const struct event *ev, const struct task_state *t);
#else
#define policy_has_promised(t)	    false
#define policy_time_to_spare(ev, t) SEC_NS
#endif

#ifdef POLICY_KNOWS_URGENCY
/* Whether @t, which is waking, preempts at once if at all: see batching.h. */
static bool policy_is_urgent(const struct event *ev, const struct task_state *t);
#else
#define policy_is_urgent(ev, t) false
#endif

/* Whether the policy's weights and counts for @cpu are those of a CPU without tasks. */
static bool policy_counts_nothing(struct cpu_state *cpu);

/* The class under which the histograms file @p. */
static enum task_class policy_class(const struct task_struct *p, const struct task_state *t);
