//! What the tasks of a few subjects wait for, from `bpf/why.h`.

use std::collections::HashMap;
use std::mem::offset_of;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use libbpf_rs::{MapCore, MapFlags};
use serde::Serialize;

use super::history::Histories;
use super::mapped::Mapped;
use super::tally::{Entry, Tally};
use super::{Buckets, Cgroups, Comm, ProbesSkel, Run, types};

pub const MAX_SUBJECTS: usize = 5;
const MAX_CGROUPS: u32 = 65536;
/// Of each subject. Further causes keep their kind and lose their name.
const MAX_BLAMES: usize = 200_000;

const WAITS_AT: usize = offset_of!(types::account, waits);
const LONGEST_AT: usize = offset_of!(types::account, longest);
const BUCKETS: usize = (LONGEST_AT - WAITS_AT) / size_of::<types::wait_sum>();

/// Says by its path which subject a cgroup belongs to.
pub type Chooser = Box<dyn Fn(&Path) -> Option<usize>>;

/// Which tasks make up the subjects.
pub enum Members {
    /// Those in the chosen cgroups, and with `below` also those under them.
    Cgroups {
        choose: Chooser,
        below: bool,
    },
    Comm(Comm),
    Pid(u32),
}

/// In the order of `enum why_kind`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Behind,
    Own,
    Throttled,
    Realtime,
    Interrupts,
    Stolen,
    Other,
}

impl Kind {
    pub const ALL: [Self; 7] = [
        Self::Behind,
        Self::Own,
        Self::Throttled,
        Self::Realtime,
        Self::Interrupts,
        Self::Stolen,
        Self::Other,
    ];
}

/// A cause of waits of one length. `cgroup` is 0 and `comm` empty where they do not apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Blame {
    pub bucket: u16,
    pub kind: Kind,
    pub cgroup: u64,
    pub comm: Comm,
    /// Only for real-time tasks and interrupts, which a subject can move away from.
    pub cpu: u32,
}

/// A wait that has ended.
#[derive(Clone, Debug, Default)]
pub struct Wait {
    pub span: Range<u64>,
    pub cgroup: u64,
    pub comm: Comm,
    pub pid: u32,
    /// Where it was queued, and when.
    pub legs: Vec<(u32, Range<u64>)>,
    pub throttled: Vec<Range<u64>>,
}

impl Wait {
    pub fn ns(&self) -> u64 {
        self.span.end.saturating_sub(self.span.start)
    }

    fn new(wait: &types::ended_wait) -> Self {
        let legs = wait.route.legs.iter().take(wait.route.last as usize + 1);
        let spells = wait.spells.latest.iter().filter(|_| wait.throttled_ns > 0);
        let spells = spells.map(|spell| spell.from.max(wait.from)..spell.to.min(wait.to));
        Self {
            span: wait.from..wait.to,
            cgroup: wait.cgroup,
            comm: Comm(wait.comm),
            pid: wait.pid,
            legs: Vec::from_iter(legs.map(|leg| (leg.cpu as u32, leg.from.at..leg.to.at))),
            throttled: spells.filter(|spell| !spell.is_empty()).collect(),
        }
    }
}

/// All that is known of one subject.
#[derive(Debug, Default)]
pub struct Account {
    pub waits: Buckets,
    pub ns_by_bucket: HashMap<u16, u64>,
    pub ran_ns: u64,
    pub longest: Wait,
    /// Times from a sample of the waits: only their ratios within a bucket have a meaning.
    pub blames: HashMap<Blame, u64>,
    /// Likewise: an allowed CPU was idle, only a forbidden one was, or none.
    pub idleness: HashMap<u16, [u64; 3]>,
    /// Waits that outlasted a CPU's history, or crossed more CPUs than are recorded.
    pub guessed: u64,
}

impl Account {
    fn enter(&mut self, entry: &Entry) {
        let Some(&kind) = Kind::ALL.get(usize::from(entry.kind)) else {
            let times = self.idleness.entry(entry.bucket).or_default();
            times[(usize::from(entry.kind) - Kind::ALL.len()).min(2)] += entry.ns;
            return;
        };
        let is_local = matches!(kind, Kind::Realtime | Kind::Interrupts);
        let mut blame = Blame {
            bucket: entry.bucket,
            kind,
            cgroup: entry.cgroup,
            comm: entry.comm,
            cpu: if is_local { entry.cpu } else { 0 },
        };
        if self.blames.len() >= MAX_BLAMES && !self.blames.contains_key(&blame) {
            (blame.cgroup, blame.comm, blame.cpu) = Default::default();
        }
        *self.blames.entry(blame).or_default() += entry.ns;
    }
}

/// While one of these exists, BPF runs in every wake-up, context switch and interrupt.
pub struct Subjects {
    skeleton: ProbesSkel<'static>,
    members: Members,
    tally: Tally,
    histories: Histories,
    per_cpu: Mapped<types::account>,
    pub accounts: [Account; MAX_SUBJECTS],
    pub cgroups: Cgroups,
}

impl Subjects {
    pub fn attach(members: Members) -> Result<Self> {
        let cpus = super::cpu_count()?;
        let mut skeleton = super::load(&["why_", "births_"], |open| {
            let options = super::options(open)?;
            options.nr_cpus = cpus as u32;
            match members {
                Members::Cgroups { below, .. } => options.with_descendants = below,
                Members::Comm(comm) => options.subject_comm = comm.0,
                Members::Pid(pid) => options.subject_pid = pid,
            }
            let maps = &mut open.maps;
            maps.histories.set_max_entries(cpus as u32)?;
            maps.accounts
                .set_max_entries((cpus * MAX_SUBJECTS) as u32)?;
            maps.subject_cgroups.set_max_entries(MAX_CGROUPS)?;
            Tally::prepare(open, cpus)
        })?;
        let mut subjects = Self {
            tally: Tally::new(&mut skeleton)?,
            histories: Histories(Mapped::new(&skeleton.maps.histories)?),
            per_cpu: Mapped::new(&skeleton.maps.accounts)?,
            accounts: Default::default(),
            cgroups: Cgroups::new(),
            skeleton,
            members,
        };
        subjects.enrol(&Vec::from_iter(subjects.cgroups.all().keys().copied()))?;
        subjects.histories.begin();
        super::visit_tasks(&subjects.skeleton.links.why_prepare)?;
        super::visit_tasks(&subjects.skeleton.links.why_sweep)?;
        Ok(subjects)
    }

    /// Tells BPF which of these cgroups belong to a subject.
    fn enrol(&mut self, ids: &[u64]) -> Result<()> {
        let Members::Cgroups { choose, .. } = &self.members else {
            return Ok(());
        };
        let subject_of = |&id: &u64| Some((id, choose(self.cgroups.path(id)?)? as u32 + 1));
        let chosen = Vec::from_iter(ids.iter().filter_map(subject_of));
        for (id, subject) in &chosen {
            let table = &self.skeleton.maps.subject_cgroups;
            let entered = table.update(&id.to_ne_bytes(), &subject.to_ne_bytes(), MapFlags::ANY);
            entered.with_context(|| format!("more than {MAX_CGROUPS} cgroups match"))?;
        }
        super::variables(&mut self.skeleton)?.steering.generation += u32::from(!chosen.is_empty());
        Ok(())
    }

    /// How soon [`collect`](Self::collect) must be called again.
    pub fn pause(&self) -> Duration {
        self.tally.pause()
    }

    /// Takes in the causes. Returns the longest wait of each subject on each CPU since the last call.
    pub fn collect(&mut self) -> Result<Vec<(usize, Wait)>> {
        let side = self.tally.drain(&mut self.skeleton, |entry| {
            let index = usize::from(entry.subject).wrapping_sub(1);
            if let Some(account) = self.accounts.get_mut(index) {
                account.enter(&entry);
            }
        })?;
        let new = self.cgroups.refresh(&mut self.skeleton)?;
        self.enrol(&new)?;

        let at = LONGEST_AT + side * size_of::<types::ended_wait>();
        let ends = [
            offset_of!(types::ended_wait, from),
            offset_of!(types::ended_wait, to),
        ];
        let mut longest = Vec::new();
        for index in 0..self.per_cpu.len() {
            if self.per_cpu.read::<u64>(index, at + ends[1]) == 0 {
                continue;
            }
            let (subject, wait) = (
                index % MAX_SUBJECTS,
                Wait::new(&self.per_cpu.read(index, at)),
            );
            ends.iter()
                .for_each(|end| self.per_cpu.write(index, at + end, 0u64));
            if wait.ns() > self.accounts[subject].longest.ns() {
                self.accounts[subject].longest = wait.clone();
            }
            longest.push((subject, wait));
        }
        Ok(longest)
    }

    /// Reads the histograms, and lets BPF spare itself most waits outside the slowest `part`.
    pub fn focus(&mut self, part: f64) -> Result<()> {
        self.histories.follow_hotplug();
        for (subject, account) in self.accounts.iter_mut().enumerate() {
            let mut sums = [(0, 0); BUCKETS];
            (account.ran_ns, account.guessed) = (0, 0);
            for index in (subject..self.per_cpu.len()).step_by(MAX_SUBJECTS) {
                let number = |offset| self.per_cpu.read::<u64>(index, offset);
                account.ran_ns += number(offset_of!(types::account, ran_ns));
                account.guessed += number(offset_of!(types::account, guessed));
                for (bucket, sum) in sums.iter_mut().enumerate() {
                    let at = WAITS_AT + bucket * size_of::<types::wait_sum>();
                    let types::wait_sum { count, ns } = self.per_cpu.read(index, at);
                    *sum = (sum.0 + count, sum.1 + ns);
                }
            }
            let used = (0..).zip(sums).filter(|(_, sum)| sum.0 > 0);
            account.waits = used.clone().map(|(bucket, sum)| (bucket, sum.0)).collect();
            account.ns_by_bucket = used.map(|(bucket, sum)| (bucket, sum.1)).collect();
            // The margin is for a load that calms down later.
            let first = account.waits.tail(4.0 * part).last();
            let steering = &mut super::variables(&mut self.skeleton)?.steering;
            steering.tail_from[subject] = first.map_or(0, |(bucket, _)| bucket.into());
        }
        Ok(())
    }

    /// Stops recording, and completes the accounts with the waits that are still going on.
    pub fn finish(&mut self) -> Result<Vec<(usize, Wait)>> {
        super::variables(&mut self.skeleton)?.steering.recording = 0;
        let mut longest = self.collect()?;
        super::visit_tasks(&self.skeleton.links.why_sweep)?;
        longest.extend(self.collect()?);
        self.focus(1.0)?;
        Ok(longest)
    }

    /// Who ran on `cpu` during `window`, as far as it is still remembered.
    pub fn runs(&self, cpu: u32, window: &Range<u64>) -> Vec<Run> {
        let is_known = (cpu as usize) < self.histories.0.len();
        let runs = is_known.then(|| self.histories.runs(cpu as usize, window));
        runs.unwrap_or_default()
    }

    /// The events that have not been counted.
    pub fn lost(&self) -> u64 {
        self.tally.lost(&self.skeleton)
    }
}
