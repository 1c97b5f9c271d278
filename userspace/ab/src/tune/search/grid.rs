//! What can be tried, with no word of schedulers: arms, their axes, and a few levels on each axis.

/// One thing to vary.
#[derive(Clone, Debug)]
pub struct Axis {
    /// Where each level lies on the axis's scale, from 0 to 1. A word lies nowhere.
    pub positions: Vec<Option<f64>>,
    /// The level that the arm has as it was given.
    pub home: usize,
}

impl Axis {
    /// Infinite unless both are numbers, or they are the same.
    pub fn distance(&self, a: usize, b: usize) -> f64 {
        match (self.positions[a], self.positions[b]) {
            _ if a == b => 0.0,
            (Some(a), Some(b)) => (a - b).abs(),
            _ => f64::INFINITY,
        }
    }
}

/// An arm, and a level on each of its axes.
#[derive(Clone, Debug, PartialEq)]
pub struct Point {
    pub arm: usize,
    pub levels: Vec<usize>,
}

impl Point {
    pub fn with(&self, axis: usize, level: usize) -> Self {
        let mut moved = self.clone();
        moved.levels[axis] = level;
        moved
    }
}

/// The axes of each arm. The first arm at home is the baseline.
#[derive(Clone, Debug)]
pub struct Grid(pub Vec<Vec<Axis>>);

impl Grid {
    pub fn home(&self, arm: usize) -> Point {
        let levels = self.0[arm].iter().map(|axis| axis.home).collect();
        Point { arm, levels }
    }

    /// The points that differ from `point` on this axis alone, and `point` itself.
    pub fn line<'a>(&self, point: &'a Point, axis: usize) -> impl Iterator<Item = Point> + use<'a> {
        let levels = 0..self.0[point.arm][axis].positions.len();
        levels.map(move |level| point.with(axis, level))
    }
}

/// One period of the search.
#[derive(Clone, Debug)]
pub struct Trial {
    pub point: Point,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Read(f64),
    /// It tripped a guard, or silenced the metric.
    Tripped,
}
