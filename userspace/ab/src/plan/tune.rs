//! What `scx_ab tune` adds to a plan, and the grammar of `--vary`.

use std::fmt;
use std::str::FromStr;

use anyhow::{Error, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Arm, MAX_ARMS};

const MIN_PERIODS: u32 = 4;
/// The model's cost grows with the cube of this.
const MAX_PERIODS: u32 = 200;
const MAX_VARIED: usize = 32;

/// A search that comes before the blocks, and whose winner becomes the plan's second arm.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tune {
    /// The first is the baseline.
    pub arms: Vec<Arm>,
    /// If empty, what each scheduler marks as worth tuning.
    pub vary: Vec<Vary>,
    pub periods: u32,
}

impl Tune {
    pub fn validate(&self) -> Result<()> {
        let arms = self.arms.len();
        ensure!(
            (1..=MAX_ARMS).contains(&arms),
            "give --arm 1 to {MAX_ARMS} times"
        );
        ensure!(
            !self.arms[1..].iter().any(Arm::is_current),
            "give `current` as the first --arm, which is the baseline"
        );
        let fewest = MIN_PERIODS * arms as u32;
        ensure!(
            (fewest..=MAX_PERIODS).contains(&self.periods),
            "--periods must be {fewest} to {MAX_PERIODS}"
        );
        ensure!(
            self.vary.len() <= MAX_VARIED,
            "give --vary at most {MAX_VARIED} times"
        );
        Ok(())
    }
}

/// `[MATCH:]NAME[=VALUES]`: a setting, or a key of the rule for MATCH.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Vary {
    pub matcher: Option<String>,
    pub name: String,
    /// `LOW..HIGH`, or a list with commas.
    pub values: Option<String>,
}

impl FromStr for Vary {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (matcher, rest) = text
            .rsplit_once(':')
            .map_or((None, text), |(matcher, rest)| (Some(matcher.trim()), rest));
        let (name, values) = rest
            .split_once('=')
            .map_or((rest, None), |(name, values)| (name, Some(values.trim())));
        let name = name.trim().trim_start_matches('-');
        ensure!(
            !name.is_empty()
                && values != Some("")
                && matcher.is_none_or(|matcher| matcher.contains('=')),
            "write NAME, NAME=LOW..HIGH or NAME=A,B,C; for a rule's key, as in cgroup=/web:slice=1ms..9ms"
        );
        Ok(Self {
            matcher: matcher.map(Into::into),
            name: name.into(),
            values: values.map(Into::into),
        })
    }
}

impl fmt::Display for Vary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.matcher
            .iter()
            .try_for_each(|matcher| write!(f, "{matcher}:"))?;
        f.write_str(&self.name)?;
        self.values
            .iter()
            .try_for_each(|values| write!(f, "={values}"))
    }
}
