//! The search's winner: as an arm for the blocks, and as a configuration file if it wins there too.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use super::Tuner;
use crate::analysis::{BEST_FILE, Fleet, Report};
use crate::host;
use crate::plan::Arm;
use crate::report::words;
use crate::results::{Record, Results, Settings, Space, Winner};
use crate::run::stop::Stop;
use crate::tune::search::Search;
use crate::tune::space;

/// `args` with these settings and rules as flags. A flag that was there is replaced where it stood,
/// since rules are tried in order, and two for one match are refused.
fn amended(args: &[String], settings: &Settings, rules: &[String]) -> Vec<String> {
    let mut words = Vec::new();
    for arg in args {
        match arg.split_once('=').filter(|_| arg.starts_with("--")) {
            Some((flag, value)) => words.extend([flag.to_owned(), value.to_owned()]),
            None => words.push(arg.clone()),
        }
    }
    let settings = settings
        .iter()
        .map(|(name, value)| (format!("--{name}"), space::text(value)));
    let rules = rules.iter().map(|rule| ("--rule".to_owned(), rule.clone()));
    let matcher = |rule: &str| Some(space::split_rule(rule)?.0.trim_end_matches('/').to_owned());
    for (flag, value) in settings.chain(rules) {
        let same = |pair: &[String]| pair[0] == flag && matcher(&pair[1]) == matcher(&value);
        match words.windows(2).rposition(same) {
            Some(at) => words[at + 1] = value,
            None => words.extend([flag, value]),
        }
    }
    words
}

/// `arm` with `words` in place of its own command line.
fn with_command(arm: &Arm, words: Vec<String>) -> Result<Arm> {
    let assignments = arm.assignments().iter();
    let words = Vec::from_iter(
        assignments
            .map(|one| format!("{}={}", one.path, one.value))
            .chain(words),
    );
    shlex::try_join(words.iter().map(String::as_str))?.parse()
}

/// Without control characters, which no value has, JSON's scalars are also TOML's.
fn config(command: &Arm, settings: &Settings, rules: &[String]) -> String {
    let origin = words::printable(&command.to_string()).replace('\n', " ");
    let mut text = format!("# Found by scx_ab tune, and tested as: {origin}\n");
    text.extend(
        settings
            .iter()
            .map(|(name, value)| format!("{name} = {value}\n")),
    );
    for (matcher, pairs) in rules.iter().filter_map(|rule| space::split_rule(rule)) {
        text += &format!("\n[[rule]]\nmatch = {}\n", Value::from(matcher));
        for (key, value) in pairs {
            let value = value.parse::<i64>().map_or(Value::from(value), Value::from);
            text += &format!("{key} = {value}\n");
        }
    }
    text
}

impl Tuner<'_, '_> {
    pub(super) fn crown(&mut self, space: &Space, search: &mut Search) -> Result<(), Stop> {
        let mut relevance = Vec::new();
        let found = self.accepted(space, search, |search| {
            let finding = search.finding()?;
            relevance = finding.relevance;
            Some(finding.point)
        })?;
        let none_left = || {
            Stop::guard("nothing but the baseline passed the guards, so keep what you have".into())
        };
        let (point, tuning) = found.ok_or_else(none_left)?;
        let (arm, changes) = (point.arm, space::changes(space, &point));

        let given = tuning.map(|tuning| tuning.given());
        let name = self
            .program(arm)
            .and_then(|program| program.path.file_name());
        let scheduler = name.map(|name| name.to_string_lossy().into_owned());
        let own = &self.tune.arms[arm];
        let command = match (own.command(), &scheduler, &given) {
            (Some(words), _, Some(_)) => {
                let change = self.change(arm, &changes);
                with_command(own, amended(words, &change.settings, &change.rules))?
            }
            (None, Some(name), Some((settings, rules))) => {
                with_command(own, amended(std::slice::from_ref(name), settings, rules))?
            }
            _ => own.clone(),
        };
        let config = given.map(|(settings, rules)| config(&command, &settings, &rules));
        let winner = Winner {
            arm,
            changes,
            command,
            scheduler,
            config,
            relevance,
        };
        Ok(self.experiment.journal.append(Record::Winner(winner))?)
    }

    /// Leaves the rig with the two arms that the plan has now.
    pub(super) fn take_up_winner(&mut self) -> Result<(), Stop> {
        let winner = self
            .searched()
            .winner
            .clone()
            .context("the search has no winner")?;
        let change = self.change(winner.arm, &winner.changes);
        self.experiment
            .rig
            .narrow(winner.arm, change, &winner.command);
        self.experiment.console.say(format!(
            "The search favours B ({}). That proves nothing yet, so it now meets A in fresh blocks.",
            winner.command
        ));
        Ok(())
    }
}

/// Writes best.toml, whole or not at all, if the verdict has earned it and it is not there yet.
pub fn deliver(results: &Results, dir: &Path) -> Result<()> {
    let path = dir.join(BEST_FILE);
    if results.searched.winner.is_none() {
        return Ok(());
    }
    let tuning = Report::new(&Fleet::of_one(results)).tuning;
    let Some(config) = tuning
        .and_then(|tuning| tuning.config)
        .filter(|_| !path.exists())
    else {
        return Ok(());
    };
    host::replace_file(&path, config.as_bytes())
        .with_context(|| format!("cannot write {}; --resume tries again", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_is_replaced_where_it_stood() {
        let args = "scx_a --rule=cgroup=/a/:k=1 --rule comm=b:k=1 --x-us 5 --partial";
        let settings = [("x-us".into(), 7.into()), ("y".into(), "on".into())].into();
        let rules = ["cgroup=/a:k=2".into(), "uid=0:k=3".into()];
        assert_eq!(
            amended(&shlex::split(args).unwrap(), &settings, &rules).join(" "),
            "scx_a --rule cgroup=/a:k=2 --rule comm=b:k=1 --x-us 7 --partial --y on --rule uid=0:k=3"
        );
    }
}
