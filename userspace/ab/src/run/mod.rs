//! `scx_ab run`: takes the host, conducts the experiment, and gives the host back.
//!
//! The order is the safety argument. Whatever can be refused is refused before anything changes.
//! From then on there is one way out, which restores the earlier scheduler; and if this process
//! never gets there, the kernel kills every arm for it (see [`sys::Tether`]).

mod assignments;
mod classics;
mod console;
mod equipment;
mod experiment;
mod forecast;
mod guards;
mod holder;
mod incumbent;
mod launch;
mod loader;
mod outgoing;
mod rig;
mod stop;
mod switcher;
mod tune;
mod watch;

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::panic::{self, AssertUnwindSafe};
use std::path::{self, Path};
use std::time::Duration;
use std::{env, process};

use anyhow::{Context, Result, anyhow};

use crate::analysis::{Fleet, Report};
use crate::cli::{RunArgs, TuneArgs};
use crate::host::{self, SchedExt};
use crate::job::wait_until;
use crate::plan::{Arm, Plan};
use crate::report::{self, words};
use crate::results::{self, Cause, End, Header, Journal, Outcome, Record, Results, Start};
use crate::status::Status;
use crate::sys;
use console::Console;
use equipment::Equipment;
use experiment::Experiment;
use incumbent::Incumbent;
use launch::Program;
use rig::Rig;
use stop::Stop;

const RUN_DIR: &str = "/run/scx_ab";

pub fn run(args: &RunArgs) -> Result<Status> {
    let usage = |why| Status::Usage.because(why);
    let plan = args.plan.plan().map_err(usage)?;
    plan.iter().try_for_each(Plan::validate).map_err(usage)?;
    hold_host(args, plan)
}

pub fn tune(args: &TuneArgs) -> Result<Status> {
    let plan = tune::plan(args).map_err(|why| Status::Usage.because(why))?;
    hold_host(&args.run, plan)
}

/// Takes the host, experiments on it, and gives it back however that ends.
fn hold_host(args: &RunArgs, plan: Option<Plan>) -> Result<Status> {
    let dir = path::absolute(&args.out)?;
    let _lock = lock(&dir)?;
    let undone = assignments::undo().map_err(|why| Status::NotRestored.because(why))?;
    for path in undone.restored {
        tell(&format!(
            "A run that was killed had left {path} changed; it is restored."
        ));
    }
    let resumed = args.resume.then(|| Journal::resume(&dir)).transpose()?;
    let header = match &resumed {
        Some(journal) => resumable(&journal.results, plan, args.seed)?,
        None => Journal::ensure_unused(&dir).and_then(|()| new_header(plan, args.seed))?,
    };
    // A scheduler that was killed a moment ago, as by a crash of this program, is still leaving.
    wait_until(Duration::from_secs(5), || {
        SchedExt::read().state != "disabling"
    });
    let left_behind = left_behind(&header)?;
    if let Some(journal) = &resumed
        && let Some(reason) = nothing_left(&journal.results)
    {
        let restored = left_behind.map_or(Ok(()), |incumbent| incumbent.restore(&dir));
        restored.map_err(|why| Status::NotRestored.because(why))?;
        tune::deliver(&journal.results, &dir)?;
        print_report(&journal.results);
        return reason;
    }

    // The trials take a while, so the host is claimed first to fail early, and then for real.
    let wants_current = header.plan.arms.iter().any(Arm::is_current);
    let claim = || claim(args.take_over || wants_current, &header.id, &dir);
    let current = way_back(claim()?.as_ref().or(left_behind.as_ref()), &header.plan)?;
    let staged = tune::staged(&header.plan);
    let arms = resumed
        .as_ref()
        .filter(|_| staged.tune.is_none())
        .map_or((0..staged.arms.len()).collect(), |j| {
            j.results.surviving_arms()
        });
    let equipment = Equipment::gather(&staged, &arms, current)?;
    tune::check(&staged, &equipment)?;
    let to_displace = claim()?;
    let console = Console::open()?;
    sys::catch_signals()?;
    let mut journal = resumed.map_or_else(|| Journal::create(&dir, header), Ok)?;
    let incumbent = to_displace.as_ref().or(left_behind.as_ref());
    let earlier_name = journal.results.host().map(|host| &*host.name);
    let host = host::describe(args.host_name.as_deref().or(earlier_name));
    journal.append(Record::Start(Start {
        time: results::now(),
        version: env!("CARGO_PKG_VERSION").into(),
        host,
        displaced: incumbent.map(|incumbent| incumbent.ops.clone()),
    }))?;
    console.say(announcement(&journal.results, &dir));

    // This thread guards the host, so it must run however badly an arm schedules.
    if let Err(why) = sys::set_realtime(0, true).and_then(|()| sys::lock_memory()) {
        console.say(format!(
            "Warning: without real-time priority and locked memory, a rollback may be slow: {why}"
        ));
    }
    let conduct = AssertUnwindSafe(
        || match to_displace.as_ref().map_or(Ok(()), Incumbent::stop) {
            Ok(()) => {
                let mut experiment = Experiment {
                    rig: Rig::new(&staged, equipment, &console, &dir),
                    journal: &mut journal,
                    console: &console,
                };
                (tune::conduct(&mut experiment), experiment.rig.dismantle())
            }
            Err(error) => (Err(error.into()), Ok(())),
        },
    );
    let (ending, cleared) = panic::catch_unwind(conduct).unwrap_or_else(|_| {
        let detached = wait_until(Duration::from_secs(60), || SchedExt::read().is_disabled());
        (
            Err(anyhow!("scx_ab has a bug").into()),
            detached.then_some(()).context("an arm is still attached"),
        )
    });
    let undone = assignments::undo().map(drop);
    let restored = cleared.and_then(|()| {
        let Some(incumbent) = incumbent else {
            return Ok(());
        };
        let restored = incumbent.restore(&dir);
        restored.with_context(|| format!("cannot restore {}", incumbent.ops))
    });
    let _ = sys::set_realtime(0, false);

    let status = conclude(ending, restored.and(undone), &mut journal, &console);
    console.close();
    if status == Status::Done {
        tune::deliver(&journal.results, &dir)?;
    }
    print_report(&journal.results);
    Ok(status)
}

/// Held until this process ends, however it ends.
fn lock(dir: &Path) -> Result<File> {
    let path = host::path(RUN_DIR).join("lock");
    let file = fs::create_dir_all(host::path(RUN_DIR))
        .and_then(|()| {
            File::options()
                .append(true)
                .create(true)
                .mode(0o600)
                .open(&path)
        })
        .with_context(|| format!("cannot open {RUN_DIR}/lock; run as root"))?;
    match file.try_lock() {
        Ok(()) => {}
        Err(TryLockError::Error(error)) => return Err(error.into()),
        Err(TryLockError::WouldBlock) => {
            let owner = fs::read_to_string(&path).unwrap_or_default();
            return Err(Status::Busy.because(format!(
                "another experiment is running ({owner}); wait for it, or stop it"
            )));
        }
    }
    file.set_len(0)?;
    let (pid, dir) = (process::id(), dir.display());
    write!(&file, "process {pid}, writing to {dir}")?;
    Ok(file)
}

fn new_header(plan: Option<Plan>, seed: Option<u32>) -> Result<Header> {
    // The standard library keys its hashers from the kernel's randomness, so hosts cannot collide.
    let random = || std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ());
    Ok(Header {
        format: results::FORMAT,
        id: format!("{:016x}{:016x}", random(), random()),
        seed: seed.unwrap_or(random() as u32),
        working_dir: env::current_dir()?.to_string_lossy().into(),
        plan: plan.context("give --arm and a metric")?,
    })
}

fn resumable(results: &Results, plan: Option<Plan>, seed: Option<u32>) -> Result<Header> {
    let header = &results.header;
    if plan.is_some_and(|plan| tune::staged(&plan) != tune::staged(&header.plan))
        || seed.is_some_and(|seed| seed != header.seed)
    {
        return Err(Status::Usage.because(
            "a plan cannot change once it has begun; give only --resume and --out, or start afresh with another --out",
        ));
    }
    let dir = &header.working_dir;
    env::set_current_dir(dir)
        .with_context(|| format!("cannot return to {dir}, where the plan's commands run"))?;
    Ok(header.clone())
}

/// How to end at once, if resuming has no period to run.
fn nothing_left(results: &Results) -> Option<Result<Status>> {
    let arms = results.surviving_arms();
    if arms.len() < 2 || arms[0] != 0 {
        Some(Err(Status::ArmFailed.because(
            "a failed arm is never retried, and no comparison is left",
        )))
    } else {
        results.is_finished().then_some(Ok(Status::Done))
    }
}

/// The scheduler that has to make way, if there is one and it may.
fn claim(take_over: bool, experiment: &str, dir: &Path) -> Result<Option<Incumbent>> {
    let running = SchedExt::read();
    let name = running.name();
    if running.is_disabled() {
        Ok(None)
    } else if take_over {
        Incumbent::identify(&running, experiment, dir)
            .map(Some)
            .map_err(|why| unrestorable(name, &why))
    } else {
        Err(Status::Busy.because(format!("{name} is running; give --take-over to stop it for the experiment and restore it afterwards")))
    }
}

fn unrestorable(name: &str, why: &anyhow::Error) -> anyhow::Error {
    Status::Busy.because(format!(
        "{name} could not be restored afterwards, so mend that or stop it yourself: {why:#}"
    ))
}

/// Tries the way back, and returns the program of the arm `current`.
fn way_back(incumbent: Option<&Incumbent>, plan: &Plan) -> Result<Option<Program>> {
    let Some(incumbent) = incumbent else {
        return Ok(None);
    };
    let program = incumbent.program(Duration::from_millis(plan.load_timeout_ms));
    let program = program.map_err(|why| unrestorable(&incumbent.ops, &why))?;
    if program.is_none() && plan.arms.iter().any(Arm::is_current) {
        let why = "another user runs the scheduler, so give its command line in place of `current`";
        return Err(Status::Busy.because(why));
    }
    Ok(program)
}

/// The scheduler that a crash of this very experiment left stopped. Another's is only told of.
fn left_behind(header: &Header) -> Result<Option<Incumbent>> {
    let stopped = Incumbent::left_behind();
    let Some(other) = stopped.as_ref().filter(|s| s.experiment != header.id) else {
        return Ok(stopped);
    };
    let news = format!(
        "{} is still stopped, by a run that did not end in order; `scx_ab run --resume --out {}` restores it, and deleting {} forgets it",
        other.ops,
        other.dir.display(),
        incumbent::NOTE
    );
    if header.plan.arms.iter().any(Arm::is_current) {
        return Err(
            Status::Busy.because(format!("`current` would be the kernel's scheduler: {news}"))
        );
    }
    tell(&format!("Warning: {news}."));
    Ok(None)
}

/// For before the host is taken, when it does no harm to wait for the terminal.
fn tell(line: &str) {
    let _ = writeln!(io::stderr(), "{}", words::printable(line));
}

fn announcement(results: &Results, dir: &Path) -> String {
    if let Some(search) = tune::announcement(results) {
        return format!("{search} Results go to {}.", dir.display());
    }
    let blocks = results.plan().blocks - results.blocks_done();
    let length =
        forecast::before_canaries(results).map(|time| format!(", about {}", words::duration(time)));
    format!(
        "Running {} of {} arms{}. Results go to {}.",
        words::count(blocks.into(), "block"),
        results.surviving_arms().len(),
        length.unwrap_or_default(),
        dir.display()
    )
}

fn conclude(
    ending: Result<Outcome, Stop>,
    restored: Result<()>,
    journal: &mut Journal,
    console: &Console,
) -> Status {
    let (outcome, mut status, mut detail) = match ending {
        Ok(outcome) => (outcome, Status::Done, String::new()),
        Err(Stop::Signal(signal)) => (
            Outcome::Interrupted,
            Status::Signal(signal),
            format!("signal {signal} stopped it"),
        ),
        Err(Stop::Failed(Cause::Guard, why) | Stop::Blind(why)) => {
            (Outcome::GuardTripped, Status::GuardTripped, why)
        }
        Err(Stop::Failed(_, why)) => (Outcome::ArmFailed, Status::ArmFailed, why),
        Err(Stop::Void(why)) => (Outcome::Error, Status::Error, why),
        Err(Stop::Error(error)) => (Outcome::Error, Status::Error, format!("{error:#}")),
    };
    if status != Status::Done {
        console.say(format!("The experiment ended early: {detail}."));
    }
    match &restored {
        Ok(()) => {
            let ops = SchedExt::read().ops;
            let name = ops.as_deref().unwrap_or("the kernel's scheduler");
            console.say(format!("The host now runs {name}."));
        }
        Err(why) => {
            console.say(format!(
                "The host does NOT run what it ran before: {why:#}."
            ));
            detail += &format!("{}{why:#}", if detail.is_empty() { "" } else { "; " });
            status = Status::NotRestored;
        }
    }
    let recorded = journal.append(Record::End(End {
        time: results::now(),
        outcome,
        detail,
        restored: restored.is_ok(),
    }));
    if let (Err(error), Status::Done) = (recorded, status) {
        console.say(format!("{error:#}"));
        status = Status::Error;
    }
    if nothing_left(&journal.results).is_none() {
        console.say("To continue, run it again with --resume.".into());
    }
    status
}

/// A closed standard output must not change how the run is said to have ended.
fn print_report(results: &Results) {
    let report = Report::new(&Fleet::of_one(results));
    let _ = write!(io::stdout(), "\n{}", report::text(&report));
}
