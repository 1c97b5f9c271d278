/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * cpu.max, which the kernel enforces only for its own scheduler.
 *
 * A task whose group is out of quota leaves the policy, as if its attributes were changing, and
 * is parked in a queue of its CPU. That CPU's timer brings it back when the pool refills. A task
 * under no quota pays three loads per check.
 */
#pragma once

#include "core/group_table.h"
#include "core/held.h"
#include "core/slice.h"
#include "core/waiters.h"
#include "features/quota/syscall_exit.h"
#include "math/bandwidth.h"

/* A task runs up a bill of this much before it touches the shared pools. */
#define BILL_NS (100 * (s64)USEC)

/* What a released task pays in advance, so that a small refill releases only a few. */
#define DEPOSIT_NS (1 * (s64)MSEC)

/* The longest that parked tasks go without a look, which is how soon a raised quota applies. */
#define RELEASE_PERIOD_NS (250 * MSEC)

/* The turn of a task that runs although it is out of quota. */
#define GRACE_SLICE_NS (100 * USEC)

/* How much CPU time it gets that way to leave the kernel, in a system call and otherwise. */
#define SYSCALL_GRACE_NS (100 * MSEC)
#define KERNEL_GRACE_NS	 (2 * MSEC)

#define PF_USER_WORKER 0x00004000

/* Written under @lock. The loader reads the three words that follow it. */
struct quota {
	struct bpf_spin_lock lock;
	u64 throttles;	  /* times that the pool ran dry */
	u64 throttled_ns; /* for how long in all */
	u64 used_ns;
	u64 dry_until; /* @throttled_ns is counted up to here */
	struct bandwidth_pool pool;
};

GROUP_TABLE(quotas, struct quota);

/* Bill @ns to @tg's own limit. Returns how long that leaves it without quota. */
static __always_inline u64 bill_group(const struct task_group *tg, u64 now, s64 ns)
{
	static const struct quota blank;
	struct bandwidth_limit limit = {
		.quota_ns = tg->cfs_bandwidth.quota,
		.period_ns = tg->cfs_bandwidth.period,
		.burst_ns = tg->cfs_bandwidth.burst,
	};
	struct quota *quota;
	bool stayed_dry;
	u64 wait;

	if (limit.quota_ns == NO_QUOTA || !limit.quota_ns || !limit.period_ns)
		return 0;
	quota = group_entry(&quotas, tg, &blank);
	if (!quota)
		return 0;

	bpf_spin_lock(&quota->lock);
	pool_refill(&quota->pool, &limit, now);
	stayed_dry = quota->pool.runtime_ns <= 0;
	pool_spend(&quota->pool, ns);
	wait = pool_wait(&quota->pool, now);
	quota->used_ns += ns;
	if (wait && time_before(quota->dry_until, quota->pool.period_end)) {
		/* A group in debt may go unseen for several periods. */
		u64 dry_ns = quota->pool.period_end - (stayed_dry ? quota->dry_until : now);

		quota->throttles += (dry_ns + limit.period_ns - 1) / limit.period_ns;
		quota->throttled_ns += dry_ns;
		quota->dry_until = quota->pool.period_end;
	}
	bpf_spin_unlock(&quota->lock);
	return wait;
}

/* Bill @ns to the group at @address and all above it. Returns how long until all have quota. */
__noinline u64 bill_groups(u64 address, u64 now, s64 ns)
{
	struct task_group *tg = group_at(address);
	u64 wait = 0;

	if (!bpf_core_field_exists(tg->cfs_bandwidth.hierarchical_quota))
		return 0;
	bpf_repeat(MAX_GROUP_DEPTH) {
		if (!group_id(tg) || tg->cfs_bandwidth.hierarchical_quota == NO_QUOTA)
			break;
		wait = max(wait, bill_group(tg, now, ns));
		tg = group_at((u64)tg->parent);
	}
	return wait;
}

/* Pay @p's bill. Returns how long it is now without quota. */
static u64 pay(const struct event *ev, const struct task_struct *p, struct task_state *t)
{
	u64 wait = bill_groups(group_address(p), ev->now, t->quota.unbilled_ns);

	t->quota.grace_ns = wait ? t->quota.grace_ns + max(t->quota.unbilled_ns, 1LL) : 0;
	t->quota.unbilled_ns = 0;
	return wait;
}

/* Add what @t, the running task, has used to its bill. */
static __always_inline void quota_bill(const struct event *ev, struct task_state *t)
{
	u64 ns = ev->cpu->busy_ns - ev->cpu->quota.billed_ns;

	ev->cpu->quota.billed_ns = ev->cpu->busy_ns;
	/* Without a tick it ran under no quota, and a new one must not be billed for its past. */
	t->quota.unbilled_ns += any_nohz_full ? min(ns, 4 * tick_ns) : ns;
}

static __always_inline bool out_of_quota(const struct event *ev, const struct task_struct *p,
					 struct task_state *t)
{
	if (likely(!has_quota(p))) {
		t->quota.unbilled_ns = 0;
		t->quota.grace_ns = 0;
		return false;
	}
	return (t->quota.unbilled_ns >= BILL_NS || t->quota.grace_ns) && pay(ev, p, t);
}

/* @p stops being runnable: return what is left of its deposit, or settle up for good. */
static __always_inline void quota_leave(const struct event *ev, const struct task_struct *p,
					struct task_state *t, enum departure why)
{
	if (why != LEAVE_CHANGE)
		t->quota.throttled = false;
	if (unlikely(t->quota.unbilled_ns < 0 || why != LEAVE_SLEEP) && has_quota(p))
		pay(ev, p, t);
}

/*
 * How much grace @p gets for where it was interrupted. In the kernel it may hold a lock that
 * tasks of other groups need; at the edge of user mode it holds none.
 */
static u64 grace_allowed(struct task_struct *p)
{
	struct pt_regs *regs = (struct pt_regs *)bpf_task_pt_regs(p);

	if (p->flags & (PF_KTHREAD | PF_USER_WORKER | PF_EXITING))
		return SYSCALL_GRACE_NS;
#if defined(__TARGET_ARCH_x86)
	/* The result register holds -ENOSYS until a call returns. The resume flag marks a fault. */
	if ((s64)regs->orig_ax >= 0)
		return (s64)regs->ax == -ENOSYS ? SYSCALL_GRACE_NS : 0;
	return regs->flags & (1 << 16) ? KERNEL_GRACE_NS : 0;
#elif defined(__TARGET_ARCH_arm64)
	/* The first argument is overwritten when a call returns. */
	return regs->syscallno >= 0 && regs->regs[0] == regs->orig_x0 ? SYSCALL_GRACE_NS : 0;
#else
	return regs ? KERNEL_GRACE_NS : 0;
#endif
}

/* Whether @p, which is out of quota, can be parked where it is. */
static bool may_park(const struct event *ev, struct task_struct *p, const struct task_state *t,
		     bool waking)
{
	/* One that wakes from an uninterruptible sleep may just have been handed a lock. */
	if (waking && t->sleep_kind == SLEEP_VOLUNTARY && !is_kthread(p))
		return true;
	if (t->forked || t->quota.grace_ns > grace_allowed(p))
		return true;
	if (t->quota.grace_ns > STUBBORN_NS)
		request_exit_hook(ev->now);
	return false;
}

/* Whether @p is to be parked. A dispatch's answer holds for the enqueue that follows. */
static __always_inline bool quota_throttles(const struct event *ev, struct task_struct *p,
					    struct task_state *t, bool waking)
{
	if (likely(!out_of_quota(ev, p, t)))
		t->quota.throttled = false;
	else if (t->quota.throttled || may_park(ev, p, t, waking))
		t->quota.throttled = true;
	return t->quota.throttled;
}

/*
 * Look at the parked tasks again when @p's @wait is over. CPUs compete for a small refill, so the
 * longer @p has been parked, the more promptly its CPU comes.
 */
static void plan_release(const struct event *ev, const struct task_struct *p, u64 wait)
{
	u64 handicap = min(wait / 16, MSEC) * 200 / (200 + waited_ns(p) / MSEC);
	u64 at = ev->now + min(wait + handicap, RELEASE_PERIOD_NS);

	if (!ev->cpu->quota.release_at || time_before(at, ev->cpu->quota.release_at))
		ev->cpu->quota.release_at = at;
}

static __noinline void quota_park(const struct event *ev, struct task_struct *p,
				  struct task_state *t)
{
	struct cpu_state *cpu = ev->cpu;

	hold(ev, p, t);
	scx_bpf_dsq_insert_vtime(p, HELD_QUEUE(cpu->id), MIN_SLICE_NS, ev->now | 1, 0);
	plan_release(ev, p, pay(ev, p, t));
	/* If the guard gives it a turn, it may enter the kernel anew. */
	t->quota.grace_ns = min(t->quota.grace_ns, 1ULL);
	owe_dispatch(ev, cpu->quota.release_at);
	set_alarm(ev, cpu->quota.release_at);
	count(CTR_THROTTLES);
}

/* Hand the parked @p back to the policy, which says where it is to wait. */
__noinline int readmit(s32 cpu, struct task_struct *p __arg_trusted,
		       struct placement *place __arg_nonnull)
{
	struct task_state *t = task_state(p);
	struct event ev;

	if (!t || !open_event(&ev, cpu))
		return false;
	/* One that is let go although there is no quota is in its grace from the start. */
	t->quota.grace_ns = !!bill_groups(group_address(p), ev.now, 0);
	t->quota.unbilled_ns = t->quota.grace_ns ? 0 : -DEPOSIT_NS;
	bill_groups(group_address(p), ev.now, -t->quota.unbilled_ns);
	end_hold(t);
	t->quota.throttled = false;
	policy_enqueue(&ev, p, t, settle(&ev, p, t, false), place);
	return true;
}

static __always_inline void release(s32 cpu, struct bpf_iter_scx_dsq *it, struct task_struct *p)
{
	struct task_struct *held = bpf_task_acquire(p);
	struct placement place = {};

	if (!held)
		return;
	if (readmit(cpu, held, &place))
		move_visited(it, p, place.queue, place.key);
	bpf_task_release(held);
}

/* In a dispatch of CPU @id: release the parked tasks that have quota again, oldest first. */
__noinline int release_parked(s32 id)
{
	struct task_struct *p;
	struct event ev;

	if (!open_event(&ev, id))
		return 0;
	ev.cpu->quota.release_at = 0;
	ev.cpu->quota.dry_group = 0;
	for_each_queued(p, ev.cpu, HELD_QUEUE(id), WHOLE_QUEUE) {
		bool needed = is_waited_for(p);
		u64 wait;

		if (!needed && group_address(p) == ev.cpu->quota.dry_group)
			continue;
		wait = needed ? 0 : bill_groups(group_address(p), ev.now, 0);
		if (wait) {
			ev.cpu->quota.dry_group = group_address(p);
			plan_release(&ev, p, wait);
			continue;
		}
		release(id, BPF_FOR_EACH_ITER, p);
		/* Deposits come back when their tasks sleep, and may then release others. */
		plan_release(&ev, p, 2 * DEPOSIT_NS);
	}
	if (!ev.cpu->nr_held)
		ev.cpu->quota.release_at = 0;
	if (nr_runnable(ev.cpu, ev.rq) > 1)
		offer_waiters(id);
	return 0;
}

static __always_inline void quota_dispatch(const struct event *ev)
{
	struct quota_cpu *quota = &ev->cpu->quota;

	if (likely(!quota->release_at))
		return;
	if (!time_before(ev->now + TIMER_SLACK_NS, quota->release_at))
		release_parked(ev->cpu->id);
	if (quota->release_at)
		owe_dispatch(ev, quota->release_at);
}

/* How much of @ns the running task, @t, gets. */
static __always_inline u64 quota_turn(const struct task_state *t, u64 ns)
{
	return unlikely(t->quota.grace_ns) ? min(ns, GRACE_SLICE_NS) : ns;
}

/* @t has been given a slice. */
static __always_inline void quota_run(const struct event *ev, struct task_state *t)
{
	t->quota.throttled = false;
	ev->cpu->quota.in_grace = t->quota.grace_ns;
	if (unlikely(t->quota.grace_ns))
		set_alarm(ev, ev->cpu->slice_end);
}

static __always_inline void quota_stop(const struct event *ev, struct task_state *t)
{
	quota_bill(ev, t);
	ev->cpu->quota.in_grace = false;
}

static void quota_forget_group(u64 id)
{
	bpf_map_delete_elem(&quotas, &id);
}
