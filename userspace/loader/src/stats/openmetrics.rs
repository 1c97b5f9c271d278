//! The statistics and the settings as metrics. Names are the same for every policy, so that one
//! dashboard compares them; the label `scheduler` tells them apart.

use scx_classics_declare::Kind;
use scx_classics_declare::limits::HISTOGRAM_BUCKETS;
use scx_classics_host::metrics::{Format, Page};
use scx_classics_host::pods;

use super::{Snapshot, fields};
use crate::histogram::{Histogram, lower_bound_ns};
use crate::settings::{Effective, Schema};
use crate::{VERSION, logging};

/// Counters that share a prefix become one metric: the prefix, its name, its label and its help.
const FAMILIES: [(&str, &str, &str, &str); 3] = [
    (
        "switches_",
        "switches",
        "cause",
        "Context switches, by cause",
    ),
    (
        "migrations_",
        "migrations",
        "distance",
        "Moves of a task to another CPU, by distance",
    ),
    (
        "fallback_",
        "fallbacks",
        "kind",
        "Times that the scheduler left its normal path, by kind",
    ),
];

/// Every second bound from 1 µs up is exported: four to each doubling.
const FIRST_BOUND: usize = 8;
const BOUND_STRIDE: usize = 2;
/// There may be a thousand cgroups, so they get one bound to each doubling.
const CGROUP_BOUND_STRIDE: usize = 8;

/// What there is to export.
pub struct State<'a> {
    pub schema: &'a Schema,
    pub total: Snapshot,
    pub effective: Effective,
    pub updates: u64,
    pub attached: bool,
    pub ejections: u32,
    /// `None` if the configuration file is bad.
    pub drift: Option<usize>,
    pub rule_matches: Vec<(String, usize)>,
    pub pods: pods::Names,
}

fn health(page: &mut Page, state: &State) {
    let help = "Times that the kernel has ejected this scheduler on this host";
    counter(page, "ejections", help, state.ejections.into());
    let help = "Lines that were not logged because nothing read the log";
    counter(page, "log_lines_dropped", help, logging::dropped());
    let help =
        "Lasting settings and rules that differ from the file and the flags; 1 for a bad file";
    page.gauge("drift", help, &[], state.drift.unwrap_or(1));
    let help =
        "Cgroups that a cgroup, unit or pod rule applies to, or tasks that any other rule does";
    page.family("rule_matches", "gauge", help);
    for (rule, count) in &state.rule_matches {
        page.sample("rule_matches", &[("rule", rule)], count);
    }
}

/// A counter of time is exported in seconds, as Prometheus expects.
fn counter(page: &mut Page, name: &str, help: &str, value: u64) {
    let in_seconds = |(suffix, per_second): (&str, f64)| {
        let name = format!("{}_seconds", name.strip_suffix(suffix)?);
        Some((name, (value as f64 / per_second).to_string()))
    };
    let units = [("_ns", 1e9), ("_us", 1e6), ("_ms", 1e3)];
    let converted = units.into_iter().find_map(in_seconds);
    let (name, value) = converted.unwrap_or_else(|| (name.into(), value.to_string()));
    page.family(&name, "counter", help);
    page.sample(&format!("{name}_total"), &[], value);
}

fn counters(page: &mut Page, state: &State) {
    let declared = state.schema.policy.all_counters();
    let counted = || declared.iter().zip(&state.total.counters);
    for (prefix, name, label, help) in FAMILIES {
        page.family(name, "counter", help);
        for (declared, value) in counted() {
            if let Some(member) = declared.name.strip_prefix(prefix) {
                page.sample(&format!("{name}_total"), &[(label, member)], value);
            }
        }
    }
    for (declared, &value) in counted() {
        if !FAMILIES
            .iter()
            .any(|family| declared.name.starts_with(family.0))
        {
            counter(page, declared.name, declared.help, value);
        }
    }
}

fn histogram(
    page: &mut Page,
    name: &str,
    labels: &[(&str, &str)],
    stride: usize,
    histogram: &Histogram,
) {
    let bucket = format!("{name}_bucket");
    for bound in (FIRST_BOUND..HISTOGRAM_BUCKETS).step_by(stride) {
        let seconds = (lower_bound_ns(bound) as f64 / 1e9).to_string();
        let below: u64 = histogram.buckets[..bound].iter().sum();
        page.sample(&bucket, &[labels, &[("le", &seconds)]].concat(), below);
    }
    page.sample(
        &bucket,
        &[labels, &[("le", "+Inf")]].concat(),
        histogram.count(),
    );
    page.sample(
        &format!("{name}_sum"),
        labels,
        histogram.sum_ns as f64 / 1e9,
    );
    page.sample(&format!("{name}_count"), labels, histogram.count());
}

fn ledgers(page: &mut Page, state: &State) {
    for (table, rows) in super::ledgers::TABLES.iter().zip(&state.total.ledgers) {
        for (index, (name, help)) in table.figures.into_iter().enumerate() {
            let name = format!("{}_{name}", table.prefix);
            page.family(&name, "counter", help);
            for (cgroup, figures) in rows {
                page.sample(
                    &format!("{name}_total"),
                    &state.pods.labels(cgroup),
                    figures[index],
                );
            }
        }
    }
}

fn cgroups(page: &mut Page, state: &State) {
    let (figures, cgroups) = (state.schema.policy.cgroup_figures, &state.total.cgroups);
    if figures.is_empty() {
        return;
    }
    for (index, figure) in figures.iter().enumerate() {
        let name = format!("cgroup_{}", figure.name);
        let (kind, suffix) = if figure.cumulative {
            ("counter", "_total")
        } else {
            ("gauge", "")
        };
        page.family(&name, kind, figure.help);
        for (cgroup, stats) in cgroups {
            page.sample(
                &format!("{name}{suffix}"),
                &state.pods.labels(cgroup),
                stats.figures[index],
            );
        }
    }
    let name = "cgroup_wait_seconds";
    page.family(name, "histogram", "Lengths of a cgroup's waits for a CPU");
    for (cgroup, stats) in cgroups {
        histogram(
            page,
            name,
            &state.pods.labels(cgroup),
            CGROUP_BOUND_STRIDE,
            &stats.waits,
        );
    }
}

fn latency(page: &mut Page, state: &State) {
    let rules = &state.total.wakeups;
    let name = "latency_target_seconds";
    page.family(name, "gauge", "A rule's latency target");
    for (rule, wakeups) in rules {
        page.sample(name, &[("rule", rule)], wakeups.target_ns as f64 / 1e9);
    }
    let help = "Wake-ups under such a rule: within its target, or by why they were not";
    page.family("latency_wakeups", "counter", help);
    for (rule, wakeups) in rules {
        for (outcome, count) in [
            ("met", wakeups.met),
            ("over_share", wakeups.over_share),
            ("over_quota", wakeups.over_quota),
            ("missed", wakeups.missed),
        ] {
            let labels = [("rule", rule.as_str()), ("outcome", outcome)];
            page.sample("latency_wakeups_total", &labels, count);
        }
    }
    let name = "latency_wait_seconds";
    page.family(name, "histogram", "How long those waited for a CPU");
    for (rule, wakeups) in rules {
        histogram(page, name, &[("rule", rule)], BOUND_STRIDE, &wakeups.waits);
    }
}

fn settings(page: &mut Page, state: &State) {
    let settings = || state.schema.settings.iter().zip(&state.effective.entries);
    page.family(
        "setting",
        "gauge",
        "A setting in effect, in its flag's unit; on is 1",
    );
    for (setting, entry) in settings().filter(|(s, _)| !matches!(s.kind, Kind::Choice(_))) {
        page.sample("setting", &[("setting", setting.name)], entry.value);
    }
    page.family(
        "setting_choice",
        "gauge",
        "1 for the word that a setting is set to",
    );
    for (setting, entry) in settings() {
        let Kind::Choice(words) = setting.kind else {
            continue;
        };
        for (position, word) in (0..).zip(words) {
            let labels = [("setting", setting.name), ("choice", word)];
            page.sample("setting_choice", &labels, u8::from(position == entry.value));
        }
    }
    page.gauge("rules", "Rules in effect", &[], state.effective.rules.len());
    counter(
        page,
        "setting_updates",
        "Updates that changed a setting or rule",
        state.updates,
    );
}

pub fn render(state: &State, format: Format) -> String {
    let program = state.schema.program();
    let mut page = Page::new(format, "scx_classics_", &[("scheduler", &program)]);
    page.gauge(
        "build_info",
        "The version, as a label",
        &[("version", VERSION)],
        1,
    );
    page.gauge(
        "attached",
        "1 while the kernel uses this scheduler",
        &[],
        u8::from(state.attached),
    );
    counter(
        &mut page,
        "restarts",
        "Restarts after CPU hotplug or a failed hand-over",
        state.total.restarts,
    );
    health(&mut page, state);
    settings(&mut page, state);
    counters(&mut page, state);
    ledgers(&mut page, state);
    cgroups(&mut page, state);
    latency(&mut page, state);
    for (index, (kind, what)) in fields::HISTOGRAMS.iter().enumerate() {
        let name = format!("{kind}_seconds");
        page.family(
            &name,
            "histogram",
            &format!("Lengths of {what}, while histograms are on"),
        );
        for (class, histograms) in state.schema.policy.classes.iter().zip(&state.total.classes) {
            histogram(
                &mut page,
                &name,
                &[("class", class.name)],
                BOUND_STRIDE,
                &histograms[index],
            );
        }
    }
    page.finish()
}
