//! What the schedulers of this collection offer beyond being started and stopped: their settings,
//! changes to them, and `check`. It is all reached through their documented interfaces.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use scx_classics_host::Attached;
pub use scx_classics_host::control::Set as Change;
use scx_classics_host::control::{Client, Code, Refusal, Request, Session};
pub use scx_classics_host::marker::is_on as is_program_of_one;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::job::output_of;
use crate::results::Settings;

pub const TIMEOUT: Duration = Duration::from_secs(10);

const CLIENT: Client = Client {
    program: None,
    patience: TIMEOUT,
};

/// Whether the scheduler with this name in sysfs is one of the collection.
pub fn is_one(ops: &str) -> bool {
    Attached { ops: ops.into() }.ours().is_some()
}

/// A change that the scheduler undoes when this connection closes, as it does if we are killed.
pub struct Lease(Session);

impl Lease {
    pub fn take(change: &Change) -> Result<Self> {
        let request = Request::Set(Change {
            lease: true,
            ..change.clone()
        });
        Ok(Self(CLIENT.open::<Value>(&request)?.1))
    }

    /// Returns once the change is undone.
    pub fn release(self) -> Result<()> {
        Ok(self.0.close()?)
    }
}

/// Splits arguments into flags, each with the words that follow it.
fn flags(args: &[String]) -> impl Iterator<Item = (&str, &[String])> {
    let is_flag = |word: &String| word.starts_with('-') && word.parse::<i64>().is_err();
    let groups = args.chunk_by(move |_, next| !is_flag(next));
    groups.map(|group| {
        let name = group[0].trim_start_matches('-').split('=').next();
        (name.unwrap_or_default(), group)
    })
}

/// Has the scheduler verify its flags and its BPF, and returns what it says this host would lose.
/// `command` is its program, without arguments.
pub fn check(mut command: Command, args: &[String], timeout: Duration) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Checked {
        findings: Vec<String>,
    }
    command.args(["check", "--json"]).args(args);
    Ok(serde_json::from_str::<Checked>(&output_of(command, timeout)?)?.findings)
}

/// The answer to `get`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tuning {
    settings: BTreeMap<String, Setting>,
    rules: Vec<Rule>,
    temporary: Vec<Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Setting {
    value: Value,
    source: String,
    live: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Rule {
    rule: String,
    #[serde(rename = "match")]
    matcher: String,
    source: String,
}

impl Setting {
    fn is_given(&self) -> bool {
        !["default", "preset"].contains(&&*self.source)
    }
}

impl Tuning {
    pub fn read() -> Result<Self> {
        Ok(CLIENT.call(&Request::Get {})?)
    }

    /// Reads them with `change` on lease, unless the scheduler finds it invalid and says why.
    pub fn with(change: &Change) -> Result<Result<Self, String>> {
        let lease = match Lease::take(change).map_err(anyhow::Error::downcast::<Refusal>) {
            Ok(lease) => lease,
            Err(Ok(refusal)) if refusal.code == Code::Invalid => return Ok(Err(refusal.message)),
            Err(Ok(refusal)) => return Err(refusal.into()),
            Err(Err(error)) => return Err(error),
        };
        let tuning = Self::read()?;
        lease.release().map(|()| Ok(tuning))
    }

    /// The settings that are not left to their defaults, and the rules.
    pub fn given(&self) -> (Settings, Vec<String>) {
        let mut settings = self.values();
        settings.retain(|name, _| self.settings.get(name).is_some_and(Setting::is_given));
        (settings, self.rule_texts())
    }

    fn rule_texts(&self) -> Vec<String> {
        self.rules.iter().map(|rule| rule.rule.clone()).collect()
    }

    /// As results keep them.
    pub fn values(&self) -> Settings {
        let settings = self
            .settings
            .iter()
            .map(|(name, setting)| (name.clone(), setting.value.clone()));
        settings
            .chain([("rules".into(), json!(self.rule_texts()))])
            .collect()
    }

    /// The names of the settings that nobody chose.
    pub fn defaults(&self) -> Vec<String> {
        let defaults = self
            .settings
            .iter()
            .filter(|(_, setting)| setting.source == "default");
        defaults.map(|(name, _)| name.clone()).collect()
    }

    /// What would turn these into `wanted`, unless that takes a reload. It names every live
    /// setting, since a default may follow another setting.
    pub fn change_to(&self, wanted: &Self) -> Option<Change> {
        let mut change = Change::default();
        for (name, setting) in &wanted.settings {
            if setting.live {
                change.settings.insert(name.clone(), setting.value.clone());
            } else if self.settings.get(name)?.value != setting.value {
                return None;
            }
        }
        // The first match wins, and only replacing them all can change their order.
        if self.rule_texts() != wanted.rule_texts() {
            change.drop_rules = self.rules.iter().map(|rule| rule.matcher.clone()).collect();
            change.rules = wanted.rule_texts();
        }
        Some(change)
    }

    /// The arguments that do something other than choose settings.
    pub fn other_flags<'a>(&self, args: &'a [String]) -> Vec<&'a [String]> {
        let is_setting =
            |name: &str| self.settings.contains_key(name) || ["rule", "config"].contains(&name);
        flags(args)
            .filter(|(name, _)| !is_setting(name))
            .map(|(_, words)| words)
            .collect()
    }

    /// Reads the settings of a scheduler that is about to be stopped.
    pub fn save() -> Result<Self> {
        let tuning = Self::read()?;
        ensure!(
            tuning.temporary.is_empty(),
            "a temporary change hides its lasting settings"
        );
        Ok(tuning)
    }

    /// Redoes, on a scheduler that was started afresh, what `set` and `reset` had done to it. The
    /// rest is left to come from its flags and file, so that SIGHUP works as it did.
    pub fn restore(&self) -> Result<()> {
        let fresh = Self::read()?;
        let given = Setting::is_given;
        let was_reset = |name: &&String| {
            given(&fresh.settings[*name]) && self.settings.get(*name).is_some_and(|s| !given(s))
        };
        let names: Vec<_> = fresh.settings.keys().filter(was_reset).cloned().collect();

        let set = self
            .settings
            .iter()
            .filter(|(_, setting)| setting.source == "set" && setting.live);
        let gone = fresh
            .rules
            .iter()
            .filter(|rule| self.rules.iter().all(|kept| kept.matcher != rule.matcher));
        let change = Change {
            settings: set
                .map(|(name, setting)| (name.clone(), setting.value.clone()))
                .collect(),
            drop_rules: gone.map(|rule| rule.matcher.clone()).collect(),
            rules: self
                .rules
                .iter()
                .filter(|rule| rule.source == "set")
                .map(|rule| rule.rule.clone())
                .collect(),
            ..Change::default()
        };
        // Either step may be refused for want of the other. What counts is judged below.
        let _ = CLIENT.call::<Value>(&Request::Set(change));
        if !names.is_empty() {
            let _ = CLIENT.call::<Value>(&Request::Reset {
                names,
                defaults: true,
            });
        }

        // Its file may have been edited since it was last read, too.
        let now = Self::read()?;
        if now.values() != self.values()
            && let Some(change) = now.change_to(self)
        {
            CLIENT.call::<Value>(&Request::Set(change))?;
        }
        ensure!(
            Self::read()?.values() == self.values(),
            "a setting that is fixed at load differs"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tuning(slice_us: u32, queues: u32, rules: &[&str]) -> Tuning {
        let rules: Vec<_> = rules
            .iter()
            .map(|m| json!({"rule": format!("{m}:k=1"), "match": m, "source": "flag"}))
            .collect();
        let settings = json!({
            "slice-us": {"value": slice_us, "source": "flag", "live": true},
            "queues": {"value": queues, "source": "default", "live": false},
        });
        serde_json::from_value(json!({"settings": settings, "rules": rules, "temporary": []}))
            .unwrap()
    }

    #[test]
    fn only_live_differences_make_a_change() {
        let change =
            tuning(1, 8, &["comm=a", "comm=b"]).change_to(&tuning(2, 8, &["comm=b", "comm=a"]));
        let want = json!({"settings": {"slice-us": 2}, "drop_rules": ["comm=a", "comm=b"], "rules": ["comm=b:k=1", "comm=a:k=1"], "for_ms": null, "lease": false});
        assert_eq!(json!(change), want);
        assert!(tuning(1, 8, &[]).change_to(&tuning(1, 4, &[])).is_none());
    }

    #[test]
    fn flags_that_are_no_settings_are_told_apart() {
        let args =
            shlex::split("--queues -1 --stats 1 --slice-us=5 --rule comm=a:k=1 --partial -v")
                .unwrap();
        assert_eq!(
            tuning(1, 8, &[]).other_flags(&args).concat(),
            ["--stats", "1", "--partial", "-v"]
        );
    }
}
