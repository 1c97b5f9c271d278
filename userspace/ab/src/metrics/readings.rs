//! What a period measured. The serialised form is part of the results format.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::histogram::Histogram;

/// A metric has a value or a reason for having none, never both.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Readings {
    pub values: BTreeMap<String, f64>,
    pub missing: BTreeMap<String, String>,
    /// Of the missing values, those known to exceed a bound.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub at_least: BTreeMap<String, f64>,
    /// The values that are what their source said, with no earlier reading taken off.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub gauges: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub histograms: BTreeMap<String, Histogram>,
}

/// The error of a reading that went off the top of its scale.
#[derive(Debug, thiserror::Error)]
#[error("{why}")]
pub struct AtLeast {
    pub bound: f64,
    pub why: String,
}

impl Readings {
    pub fn add(&mut self, name: &str, reading: anyhow::Result<f64>) {
        let why = match reading {
            Ok(value) if value.is_finite() => {
                self.values.insert(name.into(), value);
                return;
            }
            Ok(_) => "nothing happened to measure".into(),
            Err(why) => {
                if let Some(AtLeast { bound, .. }) = why.downcast_ref() {
                    self.at_least.insert(name.into(), *bound);
                }
                format!("{why:#}")
            }
        };
        self.missing.insert(name.into(), why);
    }

    pub fn value_or_bound(&self, name: &str) -> Option<f64> {
        self.values.get(name).or(self.at_least.get(name)).copied()
    }

    pub fn get(&self, name: &str) -> Result<f64, &str> {
        let why = || {
            self.missing
                .get(name)
                .map_or("it was not read", String::as_str)
        };
        self.values.get(name).copied().ok_or_else(why)
    }
}
