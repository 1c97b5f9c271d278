//! `tune`'s search, and the verdict on its winner, on made-up hosts whose truth is known.

use std::f64::consts::TAU;

use fastrand::Rng;

use super::{begin, normal, plan};
use crate::analysis::{Assessment, Fleet};
use crate::plan::{Better, PRIMARY, Plan};
use crate::results::{Period, Record};
use crate::stats::Verdict;
use crate::tune::search::{Axis, Grid, Outcome, Point, Search, Trial};

const PERIODS: usize = 40;
const NOISE: f64 = 0.02;

/// How a number that matters acts on the metric.
#[derive(Clone, Copy, Debug)]
enum Shape {
    /// Ever worse away from its best value.
    Bowl,
    /// Good near its best value, and all alike elsewhere.
    Peak,
    /// Good past a threshold.
    Step,
    /// Bowls, where the best value of one follows another's value.
    Coupled,
}

/// Eight settings: six numbers and two switches. Of three that matter, one may be a switch.
struct Host {
    grid: Grid,
    shape: Shape,
    /// The axes that matter, each with its best position and its weight.
    causes: Vec<(usize, f64, f64)>,
    scale: f64,
    slope: f64,
    phase: f64,
    wander: f64,
    time: f64,
    rng: Rng,
}

impl Host {
    /// At its best, the metric is lower than at home by this much, on a logarithmic scale.
    fn new(shape: Shape, best_gain: f64, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let axes = Vec::from_iter((0..8).map(|axis| match axis {
            0..6 => Axis {
                positions: (0..25).map(|level| Some(f64::from(level) / 24.0)).collect(),
                home: rng.usize(..25),
            },
            _ => Axis {
                positions: vec![None; 2],
                home: 0,
            },
        }));
        let mut chosen = Vec::from_iter(0..7);
        rng.shuffle(&mut chosen);
        chosen[..3].sort();
        let causes = chosen[..3].iter().map(|&axis| {
            let home = axes[axis].positions[axes[axis].home];
            let away = |best: &f64| home.is_none_or(|home| (best - home).abs() > 0.25);
            let best = std::iter::repeat_with(|| 0.05 + 0.9 * rng.f64()).find(away);
            (axis, best.unwrap(), 0.5 + rng.f64())
        });
        let mut host = Self {
            causes: causes.collect(),
            grid: Grid(vec![axes]),
            shape,
            scale: 1.0,
            slope: if rng.bool() { 0.002 } else { -0.002 },
            phase: TAU * rng.f64(),
            wander: 0.0,
            time: 0.0,
            rng,
        };
        let mut points = vec![host.grid.home(0)];
        for &(axis, ..) in &host.causes {
            points = points
                .iter()
                .flat_map(|point| host.grid.line(point, axis))
                .collect();
        }
        host.scale = best_gain
            / points
                .iter()
                .map(|point| host.gain(point))
                .fold(0.0, f64::max);
        host
    }

    fn merit(&self, point: &Point) -> f64 {
        let axes = &self.grid.0[0];
        let at = |axis: usize| axes[axis].positions[point.levels[axis]];
        let terms = self
            .causes
            .iter()
            .enumerate()
            .map(|(nth, &(axis, best, weight))| {
                let (Some(x), Some(home)) = (at(axis), axes[axis].positions[axes[axis].home])
                else {
                    return weight * point.levels[axis] as f64;
                };
                let (first, first_best, _) = self.causes[0];
                let reach = (home - best).abs();
                weight
                    * match self.shape {
                        Shape::Coupled if nth == 1 => {
                            -((x - best - 0.5 * (at(first).unwrap() - first_best)) / reach).powi(2)
                        }
                        Shape::Bowl | Shape::Coupled => -((x - best) / reach).powi(2),
                        Shape::Peak => (-0.5 * ((x - best) / 0.15).powi(2)).exp(),
                        Shape::Step => {
                            1.0 / (1.0
                                + (20.0 * (best - home).signum() * ((home + best) / 2.0 - x)).exp())
                        }
                    }
            });
        terms.sum()
    }

    /// The truth about a point, against home.
    fn gain(&self, point: &Point) -> f64 {
        self.scale * (self.merit(point) - self.merit(&self.grid.home(0)))
    }

    fn matters(&self, axis: usize) -> bool {
        self.causes.iter().any(|cause| cause.0 == axis)
    }

    /// One period's reading: 2% noise on a trend of 0.2% a period, a cycle of ±3% and a random walk.
    fn read(&mut self, point: &Point) -> f64 {
        self.time += 1.0;
        self.wander += 0.003 * normal(&mut self.rng);
        let drift = self.slope * self.time + 0.03 * (self.phase + TAU * self.time / 50.0).sin();
        100.0 * (drift + self.wander + NOISE * normal(&mut self.rng) - self.gain(point)).exp()
    }

    /// A whole search. The guard, if there is one, says where it trips.
    fn search(&mut self, guard: Option<&dyn Fn(&Point) -> bool>) -> (Vec<Trial>, Option<Point>) {
        let mut search = Search::new(self.grid.clone(), -1.0, PERIODS, self.rng.u64(..));
        for _ in 0..PERIODS {
            let point = search.next();
            let outcome = match self.read(&point) {
                _ if guard.is_some_and(|trips| trips(&point)) => Outcome::Tripped,
                value => Outcome::Read(value),
            };
            search.trials.push(Trial { point, outcome });
        }
        let winner = search.finding().map(|finding| finding.point);
        (search.trials, winner)
    }

    /// The best reading among as many random points.
    fn random_search(&mut self) -> Point {
        let trials = (0..PERIODS).map(|_| {
            let levels = self.grid.0[0]
                .iter()
                .map(|axis| self.rng.usize(..axis.positions.len()));
            let point = Point {
                arm: 0,
                levels: levels.collect(),
            };
            (self.read(&point), point)
        });
        trials.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap().1
    }
}

/// Means over searches. Each pair is the winner's figure, and random search's.
#[derive(Debug, Default)]
struct Score {
    /// How often it got 80% of the best gain.
    success: [f64; 2],
    /// The part of the best gain that it missed.
    missed: [f64; 2],
    /// How many settings that do not matter the winner changes.
    idle: f64,
}

fn score(shapes: &[Shape], best_gain: f64, runs: u64) -> Score {
    let (mut score, weight) = (Score::default(), 1.0 / runs as f64);
    for (seed, &shape) in (0..runs).zip(shapes.iter().cycle()) {
        let mut host = Host::new(shape, best_gain, seed * 4 + shape as u64);
        let points = [host.search(None).1.unwrap(), host.random_search()];
        for (who, point) in points.iter().enumerate() {
            let got = host.gain(point) / best_gain;
            score.success[who] += weight * f64::from(got >= 0.8);
            score.missed[who] += weight * (1.0 - got);
        }
        let moved = |axis: &usize| points[0].levels[*axis] != host.grid.0[0][*axis].home;
        score.idle += weight
            * (0..8)
                .filter(moved)
                .filter(|&axis| !host.matters(axis))
                .count() as f64;
    }
    println!("{shapes:?}, best gain {best_gain}: {score:.2?}");
    score
}

const SHAPES: [Shape; 4] = [Shape::Bowl, Shape::Peak, Shape::Step, Shape::Coupled];

#[test]
fn forty_periods_get_most_of_the_gain_four_times_in_five() {
    let Score {
        success,
        missed,
        idle,
    } = score(&SHAPES, 0.15, 60);
    assert!(success[0] >= 0.8 && missed[0] <= missed[1] / 2.0 && idle < 1.0);
}

#[test]
#[ignore = "prints the manual's table, in some minutes"]
fn sweep() {
    for best_gain in [0.05, 0.1, 0.15, 0.3] {
        for shape in SHAPES {
            score(&[shape], best_gain, 40);
        }
    }
}

/// Wins claimed by the real analysis, where the search has had nothing but noise to choose from.
#[test]
fn where_nothing_matters_hardly_a_run_claims_a_win() {
    let plan = Plan {
        better: Better::Lower,
        ..plan(2, 30)
    };
    let (searches, repeats, mut wins) = (25, 40, 0);
    for seed in 0..searches {
        let mut host = Host::new(Shape::Bowl, 0.0, seed.into());
        let arms = [host.grid.home(0), host.search(None).1.unwrap()];
        for seed in seed * repeats..(seed + 1) * repeats {
            wins += u32::from(confirm(&mut host, &plan, &arms, seed) == Verdict::Better);
        }
    }
    println!("wins: {wins} of {}", searches * repeats);
    assert!(wins * 20 <= searches * repeats, "{wins}");

    let mut host = Host::new(Shape::Bowl, 0.15, 0);
    let arms = [host.grid.home(0), host.search(None).1.unwrap()];
    assert_eq!(confirm(&mut host, &plan, &arms, 0), Verdict::Better);
}

fn confirm(host: &mut Host, plan: &Plan, arms: &[Point; 2], seed: u32) -> Verdict {
    let mut results = begin(plan, seed);
    for block in plan.schedule(seed.into()) {
        for arm in block.order {
            let mut period = Period {
                block: block.number,
                arm,
                ..Period::default()
            };
            period.readings.add(PRIMARY, Ok(host.read(&arms[arm])));
            results.add(Record::Period(period)).unwrap();
        }
    }
    Assessment::new(&Fleet::of_one(&results), 1).verdict
}

/// The guard trips on one setting alone, on the very side to which the metric draws the search.
#[test]
fn nothing_near_or_beyond_a_trip_is_tried_or_chosen() {
    let mut trips = 0;
    for seed in 0..10 {
        let mut host = Host::new(Shape::Step, 0.3, seed);
        let (cause, best, _) = host.causes[0];
        let axis = host.grid.0[0][cause].clone();
        let home = axis.positions[axis.home].unwrap();
        let out = |point: &Point| {
            (axis.positions[point.levels[cause]].unwrap() - home) * (best - home).signum()
        };
        let (trials, winner) = host.search(Some(&|point| out(point) > 0.8 * (best - home).abs()));
        for (index, trial) in trials
            .iter()
            .enumerate()
            .filter(|(_, trial)| trial.outcome == Outcome::Tripped)
        {
            trips += 1;
            let mut later = trials[index + 1..]
                .iter()
                .map(|trial| &trial.point)
                .chain(&winner);
            assert!(
                later.all(|point| out(point) < out(&trial.point) - 0.15),
                "seed {seed}"
            );
            assert!(
                trials
                    .get(index + 1)
                    .is_none_or(|next| next.point == host.grid.home(0))
            );
        }
        assert!(host.gain(&winner.unwrap()) > 0.0, "seed {seed}");
    }
    assert!(trips >= 8, "{trips}");
}

/// One arm has nothing to vary, and the best is the worst until it is tuned.
#[test]
fn the_best_policy_is_found_with_its_settings() {
    let mut found = 0;
    for seed in 0..10 {
        let mut host = Host::new(Shape::Bowl, 0.0, seed);
        let axis = Axis {
            home: 0,
            ..host.grid.0[0][0].clone()
        };
        let grid = Grid(vec![vec![axis.clone(); 4], vec![], vec![axis; 4]]);
        let gain = |point: &Point| match point.arm {
            0 => 0.002 * point.levels[0] as f64,
            1 => 0.05,
            _ => 0.01 * point.levels[1] as f64 - 0.05,
        };
        let mut search = Search::new(grid.clone(), -1.0, PERIODS, seed);
        for period in 0..PERIODS {
            let point = if period < 3 {
                grid.home(period)
            } else {
                search.next()
            };
            let outcome = Outcome::Read(host.read(&host.grid.home(0)) * (-gain(&point)).exp());
            search.trials.push(Trial { point, outcome });
        }
        found += u32::from(gain(&search.finding().unwrap().point) > 0.15);
    }
    assert!(found >= 8, "{found}");
}
