//! How much each rule applies to. Tasks are matched here as `include/config/rules.h` matches them.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::matches::Matches;
use crate::settings::report::Report;
use crate::settings::{Effective, Matcher};
use crate::stats::fields;
use crate::sys::lock;
use crate::tuner::Tuner;

/// The tuner's report, with the counts. It stays unlocked while the tasks are read.
pub fn report(tuner: &Mutex<Tuner>) -> Report {
    let (mut report, effective, matches, wakeups) = {
        let tuner = lock(tuner);
        (
            tuner.report(),
            tuner.effective().clone(),
            tuner.matches().clone(),
            tuner.wakeups(),
        )
    };
    let counts = count(&effective, &matches);
    for (rule, count) in report.rules.iter_mut().zip(counts) {
        rule.matches = Some(count);
        rule.wakeups = wakeups.get(&rule.matcher).map(fields::wakeups);
    }
    report
}

/// For each rule that names cgroups, how many it is the first to name; for any other, its tasks.
fn count(effective: &Effective, matches: &Matches) -> Vec<usize> {
    let mut index = Index {
        cgroups: matches.owners(),
        first_cgroup_rule: matches.by_rule.keys().next().copied(),
        ..Index::default()
    };
    for (position, (rule, _)) in effective.rules.iter().enumerate() {
        match &rule.matcher {
            Matcher::Comm(name) => match name.strip_suffix('*') {
                Some(stem) => index.stems.insert(stem.as_bytes(), position),
                None => index.names.insert(name.as_bytes(), position),
            },
            Matcher::Uid(uid) => index.uids.insert(*uid, position),
            Matcher::Pid(pid) => index.pids.insert(*pid, position),
            Matcher::Cgroup(_) | Matcher::Unit(_) | Matcher::Pod(_) => None,
        };
    }
    let mut counts = vec![0; effective.rules.len()];
    index.cgroups.values().for_each(|&rule| counts[rule] += 1);
    if matches.by_rule.len() < counts.len() {
        for (pid, process) in numbered(Path::new("/proc")) {
            let threads = numbered(&process.join("task"));
            let rules = threads.filter_map(|(tid, task)| index.rule_of(&task, [pid, tid]));
            rules.for_each(|rule| counts[rule] += 1);
        }
    }
    counts
}

fn numbered(folder: &Path) -> impl Iterator<Item = (u32, PathBuf)> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.path())))
}

/// The position of the rule for each subject.
#[derive(Default)]
struct Index<'a> {
    cgroups: HashMap<&'a str, usize>,
    first_cgroup_rule: Option<usize>,
    names: HashMap<&'a [u8], usize>,
    stems: HashMap<&'a [u8], usize>,
    uids: HashMap<u32, usize>,
    pids: HashMap<u32, usize>,
}

impl Index<'_> {
    /// The rule of the task whose folder this is, unless it names cgroups. Reads only what counts.
    fn rule_of(&self, task: &Path, ids: [u32; 2]) -> Option<usize> {
        let read = |file: &str, wanted: bool| wanted.then(|| fs::read(task.join(file)).ok())?;
        let field = |bytes: Vec<u8>, name: &str| {
            let text = String::from_utf8_lossy(&bytes);
            text.lines()
                .find_map(|line| Some(line.strip_prefix(name)?.to_owned()))
        };
        let by_name = read("comm", self.names.len() + self.stems.len() > 0).and_then(|comm| {
            let name = comm.strip_suffix(b"\n")?;
            // The kernel shows a longer name for its own threads than it keeps in the task.
            let name = &name[..name.len().min(15)];
            let mut stems = (0..=name.len())
                .rev()
                .map(|end| self.stems.get(&name[..end]));
            self.names
                .get(name)
                .or_else(|| stems.find_map(|rule| rule))
                .copied()
        });
        let by_uid = read("status", !self.uids.is_empty()).and_then(|status| {
            let uid = field(status, "Uid:")?
                .split_whitespace()
                .next()?
                .parse()
                .ok()?;
            self.uids.get(&uid).copied()
        });
        let by_id = ids.iter().filter_map(|id| self.pids.get(id).copied());
        let rule = by_id.chain(by_name).chain(by_uid).min()?;

        let contested = self.first_cgroup_rule.is_some_and(|first| first < rule);
        let by_cgroup = read("cgroup", contested).and_then(|cgroups| {
            let path = PathBuf::from(field(cgroups, "0::")?);
            path.ancestors()
                .find_map(|path| self.cgroups.get(path.to_str()?).copied())
        });
        by_cgroup.is_none_or(|other| rule < other).then_some(rule)
    }
}
