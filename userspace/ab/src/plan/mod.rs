//! What an experiment will do. It is fixed before the first period and stored with the results,
//! so the serialised form of everything here is part of the results format.

mod guard;

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use serde::{Deserialize, Serialize};

pub use guard::{Guard, PRIMARY, percentage};

use crate::job::Job;
use crate::metrics::edge::Edge;
use crate::metrics::source::Source;
pub use crate::stats::Better;

/// As many as a plot can tell apart by colour.
pub const MAX_ARMS: usize = 8;
pub const MAX_BLOCKS: u32 = 10_000;
const MAX_GUARDS: usize = 32;
const MAX_DURATION_MS: u64 = 7 * 24 * 3600 * 1000;
/// The kernel's counters advance by ticks, so anything shorter measures rounding.
const MIN_PERIOD_MS: u64 = 100;

/// The design of an experiment. Results can be pooled only if their plans are equal.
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
}

impl Plan {
    pub fn validate(&self) -> Result<()> {
        let arms = self.arms.len();
        ensure!(
            (2..=MAX_ARMS).contains(&arms),
            "give --arm 2 to {MAX_ARMS} times, not {arms}; the first is the baseline"
        );
        self.validate_all_but_arms()
    }

    pub fn validate_all_but_arms(&self) -> Result<()> {
        ensure!(
            (2..=MAX_BLOCKS).contains(&self.blocks),
            "--blocks must be 2 to {MAX_BLOCKS}"
        );
        ensure!(
            !self.stop_early || self.blocks >= 10,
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
        self.metric.validate()
    }

    /// The user's metrics, the primary first.
    pub fn metrics(&self) -> Vec<Metric> {
        vec![Metric {
            name: PRIMARY.into(),
            source: self.metric.clone(),
            better: Some(self.better),
            timeout_ms: self.metric_timeout_ms,
        }]
    }

    /// Each arm's share of `alpha`, so that all their intervals hold together (Bonferroni).
    pub fn alpha_per_arm(&self) -> f64 {
        self.alpha / (self.arms.len() - 1) as f64
    }

    /// The blocks that `seed` stands for, from block 1.
    pub fn schedule(&self, seed: u64) -> impl Iterator<Item = Block> + use<> {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (arms, washout_ms) = (self.arms.len(), self.washout_ms);
        // Without jitter, periods could lock onto a job that cron starts every minute.
        let jitter_ms = washout_ms.min(self.period_ms / 10);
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

/// The kernel's own scheduler, or a command line that attaches another.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Arm {
    text: String,
    words: Vec<String>,
}

impl Arm {
    /// The program and its arguments, unless this is the kernel's scheduler.
    pub fn command(&self) -> Option<&[String]> {
        (self.words != ["kernel"]).then_some(&self.words)
    }
}

impl PartialEq for Arm {
    fn eq(&self, other: &Self) -> bool {
        self.words == other.words
    }
}

impl FromStr for Arm {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let words = shlex::split(text).context("a quote is not closed")?;
        ensure!(
            !words.is_empty(),
            "an arm is `kernel` or a scheduler's command line"
        );
        ensure!(
            words[0] != "kernel" || words.len() == 1,
            "the arm `kernel` takes no arguments"
        );
        Ok(Self {
            text: text.trim().into(),
            words,
        })
    }
}

impl fmt::Display for Arm {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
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
stored_as_text!(Arm, Guard);
