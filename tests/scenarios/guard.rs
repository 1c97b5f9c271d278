//! Mixes that would trip the watchdog but for the starvation guard, or lose a task in a race.

use scx_tests::prelude::*;

use crate::survival::{expect_prompt_kernel_threads, meddle};

pub fn scenarios() -> Vec<Scenario> {
    let eevdf = |scenario: Scenario| scenario.under("eevdf", &[]);
    vec![
        eevdf(Scenario::quick("extreme_weights", extreme_weights)),
        Scenario::quick("kernel_threads_in_a_crowd", kernel_threads_in_a_crowd).under(
            "eevdf",
            &[
                "--slice-us",
                "100000",
                "--wakeup-preempt",
                "off",
                "--max-wait-ms",
                "15000",
            ],
        ),
        Scenario::quick("a_starved_rcu_reader", a_starved_rcu_reader)
            .on(Machine::cpus(2).shift(5))
            .kernels(&["7.3"])
            .under("eevdf", &[]),
        eevdf(Scenario::full("a_thousand_hogs", a_thousand_hogs)),
        eevdf(Scenario::full(
            "reniced_while_starving",
            reniced_while_starving,
        )),
        Scenario::full("the_longest_patience", the_longest_patience)
            .on(Machine::cpus(1).shift(3))
            .under("4bsd", &["--max-wait-ms", "15000"]),
        eevdf(Scenario::full("affinity_churn", affinity_churn).on(Machine::cpus(4).shift(3))),
    ]
}

/// A round of rescues would end 5 s past the bound if it began only after --max-wait-ms.
fn the_longest_patience(g: &mut Guest) -> Result<()> {
    let _bully = task().nice(-20).hog()?;
    for (crowd, limit_s) in [(20, 16.0), (1000, 16.5)] {
        let starving = task().count(crowd).nice(19).recorder()?;
        // Its first turn does not get a recorder as far as recording.
        sleep(secs(35));
        let window = measure(secs(50), &[&starving])?;
        expect_progress(g, &window, &starving);
        let longest = waits(&window, &starving).max_us() / 1e6;
        g.expect(&format!("the longest wait of {crowd}, s"), longest)
            .between(10.0, limit_s);
    }
    Ok(())
}

fn expect_progress(g: &Guest, window: &Measurement, tasks: &[Task]) {
    let stuck = window
        .shares(tasks)
        .iter()
        .filter(|&&share| share == 0.0)
        .count();
    g.expect("tasks that never ran", stuck as f64).at_most(0.0);
}

/// By its weight, the idle task would wait for over a minute.
fn extreme_weights(g: &mut Guest) -> Result<()> {
    let idle = task().policy(Policy::Idle).slice(ms(3)).recorder()?;
    let bullies = task().count(4).nice(-20).slice(ms(100)).hog()?;
    let window = measure(secs(90), &[&idle, &bullies])?;
    g.expect("its longest wait, s", waits(&window, &idle).max_us() / 1e6)
        .at_most(5.2);
    g.expect("its share, %", window.share(&idle)).at_most(0.1);
    g.expect("rescues", g.scheduler()?.counter("rescues")? as f64)
        .at_least(10.0);
    Ok(())
}

/// At the slices that they ask for, a round would take 100 s.
fn a_thousand_hogs(g: &mut Guest) -> Result<()> {
    for hogs in [task(), task().slice(ms(100))] {
        let hogs = hogs.count(1000).hog()?;
        for _ in 0..4 {
            expect_progress(g, &measure(secs(23), &[&hogs])?, &hogs);
        }
    }
    Ok(())
}

/// With the same slice as the hogs, a kernel thread has its turn after all of them.
fn kernel_threads_in_a_crowd(g: &mut Guest) -> Result<()> {
    let _hogs = task().count(200).hog()?;
    expect_prompt_kernel_threads(g, secs(30))
}

/// The policy would leave them for 5 s at a time, and no grace period would end meanwhile.
fn a_starved_rcu_reader(g: &mut Guest) -> Result<()> {
    const MEMBARRIER_CMD_GLOBAL: i32 = 1;
    let _listed = task().cpu(0).sleeping_threads(200)?;
    let _readers = task().count(4).cpu(1).policy(Policy::Idle).spawn(|_| {
        loop {
            // SAFETY: no pointers. It walks every task in one read section.
            unsafe { libc::getpriority(libc::PRIO_USER, 0) };
        }
    })?;
    let _bullies = task().count(4).cpu(1).nice(-20).hog()?;
    let (end, mut longest) = (now() + secs(15), Duration::ZERO);
    while now() < end {
        let start = now();
        // SAFETY: no pointers. It waits for a grace period.
        ensure!(unsafe { libc::syscall(libc::SYS_membarrier, MEMBARRIER_CMD_GLOBAL, 0, 0) } == 0);
        longest = longest.max(now() - start);
        sleep(ms(100));
    }
    // The call may span two periods. The lower limit proves that a reader was caught in a section.
    g.expect("the longest wait for RCU, s", longest.as_secs_f64())
        .near(1.5, 1.0);
    Ok(())
}

/// Each change requeues the task, but does not restart the watchdog's clock.
fn reniced_while_starving(g: &mut Guest) -> Result<()> {
    let group = Cgroup::new("starved")?;
    group.set_idle(true)?;
    let starved = task().count(50).cgroup(&group).hog()?;
    let _bullies = task().count(4).nice(-20).hog()?;
    let window = Window::open(&[&starved[..1]])?;
    for round in 0..120 {
        task().nice(18 + round % 2).apply(&starved[..1])?;
        sleep(ms(500));
    }
    expect_progress(g, &window.close()?, &starved[..1]);
    Ok(())
}

fn affinity_churn(g: &mut Guest) -> Result<()> {
    meddle(g, &mut fastrand::Rng::with_seed(1), secs(90), ms(20))
}
