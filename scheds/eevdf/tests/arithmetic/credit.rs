//! `include/math/credit.h`

use proptest::collection::vec;
use proptest::prelude::*;

use crate::c::MS;

#[repr(C)]
#[derive(Default)]
struct Credit {
    ns: i64,
    updated_at: u64,
}

// SAFETY: src/bpf/host.c defines it with this type.
unsafe extern "C" {
    safe static c_credit_update: extern "C" fn(&mut Credit, u64, u64, u64, u64);
}

#[test]
fn credit_grows_with_the_share_and_is_bounded() {
    let mut credit = Credit::default();
    for (now, weight, total, used, left) in [
        (8, 1024, 4096, 0, 2),
        (16, 1024, 4096, 5, -1),
        (20, 1024, 0, 1, 2),
        (1 << 40, 88_761, 88_761, 0, 20),
        (1 << 40, 1024, 1024, 100, -20),
    ] {
        c_credit_update(&mut credit, now * MS, weight, total, used * MS);
        assert_eq!(credit.ns, left * MS as i64, "at {now} ms");
    }
}

proptest! {
    #[test]
    fn spending_only_credit_takes_no_more_than_the_share(
        weight in 3..88_761u64,
        others in 0..1_000_000u64,
        steps in vec((0..50 * MS, 0..4 * MS), 1..200),
    ) {
        let (mut credit, mut now, mut used) = (Credit::default(), 0, 0);
        for (pause, wanted) in steps {
            now += pause;
            c_credit_update(&mut credit, now, weight, weight + others, 0);
            let turn = wanted.min(credit.ns.max(0) as u64);
            (now, used) = (now + turn, used + turn);
            c_credit_update(&mut credit, now, weight, weight + others, turn);
        }
        prop_assert!(used <= now * weight / (weight + others));
    }
}
