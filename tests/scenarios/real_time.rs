//! A real-time task takes a CPU at a bad moment. The task that loses it must move to another.

use scx_tests::prelude::*;

use crate::policies::{for_each_policy, on};

pub fn scenarios() -> Vec<Scenario> {
    let two = || Machine::cpus(2);
    let mut all = vec![
        Scenario::quick("displaces_a_target", displaces_a_target)
            .on(two().interleaved())
            .under("eevdf", &[]),
    ];
    // Earlier kernels cannot hand such a task back.
    all.extend(for_each_policy(
        "overtakes_a_wakee",
        overtakes_a_wakee,
        on(two(), &["7.3"]),
    ));
    all
}

/// Sleeps until exactly `at`, and records how long after that it has done its `amount` of work.
fn job_at(member: Builder, at: Duration, amount: Duration) -> Result<Tasks> {
    member.spawn(|probe| {
        // SAFETY: the call takes no pointers.
        ensure!(unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 1) } == 0);
        sleep_until(at);
        work(amount);
        probe.record(at, now());
        Ok(())
    })
}

/// How many ms a job of 2 ms takes that wakes on CPU 1 `at`, and loses that `after` so long.
fn time_of_victim(at: Duration, after: Duration) -> Result<f64> {
    let victim = job_at(task().cpu(1).comm("victim"), at, ms(2))?;
    let thief = job_at(task().cpu(1).policy(Policy::Fifo(5)), at + after, ms(300))?;
    sleep_until(at - ms(20));
    task().cpus([0, 1]).apply(&victim)?;
    thief.wait()?;
    victim.wait()?;
    Ok(victim[0].spans()?[0].length().as_secs_f64() * 1e3)
}

/// One interrupt wakes both, so the CPU goes from idle to the real-time task.
fn overtakes_a_wakee(g: &mut Guest) -> Result<()> {
    // Each is another way into the local queue.
    for (histograms, handoff) in [("off", "on"), ("on", "on"), ("off", "off")] {
        g.scheduler()?
            .run(&["set", "--histograms", histograms, "--handoff", handoff])?;
        g.expect(
            &format!("histograms {histograms}, hand-offs {handoff}: its time, ms"),
            time_of_victim(now() + ms(100), Duration::from_nanos(2))?,
        )
        .at_most(10.0);
    }
    g.scheduler()?.run(&["reset"]).map(drop)
}

/// No CPU is idle at that moment, but one is soon after.
fn displaces_a_target(g: &mut Guest) -> Result<()> {
    g.scheduler()?
        .run(&["set", "--rule", "comm=victim:latency=200us"])?;
    let at = now() + ms(100);
    let _other = job_at(task().cpu(0), at - ms(1), ms(3))?;
    g.expect("its time, ms", time_of_victim(at, us(500))?)
        .at_most(15.0);
    g.scheduler()?.run(&["reset", "rules"]).map(drop)
}
