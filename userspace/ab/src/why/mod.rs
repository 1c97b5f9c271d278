//! `scx_ab why`: what a service's slowest waits for a CPU are spent on.
//!
//! `subject` says whose waits those are and `watch` has the probes record them. `finding` makes
//! shares of the record, `advice` a command to try, and `text`, `page` and `trace` show it all.

mod advice;
mod episode;
mod finding;
mod page;
mod subject;
mod text;
mod trace;
mod watch;

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use scx_classics_host::SchedExt;
use serde::Serialize;

use crate::names::Names;
use crate::{sys, top};
use advice::Advisor;
use finding::Finding;
use subject::SubjectArgs;

#[derive(clap::Args)]
pub struct WhyArgs {
    #[command(flatten)]
    subject: SubjectArgs,
    /// How long to watch; Ctrl-C ends it sooner
    #[arg(long = "for", value_name = "TIME", default_value = "10s", value_parser = top::interval)]
    time: Duration,
    /// Explain the waits above this quantile; 0 takes them all
    #[arg(long, value_name = "Q", default_value_t = 0.99, value_parser = quantile)]
    quantile: f64,
    /// Print JSON in place of text
    #[arg(long)]
    json: bool,
    /// Print only the wait at that quantile, in microseconds, as a metric for `scx_ab run`
    #[arg(long, conflicts_with = "json", requires = "subject")]
    number: bool,
    /// Also write a self-contained page with timelines of the longest waits
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also write those timelines as a trace that Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

fn quantile(text: &str) -> Result<f64> {
    let quantile = text.parse().ok().filter(|q| (0.0..=0.999_999).contains(q));
    quantile.context("write a fraction from 0 to 0.999999, as in 0.99 for the 99th percentile")
}

/// All of `--json`. The fields of the first finding are its own.
#[derive(Serialize)]
struct Report {
    format: u32,
    scheduler: String,
    seconds: f64,
    quantile: f64,
    lost_events: u64,
    #[serde(flatten)]
    first: Finding,
    others: Vec<Finding>,
}

impl Report {
    fn findings(&self) -> impl Iterator<Item = &Finding> {
        std::iter::once(&self.first).chain(&self.others)
    }
}

pub fn why(args: &WhyArgs) -> Result<()> {
    let named = args.subject.resolve()?;
    // A wrong path must not come to light after an hour.
    for path in args.html.iter().chain(&args.trace) {
        let existed = path.exists();
        let opened = OpenOptions::new().append(true).create(true).open(path);
        opened.with_context(|| format!("cannot write {}", path.display()))?;
        if !existed {
            std::fs::remove_file(path)?;
        }
    }
    sys::catch_signals()?;
    let mut names = Names::default();
    let (choice, time) = match named {
        Some(choice) => (choice, args.time),
        None => subject::survey(args.time, &mut names)?,
    };
    let record = watch::watch(choice.members, time, args)?;

    let advisor = Advisor::for_this_host(args);
    let mut findings = choice.subjects.iter().enumerate().map(|(index, subject)| {
        let mut finding = Finding::new(subject, index, &record, args.quantile, &mut names);
        finding.advice = advisor.advise(&finding, subject);
        finding
    });
    let report = Report {
        format: 1,
        scheduler: SchedExt::read().ops.unwrap_or("kernel".into()),
        seconds: record.seconds,
        quantile: args.quantile,
        lost_events: record.lost_events,
        first: findings.next().context("there is no subject")?,
        others: findings.collect(),
    };

    let text = if args.number {
        ensure!(
            report.first.waits > 0,
            "{} never waited",
            report.first.subject
        );
        format!("{:.3}\n", report.first.quantile_us.unwrap_or_default())
    } else if args.json {
        serde_json::to_string_pretty(&report)? + "\n"
    } else {
        text::text(&report)
    };
    // Neither a closed pipe nor a full disk may cost the other results.
    let printed = io::stdout().write_all(text.as_bytes());
    if let Some(path) = &args.html {
        crate::write_page(path, &page::page(&report))?;
    }
    if let Some(path) = &args.trace {
        crate::write_page(path, &trace::trace(&report))?;
    }
    Ok(printed?)
}
