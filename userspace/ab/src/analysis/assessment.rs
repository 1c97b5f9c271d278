//! The verdict: what the interval says, less whatever there is reason to doubt.
//!
//! Each check can only widen the range of changes that the verdict must hold for, or narrow the
//! margin. So none can add a wrong verdict, and one that takes a verdict away says why.

use super::Fleet;
use super::doubts::{self, Doubt, Kind, Losses, Resolution};
use super::evidence::Evidence;
use crate::plan::{self, Better, PRIMARY};
use crate::report::words::percent;
use crate::stats::{
    CarryOver, Effect, Interval, Pairs, Scale, Verdict, fewest_blocks, least_success_rate,
};

/// The heart of a comparison, cheap enough to redo after every block.
pub struct Assessment {
    pub effect: Option<Effect>,
    /// The effect on the mean, where `effect` is that on the typical period.
    pub of_mean: Option<Effect>,
    pub verdict: Verdict,
    pub doubts: Vec<Doubt>,
    /// What the metric's resolution leaves of the plan's margin.
    pub margin_pct: f64,
    /// The percentage of variance that the plan's covariate explained, or why it was refused.
    pub covariate: Option<Result<f64, String>>,
}

/// A verdict in the making.
struct Claim {
    /// In percent.
    change: Interval,
    margin_pct: f64,
    better: Better,
    doubts: Vec<Doubt>,
}

const ANYTHING: Interval = Interval {
    low: f64::NEG_INFINITY,
    high: f64::INFINITY,
};

impl Claim {
    fn verdict(&self) -> Verdict {
        Verdict::of(self.change, self.better, self.margin_pct)
    }

    /// Notes the doubt if `weaken` changes the verdict.
    fn check(&mut self, weaken: impl FnOnce(&mut Self), doubt: impl FnOnce() -> Doubt) {
        let before = self.verdict();
        weaken(self);
        if self.verdict() != before {
            self.doubts.push(doubt());
        }
    }

    fn allow(&mut self, change: Interval) {
        self.change = self.change.hull(change);
    }

    /// The mirror image of a range of gains is a range of changes again.
    fn allow_gain(&mut self, gain: Interval) {
        self.allow(self.better.gain(gain));
    }

    fn allow_harm(&mut self, pct: f64) {
        let gain = self.better.gain(self.change);
        self.allow_gain(Interval { low: -pct, ..gain });
    }

    fn rule_out(&mut self, doubt: Doubt) {
        self.allow(ANYTHING);
        self.doubts.push(doubt);
    }
}

impl Assessment {
    pub fn new(fleet: &Fleet, arm: usize) -> Self {
        let mut assessment = Self::of(fleet, arm, PRIMARY, fleet.plan().better);
        if fleet.runs().any(|run| run.failure(arm).is_some()) {
            assessment.verdict = Verdict::Failed;
            assessment.doubts.clear();
        }
        assessment
    }

    pub fn of(fleet: &Fleet, arm: usize, metric: &str, better: Better) -> Self {
        let evidence = Evidence::new(fleet, arm, metric);
        let effect = evidence.effect(None);
        let typical = effect.as_ref().filter(|e| e.scale == Scale::LogRatio);
        let of_mean = typical.and_then(|_| evidence.effect(Some(Scale::Difference)));
        let interval = effect.as_ref().and_then(Effect::interval_percent);
        let mut claim = Claim {
            change: interval.unwrap_or(ANYTHING),
            margin_pct: fleet.plan().margin_pct,
            better,
            doubts: Vec::new(),
        };
        let flaws = [doubts::unlike(fleet, arm), doubts::rising(fleet, metric)];
        flaws.into_iter().flatten().for_each(|d| claim.rule_out(d));
        check_losses(&mut claim, &evidence);
        check_resolution(&mut claim, &evidence);
        let margin_pct = claim.margin_pct;
        if let Some(effect) = &effect {
            check_carry_over(&mut claim, &evidence, effect);
            check_mean(&mut claim, effect, of_mean.as_ref());
            check_size(&mut claim, &evidence, effect);
        }
        let covariate = evidence.covariate.clone().and_then(|name| match name {
            Ok(_) => evidence.explained_pct(effect.as_ref()?).map(Ok),
            Err(why) => Some(Err(why)),
        });
        Self {
            verdict: claim.verdict(),
            doubts: claim.doubts,
            effect,
            of_mean,
            margin_pct,
            covariate,
        }
    }
}

/// What a side failed to deliver may have been as bad as can be, and is never taken to be good.
fn check_losses(claim: &mut Claim, evidence: &Evidence) {
    let mut readings = evidence.pairs.iter().flat_map(|pairs| &pairs.0);
    let floored = claim.better == Better::Higher && readings.all(|p| p.0 >= 0.0 && p.1 >= 0.0);
    for side in [evidence.arm, 0] {
        let losses = Losses::of(evidence.fleet, evidence.arm, side, evidence.metric);
        if losses.unread + losses.beyond == 0 {
            continue;
        }
        if losses.unread > 0 {
            let alpha = evidence.fleet.plan().alpha_per_arm();
            let kept = least_success_rate(evidence.blocks(), losses.unread, alpha);
            let mut gain = claim.better.gain(claim.change);
            match (side, floored && kept > 0.0) {
                (0, true) => gain.high = (100.0 + gain.high) / kept - 100.0,
                (0, false) => gain.high = f64::INFINITY,
                (_, true) => gain.low = (100.0 + gain.low) * kept - 100.0,
                (_, false) => gain.low = f64::NEG_INFINITY,
            }
            claim.allow_gain(gain);
        }
        match (losses.beyond, side) {
            (0, _) => {}
            (_, 0) => claim.change.low = f64::NEG_INFINITY,
            _ => claim.change.high = f64::INFINITY,
        }
        claim.doubts.push(losses.doubt(side));
    }
}

fn check_resolution(claim: &mut Claim, evidence: &Evidence) {
    let Evidence {
        fleet, arm, metric, ..
    } = *evidence;
    let Some(resolution) = Resolution::between(fleet, arm, metric) else {
        return;
    };
    let margin_pct = claim.margin_pct;
    if resolution.pct < margin_pct {
        return claim.check(
            |claim| claim.margin_pct -= resolution.pct,
            || resolution.doubt(margin_pct),
        );
    }
    claim.margin_pct = 0.0;
    // Where a quantile lies within its bucket is a guess, so a winner must win by whole buckets.
    if resolution.bucket.is_some() && claim.verdict() != Verdict::Inconclusive {
        let tops = fleet.hosts().iter().map(|host| {
            let runs = host.runs.iter();
            let tops = runs.map(|run| run.pairs_by(arm, |p| doubts::bucket_top(p, metric)));
            Pairs(tops.flat_map(|pairs| pairs.0).collect())
        });
        let alpha = fleet.plan().alpha_per_arm();
        let effect = Effect::new(&tops.collect::<Vec<_>>(), alpha, fleet.horizon());
        claim.allow(
            effect
                .and_then(|e| e.interval_percent())
                .unwrap_or(ANYTHING),
        );
    }
    if claim.verdict() == Verdict::Inconclusive {
        claim.doubts.push(resolution.doubt(margin_pct));
    }
}

fn check_carry_over(claim: &mut Claim, evidence: &Evidence, effect: &Effect) {
    if evidence.blocks() < fewest_blocks(effect.alpha) {
        return;
    }
    let unsure = || {
        Kind::Order
            .because("Once the arm before each period is allowed for, that is less sure.".into())
    };
    let Some(CarryOver { own, next }) = evidence.carry_over(effect) else {
        return claim.check(|claim| claim.allow_harm(f64::INFINITY), unsure);
    };
    let (scale, better) = (effect.scale, claim.better);
    // Only one end of this interval is ever at stake, and so it gets nearly all of the risk.
    let alone = scale.interval_percent(own.interval(1.5 * effect.alpha));
    let (lingers, lingering_pct) = (
        next.interval(effect.alpha / 10.0),
        scale.percent(next.value),
    );
    let proven =
        lingers.low * lingers.high > 0.0 && lingering_pct.abs() >= evidence.fleet.plan().margin_pct;
    // Carry-over that is a small part of the effect cannot be its cause, and is allowed for below.
    let least = own.interval(effect.alpha);
    let dwarfed = least.low.max(-least.high) > 4.0 * lingers.high.max(-lingers.low);
    if proven && !dwarfed {
        claim.allow(alone);
        claim.allow_harm(f64::INFINITY);
        return claim.doubts.push(Kind::CarryOver.because(format!(
            "An effect outlasts the wash-out: a period that follows {} differs by {} from one that \
             follows A. Run again with a longer --washout.",
            plan::letter(evidence.arm),
            percent(lingering_pct)
        )));
    }
    // Carry-over too slight to be proven can still make a winner, so it must win without any. And
    // once an arm is rolled out it follows itself, which must not seem to do more harm than the margin.
    let lasting_harm = -better.sign() * scale.percent(own.value + next.value);
    let weaken = |claim: &mut Claim| {
        claim.allow_harm(-better.gain(alone).low);
        if lasting_harm >= claim.margin_pct {
            claim.allow_harm(lasting_harm);
        }
    };
    claim.check(weaken, unsure);
}

/// An arm can be faster as a rule and slower on average.
fn check_mean(claim: &mut Claim, typical: &Effect, of_mean: Option<&Effect>) {
    let Some(mean) = of_mean else { return };
    let interval = mean.sample.skewed_interval(mean.alpha, mean.horizon);
    let interval = interval.map_or(ANYTHING, |interval| mean.scale.interval_percent(interval));
    let doubt = |kind: Kind, relation| {
        let change = percent(mean.percent());
        kind.because(format!(
            "That is the typical period. The mean changed by {change}, {relation}."
        ))
    };
    let [a, b] = [typical, mean].map(Effect::percent);
    if a * b < 0.0 && a.abs().min(b.abs()) > claim.margin_pct {
        claim.allow(interval);
        claim.doubts.push(doubt(
            Kind::Split,
            "the other way: a few periods are far from the rest",
        ));
    } else {
        claim.check(
            |claim| claim.allow(interval),
            || doubt(Kind::Mean, "and is less sure"),
        );
    }
}

fn check_size(claim: &mut Claim, evidence: &Evidence, effect: &Effect) {
    let (fleet, fewest) = (evidence.fleet, fewest_blocks(effect.alpha));
    if evidence.blocks() < fewest {
        claim.check(
            |claim| claim.allow(ANYTHING),
            || {
                Kind::TooFew.because(format!(
                    "With fewer than {fewest} blocks, the draw of the order alone could give that."
                ))
            },
        );
    }
    let done: u32 = fleet.runs().map(|run| run.blocks_done()).sum();
    if fleet.runs().all(|run| done < run.plan().blocks) {
        claim.check(
            |claim| claim.margin_pct = 0.0,
            || Kind::CutShort.because("A run that is cut short cannot show arms to be alike: harm may come now and then.".into()),
        );
    }
    if matches!(claim.verdict(), Verdict::Better | Verdict::Worse)
        && !fleet.is_pooled()
        && !effect.sample.passes_permutation(effect.alpha)
    {
        claim.check(
            |claim| claim.allow(Interval::around(0.0, 0.0)),
            || {
                Kind::Unconfirmed.because(
                    "A test that assumes no distribution does not confirm a difference.".into(),
                )
            },
        );
    }
}
