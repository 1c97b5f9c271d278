//! `scx_ab tune`: the search's periods, and then an ordinary experiment on its winner.
//!
//! Each step is decided from the journal alone, so a resumed search is the same code as a new one.

mod ranges;
mod trial;
mod winner;

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};

pub use ranges::check;
pub use winner::deliver;

use super::classics::{Change, Tuning};
use super::experiment::Experiment;
use super::forecast;
use super::launch::Program;
use super::stop::Stop;
use crate::analysis::BEST_FILE;
use crate::cli::TuneArgs;
use crate::plan::{PRIMARY, Plan, Tune};
use crate::report::words;
use crate::results::{Outcome, Record, Results, Searched, Settings, Space};
use crate::stats::fewest_blocks;
use crate::tune::search::{self, Point, Search};
use crate::tune::space;

/// How many of its proposals in a row a scheduler may refuse before the search gives a period up.
const MAX_REFUSALS: usize = 50;

/// `None` if the command line leaves the plan to `--resume`.
pub fn plan(args: &TuneArgs) -> Result<Option<Plan>> {
    let Some(mut plan) = args.run.plan.plan()? else {
        return Ok(None);
    };
    ensure!(
        !plan.reload,
        "a search switches by live `set`; leave out --reload"
    );
    let fewest = fewest_blocks(plan.alpha);
    ensure!(
        plan.blocks as usize >= fewest,
        "no winner could be confirmed with fewer than --blocks {fewest}"
    );
    let earlier = args.run.out.join(BEST_FILE);
    ensure!(
        args.run.resume || !earlier.exists(),
        "{} exists; choose another --out",
        earlier.display()
    );
    let baseline = plan.arms[0].clone();
    let arms = std::mem::replace(&mut plan.arms, vec![baseline; 2]);
    plan.tune = Some(Tune {
        arms,
        vary: args.vary.clone(),
        periods: args.periods,
    });
    plan.validate().map(|()| Some(plan))
}

/// The plan that the host must be equipped for: with the search's arms, if it has a search.
pub fn staged(plan: &Plan) -> Plan {
    let mut staged = plan.clone();
    if let Some(tune) = &plan.tune {
        staged.arms = tune.arms.clone();
        // The guards need a place for the winner.
        if let [_] = &staged.arms[..] {
            staged.arms.extend("kernel".parse());
        }
    }
    staged
}

/// Carries out a plan, with its search if it has one.
pub fn conduct(experiment: &mut Experiment) -> Result<Outcome, Stop> {
    let plan = experiment.journal.results.plan().clone();
    if let Some(tune) = &plan.tune {
        let mut tuner = Tuner {
            experiment,
            plan: &plan,
            tune,
        };
        if tuner.searched().winner.is_none() {
            tuner.search()?;
        }
        tuner.take_up_winner()?;
    }
    experiment.conduct()
}

/// `None` unless a search lies ahead.
pub fn announcement(results: &Results) -> Option<String> {
    let plan = results.plan();
    let tune = plan.tune.as_ref().filter(|_| results.is_searching())?;
    let left = tune.periods.saturating_sub(results.searched.periods_done());
    let search = Duration::from_secs(u64::from(left) * (plan.period_ms + plan.washout_ms) / 1000);
    let length = forecast::before_canaries(results)
        .map(|blocks| format!(", about {} in all", words::duration(search + blocks)));
    Some(format!(
        "Searching for {}, then testing the winner in {}{}.",
        words::count(left.into(), "period"),
        words::count(plan.blocks.into(), "block"),
        length.unwrap_or_default()
    ))
}

struct Tuner<'a, 'b> {
    experiment: &'a mut Experiment<'b>,
    plan: &'a Plan,
    tune: &'a Tune,
}

/// Runs the model on a thread of its own, which does not have this one's real-time priority.
fn think<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T, Stop> {
    let done = thread::scope(|scope| {
        thread::Builder::new()
            .spawn_scoped(scope, work)
            .ok()?
            .join()
            .ok()
    });
    Stop::if_signalled()?;
    Ok(done.context("the search's thread failed")?)
}

impl Tuner<'_, '_> {
    fn searched(&self) -> &Searched {
        &self.experiment.journal.results.searched
    }

    /// What the arm has in effect as it was given, if it is one of ours and has run.
    fn own_settings(&self, arm: usize) -> Option<&Settings> {
        let debut = self.searched().debut(arm)?;
        debut.period.as_ref()?.settings.as_ref()
    }

    fn program(&self, arm: usize) -> Option<&Program> {
        self.experiment.rig.switcher.program(arm)
    }

    fn is_tunable(&self, arm: usize) -> bool {
        self.program(arm)
            .is_some_and(|program| program.check.is_some())
    }

    fn change(&self, arm: usize, changes: &Settings) -> Change {
        let own = self.own_settings(arm).cloned().unwrap_or_default();
        let (settings, rules) = space::settings_and_rules(changes, &own);
        Change {
            settings,
            rules,
            ..Change::default()
        }
    }

    fn search(&mut self) -> Result<(), Stop> {
        for arm in 0..self.tune.arms.len() {
            while self.searched().debut(arm).is_none() {
                self.try_out(arm, Settings::new(), None)?;
            }
        }
        let space = self.space()?;
        let seed = self.experiment.journal.results.header.seed.into();
        let mut search = Search::new(
            space::grid(&space),
            self.plan.better.sign(),
            self.tune.periods as usize,
            seed,
        );
        let (began, done_before) = (Instant::now(), self.searched().periods_done());
        loop {
            search.trials = history(self.searched(), &space);
            let done = self.searched().periods_done();
            if done >= self.tune.periods {
                return self.crown(&space, &mut search);
            }
            let found = self.accepted(&space, &mut search, |search| Some(search.next()))?;
            let (arm, changes) = found.map_or((0, Settings::new()), |(point, _)| {
                (point.arm, space::changes(&space, &point))
            });
            let pace = began.elapsed().checked_div(done - done_before);
            let left = pace.map(|pace| pace * (self.tune.periods - done - 1));
            self.try_out(arm, changes, left)?;
        }
    }

    fn space(&mut self) -> Result<Space, Stop> {
        if let Some(space) = &self.searched().space {
            return Ok(space.clone());
        }
        let ranges = ranges::of(self.tune, |arm| self.program(arm))?;
        let mut arms = Vec::new();
        for (arm, ranges) in ranges.iter().enumerate() {
            let out = self
                .searched()
                .debut(arm)
                .is_some_and(|debut| debut.tripped.is_some());
            arms.push(match self.own_settings(arm) {
                _ if out || ranges.is_empty() => Vec::new(),
                Some(own) => ranges.iter().map(|range| space::knob(range, own)).collect(),
                None => {
                    return Err(
                        anyhow!("`{}` did not tell its settings", self.tune.arms[arm]).into(),
                    );
                }
            });
        }
        let space = Space { arms };
        self.experiment
            .journal
            .append(Record::Space(space.clone()))?;
        Ok(space)
    }

    /// The first point from `propose` that its scheduler takes, and what that then has in effect.
    /// Values that are each in range may still contradict one another.
    fn accepted(
        &mut self,
        space: &Space,
        search: &mut Search,
        mut propose: impl FnMut(&mut Search) -> Option<Point> + Send,
    ) -> Result<Option<(Point, Option<Tuning>)>, Stop> {
        let mut refusal = String::new();
        for _ in 0..MAX_REFUSALS {
            let Some(point) = think(|| propose(search))? else {
                break;
            };
            if !self.is_tunable(point.arm) {
                return Ok(Some((point, None)));
            }
            let change = self.change(point.arm, &space::changes(space, &point));
            match self.experiment.rig.preview(point.arm, &change)? {
                Ok(tuning) => return Ok(Some((point, Some(tuning)))),
                Err(why) => refusal = why,
            }
            search.refused.push(point);
        }
        let has_moved = self
            .searched()
            .trials
            .iter()
            .any(|trial| !trial.is_baseline());
        if has_moved || refusal.is_empty() {
            return Ok(None);
        }
        Err(anyhow!("the scheduler refuses all that was proposed: {refusal}").into())
    }
}

fn history(searched: &Searched, space: &Space) -> Vec<search::Trial> {
    let trials = searched.trials.iter().filter(|trial| trial.counts());
    let trials = trials.map(|trial| search::Trial {
        point: space::point(space, trial.arm, &trial.changes),
        outcome: match (&trial.tripped, trial.reading(PRIMARY)) {
            (None, Some(value)) => search::Outcome::Read(value),
            _ => search::Outcome::Tripped,
        },
    });
    trials.collect()
}
