//! The arithmetic that scx_eevdf runs in BPF, compiled for the host.

mod bandwidth;
mod c;
mod credit;
#[allow(dead_code)]
#[path = "../../src/policy.rs"]
mod policy;
mod properties;
mod renewal;
mod shares;
mod utilisation;
mod vectors;
