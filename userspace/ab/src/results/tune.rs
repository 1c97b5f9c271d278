//! The records of `scx_ab tune`'s search, which come before those of its blocks.

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Period, Record, Settings};
use crate::plan::{Arm, Plan};

/// What is varied in each arm of the search. Written once every arm has run as it was given.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Space {
    pub arms: Vec<Vec<Knob>>,
}

/// A setting, or a key of the rule for `matcher`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Knob {
    pub matcher: Option<String>,
    pub name: String,
    pub levels: Vec<Level>,
    /// The level that the arm has as it was given.
    pub home: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Level {
    /// Null for a key that no rule sets.
    pub value: Value,
    /// Where a number lies on the scale of its range, from 0 to 1.
    pub position: Option<f64>,
}

impl Knob {
    /// As `--vary` names it.
    pub fn label(&self) -> String {
        let matcher = self.matcher.iter().map(|matcher| format!("{matcher}:"));
        String::from_iter(matcher) + &self.name
    }

    pub fn level_in(&self, changes: &Settings) -> usize {
        let value = changes.get(&self.label());
        let level = self
            .levels
            .iter()
            .position(|level| Some(&level.value) == value);
        level.unwrap_or(self.home)
    }
}

/// One period of the search.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trial {
    /// An index into the search's arms.
    pub arm: usize,
    /// By the knobs' labels.
    pub changes: Settings,
    /// Why nothing like it may run again.
    pub tripped: Option<String>,
    /// None if it was cut short.
    pub period: Option<Period>,
}

impl Trial {
    pub fn is_baseline(&self) -> bool {
        self.arm == 0 && self.changes.is_empty()
    }

    /// A baseline that is unwell says that the host is, and nothing about any setting.
    pub fn counts(&self) -> bool {
        !(self.is_baseline() && self.tripped.is_some())
    }

    pub fn reading(&self, metric: &str) -> Option<f64> {
        self.period.as_ref()?.readings.get(metric).ok()
    }
}

/// The search's choice, which is the plan's second arm from here on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Winner {
    pub arm: usize,
    pub changes: Settings,
    pub command: Arm,
    /// The program that `config` is for.
    pub scheduler: Option<String>,
    /// The text of best.toml, for if it wins. Only our own schedulers have one.
    pub config: Option<String>,
    /// By arm and knob: the model's probability that it has any effect.
    pub relevance: Vec<Vec<f64>>,
}

#[derive(Clone, Debug, Default)]
pub struct Searched {
    pub space: Option<Space>,
    pub trials: Vec<Trial>,
    pub winner: Option<Winner>,
}

impl Searched {
    pub fn periods_done(&self) -> u32 {
        self.trials.iter().filter(|trial| trial.counts()).count() as u32
    }

    /// The first trial of an arm as it was given.
    pub fn debut(&self, arm: usize) -> Option<&Trial> {
        self.trials
            .iter()
            .find(|trial| trial.arm == arm && trial.counts())
    }

    /// A winner becomes the second of `plan`'s arms.
    pub(super) fn add(&mut self, record: Record, plan: &mut Plan) -> Result<()> {
        let arms = plan.tune.as_ref().map_or(0, |tune| tune.arms.len());
        let whole = |knob: &Knob| knob.home < knob.levels.len();
        ensure!(self.winner.is_none(), "the search was over");
        match record {
            Record::Space(space)
                if space.arms.len() == arms && space.arms.iter().flatten().all(whole) =>
            {
                self.space = Some(space);
            }
            Record::Trial(trial) if trial.arm < arms => self.trials.push(*trial),
            Record::Winner(winner) if winner.arm < arms => {
                plan.arms[1] = winner.command.clone();
                self.winner = Some(winner);
            }
            _ => bail!("it is not in the plan"),
        }
        Ok(())
    }
}
