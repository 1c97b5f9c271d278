//! Runs scenarios on real kernels in QEMU. docs/testing.md tells how to write one.
//!
//! One executable plays both parts. On the host it plans boots, builds their file systems and
//! collects verdicts. Copied into a guest, it runs the scenarios that the host chose.

mod guest;
mod host;
mod machine;
mod protocol;
mod scenario;

use std::process::ExitCode;

pub use guest::{Compared, Figure, Guest, Output, Scheduler, enable_seq};
pub use host::{Link, cache_folder, variable};
pub use machine::Machine;
pub use scenario::{ALL_KERNELS, Scenario, Tier};

/// All that a file of scenarios usually needs.
pub mod prelude {
    pub use std::time::Duration;

    pub use anyhow::{Context, Result, bail, ensure};
    pub use scx_bench::*;

    pub use crate::{ALL_KERNELS, Guest, Link, Machine, Scenario, Scheduler, variable};
}

/// Runs the scenarios of these areas, each named `AREA::NAME`, as a test executable does.
pub fn main(areas: impl IntoIterator<Item = (&'static str, Vec<Scenario>)>) -> ExitCode {
    let in_area = |(area, scenarios): (&'static str, Vec<Scenario>)| {
        scenarios.into_iter().map(move |one| one.in_area(area))
    };
    let scenarios = Vec::from_iter(areas.into_iter().flat_map(in_area));
    let outcome = match std::env::args().nth(1).as_deref() {
        Some(protocol::GUEST_FLAG) => guest::run(&scenarios),
        _ => host::run(scenarios),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
