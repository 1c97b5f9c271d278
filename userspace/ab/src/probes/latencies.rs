//! One histogram of the run-queue waits of all tasks.

use anyhow::Result;
use libbpf_rs::{MapCore, MapFlags};

use super::{Buckets, ProbesSkel};

/// While one of these exists, BPF runs in every wake-up and context switch.
pub struct Latencies(ProbesSkel<'static>);

impl Latencies {
    pub fn attach() -> Result<Self> {
        super::load(&["latency_"], |_| Ok(())).map(Self)
    }

    /// The counts since attaching.
    pub fn ungrouped(&self) -> Result<Buckets> {
        let map = &self.0.maps.ungrouped;
        let per_cpu = map.lookup_percpu(&[0; 4], MapFlags::ANY)?;
        let counts = per_cpu.iter().flatten().flat_map(|bytes| {
            let words = bytes.as_chunks().0.iter();
            (0..).zip(words.map(|word| u64::from_ne_bytes(*word)))
        });
        Ok(counts.collect())
    }
}
