//! What `scripts/run` shows on a host without sched_ext.

use scx_tests::Tier;
use scx_tests::prelude::*;

const RULE: &str = "comm=service:latency=200us";

const ROWS: [&str; 4] = [
    "a service's wake-up p50, us",
    "its p99, us",
    "the hogs, % of the machine",
    "of that, to nice 5, %",
];

pub fn scenarios() -> Vec<Scenario> {
    vec![Scenario::new(Tier::Demo, "mix", demo).on(Machine::cpus(2).interleaved())]
}

/// The figures of [`ROWS`]. The hogs are pinned, or each run would depend on where they landed.
fn service_beside_hogs(cpus: usize) -> Result<[f64; ROWS.len()]> {
    let on_each_cpu = |nice| {
        let hogs = (0..cpus).map(|cpu| task().cpu(cpu).nice(nice).hog());
        hogs.collect::<Result<Vec<_>>>()
    };
    let hogs = [on_each_cpu(0)?, on_each_cpu(5)?];
    let service = task().comm("service").sleeper()?;
    // Some policies favour a new task, whatever it does.
    sleep(secs(1));
    let all = hogs.iter().flatten().chain([&service]);
    let window = measure(secs(4), &Vec::from_iter(all.map(|tasks| &tasks[..])))?;
    let [normal, niced]: [f64; 2] = hogs
        .each_ref()
        .map(|hogs| hogs.iter().map(|hog| window.share(hog)).sum());
    let waits = window.samples(&service);
    Ok([
        waits.p50_us(),
        waits.p99_us(),
        (normal + niced) / cpus as f64,
        100.0 * niced / (normal + niced),
    ])
}

fn demo(g: &mut Guest) -> Result<()> {
    let args = g.demo_args();
    let (policy, settings) = args.split_first().context("no policy was named")?;
    let (program, cpus) = (format!("scx_{policy}"), g.cpus());
    let release = read("/proc/sys/kernel/osrelease")?;
    println!("Linux {release} is up, with {cpus} emulated CPUs.");
    println!("A service wakes every few ms. Each CPU has a hog at nice 0 and one at nice 5.");
    let kernel = service_beside_hogs(cpus)?;

    println!("\n$ {program} {}", settings.join(" "));
    let scheduler = g.load(policy, &Vec::from_iter(settings.iter().map(String::as_str)))?;
    println!("{}", scheduler.log()?.trim_end());
    let loaded = service_beside_hogs(cpus)?;

    println!("$ {program} set --rule {RULE}");
    scheduler.run(&["set", "--rule", RULE])?;
    let ruled = service_beside_hogs(cpus)?;
    scheduler.stop()?;

    println!(
        "\n{:<28}{:>8}{program:>12}{:>16}",
        "", "kernel", "with the rule"
    );
    for (row, label) in ROWS.iter().enumerate() {
        let [kernel, loaded, ruled] = [kernel[row], loaded[row], ruled[row]];
        println!("{label:<28}{kernel:>8.0}{loaded:>12.0}{ruled:>16.0}");
    }
    println!("\n{program} stayed attached throughout, and detached cleanly.");
    println!("The figures come from emulation, on a clock that counts instructions.");
    Ok(())
}
