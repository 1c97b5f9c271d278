//! What must hold for any input.

use proptest::prelude::{prop_assert, prop_assert_eq, proptest};

use crate::c::{self, Band, Entity, ISO_TICK, IsoAverage, SLICE, fresh};

/// About 18 years of uptime.
const LATEST: u64 = 1 << 59;

proptest! {
    #[test]
    fn classes_sort_in_order_whatever_the_deadlines(a in 0..LATEST, b in 0..LATEST, slice in 500_000..=1000u64 << 20) {
        for (better, worse) in [
            (Band::Iso, Band::Normal),
            (Band::Iso, Band::Idleprio),
            (Band::Normal, Band::Idleprio),
            (Band::Promoted, Band::Idleprio),
        ] {
            let gap = c::c_queue_key(worse, b, b, slice).wrapping_sub(c::c_queue_key(better, a, a, slice));
            prop_assert!(gap as i64 > 0);
            let (better, worse) = (c::c_standing(better, a, slice), c::c_standing(worse, b, slice));
            prop_assert!(c::c_outranks(better, true, worse) && !c::c_outranks(worse, false, better));
        }
    }

    #[test]
    fn within_a_class_only_an_earlier_deadline_preempts(a in 0..LATEST, b in 0..LATEST) {
        let [waking, running] = [a, b].map(|deadline| c::c_standing(Band::Normal, deadline, SLICE));
        prop_assert_eq!(c::c_outranks(waking, false, running), a < b);
        prop_assert!(!c::c_outranks(waking, true, running));
    }

    #[test]
    fn iso_tasks_queue_in_order_of_arrival(a in 0..LATEST, b in 0..LATEST, now in 0..LATEST) {
        prop_assert!(c::c_queue_key(Band::Iso, a, now, SLICE) < c::c_queue_key(Band::Iso, b, now + 1, SLICE));
    }

    #[test]
    fn a_top_up_costs_what_was_used(nice in -20..20, now in 0..LATEST, sixths in 0..=6u64) {
        let (mut task, later) = (fresh(nice, now), now + 60_000_000 - SLICE / 2);
        task.left_ns -= (SLICE * sixths / 6) as i64;
        c::c_entity_top_up(&mut task, later, SLICE);
        prop_assert_eq!(task.left_ns, SLICE as i64);
        prop_assert_eq!(task.deadline, fresh(nice, now + sixths * 10_000_000).deadline);
    }

    #[test]
    fn a_slice_of_debt_is_a_new_deadline(nice in 1..20, now in 1 << 30..LATEST) {
        let paid = |debt| {
            let mut task = fresh(nice, 0);
            c::c_entity_pay(&mut task, now, debt, SLICE);
            task.deadline
        };
        prop_assert_eq!(paid(0), fresh(nice, 0).deadline);
        prop_assert_eq!(paid(SLICE), fresh(nice, now).deadline);
        prop_assert!((fresh(0, now).deadline..paid(SLICE)).contains(&paid(SLICE / 2)));
    }

    #[test]
    fn renicing_there_and_back_gains_nothing(from in -20..20, to in -20..20, now in 0..LATEST) {
        let mut task = fresh(from, now);
        c::c_entity_renice(&mut task, to, SLICE);
        prop_assert_eq!(task, fresh(to, now));
        c::c_entity_renice(&mut task, from, SLICE);
        prop_assert_eq!(task, fresh(from, now));
    }

    #[test]
    fn a_child_that_shares_the_deadline_shares_the_slice(left_ns in -1_000_000..SLICE as i64, uncharged in 0..4_000_000i64) {
        let (mut parent, mut child) = (Entity { left_ns, ..fresh(0, 0) }, Entity::default());
        c::c_entity_fork(&mut parent, &mut child, uncharged, 1, SLICE);
        if child.deadline == parent.deadline {
            prop_assert_eq!(parent.left_ns + child.left_ns, left_ns);
            prop_assert!((parent.left_ns - uncharged - child.left_ns).abs() <= 1);
        } else {
            parent.left_ns -= uncharged + 1;
            prop_assert!(c::c_entity_is_spent(&parent, false, SLICE));
        }
    }

    #[test]
    fn trimming_only_follows_a_shorter_slice(nice in -20..20, later in 0..LATEST) {
        let mut task = fresh(nice, 0);
        c::c_entity_trim(&mut task, later, SLICE);
        prop_assert_eq!(task, fresh(nice, 0));
        c::c_entity_trim(&mut task, 0, SLICE / 6);
        prop_assert_eq!((task.deadline, task.left_ns as u64), (c::c_deadline_offset(nice, SLICE / 6), SLICE / 6));
    }

    #[test]
    fn bursts_between_ticks_count_toward_the_iso_limit(duty_pct in 1..100u64, step in ISO_TICK / 4..3 * ISO_TICK) {
        let mut average = IsoAverage::default();
        for now in (step..10_000 * ISO_TICK).step_by(step as usize) {
            average.used_ns += step * duty_pct / 100;
            c::c_iso_advance(&mut average, now, 100);
        }
        prop_assert!((f64::from(average.level) / 1250.0 - duty_pct as f64).abs() < 1.0);
    }
}
