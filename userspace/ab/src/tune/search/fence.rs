//! Where the search may no longer go.
//!
//! A trial moves many settings, and a tripped guard does not say which one did it. Keeping away
//! from the point as a whole would be no protection, since a point that differs in the harmless
//! settings alone is far away and just as bad. So each level of it that no sound trial has
//! vouched for is closed, with all that lies near or beyond it.

use super::grid::{Axis, Grid, Outcome, Point, Trial};

/// The part of an axis that counts as near.
const NEAR: f64 = 0.15;

pub struct Fence<'a> {
    grid: &'a Grid,
    /// By arm, axis and level: whether it is home, or among levels that have run without a trip.
    vouched: Vec<Vec<Vec<bool>>>,
    closed: Vec<Vec<Vec<bool>>>,
    /// Each tripped point, with the axes on which it was not at home.
    tripped: Vec<(&'a Point, Vec<usize>)>,
}

/// Whether `level` is near `bad`, or further from home in the same direction.
fn is_toward(axis: &Axis, bad: usize, level: usize) -> bool {
    let at = |level: usize| axis.positions[level];
    let beyond = match (at(axis.home), at(bad), at(level)) {
        (Some(home), Some(bad), Some(level)) => (level - bad) * (bad - home) > 0.0,
        _ => false,
    };
    level != axis.home && (beyond || axis.distance(bad, level) <= NEAR)
}

fn vouch(axis: &Axis, vouched: &mut [bool], level: usize) {
    vouched[level] = true;
    let numbers = |index: &usize| vouched[*index] && axis.positions[*index].is_some();
    let sound = Vec::from_iter(
        (0..vouched.len())
            .filter(numbers)
            .map(|index| axis.positions[index]),
    );
    for (vouched, position) in vouched.iter_mut().zip(&axis.positions) {
        *vouched |=
            sound.iter().any(|low| low <= position) && sound.iter().any(|high| high >= position);
    }
}

impl<'a> Fence<'a> {
    pub fn new(grid: &'a Grid, trials: &'a [Trial]) -> Self {
        let marks = |home: bool| {
            let of = |axis: &Axis| {
                (0..axis.positions.len())
                    .map(|level| home && level == axis.home)
                    .collect()
            };
            grid.0
                .iter()
                .map(|axes| axes.iter().map(of).collect())
                .collect()
        };
        let mut fence = Self {
            grid,
            vouched: marks(true),
            closed: marks(false),
            tripped: Vec::new(),
        };
        for Trial { point, outcome } in trials {
            let mut moved = Vec::new();
            for (index, (axis, &level)) in grid.0[point.arm].iter().zip(&point.levels).enumerate() {
                let vouched = &mut fence.vouched[point.arm][index];
                moved.extend((level != axis.home).then_some(index));
                match outcome {
                    Outcome::Read(_) => vouch(axis, vouched, level),
                    Outcome::Tripped if !vouched[level] => {
                        for (other, closed) in fence.closed[point.arm][index].iter_mut().enumerate()
                        {
                            *closed |= is_toward(axis, level, other);
                        }
                    }
                    _ => {}
                }
            }
            fence
                .tripped
                .extend((*outcome == Outcome::Tripped).then_some((point, moved)));
        }
        fence
    }

    pub fn allows(&self, point: &Point) -> bool {
        let axes = &self.grid.0[point.arm];
        let mut levels = self.closed[point.arm].iter().zip(&point.levels);
        // Levels that are each sound can still be bad together. An arm that tripped at home is out.
        let repeats = |(bad, moved): &(&Point, Vec<usize>)| {
            let toward =
                |&axis: &usize| is_toward(&axes[axis], bad.levels[axis], point.levels[axis]);
            let near =
                |axis: usize| axes[axis].distance(bad.levels[axis], point.levels[axis]) <= NEAR;
            bad.arm == point.arm && (moved.iter().all(toward) || (0..axes.len()).all(near))
        };
        !levels.any(|(closed, &level)| closed[level]) && !self.tripped.iter().any(repeats)
    }

    /// How many of the point's levels a trip there would close.
    pub fn novelty(&self, point: &Point) -> usize {
        let levels = self.vouched[point.arm].iter().zip(&point.levels);
        levels.filter(|(vouched, level)| !vouched[**level]).count()
    }
}
