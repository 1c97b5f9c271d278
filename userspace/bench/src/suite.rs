//! The suite of other people's programs, and how it compares schedulers.

use crate::results::Results;

/// The column that the others are compared with.
pub const KERNEL: &str = "kernel";

/// A server's p99 at half of the rate at which the run first saturated it.
pub const HALF_LOAD_P99: &str = "p99 at half load, us";
pub(crate) const P99: &str = "p99, us";
pub(crate) const TIME: &str = "time, ms";
pub(crate) const BUILD_TIME: &str = "the build at half load, ms";
pub(crate) const READS: &str = "reads/s";
pub(crate) const REQUESTS: &str = "requests/s";
pub(crate) const TRANSACTIONS: &str = "transactions/s";

/// Each experiment of the suite, and the figure that is its speed.
///
/// A server beside a build gains whatever is taken from the build. So there the speed is the
/// build's, while the server does the same work under every scheduler.
pub const PROGRAMS: [(&str, &str); 8] = [
    ("hackbench", TIME),
    ("hackbench-threads", TIME),
    ("pgbench", READS),
    ("pgbench-write", TRANSACTIONS),
    ("redis", REQUESTS),
    ("nginx", REQUESTS),
    ("make", TIME),
    ("redis-make", BUILD_TIME),
];

/// For each program that has `figure` under the kernel's scheduler, the ratio of the medians.
/// It is NaN where `scheduler` lacks the figure.
fn ratios(
    results: &Results,
    scheduler: &str,
    figures: [(&'static str, &'static str); PROGRAMS.len()],
) -> impl Iterator<Item = (&'static str, &'static str, f64)> {
    figures.into_iter().filter_map(move |(program, figure)| {
        let median = |line| Some(results.summary(line, program, figure)?[1]);
        Some((
            program,
            figure,
            median(scheduler).unwrap_or(f64::NAN) / median(KERNEL)?,
        ))
    })
}

/// How many times faster each program is under `scheduler` than under the kernel's.
pub fn speeds(results: &Results, scheduler: &str) -> Vec<(&'static str, f64)> {
    let speed = |(program, figure, ratio): (_, &str, f64)| {
        (
            program,
            if figure.ends_with("/s") {
                ratio
            } else {
                ratio.recip()
            },
        )
    };
    ratios(results, scheduler, PROGRAMS).map(speed).collect()
}

/// Each server's p99 at half load, as a multiple of that under the kernel's scheduler.
pub fn tails(results: &Results, scheduler: &str) -> Vec<(&'static str, f64)> {
    let figures = PROGRAMS.map(|(program, _)| (program, HALF_LOAD_P99));
    ratios(results, scheduler, figures)
        .map(|(program, _, ratio)| (program, ratio))
        .collect()
}

/// NaN if there are none, or if one is: a mean of fewer programs would not compare.
pub fn geometric_mean(ratios: &[(&str, f64)]) -> f64 {
    let logarithms = ratios.iter().map(|(_, ratio)| ratio.ln());
    (logarithms.sum::<f64>() / ratios.len() as f64).exp()
}
