//! The tables that the text and the page share.

use std::collections::BTreeSet;

use super::words;
use crate::analysis::{Comparison, Estimate, InEffect, Report, Secondary};
use crate::metrics::cgroup;
use crate::results::Method;

/// The first row is the heading and the first column names the rows. The rest are figures.
pub struct Table {
    pub title: String,
    pub rows: Vec<Vec<String>>,
    pub footnotes: Vec<String>,
}

impl Table {
    /// `None` if it would have a heading alone.
    fn new(title: &str, rows: Vec<Vec<String>>, footnotes: Vec<String>) -> Option<Self> {
        (rows.len() > 1).then(|| Self {
            title: title.into(),
            rows,
            footnotes,
        })
    }
}

fn or_dash(cell: Option<String>) -> String {
    cell.unwrap_or("-".into())
}

fn heading(first: &str, comparison: &Comparison) -> Vec<String> {
    let letter = &comparison.letter.to_string();
    Vec::from([first, "A", letter, "change", "interval"].map(String::from))
}

fn row(name: String, estimate: &Estimate) -> Vec<String> {
    let level = |typical: Option<f64>, mean| or_dash(typical.or(mean).map(words::number));
    vec![
        name,
        level(estimate.baseline_typical, estimate.baseline_mean),
        level(estimate.arm_typical, estimate.arm_mean),
        or_dash(estimate.effect_pct.map(words::percent)),
        or_dash(estimate.interval().map(words::range)),
    ]
}

pub fn starred(secondary: &Secondary) -> String {
    secondary.title.to_owned() + if secondary.differs { " *" } else { "" }
}

pub fn metrics(comparison: &Comparison) -> Option<Table> {
    let mut rows = vec![
        heading("metric", comparison),
        row("primary".into(), &comparison.estimate),
    ];
    let mut footnotes = vec![
        "Levels are typical periods: geometric means, unless a reading was zero or less.".into(),
    ];
    for further in &comparison.further {
        let unit = if cgroup::describe(&further.metric).is_some() {
            " (%)"
        } else {
            ""
        };
        rows.push(row(format!("{}{unit}", further.title), &further.estimate));
        let flaws = further
            .doubts
            .iter()
            .filter(|doubt| !doubt.yields_to_more_blocks());
        footnotes.extend(flaws.map(|doubt| format!("{}: {}", further.title, doubt.detail)));
    }
    if comparison
        .secondary
        .iter()
        .any(|secondary| secondary.differs)
    {
        footnotes.push(
            "* Differs even after Holm's correction for the number of metrics and arms.".into(),
        );
    }
    for secondary in &comparison.secondary {
        match &secondary.missing {
            Some(why) => footnotes.push(format!("No {}: {why}.", secondary.title)),
            None => rows.push(row(starred(secondary), &secondary.estimate)),
        }
    }
    let title = format!("{} against A, by metric", comparison.letter);
    Table::new(&title, rows, footnotes).filter(|_| comparison.estimate.blocks > 0)
}

pub fn hosts(report: &Report, comparison: &Comparison) -> Option<Table> {
    let mut rows = vec![heading("host", comparison)];
    rows[0].extend(["blocks", "kernel", "CPUs"].map(String::from));
    for (host, result) in report.hosts.iter().zip(&comparison.by_host) {
        let mut cells = row(host.name.clone(), &result.estimate);
        cells.extend([
            result.estimate.blocks.to_string(),
            host.kernel.clone(),
            host.topology.cpus.to_string(),
        ]);
        rows.push(cells);
    }
    let title = format!("{} against A, by host", comparison.letter);
    Table::new(&title, rows, Vec::new())
}

pub fn switching(report: &Report) -> Option<Table> {
    let heading = [
        "arm",
        "by",
        "times",
        "in",
        "out",
        "longest",
        "wait, settling",
        "wait, settled",
    ];
    let mut rows = vec![heading.map(String::from).into()];
    for arm in &report.switching {
        let method = match arm.method {
            Method::None => "-",
            Method::Reload => "reload",
            Method::Lease => "live set",
        };
        let took =
            |ms| or_dash((arm.method != Method::None).then(|| words::microseconds(ms * 1e3)));
        rows.push(vec![
            arm.letter.to_string(),
            method.into(),
            arm.switches.to_string(),
            took(arm.mean_in_ms),
            took(arm.mean_out_ms),
            took(arm.max_ms),
            or_dash(arm.settling_wait_us.map(words::microseconds)),
            or_dash(arm.settled_wait_us.map(words::microseconds)),
        ]);
    }
    let footnotes = vec![
        "Waits are run-queue means: during the switch and wash-out, and while measuring.".into(),
    ];
    Table::new("What switching cost", rows, footnotes)
}

/// Every arm's scheduler, settings and assignments, side by side.
pub fn in_effect(report: &Report) -> Option<Table> {
    let arms = &report.in_effect;
    let row = |name: &str, cell: &dyn Fn(&InEffect) -> Option<String>| {
        let cells = arms.iter().map(|arm| or_dash(cell(arm)));
        [name.to_owned()].into_iter().chain(cells).collect()
    };
    let mut rows = vec![
        row("arm", &|arm| Some(arm.letter.to_string())),
        row("scheduler", &|arm| {
            Some(arm.ops.clone().unwrap_or("the kernel's".into()))
        }),
    ];
    let settings = arms
        .iter()
        .flat_map(|arm| &arm.settings)
        .flat_map(|s| s.keys());
    for name in settings.collect::<BTreeSet<_>>() {
        rows.push(row(name, &|arm| {
            Some(arm.settings.as_ref()?.get(name)?.to_string())
        }));
    }
    for path in arms
        .iter()
        .flat_map(|arm| arm.assigned.keys())
        .collect::<BTreeSet<_>>()
    {
        rows.push(row(path, &|arm| arm.assigned.get(path).cloned()));
    }
    let names = arms
        .iter()
        .map(|arm| format!("{}: {}", arm.letter, arm.arm));
    Table::new("What was in effect", rows, names.collect()).filter(|_| !arms.is_empty())
}

/// The lists that follow the tables, each under its title.
pub fn lists(report: &Report) -> impl Iterator<Item = (&'static str, &[String])> {
    let lists = [
        ("The host is not as it was", &report.unrestored[..]),
        ("Take care", &report.notes[..]),
        (
            "What else differed between the arms",
            &report.differences[..],
        ),
    ];
    lists.into_iter().filter(|(_, items)| !items.is_empty())
}
