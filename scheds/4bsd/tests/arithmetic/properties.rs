//! What must hold for any machine and any settings.

use proptest::collection::vec;
use proptest::prelude::*;

use crate::c::*;

proptest! {
    /// A task that always sleeps before a tick has passed pays all the same.
    #[test]
    fn short_runs_add_up(runs in vec(0..2 * TICK, 1..200)) {
        let mut usage = Usage::default();
        runs.iter().for_each(|&ns| c_usage_charge(&mut usage, ns, u32::MAX.into()));
        prop_assert_eq!(u64::from(usage.estcpu), runs.iter().sum::<u64>() / TICK);
    }

    /// This is why a task may catch up when it is next touched.
    #[test]
    fn late_decay_equals_timely_decay(
        estcpu in 1..=c_estcpu_limit(8192, 2),
        load in 0..4_000_000 * ONE,
        (early, late) in (1..512u64, 0..512u64),
    ) {
        let halfway = c_decayed(estcpu, load, early);
        prop_assert!(halfway < estcpu);
        prop_assert_eq!(c_decayed(halfway, load, late), c_decayed(estcpu, load, early + late));
    }

    #[test]
    fn priorities_stay_in_the_timeshare_range(
        weight in 1..=8192u64,
        nice_weight in 1..=2u64,
        nice in -20..=19i64,
    ) {
        let worst = c_estcpu_limit(weight, nice_weight);
        let [best, worst] = [0, worst].map(|used| c_user_priority(used, nice, weight, nice_weight));
        prop_assert!(88 <= best && best < worst && worst <= 223);
    }

    /// Two CPUs that disagreed about their shard would leave a queue unserved.
    #[test]
    fn shards_partition_a_cache(
        (first, size) in (0..1000u32, 1..300u32),
        limit in 1..=20u32,
        threads in 1..=2u32,
    ) {
        let cache = Shard { first, size };
        let mut rank = first;
        while rank < first + size {
            let shard = shard_of(cache, rank, limit, threads);
            prop_assert_eq!((shard.first, (rank - first) % threads), (rank, 0));
            prop_assert!((1..=limit.max(threads)).contains(&shard.size));
            for member in rank..rank + shard.size {
                prop_assert_eq!(shard_of(cache, member, limit, threads), shard);
            }
            rank += shard.size;
        }
        prop_assert_eq!(rank, first + size);
    }
}
