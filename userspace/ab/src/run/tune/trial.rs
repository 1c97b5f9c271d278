//! One period of the search, and what its guards make of it.
//!
//! A point runs only once, so it cannot collect strikes over several periods as an arm does. A guard
//! that fails at the end of its period has tripped.

use std::time::Duration;

use super::Tuner;
use crate::plan::{Guard, PRIMARY};
use crate::report::words;
use crate::results::{Cause, Period, Record, Settings, Trial};
use crate::run::guards::silence;
use crate::run::rig::Turn;
use crate::run::stop::Stop;
use crate::tune::space;

/// Harm is measured from the worst of this many periods of the baseline, which allows for noise.
const RECENT_BASELINES: usize = 3;

impl Tuner<'_, '_> {
    /// Runs and records a trial. After a trip it is the baseline's turn, whatever was asked for:
    /// the host has to be well again, or the next point would get the blame.
    pub(super) fn try_out(
        &mut self,
        arm: usize,
        changes: Settings,
        left: Option<Duration>,
    ) -> Result<(), Stop> {
        let trials = &self.searched().trials;
        let recovering = trials.last().is_some_and(|last| last.tripped.is_some());
        let (arm, changes) = if recovering {
            (0, Settings::new())
        } else {
            (arm, changes)
        };
        let jitter_ms = fastrand::u64(0..=self.plan.jitter_ms());
        let number = self.searched().periods_done() + 1;
        let change = self.is_tunable(arm).then(|| self.change(arm, &changes));

        let rig = &mut self.experiment.rig;
        rig.guards.begin_recheck(recovering);
        let outcome = rig.period(Turn {
            block: number,
            arm,
            washout: Duration::from_millis(self.plan.washout_ms + jitter_ms),
            change: change.as_ref(),
        });
        let mut trial = Trial {
            arm,
            changes,
            tripped: None,
            period: None,
        };
        let mut fault = None;
        match outcome {
            Ok(period) if period.void.is_some() => return Ok(()),
            Ok(period) => {
                trial.tripped = self.complaint(&trial, &period);
                trial.period = Some(period);
            }
            Err(Stop::Failed(Cause::Guard, why)) => trial.tripped = Some(why),
            // It may have been ejected by hand, so the search does not go on unless it is resumed.
            Err(Stop::Failed(cause, why)) => {
                let summary = format!("{} {}: {why}", self.tune.arms[arm], cause.words());
                trial.tripped = Some(summary.clone());
                fault = Some(Stop::Failed(cause, summary));
            }
            Err(stop) => return Err(stop),
        }
        self.experiment
            .journal
            .append(Record::Trial(Box::new(trial.clone())))?;
        self.experiment
            .console
            .say(self.progress(number, &trial, left));

        let latest = self.searched().trials.iter().rev();
        let unwell = latest.take_while(|trial| !trial.counts());
        let hopeless = unwell.count() >= self.plan.guard_strikes as usize || number == 1;
        let sickness = trial
            .tripped
            .as_ref()
            .filter(|_| hopeless && !trial.counts());
        let sickness = sickness.map(|why| Stop::guard(format!("under the baseline, {why}")));
        fault.or(sickness).map_or(Ok(()), Err)
    }

    fn complaint(&self, trial: &Trial, period: &Period) -> Option<String> {
        let failing = self.experiment.rig.guards.failing(trial.arm);
        let mut harms = self.plan.guards.iter().filter(|_| !trial.is_baseline());
        silence(self.plan, &period.readings)
            .or(failing.map(|guard| format!("'{guard}' failed")))
            .or_else(|| harms.find_map(|guard| self.harm(guard, period)))
    }

    fn baselines(&self, metric: &str) -> impl Iterator<Item = f64> {
        let trials = self.searched().trials.iter().rev();
        let sound = trials.filter(|trial| trial.is_baseline() && trial.counts());
        sound.filter_map(move |trial| trial.reading(metric))
    }

    fn harm(&self, guard: &Guard, period: &Period) -> Option<String> {
        let Guard::Harm { metric, limit_pct } = guard else {
            return None;
        };
        let sign = self.plan.better_of(metric)?.sign();
        let recent = self.baselines(metric).take(RECENT_BASELINES);
        let worst = recent.min_by(|a, b| (sign * a).total_cmp(&(sign * b)))?;
        match period.readings.get(metric) {
            Ok(value) if 100.0 * sign * (worst - value) <= limit_pct * worst.abs() => None,
            Ok(value) => Some(format!(
                "'{guard}' failed: it was {} against {}",
                words::number(value),
                words::number(worst)
            )),
            Err(why) => Some(format!("'{guard}' had no reading: {why}")),
        }
    }

    fn progress(&self, number: u32, trial: &Trial, left: Option<Duration>) -> String {
        let mut parts = vec![format!("period {number}/{}", self.tune.periods)];
        if let Some(value) = trial.reading(PRIMARY) {
            let base = self
                .baselines(PRIMARY)
                .next()
                .filter(|base| *base != 0.0 && !trial.is_baseline());
            let change = base
                .map(|base| format!(" ({})", words::percent(100.0 * (value - base) / base.abs())));
            parts.push(words::number(value) + &change.unwrap_or_default());
        }
        let mut names = Vec::from_iter(
            trial
                .changes
                .iter()
                .map(|(name, value)| format!("{name}={}", space::text(value))),
        );
        if trial.is_baseline() {
            names.push("baseline".into());
        } else if self.tune.arms.len() > 1 {
            let arm = &self.tune.arms[trial.arm];
            names.insert(
                0,
                arm.command()
                    .map_or(arm.to_string(), |words| words[0].clone()),
            );
        }
        parts.push(names.join(" "));
        parts.extend(trial.tripped.iter().map(|why| format!("TRIPPED: {why}")));
        parts.extend(left.map(words::time_left));
        parts.join("  ")
    }
}
