//! What an interval says about a margin.

use serde::{Deserialize, Serialize};

use super::{Effect, Interval, blocks_for_power};

/// Which way a metric should move.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Better {
    Higher,
    Lower,
}

impl Better {
    pub fn sign(self) -> f64 {
        if self == Self::Higher { 1.0 } else { -1.0 }
    }

    /// An interval of changes, turned so that positive is good.
    pub fn gain(self, change: Interval) -> Interval {
        match self {
            Self::Higher => change,
            Self::Lower => Interval {
                low: -change.high,
                high: -change.low,
            },
        }
    }
}

/// The answer for one arm against the baseline.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// The whole interval is within the margin, whether or not it includes zero.
    Equivalent,
    Better,
    Worse,
    /// Any harm is less than the margin.
    NoWorse,
    Inconclusive,
    /// The arm did not load, was ejected or tripped a guard, whatever its figures were.
    Failed,
}

impl Verdict {
    /// Judges an interval in percent.
    pub fn of(interval: Interval, better: Better, margin_pct: f64) -> Self {
        let gain = better.gain(interval);
        if gain.low > -margin_pct && gain.high < margin_pct {
            Self::Equivalent
        } else if gain.low > 0.0 {
            Self::Better
        } else if gain.high < 0.0 {
            Self::Worse
        } else if gain.low > -margin_pct {
            Self::NoWorse
        } else {
            Self::Inconclusive
        }
    }

    /// Whether an experiment that may stop early has its answer.
    pub fn is_final(self) -> bool {
        !matches!(self, Self::NoWorse | Self::Inconclusive)
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::Equivalent => "equivalent",
            Self::Better => "better",
            Self::Worse => "worse",
            Self::NoWorse => "no worse",
            Self::Inconclusive => "inconclusive",
            Self::Failed => "failed",
        }
    }
}

/// The sample size that an inconclusive comparison calls for: enough to find an effect the size of
/// the margin, and for the present estimate to earn a verdict.
pub fn blocks_to_decide(effect: &Effect, better: Better, margin_pct: f64, alpha: f64) -> u64 {
    let have = effect.sample.len() as u64;
    let for_power = blocks_for_power(effect.sample.sd, margin_pct / 100.0, alpha);
    let for_estimate = effect.interval_percent().map_or(0, |interval| {
        let gain = better.sign() * effect.percent();
        let decisive_radius = gain.abs().max(gain + margin_pct);
        let radius = (interval.high - interval.low) / 2.0;
        (have as f64 * (radius / decisive_radius).powi(2)).ceil() as u64
    });
    for_power.max(for_estimate).max(have + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn verdicts_take_precedence_in_order_and_mirror_with_the_direction() {
        for (low, high, want) in [
            (-0.4, 0.4, Verdict::Equivalent),
            (0.1, 0.4, Verdict::Equivalent),
            (-0.4, -0.1, Verdict::Equivalent),
            (0.1, 0.6, Verdict::Better),
            (-0.6, -0.1, Verdict::Worse),
            (-0.4, 0.6, Verdict::NoWorse),
            (0.0, 0.6, Verdict::NoWorse),
            (-0.6, 0.4, Verdict::Inconclusive),
            (-0.5, 0.5, Verdict::Inconclusive),
        ] {
            assert_eq!(
                Verdict::of(Interval { low, high }, Better::Higher, 0.5),
                want
            );
            assert_eq!(
                Verdict::of(
                    Interval {
                        low: -high,
                        high: -low
                    },
                    Better::Lower,
                    0.5
                ),
                want
            );
        }
    }
}
