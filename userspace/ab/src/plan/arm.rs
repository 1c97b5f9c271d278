//! The grammar of `--arm`.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Error, Result, bail, ensure};
use serde::{Deserialize, Serialize};

const KERNEL: &str = "kernel";
const CURRENT: &str = "current";

/// A word of the form `/PATH=VALUE`. The path may be a glob.
#[derive(Clone, Debug, PartialEq)]
pub struct Assignment {
    pub path: String,
    pub value: String,
}

/// Any number of assignments, and then `kernel`, `current` or a scheduler's command line.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Arm {
    text: String,
    assignments: Vec<Assignment>,
    words: Vec<String>,
}

impl Arm {
    pub fn assignments(&self) -> &[Assignment] {
        &self.assignments
    }

    /// The program and its arguments, if the arm names them.
    pub fn command(&self) -> Option<&[String]> {
        (self.words != [KERNEL] && !self.is_current()).then_some(&self.words)
    }

    /// Whether its scheduler is whatever ran when the experiment began.
    pub fn is_current(&self) -> bool {
        self.words == [CURRENT]
    }
}

impl PartialEq for Arm {
    fn eq(&self, other: &Self) -> bool {
        (&self.assignments, &self.words) == (&other.assignments, &other.words)
    }
}

/// Elsewhere than in /sys and /proc, such a word may be the path of a program.
fn assignment(word: &str) -> Option<Assignment> {
    let (path, value) = word.split_once('=')?;
    (path.starts_with("/sys/") || path.starts_with("/proc/")).then(|| Assignment {
        path: path.into(),
        value: value.into(),
    })
}

impl FromStr for Arm {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut words = shlex::split(text).context("a quote is not closed")?;
        let assignments: Vec<_> = words.iter().map_while(|word| assignment(word)).collect();
        words.drain(..assignments.len());
        let [first, arguments @ ..] = &words[..] else {
            bail!("an arm ends in `{KERNEL}`, `{CURRENT}` or a scheduler's command line");
        };
        ensure!(
            ![KERNEL, CURRENT].contains(&&**first) || arguments.is_empty(),
            "the arm `{first}` takes no arguments; write /PATH=VALUE before it"
        );
        Ok(Self {
            text: text.trim().into(),
            assignments,
            words,
        })
    }
}

impl fmt::Display for Arm {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}
