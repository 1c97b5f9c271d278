//! The program, from outside. No test here loads a scheduler.

use std::process::Command;

use scx_bench::experiments::named;
use scx_bench::results::Results;
use scx_classics_host::SchedExt;

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/format-1.json");

/// The exit status, and all that it printed.
fn scx_bench(args: &[&str]) -> (i32, String) {
    let ended = Command::new(env!("CARGO_BIN_EXE_scx_bench"))
        .args(args)
        .output()
        .unwrap();
    let printed = String::from_utf8([ended.stdout, ended.stderr].concat()).unwrap();
    (ended.status.code().unwrap(), printed)
}

#[test]
fn a_run_shows_progress_and_writes_what_report_reads() {
    let folder = tempfile::tempdir().unwrap();
    let json = folder.path().join("results.json");
    let path = json.to_str().unwrap();
    let run = [
        "run",
        "switch",
        "--length-pct",
        "1",
        "--repeats",
        "2",
        "--json",
        path,
    ];
    let (status, printed) = scx_bench(&run);
    assert!(status == 0 && printed.contains("[2/2]"), "{printed}");
    let results = Results::read(&json).unwrap();
    assert_eq!(results.series.len(), 2);
    for series in &results.series {
        assert!(series.values.len() == 2 && series.summary().unwrap()[0] > 0.0);
    }
    assert!(printed.starts_with(&scx_bench(&["report", path]).1));

    let before = std::fs::read(&json).unwrap();
    assert_eq!(scx_bench(&run).0, 1);
    assert_eq!(std::fs::read(&json).unwrap(), before);
}

#[test]
fn stored_results_open_and_their_text_stays_text() {
    let (_, table) = scx_bench(&["report", "--markdown", STORED]);
    assert!(
        table.contains("| pipe round trip, ns | 1,100 ±18% | 2,000 |"),
        "{table}"
    );
    assert!(table.contains(r"comm=\<b>\|x"), "{table}");
    let (_, plot) = scx_bench(&["report", "--plot", "switch:pipe round trip, ns", STORED]);
    assert!(
        plot.contains("comm=&lt;b>") && plot.contains("H570.0"),
        "{plot}"
    );
}

#[test]
fn schedulers_take_turns_in_rounds() {
    if SchedExt::read().attached().is_some() {
        return eprintln!("skipped: --scheduler needs a host under the kernel's scheduler");
    }
    // Three spellings of the kernel's scheduler, so that none is loaded.
    let [a, b, c] = ["kernel", "'kernel'", "\"kernel\""];
    let mut args = vec!["run", "switch", "--length-pct", "1", "--repeats", "3"];
    args.extend([a, b, c].into_iter().flat_map(|line| ["--scheduler", line]));
    let (status, printed) = scx_bench(&args);
    let steps = printed
        .lines()
        .filter_map(|line| line.split_once("/9] ")?.1.strip_suffix(": switch"));
    assert_eq!(
        (status, Vec::from_iter(steps)),
        (0, vec![a, b, c, c, b, a, a, b, c]),
        "{printed}"
    );
}

#[test]
fn the_suite_is_shown_against_the_kernel() {
    let mut results = Results::read(STORED.as_ref()).unwrap();
    for (scheduler, experiment, figure, value) in [
        ("kernel", "hackbench", "time, ms", 100.0),
        ("kernel", "redis", "requests/s", 10.0),
        ("kernel", "redis", "p99 at half load, us", 400.0),
        ("whole", "hackbench", "time, ms", 50.0),
        ("whole", "redis", "requests/s", 80.0),
        ("whole", "redis", "p99 at half load, us", 100.0),
        ("cut short", "hackbench", "time, ms", 200.0),
    ] {
        results.add(scheduler, experiment, figure, value);
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    serde_json::to_writer(&file, &results).unwrap();
    let (_, table) = scx_bench(&["report", "--markdown", file.path().to_str().unwrap()]);
    let ending = "\
| **speed, times the kernel's** |
| hackbench | 1.00 | - | 2.00 | 0.50 |
| redis | 1.00 | - | 8.00 | - |
| geometric mean | 1.00 | - | 4.00 | - |
| **p99 at half load, times the kernel's** |
| redis | 1.00 | - | 0.25 | - |
";
    assert!(table.ends_with(ending), "{table}");
}

#[test]
fn a_whole_name_chooses_one_experiment() {
    let chosen = |word| Vec::from_iter(named(word).iter().map(|experiment| experiment.name));
    assert_eq!(chosen("hackbench"), ["hackbench"]);
    assert_eq!(chosen("hack"), ["hackbench", "hackbench-threads"]);
    assert_eq!(chosen("suite").len(), scx_bench::suite::PROGRAMS.len());
}

#[test]
fn bad_input_is_refused_with_its_cure() {
    let manifest = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
    for (args, status, cure) in [
        (&["run", "swich"][..], 2, "scx_bench list"),
        (&["run", "--repeats", "0"], 2, "1..=1000"),
        (&["run", "--null-disk", "/dev/null"], 2, "/dev/nullb0"),
        (
            &["run", "switch", "--scheduler", "scx_absent"],
            1,
            "install it",
        ),
        (&["run", "switch", "--scheduler", "a 'b"], 1, "quote"),
        (
            &["run", "switch", "--scheduler", "tuned slice=1"],
            1,
            "base_slice_ns",
        ),
        (&["run", "make"], 1, "--sources"),
        (&["report", manifest], 1, "run --json"),
        (&["report", "--plot", "x", STORED], 1, "write one as"),
    ] {
        let (ended, printed) = scx_bench(args);
        assert!(
            ended == status && printed.contains(cure),
            "{args:?}: {printed}"
        );
    }
}
