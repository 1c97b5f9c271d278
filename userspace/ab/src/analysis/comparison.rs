//! One arm against the baseline.

use std::collections::BTreeSet;

use serde::Serialize;

use super::doubts::Kind;
use super::{Assessment, Doubt, Fleet};
use crate::metrics::cgroup;
use crate::metrics::neutral::{self, Neutral};
use crate::plan::{self, Better, MAX_BLOCKS, PRIMARY};
use crate::results::Failure;
use crate::stats::{
    Effect, Horizon, Interval, Pairs, Verdict, blocks_for_power, fewest_blocks, size_to_decide,
};

/// No advice asks for more hosts than this.
const MAX_HOSTS: u32 = 10_000;

/// Whatever cannot be computed is null.
#[derive(Clone, Debug, Serialize)]
pub struct Estimate {
    pub effect_pct: Option<f64>,
    pub ci_low_pct: Option<f64>,
    pub ci_high_pct: Option<f64>,
    pub p_value: Option<f64>,
    pub baseline_mean: Option<f64>,
    pub arm_mean: Option<f64>,
    /// The two levels that the effect lies between: geometric means, if all readings are positive.
    pub baseline_typical: Option<f64>,
    pub arm_typical: Option<f64>,
    /// The blocks that had a reading for both.
    pub blocks: usize,
}

impl Estimate {
    pub fn new(pairs: &Pairs, effect: Option<&Effect>) -> Self {
        let interval = effect.and_then(Effect::interval_percent);
        let (baseline_mean, arm_mean) = pairs.means().unzip();
        Self {
            effect_pct: effect.map(Effect::percent),
            ci_low_pct: interval.map(|interval| interval.low),
            ci_high_pct: interval.map(|interval| interval.high),
            p_value: effect.map(|effect| effect.sample.p_value()),
            baseline_mean,
            arm_mean,
            baseline_typical: effect.map(|e| e.baseline),
            arm_typical: effect.map(Effect::arm),
            blocks: pairs.0.len(),
        }
    }

    pub fn interval(&self) -> Option<Interval> {
        Some(Interval {
            low: self.ci_low_pct?,
            high: self.ci_high_pct?,
        })
    }
}

#[derive(Debug, Serialize)]
pub struct Comparison {
    pub arm: String,
    pub letter: char,
    pub verdict: Verdict,
    #[serde(flatten)]
    pub estimate: Estimate,
    /// Why the verdict claims less than the interval would.
    pub doubts: Vec<Doubt>,
    /// The share of the variance between blocks that the covariate took away.
    pub covariate_explained_pct: Option<f64>,
    /// Why the plan's covariate was not used.
    pub covariate_refused: Option<String>,
    #[serde(skip)]
    pub advice: Option<Advice>,
    pub blocks_still_needed: Option<u64>,
    pub hosts_still_needed: Option<u64>,
    /// The scatter of the effect: between blocks on one host, between hosts when pooled.
    pub sd_pct: Option<f64>,
    pub lag1_correlation: Option<f64>,
    pub permutation_p_value: Option<f64>,
    pub failures: Vec<HostFailure>,
    /// Present when the arm is the baseline over again.
    pub calibration: Option<Calibration>,
    /// The metrics of `--also` and `--cgroup`.
    pub further: Vec<Further>,
    pub secondary: Vec<Secondary>,
    /// Empty unless several hosts are pooled.
    pub by_host: Vec<HostEstimate>,
}

/// What would settle an inconclusive comparison.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Advice {
    /// The rest of the run may, or else this many more blocks.
    Finish(Option<u32>),
    Blocks(u32),
    Hosts(u32),
    /// No size within the limit would.
    OutOfReach,
}

#[derive(Debug, Serialize)]
pub struct Further {
    pub metric: String,
    #[serde(skip)]
    pub title: String,
    /// Only for a metric that has a better direction.
    pub verdict: Option<Verdict>,
    /// Whether it is known to have moved, or to have stayed within the margin.
    pub settled: bool,
    #[serde(flatten)]
    pub estimate: Estimate,
    pub doubts: Vec<Doubt>,
}

#[derive(Debug, Serialize)]
pub struct HostFailure {
    pub host: String,
    #[serde(flatten)]
    pub failure: Failure,
}

#[derive(Debug, Serialize)]
pub struct Calibration {
    /// The blocks that an effect the size of the margin needs in this much noise.
    pub blocks_for_margin: u64,
    /// The share of all relabellings of these periods in which the t test names a winner.
    pub false_positive_rate: f64,
}

#[derive(Debug, Serialize)]
pub struct Secondary {
    pub metric: &'static str,
    #[serde(skip)]
    pub title: &'static str,
    #[serde(flatten)]
    pub estimate: Estimate,
    pub holm_p_value: Option<f64>,
    pub differs: bool,
    /// Why there are no readings, if there are none.
    pub missing: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct HostEstimate {
    pub host: String,
    #[serde(flatten)]
    pub estimate: Estimate,
}

impl Comparison {
    pub fn new(fleet: &Fleet, arm: usize) -> Self {
        let plan = fleet.plan();
        let alpha = plan.alpha_per_arm();
        let assessment = Assessment::new(fleet, arm);
        let advice = Advice::new(fleet, &assessment);
        let Assessment {
            effect, verdict, ..
        } = assessment;
        let sample = effect.as_ref().map(|effect| &effect.sample);
        let in_time = sample.filter(|_| !fleet.is_pooled());
        let failures = fleet.hosts().iter().flat_map(|host| {
            let failures = host.runs.iter().filter_map(|run| run.failure(arm).cloned());
            failures.map(|failure| HostFailure {
                host: host.description.name.clone(),
                failure,
            })
        });
        let by_host = fleet
            .each_host()
            .filter(|_| fleet.is_pooled())
            .map(|host| HostEstimate {
                host: host.hosts()[0].description.name.clone(),
                estimate: Estimate::new(
                    &host.pairs(arm, PRIMARY),
                    Assessment::new(&host, arm).effect.as_ref(),
                ),
            });
        let metrics = neutral::ALL
            .iter()
            .filter(|metric| !metric.probed || plan.wait_percentiles);
        Self {
            arm: plan.arms[arm].to_string(),
            letter: plan::letter(arm),
            verdict,
            estimate: Estimate::new(&fleet.pairs(arm, PRIMARY), effect.as_ref()),
            doubts: assessment.doubts,
            covariate_explained_pct: assessment.covariate.clone().and_then(Result::ok),
            covariate_refused: assessment.covariate.and_then(Result::err),
            advice,
            blocks_still_needed: match advice {
                Some(Advice::Blocks(more) | Advice::Finish(Some(more))) => Some(more.into()),
                _ => None,
            },
            hosts_still_needed: match advice {
                Some(Advice::Hosts(more)) => Some(more.into()),
                _ => None,
            },
            further: Further::all(fleet, arm),
            sd_pct: sample.map(|sample| 100.0 * sample.sd),
            lag1_correlation: in_time.and_then(|sample| sample.lag1()),
            permutation_p_value: in_time.map(|sample| sample.permutation_p_value()),
            failures: failures.collect(),
            calibration: in_time
                .filter(|_| plan.arms[arm] == plan.arms[0])
                .map(|sample| Calibration {
                    blocks_for_margin: blocks_for_power(sample.sd, plan.margin_pct / 100.0, alpha),
                    false_positive_rate: sample.false_positive_rate(alpha),
                }),
            secondary: metrics
                .map(|metric| Secondary::new(fleet, arm, metric))
                .collect(),
            by_host: by_host.collect(),
        }
    }
}

impl Advice {
    fn new(fleet: &Fleet, assessment: &Assessment) -> Option<Self> {
        let plan = fleet.plan();
        let curable = assessment.doubts.iter().all(Doubt::yields_to_more_blocks);
        let effect = assessment.effect.as_ref();
        let effect = effect.filter(|_| assessment.verdict == Verdict::Inconclusive && curable)?;
        let have = effect.sample.len() as u32;
        // A verdict must hold for the mean as well as for the typical period.
        let by_mean = assessment
            .doubts
            .iter()
            .any(|doubt| doubt.kind == Kind::Mean);
        let more = |horizon, fewest: u32, most| {
            let effects = [effect]
                .into_iter()
                .chain(assessment.of_mean.iter().filter(|_| by_mean));
            let mut sizes = effects.map(|effect| {
                size_to_decide(
                    effect,
                    plan.better,
                    assessment.margin_pct,
                    horizon,
                    fewest..=most,
                )
            });
            Some(sizes.try_fold(0, |most, size| Some(size?.max(most)))? - have)
        };
        let [host] = fleet.hosts() else {
            let more = more(Horizon::AcrossHosts, have + 1, MAX_HOSTS);
            return Some(more.map_or(Self::OutOfReach, Self::Hosts));
        };
        let fewest = (have + plan.fewest_blocks()).max(fewest_blocks(effect.alpha) as u32);
        Some(if host.runs.iter().all(|run| run.is_finished()) {
            more(host.horizon_after(1), fewest, MAX_BLOCKS).map_or(Self::OutOfReach, Self::Blocks)
        } else {
            let horizon = if plan.stop_early {
                effect.horizon
            } else {
                Horizon::Fixed
            };
            Self::Finish(more(horizon, fewest, MAX_BLOCKS))
        })
    }
}

impl Further {
    fn all(fleet: &Fleet, arm: usize) -> Vec<Self> {
        let named = fleet.plan().also.iter();
        let named = named.map(|metric| (metric.name.as_str(), metric.name.clone(), metric.better));
        let periods = fleet.runs().flat_map(|run| run.periods());
        let names: BTreeSet<_> = periods.flat_map(|p| p.readings.values.keys()).collect();
        let cgroups = names.into_iter().filter_map(|name| {
            let (title, better) = cgroup::describe(name)?;
            Some((name.as_str(), title, Some(better)))
        });
        let assess = |(metric, title, better): (&str, String, Option<Better>)| {
            let found = Assessment::of(fleet, arm, metric, better.unwrap_or(Better::Higher));
            Self {
                metric: metric.into(),
                title,
                verdict: better.map(|_| found.verdict),
                settled: matches!(
                    found.verdict,
                    Verdict::Better | Verdict::Worse | Verdict::Equivalent
                ),
                estimate: Estimate::new(&fleet.pairs(arm, metric), found.effect.as_ref()),
                doubts: found.doubts,
            }
        };
        named.chain(cgroups).map(assess).collect()
    }
}

impl Secondary {
    fn new(fleet: &Fleet, arm: usize, metric: &Neutral) -> Self {
        let pairs = fleet.pairs(arm, metric.name);
        let effect = fleet.effect(arm, metric.name, fleet.plan().alpha);
        let mut periods = fleet.runs().flat_map(|run| run.periods());
        let why = periods.find_map(|period| period.readings.missing.get(metric.name).cloned());
        Self {
            metric: metric.name,
            title: metric.title,
            estimate: Estimate::new(&pairs, effect.as_ref()),
            holm_p_value: None,
            differs: false,
            missing: pairs
                .0
                .is_empty()
                .then(|| why.unwrap_or("no block is complete".into())),
        }
    }
}
