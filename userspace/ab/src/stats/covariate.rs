//! Taking out of the readings what a covariate, such as the offered load, explains (CUPED).

use super::{Pairs, Sample, Scale};

/// With fewer blocks, the slope costs more than it saves.
const MIN_BLOCKS: usize = 5;

/// The line through the differences within blocks, which drift does not reach.
pub struct Adjustment {
    scale: Scale,
    covariate_scale: Scale,
    slope: f64,
    centre: f64,
    /// The share of variance that not knowing the slope adds to the effect.
    pub leverage: f64,
}

impl Adjustment {
    /// `readings` and `covariates` are of the same blocks.
    pub fn fit(readings: &Pairs, covariates: &Pairs) -> Option<Self> {
        let (scale, covariate_scale) = (Scale::of(&readings.0), Scale::of(&covariates.0));
        let differences = |pairs: &Pairs, scale: Scale| {
            let difference = |&(baseline, arm): &(f64, f64)| scale.onto(arm) - scale.onto(baseline);
            Sample::new(pairs.0.iter().map(difference).collect())
        };
        let y = differences(readings, scale)?;
        let x = differences(covariates, covariate_scale)?;
        let n = x.len() as f64;
        let squares = x.sd.powi(2) * (n - 1.0);
        let products = x.values().iter().zip(y.values());
        let products: f64 = products.map(|(a, b)| (a - x.mean) * (b - y.mean)).sum();
        let levels = covariates.0.iter().map(|pair| covariate_scale.onto(pair.0));
        (x.len() >= MIN_BLOCKS && x.sd > 1e-9 * x.mean.abs()).then(|| Self {
            scale,
            covariate_scale,
            slope: products / squares,
            centre: levels.sum::<f64>() / n,
            leverage: n * x.mean.powi(2) / squares,
        })
    }

    /// What `reading` would have been with the covariate at its usual level.
    pub fn apply(&self, reading: f64, covariate: f64) -> f64 {
        let excess = self.slope * (self.covariate_scale.onto(covariate) - self.centre);
        match self.scale {
            Scale::LogRatio => reading * (-excess).exp(),
            Scale::Difference => reading - excess,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::{Effect, Horizon};

    /// The reference is SciPy 1.17.1: with `fit = scipy.stats.linregress(np.log(xb / xa),
    /// np.log(b / a))`, `100 * np.expm1(fit.intercept ± t.ppf(0.975, 5) * fit.intercept_stderr)`.
    #[test]
    fn the_effect_is_the_intercept_of_a_regression() {
        let pairs = |a: [f64; 7], b: [f64; 7]| Pairs(a.into_iter().zip(b).collect());
        let readings = pairs(
            [10.0, 12.0, 9.0, 14.0, 11.0, 10.0, 13.0],
            [12.0, 11.0, 10.0, 13.0, 14.0, 10.5, 16.0],
        );
        let loads = pairs(
            [50.0, 61.0, 44.0, 70.0, 56.0, 49.0, 66.0],
            [58.0, 53.0, 48.0, 62.0, 69.0, 50.0, 77.0],
        );
        let fit = Adjustment::fit(&readings, &loads).unwrap();
        let adjusted = readings.0.iter().zip(&loads.0);
        let adjusted = adjusted.map(|(y, x)| (fit.apply(y.0, x.0), fit.apply(y.1, x.1)));
        let effect = Effect::within(&Pairs(adjusted.collect()), 0.05, Horizon::Fixed).unwrap();
        let got = effect
            .after_fitting(fit.leverage)
            .interval_percent()
            .unwrap();
        assert!(
            (got.low - 2.664732000).abs() + (got.high - 5.584423134).abs() < 1e-7,
            "{got:?}"
        );
    }
}
