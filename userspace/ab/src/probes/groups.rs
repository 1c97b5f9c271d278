//! Waits and runs by command or by cgroup.

use std::collections::HashMap;
use std::thread;
use std::time::Instant;

use anyhow::Result;

use super::tally::{Entry, Tally};
use super::{Buckets, Cgroups, Comm, ProbesSkel};
use crate::sys;

const MAX_GROUPS: usize = 16384;

/// What tasks are told apart by.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Grouping {
    Comm,
    Cgroup,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Group {
    Comm(Comm),
    Cgroup(u64),
    /// Those beyond [`MAX_GROUPS`].
    Others,
}

#[derive(Clone, Debug, Default)]
pub struct Usage {
    pub waits: Buckets,
    pub runs: Buckets,
    pub wait_ns: u64,
    pub run_ns: u64,
    /// The part of `wait_ns` that somebody is likely to have noticed; `is_harmed` in BPF decides.
    pub harm_ns: u64,
    /// The part of `wait_ns` that a `cpu.max` caused.
    pub throttled_ns: u64,
}

impl Usage {
    pub fn add(&mut self, other: &Self) {
        self.waits.extend(other.waits.counts());
        self.runs.extend(other.runs.counts());
        self.wait_ns += other.wait_ns;
        self.run_ns += other.run_ns;
        self.harm_ns += other.harm_ns;
        self.throttled_ns += other.throttled_ns;
    }

    /// Orders by harm. Below a millisecond in each second that is noise, and all waiting decides.
    pub fn suffering(&self, seconds: f64) -> (u64, u64) {
        ((self.harm_ns as f64 / seconds / 1e6) as u64, self.wait_ns)
    }

    /// The kinds are those of `enum latency_kind`.
    fn enter(&mut self, entry: &Entry) {
        let counts = [(entry.bucket, entry.count)];
        match entry.kind {
            0 => {
                self.runs.extend(counts);
                self.run_ns += entry.ns;
            }
            kind @ (1 | 2) => {
                self.waits.extend(counts);
                self.wait_ns += entry.ns;
                self.harm_ns += if kind == 2 { entry.ns } else { 0 };
            }
            _ => self.throttled_ns += entry.ns,
        }
    }
}

/// While one of these exists, BPF runs in every wake-up and context switch.
pub struct Groups {
    skeleton: ProbesSkel<'static>,
    tally: Tally,
    by: Grouping,
    pub cgroups: Cgroups,
}

impl Groups {
    pub fn attach(by: Grouping) -> Result<Self> {
        let mut skeleton = super::load(&["latency_", "births_"], |open| {
            let options = super::options(open)?;
            options.by_comm = by == Grouping::Comm;
            options.grouped = true;
            options.own_pid = std::process::id();
            Tally::prepare(open, super::cpu_count()?)
        })?;
        let tally = Tally::new(&mut skeleton)?;
        super::visit_tasks(&skeleton.links.latency_prepare)?;
        let mut groups = Self {
            cgroups: Cgroups::new(),
            skeleton,
            tally,
            by,
        };
        // What was counted while the cgroups were being listed belongs to no interval.
        groups.tally.drain(&mut groups.skeleton, drop)?;
        Ok(groups)
    }

    /// Counts from the last call until `end`, or until a signal that is being caught.
    pub fn count_until(&mut self, end: Instant) -> Result<HashMap<Group, Usage>> {
        let mut groups = HashMap::<Group, Usage>::new();
        loop {
            let left = end.saturating_duration_since(Instant::now());
            let is_last = left <= self.tally.pause();
            thread::sleep(left.min(self.tally.pause()));
            self.tally.drain(&mut self.skeleton, |entry| {
                let group = match self.by {
                    Grouping::Comm => Group::Comm(entry.comm),
                    Grouping::Cgroup => Group::Cgroup(entry.cgroup),
                };
                let fits = groups.len() < MAX_GROUPS || groups.contains_key(&group);
                let group = if fits { group } else { Group::Others };
                groups.entry(group).or_default().enter(&entry);
            })?;
            self.cgroups.refresh(&mut self.skeleton)?;
            if is_last || sys::stop_signal().is_some() {
                return Ok(groups);
            }
        }
    }

    /// The events that have not been counted, since attaching.
    pub fn lost(&self) -> u64 {
        self.tally.lost(&self.skeleton)
    }
}
