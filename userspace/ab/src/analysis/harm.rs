//! The judgement behind `--guard 'harm<N%'`, which is made after every block.

use crate::plan::Better;
use crate::results::{Period, Results};
use crate::stats::{Effect, Horizon, Pairs, is_lopsided};

/// How the blocks so far prove that `arm` harms `metric` by more than `limit_pct`, if they do.
pub fn proven_harm(
    results: &Results,
    arm: usize,
    metric: &str,
    better: Better,
    limit_pct: f64,
) -> Option<String> {
    let plan = results.plan();
    let (alpha, pairs) = (plan.alpha_per_arm(), results.pairs(arm, metric));
    // Tuned to the first blocks, since great harm should end a long plan as soon as a short one.
    let horizon = Horizon::Anytime {
        planned: plan.blocks.min(20),
    };
    let effect = Effect::within(&pairs, alpha, horizon);
    if let Some(interval) = effect.and_then(|effect| effect.interval_percent())
        && let least_harm = -better.gain(interval).high
        && least_harm > limit_pct
    {
        return Some(format!("it is worse by at least {least_harm:.2}%"));
    }

    // Outages scatter the readings so widely that an interval is slow to show them.
    let is_out = |period: &Period| match period.readings.get(metric) {
        Ok(value) => better == Better::Higher && value == 0.0,
        Err(_) => true,
    };
    let only_under = |side: usize| {
        let duels = results.duels(arm);
        duels
            .filter(|duel| is_out(duel[side]) && !is_out(duel[1 - side]))
            .count()
    };
    let (theirs, ours) = (only_under(0), only_under(1));
    let worst = if better == Better::Higher {
        0.0
    } else {
        f64::INFINITY
    };
    let at_worst = results.duels(arm).filter_map(|[baseline, period]| {
        let baseline = baseline.readings.get(metric).ok()?;
        Some((baseline, period.readings.get(metric).unwrap_or(worst)))
    });
    let (baseline, mean) = Pairs(at_worst.collect()).means()?;
    let harm_pct = 100.0 * better.sign() * (baseline - mean) / baseline.abs();
    (harm_pct > limit_pct && is_lopsided(ours, theirs, alpha)).then(|| {
        format!("it gave nothing, or no reading, in {ours} blocks, and the baseline in {theirs}")
    })
}
