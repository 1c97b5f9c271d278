//! Intervals and tests for the mean of a series.

use special::Beta;

/// With fewer values than this, neither autocorrelation nor batch means can be estimated.
const MIN_FOR_BATCHES: usize = 16;
/// Sign patterns are enumerated up to 2^this many, and sampled beyond.
const FLIP_BITS: usize = 12;

/// A two-sided confidence interval.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
}

impl Interval {
    pub fn around(middle: f64, radius: f64) -> Self {
        Self {
            low: middle - radius,
            high: middle + radius,
        }
    }

    /// The least interval that holds both.
    pub fn hull(self, other: Self) -> Self {
        Self {
            low: self.low.min(other.low),
            high: self.high.max(other.high),
        }
    }
}

/// The chance of a t statistic at least this far from zero, by the incomplete beta function.
fn tails(t: f64, freedom: f64) -> f64 {
    let half = freedom / 2.0;
    (freedom / (freedom + t * t)).inc_beta(half, 0.5, half.ln_beta(0.5))
}

/// The t statistic that a two-sided test at `alpha` just accepts.
pub fn critical_t(freedom: f64, alpha: f64) -> f64 {
    let half = freedom / 2.0;
    let ln_beta = half.ln_beta(0.5);
    let x = alpha.inv_inc_beta(half, 0.5, ln_beta);
    // For large samples the inverse has only five digits, which a step of Newton's method mends.
    let t = (freedom * (1.0 - x) / x).sqrt();
    let density = ((half + 0.5) * x.ln() - ln_beta).exp() / freedom.sqrt();
    t + (tails(t, freedom) - alpha) / (2.0 * density)
}

/// With fewer blocks than this, even an arm that wins them all may owe that to the draw.
pub fn fewest_blocks(alpha: f64) -> usize {
    (1.0 - alpha.log2()).ceil() as usize
}

/// Whether events have fallen to one of two sides beyond chance, however often this is asked. It
/// weighs a coin of any bias against a fair one.
pub fn is_lopsided(ours: usize, theirs: usize, alpha: f64) -> bool {
    let (a, b) = (ours as f64, theirs as f64);
    ours > theirs && (a + b) * 2f64.ln() + (a + 1.0).ln_beta(b + 1.0) > -alpha.ln()
}

/// The least chance of success that so many successes and failures allow (Clopper and Pearson).
pub fn least_success_rate(successes: usize, failures: usize, alpha: f64) -> f64 {
    let (a, b) = (successes as f64, failures as f64 + 1.0);
    if successes == 0 {
        0.0
    } else {
        alpha.inv_inc_beta(a, b, a.ln_beta(b))
    }
}

/// When the data are looked at, which decides how wide an honest interval is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Horizon {
    /// Once, after a number of blocks chosen beforehand.
    Fixed,
    /// At any time, and as often as one likes. The interval is tightest near `planned` blocks.
    Anytime { planned: u32 },
    /// After each of a few fixed runs. Every run has half the risk of the one before.
    Repeated { runs: u32 },
    /// Once, at values that have no order: one for each host.
    AcrossHosts,
}

impl Horizon {
    /// The interval's radius for `n` values, in standard deviations; `None` while it is unbounded.
    pub fn radius(self, n: f64, freedom: f64, alpha: f64) -> Option<f64> {
        let fixed = |alpha| Some(critical_t(freedom, alpha) / n.sqrt());
        match self {
            Self::Fixed | Self::AcrossHosts => fixed(alpha),
            Self::Repeated { runs } => fixed(alpha / 2f64.powi(runs as i32 - 1)),
            // The confidence sequence of the scale-invariant t statistic under a normal mixture.
            // For normal values it holds at every n at once.
            Self::Anytime { planned } => {
                // A coarse metric can give a few equal differences by chance, with no scatter.
                if 0.5f64.powf(n - 1.0) > alpha / 2.0 {
                    return None;
                }
                let log_term = -2.0 * alpha.ln();
                let prior = f64::from(planned) / (log_term + log_term.ln_1p());
                let threshold = (alpha * alpha * prior / (n + prior)).powf(1.0 / (freedom + 1.0));
                let q = (1.0 - threshold) * (n + prior) / n;
                (q < 1.0).then(|| (freedom / n * q / (1.0 - q)).sqrt())
            }
        }
    }
}

/// At least two finite values, in the order in which they were measured.
#[derive(Clone, Debug)]
pub struct Sample {
    values: Vec<f64>,
    pub mean: f64,
    pub sd: f64,
    freedom: f64,
}

fn mean_and_sd(values: &[f64]) -> (f64, f64) {
    let n = values.len() as f64;
    let mean = values.iter().sum::<f64>() / n;
    let squares: f64 = values.iter().map(|v| (v - mean).powi(2)).sum();
    (mean, (squares / (n - 1.0)).sqrt())
}

impl Sample {
    pub fn new(values: Vec<f64>) -> Option<Self> {
        let (mean, sd) = mean_and_sd(&values);
        (values.len() >= 2 && sd.is_finite()).then_some(Self {
            freedom: values.len() as f64 - 1.0,
            values,
            mean,
            sd,
        })
    }

    /// Pays for a slope that was fitted to these same values, of which there are three or more.
    pub fn after_fitting(mut self, leverage: f64) -> Self {
        self.sd *= (self.freedom / (self.freedom - 1.0) * (1.0 + leverage)).sqrt();
        self.freedom -= 1.0;
        self
    }

    pub fn values(&self) -> &[f64] {
        &self.values
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    fn n(&self) -> f64 {
        self.len() as f64
    }

    fn t_radius(&self, alpha: f64) -> f64 {
        critical_t(self.freedom, alpha) * self.sd / self.n().sqrt()
    }

    /// The correlation of each value with the next.
    pub fn lag1(&self) -> Option<f64> {
        let products = self
            .values
            .windows(2)
            .map(|w| (w[0] - self.mean) * (w[1] - self.mean));
        let squares: f64 = self.values.iter().map(|v| (v - self.mean).powi(2)).sum();
        (self.len() >= MIN_FOR_BATCHES && squares > 0.0).then(|| products.sum::<f64>() / squares)
    }

    /// Whether neighbours resemble each other beyond chance, as when an effect follows the load.
    pub fn is_autocorrelated(&self) -> bool {
        self.lag1().is_some_and(|r| r > 1.645 / self.n().sqrt())
    }

    /// How much wider than the t interval an honest one is: by batch means or by a first-order
    /// autoregression, whichever asks more. It is 1 for independent values.
    pub fn widening(&self, alpha: f64) -> f64 {
        let Some(r) = self.lag1().filter(|_| self.is_autocorrelated()) else {
            return 1.0;
        };
        let (n, batches) = (self.len(), self.len().isqrt());
        let means = (0..batches).map(|batch| {
            let values = &self.values[batch * n / batches..(batch + 1) * n / batches];
            values.iter().sum::<f64>() / values.len() as f64
        });
        let batched = Self::new(means.collect()).map_or(0.0, |means| means.t_radius(alpha));
        (batched / self.t_radius(alpha)).max(((1.0 + r) / (1.0 - r)).sqrt())
    }

    /// The interval for the mean; `None` while it is unbounded.
    pub fn interval(&self, alpha: f64, horizon: Horizon) -> Option<Interval> {
        let mut radius = self.sd * horizon.radius(self.n(), self.freedom, alpha)?;
        if horizon != Horizon::AcrossHosts {
            radius *= self.widening(alpha);
        }
        Some(Interval::around(self.mean, radius))
    }

    /// Like `interval`, but one huge gain does not put gains in doubt, nor one huge loss losses.
    /// Capping the highest quarter can only lower the mean, so its low end holds for the whole too.
    pub fn skewed_interval(&self, alpha: f64, horizon: Horizon) -> Option<Interval> {
        let mut sorted = self.values.clone();
        sorted.sort_by(f64::total_cmp);
        let quarter = self.len() / 4;
        let within = |floor: f64, cap: f64| {
            let values = self.values.iter().map(|value| value.clamp(floor, cap));
            Self::new(values.collect())?.interval(alpha, horizon)
        };
        let whole = self.interval(alpha, horizon)?;
        let capped = within(f64::MIN, sorted[self.len() - 1 - quarter])?;
        let floored = within(sorted[quarter], f64::MAX)?;
        Some(Interval {
            low: whole.low.max(capped.low),
            high: whole.high.min(floored.high),
        })
    }

    /// The two-sided p-value of the t test for a mean of zero.
    pub fn p_value(&self) -> f64 {
        let t = self.mean.abs() / (self.sd / self.n().sqrt());
        match t {
            t if t.is_nan() => 1.0,
            t if t.is_infinite() => 0.0,
            t => tails(t, self.freedom),
        }
    }

    /// The sums that other draws of the order would have given, were the arms alike. The first
    /// is the draw that happened.
    fn relabelled_sums(&self) -> impl Iterator<Item = f64> {
        let exhaustive = self.len() <= FLIP_BITS;
        let mut rng = fastrand::Rng::with_seed(0);
        (0..1usize << self.len().min(FLIP_BITS)).map(move |pattern| {
            let signed = self.values.iter().enumerate().map(|(i, value)| {
                let flip = if exhaustive {
                    pattern >> i & 1 == 1
                } else {
                    pattern > 0 && rng.bool()
                };
                if flip { -value } else { *value }
            });
            signed.sum()
        })
    }

    fn share_of_relabellings(&self, holds: impl Fn(f64) -> bool) -> f64 {
        let hits = self.relabelled_sums().filter(|sum| holds(*sum)).count();
        hits as f64 / (1usize << self.len().min(FLIP_BITS)) as f64
    }

    /// The p-value of the sign-flip test, which assumes nothing about the distribution.
    pub fn permutation_p_value(&self) -> f64 {
        // The slack keeps rounding from splitting sums that are equal.
        let observed = (self.mean * self.n()).abs() * (1.0 - 1e-9);
        self.share_of_relabellings(|sum| sum.abs() >= observed)
    }

    /// Whether the sign-flip test finds the mean to differ from zero.
    pub fn passes_permutation(&self, alpha: f64) -> bool {
        // Hoeffding's bound settles a clear case without the work.
        let squares: f64 = self.values.iter().map(|v| v * v).sum();
        let bound = 2.0 * (-(self.mean * self.n()).powi(2) / (2.0 * squares)).exp();
        bound <= alpha || self.permutation_p_value() <= alpha.max(0.5f64.powi(FLIP_BITS as i32))
    }

    /// How often the t test names a winner when the labels are drawn afresh: its real
    /// false-positive rate on this host's noise.
    pub fn false_positive_rate(&self, alpha: f64) -> f64 {
        let n = self.n();
        let critical = critical_t(n - 1.0, alpha);
        let squares: f64 = self.values.iter().map(|v| v * v).sum();
        self.share_of_relabellings(|sum| {
            let variance = (squares - sum * sum / n).max(0.0) / (n - 1.0);
            sum.abs() > critical * (variance * n).sqrt()
        })
    }
}

/// Holm's adjustment of a family of p-values, returned in the same order.
pub fn holm(p_values: &[f64]) -> Vec<f64> {
    let mut order: Vec<usize> = (0..p_values.len()).collect();
    order.sort_by(|&a, &b| p_values[a].total_cmp(&p_values[b]));
    let mut adjusted = vec![0.0; p_values.len()];
    let mut floor = 0.0f64;
    for (rank, &i) in order.iter().enumerate() {
        floor = floor.max(p_values[i] * (p_values.len() - rank) as f64);
        adjusted[i] = floor.min(1.0);
    }
    adjusted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holm_steps_down_and_never_decreases() {
        let adjusted = holm(&[0.04, 0.01, 0.03, 0.005, 0.9]);
        for (got, want) in adjusted.iter().zip([0.09, 0.04, 0.09, 0.025, 0.9]) {
            assert!((got - want).abs() < 1e-12, "{adjusted:?}");
        }
    }

    #[test]
    fn critical_values_match_scipy() {
        for (n, wanted) in [
            (2, [12.706204736174705, 6366.197671315936]),
            (4, [3.1824463052837086, 28.000130010948972]),
            (8, [2.3646242515927844, 7.8845842624166025]),
            (201, [1.9718962236339093, 3.9704968515029493]),
            (2000, [1.9611514201705618, 3.898457603259806]),
            (100_000, [1.9599877077718448, 3.890748846955418]),
        ] {
            for (alpha, wanted) in [0.05, 0.0001].into_iter().zip(wanted) {
                let got = critical_t(f64::from(n - 1), alpha);
                assert!((got / wanted - 1.0).abs() < 1e-7, "{n}, {alpha}: {got}");
            }
        }
    }

    /// P(|t| < `t`) by the finite series for whole degrees of freedom (Abramowitz and Stegun
    /// 26.7.3 and 26.7.4), which shares nothing with the library's incomplete beta function.
    fn central_share(t: f64, freedom: u32) -> f64 {
        let angle = (t / f64::from(freedom).sqrt()).atan();
        let (sin, cos) = angle.sin_cos();
        let odd = freedom % 2;
        let (mut term, mut sum) = (cos.powi(odd as i32), 0.0);
        for k in (2 + odd..=freedom).step_by(2) {
            sum += term;
            term *= cos * cos * f64::from(k - 1) / f64::from(k);
        }
        if odd == 1 {
            (angle + sin * sum) / std::f64::consts::FRAC_PI_2
        } else {
            sin * sum
        }
    }

    #[test]
    fn every_size_up_to_the_limit_has_the_right_critical_value_and_p_value() {
        for freedom in 1..crate::plan::MAX_BLOCKS {
            for alpha in [0.4, 0.05, 0.05 / 7.0, 0.0001 / 70.0] {
                let t = critical_t(freedom.into(), alpha);
                let p_value = tails(t, freedom.into());
                for tails in [1.0 - central_share(t, freedom), p_value] {
                    assert!(
                        (tails / alpha - 1.0).abs() < 1e-5,
                        "{freedom}, {alpha}: {t}"
                    );
                }
            }
        }
    }

    #[test]
    fn a_fair_coin_is_allowed_seven_heads_and_a_verdict_takes_six_blocks() {
        assert!(!is_lopsided(7, 0, 0.05) && is_lopsided(8, 0, 0.05) && !is_lopsided(0, 8, 0.05));
        assert_eq!([0.2, 0.05, 0.025].map(fewest_blocks), [4, 6, 7]);
    }

    #[test]
    fn thirty_successes_allow_one_failure_in_ten() {
        assert!((least_success_rate(30, 0, 0.05) - 0.05f64.powf(1.0 / 30.0)).abs() < 1e-6);
    }

    #[test]
    fn too_few_or_overflowing_values_are_no_sample() {
        for values in [
            vec![],
            vec![1.0],
            vec![f64::MAX, -f64::MAX],
            vec![f64::NAN, 1.0],
        ] {
            assert!(Sample::new(values).is_none());
        }
    }

    #[test]
    fn the_anytime_interval_starts_unbounded() {
        let sample = Sample::new(vec![1.0; 6]).unwrap();
        assert_eq!(
            sample.interval(0.05, Horizon::Anytime { planned: 30 }),
            None
        );
    }
}
