//! What watching adds to a switch, with two tasks and with ten thousand.

use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use scx_tests::prelude::*;

use crate::ab::PATIENCE;
use crate::overhead::timed_programs;

const BUDGET: f64 = 1000.0;
const CGROUPS: usize = 2000;
const THREADS: usize = 5;
const PIPE_SETTLES: Duration = ms(50);
const CROWD_SETTLES: Duration = ms(300);

pub fn scenarios() -> Vec<Scenario> {
    let large = Machine::cpus(1).memory_mib(2048);
    vec![
        Scenario::bench("why_cost_in_a_pipe", in_a_pipe),
        Scenario::bench("why_cost_in_a_crowd", in_a_crowd)
            .on(large)
            .needs(&["bpftool"]),
    ]
}

/// The instructions of one busy CPU in a turn of a load, for each switch.
struct Turn {
    switches: f64,
    /// Outside the watcher's process, and inside it.
    outside: f64,
    inside: f64,
}

/// With `timing`, the kernel times BPF programs meanwhile.
fn turn(load: &Tasks, settle: Duration, watcher: i32, timing: bool) -> Result<Turn> {
    let counters = |timing| {
        write("/proc/sys/kernel/bpf_stats_enabled", u8::from(timing))?;
        Ok::<_, anyhow::Error>((now(), Usage::of_pid(watcher)?.cpu, context_switches()?))
    };
    load.signal(libc::SIGCONT);
    sleep(settle);
    let before = counters(timing)?;
    sleep(2 * settle);
    let after = counters(false)?;
    load.signal(libc::SIGSTOP);
    sleep(ms(200));
    let (switches, inside) = ((after.2 - before.2) as f64, after.1 - before.1);
    let each = |time: Duration| time.as_nanos() as f64 / switches;
    Ok(Turn {
        switches,
        outside: each(after.0 - before.0 - inside),
        inside: each(inside),
    })
}

/// The instructions of BPF programs for each switch, by the kernel's timing; and the watcher's own.
fn timed(g: &Guest, load: &Tasks, settle: Duration, watcher: i32) -> Result<[f64; 2]> {
    let total = || -> Result<f64> {
        let programs = timed_programs(g, || Ok(()))?;
        Ok(programs
            .iter()
            .flat_map(|p| p["run_time_ns"].as_f64())
            .sum())
    };
    let before = total()?;
    let turn = turn(load, settle, watcher, true)?;
    Ok([(total()? - before) / turn.switches, turn.inside])
}

/// Holds what each command adds to the budget: in the `pair`'s pipe, or else in the `crowd`.
///
/// In a crowd the kernel's own cost varies by a thousand instructions from turn to turn, so no
/// difference can be taken. The programs are timed there, and the pipe shows how far that errs.
fn compare(g: &Guest, pair: &Tasks, crowd: Option<&Tasks>, commands: &[&str]) -> Result<()> {
    // The first turn starts from new queues, unlike the later ones. The first process only sleeps.
    turn(pair, PIPE_SETTLES, 1, false)?;
    if let Some(crowd) = crowd {
        turn(crowd, CROWD_SETTLES, 1, false)?;
    }
    for command in commands {
        let alone = turn(pair, PIPE_SETTLES, 1, false)?.outside;
        g.expect("a wake-up and switch in the pipe, instructions", alone)
            .report();
        let mut watcher = Command::new("scx_ab")
            .args(command.split(' '))
            .stdout(Stdio::piped())
            .spawn()?;
        let pid = watcher.id() as i32;
        wait_until("it to settle", PATIENCE, || {
            let before = Usage::of_pid(pid)?.cpu;
            sleep(ms(700));
            Ok(Usage::of_pid(pid)?.cpu - before < ms(10))
        })?;
        // The start leaves the kernel some work, which is no switch's.
        sleep(secs(1));
        let watched = turn(pair, PIPE_SETTLES, pid, false)?;
        let (mut added, mut inside) = (watched.outside - alone, watched.inside);
        if let Some(crowd) = crowd {
            let missed = added - timed(g, pair, PIPE_SETTLES, pid)?[0];
            g.expect("missed by timing the programs", missed).report();
            let [programs, own] = timed(g, crowd, CROWD_SETTLES, pid)?;
            (added, inside) = (programs + missed.max(0.0), own);
        }
        ensure!(watcher.try_wait()?.is_none(), "{command} ended early");
        g.expect(&format!("added by {command}"), added)
            .at_most(BUDGET);
        g.expect("and in its own process", inside).report();
        g.sh(&format!("kill -INT {pid}"))?;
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
    compare(g, &pair, None, &commands)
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
    let pair = task().pipe_pair()?;
    compare(g, &pair, Some(&crowd), &commands)
}
