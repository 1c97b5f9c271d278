//! `scx_ab top`: who waits for a CPU and for how long, under whichever scheduler is running.

mod metrics;
mod screen;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use scx_classics_host::SchedExt;
use serde::Serialize;

use crate::cli;
use crate::histogram::Histogram;
use crate::names::Names;
use crate::probes::{Buckets, Cgroups, Group, Grouping, Groups, Usage};
use crate::status::Status;

const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";
const OTHERS: &str = "(others)";

#[derive(clap::Args)]
pub struct TopArgs {
    /// Group tasks by command name or by cgroup [default: comm; cgroup with --depth or --metrics-listen]
    #[arg(long)]
    by: Option<Grouping>,
    /// Count each cgroup towards its ancestor this many levels below the root
    #[arg(long, value_name = "N")]
    depth: Option<u8>,
    /// Keep the groups whose name or path contains this
    #[arg(long, value_name = "TEXT")]
    filter: Option<String>,
    /// What comes first
    #[arg(long, default_value = "harm")]
    sort: Order,
    /// The time that each display covers
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = interval)]
    interval: Duration,
    /// Stop after this many displays
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Show at most this many groups
    #[arg(long, value_name = "N", default_value_t = 20)]
    rows: usize,
    /// Print a line of JSON for each display, with every group and its histograms
    #[arg(long)]
    json: bool,
    /// Serve each group's histogram of waits to Prometheus, as in 127.0.0.1:9816
    #[arg(long, value_name = "ADDR", value_parser = scx_classics_host::metrics::address)]
    metrics_listen: Option<std::net::SocketAddr>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Order {
    /// The most waiting that someone is likely to notice: that of threads which often sleep
    Harm,
    /// The most waiting of any kind
    Wait,
    /// The longest 99th percentile
    P99,
    /// The most time held back by cpu.max
    Throttled,
}

/// For `top` and `why` alike.
pub fn interval(text: &str) -> Result<Duration> {
    let interval = cli::duration(text)?;
    ensure!(
        (0.1..=3600.0).contains(&interval.as_secs_f64()),
        "it must be 100ms to 1h"
    );
    Ok(interval)
}

impl TopArgs {
    fn grouping(&self) -> Grouping {
        let needs_cgroups = self.depth.is_some() || self.metrics_listen.is_some();
        let usual = if needs_cgroups {
            Grouping::Cgroup
        } else {
            Grouping::Comm
        };
        self.by.unwrap_or(usual)
    }
}

/// One line of `--json`.
#[derive(Serialize)]
struct Frame {
    scheduler: String,
    seconds: f64,
    lost_events: u64,
    groups: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    /// A command, or a cgroup's path.
    name: String,
    /// What people call it.
    label: String,
    harm_us: f64,
    throttled_us: f64,
    wait: Distribution,
    run: Distribution,
    #[serde(skip)]
    usage: Usage,
}

#[derive(Serialize)]
struct Distribution {
    count: u64,
    total_us: f64,
    p50_us: Option<f64>,
    p99_us: Option<f64>,
    histogram_us: Histogram,
}

impl Distribution {
    fn new(buckets: &Buckets, total_ns: u64) -> Self {
        let histogram = buckets.in_us();
        Self {
            count: buckets.count(),
            total_us: total_ns as f64 / 1e3,
            p50_us: histogram.quantile(0.5),
            p99_us: histogram.quantile(0.99),
            histogram_us: histogram,
        }
    }
}

/// The name and the label of the row that a group counts towards.
fn row_of(group: Group, args: &TopArgs, cgroups: &Cgroups, names: &mut Names) -> (String, String) {
    let name = match group {
        Group::Comm(comm) => comm.name(),
        Group::Others => OTHERS.into(),
        Group::Cgroup(id) => match cgroups.path(id) {
            None => format!("(cgroup {id})"),
            Some(path) => {
                let levels = args
                    .depth
                    .map_or(usize::MAX, |depth| usize::from(depth) + 1);
                let path = PathBuf::from_iter(path.iter().take(levels));
                return (path.to_string_lossy().into(), names.of(&path));
            }
        },
    };
    (name.clone(), name)
}

fn rows(usages: BTreeMap<(String, String), Usage>, args: &TopArgs, seconds: f64) -> Vec<Row> {
    let filter = args.filter.as_deref().unwrap_or_default();
    let wanted = usages
        .into_iter()
        .filter(|((name, label), _)| name.contains(filter) || label.contains(filter));
    let mut rows = Vec::from_iter(wanted.map(|((name, label), usage)| Row {
        name,
        label,
        harm_us: usage.harm_ns as f64 / 1e3,
        throttled_us: usage.throttled_ns as f64 / 1e3,
        wait: Distribution::new(&usage.waits, usage.wait_ns),
        run: Distribution::new(&usage.runs, usage.run_ns),
        usage,
    }));
    rows.sort_by_key(|Row { usage, wait, .. }| {
        Reverse(match args.sort {
            Order::Harm => usage.suffering(seconds),
            Order::Wait => (0, usage.wait_ns),
            Order::P99 => ((wait.p99_us.unwrap_or(0.0) * 1e3) as u64, usage.wait_ns),
            Order::Throttled => (usage.throttled_ns, usage.wait_ns),
        })
    });
    rows
}

pub fn top(args: &TopArgs) -> Result<()> {
    if args.depth.is_some() && args.grouping() == Grouping::Comm {
        return Err(Status::Usage.because("--depth counts cgroups; leave out --by comm"));
    }
    let exporter = args
        .metrics_listen
        .map(metrics::Exporter::start)
        .transpose()?;
    let mut groups = Groups::attach(args.grouping())?;
    let mut names = Names::default();
    let (mut since, mut lost) = (Instant::now(), groups.lost());
    let mut out = io::stdout();
    for _ in 0..args.count.unwrap_or(u64::MAX) {
        let counted = groups.count_until(since + args.interval)?;
        let began = std::mem::replace(&mut since, Instant::now());
        let seconds = (since - began).as_secs_f64();
        let mut usages = BTreeMap::<_, Usage>::new();
        for (group, usage) in counted {
            let row = row_of(group, args, &groups.cgroups, &mut names);
            usages.entry(row).or_default().add(&usage);
        }
        let lost_before = std::mem::replace(&mut lost, groups.lost());
        let frame = Frame {
            scheduler: SchedExt::read().ops.unwrap_or("kernel".into()),
            seconds,
            lost_events: lost - lost_before,
            groups: rows(usages, args, seconds),
        };
        exporter.iter().for_each(|exporter| exporter.add(&frame));
        if args.json {
            writeln!(out, "{}", serde_json::to_string(&frame)?)?;
        } else if out.is_terminal() {
            writeln!(out, "{CLEAR_SCREEN}{}", screen::render(&frame, args))?;
        } else if args.metrics_listen.is_none() {
            // An exporter's output is a service's log.
            writeln!(out, "{}", screen::render(&frame, args))?;
        }
    }
    Ok(())
}
