//! The machine's CPUs, in the form that `include/kernel/abi.h` describes.

mod sysfs;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::env;
use std::path::Path;

use anyhow::Result;

use crate::exit::invalid;
use sysfs::{Place, Survey};

const MAX_CPUS: u32 = 8192;
const NR_NEAREST: usize = 32;
const FULL_CAPACITY: u32 = 1024;

/// For tests: capacities by CPU id, such as `1024,1024,512,512`, in place of the kernel's.
const CAPACITIES_VARIABLE: &str = "SCX_CLASSICS_CAPACITIES";

/// An online CPU. Its core, LLC, package and node are numbered densely from 0.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cpu {
    pub id: u32,
    pub core: u32,
    pub llc: u32,
    pub package: u32,
    pub node: u32,
    pub capacity: u32,
    pub nohz_full: bool,
    pub llc_size: u32,
    pub rank: u32,
    pub llc_first_rank: u32,
    pub nearest: Vec<u16>,
}

impl Cpu {
    /// Its `struct cpu_topology`.
    pub fn to_bytes(&self) -> Vec<u8> {
        let online = 1;
        let words = [
            self.core,
            self.llc,
            self.package,
            self.node,
            self.capacity,
            online,
            self.nohz_full.into(),
            self.llc_size,
            self.nearest.len() as u32,
            self.rank,
            self.llc_first_rank,
        ];
        let mut bytes: Vec<u8> = words.iter().flat_map(|word| word.to_ne_bytes()).collect();
        bytes.extend(self.nearest.iter().flat_map(|cpu| cpu.to_ne_bytes()));
        bytes.resize(size_of_val(&words) + 2 * NR_NEAREST, 0);
        bytes
    }
}

/// A core lies within one LLC, and an LLC within one package and node. A cache that the hardware
/// shares more widely counts as several.
#[derive(Debug)]
pub struct Topology {
    pub nr_cpu_ids: u32,
    /// The online CPUs, by rank.
    pub cpus: Vec<Cpu>,
    pub nr_cores: u32,
    pub nr_llcs: u32,
    /// Nodes that have an online CPU.
    pub nr_nodes: u32,
    /// Some CPU lists no cache, so its node and package stand for one.
    pub caches_guessed: bool,
}

impl Topology {
    /// This machine, now.
    pub fn discover() -> Result<Self> {
        let capacities = env::var(CAPACITIES_VARIABLE).ok();
        Self::read(Path::new("/sys/devices/system"), capacities.as_deref())
    }

    fn read(system: &Path, capacities: Option<&str>) -> Result<Self> {
        let mut survey = sysfs::survey(system)?;
        if let Some(list) = capacities {
            override_capacities(&mut survey.online, list)?;
        }
        Ok(Self::arrange(survey))
    }

    fn arrange(mut survey: Survey) -> Self {
        let llc_of = |place: &Place| (place.node, place.package, place.cache);
        survey.online.sort_by_key(|p| (llc_of(p), p.core, p.id));
        let places = &survey.online;
        let cores = number_densely(places, |place| (llc_of(place), place.core));
        let llcs = number_densely(places, llc_of);
        let packages = number_densely(places, |place| place.package);
        let nodes = number_densely(places, |place| place.node);
        let largest = places.iter().map(|p| p.capacity).max().unwrap_or(1);
        let scaled = |capacity| u64::from(capacity) * u64::from(FULL_CAPACITY) / u64::from(largest);

        let cpu = |(rank, place): (usize, &Place)| {
            let llc = llcs[rank];
            let llc_first_rank = llcs.partition_point(|&other| other < llc);
            Cpu {
                id: place.id,
                core: cores[rank],
                llc,
                package: packages[rank],
                node: nodes[rank],
                capacity: scaled(place.capacity).max(1) as u32,
                nohz_full: survey.nohz_full.contains(&place.id),
                llc_size: (llcs.partition_point(|&other| other <= llc) - llc_first_rank) as u32,
                rank: rank as u32,
                llc_first_rank: llc_first_rank as u32,
                nearest: nearest(&survey, place),
            }
        };
        let count = |ids: &[u32]| ids.last().map_or(0, |last| last + 1);
        Self {
            nr_cpu_ids: survey.nr_cpu_ids,
            cpus: places.iter().enumerate().map(cpu).collect(),
            nr_cores: count(&cores),
            nr_llcs: count(&llcs),
            nr_nodes: count(&nodes),
            caches_guessed: places.iter().any(|place| place.cache.is_none()),
        }
    }

    pub fn nr_online(&self) -> u32 {
        self.cpus.len() as u32
    }

    pub fn smt_enabled(&self) -> bool {
        self.nr_cores < self.nr_online()
    }

    pub fn asymmetric_capacity(&self) -> bool {
        self.cpus.iter().any(|cpu| cpu.capacity != FULL_CAPACITY)
    }

    /// For example "8 CPUs, 4 cores, 2 caches, 1 node".
    pub fn summary(&self) -> String {
        [
            (self.nr_online(), "CPU"),
            (self.nr_cores, "core"),
            (self.nr_llcs, "cache"),
            (self.nr_nodes, "node"),
        ]
        .map(|(count, noun)| format!("{count} {noun}{}", if count == 1 { "" } else { "s" }))
        .join(", ")
    }
}

fn override_capacities(places: &mut [Place], list: &str) -> Result<()> {
    for (id, capacity) in (0..).zip(list.split(',')) {
        let Ok(capacity @ 1..=FULL_CAPACITY) = capacity.trim().parse() else {
            return Err(invalid(format!(
                "{CAPACITIES_VARIABLE} takes numbers from 1 to {FULL_CAPACITY}, not {capacity:?}"
            )));
        };
        if let Some(place) = places.iter_mut().find(|place| place.id == id) {
            place.capacity = capacity;
        }
    }
    Ok(())
}

/// For each place, the number of its key, counting distinct keys in order of appearance.
fn number_densely<K: Ord>(places: &[Place], key: impl Fn(&Place) -> K) -> Vec<u32> {
    let mut numbers = BTreeMap::new();
    let number = |place| {
        let next = numbers.len() as u32;
        *numbers.entry(key(place)).or_insert(next)
    };
    places.iter().map(number).collect()
}

fn nearest(survey: &Survey, from: &Place) -> Vec<u16> {
    let mut others = Vec::with_capacity(survey.online.len());
    for node in survey.online.chunk_by(|a, b| a.node == b.node) {
        let remote = node[0].node != from.node;
        let distance = survey.distances.get(&(from.node, node[0].node));
        let distance = distance.copied().unwrap_or(u32::MAX);
        others.extend(node.iter().filter(|to| to.id != from.id).map(|to| {
            let other_package = to.package != from.package;
            let other_llc = remote || other_package || to.cache != from.cache;
            let other_core = other_llc || to.core != from.core;
            let level = (remote, distance, other_package, other_llc, other_core);
            (level, to.id < from.id, to.id as u16)
        }));
    }
    if others.len() > NR_NEAREST {
        others.select_nth_unstable(NR_NEAREST);
        others.truncate(NR_NEAREST);
    }
    others.sort_unstable();
    others.iter().map(|&(_, _, id)| id).collect()
}
