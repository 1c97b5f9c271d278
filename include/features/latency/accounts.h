/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * What tasks with a latency target have used, and how their wake-ups have fared.
 *
 * Each task has a credit, which grows at the rate of its fair share. So has each rule on each CPU,
 * for all its tasks there, or threads that take turns would have a share each. All their CPU time
 * counts, in turn or out of it, so a target adds nothing to what the policy gives.
 */
#pragma once

#include "core/held.h"

/* Why a wake-up was not served out of turn. */
enum excuse {
	NO_EXCUSE,
	OVER_SHARE,
	OVER_QUOTA,
};

/* Written like the task's state. Only tasks that have had a target have one. */
struct tracking {
	u64 woken_at; /* on the monotonic clock; 0 once it has run */
	struct credit credit;
	u64 charged_ns; /* how much of cpu.run_ns it has paid for */
	u32 grant;	/* its rule's */
	s32 cpu;	/* whose account has its @weight */
	u32 weight;
	u32 rivals; /* the weight of the tasks that it shares that CPU with, and its own */
	u32 target_ns;
	u32 turn_ns; /* how much longer it may run out of turn */
	u8 excuse;
};

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct tracking);
} trackings SEC(".maps");

/* The loader numbers each rule that has a target, and never reuses a number. */
struct rule_on_cpu {
	u32 grant;
	s32 cpu;
};

/* Under that CPU's run-queue lock. userspace/loader/src/latency.rs reads up to @weight. */
struct rule_account {
	u64 met;
	u64 missed_over_share;
	u64 missed_over_quota;
	u64 missed; /* without an excuse */
	struct time_histogram waits;
	s64 weight; /* atomic: of its runnable tasks */
	u64 others; /* the weight of the tasks that they share the CPU with, as of their last
		       wake-up */
	struct credit credit;
};

/* The loader sizes this, and deletes the accounts of rules that are gone. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 1);
	__type(key, struct rule_on_cpu);
	__type(value, struct rule_account);
} rule_accounts SEC(".maps");

static __always_inline struct tracking *tracking_of(struct task_struct *p)
{
	return bpf_task_storage_get(&trackings, p, NULL, 0);
}

static __always_inline struct rule_account *account_of(const struct tracking *task)
{
	struct rule_on_cpu key = {task->grant, task->cpu};

	return bpf_map_lookup_elem(&rule_accounts, &key);
}

/* @account's tasks have used @ns more. If none is runnable, they have earned as one of @weight
 * would. */
__noinline int charge_account(struct rule_account *account __arg_nonnull, u64 now, u64 weight,
			      u64 ns)
{
	weight = READ_ONCE(account->weight) ?: weight;
	credit_update(&account->credit, now, weight, weight + account->others, ns);
	return 0;
}

/* Take @task's weight out of its account, on whichever CPU that is. */
__noinline int leave_account(struct tracking *task __arg_nonnull)
{
	struct rule_account *account = account_of(task);

	if (account)
		__sync_fetch_and_sub(&account->weight, task->weight);
	task->weight = 0;
	return 0;
}

/* Count @task with @weight in the account of @grant on CPU @id. Returns whether there is one. */
__noinline int enter_account(struct tracking *task __arg_nonnull, u32 grant, s32 id, u32 weight,
			     u64 now)
{
	static const struct rule_account blank;
	struct rule_on_cpu key = {grant, id};
	struct rule_account *account;

	if (task->weight == weight && task->cpu == id && task->grant == grant)
		return true;
	if (task->weight)
		leave_account(task);
	task->grant = grant;
	task->cpu = id;
	account = account_of(task);
	if (!account && !bpf_map_update_elem(&rule_accounts, &key, &blank, BPF_NOEXIST))
		account = account_of(task);
	if (!account)
		return false;
	charge_account(account, now, weight, 0);
	task->weight = weight;
	__sync_fetch_and_add(&account->weight, weight);
	return true;
}

/* @task, which has just been queued, and those that it shares its CPU with weigh @rivals. */
static __always_inline void note_rivals(struct tracking *task, u32 rivals)
{
	struct rule_account *account = account_of(task);

	task->rivals = rivals;
	if (account)
		account->others = time_delta(rivals, READ_ONCE(account->weight));
}

/* @task has used @ns more. Returns the credit that both it and its rule have left. */
__noinline u64 spend_credit(struct tracking *task __arg_nonnull, u64 now, u64 ns)
{
	struct rule_account *account = account_of(task);

	task->turn_ns = time_delta(task->turn_ns, ns);
	if (!account)
		return 0;
	credit_update(&task->credit, now, task->weight, task->rivals, ns);
	charge_account(account, now, task->weight, ns);
	return max(min(task->credit.ns, account->credit.ns), 0LL);
}

/* @task has a CPU for the first time since it woke. */
__noinline int record_wakeup(struct tracking *task __arg_nonnull)
{
	u64 ns = time_delta(bpf_ktime_get_ns(), task->woken_at);
	struct rule_account *account = account_of(task);

	task->woken_at = 0;
	if (!account)
		return 0;
	add_sample(&account->waits, ns);
	if (ns <= task->target_ns)
		account->met++;
	else if (task->excuse == OVER_SHARE)
		account->missed_over_share++;
	else if (task->excuse == OVER_QUOTA)
		account->missed_over_quota++;
	else
		account->missed++;
	return 0;
}
