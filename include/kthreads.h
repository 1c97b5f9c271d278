/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The kernel threads that wait for a CPU.
 *
 * They cannot wait as long as other tasks. The watchdog itself is a job for a kernel worker, and
 * the kernel ejects the scheduler if that job is 15 s late. Starting a new worker for it takes
 * four waits in a row. A crowd would hide them in the list of waiters.h, so each CPU notes their
 * pids. Nothing is undone when one runs: the guard's next look forgets it.
 */
#pragma once

#include "waiters.h"

#define MAX_KTHREAD_WAIT_NS SEC_NS

/* It does not shrink in a crowd. With MAX_NOTED_KTHREADS, such turns take 16% of a CPU at most. */
#define KTHREAD_TURN_NS (5 * MSEC)

/* In an enqueue on CPU @id. A thread that finds no room has the bound of any other task. */
__noinline int note_kthread(s32 id, s32 pid)
{
	struct cpu_state *cpu = cpu_state(id);

	for (u32 i = 0; cpu && i < MAX_NOTED_KTHREADS; i++) {
		if (!cpu->kthreads[i] || cpu->kthreads[i] == pid) {
			WRITE_ONCE(cpu->kthreads[i], pid);
			break;
		}
	}
	return 0;
}

/* Whether @pid waits on CPU @from. If it is older than @found and may use CPU @to, it replaces it.
 */
__noinline int consider_kthread(s32 pid, s32 from, s32 to, struct waiter *found __arg_nonnull)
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
	waits = waiter.queue < RESERVED_QUEUES && task_cpu(p) == from;
	if (waits && waiter.waited_ns > found->waited_ns && (from == to || is_allowed(p, to)))
		*found = waiter;
	bpf_task_release(p);
	return waits;
}

/* The oldest overdue kernel thread of CPU @from that CPU @to, which is locked, could run. */
__noinline int find_overdue_kthread(s32 from, s32 to, struct waiter *found __arg_nonnull)
{
	struct cpu_state *cpu = cpu_state(from);

	found->waited_ns = 0;
	for (u32 i = 0; cpu && i < MAX_NOTED_KTHREADS; i++) {
		s32 pid = READ_ONCE(cpu->kthreads[i]);

		if (pid && !consider_kthread(pid, from, to, found) && from == to)
			WRITE_ONCE(cpu->kthreads[i], 0);
	}
	return found->waited_ns >= MAX_KTHREAD_WAIT_NS;
}
