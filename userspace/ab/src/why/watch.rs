//! Records the subjects' waits for a while.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::WhyArgs;
use super::episode::{Episode, Episodes};
use crate::probes::{Account, Kind, MAX_SUBJECTS, Members, Subjects};
use crate::{host, sys};

const FOCUS_EVERY: Duration = Duration::from_secs(1);
/// A timeline must be copied before a busy CPU has overwritten its history.
const PAUSE_WHEN_DRAWING: Duration = Duration::from_millis(25);

#[derive(Default)]
pub struct Record {
    pub seconds: f64,
    pub lost_events: u64,
    pub accounts: [Account; MAX_SUBJECTS],
    pub episodes: [Vec<Episode>; MAX_SUBJECTS],
    pub paths: HashMap<u64, PathBuf>,
    /// For a cgroup that the probes blame for throttling: the one whose limit it really was.
    pub limits: HashMap<u64, PathBuf>,
}

pub fn watch(members: Members, time: Duration, args: &WhyArgs) -> Result<Record> {
    let is_drawing = args.html.is_some() || args.trace.is_some();
    let longest_pause = if is_drawing { PAUSE_WHEN_DRAWING } else { time };
    let mut subjects = Subjects::attach(members)?;
    let began = Instant::now();
    let mut episodes = Episodes::new(is_drawing);
    let mut meters = HashMap::new();
    let mut focus_at = began;
    while let Some(left) = time.checked_sub(began.elapsed())
        && sys::stop_signal().is_none()
    {
        thread::sleep(left.min(subjects.pause()).min(longest_pause));
        let waits = subjects.collect()?;
        episodes.consider(waits, &subjects);
        if focus_at <= Instant::now() {
            // Early on, the tail is known too roughly to be left alone for long.
            focus_at = Instant::now() + began.elapsed().min(FOCUS_EVERY);
            subjects.focus(1.0 - args.quantile)?;
            start_meters(&subjects, &mut meters);
        }
    }
    let seconds = began.elapsed().as_secs_f64();
    let waits = subjects.finish()?;
    episodes.consider(waits, &subjects);
    let tightest = |(id, meters): (u64, Vec<Meter>)| {
        let used = meters
            .into_iter()
            .filter_map(|meter| Some((meter.part_used()?, meter.cgroup)));
        Some((id, used.max_by(|a, b| a.0.total_cmp(&b.0))?.1))
    };
    Ok(Record {
        seconds,
        lost_events: subjects.lost(),
        episodes: episodes.kept,
        paths: subjects.cgroups.all().clone(),
        limits: meters.into_iter().filter_map(tightest).collect(),
        accounts: subjects.accounts,
    })
}

/// Our schedulers do not say which of several nested limits holds a task, so the probes name the
/// nearest. It is the one that is used most fully.
fn start_meters(subjects: &Subjects, meters: &mut HashMap<u64, Vec<Meter>>) {
    if scx_classics_host::SchedExt::read().is_disabled() {
        return;
    }
    let blames = subjects
        .accounts
        .iter()
        .flat_map(|account| account.blames.keys());
    for blame in blames.filter(|blame| blame.kind == Kind::Throttled) {
        let above = subjects
            .cgroups
            .path(blame.cgroup)
            .into_iter()
            .flat_map(Path::ancestors);
        let start = || above.filter_map(Meter::start).collect();
        meters.entry(blame.cgroup).or_insert_with(start);
    }
}

/// How much of its `cpu.max` a cgroup uses.
struct Meter {
    cgroup: PathBuf,
    allowed_cpus: f64,
    used_us: u64,
    since: Instant,
}

impl Meter {
    fn start(cgroup: &Path) -> Option<Self> {
        let limit = host::read(host::control_file(cgroup, "cpu.max")).ok()?;
        let (quota, period) = limit.split_once(' ')?;
        Some(Self {
            cgroup: cgroup.into(),
            allowed_cpus: quota.parse::<f64>().ok()? / period.parse::<f64>().ok()?,
            used_us: host::cpu_used_us(cgroup).ok()?,
            since: Instant::now(),
        })
    }

    fn part_used(&self) -> Option<f64> {
        let used_us = Self::start(&self.cgroup)?.used_us as f64 - self.used_us as f64;
        Some(used_us / self.since.elapsed().as_micros() as f64 / self.allowed_cpus)
    }
}
