//! Choosing the next point to try, and in the end the one to put to the test.

mod fence;
mod grid;
mod model;

use fastrand::Rng;

use fence::Fence;
pub use grid::{Axis, Grid, Outcome, Point, Trial};
use model::{Belief, Model, Observation};

/// The baseline runs once in this many periods, which ties the drift down.
const BASELINE_EVERY: usize = 8;
/// A trial takes at most this many settings where they have not been, so that a trip has
/// few suspects and closes little.
const CAUTIOUS_STEP: usize = 2;
/// A setting is left alone unless it brings this part of the gain.
const WORTHWHILE: f64 = 0.05;
/// It is also left alone if the probability that it does anything is below this.
const DOUBTFUL: f64 = 0.3;

pub struct Search {
    grid: Grid,
    /// 1 if higher readings are better, or -1.
    sign: f64,
    budget: usize,
    pub trials: Vec<Trial>,
    /// Points that the scheduler would not take. They cost no period.
    pub refused: Vec<Point>,
    model: Model,
    rng: Rng,
}

/// The search's choice, and what it believes. None of it is evidence.
pub struct Finding {
    pub point: Point,
    /// By arm and axis: the probability that it has any effect.
    pub relevance: Vec<Vec<f64>>,
}

impl Search {
    pub fn new(grid: Grid, sign: f64, budget: usize, seed: u64) -> Self {
        Self {
            model: Model::new(&grid),
            grid,
            sign,
            budget,
            trials: Vec::new(),
            refused: Vec::new(),
            rng: Rng::with_seed(seed),
        }
    }

    /// The point for the next period. It is the baseline if nothing else is left.
    pub fn next(&mut self) -> Point {
        let baseline = self.grid.home(0);
        // After a trip the host has to show that it is well again, or the next point gets the blame.
        let tripped = self
            .trials
            .last()
            .is_some_and(|trial| trial.outcome == Outcome::Tripped);
        if tripped || self.trials.len().is_multiple_of(BASELINE_EVERY) {
            return baseline;
        }
        let fence = Fence::new(&self.grid, &self.trials);
        let open = |point: &Point| {
            *point != baseline
                && !self.refused.contains(point)
                && fence.allows(point)
                && fence.novelty(point) <= CAUTIOUS_STEP
        };
        let mut climber = Climber {
            grid: &self.grid,
            open: &open,
            rng: self.rng.fork(),
        };
        let axes = self.grid.0.iter().map(Vec::len).sum::<usize>();
        let found = if self.trials.len() <= (axes + axes / 2).min(self.budget / 2) {
            climber.spread(&self.trials)
        } else {
            let seen = observations(&self.trials, self.sign);
            let belief = self.model.belief(&seen, 8, &mut self.rng);
            let leader = climber
                .leader(&belief, &self.trials)
                .unwrap_or(baseline.clone());
            let promise = belief.promise_over(&leader);
            let starts =
                Vec::from_iter((0..self.grid.0.len()).flat_map(|arm| climber.scatter(arm, 30)));
            let outsider = best(starts, &promise);
            let starts = outsider.into_iter().chain([leader.clone()]);
            best(
                Vec::from_iter(starts.filter_map(|start| climber.climb(start, 1, &promise))),
                &promise,
            )
        };
        found.unwrap_or(baseline.clone())
    }

    /// The best point other than the baseline, moved from home only where that is worth it.
    pub fn finding(&mut self) -> Option<Finding> {
        let baseline = self.grid.home(0);
        let fence = Fence::new(&self.grid, &self.trials);
        let open = |point: &Point| {
            *point != baseline
                && !self.refused.contains(point)
                && fence.allows(point)
                && fence.novelty(point) == 0
        };
        let mut climber = Climber {
            grid: &self.grid,
            open: &open,
            rng: self.rng.fork(),
        };
        let seen = observations(&self.trials, self.sign);
        let belief = self.model.belief(&seen, 64, &mut self.rng);
        let mut point = climber.leader(&belief, &self.trials)?;

        let gain = belief.mean(&point) - belief.mean(&baseline);
        let home = self.grid.home(point.arm);
        loop {
            let here = belief.mean(&point);
            let moved =
                (0..home.levels.len()).filter(|&axis| point.levels[axis] != home.levels[axis]);
            let idle = moved.filter_map(|axis| {
                let back = point.with(axis, home.levels[axis]);
                let loss = here - belief.mean(&back);
                let doubtful = belief.relevance(point.arm, axis) < DOUBTFUL;
                (open(&back) && (doubtful || loss < WORTHWHILE * gain)).then_some(back)
            });
            match best(idle, |back| belief.mean(back)) {
                Some(back) => point = back,
                None => break,
            }
        }
        let of_arm = |(arm, axes): (usize, &Vec<Axis>)| {
            (0..axes.len())
                .map(|axis| belief.relevance(arm, axis))
                .collect()
        };
        let relevance = self.grid.0.iter().enumerate().map(of_arm).collect();
        Some(Finding { point, relevance })
    }
}

/// Puts readings on a scale where more is better, and where one disaster does not flatten the rest.
fn observations(trials: &[Trial], sign: f64) -> Vec<Observation<'_>> {
    let reading = |trial: &Trial| match trial.outcome {
        Outcome::Read(value) => Some(value),
        Outcome::Tripped => None,
    };
    let relative = trials.iter().filter_map(reading).all(|value| value > 0.0);
    let score =
        |trial| reading(trial).map(|value| sign * if relative { value.ln() } else { value });
    let mut sorted = Vec::from_iter(trials.iter().filter_map(score));
    sorted.sort_by(f64::total_cmp);
    let quantile = |q: f64| {
        sorted
            .get((q * sorted.len() as f64) as usize)
            .copied()
            .unwrap_or(0.0)
    };
    let (worst, middle) = (quantile(0.0), quantile(0.5));
    let span = [quantile(0.999) - middle, middle - worst, 1.0];
    let span = 4.0 * span.into_iter().find(|span| *span > 0.0).unwrap_or(1.0);
    let tamed = |score: f64| match (score - middle) / span {
        poor if poor < 0.0 => poor.asinh(),
        good => good,
    };
    let lost = tamed(worst).min(-1.0);
    let scores = Vec::from_iter(trials.iter().map(|trial| score(trial).map_or(lost, tamed)));

    let count = scores.len() as f64;
    let mean = scores.iter().sum::<f64>() / count;
    let variance = scores
        .iter()
        .map(|score| (score - mean).powi(2))
        .sum::<f64>()
        / count;
    let observe = |(time, score): (usize, &f64)| Observation {
        point: &trials[time].point,
        score: (score - mean) / variance.sqrt().max(1e-9),
    };
    scores.iter().enumerate().map(observe).collect()
}

fn best(points: impl IntoIterator<Item = Point>, merit: impl Fn(&Point) -> f64) -> Option<Point> {
    let judged = points.into_iter().map(|point| (merit(&point), point));
    Some(judged.max_by(|a, b| a.0.total_cmp(&b.0))?.1)
}

/// Looks for the best of the points that are open.
struct Climber<'a> {
    grid: &'a Grid,
    open: &'a dyn Fn(&Point) -> bool,
    rng: Rng,
}

impl Climber<'_> {
    fn shuffled_axes(&mut self, arm: usize) -> Vec<usize> {
        let mut axes = Vec::from_iter(0..self.grid.0[arm].len());
        self.rng.shuffle(&mut axes);
        axes
    }

    /// Random points, each reached from home by steps that stay open.
    fn scatter(&mut self, arm: usize, count: usize) -> Vec<Point> {
        let walks = (0..count).map(|_| {
            let mut point = self.grid.home(arm);
            for axis in self.shuffled_axes(arm) {
                let steps = Vec::from_iter(self.grid.line(&point, axis).filter(self.open));
                point = self.rng.choice(steps).unwrap_or(point);
            }
            point
        });
        let mut points = Vec::from_iter(walks);
        points.retain(self.open);
        points
    }

    /// Takes the best level of each axis in turn.
    fn climb(
        &mut self,
        mut point: Point,
        rounds: usize,
        merit: impl Fn(&Point) -> f64,
    ) -> Option<Point> {
        for _ in 0..rounds {
            for axis in self.shuffled_axes(point.arm) {
                // Among equals, chance decides.
                let mut steps = Vec::from_iter(self.grid.line(&point, axis).filter(self.open));
                self.rng.shuffle(&mut steps);
                point = best(steps, &merit).unwrap_or(point);
            }
        }
        Some(point).filter(self.open)
    }

    fn leader(&mut self, belief: &Belief, trials: &[Trial]) -> Option<Point> {
        let mean = |point: &Point| belief.mean(point);
        let peaks = (0..self.grid.0.len()).filter_map(|arm| {
            let tried = trials.iter().map(|trial| trial.point.clone());
            let start = best(
                tried.filter(|point| point.arm == arm && (self.open)(point)),
                mean,
            )?;
            self.climb(start, 2, mean)
        });
        best(peaks, mean)
    }

    /// A point unlike those tried, on each axis and on each pair of axes, in the arm that has had
    /// the fewest trials for its size.
    fn spread(&mut self, trials: &[Trial]) -> Option<Point> {
        let grid = self.grid;
        let of_arm = |arm| {
            trials
                .iter()
                .map(|trial| &trial.point)
                .filter(move |point| point.arm == arm)
        };
        let mut arms = Vec::from_iter((0..grid.0.len()).filter(|&arm| !grid.0[arm].is_empty()));
        arms.sort_by_key(|&arm| 1000 * of_arm(arm).count() / grid.0[arm].len());
        arms.into_iter().find_map(|arm| {
            let crowding = |point: &Point, other: &Point| {
                let pairs = grid.0[arm]
                    .iter()
                    .zip(point.levels.iter().zip(&other.levels));
                let nearness = pairs.map(|(axis, (&a, &b))| (-axis.distance(a, b) / 0.2).exp());
                nearness.sum::<f64>().powi(2)
            };
            let room =
                |point: &Point| -of_arm(arm).map(|other| crowding(point, other)).sum::<f64>();
            best(self.scatter(arm, 50), room)
        })
    }
}
