//! What watching adds to a switch, with two tasks and with ten thousand.

use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use scx_tests::prelude::*;

use crate::ab::PATIENCE;

const BUDGET: f64 = 1000.0;
const CGROUPS: usize = 2000;
const THREADS: usize = 5;

pub fn scenarios() -> Vec<Scenario> {
    let large = Machine::cpus(1).memory_mib(2048);
    vec![
        Scenario::bench("why_cost_in_a_pipe", in_a_pipe),
        Scenario::bench("why_cost_in_a_crowd", in_a_crowd)
            .on(large)
            .kernels(&["6.18"]),
    ]
}

/// On one busy CPU, whatever else the machine does counts too, `scx_ab`'s own process included.
fn instructions_per_switch(load: &Tasks, settle: Duration) -> Result<f64> {
    load.signal(libc::SIGCONT);
    sleep(settle);
    let (start, switches) = (now(), context_switches()?);
    sleep(2 * settle);
    let each = (now() - start).as_nanos() as f64 / (context_switches()? - switches) as f64;
    load.signal(libc::SIGSTOP);
    sleep(ms(200));
    Ok(each)
}

fn compare(g: &Guest, load: &Tasks, settle: Duration, commands: &[&str]) -> Result<()> {
    let alone = instructions_per_switch(load, settle)?;
    g.expect("a wake-up and switch alone, instructions", alone)
        .report();
    for command in commands {
        let mut watcher = Command::new("scx_ab");
        let watcher = watcher
            .args(command.split(' '))
            .stdout(Stdio::piped())
            .spawn()?;
        let schedstat = || Ok::<_, anyhow::Error>(Usage::of_pid(watcher.id() as i32)?.sleeps);
        wait_until("its first readings", PATIENCE, || Ok(schedstat()? > 20))?;
        sleep(ms(500));
        let added = instructions_per_switch(load, settle)? - alone;
        g.expect(&format!("added by {command}"), added)
            .at_most(BUDGET);
        g.sh(&format!("kill -INT {}", watcher.id()))?;
        let text = String::from_utf8(watcher.wait_with_output()?.stdout)?;
        println!("{}", Vec::from_iter(text.lines().take(8)).join("\n"));
    }
    Ok(())
}

fn in_a_pipe(g: &mut Guest) -> Result<()> {
    let (web, _other) = (Cgroup::new("web")?, Cgroup::new("other")?);
    let pair = task().cgroup(&web).pipe_pair()?;
    let commands = [
        "why --cgroup /web --for 1h",
        "why --cgroup /other --for 1h",
        "top --by cgroup --interval 1h",
        "top --by comm --interval 1h",
    ];
    compare(g, &pair, ms(50), &commands)
}

/// Threads that pass a token round, once the process has been continued.
fn ring(probe: &Probe) -> Result<()> {
    static TURN: AtomicUsize = AtomicUsize::new(0);
    fn pass(place: usize, next: &thread::Thread) -> ! {
        loop {
            while TURN.load(SeqCst) != place + 1 {
                thread::park();
            }
            TURN.store((place + 1) % THREADS + 1, SeqCst);
            next.unpark();
        }
    }
    let mut next = thread::current();
    for place in (1..THREADS).rev() {
        let builder = thread::Builder::new().stack_size(64 << 10);
        next = builder.spawn(move || pass(place, &next))?.thread().clone();
    }
    probe.count();
    // SAFETY: takes no pointers.
    unsafe { libc::raise(libc::SIGSTOP) };
    TURN.store(1, SeqCst);
    pass(0, &next)
}

fn in_a_crowd(g: &mut Guest) -> Result<()> {
    let pods = Cgroup::new("pods")?;
    let cgroups = (0..CGROUPS).map(|n| pods.child(&n.to_string()));
    let cgroups = cgroups.collect::<Result<Vec<_>>>()?;
    let crowd = task().count(CGROUPS).spawn(ring)?;
    for (process, cgroup) in crowd.iter().zip(&cgroups) {
        task().cgroup(cgroup).apply_to_pid(process.pid())?;
    }
    for process in crowd.iter() {
        let status = format!("/proc/{}/status", process.pid());
        wait_until("its threads", PATIENCE, || {
            Ok(read(&status)?.contains("(stopped)"))
        })?;
    }
    let commands = [
        "why --cgroup /pods/* --for 1h",
        "why --cgroup /pods/7 --for 1h",
        "top --by cgroup --interval 1s",
    ];
    compare(g, &crowd, ms(400), &commands)
}
