//! `scx_bench run`.

use std::fs::File;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use scx_bench::experiments::{self, Experiment, Setup, find_program};
use scx_bench::results::{FORMAT, Results};
use scx_bench::{Policy, ms, read, sleep, task};

use super::RunArgs;
use super::scheduler::{self, Attachment, Choice, KERNEL, Scheduler};

/// After a change of scheduler, the loader and the kernel's clean-up are busy for a while.
const SETTLING: Duration = ms(300);

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// The first signal lets the experiment end and tidy up. The second does not wait.
fn stop_gently_on_signals() {
    extern "C" fn note(_: libc::c_int) {
        INTERRUPTED.store(true, Ordering::Relaxed);
    }
    // SAFETY: the action is plain data, and the handler only stores to an atomic.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = note as extern "C" fn(_) as usize;
        action.sa_flags = libc::SA_RESTART | libc::SA_RESETHAND;
        for signal in [libc::SIGINT, libc::SIGTERM] {
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
}

fn progress(text: &str) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// Why `experiment` cannot run here, if it cannot.
fn obstacle(experiment: &Experiment, args: &RunArgs) -> Option<String> {
    // SAFETY: it takes nothing and cannot fail.
    let is_root = unsafe { libc::geteuid() } == 0;
    if let Some(program) = experiment
        .programs
        .iter()
        .find(|name| find_program(name).is_none())
    {
        return Some(format!("install {program}"));
    }
    match experiment.name {
        "make" | "redis-make" if args.sources.is_none() => {
            Some("name a folder of C files with --sources".into())
        }
        "deadlines" | "cyclictest" if !is_root => Some("run it as root".into()),
        _ => None,
    }
}

fn choose(args: &RunArgs) -> Result<Vec<&'static Experiment>> {
    let mut chosen = Vec::new();
    for experiment in experiments::ALL {
        let named = args
            .experiments
            .iter()
            .flat_map(|word| experiments::named(word))
            .any(|named| named.name == experiment.name);
        match obstacle(experiment, args) {
            _ if !named && !args.experiments.is_empty() => {}
            None => chosen.push(experiment),
            Some(cure) if named => bail!("for {}, {cure}", experiment.name),
            Some(cure) => progress(&format!(
                "leaving out {}; for that, {cure}",
                experiment.name
            )),
        }
    }
    Ok(chosen)
}

/// Whose turn it is, through all rounds. Every other round runs backwards: a steady drift then
/// weighs on all alike, and the scheduler at the turn stays loaded.
fn turns(schedulers: usize, rounds: u32) -> Vec<usize> {
    let there_and_back = (0..schedulers).chain((0..schedulers).rev());
    there_and_back
        .cycle()
        .take(schedulers * rounds as usize)
        .collect()
}

/// Returns what was measured, and why that is not all, if it is not. Errors that could be foreseen
/// come before anything runs.
pub fn run(args: &RunArgs) -> Result<(Results, Result<()>)> {
    let chosen = choose(args)?;
    let mut lines = args
        .schedulers
        .iter()
        .map(|line| Ok((line.clone(), scheduler::parse(line)?)))
        .collect::<Result<Vec<_>>>()?;
    match Attachment::now().ops {
        running if lines.is_empty() => {
            lines.push((running.unwrap_or(KERNEL.into()), Choice::Present))
        }
        Some(running) => {
            bail!("{running} is running; stop it first, or leave out --scheduler to measure it")
        }
        None => {}
    }
    for folder in args.sources.iter().chain([&args.scratch]) {
        ensure!(folder.is_dir(), "{} is not a folder", folder.display());
    }
    let mut setup = Setup::new()?;
    setup.scale = f64::from(args.length_pct) / 100.0;
    setup.scratch = args.scratch.canonicalize()?;
    (setup.sources, setup.null_disk) = (args.sources.clone(), args.null_disk.clone());
    let create = |path| {
        File::create_new(path)
            .with_context(|| format!("cannot create {path:?}; give --json a new name"))
    };
    let json = args.json.as_ref().map(create).transpose()?;
    let mut results = Results {
        format: FORMAT,
        kernel: read("/proc/sys/kernel/osrelease")?,
        cpus: setup.cpus.len(),
        length_pct: args.length_pct,
        series: Vec::new(),
    };

    stop_gently_on_signals();
    if task()
        .policy(Policy::Fifo(90))
        .reset_on_fork()
        .apply_to_pid(0)
        .is_err()
    {
        progress(
            "without root the measuring task competes with its workloads, which blurs the figures",
        );
    }
    let (total, mut done) = (lines.len() * chosen.len() * args.repeats as usize, 0);
    let turns = turns(lines.len(), args.repeats);
    let outcome = turns.chunk_by(usize::eq).try_for_each(|stint| {
        let (line, choice) = &lines[stint[0]];
        ensure!(!INTERRUPTED.load(Ordering::Relaxed), "interrupted");
        let mut scheduler = Scheduler::start(choice).with_context(|| format!("loading {line}"))?;
        sleep(SETTLING);
        for experiment in stint.iter().flat_map(|_| &chosen) {
            ensure!(!INTERRUPTED.load(Ordering::Relaxed), "interrupted");
            done += 1;
            progress(&format!("[{done}/{total}] {line}: {}", experiment.name));
            let figures = (experiment.run)(&setup);
            let figures = scheduler.check().and(figures);
            for (figure, value) in
                figures.with_context(|| format!("{} under {line}", experiment.name))?
            {
                results.add(line, experiment.name, &figure, value);
            }
        }
        Ok(())
    });
    let text = serde_json::to_string(&results)?;
    let written = json.map_or(Ok(()), |mut file| writeln!(file, "{text}"));
    Ok((results, outcome.and(written.context("writing the JSON"))))
}
