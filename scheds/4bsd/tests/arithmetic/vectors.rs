//! Figures worked out from FreeBSD's formulas.

use crate::c::*;

/// The priority and its bucket.
fn rank(estcpu: u64, nice: i64, weight: u64) -> (u64, u64) {
    let pri = c_user_priority(estcpu, nice, weight, 1);
    (pri, c_bucket_of(pri))
}

/// The usage of a hog with a CPU to itself, before and after each second's decay.
fn hog(weight: u64, load: u64) -> impl Iterator<Item = (u64, u64)> {
    let mut usage = Usage::default();
    std::iter::repeat_with(move || {
        c_usage_charge(&mut usage, 127 * TICK, c_estcpu_limit(weight, 1));
        let before = usage.estcpu.into();
        usage.estcpu = c_decayed(before, load * ONE, 1) as u32;
        (before, usage.estcpu.into())
    })
}

#[test]
fn the_limit_grows_with_the_machine() {
    assert_eq!(
        [1, 2, 4, 8].map(|cpus| c_estcpu_limit(8 * cpus, 1)),
        [295, 591, 1183, 2367]
    );
}

#[test]
fn priorities() {
    assert_eq!(
        [-20, 0, 19].map(|nice| rank(0, nice, 8)),
        [(88, 22), (108, 27), (127, 31)]
    );
    assert_eq!(rank(100, 0, 8), (120, 30));
    assert_eq!(
        [-20, 0, 19].map(|nice| rank(295, nice, 8)),
        [(124, 31), (144, 36), (163, 40)]
    );
    assert_eq!(
        [100, 635, 2367].map(|used| rank(used, 0, 64)),
        [(109, 27), (117, 29), (144, 36)]
    );
}

#[test]
fn decay_follows_the_load() {
    let loads = [0, ONE / 2, ONE, 2 * ONE, 8 * ONE];
    assert_eq!(
        loads.map(|load| c_decayed(295, load, 1)),
        [0, 147, 196, 236, 277]
    );
    assert_eq!(
        [c_decayed(2367, 16 * ONE, 1), c_decayed(1, 100 * ONE, 1)],
        [2295, 0]
    );
}

#[test]
fn a_sleeper_catches_up() {
    let after = |boundaries| c_decayed(295, 2 * ONE, c_sleep_decays(boundaries));
    assert_eq!(
        [0, 1, 2, 3, 4, 10, 30].map(after),
        [295, 236, 188, 188, 150, 38, 0]
    );
}

#[test]
fn the_load_average_rises_and_falls() {
    let after = |load, runnable, samples| {
        (0..samples).fold(load, |load, _| c_load_after_sample(load, runnable))
    };
    assert_eq!(
        [1, 2, 12, 60, 200].map(|samples| after(0, 2, samples)),
        [328, 629, 2588, 4063, 4084]
    );
    assert_eq!(after(4096, 0, 12), 1501);
    assert_eq!(
        [c_load_per_cpu(16 * ONE, 8), c_load_per_cpu(2 * ONE, 8)],
        [2 * ONE, ONE]
    );
}

#[test]
fn a_lone_hog_settles() {
    assert_eq!(
        Vec::from_iter(hog(8, 1).take(4)),
        [(127, 84), (211, 140), (267, 178), (295, 196)]
    );
    for (weight, load, usage, priorities) in [
        (8, 1, (295, 196), (144, 132)),
        (32, 1, (379, 252), (119, 115)),
        // Always better than nice 19 with no usage at all, 127: that task starves.
        (64, 2, (631, 504), (117, 115)),
    ] {
        let (high, low) = hog(weight, load).nth(100).unwrap();
        assert_eq!((high, low), usage);
        assert_eq!(
            (rank(high, 0, weight).0, rank(low, 0, weight).0),
            priorities
        );
    }
}

#[test]
fn a_parent_pays_for_its_child() {
    for (estcpu, child, expected) in [(100, 150, 250), (200, 200, 295)] {
        let mut parent = Usage {
            estcpu,
            ..Usage::default()
        };
        c_usage_charge(&mut parent, child * TICK, c_estcpu_limit(8, 1));
        assert_eq!(parent.estcpu, expected);
    }
}

#[test]
fn a_cache_is_split_evenly() {
    let cache = Shard {
        first: 12,
        size: 12,
    };
    assert_eq!(shard_of(cache, 17, 8, 2), Shard { first: 12, size: 6 });
    assert_eq!(shard_of(cache, 18, 8, 2), Shard { first: 18, size: 6 });
    assert_eq!(shard_of(cache, 23, 1, 2), Shard { first: 22, size: 2 });
    assert_eq!(shard_of(cache, 23, 512, 1), cache);
}

#[test]
fn niced_time_counts_for_more() {
    for (nice, cost) in [
        (-20, 1024),
        (0, 1024),
        (1, 1087),
        (5, 1550),
        (10, 3151),
        (19, 18_244),
    ] {
        assert_eq!(c_nice_cost(nice), cost);
    }
}
