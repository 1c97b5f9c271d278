//! Which cgroups become buckets, and what each inherits. Pure.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use scx_classics_declare::RuleKey;

/// The most buckets at once. src/bpf/types.h has the same number.
pub const MAX_BUCKETS: usize = 1024;

/// One CPU, or the default `cpu.weight`, as shares.
pub const UNIT: u64 = 1024;

/// The three values of a rule or of a cgroup's attributes. 0 is off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Terms {
    pub rr_ns: u64,
    pub wakeup_ns: u64,
    pub shares: u64,
    /// `shares` is to be the pod's CPU request.
    pub by_request: bool,
}

impl Terms {
    /// Asks `value` for each rule key.
    pub fn from_keys(value: impl Fn(&str) -> Option<i64>) -> Self {
        let by_request = value("guaranteed_shares") == Some(RuleKey::WORD);
        let value = |key| value(key).map_or(0, |value| value.max(0).unsigned_abs());
        Self {
            rr_ns: value("deadline_rr"),
            wakeup_ns: value("deadline_wakeup"),
            shares: value("guaranteed_shares"),
            by_request,
        }
    }

    /// In the order of the rule keys.
    pub fn values(self) -> [u64; 3] {
        [self.rr_ns, self.wakeup_ns, self.shares]
    }

    /// A child is no more urgent than its parent, and takes its deadlines if it names none.
    fn within(self, parent: Self) -> Self {
        let wakeup = |terms: Self| match terms.wakeup_ns {
            0 => terms.rr_ns,
            given => given,
        };
        Self {
            rr_ns: self.rr_ns.max(parent.rr_ns),
            wakeup_ns: wakeup(self).max(wakeup(parent)),
            ..self
        }
    }
}

/// A cgroup that a rule or its attributes configure.
#[derive(Clone, Debug)]
pub struct Configured {
    pub id: u64,
    /// From the root of the hierarchy.
    pub path: PathBuf,
    pub terms: Terms,
    /// The rule, or the attributes' prefix.
    pub source: String,
    pub delegation: Option<Delegation>,
}

/// A directory in which a wildcard matched, and in which others than root can make cgroups.
#[derive(Clone, Debug)]
pub struct Delegation {
    pub path: PathBuf,
    /// The whole glob.
    pub levels: Vec<String>,
}

/// What stays the same about a bucket from one plan to the next.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Identity {
    Cgroup(u64),
    /// All that one wildcard matches inside one delegation, below the same bucket. Sharing keeps
    /// the owner from multiplying a guarantee, or using up the slots, by making cgroups.
    Pool {
        source: String,
        delegation: PathBuf,
        enclosing: Option<u64>,
    },
}

#[derive(Clone, Debug)]
pub struct Bucket {
    pub identity: Identity,
    /// Its cgroup; for a pool, a glob of its members.
    pub label: String,
    pub source: String,
    /// After inheritance.
    pub terms: Terms,
    /// The earlier bucket whose bandwidth `terms.shares` claims a part of.
    pub parent: Option<usize>,
    /// It names no shares in a guaranteed family, so its claim is its `cpu.weight`.
    pub by_weight: bool,
    pub members: Vec<(u64, PathBuf)>,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub buckets: Vec<Bucket>,
    /// The cgroups for which there was no room.
    pub left_out: Vec<Configured>,
}

impl Plan {
    /// Past [`MAX_BUCKETS`], the buckets that are `established` keep their places. Past
    /// `max_members`, pools lose theirs.
    pub fn new(
        cgroups: &[Configured],
        established: impl Fn(&Identity) -> bool,
        max_members: usize,
    ) -> Self {
        let wanted = cgroups.iter().filter(|c| c.terms != Terms::default());
        let mut wanted = Vec::from_iter(wanted);
        wanted.sort_by_key(|cgroup| (cgroup.delegation.is_some(), &cgroup.path));

        let unlimited = Self::build(&wanted, |_| true, usize::MAX);
        let mut ranked = Vec::from_iter(unlimited.buckets.iter().map(|b| &b.identity));
        if ranked.len() <= MAX_BUCKETS && wanted.len() <= max_members {
            return unlimited;
        }
        ranked.sort_by_key(|identity| !established(identity));
        ranked.truncate(MAX_BUCKETS);
        let admitted = HashSet::<_>::from_iter(ranked);
        Self::build(&wanted, |identity| admitted.contains(identity), max_members)
    }

    /// `cgroups` has parents before their children, and pools last.
    fn build(cgroups: &[&Configured], admit: impl Fn(&Identity) -> bool, mut room: usize) -> Self {
        let mut plan = Self::default();
        let mut by_identity = HashMap::<Identity, usize>::new();
        let mut by_path = HashMap::<&Path, usize>::new();
        for cgroup in cgroups {
            let above = cgroup.path.ancestors().find_map(|path| by_path.get(path));
            let above = above.copied();
            let identity = match &cgroup.delegation {
                None => Identity::Cgroup(cgroup.id),
                Some(delegation) => Identity::Pool {
                    source: cgroup.source.clone(),
                    delegation: delegation.path.clone(),
                    enclosing: above.map(|above| plan.buckets[above].members[0].0),
                },
            };
            if room == 0 || !admit(&identity) {
                plan.left_out.push((*cgroup).clone());
                continue;
            }
            room -= 1;
            let index = *by_identity
                .entry(identity.clone())
                .or_insert_with(|| plan.add(identity, cgroup, above));
            plan.buckets[index]
                .members
                .push((cgroup.id, cgroup.path.clone()));
            if cgroup.delegation.is_none() {
                by_path.insert(&cgroup.path, index);
            }
        }
        plan
    }

    fn add(&mut self, identity: Identity, cgroup: &Configured, above: Option<usize>) -> usize {
        let enclosing = above.map(|above| &self.buckets[above]);
        let mut terms = cgroup
            .terms
            .within(enclosing.map(|b| b.terms).unwrap_or_default());
        // Every bucket below a guaranteed one is guaranteed, so the nearest bucket decides.
        let parent = above.filter(|&above| self.buckets[above].terms.shares > 0);
        let by_weight = parent.is_some() && terms.shares == 0;
        if by_weight {
            terms.shares = UNIT;
        }
        let label = match &cgroup.delegation {
            None => cgroup.path.clone(),
            Some(delegation) => {
                let enclosing = enclosing.map(|bucket| &bucket.members[0].1);
                let inner = enclosing.filter(|path| path.starts_with(&delegation.path));
                let mut glob = inner.unwrap_or(&delegation.path).clone();
                glob.extend(delegation.levels.iter().skip(glob.components().count() - 1));
                glob
            }
        };
        self.buckets.push(Bucket {
            identity,
            label: label.to_string_lossy().into_owned(),
            source: cgroup.source.clone(),
            terms,
            parent,
            by_weight,
            members: Vec::new(),
        });
        self.buckets.len() - 1
    }

    /// The sum of the absolute guarantees.
    pub fn committed_shares(&self) -> u64 {
        let first_level = self.buckets.iter().filter(|bucket| bucket.parent.is_none());
        first_level.map(|bucket| bucket.terms.shares).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn terms(rr_ns: u64, wakeup_ns: u64, shares: u64) -> Terms {
        Terms {
            rr_ns,
            wakeup_ns,
            shares,
            by_request: false,
        }
    }

    fn cgroup(path: &str, terms: Terms) -> Configured {
        use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
        Configured {
            id: BuildHasherDefault::<DefaultHasher>::new().hash_one(path),
            path: path.into(),
            terms,
            source: "rule".into(),
            delegation: None,
        }
    }

    fn delegated(path: &str, delegation: &str) -> Configured {
        let delegation = Delegation {
            path: delegation.into(),
            levels: ["u", "*", "*"].map(String::from).into(),
        };
        Configured {
            delegation: Some(delegation),
            ..cgroup(path, terms(0, 0, 512))
        }
    }

    fn plan(cgroups: &[Configured]) -> Plan {
        Plan::new(cgroups, |_| false, usize::MAX)
    }

    fn left_out(plan: Plan) -> Vec<PathBuf> {
        plan.left_out
            .into_iter()
            .map(|cgroup| cgroup.path)
            .collect()
    }

    #[test]
    fn shares_are_absolute_unless_an_ancestor_is_guaranteed() {
        let plan = plan(&[
            cgroup("/a/deep/x", terms(0, 0, 300)),
            cgroup("/a/y", terms(900, 0, 0)),
            cgroup("/a", terms(0, 0, 4096)),
            cgroup("/ab", terms(900, 0, 0)),
            cgroup("/ab/z", terms(0, 0, 100)),
            cgroup("/exempt", Terms::default()),
        ]);
        let seen = plan
            .buckets
            .iter()
            .map(|b| (b.label.as_str(), b.terms.shares, b.parent));
        let expected = [
            ("/a", 4096, None),
            ("/a/deep/x", 300, Some(0)),
            ("/a/y", 1024, Some(0)),
            ("/ab", 0, None),
            ("/ab/z", 100, None),
        ];
        assert_eq!(Vec::from_iter(seen), expected);
        assert_eq!(plan.committed_shares(), 4196);
    }

    #[test]
    fn a_child_inherits_deadlines_and_cannot_tighten_them() {
        let parent = terms(1000, 500, 0);
        assert_eq!(terms(0, 0, 7).within(parent), terms(1000, 500, 7));
        assert_eq!(terms(200, 100, 0).within(parent), terms(1000, 500, 0));
        assert_eq!(terms(3000, 0, 0).within(parent), terms(3000, 3000, 0));
        assert_eq!(
            terms(200, 100, 0).within(terms(0, 0, 9)),
            terms(200, 100, 0)
        );
    }

    #[test]
    fn an_owner_gets_one_guarantee_however_many_cgroups_match() {
        let paths = ["/u/1/a", "/u/1/b", "/u/1/c"];
        let mut cgroups = Vec::from(paths.map(|path| delegated(path, "/u/1")));
        cgroups.push(delegated("/u/2/a", "/u/2"));
        let plan = plan(&cgroups);
        let seen = plan
            .buckets
            .iter()
            .map(|b| (b.label.as_str(), b.members.len()));
        assert_eq!(Vec::from_iter(seen), [("/u/1/*", 3), ("/u/2/*", 1)]);
        assert_eq!(plan.committed_shares(), 1024);
    }

    #[test]
    fn past_the_limit_established_buckets_stay() {
        let name = |i| cgroup(&format!("/{i:04}"), terms(0, 0, 1));
        let cgroups = Vec::from_iter((0..=MAX_BUCKETS).map(name));
        let newcomer = Identity::Cgroup(cgroups[0].id);
        let plan = Plan::new(&cgroups, |identity| *identity != newcomer, usize::MAX);
        assert_eq!(plan.buckets.len(), MAX_BUCKETS);
        assert_eq!(left_out(plan), [Path::new("/0000")]);
    }

    #[test]
    fn a_pool_cannot_crowd_out_other_cgroups() {
        let cgroups = [
            delegated("/a/1", "/a"),
            delegated("/a/2", "/a"),
            cgroup("/z", terms(0, 0, 1)),
        ];
        assert_eq!(
            left_out(Plan::new(&cgroups, |_| false, 2)),
            [Path::new("/a/2")]
        );
    }
}
