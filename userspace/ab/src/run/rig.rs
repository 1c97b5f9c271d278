//! One period: switch, wash out, measure, and switch back. Nothing here writes results.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::assignments;
use super::classics::{self, Change, Tuning};
use super::console::Console;
use super::equipment::Equipment;
use super::guards::Guards;
use super::stop::Stop;
use super::switcher::{self, Switcher};
use super::watch::{Upsets, Watch};
use crate::job::Job;
use crate::metrics::cgroup;
use crate::metrics::edge::Edge;
use crate::metrics::neutral::{Effort, Sensors, WAIT_MEAN};
use crate::metrics::source::Source;
use crate::plan::{self, Arm, Metric, Plan};
use crate::results::{self, Cause, Period};

/// The longest that an arm's first turn lasts.
pub const CANARY: Duration = Duration::from_secs(10);

/// The least time that a guard gets to recover in, which is a few of its checks.
const RECOVERY: Duration = Duration::from_secs(3);

/// What a period is to be.
#[derive(Clone, Copy)]
pub struct Turn<'a> {
    /// 0 makes it a canary.
    pub block: u32,
    pub arm: usize,
    pub washout: Duration,
    /// Leased on top of the arm's own settings.
    pub change: Option<&'a Change>,
}

pub struct Rig<'a> {
    arms: Vec<Arm>,
    metrics: Vec<Metric>,
    cgroups: Vec<String>,
    length: Duration,
    console: &'a Console,
    pub switcher: Switcher,
    sensors: Sensors,
    pub guards: Guards,
    upsets: Upsets,
    /// By arm: the settings last seen in effect.
    pub tunings: Vec<Option<Tuning>>,
}

impl<'a> Rig<'a> {
    pub fn new(plan: &Plan, equipment: Equipment, console: &'a Console, dir: &Path) -> Self {
        Self {
            arms: plan.arms.clone(),
            metrics: plan.metrics(),
            cgroups: plan.cgroups.clone(),
            length: Duration::from_millis(plan.period_ms),
            console,
            switcher: Switcher::new(plan, equipment.programs, dir),
            sensors: equipment.sensors,
            guards: equipment.guards,
            upsets: Upsets::from_now(),
            tunings: vec![None; plan.arms.len()],
        }
    }

    /// Nothing of the experiment's is in place afterwards, unless the result says so.
    pub fn dismantle(mut self) -> Result<()> {
        self.switcher.unload();
        self.switcher.into_clearance()
    }

    /// What the arm's scheduler has in effect with `change`, which lasts only as long as it takes
    /// to ask; or why it refuses that.
    pub fn preview(&mut self, arm: usize, change: &Change) -> Result<Result<Tuning, String>, Stop> {
        self.switcher.enter(arm, Some(&Change::default()))?;
        let answer = Tuning::with(change);
        self.switcher.leave();
        Ok(answer?)
    }

    /// After a search: see [`Switcher::narrow`].
    pub fn narrow(&mut self, arm: usize, change: Change, winner: &Arm) {
        self.switcher.narrow(arm, change, winner);
        self.arms = vec![self.arms[0].clone(), winner.clone()];
        self.guards.begin_recheck(false);
    }

    /// Whether the arm is the kernel's scheduler and nothing more.
    pub fn is_bare(&self, arm: usize) -> bool {
        self.switcher.program(arm).is_none() && self.arms[arm].assignments().is_empty()
    }

    /// Whether a guard that has tripped holds under `arm`, in a turn that is not recorded. If
    /// `patient`, failures do not end the turn, so that the host has time to recover.
    pub fn recheck(
        &mut self,
        guard: usize,
        arm: usize,
        washout: Duration,
        patient: bool,
    ) -> Result<bool, Stop> {
        self.guards.begin_recheck(patient);
        let turn = Turn {
            block: 0,
            arm,
            washout,
            change: None,
        };
        let outcome = if self.guards.is_per_period(guard) {
            self.period(turn).map(drop)
        } else {
            let outcome = self.observe(turn, guard, patient);
            self.guards.abandon();
            self.switcher.unload();
            assignments::undo()?;
            outcome
        };
        match outcome {
            Err(Stop::Failed(Cause::Guard, _)) => Ok(false),
            outcome => outcome.map(|()| self.guards.passes(guard) > 0),
        }
    }

    fn observe(&mut self, turn: Turn, guard: usize, patient: bool) -> Result<(), Stop> {
        let length = RECOVERY.max(turn.washout + self.length.min(CANARY));
        let mut watch = self.enter(turn, &mut Period::default())?;
        let began = Instant::now();
        while began.elapsed() < length && !(patient && watch.guards.passes(guard) >= 2) {
            watch.sleep(Duration::from_millis(200))?;
        }
        watch.finish()
    }

    /// After an error the host runs the kernel's scheduler. A void period is no error.
    pub fn period(&mut self, turn: Turn) -> Result<Period, Stop> {
        let program = self.switcher.program(turn.arm).filter(|_| turn.block == 0);
        let mut period = Period {
            block: turn.block,
            arm: turn.arm,
            time: results::now(),
            check: program.and_then(|program| program.check.clone()),
            ..Period::default()
        };
        let mut outcome = self.measure(turn, &mut period);
        self.guards.abandon();

        // The arm goes, or is given a time to, before any record is written: a disk can hang, and
        // no guard runs meanwhile.
        let leaving = Instant::now();
        let epitaph = if outcome.is_ok() {
            self.switcher.leave()
        } else {
            self.switcher.unload()
        };
        match (assignments::undo(), &outcome) {
            (Ok(undone), Ok(())) if !undone.left_alone.is_empty() => {
                outcome = Err(Stop::Void(format!(
                    "someone changed {}",
                    undone.left_alone[0]
                )));
            }
            (Err(error), Ok(()) | Err(Stop::Void(_))) => outcome = Err(error.into()),
            _ => {}
        }
        period.switch.out_ms = milliseconds(leaving.elapsed());
        match outcome {
            Err(Stop::Failed(cause, mut why)) if cause != Cause::Guard => {
                why.extend(epitaph.map(|epitaph| format!(" ({epitaph})")));
                Err(Stop::Failed(cause, why))
            }
            Err(Stop::Void(why)) => {
                let letter = plan::letter(turn.arm);
                self.console
                    .say(format!("The period of {letter} is void: {why}."));
                period.void = Some(why);
                self.upsets = Upsets::from_now();
                self.sensors.follow_hotplug();
                Ok(period)
            }
            outcome => outcome.map(|()| period),
        }
    }

    fn enter(&mut self, turn: Turn, period: &mut Period) -> Result<Watch<'_>, Stop> {
        Stop::if_signalled()?;
        let began = Instant::now();
        let assigned = assignments::apply(self.arms[turn.arm].assignments());
        period.assigned = assigned.map_err(switcher::not_applied)?;
        let (expected, method) = self.switcher.enter(turn.arm, turn.change)?;
        period.switch.in_ms = milliseconds(began.elapsed());
        period.switch.method = method;
        (period.ops, period.partial) = (expected.ops.clone(), expected.partial);
        self.guards.begin_period(turn.arm, &self.sensors);
        Ok(Watch {
            arm: turn.arm,
            expected,
            loader: self.switcher.loader(),
            upsets: &self.upsets,
            guards: &mut self.guards,
            sensors: &self.sensors,
        })
    }

    fn measure(&mut self, turn: Turn, period: &mut Period) -> Result<(), Stop> {
        let (metrics, cgroups) = (&self.metrics.clone(), &self.cgroups.clone());
        let planned = self.length;
        let is_canary = turn.block == 0;
        let length = if is_canary {
            planned.min(CANARY)
        } else {
            planned
        };
        let before = self.sensors.snapshot(Effort::Files);
        let mut watch = self.enter(turn, period)?;
        let sensors = watch.sensors;
        let in_effect = tuning(&mut watch)?;
        period.settings = in_effect.as_ref().map(Tuning::values);
        let canary = in_effect.iter().filter(|_| is_canary);
        period.defaults = canary.flat_map(Tuning::defaults).collect();
        watch.sleep(turn.washout)?;

        let openings = collect(&mut watch, begin(metrics, Source::needs_opening, planned))?;
        period.time = results::now();
        let start = sensors.snapshot(Effort::Sweep);
        let cgroups_at_start = cgroup::Snapshot::take(cgroups);
        let benches = begin(metrics, Source::is_bench, planned);
        if !metrics[0].source.is_bench() {
            watch.sleep(length)?;
        }
        let benches = collect(&mut watch, benches)?;
        let end = sensors.snapshot(Effort::Sweep);
        let cgroups_at_end = cgroup::Snapshot::take(cgroups);
        // A canary may be too short to hold two of Prometheus's scrapes, and is never analysed.
        let span = if is_canary {
            planned
        } else {
            end.at - start.at
        };
        let closings = begin(metrics, |source| !source.is_bench(), span);
        let closings = collect(&mut watch, closings)?;
        let settings_at_end = tuning(&mut watch)?.map(|tuning| tuning.values());
        watch.finish()?;

        period.seconds = (end.at - start.at).as_secs_f64();
        period.switch.wait_mean_us = sensors.readings(&before, &start).get(WAIT_MEAN).ok();
        period.readings = sensors.readings(&start, &end);
        cgroups_at_start.record(cgroups_at_end, &mut period.readings);
        let closings = benches.into_iter().zip(closings).flat_map(|(a, b)| a.or(b));
        for ((metric, opening), closing) in metrics.iter().zip(openings).zip(closings) {
            let Metric { name, source, .. } = metric;
            source.record(name, opening, closing, &mut period.readings);
        }
        self.tunings[turn.arm] = in_effect;
        self.guards
            .judge_period(turn.arm, &period.readings)
            .map_err(Stop::guard)?;
        match (&period.settings, &settings_at_end) {
            (Some(start), Some(end)) if start != end => {
                Err(Stop::Void("someone changed its settings".into()))
            }
            _ => Ok(()),
        }
    }
}

/// An arm is judged on how it schedules. If it does not answer, its settings are unknown.
fn tuning(watch: &mut Watch) -> Result<Option<Tuning>, Stop> {
    if !watch.expected.ops.as_deref().is_some_and(classics::is_one) {
        return Ok(None);
    }
    let job = Job::start(classics::TIMEOUT, Tuning::read);
    Ok(watch.wait_for(job)?.ok())
}

/// Starts the readings that are `due` all at once, so that they cover the same time.
fn begin(metrics: &[Metric], due: fn(&Source) -> bool, span: Duration) -> Vec<Option<Job<Edge>>> {
    let begin = |metric: &Metric| due(&metric.source).then(|| metric.read(span));
    metrics.iter().map(begin).collect()
}

fn collect(
    watch: &mut Watch,
    jobs: Vec<Option<Job<Edge>>>,
) -> Result<Vec<Option<Result<Edge>>>, Stop> {
    let collect = |job: Option<_>| job.map(|job| watch.wait_for(job)).transpose();
    jobs.into_iter().map(collect).collect()
}

fn milliseconds(time: Duration) -> f64 {
    time.as_micros() as f64 / 1e3
}
