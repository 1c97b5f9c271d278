//! Runs the host's plan, with the checks that surround every scenario.

use std::fmt::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc::{self, Sender};
use std::{fs, io, thread};

use anyhow::{Context, Result, anyhow};
use scx_bench::{Policy, read, task};

use super::kernel_log::{KernelLog, Message, without_reports};
use super::scheduler::{LOG_FOLDER, is_disabled};
use super::{Guest, Scheduler};
use crate::Scenario;
use crate::protocol::{EVENT_MARK, Event, Order, PLAN_PATH, Plan};

/// Runs the scenarios that the host chose, until one leaves the machine unfit for the next.
pub fn run(all: &[Scenario]) -> Result<ExitCode> {
    let plan: Plan = serde_json::from_str(&read(PLAN_PATH).context("this is not a guest")?)?;
    for (name, value) in &plan.variables {
        // SAFETY: there is no other thread yet.
        unsafe { std::env::set_var(name, value) };
    }
    let find = |name: &String| {
        all.iter()
            .find(|scenario| scenario.name == *name)
            .context("an unknown scenario")
    };
    let scenarios = plan
        .scenarios
        .iter()
        .map(find)
        .collect::<Result<Vec<_>>>()?;
    fs::create_dir_all(LOG_FOLDER)?;
    let mut log = KernelLog::open()?;
    let (sender, orders) = mpsc::channel();
    outrank_workloads()?;
    thread::spawn(move || listen(sender));
    let fresh = Footprint::take(&[])?;
    send(&Event::Booted);

    let mut shared = None;
    for (position, scenario) in scenarios.iter().enumerate() {
        let mut guest = Guest {
            plan: &plan,
            orders: &orders,
            schedulers: Vec::from_iter(shared.take()),
            missed: Default::default(),
            allowed_messages: Vec::new(),
            allowed_reports: Vec::new(),
            ejection_allowed: false,
        };
        let outcome = catch_unwind(AssertUnwindSafe(|| play(scenario, &mut guest)));
        let outcome = outcome.unwrap_or_else(|_| Err(anyhow!("the scenario panicked")));
        let mut faults = guest.missed.take();
        faults.extend(outcome.err().map(|error| format!("{error:#}")));

        let untouched = Footprint::take(&guest.schedulers)? == fresh;
        if let (true, Ok(scheduler)) = (untouched && faults.is_empty(), guest.scheduler()) {
            faults.extend(
                scheduler
                    .audit(true)
                    .err()
                    .map(|error| format!("{error:#}")),
            );
        }
        let next = scenarios.get(position + 1);
        if untouched
            && faults.is_empty()
            && next.is_some_and(|next| next.under.is_some() && next.under == scenario.under)
        {
            shared = take_shareable(&mut guest.schedulers);
        }
        faults.extend(stop_all(&guest.schedulers));
        let left_attached = shared.is_none() && !is_disabled();
        faults.extend(left_attached.then(|| "sched_ext is not disabled at the end".into()));

        let messages = log.drain()?;
        let ejected =
            guest.ejection_allowed || guest.schedulers.iter().any(Scheduler::was_expected_to_end);
        let warning = without_reports(&messages, &guest.allowed_reports)
            .into_iter()
            .find(|message| message.is_fault(&guest.allowed_messages, ejected));
        faults.extend(warning.map(|message| format!("the kernel warned: {}", message.text)));

        let failure = (!faults.is_empty()).then(|| describe(&faults, &messages));
        if shared.is_none() {
            fs::remove_dir_all(LOG_FOLDER).and_then(|()| fs::create_dir(LOG_FOLDER))?;
        }
        // The kernel gives most warnings only once.
        let reusable = untouched && !left_attached && warning.is_none();
        send(&Event::Finished { failure, reusable });
        if !reusable {
            break;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// What a scenario may leave behind that would disturb the next one.
#[derive(PartialEq)]
struct Footprint {
    online_cpus: String,
    cgroups: usize,
    programs: usize,
}

impl Footprint {
    fn take(loaders: &[Scheduler]) -> Result<Self> {
        let entries = |folder| {
            fs::read_dir(folder).map(|entries| entries.flatten().map(|entry| entry.path()))
        };
        let is_loader = |path: &PathBuf| {
            loaders
                .iter()
                .any(|loader| path.ends_with(loader.pid().to_string()))
        };
        Ok(Self {
            online_cpus: read("/sys/devices/system/cpu/online")?,
            cgroups: entries("/sys/fs/cgroup")?
                .filter(|path| path.is_dir())
                .count(),
            // Kernel threads and zombies have no executable.
            programs: entries("/proc")?
                .filter(|path| path.join("exe").exists() && !is_loader(path))
                .count(),
        })
    }
}

/// Takes the scenario's only scheduler, if it is attached and just as it was loaded.
fn take_shareable(schedulers: &mut Vec<Scheduler>) -> Option<Scheduler> {
    let alone = schedulers.len() == 1;
    schedulers.pop_if(|only| alone && only.is_unchanged() && only.hand_over().is_ok())
}

/// Stops those that still run, and returns what was wrong with them.
fn stop_all(schedulers: &[Scheduler]) -> Vec<String> {
    let mut faults = Vec::new();
    for scheduler in schedulers.iter().filter(|scheduler| scheduler.is_running()) {
        if let Err(error) = scheduler.stop() {
            faults.push(format!("{error:#}"));
            scheduler.kill();
        }
    }
    faults
}

fn describe(faults: &[String], messages: &[Message]) -> String {
    let kernel_log = Vec::from_iter(messages.iter().map(|message| message.text.as_str()));
    format!(
        "{}\n{}--- the kernel's log\n{}",
        faults.join("\n"),
        loader_logs(),
        kernel_log.join("\n")
    )
}

fn play(scenario: &Scenario, guest: &mut Guest) -> Result<()> {
    if let Some((policy, args)) = &scenario.under
        && guest.schedulers.is_empty()
    {
        guest.load(policy, &Vec::from_iter(args.iter().map(String::as_str)))?;
    }
    (scenario.body)(guest)
}

fn outrank_workloads() -> Result<()> {
    task()
        .policy(Policy::Fifo(90))
        .reset_on_fork()
        .apply_to_pid(0)
}

/// Tells the host, and waits until all is sent, so that the serial port disturbs no measurement.
pub fn send(event: &Event) {
    println!(
        "{EVENT_MARK}{}",
        serde_json::to_string(event).expect("events are plain data")
    );
    drain_output();
}

fn drain_output() {
    // SAFETY: no pointers.
    unsafe { libc::tcdrain(libc::STDOUT_FILENO) };
}

fn listen(orders: Sender<String>) {
    let _ = outrank_workloads();
    let mut orders = Some(orders);
    for line in io::stdin().lines().map_while(Result::ok) {
        match serde_json::from_str(&line) {
            Ok(Order::Abort) => {
                print!("{}", loader_logs());
                drain_output();
                std::process::exit(1);
            }
            Ok(Order::Resume) => {}
            Ok(Order::HostFinished) => orders = None,
            Ok(Order::Signal(message)) => drop(orders.as_ref().map(|orders| orders.send(message))),
            Err(error) => println!("the host sent {line:?}: {error}"),
        }
    }
}

/// What the loaders printed, which after an ejection includes the kernel's dump.
fn loader_logs() -> String {
    let mut paths = Vec::from_iter(
        fs::read_dir(LOG_FOLDER)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path()),
    );
    paths.sort();
    let mut text = String::new();
    for path in paths {
        let log = fs::read(&path).unwrap_or_default();
        let _ = writeln!(
            text,
            "--- {}\n{}",
            path.display(),
            String::from_utf8_lossy(&log).trim_end()
        );
    }
    text
}
