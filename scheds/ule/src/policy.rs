//! The settings, counters, task classes and rule keys of scx_ule.

use scx_classics_declare::{Context, Counter, Policy, RuleKey, Setting, TaskClass};

#[rustfmt::skip]
const SETTINGS: &[Setting] = &[
    Setting::choice("mode", &["classic", "fixed"], "fixed",
        "ULE as FreeBSD has it (classic), or with nice that matters, even rotation, marks and a \
         share for batch work (fixed)"),
    Setting::duration("slice-us", 47_244..=1_000_000, 94_488,
        "The slice with at most one task waiting, rounded to 1/127 s. Load shrinks it to a sixth \
         (kern.sched.quantum, kern.sched.slice)")
        .aliases(&["quantum-us"])
        .worth_tuning(),
    Setting::integer("interact", 0..=100, 30,
        "A task is interactive while its score plus its nice level is below this; 0 for nobody \
         (kern.sched.interact)")
        .worth_tuning(),
    Setting::integer("preempt-thresh", 0..=255, 48,
        "Classic: a wakee of this priority or better preempts another CPU's worse task; at 0 not \
         even interactive wakees do (kern.sched.preempt_thresh)"),
    Setting::integer("static-boost", 0..=223, 136,
        "Classic: a wakee is queued at this priority or better, from 88 to 223; 0 for no boost \
         (kern.sched.static_boost)"),
    Setting::duration("affinity-us", 0..=1_000_000, 1000,
        "Classic: how long each level of cache counts as warm after a task has run \
         (kern.sched.affinity)"),
    Setting::switch("balance", true,
        "Classic: now and then move a task from each busy CPU to a less busy one \
         (kern.sched.balance)"),
    Setting::duration("balance-ms", 10..=10_000, 1000,
        "Classic: the mean time between those rounds (kern.sched.balance_interval)")
        .aliases(&["balance-interval-ms"]),
    Setting::switch("steal-idle", true,
        "Classic: let a CPU with nothing to run take another's task (kern.sched.steal_idle)"),
    Setting::integer("steal-thresh", 2..=64, 2,
        "Classic: the fewest tasks that a CPU must have to be stolen from (kern.sched.steal_thresh)"),
    Setting::duration("nice-step-ms", 0..=100, 24,
        "Fixed: how much later a batch task's turn comes for each nice level. More makes nice \
         stronger and waits longer"),
    Setting::duration("pull-margin-ms", 0..=1000, 24,
        "Fixed: how much earlier another CPU's task must be due to be pulled; four times this \
         between caches. Less is fairer and moves more tasks")
        .worth_tuning(),
    Setting::integer("batch-guard-pct", 5..=50, 20,
        "Fixed: the share of a CPU that overdue batch tasks get beside interactive ones")
        .worth_tuning(),
];

fn validate(settings: &dyn Context) -> Result<(), String> {
    match settings.value("static-boost") {
        boost @ 1..88 => Err(format!(
            "--static-boost {boost} is a kernel priority: give 88 to 223, or 0 for no boost"
        )),
        _ => Ok(()),
    }
}

#[rustfmt::skip]
const COUNTERS: &[Counter] = &[
    Counter::new("runtime_interactive_ns", "CPU time of interactive tasks"),
    Counter::new("runtime_batch_ns", "CPU time of batch tasks"),
    Counter::new("runtime_niced_ns", "CPU time of niced tasks"),
    Counter::new("balance_pulls", "Tasks that the balancer moved, or that a busy CPU pulled"),
    Counter::new("batch_turns", "Turns that the batch guard took from interactive tasks"),
    Counter::new("neutral_waits", "Waits for I/O or a kernel lock that did not count as sleep"),
];

#[rustfmt::skip]
const RULE_KEYS: &[RuleKey] = &[
    RuleKey::choice("mark", &["auto", "interactive", "batch"],
        "Fixed: the task's class, whatever its score. Children inherit it from a comm or pid rule")
        .needs("mode", "fixed"),
    RuleKey::switch("boundary",
        "Fixed: programs that the task starts do not inherit an interactive mark")
        .needs("mode", "fixed"),
];

/// Read by the build, which generates `declared.h` from it, and by the loader.
pub const POLICY: Policy = Policy {
    settings: SETTINGS,
    counters: COUNTERS,
    classes: &[
        TaskClass::new("interactive", "Tasks that mostly sleep, or are marked so"),
        TaskClass::new("batch", "Tasks that mostly run, or are marked so"),
        TaskClass::new("niced", "Tasks of positive nice, and SCHED_IDLE tasks"),
    ],
    rule_keys: RULE_KEYS,
    validate: Some(validate),
    ..Policy::new("ule", "FreeBSD's ULE: tasks that mostly sleep run first")
};
