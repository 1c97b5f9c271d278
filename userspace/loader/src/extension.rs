//! The seam for a policy that keeps state per cgroup in maps of its own.

use std::collections::BTreeMap;

use anyhow::Result;
use libbpf_rs::MapHandle;
use scx_classics_declare::RuleKey;
use serde_json::Value;

pub use crate::cgroups::mount_point;
pub use crate::histogram::Histogram;
pub use crate::matches::{Cgroup, CgroupReport};

use crate::matches::Matches;
use crate::settings::{Effective, Matcher, Schema, value};

/// A policy's own part of the loader. Any thread may call it.
pub trait Extension: std::fmt::Debug + Sync {
    /// The BPF has been loaded, at the start or after hotplug, and `map` opens its maps by name.
    /// [`update`](Self::update) follows before it is attached.
    fn follow(&self, map: &dyn Fn(&str) -> Result<MapHandle>) -> Result<()>;

    /// A setting, a rule, or what a rule matches has changed. The first call precedes
    /// [`follow`](Self::follow), and in a dry run it is the only one.
    fn update(&self, situation: &Situation) -> Result<()>;

    /// What is doubtful as things stand. The loader logs each once, when an update brings it.
    fn warnings(&self) -> Vec<String>;

    /// What `get` lists.
    fn report(&self) -> Vec<CgroupReport>;

    /// Totals by cgroup.
    fn statistics(&self) -> Result<BTreeMap<String, CgroupStats>>;
}

/// The rules in effect, and what they match.
pub struct Situation<'a> {
    pub(crate) schema: &'a Schema,
    pub(crate) effective: &'a Effective,
    pub(crate) matches: &'a Matches,
    /// How many CPUs are online.
    pub online_cpus: u32,
}

/// A rule that picks cgroups.
#[derive(Clone, Debug)]
pub struct CgroupRule {
    /// As `--drop-rule` takes it.
    pub matcher: String,
    /// A glob for each level below the root. None for a unit or a pod, whose place only root can choose.
    pub levels: Vec<String>,
    /// The keys that it sets; durations are in nanoseconds.
    pub values: BTreeMap<&'static str, i64>,
    /// What it names directly, oldest first. An earlier rule may name them too.
    pub cgroups: Vec<Cgroup>,
}

impl Situation<'_> {
    /// A setting's value, in its flag's unit.
    pub fn value(&self, name: &str) -> Result<i64> {
        Ok(self.effective.entries[self.schema.find(name)?].value)
    }

    /// The cgroup rules that set any of the policy's own keys, in order.
    pub fn rules(&self) -> Vec<CgroupRule> {
        let mut rules = Vec::new();
        for (index, cgroups) in &self.matches.by_rule {
            let rule = &self.effective.rules[*index].0;
            if !rule.sets_keys_of(&self.schema.policy) {
                continue;
            }
            let levels = match &rule.matcher {
                Matcher::Cgroup(levels) => &levels[..],
                _ => &[],
            };
            let values = self.schema.policy.rule_keys.iter().zip(&rule.values);
            rules.push(CgroupRule {
                matcher: rule.matcher.to_string(),
                levels: levels.iter().map(ToString::to_string).collect(),
                values: values
                    .filter_map(|(key, value)| Some((key.name, (*value)?)))
                    .collect(),
                cgroups: cgroups.clone(),
            });
        }
        rules
    }
}

/// What one cgroup has counted.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CgroupStats {
    /// In the order of `Policy::cgroup_figures`.
    pub figures: Vec<f64>,
    /// Its tasks' waits for a CPU.
    pub waits: Histogram,
}

/// Reads a value as `--rule` does.
pub fn parse_value(key: &RuleKey, text: &str) -> Result<i64> {
    value::parse_key(key, text)
}

/// Shows a value as `get` does.
pub fn show_value(key: &RuleKey, value: i64) -> Value {
    value::show_key(key, value)
}
