//! A pod's CPU request, worked back from `cpu.weight`. Pure.
//!
//! A request becomes shares, 1024 to a CPU, and those become a weight. The kubelet gives the pod's
//! cgroup its weight by the linear formula, in steps of 26 millicores. The runtime gives the
//! containers theirs by the same formula or, from runc 1.3.2 on, by a quadratic one that is finer for
//! small requests. One CPU is 39 by the first and 100 by the second, so a container's weight alone
//! says little. The pod's weight decides, and the containers' narrow it down if they add up to it.

use std::ops::RangeInclusive;

use super::plan::UNIT;

const MIN_SHARES: u64 = 2;
const MAX_SHARES: u64 = 1 << 18;
const MAX_WEIGHT: u64 = 10_000;
const MAX_MILLICORES: u64 = MAX_SHARES * 1000 / UNIT;

/// From shares to a weight.
type Formula = fn(u64) -> u64;

fn linear(shares: u64) -> u64 {
    1 + (shares - MIN_SHARES) * (MAX_WEIGHT - 1) / (MAX_SHARES - MIN_SHARES)
}

/// In the logarithms, the parabola through the least, the default and the greatest of both scales.
fn quadratic(shares: u64) -> u64 {
    let log = (shares as f64).log2();
    let weight = 10f64.powf((log - 1.0) * (log + 126.0) / 612.0).ceil();
    (weight as u64).min(MAX_WEIGHT)
}

fn weight(formula: Formula, millicores: u64) -> u64 {
    formula((millicores * UNIT / 1000).clamp(MIN_SHARES, MAX_SHARES))
}

/// The requests, in millicores, to which `formula` gives this weight. There may be none.
fn requests(formula: Formula, wanted: u64) -> RangeInclusive<u64> {
    let first_above = |limit: u64| {
        let (mut low, mut high) = (0, MAX_MILLICORES + 1);
        while low < high {
            let middle = (low + high) / 2;
            match weight(formula, middle) > limit {
                true => high = middle,
                false => low = middle + 1,
            }
        }
        low
    };
    // An idle cgroup's weight reads 0.
    let wanted = wanted.max(1);
    first_above(wanted - 1)..=first_above(wanted) - 1
}

/// People ask for round numbers, so this is the roundest, and the least of those.
fn roundest(range: RangeInclusive<u64>) -> u64 {
    let multiples = [1000, 100, 50, 10, 5].map(|step| range.start().next_multiple_of(step));
    multiples
        .into_iter()
        .find(|multiple| range.contains(multiple))
        .unwrap_or(*range.start())
}

/// The request, as shares, of a pod whose cgroup and containers have these weights. 0 for none.
pub fn shares(pod: u64, containers: &[u64]) -> u64 {
    let whole = requests(linear, pod);
    // They do not add up while one starts, or if the pod has an overhead or a larger init container.
    let narrowed = |formula: Formula| {
        let parts = containers.iter().map(|&weight| requests(formula, weight));
        let (least, most) = parts.fold((0, 0), |sum, part| {
            (sum.0 + part.start(), sum.1 + part.end())
        });
        let common = least.max(*whole.start())..=most.min(*whole.end());
        (!common.is_empty()).then_some(common)
    };
    let range = narrowed(linear)
        .or_else(|| narrowed(quadratic))
        .unwrap_or(whole.clone());
    roundest(range) * UNIT / 1000
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is recovered, in shares, from a pod with a sandbox and containers that ask for `parts`.
    fn recovered(runtime: Formula, parts: &[u64]) -> u64 {
        let containers = parts.iter().chain(&[0]).map(|&part| weight(runtime, part));
        shares(
            weight(linear, parts.iter().sum()),
            &Vec::from_iter(containers),
        )
    }

    #[test]
    fn the_formulas_give_what_runtimes_write() {
        let shares = [2, 1024, 2000, MAX_SHARES];
        assert_eq!(shares.map(linear), [1, 39, 77, 10_000]);
        assert_eq!(shares.map(quadratic), [1, 100, 170, 10_000]);
    }

    #[test]
    fn round_requests_come_back_exactly_under_either_runtime() {
        for runtime in [linear, quadratic] {
            for request in (0..=8000).step_by(50).chain([64_000, MAX_MILLICORES]) {
                assert_eq!(recovered(runtime, &[request]), request * UNIT / 1000);
            }
            assert_eq!(recovered(runtime, &[1000, 250, 250]), 1536);
        }
    }

    #[test]
    fn any_request_comes_back_within_a_step() {
        // The first step is the widest: 0 to 28m all get the weight 1.
        for runtime in [linear, quadratic] {
            for request in (0..3000).chain((3000..200_000).step_by(997)) {
                for parts in [&[request][..], &[request, 10, 333]] {
                    let exact = parts.iter().sum::<u64>() * UNIT / 1000;
                    assert!(recovered(runtime, parts).abs_diff(exact) <= 28, "{parts:?}");
                }
            }
        }
    }

    #[test]
    fn only_the_quadratic_formula_shows_a_tiny_request() {
        assert_eq!([10, 20].map(|tiny| recovered(linear, &[tiny])), [0, 0]);
        assert_eq!([10, 20].map(|tiny| recovered(quadratic, &[tiny])), [10, 20]);
    }

    #[test]
    fn containers_that_do_not_add_up_are_ignored() {
        for containers in [&[][..], &[1], &[20], &[10_000, 100], &[0]] {
            assert_eq!(shares(39, containers), 1024);
            assert_eq!(shares(1, containers), 0);
        }
    }
}
