/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Putting off the preemptions that tasks cause one another.
 *
 * A consumer that preempts at each message handles one and sleeps again: two switches a message.
 * So it waits until the running task has had --batching-us, if that one is passing messages too.
 */
#pragma once

#include "core/niced.h"
#include "core/policy.h"
#include "core/slice.h"
#include "kernel/cgroup.h"

/* A task that has slept for this many batches is not being fed. */
#define MAX_BATCHED_SLEEP 4

/* A batch lasts --batching-us for each so many runnable tasks, which may all be consumers. */
#define TASKS_PER_BATCH 4
#define MAX_BATCHES	4

static __always_inline u64 batch_length(const struct event *ev)
{
	return ev->cfg->batching_ns *
	       clamp(nr_runnable(ev->cpu, ev->rq) / TASKS_PER_BATCH, 1U, (u32)MAX_BATCHES);
}

/* The executing CPU is waking @t. */
__noinline int note_waker(struct task_state *t __arg_nonnull)
{
	struct cpu_state *waker;

	t->woken_by = WOKEN_BY_INTERRUPT;
	if (in_interrupt())
		return 0;
	waker = cpu_state(bpf_get_smp_processor_id());
	/* An interrupt's thread is of a higher class. */
	if (!waker || !waker->busy)
		return 0;
	t->woken_by = WOKEN_BY_TASK;
	WRITE_ONCE(waker->chatty, true);
	return 0;
}

/* Weak, or the compiler would not pass an argument that the policy ignores. */
__weak __noinline int may_wait_a_batch(struct task_struct *p __arg_trusted,
				       const struct task_state *t __arg_nonnull, u64 now)
{
	const struct task_struct *running;
	struct event ev;
	u64 length;

	if (!open_untimed_event(&ev, task_cpu(p)) || !ev.cpu->busy)
		return false;
	length = batch_length(&ev);
	if (!time_before(now + MIN_SLICE_NS, ev.cpu->changed_at + length) ||
	    now - t->stopped_at > MAX_BATCHED_SLEEP * length)
		return false;
	if (is_kthread(p) || policy_has_promised(t) || policy_is_urgent(&ev, t))
		return false;
	running = ev.rq->curr;
	return !is_niced(running) && share_a_cgroup(p, running);
}

/*
 * Whether @p, which is being enqueued, would have to put off preempting ev->cpu. It never waits so
 * for a hog, a niced task or another cgroup's, nor if a timer or a device has woken it.
 */
static __always_inline bool is_batched(const struct event *ev, struct task_struct *p,
				       const struct task_state *t)
{
	return t->woken_by == WOKEN_BY_TASK && READ_ONCE(ev->cpu->chatty) &&
	       may_wait_a_batch(p, t, ev->now);
}

/* The policy has given @p, which is waking, its @place. */
static __always_inline void batch_wakeup(const struct event *ev, struct task_struct *p,
					 const struct task_state *t, struct placement *place)
{
	if (place->urgency == WAIT || !is_batched(ev, p, t))
		return;
	place->urgency = WAIT;
	set_alarm(ev, ev->cpu->changed_at + batch_length(ev));
	count(CTR_BATCHED_WAKEUPS);
}
