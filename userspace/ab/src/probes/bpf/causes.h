/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Divides a wait that has ended among its causes.
 *
 * A wait has a leg on each CPU on which the task was queued. Each moment of a leg goes to the limit
 * that throttled the task, if one did, and otherwise to whatever had that CPU: an interrupt, the
 * hypervisor, a task or nobody. The first runs of a wait are taken one by one. The rest is cut
 * into equal slices, each of which goes to the run at a random moment in it, so the work is bounded
 * however many tasks ran meanwhile, and the sums are right on average.
 */
#pragma once

#include "history.h"
#include "tally.h"
#include "throttle.h"

#define MAX_LEGS 4

/* Of a wait, and of one that is a sample of BRIEF_WEIGHT or more. The first third are exact. */
#define MAX_PIECES   24
#define BRIEF_PIECES 6
#define BRIEF_WEIGHT 16

/* A piece is this many times the work of a look for an idle CPU. */
#define PIECE_EFFORT 4

/* For one wait: CPUs looked at in all, if the host has no more, and searches at each moment. */
#define IDLE_LOOKS	  32
#define MAX_IDLE_SEARCHES 16

#define ONE 1024

enum why_kind {
	WHY_BEHIND,
	WHY_OWN,
	WHY_THROTTLED,
	WHY_REALTIME,
	WHY_INTERRUPTS,
	WHY_STOLEN,
	WHY_OTHER,
	/* These divide the same time in another way. */
	WHY_ALLOWED_IDLE,
	WHY_FORBIDDEN_IDLE,
	WHY_NONE_IDLE,
};

struct leg {
	struct mark from;
	struct mark to;
	u64 cpu;
};

struct route {
	u32 last;      /* the position of the latest leg */
	u32 shortened; /* there were more legs than fit */
	struct leg legs[MAX_LEGS];
};

struct ended_wait {
	u64 from;
	u64 to;
	u64 throttled_ns;
	u64 cgroup;
	u64 comm[2];
	u32 pid;
	u32 subject;
	struct route route;
	struct spells spells; /* valid if it was throttled */
};

/* The wait that this CPU is working on. */
struct inquiry {
	struct ended_wait wait;
	u64 task;
	u64 bucket;
	u64 weight; /* how many waits it stands for */
	u64 done_until;
	u64 guessed; /* the history did not reach back far enough */
	u64 effort;
	u64 searches;
	u64 forbidden_idle;
};

PER_CPU(inquiries, struct inquiry);

const volatile u32 nr_cpus = 1;

static __always_inline u64 random_below(u64 limit)
{
	return (((u64)bpf_get_prandom_u32() << 32) | bpf_get_prandom_u32()) % limit;
}

/* @run may be NULL. */
__noinline int blame(u32 kind, const struct run *run, u32 cpu, u64 ns)
{
	struct inquiry *inquiry = element(&inquiries, 0);
	struct tally_key key = {};

	if (!inquiry || !ns)
		return 0;
	key.tag = TAG(kind, inquiry->wait.subject, inquiry->bucket, cpu);
	if (kind == WHY_THROTTLED)
		key.cgroup = inquiry->wait.spells.cgroup;
	if (run) {
		key.cgroup = run->cgroup;
		key.comm[0] = run->comm[0];
		key.comm[1] = run->comm[1];
	}
	return tally(own_desk(), &key, ns * inquiry->weight);
}

/* What part of @length_ns a counter's growth is, in ONEs. A racing read may have set it back. */
static __always_inline u64 part_of(s32 growth, u64 length_ns, u64 most)
{
	u64 part = growth > 0 ? (u64)growth * MARK_UNIT_NS * ONE / length_ns : 0;

	return min(part, most);
}

/* Divides @ns as the time between two marks within @run was divided. */
__noinline int blame_run(const struct run *run __arg_nonnull, const struct leg *span __arg_nonnull,
			 u32 subject, u64 ns)
{
	u64 length = elapsed(span->from.at, span->to.at) + 1;
	u64 stolen = part_of(span->to.stolen - span->from.stolen, length, ONE);
	u64 interrupts = part_of(span->to.interrupts - span->from.interrupts, length, ONE - stolen);
	u64 rest = ns * (ONE - stolen - interrupts) / ONE;

	blame(WHY_STOLEN, NULL, span->cpu, ns * stolen / ONE);
	blame(WHY_INTERRUPTS, NULL, span->cpu, ns * interrupts / ONE);
	if (run->role == ROLE_IDLE)
		return blame(WHY_OTHER, NULL, span->cpu, rest);
	if (run->subject == subject)
		return blame(WHY_OWN, run, span->cpu, rest);
	return blame(run->role == ROLE_REALTIME ? WHY_REALTIME : WHY_BEHIND, run, span->cpu, rest);
}

/* Finds the run that the task waited for at @time, and the part of it that lies in that leg. */
__noinline int find_run(u64 time, struct run *run __arg_nonnull, struct leg *span __arg_nonnull)
{
	struct inquiry *inquiry = element(&inquiries, 0);
	struct history *history;
	struct route *route;
	u64 latest, back, i;

	if (!inquiry)
		return false;
	route = &inquiry->wait.route;
	for (i = 0; i < MAX_LEGS - 1 && i < route->last && route->legs[i].to.at <= time; i++)
		;
	*span = route->legs[i];
	history = element(&histories, span->cpu);
	if (!history)
		return false;

	latest = history->latest;
	back = runs_since(span->cpu, latest, time);
	*run = *run_back(history, latest, back);
	if (run->from.at >= span->to.at)
		return false;
	if (run->from.at > span->from.at)
		span->from = run->from;
	if (back && run_back(history, latest, back - 1)->from.at < span->to.at)
		span->to = run_back(history, latest, back - 1)->from;
	return true;
}

/* Explains the next piece of the wait, with @left pieces to go. Returns whether more remains. */
__noinline int explain_piece(u32 left, bool exactly)
{
	struct inquiry *inquiry = element(&inquiries, 0);
	struct run run = {};
	struct leg span = {};
	u64 from, to, time, throttled = 0;
	struct ended_wait *wait;
	bool known = false;

	if (!inquiry || !left)
		return false;
	wait = &inquiry->wait;
	from = inquiry->done_until;
	to = from + (wait->to - from + left - 1) / left;

	if (exactly)
		known = find_run(from, &run, &span) && run.from.at <= from && span.to.at > from;
	if (known)
		to = span.to.at;
	if (wait->throttled_ns)
		throttled = time_in_spells(&wait->spells, from, to);
	blame(WHY_THROTTLED, NULL, 0, throttled);
	inquiry->done_until = to;
	if (throttled == to - from)
		return to < wait->to;

	if (!known) {
		time = from + random_below(to - from);
		/* Who ran while it was throttled is beside the point. */
		if (throttled && time_in_spells(&wait->spells, time, time + 1))
			time = time_in_spells(&wait->spells, from, from + 1) ? to - 1 : from;
		known = find_run(time, &run, &span);
		if (!known || run.from.at > time) {
			/* The part of the wait that is remembered stands in for the rest. */
			inquiry->guessed = true;
			time = known ? run.from.at : time;
			known = find_run(time + random_below(wait->to - time), &run, &span);
		}
	}
	if (known)
		blame_run(&run, &span, wait->subject, to - from - throttled);
	else
		blame(WHY_OTHER, NULL, 0, to - from - throttled);
	return to < wait->to;
}

/* Whether @cpu was idle at @time, and open to the task. */
__noinline int was_free(u32 cpu, u64 time)
{
	struct inquiry *inquiry = element(&inquiries, 0);
	struct history *history = element(&histories, cpu);
	u64 latest, allowed = 0;
	struct run *run;

	if (!inquiry || !history || history->idle_until <= time || !history->online)
		return false;
	bpf_probe_read_kernel(&allowed, sizeof(allowed),
			      task_at(inquiry->task)->cpus_mask.bits + cpu / 64);
	allowed = allowed >> cpu % 64 & 1;
	if (!allowed && inquiry->forbidden_idle)
		return false;

	latest = history->latest;
	run = run_back(history, latest, 0);
	if (run->from.at > time && inquiry->searches++ < MAX_IDLE_SEARCHES)
		run = run_back(history, latest, runs_since(cpu, latest, time));
	if (run->from.at > time || run->role != ROLE_IDLE)
		return false;
	inquiry->forbidden_idle = !allowed;
	return allowed;
}

/* Lets a random moment of the @ns after @from say whether a CPU was idle. */
__noinline int look_for_idle(u64 from, u64 ns)
{
	struct inquiry *inquiry = element(&inquiries, 0);
	u64 time = from + random_below(ns + 1);
	u32 first = bpf_get_smp_processor_id();
	int i;

	if (!inquiry)
		return 0;
	inquiry->searches = 0;
	inquiry->forbidden_idle = false;
	bpf_for(i, 0, nr_cpus) {
		if (was_free((first + i) % nr_cpus, time))
			return blame(WHY_ALLOWED_IDLE, NULL, 0, ns);
	}
	return blame(inquiry->forbidden_idle ? WHY_FORBIDDEN_IDLE : WHY_NONE_IDLE, NULL, 0, ns);
}

/* Explains the wait in this CPU's inquiry. */
__noinline int explain(void)
{
	struct inquiry *inquiry = element(&inquiries, 0);
	u64 length, looks;
	u32 pieces;
	int i;

	if (!inquiry || inquiry->wait.to <= inquiry->wait.from)
		return 0;
	inquiry->done_until = inquiry->wait.from;
	inquiry->guessed = inquiry->wait.route.shortened;
	length = inquiry->wait.to - inquiry->wait.from;
	pieces = inquiry->weight < BRIEF_WEIGHT ? MAX_PIECES : BRIEF_PIECES;
	looks = min(IDLE_LOOKS / nr_cpus, min(length / (250 * USEC), pieces / 3)) ?: 1;

	inquiry->effort = looks;
	bpf_for(i, 0, looks)
		look_for_idle(inquiry->wait.from + i * (length / looks), length / looks);
	bpf_for(i, 0, pieces) {
		inquiry->effort += PIECE_EFFORT;
		if (!explain_piece(pieces - i, i < pieces / 3))
			break;
	}
	return 0;
}
