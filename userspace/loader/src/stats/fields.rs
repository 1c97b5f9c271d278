//! The statistics as JSON, with the description of it that scx_stats clients ask for.

use scx_classics_declare::Policy;
use serde_json::{Map, Value, json};

use super::Snapshot;
use super::ledgers::{TABLES, Table};
use crate::histogram::Histogram;
use crate::latency::{self, Wakeups};
use crate::output;

/// The two histograms of a class, in the order of `Snapshot::classes`.
pub const HISTOGRAMS: [(&str, &str); 2] = [("wait", "waits for a CPU"), ("run", "runs on a CPU")];

/// A figure of a histogram: the end of its name, its type, what it is, and how it is found.
type Figure = (
    &'static str,
    &'static str,
    &'static str,
    fn(&Histogram) -> Value,
);

const FIGURES: [Figure; 6] = [
    ("count", "u64", "Number of", |h| h.count().into()),
    ("sum_ns", "u64", "Total length of", |h| h.sum_ns.into()),
    ("p50_us", "float", "Median of", |h| quantile_us(h, 0.5)),
    ("p90_us", "float", "90th percentile of", |h| {
        quantile_us(h, 0.9)
    }),
    ("p99_us", "float", "99th percentile of", |h| {
        quantile_us(h, 0.99)
    }),
    ("p999_us", "float", "99.9th percentile of", |h| {
        quantile_us(h, 0.999)
    }),
];

fn quantile_us(histogram: &Histogram, fraction: f64) -> Value {
    (histogram.quantile_ns(fraction).round() / 1000.0).into()
}

fn add_waits(fields: &mut Value, waits: &Histogram) {
    for (ending, _, _, figure) in FIGURES {
        fields[format!("wait_{ending}")] = figure(waits);
    }
}

/// The figures of a rule with a latency target.
pub fn wakeups(wakeups: &Wakeups) -> Value {
    let mut fields = wakeups.figures();
    add_waits(&mut fields, &wakeups.waits);
    fields
}

/// The answer to a `stats` request.
pub fn values(policy: &Policy, snapshot: &Snapshot) -> Value {
    let mut top = json!({
        "scheduler": format!("scx_{}", policy.name),
        "elapsed_s": snapshot.elapsed.as_secs_f64(),
        "restarts": snapshot.restarts,
    });
    for (counter, &value) in policy.all_counters().iter().zip(&snapshot.counters) {
        top[counter.name] = value.into();
    }
    for (class, histograms) in policy.classes.iter().zip(&snapshot.classes) {
        for ((kind, _), histogram) in HISTOGRAMS.iter().zip(histograms) {
            for (ending, _, _, figure) in FIGURES {
                top["classes"][class.name][format!("{kind}_{ending}")] = figure(histogram);
            }
        }
    }
    for (name, cgroup) in &snapshot.cgroups {
        let fields = &mut top["cgroups"][name];
        for (figure, &value) in policy.cgroup_figures.iter().zip(&cgroup.figures) {
            fields[figure.name] = value.into();
        }
        add_waits(fields, &cgroup.waits);
    }
    top["latency"] = json!({});
    for (rule, counted) in &snapshot.wakeups {
        top["latency"][rule] = wakeups(counted);
    }
    for (table, rows) in TABLES.iter().zip(&snapshot.ledgers) {
        top[table.key] = json!({});
        for (cgroup, figures) in rows {
            for ((name, _), &value) in table.figures.iter().zip(figures) {
                top[table.key][cgroup][name] = value.into();
            }
        }
    }
    top
}

/// A field's name, type and description.
type Field = (String, &'static str, String);

fn top_fields(policy: &Policy) -> Vec<Field> {
    let fixed = [
        ("scheduler", "string", "The program's name"),
        ("elapsed_s", "float", "Seconds that these figures cover"),
        ("restarts", "u64", "Restarts after CPU hotplug"),
    ];
    let counters = policy.all_counters().into_iter();
    let all = fixed
        .into_iter()
        .chain(counters.map(|c| (c.name, "u64", c.help)));
    all.map(|(name, kind, help)| (name.into(), kind, help.into()))
        .collect()
}

fn class_fields() -> Vec<Field> {
    let of = |(kind, what): (&'static str, &'static str)| {
        FIGURES.map(|(ending, datum, help, _)| {
            (format!("{kind}_{ending}"), datum, format!("{help} {what}"))
        })
    };
    HISTOGRAMS.into_iter().flat_map(of).collect()
}

fn cgroup_fields(policy: &Policy) -> Vec<Field> {
    let declared = policy.cgroup_figures.iter();
    let declared = declared.map(|figure| (figure.name.into(), "float", figure.help.into()));
    let waits = class_fields().into_iter().take(FIGURES.len());
    declared.chain(waits).collect()
}

fn latency_fields() -> Vec<Field> {
    let own = latency::FIGURES.map(|(name, datum, help)| (name.into(), datum, help.into()));
    let waits = class_fields().into_iter().take(FIGURES.len());
    own.into_iter().chain(waits).collect()
}

fn table_fields(table: &Table) -> Vec<Field> {
    Vec::from(
        table
            .figures
            .map(|(name, help)| (name.into(), "float", help.into())),
    )
}

/// The answer to a `stats_meta` request.
pub fn meta(policy: &Policy) -> Value {
    let describe = |fields: Vec<Field>| -> Map<String, Value> {
        let entry = |(name, datum, desc): Field| (name, json!({ "datum": datum, "desc": desc }));
        fields.into_iter().map(entry).collect()
    };
    let mut top = describe(top_fields(policy));
    let classes = json!({
        "dict": { "key": "string", "datum": { "struct": "ClassStats" } },
        "desc": "Histograms by class of task; empty unless --histograms is on",
    });
    top.insert("classes".into(), classes);
    let latency = json!({
        "dict": { "key": "string", "datum": { "struct": "LatencyStats" } },
        "desc": "Wake-ups by rule with a latency target",
    });
    top.insert("latency".into(), latency);
    for table in &TABLES {
        let datum = json!({ "key": "string", "datum": { "struct": table.structure } });
        let desc = format!("Figures for {}", table.subject);
        top.insert(table.key.into(), json!({ "dict": datum, "desc": desc }));
    }
    if !policy.cgroup_figures.is_empty() {
        let datum = json!({ "key": "string", "datum": { "struct": "CgroupStats" } });
        top.insert(
            "cgroups".into(),
            json!({ "dict": datum, "desc": "Statistics by cgroup" }),
        );
    }
    let mut meta = json!({
        "Stats": {
            "name": "Stats",
            "top": "true",
            "user": { "_om_prefix": "scx_" },
            "fields": top,
        },
        "ClassStats": {
            "name": "ClassStats",
            "user": { "_om_prefix": "scx_class_", "_om_label": "class" },
            "fields": describe(class_fields()),
        },
        "LatencyStats": {
            "name": "LatencyStats",
            "user": { "_om_prefix": "scx_latency_", "_om_label": "rule" },
            "fields": describe(latency_fields()),
        },
    });
    for table in &TABLES {
        meta[table.structure] = json!({
            "name": table.structure,
            "user": { "_om_prefix": format!("scx_{}_", table.prefix), "_om_label": "cgroup" },
            "fields": describe(table_fields(table)),
        });
    }
    if !policy.cgroup_figures.is_empty() {
        meta["CgroupStats"] = json!({
            "name": "CgroupStats",
            "user": { "_om_prefix": "scx_cgroup_", "_om_label": "cgroup" },
            "fields": describe(cgroup_fields(policy)),
        });
    }
    meta
}

/// The text of `--help-stats`.
pub fn help(policy: &Policy) -> String {
    let table = |fields: Vec<Field>| {
        let row = |(name, datum, help): Field| vec![format!("  {name}"), datum.into(), help];
        output::table(&fields.into_iter().map(row).collect::<Vec<_>>(), 0..0)
    };
    let classes = policy.classes.iter();
    let classes: Vec<_> = classes
        .map(|c| vec![format!("  {}", c.name), c.help.into()])
        .collect();
    let mut text = format!(
        "Statistics:\n{}\nClasses of task:\n{}\nFor each class, while --histograms is on:\n{}",
        table(top_fields(policy)),
        output::table(&classes, 0..0),
        table(class_fields())
    );
    text += &format!(
        "\nFor each rule with a latency target:\n{}",
        table(latency_fields())
    );
    for ledger in &TABLES {
        text += &format!("\nFor {}:\n{}", ledger.subject, table(table_fields(ledger)));
    }
    if !policy.cgroup_figures.is_empty() {
        text += &format!("\nFor each cgroup:\n{}", table(cgroup_fields(policy)));
    }
    text
}
