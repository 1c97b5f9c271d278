//! Everything that touches the BPF object.

pub mod open;
pub mod publish;
pub mod skeleton;
pub mod syscall_exit;

use anyhow::{Context, Result};
use libbpf_rs::{MapCore, MapFlags, MapHandle, Object};

use crate::topology::Topology;

/// A handle of the map called `name`, which stays valid after the object is closed.
pub fn map(object: &Object, name: &str) -> Result<MapHandle> {
    let map = object.maps().find(|map| map.name() == name);
    let map = map.with_context(|| format!("the BPF object has no map {name}"))?;
    MapHandle::try_from(&map).with_context(|| format!("cannot open the map {name}"))
}

/// The 64-bit words in a map's value.
pub fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes
        .as_chunks()
        .0
        .iter()
        .map(|&word| u64::from_ne_bytes(word))
}

/// Fills the maps `topology` and `cpu_by_rank`.
pub fn write_topology(object: &Object, topology: &Topology) -> Result<()> {
    let (by_id, by_rank) = (map(object, "topology")?, map(object, "cpu_by_rank")?);
    for cpu in &topology.cpus {
        let id = cpu.id.to_ne_bytes();
        by_id
            .update(&id, &cpu.to_bytes(), MapFlags::ANY)
            .and_then(|()| by_rank.update(&cpu.rank.to_ne_bytes(), &id, MapFlags::ANY))
            .context("cannot hand the topology to BPF")?;
    }
    Ok(())
}
