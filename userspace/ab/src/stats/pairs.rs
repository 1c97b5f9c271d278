//! From pairs of readings to an effect in percent.

use super::{Horizon, Interval, Sample};

/// How a pair of readings becomes one difference.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scale {
    /// The logarithm of their ratio, so that a busy hour weighs no more than a quiet one.
    LogRatio,
    /// Their difference over the baseline's mean, for metrics that reach zero or below.
    Difference,
}

impl Scale {
    /// The scale that suits all of these readings.
    pub fn of<'a>(pairs: impl IntoIterator<Item = &'a (f64, f64)>) -> Self {
        let positive = pairs
            .into_iter()
            .all(|&(baseline, arm)| baseline > 0.0 && arm > 0.0);
        if positive {
            Self::LogRatio
        } else {
            Self::Difference
        }
    }

    /// Where differences of readings are taken.
    pub fn onto(self, reading: f64) -> f64 {
        match self {
            Self::LogRatio => reading.ln(),
            Self::Difference => reading,
        }
    }

    pub fn percent(self, difference: f64) -> f64 {
        let share = match self {
            Self::LogRatio => difference.exp_m1(),
            Self::Difference => difference,
        };
        // Two blocks at a small alpha can give an interval beyond any number.
        (100.0 * share).min(f64::MAX)
    }

    pub fn interval_percent(self, Interval { low, high }: Interval) -> Interval {
        Interval {
            low: self.percent(low),
            high: self.percent(high),
        }
    }
}

/// The baseline's reading and an arm's, for each block that has both.
#[derive(Clone, Debug, Default)]
pub struct Pairs(pub Vec<(f64, f64)>);

impl Pairs {
    pub fn means(&self) -> Option<(f64, f64)> {
        let n = self.0.len() as f64;
        let add = |(a, b), pair: &(f64, f64)| (a + pair.0 / n, b + pair.1 / n);
        (n > 0.0).then(|| self.0.iter().fold((0.0, 0.0), add))
    }

    /// Whether every reading is the same number, which is how a frozen source looks.
    pub fn is_constant(&self) -> bool {
        self.0.len() > 1 && self.0.iter().all(|&(a, b)| a == self.0[0].0 && b == a)
    }

    /// Not finite with a baseline of zero, of which no percentage exists.
    fn differences(&self, scale: Scale) -> Vec<f64> {
        let unit = self.means().map_or(0.0, |means| means.0.abs());
        let differences = self.0.iter().map(|(baseline, arm)| match scale {
            Scale::LogRatio => (arm / baseline).ln(),
            Scale::Difference => (arm - baseline) / unit,
        });
        differences.collect()
    }
}

/// An arm's effect on a metric.
#[derive(Clone, Debug)]
pub struct Effect {
    pub scale: Scale,
    /// One value per block, or one per host when several are pooled.
    pub sample: Sample,
    /// The baseline's typical reading, which the effect is a change of.
    pub baseline: f64,
    pub alpha: f64,
    pub horizon: Horizon,
}

impl Effect {
    /// The effect on one host.
    pub fn within(pairs: &Pairs, alpha: f64, horizon: Horizon) -> Option<Self> {
        Self::new(std::slice::from_ref(pairs), alpha, horizon)
    }

    /// Across hosts, each counts once, so that the interval takes in how much they differ.
    pub fn new(hosts: &[Pairs], alpha: f64, horizon: Horizon) -> Option<Self> {
        let scale = Scale::of(hosts.iter().flat_map(|pairs| &pairs.0));
        Self::on(scale, hosts, alpha, horizon)
    }

    pub fn on(scale: Scale, hosts: &[Pairs], alpha: f64, horizon: Horizon) -> Option<Self> {
        let sample = |pairs: &Pairs| Sample::new(pairs.differences(scale));
        let sample = if horizon == Horizon::AcrossHosts {
            let means = hosts.iter().filter_map(|pairs| Some(sample(pairs)?.mean));
            Sample::new(means.collect())?
        } else {
            sample(hosts.first()?)?
        };
        let pairs = hosts.iter().flat_map(|pairs| &pairs.0);
        let count = pairs.clone().count() as f64;
        let level: f64 = pairs.map(|pair| scale.onto(pair.0) / count).sum();
        Some(Self {
            baseline: if scale == Scale::LogRatio {
                level.exp()
            } else {
                level
            },
            scale,
            sample,
            alpha,
            horizon,
        })
    }

    /// See [`Sample::after_fitting`].
    pub fn after_fitting(self, leverage: f64) -> Self {
        Self {
            sample: self.sample.after_fitting(leverage),
            ..self
        }
    }

    pub fn percent(&self) -> f64 {
        self.scale.percent(self.sample.mean)
    }

    /// The arm's typical reading. Of a fall to zero, rounding would leave a trace.
    pub fn arm(&self) -> f64 {
        let level = self.baseline + self.baseline.abs() * self.percent() / 100.0;
        if level.abs() < 1e-12 * self.baseline.abs() {
            0.0
        } else {
            level
        }
    }

    pub fn interval_percent(&self) -> Option<Interval> {
        let interval = self.sample.interval(self.alpha, self.horizon)?;
        Some(self.scale.interval_percent(interval))
    }
}

/// The reference figures come from SciPy 1.17.1, with `a` and `b` as each test has them:
///
/// ```text
/// test = scipy.stats.ttest_rel(np.log(b), np.log(a))
/// 100 * np.expm1(test.confidence_interval(0.95)), test.pvalue
/// scipy.stats.permutation_test((np.log(b / a),), np.mean, permutation_type="samples").pvalue
/// 100 * np.array(scipy.stats.ttest_rel(b, a).confidence_interval()) / a.mean()
/// 100 * np.expm1(scipy.stats.ttest_1samp(np.log(ratios), 0).confidence_interval())
/// ```
#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(a: &[f64], b: &[f64]) -> Pairs {
        Pairs(a.iter().copied().zip(b.iter().copied()).collect())
    }

    #[track_caller]
    fn assert_interval(effect: &Effect, low: f64, high: f64) {
        let got = effect.interval_percent().unwrap();
        assert!(
            (got.low - low).abs() < 1e-7 && (got.high - high).abs() < 1e-7,
            "{got:?}"
        );
    }

    #[test]
    fn ratios_match_scipy() {
        let a = [
            1012.3, 998.1, 1005.7, 1021.9, 990.4, 1003.3, 1015.0, 987.6, 1008.8, 1001.2,
        ];
        let b = [
            1019.8, 1001.0, 1015.2, 1020.4, 999.9, 1010.1, 1016.7, 998.3, 1012.5, 1009.0,
        ];
        let effect = |alpha| Effect::within(&pairs(&a, &b), alpha, Horizon::Fixed).unwrap();
        assert_interval(&effect(0.05), 0.30032644144519294, 0.871659112865288);
        assert_interval(&effect(0.025), 0.24709390702308287, 0.9252232996827253);
        assert!((effect(0.05).percent() - 0.5855871271355211).abs() < 1e-10);
        assert!((effect(0.05).sample.p_value() - 0.0012008381787340923).abs() < 1e-10);
        assert_eq!(effect(0.05).sample.permutation_p_value(), 0.00390625);
    }

    #[test]
    fn differences_match_scipy_when_a_reading_is_zero() {
        let pairs = pairs(
            &[0.0, 3.0, 1.0, 4.0, 2.0, 5.0],
            &[2.0, 4.0, 1.0, 7.0, 3.0, 5.0],
        );
        let effect = Effect::within(&pairs, 0.05, Horizon::Fixed).unwrap();
        assert_interval(&effect, -2.406841001532296, 95.74017433486563);
    }

    #[test]
    fn pooling_matches_scipy_and_ignores_each_hosts_level_and_length() {
        let hosts = [
            (1.01, 5.0, 2),
            (1.02, 900.0, 50),
            (1.005, 1.0, 3),
            (1.015, 70.0, 9),
        ]
        .map(|(ratio, level, blocks)| Pairs(vec![(level, level * ratio); blocks]));
        let effect = Effect::new(&hosts, 0.05, Horizon::AcrossHosts).unwrap();
        assert_interval(&effect, 0.2265150735083165, 2.2808184983095496);
    }

    #[test]
    fn a_baseline_of_zero_has_no_percentage() {
        assert!(
            Effect::within(&pairs(&[0.0; 3], &[0.0, 1.0, 2.0]), 0.05, Horizon::Fixed).is_none()
        );
    }
}
