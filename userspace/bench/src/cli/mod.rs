//! The command line, and what only the program needs.

pub mod plot;
pub mod run;
mod scheduler;
pub mod table;
mod tuned;

use std::path::PathBuf;

use clap::{Args, Parser, value_parser};
use scx_bench::experiments;

/// Measure CPU schedulers side by side on standard workloads. It fills every CPU: use an idle host
#[derive(Parser)]
#[command(name = "scx_bench", version = concat!(env!("CARGO_PKG_VERSION"), " (scx-classics)"))]
pub enum Cli {
    /// Name the experiments
    List,
    /// Run experiments under each scheduler in turn, and print a table
    Run(RunArgs),
    /// Show the results of an earlier run
    Report {
        /// What `run --json` wrote
        file: PathBuf,
        /// Print the tables as Markdown
        #[arg(long)]
        markdown: bool,
        /// Print one figure as an SVG bar chart
        #[arg(long, value_name = "EXPERIMENT:FIGURE", conflicts_with = "markdown")]
        plot: Option<String>,
    },
}

#[derive(Args)]
pub struct RunArgs {
    /// An experiment, `suite`, or the start of several names [default: all that can run here]
    #[arg(value_name = "EXPERIMENT", value_parser = known_prefix)]
    pub experiments: Vec<String>,
    /// `kernel`, `tuned [SETTING...]` for the same with other settings, or the command line of any sched_ext scheduler; may be repeated [default: whichever is running]
    #[arg(long = "scheduler", value_name = "COMMAND")]
    pub schedulers: Vec<String>,
    /// How many rounds to run, each with every experiment under every scheduler
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u32).range(1..=1000))]
    pub repeats: u32,
    /// Shorten or lengthen the experiments
    #[arg(long, value_name = "PERCENT", default_value_t = 100, value_parser = value_parser!(u32).range(1..=10_000))]
    pub length_pct: u32,
    /// Also write the results to this file, which must not exist
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// C files for the experiments that run make
    #[arg(long, value_name = "DIR")]
    pub sources: Option<PathBuf>,
    /// Where to keep scratch files, a few hundred MiB at most
    #[arg(long, value_name = "DIR", default_value = "/var/tmp")]
    pub scratch: PathBuf,
    /// A null_blk device for interbench's loads, in place of a scratch file
    #[arg(long, value_name = "DEVICE", value_parser = null_disk)]
    pub null_disk: Option<PathBuf>,
}

fn known_prefix(text: &str) -> Result<String, &'static str> {
    let known = !experiments::named(text).is_empty();
    known
        .then(|| text.into())
        .ok_or("no such experiment; `scx_bench list` names them")
}

/// The loads write to it, so no other device will do.
fn null_disk(text: &str) -> Result<PathBuf, String> {
    let path = std::fs::canonicalize(text).map_err(|error| error.to_string())?;
    let is_null = path
        .to_string_lossy()
        .strip_prefix("/dev/nullb")
        .is_some_and(|n| n.parse::<u32>().is_ok());
    is_null
        .then_some(path)
        .ok_or("it would be overwritten; name a device such as /dev/nullb0".into())
}
