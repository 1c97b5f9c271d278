//! From results to conclusions. The serialised form of [`Report`] is `scx_ab report --json`.

mod assessment;
mod comparison;
mod context;
mod doubts;
mod evidence;
mod fleet;
mod harm;
#[cfg(test)]
mod simulation;
mod tuning;

use std::collections::BTreeSet;

use serde::Serialize;

pub use assessment::Assessment;
pub use comparison::{Advice, Comparison, Estimate, Further, Secondary};
pub use context::{InEffect, Switching};
pub use doubts::{Doubt, early_warnings};
pub use fleet::Fleet;
pub use harm::proven_harm;
pub use tuning::{BEST_FILE, Tuning, TuningOutcome, Varied};

use crate::plan::Plan;
use crate::results::Host;
use crate::stats::{Horizon, holm};

const FORMAT: u32 = 1;

#[derive(Debug, Serialize)]
pub struct Report {
    pub format: u32,
    pub baseline: String,
    pub metric: String,
    pub finished: bool,
    /// When the first run began, in seconds since 1970.
    pub began: Option<f64>,
    /// The versions of this program that took the readings.
    pub versions: BTreeSet<String>,
    /// What the runs changed on their hosts and did not put back.
    pub unrestored: Vec<String>,
    pub in_effect: Vec<InEffect>,
    pub interval: IntervalKind,
    /// The other arms, in the plan's order.
    pub comparisons: Vec<Comparison>,
    /// What differed between the arms besides the policy.
    pub differences: Vec<String>,
    pub switching: Vec<Switching>,
    /// Reasons for caution.
    pub notes: Vec<String>,
    pub hosts: Vec<Host>,
    pub plan: Plan,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tuning: Option<Tuning>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum IntervalKind {
    Fixed,
    Anytime,
    Repeated,
    AcrossHosts,
}

impl Report {
    pub fn new(fleet: &Fleet) -> Self {
        let plan = fleet.plan();
        let mut comparisons: Vec<_> = (1..plan.arms.len())
            .filter(|_| !fleet.runs().any(|run| run.is_searching()))
            .map(|arm| Comparison::new(fleet, arm))
            .collect();
        correct_secondaries(&mut comparisons, plan.alpha);
        let starts = || fleet.runs().flat_map(|run| &run.starts);
        Self {
            format: FORMAT,
            baseline: plan.arms[0].to_string(),
            metric: plan.metric.to_string(),
            finished: fleet.runs().all(|run| run.is_finished()),
            began: starts().map(|start| start.time).reduce(f64::min),
            versions: starts().map(|start| start.version.clone()).collect(),
            unrestored: context::unrestored(fleet),
            in_effect: context::in_effect(fleet),
            interval: match fleet.horizon() {
                Horizon::Fixed => IntervalKind::Fixed,
                Horizon::Anytime { .. } => IntervalKind::Anytime,
                Horizon::Repeated { .. } => IntervalKind::Repeated,
                Horizon::AcrossHosts => IntervalKind::AcrossHosts,
            },
            differences: context::differences(fleet),
            switching: context::switching(fleet),
            notes: context::notes(fleet, &comparisons),
            tuning: Tuning::new(fleet, comparisons.first()),
            comparisons,
            hosts: fleet
                .hosts()
                .iter()
                .map(|host| host.description.clone())
                .collect(),
            plan: plan.clone(),
        }
    }
}

/// All secondary metrics of all arms are one family.
fn correct_secondaries(comparisons: &mut [Comparison], alpha: f64) {
    let secondaries = comparisons
        .iter_mut()
        .flat_map(|comparison| &mut comparison.secondary);
    let (tested, p_values): (Vec<_>, Vec<_>) = secondaries
        .filter_map(|s| s.estimate.p_value.map(|p| (s, p)))
        .unzip();
    for (secondary, adjusted) in tested.into_iter().zip(holm(&p_values)) {
        secondary.holm_p_value = Some(adjusted);
        // A saturated metric can differ reliably by less than the report could show.
        let visible = secondary
            .estimate
            .effect_pct
            .is_some_and(|pct| pct.abs() >= 0.005);
        secondary.differs = adjusted < alpha && visible;
    }
}
