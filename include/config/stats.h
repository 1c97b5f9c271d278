/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Counters and histograms. Each CPU writes only its own copy, without atomics, and the loader sums
 * them. An interrupt that lands inside an increment of the same counter can lose one count.
 */
#pragma once

#include <scx/common.bpf.h>

#include "declared.h"
#include "math/histogram.h"

struct counter_values {
	u64 of[NR_COUNTERS];
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct counter_values);
} counters SEC(".maps");

struct time_histogram {
	u64 sum_ns;
	u64 buckets[HISTOGRAM_BUCKETS];
};

/* A class's waits are at twice its number, and its runs follow. */
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 2 * NR_CLASSES);
	__type(key, u32);
	__type(value, struct time_histogram);
} histograms SEC(".maps");

static __always_inline void count_add(enum counter counter, u64 amount)
{
	u32 zero = 0;
	struct counter_values *values = bpf_map_lookup_elem(&counters, &zero);
	u64 index = counter;

	if (!__builtin_constant_p(counter))
		barrier_var(index);
	if (values && index < NR_COUNTERS)
		values->of[index] += amount;
}

static __always_inline void count(enum counter counter)
{
	count_add(counter, 1);
}

/* Global, so that the verifier walks the bucket search once. */
__noinline int add_sample(struct time_histogram *histogram, u64 ns)
{
	u64 bucket = histogram_bucket(ns);

	barrier_var(bucket);
	if (histogram && bucket < HISTOGRAM_BUCKETS) {
		histogram->sum_ns += ns;
		histogram->buckets[bucket]++;
	}
	return 0;
}

static __always_inline void record_sample(u32 key, u64 ns)
{
	add_sample(bpf_map_lookup_elem(&histograms, &key), ns);
}

/* A task of @class waited @ns for a CPU. Call these two only if cfg->histograms is set. */
static __always_inline void record_wait(enum task_class class, u64 ns)
{
	record_sample(2 * class, ns);
}

/* A task of @class ran for @ns before it was switched out. */
static __always_inline void record_run(enum task_class class, u64 ns)
{
	record_sample(2 * class + 1, ns);
}
