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

/// The instructions of one busy CPU for each switch: outside the process `watcher`, and inside it.
fn instructions_per_switch(load: &Tasks, settle: Duration, watcher: i32) -> Result<[f64; 2]> {
    let counters =
        || Ok::<_, anyhow::Error>((now(), Usage::of_pid(watcher)?.cpu, context_switches()?));
    load.signal(libc::SIGCONT);
    sleep(settle);
    let before = counters()?;
    sleep(2 * settle);
    let after = counters()?;
    load.signal(libc::SIGSTOP);
    sleep(ms(200));
    let inside = after.1 - before.1;
    let each = |time: Duration| time.as_nanos() as f64 / (after.2 - before.2) as f64;
    Ok([after.0 - before.0 - inside, inside].map(each))
}

fn compare(g: &Guest, load: &Tasks, settle: Duration, commands: &[&str]) -> Result<()> {
    // The first turn starts from new queues, unlike the later ones. The first process only sleeps.
    instructions_per_switch(load, settle, 1)?;
    let [alone, _] = instructions_per_switch(load, settle, 1)?;
    g.expect("a wake-up and switch alone, instructions", alone)
        .report();
    for command in commands {
        let mut watcher = Command::new("scx_ab");
        let watcher = watcher
            .args(command.split(' '))
            .stdout(Stdio::piped())
            .spawn()?;
        let pid = watcher.id() as i32;
        wait_until("it to settle", PATIENCE, || {
            let before = Usage::of_pid(pid)?.cpu;
            sleep(ms(700));
            Ok(Usage::of_pid(pid)?.cpu - before < ms(10))
        })?;
        let [outside, inside] = instructions_per_switch(load, settle, pid)?;
        g.expect(&format!("added by {command}"), outside - alone)
            .at_most(BUDGET);
        g.expect("and in its own process", inside).report();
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
    compare(g, &crowd, ms(300), &commands)
}
