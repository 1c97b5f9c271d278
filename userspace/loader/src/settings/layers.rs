//! The layers that settings come from, and how they combine.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use scx_classics_declare::limits::{MAX_RULES, MAX_TARGETS};
use scx_classics_declare::{Context, Kind};
use serde::{Deserialize, Serialize};

use super::{Matcher, Rule, Schema, value};
use crate::exit::invalid;
use crate::topology::Topology;
use crate::{kernel, sys};

/// What computed defaults depend on, besides the kernel's types.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    pub online_cpus: u32,
    pub tick_ns: u64,
}

impl Machine {
    pub fn new(topology: &Topology) -> Self {
        Self {
            online_cpus: topology.nr_online(),
            tick_ns: sys::tick_ns(),
        }
    }
}

/// Where a value came from, weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Default,
    Preset,
    File,
    Flag,
    Set,
    Temporary,
}

/// What one source says. Each value is in range; they are judged together only in a stack.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layer {
    pub values: BTreeMap<usize, i64>,
    /// Removed from the weaker layers' rules before `rules` are added.
    pub dropped: Vec<Matcher>,
    pub rules: Vec<Rule>,
}

impl Layer {
    pub fn parse<N: AsRef<str>, V: AsRef<str>>(
        schema: &Schema,
        values: impl IntoIterator<Item = (N, V)>,
        rules: &[String],
        dropped: &[String],
    ) -> Result<Self> {
        let mut layer = Self::default();
        for (name, text) in values {
            layer.add_value(schema, name.as_ref(), text.as_ref())?;
        }
        for text in rules {
            layer.add_rule(Rule::parse(&schema.policy, text)?)?;
        }
        if dropped.len() > MAX_RULES {
            return Err(too_many_rules());
        }
        for text in dropped {
            layer.dropped.push(Matcher::parse(text)?);
        }
        Ok(layer)
    }

    pub fn add_value(&mut self, schema: &Schema, name: &str, text: &str) -> Result<()> {
        let index = schema.find(name)?;
        let setting = &schema.settings[index];
        match self
            .values
            .insert(index, value::parse_setting(setting, text)?)
        {
            Some(_) => Err(invalid(format!("{} is given twice", setting.name))),
            None => Ok(()),
        }
    }

    pub fn add_rule(&mut self, rule: Rule) -> Result<()> {
        if self.rules.iter().any(|other| other.matcher == rule.matcher) {
            return Err(invalid(format!(
                "two rules match {}, and only the first would apply; put all its keys in one",
                rule.matcher
            )));
        }
        if self.rules.len() == MAX_RULES {
            return Err(too_many_rules());
        }
        self.rules.push(rule);
        Ok(())
    }

    /// Takes what `other` says about these settings, and its rules if `rules`.
    pub fn copy_from(&mut self, other: &Self, settings: &[usize], rules: bool) {
        let values = other.values.iter().filter(|(i, _)| settings.contains(i));
        self.values.extend(values);
        if rules {
            self.rules.clone_from(&other.rules);
        }
    }

    /// The settings and rules to which `other` gives another value.
    pub fn contradictions(&self, schema: &Schema, other: &Self) -> impl Iterator<Item = String> {
        let values = self.values.iter();
        let values = values.filter(|(i, ours)| other.values.get(i).is_some_and(|v| v != *ours));
        let rules = self.rules.iter();
        let rules = rules.filter(|ours| {
            other
                .rules
                .iter()
                .any(|r| r.matcher == ours.matcher && r != *ours)
        });
        let settings = values.map(|(&index, _)| schema.settings[index].name.to_owned());
        settings.chain(rules.map(|rule| format!("rule {}", rule.matcher)))
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

fn too_many_rules() -> anyhow::Error {
    invalid(format!(
        "there may be {MAX_RULES} rules at most; cover several cgroups with one glob"
    ))
}

/// A layer that ends at a set time, or with a control connection, whichever comes first.
#[derive(Clone, Debug)]
pub struct Temporary {
    pub layer: Layer,
    pub expires: Option<Instant>,
    pub connection: Option<u64>,
}

/// Every source, weakest first.
#[derive(Clone, Debug, Default)]
pub struct Layers {
    /// Where `file` comes from.
    pub config: Option<PathBuf>,
    pub file: Layer,
    pub flags: Layer,
    pub set: Layer,
    /// Oldest first.
    pub temporary: Vec<Temporary>,
}

/// One setting's outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub value: i64,
    pub default: i64,
    pub source: Source,
}

/// The outcome of all layers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Effective {
    /// One for each of the schema's settings.
    pub entries: Vec<Entry>,
    /// In the order in which they are tried.
    pub rules: Vec<(Rule, Source)>,
}

impl Layers {
    fn stack(&self) -> impl DoubleEndedIterator<Item = (&Layer, Source)> {
        let lasting = [
            (&self.file, Source::File),
            (&self.flags, Source::Flag),
            (&self.set, Source::Set),
        ];
        let temporary = self.temporary.iter().map(|t| (&t.layer, Source::Temporary));
        lasting.into_iter().chain(temporary)
    }

    /// What will be left when every temporary layer has ended.
    pub fn lasting(&self) -> Self {
        Self {
            temporary: Vec::new(),
            ..self.clone()
        }
    }

    /// Folds `change` into the layer of `set`.
    pub fn absorb(&mut self, change: Layer) {
        self.set.values.extend(change.values);
        for matcher in change.dropped {
            self.set.rules.retain(|rule| rule.matcher != matcher);
            let mut weaker = self.file.rules.iter().chain(&self.flags.rules);
            if weaker.any(|rule| rule.matcher == matcher) && !self.set.dropped.contains(&matcher) {
                self.set.dropped.push(matcher);
            }
        }
        for rule in change.rules {
            let rules = &mut self.set.rules;
            match rules.iter_mut().find(|old| old.matcher == rule.matcher) {
                Some(old) => *old = rule,
                None => rules.push(rule),
            }
        }
    }

    /// Removes from the layer of `set` what the weaker ones say anyway.
    pub fn prune_set(&mut self, schema: &Schema, machine: Machine) {
        let weaker = |index| {
            self.flags
                .values
                .get(&index)
                .or(self.file.values.get(&index))
        };
        self.set
            .values
            .retain(|&index, value| weaker(index) != Some(value));
        let rules = |layers: &Self| {
            let rules = layers.lasting().resolve(schema, machine).rules;
            Vec::from_iter(rules.into_iter().map(|(rule, _)| rule))
        };
        let mut pruned = self.clone();
        (pruned.set.rules, pruned.set.dropped) = Default::default();
        if rules(&pruned) == rules(self) {
            *self = pruned;
        }
    }

    /// Removes these settings, and all rules if `rules`, from every layer.
    pub fn forget(&mut self, settings: &[usize], rules: bool) {
        let lasting = [&mut self.file, &mut self.flags, &mut self.set];
        let temporary = self.temporary.iter_mut().map(|t| &mut t.layer);
        for layer in lasting.into_iter().chain(temporary) {
            layer.values.retain(|index, _| !settings.contains(index));
            if rules {
                layer.rules.clear();
                layer.dropped.clear();
            }
        }
        self.temporary.retain(|t| !t.layer.is_empty());
    }

    pub fn resolve(&self, schema: &Schema, machine: Machine) -> Effective {
        let given = |index: usize| {
            let mut strongest_first = self.stack().rev();
            strongest_first.find_map(|(layer, source)| Some((*layer.values.get(&index)?, source)))
        };
        let preset = given(schema.nr_published).map_or(0, |(word, _)| word as usize);
        let preset = &schema.presets[preset].values;

        let mut entries = Vec::new();
        for (index, setting) in schema.settings.iter().enumerate() {
            let default = setting.computed.map_or(setting.default, |computed| {
                let view = View(schema, machine, &entries);
                (computed.compute)(&view).clamp(setting.min, setting.max)
            });
            let (value, source) = given(index)
                .or_else(|| Some((*preset.get(&index)?, Source::Preset)))
                .unwrap_or((default, Source::Default));
            entries.push(Entry {
                value,
                default,
                source,
            });
        }

        let mut rules: Vec<(Rule, Source)> = Vec::new();
        for (layer, source) in self.stack() {
            rules.retain(|(rule, _)| !layer.dropped.contains(&rule.matcher));
            for rule in &layer.rules {
                match rules
                    .iter_mut()
                    .find(|(old, _)| old.matcher == rule.matcher)
                {
                    Some(old) => *old = (rule.clone(), source),
                    None => rules.push((rule.clone(), source)),
                }
            }
        }
        Effective { entries, rules }
    }
}

impl Effective {
    /// Judges the settings and the rules together.
    pub fn validate(&self, schema: &Schema, machine: Machine) -> Result<()> {
        if self.rules.len() > MAX_RULES {
            return Err(too_many_rules());
        }
        let targets = self.rules.iter().filter_map(|(rule, _)| rule.latency_ns());
        if targets.count() > MAX_TARGETS {
            return Err(invalid(format!(
                "{MAX_TARGETS} rules at most may set latency; cover several cgroups with one glob"
            )));
        }
        let view = self.view(schema, machine);
        let verdict = schema.policy.validate.map_or(Ok(()), |judge| judge(&view));
        verdict.map_err(invalid)
    }

    /// What a policy's own functions see.
    pub fn view<'a>(&'a self, schema: &'a Schema, machine: Machine) -> impl Context + 'a {
        View(schema, machine, &self.entries)
    }

    pub fn rule(&self, matcher: &Matcher) -> Option<&Rule> {
        let mut rules = self.rules.iter().map(|(rule, _)| rule);
        rules.find(|rule| rule.matcher == *matcher)
    }
}

/// Asking it for an undeclared setting is a bug in the policy, which panics at its first start.
struct View<'a>(&'a Schema, Machine, &'a [Entry]);

impl View<'_> {
    fn get(&self, name: &str) -> (Kind, i64) {
        let mut known = self.0.settings.iter().zip(self.2);
        match known.find(|(setting, _)| setting.name == name) {
            Some((setting, entry)) => (setting.kind, entry.value),
            None => panic!("{name} is not declared before the setting that depends on it"),
        }
    }
}

impl Context for View<'_> {
    fn online_cpus(&self) -> u32 {
        self.1.online_cpus
    }

    fn tick_ns(&self) -> u64 {
        self.1.tick_ns
    }

    fn kernel_has_field(&self, structure: &str, field: &str) -> bool {
        kernel::has_field(structure, field)
    }

    fn kernel_has_symbol(&self, name: &str) -> bool {
        kernel::has_symbol(name)
    }

    fn threads_interrupts(&self) -> bool {
        kernel::read("/proc/cmdline").is_some_and(|line| line.split(' ').any(|w| w == "threadirqs"))
    }

    fn value(&self, name: &str) -> i64 {
        self.get(name).1
    }

    fn choice(&self, name: &str) -> &'static str {
        match self.get(name) {
            (Kind::Choice(words), value) => words[value as usize],
            _ => panic!("{name} is not a choice"),
        }
    }
}
