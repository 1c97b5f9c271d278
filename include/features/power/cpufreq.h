/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Frequency hints for schedutil.
 *
 * Left alone, sched_ext asks for full speed. We pass each CPU's utilisation instead, out of 1024
 * and with the half-life of the kernel's own signal, 32 ms. The governor adds the headroom.
 */
#pragma once

#include "core/event.h"

#define FULL_SPEED 1024

/* Utilisation keeps this many more bits, so that small steps are not rounded away. */
#define UTILISATION_SHIFT 10

/* 32 ms / ln 2 */
#define UTILISATION_TIME_NS (46 * MSEC)

static __always_inline void power_init_cpu(struct cpu_state *cpu)
{
	cpu->power.perf_hint = FULL_SPEED;
	cpu->power.sampled_at = unlocked_now();
}

static __noinline void sample_utilisation(const struct event *ev)
{
	struct cpu_state *cpu = ev->cpu;
	u64 elapsed = min(ev->now - cpu->power.sampled_at, 60 * SEC_NS);
	/* Busy time at half speed is half the work. */
	u64 work = min(cpu->busy_ns - cpu->power.sampled_busy_ns, elapsed) *
			   scx_bpf_cpuperf_cur(cpu->id)
		   << UTILISATION_SHIFT;
	u32 hint;

	cpu->power.utilisation = (cpu->power.utilisation * UTILISATION_TIME_NS + work) /
				 (UTILISATION_TIME_NS + elapsed);
	cpu->power.sampled_at = ev->now;
	cpu->power.sampled_busy_ns = cpu->busy_ns;

	hint = FULL_SPEED;
	/* Without a tick, a low hint could stand for a second. */
	if (ev->cfg->freq_hints && !cpu->nohz_full)
		hint = min(cpu->power.utilisation >> UTILISATION_SHIFT, hint);
	if (hint != cpu->power.perf_hint)
		scx_bpf_cpuperf_set(cpu->id, hint);
	cpu->power.perf_hint = hint;
	count_add(CTR_FREQ_HINT_BUSY_US, elapsed * hint / FULL_SPEED / USEC);
}

/* Called at ticks and switches, since a short task may never meet a tick. */
static __always_inline void power_sample(const struct event *ev)
{
	if (time_before(ev->cpu->power.sampled_at + tick_ns / 2, ev->now))
		sample_utilisation(ev);
}
