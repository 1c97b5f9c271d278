//! The canaries and blocks of a plan, and who is to blame when a period goes wrong.

use std::time::{Duration, Instant};

use super::console::Console;
use super::forecast;
use super::guards::Tripped;
use super::rig::{Rig, Turn};
use super::stop::Stop;
use crate::analysis::{Assessment, Fleet, early_warnings};
use crate::plan::{self, PRIMARY, Plan};
use crate::report::words;
use crate::results::{self, Cause, Failure, Journal, Outcome, Period, Record, Trip};
use crate::stats::fewest_blocks;

pub struct Experiment<'a> {
    pub rig: Rig<'a>,
    pub journal: &'a mut Journal,
    pub console: &'a Console,
}

impl Experiment<'_> {
    pub fn conduct(&mut self) -> Result<Outcome, Stop> {
        let plan = self.journal.results.plan().clone();
        self.canaries(&plan)?;
        self.blocks(&plan)
    }

    /// Tries each arm briefly, from its own command line, before any gets a full turn.
    fn canaries(&mut self, plan: &Plan) -> Result<(), Stop> {
        let arms = self.journal.results.surviving_arms();
        for &arm in &arms {
            let (letter, name) = (plan::letter(arm), &plan.arms[arm]);
            self.console.say(format!("canary: {letter} ({name})"));
            while self.period(0, arm, Duration::ZERO)?.void.is_some() {}
        }
        // An A/A calibration is to show the noise that reloading adds, too.
        let calibration = arms.iter().all(|&arm| plan.arms[arm] == plan.arms[0]);
        let leases =
            !plan.reload && !calibration && self.rig.switcher.try_leases(&arms, &self.rig.tunings);
        if leases {
            self.console.say(
                "The arms differ only in live settings, so they switch without a reload.".into(),
            );
        }
        let fewest = fewest_blocks(plan.alpha_per_arm());
        if (plan.blocks as usize) < fewest {
            self.console
                .say(format!("Warning: a verdict takes {fewest} blocks or more."));
        }
        let left = forecast::after_canaries(&self.journal.results, leases);
        self.console.say(format!(
            "The blocks will take about {}.",
            words::duration(left)
        ));
        Ok(())
    }

    fn blocks(&mut self, plan: &Plan) -> Result<Outcome, Stop> {
        let (done, arms) = (
            self.journal.results.blocks_done(),
            self.journal.results.surviving_arms(),
        );
        let began = Instant::now();
        let schedule = plan.schedule(self.journal.results.header.seed.into());
        let mut warned = Vec::new();
        for (block, nth) in schedule.skip(done as usize).zip(1..) {
            for doubt in early_warnings(&self.journal.results) {
                if !warned.contains(&doubt.kind) {
                    warned.push(doubt.kind);
                    self.console.say(format!("Warning: {}", doubt.detail));
                }
            }
            for &arm in block.order.iter().filter(|arm| arms.contains(arm)) {
                self.period(block.number, arm, block.washout)?;
            }
            let fleet = Fleet::of_one(&self.journal.results);
            let assessments: Vec<_> = arms[1..]
                .iter()
                .map(|&arm| (arm, Assessment::new(&fleet, arm)))
                .collect();
            let left = began.elapsed() / nth * (plan.blocks - block.number);
            self.console
                .say(progress(plan, block.number, &assessments, left));
            for &arm in &arms[1..] {
                if let Err(why) = self.rig.guards.judge_harm(&self.journal.results, arm) {
                    self.rig.switcher.unload();
                    return Err(self.blame(block.number, arm, Stop::guard(why)));
                }
            }
            let decided = assessments
                .iter()
                .all(|(_, assessment)| assessment.verdict.is_final());
            if plan.stop_early && decided && block.number < plan.blocks {
                return Ok(Outcome::StoppedEarly);
            }
        }
        Ok(Outcome::Completed)
    }

    fn period(&mut self, block: u32, arm: usize, washout: Duration) -> Result<Period, Stop> {
        let turn = Turn {
            block,
            arm,
            washout,
            change: None,
        };
        let period = self.rig.period(turn);
        let period = period.map_err(|stop| match (stop, self.rig.guards.tripped) {
            (Stop::Failed(Cause::Guard, why), Some(tripped)) => {
                self.inquire(block, arm, tripped, why)
            }
            (stop, _) => self.blame(block, arm, stop),
        })?;
        self.journal.append(Record::Period(period.clone()))?;

        if period.void.is_none() {
            if let Err(why) = period.readings.get(PRIMARY) {
                self.console
                    .say(format!("No reading under {}: {why}.", plan::letter(arm)));
            }
            let results = &self.journal.results;
            let heard = self
                .rig
                .guards
                .judge_silence(results.plan(), block, arm, &period.readings);
            if let Err(why) = heard {
                // A block that is cut short runs afresh, which must not wipe out this arm's loss.
                let before = results.periods().filter(|p| p.block < block).last();
                if block > results.blocks_done()
                    && before.is_some_and(|p| p.readings.get(PRIMARY).is_ok())
                {
                    self.suspect(block, arm, format!("under {} {why}", plan::letter(arm)))?;
                }
                return Err(Stop::Blind(why));
            }
        }
        Ok(period)
    }

    /// Bars the arm under which a guard tripped, unless the fault proves to lie elsewhere.
    fn inquire(&mut self, block: u32, arm: usize, tripped: Tripped, why: String) -> Stop {
        // An inquiry that is cut short clears nobody.
        let alibi = match self.alibi(arm, tripped) {
            Ok(Some(alibi)) => alibi,
            Ok(None) | Err(_) => return self.blame(block, arm, Stop::guard(why)),
        };
        let suspect = tripped.inherited_from.unwrap_or(arm);
        let detail = format!(
            "a guard tripped under {} ({why}), but {alibi}; it last held under {}",
            plan::letter(arm),
            plan::letter(suspect)
        );
        let recorded = self.suspect(block, suspect, detail.clone());
        recorded.map_or_else(Stop::from, |()| {
            Stop::guard(format!("{detail}. No arm is barred"))
        })
    }

    /// Records a trip that bars nobody, and counts as a reading that `arm` lost.
    fn suspect(&mut self, block: u32, arm: usize, detail: String) -> anyhow::Result<()> {
        self.journal.append(Record::Trip(Trip {
            time: results::now(),
            block,
            arm,
            detail,
        }))
    }

    fn alibi(&mut self, arm: usize, tripped: Tripped) -> Result<Option<&'static str>, Stop> {
        let (guard, inherited) = (tripped.guard, tripped.inherited_from.is_some());
        if arm == 0 && !inherited {
            return Ok(None);
        }
        self.console.say(format!(
            "A guard tripped under {}; checking it under A.",
            plan::letter(arm)
        ));
        let washout = Duration::from_millis(self.journal.results.plan().washout_ms);
        if !self.rig.recheck(guard, 0, washout, true)? {
            return Ok(Some("it goes on failing under the baseline"));
        }
        // The host may have recovered for the time that has passed, and not for the change of arm.
        let cleared = inherited && (arm == 0 || self.rig.recheck(guard, arm, washout, false)?);
        Ok(cleared.then_some("it held under that arm once the host had recovered"))
    }

    /// Records a failure against its arm, which bars the arm for good. The kernel's scheduler is
    /// only ever suspected, since there is nothing safer to fall back on.
    fn blame(&mut self, block: u32, arm: usize, stop: Stop) -> Stop {
        let Stop::Failed(cause, detail) = stop else {
            return stop;
        };
        let summary = format!("{} {}: {detail}", plan::letter(arm), cause.words());
        let recorded = if self.rig.is_bare(arm) {
            self.suspect(block, arm, summary.clone())
        } else {
            self.journal.append(Record::Failure(Failure {
                time: results::now(),
                block,
                arm,
                cause,
                detail,
            }))
        };
        if let Err(error) = recorded {
            return Stop::Failed(
                cause,
                format!("{summary}. Do not resume, as that went unrecorded: {error:#}"),
            );
        }
        Stop::Failed(cause, summary)
    }
}

fn progress(
    plan: &Plan,
    block: u32,
    assessments: &[(usize, Assessment)],
    left: Duration,
) -> String {
    let mut line = format!("block {block}/{}", plan.blocks);
    for (arm, Assessment { effect, .. }) in assessments {
        let Some(effect) = effect else { continue };
        let change = words::percent(effect.percent());
        line += &format!("  {} {change}", plan::letter(*arm));
        if let Some(interval) = effect.interval_percent() {
            line += &format!(" ({})", words::range(interval));
        }
    }
    format!("{line}  {}", words::time_left(left))
}
