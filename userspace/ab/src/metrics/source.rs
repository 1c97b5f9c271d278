//! Where a metric of the user's comes from: its options, its stored form, and how it is read.

use std::fmt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args};
use serde::{Deserialize, Serialize};

use super::edge::{Edge, Value};
use super::http::Access;
use super::openmetrics::{self, Kind};
use super::pick::Pick;
use super::prometheus::{Query, Server};
use super::readings::{AtLeast, Readings};
use super::selector::Selector;
use crate::job::{Job, TimedOut};

/// The serialised form is part of the results format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "source", rename_all = "snake_case")]
pub enum Source {
    Command {
        command: String,
        counter: bool,
        #[serde(default, skip_serializing_if = "Pick::is_last_line")]
        pick: Pick,
    },
    Url {
        url: String,
        series: String,
        quantile: Option<f64>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        kind: Option<Kind>,
        #[serde(flatten)]
        access: Access,
    },
    Query {
        url: String,
        query: String,
        #[serde(flatten)]
        access: Access,
    },
    Bench {
        command: String,
        prints: bool,
        #[serde(default, skip_serializing_if = "Pick::is_last_line")]
        pick: Pick,
    },
}

const COMMANDS: [&str; 2] = ["metric_cmd", "bench"];
const NOT_A_PAGE: [&str; 3] = ["metric_cmd", "bench", "metric_query"];

// The options that name a source, be it the primary metric's or a further one's.
#[derive(Args)]
#[command(group(ArgGroup::new("metric").args(["metric_cmd", "metric_url", "bench"])))]
#[command(group(ArgGroup::new("subject").args(["metric_name", "metric_query"])))]
pub struct SourceArgs {
    /// A shell command that prints the metric, run at the end of each period
    #[arg(long, value_name = "CMD")]
    metric_cmd: Option<String>,
    /// --metric-cmd prints a counter: run it at both ends of a period and take the rate
    #[arg(long, requires = "metric_cmd", conflicts_with_all = ["metric_url", "bench"])]
    metric_counter: bool,
    /// A shell command to run once in each period; the metric is its wall time
    #[arg(long, value_name = "CMD")]
    bench: Option<String>,
    /// The metric is the number on the last line that --bench prints
    #[arg(long, requires = "bench", conflicts_with_all = ["metric_cmd", "metric_url"])]
    bench_prints: bool,
    /// The metric is the number, with its unit, in this pattern's parentheses: 'tps = (\S+)'
    #[arg(long, value_name = "REGEX", requires = "metric", conflicts_with_all = ["metric_url", "metric_json"])]
    metric_pattern: Option<String>,
    /// The command prints JSON, and the metric is at this path: '.results[0].mean'
    #[arg(
        long,
        value_name = "PATH",
        requires = "metric",
        conflicts_with = "metric_url"
    )]
    metric_json: Option<String>,
    /// An OpenMetrics page, scraped at both ends of each period; or a Prometheus server
    #[arg(long, value_name = "URL", requires = "subject")]
    metric_url: Option<String>,
    /// The page's counter (its rate), histogram (its mean) or gauge: NAME or NAME{label=~"value"}
    #[arg(long, value_name = "SERIES", requires = "metric_url", conflicts_with_all = COMMANDS)]
    metric_name: Option<String>,
    /// Take this quantile of the histogram, such as 0.99, in place of its mean
    #[arg(long, value_name = "Q", requires = "metric_url", conflicts_with_all = NOT_A_PAGE)]
    metric_quantile: Option<f64>,
    /// What the series is, where the page does not say
    #[arg(long, value_name = "KIND", requires = "metric_url", conflicts_with_all = NOT_A_PAGE)]
    metric_kind: Option<Kind>,
    /// Ask the Prometheus server at --metric-url: 'sum(rate(requests_total[$period]))'
    #[arg(long, value_name = "PROMQL", requires = "metric_url", conflicts_with_all = COMMANDS)]
    metric_query: Option<String>,
    /// Send the bearer token that is in this file
    #[arg(long, value_name = "FILE", requires = "metric_url", conflicts_with_all = COMMANDS)]
    metric_token_file: Option<PathBuf>,
    /// Trust the certificates in this file
    #[arg(long, value_name = "FILE", requires = "metric_url", conflicts_with_all = COMMANDS)]
    metric_ca_file: Option<PathBuf>,
}

impl SourceArgs {
    /// `None` if the options name no source.
    pub fn source(&self) -> Result<Option<Source>> {
        let pattern = self.metric_pattern.clone().map(Pick::Pattern);
        let pick = pattern
            .or(self.metric_json.clone().map(Pick::Json))
            .unwrap_or_default();
        let access = Access {
            token_file: self.metric_token_file.clone(),
            ca_file: self.metric_ca_file.clone(),
        };
        Ok(Some(if let Some(command) = self.metric_cmd.clone() {
            Source::Command {
                command,
                counter: self.metric_counter,
                pick,
            }
        } else if let Some(command) = self.bench.clone() {
            Source::Bench {
                command,
                prints: self.bench_prints || !pick.is_last_line(),
                pick,
            }
        } else if let Some((url, query)) = self.metric_url.clone().zip(self.metric_query.clone()) {
            Source::Query { url, query, access }
        } else if let Some(url) = self.metric_url.clone() {
            Source::Url {
                url,
                series: self.metric_name.clone().context("give --metric-name")?,
                quantile: self.metric_quantile,
                kind: self.metric_kind,
                access,
            }
        } else {
            return Ok(None);
        }))
    }
}

impl Source {
    pub fn validate(&self) -> Result<()> {
        match self {
            Self::Command { command, pick, .. } | Self::Bench { command, pick, .. } => {
                ensure!(!command.trim().is_empty(), "the metric's command is empty");
                pick.validate()
            }
            Self::Url {
                url,
                series,
                quantile,
                access,
                ..
            } => {
                series.parse::<Selector>().context("--metric-name")?;
                ensure!(
                    quantile.is_none_or(|q| q > 0.0 && q < 1.0),
                    "--metric-quantile must lie between 0 and 1, as 0.99 does"
                );
                access.validate(url)
            }
            Self::Query { url, query, access } => {
                query.parse::<Query>().context("--metric-query")?;
                access.validate(url)
            }
        }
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
            Self::Query { query, .. } => query.parse::<Query>().ok()?.quantile,
            _ => None,
        }
    }

    pub fn usual_timeout(&self) -> Duration {
        Duration::from_secs(match self {
            Self::Bench { .. } => 3600,
            // Prometheus scrapes once a minute unless it is told otherwise.
            Self::Query { .. } => 120,
            _ => 10,
        })
    }

    /// Takes a reading; for a benchmark, that is one run of it. A query covers the `span` that
    /// ends now.
    pub fn read(&self, timeout: Duration, span: Duration) -> Job<Edge> {
        let (now, is_wall_time, is_counter) =
            (Instant::now(), self.is_wall_time(), self.needs_opening());
        match self.clone() {
            Self::Command { command, pick, .. } | Self::Bench { command, pick, .. } => {
                Job::shell(&command, timeout, move |output| {
                    let output = output.success()?;
                    Ok(Edge::now(match (is_wall_time, is_counter) {
                        (true, _) => Value::Gauge(output.took.as_secs_f64()),
                        (_, true) => Value::Counter(pick.number(&output.stdout)?),
                        _ => Value::Gauge(pick.number(&output.stdout)?),
                    }))
                })
            }
            Self::Url {
                url,
                series,
                quantile,
                kind,
                access,
            } => Job::start(timeout, move || {
                let edge = openmetrics::scrape(&url, &access, &series.parse()?, kind, timeout)?;
                for value in edge.series.values() {
                    let (has_buckets, lacks_sum) = match value {
                        Value::Distribution(seen) => (!seen.buckets.is_empty(), seen.sum.is_none()),
                        _ => (false, false),
                    };
                    ensure!(
                        quantile.is_none() || has_buckets,
                        "{series} is not a histogram; leave out --metric-quantile"
                    );
                    ensure!(
                        quantile.is_some() || !lacks_sum,
                        "{series} has no _sum to take a mean from; give --metric-quantile"
                    );
                }
                Ok(edge)
            }),
            Self::Query { url, query, access } => Job::start(timeout, move || {
                let server = Server {
                    url: &url,
                    access: &access,
                    deadline: now + timeout,
                };
                server.read(&query.parse()?, now, span)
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
        // A query's buckets hold the period's own observations already.
        let nothing = || {
            Ok(Edge {
                at: Instant::now(),
                stamp: None,
                series: [].into(),
            })
        };
        let reduced = opening
            .or(matches!(self, Self::Query { .. }).then(nothing))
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

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Bench { command, .. } if self.is_wall_time() => {
                write!(f, "seconds taken by `{command}`")
            }
            Self::Command { command, pick, .. } if self.needs_opening() => {
                write!(f, "rate per second of `{command}`{pick}")
            }
            Self::Command { command, pick, .. } | Self::Bench { command, pick, .. } => {
                write!(f, "number printed by `{command}`{pick}")
            }
            Self::Url {
                url,
                series,
                quantile,
                ..
            } => {
                if let Some(q) = quantile {
                    write!(f, "each period's {q} quantile of ")?;
                }
                write!(f, "{series} at {url}")
            }
            Self::Query { url, query, .. } => write!(f, "{query} at {url}"),
        }
    }
}
