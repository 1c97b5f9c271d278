/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The bookkeeping that ULE and 4BSD share. Their struct policy_task has a u64 @bequest and
 * a bool @bequeathed, their struct policy_cpu a struct contest @contest, and they declare the same
 * classes and modes.
 */
#pragma once

#include "families/freebsd.h"
#include "core/core.h"

static __always_inline bool is_classic(const struct settings *cfg)
{
	return cfg->mode == MODE_CLASSIC;
}

static bool policy_allows_shortcuts(const struct event *ev)
{
	return !is_classic(ev->cfg);
}

static bool policy_is_urgent(const struct event *ev, const struct task_state *t)
{
	return is_classic(ev->cfg);
}

static __always_inline u64 collect_bequest(struct task_state *t)
{
	if (likely(!READ_ONCE(t->policy.bequest)))
		return 0;
	return __sync_lock_test_and_set(&t->policy.bequest, 0);
}

/*
 * Whether @p, which is being switched out, is exiting and has yet to bequeath(). Its last switch
 * would be too late: the parent that it wakes can preempt it, and be gone by then.
 */
static __always_inline bool owes_bequest(const struct task_struct *p, const struct task_state *t)
{
	return unlikely(p->flags & PF_EXITING) && !t->policy.bequeathed;
}

/*
 * Charge @amount to the first thread of @p's parent, or of its own process if @p is a thread.
 * That task may be running anywhere, so it collects the amount itself.
 */
static __noinline void bequeath(struct task_struct *p, struct task_state *own, u64 amount)
{
	/* By pid: a dead task's pointers to its relatives are no longer kept up. */
	s32 pid = p->pid == p->tgid ? BPF_CORE_READ(p, real_parent, tgid) : p->tgid;
	struct task_struct *heir = bpf_task_from_pid(pid);
	struct task_state *t;

	own->policy.bequeathed = true;
	amount += collect_bequest(own);
	if (!heir)
		return;
	t = task_state(heir);
	if (t)
		__sync_fetch_and_add(&t->policy.bequest, amount);
	bpf_task_release(heir);
}

/* Whether the time that the running task was given is up. The mechanism may have cut it short. */
static __always_inline bool slice_is_over(const struct event *ev)
{
	return !time_before(ev->now + TIMER_SLACK_NS, ev->cpu->slice_end);
}

static __always_inline void open_contest(struct cpu_state *cpu)
{
	cpu->policy.contest = (struct contest){.running = NO_KEY, .challenger = NO_KEY};
}

static __always_inline void challenge(struct cpu_state *cpu, u64 rank)
{
	struct contest *contest = &cpu->policy.contest;

	contest->challenger = min(contest->challenger, rank);
}

/*
 * A task of @rank starts. One that arrived after it was chosen has been compared only with its
 * predecessor: if it is @outranked by that one, the CPU chooses again.
 */
static __always_inline void close_contest(struct cpu_state *cpu, u64 rank, bool outranked)
{
	cpu->policy.contest = (struct contest){.running = rank, .challenger = NO_KEY};
	if (unlikely(outranked))
		preempt_cpu(cpu);
}

static __always_inline enum task_class class_of(const struct task_struct *p, bool interactive)
{
	if (is_niced(p))
		return CLASS_NICED;
	return interactive ? CLASS_INTERACTIVE : CLASS_BATCH;
}

_Static_assert(CTR_RUNTIME_BATCH_NS == CTR_RUNTIME_INTERACTIVE_NS + CLASS_BATCH &&
		       CTR_RUNTIME_NICED_NS == CTR_RUNTIME_INTERACTIVE_NS + CLASS_NICED,
	       "the run-time counters are in the order of the classes");

static __always_inline void count_runtime(enum task_class class, u64 ns)
{
	count_add(CTR_RUNTIME_INTERACTIVE_NS + class, ns);
}

static bool policy_counts_nothing(struct cpu_state *cpu)
{
	return cpu->policy.contest.running == NO_KEY;
}
