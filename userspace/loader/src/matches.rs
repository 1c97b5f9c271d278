//! What rules come to on this host.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A cgroup that a glob names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cgroup {
    /// The kernel's id, which is the directory's inode number.
    pub id: u64,
    /// From the root of the hierarchy.
    pub path: String,
}

/// The cgroups that globs name directly. BPF finds their descendants by itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Matches {
    /// By the position of each cgroup rule.
    pub by_rule: BTreeMap<usize, Vec<Cgroup>>,
    /// Why some may be missing.
    pub warnings: BTreeSet<String>,
}

impl Matches {
    /// By path, the first rule that names each cgroup.
    pub fn owners(&self) -> HashMap<&str, usize> {
        let mut owners = HashMap::new();
        for (&rule, cgroups) in self.by_rule.iter().rev() {
            owners.extend(cgroups.iter().map(|cgroup| (&*cgroup.path, rule)));
        }
        owners
    }
}

/// What applies to one cgroup, and why.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CgroupReport {
    /// Its path.
    pub cgroup: String,
    /// The rule that it matched, or whatever else configures it.
    pub source: String,
    /// What is in effect for it.
    pub values: BTreeMap<String, Value>,
}
