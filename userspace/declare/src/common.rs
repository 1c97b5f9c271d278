//! The settings, rule keys and counters of the mechanism in `include/`, which every policy has.

use crate::{Counter, MS, Policy, RuleKey, Setting, US};

/// The common settings, with the defaults that `policy` chose for them.
pub fn settings(policy: &Policy) -> Vec<Setting> {
    vec![
        Setting::duration(
            "max-wait-ms",
            100..=15_000,
            policy.max_wait_ms,
            "A task that has waited this long for a CPU runs next, whatever its priority",
        ),
        Setting::choice(
            "cgroup-mode",
            &["off", "smp", "concur"],
            "smp",
            "How cpu.weight and cpu.idle count: not at all, once per cgroup (smp), or once per CPU \
             that the cgroup could keep busy (concur)",
        )
        .computed("the running kernel's default", |host| {
            1 + i64::from(host.kernel_has_symbol("calc_concur_shares"))
        }),
        Setting::switch(
            "histograms",
            false,
            "Record run-queue waits and run lengths by task class, at a small cost per switch",
        ),
        Setting::switch(
            "slice-timer",
            true,
            "End slices on time with a timer; without it they round up to the next tick",
        )
        .computed("on, unless the kernel was booted with threadirqs", |host| {
            i64::from(!host.threads_interrupts())
        }),
        Setting::switch(
            "handoff",
            true,
            "Let a wakee skip the queues if its CPU is idle or about to be, and stay with a waker that it serves",
        ),
        Setting::duration(
            "batching-us",
            0..=10_000,
            3000,
            "How long a task that passes messages runs before another of its cgroup that is being fed \
             may preempt it. Up to four times as long on a crowded CPU",
        )
        .worth_tuning(),
        Setting::switch(
            "freq-hints",
            true,
            "Tell schedutil each CPU's utilisation; without it CPUs are asked for full speed",
        ),
    ]
}

/// What a rule may set under every policy.
pub const RULE_KEYS: &[RuleKey] = &[RuleKey::duration(
    "latency",
    50 * US..=100 * MS,
    "While the tasks use no more than their share, they get a CPU within this time of waking",
)];

/// The common counters. The dashboard and the alert rules group them by prefix.
#[rustfmt::skip]
pub const COUNTERS: &[Counter] = &[
    Counter::new("switches_blocked", "Switches because the task slept or exited"),
    Counter::new("switches_expired", "Switches because the task's slice ended"),
    Counter::new("switches_preempted", "Switches because another task preempted it"),
    Counter::new("switches_yielded", "Switches because the task yielded"),
    Counter::new("switches_displaced", "Switches because a higher scheduling class took the CPU"),
    Counter::new("migrations_smt", "Moves between threads of one core"),
    Counter::new("migrations_llc", "Moves between cores that share the last-level cache"),
    Counter::new("migrations_node", "Moves between caches of one NUMA node"),
    Counter::new("migrations_remote", "Moves between NUMA nodes"),
    Counter::new("steals", "Tasks that a CPU took from another's queue"),
    Counter::new("preemptions", "Wake-ups that preempted the running task"),
    Counter::new("batched_wakeups", "Wake-ups whose preemption --batching-us put off"),
    Counter::new("handoffs", "Wakees that skipped the queues because the running task was about to sleep"),
    Counter::new("rescues", "Tasks that the starvation guard ran out of turn"),
    Counter::new("best_effort_rescues", "Rescues of tasks that are niced, SCHED_BATCH, SCHED_IDLE or under cpu.idle"),
    Counter::new("timer_kicks", "Slices that the timer ended between ticks"),
    Counter::new("throttles", "Times that a task was held because cpu.max was used up"),
    Counter::new("share_holds", "Times that a task was held because its cgroup was ahead of its share"),
    Counter::new("share_moves", "Tasks moved to a CPU where their cgroup could have its share"),
    Counter::new("exit_hook_requests", "Seconds in which a task out of quota stayed in system calls, so that their exits were hooked"),
    Counter::new("freq_hint_busy_us", "Time weighted by the frequency hint: its rate per CPU is the mean hint"),
    Counter::new("fallback_no_group", "Times that an autogroup or a cgroup's own tasks had no ledger, because the table was full"),
    Counter::new("fallback_no_seat", "Times that a CPU had tasks of too many cgroups to hold one more to its share"),
    Counter::new("fallback_no_state", "Times that a task or CPU was handled without its state"),
    Counter::new("fallback_affinity", "Tasks redirected from a CPU that they may not use"),
    Counter::new("fallback_handoff", "Hand-offs after which the CPU had other tasks after all, and chose again"),
    Counter::new("fallback_timer", "Times that the slice timer could not be armed"),
];
