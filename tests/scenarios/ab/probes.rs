//! What scx_ab measures, against the kernel's per-task accounts, and what measuring costs.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use scx_tests::prelude::*;
use serde_json::Value;

use super::{PATIENCE, Run, number, periods};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::quick("top_under_the_kernel", top).kernels(ALL_KERNELS),
        Scenario::full("top_under_eevdf", top).under("eevdf", &[]),
        Scenario::full("neutral_metrics", neutral_metrics)
            .on(Machine::cpus(4))
            .kernels(ALL_KERNELS),
        Scenario::full("neutral_metrics_under_eevdf", under_eevdf).needs(&["scx_eevdf"]),
        Scenario::quick("nothing_added_to_a_switch", nothing_added),
        Scenario::bench("probe_cost", probe_cost),
    ]
}

const KERNEL_TWICE: &str = "--arm kernel --arm kernel --better lower --washout 0s --blocks 2";

fn top(g: &mut Guest) -> Result<()> {
    let batch = Cgroup::new("batch")?;
    let hogs = task()
        .count(3)
        .comm("hog")
        .cgroup(&batch)
        .slice(us(19_950))
        .hog()?;
    let _ticker = task()
        .comm("ticker")
        .policy(Policy::Fifo(1))
        .duty_cycle(us(300), ms(250))?;

    for (by, name) in [("comm", "hog"), ("cgroup", "/batch")] {
        let args = format!("top --json --by {by} --interval 3s --count 2");
        let mut top = Command::new("scx_ab")
            .args(args.split(' '))
            .stdout(Stdio::piped())
            .spawn()?;
        let mut frames = BufReader::new(top.stdout.take().context("no pipe")?).lines();
        // The kernel's own accounts, over the time of the second frame.
        frames.next().context("no first frame")??;
        let window = Window::open(&[&hogs])?;
        let frame: Value = serde_json::from_str(&frames.next().context("no second frame")??)?;
        let truth = window.close()?.usage(&hogs);
        ensure!(top.wait()?.success());
        let mean_us = |time: Duration| time.as_secs_f64() * 1e6 / truth.preemptions as f64;

        let first = &frame["groups"][0];
        ensure!(first["name"] == name, "{frame}");
        g.expect("runs in 3 s", number(&first["run"]["count"]))
            .near(truth.preemptions as f64, 0.1 * truth.preemptions as f64);
        for (kind, time) in [("wait", truth.wait), ("run", truth.cpu)] {
            let mean = number(&first[kind]["total_us"]) / number(&first[kind]["count"]);
            g.expect(&format!("mean {kind} by {by}, us"), mean)
                .near(mean_us(time), 0.1 * mean_us(time));
        }
        let mut groups = frame["groups"].as_array().into_iter().flatten();
        if let ("comm", ticker) = (by, groups.find(|group| group["name"] == "ticker")) {
            let ticker = ticker.context("no ticker")?;
            g.expect(
                "a real-time task's run, us",
                number(&ticker["run"]["p50_us"]),
            )
            .near(300.0, 30.0);
            g.expect("its wait, us", number(&ticker["wait"]["p50_us"]))
                .at_most(20.0);
        }
    }
    let screen = g.run("scx_ab", &["top", "--count", "1"])?;
    println!("{screen}");
    ensure!(
        screen
            .lines()
            .nth(2)
            .is_some_and(|row| row.starts_with("hog") && row.contains('█')),
        "{screen}"
    );
    Ok(())
}

fn neutral_metrics(g: &mut Guest) -> Result<()> {
    // A process that is born and dies within the period, which no scan of /proc would see.
    let bench = "i=0; while [ $i -lt 100 ]; do taskset -p $((1 << i % 2)) $$; usleep 1000; i=$((i + 1)); done";
    Run::start(g, &format!("{KERNEL_TWICE} --bench '{bench}'"))?.expect(g, 0, "")?;
    let period = periods().pop().context("no period")?;
    let count = |metric: &str| number(&period["values"][metric]) * number(&period["seconds"]);
    g.expect("migrations", count("migrations_per_s"))
        .between(100.0, 700.0);
    g.expect("voluntary switches", count("voluntary_switches_per_s"))
        .between(300.0, 1500.0);
    let why = period["missing"]["instructions_per_cycle"].as_str();
    ensure!(
        why.is_some_and(|why| why.contains("not available")),
        "an emulated CPU has no counters: {period}"
    );
    agree_with_tasks(g, "--arm kernel")
}

fn under_eevdf(g: &mut Guest) -> Result<()> {
    agree_with_tasks(g, "--arm scx_eevdf")
}

/// Compares the last period with what the tasks' own counters said in the middle of it.
fn agree_with_tasks(g: &Guest, arm: &str) -> Result<()> {
    let tasks = task().count(4).cpu(0).duty_cycle(ms(3), ms(1))?;
    let plan = "--better lower --washout 0s --blocks 2 --period 2s --metric-cmd 'echo 1' --wait-percentiles";
    let run = Run::start(g, &format!("{arm} {arm} {plan}"))?;
    wait_until("the last period", PATIENCE, || Ok(periods().len() == 5))?;
    wait_until("its scheduler", PATIENCE, || {
        Ok(arm.ends_with("kernel") || super::running()?.starts_with("eevdf"))
    })?;
    sleep(ms(200));
    let window = measure(ms(1600), &[&tasks])?;
    run.expect(g, 0, "")?;

    let (truth, period) = (window.usage(&tasks), periods().pop().context("no period")?);
    let wait_us = truth.wait.as_secs_f64() * 1e6 / (truth.sleeps + truth.preemptions) as f64;
    // The rest of the machine, this scenario included, adds a few switches a second.
    for (metric, truth, slack) in [
        (
            "voluntary_switches_per_s",
            window.per_second(truth.sleeps),
            60.0,
        ),
        (
            "involuntary_switches_per_s",
            window.per_second(truth.preemptions),
            20.0,
        ),
        ("wait_mean_us", wait_us, 0.1 * wait_us),
        ("utilisation_pct", 100.0 / g.cpus() as f64, 0.0),
    ] {
        g.expect(metric, number(&period["values"][metric]))
            .near(truth, 0.1 * truth + slack);
    }
    let buckets = period["histograms"]["wait_us"]
        .as_array()
        .context("no histogram")?;
    let sum = |weight: fn(&Value) -> f64| {
        buckets
            .iter()
            .map(|b| weight(b) * number(&b[2]))
            .sum::<f64>()
    };
    let traced = sum(|b| (number(&b[0]) + number(&b[1])) / 2.0) / sum(|_| 1.0);
    let counted = number(&period["values"]["wait_mean_us"]);
    g.expect("mean of the traced waits, us", traced)
        .near(counted, 0.05 * counted);
    Ok(())
}

fn instructions_per_round_trip() -> Result<f64> {
    // The real-time class takes the same path every time, which the fair class does not.
    let trip = || task().policy(Policy::Fifo(1)).pipe_round_trip(1000);
    // The controller wakes five times a second, whatever the switches do. One of these misses that.
    Ok(trip()?.min(trip()?).min(trip()?).as_nanos() as f64)
}

/// A round trip is two wake-ups and two switches.
fn added_by_run(g: &Guest, options: &str) -> Result<f64> {
    let alone = instructions_per_round_trip()?;
    let run = Run::start(
        g,
        &format!("{KERNEL_TWICE} --metric-cmd 'echo 1' {options}"),
    )?;
    wait_until("the canary", PATIENCE, || {
        Ok(read("/tmp/ab.log")?.contains("canary"))
    })?;
    sleep(ms(500));
    let watched = instructions_per_round_trip()?;
    run.signal(g, "INT")?;
    run.expect(g, 130, "")?;
    g.expect("a round trip alone, instructions", alone).report();
    Ok((watched - alone) / 2.0)
}

fn nothing_added(g: &mut Guest) -> Result<()> {
    g.expect("instructions added to a switch", added_by_run(g, "")?)
        .near(0.0, 15.0);
    // The same measure does see the optional probes.
    g.expect(
        "with --wait-percentiles",
        added_by_run(g, "--wait-percentiles")?,
    )
    .at_least(200.0);
    Ok(())
}

fn probe_cost(g: &mut Guest) -> Result<()> {
    g.expect(
        "instructions per wake-up and switch, by default",
        added_by_run(g, "")?,
    )
    .report();
    g.expect(
        "with --wait-percentiles",
        added_by_run(g, "--wait-percentiles")?,
    )
    .report();
    Ok(())
}
