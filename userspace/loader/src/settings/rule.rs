//! The grammar that picks tasks: `MATCH:KEY=VALUE,...`.

use std::fmt;

use anyhow::{Context, Result};
use scx_classics_declare::limits::MAX_CGROUP_DEPTH;
use scx_classics_declare::{Policy, RuleKey};
use scx_classics_host::pods;
use serde_json::Value;

use super::{nearest, same_name, value};
use crate::exit::invalid;

const MAX_MATCH_BYTES: usize = 1024;
/// The kernel's TASK_COMM_LEN, less the terminator.
const MAX_COMM_BYTES: usize = 15;
/// The kernel's PID_MAX_LIMIT.
const MAX_PID: u32 = 1 << 22;

/// Which tasks a rule is for. Two spellings of one thing compare equal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Matcher {
    /// A glob for each level below the root.
    Cgroup(Vec<glob::Pattern>),
    /// A glob for the name of a systemd unit.
    Unit(glob::Pattern),
    Pod(pods::Glob),
    /// A name, or with a trailing `*` the start of one.
    Comm(String),
    Uid(u32),
    Pid(u32),
}

impl Matcher {
    pub fn parse(text: &str) -> Result<Self> {
        if text.len() > MAX_MATCH_BYTES {
            return Err(invalid(format!(
                "a match may have {MAX_MATCH_BYTES} bytes at most"
            )));
        }
        if text.contains(|c: char| c.is_control() || c == char::REPLACEMENT_CHARACTER) {
            return Err(invalid(format!("{text:?} is not printable UTF-8")));
        }
        let (kind, subject) = text.split_once('=').unwrap_or_default();
        let subject = subject.trim();
        let stem = subject.strip_suffix('*').unwrap_or(subject);
        match (kind.trim().to_ascii_lowercase().as_str(), subject.parse()) {
            ("cgroup", _) => parse_cgroup(subject),
            ("unit", _) => parse_unit(subject),
            ("pod", _) => subject
                .parse()
                .map(Self::Pod)
                .map_err(|error| invalid(error.to_string())),
            ("comm", _) if !subject.is_empty() && stem.len() <= MAX_COMM_BYTES => {
                Ok(Self::Comm(subject.into()))
            }
            ("comm", _) => Err(invalid(format!(
                "comm takes 1 to {MAX_COMM_BYTES} bytes, all that the kernel keeps of a name, \
                 not {subject:?}; use what /proc/PID/comm shows"
            ))),
            ("uid", Ok(uid)) => Ok(Self::Uid(uid)),
            ("uid", _) => Err(invalid(format!(
                "uid takes a number, as `id -u USER` prints it, not {subject:?}"
            ))),
            ("pid", Ok(pid @ 1..=MAX_PID)) => Ok(Self::Pid(pid)),
            ("pid", _) => Err(invalid(format!(
                "pid takes a number from 1 to {MAX_PID}, not {subject:?}"
            ))),
            _ => Err(invalid(format!(
                "a match is cgroup=GLOB, unit=NAME, pod=NAMESPACE/NAME, comm=NAME, uid=N or pid=N, \
                 not {text:?}"
            ))),
        }
    }

    pub fn names_cgroups(&self) -> bool {
        matches!(self, Self::Cgroup(_) | Self::Unit(_) | Self::Pod(_))
    }

    /// Whether it matches every task.
    pub fn takes_all(&self) -> bool {
        *self == Self::Cgroup(Vec::new()) || *self == Self::Comm("*".into())
    }
}

fn parse_unit(name: &str) -> Result<Matcher> {
    let refuse = |why: &str| invalid(format!("the unit {name:?} {why}"));
    let name = match name.rsplit_once('.').map(|(_, kind)| kind) {
        _ if name.is_empty() || name.contains('/') => {
            return Err(refuse(
                "must be a name such as nginx.service; a path takes cgroup=",
            ));
        }
        Some("target" | "timer" | "path" | "device" | "automount") => {
            return Err(refuse("has no tasks; name the service that it starts"));
        }
        Some("service" | "slice" | "scope" | "socket" | "mount" | "swap") => name.to_owned(),
        // As systemctl does.
        _ => format!("{name}.service"),
    };
    // A template runs only as its instances.
    let pattern = glob::Pattern::new(&name.replace("@.service", "@*.service"));
    pattern
        .map(Matcher::Unit)
        .map_err(|e| refuse(&format!("is not a glob: {}", e.msg)))
}

fn parse_cgroup(path: &str) -> Result<Matcher> {
    let refuse = |why: &str| invalid(format!("the cgroup {path:?} {why}"));
    if !path.starts_with('/') {
        return Err(refuse("must start with /, as in /proc/PID/cgroup"));
    }
    if path == "/sys/fs/cgroup" || path.starts_with("/sys/fs/cgroup/") {
        return Err(refuse("must be written without /sys/fs/cgroup"));
    }
    let level = |name: &str| match name {
        "." | ".." => Err(refuse("may not contain . or ..")),
        _ if name.contains("**") => Err(refuse(
            "may not contain **; * matches one level, and a rule covers all descendants",
        )),
        _ => glob::Pattern::new(name).map_err(|e| refuse(&format!("is not a glob: {}", e.msg))),
    };
    let names = path.split('/').filter(|name| !name.is_empty());
    let levels: Vec<_> = names.map(level).collect::<Result<_>>()?;
    if levels.len() >= MAX_CGROUP_DEPTH {
        return Err(refuse(&format!(
            "must have under {MAX_CGROUP_DEPTH} levels"
        )));
    }
    Ok(Matcher::Cgroup(levels))
}

impl fmt::Display for Matcher {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Cgroup(levels) => {
                let levels: Vec<_> = levels.iter().map(glob::Pattern::as_str).collect();
                write!(f, "cgroup=/{}", levels.join("/"))
            }
            Self::Unit(name) => write!(f, "unit={name}"),
            Self::Pod(glob) => write!(f, "pod={glob}"),
            Self::Comm(name) => write!(f, "comm={name}"),
            Self::Uid(uid) => write!(f, "uid={uid}"),
            Self::Pid(pid) => write!(f, "pid={pid}"),
        }
    }
}

/// Values for the tasks that match.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    pub matcher: Matcher,
    /// One for each of the policy's keys, in order.
    pub values: Vec<Option<i64>>,
}

impl Rule {
    /// A rule that sets nothing yet.
    pub fn new(policy: &Policy, matcher: Matcher) -> Self {
        let values = vec![None; policy.all_rule_keys().len()];
        Self { matcher, values }
    }

    /// Splits at the last colon, since names of cgroups and commands may hold colons.
    pub fn parse(policy: &Policy, text: &str) -> Result<Self> {
        let parse = || {
            let form = || invalid("a rule is written MATCH:KEY=VALUE,...");
            let (matcher, pairs) = text.rsplit_once(':').ok_or_else(form)?;
            let mut rule = Self::new(policy, Matcher::parse(matcher)?);
            for pair in pairs.split(',').filter(|pair| !pair.trim().is_empty()) {
                let (key, value) = pair.split_once('=').ok_or_else(form)?;
                rule.set(policy, key, value)?;
            }
            rule.validate(policy).map(|()| rule)
        };
        parse().with_context(|| format!("rule {:?}", text.chars().take(80).collect::<String>()))
    }

    pub fn set(&mut self, policy: &Policy, name: &str, text: &str) -> Result<()> {
        let keys = policy.all_rule_keys();
        let Some(index) = keys.iter().position(|key| same_name(key.name, name)) else {
            let known = nearest(name, keys.iter().map(|k| k.name)).unwrap_or_default();
            return Err(invalid(format!(
                "there is no rule key {name:?}; the nearest is {known}"
            )));
        };
        match self.values[index].replace(value::parse_key(&keys[index], text)?) {
            Some(_) => Err(invalid(format!("{} is given twice", keys[index].name))),
            None => Ok(()),
        }
    }

    /// Judges the finished rule.
    pub fn validate(&self, policy: &Policy) -> Result<()> {
        if self.values.iter().all(Option::is_none) {
            return Err(invalid("a rule must set at least one key"));
        }
        let is_group = self.matcher.names_cgroups() && !self.matcher.takes_all();
        if policy.cgroup_rules_only && self.sets_keys_of(policy) && !is_group {
            return Err(invalid(
                "this scheduler configures cgroups below the root: move the tasks into one, and \
                 match it with cgroup=GLOB, unit=NAME or pod=NAMESPACE/NAME",
            ));
        }
        let value = |name: &str| {
            let index = policy
                .all_rule_keys()
                .iter()
                .position(|key| key.name == name)?;
            self.values[index]
        };
        let verdict = policy.validate_rule.map_or(Ok(()), |judge| judge(&value));
        verdict.map_err(invalid)
    }

    /// Whether it sets any of the policy's own keys, and not only common ones.
    pub fn sets_keys_of(&self, policy: &Policy) -> bool {
        (self.values[..policy.rule_keys.len()].iter()).any(Option::is_some)
    }

    /// Its latency target, which is the last key of every policy.
    pub fn latency_ns(&self) -> Option<u64> {
        Some((*self.values.last()?)?.unsigned_abs())
    }

    /// The keys that it sets, with their values as shown.
    pub fn pairs(&self, policy: &Policy) -> impl Iterator<Item = (&'static str, Value)> {
        let pair = |(key, value): (RuleKey, &Option<i64>)| {
            Some((key.name, value::show_key(&key, (*value)?)))
        };
        policy
            .all_rule_keys()
            .into_iter()
            .zip(&self.values)
            .filter_map(pair)
    }

    /// A warning, if it lacks keys of the `old` rule that it replaces.
    pub fn losses(&self, policy: &Policy, old: &Self) -> Option<String> {
        let mut lost = old.clone();
        for (old, new) in lost.values.iter_mut().zip(&self.values) {
            *old = old.filter(|_| new.is_none());
        }
        let (matcher, lost) = (&self.matcher, lost.values_text(policy));
        (!lost.is_empty()).then(|| format!("rule {matcher} is replaced whole, and loses {lost}"))
    }

    /// What follows the colon.
    pub fn values_text(&self, policy: &Policy) -> String {
        let pair = |(key, shown)| format!("{key}={}", value::text(&shown));
        self.pairs(policy).map(pair).collect::<Vec<_>>().join(",")
    }
}
