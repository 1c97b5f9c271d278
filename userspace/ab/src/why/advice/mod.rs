//! What to try against the largest kind of cause, as a command.
//!
//! Where it can be, the command is an experiment: `scx_ab run` makes the change for some periods,
//! undoes it, and gives a verdict on the same quantile.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use procfs_core::{FromRead, process::Stat};
use scx_classics_host::{Attached, SchedExt};
use serde::Serialize;

use super::WhyArgs;
use super::finding::{Cause, Finding};
use super::subject::Subject;
use crate::host::{self, control_file};
use crate::names::one_line;
use crate::probes::Kind;
use crate::report::words;

/// Below either of these, no scheduler has much to gain.
const SMALL_PART_PCT: f64 = 2.0;
const SHORT_WAIT_US: f64 = 50.0;
const LONGEST_PERIOD: Duration = Duration::from_secs(10);
/// From the waiting `behind` others: the part that makes one a rival, and that all rivals must explain.
const RIVAL_PART: f64 = 0.15;
const RIVALS_PART: f64 = 0.6;
/// What a `latency=` rule is to ask for. It helps only a subject that stays well within its share.
const TARGET_US: f64 = 200.0;
const WITHIN_SHARE_PART: f64 = 0.8;
const PREEMPT: &str = "/sys/kernel/debug/sched/preempt";

#[derive(Debug, Default, Serialize)]
pub struct Advice {
    pub text: String,
    /// For a POSIX shell, as root.
    pub command: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Scheduler {
    KernelAlone,
    Kernel,
    Ours,
    /// Most of those ignore the cpu controller.
    Foreign,
}

pub struct Advisor {
    /// Where `/sys` and `/proc` are.
    root: PathBuf,
    scheduler: Scheduler,
    /// The scheduler of ours to try a rule with: the one that runs, if one does.
    program: String,
    cpus: Vec<u32>,
    /// The options of `why` for one period.
    measure: Vec<String>,
    out: String,
}

/// A text, and the words of a command.
type Remedy = (String, Option<Vec<String>>);

/// `None` if a word has characters that a terminal would not show as they are.
fn shell_line(words: &[String]) -> Option<String> {
    let is_plain = |word: &String| one_line(word) == *word && !word.contains('\u{fffd}');
    let is_bare = |c: char| c.is_ascii_alphanumeric() || "-_./,:=@+".contains(c);
    // shlex would put quotes round every word that has an `=`.
    let quoted = words
        .iter()
        .map(|word| match !word.is_empty() && word.chars().all(is_bare) {
            true => Some(word.clone()),
            false => Some(shlex::try_quote(word).ok()?.into_owned()),
        });
    let quoted = quoted.collect::<Option<Vec<_>>>()?;
    words.iter().all(is_plain).then(|| quoted.join(" "))
}

fn words_of(line: &str) -> Vec<String> {
    line.split(' ').map(String::from).collect()
}

/// The two children of their common ancestor that hold `a` and `b`. Weights act between those.
fn siblings(a: &Path, b: &Path) -> (Option<PathBuf>, Option<PathBuf>) {
    let common = a.iter().zip(b).take_while(|(a, b)| a == b).count();
    let child = |path: &Path| {
        path.iter().nth(common)?;
        Some(PathBuf::from_iter(path.iter().take(common + 1)))
    };
    (child(a), child(b))
}

impl Advisor {
    pub fn for_this_host(args: &WhyArgs) -> Self {
        let attached = Attached::now();
        let ours = attached.as_ref().and_then(Attached::ours);
        let scheduler = match attached {
            Some(_) if ours.is_some() => Scheduler::Ours,
            Some(_) => Scheduler::Foreign,
            None if SchedExt::is_supported() => Scheduler::Kernel,
            None => Scheduler::KernelAlone,
        };
        let period = words::duration(args.time.min(LONGEST_PERIOD)).replace(' ', "");
        let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        Self {
            root: host::path("/"),
            scheduler,
            program: ours.unwrap_or("scx_eevdf".into()),
            cpus: host::online_cpus(),
            measure: words_of(&format!(
                "--for {period} --quantile {} --number",
                args.quantile
            )),
            out: format!("trial-{}", now.replace([':', '-'], "")),
        }
    }

    /// Whether a task that wakes on another CPU preempts only at that CPU's next tick.
    fn preempts_lazily(&self) -> bool {
        let read = |path: &str| self.read(Path::new(path));
        // Lockdown hides debugfs.
        let as_booted = || {
            let line = read("/proc/cmdline")?;
            let asked = line
                .rsplit(' ')
                .find_map(|word| word.strip_prefix("preempt="));
            asked.map(|mode| mode == "lazy").or_else(|| {
                let release = read("/proc/sys/kernel/osrelease")?;
                Some(read(&format!("/boot/config-{release}"))?.contains("CONFIG_PREEMPT_LAZY=y"))
            })
        };
        let is_lazy = read(PREEMPT).map(|modes| modes.contains("(lazy)"));
        self.scheduler != Scheduler::Ours
            && self.cpus.len() > 1
            && is_lazy.or_else(as_booted) == Some(true)
    }

    pub fn advise(&self, finding: &Finding, subject: &Subject) -> Advice {
        let case = Case {
            advisor: self,
            finding,
            subject,
        };
        let (text, words) = case.remedy();
        Advice {
            text,
            command: words.and_then(|words| shell_line(&words)),
        }
    }

    fn read(&self, absolute: &Path) -> Option<String> {
        let text = fs::read(self.root.join(absolute.strip_prefix("/").ok()?)).ok()?;
        Some(String::from_utf8_lossy(&text).trim().into())
    }

    fn control(&self, cgroup: &Path, file: &str) -> Option<String> {
        self.read(&control_file(cgroup, file))
    }
}

struct Case<'a> {
    advisor: &'a Advisor,
    finding: &'a Finding,
    subject: &'a Subject,
}

impl Case<'_> {
    fn remedy(&self) -> Remedy {
        let finding = self.finding;
        let harmless = |why: &str| (format!("Scheduling is not your problem: {why}."), None);
        let Some(tail_mean_us) = finding.tail_mean_us else {
            return ("Check the name, or watch while it is at work.".into(), None);
        };
        if finding.waiting_pct < SMALL_PART_PCT {
            return harmless("waits are a small part of its time");
        }
        if tail_mean_us < SHORT_WAIT_US {
            return harmless("even its slowest waits are no longer than a wake-up takes");
        }
        let by_share = |a: &Kind, b: &Kind| finding.share_of(*a).total_cmp(&finding.share_of(*b));
        let kind = Kind::ALL
            .into_iter()
            .max_by(by_share)
            .unwrap_or(Kind::Other);
        let cause = finding.causes.iter().find(|cause| cause.kind == kind);
        let remedy = match kind {
            Kind::Behind => {
                let by_weight = self.outrank_rivals();
                self.ask_for_latency(by_weight.as_ref()).or(by_weight)
            }
            Kind::Own => self.give_more_cpus(),
            Kind::Throttled => cause.and_then(|cause| self.lift_limit(cause)),
            Kind::Realtime => self.avoid(kind).or_else(|| self.demote(cause?)),
            Kind::Interrupts => self.avoid(kind).or(Some((
                "It has no CPU that is free of interrupts. See which they are.".into(),
                Some(words_of("cat /proc/interrupts /proc/softirqs")),
            ))),
            Kind::Stolen => Some((
                "No scheduler here can help. Give this machine dedicated CPUs, or move it to a \
                 quieter host; the `st` column shows whether that worked."
                    .into(),
                Some(words_of("vmstat 1 10")),
            )),
            Kind::Other => None,
        };
        remedy.unwrap_or_else(|| self.change_scheduler(kind))
    }

    /// An experiment with these arms against what runs now.
    fn trial(&self, arms: &[String], displaces: bool) -> Option<Vec<String>> {
        let mut measure = words_of("scx_ab why");
        measure.push(self.subject.option.clone());
        measure.extend(self.advisor.measure.clone());

        let mut words = words_of("scx_ab run --arm current");
        words.extend(arms.iter().flat_map(|arm| ["--arm".into(), arm.clone()]));
        if displaces && matches!(self.advisor.scheduler, Scheduler::Ours | Scheduler::Foreign) {
            words.push("--take-over".into());
        }
        words.extend(["--bench".into(), shell_line(&measure)?]);
        words.extend(words_of(
            "--bench-prints --better lower --blocks 8 --washout 1s --out",
        ));
        words.push(self.advisor.out.clone());
        Some(words)
    }

    /// Whether these cgroups all have that control, with another value.
    fn can_set(&self, cgroups: &[PathBuf], file: &str, value: &str) -> bool {
        let now = |cgroup: &Path| self.advisor.control(cgroup, file);
        cgroups
            .iter()
            .all(|cgroup| now(cgroup).is_some_and(|now| now != value))
    }

    /// An experiment that writes `value` to a control of these cgroups.
    fn trial_of(&self, cgroups: &[PathBuf], file: &str, value: &str) -> Option<Vec<String>> {
        self.can_set(cgroups, file, value).then_some(())?;
        let mut arm = Vec::new();
        if file == "cpu.idle" && self.advisor.preempts_lazily() {
            arm.push(format!("{PREEMPT}=full"));
        }
        for cgroup in cgroups {
            // The first `=` ends the path, so a tenant's would have another file written.
            let path = control_file(cgroup, file);
            let path = path.to_str().filter(|path| !path.contains('='))?;
            arm.push(format!("{}={value}", glob::Pattern::escape(path)));
        }
        let needs_kernel = self.advisor.scheduler == Scheduler::Foreign && file.starts_with("cpu.");
        arm.push(if needs_kernel { "kernel" } else { "current" }.into());
        self.trial(&[shell_line(&arm)?], needs_kernel)
    }

    fn outrank_rivals(&self) -> Option<Remedy> {
        let home = self.finding.scene.home.as_ref()?;
        let (mut own_branches, mut rivals) = (BTreeMap::new(), BTreeMap::new());
        for (path, share) in &self.finding.scene.rivals {
            let (own, rival) = siblings(home, path);
            *own_branches.entry(own).or_insert(0.0) += share;
            *rivals.entry(rival).or_insert(0.0) += share;
        }
        let behind = self.finding.share_of(Kind::Behind);
        let large = rivals
            .into_iter()
            .filter(|(_, share)| *share >= RIVAL_PART * behind);
        let (rivals, shares): (Vec<_>, Vec<f64>) = large
            .filter_map(|(rival, share)| Some((rival?, share)))
            .unzip();
        if shares.iter().sum::<f64>() >= RIVALS_PART * behind {
            return self.make_idle(&rivals);
        }
        let own = own_branches
            .into_iter()
            .max_by(|a, b| a.1.total_cmp(&b.1))?
            .0?;
        let text = format!(
            "What it waits behind is in no one rival cgroup. Give {} more weight.",
            own.display()
        );
        Some((text, Some(self.trial_of(&[own], "cpu.weight", "10000")?)))
    }

    /// How many CPUs the weights give its cgroup against those that it waited behind.
    fn fair_cpus(&self) -> Option<f64> {
        let scene = &self.finding.scene;
        let home = scene.home.as_ref()?;
        // A task beside cgroups weighs as much as one of them does by default.
        let weight = |branch: &Option<PathBuf>| {
            let set = |cgroup: &PathBuf| self.advisor.control(cgroup, "cpu.weight")?.parse().ok();
            branch.as_ref().and_then(set).unwrap_or(100.0)
        };
        let contests = scene.rivals.iter().map(|(rival, _)| siblings(home, rival));
        let mut against = BTreeMap::new();
        for (own, rival) in BTreeSet::from_iter(contests) {
            *against.entry(own).or_insert(0.0) += weight(&rival);
        }
        let parts = against
            .iter()
            .map(|(own, rest)| weight(own) / (weight(own) + rest));
        Some(self.advisor.cpus.len() as f64 * parts.product::<f64>())
    }

    /// An arm with a `latency=` rule: in the experiment of `other`, if that has one.
    fn ask_for_latency(&self, other: Option<&Remedy>) -> Option<Remedy> {
        let helps = self.advisor.scheduler != Scheduler::KernelAlone
            && self.finding.tail_mean_us? > 2.0 * TARGET_US
            && self.finding.scene.used_cpus < WITHIN_SHARE_PART * self.fair_cpus()?;
        helps.then_some(())?;
        let mut matcher = self.subject.option.strip_prefix("--")?.to_owned();
        // A rule's `unit=` does not search a user's own units.
        let home = self.finding.scene.home.as_ref()?.to_str()?;
        if matcher.starts_with("unit=") && home.contains("/user@") {
            matcher = format!("cgroup={}", glob::Pattern::escape(home));
        }
        let rule = format!("{matcher}:latency={TARGET_US}us");
        let arm = shell_line(&[self.advisor.program.clone(), "--rule".into(), rule])?;
        let text = "It uses less than its share, so a latency rule can put it first.";
        let (text, mut arms) = match other {
            Some((first, Some(words))) if words[0] == "scx_ab" => {
                let arms = words.windows(2).filter(|pair| pair[0] == "--arm").skip(1);
                (
                    format!("{first} {text}"),
                    Vec::from_iter(arms.map(|pair| pair[1].clone())),
                )
            }
            _ => (text.into(), Vec::new()),
        };
        arms.push(arm);
        Some((text, self.trial(&arms, true)))
    }

    /// The kernel takes a CPU that runs only idle cgroups for a free one, and sends wakees there.
    /// Under lazy preemption each then waits for a tick, which is worse than no change at all.
    fn make_idle(&self, rivals: &[PathBuf]) -> Option<Remedy> {
        let paths = Vec::from_iter(rivals.iter().map(|path| path.to_string_lossy()));
        let paths = paths.join(" and ");
        let mut text = format!("Let {paths} have only the CPU time that is left over.");
        let can_try = self.can_set(rivals, "cpu.idle", "1");
        if self.advisor.preempts_lazily() {
            self.advisor.read(Path::new(PREEMPT)).filter(|_| can_try)?;
            text += " With lazy preemption that does harm, so turn that off too.";
        }
        if can_try {
            return Some((text, self.trial_of(rivals, "cpu.idle", "1")));
        }
        Some((text, Some(self.make_unit_idle(rivals)?)))
    }

    /// systemd turns the cpu controller on only where a unit asks for it.
    fn make_unit_idle(&self, rivals: &[PathBuf]) -> Option<Vec<String>> {
        let [rival] = rivals else { return None };
        let (unit, slices) = (rival.file_name()?.to_str()?, rival.parent()?.iter().skip(1));
        let is_system_unit = [".service", ".scope", ".slice"]
            .iter()
            .any(|kind| unit.ends_with(kind))
            && slices
                .map(Path::new)
                .all(|slice| slice.extension().is_some_and(|kind| kind == "slice"));
        let has_controller = self.advisor.control(rival, "cpu.idle").is_some();
        let mut words = words_of("systemctl set-property --runtime --");
        words.extend([unit.into(), "CPUWeight=idle".into()]);
        (is_system_unit && !has_controller).then_some(words)
    }

    fn lift_limit(&self, cause: &Cause) -> Option<Remedy> {
        let cgroup = PathBuf::from(cause.cgroup.as_ref()?);
        let limit = self.advisor.control(&cgroup, "cpu.max").unwrap_or_default();
        let period = limit.split(' ').nth(1).unwrap_or("100000");
        let text = format!(
            "Raise the cpu.max of {}; see what lifting it gains.",
            cgroup.display()
        );
        Some((
            text,
            self.trial_of(&[cgroup], "cpu.max", &format!("max {period}")),
        ))
    }

    /// Through its cpuset if that is what sets its CPUs, or else through its affinity.
    fn move_to(&self, cpus: &[u32]) -> Option<Vec<String>> {
        let scene = &self.finding.scene;
        let list = Vec::from_iter(cpus.iter().map(u32::to_string)).join(",");
        let status = self
            .advisor
            .read(Path::new(&format!("/proc/{}/status", scene.pid)))?;
        let allowed = status
            .lines()
            .find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?;
        let through_cpuset = || {
            let home = scene.home.as_deref()?;
            let control = |cgroup, file| self.advisor.control(cgroup, file);
            let is_set =
                |&cgroup: &_| control(cgroup, "cpuset.cpus").is_some_and(|set| !set.is_empty());
            let cpuset = home.ancestors().find(is_set).unwrap_or(home);
            control(cpuset, "cpuset.cpus.effective").filter(|set| set == allowed.trim())?;
            self.trial_of(&[cpuset.into()], "cpuset.cpus", &list)
        };
        let of_each_process = || {
            let procs = control_file(self.subject.cgroup.as_ref()?, "cgroup.procs");
            self.advisor.read(&procs)?.lines().nth(1)?;
            let mut words = vec!["xargs".into(), "-a".into(), procs.to_str()?.into()];
            words.extend(words_of(&format!("-n 1 taskset -a -p -c {list}")));
            Some(words)
        };
        let of_one = words_of(&format!("taskset -a -p -c {list} {}", scene.pid));
        through_cpuset().or_else(of_each_process).or(Some(of_one))
    }

    fn give_more_cpus(&self) -> Option<Remedy> {
        let text =
            "Its threads queue on the CPUs that they may use, while others idle. Allow them all.";
        let words = self.move_to(&self.advisor.cpus);
        (self.finding.idle_forbidden_pct >= 25.0).then_some((text.into(), Some(words?)))
    }

    /// Moves it off the CPUs on which it met most of this kind.
    fn avoid(&self, kind: Kind) -> Option<Remedy> {
        let least = self.finding.share_of(kind) / (2.0 * self.advisor.cpus.len() as f64);
        let shares = &self.finding.scene.by_cpu;
        let is_quiet = |&cpu: &u32| shares.get(&(kind, cpu)).is_none_or(|&share| share < least);
        let quiet = Vec::from_iter(self.advisor.cpus.iter().copied().filter(is_quiet));
        if 2 * quiet.len() < self.advisor.cpus.len() {
            return None;
        }
        let what = if kind == Kind::Realtime {
            "real-time tasks"
        } else {
            "interrupts"
        };
        let text = format!("Keep it off the CPUs that {what} occupy.");
        Some((text, Some(self.move_to(&quiet)?)))
    }

    fn demote(&self, cause: &Cause) -> Option<Remedy> {
        let comm = cause.comm.as_ref()?;
        let text = format!(
            "Only another real-time task can pass {comm}. If it need not be one, make it a normal task."
        );
        let threads = self
            .advisor
            .control(Path::new(cause.cgroup.as_ref()?), "cgroup.threads");
        let is_culprit = |tid: &&str| {
            let stat = self.advisor.read(Path::new(&format!("/proc/{tid}/stat")));
            let stat = Stat::from_read(stat.unwrap_or_default().as_bytes());
            // The priority is negative in those classes.
            stat.is_ok_and(|stat| stat.comm == *comm && stat.priority < 0)
        };
        let tid = threads
            .as_deref()
            .and_then(|threads| threads.lines().find(is_culprit));
        Some((
            text,
            tid.map(|tid| words_of(&format!("chrt -o -p 0 {tid}"))),
        ))
    }

    fn change_scheduler(&self, kind: Kind) -> Remedy {
        let problem = match kind {
            Kind::Own => "It has more threads at work than CPUs. Use fewer threads, or more CPUs.",
            Kind::Behind => "No cgroup control sets it apart from what it waits behind.",
            _ => "Its CPU was slow to wake, or its scheduler left it queued.",
        };
        if self.advisor.scheduler == Scheduler::KernelAlone {
            return (problem.into(), None);
        }
        let text =
            format!("{problem} A scheduler that favours sleepers, or has short slices, may help.");
        let arms = ["scx_ule", "scx_eevdf --slice-us 300"].map(String::from);
        (text, self.trial(&arms, true))
    }
}

#[cfg(test)]
mod tests;
