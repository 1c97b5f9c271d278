//! The error rates of the whole analysis, measured on made-up hosts whose truth is known.
//!
//! Each host drifts steeply, follows a daily cycle, and has noise that persists from one period to
//! the next. Its periods go through the plan's own schedule, [`Results`] and [`Assessment`].

mod traps;
mod tuning;

use std::f64::consts::TAU;
use std::path::PathBuf;

use super::{Assessment, Comparison, Fleet, Report};
use crate::metrics::neutral;
use crate::metrics::source::Source;
use crate::plan::{Better, PRIMARY, Plan};
use crate::results::{Header, Host, Period, Record, Results, Start};
use crate::stats::{Interval, Verdict};

const TRIALS: u32 = 2000;
/// Where a period keeps the logarithm of its real effect, which the analysis never reads.
const TRUE_GAIN: &str = "true_gain";

fn plan(arms: usize, blocks: u32) -> Plan {
    Plan {
        arms: vec!["kernel".parse().unwrap(); arms],
        metric: Source::Command {
            command: "true".into(),
            counter: false,
            pick: Default::default(),
        },
        better: Better::Higher,
        blocks,
        period_ms: 60_000,
        washout_ms: 10_000,
        margin_pct: 0.5,
        alpha: 0.05,
        stop_early: false,
        reload: false,
        wait_percentiles: false,
        guards: Vec::new(),
        guard_strikes: 3,
        metric_timeout_ms: 10_000,
        load_timeout_ms: 60_000,
        also: Vec::new(),
        cgroups: Vec::new(),
        covariate: None,
        tune: None,
    }
}

fn normal(rng: &mut fastrand::Rng) -> f64 {
    (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos()
}

/// Results with no periods yet, on a host named after the seed.
fn begin(plan: &Plan, seed: u32) -> Results {
    let header = Header {
        format: 1,
        id: seed.to_string(),
        seed,
        working_dir: "/".into(),
        plan: plan.clone(),
    };
    let mut results = Results::new(header);
    let host = Host {
        name: seed.to_string(),
        ..Host::default()
    };
    results
        .add(Record::Start(Start {
            host,
            ..Start::default()
        }))
        .unwrap();
    results
}

#[derive(Clone, Copy, Default)]
struct World {
    effect_pct: f64,
    /// The innovations of an effect that itself wanders about `effect_pct`.
    wander: f64,
    /// Now and then a period is hit by something ten times the usual noise.
    outliers: bool,
    secondaries: bool,
}

impl World {
    /// Runs `plan` until it ends or `stop` says so after a block.
    fn run(self, plan: &Plan, seed: u32, stop: impl Fn(&Results) -> bool) -> Results {
        let mut results = begin(plan, seed);
        let mut rng = fastrand::Rng::with_seed(!u64::from(seed));
        let (mut time, mut noise, mut wander) = (0.0, 0.0, 0.0);
        for block in plan.schedule(seed.into()) {
            wander = 0.6 * wander + self.wander * normal(&mut rng);
            for arm in block.order {
                time += 1.0;
                noise = 0.8 * noise + 0.01 * normal(&mut rng);
                let mut level = 0.004 * time + 0.05 * (TAU * time / 100.0).sin() + noise;
                if self.outliers && rng.f64() < 0.03 {
                    level -= 0.1;
                }
                let gain = if arm > 0 {
                    (self.effect_pct / 100.0).ln_1p() + wander
                } else {
                    0.0
                };
                let mut period = Period {
                    block: block.number,
                    arm,
                    time,
                    ..Period::default()
                };
                period
                    .readings
                    .add(PRIMARY, Ok(1000.0 * (level + gain).exp()));
                period.readings.add(TRUE_GAIN, Ok(gain));
                for metric in neutral::ALL.iter().filter(|_| self.secondaries) {
                    period
                        .readings
                        .add(metric.name, Ok((level + 0.05 * normal(&mut rng)).exp()));
                }
                results.add(Record::Period(period)).unwrap();
            }
            if stop(&results) {
                break;
            }
        }
        results
    }

    fn interval(self, plan: &Plan, seed: u32) -> Interval {
        interval(&self.run(plan, seed, |_| false), 1).unwrap()
    }
}

fn interval(results: &Results, arm: usize) -> Option<Interval> {
    Assessment::new(&Fleet::of_one(results), arm)
        .effect?
        .interval_percent()
}

fn misses(interval: Interval, truth: f64) -> bool {
    !(interval.low..=interval.high).contains(&truth)
}

/// The percentage of seeds for which `event` happens. `--nocapture` shows the figures.
fn rate(what: &str, trials: u32, event: impl Fn(u32) -> bool) -> f64 {
    let rate = 100.0 * (0..trials).filter(|&seed| event(seed)).count() as f64 / f64::from(trials);
    println!("{what}: {rate:.1}% of {trials}");
    rate
}

#[test]
fn false_positives_are_as_rare_as_promised() {
    for (blocks, outliers) in [(10, false), (60, false), (60, true)] {
        let (world, plan) = (
            World {
                outliers,
                ..World::default()
            },
            plan(2, blocks),
        );
        let what = format!("false positives, {blocks} blocks, outliers {outliers}");
        let rate = rate(&what, TRIALS, |seed| {
            misses(world.interval(&plan, seed), 0.0)
        });
        assert!((3.0..=7.0).contains(&rate));
    }
}

#[test]
fn looking_after_every_block_does_not_add_false_positives() {
    let plan = Plan {
        stop_early: true,
        ..plan(2, 60)
    };
    let fooled = |results: &Results| interval(results, 1).is_some_and(|i| misses(i, 0.0));
    let rate = rate("false positives, early stopping", TRIALS, |seed| {
        fooled(&World::default().run(&plan, seed, fooled))
    });
    assert!(rate <= 5.0 && rate > 0.0);
}

#[test]
fn a_large_effect_stops_the_run_early() {
    let plan = Plan {
        stop_early: true,
        ..plan(2, 60)
    };
    let verdict = |results: &Results| Assessment::new(&Fleet::of_one(results), 1).verdict;
    let rate = rate("a 2% effect found within 20 of 60 blocks", 200, |seed| {
        let results = World {
            effect_pct: 2.0,
            ..World::default()
        }
        .run(&plan, seed, |r| verdict(r).is_final());
        verdict(&results) == Verdict::Better && results.blocks_done() <= 20
    });
    assert!(rate > 90.0);
}

#[test]
fn intervals_cover_the_truth() {
    for (effect_pct, wander) in [(0.5, 0.0), (-3.0, 0.0), (0.5, 0.003), (0.5, 0.02)] {
        let (world, plan) = (
            World {
                effect_pct,
                wander,
                ..World::default()
            },
            plan(2, 60),
        );
        let covered = rate(
            &format!("coverage, effect {effect_pct}%, wander {wander}"),
            TRIALS,
            |seed| {
                let results = world.run(&plan, seed, |_| false);
                let (_, mean_gain) = results.pairs(1, TRUE_GAIN).means().unwrap();
                !misses(interval(&results, 1).unwrap(), 100.0 * mean_gain.exp_m1())
            },
        );
        assert!(covered >= 93.0);
    }
}

/// An interval speaks of the time that the run spanned. Of other times it can speak only roughly,
/// if the effect wanders; but without its widening it would cover just 70% at the worst of these.
#[test]
fn intervals_nearly_cover_the_long_run_mean_of_a_wandering_effect() {
    for wander in [0.003, 0.006, 0.02] {
        let (world, plan) = (
            World {
                wander,
                ..World::default()
            },
            plan(2, 60),
        );
        let what = format!("coverage of the long-run mean, wander {wander}");
        assert!(
            rate(&what, TRIALS, |seed| !misses(
                world.interval(&plan, seed),
                0.0
            )) >= 85.0
        );
    }
}

#[test]
fn half_a_percent_is_found_in_the_blocks_that_calibration_predicts() {
    let calibration = World::default().run(&plan(2, 2000), u32::MAX, |_| false);
    let calibration = Comparison::new(&Fleet::of_one(&calibration), 1)
        .calibration
        .unwrap();
    assert!((0.03..=0.07).contains(&calibration.false_positive_rate));

    let plan = plan(2, calibration.blocks_for_margin as u32);
    let world = World {
        effect_pct: 0.5,
        ..World::default()
    };
    let what = format!(
        "a 0.5% effect found in the predicted {} blocks",
        plan.blocks
    );
    let found = |seed| {
        let results = world.run(&plan, seed, |_| false);
        Assessment::new(&Fleet::of_one(&results), 1).verdict == Verdict::Better
    };
    assert!((75.0..=85.0).contains(&rate(&what, TRIALS, found)));
}

#[test]
fn many_arms_share_one_error_rate() {
    let plan = plan(5, 20);
    let rate = rate("any false positive among 5 arms", TRIALS, |seed| {
        let results = World::default().run(&plan, seed, |_| false);
        (1..5).any(|arm| misses(interval(&results, arm).unwrap(), 0.0))
    });
    assert!((3.0..=7.0).contains(&rate));
}

#[test]
fn many_metrics_share_one_error_rate() {
    let (world, plan) = (
        World {
            secondaries: true,
            ..World::default()
        },
        plan(3, 8),
    );
    let rate = rate(
        "any false positive among 16 secondaries",
        TRIALS / 2,
        |seed| {
            let report = Report::new(&Fleet::of_one(&world.run(&plan, seed, |_| false)));
            report
                .comparisons
                .iter()
                .flat_map(|c| &c.secondary)
                .any(|secondary| secondary.differs)
        },
    );
    assert!((2.0..=7.0).contains(&rate));
}

#[test]
fn pooling_covers_the_mean_of_hosts_that_differ() {
    let plan = plan(2, 10);
    let rate = rate("coverage, 5 unlike hosts", TRIALS, |seed| {
        let mut rng = fastrand::Rng::with_seed(u64::from(seed) << 32);
        let hosts: Vec<_> = (0..5)
            .map(|host| {
                let world = World {
                    effect_pct: 0.5 + normal(&mut rng),
                    ..World::default()
                };
                (PathBuf::new(), world.run(&plan, seed * 5 + host, |_| false))
            })
            .collect();
        let effect = Assessment::new(&Fleet::pool(&hosts).unwrap(), 1)
            .effect
            .unwrap();
        !misses(effect.interval_percent().unwrap(), 0.5)
    });
    assert!((93.0..=97.0).contains(&rate));
}
