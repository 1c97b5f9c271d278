//! What an experiment will do. It is fixed before the first period and stored with the results,
//! so the serialised form of everything here is part of the results format.

mod arm;
mod guard;
mod tune;

use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use serde::{Deserialize, Serialize};

pub use arm::{Arm, Assignment};
pub use guard::{Guard, PRIMARY, percentage};
pub use tune::{Tune, Vary};

use crate::job::Job;
use crate::metrics::edge::Edge;
use crate::metrics::source::Source;
use crate::metrics::{cgroup, neutral};
pub use crate::stats::Better;

/// As many as a plot can tell apart by colour.
pub const MAX_ARMS: usize = 8;
pub const MAX_BLOCKS: u32 = 10_000;
const MAX_FURTHER: usize = 32;
const MAX_GUARDS: usize = 32;
const MAX_DURATION_MS: u64 = 7 * 24 * 3600 * 1000;
/// The kernel's counters advance by ticks, so anything shorter measures rounding.
const MIN_PERIOD_MS: u64 = 100;

/// The design of an experiment. Results can be pooled only if their plans are equal in all but
/// their length.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// The first is the baseline.
    pub arms: Vec<Arm>,
    pub metric: Source,
    pub better: Better,
    pub blocks: u32,
    pub period_ms: u64,
    pub washout_ms: u64,
    pub margin_pct: f64,
    pub alpha: f64,
    pub stop_early: bool,
    pub reload: bool,
    pub wait_percentiles: bool,
    pub guards: Vec<Guard>,
    pub guard_strikes: u32,
    pub metric_timeout_ms: u64,
    pub load_timeout_ms: u64,
    /// Further metrics, which show what a gain costs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub also: Vec<Metric>,
    /// Globs of the cgroups whose CPU use and pressure are further metrics.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cgroups: Vec<String>,
    /// The further metric that the primary one is adjusted for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub covariate: Option<String>,
    /// Until this has a winner, the baseline stands in for the second arm.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tune: Option<Tune>,
}

impl Plan {
    pub fn validate(&self) -> Result<()> {
        self.tune.iter().try_for_each(Tune::validate)?;
        let arms = self.arms.len();
        ensure!(
            (2..=MAX_ARMS).contains(&arms),
            "give --arm 2 to {MAX_ARMS} times, not {arms}; the first is the baseline"
        );
        ensure!(
            (2..=MAX_BLOCKS).contains(&self.blocks),
            "--blocks must be 2 to {MAX_BLOCKS}"
        );
        ensure!(
            self.blocks >= self.fewest_blocks(),
            "--stop-early needs --blocks 10 or more"
        );
        for (flag, ms, least) in [
            ("period", self.period_ms, MIN_PERIOD_MS),
            ("washout", self.washout_ms, 0),
            ("metric-timeout", self.metric_timeout_ms, MIN_PERIOD_MS),
            ("load-timeout", self.load_timeout_ms, MIN_PERIOD_MS),
        ] {
            ensure!(
                (least..=MAX_DURATION_MS).contains(&ms),
                "--{flag} must be {least}ms to 7 days"
            );
        }
        ensure!(
            (0.001..100.0).contains(&self.margin_pct),
            "--margin must be 0.001% to under 100%"
        );
        ensure!(
            (0.0001..=0.2).contains(&self.alpha),
            "--alpha must be 0.0001 to 0.2"
        );
        ensure!(
            (1..=3600).contains(&self.guard_strikes),
            "--guard-strikes must be 1 to 3600"
        );
        ensure!(
            self.guards.len() <= MAX_GUARDS,
            "give at most {MAX_GUARDS} guards"
        );
        self.metric.validate()?;
        self.validate_further()?;
        self.guards
            .iter()
            .try_for_each(|guard| self.validate_guard(guard))
    }

    fn validate_further(&self) -> Result<()> {
        ensure!(
            self.also.len().max(self.cgroups.len()) <= MAX_FURTHER,
            "give --also and --cgroup at most {MAX_FURTHER} times each"
        );
        for (i, metric @ Metric { name, .. }) in self.also.iter().enumerate() {
            let plain = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
            ensure!(
                name.starts_with(|c: char| c.is_ascii_alphabetic()) && name.chars().all(plain),
                "--also begins with a name of letters, digits, `_`, `-` and `.`, not `{name}`"
            );
            let taken = [PRIMARY, "harm", neutral::WAIT_HISTOGRAM].contains(&&**name)
                || neutral::find(name).is_some()
                || self.also[..i].iter().any(|other| other.name == *name);
            ensure!(!taken, "--also: the name `{name}` is taken");
            ensure!(
                (MIN_PERIOD_MS..=MAX_DURATION_MS).contains(&metric.timeout_ms),
                "--also {name}: --metric-timeout must be {MIN_PERIOD_MS}ms to 7 days"
            );
            metric
                .source
                .validate()
                .with_context(|| format!("--also {name}"))?;
        }
        if let Some(name) = &self.covariate {
            let covariate = self.also.iter().find(|metric| metric.name == *name);
            let covariate = covariate.with_context(|| {
                format!(
                    "--covariate names a metric of --also that no scheduler can move; \
                     give --also '{name} --metric-...'"
                )
            })?;
            ensure!(
                covariate.source != self.metric && !covariate.source.is_bench(),
                "the arms influence `{name}`, so it is no covariate; name one such as offered requests"
            );
        }
        Ok(())
    }

    fn validate_guard(&self, guard: &Guard) -> Result<()> {
        let metrics = self.metrics();
        let names = metrics.iter().map(|metric| metric.name.as_str());
        let known: Vec<_> = neutral::ALL.iter().map(|m| m.name).chain(names).collect();
        if let Some(metric) = guard.metric() {
            ensure!(
                known.contains(&metric)
                    || (!self.cgroups.is_empty() && cgroup::describe(metric).is_some()),
                "the guard '{guard}': `{metric}` is none of {}, nor CGROUP/cpu or CGROUP/pressure with --cgroup",
                known.join(", ")
            );
        }
        if let Guard::Harm { metric, .. } = guard {
            ensure!(
                self.better_of(metric).is_some(),
                "the guard '{guard}' needs a metric of --cgroup, or one of --also with --better"
            );
        }
        Ok(())
    }

    /// The shortest run of this plan.
    pub fn fewest_blocks(&self) -> u32 {
        if self.stop_early { 10 } else { 2 }
    }

    /// Which way a metric should move, if it has a good way.
    pub fn better_of(&self, name: &str) -> Option<Better> {
        let named = self
            .metrics()
            .into_iter()
            .find(|metric| metric.name == name);
        named.map_or_else(|| Some(cgroup::describe(name)?.1), |metric| metric.better)
    }

    /// The user's metrics, the primary first.
    pub fn metrics(&self) -> Vec<Metric> {
        let primary = Metric {
            name: PRIMARY.into(),
            source: self.metric.clone(),
            better: Some(self.better),
            timeout_ms: self.metric_timeout_ms,
        };
        [primary].into_iter().chain(self.also.clone()).collect()
    }

    /// Each arm's share of `alpha`, so that all their intervals hold together (Bonferroni).
    pub fn alpha_per_arm(&self) -> f64 {
        self.alpha / (self.arms.len() - 1) as f64
    }

    /// The most that is added to a wash-out at random, lest periods lock onto a job of cron's.
    pub fn jitter_ms(&self) -> u64 {
        self.washout_ms.min(self.period_ms / 10)
    }

    /// The blocks that `seed` stands for, from block 1.
    pub fn schedule(&self, seed: u64) -> impl Iterator<Item = Block> + use<> {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (arms, washout_ms) = (self.arms.len(), self.washout_ms);
        let jitter_ms = self.jitter_ms();
        (1..=self.blocks).map(move |number| {
            let mut order: Vec<usize> = (0..arms).collect();
            rng.shuffle(&mut order);
            let washout = Duration::from_millis(washout_ms + rng.u64(0..=jitter_ms));
            Block {
                number,
                order,
                washout,
            }
        })
    }
}

/// A source, under the name that results and guards know it by.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Metric {
    pub name: String,
    #[serde(flatten)]
    pub source: Source,
    pub better: Option<Better>,
    pub timeout_ms: u64,
}

impl Metric {
    pub fn read(&self, span: Duration) -> Job<Edge> {
        self.source
            .read(Duration::from_millis(self.timeout_ms), span)
    }
}

/// One period of every arm.
#[derive(Debug)]
pub struct Block {
    pub number: u32,
    pub order: Vec<usize>,
    /// The same for all of the block's periods.
    pub washout: Duration,
}

/// The letter by which reports call an arm.
pub fn letter(arm: usize) -> char {
    char::from(b'A' + arm as u8)
}

macro_rules! stored_as_text {
    ($($name:ident),*) => {$(
        impl TryFrom<String> for $name {
            type Error = Error;

            fn try_from(text: String) -> Result<Self> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(value: $name) -> String {
                value.to_string()
            }
        }
    )*};
}
stored_as_text!(Arm, Guard, Vary);
