/* SPDX-License-Identifier: GPL-2.0-only */
/* A task's wait for a CPU. It travels with the task, which can migrate meanwhile. */
#pragma once

#include "throttle.h"

/* Written under the lock of the task's run queue. */
struct waiting {
	u64 since;  /* 0 if it is not waiting */
	u64 sleeps; /* how often it had slept by then */
	u32 first_cpu;
	u32 began_held;
};

/* A stamp goes stale if its task runs unseen, as it may while the probes are being attached. */
static __always_inline bool is_waiting(const struct waiting *waiting, const struct task_struct *p)
{
	return waiting->since && waiting->sleeps == p->nvcsw;
}

static __always_inline void stamp_waiting(struct waiting *waiting, struct task_struct *p, u64 now)
{
	waiting->since = now;
	waiting->sleeps = p->nvcsw;
}

static __always_inline void begin_waiting(struct waiting *waiting, struct task_struct *p, u64 now)
{
	stamp_waiting(waiting, p, now);
	waiting->first_cpu = cpu_of(p);
	waiting->began_held = has_quota(p) && notice_hold(address_of(p), now);
}

/* As find_spells(), for a wait that is ending. */
static __always_inline u64 throttled_ns(const struct waiting *waiting, struct task_struct *p,
					u64 now)
{
	if (!waiting->began_held && (now - waiting->since < MIN_THROTTLED_NS || !has_quota(p)))
		return 0;
	return find_spells(address_of(p), waiting->first_cpu, waiting->since, now);
}
