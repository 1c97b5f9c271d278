/* SPDX-License-Identifier: GPL-2.0-only */
/* The arithmetic of ULE. Pure. FreeBSD's name for a step follows its comment. */
#pragma once

#include "declared.h"
#include "families/freebsd.h"

/* The timeshare range is split into an interactive part and a batch part. */
#define INTERACTIVE_LEVELS 48
#define PRI_MIN_BATCH	   (PRI_MIN_TIMESHARE + INTERACTIVE_LEVELS)
#define BATCH_LEVELS	   (PRI_MAX_TIMESHARE + 1 - PRI_MIN_BATCH)
#define USAGE_LEVELS	   (BATCH_LEVELS - 40) /* what the nice levels leave */

static inline bool is_interactive(u64 pri)
{
	return pri < PRI_MIN_BATCH;
}

/* How much a task has run and slept of late. Waiting for a CPU is neither. */
struct history {
	u64 run_ns;
	u64 sleep_ns;
};

#define HISTORY_NS	(5 * SEC_NS)
#define FORK_HISTORY_NS (SEC_NS / 2)
#define SCORE_HALF	50

/* From 0, all sleep, to 100. Where @threshold makes no difference, 50 is the most. */
static inline u64 interact_score(const struct history *h, u64 threshold)
{
	if (threshold <= SCORE_HALF && h->run_ns >= h->sleep_ns)
		return SCORE_HALF;
	if (h->run_ns > h->sleep_ns)
		return 2 * SCORE_HALF - h->sleep_ns / max(h->run_ns / SCORE_HALF, 1ULL);
	if (h->sleep_ns > h->run_ns)
		return h->run_ns / max(h->sleep_ns / SCORE_HALF, 1ULL);
	return h->run_ns ? SCORE_HALF : 0;
}

/* Add to the history, and scale it back to about HISTORY_NS. sched_interact_update() */
static inline void interact_update(struct history *h, u64 run_ns, u64 sleep_ns)
{
	u64 run = h->run_ns + run_ns, sleep = h->sleep_ns + sleep_ns, sum = run + sleep;

	if (sum < HISTORY_NS)
		*h = (struct history){run, sleep};
	else if (sum <= HISTORY_NS / 5 * 6)
		*h = (struct history){run / 5 * 4, sleep / 5 * 4};
	else if (sum <= 2 * HISTORY_NS)
		*h = (struct history){run / 2, sleep / 2};
	else
		*h = run > sleep ? (struct history){HISTORY_NS, 1}
				 : (struct history){1, HISTORY_NS};
}

/* A child has its parent's score but little history, so its own soon tells. */
static inline void interact_fork(struct history *h)
{
	u64 ratio = max((h->run_ns + h->sleep_ns) / FORK_HISTORY_NS, 1ULL);

	h->run_ns /= ratio;
	h->sleep_ns /= ratio;
}

/* CPU time used between two moments, which are kept 10 to 11 s apart. */
struct usage_window {
	u64 used_ns;
	u64 first;
	u64 last;
};

#define WINDOW_NS (10 * SEC_NS)

/* Move the window up to @now, @ran_ns having been used since. sched_pctcpu_update() */
static inline void window_update(struct usage_window *w, u64 now, u64 ran_ns)
{
	u64 start = now - WINDOW_NS;

	if (!time_before(start, w->last)) {
		w->used_ns = 0;
		w->first = start;
	} else if (!time_before(start - SEC_NS, w->first)) {
		u64 share = w->used_ns * 1024 / (w->last - w->first);

		w->used_ns = share * (w->last - start) / 1024;
		w->first = start;
	}
	w->used_ns += ran_ns;
	w->last = now;
}

/* The window's utilisation, in priority levels. */
static inline u64 usage_levels(const struct usage_window *w)
{
	u64 span_ms = max((u64)time_delta(w->last, w->first), SEC_NS) / MSEC;
	u64 level_ms = (span_ms + USAGE_LEVELS - 1) / USAGE_LEVELS;

	return min(w->used_ns / MSEC / level_ms, USAGE_LEVELS - 1ULL);
}

/* sched_priority(). @mark is a RULE_MARK_ value. */
static inline u64 timeshare_priority(u64 score, s64 nice, u64 usage, u64 threshold, u64 mark)
{
	u64 niced = max((s64)score + nice, 0LL);

	if (mark == RULE_MARK_INTERACTIVE)
		niced = min(niced, threshold - 1);
	if (niced < threshold && mark != RULE_MARK_BATCH)
		return PRI_MIN_TIMESHARE + INTERACTIVE_LEVELS * niced / threshold;
	return PRI_MIN_BATCH + 20 + nice + usage;
}

#define MAX_SLICE_DIVISOR 6

/* The slice on a CPU with @load tasks, the running one included. tdq_slice() */
static inline u64 slice_for_load(u64 full_ns, u64 load)
{
	return whole_ticks(full_ns) / (clamp(load, 2ULL, MAX_SLICE_DIVISOR + 1ULL) - 1) *
	       STAT_TICK_NS;
}

/* Whether @pri takes another CPU from @lowpri. sched_shouldpreempt() */
static inline bool should_preempt(u64 pri, u64 lowpri, u64 threshold)
{
	if (pri >= lowpri)
		return false;
	if (lowpri >= PRI_IDLE)
		return true;
	return threshold && (pri <= threshold || (is_interactive(pri) && !is_interactive(lowpri)));
}

/*
 * The classic calendar: a ring of FIFOs, in which a worse priority is filed further ahead of a
 * hand that turns with the clock. Slots count up for ever instead of wrapping.
 */
struct calendar {
	u64 insert; /* idx: priorities count from here */
	u64 drain;  /* ridx: equal to @insert, or one behind until that slot is empty */
};

#define CALENDAR_SLOTS 64

static inline u64 calendar_slot(const struct calendar *c, u64 pri)
{
	u64 ahead = CALENDAR_SLOTS * (pri - PRI_MIN_BATCH) / BATCH_LEVELS;

	return min(c->insert + ahead, c->drain + CALENDAR_SLOTS - 1);
}

/* Follow the tasks that have left. @first is the first slot still in use. */
static inline void calendar_settle(struct calendar *c, u64 first)
{
	if (first > c->drain)
		c->drain = c->insert;
}

/* The hand waits for a slot to drain, which is what keeps a batch task from starving another. */
static inline void calendar_tick(struct calendar *c, u64 first)
{
	calendar_settle(c, first);
	if (c->insert == c->drain)
		c->insert++;
	calendar_settle(c, first);
}

/* Fixed mode has a calendar in real time: a task is due after a delay, and then has a budget. */
#define INTERACTIVE_STEP_NS (500 * USEC)
#define USAGE_STEP_NS	    (2 * MSEC)
#define LEAST_BUDGET_NS	    MSEC

static inline u64 interactive_delay(u64 pri)
{
	return (pri - PRI_KERNEL) * INTERACTIVE_STEP_NS;
}

static inline u64 batch_delay(s64 nice, u64 usage, u64 nice_step_ns)
{
	return (nice + 20) * nice_step_ns + usage * USAGE_STEP_NS;
}

/*
 * An interactive task's next budget, after it has used @used_ns of its last: twice its recent
 * bursts. So one that has turned into a hog soon overruns, where its score would take seconds to
 * tell.
 */
static inline u64 interactive_budget(u64 budget_ns, u64 used_ns)
{
	return clamp(max(2 * used_ns, budget_ns - budget_ns / 8), LEAST_BUDGET_NS, SHORT_TURN_NS);
}

/* The delay after such an overrun. Even a round of @load tasks later, a wakee is due earlier. */
static inline u64 overrun_delay(u64 load, u64 budget_ns)
{
	return interactive_delay(PRI_MIN_BATCH) + min(load, 64ULL) * budget_ns;
}

static inline u64 batch_budget(u64 slice_ns, s64 nice)
{
	return nice > 0 ? max(slice_ns * (20 - nice) / 20, SHORT_TURN_NS) : slice_ns;
}

/* The interactive time that is worth @batch_ns, if batch tasks are to get @batch_pct of a CPU. */
static inline u64 interactive_allowance(u64 batch_ns, u64 batch_pct)
{
	return batch_ns * (100 - batch_pct) / batch_pct;
}
