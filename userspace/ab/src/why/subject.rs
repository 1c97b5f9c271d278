//! Whose waits are explained.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use glob::{MatchOptions, Pattern};
use scx_classics_host::pods::{self, Place};

use crate::host;
use crate::names::Names;
use crate::probes::{Cgroups, Comm, Group, Grouping, Groups, MAX_SUBJECTS, Members};

/// The inode of the initial pid namespace, whose numbers are those that BPF sees.
const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;
const LONGEST_SURVEY: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[group(id = "subject", multiple = false)]
pub struct SubjectArgs {
    /// The tasks in and below the cgroups that match, written as in /proc/PID/cgroup [default: the
    /// cgroups that suffer most]
    #[arg(long, value_name = "GLOB", value_parser = cgroup_glob)]
    cgroup: Option<Pattern>,
    /// The tasks of a systemd unit, or of all that match
    #[arg(long, value_name = "NAME", value_parser = unit_glob)]
    unit: Option<Pattern>,
    /// The tasks of a Kubernetes pod, or of all that match, as in 'prod/api-*'
    #[arg(long, value_name = "NAMESPACE/NAME")]
    pod: Option<pods::Glob>,
    /// The threads of this name, and all threads of the processes of this name
    #[arg(long, value_name = "NAME", value_parser = comm)]
    comm: Option<Comm>,
    /// All threads of a process, or one thread
    #[arg(long, value_name = "PID", value_parser = clap::value_parser!(u32).range(1..))]
    pid: Option<u32>,
}

pub struct Subject {
    pub name: String,
    /// The option that selects it again.
    pub option: String,
    /// Its cgroup, if it is made of just one.
    pub cgroup: Option<PathBuf>,
}

pub struct Choice {
    pub subjects: Vec<Subject>,
    pub members: Members,
}

fn cgroup_glob(text: &str) -> Result<Pattern> {
    let path = Path::new(text);
    let path = path.strip_prefix(host::CGROUPS).unwrap_or(path);
    let path = PathBuf::from_iter(Path::new("/").join(path).components());
    Ok(Pattern::new(&path.to_string_lossy())?)
}

fn unit_glob(text: &str) -> Result<Pattern> {
    ensure!(!text.contains('/'), "give a path to --cgroup");
    let kinds = ["service", "scope", "slice", "socket", "mount", "swap", "*"];
    let has_kind = text
        .rsplit_once('.')
        .is_some_and(|(_, kind)| kinds.contains(&kind));
    let kind = if has_kind { "" } else { ".service" };
    Ok(Pattern::new(&format!("{text}{kind}"))?)
}

fn comm(text: &str) -> Result<Comm> {
    Comm::new(text).context("the kernel keeps 1 to 15 bytes of a name; see /proc/PID/comm")
}

impl SubjectArgs {
    /// `None` if the command line names no subject.
    pub fn resolve(&self) -> Result<Option<Choice>> {
        let (name, option, members) = if let Some(comm) = self.comm {
            let option = format!("--comm={}", comm.name());
            (comm.name(), option, Members::Comm(comm))
        } else if let Some(pid) = self.pid {
            let namespace = fs::metadata(host::path("/proc/self/ns/pid"));
            ensure!(
                namespace.map_or(true, |file| file.ino() == INITIAL_PID_NAMESPACE),
                "--pid needs the host's pid namespace; run it there, or use --cgroup"
            );
            let comm = host::read(format!("/proc/{pid}/comm")).ok();
            let name = format!(
                "{} ({pid})",
                comm.with_context(|| format!("no task has pid {pid}"))?
            );
            (name, format!("--pid={pid}"), Members::Pid(pid))
        } else if let Some(glob) = self.cgroup.clone() {
            let within_levels = MatchOptions {
                require_literal_separator: true,
                ..MatchOptions::new()
            };
            let text = glob.to_string();
            let fits = move |path: &Path| glob.matches_with(&path.to_string_lossy(), within_levels);
            return of_cgroups("cgroup", text, fits).map(Some);
        } else if let Some(glob) = self.unit.clone() {
            let text = glob.to_string();
            let fits = move |path: &Path| {
                glob.matches(&path.file_name().unwrap_or_default().to_string_lossy())
            };
            return of_cgroups("unit", text, fits).map(Some);
        } else if let Some(glob) = self.pod.clone() {
            return of_cgroups("pod", glob.to_string(), in_pods(glob)).map(Some);
        } else {
            return Ok(None);
        };
        let subjects = vec![Subject {
            name,
            option,
            cgroup: None,
        }];
        Ok(Some(Choice { subjects, members }))
    }
}

/// A new pod gets its name only after its cgroup, so those of its containers count too.
fn in_pods(glob: pods::Glob) -> impl Fn(&Path) -> bool {
    let known = RefCell::new(HashMap::new());
    move |path| {
        Place::of(&path.to_string_lossy()).uid().is_some_and(|uid| {
            let mut names = known.borrow_mut();
            if !names.contains_key(uid) {
                *names = pods::pod_names();
            }
            names.get(uid).is_some_and(|name| glob.matches(name))
        })
    }
}

/// All that match are one subject, as the replicas of a service are.
fn of_cgroups(what: &str, glob: String, fits: impl Fn(&Path) -> bool + 'static) -> Result<Choice> {
    let is_outermost = |path: &PathBuf| fits(path) && !path.parent().is_some_and(&fits);
    let matches = Vec::from_iter(Cgroups::walk().into_values().filter(is_outermost));
    ensure!(
        !matches.is_empty(),
        "no {what} under {} matches {glob}; `scx_ab top --by cgroup --json` lists those at work",
        host::CGROUPS
    );
    let cgroup = <[PathBuf; 1]>::try_from(matches).ok().map(|[only]| only);
    let subject = Subject {
        option: format!("--{what}={glob}"),
        name: cgroup
            .as_ref()
            .map_or(glob, |path| Names::default().of(path)),
        cgroup,
    };
    Ok(Choice {
        subjects: vec![subject],
        members: Members::Cgroups {
            choose: Box::new(move |path| fits(path).then_some(0)),
            below: true,
        },
    })
}

/// Spends the start of `time` on finding the cgroups that suffer most. Returns the time that is left.
pub fn survey(time: Duration, names: &mut Names) -> Result<(Choice, Duration)> {
    let survey = (time / 4).min(LONGEST_SURVEY);
    let mut groups = Groups::attach(Grouping::Cgroup)?;
    let counted = groups.count_until(Instant::now() + survey)?;
    let ranked = counted.into_iter().filter_map(|(group, usage)| {
        let Group::Cgroup(id) = group else {
            return None;
        };
        let path = groups.cgroups.path(id)?.to_owned();
        Some((Reverse(usage.suffering(survey.as_secs_f64())), path))
    });
    let mut ranked = Vec::from_iter(ranked);
    ranked.sort();
    let Reverse(worst) = ranked.first().context("no cgroup was seen at work")?.0;
    // One that suffers a hundredth as much would only bury the others.
    let matters = |(harm, wait): (u64, u64)| match worst {
        (0, most) => wait >= most / 100,
        (most, _) => harm > most / 100,
    };
    let ranked = ranked.into_iter().take(MAX_SUBJECTS);
    let paths = Vec::from_iter(
        ranked
            .filter(|(rank, _)| matters(rank.0))
            .map(|(_, path)| path),
    );

    let subjects = paths.iter().map(|path| Subject {
        name: names.of(path),
        option: format!("--cgroup={}", Pattern::escape(&path.to_string_lossy())),
        cgroup: Some(path.clone()),
    });
    let choice = Choice {
        subjects: subjects.collect(),
        members: Members::Cgroups {
            choose: Box::new(move |path| paths.iter().position(|chosen| chosen == path)),
            below: false,
        },
    };
    Ok((choice, time - survey))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cgroups_and_units_are_taken_as_people_write_them() {
        for text in ["/a/b*", "a/b*/", "/sys/fs/cgroup/a//b*"] {
            assert_eq!(cgroup_glob(text).unwrap().as_str(), "/a/b*");
        }
        for (text, unit) in [
            ("redis", "redis.service"),
            ("php8.2-fpm", "php8.2-fpm.service"),
            ("batch.slice", "batch.slice"),
            ("web@*", "web@*.service"),
        ] {
            assert_eq!(unit_glob(text).unwrap().as_str(), unit);
        }
    }
}
