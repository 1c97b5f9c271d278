//! Results that may be analysed together.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use crate::plan::Plan;
use crate::results::{Host, Results};
use crate::stats::{Effect, Horizon, Pairs};

/// Beyond this many runs, a confidence sequence costs less than halving the risk again.
const MAX_REPEATS: u32 = 5;

/// Runs of one plan, on one host or many.
pub struct Fleet<'a>(Vec<HostRuns<'a>>);

/// However often a host ran the plan, it is one host.
#[derive(Clone)]
pub struct HostRuns<'a> {
    pub description: Host,
    pub runs: Vec<&'a Results>,
}

impl HostRuns<'_> {
    pub fn pairs(&self, arm: usize, metric: &str) -> Pairs {
        let runs = self.runs.iter();
        Pairs(runs.flat_map(|run| run.pairs(arm, metric).0).collect())
    }

    /// A plan is usually repeated because of how it came out, which is a look at the data.
    pub fn horizon_after(&self, more_runs: u32) -> Horizon {
        let runs = self.runs.len() as u32 + more_runs;
        let fixed = self.runs.iter().all(|run| run.horizon() == Horizon::Fixed);
        match runs {
            1 => self.runs[0].horizon(),
            ..=MAX_REPEATS if fixed => Horizon::Repeated { runs },
            _ => Horizon::Anytime {
                planned: self.runs[0].plan().blocks,
            },
        }
    }
}

impl<'a> Fleet<'a> {
    pub fn of_one(results: &'a Results) -> Self {
        let description = results.host().cloned().unwrap_or_default();
        Self(vec![HostRuns {
            description,
            runs: vec![results],
        }])
    }

    pub fn pool(sources: &'a [(PathBuf, Results)]) -> Result<Self> {
        let (first_path, first) = sources.first().context("there are no results")?;
        let mut paths_by_id = HashMap::new();
        let mut hosts = BTreeMap::new();
        for (path, results) in sources {
            if let Some(other) = paths_by_id.insert(&results.header.id, path) {
                bail!(
                    "{} and {} are the same run; name it once",
                    other.display(),
                    path.display()
                );
            }
            // A follow-up run is as long as it needs to be.
            let plan = Plan {
                blocks: first.plan().blocks,
                stop_early: first.plan().stop_early,
                ..results.plan().clone()
            };
            ensure!(
                plan == *first.plan(),
                "{} and {} followed different plans ({}); report on them separately",
                first_path.display(),
                path.display(),
                mismatch(first.plan(), &plan)?
            );
            let description = results.host().cloned().unwrap_or_default();
            let host = hosts.entry(description.name.clone());
            host.or_insert(HostRuns {
                description,
                runs: Vec::new(),
            })
            .runs
            .push(results);
        }
        let began = |run: &Results| run.starts.first().map_or(0.0, |start| start.time);
        for host in hosts.values_mut() {
            host.runs.sort_by(|a, b| began(a).total_cmp(&began(b)));
        }
        Ok(Self(hosts.into_values().collect()))
    }

    pub fn plan(&self) -> &'a Plan {
        self.0[0].runs[0].plan()
    }

    pub fn hosts(&self) -> &[HostRuns<'a>] {
        &self.0
    }

    pub fn is_pooled(&self) -> bool {
        self.0.len() > 1
    }

    pub fn runs(&self) -> impl Iterator<Item = &'a Results> {
        self.0.iter().flat_map(|host| host.runs.iter().copied())
    }

    /// Every host's pairs in one list: fit for counts and means, not for an interval.
    pub fn pairs(&self, arm: usize, metric: &str) -> Pairs {
        let runs = self.runs();
        Pairs(runs.flat_map(|run| run.pairs(arm, metric).0).collect())
    }

    pub fn horizon(&self) -> Horizon {
        match self.hosts() {
            [host] => host.horizon_after(0),
            _ => Horizon::AcrossHosts,
        }
    }

    pub fn effect(&self, arm: usize, metric: &str, alpha: f64) -> Option<Effect> {
        let pairs = self.0.iter().map(|host| host.pairs(arm, metric));
        let pairs: Vec<_> = pairs
            .filter(|p| !self.is_pooled() || !p.is_constant())
            .collect();
        Effect::new(&pairs, alpha, self.horizon())
    }

    /// Each host as a fleet of its own.
    pub fn each_host(&self) -> impl Iterator<Item = Self> {
        self.0.iter().map(|host| Self(vec![host.clone()]))
    }
}

fn mismatch(a: &Plan, b: &Plan) -> Result<String> {
    let (a, b) = (serde_json::to_value(a)?, serde_json::to_value(b)?);
    let keys = [&a, &b].into_iter().filter_map(|plan| plan.as_object());
    let keys: BTreeSet<_> = keys.flat_map(|plan| plan.keys()).collect();
    let differing = keys.into_iter().filter(|key| a[key] != b[key]);
    let phrases: Vec<_> = differing
        .map(|key| format!("{key}: {} against {}", a[key], b[key]))
        .collect();
    Ok(phrases.join("; "))
}
