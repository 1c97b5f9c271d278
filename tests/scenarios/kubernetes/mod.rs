//! Pods: on a made-up node, where the clock can be trusted, and in a real cluster.

mod cluster;
mod control_plane;
mod node;
mod pods;

use scx_tests::prelude::*;

pub fn scenarios() -> Vec<Scenario> {
    let parts = [pods::scenarios(), cluster::scenarios()];
    parts.into_iter().flatten().collect()
}

/// The value of the first sample of `name` that has all of `labels`.
fn sample(page: &str, name: &str, labels: &[&str]) -> Result<f64> {
    let fits = |line: &&str| {
        line.starts_with(&format!("scx_classics_{name}{{"))
            && labels.iter().all(|label| line.contains(label))
    };
    let value = page
        .lines()
        .find(fits)
        .and_then(|line| line.rsplit(' ').next());
    Ok(value
        .with_context(|| format!("no {name} with {labels:?} in:\n{page}"))?
        .parse()?)
}
