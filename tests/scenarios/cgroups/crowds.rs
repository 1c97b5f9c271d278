//! `cpu.max` against many threads, short lives, long system calls and a CPU that is taken away.

use std::fs::File;
use std::io::Read;
use std::sync::{Arc, Barrier};

use scx_tests::prelude::*;

use super::tenants::{Tenant, start_thread};
use super::{PERIOD, cpus_used, limited, nested};
use crate::policies::for_each_policy;

/// Of the guests' kernels.
const TICK: Duration = ms(4);

type Body = fn(&mut Guest) -> Result<()>;

pub fn scenarios() -> Vec<Scenario> {
    let cases: [(&str, usize, Body); 7] = [
        ("short_lives", 1, short_lives),
        ("a_thousand_at_once", 1, a_thousand_at_once),
        ("long_calls", 1, long_calls),
        ("a_light_thread", 1, a_light_thread),
        ("stop_freeze_and_kill", 2, stop_freeze_and_kill),
        ("deep", 2, deep),
        ("behind_a_real_time_task", 2, behind_a_real_time_task),
    ];
    let mut all = vec![
        Scenario::full("a_virtual_cpu", a_virtual_cpu)
            .on(Machine::cpus(1).shift(3).virtualising())
            .kernels(&["6.18"])
            .under("eevdf", &[]),
        Scenario::quick("many_threads", |g| {
            short_lives(g).and_then(|()| a_thousand_at_once(g))
        })
        .under("ule", &[]),
        Scenario::full("a_core_dump", a_core_dump).under("ule", &[]),
        Scenario::full("killed_tenants", killed_tenants).under("ule", &[]),
        Scenario::full("partial", partial)
            .on(Machine::cpus(2))
            .under("eevdf", &["--partial"]),
    ];
    all.extend(for_each_policy(
        "hides_no_starving_task",
        hides_no_starving_task,
        |s| s.on(Machine::cpus(1).memory_mib(2048)),
    ));
    for (name, cpus, body) in cases {
        all.extend(for_each_policy(name, body, |s| s.on(Machine::cpus(cpus))));
    }
    all
}

/// The time and a cgroup's usage, every 5 ms.
struct History(Vec<(Duration, Duration)>);

impl History {
    fn record(group: &Cgroup, length: Duration) -> Result<Self> {
        let (end, mut readings) = (now() + length, Vec::new());
        while now() < end {
            readings.push((now(), group.usage()?));
            sleep(ms(5));
        }
        Ok(Self(readings))
    }

    fn longest_pause_ms(&self) -> f64 {
        let pauses = self.0.chunk_by(|a, b| a.1 == b.1);
        let longest = pauses
            .map(|pause| pause[pause.len() - 1].0 - pause[0].0)
            .max();
        longest.unwrap_or_default().as_secs_f64() * 1e3
    }

    /// The most that it used between two pauses, which is within one period.
    fn longest_burst_ms(&self) -> f64 {
        let mut paused: Vec<_> = self
            .0
            .windows(2)
            .filter(|w| w[0].1 == w[1].1)
            .map(|w| w[0].1)
            .collect();
        paused.push(self.0[self.0.len() - 1].1);
        let longest = paused.windows(2).map(|w| w[1] - w[0]).max();
        longest.map_or(f64::NAN, |burst| burst.as_secs_f64() * 1e3)
    }

    /// The kernel's scheduler pauses for a period at most in these scenarios.
    fn expect(&self, g: &Guest, quota: f64) {
        let limit = PERIOD.mul_f64(quota) + TICK * g.cpus() as u32;
        g.expect("in one period, ms", self.longest_burst_ms())
            .at_most(limit.as_secs_f64() * 1e3);
        g.expect("the longest pause, ms", self.longest_pause_ms())
            .at_most(300.0);
    }
}

fn expect_quota(g: &Guest, group: &Cgroup, quota: f64) -> Result<()> {
    let history = History::record(group, secs(2))?;
    history.expect(g, quota);
    g.expect("CPUs", cpus_used(&[group], secs(2))?[0])
        .near(quota, 0.03 * quota);
    Ok(())
}

fn short_lives(g: &mut Guest) -> Result<()> {
    let group = limited("heirs", 0.02)?;
    let _heirs = Tenant::Heirs(1, ms(1)).start(task().cgroup(&group))?;
    sleep(ms(500));
    expect_quota(g, &group, 0.02)
}

/// A process whose `count` threads sleep until `start`, and then do this.
fn crowd(group: &Cgroup, count: usize, start: Duration, body: fn()) -> Result<Tasks> {
    let tasks = task().cgroup(group).spawn(|probe| {
        let ready = Arc::new(Barrier::new(count + 1));
        for ready in vec![ready.clone(); count] {
            start_thread(move || {
                ready.wait();
                sleep_until(start);
                body();
            });
        }
        ready.wait();
        probe.count();
        sleep(secs(3600));
        Ok(())
    })?;
    wait_until("the threads to start", secs(60), || {
        Ok(tasks[0].usage()?.operations > 0)
    })?;
    ensure!(now() + ms(100) < start, "the threads were slow to start");
    Ok(tasks)
}

/// How long it takes until `cgroup.events` has this line, in ms.
fn time_until(group: &Cgroup, event: &str) -> Result<f64> {
    let (start, events) = (now(), group.path().join("cgroup.events"));
    wait_until(event, secs(60), || Ok(read(&events)?.contains(event)))?;
    Ok((now() - start).as_secs_f64() * 1e3)
}

fn a_thousand_at_once(g: &mut Guest) -> Result<()> {
    let (group, start) = (Cgroup::new("crowd")?, now() + secs(1));
    let _crowd = crowd(&group, 1000, start, || work(secs(3600)))?;
    sleep_until(start - ms(50));
    group.set_max(ms(10), PERIOD)?;
    expect_quota(g, &group, 0.1)?;
    group.set("cgroup.kill", 1)?;
    // The kernel's scheduler takes 500.
    g.expect("a kill, ms", time_until(&group, "populated 0")?)
        .at_most(1200.0);
    Ok(())
}

/// The audit after each scenario would find a seat that they have left unusable.
fn killed_tenants(g: &mut Guest) -> Result<()> {
    let groups = (0..8).map(|number| limited(&format!("tenant{number}"), 0.01));
    let groups = groups.collect::<Result<Vec<_>>>()?;
    let hogs = groups.iter().map(|group| task().cgroup(group).hog());
    let _hogs = hogs.collect::<Result<Vec<_>>>()?;
    sleep(ms(500));
    for group in &groups {
        group.set("cgroup.kill", 1)?;
        g.expect("a kill, ms", time_until(group, "populated 0")?)
            .at_most(200.0);
    }
    sleep(secs(1));
    Ok(())
}

/// A process that dumps core is as good as dead, but nobody waits for it, and that is real work.
fn a_core_dump(g: &mut Guest) -> Result<()> {
    let (group, start) = (Cgroup::new("crashing")?, now() + secs(1));
    let _process = task().cgroup(&group).spawn(|_| {
        let _memory = std::hint::black_box(vec![1u8; 64 << 20]);
        let limit = libc::rlimit {
            rlim_cur: libc::RLIM_INFINITY,
            rlim_max: libc::RLIM_INFINITY,
        };
        // SAFETY: the limit outlives the call.
        ensure!(unsafe { libc::setrlimit(libc::RLIMIT_CORE, &limit) } == 0);
        std::env::set_current_dir("/tmp")?;
        sleep_until(start);
        std::process::abort()
    })?;
    sleep_until(start - ms(50));
    group.set_max(ms(5), PERIOD)?;
    let before = group.usage()?;
    let periods = time_until(&group, "populated 0")? / 100.0;
    let used_ms = (group.usage()? - before).as_secs_f64() * 1e3;
    g.sh("rm /tmp/core*")?;
    g.expect("the dump took, ms", used_ms).at_least(30.0);
    // The exit itself, which frees the memory, is not held.
    g.expect("of that within the quota, %", 500.0 * periods / used_ms)
        .at_least(60.0);
    Ok(())
}

fn long_calls(g: &mut Guest) -> Result<()> {
    let (group, start) = (Cgroup::new("readers")?, now() + ms(500));
    let _readers = crowd(&group, 100, start, || {
        let (mut source, mut block) = (File::open("/dev/urandom").unwrap(), vec![0; 300_000]);
        loop {
            source.read_exact(&mut block).unwrap();
        }
    })?;
    let _hog = task().hog()?;
    group.set_max(ms(10), PERIOD)?;
    sleep_until(start + ms(500));
    expect_quota(g, &group, 0.1)
}

fn a_virtual_cpu(g: &mut Guest) -> Result<()> {
    let group = limited("machine", 0.2)?;
    let spinning = super::virtual_cpu::start(g, task().cgroup(&group))?;
    sleep(ms(500));
    expect_quota(g, &group, 0.2)?;
    spinning[0].usage().map(drop)
}

/// A thread that needs next to nothing gets it, although hogs have used the quota up.
fn a_light_thread(g: &mut Guest) -> Result<()> {
    let group = limited("mixed", 0.2)?;
    let _hogs = task().count(4).cgroup(&group).hog()?;
    let light = Sleeper {
        work: us(5),
        sleep: ms(30)..=ms(50),
    };
    let waits = task().cgroup(&group).sleeper_with(light)?.samples(200)?;
    g.expect("its median wait, us", waits.p50_us())
        .at_most(200.0);
    g.expect("its longest, ms", waits.max_us() / 1e3)
        .at_most(200.0);
    Ok(())
}

/// Held threads are the oldest of a CPU's waiters, which is where the guard looks first.
fn hides_no_starving_task(g: &mut Guest) -> Result<()> {
    g.scheduler()?
        .run(&["set", "--max-wait-ms", "300", "--for", "30s"])?;
    let (group, start) = (Cgroup::new("parked")?, now() + secs(4));
    let _parked = crowd(&group, 10_000, start, || work(secs(3600)))?;
    sleep_until(start - ms(50));
    group.set_max(ms(1), secs(1))?;
    sleep(secs(1));
    let _hog = task().nice(-20).hog()?;
    let starving = task().policy(Policy::Idle).recorder()?;
    sleep(secs(1));
    let window = measure(secs(4), &[&starving])?;
    ensure!(window.spans(&starving[0]).len() >= 5, "it hardly ran");
    g.expect(
        "the longest wait, ms",
        waits(&window, &starving).max_us() / 1e3,
    )
    .at_most(700.0);
    group.set("cgroup.kill", 1)?;
    time_until(&group, "populated 0").map(drop)
}

fn stop_freeze_and_kill(g: &mut Guest) -> Result<()> {
    let group = Cgroup::new("halted")?;
    let hogs = task().count(256).cgroup(&group).hog()?;
    let threads = task().cgroup(&group).thread_crowd(64)?;
    group.set_max(ms(10), PERIOD)?;
    let until_all = |state: &str, tasks: &[Task]| {
        let start = now();
        for task in tasks {
            for thread in std::fs::read_dir(format!("/proc/{}/task", task.pid()))?.flatten() {
                let is_there =
                    || Ok(read(thread.path().join("stat")).map_or(true, |s| s.contains(state)));
                wait_until(state, secs(60), is_there)?;
            }
        }
        Ok::<_, anyhow::Error>((now() - start).as_secs_f64() * 1e3)
    };
    // The kernel's scheduler takes 350 to stop the hogs, and a period at least for anything.
    for (name, tasks, limit) in [
        ("256 hogs", &hogs, 900.0),
        ("64 threads among them", &threads, 400.0),
    ] {
        sleep(secs(1));
        tasks.signal(libc::SIGSTOP);
        g.expect(&format!("stopping {name}, ms"), until_all(") T ", tasks)?)
            .at_most(limit);
        tasks.signal(libc::SIGCONT);
    }
    sleep(secs(1));
    group.set("cgroup.freeze", 1)?;
    g.expect("freezing all, ms", time_until(&group, "frozen 1")?)
        .at_most(900.0);
    group.set("cgroup.freeze", 0)?;
    // A thread is seldom preempted just between taking the signal and starting to exit.
    let mut crowds = vec![threads];
    group.set("cpu.max", "max")?;
    for _ in 0..7 {
        crowds.push(task().cgroup(&group).thread_crowd(64)?);
    }
    group.set_max(ms(10), PERIOD)?;
    for threads in &crowds {
        sleep(secs(1));
        threads.signal(libc::SIGKILL);
        g.expect("killing 64 threads alone, ms", until_all(") Z ", threads)?)
            .at_most(400.0);
    }
    Ok(())
}

/// The limit is far above the tasks, or itself below the levels that are followed one by one.
fn deep(g: &mut Guest) -> Result<()> {
    for (depth, limited_at) in [(33, 1), (100, 1), (100, 80)] {
        let levels = nested(&vec!["d"; depth])?;
        levels[depth - limited_at].set_max(ms(5), PERIOD)?;
        let _hogs = task().count(2).cgroup(&levels[0]).hog()?;
        sleep(ms(500));
        let label = format!("limited at level {limited_at} of {depth}, CPUs");
        g.expect(&label, cpus_used(&[&levels[0]], secs(2))?[0])
            .near(0.05, 0.0015);
    }
    Ok(())
}

/// The CPU on which a task is held cannot release it, so another must come for it.
fn behind_a_real_time_task(g: &mut Guest) -> Result<()> {
    for others in [0, 1] {
        let group = limited("held", 0.2)?;
        let _other = task().count(others).cpu(0).hog()?;
        let held = task().cpu(1).cgroup(&group).hog()?;
        // It is throttled when the usage stands still.
        let mut last = Duration::MAX;
        wait_until("a pause", secs(5), || {
            let usage = group.usage()?;
            Ok(std::mem::replace(&mut last, usage) == usage)
        })?;
        task().cpus([0, 1]).apply(&held)?;
        let _real_time = task().cpu(1).policy(Policy::Fifo(10)).job(ms(900))?;
        let pause = History::record(&group, ms(800))?.longest_pause_ms();
        g.expect(
            &format!("beside {others} hogs: the longest pause, ms"),
            pause,
        )
        .at_most(284.0);
    }
    Ok(())
}

/// The kernel's scheduler has one task of a cgroup and ours the other. They share one quota.
fn partial(g: &mut Guest) -> Result<()> {
    g.allow_kernel_message("stat_runtime require the kernel parameter");
    for fair_work in [ms(10), ms(100)] {
        let group = limited("both", 0.3)?;
        let _fair = task()
            .cpu(0)
            .cgroup(&group)
            .duty_cycle(fair_work, ms(100) - fair_work)?;
        let ours = task().cpu(1).policy(Policy::Ext).cgroup(&group).hog()?;
        sleep(secs(1));
        g.expect("both together, CPUs", cpus_used(&[&group], secs(4))?[0])
            .near(0.3, 0.015);
        if fair_work < ms(30) {
            g.expect("ours, %", measure(secs(2), &[&ours])?.share(&ours))
                .near(20.0, 2.0);
        }
    }
    Ok(())
}
