//! Our five beside the kernel's scheduler and four of upstream's. `scripts/bench` runs these, and
//! puts the results into docs/benchmarks.md.

mod limits;
mod tuned;

use std::path::Path;

use scx_bench::results::Results;
use scx_bench::suite::KERNEL;
use scx_tests::prelude::*;

use crate::policies::{PEERS, POLICIES};
use crate::redis;

const TUNED: &str = "tuned";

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
        experiments: "suite",
        length_pct: 4,
        repeats: 1,
        others: &[TUNED, PEERS[0], PEERS[1], PEERS[2], PEERS[3]],
    };
    let tools = variable("SCX_TEST_BENCH_FILES").unwrap_or_default();
    vec![
        tuned::scenario(),
        cost.scenario("cost", limits::cost)
            .kernels(&["6.18", "7.3"]),
        spread.scenario("spread", limits::spread).on(four()),
        large
            .scenario("large", limits::large)
            .on(Machine::cpus(64).llcs(4)),
        shares.scenario("shares", limits::shares).on(four()),
        latency
            .scenario("latency", limits::latency)
            .on(four().interleaved())
            .needs(&["hackbench"]),
        desktop
            .scenario("desktop", limits::desktop)
            .on(Machine::cpus(2).shift(4)),
        programs
            .scenario("programs", limits::programs)
            .on(four().lockstep().memory_mib(2048))
            .needs(&["hackbench", "make", redis::PROGRAM, "redis-benchmark"])
            .needs(&Vec::from_iter(tools.lines())),
    ]
}

fn ours() -> [String; 5] {
    POLICIES.map(|policy| format!("scx_{policy}"))
}

impl Group {
    /// The group's own, or those of `--schedulers` in their order. There a word is the start of
    /// their names, and anything else is a command line.
    fn schedulers(&self) -> Vec<String> {
        let others = self.others.iter().map(|&name| name.into());
        let all = Vec::from_iter([KERNEL.to_owned()].into_iter().chain(ours()).chain(others));
        let Some(list) = variable("SCX_TEST_BENCH_SCHEDULERS") else {
            return all;
        };
        let bare = |line: &str| line.trim_start_matches("scx_").to_owned();
        let lines = list
            .split(',')
            .map(bare)
            .flat_map(|entry| match entry.split_once(' ') {
                Some((TUNED, _)) => vec![entry],
                Some(_) => vec![format!("scx_{entry}")],
                None => Vec::from_iter(
                    all.iter()
                        .filter(|name| bare(name).starts_with(&entry))
                        .cloned(),
                ),
            });
        lines.collect()
    }

    fn scenario(self, name: &str, limits: Limits) -> Scenario {
        let lines = self.schedulers();
        let programs = lines
            .iter()
            .filter_map(|line| line.split(' ').next())
            .filter(|&name| name != KERNEL && name != TUNED);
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
        redis::install(g)?;
        g.sh("[ ! -e /usr/bin/tcc ] || ln -s tcc /usr/bin/cc")?;
        let chosen = |option: &str, own: &dyn ToString| {
            variable(&format!("SCX_TEST_BENCH_{option}")).unwrap_or(own.to_string())
        };
        let mut line = format!(
            "run {} --length-pct {} --repeats {} --json /tmp/json",
            chosen("EXPERIMENTS", &self.experiments).replace(',', " "),
            chosen("LENGTH_PCT", &self.length_pct),
            chosen("REPEATS", &self.repeats),
        );
        if self.experiments == "interbench" {
            line += &format!(" --null-disk {}", g.slow_disk()?.display());
        }
        let (sources, schedulers) = (variable("SCX_TEST_BENCH_SOURCES"), self.schedulers());
        let mut args = Vec::from_iter(line.split(' '));
        let sources = sources.iter().filter(|folder| Path::new(folder).exists());
        args.extend(sources.flat_map(|folder| ["--sources", folder]));
        args.extend(schedulers.iter().flat_map(|line| ["--scheduler", line]));
        let ended = g.try_run("scx_bench", &args)?;
        print!("{}", ended.stdout);
        ensure!(
            ended.code == Some(0),
            "{}",
            // From the last line of progress on, or all of it if there is none.
            &ended.stderr[ended.stderr.rfind("\n[").unwrap_or(0)..].trim()
        );
        println!("{}", read("/tmp/json")?);
        limits(g, &Results::read("/tmp/json".as_ref())?);
        Ok(())
    }
}
