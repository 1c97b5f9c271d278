/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Integer types and small helpers. A header that includes nothing but this one is pure: it
 * compiles for BPF and, with SCX_HOST, for the host's tests.
 */
#pragma once

#ifdef SCX_HOST
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#undef __always_inline
#define __always_inline inline

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef int8_t s8;
typedef int32_t s32;
typedef int64_t s64;

/* Lets a test call an inline function, through a pointer named c_FUNCTION. */
#define HOST_EXPORT(function) __typeof__(function) *const c_##function = function

static inline bool time_before(u64 a, u64 b)
{
	return (s64)(a - b) < 0;
}

static inline s64 time_delta(u64 after, u64 before)
{
	return time_before(before, after) ? (s64)(after - before) : 0;
}
#else
#include <scx/common.bpf.h>
#include <bpf/bpf_core_read.h>
#endif

#define USEC   1000ULL
#define MSEC   (1000 * USEC)
#define SEC_NS (1000 * MSEC)

#define min(a, b)                              \
	({                                     \
		__auto_type min_a = (a);       \
		__auto_type min_b = (b);       \
		min_a < min_b ? min_a : min_b; \
	})

#define max(a, b)                              \
	({                                     \
		__auto_type max_a = (a);       \
		__auto_type max_b = (b);       \
		max_a > max_b ? max_a : max_b; \
	})

#define clamp(value, low, high) min(max(value, low), high)
