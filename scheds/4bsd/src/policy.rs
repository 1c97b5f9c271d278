//! The settings, counters and task classes of scx_4bsd.

use scx_classics_declare::{Context, Counter, Policy, Setting, TaskClass};

fn estcpu_weight(host: &dyn Context) -> i64 {
    match host.choice("mode") {
        "classic" => 8 * i64::from(host.online_cpus()),
        _ => 8,
    }
}

#[rustfmt::skip]
const SETTINGS: &[Setting] = &[
    Setting::choice("mode", &["classic", "fixed"], "fixed",
        "4BSD as FreeBSD has it (classic), or with a queue per cache, placement by topology and \
         nice that means the same on any machine (fixed)"),
    Setting::duration("slice-us", 7874..=1_000_000, 94_488,
        "How long a task runs before an equal one has its turn, rounded to 1/127 s \
         (kern.sched.quantum, kern.sched.slice)")
        .aliases(&["quantum-us"])
        .worth_tuning(),
    Setting::integer("runq-fuzz", 1..=8, 1,
        "How many of the best waiting tasks a CPU looks at for one that last ran on it \
         (kern.sched.runq_fuzz)")
        .worth_tuning(),
    Setting::switch("forward-wakeup", true,
        "Classic: wake an idle CPU for a task that a busy one woke; without it that takes until \
         the next tick (kern.sched.ipiwakeup.enabled)"),
    Setting::integer("estcpu-weight", 1..=8192, 8,
        "The ticks of recent usage that cost one priority level. More makes nice stronger \
         (FreeBSD's constant INVERSE_ESTCPU_WEIGHT)")
        .computed("8, in classic mode times the number of CPUs", estcpu_weight),
    Setting::integer("nice-weight", 1..=2, 1,
        "The priority levels that one nice level costs (FreeBSD's constant NICE_WEIGHT)"),
    Setting::choice("sleep-boost", &["none", "io", "all"], "io",
        "Which sleepers wake at a kernel priority, ahead of every user task: none, those that \
         waited for I/O or a kernel lock, or all")
        .worth_tuning(),
    Setting::integer("shard-cpus", 1..=512, 8,
        "Fixed: the most CPUs of one cache that share a queue. More is fairer, and contends more \
         for the queue's lock"),
    Setting::duration("pull-margin-ms", 0..=1000, 47,
        "Fixed: how much longer an equal task of another queue must have waited to be pulled; \
         four times this between NUMA nodes")
        .worth_tuning(),
];

#[rustfmt::skip]
const COUNTERS: &[Counter] = &[
    Counter::new("runtime_interactive_ns", "CPU time of interactive tasks"),
    Counter::new("runtime_batch_ns", "CPU time of batch tasks"),
    Counter::new("runtime_niced_ns", "CPU time of niced tasks"),
    Counter::new("balance_pulls", "Tasks that a busy CPU took from a queue that is not its own"),
    Counter::new("forwards_requested",
        "Classic: wake-ups on a busy CPU (kern.sched.ipiwakeup.requested)"),
    Counter::new("forwards_delivered",
        "Classic: those that found an idle CPU (kern.sched.ipiwakeup.delivered)"),
    Counter::new("sleep_boosts", "Sleepers that woke at a kernel priority"),
    Counter::new("promotions", "Waiting tasks that decay moved to a better place in their queue"),
];

/// Read by the build, which generates `declared.h` from it, and by the loader.
pub const POLICY: Policy = Policy {
    settings: SETTINGS,
    counters: COUNTERS,
    classes: &[
        TaskClass::new("interactive", "Tasks whose usage costs under four levels"),
        TaskClass::new("batch", "Tasks whose usage costs four levels or more"),
        TaskClass::new("niced", "Tasks of positive nice, and SCHED_IDLE tasks"),
    ],
    max_wait_ms: 1000,
    ..Policy::new("4bsd", "FreeBSD's 4BSD: the least recent usage runs first")
};
