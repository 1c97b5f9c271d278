//! A policy with one of everything, for the tests of every module.

use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use scx_classics_declare::{Counter, MS, Policy, Preset, RuleKey, Setting, US};

use super::{Effective, Layer, Layers, Machine, Schema};
use crate::cgroups::Resolver;
use crate::matches::Matches;
use crate::sys::Inotify;
use crate::tuner::{Target, Tuner};

pub const POLICY: Policy = Policy {
    settings: &[
        Setting::choice("mode", &["classic", "fixed"], "fixed", ""),
        Setting::duration("slice-us", 100..=100_000, 3000, "")
            .aliases(&["quantum-us"])
            .computed("", |host| match host.choice("mode") {
                "classic" => 100_000,
                _ => 1000 * i64::from(host.online_cpus()),
            }),
        Setting::duration("floor-us", 0..=100_000, 0, ""),
        Setting::integer("bias", -20..=19, 0, ""),
        Setting::integer("queues", 1..=8, 1, "").load_time("queues are made once"),
    ],
    counters: &[Counter::new("boosts", "Tasks \"boosted\"")],
    rule_keys: &[
        RuleKey::duration("slice", 100 * US..=100 * MS, ""),
        RuleKey::switch("iso", "").needs("mode", "fixed"),
    ],
    presets: &[Preset {
        name: "server",
        help: "",
        settings: &[("slice-us", "9000"), ("bias", "-3")],
    }],
    validate: Some(
        |host| match host.value("floor-us") > host.value("slice-us") {
            true => Err("floor-us exceeds slice-us".into()),
            false => Ok(()),
        },
    ),
    validate_rule: Some(|key| match (key("iso"), key("slice")) {
        (Some(1), Some(_)) => Err("iso has no slice".into()),
        _ => Ok(()),
    }),
    ..Policy::new("test", "")
};

pub const MACHINE: Machine = Machine {
    online_cpus: 4,
    tick_ns: 4_000_000,
};

pub fn schema() -> Arc<Schema> {
    Arc::new(Schema::new(&POLICY).unwrap())
}

/// A layer from words: `NAME=VALUE`, a rule, or `-MATCH` to drop one.
pub fn layer(words: &str) -> Layer {
    let (mut values, mut rules, mut dropped) = (Vec::new(), Vec::new(), Vec::new());
    for word in words.split_whitespace() {
        match word.strip_prefix('-') {
            Some(matcher) => dropped.push(matcher.to_owned()),
            None if word.contains(':') => rules.push(word.to_owned()),
            None => values.extend(word.split_once('=')),
        }
    }
    Layer::parse(&schema(), values, &rules, &dropped).unwrap()
}

/// Stands where BPF would.
#[derive(Default)]
pub struct Published {
    pub history: Vec<(Effective, Matches)>,
    pub broken: bool,
}

impl Target for Arc<Mutex<Published>> {
    fn publish(&mut self, effective: &Effective, matches: &Matches) -> Result<()> {
        let mut published = self.lock().unwrap();
        ensure!(!published.broken, "out of memory");
        published.history.push((effective.clone(), matches.clone()));
        Ok(())
    }
}

pub fn tuner(
    layers: Layers,
    cgroups: Option<(&Path, Arc<Inotify>)>,
) -> (Tuner, Arc<Mutex<Published>>) {
    let (root, inotify) = cgroups.unzip();
    let resolver = Resolver::new(root.map(Into::into), inotify);
    let mut tuner = Tuner::new(schema(), None, MACHINE, layers, resolver).unwrap();
    let published = Arc::<Mutex<Published>>::default();
    tuner
        .retarget(Box::new(published.clone()), MACHINE)
        .unwrap();
    (tuner, published)
}

/// Waits for another thread. The limit only keeps a failure from hanging.
pub fn eventually(condition: impl Fn() -> bool) {
    for _ in 0..6000 {
        if condition() {
            return;
        }
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    panic!("it never happened");
}
