//! The arithmetic that scx_muqss runs in BPF, compiled for the host.

mod c;
#[allow(dead_code)]
#[path = "../../src/policy.rs"]
mod policy;
mod properties;
mod vectors;
