//! One subject's record, made into shares of the time in its slowest waits.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use serde::Serialize;

use super::advice::Advice;
use super::episode::Episode;
use super::subject::Subject;
use super::watch::Record;
use crate::names::Names;
use crate::probes::{Account, Blame, Comm, Kind};

/// Of each kind. The others are added up in one cause without a name.
const MAX_NAMED: usize = 20;

#[derive(Debug, Serialize)]
pub struct Cause {
    pub kind: Kind,
    pub share_pct: f64,
    /// The path of the cgroup that ran, or that has the limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cgroup: Option<String>,
    /// What people call that cgroup.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// Its busiest command meanwhile.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comm: Option<String>,
}

#[derive(Default, Serialize)]
pub struct Finding {
    pub subject: String,
    pub waits: u64,
    pub p50_us: Option<f64>,
    pub p99_us: Option<f64>,
    pub quantile_us: Option<f64>,
    pub longest_us: Option<f64>,
    /// The mean of the waits that are explained.
    pub tail_mean_us: Option<f64>,
    /// Of the time in which its threads wanted a CPU.
    pub waiting_pct: f64,
    pub causes: Vec<Cause>,
    pub idle_allowed_pct: f64,
    /// No allowed CPU was idle, but another was.
    pub idle_forbidden_pct: f64,
    pub guessed_waits: u64,
    pub advice: Advice,
    #[serde(skip)]
    pub scene: Scene,
}

/// What advice and pictures need beyond the figures.
#[derive(Default)]
pub struct Scene {
    /// The subject's number in the probes.
    pub index: usize,
    /// The cgroup and the thread of the longest wait.
    pub home: Option<PathBuf>,
    pub pid: u32,
    pub used_cpus: f64,
    /// Shares of the tail: all that are `behind` a known cgroup, and those of some kinds by CPU.
    pub rivals: Vec<(PathBuf, f64)>,
    pub by_cpu: BTreeMap<(Kind, u32), f64>,
    pub episodes: Vec<Episode>,
    /// Of the cgroups in the episodes.
    pub labels: HashMap<u64, String>,
}

/// Each bucket's part of the time in the slowest `part` of the waits, in percent; and that time.
fn tail_shares(account: &Account, part: f64) -> (HashMap<u16, f64>, f64) {
    let ns_in = |bucket| account.ns_by_bucket.get(&bucket).copied().unwrap_or(0) as f64;
    let tail = account.waits.tail(part);
    let times = Vec::from_iter(tail.map(|(bucket, fraction)| (bucket, fraction * ns_in(bucket))));
    let total: f64 = times.iter().map(|(_, ns)| ns).sum();
    let shares = times.into_iter().filter(|&(_, ns)| ns > 0.0);
    let shares = shares.map(|(bucket, ns)| (bucket, 100.0 * ns / total));
    (shares.collect(), total)
}

/// Divides each bucket's share as its sample was divided. They add up to 100.
fn blame_shares(account: &Account, tail: &HashMap<u16, f64>) -> Vec<(Blame, f64)> {
    let mut sampled = HashMap::<u16, f64>::new();
    for (blame, &ns) in &account.blames {
        *sampled.entry(blame.bucket).or_default() += ns as f64;
    }
    let explained = account.blames.iter().filter_map(|(blame, &ns)| {
        Some((
            *blame,
            tail.get(&blame.bucket)? * ns as f64 / sampled[&blame.bucket],
        ))
    });
    let lost = tail
        .iter()
        .filter(|(bucket, _)| !sampled.contains_key(bucket));
    let lost = lost.map(|(&bucket, &share)| {
        let blame = Blame {
            bucket,
            kind: Kind::Other,
            cgroup: 0,
            comm: Comm::default(),
            cpu: 0,
        };
        (blame, share)
    });
    explained.chain(lost).collect()
}

/// One cause for each kind and cgroup, the largest first.
fn causes(shares: &[(Blame, f64)], record: &Record, names: &mut Names) -> Vec<Cause> {
    let mut by_cgroup = BTreeMap::<(Kind, Option<&PathBuf>), BTreeMap<Comm, f64>>::new();
    for (blame, share) in shares {
        let path = record.paths.get(&blame.cgroup);
        let path = match blame.kind {
            Kind::Own => None,
            Kind::Throttled => record.limits.get(&blame.cgroup).or(path),
            _ => path,
        };
        let comms = by_cgroup.entry((blame.kind, path)).or_default();
        *comms.entry(blame.comm).or_default() += share;
    }
    let sums = by_cgroup.into_iter().map(|(key, comms)| {
        let busiest = comms.iter().max_by(|a, b| a.1.total_cmp(b.1));
        let busiest = busiest
            .map(|(comm, _)| comm.name())
            .filter(|name| !name.is_empty());
        (key, busiest, comms.values().sum::<f64>())
    });
    let mut sums = Vec::from_iter(sums);
    sums.sort_by(|a, b| b.2.total_cmp(&a.2));

    let mut causes = Vec::new();
    for kind in Kind::ALL {
        let mut of_kind = sums.iter().filter(|(key, ..)| key.0 == kind);
        let named = of_kind.by_ref().take(MAX_NAMED);
        causes.extend(named.map(|((_, path), comm, share)| Cause {
            kind,
            share_pct: *share,
            cgroup: path.map(|path| path.to_string_lossy().into()),
            label: path.map(|path| names.of(path)),
            comm: comm.clone(),
        }));
        let rest = of_kind.map(|(.., share)| *share).reduce(|a, b| a + b);
        causes.extend(rest.map(|share_pct| Cause {
            kind,
            share_pct,
            cgroup: None,
            label: None,
            comm: None,
        }));
    }
    causes.sort_by(|a, b| b.share_pct.total_cmp(&a.share_pct));
    causes
}

impl Scene {
    fn new(
        subject: &Subject,
        index: usize,
        shares: &[(Blame, f64)],
        record: &Record,
        names: &mut Names,
    ) -> Self {
        let longest = &record.accounts[index].longest;
        let home = subject
            .cgroup
            .as_ref()
            .or(record.paths.get(&longest.cgroup));
        let mut scene = Self {
            index,
            home: home.cloned(),
            pid: longest.pid,
            used_cpus: record.accounts[index].ran_ns as f64 / 1e9 / record.seconds,
            episodes: record.episodes[index].clone(),
            ..Self::default()
        };
        for (blame, share) in shares {
            *scene.by_cpu.entry((blame.kind, blame.cpu)).or_default() += share;
            let rival = record
                .paths
                .get(&blame.cgroup)
                .filter(|_| blame.kind == Kind::Behind);
            scene
                .rivals
                .extend(rival.map(|path| (path.clone(), *share)));
        }
        let lanes = scene.episodes.iter().flat_map(|episode| &episode.lanes);
        for run in lanes.flat_map(|(_, runs)| runs) {
            if let Some(path) = record.paths.get(&run.cgroup) {
                scene
                    .labels
                    .entry(run.cgroup)
                    .or_insert_with(|| names.of(path));
            }
        }
        scene
    }
}

impl Finding {
    /// Without advice.
    pub fn new(
        subject: &Subject,
        index: usize,
        record: &Record,
        quantile: f64,
        names: &mut Names,
    ) -> Self {
        let account = &record.accounts[index];
        let (tail, tail_ns) = tail_shares(account, 1.0 - quantile);
        let shares = blame_shares(account, &tail);
        let idle_pct = |which: usize| {
            let parts = tail.iter().filter_map(|(bucket, share)| {
                let times = account.idleness.get(bucket)?;
                Some(share * times[which] as f64 / times.iter().sum::<u64>() as f64)
            });
            parts.fold(0.0, |sum, part| sum + part)
        };
        let waits = account.waits.count();
        let waited_ns = account.ns_by_bucket.values().sum::<u64>() as f64;
        let longest_us = (waits > 0).then_some(account.longest.ns() as f64 / 1e3);
        // Interpolating in the last bucket could lead past the longest wait.
        let histogram = account.waits.in_us();
        let at = |quantile| Some(histogram.quantile(quantile)?.min(longest_us?));
        Self {
            subject: subject.name.clone(),
            waits,
            p50_us: at(0.5),
            p99_us: at(0.99),
            quantile_us: at(quantile),
            longest_us,
            tail_mean_us: (waits > 0).then(|| tail_ns / 1e3 / ((1.0 - quantile) * waits as f64)),
            waiting_pct: 100.0 * waited_ns / (waited_ns + account.ran_ns as f64).max(1.0),
            causes: causes(&shares, record, names),
            idle_allowed_pct: idle_pct(0),
            idle_forbidden_pct: idle_pct(1),
            guessed_waits: account.guessed,
            advice: Advice::default(),
            scene: Scene::new(subject, index, &shares, record, names),
        }
    }

    pub fn share_of(&self, kind: Kind) -> f64 {
        let causes = self.causes.iter().filter(|cause| cause.kind == kind);
        causes.fold(0.0, |sum, cause| sum + cause.share_pct)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Bucket, kind, cgroup, command and sampled time.
    type Sample<'a> = (u16, Kind, u64, &'a str, u64);

    /// 980 short waits, 16 of a millisecond, and 4 of 4 ms.
    fn finding(quantile: f64, samples: &[Sample]) -> Finding {
        let mut record = Record {
            paths: (1..100)
                .map(|id| (id, format!("/{id}.service").into()))
                .collect(),
            ..Record::default()
        };
        let account = &mut record.accounts[0];
        account.waits = [(60, 980), (174, 16), (206, 4)].into_iter().collect();
        account.ns_by_bucket = [(60, 6_860_000), (174, 16_000_000), (206, 16_000_000)].into();
        account.idleness = [(174, [1, 1, 2]), (206, [0, 0, 9])].into();
        for &(bucket, kind, cgroup, comm, ns) in samples {
            let comm = Comm::new(comm).unwrap_or_default();
            account.blames.insert(
                Blame {
                    bucket,
                    kind,
                    cgroup,
                    comm,
                    cpu: 0,
                },
                ns,
            );
        }
        let subject = Subject {
            name: "web".into(),
            option: String::new(),
            cgroup: None,
        };
        Finding::new(&subject, 0, &record, quantile, &mut Names::default())
    }

    fn summary(finding: &Finding) -> Vec<String> {
        let line = |cause: &Cause| {
            let names = cause
                .label
                .iter()
                .chain(&cause.comm)
                .map(|name| format!(" {name}"));
            format!(
                "{:.0} {:?}{}",
                cause.share_pct,
                cause.kind,
                String::from_iter(names)
            )
        };
        finding.causes.iter().map(line).collect()
    }

    #[test]
    fn shares_are_of_the_time_in_the_tail_alone() {
        let samples = [
            (60, Kind::Interrupts, 0, "", 1_000_000),
            (174, Kind::Behind, 1, "gzip", 1),
            (174, Kind::Stolen, 0, "", 3),
            (206, Kind::Behind, 1, "ffmpeg", 700),
            (206, Kind::Own, 2, "web", 100),
        ];
        // The slowest 8 are the 4 long ones and 4 of the 16: 16 ms and 4 ms.
        let found = finding(0.992, &samples);
        assert_eq!(
            summary(&found),
            ["75 Behind 1.service ffmpeg", "15 Stolen", "10 Own web"]
        );
        assert!((found.idle_allowed_pct - 5.0).abs() < 1e-6);
        assert!((found.tail_mean_us.unwrap() - 2500.0).abs() < 1e-6);
        assert!(summary(&finding(0.0, &samples)).contains(&"18 Interrupts".into()));
    }

    #[test]
    fn time_without_a_sample_is_not_given_to_another_cause() {
        let found = finding(0.992, &[(174, Kind::Throttled, 3, "", 5)]);
        assert_eq!(summary(&found), ["80 Other", "20 Throttled 3.service"]);
    }

    #[test]
    fn many_small_causes_are_added_up() {
        let samples = Vec::from_iter((1..=80).map(|id| (206, Kind::Behind, id, "job", 1)));
        let found = finding(0.999, &samples);
        assert_eq!(
            (found.causes.len(), &*summary(&found)[0]),
            (MAX_NAMED + 1, "75 Behind")
        );
    }
}
