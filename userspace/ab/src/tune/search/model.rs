//! What the trials say about the points that were not tried: a Gaussian process.
//!
//! A score is the sum of the arm's own level, a smooth curve for each axis, an interaction of those
//! axes, a drift in time and noise. Forty trials cannot say how large each part is, so the sizes
//! are not fitted but sampled (Metropolis), from a prior under which most axes do nothing. Every
//! prediction is an average over such samples.

use fastrand::Rng;

use super::grid::{Axis, Grid, Point};

/// The variances that a part may have, where the scores' own is 1. Repeats are prior weight.
const CURVE: &[f64] = &[0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.04, 0.12, 0.4, 1.2, 4.0];
const INTERACTION: &[f64] = &[0.0, 0.0, 0.02, 0.1, 0.5, 1.5];
const DRIFT: &[f64] = &[0.0, 0.01, 0.04, 0.15, 0.5, 2.0];
const NOISE: &[f64] = &[0.002, 0.005, 0.01, 0.02, 0.04, 0.08, 0.15, 0.3, 0.6, 1.0];
/// Over how much of an axis a curve stays like itself.
const REACH: &[f64] = &[0.3, 0.6, 1.2];
/// The same for the drift, in periods.
const MEMORY: &[f64] = &[5.0, 15.0, 45.0];

/// The scale of the improvement's distribution, in standard deviations. 0.55 would be the model's
/// own. Twice that explores more, which pays because only the final choice counts.
const CURIOSITY: f64 = 1.2;

/// Matérn's correlation of smoothness 5/2.
fn likeness(distance: f64) -> f64 {
    let r = 5f64.sqrt() * distance.min(1e3);
    (1.0 + r + r * r / 3.0) * (-r).exp()
}

/// A trial's point and its score. Scores have a mean of 0 and a variance of 1.
pub struct Observation<'a> {
    pub point: &'a Point,
    pub score: f64,
}

/// One guess at the size of each part, as indices into the lists above.
#[derive(Clone)]
struct Sizes {
    /// By arm and axis: of [`CURVE`] and of [`REACH`].
    curves: Vec<Vec<(usize, usize)>>,
    interaction: usize,
    drift: usize,
    memory: usize,
    noise: usize,
}

/// The likeness of each two levels of an axis.
type Table = Vec<Vec<f64>>;

pub struct Model {
    /// By arm, axis and reach.
    tables: Vec<Vec<Vec<Table>>>,
    /// Where the sampler stands. It goes on from there when a trial has been added.
    sizes: Sizes,
}

/// The covariance of true scores, for one guess at the sizes.
#[derive(Clone)]
struct Kernel<'a> {
    /// By arm: the axes that have a curve, and its variance.
    curves: Vec<Vec<(usize, f64, &'a Table)>>,
    interaction: f64,
}

impl Kernel<'_> {
    fn between(&self, a: &Point, b: &Point) -> f64 {
        if a.arm != b.arm {
            return 0.0;
        }
        let (mut sum, mut product) = (1.0, self.interaction);
        for &(axis, variance, table) in &self.curves[a.arm] {
            let alike = table[a.levels[axis]][b.levels[axis]];
            sum += variance * alike;
            product *= alike;
        }
        sum + product
    }
}

#[derive(Clone)]
struct Fit<'a> {
    sizes: Sizes,
    kernel: Kernel<'a>,
    factor: Cholesky,
    /// Whitened.
    scores: Vec<f64>,
    log_likelihood: f64,
}

impl<'a> Fit<'a> {
    fn new(tables: &'a [Vec<Vec<Table>>], sizes: Sizes, seen: &[Observation]) -> Self {
        let curves = sizes.curves.iter().zip(tables).map(|(curves, tables)| {
            let curves = curves.iter().enumerate();
            let curves =
                curves.map(|(axis, &(size, reach))| (axis, CURVE[size], &tables[axis][reach]));
            curves.filter(|curve| curve.1 > 0.0).collect()
        });
        let kernel = Kernel {
            curves: curves.collect(),
            interaction: INTERACTION[sizes.interaction],
        };
        let drift = |lag| DRIFT[sizes.drift] * likeness(lag as f64 / MEMORY[sizes.memory]);
        let mut by_lag = Vec::from_iter((0..=seen.len()).map(drift));
        by_lag[0] += NOISE[sizes.noise];
        let factor = Cholesky::new(seen.len(), |row, column| {
            kernel.between(seen[row].point, seen[column].point) + by_lag[row - column]
        });
        let scores = factor.whiten(seen.iter().map(|one| one.score));
        Self {
            log_likelihood: -0.5 * dot(&scores, &scores) - factor.log_determinant(),
            sizes,
            kernel,
            factor,
            scores,
        }
    }
}

impl Sizes {
    /// Draws one size afresh from its prior.
    fn vary(&self, rng: &mut Rng) -> Self {
        let mut sizes = self.clone();
        let axes = sizes.curves.iter().map(Vec::len).sum::<usize>();
        let choice = rng.usize(..axes + 3);
        match (
            sizes.curves.iter_mut().flatten().nth(choice),
            choice.checked_sub(axes),
        ) {
            (Some(curve), _) => *curve = (rng.usize(..CURVE.len()), rng.usize(..REACH.len())),
            (_, Some(0)) => sizes.interaction = rng.usize(..INTERACTION.len()),
            (_, Some(1)) => {
                (sizes.drift, sizes.memory) = (rng.usize(..DRIFT.len()), rng.usize(..MEMORY.len()))
            }
            _ => sizes.noise = rng.usize(..NOISE.len()),
        }
        sizes
    }
}

impl Model {
    pub fn new(grid: &Grid) -> Self {
        let tables = |axis: &Axis| {
            let levels = 0..axis.positions.len();
            let row = |a, reach| {
                levels
                    .clone()
                    .map(|b| likeness(axis.distance(a, b) / reach))
                    .collect()
            };
            let table = |&reach: &f64| levels.clone().map(|a| row(a, reach)).collect();
            REACH.iter().map(table).collect()
        };
        let arms = grid.0.iter();
        Self {
            tables: arms
                .clone()
                .map(|axes| axes.iter().map(tables).collect())
                .collect(),
            sizes: Sizes {
                curves: arms
                    .map(|axes| vec![(CURVE.len() - 3, 1); axes.len()])
                    .collect(),
                interaction: 0,
                drift: 2,
                memory: 1,
                noise: NOISE.len() / 2,
            },
        }
    }

    /// `seen` has an observation for each period so far, in order.
    pub fn belief<'a>(
        &'a mut self,
        seen: &'a [Observation],
        samples: usize,
        rng: &mut Rng,
    ) -> Belief<'a> {
        let steps = 2 * (self.sizes.curves.iter().map(Vec::len).sum::<usize>() + 3);
        let mut fit = Fit::new(&self.tables, self.sizes.clone(), seen);
        let mut fits = Vec::new();
        let warm_up = samples / 4;
        for sample in 0..warm_up + samples {
            for _ in 0..steps {
                let other = Fit::new(&self.tables, fit.sizes.vary(rng), seen);
                if rng.f64().ln() < other.log_likelihood - fit.log_likelihood {
                    fit = other;
                }
            }
            fits.extend((sample >= warm_up).then(|| fit.clone()));
        }
        self.sizes = fit.sizes;
        let weights = fits
            .iter()
            .map(|fit| fit.factor.weights(&fit.scores))
            .collect();
        Belief {
            seen,
            fits,
            weights,
        }
    }
}

/// The posterior, free of drift and noise.
pub struct Belief<'a> {
    seen: &'a [Observation<'a>],
    fits: Vec<Fit<'a>>,
    /// By fit: what each observation counts for in a mean.
    weights: Vec<Vec<f64>>,
}

impl Belief<'_> {
    fn covariances(&self, fit: &Fit, point: &Point) -> impl Iterator<Item = f64> {
        let covariance = |one: &Observation| fit.kernel.between(point, one.point);
        self.seen.iter().map(covariance)
    }

    fn average(&self, of: impl Fn(usize, &Fit) -> f64) -> f64 {
        let each = self
            .fits
            .iter()
            .enumerate()
            .map(|(index, fit)| of(index, fit));
        each.sum::<f64>() / self.fits.len() as f64
    }

    pub fn mean(&self, point: &Point) -> f64 {
        self.average(|index, fit| {
            let terms = self.covariances(fit, point).zip(&self.weights[index]);
            terms.map(|(covariance, weight)| covariance * weight).sum()
        })
    }

    /// The probability that this axis has any effect.
    pub fn relevance(&self, arm: usize, axis: usize) -> f64 {
        self.average(|_, fit| f64::from(CURVE[fit.sizes.curves[arm][axis].0] > 0.0))
    }

    /// A function that gives how much a point can be expected to improve on `leader`, counting a
    /// loss as nothing. The leader's own score is no surer than any other, so it is the
    /// difference of the two that is predicted.
    pub fn promise_over<'b>(&'b self, leader: &'b Point) -> impl Fn(&Point) -> f64 + 'b {
        let whitened = |fit: &Fit, point: &Point| fit.factor.whiten(self.covariances(fit, point));
        let leaders = Vec::from_iter(self.fits.iter().map(|fit| whitened(fit, leader)));
        move |point| {
            self.average(|index, fit| {
                let mut contrast = whitened(fit, point);
                contrast
                    .iter_mut()
                    .zip(&leaders[index])
                    .for_each(|(own, led)| *own -= led);
                let prior = |a, b| fit.kernel.between(a, b);
                let variance =
                    prior(point, point) + prior(leader, leader) - 2.0 * prior(point, leader);
                let spread = (variance - dot(&contrast, &contrast)).max(1e-12).sqrt();
                // The mean of the positive part of a logistic variable.
                let (scale, mean) = (CURIOSITY * spread, dot(&contrast, &fit.scores));
                mean.max(0.0) + scale * (-mean.abs() / scale).exp().ln_1p()
            })
        }
    }
}

/// As far as the shorter goes.
fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// The rows of the lower triangle L for which L Lᵀ is a given matrix.
#[derive(Clone)]
struct Cholesky(Vec<Vec<f64>>);

impl Cholesky {
    /// `entry` is asked for the lower triangle only. The least noise keeps it well conditioned.
    fn new(size: usize, entry: impl Fn(usize, usize) -> f64) -> Self {
        let mut factor = Self(Vec::with_capacity(size));
        for row in 0..size {
            let mut entries = factor.whiten((0..row).map(|column| entry(row, column)));
            entries.push((entry(row, row) - dot(&entries, &entries)).sqrt());
            factor.0.push(entries);
        }
        factor
    }

    /// Solves L x = `vector`.
    fn whiten(&self, vector: impl Iterator<Item = f64>) -> Vec<f64> {
        let mut solved = Vec::with_capacity(self.0.len() + 1);
        for (row, value) in self.0.iter().zip(vector) {
            solved.push((value - dot(row, &solved)) / row[solved.len()]);
        }
        solved
    }

    /// Solves Lᵀ x = `whitened`.
    fn weights(&self, whitened: &[f64]) -> Vec<f64> {
        let mut solved = whitened.to_vec();
        for (index, row) in self.0.iter().enumerate().rev() {
            solved[index] /= row[index];
            for earlier in 0..index {
                solved[earlier] -= row[earlier] * solved[index];
            }
        }
        solved
    }

    fn log_determinant(&self) -> f64 {
        self.0
            .iter()
            .enumerate()
            .map(|(index, row)| row[index].ln())
            .sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_factor_solves_its_matrix() {
        let matrix = [[4.0, 2.0, -2.0], [2.0, 10.0, 2.0], [-2.0, 2.0, 6.0]];
        let factor = Cholesky::new(3, |row, column| matrix[row][column]);
        assert_eq!(factor.0, [vec![2.0], vec![1.0, 3.0], vec![-1.0, 1.0, 2.0]]);
        let product = matrix.map(|row| dot(&row, &[1.0, -2.0, 3.0]));
        assert_eq!(
            factor.weights(&factor.whiten(product.into_iter())),
            [1.0, -2.0, 3.0]
        );
        assert!((factor.log_determinant() - 12f64.ln()).abs() < 1e-12);
    }
}
