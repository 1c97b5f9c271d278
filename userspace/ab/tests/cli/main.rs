//! Drives the `scx_ab` binary on a made-up host. Nothing here touches the real scheduler; the
//! scenarios in the VM harness repeat the important cases on real kernels.

mod arms;
mod further;
mod mock;
mod report;
mod run;
mod safety;
mod sources;
mod traps;
