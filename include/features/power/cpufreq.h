/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Utilisation, and the frequency hints for schedutil that follow from it.
 *
 * Left alone, sched_ext asks for full speed. We pass the CPU's utilisation instead, or the running
 * task's recent peak if that is more, so a burst starts at the speed at which the last ones ended,
 * on whichever CPU. The governor adds the headroom, and the kernel applies uclamp.
 */
#pragma once

#include "core/event.h"
#include "kernel/cgroup.h"

/* A task's utilisation is updated about once a millisecond at most. */
#define SAMPLE_UNIT_SHIFT 10
#define SAMPLE_UNITS	  1024

static __always_inline enum core_size core_size_for(const struct task_struct *p, u32 demand)
{
	struct uclamp_range uclamp = uclamp_of(p);

	if (uclamp.most <= small_capacity)
		return CAPPED_TO_SMALL;
	return fits_capacity(demand, small_capacity) && uclamp.least <= small_capacity
		       ? FITS_SMALL
		       : NEEDS_LARGE;
}

/* As under the kernel's scheduler, a new task is taken to need half a CPU until it shows otherwise.
 */
static __always_inline void power_init_task(const struct task_struct *p, struct task_state *t)
{
	t->power.sampled_at = unlocked_now() >> SAMPLE_UNIT_SHIFT;
	t->power.peak = t->power.demand = t->forked ? FULL_CAPACITY / 2 : 0;
	t->power.utilisation.value = t->power.demand << UTILISATION_SHIFT;
	if (asymmetric_capacity)
		t->core_size = core_size_for(p, t->forked ? FULL_CAPACITY : 0);
}

static __always_inline void power_init_cpu(struct cpu_state *cpu)
{
	cpu->power.sampled_at = unlocked_now();
}

/* How fast CPU @id runs now, out of FULL_CAPACITY. */
static __always_inline u64 speed_of(s32 id)
{
	const struct cpu_topology *topo = asymmetric_capacity ? topology_of(id) : NULL;

	return scx_bpf_cpuperf_cur(id) * (topo ? topo->capacity : FULL_CAPACITY) / FULL_CAPACITY;
}

static __always_inline u32 units_unsampled(u64 now, const struct power_task *task)
{
	return (u32)(now >> SAMPLE_UNIT_SHIFT) - task->sampled_at;
}

static __noinline void count_until(struct power_task *task, u64 at, u64 speed)
{
	u32 units = units_unsampled(at, task);

	/* CPUs' clocks differ a little. */
	if (units > -SAMPLE_UNITS)
		return;
	utilisation_update(&task->utilisation, (u64)units << SAMPLE_UNIT_SHIFT, task->ran_ns,
			   speed);
	task->sampled_at += units;
	task->ran_ns = 0;
}

/* This and the next are global, so that each is verified once. */
__noinline int sample_task(struct task_struct *p __arg_trusted, struct task_state *t __arg_nonnull,
			   u64 now, bool starts)
{
	struct power_task *task = &t->power;
	u64 speed = speed_of(task_cpu(p));

	/* Its last burst is to be told from the pause after it. */
	if (starts && t->stopped_at) {
		count_until(task, t->stopped_at, speed);
		task->peak = next_peak(task->peak, capacity_used(&task->utilisation));
	}
	count_until(task, now, speed);
	task->demand = max(capacity_used(&task->utilisation), (u32)task->peak);
	if (asymmetric_capacity)
		t->core_size = core_size_for(p, task->demand);
	return 0;
}

/* @demand is the running task's. */
__noinline int sample_cpu(s32 id, u64 now, u32 demand)
{
	struct cpu_state *cpu = cpu_state(id);
	u32 hint = FULL_CAPACITY;
	u64 elapsed;

	if (!cpu)
		return 0;
	elapsed = min((u64)time_delta(now, cpu->power.sampled_at), 60 * SEC_NS);
	utilisation_update(&cpu->power.utilisation, elapsed,
			   cpu->busy_ns - cpu->power.sampled_busy_ns, speed_of(id));
	cpu->power.sampled_at = now;
	cpu->power.sampled_busy_ns = cpu->busy_ns;

	/* Without a tick, a low hint could stand for a second. */
	if (settings()->freq_hints && !cpu->nohz_full)
		hint = min(max(capacity_used(&cpu->power.utilisation), demand), hint);
	/* Even if it is the same: only this runs the governor, whose limits may have changed. */
	scx_bpf_cpuperf_set(id, hint);
	cpu->power.perf_hint = hint;
	count_add(CTR_FREQ_HINT_BUSY_US, elapsed * hint / FULL_CAPACITY / USEC);
	return 0;
}

/* @t, which is fully charged, is switched out or meets a tick. */
static __always_inline void power_charge(const struct event *ev, struct task_state *t)
{
	struct cpu_state *cpu = ev->cpu;

	t->power.ran_ns += cpu->busy_ns - cpu->power.counted_busy_ns;
	cpu->power.counted_busy_ns = cpu->busy_ns;
}

/* @p @starts, or goes on after a tick. A short task may never meet one. */
static __always_inline void power_run(const struct event *ev, struct task_struct *p,
				      struct task_state *t, bool starts)
{
	const struct power_cpu *power = &ev->cpu->power;

	if (unlikely(units_unsampled(ev->now, &t->power) >= SAMPLE_UNITS))
		sample_task(p, t, ev->now, starts);
	if (unlikely(t->power.demand > power->perf_hint ||
		     time_before(power->sampled_at + tick_ns / 2, ev->now)))
		sample_cpu(ev->cpu->id, ev->now, t->power.demand);
}
