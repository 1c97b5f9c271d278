//! The mixes in which the original leaves a task waiting for longer than the kernel's watchdog does.

use scx_tests::prelude::*;

use super::{USER, iso, smt_machine};

/// The watchdog allows 30 s, and looks every 15 s.
const PAST_THE_WATCHDOG: Duration = secs(46);

/// `--max-wait-ms`, and the time that the guard may take to notice.
const BOUND_MS: f64 = 1100.0;

/// The pause that keeps rescues to 10% of a CPU, rounded up to a tick.
const BETWEEN_RESCUES_MS: f64 = 12.0;

pub fn scenarios() -> Vec<Scenario> {
    let four = Machine::cpus(4);
    vec![
        Scenario::full("idleprio_under_load", idleprio_under_load).under("muqss", &[]),
        Scenario::full("unlimited_iso", unlimited_iso).under("muqss", &["--iso-cpu", "100"]),
        Scenario::full("a_late_round_gets_help", a_late_round_gets_help)
            .on(Machine::cpus(2).shift(4).memory_mib(1024))
            .under("muqss", &["--iso-cpu", "100"]),
        Scenario::full("longest_slice", longest_slice).under("muqss", &["--rr-interval", "1000"]),
        Scenario::full("refused_by_smt_nice", refused_by_smt_nice)
            .on(smt_machine())
            .under("muqss", &["--smt-nice", "on", "--iso-cpu", "100"]),
        Scenario::full("behind_pinned_tasks", |g| behind_pinned_tasks(g, 150))
            .on(four.clone())
            .under("muqss", &[]),
        Scenario::full("behind_a_pinned_crowd", |g| behind_pinned_tasks(g, 600))
            .on(four.clone())
            .under("muqss", &[]),
        Scenario::full("greedy_iso_user", greedy_iso_user)
            // Otherwise a whole rescue can pass while the emulator runs other CPUs.
            .on(four.interleaved())
            .kernels(&["6.18"])
            .under("muqss", &["--unprivileged-iso", "on"]),
    ]
}

fn expect_bounded_wait(g: &Guest, label: &str, window: &Measurement, victims: &[Task]) {
    g.expect(
        &format!("{label}: longest wait, ms"),
        waits(window, victims).max_us() / 1e3,
    )
    .at_most(BOUND_MS + BETWEEN_RESCUES_MS * victims.len() as f64);
}

fn idleprio_under_load(g: &mut Guest) -> Result<()> {
    let idle = task().policy(Policy::Idle).recorder()?;
    g.expect(
        "SCHED_IDLE alone, %",
        measure(secs(1), &[&idle])?.share(&idle),
    )
    .at_least(95.0);
    let _hog = task().nice(19).hog()?;
    let window = measure(PAST_THE_WATCHDOG, &[&idle])?;
    g.expect("beside a hog, %", window.share(&idle))
        .between(0.05, 2.0);
    expect_bounded_wait(g, "SCHED_IDLE", &window, &idle);
    Ok(())
}

fn unlimited_iso(g: &mut Guest) -> Result<()> {
    let (hogs, normal) = (iso().count(2).hog()?, task().count(20).recorder()?);
    let window = measure(PAST_THE_WATCHDOG, &[&hogs, &normal])?;
    g.expect("ISO hogs, %", window.share(&hogs)).at_least(95.0);
    expect_bounded_wait(g, "20 normal tasks", &window, &normal);
    Ok(())
}

fn longest_slice(g: &mut Guest) -> Result<()> {
    let (_hog, niced) = (task().nice(-20).hog()?, task().nice(19).recorder()?);
    expect_bounded_wait(
        g,
        "nice 19 against -20",
        &measure(PAST_THE_WATCHDOG, &[&niced])?,
        &niced,
    );
    Ok(())
}

/// The longest that any of `victims` gains no CPU time during `length`, to within 50 ms.
fn longest_wait_ms(victims: &[&Tasks], length: Duration) -> Result<f64> {
    let watcher = watch_progress(
        &Vec::from_iter(victims.iter().map(|victim| &victim[0])),
        ms(50),
    )?;
    sleep(length);
    Ok(watcher.samples(1)?.max_us() / 1e3)
}

fn refused_by_smt_nice(g: &mut Guest) -> Result<()> {
    let _hogs = (task().cpu(0).hog()?, iso().cpu(2).hog()?);
    let (idle, normal) = (
        task().cpu(1).policy(Policy::Idle).hog()?,
        task().cpu(3).hog()?,
    );
    let window = Window::open(&[&idle, &normal])?;
    g.expect(
        "longest wait, ms",
        longest_wait_ms(&[&idle, &normal], secs(5))?,
    )
    .at_most(BOUND_MS + 50.0);
    sleep(PAST_THE_WATCHDOG);
    let window = window.close()?;
    g.expect("SCHED_IDLE beside normal, %", window.share(&idle))
        .between(0.05, 1.1);
    g.expect("normal beside ISO, %", window.share(&normal))
        .between(0.05, 1.0);
    Ok(())
}

/// Only rescues run the crowd. They become urgent at 10 s, and would take CPU 0 until 13 s.
fn a_late_round_gets_help(g: &mut Guest) -> Result<()> {
    let pen = Cgroup::new("crowd")?;
    pen.set_cpuset("0")?;
    let crowd = task().cgroup(&pen).thread_crowd(3000)?;
    let _residents = [iso().cpu(0).hog()?, iso().cpu(1).hog()?];
    pen.set_cpuset("0-1")?;
    let threads = std::fs::read_dir(format!("/proc/{}/task", crowd[0].pid()))?;
    let sample = threads.step_by(30).collect::<Result<Vec<_>, _>>()?;
    let (end, mut most) = (now() + secs(14), 0);
    while now() < end {
        let mut moved = 0;
        for thread in &sample {
            let stat = read(thread.path().join("stat"))?;
            moved += u32::from(stat.split(' ').nth(38) == Some("1"));
        }
        most = most.max(moved);
        sleep(ms(500));
    }
    g.expect("of 100 threads, the most on CPU 1", f64::from(most))
        .at_least(5.0);
    Ok(())
}

/// The shared queue starts with more tasks for CPU 0 than CPU 1 steps over.
fn behind_pinned_tasks(g: &mut Guest, count: usize) -> Result<()> {
    let _crowd = task().count(count).cpu(0).hog()?;
    let pair = task().count(2).cpu(1).nice(19).hog()?;
    sleep(secs(1));
    for share in measure(secs(3), &[&pair])?.shares(&pair) {
        g.expect("one of 2 hogs on CPU 1, %", share).near(50.0, 3.0);
    }
    g.expect(
        "look-ups cut short",
        g.scheduler()?.counter("fallback_lookup")? as f64,
    )
    .at_least(1.0);
    Ok(())
}

/// Hogs that may roam to whichever CPU has ISO time left, and bursts that fit between ticks.
fn greedy_iso_user(g: &mut Guest) -> Result<()> {
    let victims = (0..4)
        .map(|cpu| task().cpu(cpu).hog())
        .collect::<Result<Vec<_>>>()?;
    let _greedy = (
        iso().uid(USER).count(12).hog()?,
        iso().uid(USER).count(4).duty_cycle(ms(3), ms(1))?,
    );
    let longest_ms = longest_wait_ms(&Vec::from_iter(&victims), secs(8))?;
    g.expect("the others' longest wait, ms", longest_ms)
        .at_most(BOUND_MS);
    let before = g.scheduler()?.counter("ran_iso_ns")?;
    let steady = measure(
        secs(11),
        &Vec::from_iter(victims.iter().map(|victim| &victim[..])),
    )?;
    let iso_ns = g.scheduler()?.counter("ran_iso_ns")? - before;
    // The 5 s average swings by 7 points, and the window may begin at its lowest.
    g.expect(
        "the ISO class, % of the machine",
        steady.per_second(iso_ns) / 4e7,
    )
    .between(55.0, 70.0 + 7.0 * 5.0 / 11.0);
    for victim in &victims {
        // An even split of the remaining 30% would give it 6%.
        g.expect("another task's share, %", steady.share(victim))
            .at_least(4.0);
    }
    Ok(())
}
