/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Who had each CPU lately, and how much of that time went to interrupts and to the hypervisor.
 *
 * A CPU writes only its own history. Others read it without a lock: a run is complete before
 * @latest points at it, and one that is overwritten under a reader misplaces one sample.
 */
#pragma once

#include "kernel.h"

#define NR_RUNS 8192

/* The counters in a mark are in units of this many nanoseconds, and wrap after four minutes. */
#define MARK_UNIT_NS 64

/* A moment on one CPU. */
struct mark {
	u64 at;
	u32 interrupts;
	u32 stolen;
};

enum role {
	ROLE_IDLE,
	ROLE_NORMAL,
	ROLE_REALTIME
};

/* It lasts until the next one begins. All zeros, it says that the CPU has always been idle. */
struct run {
	struct mark from;
	u64 cgroup;
	u64 comm[2];
	u32 pid;
	u16 role;
	u16 subject; /* counted from 1; 0 if the task belongs to none */
};

struct history {
	u64 latest;	/* counts runs; modulo NR_RUNS, the position of the current one */
	u64 idle_until; /* when it last stopped being idle; NEVER while it is */
	u64 interrupt_ns;
	u64 interrupted_since;
	u64 stolen_ns;
	u32 interrupt_depth;
	u32 online; /* written by user space */
	u64 padding[2];
	struct run runs[NR_RUNS];
};

MAPPED_ARRAY(histories, struct history);

#define run_back(history, latest, back) (&(history)->runs[((latest) - (back)) % NR_RUNS])

static __always_inline struct history *own_history(void)
{
	return element(&histories, bpf_get_smp_processor_id());
}

static __always_inline void set_mark(struct mark *mark, const struct history *history, u64 now)
{
	u64 ns = history->interrupt_ns;

	if (history->interrupt_depth)
		ns += elapsed(history->interrupted_since, now);
	mark->at = now;
	mark->interrupts = ns / MARK_UNIT_NS;
	mark->stolen = history->stolen_ns / MARK_UNIT_NS;
}

static __always_inline void describe_run(struct run *run, struct task_struct *p, u32 subject)
{
	run->cgroup = cgroup_of(p);
	copy_comm(run->comm, p);
	run->pid = p->pid;
	run->role = !p->pid ? ROLE_IDLE : is_realtime(p) ? ROLE_REALTIME : ROLE_NORMAL;
	run->subject = subject;
}

static __always_inline void begin_run(struct history *history, struct task_struct *p, u32 subject,
				      u64 now)
{
	u64 latest = history->latest + 1;
	struct run *run = run_back(history, latest, 0);

	/* No interrupt spans a switch. One may seem to, if its end was missed while attaching. */
	history->interrupt_depth = 0;
	if (is_steal_exact() || history->idle_until == NEVER)
		history->stolen_ns = stolen_ns(p);
	set_mark(&run->from, history, now);
	describe_run(run, p, subject);
	if (!p->pid)
		history->idle_until = NEVER;
	else if (history->idle_until == NEVER)
		history->idle_until = now;
	barrier();
	history->latest = latest;
}

/*
 * How many runs before @latest the one at @time lies. If that one begins after @time, it is the
 * oldest, and the history does not reach so far.
 */
__noinline u64 runs_since(u32 cpu, u64 latest, u64 time)
{
	struct history *history = element(&histories, cpu);
	u64 back = 0, later;

	if (!history || run_back(history, latest, 0)->from.at <= time)
		return 0;
	/* A binary search without branches, which would give the verifier a path for each run. */
	for (u64 step = NR_RUNS / 2; step; step /= 2) {
		later = (s64)(time - run_back(history, latest, back + step - 1)->from.at) >> 63;
		barrier_var(later);
		back += later & step;
	}
	return back;
}

/*
 * A hard interrupt may come between any two statements of a soft one's probes. It then finds the
 * depth raised and leaves everything as it was, or finds it zero and is counted on its own.
 */
static __always_inline int enter_interrupt(void)
{
	struct history *history = own_history();

	if (!history)
		return 0;
	if (!history->interrupt_depth)
		history->interrupted_since = bpf_ktime_get_ns();
	barrier();
	history->interrupt_depth++;
	return 0;
}

/* Returns the time if that was the outermost one, or else 0. */
static __always_inline u64 leave_interrupt(void)
{
	struct history *history = own_history();
	u64 now = 0;

	if (!history || !history->interrupt_depth)
		return 0;
	if (history->interrupt_depth == 1) {
		now = bpf_ktime_get_ns();
		history->interrupt_ns += now - history->interrupted_since;
		history->stolen_ns = stolen_ns(bpf_get_current_task_btf());
	}
	barrier();
	history->interrupt_depth--;
	return now;
}
