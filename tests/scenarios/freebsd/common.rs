//! Measures that both policies are held to, and what both must do alike.

use std::fs::OpenOptions;
use std::os::unix::fs::{FileExt, OpenOptionsExt};

use scx_tests::prelude::*;

use super::{Mode, in_both_modes, only_in};

pub fn scenarios(policy: &'static str) -> Vec<Scenario> {
    let fixed = |name, cpus, body| only_in(Mode::Fixed, policy, name, cpus, body);
    let mut all = vec![
        Scenario::quick("schedules", move |g| schedules(g, policy)).kernels(ALL_KERNELS),
        fixed("jobs_stay_put", 8, jobs_stay_put),
        fixed("confined_jobs_rotate", 4, confined_jobs_rotate),
        fixed("whole_cores_first", 8, whole_cores_first).on(Machine::cpus(8).smt().nodes(2)),
        fixed("mode_changes_live", 4, mode_changes_live),
    ];
    all.extend(in_both_modes(
        policy,
        "sleeper_is_prompt",
        1,
        sleeper_is_prompt,
    ));
    all.extend(in_both_modes(
        policy,
        "no_idling_beside_work",
        4,
        no_idling_beside_work,
    ));
    let crowds = in_both_modes(policy, "a_thousand_hogs", 1, a_thousand_hogs);
    all.extend(crowds.map(|scenario| scenario.kernels(&["6.18"])));
    all
}

pub fn counter(g: &Guest, name: &str) -> Result<f64> {
    Ok(g.scheduler()?.counter(name)? as f64)
}

pub fn longest_wait_ms(window: &Measurement, recorders: &[Task]) -> f64 {
    waits(window, recorders).max_us() / 1e3
}

/// Two hogs on CPU 0, whose nice levels can be changed without a break in the load.
pub struct Rivals([Tasks; 2]);

impl Rivals {
    pub fn start() -> Result<Self> {
        Ok(Self([task().cpu(0).hog()?, task().cpu(0).hog()?]))
    }

    /// The second one's share, in percent, once they have had `settle` at these nice levels.
    pub fn share(&self, nice: (i32, i32), settle: Duration) -> Result<f64> {
        let [first, second] = &self.0;
        task().nice(nice.0).apply(first)?;
        task().nice(nice.1).apply(second)?;
        sleep(settle);
        Ok(measure(secs(30), &[second])?.share(second))
    }
}

/// Tasks that work for `burst` and then wait 1 ms for a disk.
pub fn io_workers(g: &Guest, count: usize, burst: Duration) -> Result<Tasks> {
    #[repr(align(4096))]
    struct Block([u8; 4096]);
    let disk = OpenOptions::new()
        .read(true)
        .custom_flags(libc::O_DIRECT)
        .open(g.slow_disk()?)?;
    task().count(count).spawn(|_| {
        loop {
            work(burst);
            disk.read_exact_at(&mut Block([0; _]).0, 0)?;
        }
    })
}

/// The share of the machine, in percent, of an I/O worker per CPU beside a hog per CPU.
pub fn workers_share(g: &Guest, hog_nice: i32) -> Result<f64> {
    let _hogs = task().count(g.cpus()).nice(hog_nice).hog()?;
    let workers = io_workers(g, g.cpus(), ms(10))?;
    sleep(secs(11));
    Ok(measure(secs(8), &[&workers])?.share(&workers) / g.cpus() as f64)
}

/// Runs equal jobs of 20 s, and returns the last one's time over the first one's.
pub fn finishing_spread(g: &Guest, jobs: Builder) -> Result<f64> {
    let jobs = jobs.job(secs(20))?;
    let window = Window::open(&[&jobs])?;
    let finished = jobs.wait()?;
    let window = window.close()?;
    g.expect("first to finish, s", finished.min_us() / 1e6)
        .report();
    g.expect("last to finish, s", finished.max_us() / 1e6)
        .report();
    g.expect(
        "migrations per second",
        window.per_second(window.usage(&jobs).migrations),
    )
    .report();
    Ok(finished.max_us() / finished.min_us())
}

fn schedules(g: &mut Guest, policy: &str) -> Result<()> {
    let scheduler = g.load(policy, &[])?;
    g.expect("loading, s", scheduler.load_time().as_secs_f64())
        .at_most(crate::policies::max_load_s(g)?);
    for mode in [Mode::Fixed, Mode::Classic] {
        scheduler.run(&["set", "--mode", mode.name()])?;
        let hogs = task().count(2).recorder()?;
        sleep(secs(2));
        let window = measure(secs(12), &[&hogs])?;
        g.expect("one of two hogs, %", window.shares(&hogs)[0])
            .near(50.0, 3.0);
        let turns = Samples::from_iter(run_order(&window, &[&hogs]).iter().map(|turn| turn.ran));
        g.expect("a turn, ms", turns.p50_us() / 1e3)
            .between(80.0, 100.0);
    }
    Ok(())
}

fn sleeper_is_prompt(g: &mut Guest, _: Mode) -> Result<()> {
    let _hogs = task().count(8).hog()?;
    let sleeper = task().duty_cycle(ms(1), ms(50))?;
    sleep(secs(15));
    let window = measure(secs(30), &[&sleeper])?;
    g.expect("wake-up p99, us", window.samples(&sleeper).p99_us())
        .at_most(1000.0);
    Ok(())
}

fn jobs_stay_put(g: &mut Guest) -> Result<()> {
    let hogs = task().count(g.cpus()).hog()?;
    sleep(secs(1));
    let window = measure(secs(10), &[&hogs])?;
    g.expect(
        "migrations of all in 10 s",
        window.usage(&hogs).migrations as f64,
    )
    .at_most(8.0);
    g.expect("idle, %", window.idle_pct()).at_most(0.5);
    Ok(())
}

/// As in a container with a cpuset.
fn confined_jobs_rotate(g: &mut Guest) -> Result<()> {
    let spread = finishing_spread(g, task().count(4).cpus(0..3))?;
    g.expect("last over first", spread).at_most(1.08);
    Ok(())
}

fn whole_cores_first(g: &mut Guest) -> Result<()> {
    let hogs = task().count(g.cpus() / 2).hog()?;
    sleep(ms(500));
    let window = measure(secs(2), &[&hogs])?;
    for core in 0..g.cpus() / 2 {
        let idle = window.cpu_idle_pct(2 * core) + window.cpu_idle_pct(2 * core + 1);
        g.expect(&format!("core {core} busy, % of a thread"), 200.0 - idle)
            .near(100.0, 5.0);
    }
    Ok(())
}

fn no_idling_beside_work(g: &mut Guest, _: Mode) -> Result<()> {
    let hogs = task().count(8).cpu(0).hog()?;
    sleep(ms(500));
    task().cpus(0..4).apply(&hogs)?;
    let _sleepers = task().count(4).duty_cycle(ms(3), ms(20))?;
    g.expect("idle, %", measure(secs(5), &[&hogs])?.idle_pct())
        .at_most(1.0);
    Ok(())
}

/// Tasks that wait under one mode's keys and queues must run under the other's, without the guard.
fn mode_changes_live(g: &mut Guest) -> Result<()> {
    let scheduler = g.scheduler()?;
    scheduler.run(&["set", "--max-wait-ms", "15000"])?;
    if scheduler.policy() == "4bsd" {
        scheduler.run(&["set", "--shard-cpus", "1", "--estcpu-weight", "8"])?;
    }
    let hogs = task().count(10).recorder()?;
    sleep(secs(3));
    let window = Window::open(&[&hogs])?;
    for mode in Mode::BOTH.repeat(2) {
        scheduler.run(&["set", "--mode", mode.name()])?;
        sleep(secs(3));
    }
    g.expect("longest wait, ms", longest_wait_ms(&window.close()?, &hogs))
        .at_most(1500.0);
    Ok(())
}

/// At the classic slices, a round would take 16 s under ULE and 94 s under 4BSD.
fn a_thousand_hogs(g: &mut Guest, _: Mode) -> Result<()> {
    let hogs = task().count(1000).hog()?;
    sleep(secs(23));
    let shares = measure(secs(23), &[&hogs])?.shares(&hogs);
    let stuck = shares.iter().filter(|&&share| share == 0.0).count();
    g.expect("hogs that did not run in 23 s", stuck as f64)
        .at_most(0.0);
    // 4BSD's load average would carry over to the next scenario.
    g.scheduler()?.stop()
}
