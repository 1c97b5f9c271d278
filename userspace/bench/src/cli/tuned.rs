//! The kernel's own scheduler with other settings, which are put back afterwards.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{SigSet, Signal};
use scx_bench::{Tasks, read, secs, task, wait_until, write};

pub const TUNED: &str = "tuned";

/// For throughput: see docs/benchmarks.md.
const DEFAULTS: [&str; 4] = [
    "base_slice_ns=10000000",
    "migration_cost_ns=5000000",
    "NO_WAKEUP_PREEMPTION",
    "autogroup=0",
];

const FOLDER: &str = "/sys/kernel/debug/sched";
const AUTOGROUP: &str = "/proc/sys/kernel/sched_autogroup_enabled";

/// A value for one of the kernel's files.
#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    file: PathBuf,
    value: String,
}

/// Each word is `FILE=VALUE` or a feature. None stands for the defaults.
pub fn parse(words: &[String]) -> Result<Vec<Setting>> {
    let setting = |word: &str| {
        let (name, value) = word.split_once('=').unwrap_or(("features", word));
        let file = match name {
            "autogroup" => AUTOGROUP.into(),
            "base_slice_ns" | "migration_cost_ns" | "nr_migrate" | "preempt" | "features" => {
                Path::new(FOLDER).join(name)
            }
            _ => bail!(
                "{TUNED} has no setting {name:?}; it has base_slice_ns, migration_cost_ns, \
                 nr_migrate, preempt, autogroup, and features such as NO_PLACE_LAG"
            ),
        };
        Ok(Setting {
            file,
            value: value.into(),
        })
    };
    match words {
        [] => DEFAULTS.into_iter().map(setting).collect(),
        _ => words.iter().map(|word| setting(word)).collect(),
    }
}

impl Setting {
    /// What to write to undo this, given what its file holds now.
    fn former<'a>(&self, text: &'a str) -> Option<&'a str> {
        let mut words = text.split_whitespace();
        if self.file.ends_with("features") {
            let feature = self.value.trim_start_matches("NO_");
            words.find(|word| word.trim_start_matches("NO_") == feature)
        } else if self.file.ends_with("preempt") {
            words.find_map(|word| word.strip_prefix('(')?.strip_suffix(')'))
        } else {
            words.next()
        }
    }

    /// The setting that undoes this one. Fails if the kernel does not have it.
    pub fn inverse(&self) -> Result<Self> {
        let text =
            read(&self.file).with_context(|| format!("{TUNED} needs root, and debugfs mounted"))?;
        let value = self
            .former(&text)
            .with_context(|| format!("{} knows no {}", self.file.display(), self.value))?;
        Ok(Self {
            file: self.file.clone(),
            value: value.into(),
        })
    }
}

/// Dropping this puts the settings back.
pub struct Tuning {
    inverses: Vec<Setting>,
    /// Does so if we are killed.
    _heir: Tasks,
}

fn restore(inverses: &[Setting]) {
    for Setting { file, value } in inverses {
        if let Err(error) = write(file, value) {
            let _ = writeln!(
                io::stderr(),
                "scx_bench: a setting stays changed: {error:#}"
            );
        }
    }
}

impl Tuning {
    pub fn apply(settings: &[Setting]) -> Result<Self> {
        let inverses = settings
            .iter()
            .map(Setting::inverse)
            .collect::<Result<Vec<_>>>()?;
        let heir = task().comm("scx_bench-heir").spawn(|probe| {
            let ending = SigSet::from(Signal::SIGTERM);
            ending.thread_block()?;
            set_pdeathsig(Signal::SIGTERM)?;
            probe.count();
            ending.wait()?;
            restore(&inverses);
            Ok(())
        })?;
        wait_until("a process to start", secs(60), || {
            Ok(heir[0].usage()?.operations > 0)
        })?;
        let tuning = Self {
            inverses,
            _heir: heir,
        };
        settings
            .iter()
            .try_for_each(|Setting { file, value }| write(file, value))?;
        Ok(tuning)
    }
}

impl Drop for Tuning {
    fn drop(&mut self) {
        restore(&self.inverses);
    }
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn the_former_value_is_found_in_each_kind_of_file() {
        for (word, text, former) in [
            ("base_slice_ns=1", "2100000", Some("2100000")),
            ("preempt=none", "none (full) lazy", Some("full")),
            ("NO_HRTICK", "NO_HRTICK_DL HRTICK", Some("HRTICK")),
            ("HRTICK", "HRTICK_DL NO_HRTICK", Some("NO_HRTICK")),
            ("ABSENT", "HRTICK", None),
        ] {
            assert_eq!(parse(&[word.into()]).unwrap()[0].former(text), former);
        }
    }
}
