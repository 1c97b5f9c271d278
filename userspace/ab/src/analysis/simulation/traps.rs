//! Hosts that would mislead a plain paired test, and what the verdicts are there.

use std::cell::Cell;
use std::path::PathBuf;

use anyhow::anyhow;
use fastrand::Rng;

use super::{begin, normal, plan, rate};
use crate::analysis::doubts::Kind;
use crate::analysis::{Advice, Assessment, Comparison, Fleet, proven_harm};
use crate::histogram::Histogram;
use crate::metrics::readings::{AtLeast, Readings};
use crate::metrics::source::Source;
use crate::plan::{Better, PRIMARY, Plan};
use crate::results::{Period, Record, Results};
use crate::stats::Verdict;

const TRIALS: u32 = 1000;
/// Prometheus's default buckets, in seconds.
const BUCKETS: [f64; 12] = [
    0.0, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0,
];

/// What a service knows when it is read.
struct Moment<'a> {
    is_b: bool,
    after_b: bool,
    block: u32,
    /// The host's own part: about 1, with a slow swing of 5% and `noise`.
    level: f64,
    rng: &'a mut Rng,
    readings: &'a mut Readings,
}

impl Moment<'_> {
    fn reads(&mut self, value: f64) {
        self.readings.add(PRIMARY, Ok(value));
    }

    /// The level, times `factor` under B.
    fn with(&self, factor: f64) -> f64 {
        self.level * if self.is_b { factor } else { 1.0 }
    }

    fn b_by_chance(&mut self, share: f64) -> bool {
        self.is_b && self.rng.f64() < share
    }

    /// As a histogram with these buckets reports a p99 of `truth`, with `share` of all below its bucket.
    fn reads_p99(&mut self, truth: f64, share: f64) {
        let Some(bucket) = BUCKETS.windows(2).find(|bucket| truth <= bucket[1]) else {
            let why = "past the last bucket".into();
            return self
                .readings
                .add(PRIMARY, Err(AtLeast { bound: 10.0, why }.into()));
        };
        let below = if bucket[0] > 0.0 { share } else { 0.0 };
        let slow = 0.002 * self.rng.f64();
        let buckets = [
            (0.0, bucket[0], below),
            (bucket[0], bucket[1], 1.0 - below - slow),
            (bucket[1], 20.0, slow),
        ];
        let histogram: Histogram = buckets.into_iter().collect();
        self.reads(histogram.quantile(0.99).unwrap());
        self.readings.histograms.insert(PRIMARY.into(), histogram);
    }
}

struct Trap<F> {
    plan: Plan,
    noise: f64,
    service: F,
}

fn trap<F: Fn(&mut Moment)>(better: Better, service: F) -> Trap<F> {
    Trap {
        plan: Plan {
            better,
            ..plan(2, 30)
        },
        noise: 0.01,
        service,
    }
}

fn assess(results: &Results) -> Assessment {
    Assessment::new(&Fleet::of_one(results), 1)
}

impl<F: Fn(&mut Moment)> Trap<F> {
    fn of_p99(mut self) -> Self {
        let source = r#"{"source": "url", "url": "http://h/", "series": "t", "quantile": 0.99}"#;
        self.plan.metric = serde_json::from_str::<Source>(source).unwrap();
        self
    }

    fn run(&self, seed: u32) -> Results {
        let mut results = begin(&self.plan, seed);
        let mut rng = Rng::with_seed(!u64::from(seed));
        let (mut time, mut previous) = (0.0f64, 0);
        for block in self.plan.schedule(seed.into()) {
            for arm in block.order {
                time += 1.0;
                let mut period = Period {
                    block: block.number,
                    arm,
                    time,
                    ..Period::default()
                };
                (self.service)(&mut Moment {
                    is_b: arm == 1,
                    after_b: std::mem::replace(&mut previous, arm) == 1,
                    block: block.number,
                    level: (0.05 * (time / 16.0).sin() + self.noise * normal(&mut rng)).exp(),
                    rng: &mut rng,
                    readings: &mut period.readings,
                });
                results.add(Record::Period(period)).unwrap();
            }
            if self.plan.stop_early && assess(&results).verdict.is_final() {
                break;
            }
        }
        results
    }

    fn rate(&self, what: &str, event: impl Fn(&Assessment) -> bool) -> f64 {
        rate(what, TRIALS, |seed| event(&assess(&self.run(seed))))
    }

    fn favoured(&self, what: &str) -> f64 {
        self.rate(&format!("{what}: favourable"), |a| {
            a.verdict.is_favourable()
        })
    }

    fn gets(&self, what: &str, verdict: Verdict) -> f64 {
        self.rate(&format!("{what}: {}", verdict.words()), |a| {
            a.verdict == verdict
        })
    }

    fn doubted(&self, what: &str, kind: Kind) -> f64 {
        self.rate(&format!("{what}: named"), |a| {
            a.doubts.iter().any(|d| d.kind == kind)
        })
    }
}

#[test]
fn power_does_not_pay() {
    let same = trap(Better::Higher, |m| m.reads(m.level));
    let fooled = same.rate("no effect: a winner", |a| a.verdict.is_final());
    assert!((2.5..=6.0).contains(&fooled));
    for (better, factor) in [(Better::Higher, 1.03), (Better::Lower, 0.97)] {
        let gain = trap(better, |m| m.reads(m.with(factor)));
        assert!(gain.gets("a clean 3% gain", Verdict::Better) >= 98.0);
    }
    let mut quiet = same;
    quiet.noise = 0.002;
    assert!(quiet.gets("no effect, 0.2% noise", Verdict::Equivalent) >= 90.0);
}

#[test]
fn outages_count_against_the_arm() {
    let idle = trap(Better::Higher, |m| {
        m.reads(m.with(if m.block % 3 == 0 { 0.0 } else { 1.1 }))
    });
    assert_eq!(
        idle.favoured("+10%, but nothing in every third period"),
        0.0
    );
    assert!(idle.gets("the same", Verdict::Worse) >= 95.0);
    let guarded = |seed| proven_harm(&idle.run(seed), 1, PRIMARY, Better::Higher, 5.0).is_some();
    assert_eq!(rate("the same: harm<5% trips", 100, guarded), 100.0);

    for share in [0.1, 0.33, 0.67] {
        for (better, factor) in [(Better::Higher, 1.1), (Better::Lower, 0.9)] {
            let lossy = trap(better, |m| {
                let reading = if m.b_by_chance(share) {
                    Err(anyhow!("no answer"))
                } else {
                    Ok(m.with(factor))
                };
                m.readings.add(PRIMARY, reading);
            });
            assert!(lossy.favoured(&format!("10% gain, {share} lost, {better:?}")) <= 5.0);
        }
        let slow = trap(Better::Lower, |m| {
            let truth = if m.b_by_chance(share) {
                30.0
            } else {
                0.2 * m.with(0.3)
            };
            m.reads_p99(truth, 0.9);
        });
        assert!(slow.of_p99().favoured(&format!("p99 of 30 s in {share}")) <= 5.0);
    }
}

#[test]
fn the_baselines_outages_do_not_make_the_arm_worse() {
    let lossy = trap(Better::Lower, |m| {
        let lost = !m.is_b && m.block % 3 == 0;
        let reading = if lost {
            Err(anyhow!("no answer"))
        } else {
            Ok(m.with(1.1))
        };
        m.readings.add(PRIMARY, reading);
    });
    assert_eq!(lossy.gets("A loses every third", Verdict::Worse), 0.0);
}

#[test]
fn a_flaky_source_does_not_hide_every_gain() {
    for (better, factor) in [(Better::Higher, 1.1), (Better::Lower, 0.9)] {
        let flaky = trap(better, |m| {
            let reading = if m.rng.f64() < 0.03 {
                Err(anyhow!("refused"))
            } else {
                Ok(m.with(factor))
            };
            m.readings.add(PRIMARY, reading);
        });
        let what = format!("10% gain, 3% of all readings lost, {better:?}");
        assert!(flaky.gets(&what, Verdict::Better) >= 60.0);
    }
}

#[test]
fn a_coarse_metric_shows_no_likeness() {
    // In the second pair, B's bulk is faster, which drags the guess within the bucket down.
    for (a, b) in [
        ((0.0009, 0.0), (0.0036, 0.0)),
        ((0.0052, 0.1), (0.008, 0.98)),
    ] {
        let hidden = trap(Better::Lower, |m| {
            let (truth, share) = if m.is_b { b } else { a };
            m.reads_p99(truth, share);
        });
        let hidden = hidden.of_p99();
        assert_eq!(hidden.favoured("a worse p99 in the same bucket"), 0.0);
        assert_eq!(hidden.doubted("the same", Kind::Coarse), 100.0);
    }
    let plain = trap(Better::Lower, |m| m.reads_p99(0.02 * m.with(0.4), 0.9));
    assert!(
        plain
            .of_p99()
            .gets("a p99 one bucket lower", Verdict::Better)
            >= 98.0
    );

    for step in [1.0, 0.01, 4.0] {
        let mut rounded = trap(Better::Lower, |m| {
            let truth = f64::from(60 + m.block / 16) + if m.is_b { 0.4 } else { -0.4 };
            m.reads(truth.round() * step);
        });
        rounded.plan.blocks = 31;
        assert_eq!(
            rounded.favoured(&format!("+1.3%, lost in steps of {step}")),
            0.0
        );
    }
    let mut fine = trap(Better::Lower, |m| m.reads((1e4 * m.level).round()));
    fine.noise = 0.002;
    assert!(fine.gets("whole numbers near 10,000", Verdict::Equivalent) >= 90.0);
}

#[test]
fn a_counter_read_as_a_level_is_named() {
    for (factor, reset_at) in [(0.5, 0), (0.0, 0), (0.5, 20)] {
        let (total, last_block) = (Cell::new(0.0), Cell::new(0));
        let counter = trap(Better::Higher, |m| {
            let so_far = match last_block.replace(m.block) != m.block {
                true if m.block == 1 => 1e6,
                true if m.block == reset_at => 0.0,
                _ => total.get(),
            };
            total.set(so_far + m.with(factor));
            m.reads(total.get());
            m.readings.gauges.insert(PRIMARY.into());
        });
        assert_eq!(counter.favoured("a counter without --metric-counter"), 0.0);
        assert_eq!(counter.doubted("the same", Kind::Rising), 100.0);
    }
}

#[test]
fn carry_over_is_no_gain() {
    for (slowing, noise) in [
        (0.05, 0.01),
        (0.05, 0.03),
        (0.02, 0.01),
        (0.01, 0.01),
        (0.005, 0.01),
    ] {
        let mut lingering = trap(Better::Higher, |m| {
            m.reads(m.level * if m.after_b { 1.0 - slowing } else { 1.0 })
        });
        lingering.noise = noise;
        let what = format!("B slows the next period by {slowing}, noise {noise}");
        assert!(lingering.gets(&what, Verdict::Better) <= 5.0);
        // B itself has no effect, so "no worse" is common where its successor's loss is lost in noise.
        assert!(lingering.favoured(&what) <= 5.0 || slowing <= 0.01);
        if (slowing, noise) == (0.05, 0.01) {
            assert!(lingering.doubted(&what, Kind::CarryOver) >= 99.0);
        }
    }
}

#[test]
fn slight_carry_over_does_not_hide_a_large_gain() {
    for (factor, lingering) in [(0.005, 1.2), (0.5, 1.05), (0.5, 0.95)] {
        let mut gain = trap(Better::Lower, |m| {
            m.reads(m.with(factor) * if m.after_b { lingering } else { 1.0 })
        });
        gain.noise = 0.01;
        let what = format!("B gives {factor} of A, and {lingering} in the next period");
        assert!(gain.gets(&what, Verdict::Better) >= 95.0);
    }
}

#[test]
fn rare_harm_is_neither_equivalent_nor_better() {
    let mut rare = trap(Better::Lower, |m| {
        let factor = if m.b_by_chance(0.1) { 1.3 } else { 1.0 };
        m.reads(m.with(factor));
    });
    (rare.noise, rare.plan.stop_early) = (0.001, true);
    assert!(rare.favoured("30% worse in one period of ten, stopping early") <= 5.0);

    let mut spiky = trap(Better::Lower, |m| {
        let factor = if m.b_by_chance(0.1) { 0.7 * 6.0 } else { 0.7 };
        m.reads(m.with(factor));
    });
    assert!(spiky.favoured("30% faster, 6 times slower in one of ten") <= 5.0);
    // The limit of any short run, which the docs state.
    spiky.plan.stop_early = true;
    assert!((40.0..60.0).contains(&spiky.favoured("the same, stopping early")));

    let spiky_baseline = trap(Better::Lower, |m| {
        let spike = !m.is_b && m.rng.f64() < 0.05;
        m.reads(m.with(0.7) * if spike { 6.0 } else { 1.0 });
    });
    assert!(spiky_baseline.gets("30% faster, and A has the spikes", Verdict::Better) >= 90.0);
}

#[test]
fn no_verdict_before_six_blocks() {
    let mut gain = trap(Better::Higher, |m| m.reads(m.with(1.5)));
    gain.plan.blocks = 5;
    assert_eq!(gain.favoured("+50%, 5 blocks"), 0.0);
    gain.plan.blocks = 6;
    assert!(gain.gets("+50%, 6 blocks", Verdict::Better) >= 85.0);
}

/// Runs a plan, and if that is inconclusive the follow-up that it advises.
fn follow_advice<F: Fn(&mut Moment)>(
    trap: &mut Trap<F>,
    blocks: u32,
    seed: u32,
) -> Option<Verdict> {
    trap.plan.blocks = blocks;
    let first = trap.run(seed);
    let Advice::Blocks(more) = Comparison::new(&Fleet::of_one(&first), 1).advice? else {
        return None;
    };
    trap.plan.blocks = more;
    trap.plan.validate().unwrap();
    let mut second = trap.run(seed + TRIALS);
    (second.starts[0].host, second.starts[0].time) = (first.starts[0].host.clone(), 1.0);
    let both = [first, second].map(|run| (PathBuf::new(), run));
    Some(Assessment::new(&Fleet::pool(&both).unwrap(), 1).verdict)
}

#[test]
fn advice_that_is_followed_settles_the_question() {
    for (factor, noise, blocks) in [(1.9, 0.33, 4), (1.02, 0.03, 10), (1.0, 0.01, 10)] {
        let mut host = trap(Better::Higher, |m| m.reads(m.with(factor)));
        host.noise = noise;
        let verdicts: Vec<_> = (0..300)
            .filter_map(|seed| follow_advice(&mut host, blocks, seed))
            .collect();
        let what = format!("advice after {blocks} blocks, effect {factor}, noise {noise}: settled");
        let settled = rate(&what, verdicts.len() as u32, |i| {
            verdicts[i as usize] != Verdict::Inconclusive
        });
        assert!(verdicts.len() > 100 && settled >= 60.0);
    }
}

/// Load varies from period to period, and explains 70% of the metric's variance.
fn under_load(
    factor: f64,
    influence: f64,
    blocks: u32,
    adjusted: bool,
) -> Trap<impl Fn(&mut Moment)> {
    let mut host = trap(Better::Lower, move |m| {
        let load = (0.03 * normal(m.rng)).exp();
        let swing = 0.02 * (7.0f64 / 3.0).sqrt() / 0.03;
        m.reads(m.with(factor) * load.powf(swing));
        m.readings.add(
            "load",
            Ok(500.0 * load * if m.is_b { influence } else { 1.0 }),
        );
    });
    (host.noise, host.plan.blocks) = (0.02, blocks);
    host.plan.covariate = adjusted.then(|| "load".into());
    host
}

#[test]
fn a_covariate_halves_the_blocks() {
    for (factor, blocks) in [(0.96, 20), (0.975, 40), (0.985, 100)] {
        let plain = under_load(factor, 1.0, blocks, false)
            .gets(&format!("{factor}, {blocks} blocks"), Verdict::Better);
        let halved = under_load(factor, 1.0, blocks / 2, true)
            .gets("half as many, adjusted", Verdict::Better);
        assert!(halved >= plain);
    }
    for blocks in [8, 30] {
        let missed = |a: &Assessment| {
            super::misses(a.effect.as_ref().unwrap().interval_percent().unwrap(), 0.0)
        };
        let same = under_load(1.0, 1.0, blocks, true);
        assert!((3.5..=7.0).contains(&same.rate(
            &format!("adjusted, {blocks} blocks: false positives"),
            missed
        )));
    }
}

#[test]
fn a_covariate_that_the_arm_moves_is_refused() {
    let moved = under_load(1.0, 1.05, 30, true);
    assert!(
        moved.rate("B raises the covariate by 5%: refused", |a| matches!(
            a.covariate,
            Some(Err(_))
        )) >= 99.0
    );
    assert!(moved.gets("the same", Verdict::Better) <= 5.0);
}
