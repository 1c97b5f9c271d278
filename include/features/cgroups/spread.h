/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Shares across CPUs. A seat yields only to rivals on its own CPU, and a policy places tasks
 * without regard to cgroups. So a CPU offers the tasks that wait on it to CPUs where they would do
 * better.
 */
#pragma once

#include "features/cgroups/lanes.h"

/* How many other CPUs one offer or wake-up looks at, and how many waiters a search for a task. */
#define MAX_OFFER_PEERS 8
#define MAX_OFFER_SCAN	32

/* An offer names a CPU and its seat, not a task: that CPU may switch between two of the seat's. */
#define OFFER_SEAT_BITS 16

/* In the middle of that switch neither is waiting, so an offer that fails is tried once more. */
#define OFFER_RETRIED  (1U << 31)
#define OFFER_RETRY_NS (HELD_TURN_NS / 2)

/* A seat that has been barred or open for this many ticks is likely to stay so. */
#define LASTING_TICKS 4

static __always_inline bool has_lasted(const struct seat *seat, u64 now)
{
	return time_delta(now, seat->changed_at) >= LASTING_TICKS * tick_ns;
}

/* Whether CPU @id ought to run a waiting task of @seat, which is another CPU's. */
__noinline int would_welcome(s32 id, const struct seat *seat __arg_nonnull, u64 now)
{
	const struct cpu_state *cpu = cpu_state(id);
	const struct seat *running, *theirs;
	struct standing standing = {};

	if (!cpu || READ_ONCE(cpu->cgroups.offered) || READ_ONCE(cpu->protected) ||
	    cpu_is_lost(runqueue_at(cpu->rq_address)))
		return false;
	/* The core summons idle CPUs for the tasks that are not held. */
	if (!READ_ONCE(cpu->busy))
		return seat->bar && !READ_ONCE(cpu->resting);
	running = seat_at(&cpu->cgroups, cpu->cgroups.running);
	if (!running || running->realm != seat->realm)
		return false;
	/* The cgroup gains nothing by this move, but its other tasks have that CPU to themselves.
	 */
	if (running->group == seat->group)
		return seat->bar && !running->bar && has_lasted(seat, now) &&
		       has_lasted(running, now);
	theirs = seat_at(&cpu->cgroups, find_seat(&cpu->cgroups, seat->group, seat->realm));
	if (!theirs || (theirs->index != SPARE_SEAT && nr_seated(theirs)))
		return false;
	return compare_ledgers(running->ledger, seat->ledger, now, &standing) && standing.owed &&
	       !standing.room_ns;
}

/* The pid of a task of @seat that waits on @gate's CPU and may use CPU @to; or 0. */
__noinline s32 find_movable(const struct cgroups_cpu *gate __arg_nonnull,
			    const struct seat *seat __arg_nonnull, s32 to)
{
	struct rq *rq = cpu_runqueue(gate->id);
	struct task_struct *p = first_queued(lane_of(gate, seat));
	s32 least_reach = to == gate->id ? 1 : 2;

	if (p && p->nr_cpus_allowed >= least_reach && is_allowed(p, to))
		return p->pid;
	if (!rq)
		return 0;
	p = first_waiter(rq);
	bpf_repeat(MAX_OFFER_SCAN) {
		if (!p)
			break;
		if (group_address(p) == seat->group && p->nr_cpus_allowed >= least_reach &&
		    queue_holding(p) < 2 * RESERVED_QUEUES && seems_allowed(p, to))
			return p->pid;
		p = next_waiter(rq, p);
	}
	return 0;
}

/* Have CPU @id run a task of @seat, which is on @gate's CPU. */
static __always_inline void send_offer(s32 id, const struct cgroups_cpu *gate,
				       const struct seat *seat)
{
	struct cpu_state *cpu = cpu_state(id);

	if (!cpu)
		return;
	WRITE_ONCE(cpu->cgroups.offered, gate->id << OFFER_SEAT_BITS | seat->index);
	scx_bpf_kick_cpu(id, SCX_KICK_PREEMPT);
}

/*
 * In a tick: CPU @id would welcome @seat, whose tasks may not go there. If they yield to the
 * running task alone, send that one instead. Only a task that waits can be taken, so one of @seat's
 * gets a short turn meanwhile. Returns whether it has tried.
 */
__noinline int make_room(const struct cgroups_cpu *gate __arg_nonnull,
			 const struct seat *seat __arg_nonnull, s32 id, u64 now)
{
	const struct seat *running = seat_at(gate, gate->running), *theirs;
	const struct cpu_state *peer = cpu_state(id);
	struct rq *rq = cpu_runqueue(gate->id);

	if (!running || !peer || !rq || !seat->bar || seat->rival != running->index ||
	    running->bar || nr_seated(running) != 1 || !seems_allowed(rq->curr, id))
		return false;
	/* The core summons an idle CPU by itself. */
	if (READ_ONCE(peer->busy)) {
		theirs = seat_at(&peer->cgroups, peer->cgroups.running);
		if (!theirs || theirs->group == seat->group || !would_welcome(id, running, now))
			return false;
		send_offer(id, gate, running);
	}
	send_offer(gate->id, gate, seat);
	return true;
}

/* In a tick: offer one waiter of @seat to another CPU, if one would welcome it. */
__noinline int offer_waiter(const struct cgroups_cpu *gate __arg_nonnull,
			    const struct seat *seat __arg_nonnull, u64 now)
{
	u32 i, start = bpf_get_prandom_u32() % NR_PEERS;

	bpf_for(i, 0, min(nr_peers() - 1, MAX_OFFER_PEERS)) {
		s32 id = peer_of(gate->id, 1 + (start + i) % (nr_peers() - 1));

		if (!would_welcome(id, seat, now))
			continue;
		if (find_movable(gate, seat, id)) {
			send_offer(id, gate, seat);
			break;
		}
		if (make_room(gate, seat, id, now))
			break;
	}
	return 0;
}

/* In a dispatch of CPU @id: run a task that waits in seat @index of CPU @from. */
__noinline int take_seated(s32 id, s32 from, u32 index)
{
	const struct cpu_state *home = cpu_state(from);
	const struct seat *seat = home ? seat_at(&home->cgroups, index) : NULL;
	struct waiter waiter = {};
	struct task_struct *p;
	struct event ev;

	if (!home || !seat)
		return false;
	waiter.pid = find_movable(&home->cgroups, seat, id);
	p = waiter.pid ? bpf_task_from_pid(waiter.pid) : NULL;
	if (!p)
		return false;
	waiter.queue = queue_holding(p);
	bpf_task_release(p);
	return waiter.queue < 2 * RESERVED_QUEUES && open_event(&ev, id) &&
	       take_waiter(&ev, &waiter);
}

/* In a dispatch: run a task of the seat that ev->cpu has been offered, if one still waits. */
static __always_inline bool accept_offer(const struct event *ev)
{
	u32 *offered = &ev->cpu->cgroups.offered, offer = __sync_lock_test_and_set(offered, 0);

	if (take_seated(ev->cpu->id, (offer & ~OFFER_RETRIED) >> OFFER_SEAT_BITS, (u16)offer)) {
		count(CTR_SHARE_MOVES);
		return true;
	}
	if (!(offer & OFFER_RETRIED)) {
		WRITE_ONCE(*offered, offer | OFFER_RETRIED);
		owe_dispatch(ev, ev->now + OFFER_RETRY_NS);
	}
	return false;
}

/* In a dispatch: run any task of an open seat. In a shared queue, a barred crowd can hide those. */
__noinline int take_any_open(struct cgroups_cpu *gate __arg_nonnull)
{
	struct seat *seat;

	for_each_listed(seat, gate) {
		if (!seat->bar && nr_seated(seat))
			return take_seated(gate->id, gate->id, seat->index);
	}
	return false;
}

/* In a dispatch of CPU @id: run a task that CPU @from holds for its share. */
__noinline int take_yielding(s32 id, s32 from, u64 now)
{
	struct cpu_state *cpu = cpu_state(from);
	struct seat *seat;

	if (!cpu || !READ_ONCE(cpu->nr_held))
		return false;
	for_each_listed(seat, &cpu->cgroups) {
		if (seat->dry || !take_first_allowed(id, lane_of(&cpu->cgroups, seat)))
			continue;
		/* Its rival has no task that this CPU can get at. */
		if (from == id && seat->bar) {
			set_bar(&cpu->cgroups, seat, PASS_NONE, now);
			seat->open_until = now + tick_ns;
			plan_look(&cpu->cgroups, seat, now + tick_ns);
		}
		return true;
	}
	return false;
}

/* CPU @id would idle: no task is to be held for its share meanwhile. */
__noinline int take_any_yielding(s32 id, u64 now)
{
	u32 i;

	if (take_yielding(id, id, now))
		return true;
	bpf_for(i, 0, nr_peers()) {
		if (take_yielding(id, peer_of(id, i), now))
			return true;
	}
	return false;
}

enum welcome {
	YIELDS_THERE,
	OWED_THERE, /* and others yield to its tasks there, which have the CPU already */
	WELCOME,
};

__noinline int welcome_on(s32 id, u64 group, u32 realm)
{
	const struct cpu_state *cpu = cpu_state(id);
	const struct seat *seat;

	if (!cpu || cpu_is_lost(runqueue_at(cpu->rq_address)))
		return YIELDS_THERE;
	seat = seat_at(&cpu->cgroups, find_seat(&cpu->cgroups, group, realm));
	if (!seat || seat->index == SPARE_SEAT || seat->dry)
		return WELCOME;
	if (seat->bar)
		return YIELDS_THERE;
	/* A waker often sleeps next. */
	if (seat->awaited && nr_seated(seat) > (id == bpf_get_smp_processor_id()))
		return OWED_THERE;
	return WELCOME;
}

/*
 * The policy would wake @p on CPU @id, which holds tasks and so looks emptier than it is. Returns
 * a near one that suits its cgroup better, or else @id.
 */
__noinline s32 steer(struct task_struct *p __arg_trusted, s32 id, u32 realm)
{
	const struct cpu_topology *topo = topology_of(id);
	u64 group = group_address(p);
	int welcome = welcome_on(id, group, realm);
	u32 i;

	if (!topo || welcome == WELCOME)
		return id;
	bpf_for(i, 0, min(topo->nr_nearest, MAX_OFFER_PEERS)) {
		s32 other = nearest_cpu(topo, i);

		if (is_allowed(p, other) && welcome_on(other, group, realm) == WELCOME)
			return other;
	}
	return id;
}
