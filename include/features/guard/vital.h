/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The waiters that the kernel itself waits for, and that cannot wait as long as other tasks.
 *
 * Kernel threads: the watchdog is a job for a kernel worker, and the kernel ejects the scheduler if
 * that job is 15 s late. Starting a new worker for it takes four waits in a row.
 *
 * Tasks preempted in an RCU read section: no grace period ends before they leave it, which may take
 * several turns, and the kernel ejects the scheduler if one lasts 21 s.
 *
 * A crowd would hide both in the list of waiters.h, so each CPU notes their pids. Nothing is undone
 * when one runs: the guard's next look forgets it.
 */
#pragma once

#include "core/waiters.h"

#define MAX_VITAL_WAIT_NS SEC_NS

/* It does not shrink in a crowd. With MAX_NOTED_KTHREADS, such turns take 16% of a CPU at most. */
#define KTHREAD_TURN_NS (5 * MSEC)

static __always_inline bool is_vital(const struct task_struct *p)
{
	return is_kthread(p) || holds_up_rcu(p);
}

/* Place @i of @cpu's notes, or NULL. */
static __always_inline s32 *vital_note(struct cpu_state *cpu, u64 i)
{
	barrier_var(i);
	return i < MAX_NOTED_VITAL ? &cpu->guard.vital[i] : NULL;
}

/*
 * In an enqueue on CPU @id. A task that finds no room has the bound of any other. Users can make
 * any number of readers, so those get few of the places.
 */
__noinline int note_vital(s32 id, s32 pid, bool kthread)
{
	struct cpu_state *cpu = cpu_state(id);
	u32 i;

	if (!cpu)
		return 0;
	bpf_for(i, kthread ? 0 : MAX_NOTED_KTHREADS,
		kthread ? MAX_NOTED_KTHREADS : MAX_NOTED_VITAL) {
		s32 *note = vital_note(cpu, i);

		if (note && (!*note || *note == pid)) {
			WRITE_ONCE(*note, pid);
			break;
		}
	}
	return 0;
}

/*
 * Whether @pid is vital and waits on CPU @from. If it is also older than @found and may use CPU
 * @to, it replaces @found.
 */
__noinline int consider_vital(s32 pid, s32 from, s32 to, struct waiter *found __arg_nonnull)
{
	struct task_struct *p = bpf_task_from_pid(pid);
	struct waiter waiter;
	bool waits;

	if (!p)
		return false;
	waiter = (struct waiter){.queue = queue_holding(p),
				 .waited_ns = waited_ns(p),
				 .address = address_of(p),
				 .pid = pid};
	waits = waiter.queue < RESERVED_QUEUES && task_cpu(p) == from && is_vital(p);
	if (waits && waiter.waited_ns > found->waited_ns && (from == to || is_allowed(p, to)))
		*found = waiter;
	bpf_task_release(p);
	return waits;
}

/* The oldest overdue vital task of CPU @from that CPU @to, which is locked, could run. */
__noinline int find_overdue_vital(s32 from, s32 to, struct waiter *found __arg_nonnull)
{
	struct cpu_state *cpu = cpu_state(from);
	u32 i;

	found->waited_ns = 0;
	if (!cpu)
		return false;
	bpf_for(i, 0, MAX_NOTED_VITAL) {
		s32 *note = vital_note(cpu, i), pid = note ? READ_ONCE(*note) : 0;

		if (pid && !consider_vital(pid, from, to, found) && from == to)
			WRITE_ONCE(*note, 0);
	}
	return found->waited_ns >= MAX_VITAL_WAIT_NS;
}
