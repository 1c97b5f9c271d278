//! The conditions that the user wants kept, and how often each arm has broken them in a row.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use crate::job::Job;
use crate::metrics::neutral::{self, Effort, Sensors, Snapshot};
use crate::metrics::readings::Readings;
use crate::plan::{Better, Guard, PRIMARY, Plan};
use crate::report::words;
use crate::results::Results;
use crate::stats::{Effect, Horizon};

const INTERVAL: Duration = Duration::from_secs(1);
const COMMAND_TIMEOUT: Duration = Duration::from_secs(10);

/// An `Err` is a trip, with its explanation.
type Check = Result<(), String>;

/// Failures in a row, by arm, so that a healthy turn of one arm does not excuse another.
struct Strikes {
    counts: Vec<u32>,
    limit: u32,
}

impl Strikes {
    fn new(plan: &Plan) -> Self {
        Self {
            counts: vec![0; plan.arms.len()],
            limit: plan.guard_strikes,
        }
    }

    fn record(&mut self, arm: usize, check: Check) -> Check {
        self.counts[arm] = if check.is_ok() {
            0
        } else {
            self.counts[arm] + 1
        };
        match check {
            Err(why) if self.counts[arm] >= self.limit => Err(why),
            _ => Ok(()),
        }
    }
}

struct Watched {
    guard: Guard,
    strikes: Strikes,
    running: Option<Job<()>>,
}

impl Watched {
    fn record(&mut self, arm: usize, check: Check) -> Check {
        let times = words::count(self.strikes.limit.into(), "time");
        self.strikes
            .record(arm, check)
            .map_err(|why| format!("'{}' failed {times} in a row: {why}", self.guard))
    }

    /// Judges a limit, if `readings` are of the kind that it bounds.
    fn judge(&mut self, arm: usize, readings: &Readings, primary: bool) -> Check {
        let Guard::Limit {
            metric,
            below,
            limit,
        } = &self.guard
        else {
            return Ok(());
        };
        if primary != (metric == PRIMARY) {
            return Ok(());
        }
        let check = match readings.get(metric) {
            Ok(value) if (*below && value < *limit) || (!below && value > *limit) => Ok(()),
            Ok(value) => Err(format!("it was {}", words::number(value))),
            Err(why) => Err(format!("there was no reading, because {why}")),
        };
        self.record(arm, check)
    }
}

pub struct Guards {
    watched: Vec<Watched>,
    unread: Strikes,
    timeout: Duration,
    /// What the limits on neutral metrics take to read, if there are any.
    effort: Option<Effort>,
    last_round: Instant,
    last_snapshot: Option<Snapshot>,
    /// Whether this period has had a round of checks yet.
    checked: bool,
}

fn start(command: &str, timeout: Duration) -> Job<()> {
    Job::shell(command, timeout, |output| output.success().map(drop))
}

impl Guards {
    /// Refuses guards that could never pass, so that no arm is blamed for them.
    pub fn new(plan: &Plan, sensors: &Sensors) -> Result<Self> {
        let timeout = COMMAND_TIMEOUT.min(Duration::from_millis(plan.metric_timeout_ms));
        let mut effort = None;
        for guard in &plan.guards {
            if let Guard::Command(command) = guard {
                start(command, timeout)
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
                    strikes: Strikes::new(plan),
                    running: None,
                })
                .collect(),
            unread: Strikes::new(plan),
            timeout,
            effort,
            last_round: Instant::now(),
            last_snapshot: None,
            checked: false,
        })
    }

    pub fn begin_period(&mut self, sensors: &Sensors) {
        self.abandon();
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
        for watched in &mut self.watched {
            if let Some(result) = watched
                .running
                .as_ref()
                .and_then(|job| job.poll(Duration::ZERO))
            {
                watched.running = None;
                watched.record(arm, result.map_err(|why| format!("{why:#}")))?;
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
                watched.running = Some(start(command, self.timeout));
            }
            watched.judge(arm, &readings, false)?;
        }
        Ok(())
    }

    pub fn is_busy(&self) -> bool {
        self.watched.iter().any(|watched| watched.running.is_some())
    }

    /// Limits on the primary metric, which has one reading a period.
    pub fn judge_primary(&mut self, arm: usize, readings: &Readings) -> Check {
        if readings.get(PRIMARY).is_err() {
            return Ok(());
        }
        self.watched
            .iter_mut()
            .try_for_each(|watched| watched.judge(arm, readings, true))
    }

    /// The guard that is always there: an experiment that cannot see must not go on.
    pub fn judge_silence(
        &mut self,
        plan: &Plan,
        block: u32,
        arm: usize,
        readings: &Readings,
    ) -> Check {
        let check = match readings.get(PRIMARY) {
            Err(why) => Err(format!("the metric gives no reading: {why}")),
            Ok(0.0) if plan.better == Better::Higher && !readings.gauges.contains(PRIMARY) => Err(
                "the counter stands still, so the service has stopped or its exporter is stale"
                    .into(),
            ),
            Ok(_) => Ok(()),
        };
        // Other metrics were tried before the start. For a benchmark, the canary is that trial.
        if block == 0 && plan.metric.is_bench() {
            return check;
        }
        self.unread.record(arm, check)
    }

    /// Whether the blocks so far prove more harm than is allowed.
    pub fn judge_harm(&self, results: &Results, arm: usize) -> Check {
        let plan = results.plan();
        for Watched { guard, .. } in &self.watched {
            let Guard::Harm(limit) = guard else { continue };
            // Tuned to the first blocks, since great harm should end a long plan as soon as a short one.
            let horizon = Horizon::Anytime {
                planned: plan.blocks.min(20),
            };
            let effect =
                Effect::within(&results.pairs(arm, PRIMARY), plan.alpha_per_arm(), horizon);
            if let Some(interval) = effect.and_then(|effect| effect.interval_percent())
                && let least_harm = -plan.better.gain(interval).high
                && least_harm > *limit
            {
                return Err(format!(
                    "'{guard}' failed: it is worse by at least {least_harm:.2}%"
                ));
            }
        }
        Ok(())
    }
}
