//! What holds for every mix of buckets.

use proptest::collection::vec;
use proptest::prelude::{prop_assert, prop_assert_eq, proptest};

use crate::c::{self, MIN_SLICE, MS, US, shares};

/// One CPU on which buckets, given as (guarantee, deadline), and last a fair container always have
/// work. Returns the time that each got in 1024 ms, once the bandwidth loop has settled.
///
/// The loop matters: buckets that hold only one slice make others miss, which costs them bandwidth.
fn run_cpu(buckets: &[(u64, u64)], fair: u64) -> Vec<u64> {
    let rr = Vec::from_iter(buckets.iter().map(|bucket| bucket.1).chain([5 * MS]));
    let all = 0..rr.len();
    let (mut clock, mut deadlines) = (1 << 40, Vec::from_iter(rr.iter().map(|rr| (1 << 40) + rr)));
    let (mut boosts, mut used) = (vec![1024; buckets.len()], vec![0; buckets.len()]);
    let mut total = vec![0; rr.len()];
    for period in 0..200 {
        let weights = buckets
            .iter()
            .zip(&boosts)
            .map(|(b, boost)| b.0 * boost / 1024);
        let shares = shares(&Vec::from_iter(weights), &[fair]);
        let mut got = vec![0; rr.len()];
        while got.iter().sum::<u64>() < 10 * MS {
            let first = all.clone().min_by_key(|&i| deadlines[i]).unwrap();
            if deadlines[first] < clock {
                clock -= (c::c_setback)(clock - deadlines[first], *rr.iter().min().unwrap());
            }
            let rivals = all.clone().filter(|&i| i != first).map(|i| deadlines[i]);
            let rival_due_in = rivals.min().unwrap() - clock;
            let fill = (c::c_fill_time)(rr[first], shares[first], MIN_SLICE);
            let ran = (c::c_longest_run)(rival_due_in, shares[first], fill)
                .clamp(MIN_SLICE, (c::c_run_length)(rival_due_in, MIN_SLICE))
                .min(3 * MS);
            clock += ran;
            got[first] += ran;
            total[first] += if period < 50 { 0 } else { ran };
            deadlines[first] = (c::c_drain)(deadlines[first], clock, ran, shares[first], fill);
        }
        for (i, (guarantee, _)) in buckets.iter().enumerate() {
            used[i] = (c::c_smooth)(used[i], got[i] * 1024 / got.iter().sum::<u64>());
            boosts[i] = (c::c_next_boost)(boosts[i], *guarantee, used[i], 1024 - used[i], 10);
        }
    }
    let elapsed = total.iter().sum::<u64>() / US;
    total.iter().map(|ns| ns * 1024 * 1000 / elapsed).collect()
}

proptest! {
    #[test]
    fn shares_fit_and_none_is_zero(
        guaranteed in vec(1..100u64 << 20, 0..8),
        weighted in vec(1..1u64 << 20, 0..8),
    ) {
        let shares = shares(&guaranteed, &weighted);
        prop_assert!(!shares.contains(&0));
        prop_assert!(shares.iter().filter(|&&share| share > 1).sum::<u64>() <= 970);
    }

    #[test]
    fn no_weight_takes_from_a_guarantee(guaranteed in vec(1..230u64, 1..5), rival in 1..1u64 << 30) {
        for (share, guarantee) in shares(&guaranteed, &[rival]).iter().zip(&guaranteed) {
            prop_assert!(share + 2 >= *guarantee);
        }
    }

    #[test]
    fn busy_buckets_get_their_guarantees(
        buckets in vec((30..300u64, 200 * US..20 * MS), 1..4),
        fair in 1..100_000u64,
    ) {
        let got = run_cpu(&buckets, fair);
        for (got, (guarantee, _)) in got.iter().zip(&buckets) {
            prop_assert!(got * 100 >= guarantee * MS * 95, "{got} ns for {guarantee}");
        }
        prop_assert!(got[buckets.len()] >= 45 * MS);
    }

    #[test]
    fn a_small_bucket_gets_no_more_than_its_share_and_the_spare(small in 30..130u64, large in 300..600u64) {
        let got = run_cpu(&[(small, 5 * MS), (large, 5 * MS)], 100_000);
        prop_assert!(got[0] <= (small + 1024 - 970) * MS, "{got:?}");
    }

    #[test]
    fn a_boost_dies_away(mut boost in 1024..102_400u64, mut used in 0..1u64 << 20) {
        for _ in 0..1000 {
            used = (c::c_smooth)(used, 0);
            boost = (c::c_next_boost)(boost, 512, used, 0, 100);
        }
        prop_assert_eq!((boost, used), (1024, 0));
    }
}
