//! The settings, counters, task classes and rule keys of scx_fdl.

use scx_classics_declare::{CgroupFigure, Counter, Policy, RuleKey, SEC, Setting, TaskClass, US};

#[rustfmt::skip]
const SETTINGS: &[Setting] = &[
    Setting::duration("slice-us", 200..=100_000, 3000,
        "A task's turn inside its bucket, or among the unconfigured tasks")
        .worth_tuning(),
    Setting::duration("min-slice-us", 50..=1000, 50,
        "The least that a task runs before a deadline cuts it off")
        .worth_tuning(),
    Setting::duration("fair-deadline-us", 1000..=100_000, 5000,
        "The deadline of the unconfigured tasks together, and of a bucket that names none")
        .worth_tuning(),
    Setting::integer("fair-floor-pct", 1..=50, 5,
        "The part of each CPU that guarantees cannot take from tasks without one"),
    Setting::switch("wakeup-preempt", true,
        "Let a waking task preempt one of its own bucket. Deadlines preempt regardless")
        .worth_tuning(),
    Setting::switch("wake-scan", true,
        "With no CPU idle, look for one that has room for a wakee's deadline"),
    Setting::integer("wake-margin", 1024..=8192, 1500,
        "How much room that is, in 1024ths of deadline_wakeup"),
    Setting::duration("control-interval-ms", 1..=100, 10,
        "The period of the bandwidth loop"),
    Setting::integer("max-boost", 1..=100, 10,
        "How many times over the loop may raise a bucket that is short of its guarantee"),
    Setting::duration("balance-ms", 1..=1000, 4,
        "How often a busy CPU compares itself with its cache domain; every eighth time, beyond it")
        .worth_tuning(),
    Setting::duration("rotate-ms", 0..=10_000, 25,
        "How often a CPU takes its turn with a task that is one too many to balance; 0 for never"),
    Setting::integer("buckets-per-cpu", 1..=255, 255,
        "How many buckets can be runnable on one CPU at once. Further ones run as unconfigured")
        .computed("4096 divided by the CPUs, from 16 to 255",
            |host| (4096 / i64::from(host.online_cpus().max(1))).max(16))
        .load_time("its queues are made when the scheduler loads"),
    Setting::switch("user-xattrs", false,
        "Also read user.fdl.* attributes, with which any owner of a cgroup can give it a guarantee"),
];

#[rustfmt::skip]
const COUNTERS: &[Counter] = &[
    Counter::new("deadline_misses", "Times that a bucket overflowed on a CPU"),
    Counter::new("clock_setbacks", "Times that a bucket or the fair container was late, and all deadlines moved"),
    Counter::new("deadline_preemptions", "Arrivals with an earlier deadline than the running task's"),
    Counter::new("deadline_placements", "Wakees sent to another busy CPU for their deadline's sake"),
    Counter::new("balance_pulls", "Tasks that a busy CPU took from a heavier one"),
    Counter::new("fallback_no_lane", "Times that a task ran as unconfigured because of --buckets-per-cpu"),
];

#[rustfmt::skip]
const CGROUP_FIGURES: &[CgroupFigure] = &[
    CgroupFigure::counter("cpu_seconds", "CPU time that the bucket's own tasks have used"),
    CgroupFigure::gauge("used_cpus", "CPUs that they use, averaged over a few periods of the loop"),
    CgroupFigure::gauge("guaranteed_cpus", "CPUs that they are guaranteed, after division within the family"),
    CgroupFigure::gauge("boost", "How many times over the loop has raised the bucket's weight"),
    CgroupFigure::counter("deadline_misses", "Times that the bucket overflowed on a CPU"),
];

/// What a rule or an extended attribute may set. 0 is off.
#[rustfmt::skip]
pub const RULE_KEYS: &[RuleKey] = &[
    RuleKey::duration("deadline_rr", 0..=SEC,
        "The longest that the cgroup stays off a CPU where it has work; 100us or more"),
    RuleKey::duration("deadline_wakeup", 0..=SEC,
        "The same after a wake-up; from 50us to deadline_rr"),
    RuleKey::integer("guaranteed_shares", 0..=1 << 20,
        "Bandwidth, 1024 to a CPU. Below a guaranteed cgroup, a claim on that one's bandwidth. \
         `request` is a pod's CPU request")
        .or_word("request"),
];

/// Refuses deadlines that are too short to keep, or that contradict one another.
pub fn validate_rule(value: &dyn Fn(&str) -> Option<i64>) -> Result<(), String> {
    let [rr, wakeup] = ["deadline_rr", "deadline_wakeup"].map(|key| value(key).unwrap_or(0));
    let complaint = if (1..100 * US).contains(&rr) {
        "deadline_rr is too short to keep: give 100us or more, or 0 for none"
    } else if (1..50 * US).contains(&wakeup) {
        "deadline_wakeup is too short to keep: give 50us or more, or 0 for none"
    } else if wakeup > 0 && rr == 0 {
        "deadline_wakeup needs deadline_rr: set that too, at least as long"
    } else if wakeup > rr {
        "deadline_wakeup is longer than deadline_rr: shorten it, or lengthen deadline_rr"
    } else {
        return Ok(());
    };
    Err(complaint.to_owned())
}

/// Read by the build, which generates `declared.h` from it, and by the loader.
pub const POLICY: Policy = Policy {
    settings: SETTINGS,
    counters: COUNTERS,
    classes: &[
        TaskClass::new("bucket", "Tasks of configured cgroups"),
        TaskClass::new("fair", "Unconfigured tasks"),
        TaskClass::new("idle", "Unconfigured tasks under SCHED_IDLE or cpu.idle"),
    ],
    rule_keys: RULE_KEYS,
    cgroup_rules_only: true,
    cgroup_figures: CGROUP_FIGURES,
    max_wait_ms: 1000,
    validate_rule: Some(validate_rule),
    ..Policy::new(
        "fdl",
        "Fair Deadline: microsecond deadlines and guaranteed bandwidth for cgroups",
    )
};
