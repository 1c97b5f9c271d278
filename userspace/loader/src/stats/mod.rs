//! Statistics: summed from BPF's per-CPU maps when somebody asks, and never otherwise.

pub mod fields;
pub mod http;
mod ledgers;
pub mod monitor;
mod openmetrics;
pub mod socket;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use libbpf_rs::{MapCore, MapFlags, MapHandle, Object};
use scx_classics_declare::{CgroupFigure, Policy};

use crate::bpf;
use crate::extension::{CgroupStats, Extension};
use crate::histogram::Histogram;
use crate::latency::{self, ByRule, Targets};
use crate::sys::lock;

/// Everything counted over some time.
#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    pub elapsed: Duration,
    /// In the order of `Policy::all_counters`.
    pub counters: Vec<u64>,
    /// For each class, its waits and its runs.
    pub classes: Vec<[Histogram; 2]>,
    /// Times that hotplug made the scheduler attach again.
    pub restarts: u64,
    pub cgroups: BTreeMap<String, CgroupStats>,
    pub ledgers: ledgers::Ledgers,
    pub wakeups: ByRule,
    figures: &'static [CgroupFigure],
}

impl Snapshot {
    fn empty(policy: &Policy) -> Self {
        Self {
            elapsed: Duration::ZERO,
            counters: vec![0; policy.all_counters().len()],
            classes: vec![Default::default(); policy.classes.len()],
            restarts: 0,
            cgroups: BTreeMap::new(),
            ledgers: Default::default(),
            wakeups: ByRule::new(),
            figures: policy.cgroup_figures,
        }
    }

    pub fn since(&self, earlier: &Self) -> Self {
        let counters = self.counters.iter().zip(&earlier.counters);
        let classes = self.classes.iter().zip(&earlier.classes);
        Self {
            elapsed: self.elapsed.saturating_sub(earlier.elapsed),
            counters: counters
                .map(|(now, then)| now.wrapping_sub(*then))
                .collect(),
            classes: classes
                .map(|(now, then)| [0, 1].map(|i| now[i].since(&then[i])))
                .collect(),
            restarts: self.restarts - earlier.restarts,
            cgroups: self.cgroups_since(earlier),
            ledgers: ledgers::since(&self.ledgers, &earlier.ledgers),
            wakeups: latency::since(&self.wakeups, &earlier.wakeups),
            figures: self.figures,
        }
    }

    fn cgroups_since(&self, earlier: &Self) -> BTreeMap<String, CgroupStats> {
        let mut cgroups = self.cgroups.clone();
        for (name, now) in &mut cgroups {
            let counters = || (0..self.figures.len()).filter(|&i| self.figures[i].cumulative);
            // A cgroup that was made anew has started from zero.
            let continues = |then: &&CgroupStats| {
                let mut waits = now.waits.buckets.iter().zip(&then.waits.buckets);
                waits.all(|(now, then)| now >= then)
                    && now.waits.sum_ns >= then.waits.sum_ns
                    && counters().all(|i| now.figures[i] >= then.figures[i])
            };
            if let Some(then) = earlier.cgroups.get(name).filter(continues) {
                counters().for_each(|i| now.figures[i] -= then.figures[i]);
                now.waits = now.waits.since(&then.waits);
            }
        }
        cgroups
    }
}

struct Maps {
    counters: MapHandle,
    histograms: MapHandle,
    ledgers: ledgers::Reader,
}

impl Maps {
    fn add_to(&self, total: &mut Snapshot) -> Result<()> {
        add_cpus(&self.counters, 0, total.counters.iter_mut())?;
        for (key, histogram) in (0..).zip(total.classes.as_flattened_mut()) {
            add_cpus(&self.histograms, key, histogram.words_mut())?;
        }
        Ok(())
    }
}

fn add_cpus<'a>(
    map: &MapHandle,
    key: u32,
    totals: impl Iterator<Item = &'a mut u64>,
) -> Result<()> {
    let mut totals: Vec<_> = totals.collect();
    let values = map.lookup_percpu(&key.to_ne_bytes(), MapFlags::ANY);
    for cpu in values
        .context("cannot read the statistics")?
        .iter()
        .flatten()
    {
        for (total, word) in totals.iter_mut().zip(bpf::words(cpu)) {
            **total = total.wrapping_add(word);
        }
    }
    Ok(())
}

/// Totals since the process started. They carry on across a restart, which makes new maps.
pub struct Collector {
    pub policy: Policy,
    pub targets: Arc<Targets>,
    started: Instant,
    extension: Option<&'static dyn Extension>,
    /// What earlier maps counted, and the current ones.
    state: Mutex<(Snapshot, Option<Maps>)>,
}

impl Collector {
    pub fn new(policy: &Policy) -> Self {
        Self {
            policy: *policy,
            targets: Arc::default(),
            started: Instant::now(),
            extension: None,
            state: Mutex::new((Snapshot::empty(policy), None)),
        }
    }

    /// Also asks `extension` for statistics by cgroup.
    pub fn with(self, extension: Option<&'static dyn Extension>) -> Self {
        Self { extension, ..self }
    }

    /// Reads from `object` from now on.
    pub fn follow(&self, object: &Object) -> Result<()> {
        let maps = Maps {
            counters: bpf::map(object, "counters")?,
            histograms: bpf::map(object, "histograms")?,
            ledgers: ledgers::Reader::new(bpf::map(object, "ledgers")?),
        };
        self.targets.follow(bpf::map(object, "rule_accounts")?)?;
        let (carried, current) = &mut *lock(&self.state);
        if let Some(earlier) = current.replace(maps) {
            earlier.add_to(carried)?;
            carried.restarts += 1;
        }
        Ok(())
    }

    pub fn total(&self) -> Result<Snapshot> {
        let (carried, current) = &mut *lock(&self.state);
        let mut total = carried.clone();
        total.elapsed = self.started.elapsed();
        if let Some(maps) = current {
            maps.add_to(&mut total)?;
            total.ledgers = maps.ledgers.read();
        }
        total.wakeups = self.targets.total()?;
        if let Some(extension) = self.extension {
            total.cgroups = extension.statistics()?;
        }
        Ok(total)
    }
}
