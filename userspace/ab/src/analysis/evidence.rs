//! One metric's readings under an arm and the baseline, in the shapes that the statistics take.

use super::Fleet;
use super::fleet::HostRuns;
use crate::plan::{self, PRIMARY};
use crate::report::words;
use crate::results::Period;
use crate::stats::{Adjustment, CarryOver, Effect, Horizon, Pairs, Scale, Step};

/// The risk of refusing a sound covariate. It adds to the risk of a wrong verdict, since a
/// covariate that is lopsided by chance is the one that was needed most.
const INFLUENCE_ALPHA: f64 = 0.005;

pub struct Evidence<'a> {
    pub fleet: &'a Fleet<'a>,
    pub arm: usize,
    pub metric: &'a str,
    /// The covariate's name, or why it is refused.
    pub covariate: Option<Result<&'a str, String>>,
    /// By host.
    adjustments: Vec<Option<Adjustment>>,
    /// Of each host whose readings are not all the same, adjusted for the covariate.
    pub pairs: Vec<Pairs>,
}

impl<'a> Evidence<'a> {
    pub fn new(fleet: &'a Fleet<'a>, arm: usize, metric: &'a str) -> Self {
        let covariate = fleet.plan().covariate.as_deref();
        let covariate = covariate.filter(|_| metric == PRIMARY);
        let mut evidence = Self {
            fleet,
            arm,
            metric,
            covariate: covariate.map(|name| uninfluenced(fleet, arm, name)),
            adjustments: Vec::new(),
            pairs: Vec::new(),
        };
        for host in fleet.hosts() {
            let adjustment = evidence.fit(host);
            let duels = host.runs.iter().flat_map(|run| run.duels(arm));
            let pairs = duels.filter_map(|duel| {
                let [a, b] = duel.map(|period| evidence.value(&adjustment, &duel, period));
                a.zip(b)
            });
            let pairs = Pairs(pairs.collect());
            evidence.adjustments.push(adjustment);
            evidence
                .pairs
                .extend((!pairs.is_constant()).then_some(pairs));
        }
        evidence
    }

    fn covariate_of(&self, period: &Period) -> Option<f64> {
        let name = self.covariate.as_ref()?.as_ref().ok()?;
        period.readings.get(name).ok()
    }

    fn fit(&self, host: &HostRuns) -> Option<Adjustment> {
        self.covariate.as_ref()?;
        let duels = host.runs.iter().flat_map(|run| run.duels(self.arm));
        let both = duels.filter_map(|duel| {
            let [a, b] = duel.map(|period| period.readings.value_or_bound(self.metric));
            let [x, y] = duel.map(|period| self.covariate_of(period));
            Some((a.zip(b)?, x.zip(y)?))
        });
        let (readings, covariates) = both.unzip();
        Adjustment::fit(&Pairs(readings), &Pairs(covariates))
    }

    /// Periods that are compared with one another are adjusted all or none.
    fn value(&self, fit: &Option<Adjustment>, peers: &[&Period], period: &Period) -> Option<f64> {
        let value = period.readings.value_or_bound(self.metric)?;
        Some(match (fit, self.covariate_of(period)) {
            (Some(fit), Some(x)) if peers.iter().all(|p| self.covariate_of(p).is_some()) => {
                fit.apply(value, x)
            }
            _ => value,
        })
    }

    pub fn blocks(&self) -> usize {
        self.pairs.iter().map(|pairs| pairs.0.len()).sum()
    }

    /// On `scale`, or else on the one that suits the readings.
    pub fn effect(&self, scale: Option<Scale>) -> Option<Effect> {
        let scale = scale.unwrap_or(Scale::of(self.pairs.iter().flat_map(|pairs| &pairs.0)));
        let alpha = self.fleet.plan().alpha_per_arm();
        let effect = Effect::on(scale, &self.pairs, alpha, self.fleet.horizon())?;
        Some(match &self.adjustments[..] {
            [Some(fit)] => effect.after_fitting(fit.leverage),
            _ => effect,
        })
    }

    /// The share of the variance between blocks that the covariate took away, in percent.
    pub fn explained_pct(&self, effect: &Effect) -> Option<f64> {
        self.adjustments.iter().flatten().next()?;
        let plain = self.fleet.effect(self.arm, self.metric, effect.alpha)?;
        Some((100.0 * (1.0 - (effect.sample.sd / plain.sample.sd).powi(2))).max(0.0))
    }

    /// On the scale of `effect`.
    pub fn carry_over(&self, effect: &Effect) -> Option<CarryOver> {
        let mut runs = Vec::new();
        for (host, fit) in self.fleet.hosts().iter().zip(&self.adjustments) {
            let unit = match (effect.scale, host.pairs(self.arm, self.metric).means()) {
                (Scale::Difference, Some((baseline, _))) => baseline.abs(),
                _ => 1.0,
            };
            let steps = |block: &[Period]| {
                let peers: Vec<_> = block.iter().collect();
                let steps = block.iter().filter_map(|period| {
                    Some(Step {
                        arm: period.arm,
                        previous: period.previous,
                        value: effect.scale.onto(self.value(fit, &peers, period)?) / unit,
                    })
                });
                // A third arm's reading may be off this pair's scale.
                let steps = steps.filter(|step| step.value.is_finite());
                steps.collect::<Vec<_>>()
            };
            runs.extend(
                host.runs
                    .iter()
                    .map(|run| run.sound_blocks().flat_map(steps).collect()),
            );
        }
        CarryOver::of(&runs, self.fleet.plan().arms.len(), self.arm)
    }
}

/// Adjusting for something that an arm moves would take the arm's own effect out.
fn uninfluenced<'a>(fleet: &Fleet, arm: usize, name: &'a str) -> Result<&'a str, String> {
    match Effect::within(&fleet.pairs(arm, name), INFLUENCE_ALPHA, Horizon::Fixed) {
        Some(effect) if effect.sample.p_value() < INFLUENCE_ALPHA => Err(format!(
            "The covariate `{name}` is refused: {} changed it by {}, so the effect is not adjusted. \
             Name something that no scheduler can move, such as offered requests.",
            plan::letter(arm),
            words::percent(effect.percent())
        )),
        _ => Ok(name),
    }
}
