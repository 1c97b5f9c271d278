/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The rule key `latency`: a task that wakes within its share runs out of turn.
 *
 * It joins the policy's accounts like any other, but preempts, and its turn is protected. Where it
 * meets another such task it waits in the CPU's express queue, which is served before the policy's:
 * the tightest target first, and among equals those that have just woken. Between cgroups the gate
 * has already judged its share. accounts.h does so within one.
 */
#pragma once

#include "core/place.h"
#include "core/pull.h"
#include "features/latency/accounts.h"

#define EXPRESS_QUEUE(cpu) (POLICY_QUEUES | (cpu))

/* The most CPU time that one wake-up gets out of turn. */
#define MAX_EXPRESS_NS (4 * MSEC)

/* A real-time task that has taken a CPU this recently is expected back. */
#define DISPLACED_LATELY_NS (2 * MSEC)

/* How many other CPUs a wake-up looks at. */
#define MAX_EXPRESS_PEERS 8

static __always_inline u64 express_key(u64 target_ns, bool has_run)
{
	return 2 * target_ns + has_run;
}

static __always_inline s32 latency_init_cpu(const struct cpu_state *cpu)
{
	return create_queue(EXPRESS_QUEUE(cpu->id));
}

static __always_inline const struct rule_values *
rule_with_target(const struct settings *cfg, struct task_struct *p, struct task_state *t)
{
	const struct rule_values *rule = task_rule(cfg, p, &t->rule);

	return rule && rule->set & RULE_HAS_LATENCY ? rule : NULL;
}

/* What keeps a wakee with @target_ns from having CPU @id at once; 0 if nothing does. */
__noinline int obstacles_on(s32 id, u32 target_ns, u64 now)
{
	const struct cpu_state *cpu = cpu_state(id);

	if (!cpu || !cpu->rq_address || cpu_is_lost(runqueue_at(cpu->rq_address)))
		return 4;
	if (!READ_ONCE(cpu->protected))
		return READ_ONCE(cpu->latency.queued) ||
		       time_delta(now, READ_ONCE(cpu->latency.displaced_at)) < DISPLACED_LATELY_NS;
	/* A rescue has no target, and is never cut short. */
	if (!READ_ONCE(cpu->latency.running_ns))
		return 3;
	return 1 + (READ_ONCE(cpu->latency.running_ns) <= target_ns);
}

__noinline s32 clearest_cpu(struct task_struct *p __arg_trusted, struct task_state *t __arg_nonnull,
			    s32 id, s32 last, u64 now)
{
	const struct rule_values *rule = rule_with_target(settings(), p, t);
	const struct cpu_state *cpu = rule ? cpu_state(id) : NULL;
	const struct rq *rq = cpu_runqueue(id);
	const struct cpu_topology *topo;
	int least;

	/* The policy may have claimed an idle CPU, which is then owed a task. */
	if (!rule || !cpu || !rq || rq->nr_running <= READ_ONCE(cpu->nr_held))
		return id;
	/* It preempts whatever runs, so the policy's choice among busy CPUs only costs it its
	 * cache. */
	if (!t->forked && is_allowed(p, last))
		id = last;
	topo = topology_of(id);
	if (!topo)
		return id;
	least = obstacles_on(id, rule->latency_ns, now);
	for (u32 i = 0; least && i < min(nr_online_cpus - 1, MAX_EXPRESS_PEERS); i++) {
		s32 other = nearest_cpu(topo, i);
		int obstacles = obstacles_on(other, rule->latency_ns, now);

		if (obstacles < least && is_allowed(p, other)) {
			least = obstacles;
			id = other;
		}
	}
	return id;
}

/* @p would wake on CPU @id. Returns where it is to wake. */
static __always_inline s32 latency_select_cpu(const struct event *ev, struct task_struct *p,
					      struct task_state *t, s32 id)
{
	return unlikely(ev->cfg->nr_targets) ? clearest_cpu(p, t, id, ev->cpu->id, ev->now) : id;
}

/* Follow @p's rule as it is queued, @waking or not. Returns whether that has a target. */
__noinline int track(struct task_struct *p __arg_trusted, struct task_state *t __arg_nonnull,
		     bool waking, enum excuse excuse, u64 now)
{
	const struct rule_values *rule = rule_with_target(settings(), p, t);
	struct tracking *task;

	if (!rule && !t->latency.tracked)
		return false;
	task = bpf_task_storage_get(&trackings, p, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
	t->latency.tracked =
		task && rule && enter_account(task, rule->grant, task_cpu(p), task_weight(p), now);
	if (!task || !rule || !t->latency.tracked) {
		if (task)
			leave_account(task);
		if (rule)
			count(CTR_FALLBACK_NO_STATE);
		return false;
	}
	task->target_ns = rule->latency_ns;
	if (waking) {
		task->woken_at = bpf_ktime_get_ns();
		task->turn_ns = MAX_EXPRESS_NS;
		task->excuse = NO_EXCUSE;
	}
	if (excuse) {
		task->excuse = excuse;
		task->turn_ns = 0;
	}
	return true;
}

/* @p has been held as it was queued, for want of quota if its cgroup is @dry. */
static __always_inline void latency_held(const struct event *ev, struct task_struct *p,
					 struct task_state *t, bool waking, bool dry)
{
	if (unlikely(ev->cfg->nr_targets))
		track(p, t, waking, dry ? OVER_QUOTA : OVER_SHARE, ev->now);
}

/* The running task's turn out of order is no longer protected. */
static __always_inline void end_express_turn(struct cpu_state *cpu)
{
	cpu->latency.running_ns = 0;
	cpu->protected = false;
}

/* What a wakee with @target_ns means for ev->cpu's running task. */
static __always_inline enum urgency meet_express_turn(const struct event *ev, u32 target_ns)
{
	struct cpu_state *cpu = ev->cpu;
	u64 end = ev->now + max((u64)target_ns / 2, MIN_SLICE_NS);

	if (target_ns < cpu->latency.running_ns) {
		end_express_turn(cpu);
	} else if (target_ns == cpu->latency.running_ns && time_before(end, cpu->slice_end)) {
		cpu->slice_end = end;
		time_slice_end(ev);
	}
	return cpu->latency.queued ? RESCHEDULE : RUN_NOW;
}

/*
 * @p, which is tracked, has been given @place among tasks that weigh @rivals. This and
 * start_express() are weak, or the compiler would not pass an argument that the policy ignores.
 */
__weak __noinline int expedite(struct task_struct *p __arg_trusted,
			       struct task_state *t __arg_nonnull, u32 rivals, u64 now,
			       struct placement *place __arg_nonnull)
{
	struct tracking *task = tracking_of(p);
	struct event ev;

	if (!task || !open_untimed_event(&ev, task_cpu(p)))
		return 0;
	ev.now = now;
	note_rivals(task, rivals);
	task->turn_ns = min((u64)task->turn_ns, spend_credit(task, now, 0));
	if (min((u64)task->turn_ns, policy_time_to_spare(&ev, t)) < MIN_SLICE_NS) {
		task->excuse = task->excuse ?: OVER_SHARE;
		task->turn_ns = 0;
		return 0;
	}
	place->queue = EXPRESS_QUEUE(ev.cpu->id);
	place->key = express_key(task->target_ns, !task->woken_at);
	place->urgency = task->woken_at ? meet_express_turn(&ev, task->target_ns) : WAIT;
	place->stay = false;
	WRITE_ONCE(ev.cpu->latency.queued, true);
	return 0;
}

/* Whether latency_enqueue() has anything to do. */
static __always_inline bool latency_applies(const struct event *ev)
{
	return unlikely(ev->cfg->nr_targets);
}

/* The policy has given @p its @place. It shares ev->cpu by weight with tasks that weigh @rivals. */
static __always_inline void latency_enqueue(const struct event *ev, struct task_struct *p,
					    struct task_state *t, bool waking, u32 rivals,
					    struct placement *place)
{
	if (track(p, t, waking, NO_EXCUSE, ev->now))
		expedite(p, t, rivals, ev->now, place);
	if (ev->cpu->latency.running_ns && place->queue < POLICY_QUEUES && policy_has_promised(t)) {
		end_express_turn(ev->cpu);
		place->urgency = place->urgency ?: RESCHEDULE;
	}
}

/* In a dispatch of CPU @id: take from the express queue of @peer, which may be NO_CPU. */
__noinline int take_express_from(s32 id, s32 peer)
{
	const struct cpu_state *cpu = cpu_state(peer);

	return cpu && READ_ONCE(cpu->latency.queued) &&
	       take_offer(id, EXPRESS_QUEUE(peer), 0, ~0ULL);
}

/*
 * In a dispatch of CPU @id: take from its express queue, else its summoner's. One with nothing to
 * run looks at its peers' too, which the policy does not know of.
 */
__noinline int take_express(s32 id)
{
	struct cpu_state *cpu = cpu_state(id);

	if (!cpu)
		return false;
	cpu->latency.running_ns = 0;
	if (cpu->latency.queued && scx_bpf_dsq_move_to_local(EXPRESS_QUEUE(id), 0))
		return true;
	WRITE_ONCE(cpu->latency.queued, false);
	if (nr_runnable(cpu, runqueue_at(cpu->rq_address)))
		return take_express_from(id, READ_ONCE(cpu->pull_from));
	if (!work_in_sight(id))
		return false;
	for (u32 i = 0; i < nr_peers(); i++) {
		if (take_express_from(id, peer_of(id, i)))
			return true;
	}
	return false;
}

/* Returns whether it has taken a task. */
static __always_inline bool latency_dispatch(const struct event *ev)
{
	return unlikely(ev->cfg->nr_targets | ev->cpu->latency.queued) && take_express(ev->cpu->id);
}

/* The key of the first task in @cpu's express queue, which may be empty. */
static __always_inline u64 first_express_key(struct cpu_state *cpu)
{
	const struct task_struct *first =
		cpu->latency.queued ? first_queued(EXPRESS_QUEUE(cpu->id)) : NULL;

	WRITE_ONCE(cpu->latency.queued, first != NULL);
	return first ? queued_key(first) : ~0ULL;
}

/* @p starts, and may have a turn out of order if it is @free to. Returns its length, or 0. */
__weak __noinline u64 start_express(struct task_struct *p __arg_trusted,
				    struct task_state *t __arg_nonnull, u64 now, bool free)
{
	struct tracking *task = t->latency.tracked ? tracking_of(p) : NULL;
	u64 turn_ns = 0, first, own;
	struct event ev;

	if (!open_untimed_event(&ev, task_cpu(p)))
		return 0;
	ev.now = now;
	first = first_express_key(ev.cpu);
	if (task) {
		enter_account(task, task->grant, ev.cpu->id, task_weight(p), now);
		task->charged_ns = 0;
		if (task->woken_at)
			record_wakeup(task);
		turn_ns = free ? min((u64)task->turn_ns, policy_time_to_spare(&ev, t)) : 0;
	}
	own = task && turn_ns >= MIN_SLICE_NS ? express_key(task->target_ns, false) : ~0ULL;
	/* It was picked before that one came. */
	if (first < own)
		preempt_cpu(ev.cpu);
	if (!task || first < own || turn_ns < MIN_SLICE_NS)
		return 0;
	ev.cpu->protected = true;
	ev.cpu->latency.running_ns = task->target_ns;
	return first == own ? min(turn_ns, max((u64)task->target_ns / 2, MIN_SLICE_NS)) : turn_ns;
}

/* @p has been switched in for @slice_ns. Returns how long it is to run. */
static __always_inline u64 latency_start(const struct event *ev, struct task_struct *p,
					 struct task_state *t, u64 slice_ns, bool free)
{
	if (likely(!(t->latency.tracked | ev->cpu->latency.queued)))
		return slice_ns;
	return start_express(p, t, ev->now, free) ?: slice_ns;
}

__noinline int charge_express(struct task_struct *p __arg_trusted, u64 now, bool stops)
{
	struct cpu_state *cpu = cpu_state(task_cpu(p));
	struct tracking *task = tracking_of(p);

	if (!cpu || !task)
		return 0;
	spend_credit(task, now, time_delta(cpu->run_ns, task->charged_ns));
	task->charged_ns = cpu->run_ns;
	if (!stops)
		return 0;
	cpu->latency.running_ns = 0;
	if (cpu->stop_cause == STOP_YIELDED)
		task->turn_ns = 0;
	return 0;
}

/* @p, which is fully charged, meets a tick or @stops. */
static __always_inline void latency_charge(const struct event *ev, struct task_struct *p,
					   const struct task_state *t, bool stops)
{
	if (unlikely(t->latency.tracked))
		charge_express(p, ev->now, stops);
}

/* A task of a higher class takes ev->cpu. */
static __always_inline void latency_displaced(const struct event *ev)
{
	WRITE_ONCE(ev->cpu->latency.displaced_at, ev->now);
}

/* @p is no longer runnable. */
static __always_inline void latency_leave(struct task_struct *p, struct task_state *t)
{
	struct tracking *task = unlikely(t->latency.tracked) ? tracking_of(p) : NULL;

	if (likely(!task))
		return;
	t->latency.tracked = false;
	leave_account(task);
}

static long count_if_weighted(void *map, void *key, const struct rule_account *account, u32 *found)
{
	*found += account->weight != 0;
	return 0;
}

/* For the audit: how many accounts count some task. */
static u32 count_weighted_accounts(void)
{
	u32 found = 0;

	bpf_for_each_map_elem(&rule_accounts, count_if_weighted, &found, 0);
	return found;
}
