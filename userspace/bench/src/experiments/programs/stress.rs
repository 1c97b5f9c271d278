//! Programs that were written to stress a scheduler.

use std::time::Duration;

use anyhow::Result;

use super::command::{command, numbers_after, output, scratch_folder};
use crate::experiments::{Figures, Setup, figures};
use crate::suite::TIME;
use crate::{Window, secs};

fn whole_seconds(setup: &Setup, full: Duration) -> u64 {
    setup.time(full).as_secs().max(1)
}

fn hackbench_with(setup: &Setup, options: &str) -> Result<Figures> {
    let (groups, loops) = (setup.cpus.len(), setup.count(2000));
    let args = format!("{options} -g {groups} -f 10 -l {loops}");
    let seconds = numbers_after(&output(&mut command("hackbench", &args)?)?, "Time:")?[0];
    figures([(TIME, 1e3 * seconds)])
}

pub fn hackbench(setup: &Setup) -> Result<Figures> {
    hackbench_with(setup, "")
}

pub fn hackbench_threads(setup: &Setup) -> Result<Figures> {
    hackbench_with(setup, "--pipe --threads")
}

pub fn stress_ng(setup: &Setup) -> Result<Figures> {
    let folder = scratch_folder(setup)?;
    let rate = |stressor: &str| {
        let (workers, seconds) = (setup.cpus.len(), whole_seconds(setup, secs(10)));
        let args = format!("--{stressor} {workers} -t {seconds} --metrics --yaml report");
        output(command("stress-ng", &args)?.current_dir(&folder))?;
        let report = crate::read(folder.path().join("report"))?;
        let rate = numbers_after(&report, "bogo-ops-per-second-real-time:")?[0];
        Ok((format!("{stressor}, operations/s"), rate))
    };
    ["switch", "futex", "fork"].into_iter().map(rate).collect()
}

pub fn cyclictest(setup: &Setup) -> Result<Figures> {
    let hogs = setup.per_cpu(1).hog()?;
    crate::sleep(secs(1));
    let (threads, seconds) = (setup.cpus.len(), whole_seconds(setup, secs(10)));
    let args =
        format!("--policy=other --default-system -q -i 1000 -d 130 -t{threads} -D {seconds}");
    let window = Window::open(&[&hogs])?;
    let report = output(&mut command("cyclictest", &args)?)?;
    let window = window.close()?;
    let means = numbers_after(&report, "Avg:")?;
    figures([
        (
            "mean latency, us",
            means.iter().sum::<f64>() / means.len() as f64,
        ),
        (
            "worst latency, us",
            numbers_after(&report, "Max:")?
                .into_iter()
                .fold(0.0, f64::max),
        ),
        ("hogs, % of the machine", setup.share(&window, &hogs)),
    ])
}
