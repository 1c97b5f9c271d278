//! Our five beside the kernel's scheduler and four of upstream's. `scripts/bench` runs these, and
//! puts the results into docs/benchmarks.md.

use scx_bench::results::Results;
use scx_tests::Figure;
use scx_tests::prelude::*;

use crate::policies::POLICIES;

const PEERS: [&str; 4] = ["scx_cosmos", "scx_flash", "scx_bpfland", "scx_lavd"];
const KERNEL: &str = "kernel";

/// What runs in one boot.
#[derive(Clone, Copy)]
struct Group {
    experiments: &'static str,
    length_pct: u32,
    repeats: u32,
    /// Beside the kernel's scheduler and our five.
    others: &'static [&'static str],
}

/// Holds a group's results to the limits in docs/benchmarks.md.
type Limits = fn(&Guest, &Results);

const FIELD: Group = Group {
    experiments: "",
    length_pct: 100,
    repeats: 3,
    others: &PEERS,
};

pub fn scenarios() -> Vec<Scenario> {
    let four = || Machine::cpus(4);
    let cost = Group {
        experiments: "switch crowd",
        length_pct: 5,
        ..FIELD
    };
    let shares = Group {
        experiments: "fairness build one-too-many idle",
        length_pct: 50,
        repeats: 2,
        ..FIELD
    };
    let spread = Group {
        experiments: "unpinned saturated pipes tcp",
        length_pct: 5,
        ..FIELD
    };
    let large = Group {
        experiments: "saturated",
        length_pct: 5,
        others: &[],
        ..FIELD
    };
    let latency = Group {
        experiments: "wakeup workers deadlines",
        length_pct: 40,
        repeats: 2,
        ..FIELD
    };
    let desktop = Group {
        experiments: "interbench",
        length_pct: 20,
        repeats: 2,
        ..FIELD
    };
    let programs = Group {
        experiments: "hackbench stress-ng cyclictest make pgbench",
        length_pct: 10,
        others: &["scx_muqss --interactive off"],
        ..FIELD
    };
    let tools = variable("SCX_TEST_BENCH_FILES").unwrap_or_default();
    vec![
        cost.scenario("cost", cost_limits).kernels(&["6.18", "7.3"]),
        spread.scenario("spread", spread_limits).on(four()),
        large
            .scenario("large", large_limits)
            .on(Machine::cpus(64).llcs(4)),
        shares.scenario("shares", shares_limits).on(four()),
        latency
            .scenario("latency", latency_limits)
            .on(four().interleaved())
            .needs(&["hackbench"]),
        desktop
            .scenario("desktop", desktop_limits)
            .on(Machine::cpus(2).shift(4)),
        programs
            .scenario("programs", programs_limits)
            .on(Machine::cpus(2).kvm_allowed().memory_mib(2048))
            .needs(&["hackbench", "stress-ng", "cyclictest", "make", "cc", "as"])
            .needs(&Vec::from_iter(tools.lines())),
    ]
}

fn ours() -> [String; 5] {
    POLICIES.map(|policy| format!("scx_{policy}"))
}

/// Whether `name` is among the comma-separated beginnings of `--schedulers`, or that is not given.
fn is_chosen(name: &str) -> bool {
    variable("SCX_TEST_BENCH_SCHEDULERS").is_none_or(|list| {
        list.split(',').any(|start| {
            name.trim_start_matches("scx_")
                .starts_with(start.trim_start_matches("scx_"))
        })
    })
}

impl Group {
    fn schedulers(&self) -> Vec<String> {
        let all = [KERNEL.to_owned()]
            .into_iter()
            .chain(ours())
            .chain(self.others.iter().map(|&line| line.into()));
        all.filter(|line| is_chosen(line)).collect()
    }

    fn scenario(self, name: &str, limits: Limits) -> Scenario {
        let lines = self.schedulers();
        let programs = lines
            .iter()
            .filter_map(|line| line.split(' ').next())
            .filter(|&name| name != KERNEL);
        Scenario::bench(name, move |g| self.run(g, limits))
            .needs(&Vec::from_iter(programs.chain(["scx_bench"])))
            .kernels(&["7.3"])
            .own_boot()
            .timeout(secs(4 * 3600))
    }

    /// scx_bench itself fails unless each scheduler stays attached.
    fn run(&self, g: &mut Guest, limits: Limits) -> Result<()> {
        // sched_ext may remark on upstream's schedulers; ours are held to silence everywhere else.
        g.allow_kernel_message("sched_ext: ");
        // PostgreSQL runs as this user, and looks it up.
        g.sh("echo nobody:x:65534:65534::/:/bin/false >>/etc/passwd")?;
        let repeats = variable("SCX_TEST_BENCH_REPEATS").unwrap_or(self.repeats.to_string());
        let mut line = format!(
            "run {} --length-pct {} --repeats {repeats} --json /tmp/json",
            self.experiments, self.length_pct
        );
        if self.experiments == "interbench" {
            line += &format!(" --null-disk {}", g.slow_disk()?.display());
        }
        let (sources, schedulers) = (variable("SCX_TEST_BENCH_SOURCES"), self.schedulers());
        let mut args = Vec::from_iter(line.split(' '));
        args.extend(
            sources
                .iter()
                .filter(|_| line.contains("make"))
                .flat_map(|folder| ["--sources", folder]),
        );
        args.extend(schedulers.iter().flat_map(|line| ["--scheduler", line]));
        let ended = g.try_run("scx_bench", &args)?;
        print!("{}", ended.stdout);
        ensure!(
            ended.code == Some(0),
            "{}",
            ended.stderr.lines().last().unwrap_or_default()
        );
        println!("{}", read("/tmp/json")?);
        limits(g, &Results::read("/tmp/json".as_ref())?);
        Ok(())
    }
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

    /// Holds each of `schedulers` to a limit: as it is, or as a multiple of the least among
    /// `rivals`. A comparison with a scheduler that was left out of the run is not made.
    fn hold<S: AsRef<str>>(&self, schedulers: &[S], rivals: &[&str], limit: impl Fn(Figure)) {
        if !rivals.iter().copied().all(is_chosen) {
            return;
        }
        let unit = if rivals.is_empty() {
            1.0
        } else {
            self.least(rivals)
        };
        for one in schedulers
            .iter()
            .map(S::as_ref)
            .filter(|one| is_chosen(one))
        {
            let label = format!(
                "{one}: {}: {}, against {rivals:?}",
                self.experiment, self.figure
            );
            limit(self.g.expect(
                label.trim_end_matches(", against []"),
                self.least(&[one]) / unit,
            ));
        }
    }
}

const ROUND_TRIP: &str = "pipe round trip, ns";
const FORK: &str = "fork and exit, ns";

fn cost_limits(g: &Guest, results: &Results) {
    let row = |experiment, figure| Row::new(g, results, experiment, figure);
    row("switch", ROUND_TRIP).hold(&ours(), &PEERS, |ratio| ratio.at_most(1.0));
    row("switch", FORK).hold(&ours(), &PEERS, |ratio| ratio.at_most(1.04));
    row("crowd", "1,000 against 10").hold(&ours(), &[], |ratio| ratio.at_most(1.3));
}

fn spread_limits(g: &Guest, results: &Results) {
    let row = |figure| Row::new(g, results, "unpinned", figure);
    row(ROUND_TRIP).hold(&ours(), &PEERS, |ratio| ratio.at_most(1.15));
    row(FORK).hold(&ours(), &PEERS, |ratio| ratio.at_most(1.04));
}

fn large_limits(g: &Guest, results: &Results) {
    Row::new(g, results, "saturated", "time between switches, ns").hold(
        &ours(),
        &[KERNEL],
        |ratio| ratio.at_most(2.75),
    );
}

fn shares_limits(g: &Guest, results: &Results) {
    Row::new(g, results, "idle", "idle, % of the machine")
        .hold(&ours(), &[], |idle| idle.at_most(1.0));
}

fn latency_limits(g: &Guest, results: &Results) {
    let others = [&PEERS[..], &[KERNEL]].concat();
    for (experiment, ule, eevdf) in [("wakeup-hogs", 0.1, 1.1), ("wakeup-hackbench", 0.3, 1.3)] {
        let row = Row::new(g, results, experiment, "p99, us");
        row.hold(&["scx_ule"], &others, |ratio| ratio.at_most(ule));
        row.hold(&["scx_eevdf"], &[KERNEL], |ratio| ratio.at_most(eevdf));
    }
}

fn desktop_limits(g: &Guest, results: &Results) {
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

/// The host's clock times these, so only a collapse can be told from its noise.
fn programs_limits(g: &Guest, results: &Results) {
    let row = |experiment, figure| Row::new(g, results, experiment, figure);
    row("make", "time, ms").hold(&ours(), &[KERNEL], |ratio| ratio.at_most(2.0));
    row("pgbench", "reads/s").hold(&ours(), &[KERNEL], |ratio| ratio.at_least(0.4));
    for scheduler in ours() {
        let limit = if scheduler == "scx_ule" { 20.0 } else { 3.0 };
        row("hackbench", "time, ms").hold(&[scheduler], &[KERNEL], |ratio| ratio.at_most(limit));
    }
}
