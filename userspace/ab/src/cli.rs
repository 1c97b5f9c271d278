//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, Parser};

use crate::metrics::source::SourceArgs;
use crate::plan::{self, Arm, Better, Guard, Metric, Plan, Vary};
use crate::top::TopArgs;
use crate::why::WhyArgs;

const RUN_EPILOGUE: &str = "\
Example:
  scx_ab run --arm kernel --arm 'scx_eevdf --slice-us 3000' --better higher --out trial \\
      --metric-url http://127.0.0.1:8080/metrics --metric-name http_requests_total

Exit status: 0 finished, whatever the verdict; 1 error; 2 bad usage; 3 another experiment or
scheduler is running; 4 an arm failed; 5 a guard tripped; 6 the earlier scheduler was not restored;
128 + N stopped by signal N.";

const TUNE_EPILOGUE: &str = "\
Example:
  scx_ab tune --arm scx_eevdf --vary slice-us --vary hold-us=0..30000 --better lower --out search \\
      --metric-url http://127.0.0.1:8080/metrics --metric-name latency_seconds --metric-quantile 0.99

DIR/best.toml is written only if the winner is shown to be better. Exit statuses are those of `run`.";

/// Find out which CPU scheduler is better on this host, without a reboot
#[derive(Parser)]
#[command(name = "scx_ab", version = concat!(env!("CARGO_PKG_VERSION"), " (scx-classics)"))]
pub enum Cli {
    /// Switch between schedulers in random order, measure, and give a verdict
    #[command(after_help = RUN_EPILOGUE)]
    Run(Box<RunArgs>),
    /// Search a scheduler's live settings, then test the best against the baseline
    #[command(after_help = TUNE_EPILOGUE)]
    #[command(mut_arg("arms", |arg| arg.help("`current` or a scheduler's command line, in quotes: the baseline. Give more to choose among them too")))]
    #[command(mut_arg("blocks", |arg| arg.help("How many turns the baseline and the search's winner each get afterwards")))]
    Tune(Box<TuneArgs>),
    /// Give the verdict on one host's results, or on many pooled
    Report(ReportArgs),
    /// Show run-queue waits and run lengths live, under any scheduler
    Top(TopArgs),
    /// Say what a service waits for when it waits for a CPU, and what to try
    Why(Box<WhyArgs>),
}

#[derive(Args)]
pub struct RunArgs {
    /// The folder for the results, which are never overwritten
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
    /// Continue the experiment in --out; its plan need not be repeated
    #[arg(long)]
    pub resume: bool,
    /// Stop a running sched_ext scheduler, and restore it afterwards
    #[arg(long)]
    pub take_over: bool,
    /// What reports call this host [default: its host name]
    #[arg(long, value_name = "NAME")]
    pub host_name: Option<String>,
    /// Fixes the order of the arms [default: random]
    #[arg(long, value_name = "N")]
    pub seed: Option<u32>,
    #[command(flatten)]
    pub plan: PlanArgs,
}

#[derive(Args)]
pub struct TuneArgs {
    /// NAME, NAME=LOW..HIGH or NAME=A,B,C; MATCH:KEY for a rule [default: what the scheduler marks as worth tuning]
    #[arg(long, value_name = "SETTING", requires = "arms")]
    pub vary: Vec<Vary>,
    /// How many periods the search takes
    #[arg(long, value_name = "N", default_value_t = 40, requires = "arms")]
    pub periods: u32,
    #[command(flatten)]
    pub run: RunArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Plan")]
pub struct PlanArgs {
    /// `kernel`, `current` or a scheduler's command line, after any /PATH=VALUE to set meanwhile, all in quotes. Give two or more; the first is the baseline
    #[arg(long = "arm", value_name = "ARM", required_unless_present = "resume", requires_all = ["metric", "better"])]
    arms: Vec<Arm>,
    #[command(flatten)]
    source: SourceArgs,
    /// Which way the metric should move
    #[arg(long, requires = "arms")]
    better: Option<Better>,
    /// A further metric: a name, then the options of its source and perhaps --better, all in quotes
    #[arg(long, value_name = "'NAME OPTIONS'", value_parser = further, requires = "arms")]
    also: Vec<Metric>,
    /// Also measure the CPU use and pressure of the cgroups that match, such as '*.slice'
    #[arg(long = "cgroup", value_name = "GLOB", requires = "arms")]
    cgroups: Vec<String>,
    /// Adjust for this metric of --also, which no scheduler can move, such as offered requests
    #[arg(long, value_name = "NAME", requires = "arms")]
    covariate: Option<String>,
    /// How many turns each arm gets
    #[arg(long, value_name = "N", default_value_t = 30, requires = "arms")]
    blocks: u32,
    /// How long each turn is measured; a benchmark takes as long as it takes
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = duration, requires = "arms")]
    period: Duration,
    /// How long an arm runs before it is measured
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = duration, requires = "arms")]
    washout: Duration,
    /// The smallest effect that matters
    #[arg(long, value_name = "PERCENT", default_value = "0.5%", value_parser = plan::percentage, requires = "arms")]
    margin: f64,
    /// The risk of a wrong verdict, over all arms
    #[arg(long, default_value_t = 0.05, requires = "arms")]
    alpha: f64,
    /// Stop once every arm is better or worse; the intervals are wider to pay for it
    #[arg(long, requires = "arms")]
    stop_early: bool,
    /// Reload the scheduler even if the arms differ only in live settings
    #[arg(long, requires = "arms")]
    reload: bool,
    /// Also measure percentiles of run-queue wait, at a cost in every context switch
    #[arg(long, requires = "arms")]
    wait_percentiles: bool,
    /// Roll back unless this holds: 'cmd:CMD' succeeds, 'METRIC<N', 'METRIC>N' or '[METRIC:]harm<N%'
    #[arg(long = "guard", value_name = "GUARD", requires = "arms")]
    guards: Vec<Guard>,
    /// How many failed checks in a row trip a guard
    #[arg(long, value_name = "N", default_value_t = 3, requires = "arms")]
    guard_strikes: u32,
    /// How long reading the metric may take [default: 10s; 2m for a query; 1h for --bench]
    #[arg(long, value_name = "TIME", value_parser = duration, requires = "arms")]
    metric_timeout: Option<Duration>,
    /// How long a scheduler may take to attach
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = duration, requires = "arms")]
    load_timeout: Duration,
}

/// The words of one `--also`.
#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
struct FurtherArgs {
    name: String,
    #[command(flatten)]
    source: SourceArgs,
    #[arg(long)]
    better: Option<Better>,
    #[arg(long, value_parser = duration)]
    metric_timeout: Option<Duration>,
}

#[derive(Args)]
pub struct ReportArgs {
    /// Print JSON in place of text
    #[arg(long)]
    pub json: bool,
    /// Also write a self-contained page with plots
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    /// Folders that `scx_ab run` wrote
    #[arg(value_name = "DIR", required = true)]
    pub dirs: Vec<PathBuf>,
}

pub fn duration(text: &str) -> Result<Duration> {
    humantime::parse_duration(text)
        .ok()
        .context("write a time with its unit, as in 500ms, 60s or 2m")
}

fn ms(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

fn further(text: &str) -> Result<Metric> {
    const EXAMPLE: &str =
        "as in 'jobs --metric-cmd \"cat /run/jobs\" --metric-counter --better higher'";
    let words = shlex::split(text).context("a quote is not closed")?;
    let args = FurtherArgs::try_parse_from(words).map_err(|error| {
        let complaint = error.to_string();
        let complaint = complaint.split("\n\n").next().unwrap_or_default();
        anyhow!(
            "{}; write it {EXAMPLE}",
            complaint.trim_start_matches("error: ")
        )
    })?;
    let source = args.source.source()?;
    let source = source.with_context(|| format!("give it a source, {EXAMPLE}"))?;
    Ok(Metric {
        name: args.name,
        better: args.better,
        timeout_ms: ms(args.metric_timeout.unwrap_or(source.usual_timeout())),
        source,
    })
}

impl PlanArgs {
    /// `None` if the command line leaves the plan to `--resume`. It is yet to be validated.
    pub fn plan(&self) -> Result<Option<Plan>> {
        let Some(metric) = self.source.source()? else {
            return Ok(None);
        };
        ensure!(!self.arms.is_empty(), "a metric needs --arm and --better");
        let usual_timeout = metric.usual_timeout();
        let plan = Plan {
            arms: self.arms.clone(),
            metric,
            better: self.better.context("give --better")?,
            blocks: self.blocks,
            period_ms: ms(self.period),
            washout_ms: ms(self.washout),
            margin_pct: self.margin,
            alpha: self.alpha,
            stop_early: self.stop_early,
            reload: self.reload,
            wait_percentiles: self.wait_percentiles,
            guards: self.guards.clone(),
            guard_strikes: self.guard_strikes,
            metric_timeout_ms: ms(self.metric_timeout.unwrap_or(usual_timeout)),
            load_timeout_ms: ms(self.load_timeout),
            also: self.also.clone(),
            cgroups: self.cgroups.clone(),
            tune: None,
            covariate: self.covariate.clone(),
        };
        Ok(Some(plan))
    }
}
