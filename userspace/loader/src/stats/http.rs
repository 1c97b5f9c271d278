//! `--metrics-listen`: gathers what a scrape exports.

use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use scx_classics_host::Attached;
use scx_classics_host::metrics::{self, Format};

use super::Collector;
use super::openmetrics::{self, State};
use crate::sys::lock;
use crate::tuner::Tuner;

/// Starts answering on `listener`.
pub fn start(
    listener: TcpListener,
    collector: Arc<Collector>,
    tuner: Arc<Mutex<Tuner>>,
) -> Result<()> {
    metrics::serve(listener, move |format| page(&collector, &tuner, format))
}

fn page(collector: &Collector, tuner: &Mutex<Tuner>, format: Format) -> Result<String> {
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
        attached: Attached::now().is_some_and(|attached| attached.is(&schema.program())),
    };
    Ok(openmetrics::render(&state, format))
}
