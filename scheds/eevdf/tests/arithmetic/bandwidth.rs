//! The pools behind `cpu.max`, which every policy shares.

use proptest::prelude::*;

use crate::c::*;

const FIFTH: Limit = Limit {
    quota_ns: 20 * MS,
    period_ns: 100 * MS,
    burst_ns: 0,
};

fn pool_at(limit: &Limit, now: u64) -> Pool {
    let mut pool = Pool::default();
    c_pool_refill(&mut pool, limit, now);
    pool
}

#[test]
fn debt_is_repaid_over_as_many_periods_as_it_takes() {
    let mut pool = pool_at(&FIFTH, 0);
    c_pool_spend(&mut pool, 19 * MS, 0);
    assert_eq!(c_pool_wait(&pool, 30 * MS), 0);
    c_pool_spend(&mut pool, 46 * MS, 0);
    assert_eq!(c_pool_wait(&pool, 30 * MS), 270 * MS);
    c_pool_refill(&mut pool, &FIFTH, 300 * MS);
    assert_eq!(pool.runtime_ns, 15 * MS as i64);
}

#[test]
fn unused_quota_is_kept_only_up_to_the_burst() {
    for burst_ns in [0, 15 * MS] {
        let limit = Limit { burst_ns, ..FIFTH };
        let mut pool = pool_at(&limit, 0);
        c_pool_refill(&mut pool, &limit, u64::MAX / 4);
        assert_eq!(pool.runtime_ns as u64, 20 * MS + burst_ns);
    }
}

#[test]
fn a_new_limit_cancels_old_debt() {
    let mut pool = pool_at(&FIFTH, 0);
    c_pool_spend(&mut pool, u64::MAX / 4, 0);
    assert_eq!(c_pool_wait(&pool, 0), 60_100 * MS);
    let raised = Limit {
        quota_ns: 50 * MS,
        ..FIFTH
    };
    c_pool_refill(&mut pool, &raised, MS);
    assert_eq!(pool.runtime_ns, 50 * MS as i64);
}

#[test]
fn cpus_that_share_a_pool_take_small_steps() {
    let mut pool = pool_at(&FIFTH, 0);
    c_pool_spend(&mut pool, 2 * MS, 5);
    assert_eq!(c_pool_allowance(&pool, 8), 18 * MS);
    c_pool_spend(&mut pool, 2 * MS, 6);
    assert_eq!(c_pool_allowance(&pool, 8), 4 * MS);
    // They are remembered into the next period, in which they all start at once.
    c_pool_refill(&mut pool, &FIFTH, 100 * MS);
    assert_eq!(c_pool_allowance(&pool, 8), 5 * MS);
    c_pool_spend(&mut pool, 30 * MS, 5);
    assert_eq!(c_pool_allowance(&pool, 8), 0);
}

proptest! {
    /// A hog that is checked only every `step` still gets its quota over the long run.
    #[test]
    fn the_long_run_rate_is_the_quota(quota_ms in 1..90u64, step in MS / 10..8 * MS) {
        let limit = Limit { quota_ns: quota_ms * MS, ..FIFTH };
        let mut pool = pool_at(&limit, 0);
        let (mut now, mut used) = (0, 0);
        while now < 2000 * MS {
            now += step;
            used += step;
            c_pool_refill(&mut pool, &limit, now);
            c_pool_spend(&mut pool, step, 0);
            now += c_pool_wait(&pool, now);
            c_pool_refill(&mut pool, &limit, now);
        }
        let due = now / limit.period_ns * limit.quota_ns;
        prop_assert!(used.abs_diff(due) <= limit.quota_ns + step, "{used} for {due}");
    }
}
