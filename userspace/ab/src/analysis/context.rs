//! What a reader must know besides the effect: confounders, the cost of switching, lost data.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{Comparison, Fleet};
use crate::metrics::neutral::WAIT_MEAN;
use crate::plan::{self, PRIMARY};
use crate::results::{Method, Outcome, Period, Results, Settings};

#[derive(Debug, Serialize)]
pub struct Switching {
    pub arm: String,
    pub letter: char,
    pub method: Method,
    pub switches: usize,
    pub mean_in_ms: f64,
    pub mean_out_ms: f64,
    /// The longest time that one period spent switching, in and out together.
    pub max_ms: f64,
    /// The mean run-queue wait during the switch and the wash-out, and afterwards.
    pub settling_wait_us: Option<f64>,
    pub settled_wait_us: Option<f64>,
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then_some(sum / count)
}

pub fn switching(fleet: &Fleet) -> Vec<Switching> {
    let of_arm = |(arm, name): (usize, &plan::Arm)| {
        let periods: Vec<&Period> = fleet.runs().flat_map(|run| run.periods_of(arm)).collect();
        let switches = || periods.iter().map(|period| &period.switch);
        Some(Switching {
            arm: name.to_string(),
            letter: plan::letter(arm),
            method: switches().next()?.method,
            switches: periods.len(),
            mean_in_ms: mean(switches().map(|switch| switch.in_ms))?,
            mean_out_ms: mean(switches().map(|switch| switch.out_ms))?,
            max_ms: switches()
                .map(|switch| switch.in_ms + switch.out_ms)
                .fold(0.0, f64::max),
            settling_wait_us: mean(switches().filter_map(|switch| switch.wait_mean_us)),
            settled_wait_us: mean(
                periods
                    .iter()
                    .filter_map(|p| p.readings.get(WAIT_MEAN).ok()),
            ),
        })
    };
    let arms = fleet.plan().arms.iter().enumerate();
    arms.filter_map(of_arm).collect()
}

/// Says each thing once, and in a fleet, on which hosts it holds.
fn gather(fleet: &Fleet, remarks: impl Fn(&Results) -> Vec<String>) -> Vec<String> {
    let mut order = Vec::new();
    let mut hosts_by_remark: BTreeMap<String, BTreeSet<&str>> = BTreeMap::new();
    for host in fleet.hosts() {
        for remark in host.runs.iter().flat_map(|run| remarks(run)) {
            if !hosts_by_remark.contains_key(&remark) {
                order.push(remark.clone());
            }
            hosts_by_remark
                .entry(remark)
                .or_default()
                .insert(&host.description.name);
        }
    }
    let located = order.into_iter().map(|remark| {
        let hosts: Vec<&str> = hosts_by_remark[&remark].iter().copied().collect();
        match hosts.len() {
            all if all == fleet.hosts().len() => remark,
            ..=3 => format!("{}: {remark}", hosts.join(", ")),
            many => format!("{} and {} more hosts: {remark}", hosts[0], many - 1),
        }
    });
    located.collect()
}

pub fn differences(fleet: &Fleet) -> Vec<String> {
    gather(fleet, |run| {
        let mut found = settings_that_differ(run);
        for canary in &run.canaries {
            let letter = plan::letter(canary.arm);
            let findings = canary.check.iter().flatten();
            found.extend(findings.map(|finding| format!("Under {letter}: {finding}")));
            if canary.partial {
                found.push(format!(
                    "{letter} ran only SCHED_EXT tasks; the kernel's scheduler ran the rest."
                ));
            }
        }
        found.extend(confounders_of_unchecked_arms(run));
        found
    })
}

fn settings_that_differ(run: &Results) -> Vec<String> {
    let first = |arm| {
        let period = run
            .periods_of(arm)
            .chain(&run.canaries)
            .find(|period| period.arm == arm)?;
        Some((period.ops.as_ref()?, period.settings.as_ref()?))
    };
    let mut found = Vec::new();
    for arm in 1..run.plan().arms.len() {
        let Some((ops, settings)) = first(arm) else {
            continue;
        };
        // Settings can be compared only with those of the same scheduler.
        let peer = (0..arm).find_map(|peer| Some((peer, first(peer).filter(|p| p.0 == ops)?.1)));
        let Some((peer, theirs)) = peer else { continue };
        let (letter, peer_letter) = (plan::letter(arm), plan::letter(peer));
        for (name, value) in settings {
            if let Some(other) = theirs.get(name).filter(|other| *other != value) {
                found.push(format!(
                    "{name} was {other} under {peer_letter} and {value} under {letter}."
                ));
            }
        }
        let [ours, other] = [arm, peer].map(|arm| &run.plan().arms[arm]);
        if settings == theirs && ours != other && ours.assignments() == other.assignments() {
            found.push(format!(
                "{peer_letter} and {letter} had the very same settings in effect."
            ));
        }
    }
    found
}

/// What `check` would have said of a scheduler that has no such command.
fn confounders_of_unchecked_arms(run: &Results) -> Vec<String> {
    let unchecked = run
        .canaries
        .iter()
        .filter(|period| period.ops.is_some() && period.check.is_none());
    let mut found = Vec::new();
    for (letter, host) in
        unchecked.filter_map(|period| Some((plan::letter(period.arm), run.host()?)))
    {
        if host.cgroups_with_quota > 0 {
            found.push(format!(
                "Under {letter}: the kernel does not enforce cpu.max, which some cgroups set. A \
                 scheduler that ignores quotas looks faster."
            ));
        }
        if host.numa_balancing == Some(true) {
            found.push(format!(
                "Under {letter}: NUMA balancing stops, and page placement outlasts a wash-out."
            ));
        }
        if host.cpufreq_governor.as_deref() == Some("schedutil") {
            found.push(format!(
                "Under {letter}: the scheduler also chooses the CPUs' frequency (schedutil)."
            ));
        }
    }
    found
}

pub fn notes(fleet: &Fleet, comparisons: &[Comparison]) -> Vec<String> {
    let mut notes = gather(fleet, |run| {
        let mut notes = how_it_ended(run);
        for arm in 0..run.plan().arms.len() {
            notes.extend(lost_periods(run, arm));
        }
        notes.extend(what_changed_meanwhile(run));
        notes
    });
    let plan = fleet.plan();
    let favoured = comparisons.iter().filter(|c| c.verdict.is_favourable());
    if let Some(blocks @ ..29) = favoured.map(|c| c.estimate.blocks).min() {
        // A share p of periods is missed with a chance of (1 - p)^blocks.
        let missed = 1.0 - 0.05f64.powf(1.0 / blocks as f64);
        notes.push(format!(
            "{blocks} blocks can miss trouble that strikes fewer than {:.0}% of periods.",
            100.0 * missed
        ));
    }
    for arm in 1..plan.arms.len() {
        let effect = fleet
            .effect(arm, PRIMARY, plan.alpha)
            .filter(|_| !fleet.is_pooled());
        if effect.is_some_and(|effect| effect.sample.is_autocorrelated()) {
            notes.push(format!(
                "The effect of {} varied over time, perhaps with the load. The interval allows for that.",
                plan::letter(arm)
            ));
        }
    }
    if fleet.is_pooled() {
        let hosts = fleet.hosts().iter().map(|host| &host.description);
        let kinds = Vec::from_iter(hosts.map(|host| (&host.kernel, &host.topology)));
        if kinds.iter().any(|kind| *kind != kinds[0]) {
            notes.push(
                "The hosts differ in kernel or hardware; consider a report for each kind.".into(),
            );
        }
        let seeds = BTreeSet::from_iter(fleet.runs().map(|run| run.header.seed));
        if seeds.len() < fleet.runs().count() {
            notes.push("Some hosts share a seed and so switched in step, which makes the interval too narrow.".into());
        }
    }
    notes
}

fn how_it_ended(run: &Results) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(failure) = run.failure(0) {
        notes.push(format!(
            "The baseline {}: {}",
            failure.cause.words(),
            failure.detail
        ));
    }
    match &run.end {
        Some(end) if end.outcome == Outcome::StoppedEarly => {
            notes.push(
                "The run stopped as soon as it had its answer, which tends to overstate an effect."
                    .into(),
            );
        }
        end if !run.is_finished() => notes.push(format!(
            "The run is unfinished, with {} of {} blocks done: {}.",
            run.blocks_done(),
            run.plan().blocks,
            end.as_ref()
                .map_or("it is still going, or was killed", |end| &end.detail)
        )),
        _ => {}
    }
    for trip in &run.trips {
        notes.push(format!("No arm was barred when {}.", trip.detail));
    }
    if run.torn > 0 {
        notes.push(format!(
            "Records cut short by a crash or a full disk, and passed over: {}.",
            run.torn
        ));
    }
    notes
}

fn lost_periods(run: &Results, arm: usize) -> Vec<String> {
    let letter = plan::letter(arm);
    let tally = |whys: Vec<&str>| Some(format!("{} ({})", whys.len(), whys.first()?));
    let periods = run.periods().filter(|p| p.arm == arm);
    let void = tally(periods.filter_map(|p| p.void.as_deref()).collect());
    let void = void.map(|n| format!("Void periods of {letter}: {n}. Their blocks are left out."));
    let readings = run.periods_of(arm).map(|p| p.readings.get(PRIMARY));
    let unread = tally(readings.filter_map(Result::err).collect());
    let unread = unread.map(|n| format!("Periods of {letter} without a reading: {n}."));
    void.into_iter().chain(unread).collect()
}

fn what_changed_meanwhile(run: &Results) -> Option<String> {
    let hosts = run.starts.iter().map(|start| &start.host);
    let mut machines = hosts.map(|host| (&host.name, &host.kernel, &host.topology));
    let first = machines.next()?;
    let note = "The host's name, kernel or topology changed before the run was resumed.";
    machines.any(|later| later != first).then(|| note.into())
}

/// What a run that did not end in order may have left of the host.
pub fn unrestored(fleet: &Fleet) -> Vec<String> {
    gather(fleet, |run| {
        let displaced = run.starts.last().and_then(|start| start.displaced.as_ref());
        let assigns = run
            .plan()
            .arms
            .iter()
            .any(|arm| !arm.assignments().is_empty());
        let cure = "If it was killed, `scx_ab run --resume --out DIR` puts that right.";
        match &run.end {
            Some(end) if !end.restored => {
                vec![format!("The host was NOT restored: {}.", end.detail)]
            }
            Some(_) => Vec::new(),
            None => {
                let stopped = displaced
                    .map(|ops| format!("The run stopped {ops}, which is still stopped. {cure}"));
                let written = assigns.then(|| format!("The run has not ended, so an arm's values in /sys or /proc/sys may still be in effect. {cure}"));
                stopped.into_iter().chain(written).collect()
            }
        }
    })
}

/// What an arm was, when it first ran.
#[derive(Debug, Serialize)]
pub struct InEffect {
    pub arm: String,
    pub letter: char,
    pub ops: Option<String>,
    pub settings: Option<Settings>,
    pub assigned: BTreeMap<String, String>,
}

pub fn in_effect(fleet: &Fleet) -> Vec<InEffect> {
    let of_arm = |(arm, name): (usize, &plan::Arm)| {
        let mut periods = fleet
            .runs()
            .flat_map(|run| run.periods().chain(&run.canaries));
        let period = periods.find(|period| period.arm == arm && period.void.is_none())?;
        Some(InEffect {
            arm: name.to_string(),
            letter: plan::letter(arm),
            ops: period.ops.clone(),
            settings: period.settings.clone(),
            assigned: period.assigned.clone(),
        })
    };
    let arms = fleet.plan().arms.iter().enumerate();
    arms.filter_map(of_arm).collect()
}
