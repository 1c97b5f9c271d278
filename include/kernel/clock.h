/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The time, with and without a run-queue lock.
 *
 * All our times are on the run queues' clock, which scx_bpf_now() reads. That may answer from a
 * cache, which Linux 6.18 drops when it unlocks the run queue, but not when another CPU locked it
 * to pull a task. Time then stands still on the CPU that lost the task, until its next tick or
 * switch, and an idle CPU has neither. So a cached answer is replaced by the monotonic clock,
 * which is dearer to read and has another origin.
 */
#pragma once

#include <scx/common.bpf.h>

/* Our clock minus the monotonic one. Anyone may write it. Its section keeps it off hot lines. */
u64 clock_offset SEC(".data.clock");

/* Given a fresh reading of our clock. The two drift apart by up to 0.5 ms a second. */
static __always_inline void calibrate_clock(u64 now)
{
	if (bpf_ksym_exists(scx_bpf_now))
		WRITE_ONCE(clock_offset, now - bpf_ktime_get_ns());
}

/* With @rq freshly locked. That is what scx_bpf_now() reads; without it, ours is another clock. */
static __always_inline u64 locked_now(const struct rq *rq)
{
	return bpf_ksym_exists(scx_bpf_now) ? rq->clock : bpf_ktime_get_ns();
}

/* Deeper into a dispatch, which may have dropped the lock and taken its time. */
static __always_inline u64 dispatch_now(void)
{
	return scx_bpf_now();
}

/* In wake-ups, forks and timers. */
static __always_inline u64 unlocked_now(void)
{
	const struct rq *rq;
	u64 cached, now;

	if (!bpf_ksym_exists(scx_bpf_now))
		return bpf_ktime_get_ns();
	rq = bpf_this_cpu_ptr(&runqueues);
	cached = READ_ONCE(rq->clock);
	now = scx_bpf_now();
	if (likely(now != cached))
		return now;
	return cached + time_delta(bpf_ktime_get_ns() + READ_ONCE(clock_offset), cached);
}
