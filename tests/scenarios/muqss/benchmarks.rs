//! interbench and wake-up latency, beside the kernel's scheduler.

use std::fs::File;

use scx_tests::prelude::*;

use super::iso;

pub fn scenarios() -> Vec<Scenario> {
    // Compile spends its time in the kernel, which is slow to emulate.
    let desktop = Machine::cpus(4).shift(3);
    vec![
        Scenario::bench("interbench_burn", |g| interbench(g, false)).on(Machine::cpus(4)),
        Scenario::bench("interbench_compile", |g| interbench(g, true)).on(desktop.clone()),
        Scenario::bench("iso_interbench_burn", |g| interbench_iso(g, false)).on(Machine::cpus(4)),
        Scenario::bench("iso_interbench_compile", |g| interbench_iso(g, true)).on(desktop),
        Scenario::bench("wakeup_latency", wakeup_latency).on(Machine::cpus(4).interleaved()),
    ]
}

const TASKS: [Interactive; 4] = [
    Interactive::Audio,
    Interactive::Video,
    Interactive::X,
    Interactive::Gaming,
];

/// One whole cycle of X.
const LENGTH: Duration = ms(10_100);

fn scores(g: &Guest, compile: bool, task: &Builder, kinds: &[Interactive]) -> Result<Vec<Score>> {
    let mut load = vec![self::task().count(g.cpus()).hog()?];
    if compile {
        let disk = File::options()
            .read(true)
            .write(true)
            .open(g.slow_disk()?)?;
        load.extend([self::task().writer(&disk)?, self::task().reader(&disk)?]);
    }
    sleep(ms(500));
    let scores = kinds
        .iter()
        .map(|&kind| task.interbench(kind, LENGTH))
        .collect();
    load.iter()
        .try_for_each(|tasks| tasks[0].usage().map(drop))?;
    scores
}

fn print_scores(rows: &[(&str, &[Score])]) {
    println!("task    as          deadlines %  CPU %  mean ms  max ms");
    for (name, scores) in rows {
        for (kind, score) in TASKS.map(|kind| format!("{kind:?}")).iter().zip(*scores) {
            let Score {
                deadlines_pct: met,
                cpu_pct: cpu,
                mean_latency_ms: mean,
                max_latency_ms: max,
            } = score;
            println!("{kind:<8}{name:<10}{met:>13.1}{cpu:>7.1}{mean:>9.2}{max:>8.2}");
        }
    }
}

fn interbench(g: &mut Guest, compile: bool) -> Result<()> {
    let scores = g.compare("muqss", &[], |g| scores(g, compile, &task(), &TASKS))?;
    print_scores(&[("kernel", &scores.kernel), ("muqss", &scores.ours)]);
    // The least of the deadlines met, or for Gaming of the work done, in %.
    let floors = match compile {
        false => [99.0, 99.0, 55.0, 75.0],
        true => [99.0, 85.0, 40.0, 50.0],
    };
    for ((kind, score), floor) in TASKS.iter().zip(&scores.ours).zip(floors) {
        let (what, value) = match kind {
            Interactive::Gaming => ("work done", score.cpu_pct),
            _ => ("deadlines met", score.deadlines_pct),
        };
        g.expect(&format!("{kind:?}: {what}, %"), value)
            .at_least(floor);
    }
    Ok(())
}

/// SCHED_FIFO shows what interrupts and the emulator leave of the deadlines.
fn interbench_iso(g: &mut Guest, compile: bool) -> Result<()> {
    let floor = scores(g, compile, &task().policy(Policy::Fifo(1)), &TASKS[..2])?;
    g.load("muqss", &[])?;
    let as_iso = scores(g, compile, &iso(), &TASKS[..2])?;
    print_scores(&[("SCHED_FIFO", &floor), ("ISO", &as_iso)]);
    for (kind, score) in TASKS.iter().zip(as_iso) {
        g.expect(
            &format!("{kind:?} as ISO: deadlines met, %"),
            score.deadlines_pct,
        )
        .at_least(99.0);
    }
    Ok(())
}

fn wakeup_latency(g: &mut Guest) -> Result<()> {
    let beside_hogs = |label: &str, sleeper: Builder| -> Result<Samples> {
        let _hogs = task().count(8).hog()?;
        sleep(ms(200));
        let latencies = sleeper.sleeper()?.samples(2000)?;
        println!("{label}: {latencies}");
        Ok(latencies)
    };
    beside_hogs("SCHED_FIFO", task().policy(Policy::Fifo(1)))?;
    let kernel = beside_hogs("kernel", task())?;
    g.load("muqss", &[])?;
    let (ours, as_iso) = (beside_hogs("muqss", task())?, beside_hogs("as ISO", iso())?);
    g.expect("p95, us", ours.percentile_us(95.0))
        .at_most(kernel.percentile_us(95.0) / 10.0);
    g.expect("p99 as ISO, us", as_iso.p99_us())
        .at_most(kernel.p99_us() / 10.0);
    Ok(())
}
