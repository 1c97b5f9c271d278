//! `--metrics-listen`: gathers what a scrape exports.

use std::net::TcpListener;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::Result;
use scx_classics_host::Attached;
use scx_classics_host::metrics::{self, Format};

use super::Collector;
use super::openmetrics::{self, State};
use crate::sys::lock;
use crate::tuner::Tuner;
use crate::{census, ejections, stored};

/// Starts answering on `listener`.
pub fn start(
    listener: TcpListener,
    collector: Arc<Collector>,
    tuner: Arc<Mutex<Tuner>>,
) -> Result<()> {
    let census = Mutex::default();
    metrics::serve(listener, move |format| {
        page(&collector, &tuner, &census, format)
    })
}

/// The matches of each rule, the update that they are from, and until when they will do.
type Census = Option<(Vec<(String, usize)>, u64, Instant)>;

/// A host with many tasks takes long to count; spend at most a fiftieth of the time on it.
fn rule_matches(tuner: &Mutex<Tuner>, updates: u64, census: &mut Census) -> Vec<(String, usize)> {
    let started = Instant::now();
    census.take_if(|(_, seen, until)| *seen != updates || *until < started);
    let counted = census.get_or_insert_with(|| {
        let rules = census::report(tuner).rules.into_iter();
        let counts = rules.map(|rule| (rule.matcher, rule.matches.unwrap_or(0)));
        (counts.collect(), updates, started + 50 * started.elapsed())
    });
    counted.0.clone()
}

fn page(
    collector: &Collector,
    tuner: &Mutex<Tuner>,
    census: &Mutex<Census>,
    format: Format,
) -> Result<String> {
    let (schema, effective, updates) = {
        let tuner = lock(tuner);
        (
            tuner.schema().clone(),
            tuner.effective().clone(),
            tuner.updates,
        )
    };
    let state = State {
        schema: &schema,
        total: collector.total()?,
        effective,
        updates,
        ejections: ejections::count(Path::new(ejections::DIRECTORY), &schema.program()),
        drift: stored::drift(tuner).ok().map(|drift| drift.lasting),
        rule_matches: rule_matches(tuner, updates, &mut lock(census)),
        pods: scx_classics_host::pods::Names::read(),
        attached: Attached::now().is_some_and(|attached| attached.is(&schema.program())),
    };
    Ok(openmetrics::render(&state, format))
}
