//! How long a run will take.

use std::time::Duration;

use super::rig::CANARY;
use crate::results::Results;

/// A guess at loading and unloading a scheduler, for until the canaries have shown it.
const SWITCH_MS: u64 = 2000;

/// The blocks that are left, if each of `arm`'s turns takes `turn_ms` besides its wash-out.
fn blocks(results: &Results, turn_ms: impl Fn(usize) -> u64) -> u64 {
    let plan = results.plan();
    let turns = results.surviving_arms().into_iter();
    let block: u64 = turns
        .map(|arm| turn_ms(arm) + plan.washout_ms + plan.jitter_ms() / 2)
        .sum();
    block * u64::from(plan.blocks - results.blocks_done())
}

/// `None` with a benchmark, whose length is not known yet.
pub fn before_canaries(results: &Results) -> Option<Duration> {
    let plan = results.plan();
    let displaced = results
        .starts
        .last()
        .is_some_and(|start| start.displaced.is_some());
    let switch_ms = |arm: usize| {
        let arm = &plan.arms[arm];
        SWITCH_MS * u64::from(arm.command().is_some() || (arm.is_current() && displaced))
    };
    let canary_ms = plan.period_ms.min(CANARY.as_millis() as u64);
    let canaries = results
        .surviving_arms()
        .into_iter()
        .map(|arm| switch_ms(arm) + canary_ms);
    let ms = canaries.sum::<u64>() + blocks(results, |arm| switch_ms(arm) + plan.period_ms);
    let has_bench = plan.metrics().iter().any(|metric| metric.source.is_bench());
    (!has_bench).then(|| Duration::from_secs(ms / 1000))
}

/// From what each arm's canary took. Arms that share a scheduler by `leases` are not loaded again.
pub fn after_canaries(results: &Results, leases: bool) -> Duration {
    let plan = results.plan();
    let ms = blocks(results, |arm| {
        let canary = results.canaries.iter().rfind(|period| period.arm == arm);
        canary.map_or(0, |canary| {
            let switch_ms = if leases {
                0.0
            } else {
                canary.switch.in_ms + canary.switch.out_ms
            };
            let least_ms = if plan.metric.is_bench() {
                0
            } else {
                plan.period_ms
            };
            least_ms.max((canary.seconds * 1e3) as u64) + switch_ms as u64
        })
    });
    Duration::from_secs(ms / 1000)
}
