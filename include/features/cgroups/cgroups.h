/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * cpu.weight, cpu.idle and cpu.max, which the kernel enforces only for its own scheduler.
 *
 * One gate stands above every policy. It holds a task whose cgroup is out of quota, or ahead of its
 * share while a sibling waits. Among the tasks that pass, the policy decides as ever. The account
 * is the cgroup's, so sleeping, forking and migrating forgive nothing.
 *
 *   ledger.h, posting.h   the accounts, one per cgroup
 *   seats.h, looks.h      a cgroup on one CPU
 *   verdict.h, passes.h   which seats are barred, and which of their tasks run all the same
 *   lanes.h               holding and releasing
 *   review.h, spread.h    the work of a tick, on one CPU and between them
 *
 * This file has the hooks.
 */
#pragma once

#include "features/cgroups/partial.h"
#include "features/cgroups/review.h"

static __always_inline void cgroups_init_task(struct task_state *t)
{
	t->cgroups.cpu = NO_CPU;
}

/* @t leaves @seat, of @gate's CPU, which need not be locked. */
static __always_inline void vacate(struct cgroups_cpu *gate, struct seat *seat,
				   struct task_state *t)
{
	__sync_fetch_and_sub(&seat->members, member_of_weight(t->cgroups.weight));
	t->cgroups.cpu = NO_CPU;
	if (nr_seated(seat))
		return;
	WRITE_ONCE(seat->emptied, EMPTIED_REVIEWS);
	if (unlikely(seat->awaited)) {
		WRITE_ONCE(seat->awaited, false);
		WRITE_ONCE(gate->reconsider, true);
		if (gate->id != bpf_get_smp_processor_id())
			scx_bpf_kick_cpu(gate->id, SCX_KICK_IDLE);
	}
}

/* @t leaves its seat, on whichever CPU that is. */
static __noinline void vacate_anywhere(struct task_state *t)
{
	struct cpu_state *cpu = cpu_state(t->cgroups.cpu);
	struct seat *seat = cpu ? seat_at(&cpu->cgroups, t->cgroups.seat) : NULL;

	if (cpu && seat)
		vacate(&cpu->cgroups, seat, t);
}

static __always_inline bool realms_differ(const struct seat *seat, u32 realm)
{
	return !__builtin_constant_p(realm) && seat->realm != realm;
}

#define RUNTIME_MARK_SHIFT 6

/* The kernel's count of @p's CPU time, modulo 4 ms. */
static __always_inline u16 runtime_mark(const struct task_struct *p)
{
	return p->se.sum_exec_runtime >> RUNTIME_MARK_SHIFT;
}

/*
 * The kernel goes on charging a task after its last callback, while its CPU pulls the next one.
 * That is several per cent of what a short sleeper uses, so put it on @seat as the task wakes.
 */
static __always_inline void bill_last_switch(const struct task_struct *p, struct cgroups_task *task,
					     struct seat *seat)
{
	if (!task->slept_at)
		return;
	seat->unbilled_ns += (u16)(runtime_mark(p) - task->slept_at) << RUNTIME_MARK_SHIFT;
	task->slept_at = 0;
}

/* @p's seat on ev->cpu, which it takes now if it has not yet. */
static __always_inline struct seat *take_seat(const struct event *ev, struct task_struct *p,
					      struct task_state *t)
{
	struct cgroups_cpu *gate = &ev->cpu->cgroups;
	struct cgroups_task *task = &t->cgroups;
	struct seat *seat = seat_at(gate, task->seat);
	u64 group;
	u32 realm;

	if (!seat || task->cpu == gate->id)
		return seat;
	if (unlikely(task->cpu != NO_CPU))
		vacate_anywhere(t);
	group = group_address(p);
	realm = policy_realm(p, t);
	/* A cgroup's seat has the same number on most CPUs. */
	if (unlikely(seat->group != group || realms_differ(seat, realm) || !seat->listed)) {
		task->seat = claim_seat(gate, group, realm);
		seat = seat_at(gate, task->seat);
		if (!seat)
			return NULL;
		if (!seat->dry)
			list_seat(gate, seat);
	}
	task->cpu = gate->id;
	task->weight = task_weight(p);
	bill_last_switch(p, task, seat);
	__sync_fetch_and_add(&seat->members, member_of_weight(task->weight));
	return seat;
}

/* If @p has changed realm since it took a seat on ev->cpu, it gives that up. Returns whether it
 * has. */
static __always_inline bool leave_old_realm(const struct event *ev, struct task_struct *p,
					    struct task_state *t)
{
#ifdef POLICY_HAS_GUARANTEES
	const struct seat *seat =
		t->cgroups.cpu == ev->cpu->id ? seat_at(&ev->cpu->cgroups, t->cgroups.seat) : NULL;

	if (unlikely(seat && seat->realm != policy_realm(p, t) && seat->index != SPARE_SEAT)) {
		vacate_anywhere(t);
		return true;
	}
#endif
	return false;
}

/* Put what @t, the running task, has used on its @seat. */
static __always_inline void bill(const struct event *ev, struct task_state *t, struct seat *seat)
{
	struct cgroups_cpu *gate = &ev->cpu->cgroups;
	u64 ns = ev->cpu->busy_ns - gate->billed_ns;

	gate->billed_ns = ev->cpu->busy_ns;
	seat->unbilled_ns += ns;
	seat->billed_members = seat->members;
	t->cgroups.rested = false;
	if (unlikely(seat->unbilled_ns >= seat->allowance_ns)) {
		seat->open_until = 0;
		gate->open_until = 0;
		gate->unsettled = true;
	}
	if (unlikely(seat->index == SPARE_SEAT))
		seat->ledger = gate->spare_ledger;
	if (unlikely(seat->bar))
		t->cgroups.grace_ns = min(t->cgroups.grace_ns + ns, SEC_NS);
}

static __always_inline void owe_gate_dispatch(const struct event *ev)
{
	const struct cgroups_cpu *gate = &ev->cpu->cgroups;

	if (unlikely(gate->due_at))
		owe_dispatch(ev, gate->due_at);
}

/* Whether a task is likely to pass on ev->cpu, which need not be locked. */
static __always_inline bool cgroups_bar_nothing(const struct event *ev)
{
	return !READ_ONCE(ev->cpu->cgroups.nr_barred);
}

/* The policy would wake @p on CPU @id. Returns where it is to wake. */
static __always_inline s32 cgroups_select_cpu(const struct event *ev, struct task_struct *p,
					      struct task_state *t, s32 id)
{
	const struct cpu_state *cpu = unlikely(may_be_holding(ev->now)) ? cpu_state(id) : NULL;

	if (!cpu || !READ_ONCE(cpu->busy) || !READ_ONCE(cpu->cgroups.nr_barred))
		return id;
	return steer(p, id, policy_realm(p, t));
}

static __noinline void hold_at_enqueue(const struct event *ev, struct task_struct *p,
				       struct task_state *t, struct seat *seat, u64 flags)
{
	scx_bpf_dsq_insert_vtime(p, lane_of(&ev->cpu->cgroups, seat), MIN_SLICE_NS,
				 lane_key(t, seat), 0);
	note_held(ev, p, t, seat);
	owe_gate_dispatch(ev);
	if (ev->cpu->owed_at && !ev->cpu->protected)
		set_alarm(ev, ev->cpu->owed_at);
	/* The dispatch found nothing else, and the CPU is about to idle. */
	if (flags & SCX_ENQ_LAST && !seat->dry && !ev->cpu->resting)
		scx_bpf_kick_cpu(ev->cpu->id, 0);
}

/* Returns whether @p has been held. If not, the policy is to see it. */
static __always_inline bool cgroups_enqueue(const struct event *ev, struct task_struct *p,
					    struct task_state *t, u64 flags)
{
	struct seat *seat;
	bool passed;

	leave_old_realm(ev, p, t);
	seat = take_seat(ev, p, t);
	if (!seat)
		return false;
	passed = passes(ev, p, t, seat);
	weigh(t, seat);
	if (unlikely(!passed))
		hold_at_enqueue(ev, p, t, seat, flags);
	return !passed;
}

/* Whether @t, which has been held on ev->cpu, is so for want of quota. */
static __always_inline bool cgroups_lacks_quota(const struct event *ev, const struct task_state *t)
{
	const struct seat *seat = seat_at(&ev->cpu->cgroups, t->cgroups.seat);

	return seat && seat->dry;
}

/* The weight of @t and of the tasks on ev->cpu between which the gate does not judge. */
static __always_inline u32 cgroups_rivals(const struct event *ev, const struct task_state *t)
{
	const struct seat *seat = seat_at(&ev->cpu->cgroups, t->cgroups.seat);
	u64 weight = seat ? READ_ONCE(seat->members) >> MEMBER_BITS : 0;

	if (!seat || !shares_apply() || seat->index == SPARE_SEAT)
		weight += time_delta(nr_runnable(ev->cpu, ev->rq), seat ? nr_seated(seat) : 0) *
			  NICE_0_WEIGHT;
	return min(weight, (u64)~0U);
}

/* What the arrival of @t on ev->cpu means for the seat that is running there, or was last. */
static __always_inline enum outcome arrive_at_gate(const struct event *ev,
						   const struct task_state *t)
{
	struct cgroups_cpu *gate = &ev->cpu->cgroups;
	struct seat *seat;

	if (likely(t->cgroups.seat == gate->running))
		return POLICY_DECIDES;
	seat = seat_at(gate, t->cgroups.seat);
	return seat && !seat->bar ? meet(gate, seat, ev->now) : POLICY_DECIDES;
}

/* The policy has placed @t, which has just arrived. Between cgroups the gate may know better. */
static __always_inline void cgroups_preempt(const struct event *ev, const struct task_state *t,
					    struct placement *place)
{
	enum outcome outcome = ev->cpu->busy ? arrive_at_gate(ev, t) : POLICY_DECIDES;

	if (unlikely(outcome != POLICY_DECIDES))
		place->urgency = outcome == IT_OUTRANKS ? WAIT : RUN_NOW;
}

/* @p is being switched in. Returns whether it may run. If not, it is held at the next dispatch. */
static __always_inline bool cgroups_start(const struct event *ev, struct task_struct *p,
					  struct task_state *t)
{
	struct cgroups_cpu *gate = &ev->cpu->cgroups;
	bool pulled = t->cgroups.cpu != ev->cpu->id, passed;
	struct seat *seat;

	if (likely(!pulled && t->cgroups.seat == gate->running && ev->now < gate->open_until))
		return true;
	seat = take_seat(ev, p, t);
	if (!seat)
		return true;
	passed = passes(ev, p, t, seat);
	if (unlikely(pulled)) {
		weigh(t, seat);
		arrive_at_gate(ev, t);
	}
	gate->running = seat->index;
	gate->open_until = seat->open_until;
	if (unlikely(seat->index == SPARE_SEAT))
		gate->spare_ledger = seat->ledger;
	if (unlikely(!passed))
		t->cgroups.turn_ns = HELD_TURN_NS;
	owe_gate_dispatch(ev);
	return passed;
}

/*
 * @t has started although it may not run. Out of quota, it stops at once. Otherwise it gets the
 * shortest turn: it has lost its place among the waiters, and would have nothing to show for that.
 */
static __always_inline void cgroups_turn_back(const struct event *ev, const struct task_state *t)
{
	if (cgroups_lacks_quota(ev, t))
		scx_bpf_kick_cpu(ev->cpu->id, SCX_KICK_PREEMPT);
}

/* @t has been given a slice. A quota or a share may end before the next tick. */
static __always_inline void cgroups_run(const struct event *ev, const struct task_state *t)
{
	ev->cpu->cgroups.in_grace = t->cgroups.pass == PASS_KERNEL;
	if (unlikely(t->cgroups.turn_ns))
		set_alarm(ev, ev->now + t->cgroups.turn_ns);
}

/* Whether @p, the running task, which is fully charged, may go on. */
static __always_inline bool cgroups_go_on(const struct event *ev, struct task_struct *p,
					  struct task_state *t)
{
	struct seat *seat = take_seat(ev, p, t);

	if (!seat)
		return true;
	bill(ev, t, seat);
	return passes(ev, p, t, seat);
}

/* @t, which is fully charged, is switched out and stays runnable. */
static __always_inline void cgroups_stop(const struct event *ev, struct task_state *t)
{
	struct seat *seat = seat_at(&ev->cpu->cgroups, t->cgroups.seat);

	if (seat)
		bill(ev, t, seat);
}

/* @t is no longer runnable. If it @ran until now, it is fully charged. */
static __always_inline void cgroups_leave(const struct event *ev, struct task_state *t, bool ran)
{
	struct cgroups_cpu *gate = &ev->cpu->cgroups;
	struct seat *seat = seat_at(gate, t->cgroups.seat);

	if (unlikely(!seat || t->cgroups.cpu != gate->id)) {
		vacate_anywhere(t);
		return;
	}
	if (ran)
		bill(ev, t, seat);
	vacate(gate, seat, t);
}

/* @t leaves sched_ext. What it uses elsewhere is not ours to bill. */
static __always_inline void cgroups_disable(struct task_state *t)
{
	t->cgroups.slept_at = 0;
}

/* @p has left to sleep. */
static __always_inline void cgroups_sleep(const struct task_struct *p, struct task_state *t)
{
	t->cgroups.slept_at = runtime_mark(p);
	t->cgroups.rested = t->sleep_kind == SLEEP_VOLUNTARY;
}

/* Returns whether to dispatch. @p is fully charged. */
static __always_inline bool cgroups_tick(const struct event *ev, struct task_struct *p,
					 struct task_state *t)
{
	struct cgroups_cpu *gate = &ev->cpu->cgroups;
	struct seat *seat = seat_at(gate, t->cgroups.seat);
	u32 turn_ns = t->cgroups.turn_ns;
	bool passed;

	if (!seat)
		return false;
	bill(ev, t, seat);
	if (leave_old_realm(ev, p, t)) {
		seat = take_seat(ev, p, t);
		if (!seat)
			return false;
		gate->running = seat->index;
		gate->open_until = 0;
		gate->spare_ledger = ledger_id(group_address(p));
	}
	seat->reach = p->nr_cpus_allowed;
	review_seats(gate, ev->now);
	passed = passes(ev, p, t, seat);
	weigh(t, seat);
	owe_gate_dispatch(ev);
	if (passed && (t->cgroups.turn_ns || turn_ns))
		cgroups_run(ev, t);
	return !passed || gate->reconsider;
}

/* Before anything is picked. */
static __always_inline void cgroups_dispatch(const struct event *ev)
{
	struct cgroups_cpu *gate = &ev->cpu->cgroups;

	if (unlikely(READ_ONCE(gate->reconsider)))
		reconsider_seats(gate, ev->now);
	if (likely(!gate->due_at))
		return;
	if (!time_before(ev->now + TIMER_SLACK_NS, gate->due_at))
		release_some(gate, ev->now);
	owe_gate_dispatch(ev);
}

/* Returns whether it has taken a task that another CPU has offered. */
static __always_inline bool cgroups_accept(const struct event *ev)
{
	return unlikely(READ_ONCE(ev->cpu->cgroups.offered)) && accept_offer(ev);
}

/* Whether the policy's picks in this dispatch must be screened. */
static __always_inline bool cgroups_screens(const struct event *ev)
{
	struct cgroups_cpu *gate = &ev->cpu->cgroups;
	bool unscreened;

	if (likely(!gate->nr_barred))
		return false;
	unscreened = gate->unscreened;
	gate->unscreened = false;
	return !unscreened;
}

static __always_inline bool cgroups_screen(const struct event *ev, struct task_struct *p)
{
	const struct task_state *t = task_state(p);

	/* One that has been reaped has no pid, by which to judge it anew. */
	return !t || p->flags & PF_EXITING || admit_waiter(&ev->cpu->cgroups, &t->cgroups, p->pid);
}

/* The policy has picked, or found @nothing to run. Returns whether this has taken a task instead.
 */
static __always_inline bool cgroups_picked(const struct event *ev, bool nothing)
{
	struct cgroups_cpu *gate = &ev->cpu->cgroups;
	bool taken;

	if (likely(!gate->refused))
		return nothing && unlikely(may_be_holding(ev->now)) &&
		       take_any_yielding(gate->id, ev->now);
	hold_refusals(gate, ev->now);
	owe_gate_dispatch(ev);
	taken = nothing && !gate->nr_refusals && take_any_open(gate);
	/* The refused may hide others. Another CPU's can be held only by starting them here. */
	if (nothing && !taken) {
		gate->unscreened = !gate->nr_refusals;
		scx_bpf_kick_cpu(gate->id, 0);
	}
	gate->refused = false;
	gate->nr_refusals = 0;
	return taken;
}

/* An idle CPU has no tick to tell the ledgers that its tasks are gone. */
static __always_inline void cgroups_idle(const struct event *ev)
{
	struct cgroups_cpu *gate = &ev->cpu->cgroups;

	if (likely(!gate->unsettled))
		return;
	review_seats(gate, ev->now);
	if (gate->unsettled)
		gate_due_by(gate, ev->now + tick_ns);
	owe_gate_dispatch(ev);
}

/* For the audit: whether no task has a seat on @cpu, and no seat a bill that nothing will settle.
 */
static __always_inline bool cgroups_count_nothing(const struct cpu_state *cpu)
{
	u32 index;

	bpf_for(index, 0, seats_per_cpu) {
		const struct seat *seat = seat_at(&cpu->cgroups, index);

		if (seat && (seat->members || (seat->unbilled_ns && !seat->listed && !seat->timed &&
					       index != SPARE_SEAT)))
			return false;
	}
	return true;
}
