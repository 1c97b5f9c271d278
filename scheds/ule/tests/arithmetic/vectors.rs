//! Figures worked out from FreeBSD's formulas. Times are in milliseconds.

use crate::c::*;

fn score(run: u64, sleep: u64, threshold: u64) -> u64 {
    c_interact_score(&history(run, sleep), threshold)
}

fn updated(mut history: History, run: u64, sleep: u64) -> History {
    c_interact_update(&mut history, run * MS, sleep * MS);
    history
}

fn forked(mut history: History) -> History {
    c_interact_fork(&mut history);
    history
}

#[test]
fn scores() {
    let histories = [(0, 0), (0, 1000), (100, 900), (1000, 3000), (3000, 1000)];
    assert_eq!(
        histories.map(|(run, sleep)| score(run, sleep, 30)),
        [50, 0, 5, 16, 50]
    );
    assert_eq!([score(1190, 2000, 30), score(1200, 2000, 30)], [29, 30]);
    assert_eq!([score(0, 0, 60), score(3000, 1000, 60)], [0, 84]);
}

#[test]
fn interactive_priorities() {
    assert_eq!(priority(&history(100, 900), 0, 4), 96);
    assert_eq!(priority(&history(100, 900), 19, 4), 126);
    assert_eq!(priority(&history(1190, 2000), 0, 17), 134);
    assert_eq!(priority(&history(1200, 2000), -10, 17), 120);
}

#[test]
fn batch_priorities_and_their_slots() {
    for (run, sleep, nice, usage, expected) in [
        (1200, 2000, 0, 17, (173, 26)),
        (1000, 3000, 19, 11, (186, 36)),
        (4000, 0, 19, 0, (175, 28)),
        (4000, 0, -20, 47, (183, 34)),
        (4000, 0, 0, 47, (203, 48)),
        (4000, 0, 19, 47, (222, 62)),
    ] {
        let pri = priority(&history(run, sleep), nice, usage);
        assert_eq!((pri, c_calendar_slot(&Calendar::default(), pri)), expected);
    }
}

#[test]
fn history_is_scaled_back() {
    let scaled = |run, sleep| updated(history(0, 0), run, sleep);
    assert_eq!(scaled(1000, 3999), history(1000, 3999));
    assert_eq!(scaled(1000, 4000), history(800, 3200));
    assert_eq!(scaled(2000, 4500), history(1000, 2250));
    assert_eq!(
        scaled(3000, 8000),
        History {
            run_ns: 1,
            ..history(0, 5000)
        }
    );
    assert_eq!(
        scaled(9000, 2000),
        History {
            sleep_ns: 1,
            ..history(5000, 0)
        }
    );
}

#[test]
fn fork_and_exit() {
    assert_eq!(forked(history(100, 300)), history(100, 300));
    assert_eq!(forked(history(300, 600)), history(300, 600));
    assert_eq!(forked(history(1000, 3000)), history(125, 375));
    assert_eq!(updated(history(100, 4000), 3000, 0), history(1550, 2000));
    assert_eq!([score(100, 4000, 30), score(1550, 2000, 30)], [1, 38]);
}

#[test]
fn usage_in_levels() {
    let windows = [(10_000, 10_000), (5000, 10_000), (2500, 10_500), (200, 200)];
    let levels = windows.map(|(used, last)| c_usage_levels(&window(used, 0, last)));
    assert_eq!(levels, [47, 23, 11, 9]);
}

#[test]
fn the_window_slides() {
    let slid = |mut window: Window, now: u64, ran: u64| {
        c_window_update(&mut window, now * MS, ran * MS);
        window
    };
    let after_nap = slid(window(5000, 0, 10_000), 12_000, 0);
    assert_eq!(
        (after_nap, c_usage_levels(&after_nap)),
        (window(4000, 2000, 12_000), 19)
    );
    assert_eq!(
        slid(window(5000, 0, 10_000), 20_000, 0),
        window(0, 10_000, 20_000)
    );

    // FreeBSD counts in 1024ths of a millisecond, and this is its figure.
    let busy = slid(window(10_000, 0, 10_900), 11_000, 100);
    assert_eq!((busy.used_ns * 1024).div_ceil(MS), 9_398_500);
    assert_eq!((busy.first, c_usage_levels(&busy)), (1000 * MS, 43));
}

#[test]
fn slices_shrink_with_load() {
    let slices = [1, 2, 3, 4, 5, 6, 7, 8].map(|load| c_slice_for_load(SLICE, load));
    assert_eq!(slices, [12, 12, 6, 4, 3, 2, 2, 2].map(|ticks| ticks * TICK));
}

#[test]
fn time_to_change_class() {
    let spins_for = |mut history: History| {
        (1..).find(|_| {
            history = updated(history, 1, 0);
            priority(&history, 0, 0) >= MIN_BATCH
        })
    };
    assert_eq!(spins_for(history(0, 4900)), Some(2115));
    assert_eq!(spins_for(forked(history(0, 4900))), Some(327));
    let redeems = |&sleep: &u64| priority(&updated(history(4500, 0), 0, sleep), 0, 0) < MIN_BATCH;
    assert_eq!((1..).find(redeems), Some(5501));
}

#[test]
fn preemption_of_another_cpu() {
    for (pri, lowpri, threshold, expected) in [
        (48, 100, 48, true),
        (49, 100, 48, false),
        (135, 136, 48, true),
        (136, 223, 48, false),
        (136, 223, 255, true),
        (88, 223, 0, false),
        (223, 224, 0, true),
        (48, 48, 255, false),
    ] {
        assert_eq!(
            c_should_preempt(pri, lowpri, threshold),
            expected,
            "{pri} against {lowpri}"
        );
    }
}

#[test]
fn the_hand_waits_for_its_slot_to_drain() {
    let mut calendar = Calendar::default();
    c_calendar_tick(&mut calendar, EMPTY);
    assert_eq!(
        calendar,
        Calendar {
            insert: 1,
            drain: 1
        }
    );
    for _ in 0..3 {
        c_calendar_tick(&mut calendar, 1);
        assert_eq!(
            calendar,
            Calendar {
                insert: 2,
                drain: 1
            }
        );
    }
    assert_eq!(c_calendar_slot(&calendar, 223), 64);
    c_calendar_settle(&mut calendar, 2);
    assert_eq!(
        calendar,
        Calendar {
            insert: 2,
            drain: 2
        }
    );
}

#[test]
fn fixed_delays_and_budgets() {
    for (nice, usage, load, delay, budget_10us) in [
        (0, 47, 2, 574, 9449),
        (0, 23, 3, 526, 4724),
        (10, 7, 2, 734, 4724),
        (19, 1, 2, 938, 1575),
        (-20, 47, 2, 94, 9449),
    ] {
        assert_eq!(c_batch_delay(nice, usage, 24 * MS), delay * MS);
        let budget = c_batch_budget(c_slice_for_load(SLICE, load), nice);
        assert_eq!((budget + 5000) / 10_000, budget_10us);
    }
    assert_eq!(c_overrun_delay(3, 2 * MS), 50 * MS);
    for (budget, used, next) in [
        (0, 0, MS),
        (MS, MS, 2 * MS),
        (8 * MS, MS, 7 * MS),
        (MS, 90 * MS, 2 * TICK),
    ] {
        assert_eq!(c_interactive_budget(budget, used), next);
    }
    assert_eq!(c_interactive_allowance(2 * TICK, 20), 8 * TICK);
}
