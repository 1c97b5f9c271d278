//! `include/math/renewal.h`

use proptest::prelude::*;

use crate::c::MS;

// SAFETY: src/bpf/host.c defines it with this type.
unsafe extern "C" {
    safe static c_renew_part: extern "C" fn(u64, u64, u64, u64) -> u64;
}

#[test]
fn a_key_moves_by_the_part_that_was_used() {
    for (key, fresh, used, slice, renewed) in [
        (100, 160, 0, 6, 100),
        (100, 160, 1, 6, 110),
        (100, 160, 9, 6, 160),
        (200, 160, 1, 6, 160),
        // An hour's sleep is worth a second's.
        (0, 3_600_000, 3, 6, 3_599_500),
    ] {
        assert_eq!(
            c_renew_part(key * MS, fresh * MS, used * MS, slice * MS),
            renewed * MS
        );
    }
}

proptest! {
    /// A hog that runs a slice in each `round` is that much older than a fresh key when it is picked.
    #[test]
    fn bursts_settle_where_a_hog_of_the_same_share_is(round in 10 * MS..500 * MS, parts in 2..50u64) {
        let (slice, mut key, mut now) = (6 * MS, 0, 0);
        for _ in 0..20 * parts {
            now += round / parts;
            key = c_renew_part(key, now, slice / parts, slice);
        }
        prop_assert!((now + round / parts - key).abs_diff(round) < round / 100);
    }
}
