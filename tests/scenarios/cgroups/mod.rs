//! The cgroup controls, which every policy gets from include/features/cgroups.

mod costs;
mod crowds;
mod ideal;
mod quota;
mod shares;
pub mod tenants;
mod virtual_cpu;

use scx_tests::prelude::*;

const PERIOD: Duration = ms(100);

pub fn quota() -> Vec<Scenario> {
    [quota::scenarios(), crowds::scenarios(), costs::quota()]
        .into_iter()
        .flatten()
        .collect()
}

pub fn shares() -> Vec<Scenario> {
    [shares::scenarios(), ideal::scenarios(), costs::shares()]
        .into_iter()
        .flatten()
        .collect()
}

fn limited(name: &str, cpus: f64) -> Result<Cgroup> {
    let group = Cgroup::new(name)?;
    group.set_max(PERIOD.mul_f64(cpus), PERIOD)?;
    Ok(group)
}

/// How many CPUs each group uses, by the kernel's accounting.
fn cpus_used(groups: &[&Cgroup], length: Duration) -> Result<Vec<f64>> {
    let usage = || {
        groups
            .iter()
            .map(|group| group.usage())
            .collect::<Result<Vec<_>>>()
    };
    let before = usage()?;
    sleep(length);
    let rate = |(after, before): (Duration, Duration)| (after - before).div_duration_f64(length);
    Ok(usage()?.into_iter().zip(before).map(rate).collect())
}

/// A cgroup at each level of `path`, deepest first, which is the order in which to drop them.
fn nested(path: &[&str]) -> Result<Vec<Cgroup>> {
    let mut levels = vec![Cgroup::new(path[0])?];
    for name in &path[1..] {
        levels.insert(0, levels[0].child(name)?);
    }
    Ok(levels)
}
