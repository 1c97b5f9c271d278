//! What must hold for any mix of weights and slices.

use proptest::collection::vec;
use proptest::prelude::*;

use crate::c::*;

/// From a cgroup's weight shared by thousands of threads to the heaviest load there is.
fn any_load() -> impl Strategy<Value = u64> {
    (6..30u32, 0..1024u64).prop_map(|(bits, step)| ((1024 + step) << bits) >> 10)
}

fn nice_load() -> impl Strategy<Value = u64> {
    (-20..=19).prop_map(|nice| load(c_nice_weight(nice).into()))
}

fn any_request() -> impl Strategy<Value = u64> {
    100_000..=100 * MS
}

/// The average, recomputed in 128 bits.
fn assert_exact(queue: &Queue) {
    let offset = |e: &Entity| i128::from(e.vruntime.wrapping_sub(queue.average.vtime) as i64);
    let moment = |e: &Entity| i128::from(e.load) * offset(e);
    let total: u64 = queue.entities.iter().map(|e| e.load).sum();
    assert_eq!(queue.average.load, total);
    assert_eq!(
        queue.entities.iter().map(moment).sum::<i128>(),
        queue.average.excess.into()
    );
    assert!((0..total.max(1) as i64).contains(&queue.average.excess));
}

proptest! {
    /// Stoica and Abdel-Wahab's bound: a task is never ahead of a fluid schedule by more than its
    /// own request, nor behind by more than the longest. The fluid is computed here, in floats.
    #[test]
    fn service_stays_within_the_lag_bound(
        tasks in vec((nice_load(), any_request()), 2..12),
        start: u64,
    ) {
        let mut queue = Queue::default();
        queue.average.vtime = start;
        for &(load, request) in &tasks {
            queue.join(entity(load, request));
        }
        let longest = tasks.iter().map(|task| task.1).max().unwrap() as f64;
        let mut lags = vec![0.0; tasks.len()];
        for _ in 0..500 {
            let (ran, ns) = queue.run_next(|_| 0);
            lags[ran] -= ns as f64;
            for (lag, &(load, request)) in lags.iter_mut().zip(&tasks) {
                *lag += ns as f64 * load as f64 / queue.average.load as f64;
                // One step of virtual time is 87 ns at nice -20.
                prop_assert!(-(request as f64) - 200.0 < *lag && *lag < longest + 200.0, "{lag}");
            }
        }
    }

    #[test]
    fn the_average_stays_exact_through_any_history(
        steps in vec((0..5u8, any::<prop::sample::Index>(), any_load(), any_request()), 1..200),
        start: u64,
    ) {
        const LIMIT: u64 = 110 * MS;
        let mut queue = Queue::default();
        queue.average.vtime = start;
        let mut asleep: Vec<Entity> = Vec::new();
        for (action, which, load, request) in steps {
            let runnable = queue.entities.len();
            match action {
                1 if !asleep.is_empty() => {
                    let sleeper = asleep.swap_remove(which.index(asleep.len()));
                    let woken = queue.join(sleeper);
                    let lag = queue.average.vtime.wrapping_sub(woken.vruntime) as i64;
                    prop_assert!(runnable == 0 || lag.abs_diff(sleeper.lag) <= 2);
                }
                2 if runnable > 0 => asleep.push(queue.leave(which.index(runnable), LIMIT)),
                3 if runnable > 0 => {
                    let changed = &mut queue.entities[which.index(runnable)];
                    c_entity_reweight(changed, &mut queue.average, load, LIMIT);
                }
                4 if runnable > 0 => drop(queue.run_next(|_| 0)),
                _ => drop(queue.join(entity(load, request))),
            }
            assert_exact(&queue);
        }
    }

    #[test]
    fn many_small_charges_add_up_to_one_large(load in any_load(), times in vec(1..5000u64, 1..300)) {
        let mut queue = Queue::default();
        queue.join(entity(load, SLICE));
        for &ns in &times {
            c_entity_charge(&mut queue.entities[0], &mut queue.average, ns);
        }
        prop_assert_eq!(queue.entities[0].vruntime, c_to_virtual(times.iter().sum(), load));
    }
}
