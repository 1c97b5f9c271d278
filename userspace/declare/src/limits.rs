//! Sizes on which BPF and the loader must agree. `declared.h` carries them into C.

/// The most rules in effect at once.
pub const MAX_RULES: usize = 512;

/// The most of those that set `latency`.
pub const MAX_TARGETS: usize = 64;

/// The most cgroups that rules may match directly. Their descendants do not count.
pub const MAX_RULE_CGROUPS: usize = 16384;

/// The most cgroups with the cpu controller, and autogroups, that are kept account of.
pub const MAX_LEDGERS: usize = 1 << 17;

/// How many levels of cgroups are followed: above a task for its rule, below the root for shares.
pub const MAX_CGROUP_DEPTH: usize = 64;

/// The finest histogram buckets are `1 << HISTOGRAM_UNIT_SHIFT` ns wide.
pub const HISTOGRAM_UNIT_SHIFT: usize = 7;

/// Each doubling of time is split into `1 << HISTOGRAM_STEP_BITS` buckets.
pub const HISTOGRAM_STEP_BITS: usize = 3;

/// Enough buckets to reach 34 s, past the longest watchdog, and one for everything longer.
pub const HISTOGRAM_BUCKETS: usize = 209;
