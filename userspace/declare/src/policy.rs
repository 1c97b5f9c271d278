//! A policy as a whole.

use std::collections::BTreeSet;

use crate::{Context, Kind, RuleKey, Setting, common};

/// Judges the settings together. The error tells the operator the cause and the cure.
pub type Validator = fn(&dyn Context) -> Result<(), String>;

/// Judges one rule, given a function that returns a key's value if the rule sets it.
pub type RuleValidator = fn(&dyn Fn(&str) -> Option<i64>) -> Result<(), String>;

/// A count of events, kept per CPU. C gets `CTR_NAME`.
#[derive(Clone, Copy, Debug)]
pub struct Counter {
    /// Its name in every output, with underscores between words.
    pub name: &'static str,
    /// What is counted.
    pub help: &'static str,
}

impl Counter {
    /// Declares a counter.
    pub const fn new(name: &'static str, help: &'static str) -> Self {
        Self { name, help }
    }
}

/// A statistic that a policy's extension of the loader keeps for each cgroup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CgroupFigure {
    /// Its name in every output, ending in its unit.
    pub name: &'static str,
    /// What it measures.
    pub help: &'static str,
    /// Whether it adds up over time, or describes the present.
    pub cumulative: bool,
}

impl CgroupFigure {
    /// Declares one that only rises.
    pub const fn counter(name: &'static str, help: &'static str) -> Self {
        Self {
            name,
            help,
            cumulative: true,
        }
    }

    /// Declares one that describes the present.
    pub const fn gauge(name: &'static str, help: &'static str) -> Self {
        Self {
            name,
            help,
            cumulative: false,
        }
    }
}

/// A kind of task that has histograms of its own. C gets `CLASS_NAME`.
#[derive(Clone, Copy, Debug)]
pub struct TaskClass {
    /// Its label in every output.
    pub name: &'static str,
    /// Which tasks belong to it.
    pub help: &'static str,
}

impl TaskClass {
    /// Declares a class.
    pub const fn new(name: &'static str, help: &'static str) -> Self {
        Self { name, help }
    }
}

/// Another set of defaults, chosen with `--preset`.
#[derive(Clone, Copy, Debug)]
pub struct Preset {
    /// The word after `--preset`.
    pub name: &'static str,
    /// What it suits.
    pub help: &'static str,
    /// Names and values, as they are typed on the command line.
    pub settings: &'static [(&'static str, &'static str)],
}

/// Everything that the build and the loader know about a policy.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// The name without `scx_`.
    pub name: &'static str,
    /// The opening of `--help`.
    pub about: &'static str,
    /// Its own settings.
    pub settings: &'static [Setting],
    /// Its own counters.
    pub counters: &'static [Counter],
    /// Its classes of task; at least one.
    pub classes: &'static [TaskClass],
    /// What a rule may set, besides the common keys.
    pub rule_keys: &'static [RuleKey],
    /// Whether a rule with such keys must match cgroups below the root, as they describe a group.
    pub cgroup_rules_only: bool,
    /// Its statistics by cgroup.
    pub cgroup_figures: &'static [CgroupFigure],
    /// What `--preset` offers.
    pub presets: &'static [Preset],
    /// Its default for `--max-wait-ms`.
    pub max_wait_ms: i64,
    /// Refuses settings that contradict one another.
    pub validate: Option<Validator>,
    /// Refuses a rule whose keys contradict one another.
    pub validate_rule: Option<RuleValidator>,
}

impl Policy {
    /// A policy with only what all have in common, to be completed with `..Policy::new()`.
    pub const fn new(name: &'static str, about: &'static str) -> Self {
        Self {
            name,
            about,
            settings: &[],
            counters: &[],
            classes: const { &[TaskClass::new("all", "Every task")] },
            rule_keys: &[],
            cgroup_rules_only: false,
            cgroup_figures: &[],
            presets: &[],
            max_wait_ms: 5000,
            validate: None,
            validate_rule: None,
        }
    }

    /// Its own settings and then the common ones: the order of `struct settings`.
    pub fn all_settings(&self) -> Vec<Setting> {
        [self.settings, &common::settings(self)].concat()
    }

    /// The common counters and then its own: the order of `enum counter`.
    pub fn all_counters(&self) -> Vec<Counter> {
        [common::COUNTERS, self.counters].concat()
    }

    /// Its own rule keys and then the common ones: the order of `struct rule_values`.
    pub fn all_rule_keys(&self) -> Vec<RuleKey> {
        [self.rule_keys, common::RULE_KEYS].concat()
    }

    /// Finds mistakes in the declarations. The build fails on any.
    pub fn check(&self) -> Result<(), String> {
        let settings = self.all_settings();
        for setting in &settings {
            let name = setting.name;
            if setting.kind == Kind::Duration && setting.split_unit().is_none() {
                return Err(format!("{name} must end in -ns, -us, -ms or -s"));
            }
            if !(setting.min..=setting.max).contains(&setting.default) {
                return Err(format!("the default of {name} is outside its range"));
            }
            if setting.max.checked_mul(setting.scale()).is_none() {
                return Err(format!("the range of {name} overflows in nanoseconds"));
            }
        }
        let flags = settings
            .iter()
            .flat_map(|s| [&[s.name], s.aliases].concat());
        check_names(flags, '-')?;
        check_names(self.all_counters().iter().map(|c| c.name), '_')?;
        check_names(self.classes.iter().map(|c| c.name), '_')?;
        check_names(self.cgroup_figures.iter().map(|f| f.name), '_')?;
        check_names(self.all_rule_keys().iter().map(|k| k.name), '_')?;
        check_names(self.presets.iter().map(|p| p.name).chain(["none"]), '-')?;
        if self.classes.is_empty() || self.all_rule_keys().len() > 64 {
            return Err("a policy has at least one class and at most 64 rule keys".into());
        }
        for (name, _) in self.presets.iter().flat_map(|preset| preset.settings) {
            if !settings.iter().any(|setting| setting.name == *name) {
                return Err(format!("a preset sets {name}, which is not declared"));
            }
        }
        Ok(())
    }
}

fn check_names<'a>(names: impl Iterator<Item = &'a str>, separator: char) -> Result<(), String> {
    let mut seen = BTreeSet::new();
    for name in names {
        let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == separator;
        if name.is_empty() || !name.chars().all(allowed) {
            return Err(format!("{name:?} may hold only a-z, 0-9 and {separator}"));
        }
        if !seen.insert(name) {
            return Err(format!("{name} is declared twice"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn complaint(settings: &'static [Setting]) -> String {
        let policy = Policy {
            settings,
            ..Policy::new("test", "")
        };
        policy.check().unwrap_err()
    }

    #[test]
    fn mistakes_in_declarations_are_found() {
        assert!(complaint(const { &[Setting::duration("slice", 1..=2, 1, "")] }).contains("-us"));
        assert!(complaint(const { &[Setting::integer("n", 1..=2, 3, "")] }).contains("outside"));
        assert!(complaint(const { &[Setting::switch("histograms", true, "")] }).contains("twice"));
        assert!(complaint(const { &[Setting::switch("a_b", true, "")] }).contains("only"));
    }

    #[test]
    fn a_duration_reaches_bpf_in_nanoseconds() {
        let setting = Setting::duration("max-wait-ms", 1..=2, 1, "");
        assert_eq!(setting.field(), "max_wait_ns");
        assert_eq!(setting.scale(), 1_000_000);
    }
}
