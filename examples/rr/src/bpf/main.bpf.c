// SPDX-License-Identifier: GPL-2.0-only
/* Round robin: each CPU has a queue, and its tasks take equal turns in the order of arrival. */
#include "math/base.h"

#define RESCUE_TURN_NS	 MSEC
#define RESCUE_SHARE_PCT 10

struct policy_task {
	u64 left_ns; /* of its turn */
};

struct policy_cpu {
};

#include "core/core.h"

static s32 policy_init_cpu(struct cpu_state *cpu)
{
	return create_queue(cpu->id);
}

static bool policy_allows_shortcuts(const struct event *ev)
{
	return true;
}

static s32 policy_select_cpu(const struct event *ev, struct task_struct *p, struct task_state *t)
{
	s32 idle = claim_idle_cpu(p, ev->cpu->id);

	return idle >= 0 ? idle : ev->cpu->id;
}

static void policy_enqueue(const struct event *ev, struct task_struct *p, struct task_state *t,
			   enum arrival why, struct placement *place)
{
	place->queue = ev->cpu->id;
	place->key = ev->now;
}

static bool pull_for_idle(s32 to, s32 from, bool summoner)
{
	return take_first_allowed(to, from);
}

static enum pick policy_dispatch(const struct event *ev, struct task_struct *prev,
				 struct task_state *t)
{
	if (t && t->policy.left_ns >= MIN_SLICE_NS)
		return PICK_NOTHING;
	if (take_first(ev->cpu, ev->cpu->id) || (!t && pull_nearest(ev->cpu->id, pull_for_idle)))
		return PICK_TAKEN;
	return PICK_NOTHING;
}

static u64 policy_start(const struct event *ev, struct task_struct *p, struct task_state *t,
			bool kept)
{
	if (t->policy.left_ns < MIN_SLICE_NS) {
		t->policy.left_ns = ev->cfg->slice_ns;
		count(CTR_TURNS);
	}
	return t->policy.left_ns;
}

static void policy_charge(const struct event *ev, struct task_struct *p, struct task_state *t,
			  u64 ns)
{
	t->policy.left_ns = time_delta(t->policy.left_ns, ns);
}

static bool policy_yield(const struct event *ev, struct task_struct *p, struct task_state *t,
			 struct task_struct *to)
{
	t->policy.left_ns = 0;
	return true;
}

/* Round robin has no use for the other hooks. */

static s32 policy_init(void)
{
	return 0;
}

static void policy_init_task(const struct settings *cfg, struct task_struct *p,
			     struct task_state *t, struct task_state *parent)
{
}

static void policy_join(const struct event *ev, struct task_struct *p, struct task_state *t,
			enum arrival why)
{
}

static void policy_leave(const struct event *ev, struct task_struct *p, struct task_state *t,
			 struct cpu_state *from, enum departure why)
{
}

static void policy_stop(const struct event *ev, struct task_struct *p, struct task_state *t,
			bool runnable)
{
}

static bool policy_tick(const struct event *ev, struct task_struct *p, struct task_state *t)
{
	return false;
}

static bool policy_counts_nothing(struct cpu_state *cpu)
{
	return true;
}

static enum task_class policy_class(const struct task_struct *p, const struct task_state *t)
{
	return CLASS_ALL;
}

#include "ops.h"
