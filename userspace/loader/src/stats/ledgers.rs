//! What each cgroup has used and waited, in place of the figures in `cpu.stat`.

use std::collections::BTreeMap;
use std::path::Path;

use libbpf_rs::{MapCore, MapFlags, MapHandle};

use crate::{bpf, cgroups};

/// Three figures that are shown together, for the cgroups that have any.
pub struct Table {
    /// Its key in JSON.
    pub key: &'static str,
    /// What its metrics' names begin with.
    pub prefix: &'static str,
    /// Its name in `stats_meta`.
    pub structure: &'static str,
    /// The cgroups that it lists.
    pub subject: &'static str,
    /// Names and descriptions.
    pub figures: [(&'static str, &'static str); 3],
}

/// In the order of their words in `struct ledger` of `include/features/cgroups/ledger.h`.
#[rustfmt::skip]
pub const TABLES: [Table; 2] = [
    Table {
        key: "quotas", prefix: "quota", structure: "QuotaStats", subject: "each cgroup with cpu.max",
        figures: [
            ("throttled_periods", "Periods in which the cgroup ran out of quota"),
            ("throttled_seconds", "Time for which it was out of quota"),
            ("used_seconds", "CPU time billed to its quota"),
        ],
    },
    Table {
        key: "shares", prefix: "share", structure: "ShareStats", subject: "each cgroup that has run",
        figures: [
            ("used_seconds", "CPU time used in and below the cgroup"),
            ("waiting_seconds", "Time that its tasks waited for a CPU, unless throttled; sampled at ticks"),
            ("held_seconds", "The part of that in which it was ahead of its share"),
        ],
    },
];
const SCALES: [[f64; 3]; TABLES.len()] = [[1.0, 1e9, 1e9], [1e9; 3]];

/// Marks the ledgers of autogroups, and of the tasks that a cgroup has beside its children.
const NO_CGROUP: u64 = 3 << 62;

/// For each of [`TABLES`], the figures by the path of each cgroup that has any.
pub type Ledgers = [BTreeMap<String, [f64; 3]>; TABLES.len()];

/// The change since `earlier`. A cgroup that was made anew has started from zero.
pub fn since(now: &Ledgers, earlier: &Ledgers) -> Ledgers {
    let mut change = now.clone();
    for (table, earlier) in change.iter_mut().zip(earlier) {
        for (path, figures) in table {
            let continues = |then: &&[f64; 3]| (0..3).all(|i| then[i] <= figures[i]);
            if let Some(then) = earlier.get(path).filter(continues) {
                *figures = [0, 1, 2].map(|i| figures[i] - then[i]);
            }
        }
    }
    change
}

/// Reads the map `ledgers`.
pub struct Reader {
    map: MapHandle,
    /// By id. `None` for a ledger whose cgroup is out of sight.
    paths: BTreeMap<u64, Option<String>>,
}

impl Reader {
    pub fn new(map: MapHandle) -> Self {
        Self {
            map,
            paths: BTreeMap::new(),
        }
    }

    pub fn read(&mut self) -> Ledgers {
        let entry = |key: Vec<u8>| {
            let value = self.map.lookup(&key, MapFlags::ANY).ok()??;
            // The first word is the lock.
            let mut words = bpf::words(&value).skip(1);
            let rows = SCALES.map(|row| row.map(|scale| words.next().unwrap_or(0) as f64 / scale));
            let id = bpf::words(&key).next()?;
            (id & NO_CGROUP == 0 && rows != [[0.0; 3]; 2]).then_some((id, rows))
        };
        let by_id: BTreeMap<u64, _> = self.map.keys().filter_map(entry).collect();

        // Listing a large hierarchy is slow, so that waits for a cgroup that is new to us.
        if by_id.keys().any(|id| !self.paths.contains_key(id)) {
            let mut all = cgroups::mount_point().map_or_else(BTreeMap::new, |top| paths(&top));
            self.paths = by_id.keys().map(|id| (*id, all.remove(id))).collect();
        }
        std::array::from_fn(|table| {
            let rows = by_id.iter().filter(|(_, rows)| rows[table] != [0.0; 3]);
            rows.filter_map(|(id, rows)| Some((self.paths.get(id)?.clone()?, rows[table])))
                .collect()
        })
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
