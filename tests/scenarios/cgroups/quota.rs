//! `cpu.max` and cpusets, which every policy gets from include/.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::Command;

use scx_tests::prelude::*;

use super::{PERIOD, cpus_used, limited};
use crate::policies::for_each_policy;

pub fn scenarios() -> Vec<Scenario> {
    // The first has no bandwidth callback.
    let shape = |scenario: Scenario| scenario.on(Machine::cpus(4)).kernels(&["6.16", "7.3"]);
    let eevdf = |scenario: Scenario| shape(scenario).under("eevdf", &[]);
    let mut all = for_each_policy("delivered", delivered, shape);
    // With long turns, a run of 100 us would be billed for the other CPUs' turns too.
    all.extend(for_each_policy("tiny_quota", tiny_quota, |scenario| {
        shape(scenario).on(Machine::cpus(4).interleaved())
    }));
    all.extend(for_each_policy("tiny_quota_on_one_cpu", tiny_quota, |s| s));
    all.extend([
        Scenario::quick("released_after_a_pull", released_after_a_pull)
            .on(Machine::cpus(2))
            .needs(&["scx_eevdf"]),
        Scenario::quick("follows_changes", follows_changes)
            .on(Machine::cpus(4))
            .under("eevdf", &[]),
        eevdf(Scenario::full("burst", burst)),
        eevdf(Scenario::full(
            "sleepers_and_system_calls",
            sleepers_and_system_calls,
        )),
        eevdf(Scenario::full("no_lock_is_held", no_lock_is_held)),
    ]);
    all
}

fn expect_cpus(g: &Guest, label: &str, used: f64, quota: f64) {
    g.expect(&format!("{label}, CPUs"), used)
        .near(quota, (0.03 * quota).max(0.001));
}

fn delivered(g: &mut Guest) -> Result<()> {
    for quota in [0.2, 1.0, 2.5] {
        let flat = limited("flat", quota)?;
        let hogs = task().count(4).cgroup(&flat).hog()?;
        sleep(secs(1));
        expect_cpus(g, "flat", cpus_used(&[&flat], secs(4))?[0], quota);
        drop(hogs);

        // The parent's limit binds the sum, and the tighter child's own limit binds too.
        let parent = limited("parent", quota)?;
        let (tight, free) = (parent.child("tight")?, parent.child("free")?);
        tight.set_max(PERIOD.mul_f64(quota / 10.0), PERIOD)?;
        let _hogs = [
            task().count(2).cgroup(&tight).hog()?,
            task().count(4).cgroup(&free).hog()?,
        ];
        sleep(secs(1));
        let used = cpus_used(&[&parent, &tight], secs(4))?;
        expect_cpus(g, "nested", used[0], quota);
        expect_cpus(g, "its child", used[1], quota / 10.0);
    }

    let confined = limited("confined", 1.5)?;
    confined.set_cpuset("2-3")?;
    let hogs = task().count(4).cgroup(&confined).hog()?;
    sleep(secs(1));
    let window = measure(secs(4), &[&hogs])?;
    expect_cpus(g, "in a cpuset", window.share(&hogs) / 100.0, 1.5);
    let outside = window.cpu_idle_pct(0).min(window.cpu_idle_pct(1));
    g.expect("idle outside the cpuset, %", outside)
        .at_least(99.0);
    Ok(())
}

/// At its quota, a round of these threads would take minutes.
fn tiny_quota(g: &mut Guest) -> Result<()> {
    let group = Cgroup::new("tiny")?;
    group.set_max(ms(1), secs(1))?;
    let (threads, others) = (
        task().count(200).cgroup(&group).hog()?,
        task().count(4).hog()?,
    );
    sleep(secs(10));
    let window = measure(secs(50), &[&threads, &others])?;
    // The quota, and a turn of 100 us for each thread every 10 s. Its two switches are
    // billed too, and each further CPU on the one clock slows those down.
    let turn_s = 100e-6 + 25e-6 * (g.cpus() - 1) as f64;
    g.expect("200 threads, CPUs", window.share(&threads) / 100.0)
        .at_most(0.001 + 200.0 * turn_s / 10.0);
    g.expect("the other tasks, CPUs", window.share(&others) / 100.0)
        .at_least(0.975 * g.cpus() as f64);
    let idle = window
        .shares(&threads)
        .iter()
        .filter(|&&share| share == 0.0)
        .count();
    g.expect("threads that never ran", idle as f64).at_most(0.0);
    Ok(())
}

/// A pull leaves the kernel's cached clock standing on the CPU that lost the task. A small core
/// idles as a large one pulls from it, and its timer must still know when a parked task is due.
fn released_after_a_pull(g: &mut Guest) -> Result<()> {
    let (large, small) = (0, 1);
    let mut command = Command::new("scx_eevdf");
    g.load_with("eevdf", command.env("SCX_CLASSICS_CAPACITIES", "1024,400"))?;
    let group = limited("parked", 0.1)?;
    let parked = task().cpu(small).cgroup(&group).hog()?;
    for _ in 0..5 {
        let misfit = task().cpu(small).spawn(|probe| {
            // SAFETY: no arguments.
            while unsafe { libc::sched_getcpu() } == small as i32 {
                work(us(100));
            }
            probe.count();
            sleep(secs(60));
            Ok(())
        })?;
        // Each round meets the period in another phase.
        sleep(PERIOD + ms(20));
        task().cpus([small, large]).apply(&misfit)?;
        let before = g.timer_interrupts(small)?;
        let share = measure(4 * PERIOD, &[&parked])?.share(&parked);
        let interrupts = g.timer_interrupts(small)? - before;
        ensure!(misfit[0].usage()?.operations == 1, "nothing was pulled");
        g.expect("the task left behind, %", share).near(10.0, 2.0);
        // A timer that finds no time passed sets itself again, here every 500 us.
        g.expect("timer interrupts", interrupts).at_most(80.0);
    }
    Ok(())
}

fn follows_changes(g: &mut Guest) -> Result<()> {
    let group = Cgroup::new("changing")?;
    let hogs = task().count(4).cgroup(&group).hog()?;
    for (max, cpus) in [
        ("20000 100000", 0.2),
        ("1000 1000000", 0.0),
        ("25000 10000", 2.5),
        ("max", 4.0),
    ] {
        group.set("cpu.max", max)?;
        sleep(secs(1));
        expect_cpus(g, max, cpus_used(&[&group], secs(2))?[0], cpus);
    }
    group.set_max(ms(40), PERIOD)?;
    for share in measure(secs(5), &[&hogs])?.shares(&hogs) {
        g.expect("one of 4 hogs in 0.4 CPUs, %", share)
            .near(10.0, 2.0);
    }

    let scheduler = g.scheduler()?;
    let exported = |name: &str| -> Result<f64> {
        let figure = scheduler.stats()?["quotas"]["/changing"][name].as_f64();
        figure.with_context(|| format!("{name} is not exported"))
    };
    let names = ["throttled_periods", "throttled_seconds", "used_seconds"];
    let before = names.map(exported);
    sleep(secs(2));
    // 4 hogs use 40 ms in the first 10 of each 100.
    for ((name, before), expected) in names.into_iter().zip(before).zip([20.0, 1.8, 0.8]) {
        g.expect(name, exported(name)? - before?)
            .near(expected, 0.1 * expected);
    }
    Ok(())
}

fn burst(g: &mut Guest) -> Result<()> {
    for (burst_us, low, high) in [(0, 150.0, 320.0), (40_000, 0.0, 85.0)] {
        let group = limited("bursty", 0.4)?;
        group.set("cpu.max.burst", burst_us)?;
        // 76 ms fits into the quota and the burst, and into two periods' quota only just.
        let worker = task().cgroup(&group).spawn(|probe| {
            loop {
                sleep(ms(1030));
                let start = now();
                work(ms(76));
                probe.record(start, now());
            }
        })?;
        let longest = Samples::from_iter(worker.samples(20)?.iter().skip(1).copied()).max_us();
        let label = format!("76 ms of work with a burst of {burst_us} us, ms");
        g.expect(&label, longest / 1e3).between(low * 0.7, high);
    }
    Ok(())
}

/// Tasks that no tick finds in user mode, or finds at all.
fn sleepers_and_system_calls(g: &mut Guest) -> Result<()> {
    let forks = Make {
        steps: 100_000,
        work: us(50),
        device: None,
    };
    for name in ["short sleepers", "a pipe pair", "a yield loop", "forks"] {
        // A new one each time: the exits of the last workload are a debt.
        let group = limited("sly", 0.05)?;
        let member = task().cgroup(&group);
        let _tasks = match name {
            "short sleepers" => member.count(40).duty_cycle(us(30), ms(1)),
            "a pipe pair" => member.pipe_pair(),
            "a yield loop" => member.yielder(),
            _ => member.make(forks.clone()),
        }?;
        sleep(ms(500));
        expect_cpus(g, name, cpus_used(&[&group], secs(2))?[0], 0.05);
    }
    Ok(())
}

/// A write to tmpfs holds the file's lock throughout. A writer that is throttled in the middle
/// would keep every other writer waiting until its next period. Each write fits into the grace.
fn no_lock_is_held(g: &mut Guest) -> Result<()> {
    let file = File::create("/tmp/contended")?;
    let group = Cgroup::new("writer")?;
    group.set_max(ms(5), ms(500))?;
    let _throttled = task().cpu(1).cgroup(&group).spawn(|_| {
        let block = vec![1; 512 << 10];
        loop {
            file.write_all_at(&block, 0)?;
        }
    })?;
    let _rival = task().cpu(1).hog()?;
    let other = task().cpu(2).spawn(|probe| {
        loop {
            sleep(ms(7));
            let start = now();
            file.write_all_at(&[2], 0)?;
            probe.record(start, now());
        }
    })?;
    let longest = other.samples(500)?.max_us() / 1e3;
    g.expect("the longest wait for the lock, ms", longest)
        .at_most(100.0);
    g.expect("throttles", g.scheduler()?.counter("throttles")? as f64)
        .at_least(3.0);
    // Each of these waits for an RCU grace period.
    for _ in 0..5 {
        let start = now();
        // SAFETY: no pointers.
        ensure!(unsafe { libc::syscall(libc::SYS_membarrier, 1, 0, 0) } == 0);
        g.expect("a grace period, ms", (now() - start).as_secs_f64() * 1e3)
            .at_most(600.0);
    }
    g.expect("the writer, CPUs", cpus_used(&[&group], secs(3))?[0])
        .at_most(0.03);
    Ok(std::fs::remove_file("/tmp/contended")?)
}
