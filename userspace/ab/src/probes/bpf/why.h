/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * What the tasks of a few subjects wait for.
 *
 * Every switch adds a run to its CPU's history, and every wait of a subject goes into a histogram.
 * Explaining a wait costs far more, so it is done for all waits of a rare length and for a random
 * part of the common ones, which then weigh more. The causes are tallied by length of wait, since
 * where the tail begins is known only at the end.
 */
#pragma once

#include "buckets.h"
#include "causes.h"
#include "waiting.h"

#define MAX_SUBJECTS 5

/* A CPU explains this many waits of each length, then every second one, every third, and so on. */
#define IN_FULL		   64
#define IN_FULL_BELOW_TAIL 2
#define MAX_WEIGHT	   (1 << MAX_HALVINGS)

/*
 * A CPU can afford a unit of effort, a few hundred instructions, in each PACE_NS. For each
 * HALVING_NS that it is ahead of that pace, it explains half as many waits.
 */
#define PACE_NS	     (100 * USEC)
#define HALVING_NS   (1ULL << 26)
#define MAX_HALVINGS 8

/* Written by user space before loading. With neither set, subjects are made of cgroups. */
const volatile u64 subject_comm[2];
const volatile u32 subject_pid;
const volatile bool with_descendants;

/* Written by user space, but why_sweep() starts the recording. */
struct steering {
	u32 recording;
	u32 generation; /* of subject_cgroups */
	/* Waits in lower buckets are unlikely to end up in the tail. */
	u32 tail_from[MAX_SUBJECTS];
} steering;

u64 recording_since;

/* Subjects, counted from 1, by cgroup id. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, u64);
	__type(value, u32);
} subject_cgroups SEC(".maps");

/* Written under the lock of the task's run queue. */
struct waiter {
	struct waiting waiting;
	/* @subject holds for this cgroup and generation. */
	u64 cgroup;
	u32 generation;
	u32 subject;
	struct route route;
};

PER_TASK(waiters, struct waiter);
PREPARE_TASKS(why_prepare, waiters)

struct wait_sum {
	u64 count;
	u64 ns;
};

/* One subject on one CPU, which alone writes it. */
struct account {
	u64 ran_ns;
	u64 guessed; /* waits that were explained in part by guessing */
	u64 paced_until;
	struct wait_sum waits[NR_BUCKETS];
	/* The longest wait of each side of the tally; user space clears @to and @from. */
	struct ended_wait longest[2];
};

MAPPED_ARRAY(accounts, struct account);

static __always_inline struct account *own_account(u32 subject)
{
	return element(&accounts, bpf_get_smp_processor_id() * MAX_SUBJECTS + subject - 1);
}

__noinline u32 subject_by_cgroup(u64 task)
{
	struct cgroup *cgroup = task_at(task)->cgroups->dfl_cgrp;
	u32 *subject;
	u64 id;

	bpf_repeat(MAX_DEPTH) {
		id = cgroup->kn->id;
		subject = bpf_map_lookup_elem(&subject_cgroups, &id);
		if (subject)
			return *subject;
		if (!with_descendants || !cgroup->self.parent)
			break;
		cgroup = cgroup->self.parent->cgroup;
	}
	return 0;
}

static __always_inline bool has_subject_comm(const struct task_struct *p)
{
	u64 comm[2];

	copy_comm(comm, p);
	return comm[0] == subject_comm[0] && comm[1] == subject_comm[1];
}

/* With its subject up to date. NULL for the idle task, and on a failed allocation. */
static __always_inline struct waiter *waiter_of(struct task_struct *p)
{
	struct waiter *waiter;
	u64 cgroup;

	if (!p->pid)
		return NULL;
	waiter = bpf_task_storage_get(&waiters, p, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
	if (!waiter) {
		count_lost();
	} else if (subject_pid) {
		waiter->subject = p->pid == subject_pid || p->tgid == subject_pid;
	} else if (subject_comm[0]) {
		waiter->subject = has_subject_comm(p) || has_subject_comm(task_at(p)->group_leader);
	} else {
		cgroup = cgroup_of(p);
		if (waiter->cgroup != cgroup || waiter->generation != steering.generation) {
			waiter->cgroup = cgroup;
			waiter->generation = steering.generation;
			waiter->subject = subject_by_cgroup(address_of(p));
		}
	}
	return waiter;
}

static __always_inline struct leg *last_leg(struct route *route)
{
	return &route->legs[route->last % MAX_LEGS];
}

static __always_inline void mark_on(struct mark *mark, u32 cpu, u64 now)
{
	struct history *history = element(&histories, cpu);

	mark->at = now;
	if (history)
		set_mark(mark, history, now);
}

/* Tasks of no subject matter too: one may be the witness of a limit that it shares with a subject.
 */
static __always_inline void start_route(struct waiter *waiter, struct task_struct *p, u64 now)
{
	struct route *route = &waiter->route;

	begin_waiting(&waiter->waiting, p, now);
	route->last = 0;
	route->shortened = false;
	route->legs[0].cpu = waiter->waiting.first_cpu;
	mark_on(&route->legs[0].from, waiter->waiting.first_cpu, now);
}

/* For a wait that is worth explaining, or the longest so far. */
static __always_inline struct inquiry *open_inquiry(struct waiter *waiter, struct task_struct *p,
						    u64 now)
{
	struct inquiry *inquiry = element(&inquiries, 0);
	struct watch *watch = element(&watches, 0);
	struct ended_wait *wait;
	struct leg *leg;

	if (!inquiry || !watch)
		return NULL;
	inquiry->task = address_of(p);
	wait = &inquiry->wait;
	wait->from = waiter->waiting.since;
	wait->to = now;
	wait->cgroup = cgroup_of(task_at(p));
	copy_comm(wait->comm, p);
	wait->pid = p->pid;
	wait->subject = waiter->subject;
	wait->route = waiter->route;
	leg = last_leg(&wait->route);
	mark_on(&leg->to, leg->cpu, now);
	wait->throttled_ns = throttled_ns(&waiter->waiting, p, now);
	if (wait->throttled_ns)
		wait->spells = watch->found;
	return inquiry;
}

/* How many waits this one stands for if it is to be explained, or else 0. */
static __always_inline u64 draw_weight(u32 subject, u64 bucket, u64 seen, u64 paced_until, u64 now)
{
	u64 index = subject - 1, weight;

	barrier_var(index);
	if (index < MAX_SUBJECTS && bucket < steering.tail_from[index])
		weight = seen < IN_FULL_BELOW_TAIL ? 1 : MAX_WEIGHT;
	else
		weight = min(1 + seen / IN_FULL, MAX_WEIGHT);
	if (paced_until > now && seen)
		weight = max(weight, 1ULL << (paced_until - now) / HALVING_NS);
	/* The clock's low digits are random enough, and cost no call. */
	return (u32)(now * 0x9e3779b97f4a7c15 >> 32) % (u32)weight ? 0 : weight;
}

/* Returns whether it looked at the spells. */
static __always_inline bool count_subject_wait(struct waiter *waiter, struct task_struct *p,
					       u64 now)
{
	u64 ns = elapsed(waiter->waiting.since, now), bucket = bucket_of(ns), weight, paced_until;
	struct account *account = own_account(waiter->subject);
	struct ended_wait *longest;
	struct inquiry *inquiry;
	bool is_longest;

	if (!account)
		return false;
	weight = draw_weight(waiter->subject, bucket, account->waits[bucket].count++,
			     account->paced_until, now);
	account->waits[bucket].ns += ns;
	longest = &account->longest[side & 1];
	is_longest = ns > longest->to - longest->from;
	inquiry = weight || is_longest ? open_inquiry(waiter, p, now) : NULL;
	if (!inquiry)
		return false;
	if (is_longest)
		*longest = inquiry->wait;
	if (weight) {
		inquiry->bucket = bucket;
		inquiry->weight = weight;
		explain();
		paced_until = max(account->paced_until, now) + inquiry->effort * PACE_NS;
		account->paced_until = min(paced_until, now + (MAX_HALVINGS + 1) * HALVING_NS - 1);
		account->guessed += inquiry->guessed;
	}
	return true;
}

static __always_inline void finish_wait(struct waiter *waiter, struct task_struct *p, u64 now)
{
	bool looked;

	if (!waiter->waiting.since)
		return;
	looked = waiter->subject && count_subject_wait(waiter, p, now);
	/* This ends the spell that it is the witness of. */
	if (!looked && waiter->waiting.began_held)
		throttled_ns(&waiter->waiting, p, now);
	waiter->waiting.since = 0;
}

static __always_inline void count_run(const struct run *run, u64 now)
{
	struct account *account = run->subject ? own_account(run->subject) : NULL;

	if (account)
		account->ran_ns += elapsed(max(run->from.at, recording_since), now);
}

static __always_inline int on_wakeup(struct task_struct *p)
{
	struct waiter *waiter = steering.recording ? waiter_of(p) : NULL;

	/* One that was preempted on its way to sleep is waiting already, and one may not have left.
	 */
	if (waiter && !is_waiting(&waiter->waiting, p) && !is_on_cpu(p) &&
	    (waiter->subject || has_quota(p)))
		start_route(waiter, p, bpf_ktime_get_ns());
	return 0;
}

SEC("tp_btf/sched_wakeup")
int BPF_PROG(why_wakeup, struct task_struct *p)
{
	return on_wakeup(p);
}

SEC("tp_btf/sched_wakeup_new")
int BPF_PROG(why_fork, struct task_struct *p)
{
	return on_wakeup(p);
}

SEC("tp_btf/sched_migrate_task")
int BPF_PROG(why_migrate, struct task_struct *p, int to_cpu)
{
	struct waiter *waiter;
	struct leg *leg;
	u64 now;

	if (p->__state == TASK_WAKING || !steering.recording)
		return 0;
	waiter = bpf_task_storage_get(&waiters, p, NULL, 0);
	if (!waiter || !waiter->waiting.since || !waiter->subject)
		return 0;

	now = bpf_ktime_get_ns();
	leg = last_leg(&waiter->route);
	if (waiter->route.last < MAX_LEGS - 1) {
		mark_on(&leg->to, leg->cpu, now);
		waiter->route.last++;
		leg = last_leg(&waiter->route);
	} else {
		/* The new CPU answers for the last leg too. */
		waiter->route.shortened = true;
		now = leg->from.at;
	}
	leg->cpu = to_cpu;
	mark_on(&leg->from, to_cpu, now);
	return 0;
}

SEC("tp_btf/sched_switch")
int BPF_PROG(why_switch, bool preempt, struct task_struct *prev, struct task_struct *next,
	     unsigned int prev_state)
{
	struct history *history = own_history();
	struct waiter *waiter;
	struct run *run;
	u64 now;

	if (!history || !steering.recording)
		return 0;
	now = bpf_ktime_get_ns();
	notice_releases(now);

	run = run_back(history, history->latest, 0);
	/* It may have called exec since it got the CPU. */
	copy_comm(run->comm, prev);
	count_run(run, now);

	waiter = waiter_of(next);
	begin_run(history, next, waiter ? waiter->subject : 0, now);
	if (waiter)
		finish_wait(waiter, next, now);

	if (!stays_runnable(prev, preempt, prev_state))
		return 0;
	waiter = waiter_of(prev);
	if (waiter && (waiter->subject || has_quota(prev)))
		start_route(waiter, prev, now);
	return 0;
}

/* A task that has a CPU, or waits for one, may be in no switch while we record. */
static __always_inline void take_up(struct waiter *waiter, struct task_struct *p,
				    struct history *history, u64 now)
{
	if (is_on_cpu(p) && !history->latest) {
		describe_run(&history->runs[0], p, waiter->subject);
		history->idle_until = 0;
	}
	if (waiter->subject && !is_on_cpu(p) && p->__state == TASK_RUNNING &&
	    !waiter->waiting.since)
		start_route(waiter, p, now);
}

/* Counts a run or wait that has not ended. With recording stopped, nothing else tallies. */
static __always_inline void wind_up(struct waiter *waiter, struct task_struct *p,
				    struct history *history, u64 now)
{
	struct run *run = run_back(history, history->latest, 0);

	if (run->pid == p->pid)
		count_run(run, now);
	else if (is_waiting(&waiter->waiting, p))
		finish_wait(waiter, p, now);
}

/* The first sweep starts the recording. The second comes after user space has stopped it. */
SEC("iter/task")
int why_sweep(struct bpf_iter__task *ctx)
{
	struct task_struct *p = ctx->task;
	u64 now = bpf_ktime_get_ns();
	struct history *history;
	struct waiter *waiter;

	if (!recording_since) {
		recording_since = now;
		steering.recording = true;
	}
	waiter = p ? waiter_of(p) : NULL;
	history = waiter ? element(&histories, cpu_of(p)) : NULL;
	if (history && steering.recording)
		take_up(waiter, p, history, now);
	else if (history)
		wind_up(waiter, p, history, now);
	return 0;
}

static __always_inline int leave_hard_interrupt(void)
{
	u64 now = leave_interrupt();

	if (now && steering.recording)
		notice_releases(now);
	return 0;
}

/* The end comes first, so that it is attached first. */
#define INTERRUPT_PROBES(name, leave)     \
	SEC("tp_btf/" #name "_exit")      \
	int why_##name##_exit(void *ctx)  \
	{                                 \
		leave();                  \
		return 0;                 \
	}                                 \
	SEC("tp_btf/" #name "_entry")     \
	int why_##name##_entry(void *ctx) \
	{                                 \
		return enter_interrupt(); \
	}

INTERRUPT_PROBES(softirq, leave_interrupt)
INTERRUPT_PROBES(irq_handler, leave_hard_interrupt)

/* Elsewhere, these pass through irq_handler. */
#ifdef __TARGET_ARCH_x86
INTERRUPT_PROBES(local_timer, leave_hard_interrupt)
INTERRUPT_PROBES(call_function, leave_hard_interrupt)
INTERRUPT_PROBES(call_function_single, leave_hard_interrupt)
#endif
