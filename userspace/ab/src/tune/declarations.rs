//! What a scheduler's `describe` prints, and the ranges that `--vary` makes of it.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use crate::plan::Vary;

const MAX_LISTED: usize = 32;

#[derive(Deserialize)]
pub struct Declarations {
    pub scheduler: String,
    settings: Vec<Declared>,
    rule_keys: Vec<Declared>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Declared {
    name: String,
    aliases: Vec<String>,
    kind: String,
    min: i64,
    max: i64,
    words: Vec<String>,
    /// Rule keys do not say, and always are.
    live: Option<bool>,
    worth_tuning: bool,
}

/// The values to try.
#[derive(Clone, Debug, PartialEq)]
pub enum Values {
    Between(i64, i64),
    Numbers(Vec<i64>),
    Words(Vec<String>),
}

/// One thing to vary, within what the scheduler accepts.
#[derive(Clone, Debug, PartialEq)]
pub struct Range {
    pub matcher: Option<String>,
    pub name: String,
    pub is_time: bool,
    pub values: Values,
}

fn same_name(a: &str, b: &str) -> bool {
    a.replace('_', "-")
        .eq_ignore_ascii_case(&b.trim().replace('_', "-"))
}

impl Declarations {
    pub fn worth_tuning(&self) -> Vec<Range> {
        let marked = self.settings.iter().filter(|setting| setting.worth_tuning);
        marked.map(|setting| setting.range(None)).collect()
    }

    fn candidates(&self, vary: &Vary) -> &[Declared] {
        if vary.matcher.is_some() {
            &self.rule_keys
        } else {
            &self.settings
        }
    }

    /// What `vary` could have named here.
    pub fn offer(&self, vary: &Vary) -> String {
        let live = self
            .candidates(vary)
            .iter()
            .filter(|declared| declared.live != Some(false));
        let names = Vec::from_iter(live.map(|declared| declared.name.as_str()));
        let names = if names.is_empty() {
            "none".into()
        } else {
            names.join(", ")
        };
        format!("{} has {names}", self.scheduler)
    }

    /// `None` if this scheduler has nothing of that name.
    pub fn range(&self, vary: &Vary) -> Result<Option<Range>> {
        let named = |declared: &&Declared| {
            declared
                .aliases
                .iter()
                .chain([&declared.name])
                .any(|name| same_name(name, &vary.name))
        };
        let Some(declared) = self.candidates(vary).iter().find(named) else {
            return Ok(None);
        };
        ensure!(
            declared.live != Some(false),
            "it is fixed when {} loads; give each value an --arm of its own",
            self.scheduler
        );
        let mut range = declared.range(vary.matcher.clone());
        if let Some(text) = &vary.values {
            range.values = range
                .narrowed(text)
                .with_context(|| self.scheduler.clone())?;
        }
        Ok(Some(range))
    }
}

impl Declared {
    fn range(&self, matcher: Option<String>) -> Range {
        Range {
            matcher,
            name: self.name.clone(),
            is_time: self.kind == "duration",
            values: if self.words.is_empty() {
                Values::Between(self.min, self.max)
            } else {
                Values::Words(self.words.clone())
            },
        }
    }
}

impl Range {
    /// A setting has its unit in its name. A rule's time carries its own, and is held in nanoseconds.
    fn has_unit(&self) -> bool {
        self.is_time && self.matcher.is_some()
    }

    pub fn number(&self, text: &str) -> Option<i64> {
        if !self.has_unit() {
            return text.trim().parse().ok();
        }
        let time = humantime::parse_duration(&text.trim().to_lowercase()).ok();
        time.as_ref().map(Duration::as_nanos)?.try_into().ok()
    }

    /// As the scheduler takes it.
    pub fn value(&self, number: i64) -> Value {
        if !self.has_unit() {
            return number.into();
        }
        let units = [(1_000_000_000, "s"), (1_000_000, "ms"), (1000, "us")];
        let exact = units.into_iter().find(|(size, _)| number % size == 0);
        let (size, unit) = exact.unwrap_or((1, "ns"));
        format!("{}{unit}", number / size).into()
    }

    fn narrowed(&self, text: &str) -> Result<Values> {
        let listed = Vec::from_iter(text.split(','));
        ensure!(
            listed.len() <= MAX_LISTED,
            "list at most {MAX_LISTED} values"
        );
        match &self.values {
            Values::Words(words) => {
                let word = |text: &&str| words.iter().find(|word| same_name(word, text)).cloned();
                let chosen = listed.iter().map(word).collect::<Option<_>>();
                Ok(Values::Words(chosen.with_context(|| {
                    format!("it takes a list out of {}", words.join(","))
                })?))
            }
            Values::Between(min, max) => {
                let number = |text: &str| {
                    let number = self
                        .number(text)
                        .filter(|number| (min..=max).contains(&number));
                    let [min, max] = [min, max].map(|end| super::space::text(&self.value(*end)));
                    number.with_context(|| {
                        format!("it takes {min} to {max}, written like those, and not `{text}`")
                    })
                };
                let Some((low, high)) = text.split_once("..") else {
                    return Ok(Values::Numbers(
                        listed.into_iter().map(number).collect::<Result<_>>()?,
                    ));
                };
                let (low, high) = (number(low)?, number(high)?);
                ensure!(low < high, "write the lower end first, as in LOW..HIGH");
                Ok(Values::Between(low, high))
            }
            Values::Numbers(_) => bail!("its values are chosen already"),
        }
    }
}

#[cfg(test)]
pub mod tests {
    use serde_json::json;

    use super::*;

    pub fn range(vary: &str) -> Result<Range, String> {
        let declarations: Declarations = serde_json::from_value(json!({
            "scheduler": "scx_made_up",
            "settings": [
                {"name": "slice-us", "aliases": ["quantum-us"], "kind": "duration", "min": 100, "max": 100_000, "live": true},
                {"name": "hold-us", "kind": "duration", "min": 0, "max": 100_000, "live": true},
                {"name": "fuzz", "kind": "integer", "min": 1, "max": 4, "live": true},
                {"name": "queues", "kind": "integer", "min": 1, "max": 9, "live": false},
                {"name": "boost", "kind": "choice", "words": ["none", "io", "all"], "live": true},
            ],
            "rule_keys": [
                {"name": "slice", "kind": "duration", "min": 100_000, "max": 100_000_000},
                {"name": "latency_nice", "kind": "integer", "min": -20, "max": 19},
            ],
        }))
        .unwrap();
        let range = vary.parse().and_then(|vary| {
            declarations
                .range(&vary)?
                .context(declarations.offer(&vary))
        });
        range.map_err(|why| format!("{why:#}"))
    }

    #[test]
    fn ranges_are_the_schedulers_unless_they_are_narrowed() {
        for (vary, values) in [
            ("slice-us", Values::Between(100, 100_000)),
            (" --Quantum_US = 200 .. 300 ", Values::Between(200, 300)),
            ("hold-us=0,500", Values::Numbers(vec![0, 500])),
            (
                "boost=IO, all",
                Values::Words(vec!["io".into(), "all".into()]),
            ),
            (
                "cgroup=/a:b:slice=0.5ms..2ms",
                Values::Between(500_000, 2_000_000),
            ),
            ("comm=a:latency-nice=-5..5", Values::Between(-5, 5)),
        ] {
            assert_eq!(range(vary).unwrap().values, values, "{vary}");
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_cure() {
        for (vary, complaint) in [
            ("slice", "has slice-us, hold-us, fuzz, boost"),
            ("comm=a:slice-us", "has slice, latency_nice"),
            ("queues", "--arm of its own"),
            ("slice-us=0..500", "100 to 100000"),
            ("slice-us=1ms..5ms", "100 to 100000"),
            ("slice-us=900..500", "lower end"),
            ("comm=a:slice=500..900", "100us to 100ms"),
            ("boost=none..all", "none,io,all"),
            ("slice-us=", "write NAME"),
            ("web:slice", "write NAME"),
        ] {
            let error = range(vary).unwrap_err();
            assert!(error.contains(complaint), "{vary}: {error}");
        }
    }
}
