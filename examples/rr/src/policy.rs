//! The settings and counters of scx_rr.

use scx_classics_declare::{Counter, Policy, Setting};

/// Read by the build, which generates `declared.h` from it, and by the loader.
pub const POLICY: Policy = Policy {
    settings: &[Setting::duration(
        "slice-us",
        100..=100_000,
        5000,
        "The length of a turn",
    )],
    counters: &[Counter::new("turns", "Turns that tasks have begun")],
    ..Policy::new("rr", "Round robin: equal turns, in the order of arrival")
};
