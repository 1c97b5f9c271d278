//! The settings, counters, task classes and rule keys of scx_muqss.

use scx_classics_declare::{Counter, Policy, RuleKey, Setting, TaskClass};

/// The slice in microseconds for an `rr_interval`, whose unit is 2^20 ns.
pub const fn slice_us(rr_interval: i64) -> i64 {
    (rr_interval << 20) / 1000
}

const SHARING_LEVELS: &[&str] = &["none", "smt", "llc8", "llc", "mc", "smp", "all"];

#[rustfmt::skip]
const SETTINGS: &[Setting] = &[
    Setting::integer("rr-interval", 1..=1000, 6,
        "The slice in the original's unit of 1.049 ms. No effect while --slice-us is set"),
    Setting::duration("slice-us", 500..=slice_us(1000), slice_us(6),
        "How long a task runs before it gets a new deadline. Deadlines scale with it")
        .computed("--rr-interval times 1048.576", |host| slice_us(host.value("rr-interval")))
        .worth_tuning(),
    Setting::switch("interactive", true,
        "Run the earliest deadline of any nearby queue. Off takes only from longer queues, so \
         that tasks move less")
        .worth_tuning(),
    Setting::choice("rqshare", SHARING_LEVELS, "llc8",
        "Which CPUs share a queue: none, a core (smt), up to 8 of a cache (llc8), a cache (llc), \
         a package (mc), a node (smp) or all")
        .worth_tuning(),
    Setting::integer("iso-cpu-pct", 0..=100, 70,
        "The percentage of a CPU, averaged over 5 s, beyond which its ISO tasks run as normal ones")
        .aliases(&["iso-cpu"]),
    Setting::switch("unprivileged-iso", false,
        "Honour `scx_muqss iso` for every user, not only for root"),
    Setting::integer("yield-type", 0..=2, 2,
        "What sched_yield does: nothing (0), give way to an earlier deadline (1), or give up the \
         slice and the deadline (2)"),
    Setting::switch("top-up", true,
        "A task that sleeps renews the part of its slice that it has used, so that no short burst \
         is cut off. The original renews only a whole slice"),
    Setting::switch("smt-nice", false,
        "Idle a hardware thread rather than let a lesser task slow down the one on its sibling"),
];

#[rustfmt::skip]
const COUNTERS: &[Counter] = &[
    Counter::new("ran_iso_ns", "CPU time used in the ISO class"),
    Counter::new("ran_normal_ns", "CPU time used by normal tasks and demoted ISO tasks"),
    Counter::new("ran_batch_ns", "CPU time used by SCHED_BATCH tasks"),
    Counter::new("ran_idle_ns", "CPU time used by SCHED_IDLE tasks"),
    Counter::new("iso_demotions", "Times that a CPU passed --iso-cpu-pct and demoted its ISO tasks"),
    Counter::new("iso_refusals", "Times that a task asked for ISO without being allowed it"),
    Counter::new("idle_promotions", "Times that a SCHED_IDLE task was promoted, lest it hold others up"),
    Counter::new("remote_picks", "Picks from another queue than the CPU's own"),
    Counter::new("smt_refusals", "Times that SMT nice left a CPU idle beside a runnable task"),
    Counter::new("fallback_lookup", "Look-ups that stopped at their limit, and may be inexact"),
];

#[rustfmt::skip]
const RULE_KEYS: &[RuleKey] = &[
    RuleKey::choice("iso", &["off", "on", "allow"],
        "Whether the task is in the ISO class: never, always, or if it asks with `scx_muqss iso`"),
];

/// Read by the build, which generates `declared.h` from it, and by the loader.
pub const POLICY: Policy = Policy {
    settings: SETTINGS,
    counters: COUNTERS,
    classes: &[
        TaskClass::new("iso", "ISO tasks within --iso-cpu-pct"),
        TaskClass::new(
            "normal",
            "SCHED_NORMAL tasks, and ISO tasks beyond --iso-cpu-pct",
        ),
        TaskClass::new("batch", "SCHED_BATCH tasks"),
        TaskClass::new("idle", "SCHED_IDLE tasks"),
    ],
    rule_keys: RULE_KEYS,
    max_wait_ms: 1000,
    ..Policy::new(
        "muqss",
        "MuQSS: earliest virtual deadline first, on multiple queues",
    )
};
