//! `top --metrics-listen`: each service's waits since it was first seen.
//!
//! No series names the scheduler but the one that says which it is, so the others run on through a
//! change of scheduler. They are keyed by what people call a service, which outlives its cgroup.

use std::collections::BTreeMap;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use scx_classics_host::metrics::{self, Format, Page};

use super::{Frame, OTHERS};
use crate::names::one_line;
use crate::probes::{Buckets, Usage};

const MAX_SERVICES: usize = 4096;
const FORGET_AFTER: Duration = Duration::from_secs(3600);
/// The bounds double from 4.096 µs to 4.3 s, and each is a bound of the probes' own buckets.
const BOUND_SHIFTS: std::ops::RangeInclusive<u32> = 12..=32;

#[derive(Default)]
struct Totals {
    scheduler: Option<String>,
    lost_events: u64,
    /// Each with when it last ran or waited.
    services: BTreeMap<String, (Usage, Instant)>,
}

#[derive(Clone, Default)]
pub struct Exporter(Arc<Mutex<Totals>>);

impl Exporter {
    pub fn start(address: SocketAddr) -> Result<Self> {
        let listener =
            TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
        let exporter = Self::default();
        let shared = exporter.clone();
        metrics::serve(listener, move |format| Ok(shared.totals().page(format)))?;
        Ok(exporter)
    }

    fn totals(&self) -> MutexGuard<'_, Totals> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, frame: &Frame) {
        self.totals().add(frame, Instant::now());
    }
}

impl Totals {
    fn add(&mut self, frame: &Frame, now: Instant) {
        self.scheduler = Some(frame.scheduler.clone());
        self.lost_events += frame.lost_events;
        let services = &mut self.services;
        services.retain(|_, (_, seen)| now - *seen < FORGET_AFTER);
        for row in &frame.groups {
            let label = one_line(&row.label);
            let fits = services.len() < MAX_SERVICES || services.contains_key(&label);
            let entry = services.entry(if fits { label } else { OTHERS.into() });
            let (usage, seen) = entry.or_insert((Usage::default(), now));
            usage.add(&row.usage);
            *seen = now;
        }
    }

    fn page(&self, format: Format) -> String {
        let seconds = |ns: u64| ns as f64 / 1e9;
        let mut page = Page::new(format, "scx_ab_", &[]);
        if let Some(name) = &self.scheduler {
            let help = "The scheduler that runs: kernel, or its name in sched_ext";
            page.gauge("scheduler", help, &[("scheduler", name)], 1);
        }
        page.family(
            "lost_events",
            "counter",
            "Waits and runs that went uncounted",
        );
        page.sample("lost_events_total", &[], self.lost_events);

        page.family("wait_seconds", "histogram", "Waits for a CPU");
        for (name, (usage, _)) in &self.services {
            let service = ("service", name.as_str());
            let (mut counts, mut below) = (usage.waits.counts().peekable(), 0);
            for bound in BOUND_SHIFTS.map(|shift| 1 << shift) {
                let is_below = |&(bucket, _): &(u16, u64)| Buckets::lower_bound_ns(bucket) < bound;
                while let Some((_, count)) = counts.next_if(is_below) {
                    below += count;
                }
                let le = seconds(bound).to_string();
                page.sample("wait_seconds_bucket", &[service, ("le", &le)], below);
            }
            let count = usage.waits.count();
            page.sample("wait_seconds_bucket", &[service, ("le", "+Inf")], count);
            page.sample("wait_seconds_count", &[service], count);
            page.sample("wait_seconds_sum", &[service], seconds(usage.wait_ns));
        }

        let mut counter = |name: &str, help, ns: fn(&Usage) -> u64| {
            page.family(name, "counter", help);
            for (service, (usage, _)) in &self.services {
                let total = format!("{name}_total");
                page.sample(&total, &[("service", service)], seconds(ns(usage)));
            }
        };
        counter("run_seconds", "Time on a CPU", |usage| usage.run_ns);
        counter(
            "harm_seconds",
            "Waiting of threads that often sleep",
            |usage| usage.harm_ns,
        );
        counter(
            "throttled_seconds",
            "Waiting that cpu.max caused",
            |usage| usage.throttled_ns,
        );
        page.finish()
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::cli::Cli;

    fn frame(labels: impl IntoIterator<Item = String>) -> Frame {
        let Cli::Top(args) = Cli::parse_from(["scx_ab", "top"]) else {
            unreachable!()
        };
        // The buckets on either side of 4.096 µs, and the last.
        let usage = Usage {
            waits: Buckets::from_iter([(47, 3), (48, 2), (431, 1)]),
            ..Usage::default()
        };
        let usages = (0..).zip(labels);
        let usages = usages.map(|(n, label)| ((format!("/{n}"), label), usage.clone()));
        Frame {
            scheduler: "kernel".into(),
            seconds: 1.0,
            lost_events: 0,
            groups: crate::top::rows(usages.collect(), &args, 1.0),
        }
    }

    #[test]
    fn cgroups_of_one_name_share_a_series() {
        let mut totals = Totals::default();
        totals.add(&frame(["a\"\n".into(), "a\"\n".into()]), Instant::now());
        let page = totals.page(Format::Prometheus);
        for (le, count) in [
            ("0.000004096", 6),
            ("0.000008192", 10),
            ("4.294967296", 10),
            ("+Inf", 12),
        ] {
            let line = format!("_bucket{{service=\"a\\\"�\",le=\"{le}\"}} {count}\n");
            assert!(page.contains(&line), "{line}{page}");
        }
    }

    #[test]
    fn series_are_bounded_and_expire() {
        let (mut totals, now) = (Totals::default(), Instant::now());
        totals.add(&frame((0..MAX_SERVICES + 9).map(|n| n.to_string())), now);
        assert_eq!(totals.services[OTHERS].0.waits.count(), 9 * 6);
        totals.add(&frame(["new".into()]), now + FORGET_AFTER);
        assert_eq!(Vec::from_iter(totals.services.keys()), ["new"]);
    }
}
