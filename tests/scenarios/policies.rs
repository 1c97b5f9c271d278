//! What the scenarios of the shared mechanism run on.

use scx_tests::prelude::*;

pub const POLICIES: [&str; 5] = ["eevdf", "ule", "4bsd", "muqss", "fdl"];

/// Upstream's schedulers that benchmarks compare with.
pub const PEERS: [&str; 4] = ["scx_cosmos", "scx_flash", "scx_bpfland", "scx_lavd"];

/// A name, the policy, and its flags.
pub type Mode = (&'static str, &'static str, &'static [&'static str]);

pub const MODES: [Mode; 7] = [
    ("eevdf", "eevdf", &[]),
    ("ule", "ule", &[]),
    ("ule_classic", "ule", &["--mode", "classic"]),
    ("4bsd", "4bsd", &[]),
    ("4bsd_classic", "4bsd", &["--mode", "classic"]),
    ("muqss", "muqss", &[]),
    ("fdl", "fdl", &[]),
];

/// The longest that a load may take, in seconds at an instruction per nanosecond. Most of it is
/// the verifier's, which does more for each instruction on Linux 7.
pub fn max_load_s(g: &Guest) -> Result<f64> {
    Ok(if g.kernel()?.0 >= 7 { 3.5 } else { 2.3 })
}

type Body = fn(&mut Guest) -> Result<()>;

/// The usual `shape` for the two below.
pub fn on(machine: Machine, kernels: &'static [&'static str]) -> impl Fn(Scenario) -> Scenario {
    move |scenario| scenario.on(machine.clone()).kernels(kernels)
}

/// A full-tier scenario named `NAME_POLICY` for each policy, under its default settings.
pub fn for_each_policy(
    name: &str,
    body: Body,
    shape: impl Fn(Scenario) -> Scenario,
) -> Vec<Scenario> {
    let one =
        |policy: &&str| shape(Scenario::full(format!("{name}_{policy}"), body).under(policy, &[]));
    POLICIES.iter().map(one).collect()
}

/// A full-tier scenario named `NAME_POLICY` for each policy, which is in the guest but not loaded.
pub fn with_each_policy(
    name: &str,
    body: fn(&mut Guest, &str) -> Result<()>,
    shape: impl Fn(Scenario) -> Scenario,
) -> [Scenario; POLICIES.len()] {
    POLICIES.map(|policy| {
        let scenario = Scenario::full(format!("{name}_{policy}"), move |g| body(g, policy));
        shape(scenario.needs(&[&format!("scx_{policy}")]))
    })
}

/// Has all five schedulers in the guest.
pub fn needing_all(scenario: Scenario) -> Scenario {
    let add = |scenario: Scenario, policy| scenario.needs(&[&format!("scx_{policy}")]);
    POLICIES.into_iter().fold(scenario, add)
}
