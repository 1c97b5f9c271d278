//! What has broken other schedulers, tried on each of ours in each mode.

mod hostile;
mod loader_faults;
mod machines;
mod reports;

use scx_tests::prelude::*;

use crate::policies::{MODES, Mode};
pub use hostile::meddle;

/// No wait may be longer, whatever the policy, at a `--max-wait-ms` of up to 10 s.
const BOUND_S: f64 = 20.0;

const PAST_THE_BOUND: Duration = secs(23);

const KERNELS: &[&str] = &["6.12", "7.3"];

/// On 6.12 a dying CPU stops the fair class's deadline server, which under sched_ext is not running.
const DEADLINE_SERVER_WARNING: &str = "dl_rq->running_bw > old";

pub fn scenarios() -> Vec<Scenario> {
    let parts = [
        reports::scenarios(),
        machines::scenarios(),
        hostile::scenarios(),
        loader_faults::scenarios(),
        vec![Scenario::quick("a_lost_task_is_noticed", a_lost_task).must_fail("never ran again")],
    ];
    parts.into_iter().flatten().collect()
}

/// `NAME_MODE` for each mode, which `body` is to load.
fn for_each_mode(
    name: &str,
    machine: Machine,
    body: fn(&mut Guest, Mode) -> Result<()>,
) -> [Scenario; 7] {
    MODES.map(|mode| {
        Scenario::full(format!("{name}_{}", mode.0), move |g| body(g, mode))
            .on(machine.clone())
            .kernels(KERNELS)
            .needs(&[&format!("scx_{}", mode.1), "stress-ng"])
    })
}

/// `NAME_MODE` for each mode, with the scheduler running.
fn under_each_mode(
    name: &str,
    machine: Machine,
    body: fn(&mut Guest) -> Result<()>,
) -> [Scenario; 7] {
    MODES.map(|(mode, policy, args)| {
        Scenario::full(format!("{name}_{mode}"), body)
            .on(machine.clone())
            .kernels(KERNELS)
            .under(policy, args)
            .needs(&["stress-ng"])
    })
}

/// Holds the waits of `tasks` to the bound during `load`, and afterwards until each has run again.
/// So a task that is lost shows, however short the load is.
fn watching(
    g: &Guest,
    who: &str,
    tasks: &[&Task],
    load: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let watcher = watch_progress(tasks, ms(250))?;
    load()?;
    let used = |task: &Task| Ok(task.usage()?.cpu);
    let before = Result::<Vec<_>>::from_iter(tasks.iter().copied().map(used))?;
    for (task, before) in tasks.iter().zip(before) {
        wait_until(who, secs(BOUND_S as u64), || Ok(used(task)? > before))
            .with_context(|| format!("{who} never ran again"))?;
    }
    g.expect(
        &format!("{who}'s longest wait, s"),
        watcher.samples(1)?.max_us() / 1e6,
    )
    .at_most(BOUND_S);
    Ok(())
}

/// The proof that [`watching`] can fail.
fn a_lost_task(g: &mut Guest) -> Result<()> {
    let lost = task().hog()?;
    watching(g, "a stopped task", &[&lost[0]], || {
        lost.signal(libc::SIGSTOP);
        endure(&lost, ms(100))
    })
}

/// Runs `load` beside an ordinary task and the two that any policy serves last.
fn with_canaries(g: &Guest, load: impl FnOnce() -> Result<()>) -> Result<()> {
    let canaries = [
        task().hog()?,
        task().nice(19).hog()?,
        task().policy(Policy::Idle).hog()?,
    ];
    let tasks = canaries.each_ref().map(|canary| &canary[0]);
    watching(g, "a canary", &tasks, load)
}

/// Gives each CPU's kernel worker jobs for `length`. The watchdog's own job must not wait 15 s.
pub fn expect_prompt_kernel_threads(g: &Guest, length: Duration) -> Result<()> {
    /// The guard's second, and the turn that may have just begun.
    const ONE_WAIT_S: f64 = 1.1;
    let (end, mut jobs) = (now() + length, Vec::new());
    while now() < end {
        sleep(ms(500));
        let start = now();
        write("/proc/sys/vm/stat_refresh", 1)?;
        jobs.push(now() - start);
    }
    let jobs = Samples::from_iter(jobs);
    g.expect("a kernel worker's median job, s", jobs.p50_us() / 1e6)
        .at_most(ONE_WAIT_S);
    // A worker that blocks in an earlier job, the one that takes over, and three more threads
    // while that starts a spare.
    g.expect("its slowest, s", jobs.max_us() / 1e6)
        .at_most(5.0 * ONE_WAIT_S);
    Ok(())
}

/// Lets `tasks` run for a while, which they must survive.
fn endure(tasks: &Tasks, length: Duration) -> Result<()> {
    sleep(length);
    tasks.family_cpu().map(drop)
}

/// `args` are words without spaces. It runs until it is dropped.
fn stress_ng(args: &str) -> Result<Tasks> {
    let args = format!("--temp-path /tmp --quiet -t 0 {args}");
    task().program("stress-ng", &Vec::from_iter(args.split_whitespace()))
}

/// What hotplug makes a kernel log about matters that a BPF scheduler has no part in.
fn allow_hotplug_messages(g: &mut Guest) -> Result<()> {
    g.allow_kernel_message("unstable");
    // A CPU that comes back may find a broadcast interrupt pending.
    g.allow_kernel_message("APIC: Stale IRR");
    if g.kernel()? == (6, 12) {
        g.allow_kernel_report(DEADLINE_SERVER_WARNING);
    }
    Ok(())
}

fn set_online(cpu: usize, online: bool) -> Result<()> {
    write(
        format!("/sys/devices/system/cpu/cpu{cpu}/online"),
        u8::from(online),
    )
}

/// Takes every CPU but the first down and up again, through the kernel's suspend path.
fn suspend() -> Result<()> {
    write("/sys/module/suspend/parameters/pm_test_delay", 1)?;
    write("/sys/power/pm_test", "processors")?;
    write("/sys/power/mem_sleep", "deep")?;
    write("/sys/power/state", "mem")
}

/// Waits until the scheduler has followed the CPUs' comings and goings.
fn await_cpus(g: &Guest) -> Result<()> {
    let scheduler = g.scheduler()?;
    let attached_here = format!("on {} CPU", g.cpus());
    // The kernel unloads it from a worker, a moment after the change.
    sleep(secs(1));
    wait_until("the restart", secs(300), || {
        let log = scheduler.log()?;
        let mut events = log
            .lines()
            .filter(|line| line.contains("running as") || line.contains("restarting"));
        let enabled = read("/sys/kernel/sched_ext/state")? == "enabled";
        Ok(enabled
            && events
                .next_back()
                .is_some_and(|line| line.contains(&attached_here)))
    })?;
    scheduler.accept_restarts().map(drop)
}
