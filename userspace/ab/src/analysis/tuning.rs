//! What a search found. Only its `outcome` rests on evidence, which is that of the blocks.

use serde::Serialize;
use serde_json::Value;

use super::{Comparison, Fleet};
use crate::plan::PRIMARY;
use crate::results::{Knob, Outcome, Results, Settings};
use crate::stats::Verdict;

pub const BEST_FILE: &str = "best.toml";

#[derive(Debug, Serialize)]
pub struct Tuning {
    pub outcome: TuningOutcome,
    pub periods: u32,
    pub periods_planned: u32,
    /// What the search chose, as an arm.
    pub winner: Option<String>,
    /// What that changes in its arm.
    pub changes: Settings,
    /// The text of best.toml, if it won.
    pub config: Option<String>,
    /// The program that takes it.
    pub scheduler: Option<String>,
    pub settings: Vec<Varied>,
    pub trials: Vec<Tried>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TuningOutcome {
    Searching,
    Confirming,
    Won,
    Keep,
}

#[derive(Debug, Serialize)]
pub struct Varied {
    pub arm: String,
    pub name: String,
    pub given: Value,
    /// Null unless the winner changes it.
    pub chosen: Value,
    /// The model's probability that it has any effect.
    pub relevance: Option<f64>,
    #[serde(skip)]
    pub knob: Knob,
    #[serde(skip)]
    pub arm_index: usize,
}

#[derive(Debug, Serialize)]
pub struct Tried {
    pub arm: String,
    pub changes: Settings,
    pub value: Option<f64>,
    pub tripped: Option<String>,
    #[serde(skip)]
    pub arm_index: usize,
}

impl Tuning {
    /// Runs that can be pooled have the same winner, and the first one's search stands for all.
    pub fn new(fleet: &Fleet, comparison: Option<&Comparison>) -> Option<Self> {
        let (run, finished) = (fleet.runs().next()?, fleet.runs().all(Results::is_finished));
        let (plan, searched) = (run.plan().tune.as_ref()?, &run.searched);
        let winner = searched.winner.as_ref();
        let tripped = run
            .end
            .as_ref()
            .is_some_and(|end| end.outcome == Outcome::GuardTripped);
        let outcome = match comparison.map(|comparison| comparison.verdict) {
            None if searched.periods_done() >= plan.periods && tripped => TuningOutcome::Keep,
            None => TuningOutcome::Searching,
            Some(Verdict::Failed) => TuningOutcome::Keep,
            Some(_) if !finished => TuningOutcome::Confirming,
            Some(Verdict::Better) => TuningOutcome::Won,
            Some(_) => TuningOutcome::Keep,
        };
        let mut settings = Vec::new();
        let arms = searched.space.iter().flat_map(|space| &space.arms);
        for (arm, knobs) in arms.enumerate() {
            let chosen = |knob: &Knob| winner.filter(|w| w.arm == arm)?.changes.get(&knob.label());
            let relevance = |index: usize| winner?.relevance.get(arm)?.get(index).copied();
            settings.extend(knobs.iter().enumerate().map(|(index, knob)| Varied {
                arm: plan.arms[arm].to_string(),
                name: knob.label(),
                given: knob.levels[knob.home].value.clone(),
                chosen: chosen(knob).cloned().unwrap_or_default(),
                relevance: relevance(index),
                knob: knob.clone(),
                arm_index: arm,
            }));
        }
        let trials = searched.trials.iter().map(|trial| Tried {
            arm: plan.arms[trial.arm].to_string(),
            changes: trial.changes.clone(),
            value: trial.reading(PRIMARY),
            tripped: trial.tripped.clone(),
            arm_index: trial.arm,
        });
        Some(Self {
            outcome,
            periods: searched.periods_done(),
            periods_planned: plan.periods,
            winner: winner.map(|winner| winner.command.to_string()),
            changes: winner
                .map(|winner| winner.changes.clone())
                .unwrap_or_default(),
            config: winner
                .filter(|_| outcome == TuningOutcome::Won)
                .and_then(|winner| winner.config.clone()),
            scheduler: winner.and_then(|winner| winner.scheduler.clone()),
            settings,
            trials: trials.collect(),
        })
    }
}
