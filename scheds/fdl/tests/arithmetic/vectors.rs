//! Figures worked out from the model's rules.

use crate::c::{self, FLOOR, MIN_SLICE, MS, US, shares};

/// Clocks at which to try each deadline rule: one of them is about to wrap.
const CLOCKS: [u64; 2] = [1 << 40, u64::MAX - 70 * US];

#[test]
fn a_bucket_gets_the_larger_of_its_guarantee_and_its_weight() {
    assert_eq!(shares(&[512], &[2560]), [511, 458]);
    assert_eq!(shares(&[256], &[256]), [485, 485]);
    assert_eq!(shares(&[256], &[1024, 3072]), [255, 178, 535]);
}

#[test]
fn overcommit_shrinks_guarantees_in_proportion_and_leaves_the_floor() {
    assert_eq!(shares(&[7000], &[256]), [921, 48]);
    assert_eq!(shares(&[1024, 512], &[256]), [614, 307, 48]);
    assert_eq!(shares(&[614, 307], &[]), [646, 323]);
}

#[test]
fn a_guarantee_is_spread_as_the_tasks_are() {
    assert_eq!((c::c_local_weight)(2048, 1, 4), 512);
    assert_eq!((c::c_local_weight)(1, 1, 4), 1);
    // The machine-wide count lags, and can even be negative in passing.
    assert_eq!((c::c_local_weight)(2048, 3, 1), 2048);
    assert_eq!((c::c_local_weight)(2048, 1, -1), 2048);
}

#[test]
fn running_drains_a_bucket_until_it_is_empty() {
    for start in CLOCKS {
        let after = |rr, share, due_in, ran| {
            let end = start.wrapping_add(ran);
            (c::c_drain)(start.wrapping_add(due_in), end, ran, share, rr).wrapping_sub(end)
        };
        assert_eq!(after(200 * US, 921, 100 * US, 50 * US), 105_591);
        assert_eq!(after(5 * MS, 511, MS, 500 * US), 1_501_956);
        assert_eq!(after(5 * MS, 512, 5 * MS, 3 * MS), 5 * MS);
    }
}

#[test]
fn a_bucket_holds_at_least_one_slice() {
    let times = [921, 256, 50].map(|share| (c::c_fill_time)(200 * US, share, MIN_SLICE));
    assert_eq!(times, [200_000, 200_000, 1_024_000]);
}

#[test]
fn sleep_earns_nothing_and_recent_use_is_owed() {
    for clock in CLOCKS {
        let woken = [-9_000_000, 150_000, 900_000].map(|due_in| {
            (c::c_resume)(clock.wrapping_add_signed(due_in), clock, 100 * US, 200 * US)
                .wrapping_sub(clock)
        });
        assert_eq!(woken, [100_000, 150_000, 200_000]);
    }
}

#[test]
fn a_miss_sets_the_clock_back() {
    assert_eq!((c::c_setback)(30 * US, 200 * US), 80 * US);
    assert_eq!((c::c_setback)(10 * US, 100 * US), 50 * US);
}

#[test]
fn an_entity_runs_until_another_is_nearly_due() {
    assert_eq!((c::c_run_length)(2 * MS, MIN_SLICE), 1_894_531);
    assert_eq!((c::c_run_length)(20 * US, MIN_SLICE), 50 * US);
}

#[test]
fn a_wakee_needs_a_margin_of_slack() {
    assert_eq!((c::c_slack_needed)(100 * US, 1500), 146_484);
    assert_eq!((c::c_slack_needed)(2500 * US, 1500), 3_662_109);
}

#[test]
fn the_loop_boosts_only_a_bucket_that_is_short_and_waiting() {
    let next = |boost, used, waited| (c::c_next_boost)(boost, 2048, used, waited, 10);
    assert_eq!(next(1024, 1536, 1000), 1088);
    assert_eq!(next(2048, 2100, 1000), 2028);
    assert_eq!(next(2048, 500, 40), 2028);
    assert_eq!(next(10_200, 0, 1000), 10_240);
    assert_eq!((c::c_next_boost)(4096, 2048, 0, 1000, 1), 1024);
}

#[test]
fn children_divide_their_parents_bandwidth() {
    let parts = [300, 100].map(|claim| (c::c_family_share)(4096, claim, 400));
    assert_eq!(parts, [3072, 1024]);
}

#[test]
fn guarantees_make_a_cpu_more_crowded() {
    let crowding = |guaranteed| (c::c_crowding)(guaranteed, 4096 << 10, FLOOR) >> 10;
    assert_eq!([0, 485, 7000].map(crowding), [4096, 8192, 82_241]);
}

#[test]
fn turns_shrink_in_a_long_queue() {
    let turns = [1, 8, 16, 400].map(|tasks| (c::c_turn_length)(3 * MS, tasks));
    assert_eq!(turns, [3 * MS, 3 * MS, 1500 * US, 750 * US]);
}
