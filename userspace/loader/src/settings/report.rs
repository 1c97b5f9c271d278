//! The settings in effect and changes to them, as the control socket sends and `get` prints them.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Effective, Rule, Schema, Source, Temporary, value};
use crate::matches::{CgroupReport, Matches};
use crate::output;

/// A rule's report names no more of its cgroups than this.
const MAX_LISTED_CGROUPS: usize = 1024;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct SettingReport {
    pub value: Value,
    pub default: Value,
    pub source: Source,
    pub live: bool,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct RuleReport {
    /// As `--rule` takes it.
    pub rule: String,
    #[serde(rename = "match")]
    pub matcher: String,
    pub values: BTreeMap<String, Value>,
    pub source: Source,
    /// For a cgroup rule, the cgroups that its glob names now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cgroups: Option<Vec<String>>,
    /// How many cgroups, or for any other rule tasks, it applies to; if they were counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub matches: Option<usize>,
    /// For a rule with a latency target, its statistics; if they were read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wakeups: Option<Value>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct TemporaryReport {
    /// The settings and the rules' matches that it touches.
    pub names: Vec<String>,
    pub remaining_ms: Option<u64>,
    pub leased: bool,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub scheduler: String,
    pub settings: BTreeMap<String, SettingReport>,
    pub rules: Vec<RuleReport>,
    pub temporary: Vec<TemporaryReport>,
    /// From a policy that keeps state per cgroup.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cgroups: Vec<CgroupReport>,
}

impl Report {
    pub fn new(
        schema: &Schema,
        effective: &Effective,
        matches: &Matches,
        temporary: &[Temporary],
        cgroups: Vec<CgroupReport>,
    ) -> Self {
        let mut settings = BTreeMap::new();
        for (setting, entry) in schema.settings.iter().zip(&effective.entries) {
            let report = SettingReport {
                value: value::show(setting.kind, entry.value),
                default: value::show(setting.kind, entry.default),
                source: entry.source,
                live: setting.load_time.is_none(),
            };
            settings.insert(setting.name.to_owned(), report);
        }
        let policy = &schema.policy;
        let rule = |(index, (rule, source)): (usize, &(Rule, Source))| RuleReport {
            rule: format!("{}:{}", rule.matcher, rule.values_text(policy)),
            matcher: rule.matcher.to_string(),
            values: rule.pairs(policy).map(|(k, v)| (k.into(), v)).collect(),
            source: *source,
            matches: None,
            wakeups: None,
            cgroups: matches.by_rule.get(&index).map(|cgroups| {
                let listed = cgroups.iter().take(MAX_LISTED_CGROUPS);
                listed.map(|cgroup| cgroup.path.clone()).collect()
            }),
        };
        let temporary = temporary.iter().map(|t| TemporaryReport::new(schema, t));
        Self {
            scheduler: schema.program(),
            settings,
            rules: effective.rules.iter().enumerate().map(rule).collect(),
            temporary: temporary.collect(),
            cgroups,
        }
    }

    /// A table in which `*` marks what differs from its default.
    pub fn to_text(&self) -> String {
        let row = |(name, setting): (&String, &SettingReport)| {
            let differs = setting.value != setting.default;
            let mut remarks = Vec::new();
            if differs {
                remarks.push(format!("default {}", value::text(&setting.default)));
            }
            remarks.extend(origin(setting.source).map(String::from));
            if !setting.live {
                remarks.push("fixed at load".into());
            }
            let name = format!("{} {name}", if differs { '*' } else { ' ' });
            vec![name, value::text(&setting.value), remarks.join(", ")]
        };
        let rows: Vec<_> = self.settings.iter().map(row).collect();
        let mut text = output::table(&rows, 1..2);
        for rule in &self.rules {
            let origin = origin(rule.source).unwrap_or_default();
            let noun = rule.cgroups.as_ref().map_or("task", |_| "cgroup");
            let count = match rule.matches {
                Some(1) => format!(", 1 {noun}"),
                Some(count) => format!(", {count} {noun}s"),
                None => String::new(),
            };
            text += &format!("* rule {}  {origin}{count}\n", rule.rule);
            if let Some(wakeups) = &rule.wakeups {
                text += &format!(
                    "    {:.2}% of {} wake-ups within the target, p99 {} us; missed {} over share, \
                     {} over quota\n",
                    wakeups["met_pct"].as_f64().unwrap_or_default(),
                    wakeups["wait_count"],
                    wakeups["wait_p99_us"],
                    wakeups["missed_over_share"],
                    wakeups["missed_over_quota"]
                );
            }
            match rule.cgroups.as_deref() {
                Some([]) => text += "    matches no cgroup yet\n",
                Some(paths) => text.extend(paths.iter().map(|path| format!("    {path:?}\n"))),
                None => {}
            }
        }
        for report in &self.cgroups {
            let pair = |(key, shown)| format!("{key}={}", value::text(shown).escape_debug());
            let values = Vec::from_iter(report.values.iter().map(pair)).join(",");
            text += &format!(
                "  cgroup {:?}  {values}  from {}\n",
                report.cgroup, report.source
            );
        }
        for temporary in &self.temporary {
            let ending = ending(temporary.remaining_ms, temporary.leased);
            text += &format!("{}: reverts {ending}\n", temporary.names.join(", "));
        }
        text
    }

    /// A configuration file. Defaults are commented out, so that they keep following the machine.
    pub fn to_toml(&self) -> String {
        // Without control characters, which no value has, JSON's scalars are also TOML's.
        let mut text = format!("# Settings of {}.\n", self.scheduler);
        for (name, setting) in &self.settings {
            let implied = matches!(setting.source, Source::Default | Source::Preset);
            let comment = if implied { "# " } else { "" };
            text += &format!("{comment}{name} = {}\n", setting.value);
        }
        for rule in &self.rules {
            text += &format!("\n[[rule]]\nmatch = {}\n", Value::from(&*rule.matcher));
            text.extend(rule.values.iter().map(|(k, v)| format!("{k} = {v}\n")));
        }
        text
    }
}

impl TemporaryReport {
    fn new(schema: &Schema, temporary: &Temporary) -> Self {
        let layer = &temporary.layer;
        let settings = layer.values.keys().map(|&i| schema.settings[i].name.into());
        let matchers = layer.rules.iter().map(|r| &r.matcher).chain(&layer.dropped);
        let remaining = |at: Instant| at.saturating_duration_since(Instant::now()).as_millis();
        Self {
            names: settings
                .chain(matchers.map(|m| format!("rule {m}")))
                .collect(),
            remaining_ms: temporary.expires.map(|at| remaining(at) as u64),
            leased: temporary.connection.is_some(),
        }
    }
}

fn origin(source: Source) -> Option<&'static str> {
    match source {
        Source::Default => None,
        Source::Preset => Some("from the preset"),
        Source::File => Some("from the file"),
        Source::Flag => Some("from a flag"),
        Source::Set => Some("from set"),
        Source::Temporary => Some("temporary"),
    }
}

/// Completes "reverts ...".
pub fn ending(remaining_ms: Option<u64>, leased: bool) -> String {
    let timed = remaining_ms.map(|ms| {
        let rounded = Duration::from_secs(ms.div_ceil(1000));
        format!("in {}", humantime::format_duration(rounded))
    });
    let leased = leased.then(|| "when its lease ends".to_owned());
    let ways: Vec<String> = timed.into_iter().chain(leased).collect();
    ways.join(" or ")
}

/// One setting or rule whose value changed. A rule that is absent has a null value.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub name: String,
    pub old: Value,
    pub new: Value,
}

impl Change {
    pub fn between(schema: &Schema, old: &Effective, new: &Effective) -> Vec<Self> {
        let mut changes = Vec::new();
        for (index, setting) in schema.settings.iter().enumerate() {
            changes.push(Self {
                name: setting.name.into(),
                old: value::show(setting.kind, old.entries[index].value),
                new: value::show(setting.kind, new.entries[index].value),
            });
        }
        let added = new
            .rules
            .iter()
            .filter(|r| old.rule(&r.0.matcher).is_none());
        for (Rule { matcher, .. }, _) in old.rules.iter().chain(added) {
            let values = |side: &Effective| Some(side.rule(matcher)?.values_text(&schema.policy));
            changes.push(Self {
                name: format!("rule {matcher}"),
                old: values(old).into(),
                new: values(new).into(),
            });
        }
        let order = |side: &Effective, other: &Effective| -> Value {
            let kept = side
                .rules
                .iter()
                .filter(|r| other.rule(&r.0.matcher).is_some());
            kept.map(|(rule, _)| rule.matcher.to_string()).collect()
        };
        changes.push(Self {
            name: "rule order".into(),
            old: order(old, new),
            new: order(new, old),
        });
        changes.retain(|change| change.old != change.new);
        changes
    }
}

fn side(value: &Value) -> String {
    match value {
        Value::Null => "none".to_owned(),
        value => value::text(value),
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{}: {} -> {}",
            self.name,
            side(&self.old),
            side(&self.new)
        )
    }
}

/// A setting or rule that is not as the file and the flags give it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Difference {
    pub name: String,
    pub given: Value,
    pub live: Value,
    pub temporary: bool,
}

impl Difference {
    /// As given, and live.
    pub fn sides(&self) -> [String; 2] {
        [&self.given, &self.live].map(side)
    }
}

/// The result of `diff`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Drift {
    pub config: Option<PathBuf>,
    pub differences: Vec<Difference>,
    /// How many there will be once every temporary change has ended.
    pub lasting: usize,
}

/// The result of `export`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Export {
    pub config: Option<PathBuf>,
    pub toml: String,
}

/// The result of `set`, `reset` or `reload`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    pub changes: Vec<Change>,
    /// Things that were accepted but may not be what was meant.
    pub warnings: Vec<String>,
}
