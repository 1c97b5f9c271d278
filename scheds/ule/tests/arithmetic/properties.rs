//! What must hold for any history and any settings.

use proptest::collection::vec;
use proptest::prelude::*;

use crate::c::*;

/// From a nanosecond to weeks.
fn any_time() -> impl Strategy<Value = u64> {
    (0..42u32, 0..1024u64).prop_map(|(bits, step)| step << bits >> 1)
}

proptest! {
    /// Priorities index queues, so one out of range would jump a class.
    #[test]
    fn any_life_keeps_the_priority_in_range(
        // The clock may be near 0, or about to wrap.
        start in prop_oneof![any_time(), any_time().prop_map(u64::wrapping_neg)],
        life in vec((any_time(), any_time()), 1..60),
        nice in -20..=19i64,
        threshold in 0..=100u64,
    ) {
        let (mut now, mut history) = (start, history(0, 500));
        let mut window = Window { used_ns: 0, first: now, last: now };
        for (ran, slept) in life {
            for (ran, slept) in [(ran % (1000 * MS), 0), (0, slept)] {
                now = now.wrapping_add(ran + slept);
                c_interact_update(&mut history, ran, slept);
                c_window_update(&mut window, now, ran);
                prop_assert!(history.run_ns + history.sleep_ns <= 5000 * MS + 1);
                prop_assert!(window.used_ns <= 12_000 * MS);
                let (score, usage) = (c_interact_score(&history, threshold), c_usage_levels(&window));
                let pri = |mark| c_timeshare_priority(score, nice, usage, threshold, mark);
                prop_assert!((88..=222).contains(&pri(AUTO)));
                prop_assert!((MIN_BATCH..=222).contains(&pri(BATCH)));
                prop_assert!((88..=pri(AUTO)).contains(&pri(INTERACTIVE)));
                prop_assert_eq!(pri(INTERACTIVE) < MIN_BATCH, threshold > 0);
            }
        }
    }

    #[test]
    fn a_child_has_its_parents_score(run in 1..2500u64, sleep in 1..2500u64) {
        let (parent, mut child) = (history(run, sleep), history(run, sleep));
        c_interact_fork(&mut child);
        prop_assert!(child.run_ns + child.sleep_ns < 1000 * MS);
        prop_assert!(c_interact_score(&parent, 100).abs_diff(c_interact_score(&child, 100)) <= 1);
    }

    /// Hogs of any priorities on one classic CPU: each runs again before the hand has gone round,
    /// which takes at most a slice for each slot and task.
    #[test]
    fn the_calendar_starves_nobody(priorities in vec(MIN_BATCH..=223, 2..8)) {
        let mut calendar = Calendar::default();
        let file = |calendar: &Calendar, task: usize| (c_calendar_slot(calendar, priorities[task]), task);
        let mut queue = Vec::from_iter((0..priorities.len()).map(|task| file(&calendar, task)));
        let mut last_ran = vec![0; priorities.len()];
        for turn in 1..2000 {
            queue.sort_by_key(|&(slot, _)| slot);
            let (_, task) = queue.remove(0);
            last_ran[task] = turn;
            for _ in 0..c_slice_for_load(SLICE, priorities.len() as u64) / TICK {
                c_calendar_tick(&mut calendar, queue[0].0);
                prop_assert!(calendar.drain <= queue[0].0 && calendar.insert - calendar.drain <= 1);
            }
            queue.push(file(&calendar, task));
            prop_assert!(last_ran.iter().all(|&last| turn - last <= 64 * priorities.len()));
        }
    }

    #[test]
    fn nicer_never_means_sooner_or_longer(
        nice in -20..19i64,
        step in 0..=100 * MS,
        slice in 47_244_000..=1000 * MS,
        load in 0..100u64,
        random: u32,
    ) {
        prop_assert!(c_batch_delay(nice, 47, step) <= c_batch_delay(nice + 1, 47, step));
        let slice = c_slice_for_load(slice, load);
        let budget = c_batch_budget(slice, nice + 1);
        prop_assert!((TICK..=c_batch_budget(slice, nice).max(2 * TICK)).contains(&budget));
        prop_assert!((budget / 8 * 7..=budget).contains(&c_jittered(budget, random)));
    }
}
