//! What each group's results are held to. docs/benchmarks.md has the same as a table.

use scx_bench::results::Results;
use scx_bench::suite::{self, KERNEL};
use scx_tests::Figure;
use scx_tests::prelude::*;

use super::{PEERS, ours};

/// `scripts/bench` can leave out schedulers and experiments, and their limits go with them.
fn ran(results: &Results, scheduler: &str) -> bool {
    results
        .series
        .iter()
        .any(|series| series.scheduler == scheduler)
}

/// One row of a table. A figure that is missing is NaN, and so meets no limit.
struct Row<'a> {
    g: &'a Guest<'a>,
    results: &'a Results,
    experiment: &'a str,
    figure: &'a str,
}

impl<'a> Row<'a> {
    fn new(g: &'a Guest, results: &'a Results, experiment: &'a str, figure: &'a str) -> Self {
        Self {
            g,
            results,
            experiment,
            figure,
        }
    }

    fn least<S: AsRef<str>>(&self, schedulers: &[S]) -> f64 {
        let summary = |one: &S| {
            self.results
                .summary(one.as_ref(), self.experiment, self.figure)
        };
        let medians = schedulers
            .iter()
            .filter_map(summary)
            .map(|[_, median, _]| median);
        medians.fold(f64::NAN, f64::min)
    }

    /// The least among `rivals`, or 1 without any. `None` if the run has nothing to compare.
    fn unit(&self, rivals: &[&str]) -> Option<f64> {
        let was_run = self
            .results
            .series
            .iter()
            .any(|series| series.experiment == self.experiment);
        let unit = if rivals.is_empty() {
            1.0
        } else {
            self.least(rivals)
        };
        (was_run && rivals.iter().all(|rival| ran(self.results, rival))).then_some(unit)
    }

    fn expect(&self, who: &str, rivals: &[&str], value: f64) -> Figure<'a> {
        let label = format!(
            "{who}: {}: {}, against {rivals:?}",
            self.experiment, self.figure
        );
        self.g.expect(label.trim_end_matches(", against []"), value)
    }

    /// Holds each of `schedulers` to a limit: as it is, or as a multiple of the least among `rivals`.
    fn hold<S: AsRef<str>>(&self, schedulers: &[S], rivals: &[&str], limit: impl Fn(Figure)) {
        let Some(unit) = self.unit(rivals) else {
            return;
        };
        for one in schedulers
            .iter()
            .map(S::as_ref)
            .filter(|one| ran(self.results, one))
        {
            limit(self.expect(one, rivals, self.least(&[one]) / unit));
        }
    }

    /// The same for whichever of our five has this rank, where 1 is the least.
    fn hold_rank(&self, rank: usize, rivals: &[&str], limit: impl Fn(Figure)) {
        if let Some(unit) = self.unit(rivals)
            && ours().iter().all(|one| ran(self.results, one))
        {
            let mut medians = ours().map(|one| self.least(&[one]));
            medians.sort_by(f64::total_cmp);
            limit(self.expect(
                &format!("our number {rank}"),
                rivals,
                medians[rank - 1] / unit,
            ));
        }
    }
}

const ROUND_TRIP: &str = "pipe round trip, ns";
const FORK: &str = "fork and exit, ns";

pub fn cost(g: &Guest, results: &Results) {
    let row = |experiment, figure| Row::new(g, results, experiment, figure);
    row("switch", ROUND_TRIP).hold(&ours(), &PEERS, |ratio| ratio.at_most(0.88));
    if results.kernel.starts_with("7.") {
        row("switch", ROUND_TRIP).hold_rank(2, &[KERNEL], |ratio| ratio.at_most(1.0));
    }
    row("crowd", "a switch among 10, ns").hold(&ours(), &PEERS, |ratio| ratio.at_most(1.0));
    row("switch", FORK).hold(&ours(), &PEERS, |ratio| ratio.at_most(1.04));
    row("crowd", "1,000 against 10").hold(&ours(), &[], |ratio| ratio.at_most(1.3));
}

pub fn spread(g: &Guest, results: &Results) {
    let row = |figure| Row::new(g, results, "unpinned", figure);
    row(ROUND_TRIP).hold(&ours(), &PEERS, |ratio| ratio.at_most(1.0));
    row(FORK).hold(&ours(), &PEERS, |ratio| ratio.at_most(1.04));
}

pub fn large(g: &Guest, results: &Results) {
    Row::new(g, results, "saturated", "time between switches, ns").hold(
        &ours(),
        &[KERNEL],
        |ratio| ratio.at_most(2.75),
    );
}

pub fn shares(g: &Guest, results: &Results) {
    Row::new(g, results, "idle", "idle, % of the machine")
        .hold(&ours(), &[], |idle| idle.at_most(1.0));
}

pub fn latency(g: &Guest, results: &Results) {
    let others = [&PEERS[..], &[KERNEL]].concat();
    let hogs = Row::new(g, results, "wakeup-hogs", "p99, us");
    hogs.hold(&["scx_eevdf", "scx_muqss"], &[KERNEL], |ratio| {
        ratio.at_most(1.0)
    });
    hogs.hold(&["scx_ule", "scx_4bsd"], &[KERNEL], |ratio| {
        ratio.at_most(0.037)
    });
    hogs.hold(&["scx_fdl"], &[KERNEL], |ratio| ratio.at_most(0.042));
    hogs.hold(&["scx_ule"], &others, |ratio| ratio.at_most(0.1));
    let hackbench = Row::new(g, results, "wakeup-hackbench", "p99, us");
    hackbench.hold_rank(1, &others, |ratio| ratio.at_most(0.1));
    hackbench.hold(&["scx_ule"], &others, |ratio| ratio.at_most(0.3));
    hackbench.hold(&["scx_eevdf"], &[KERNEL], |ratio| ratio.at_most(1.3));
}

pub fn desktop(g: &Guest, results: &Results) {
    for load in results.distinct(|series| &series.experiment) {
        let floor = if load == "interbench-compile" {
            90.0
        } else {
            99.0
        };
        Row::new(g, results, load, "Audio: deadlines met, %")
            .hold(&ours(), &[], |met| met.at_least(floor));
    }
    Row::new(g, results, "interbench-burn", "Video: deadlines met, %").hold(
        &["scx_ule", "scx_4bsd", "scx_muqss"],
        &[],
        |met| met.at_least(99.0),
    );
}

pub fn programs(g: &Guest, results: &Results) {
    if !ran(results, KERNEL) {
        return;
    }
    let mean = |scheduler: &str| suite::geometric_mean(&suite::speeds(results, scheduler));
    let is_whole = suite::speeds(results, KERNEL).len() == suite::PROGRAMS.len();
    for one in ours().iter().filter(|one| ran(results, one)) {
        for (program, speed) in suite::speeds(results, one) {
            g.expect(
                &format!("{one}: {program}: speed, against the kernel"),
                speed,
            )
            .at_least(0.95);
        }
        for (server, p99) in suite::tails(results, one) {
            g.expect(
                &format!("{one}: {server}: p99 at half load, against the kernel"),
                p99,
            )
            .at_most(1.0);
        }
        if is_whole {
            g.expect(&format!("{one}: the suite, against the kernel"), mean(one))
                .at_least(1.05);
        }
    }
    Row::new(g, results, "redis-make", suite::HALF_LOAD_P99)
        .hold_rank(1, &[KERNEL], |ratio| ratio.at_most(0.2));

    if !is_whole || !PEERS.iter().all(|peer| ran(results, peer)) {
        return;
    }
    let best_peer = PEERS.map(mean).into_iter().fold(f64::NAN, f64::max);
    if ran(results, "scx_eevdf") {
        g.expect(
            "scx_eevdf: the suite, against the best peer",
            mean("scx_eevdf") / best_peer,
        )
        .at_least(1.0);
    }
    if ours().iter().all(|one| ran(results, one)) {
        let best = ours().iter().map(|one| mean(one)).fold(f64::NAN, f64::max);
        g.expect(
            "our best: the suite, against the best peer",
            best / best_peer,
        )
        .at_least(1.15);
    }
}
