//! Reads where each CPU sits. Firmware and hypervisors leave out or garble any part of this, so
//! only the list of online CPUs is required.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{FULL_CAPACITY, MAX_CPUS};
use crate::kernel::read;

/// One online CPU, in the kernel's own numbering.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub id: u32,
    pub node: u32,
    pub package: u32,
    /// The first CPU that shares its last-level cache, if sysfs lists any cache.
    pub cache: Option<u32>,
    /// The first CPU of its core.
    pub core: u32,
    /// In any unit that all CPUs share.
    pub capacity: u32,
}

#[derive(Debug)]
pub struct Survey {
    /// One more than the highest id that a CPU could ever have.
    pub nr_cpu_ids: u32,
    pub online: Vec<Place>,
    /// The CPUs whose tick can stop while they run a task.
    pub nohz_full: BTreeSet<u32>,
    /// By the node at each end.
    pub distances: BTreeMap<(u32, u32), u32>,
}

/// Reads `system`, which is /sys/devices/system on a real machine.
pub fn survey(system: &Path) -> Result<Survey> {
    let online_path = system.join("cpu/online");
    let online = list(&online_path).filter(|cpus| !cpus.is_empty());
    let online = online.with_context(|| format!("{} lists no CPUs", online_path.display()))?;
    let possible = list(&system.join("cpu/possible")).unwrap_or_default();
    let nr_cpu_ids = online.iter().chain(&possible).max().map_or(0, |id| id + 1);
    ensure!(
        nr_cpu_ids <= MAX_CPUS,
        "this machine has {nr_cpu_ids} CPU ids and the limit is {MAX_CPUS}; boot with \
         nr_cpus={MAX_CPUS}"
    );

    let nodes = list(&system.join("node/online")).unwrap_or_default();
    let mut node_of = BTreeMap::new();
    let mut distances = BTreeMap::new();
    for &node in &nodes {
        let directory = system.join(format!("node/node{node}"));
        for cpu in list(&directory.join("cpulist")).unwrap_or_default() {
            node_of.insert(cpu, node);
        }
        let row = read(directory.join("distance")).unwrap_or_default();
        for (&other, distance) in nodes.iter().zip(row.split_whitespace()) {
            distances.extend(distance.parse().map(|distance| ((node, other), distance)));
        }
    }

    let place = |&id: &u32| {
        let directory = system.join(format!("cpu/cpu{id}"));
        let capacity = number(&directory.join("cpu_capacity")).filter(|&capacity| capacity > 0);
        Place {
            id,
            node: node_of.get(&id).copied().unwrap_or(0),
            package: number(&directory.join("topology/physical_package_id")).unwrap_or(0),
            cache: last_level_cache(&directory.join("cache")),
            core: first(&directory.join("topology/thread_siblings_list")).unwrap_or(id),
            capacity: capacity.unwrap_or(FULL_CAPACITY),
        }
    };
    let mut online = Vec::from_iter(online.iter().map(place));
    rank_hybrid_cores(system, &mut online);
    Ok(Survey {
        nr_cpu_ids,
        online,
        nohz_full: BTreeSet::from_iter(list(&system.join("cpu/nohz_full")).unwrap_or_default()),
        distances,
    })
}

/// On a hybrid Intel CPU with SMT the kernel leaves all capacities equal, and prefers cores by their
/// highest performance. That becomes the capacity here. Other CPUs rank cores of one kind too, with
/// numbers that are no measure of speed, so this takes cores of both kinds.
fn rank_hybrid_cores(system: &Path, places: &mut [Place]) {
    let has_cores =
        |kind| list(&system.with_file_name(kind).join("cpus")).is_some_and(|cpus| !cpus.is_empty());
    let is_ranked = places
        .iter()
        .any(|place| place.capacity != places[0].capacity);
    if is_ranked || !has_cores("cpu_core") || !has_cores("cpu_atom") {
        return;
    }
    let ranking = |(file, unknown): (&str, u32)| {
        let rank = |place: &Place| {
            let path = system.join(format!("cpu/cpu{}/{file}", place.id));
            number(&path).filter(|&rank| rank != 0 && rank != unknown)
        };
        let ranks: Vec<u32> = places.iter().map(rank).collect::<Option<_>>()?;
        ranks.iter().any(|&rank| rank != ranks[0]).then_some(ranks)
    };
    // Firmware that allows overclocking says 255. The kernel then asks the CPU, whose answer
    // sysfs shows only as a frequency.
    let sources = [
        ("acpi_cppc/highest_perf", 255),
        ("cpufreq/cpuinfo_max_freq", 0),
    ];
    let ranks = sources.into_iter().find_map(ranking).unwrap_or_default();
    for (place, rank) in places.iter_mut().zip(ranks) {
        place.capacity = rank;
    }
}

/// Goes by who shares the cache, since its `id` file is often missing or -1.
fn last_level_cache(caches: &Path) -> Option<u32> {
    let indices = fs::read_dir(caches).ok()?.flatten().map(|e| e.path());
    let levels = indices
        .filter(|index| read(index.join("type")).as_deref() != Some("Instruction"))
        .filter_map(|index| {
            let level = number(&index.join("level"))?;
            Some((level, first(&index.join("shared_cpu_list"))?))
        });
    levels.max().map(|(_, first_cpu)| first_cpu)
}

fn number(path: &Path) -> Option<u32> {
    read(path)?.parse().ok()
}

fn first(path: &Path) -> Option<u32> {
    read(path)?.split([',', '-']).next()?.parse().ok()
}

/// Parses the kernel's `0-3,8` notation.
fn list(path: &Path) -> Option<Vec<u32>> {
    let ids = scx_utils::read_cpulist(&read(path)?).ok()?;
    ids.into_iter().map(|id| id.try_into().ok()).collect()
}
