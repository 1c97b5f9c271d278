//! The conditions that the user wants kept, and how often each arm has broken them.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use crate::analysis::proven_harm;
use crate::job::Job;
use crate::metrics::cgroup;
use crate::metrics::neutral::{self, Effort, Sensors, Snapshot};
use crate::metrics::readings::Readings;
use crate::plan::{Better, Guard, PRIMARY, Plan};
use crate::report::words;
use crate::results::Results;

const INTERVAL: Duration = Duration::from_secs(1);
const COMMAND_TIMEOUT: Duration = Duration::from_secs(10);
/// A limit that is judged once a period trips if it fails this often: in one period of so many.
const PERIODS_PER_STRIKE: usize = 3;

/// An `Err` is a failure or a trip, with its explanation.
type Check = Result<(), String>;

/// Why the primary metric shows no sign of life, if it shows none.
pub fn silence(plan: &Plan, readings: &Readings) -> Option<String> {
    let is_counter = plan.better == Better::Higher && !readings.gauges.contains(PRIMARY);
    let still = "the counter stands still, so the service has stopped or its exporter is stale";
    match readings.get(PRIMARY) {
        Err(why) => Some(format!("the metric gives no reading: {why}")),
        Ok(value) => (value == 0.0 && is_counter).then(|| still.into()),
    }
}

/// A failed check.
#[derive(Clone, Copy)]
struct Strike {
    /// The arm before, if the guard has not held since its turn. The baseline is above suspicion.
    inherited_from: Option<usize>,
}

/// Which guard tripped, and whether another arm may have left the host that way.
#[derive(Clone, Copy)]
pub struct Tripped {
    pub guard: usize,
    pub inherited_from: Option<usize>,
}

struct Watched {
    guard: Guard,
    /// The latest checks, by arm, so that a healthy turn of one arm does not excuse another.
    checks: Vec<VecDeque<Option<Strike>>>,
    /// How many times in a row it has held in this period, and whether it has at all.
    passes: u32,
    has_held: bool,
    running: Option<Job<()>>,
}

impl Watched {
    fn is_per_period(&self) -> bool {
        matches!(&self.guard, Guard::Limit { metric, .. } if neutral::find(metric).is_none())
    }

    /// A limit holds only if the reading shows that it does.
    fn judge(&self, readings: &Readings) -> Option<Check> {
        let Guard::Limit {
            metric,
            below,
            limit,
        } = &self.guard
        else {
            return None;
        };
        let holds = |value| {
            if *below {
                value < *limit
            } else {
                value > *limit
            }
        };
        let why = match (readings.get(metric), readings.at_least.get(metric)) {
            (Ok(value), _) if holds(value) => return Some(Ok(())),
            (Ok(value), _) => format!("it was {}", words::number(value)),
            (_, Some(bound)) if !below && bound >= limit => return Some(Ok(())),
            (Err(why), Some(bound)) => format!("it was over {}: {why}", words::number(*bound)),
            (Err(why), None) => format!("there was no reading, because {why}"),
        };
        Some(Err(why))
    }
}

pub struct Guards {
    watched: Vec<Watched>,
    strikes: usize,
    /// By arm: the periods in a row without a sign of life from the primary metric.
    silences: Vec<usize>,
    /// The arms of this period and of the one before.
    arms: [usize; 2],
    /// Whether failures are only noted.
    patient: bool,
    pub tripped: Option<Tripped>,
    timeout: Duration,
    /// What the limits on neutral metrics take to read, if there are any.
    effort: Option<Effort>,
    last_round: Instant,
    last_snapshot: Option<Snapshot>,
    /// Whether this period has had a round of checks yet.
    checked: bool,
}

impl Guards {
    /// Refuses guards that could never pass, so that no arm is blamed for them.
    pub fn new(plan: &Plan, sensors: &Sensors) -> Result<Self> {
        let timeout = COMMAND_TIMEOUT.min(Duration::from_millis(plan.metric_timeout_ms));
        let mut effort = None;
        let of_cgroups = cgroup::check(&plan.cgroups)?;
        for guard in &plan.guards {
            if let Some(metric) = guard
                .metric()
                .filter(|name| cgroup::describe(name).is_some())
            {
                ensure!(
                    of_cgroups.iter().any(|name| name == metric),
                    "the guard '{guard}' names a cgroup that no --cgroup matches"
                );
            }
            if let Guard::Command(command) = guard {
                Job::condition(command, timeout)
                    .wait()
                    .with_context(|| format!("the guard '{guard}' fails already"))?;
            } else if let Guard::Limit { metric, .. } = guard
                && let Some(metric) = neutral::find(metric)
            {
                let first = sensors.snapshot(metric.effort);
                std::thread::sleep(Duration::from_millis(100));
                if let Err(why) = metric.between(&first, &sensors.snapshot(metric.effort)) {
                    bail!("the guard '{guard}' cannot be checked on this host: {why:#}");
                }
                effort = effort.max(Some(metric.effort));
            }
        }
        let watched = plan.guards.iter().cloned();
        Ok(Self {
            watched: watched
                .map(|guard| Watched {
                    guard,
                    checks: vec![VecDeque::new(); plan.arms.len()],
                    passes: 0,
                    has_held: false,
                    running: None,
                })
                .collect(),
            strikes: plan.guard_strikes as usize,
            silences: vec![0; plan.arms.len()],
            arms: [0; 2],
            patient: false,
            tripped: None,
            timeout,
            effort,
            last_round: Instant::now(),
            last_snapshot: None,
            checked: false,
        })
    }

    /// Trips once the guard has its strikes: in a row, or for a limit that is judged once a
    /// period, within a few periods.
    fn record(&mut self, guard: usize, arm: usize, check: Check) -> Check {
        let (watched, limit) = (&mut self.watched[guard], self.strikes);
        watched.passes = if check.is_ok() { watched.passes + 1 } else { 0 };
        watched.has_held |= check.is_ok();
        let before = Some(self.arms[1]).filter(|before| ![0, arm].contains(before));
        let strike = Strike {
            inherited_from: before.filter(|_| !watched.has_held),
        };
        let memory = match watched.is_per_period() {
            true => limit * PERIODS_PER_STRIKE,
            false => limit,
        };
        let checks = &mut watched.checks[arm];
        checks.push_front(check.is_err().then_some(strike));
        checks.truncate(memory);
        let Err(why) = check else { return Ok(()) };
        let strikes = checks.iter().flatten();
        if self.patient || strikes.clone().count() < limit {
            return Ok(());
        }
        let alike = strikes
            .clone()
            .all(|s| s.inherited_from == strike.inherited_from);
        self.tripped = Some(Tripped {
            guard,
            inherited_from: strike.inherited_from.filter(|_| alike),
        });
        let within = if checks.iter().take(limit).all(Option::is_some) {
            "a row".into()
        } else {
            words::count(checks.len() as u64, "period")
        };
        let times = words::count(limit as u64, "time");
        Err(format!(
            "'{}' failed {times} in {within}: {why}",
            watched.guard
        ))
    }

    pub fn is_per_period(&self, guard: usize) -> bool {
        self.watched[guard].is_per_period()
    }

    /// How many times in a row the guard has held in this period.
    pub fn passes(&self, guard: usize) -> u32 {
        self.watched[guard].passes
    }

    /// A guard whose latest check under `arm` failed.
    pub fn failing(&self, arm: usize) -> Option<&Guard> {
        let failed = |watched: &&Watched| watched.checks[arm].front().is_some_and(Option::is_some);
        Some(&self.watched.iter().find(failed)?.guard)
    }

    /// Forgets all strikes. `patient` holds until the next call.
    pub fn begin_recheck(&mut self, patient: bool) {
        self.patient = patient;
        let checks = self
            .watched
            .iter_mut()
            .flat_map(|watched| &mut watched.checks);
        checks.for_each(VecDeque::clear);
    }

    pub fn begin_period(&mut self, arm: usize, sensors: &Sensors) {
        self.abandon();
        (self.arms, self.tripped) = ([arm, self.arms[0]], None);
        for watched in &mut self.watched {
            (watched.passes, watched.has_held) = (0, false);
        }
        self.last_round = Instant::now();
        self.last_snapshot = self.effort.map(|effort| sensors.snapshot(effort));
        self.checked = false;
    }

    /// Kills any command that is still running.
    pub fn abandon(&mut self) {
        self.watched
            .iter_mut()
            .for_each(|watched| watched.running = None);
    }

    /// Collects finished commands, and starts a round of checks if one is due. While a period is
    /// `ending`, none is due unless the period was too short to have had one.
    pub fn poll(&mut self, arm: usize, sensors: &Sensors, ending: bool) -> Check {
        for guard in 0..self.watched.len() {
            let watched = &mut self.watched[guard];
            if let Some(result) = watched
                .running
                .as_ref()
                .and_then(|job| job.poll(Duration::ZERO))
            {
                watched.running = None;
                self.record(guard, arm, result.map_err(|why| format!("{why:#}")))?;
            }
        }
        let due = if ending {
            !self.checked
        } else {
            self.last_round.elapsed() >= INTERVAL
        };
        if !due {
            return Ok(());
        }
        (self.last_round, self.checked) = (Instant::now(), true);
        let snapshot = self.effort.map(|effort| sensors.snapshot(effort));
        let window = self.last_snapshot.as_ref().zip(snapshot.as_ref());
        let readings = window
            .map(|(start, end)| sensors.readings(start, end))
            .unwrap_or_default();
        self.last_snapshot = snapshot;
        for watched in &mut self.watched {
            if let (Guard::Command(command), None) = (&watched.guard, &watched.running) {
                watched.running = Some(Job::condition(command, self.timeout));
            }
        }
        self.judge_limits(arm, &readings, false)
    }

    fn judge_limits(&mut self, arm: usize, readings: &Readings, per_period: bool) -> Check {
        (0..self.watched.len()).try_for_each(|guard| {
            let watched = &self.watched[guard];
            let check = watched
                .judge(readings)
                .filter(|_| watched.is_per_period() == per_period);
            check.map_or(Ok(()), |check| self.record(guard, arm, check))
        })
    }

    pub fn is_busy(&self) -> bool {
        self.watched.iter().any(|watched| watched.running.is_some())
    }

    /// Limits on the metrics that have one reading a period.
    pub fn judge_period(&mut self, arm: usize, readings: &Readings) -> Check {
        self.judge_limits(arm, readings, true)
    }

    /// The guard that is always there: an experiment that cannot see must not go on.
    pub fn judge_silence(
        &mut self,
        plan: &Plan,
        block: u32,
        arm: usize,
        readings: &Readings,
    ) -> Check {
        let check = silence(plan, readings).map_or(Ok(()), Err);
        // Other metrics were tried before the start. For a benchmark, the canary is that trial.
        if block == 0 && plan.metric.is_bench() {
            return check;
        }
        let silences = &mut self.silences[arm];
        *silences = if check.is_ok() { 0 } else { *silences + 1 };
        if *silences < self.strikes {
            Ok(())
        } else {
            check
        }
    }

    /// Whether the blocks so far prove more harm than is allowed.
    pub fn judge_harm(&self, results: &Results, arm: usize) -> Check {
        for Watched { guard, .. } in &self.watched {
            if let Guard::Harm { metric, limit_pct } = guard
                && let Some(better) = results.plan().better_of(metric)
                && let Some(proof) = proven_harm(results, arm, metric, better, *limit_pct)
            {
                return Err(format!("'{guard}' failed: {proof}"));
            }
        }
        Ok(())
    }
}
