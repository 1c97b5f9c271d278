/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The load average, and the decay of usage that it drives.
 *
 * FreeBSD visits every task once a second. Here a task catches up when it is next touched, and
 * only the queues are walked.
 */
#pragma once

#include "core/core.h"
#include "families/survey.h"
#include "families/timeshare.h"

/* The most tasks of a queue that one pass looks at. The guard looks after any others. */
#define MAX_SORTED 1024

/* Only the sampler writes this. */
static u64 load_average;

struct sampler {
	struct bpf_timer timer;
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct sampler);
} sampler SEC(".maps");

/* Unlike Linux's load, this leaves out blocked tasks. */
__noinline u64 count_runnable(void)
{
	u64 runnable = 0;
	u32 rank;

	bpf_for(rank, 0, nr_online_cpus)
		runnable += cpu_load_on(cpu_at_rank(rank));
	return runnable;
}

/* In 4 to 6 s, so as not to fall in step with a periodic job. */
static s32 plan_sample(struct sampler *slot)
{
	return bpf_timer_start(&slot->timer, 4 * SEC_NS + bpf_get_prandom_u32() % 2000 * MSEC, 0);
}

static int sample_load(void *map, u32 *key, struct sampler *slot)
{
	WRITE_ONCE(load_average, load_after_sample(load_average, count_runnable()));
	if (plan_sample(slot))
		count(CTR_FALLBACK_TIMER);
	return 0;
}

static s32 start_sampler(void)
{
	u32 zero = 0;
	struct sampler *slot = bpf_map_lookup_elem(&sampler, &zero);
	s32 err;

	if (!slot)
		return -ENOENT;
	/* One of the runnable tasks is the one that is loading us. */
	load_average = time_delta(count_runnable(), 1) * LOAD_ONE;
	err = bpf_timer_init(&slot->timer, &sampler, CLOCK_MONOTONIC);
	err = err ?: bpf_timer_set_callback(&slot->timer, sample_load);
	return err ?: plan_sample(slot);
}

/* decayed() at the present load. Global, so that its loop is verified once. */
__noinline u64 decay(u64 estcpu, u64 seconds, bool classic)
{
	u64 load = READ_ONCE(load_average);

	return decayed(estcpu, classic ? load : load_per_cpu(load, nr_online_cpus), seconds);
}

static __always_inline u64 seconds_behind(const struct event *ev, const struct usage *usage)
{
	return time_delta(ev->now / SEC_NS, usage->second);
}

static __always_inline u64 usage_limit(const struct settings *cfg)
{
	return estcpu_limit(cfg->estcpu_weight, cfg->nice_weight);
}

static __always_inline u64 priority_at(const struct settings *cfg, const struct task_struct *p,
				       u64 estcpu)
{
	if (p->policy == SCHED_IDLE)
		return PRI_IDLE;
	return user_priority(estcpu, task_nice(p), cfg->estcpu_weight, cfg->nice_weight);
}

/* What @ns of @p's CPU time add to its usage. */
static __always_inline u64 as_usage(const struct settings *cfg, const struct task_struct *p, u64 ns)
{
	return likely(task_nice(p) <= 0) || is_classic(cfg) ? ns
							    : ns * nice_cost(task_nice(p)) / 1024;
}

/* The other way round. */
static __always_inline u64 as_cpu_time(const struct settings *cfg, const struct task_struct *p,
				       u64 ns)
{
	return likely(task_nice(p) <= 0) || is_classic(cfg) ? ns
							    : ns * 1024 / nice_cost(task_nice(p));
}

/* Bring @p's usage and priority up to date, with @ran_ns more. */
static __noinline void update_usage(const struct event *ev, const struct task_struct *p,
				    struct task_state *t, u64 ran_ns)
{
	struct policy_task *task = &t->policy;
	struct usage *usage = &task->usage;
	u64 seconds = seconds_behind(ev, usage);

	if (unlikely(seconds)) {
		usage->second += seconds;
		if (task->dormancy == ASLEEP)
			seconds = sleep_decays(seconds);
		usage->estcpu = decay(usage->estcpu, seconds, is_classic(ev->cfg));
	}
	usage_charge(usage, as_usage(ev->cfg, p, ran_ns + collect_bequest(t)),
		     usage_limit(ev->cfg));
	task->pri = task->boost ?: priority_at(ev->cfg, p, usage->estcpu);
}

/* The usage of ev->cpu's niced sleepers, with @usage_ns more. */
static __noinline u32 niced_usage(const struct event *ev, u64 usage_ns)
{
	struct usage *usage = &ev->cpu->policy.niced;
	u64 seconds = seconds_behind(ev, usage);

	usage->second += seconds;
	usage->estcpu = decay(usage->estcpu, seconds, false);
	usage_charge(usage, usage_ns, usage_limit(ev->cfg));
	return usage->estcpu;
}

/* @p, which is niced and up to date, has no less usage than those have together. */
static __always_inline void inherit_usage(const struct event *ev, const struct task_struct *p,
					  struct policy_task *task)
{
	task->usage.estcpu = max(task->usage.estcpu, niced_usage(ev, 0));
	if (task->boost >= PRI_MIN_TIMESHARE)
		task->boost = 0;
	task->pri = task->boost ?: priority_at(ev->cfg, p, task->usage.estcpu);
}

/*
 * In a dispatch: move the tasks of @queue whose priority has decayed into another bucket. Their
 * CPUs are not locked, so their usage is left for them to update. schedcpu()
 */
__noinline int sort_queue(s32 id, u64 queue)
{
	struct task_struct *p;
	struct event ev;

	if (!open_event(&ev, id))
		return 0;
	for_each_queued(p, ev.cpu, queue, MAX_SORTED) {
		struct task_state *t = task_state(p);
		u64 estcpu, pri;

		if (!t || t->policy.boost)
			continue;
		estcpu = decay(t->policy.usage.estcpu, seconds_behind(&ev, &t->policy.usage),
			       is_classic(ev.cfg));
		pri = priority_at(ev.cfg, p, estcpu);
		WRITE_ONCE(t->policy.pri, pri);
		if (bucket_of(pri) != fifo_of(queued_key(p)) &&
		    move_task(p, queue, fifo_key(bucket_of(pri), false)))
			count(CTR_PROMOTIONS);
	}
	return 0;
}
