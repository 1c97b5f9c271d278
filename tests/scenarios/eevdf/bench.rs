//! The figures of docs/eevdf.md.

use scx_tests::prelude::*;

pub fn scenarios() -> Vec<Scenario> {
    let interleaved = Machine::cpus(4).interleaved();
    vec![
        Scenario::bench("sleeper", sleeper).on(interleaved.clone()),
        Scenario::bench("request_workers", request_workers).on(interleaved.clone()),
        Scenario::bench("shares_with_a_hold", shares_with_a_hold).on(Machine::cpus(4)),
        Scenario::bench("short_placement", short_placement)
            .on(interleaved)
            .needs(&["hackbench"]),
    ]
}

/// The standard sleeper's p99 beside 8 hogs.
fn wake_p99(name: &str, sleeper: Builder) -> Result<f64> {
    let hogs = task().count(8).hog()?;
    sleep(ms(500));
    let window = Window::open(&[&hogs])?;
    let latency = sleeper.sleeper()?.samples(3000)?;
    let window = window.close()?;
    println!(
        "{name}: wake-up p50 {:.0} us, p90 {:.0} us, p99 {:.0} us, {:.0} preemptions of hogs a second",
        latency.p50_us(),
        latency.percentile_us(90.0),
        latency.p99_us(),
        window.per_second(window.usage(&hogs).preemptions),
    );
    Ok(latency.p99_us())
}

fn sleeper(g: &mut Guest) -> Result<()> {
    wake_p99("SCHED_FIFO", task().policy(Policy::Fifo(1)))?;
    let kernel = wake_p99("kernel", task())?;
    let scheduler = g.load("eevdf", &[])?;
    g.expect("p99, us", wake_p99("defaults", task())?)
        .at_most(1.1 * kernel);
    scheduler.run(&["set", "--preset", "desktop"])?;
    g.expect(
        "the preset's p99, us",
        wake_p99("--preset desktop", task())?,
    )
    .at_most(0.6 * kernel);
    Ok(())
}

/// Three workers per CPU, each of which works 6 ms in 66 if it never waits.
const WORKERS_DEMAND_PCT: f64 = 300.0 * 6.0 / 66.0;

struct Served {
    preemptions: f64,
    p50_us: f64,
    share: f64,
}

fn serve(g: &Guest, name: &str) -> Result<Served> {
    let hogs = task().count(2 * g.cpus()).hog()?;
    let workers = task().count(3 * g.cpus()).comm("worker").request_worker()?;
    sleep(secs(1));
    let window = measure(secs(15), &[&hogs, &workers])?;
    let latency = window.samples(&workers);
    let served = Served {
        preemptions: window.preemptions_per_operation(&workers),
        p50_us: latency.p50_us(),
        share: window.share(&workers) / g.cpus() as f64,
    };
    println!(
        "{name}: {:.3} preemptions per request, wake-up p50 {:.0} us, p99 {:.0} us, share {:.1}%, \
         {:.0} preemptions of hogs a second",
        served.preemptions,
        served.p50_us,
        latency.p99_us(),
        served.share,
        window.per_second(window.usage(&hogs).preemptions),
    );
    Ok(served)
}

fn request_workers(g: &mut Guest) -> Result<()> {
    let kernel = serve(g, "kernel")?;
    let scheduler = g.load("eevdf", &[])?;
    serve(g, "defaults")?;
    scheduler.run(&["set", "--preset", "server"])?;
    let preset = serve(g, "--preset server")?;
    g.expect("the preset's preemptions per request", preset.preemptions)
        .at_most(kernel.preemptions / 5.0);
    scheduler.run(&["reset"])?;
    scheduler.run(&["set", "--rule", "comm=worker:slice=500us,hold=30ms"])?;
    let held = serve(g, "hold")?;
    scheduler.run(&["set", "--shared-wake", "off"])?;
    serve(g, "hold, no shared wake")?;

    let limit = (kernel.preemptions / 5.0).min(0.1);
    g.expect("preemptions per request", held.preemptions)
        .at_most(limit);
    g.expect("wake-up p50, us", held.p50_us)
        .at_most(kernel.p50_us);
    // A worker that is served sooner also asks again sooner, until it has all that it wants.
    g.expect("the workers' share, %", held.share)
        .between(kernel.share - 2.0, WORKERS_DEMAND_PCT + 2.0);
    Ok(())
}

/// Whether the hold buys CPU time shows only with tasks that would take more.
fn shares_with_a_hold(g: &mut Guest) -> Result<()> {
    let rule = ["--rule", "comm=worker:slice=500us,hold=30ms"];
    g.load("eevdf", &rule)?;
    let held = task().count(g.cpus()).comm("worker").hog()?;
    let plain = task().count(g.cpus()).hog()?;
    let to_the_held = || {
        sleep(secs(1));
        let window = measure(secs(30), &[&held, &plain])?;
        anyhow::Ok(100.0 * window.share(&held) / (window.share(&held) + window.share(&plain)))
    };
    g.expect("of the hogs' time, to those with a hold, %", to_the_held()?)
        .near(50.0, 2.0);
    // Wakees avoid a CPU that is held, so the other hogs bear them.
    let _workers = task().count(3 * g.cpus()).comm("worker").request_worker()?;
    g.expect("the same beside workers, %", to_the_held()?)
        .near(57.0, 2.0);
    Ok(())
}

/// Wake-ups from another CPU, machine-wide: those of /proc/schedstat less the local ones.
fn remote_wakeups() -> Result<f64> {
    let mut remote = 0.0;
    for line in read("/proc/schedstat")?
        .lines()
        .filter(|line| line.starts_with("cpu"))
    {
        let fields = line
            .split(' ')
            .skip(1)
            .map(str::parse)
            .collect::<Result<Vec<f64>, _>>()?;
        remote += fields[4] - fields[5];
    }
    Ok(remote)
}

fn short_placement(g: &mut Guest) -> Result<()> {
    write("/proc/sys/kernel/sched_schedstats", 1)?;
    let scheduler = g.load("eevdf", &[])?;
    let in_both_states = |measure: &dyn Fn(&str) -> Result<f64>| {
        let in_state = |state| {
            scheduler.run(&["set", "--short-placement", state])?;
            sleep(ms(50));
            measure(state)
        };
        anyhow::Ok((in_state("off")?, in_state("on")?))
    };
    let pairs = task().count(g.cpus() - 1).pipe_pair()?;
    let crossing = |state: &str, all: &[&[Task]]| {
        let before = remote_wakeups()?;
        let window = measure(ms(100), all)?;
        let trips: u64 = all.iter().map(|pairs| window.usage(pairs).operations).sum();
        let remote = 100.0 * (remote_wakeups()? - before) / (2 * trips) as f64;
        println!("{state}: {trips} round trips, {remote:.1}% of wake-ups cross CPUs");
        Ok(remote)
    };

    let last_pair = task().pipe_pair()?;
    println!("a pair on every CPU:");
    let (off, on) = in_both_states(&|state| crossing(state, &[&pairs, &last_pair]))?;
    // Pairs that never leave a CPU idle stay put anyway, with it or without.
    g.expect("wake-ups that cross CPUs, %", off.max(on))
        .at_most(0.2);
    drop(last_pair);
    println!("one CPU to spare:");
    let (off, on) = in_both_states(&|state| crossing(state, &[&pairs]))?;
    g.expect("wake-ups that cross CPUs without it, %", off)
        .at_least(10.0);
    g.expect("and with it, %", on).at_most(off / 2.0);
    drop(pairs);

    let (off, on) = in_both_states(&|_| {
        // Single runs differ by 5%.
        let run = |_| {
            let hackbench = task().program("hackbench", &["-g", "2", "-f", "4", "-l", "1000"])?;
            anyhow::Ok(hackbench.wait()?.max_us() / 1e3)
        };
        Ok((0..5).map(run).sum::<Result<f64>>()? / 5.0)
    })?;
    g.expect("hackbench without it, ms", off).report();
    g.expect("and with it, ms", on).at_most(1.02 * off);
    write("/proc/sys/kernel/sched_schedstats", 0)
}
