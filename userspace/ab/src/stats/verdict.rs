//! What an interval says about a margin.

use std::f64::consts::SQRT_2;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use special::Error;

use super::{Effect, Horizon, Interval};

/// The normal quantile of four in five, the chance of success that sizes are planned for.
const POWER_Z: f64 = 0.841_621;
/// A verdict must pass more checks than its interval. By simulation, that takes a fifth more blocks.
const CHECKS_COST: f64 = 1.2;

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

    /// Whether an experiment may stop early for it. Equivalence never is: harm that comes now and
    /// then looks just like it until the first time.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Better | Self::Worse | Self::Failed)
    }

    pub fn is_favourable(self) -> bool {
        matches!(self, Self::Better | Self::Equivalent | Self::NoWorse)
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

/// The blocks that find a true `effect` four times in five, if differences scatter by `sd`.
pub fn blocks_for_power(sd: f64, effect: f64, alpha: f64) -> u64 {
    let z = SQRT_2 * (1.0 - alpha).inv_error() + POWER_Z;
    // The 2 pays for estimating the deviation from the same blocks.
    (CHECKS_COST * (z * sd / effect).powi(2) + 2.0).ceil() as u64
}

/// The least of `sizes` at which the sample, grown to it, would get a verdict four times in five
/// if the effect is the one seen: by leaving out zero, or harm beyond the margin.
pub fn size_to_decide(
    effect: &Effect,
    better: Better,
    margin_pct: f64,
    horizon: Horizon,
    sizes: RangeInclusive<u32>,
) -> Option<u32> {
    let Effect { sample, alpha, .. } = effect;
    let gain = better.sign() * sample.mean;
    let distance = gain.abs().max(gain + margin_pct / 100.0);
    let in_time = horizon != Horizon::AcrossHosts;
    let sd = sample.sd
        * if in_time {
            sample.widening(*alpha)
        } else {
            1.0
        };
    let falls_short = |size: &u32| {
        let (n, have) = (f64::from(*size), sample.len() as f64);
        // Only the values still to come can move the mean.
        let luck = POWER_Z * (n - have).max(0.0).sqrt() / n;
        let radius = horizon.radius(n, n - 1.0, *alpha);
        radius.is_none_or(|radius| sd * CHECKS_COST.sqrt() * (radius + luck) >= distance)
    };
    let sizes: Vec<u32> = sizes.collect();
    sizes.get(sizes.partition_point(falls_short)).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sample_sizes_follow_the_power_formula() {
        let blocks = [0.5, 1.0, 2.0, 5.0].map(|sd| blocks_for_power(sd, 0.5, 0.05));
        assert_eq!(blocks, [12, 40, 153, 944]);
    }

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
