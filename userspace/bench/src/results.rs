//! What `scx_bench run --json` writes.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

/// Later versions may add fields without changing this.
pub const FORMAT: u32 = 1;

const MAX_BYTES: u64 = 64 << 20;

/// One run, on one machine.
#[derive(Debug, Serialize, Deserialize)]
pub struct Results {
    /// [`FORMAT`]
    pub format: u32,
    /// The kernel's release.
    pub kernel: String,
    /// How many CPUs the experiments could use.
    pub cpus: usize,
    /// The experiments' lengths, in percent of the full ones.
    pub length_pct: u32,
    /// In the order in which they were first measured.
    pub series: Vec<Series>,
}

/// One figure under one scheduler.
#[derive(Debug, Serialize, Deserialize)]
pub struct Series {
    /// `kernel`, or a command line.
    pub scheduler: String,
    /// The experiment's name.
    pub experiment: String,
    /// The figure's label, which ends in its unit.
    pub figure: String,
    /// One for each repeat; `None` where there was nothing to measure.
    pub values: Vec<Option<f64>>,
}

impl Series {
    /// The least, the median and the greatest value.
    pub fn summary(&self) -> Option<[f64; 3]> {
        let mut values = Vec::from_iter(self.values.iter().flatten().copied());
        values.sort_by(f64::total_cmp);
        let (&least, &most) = values.first().zip(values.last())?;
        let median = values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]);
        Some([least, median, most])
    }
}

impl Results {
    /// Reads a file of this version or an earlier one.
    pub fn read(path: &Path) -> Result<Self> {
        let parse = || -> Result<Self> {
            let mut bytes = Vec::new();
            File::open(path)?
                .take(MAX_BYTES + 1)
                .read_to_end(&mut bytes)?;
            ensure!(bytes.len() as u64 <= MAX_BYTES, "it is over 64 MiB");
            let json: serde_json::Value =
                serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes).0)?;
            let format = &json["format"];
            ensure!(
                *format == FORMAT,
                "its format is {format}, and this scx_bench reads {FORMAT}"
            );
            Ok(serde_json::from_value(json)?)
        };
        parse()
            .with_context(|| format!("{} is not a file of `scx_bench run --json`", path.display()))
    }

    /// Adds one repeat's value.
    pub fn add(&mut self, scheduler: &str, experiment: &str, figure: &str, value: f64) {
        let value = Some(value).filter(|value| value.is_finite());
        match self.position(scheduler, experiment, figure) {
            Some(index) => self.series[index].values.push(value),
            None => self.series.push(Series {
                scheduler: scheduler.into(),
                experiment: experiment.into(),
                figure: figure.into(),
                values: vec![value],
            }),
        }
    }

    fn position(&self, scheduler: &str, experiment: &str, figure: &str) -> Option<usize> {
        self.series.iter().position(|series| {
            series.scheduler == scheduler
                && series.experiment == experiment
                && series.figure == figure
        })
    }

    /// The [summary](Series::summary) of a figure, if it was measured.
    pub fn summary(&self, scheduler: &str, experiment: &str, figure: &str) -> Option<[f64; 3]> {
        self.series[self.position(scheduler, experiment, figure)?].summary()
    }

    /// The different answers that `key` gives, in the order of the series.
    pub fn distinct<'a, T: PartialEq>(&'a self, key: impl Fn(&'a Series) -> T) -> Vec<T> {
        let mut seen = Vec::new();
        for answer in self.series.iter().map(key) {
            if !seen.contains(&answer) {
                seen.push(answer);
            }
        }
        seen
    }
}
