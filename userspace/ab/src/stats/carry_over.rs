//! An arm's effect on its own period, told apart from its effect on the next.
//!
//! Within blocks, a period follows the other arm more often than its own. So an arm that slows
//! only its successor looks faster than the baseline, by half as much. The stored order shows it:
//! each reading is regressed on its arm and on the arm before. The host is taken to be a trend plus
//! a random walk plus noise, in the proportion that fits best, which a Kalman filter whitens.

use super::sample::{Interval, critical_t};

/// The variances of the walk's steps to try, in units of the noise's.
const WALKS: [f64; 6] = [0.0, 0.02, 0.15, 1.0, 5.0, 100.0];

/// One period, on the scale on which effects add up.
pub struct Step {
    pub arm: usize,
    pub previous: usize,
    pub value: f64,
}

/// An estimate whose error follows a t distribution.
#[derive(Clone, Copy, Debug)]
pub struct Coefficient {
    pub value: f64,
    error: f64,
    freedom: f64,
}

impl Coefficient {
    pub fn interval(self, alpha: f64) -> Interval {
        Interval::around(self.value, critical_t(self.freedom, alpha) * self.error)
    }
}

/// Both are against the baseline.
#[derive(Clone, Copy, Debug)]
pub struct CarryOver {
    pub own: Coefficient,
    pub next: Coefficient,
}

impl CarryOver {
    /// Each run may have a level of its own. `None` if the order that was drawn cannot tell the two apart.
    pub fn of(runs: &[Vec<Step>], arms: usize, arm: usize) -> Option<Self> {
        let fits = WALKS.iter().filter_map(|&walk| fit(runs, arms, arm, walk));
        fits.min_by(|a, b| a.0.total_cmp(&b.0)).map(|fit| fit.1)
    }
}

/// Generalised least squares. Also returns the restricted deviance, which is least for the best `walk`.
fn fit(runs: &[Vec<Step>], arms: usize, arm: usize, walk: f64) -> Option<(f64, CarryOver)> {
    // Column 0 is time; then come two for each arm but the baseline, and last the value.
    let columns = |arm: usize| [2 * arm - 1, 2 * arm];
    let (width, last) = (2 * arms, 2 * arms - 1);
    let mut products = vec![vec![0.0; width]; width];
    let (mut freedom, mut deviance) = (0.0, 0.0);
    let (mut row, mut level) = (vec![0.0; width], vec![0.0; width]);
    for run in runs {
        let mut uncertainty = 1.0;
        for (time, step) in run.iter().enumerate() {
            row.fill(0.0);
            (row[0], row[last]) = (time as f64, step.value);
            for (which, arm) in [step.arm, step.previous].into_iter().enumerate() {
                if arm > 0 {
                    row[columns(arm)[which]] = 1.0;
                }
            }
            if time == 0 {
                level.copy_from_slice(&row);
                continue;
            }
            let variance = uncertainty + walk + 1.0;
            uncertainty = 1.0 - 1.0 / variance;
            for (cell, level) in row.iter_mut().zip(&mut level) {
                *cell -= *level;
                *level += uncertainty * *cell;
            }
            for (products, a) in products.iter_mut().zip(&row) {
                for (product, b) in products.iter_mut().zip(&row) {
                    *product += a * b / variance;
                }
            }
            (freedom, deviance) = (freedom + 1.0, deviance + variance.ln());
        }
    }

    let squares: Vec<f64> = (0..width).map(|i| products[i][i]).collect();
    for column in 0..last {
        let pivot = products[column][column];
        if pivot > 1e-9 * squares[column] {
            sweep(&mut products, column);
            (freedom, deviance) = (freedom - 1.0, deviance + pivot.ln());
        } else if columns(arm).contains(&column) {
            return None;
        }
    }
    // Of a perfect fit only rounding is left, which may be negative.
    let residue = products[last][last].max(1e-14 * squares[last]);
    let [own, next] = columns(arm).map(|column| Coefficient {
        value: products[column][last],
        error: (products[column][column] * residue / freedom).sqrt(),
        freedom,
    });
    let sound = freedom >= 1.0 && own.error.is_finite() && next.error.is_finite();
    sound.then(|| (deviance + freedom * residue.ln(), CarryOver { own, next }))
}

/// One step of Gauss-Jordan inversion in place. Once all regressors are swept, the last column has
/// their coefficients, the diagonal their variances, and the corner the residual sum of squares.
fn sweep(matrix: &mut [Vec<f64>], k: usize) {
    let pivot = std::mem::replace(&mut matrix[k][k], 1.0);
    matrix[k].iter_mut().for_each(|cell| *cell /= pivot);
    let pivot_row = matrix[k].clone();
    for (_, row) in matrix.iter_mut().enumerate().filter(|(i, _)| *i != k) {
        let factor = std::mem::take(&mut row[k]);
        for (cell, above) in row.iter_mut().zip(&pivot_row) {
            *cell -= factor * above;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(order: &[usize], value: impl Fn(usize, usize, usize) -> f64) -> [Vec<Step>; 1] {
        let step = |(time, pair): (usize, &[usize])| Step {
            arm: pair[1],
            previous: pair[0],
            value: value(time, pair[1], pair[0]),
        };
        [order.windows(2).enumerate().map(step).collect()]
    }

    #[test]
    fn finds_both_effects_under_a_trend() {
        let order = [2, 0, 1, 2, 2, 1, 0, 1, 0, 2, 0, 2, 1, 1, 2, 0];
        let steps = run(&order, |time, arm, previous| {
            7.0 + 0.3 * time as f64 + [0.0, 2.0, -1.0][arm] + [0.0, -5.0, 4.0][previous]
        });
        let found = CarryOver::of(&steps, 3, 1).unwrap();
        assert!((found.own.value - 2.0).abs() + (found.next.value + 5.0).abs() < 1e-9);
    }

    #[test]
    fn strict_alternation_cannot_tell_them_apart() {
        let steps = run(&[1, 0, 1, 0, 1, 0, 1, 0, 1], |_, arm, _| arm as f64);
        assert!(CarryOver::of(&steps, 2, 1).is_none());
    }
}
