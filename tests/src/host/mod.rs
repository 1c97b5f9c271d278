//! The host's part: choosing runs, spreading them over guests, and reporting as libtest does.

mod boot;
mod cache;
mod cargo;
mod files;
mod lockstep;
mod options;
mod qemu;
mod snapshot;
mod vm;

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver};
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use libtest_mimic::{Failed, Trial};

pub use cache::folder as cache_folder;
pub use options::variable;
pub use vm::Link;

use crate::{Scenario, Tier};
use boot::{Lab, Run, Verdict};
use cache::Kernel;
use files::{Files, Stock, hash};
use options::{Options, run_name};
use qemu::Qemu;
use vm::Image;

const CAUSE_LINES: usize = 12;

/// Runs the scenarios that the command line and the environment choose.
pub fn run(mut scenarios: Vec<Scenario>) -> Result<ExitCode> {
    let options = Options::read()?;
    for demo in scenarios
        .iter_mut()
        .filter(|scenario| scenario.tier == Tier::Demo)
    {
        demo.needs.extend(
            options
                .demo_args
                .first()
                .map(|policy| format!("scx_{policy}")),
        );
    }
    let chosen = choose(scenarios.leak(), &options)?;
    if options.libtest.list || chosen.is_empty() {
        let listed = |&(scenario, kernel)| {
            Trial::test(run_name(scenario, kernel), || Err("only listed".into()))
        };
        return Ok(
            libtest_mimic::run(&options.libtest, chosen.iter().map(listed).collect()).exit_code(),
        );
    }

    let lab = Lab {
        qemu: Qemu::new(cache::qemu()?)?,
        stock: Stock::gather(chosen.iter().map(|&(scenario, _)| scenario))?,
        demo_args: options.demo_args.clone(),
    };
    let kernels = BTreeSet::from_iter(chosen.iter().map(|&(_, kernel)| kernel));
    let images = kernels
        .into_iter()
        .map(|name| Ok((name, image(name)?)))
        .collect::<Result<BTreeMap<_, _>>>()?;
    let records = lab.stock.target().join("passed-scenarios");
    fs::create_dir_all(&records)?;

    let (mut trials, mut runs) = (Vec::new(), Vec::new());
    for (scenario, kernel) in chosen {
        let (name, image) = (run_name(scenario, kernel), images[kernel]);
        let key = hash(&(&name, image.fingerprint, lab.stock.fingerprint(scenario)));
        let record = (options.tier == Tier::Full).then(|| records.join(format!("{key:016x}")));
        if options.resume && record.as_ref().is_some_and(|record| record.exists()) {
            trials.push(Trial::test(name, || {
                print!("(passed before) ");
                Ok(())
            }));
            continue;
        }
        let (verdict, receiver) = mpsc::channel();
        runs.push((
            Run {
                scenario,
                image,
                record,
                verdict,
            },
            (name, receiver),
        ));
    }
    let (boots, awaited): (Vec<Vec<_>>, Vec<Vec<_>>) = boot::group(runs)
        .into_iter()
        .map(|boot| boot.into_iter().unzip())
        .unzip();

    let queue = Mutex::new(boots.into_iter());
    let next_boot = || queue.lock().ok()?.next();
    thread::scope(|scope| {
        for _ in 0..options.jobs.min(awaited.len()) {
            scope.spawn(|| std::iter::from_fn(next_boot).for_each(|runs| lab.execute(&runs)));
        }
        for (name, receiver) in awaited.into_iter().flatten() {
            if options.tier == Tier::Demo {
                return receiver
                    .recv()?
                    .failure
                    .map_or(Ok(ExitCode::SUCCESS), |failure| bail!(failure));
            }
            let verbose = options.verbose;
            trials.push(Trial::test(name, move || report(&receiver, verbose)));
        }
        Ok(libtest_mimic::run(&options.libtest, trials).exit_code())
    })
}

/// The scenarios to run, each with a kernel.
fn choose<'a>(
    scenarios: &'static [Scenario],
    options: &'a Options,
) -> Result<Vec<(&'static Scenario, &'a str)>> {
    let (mut chosen, mut names, mut in_other_tiers) = (Vec::new(), BTreeSet::new(), 0);
    for scenario in scenarios {
        ensure!(
            names.insert(&scenario.name),
            "two scenarios are named {}",
            scenario.name
        );
        let mut kernels = options.kernels(scenario);
        kernels.retain(|kernel| options.selects(scenario, kernel));
        if options.includes(scenario.tier) {
            chosen.extend(kernels.into_iter().map(|kernel| (scenario, kernel)));
        } else if !kernels.is_empty() && scenario.tier != Tier::Demo {
            in_other_tiers += 1;
        }
    }
    if options.has_filters() && in_other_tiers > 0 {
        eprintln!(
            "note: {in_other_tiers} more matching scenarios belong to another tier (quick, --full or --bench)"
        );
    }
    Ok(chosen)
}

fn image(name: &str) -> Result<&'static Image> {
    let kernel = Kernel::find(name)?;
    let bytes =
        fs::read(&kernel.image).with_context(|| format!("reading {}", kernel.image.display()))?;
    let files = Files::base(&kernel)?;
    let config = kernel
        .config
        .as_ref()
        .map(fs::read_to_string)
        .transpose()?
        .unwrap_or_default();
    let disk_module = kernel
        .modules
        .is_some_and(|modules| modules.join("virtio_blk.ko").exists());
    let has_disk = disk_module || config.contains("CONFIG_VIRTIO_BLK=y");
    Ok(Box::leak(Box::new(Image {
        fingerprint: hash(&(bytes, &files)),
        files,
        path: kernel.image,
        has_disk,
    })))
}

fn report(receiver: &Receiver<Verdict>, verbose: bool) -> Result<(), Failed> {
    let Verdict {
        output,
        failure,
        took,
    } = receiver.recv().map_err(|_| "the harness lost its guest")?;
    if verbose {
        println!();
        // The whole of a failure comes at the end, which may be an hour away.
        let causes = failure
            .iter()
            .flat_map(|text| text.lines().take(CAUSE_LINES));
        output
            .lines()
            .chain(causes)
            .for_each(|line| println!("    {line}"));
    }
    print!("({:.1} s) ", took.as_secs_f64());
    match failure {
        None => Ok(()),
        Some(failure) if verbose => Err(failure.into()),
        Some(failure) => Err(format!("{output}{failure}").into()),
    }
}
