//! The settings, counters, task classes and rule keys of scx_eevdf.

use scx_classics_declare::{Counter, MS, Policy, Preset, RuleKey, Setting, TaskClass, US};

/// The kernel's base slice in microseconds, which grows with the machine up to 8 CPUs.
pub fn base_slice_us(online_cpus: u32) -> i64 {
    700 * i64::from(1 + online_cpus.clamp(1, 8).ilog2())
}

#[rustfmt::skip]
const SETTINGS: &[Setting] = &[
    Setting::duration("slice-us", 100..=100_000, 2800,
        "The slice that a task asks for unless it sets its own. Shorter means sooner, not more")
        .computed("as the kernel: 700 on 1 CPU, 1400 on 2, 2100 on 4, 2800 on 8 or more",
            |host| base_slice_us(host.online_cpus()))
        .worth_tuning(),
    Setting::duration("hold-us", 0..=100_000, 0,
        "How long a task keeps a CPU once it has it, whatever its slice. Shares stay the same"),
    Setting::duration("wake-hold-us", 0..=100_000, 0,
        "A hold for the first CPU time after each sleep, which tasks that never sleep do not get")
        .worth_tuning(),
    Setting::switch("wakeup-preempt", true,
        "Let a waking task preempt the running one")
        .worth_tuning(),
    Setting::switch("run-to-parity", true,
        "Protect a running task from wakees while it is eligible and has slice left")
        .worth_tuning(),
    Setting::switch("preempt-short", true,
        "Let an eligible wakee with a shorter slice preempt at once"),
    Setting::switch("place-lag", true,
        "Keep a task's lag across sleep and migration"),
    Setting::switch("delay-dequeue", true,
        "Let a sleeper's debt melt as the tasks it overtook catch up"),
    Setting::switch("shared-wake", true,
        "A CPU about to idle serves the longest-waiting CPU of its cache at once, cache-hot or not"),
    Setting::switch("short-placement", false,
        "Keep a short wakee on its short waker's CPU while the cache domain is busy (SIS_SHORT)")
        .worth_tuning(),
    Setting::duration("short-us", 1..=10_000, 375,
        "A task is short if it runs for less than this between sleeps"),
    Setting::duration("migration-cost-us", 0..=100_000, 500,
        "A task that ran this recently is cache-hot, and the balancer prefers to leave it")
        .worth_tuning(),
    Setting::integer("imbalance-pct", 100..=1000, 117,
        "How heavy another CPU must be, against this one, for a task to be pulled from it"),
    Setting::duration("balance-ms", 1..=1000, 4,
        "How often a busy CPU compares itself with its cache domain; every eighth time, beyond it"),
    Setting::duration("rotate-ms", 0..=10_000, 25,
        "How often a CPU takes its turn with a task that is one too many to balance; 0 for never"),
];

#[rustfmt::skip]
const COUNTERS: &[Counter] = &[
    Counter::new("holds_honoured", "Wake-ups that waited because the running task had a hold"),
    Counter::new("shared_wake_pulls", "Tasks taken from the longest-waiting CPU of the cache"),
    Counter::new("short_placements", "Short wakees kept on their waker's CPU"),
    Counter::new("balance_pulls", "Tasks that a busy CPU took from a heavier one"),
    Counter::new("fallback_pick", "Picks that stopped promoting at their limit, and may be inexact"),
];

#[rustfmt::skip]
const RULE_KEYS: &[RuleKey] = &[
    RuleKey::duration("slice", 100 * US..=100 * MS, "The slice, unless the task sets its own"),
    RuleKey::duration("hold", 0..=100 * MS, "How long the task keeps a CPU once it has it"),
    RuleKey::integer("latency_nice", -20..=19,
        "Scales the default slice as nice scales weight: lower is sooner. slice overrides it"),
];

const PRESETS: &[Preset] = &[
    Preset {
        name: "server",
        help: "A request runs to its end once it has started",
        settings: &[("wake-hold-us", "30000"), ("short-placement", "on")],
    },
    Preset {
        name: "desktop",
        help: "Wakees run sooner, and everything switches more",
        settings: &[("slice-us", "700"), ("run-to-parity", "off")],
    },
];

/// Read by the build, which generates `declared.h` from it, and by the loader.
pub const POLICY: Policy = Policy {
    settings: SETTINGS,
    counters: COUNTERS,
    classes: &[
        TaskClass::new("normal", "SCHED_NORMAL tasks"),
        TaskClass::new("batch", "SCHED_BATCH tasks"),
        TaskClass::new("idle", "SCHED_IDLE tasks, and those under cpu.idle"),
    ],
    rule_keys: RULE_KEYS,
    presets: PRESETS,
    ..Policy::new("eevdf", "Earliest Eligible Virtual Deadline First")
};
