//! Metrics that mean the same under every scheduler. They explain a verdict; they never make one.
//!
//! The kernel's wait and sleep statistics, load averages and throttling counters are left out on
//! purpose: only the fair class feeds them, so a sched_ext arm would get a perfect score.

use std::time::Instant;

use anyhow::{Context, Error, Result, anyhow, ensure};
use procfs_core::{CpuPressure, ExplicitSystemInfo, FromRead, FromReadSI, KernelStats, VmStat};

use super::ipc;
use super::readings::Readings;
use crate::probes::{Buckets, Census, Counts, Latencies};
use crate::{host, sys};

pub const WAIT_MEAN: &str = "wait_mean_us";
/// The name of the histogram of waits.
pub const WAIT_HISTOGRAM: &str = "wait_us";

/// What reading a metric takes, beyond a few small files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effort {
    Files,
    /// A visit to every task or CPU.
    Sweep,
}

/// One neutral metric. Its name is used in results, reports and guards.
pub struct Neutral {
    pub name: &'static str,
    pub title: &'static str,
    pub effort: Effort,
    /// Whether it takes `--wait-percentiles`.
    pub probed: bool,
    compute: fn(&Window) -> Result<f64>,
}

impl Neutral {
    pub fn between(&self, start: &Snapshot, end: &Snapshot) -> Result<f64> {
        (self.compute)(&Window { start, end })
    }
}

const fn metric(
    name: &'static str,
    title: &'static str,
    effort: Effort,
    compute: fn(&Window) -> Result<f64>,
) -> Neutral {
    Neutral {
        name,
        title,
        effort,
        probed: false,
        compute,
    }
}

const fn probed(
    name: &'static str,
    title: &'static str,
    compute: fn(&Window) -> Result<f64>,
) -> Neutral {
    Neutral {
        probed: true,
        ..metric(name, title, Effort::Sweep, compute)
    }
}

pub const ALL: [Neutral; 11] = [
    metric(WAIT_MEAN, "mean run-queue wait (µs)", Effort::Files, |w| {
        w.ratio(|s| &s.wait_ns_and_slices).map(|ns| ns / 1e3)
    }),
    probed("wait_p50_us", "each period's p50 wait (µs)", |w| {
        w.wait_quantile(0.5)
    }),
    probed("wait_p99_us", "each period's p99 wait (µs)", |w| {
        w.wait_quantile(0.99)
    }),
    probed("wait_p999_us", "each period's p99.9 wait (µs)", |w| {
        w.wait_quantile(0.999)
    }),
    metric(
        "voluntary_switches_per_s",
        "voluntary switches/s",
        Effort::Sweep,
        |w| w.rate(|s| &s.tasks, |counts| counts.voluntary),
    ),
    metric(
        "involuntary_switches_per_s",
        "involuntary switches/s",
        Effort::Sweep,
        |w| w.rate(|s| &s.tasks, |counts| counts.involuntary),
    ),
    metric("migrations_per_s", "migrations/s", Effort::Sweep, |w| {
        w.rate(|s| &s.tasks, |counts| counts.migrations)
    }),
    metric("major_faults_per_s", "major faults/s", Effort::Files, |w| {
        w.rate(|s| &s.major_faults, |faults| *faults)
    }),
    metric(
        "utilisation_pct",
        "CPU utilisation (%)",
        Effort::Files,
        |w| {
            w.ratio(|s| &s.busy_and_all_ticks)
                .map(|share| share * 100.0)
        },
    ),
    metric("cpu_pressure_pct", "CPU pressure (%)", Effort::Files, |w| {
        w.rate(|s| &s.stalled_us, |us| *us)
            .map(|us_per_s| us_per_s / 1e4)
    }),
    metric(
        "instructions_per_cycle",
        "instructions per cycle",
        Effort::Sweep,
        |w| {
            let (start, end) = w.edges(|s| &s.hardware)?;
            end.ratio_since(start)
        },
    ),
];

pub fn find(name: &str) -> Option<&'static Neutral> {
    ALL.iter().find(|metric| metric.name == name)
}

/// The sources that must be opened before they can be read. One that this host lacks leaves its
/// metrics missing, with the reason.
pub struct Sensors {
    census: Result<Census>,
    hardware: Result<ipc::Counters>,
    latencies: Result<Latencies>,
}

/// Cumulative counters at one moment.
pub struct Snapshot {
    pub at: Instant,
    wait_ns_and_slices: Result<[u64; 2]>,
    busy_and_all_ticks: Result<[u64; 2]>,
    major_faults: Result<u64>,
    stalled_us: Result<u64>,
    tasks: Result<Counts>,
    hardware: Result<ipc::Counts>,
    waits: Result<Buckets>,
}

fn copy_of(error: &Error) -> Error {
    anyhow!("{error:#}")
}

impl Sensors {
    pub fn open(wait_percentiles: bool) -> Result<Self> {
        let latencies = wait_percentiles.then(Latencies::attach).transpose();
        let latencies = latencies.context("--wait-percentiles")?;
        sys::allow_more_files(2 * host::online_cpus().len() as u64);
        Ok(Self {
            latencies: latencies.context("it takes --wait-percentiles"),
            census: Census::attach(),
            hardware: ipc::Counters::instructions_and_cycles(),
        })
    }

    /// A CPU that goes offline loses its counters, and one that comes online has none.
    pub fn follow_hotplug(&mut self) {
        self.hardware = ipc::Counters::instructions_and_cycles();
    }

    pub fn snapshot(&self, effort: Effort) -> Snapshot {
        fn sweep<S, T>(due: bool, source: &Result<S>, read: fn(&S) -> Result<T>) -> Result<T> {
            ensure!(due, "it was not read");
            read(source.as_ref().map_err(copy_of)?)
        }
        let due = effort == Effort::Sweep;
        Snapshot {
            at: Instant::now(),
            wait_ns_and_slices: parse("/proc/schedstat", schedstat),
            busy_and_all_ticks: parse("/proc/stat", ticks),
            major_faults: parse("/proc/vmstat", major_faults),
            stalled_us: parse("/proc/pressure/cpu", |text| {
                Some(CpuPressure::from_read(text.as_bytes()).ok()?.some.total)
            }),
            tasks: sweep(due, &self.census, Census::take),
            hardware: sweep(due, &self.hardware, ipc::Counters::read),
            waits: sweep(due, &self.latencies, Latencies::ungrouped),
        }
    }

    /// Every metric that the plan asks for.
    pub fn readings(&self, start: &Snapshot, end: &Snapshot) -> Readings {
        let mut readings = Readings::default();
        for metric in ALL
            .iter()
            .filter(|metric| !metric.probed || self.latencies.is_ok())
        {
            readings.add(metric.name, metric.between(start, end));
        }
        if let Ok(waits) = (Window { start, end }).waits() {
            readings
                .histograms
                .insert(WAIT_HISTOGRAM.into(), waits.in_us());
        }
        readings
    }
}

struct Window<'a> {
    start: &'a Snapshot,
    end: &'a Snapshot,
}

impl Window<'_> {
    fn edges<T>(&self, field: fn(&Snapshot) -> &Result<T>) -> Result<(&T, &T)> {
        let edge = |snapshot| field(snapshot).as_ref().map_err(copy_of);
        Ok((edge(self.start)?, edge(self.end)?))
    }

    fn rate<T>(&self, field: fn(&Snapshot) -> &Result<T>, counter: fn(&T) -> u64) -> Result<f64> {
        let (start, end) = self.edges(field)?;
        Ok(growth(counter(start), counter(end))? / (self.end.at - self.start.at).as_secs_f64())
    }

    fn ratio(&self, field: fn(&Snapshot) -> &Result<[u64; 2]>) -> Result<f64> {
        let (start, end) = self.edges(field)?;
        Ok(growth(start[0], end[0])? / growth(start[1], end[1])?)
    }

    fn waits(&self) -> Result<Buckets> {
        self.edges(|s| &s.waits)
            .map(|(start, end)| end.since(start))
    }

    fn wait_quantile(&self, q: f64) -> Result<f64> {
        self.waits()?.in_us().quantile(q).context("no task waited")
    }
}

fn growth(start: u64, end: u64) -> Result<f64> {
    Ok(end
        .checked_sub(start)
        .context("its counter went backwards")? as f64)
}

fn parse<T>(file: &str, parser: fn(&str) -> Option<T>) -> Result<T> {
    parser(&host::read(file)?).with_context(|| format!("{file} has an unknown layout"))
}

fn major_faults(text: &str) -> Option<u64> {
    let counters = VmStat::from_read(text.as_bytes()).ok()?.0;
    (*counters.get("pgmajfault")?).try_into().ok()
}

/// The last two fields of the CPU lines, which the core keeps whatever the sysctl says.
fn schedstat(text: &str) -> Option<[u64; 2]> {
    let mut cpus = text.lines().filter(|line| line.starts_with("cpu"));
    cpus.try_fold([0u64; 2], |[wait_ns, slices], line| {
        let field = |n| line.split_whitespace().nth(n)?.parse().ok();
        Some([
            wait_ns.wrapping_add(field(8)?),
            slices.wrapping_add(field(9)?),
        ])
    })
}

/// Time stolen by a hypervisor is neither busy nor idle.
fn ticks(text: &str) -> Option<[u64; 2]> {
    // Only ratios of ticks are taken, so their length does not matter.
    let units = ExplicitSystemInfo {
        boot_time_secs: 0,
        ticks_per_second: 100,
        page_size: 0,
        is_little_endian: true,
    };
    let stats = KernelStats::from_read(text.as_bytes(), &units);
    let all = stats.ok()?.total;
    let busy = all.user + all.nice + all.system + all.irq? + all.softirq?;
    Some([busy, busy + all.idle + all.iowait?])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_right_fields_of_proc() {
        let text = "version 17\ntimestamp 4295\ncpu0 1 0 2 3 4 5 900 70 7\n\
                    domain0 MC 3 1 1 1 1 1 1 1 1 1\ncpu1 1 0 2 3 4 5 900 30 3\n";
        assert_eq!(schedstat(text), Some([100, 10]));
        assert_eq!(schedstat("cpu0 1 2 3"), None);
        assert_eq!(
            ticks("cpu  10 1 5 80 2 1 1 50 4 0\nctxt 1\nbtime 1\nprocesses 1"),
            Some([18, 100])
        );
    }
}
