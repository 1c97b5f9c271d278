/* SPDX-License-Identifier: GPL-2.0-only */
/* A task's effective class: who is ISO and for how long, and when IDLEPRIO is promoted. */
#pragma once

#include "core/core.h"

/* The slice with which a task asks for ISO, through sched_setattr(). src/iso.rs mirrors it. */
#define ISO_MARK_NS 100004

static __always_inline bool asks_for_iso(const struct task_struct *p)
{
	return p->se.slice == ISO_MARK_NS && p->se.custom_slice;
}

/* The real user counts, or anyone could mark a set-user-ID program. */
static __always_inline bool may_ask_for_iso(const struct event *ev, const struct task_struct *p)
{
	return ev->cfg->unprivileged_iso || untrusted(p)->real_cred->uid.val == 0;
}

static __always_inline bool is_entitled_to_iso(const struct event *ev, struct task_struct *p,
					       struct task_state *t)
{
	const struct rule_values *rule = rule_of(ev, p, t);

	if (p->policy == SCHED_BATCH || p->policy == SCHED_IDLE)
		return false;
	if (rule && rule->set & RULE_HAS_ISO)
		return rule->iso == RULE_ISO_ON || (rule->iso == RULE_ISO_ALLOW && asks_for_iso(p));
	return asks_for_iso(p) && may_ask_for_iso(ev, p);
}

/* Catch up with @p's nice level, its mark, its rule and the length of a slice. */
static __noinline void read_attributes(const struct event *ev, struct task_struct *p,
				       struct task_state *t)
{
	struct policy_task *task = &t->policy;
	bool refused;

	if (unlikely(task->se.nice != task_nice(p)))
		entity_renice(&task->se, task_nice(p), ev->cfg->slice_ns);
	entity_trim(&task->se, ev->now, ev->cfg->slice_ns);

	task->iso = is_entitled_to_iso(ev, p, t);
	refused = asks_for_iso(p) && !task->iso;
	if (unlikely(refused) && !task->refused)
		count(CTR_ISO_REFUSALS);
	task->refused = refused;
}

/* Whether CPU @id has had more ISO time than --iso-cpu-pct. Global, so that it is verified once. */
__noinline int iso_is_spent(s32 id, u64 now, u32 limit_pct)
{
	struct cpu_state *cpu = cpu_state(id);
	bool before;

	if (!cpu)
		return true;
	before = cpu->policy.iso.refractory;
	iso_advance(&cpu->policy.iso, now, limit_pct);
	if (cpu->policy.iso.refractory && !before)
		count(CTR_ISO_DEMOTIONS);
	return cpu->policy.iso.refractory;
}

static __always_inline bool is_refractory(const struct event *ev)
{
	return iso_is_spent(ev->cpu->id, ev->now, ev->cfg->iso_cpu_pct);
}

/* Whether others may be waiting for @p, an IDLEPRIO task, to get on. */
static __always_inline bool holds_others_up(const struct task_struct *p, const struct task_state *t,
					    bool waking)
{
	u64 signals = p->pending.signal.sig[0] | untrusted(p)->signal->shared_pending.signal.sig[0];
	u64 reasons = (signals & ~p->blocked.sig[0]) | (p->flags & PF_EXITING) |
		      (p->jobctl & JOBCTL_TRAP_FREEZE);

	return reasons || holds_up_rcu(p) || (waking && t->sleep_kind != SLEEP_VOLUNTARY);
}

/* Decide the class in which @p competes for ev->cpu. */
static __noinline void classify(const struct event *ev, struct task_struct *p, struct task_state *t,
				bool waking)
{
	struct policy_task *task = &t->policy;

	read_attributes(ev, p, t);
	if (task->iso || task->lent_iso) {
		task->band = is_refractory(ev) ? BAND_NORMAL : BAND_ISO;
	} else if (likely(p->policy != SCHED_IDLE)) {
		task->band = BAND_NORMAL;
	} else if (holds_others_up(p, t, waking)) {
		if (task->band != BAND_PROMOTED)
			count(CTR_IDLE_PROMOTIONS);
		task->band = BAND_PROMOTED;
	} else {
		task->band = BAND_IDLEPRIO;
	}
}

static __always_inline u64 standing_of(const struct event *ev, const struct task_state *t)
{
	return standing(t->policy.band, t->policy.se.deadline, ev->cfg->slice_ns);
}

static __always_inline u64 key_of(const struct event *ev, const struct task_state *t)
{
	/* A kernel thread on loan goes to the head of the class. */
	u64 arrival = t->policy.lent_iso ? 0 : ev->now;

	return queue_key(t->policy.band, t->policy.se.deadline, arrival, ev->cfg->slice_ns);
}
