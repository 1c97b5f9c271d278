//! `scx_ab why` against causes that were planted, and `top` on a host with containers.

mod causes;
mod cost;
mod outputs;
mod plant;

use scx_tests::prelude::*;
use serde_json::Value;

use super::number;

pub fn scenarios() -> Vec<Scenario> {
    let areas = [causes::scenarios(), outputs::scenarios(), cost::scenarios()];
    areas.into_iter().flatten().collect()
}

/// `options` are shell words.
fn why(g: &Guest, options: &str) -> Result<Value> {
    let json = g.sh(&format!("exec scx_ab why --json {options}"))?;
    Ok(serde_json::from_str(&json)?)
}

fn causes(report: &Value) -> impl Iterator<Item = &Value> {
    report["causes"].as_array().into_iter().flatten()
}

/// The share of all causes whose `field` has this value.
fn share(report: &Value, field: &str, value: &str) -> f64 {
    let matching = causes(report).filter(|cause| cause[field] == value);
    matching.fold(0.0, |sum, cause| sum + number(&cause["share_pct"]))
}
