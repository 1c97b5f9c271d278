/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * When a CPU is next to look at each seat that holds tasks: a binary heap, so that an event costs
 * the logarithm of the number of throttled cgroups.
 */
#pragma once

#include "core/slice.h"
#include "features/cgroups/seats.h"

struct look {
	u64 at;
	u64 seat;
};

/* A CPU's heap lies where its seats do. */
MACHINE_ARRAY(seat_looks, struct look);

#define MAX_HEAP_HEIGHT 16

static __always_inline struct look *look_in(const struct cgroups_cpu *gate, u32 place)
{
	place += gate->first_seat;
	return bpf_map_lookup_elem(&seat_looks, &place);
}

static __always_inline void gate_due_by(struct cgroups_cpu *gate, u64 at)
{
	if (!gate->due_at || time_before(at, gate->due_at))
		gate->due_at = at;
}

/* Look at @seat at @at, unless a look is planned already. That one then plans the next. */
__noinline int plan_look(struct cgroups_cpu *gate __arg_nonnull, struct seat *seat __arg_nonnull,
			 u64 at)
{
	u32 place = gate->nr_looks;
	struct look *hole = look_in(gate, place);

	if (seat->timed || !hole)
		return 0;
	seat->timed = true;
	gate->nr_looks++;
	bpf_repeat(MAX_HEAP_HEIGHT) {
		struct look *parent = place ? look_in(gate, (place - 1) / 2) : NULL;

		if (!parent || !time_before(at, parent->at))
			break;
		*hole = *parent;
		hole = parent;
		place = (place - 1) / 2;
	}
	*hole = (struct look){.at = at, .seat = seat->index};
	/* The timer may fire that much early. */
	gate_due_by(gate, at + TIMER_SLACK_NS);
	return 0;
}

/* Take out a look that is due at @now, and return its seat; or else plan for the next, and -1. */
__noinline s32 next_look(struct cgroups_cpu *gate __arg_nonnull, u64 now)
{
	struct look *hole = look_in(gate, 0), *last = look_in(gate, gate->nr_looks - 1);
	u32 place = 0;
	s32 seat;

	if (!gate->nr_looks || !hole || !last)
		return -1;
	if (time_before(now, hole->at)) {
		gate_due_by(gate, hole->at + TIMER_SLACK_NS);
		return -1;
	}
	seat = hole->seat;
	gate->nr_looks--;
	bpf_repeat(MAX_HEAP_HEIGHT) {
		struct look *child, *right;

		place = 2 * place + 1;
		child = place < gate->nr_looks ? look_in(gate, place) : NULL;
		right = place + 1 < gate->nr_looks ? look_in(gate, place + 1) : NULL;
		if (child && right && time_before(right->at, child->at)) {
			child = right;
			place++;
		}
		if (!child || !time_before(child->at, last->at))
			break;
		*hole = *child;
		hole = child;
	}
	*hole = *last;
	return seat;
}
