//! From what the operator wrote to the values in effect. Nothing here touches the kernel.

pub mod config;
pub mod doubts;
pub mod edit;
mod layers;
pub mod reference;
pub mod report;
mod rule;
#[cfg(any(test, fuzzing))]
#[cfg_attr(fuzzing, allow(dead_code))]
pub mod testing;
#[cfg(test)]
mod tests;
pub mod value;

use anyhow::{Context, Result};
use scx_classics_declare::{Policy, Setting};

use crate::exit::invalid;
pub use layers::{Effective, Layer, Layers, Machine, Source, Temporary};
pub use rule::{Matcher, Rule};

const PRESET: &str = "preset";

/// A policy's declarations, ready for look-up. A setting is known by its index in `settings`.
#[derive(Debug)]
pub struct Schema {
    pub policy: Policy,
    /// The fields of `struct settings` in order, and then `preset` if the policy has any.
    pub settings: Vec<Setting>,
    /// How many of `settings` BPF sees.
    pub nr_published: usize,
    /// What each word of `preset` stands for.
    presets: Vec<Layer>,
}

impl Schema {
    pub fn new(policy: &Policy) -> Result<Self> {
        let settings = policy.all_settings();
        let mut schema = Self {
            policy: *policy,
            nr_published: settings.len(),
            settings,
            presets: vec![Layer::default()],
        };
        if policy.presets.is_empty() {
            return Ok(schema);
        }
        let mut words = vec!["none"];
        let mut help = "Another set of defaults, which any other setting overrides".to_owned();
        for preset in policy.presets {
            let values = preset.settings.iter().copied();
            let layer = Layer::parse(&schema, values, &[], &[]).context("a preset is wrong")?;
            schema.presets.push(layer);
            words.push(preset.name);
            help += &format!(". {}: {}", preset.name, preset.help);
        }
        let preset = Setting::choice(PRESET, words.leak(), "none", help.leak());
        schema.settings.push(preset);
        Ok(schema)
    }

    /// The program's name.
    pub fn program(&self) -> String {
        format!("scx_{}", self.policy.name)
    }

    /// The setting that `name` means, in any letter case and with `_` for `-`.
    pub fn find(&self, name: &str) -> Result<usize> {
        let names = |setting: &Setting| [&[setting.name], setting.aliases].concat();
        let wanted = name.trim().trim_start_matches("--");
        let is_it = |setting| names(setting).iter().any(|known| same_name(known, wanted));
        self.settings.iter().position(is_it).ok_or_else(|| {
            let nearest = nearest(wanted, self.settings.iter().flat_map(names));
            invalid(format!(
                "there is no setting {name:?}; the nearest is {}",
                nearest.unwrap_or_default()
            ))
        })
    }
}

fn normalise(name: &str) -> String {
    name.trim().to_ascii_lowercase().replace('_', "-")
}

fn same_name(a: &str, b: &str) -> bool {
    normalise(a) == normalise(b)
}

fn nearest<'a>(wanted: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let wanted: String = normalise(wanted).chars().take(64).collect();
    let likeness = |name: &str| strsim::jaro_winkler(&wanted, &normalise(name));
    known.max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}
