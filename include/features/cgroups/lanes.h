/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Held tasks: how they get into their seats' lanes, and out again.
 *
 * A task is held as it is queued. One that was queued already is refused when the policy picks it,
 * and held then. Each dispatch moves a few tasks at most, so that interrupts are not off for long.
 */
#pragma once

#include "core/pull.h"
#include "features/cgroups/passes.h"

/* How many tasks and seats one dispatch looks at for a release, and when it goes on. */
#define MAX_RELEASES	 8
#define RELEASE_PAUSE_NS (250 * USEC)

/* A task that is held as it wakes goes ahead of those that have waited less than this. */
#define HEAD_START_NS SEC_NS

/* The search for held tasks that others wait for: the pause between two, and its longest step. */
#define PATROL_PERIOD_NS (50 * MSEC)
#define MAX_PATROL_STEP	 128

/* About when a task was last held anywhere. Anyone writes it; its section keeps it off hot lines.
 */
u64 last_held_at SEC(".data.held");

static __always_inline void note_holding(u64 now)
{
	if (time_delta(now, READ_ONCE(last_held_at)) > PATROL_PERIOD_NS)
		WRITE_ONCE(last_held_at, now);
}

static __always_inline bool may_be_holding(u64 now)
{
	return time_delta(now, READ_ONCE(last_held_at)) < 16 * PATROL_PERIOD_NS;
}

static __always_inline u64 lane_key(const struct task_state *t, const struct seat *seat)
{
	u64 key = t->queued_at - (t->cgroups.rested ? HEAD_START_NS : 0);

	return (key & ~HELD_FIRMLY) | (seat->dry ? HELD_FIRMLY : 0);
}

/* @p is going into the lane of @seat. */
static __always_inline void note_held(const struct event *ev, struct task_struct *p,
				      struct task_state *t, const struct seat *seat)
{
	struct cgroups_cpu *gate = &ev->cpu->cgroups;

	hold(ev, p, t);
	note_holding(ev->now);
	if (!gate->patrol_at) {
		gate->patrol_at = ev->now + PATROL_PERIOD_NS;
		gate_due_by(gate, gate->patrol_at);
	}
	if (seat->dry) {
		count(CTR_THROTTLES);
		return;
	}
	count(CTR_SHARE_HOLDS);
	if (is_movable(p))
		summon_idle_cpu(p, gate->id);
}

/* Whether @gate's CPU may run the task @pid, of @task, which waits in one of the policy's queues.
 */
__noinline int admit_waiter(struct cgroups_cpu *gate __arg_nonnull,
			    const struct cgroups_task *task __arg_nonnull, s32 pid)
{
	const struct cpu_state *home = cpu_state(task->cpu);
	const struct seat *seat = home ? seat_at(&home->cgroups, task->seat) : NULL;
	bool own = task->cpu == gate->id;
	u64 place = gate->nr_refusals;

	if (seat && !own)
		seat = seat_at(gate, find_seat(gate, seat->group, seat->realm));
	/* The spare seat's verdict may be on another cgroup. The task is judged as it starts. */
	if (!seat || seat->index == SPARE_SEAT || task->pass >= seat->bar)
		return true;
	gate->refused = true;
	if (own && place < MAX_REFUSALS) {
		gate->refusals[place] = pid;
		gate->nr_refusals++;
	}
	return false;
}

/* In a dispatch: move @p, which waits in the queue @from, to @queue. */
static __always_inline bool move_waiter(struct task_struct *p, u64 from, u64 queue, u64 key)
{
	struct bpf_iter_scx_dsq it;
	bool moved = !bpf_iter_scx_dsq_new(&it, from, 0) && move_visited(&it, p, queue, key);

	bpf_iter_scx_dsq_destroy(&it);
	return moved;
}

/* The seat of @t, if it has one on @cpu and @p waits there. */
static __always_inline struct seat *
own_seat(const struct cpu_state *cpu, const struct task_struct *p, const struct task_state *t)
{
	if (t->cgroups.cpu != cpu->id || task_cpu(p) != cpu->id)
		return NULL;
	return seat_at(&cpu->cgroups, t->cgroups.seat);
}

/* Whether @p, which was waiting on CPU @id, may run there. No if it has gone. */
__noinline int may_run(s32 id, struct task_struct *p __arg_trusted, u64 now)
{
	struct cpu_state *cpu = cpu_state(id);
	struct task_state *t = task_state(p);
	struct seat *seat = cpu && t ? own_seat(cpu, p, t) : NULL;

	if (!cpu || !t || !seat || !judge_task(&cpu->cgroups, seat, p, &t->cgroups, now))
		return false;
	weigh(t, seat);
	return true;
}

/* In a dispatch of CPU @id: have @p, which may not run there, wait in its lane. */
__noinline int send_to_lane(s32 id, struct task_struct *p __arg_trusted)
{
	struct task_state *t = task_state(p);
	u64 from = queue_holding(p);
	struct seat *seat;
	struct event ev;

	if (!t || !open_event(&ev, id))
		return 0;
	seat = own_seat(ev.cpu, p, t);
	if (!seat)
		return 0;
	/* Other cgroups' tasks behind it may run. */
	if (is_held_queue(from) && seat->index == SPARE_SEAT)
		move_waiter(p, from, from, ev.now | HELD_FIRMLY);
	/* If another CPU takes it from the lane at once, that waits for this one's lock. */
	if (from < RESERVED_QUEUES &&
	    move_waiter(p, from, lane_of(&ev.cpu->cgroups, seat), lane_key(t, seat)))
		note_held(&ev, p, t, seat);
	return 0;
}

/* If CPU @id holds @p, hand it back to the policy, which says where it is to wait. */
__noinline int readmit(s32 id, struct task_struct *p __arg_trusted)
{
	struct task_state *t = task_state(p);
	struct placement place = {};
	u64 lane = queue_holding(p);
	struct event ev;

	if (!t || !open_event(&ev, id) || !is_held_queue(lane))
		return 0;
	end_hold(t);
	policy_enqueue(&ev, p, t, settle(&ev, p, t), &place);
	move_waiter(p, lane, place.queue, place.key);
	if (nr_runnable(ev.cpu, ev.rq) > 1 && is_movable(p))
		summon_idle_cpu(p, id);
	return 0;
}

/*
 * In a dispatch of CPU @id: hold or release the task @pid, as is right. Returns whether it may run.
 * One that has lost its pid is exiting, and is never held.
 */
static __always_inline bool sort_out(s32 id, s32 pid, u64 now)
{
	struct task_struct *p = bpf_task_from_pid(pid);
	bool runs;

	if (!p)
		return false;
	runs = may_run(id, p, now);
	if (runs)
		readmit(id, p);
	else
		send_to_lane(id, p);
	bpf_task_release(p);
	return runs;
}

static __always_inline void hold_refusals(struct cgroups_cpu *gate, u64 now)
{
	u32 i;

	bpf_for(i, 0, gate->nr_refusals)
		sort_out(gate->id, gate->refusals[i % MAX_REFUSALS], now);
}

/* The pid of the first task in @queue, or 0. */
__noinline s32 first_pid(u64 queue)
{
	const struct task_struct *p = first_queued(queue);

	return p ? p->pid : 0;
}

/* The seat of the next look that is due; or -1. */
__noinline s32 take_look(struct cgroups_cpu *gate __arg_nonnull, u64 now)
{
	s32 index = next_look(gate, now);
	struct seat *seat = index >= 0 ? seat_at(gate, index) : NULL;

	if (!seat)
		return -1;
	seat->timed = false;
	if (nr_seated(seat) || !seat->dry)
		return index;
	/* The next task to come will ask again. */
	seat->dry = false;
	seat->settled_at = 0;
	set_bar(gate, seat, PASS_NONE, now);
	/* Only a review settles what its last tasks used, and so frees it for another cgroup. */
	if (seat->unbilled_ns) {
		list_seat(gate, seat);
		gate->unsettled = true;
	}
	return index;
}

/* Plan the next look at @seat, which has @more to release or has not. */
__noinline int end_look(struct cgroups_cpu *gate __arg_nonnull, struct seat *seat __arg_nonnull,
			bool more, u64 now)
{
	if (seat->index == SPARE_SEAT && has_held_tasks(gate, seat))
		return plan_look(gate, seat, now + POLL_GRID_NS);
	if (more)
		return plan_look(gate, seat, now + 4 * RELEASE_PAUSE_NS);
	if (seat->dry && !seat->timed)
		judge_seat(gate, seat, now, false);
	return 0;
}

/* The pid of the next held task of CPU @id that others wait for; 0 if this step finds none. */
__noinline s32 patrol(s32 id, u64 now)
{
	struct cpu_state *cpu = cpu_state(id);
	struct rq *rq = cpu_runqueue(id);
	struct cgroups_cpu *gate;
	struct task_struct *p;

	if (!cpu || !rq)
		return 0;
	gate = &cpu->cgroups;
	p = waiter_from(rq, id, &gate->patrolled);
	if (p && address_of(p) == gate->patrolled.address)
		p = next_waiter(rq, p);
	bpf_repeat(MAX_PATROL_STEP) {
		if (!p)
			break;
		set_bookmark(&gate->patrolled, p);
		if (is_held_queue(queue_holding(p)) && is_needed(p, 0))
			return p->pid;
		p = next_waiter(rq, p);
	}
	gate->patrol_at = now + RELEASE_PAUSE_NS;
	if (p)
		return 0;
	/* A crowd is searched less often, so that this takes little of the CPU. */
	gate->patrol_at = cpu->nr_held ? now + PATROL_PERIOD_NS + cpu->nr_held * 10 * USEC : 0;
	gate->patrolled.address = 0;
	if (cpu->nr_held)
		note_holding(now);
	return 0;
}

/* Which task a dispatch is to try to release next. */
struct errand {
	s32 seat; /* whose lane it is working through, or -1 */
	s32 pid;
	bool released; /* the last task was */
};

/* Set @errand's pid. Returns whether there is one. */
__noinline int next_errand(struct cgroups_cpu *gate __arg_nonnull,
			   struct errand *errand __arg_nonnull, u64 now)
{
	/* Each trip but the last uses up some of the budget. */
	bpf_repeat(MAX_RELEASES + 2) {
		struct seat *seat = errand->seat >= 0 ? seat_at(gate, errand->seat) : NULL;

		if (seat) {
			bool go_on = errand->released || seat->index == SPARE_SEAT;

			errand->pid = go_on ? first_pid(lane_of(gate, seat)) : 0;
			if (gate->budget) {
				gate->budget--;
				if (errand->pid)
					return true;
			}
			end_look(gate, seat, errand->pid, now);
			errand->seat = -1;
		}
		if (!gate->budget)
			break;
		errand->seat = take_look(gate, now);
		errand->released = true;
		if (errand->seat >= 0)
			continue;
		if (!gate->patrol_at || time_before(now, gate->patrol_at))
			return false;
		gate->budget--;
		errand->pid = patrol(gate->id, now);
		return errand->pid != 0;
	}
	gate_due_by(gate, now + RELEASE_PAUSE_NS);
	return false;
}

/* In a dispatch: release some of the held tasks that may run again, and plan when to go on. */
static __always_inline void release_some(struct cgroups_cpu *gate, u64 now)
{
	struct errand errand = {.seat = -1};

	gate->due_at = 0;
	gate->budget = MAX_RELEASES;
	bpf_repeat(MAX_RELEASES + 1) {
		if (!next_errand(gate, &errand, now))
			break;
		errand.released = sort_out(gate->id, errand.pid, now);
	}
	if (gate->patrol_at)
		gate_due_by(gate, gate->patrol_at + TIMER_SLACK_NS);
}
