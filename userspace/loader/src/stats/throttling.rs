//! What `cpu.max` has done to each cgroup, in place of the figures in `cpu.stat`.

use std::collections::BTreeMap;
use std::path::Path;

use libbpf_rs::{MapCore, MapFlags, MapHandle};

use crate::{bpf, cgroups};

/// Names and descriptions, in the order of their words in `struct quota` of `include/features/quota/quota.h`.
pub const FIGURES: [(&str, &str); 3] = [
    (
        "throttled_periods",
        "Periods in which the cgroup ran out of quota",
    ),
    ("throttled_seconds", "Time for which it was out of quota"),
    ("used_seconds", "CPU time billed to its quota"),
];
const SCALES: [f64; 3] = [1.0, 1e9, 1e9];

/// [`FIGURES`] by the path of each cgroup that has run under a quota of its own.
pub type Throttling = BTreeMap<String, [f64; 3]>;

/// The change since `earlier`. A cgroup that was made anew has started from zero.
pub fn since(now: &Throttling, earlier: &Throttling) -> Throttling {
    let mut change = now.clone();
    for (path, figures) in &mut change {
        let continues = |then: &&[f64; 3]| {
            then[..2]
                .iter()
                .zip(&*figures)
                .all(|(then, now)| then <= now)
        };
        if let Some(then) = earlier.get(path).filter(continues) {
            // A returned deposit can make the time used step back.
            *figures = [0, 1, 2].map(|i| (figures[i] - then[i]).max(0.0));
        }
    }
    change
}

/// Reads the map `quotas`.
pub struct Reader {
    map: MapHandle,
    /// By id. `None` for a cgroup that was looked for in vain.
    paths: BTreeMap<u64, Option<String>>,
}

impl Reader {
    pub fn new(map: MapHandle) -> Self {
        Self {
            map,
            paths: BTreeMap::new(),
        }
    }

    pub fn read(&mut self) -> Throttling {
        let entry = |key: Vec<u8>| {
            let value = self.map.lookup(&key, MapFlags::ANY).ok()??;
            // The first word is the lock.
            let mut words = bpf::words(&value).skip(1);
            let figures = SCALES.map(|scale| words.next().unwrap_or(0) as i64 as f64 / scale);
            Some((bpf::words(&key).next()?, figures))
        };
        let by_id: BTreeMap<u64, [f64; 3]> = self.map.keys().filter_map(entry).collect();

        // Listing a large hierarchy is slow, so that waits for a cgroup that is new to us.
        if by_id.keys().any(|id| !self.paths.contains_key(id)) {
            let mut all = cgroups::mount_point().map_or_else(BTreeMap::new, |top| paths(&top));
            self.paths = by_id.keys().map(|id| (*id, all.remove(id))).collect();
        }
        let named = |(id, figures)| Some((self.paths.get(&id)?.clone()?, figures));
        by_id.into_iter().filter_map(named).collect()
    }
}

fn paths(top: &Path) -> BTreeMap<u64, String> {
    let (mut paths, mut pending) = (BTreeMap::new(), cgroups::children(top));
    while let Some((cgroup, id)) = pending.pop() {
        let relative = cgroup.strip_prefix(top).unwrap_or(&cgroup);
        paths.insert(id, format!("/{}", relative.display()));
        pending.extend(cgroups::children(&cgroup));
    }
    paths
}
