//! The arithmetic that scx_eevdf runs in BPF, compiled for the host.

mod bandwidth;
mod c;
#[allow(dead_code)]
#[path = "../../src/policy.rs"]
mod policy;
mod properties;
mod shares;
mod vectors;
