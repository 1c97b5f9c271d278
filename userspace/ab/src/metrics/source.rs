//! Where a metric of the user's comes from: its options, its stored form, and how it is read.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgGroup, Args};
use serde::{Deserialize, Serialize};

use super::edge::{Edge, Value};
use super::openmetrics::{self, Scrape, Selector};
use super::readings::{AtLeast, Readings};
use crate::job::{self, Job, Output, TimedOut};

/// The serialised form is part of the results format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "source", rename_all = "snake_case")]
pub enum Source {
    Command {
        command: String,
        counter: bool,
    },
    Url {
        url: String,
        series: String,
        quantile: Option<f64>,
    },
    Bench {
        command: String,
        prints: bool,
    },
}

// The options that name a source, be it the primary metric's or a further one's.
#[derive(Args)]
#[command(group(ArgGroup::new("metric").args(["metric_cmd", "metric_url", "bench"])))]
pub struct SourceArgs {
    /// A shell command that prints the metric, run at the end of each period
    #[arg(long, value_name = "CMD")]
    metric_cmd: Option<String>,
    /// --metric-cmd prints a counter: run it at both ends of a period and take the rate
    #[arg(long, requires = "metric_cmd", conflicts_with_all = ["metric_url", "bench"])]
    metric_counter: bool,
    /// An OpenMetrics or Prometheus endpoint, scraped at both ends of each period
    #[arg(long, value_name = "URL", requires = "metric_name")]
    metric_url: Option<String>,
    /// The counter (its rate), histogram (its mean) or gauge to read: NAME or NAME{label="value"}
    #[arg(long, value_name = "SERIES", requires = "metric_url", conflicts_with_all = ["metric_cmd", "bench"])]
    metric_name: Option<String>,
    /// Take this quantile of the histogram, such as 0.99, in place of its mean
    #[arg(long, value_name = "Q", requires = "metric_url", conflicts_with_all = ["metric_cmd", "bench"])]
    metric_quantile: Option<f64>,
    /// A shell command to run once in each period; the metric is its wall time
    #[arg(long, value_name = "CMD")]
    bench: Option<String>,
    /// The metric is the number on the last line that --bench prints
    #[arg(long, requires = "bench", conflicts_with_all = ["metric_cmd", "metric_url"])]
    bench_prints: bool,
}

impl SourceArgs {
    /// `None` if the options name no source.
    pub fn source(&self) -> Result<Option<Source>> {
        Ok(Some(if let Some(command) = self.metric_cmd.clone() {
            Source::Command {
                command,
                counter: self.metric_counter,
            }
        } else if let Some(command) = self.bench.clone() {
            Source::Bench {
                command,
                prints: self.bench_prints,
            }
        } else if let Some(url) = self.metric_url.clone() {
            Source::Url {
                url,
                series: self.metric_name.clone().context("give --metric-name")?,
                quantile: self.metric_quantile,
            }
        } else {
            return Ok(None);
        }))
    }
}

impl Source {
    pub fn validate(&self) -> Result<()> {
        match self {
            Self::Command { command, .. } | Self::Bench { command, .. } => {
                ensure!(!command.trim().is_empty(), "the metric's command is empty");
            }
            Self::Url {
                url,
                series,
                quantile,
            } => {
                ensure!(
                    url.starts_with("http://"),
                    "--metric-url must begin with http://; for TLS, call curl from --metric-cmd"
                );
                series.parse::<Selector>().context("--metric-name")?;
                ensure!(
                    quantile.is_none_or(|q| q > 0.0 && q < 1.0),
                    "--metric-quantile must lie between 0 and 1, as 0.99 does"
                );
            }
        }
        Ok(())
    }

    /// Whether its one reading starts with the period, which then lasts until it is done.
    pub fn is_bench(&self) -> bool {
        matches!(self, Self::Bench { .. })
    }

    /// Whether the metric is the time that its reading takes.
    pub fn is_wall_time(&self) -> bool {
        matches!(self, Self::Bench { prints: false, .. })
    }

    /// Whether a period needs a reading at its start as well as at its end.
    pub fn needs_opening(&self) -> bool {
        matches!(self, Self::Url { .. } | Self::Command { counter: true, .. })
    }

    /// The quantile that is read off a histogram's buckets, if one is.
    pub fn quantile(&self) -> Option<f64> {
        match self {
            Self::Url { quantile, .. } => *quantile,
            _ => None,
        }
    }

    pub fn usual_timeout(&self) -> Duration {
        Duration::from_secs(if self.is_bench() { 3600 } else { 10 })
    }

    /// Takes a reading; for a benchmark, that is one run of it.
    pub fn read(&self, timeout: Duration) -> Job<Edge> {
        match self.clone() {
            Self::Command { command, counter } => Job::shell(&command, timeout, move |output| {
                let kind = if counter {
                    Value::Counter
                } else {
                    Value::Gauge
                };
                Ok(Edge::now(kind(printed_number(output)?)))
            }),
            Self::Bench { command, prints } => Job::shell(&command, timeout, move |output| {
                let value = if prints {
                    printed_number(output)?
                } else {
                    output.success()?.took.as_secs_f64()
                };
                Ok(Edge::now(Value::Gauge(value)))
            }),
            Self::Url {
                url,
                series,
                quantile,
            } => Job::start(timeout, move || {
                let (text, at) = openmetrics::fetch(&url, timeout)?;
                let Scrape { value, stamp } = series.parse::<Selector>()?.select(&text)?;
                match (&value, quantile) {
                    (Value::Distribution { buckets, .. }, Some(_)) if !buckets.is_empty() => {}
                    (_, Some(_)) => {
                        bail!("{series} is not a histogram; leave out --metric-quantile")
                    }
                    (Value::Distribution { sum: None, .. }, None) => {
                        bail!("{series} has no _sum to take a mean from; give --metric-quantile")
                    }
                    (_, None) => {}
                }
                Ok(Edge {
                    at,
                    stamp,
                    ..Edge::now(value)
                })
            }),
        }
    }

    /// Adds what the edges of a period come to, as `name`.
    pub fn record(
        &self,
        name: &str,
        opening: Option<Result<Edge>>,
        closing: Result<Edge>,
        readings: &mut Readings,
    ) {
        let closing = closing.map_err(|why| match why.downcast_ref() {
            Some(TimedOut(after)) if self.is_wall_time() => anyhow::Error::new(AtLeast {
                bound: after.as_secs_f64(),
                why: why.to_string(),
            }),
            _ => why,
        });
        let reduced = opening
            .transpose()
            .and_then(|opening| closing?.reduce(opening.as_ref(), self.quantile()));
        let value = reduced.and_then(|reduced| {
            let histogram = reduced.histogram.map(|histogram| (name.into(), histogram));
            readings.histograms.extend(histogram);
            if reduced.is_gauge && !self.is_wall_time() {
                readings.gauges.insert(name.into());
            }
            reduced.value
        });
        readings.add(name, value);
    }
}

fn printed_number(output: Output) -> Result<f64> {
    let stdout = output.success()?.stdout;
    let line = job::last_line(&stdout).context("it printed nothing")?;
    let number = line.parse().ok().filter(|n: &f64| n.is_finite());
    number.with_context(|| format!("its last line is `{line}`, not one number such as 1234.5"))
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Command {
                command,
                counter: true,
            } => write!(f, "rate per second of `{command}`"),
            Self::Command { command, .. }
            | Self::Bench {
                command,
                prints: true,
            } => {
                write!(f, "number printed by `{command}`")
            }
            Self::Bench { command, .. } => write!(f, "seconds taken by `{command}`"),
            Self::Url {
                url,
                series,
                quantile: None,
            } => write!(f, "{series} at {url}"),
            Self::Url {
                url,
                series,
                quantile: Some(q),
            } => {
                write!(f, "each period's {q} quantile of {series} at {url}")
            }
        }
    }
}
