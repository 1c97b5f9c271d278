//! Whatever happens to a loader, the host keeps scheduling and nothing leaks.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use scx_tests::prelude::*;

use super::{KERNELS, Mode, PAST_THE_BOUND, endure, for_each_mode, with_canaries};
use crate::loader::await_log;
use crate::policies::{POLICIES, needing_all};

pub fn scenarios() -> Vec<Scenario> {
    let machine = || Machine::cpus(2).shift(5);
    let stopped = for_each_mode("stopped_then_killed", machine(), stopped_then_killed);
    let mut all = Vec::from(stopped.map(|scenario| scenario.needs(&["bpftool"])));
    let shared = [
        Scenario::full("a_closed_terminal", closed_terminal).on(machine()),
        Scenario::full("a_full_run_directory", full_run).on(machine()),
        Scenario::full("two_policies_race", race).on(Machine::cpus(2).parallel()),
        Scenario::full("a_hundred_switches", switches).on(Machine::cpus(1).parallel()),
    ];
    all.extend(shared.map(|scenario| needing_all(scenario).needs(&["bpftool"]).kernels(KERNELS)));
    let stalls = Scenario::bench("attach_and_detach", stalls).on(Machine::cpus(2).memory_mib(2048));
    all.push(stalls.needs(&["scx_eevdf"]).kernels(KERNELS));
    all
}

/// Waits until the kernel has freed every BPF program, map and link. bpftool may load some itself.
fn await_no_leaks(g: &Guest) -> Result<()> {
    let mut left = String::new();
    let freed = wait_until("BPF to be freed", secs(60), || {
        sleep(ms(500));
        left = g.sh("bpftool prog; bpftool map; bpftool link")?;
        Ok(!["classic", "name cpus", "name tasks", "struct_ops"]
            .iter()
            .any(|ours| left.contains(ours)))
    });
    freed.map(drop).context(left)
}

fn stopped_then_killed(g: &mut Guest, (_, policy, args): Mode) -> Result<()> {
    let scheduler = g.load(policy, args)?;
    let hogs = task().count(4).nice(-5).hog()?;
    scheduler.signal(libc::SIGSTOP)?;
    with_canaries(g, || endure(&hogs, PAST_THE_BOUND))?;
    scheduler.assert_attached()?;
    ensure!(g.sh("bpftool prog")?.contains("classic"));

    let window = Window::open(&[&hogs])?;
    scheduler.signal(libc::SIGKILL)?;
    scheduler.await_exit()?;
    sleep(secs(1));
    g.expect("idle meanwhile, %", window.close()?.idle_pct())
        .at_most(5.0);
    await_no_leaks(g)
}

/// The loader gets SIGHUP, and its writes fail from then on.
fn closed_terminal(g: &mut Guest) -> Result<()> {
    let (mut master, mut slave, unset) = (0, 0, std::ptr::null_mut::<u8>());
    // SAFETY: both numbers are valid for the write, and then owned here alone.
    let (master, slave) = unsafe {
        ensure!(
            libc::openpty(
                &mut master,
                &mut slave,
                unset.cast(),
                unset.cast(),
                unset.cast()
            ) == 0
        );
        libc::fcntl(master, libc::F_SETFD, libc::FD_CLOEXEC);
        (File::from_raw_fd(master), File::from_raw_fd(slave))
    };
    let (mut command, terminal) = (Command::new("scx_eevdf"), slave.as_raw_fd());
    // SAFETY: only system calls, between fork and exec.
    unsafe {
        command.args(["--stats", "1"]).pre_exec(move || {
            libc::setsid();
            libc::ioctl(terminal, libc::TIOCSCTTY, 0);
            (0..3).for_each(|stream| _ = libc::dup2(terminal, stream));
            Ok(())
        })
    };
    let scheduler = g.load_with("eevdf", &mut command)?;
    sleep(secs(2));
    drop((master, slave));
    sleep(secs(5));
    scheduler.run(&["set", "--slice-us", "1234"]).map(drop)
}

fn full_run(g: &mut Guest) -> Result<()> {
    for full in ["size=4k", "nr_inodes=2"] {
        g.sh(&format!("mount -t tmpfs -o {full} tmpfs /run"))?;
        fs::write("/run/filler", [0; 4096])?;
        let scheduler = g.load("eevdf", &[])?;
        await_log(&scheduler, "running as")?;
        scheduler.run(&["status"])?;
        scheduler.stop()?;
        g.sh("umount /run")?;
    }
    Ok(())
}

fn race(g: &mut Guest) -> Result<()> {
    for round in 0..5 {
        let script = format!(
            "for policy in {0} {1}; do (scx_$policy 2>/dev/null || echo $? >>/tmp/statuses) & done
            until [ -s /tmp/statuses ]; do sleep 0.1; done
            cat /tmp/statuses /sys/kernel/sched_ext/state
            kill $(pidof scx_{0} scx_{1}); wait; cat /tmp/statuses; rm /tmp/statuses",
            POLICIES[round],
            POLICIES[(round + 1) % 5]
        );
        let seen = g.sh(&script)?;
        ensure!(
            seen == "6\nenabled\n6\n",
            "one must lose with 6, and the other run: {seen:?}"
        );
    }
    await_no_leaks(g)
}

fn switches(g: &mut Guest) -> Result<()> {
    let sleeper = task().duty_cycle(us(100), ms(20))?;
    let window = Window::open(&[&sleeper])?;
    for policy in POLICIES.iter().cycle().take(100) {
        g.under(policy, &[], |_| Ok(()))?;
    }
    let longest = window.close()?.samples(&sleeper).max_us() / 1e6;
    g.expect("a sleeper's longest wait, s", longest)
        .at_most(super::BOUND_S);
    let left = g.sh("ls -A /run/scx-classics /run/scx/root")?;
    ensure!(
        !left.contains("control") && !left.contains("stats"),
        "{left}"
    );
    await_no_leaks(g)
}

/// The longest that a sleeper is late, and that a fork takes, while the scheduler comes and goes.
fn stalls(g: &mut Guest) -> Result<()> {
    for count in [100, 10_000] {
        let _asleep = task().sleeping_threads(count)?;
        let sleeper = task().duty_cycle(us(10), ms(2))?;
        let forker = task().spawn(|probe| {
            loop {
                sleep(ms(5));
                let start = now();
                let _ = std::thread::spawn(|| ()).join();
                probe.record(start, now());
            }
        })?;
        for step in ["nothing", "attach", "detach"] {
            let window = Window::open(&[&sleeper, &forker])?;
            match step {
                "attach" => drop(g.load("eevdf", &[])?),
                "detach" => g.scheduler()?.stop()?,
                _ => {}
            }
            sleep(ms(300));
            let window = window.close()?;
            for (what, tasks) in [("a wake-up", &sleeper), ("a new thread", &forker)] {
                let label = format!("{count} tasks, {step}: {what}, ms");
                g.expect(&label, window.samples(tasks).max_us() / 1e3)
                    .report();
            }
        }
    }
    Ok(())
}
