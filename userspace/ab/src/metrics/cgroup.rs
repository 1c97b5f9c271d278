//! The CPU use and pressure of the cgroups that `--cgroup` names.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use procfs_core::{CpuPressure, FromRead};

use super::readings::Readings;
use crate::host;
use crate::stats::Better;

/// Each adds two readings to every period's record.
const MAX_CGROUPS: usize = 256;
const CPU: &str = "/cpu";
const PRESSURE: &str = "/pressure";

/// The title and the better direction of a cgroup's metric, if `name` is one.
pub fn describe(name: &str) -> Option<(String, Better)> {
    let title = |suffix, noun| Some(format!("{}'s {noun}", name.strip_suffix(suffix)?));
    let cpu = title(CPU, "CPU").map(|title| (title, Better::Higher));
    cpu.or_else(|| Some((title(PRESSURE, "pressure")?, Better::Lower)))
}

pub fn is_cpu(name: &str) -> bool {
    name.ends_with(CPU)
}

/// The paths below the root cgroup that `pattern` matches.
fn matching(pattern: &str) -> Result<Vec<String>> {
    let below = pattern.strip_prefix(host::CGROUPS).unwrap_or(pattern);
    let paths = host::glob(&format!("{}/{}", host::CGROUPS, below.trim_matches('/')))?;
    let names = paths.iter().filter(|path| host::path(path).is_dir());
    let names = names.filter_map(|path| path.strip_prefix(host::CGROUPS)?.strip_prefix('/'));
    Ok(names
        .filter(|name| !name.is_empty())
        .map(String::from)
        .collect())
}

/// Refuses patterns that match nothing, or too much. Returns the names of their metrics.
pub fn check(patterns: &[String]) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for pattern in patterns {
        let found = matching(pattern).with_context(|| format!("--cgroup {pattern}"))?;
        ensure!(
            !found.is_empty(),
            "--cgroup {pattern} matches no cgroup below {}",
            host::CGROUPS
        );
        names.extend(found);
    }
    ensure!(
        names.len() <= MAX_CGROUPS,
        "--cgroup matches {} cgroups; name at most {MAX_CGROUPS}, or their parents",
        names.len()
    );
    let metrics = names
        .iter()
        .flat_map(|name| [CPU, PRESSURE].map(|suffix| format!("{name}{suffix}")));
    Ok(metrics.collect())
}

/// Microseconds so far, by metric.
pub struct Snapshot {
    at: Instant,
    totals: BTreeMap<String, Result<u64>>,
}

impl Snapshot {
    pub fn take(patterns: &[String]) -> Self {
        let names = patterns
            .iter()
            .flat_map(|pattern| matching(pattern))
            .flatten();
        let totals = names.take(MAX_CGROUPS).flat_map(|name| {
            let used = host::cpu_used_us(name.as_ref());
            let stalled = host::read(host::control_file(name.as_ref(), "cpu.pressure"))
                .and_then(|text| Ok(CpuPressure::from_read(text.as_bytes())?.some.total));
            [
                (format!("{name}{CPU}"), used),
                (format!("{name}{PRESSURE}"), stalled),
            ]
        });
        Self {
            totals: totals.collect(),
            at: Instant::now(),
        }
    }

    /// Adds each total's growth until `end`, in percent of the time that passed.
    pub fn record(self, mut end: Self, readings: &mut Readings) {
        let elapsed_us = (end.at - self.at).as_secs_f64() * 1e6;
        for (name, start) in self.totals {
            let end = end.totals.remove(&name).context("the cgroup was removed");
            let grown = start
                .and_then(|start| end??.checked_sub(start).context("the cgroup was made anew"));
            readings.add(&name, grown.map(|us| 100.0 * us as f64 / elapsed_us));
        }
    }
}
