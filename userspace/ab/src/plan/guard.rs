//! The grammar of `--guard`.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Error, Result, bail, ensure};
use serde::{Deserialize, Serialize};

/// A condition that must hold for the experiment to go on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Guard {
    /// A shell command that must succeed.
    Command(String),
    /// A bound on any metric. The plan knows which there are.
    Limit {
        metric: String,
        below: bool,
        limit: f64,
    },
    /// The metric must not be shown worse than under the baseline by this much.
    Harm { metric: String, limit_pct: f64 },
}

impl Guard {
    pub fn metric(&self) -> Option<&str> {
        match self {
            Self::Command(_) => None,
            Self::Limit { metric, .. } | Self::Harm { metric, .. } => Some(metric),
        }
    }
}

/// What guards and results call the user's metric.
pub const PRIMARY: &str = "primary";

impl FromStr for Guard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if let Some(command) = text.trim_start().strip_prefix("cmd:") {
            ensure!(!command.trim().is_empty(), "write a command after `cmd:`");
            return Ok(Self::Command(command.into()));
        }
        let Some((metric, limit)) = text.split_once(['<', '>']) else {
            bail!(
                "write what must hold, in quotes: 'METRIC<N', 'METRIC>N', '[METRIC:]harm<N%' or 'cmd:CMD'"
            );
        };
        let below = text[metric.len()..].starts_with('<');
        let (metric, limit) = (metric.trim(), limit.trim());
        if let Some(metric) = metric
            .strip_suffix(":harm")
            .or((metric == "harm").then_some(PRIMARY))
        {
            let limit = percentage(limit)?;
            ensure!(
                below && limit > 0.0,
                "write the most harm to allow, as in 'harm<5%'"
            );
            return Ok(Self::Harm {
                metric: metric.trim().into(),
                limit_pct: limit,
            });
        }
        let digits = limit
            .strip_suffix('%')
            .filter(|_| metric.ends_with("_pct") || metric.contains('/'))
            .unwrap_or(limit);
        let limit = (digits.parse().ok().filter(|n: &f64| n.is_finite()))
            .with_context(|| format!("`{limit}` is not a plain number in the unit of {metric}"))?;
        Ok(Self::Limit {
            metric: metric.into(),
            below,
            limit,
        })
    }
}

impl fmt::Display for Guard {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Command(command) => write!(f, "cmd:{command}"),
            Self::Limit {
                metric,
                below,
                limit,
            } => {
                write!(f, "{metric}{}{limit}", if *below { '<' } else { '>' })
            }
            Self::Harm { metric, limit_pct } if metric == PRIMARY => write!(f, "harm<{limit_pct}%"),
            Self::Harm { metric, limit_pct } => write!(f, "{metric}:harm<{limit_pct}%"),
        }
    }
}

/// Reads `0.5%`. The sign is required, since a bare 0.5 could as well mean a half.
pub fn percentage(text: &str) -> Result<f64> {
    let number = text
        .trim()
        .strip_suffix('%')
        .and_then(|digits| digits.trim().parse().ok());
    number
        .filter(|n: &f64| n.is_finite())
        .context("write a percentage with its sign, as in 0.5%")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guards_read_back_as_written() {
        for text in [
            "cmd:test 1 '<' 2",
            "wait_mean_us<500",
            "primary>-1.5",
            "harm<5%",
            "batch.slice/cpu:harm<10%",
        ] {
            assert_eq!(text.parse::<Guard>().unwrap().to_string(), text);
        }
        let spaced: Guard = " cpu_pressure_pct < 40% ".parse().unwrap();
        assert_eq!(spaced.to_string(), "cpu_pressure_pct<40");
    }

    #[test]
    fn ambiguous_guards_are_refused() {
        for text in [
            "",
            "cmd: ",
            "harm<5",
            "harm>5%",
            "primary<5%",
            "primary<NaN",
            "jobs:harm<5",
        ] {
            assert!(text.parse::<Guard>().is_err(), "{text}");
        }
    }
}
