//! Whole experiments whose right answer is known.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use scx_tests::prelude::*;
use serde_json::Value;

use super::{Run, loads, number, periods, running};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::quick("fdl_beats_the_kernel_on_latency", fdl).needs(&["scx_fdl"]),
        Scenario::full("a_against_a_has_no_winner", a_against_a).needs(&["scx_eevdf"]),
        Scenario::full("upstream_scheduler_as_an_arm", upstream).needs(&["scx_bpfland"]),
        Scenario::quick("live_settings_switch_by_lease", lease).needs(&["scx_eevdf"]),
    ]
}

/// Runs an experiment on a sleeper in /web beside three hogs, and serves the sleeper's lateness to
/// it as an OpenMetrics histogram.
pub fn latency_experiment(g: &Guest, options: &str, words: &str) -> Result<Value> {
    let web = Cgroup::new("web")?;
    let _hogs = task().count(3).hog()?;
    let sleeper = task().cgroup(&web).sleeper()?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    listener.set_nonblocking(true)?;
    let metric = format!(
        "--metric-url http://{} --metric-name late_us --better lower",
        listener.local_addr()?
    );
    let mut run = Run::start(g, &format!("{metric} --washout 200ms --seed 1 {options}"))?;
    while !run.has_ended()? {
        let Ok((mut client, _)) = listener.accept() else {
            sleep(ms(20));
            continue;
        };
        BufReader::new(&client)
            .lines()
            .map_while(Result::ok)
            .find(String::is_empty);
        let late: Vec<_> = sleeper[0]
            .spans()?
            .iter()
            .map(|span| span.length().as_secs_f64() * 1e6)
            .collect();
        let mut page = format!(
            "late_us_count {}\nlate_us_sum {}\n",
            late.len(),
            late.iter().sum::<f64>()
        );
        for bound in (3..16)
            .map(|power| f64::from(1 << power))
            .chain([f64::INFINITY])
        {
            page += &format!(
                "late_us_bucket{{le=\"{bound}\"}} {}\n",
                late.iter().filter(|us| **us <= bound).count()
            );
        }
        write!(
            client,
            "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{page}",
            page.len()
        )?;
    }
    let report = run.expect(g, 0, words)?;
    println!("{}", read("/tmp/ab.log")?);
    ensure!(running()? == "kernel");
    Ok(report)
}

fn secondary<'a>(report: &'a Value, metric: &str) -> Result<&'a Value> {
    let mut all = report["comparisons"][0]["secondary"]
        .as_array()
        .into_iter()
        .flatten();
    all.find(|secondary| secondary["metric"] == metric)
        .context("no such metric")
}

fn fdl(g: &mut Guest) -> Result<()> {
    let arms = "--arm kernel --arm 'scx_fdl --rule cgroup=/web:deadline_rr=200us,deadline_wakeup=100us,guaranteed_shares=2048'";
    let options = format!("{arms} --metric-quantile 0.99 --period 1s --blocks 6");
    let report = latency_experiment(g, &options, "is better than A (kernel)")?;
    let comparison = &report["comparisons"][0];
    g.expect(
        "p99 under the kernel, us",
        number(&comparison["baseline_mean"]),
    )
    .at_least(1000.0);
    g.expect("p99 under scx_fdl, us", number(&comparison["arm_mean"]))
        .at_most(500.0);
    for period in periods() {
        let under_fdl = period["ops"]
            .as_str()
            .is_some_and(|ops| ops.starts_with("fdl"));
        ensure!(
            under_fdl == (period["arm"] == 1) && under_fdl == period["settings"].is_object(),
            "{period}"
        );
    }
    Ok(())
}

fn a_against_a(g: &mut Guest) -> Result<()> {
    let before = loads()?;
    // The guest's noise is not seeded, so a strict alpha keeps chance from failing the test.
    let options = "--arm scx_eevdf --arm scx_eevdf --period 1s --blocks 6 --alpha 0.001";
    let report = latency_experiment(g, options, "A/A calibration")?;
    let comparison = &report["comparisons"][0];
    g.expect("interval's low end, %", number(&comparison["ci_low_pct"]))
        .at_most(0.0);
    g.expect("interval's high end, %", number(&comparison["ci_high_pct"]))
        .at_least(0.0);
    g.expect("loads", (loads()? - before) as f64)
        .near(14.0, 0.0);
    let logs = g.sh("cat /tmp/ab/arm-*.log")?;
    g.expect("hand-overs", logs.matches("making way").count() as f64)
        .near(13.0, 0.0);
    Ok(())
}

fn upstream(g: &mut Guest) -> Result<()> {
    let before = loads()?;
    let options = "--arm kernel --arm scx_bpfland --period 1s --blocks 8 --wait-percentiles";
    let report = latency_experiment(g, options, "over 8 blocks")?;
    g.expect("loads", (loads()? - before) as f64).near(9.0, 0.0);
    g.expect("a load, ms", number(&report["switching"][1]["mean_in_ms"]))
        .between(20.0, 5000.0);
    for metric in [
        "wait_mean_us",
        "wait_p99_us",
        "involuntary_switches_per_s",
        "cpu_pressure_pct",
    ] {
        g.expect(metric, number(&secondary(&report, metric)?["arm_mean"]))
            .at_least(1.0);
    }
    g.expect(
        "utilisation, %",
        number(&secondary(&report, "utilisation_pct")?["arm_mean"]),
    )
    .near(100.0, 1.0);
    ensure!(
        periods()
            .iter()
            .filter(|p| p["ops"]
                .as_str()
                .is_some_and(|ops| ops.starts_with("bpfland")))
            .count()
            == 9
    );
    Ok(())
}

fn lease(g: &mut Guest) -> Result<()> {
    let _hogs = task().count(2).hog()?;
    let hot = Cgroup::new("hot")?;
    hot.set_max(ms(50), ms(100))?;
    let typo = Run::start(
        g,
        "--arm kernel --arm 'scx_eevdf --slice-us 1' --bench true --better lower",
    )?;
    let refusal = typo.refusal()?;
    ensure!(
        refusal.contains("would not load") && refusal.contains("slice-us"),
        "{refusal}"
    );

    let before = loads()?;
    // The baseline's flag must not leak into the other arm, which leaves that setting at its default.
    let arms =
        "--arm 'scx_eevdf --slice-us 2000 --place-lag off' --arm 'scx_eevdf --slice-us 20000'";
    let metric =
        "--metric-cmd \"awk '/^ctxt/ {print \\$2}' /proc/stat\" --metric-counter --better lower";
    let run = Run::start(
        g,
        &format!("{arms} {metric} --period 1s --washout 100ms --blocks 3"),
    )?;
    let report = run.expect(g, 0, "slice-us was 2000 under A and 20000 under B")?;
    g.expect(
        "loads: two canaries and one for all blocks",
        (loads()? - before) as f64,
    )
    .near(3.0, 0.0);
    let preemptions = secondary(&report, "involuntary_switches_per_s")?;
    g.expect(
        "preemptions/s at 2 ms",
        number(&preemptions["baseline_mean"]),
    )
    .between(230.0, 560.0);
    g.expect("preemptions/s at 20 ms", number(&preemptions["arm_mean"]))
        .between(20.0, 90.0);
    let differences = report["differences"].to_string();
    ensure!(
        differences.contains("Under B: ") && differences.contains("cpu.stat"),
        "{differences}"
    );
    let periods = periods();
    for period in &periods[2..] {
        let canary = &periods[number(&period["arm"]) as usize];
        ensure!(
            period["switch"]["method"] == "lease" && period["settings"] == canary["settings"],
            "{period}"
        );
    }
    ensure!(running()? == "kernel");
    // From the first canary to the second, and from that to the instance that the arms share.
    let logs = g.sh("cat /tmp/ab/arm-*.log")?;
    g.expect("hand-overs", logs.matches("making way").count() as f64)
        .near(2.0, 0.0);
    Ok(())
}
