/* SPDX-License-Identifier: GPL-2.0-only */
/* What a policy embeds in its task state to use group_weights.h. */
#pragma once

#include "math/weights.h"

/* Written under the task's run-queue lock. */
struct group_member {
	u64 id;		/* the cgroup that it is counted in; 0 for the root */
	u64 refresh_at; /* when @load is stale */
	u64 load;	/* its load among all tasks of a CPU */
	u32 own_load;	/* its load inside the cgroup, from nice and policy */
	bool idle;	/* some cgroup above it has cpu.idle set */
};
