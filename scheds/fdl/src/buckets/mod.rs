//! Turns rules and extended attributes into the buckets that BPF schedules.

mod attributes;
mod plan;
mod requests;
mod slots;
mod sources;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use libbpf_rs::MapHandle;
use log::warn;
use scx_classics_declare::limits::MAX_RULE_CGROUPS;
use scx_classics_loader::extension::{
    self, CgroupReport, CgroupRule, CgroupStats, Extension, Histogram, Situation,
};

use crate::policy::RULE_KEYS;
use attributes::{Tags, Watcher};
use plan::{Identity, MAX_BUCKETS, Plan, UNIT};
use slots::{Maps, Slots};
use sources::Tree;

/// How much of a CPU's 1024 shares can be promised. src/bpf/fdl.h has the same number.
const USABLE: u64 = 970;

/// How often to look at what announces no changes.
const POLL_PERIOD: Duration = Duration::from_secs(1);
/// The least time between two looks at the attributes, however fast they churn.
const PAUSE: Duration = Duration::from_millis(50);
/// How many cgroups with faulty attributes are named.
const MAX_REFUSALS: usize = 20;

#[derive(Default)]
struct State {
    root: PathBuf,
    rules: Vec<CgroupRule>,
    tags: Tags,
    user_xattrs: bool,
    /// Some cgroups have no watch.
    unwatched: bool,
    /// The shares that all CPUs together can guarantee.
    capacity: u64,
    plan: Plan,
    /// What asks for a CPU request on behalf of a cgroup that is no pod.
    not_pods: BTreeSet<String>,
    slots: Slots,
    /// The plan rests on a `cpu.weight`, or has not reached BPF.
    unsettled: bool,
    /// Until its thread takes it.
    watcher: Option<Watcher>,
}

fn state() -> MutexGuard<'static, State> {
    static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

impl State {
    fn replan(&mut self) -> Result<()> {
        let mut tree = Tree::new(&self.root);
        let mut configured = tree.configured(&self.rules, &self.tags);
        // The watcher may not have caught up with the setting.
        configured.retain(|c| self.user_xattrs || !c.source.starts_with(attributes::USER));
        self.unsettled = false;
        self.not_pods.clear();
        for cgroup in configured.iter_mut().filter(|c| c.terms.by_request) {
            let request = tree.request(&cgroup.path);
            self.not_pods
                .extend(request.is_none().then(|| cgroup.source.clone()));
            // A pod can be resized.
            self.unsettled |= request.is_some();
            (cgroup.terms.shares, cgroup.terms.by_request) = (request.unwrap_or(0), false);
        }
        self.plan = Plan::new(&configured, |id| self.slots.holds(id), MAX_RULE_CGROUPS);
        for bucket in self
            .plan
            .buckets
            .iter_mut()
            .filter(|bucket| bucket.by_weight)
        {
            if let Identity::Cgroup(_) = bucket.identity {
                bucket.terms.shares = tree.weight(&bucket.members[0].1).max(1);
                self.unsettled = true;
            }
        }
        self.slots
            .apply(&self.plan)
            .inspect_err(|_| self.unsettled = true)
    }

    fn warnings(&self) -> Vec<String> {
        let refused = self.tags.iter().filter_map(|(path, tagged)| {
            let (prefix, why) = (tagged.prefix, tagged.refusal.as_ref()?);
            Some(format!(
                "{prefix}* of {path:?} refused, and what it had before stays: {why}"
            ))
        });
        let mut warnings = Vec::from_iter(refused.take(MAX_REFUSALS));
        warnings.extend(self.not_pods.iter().map(|source| {
            format!(
                "{source} has guaranteed_shares=request for a cgroup that is no pod, which gets no \
                 guarantee; match with pod=NAMESPACE/NAME, or give a number"
            )
        }));
        if self.plan.committed_shares() > self.capacity {
            warnings.push(format!(
                "the guarantees are overcommitted: the CPUs can promise {} shares in all, so \
                 while every bucket is busy each gets less, in proportion",
                self.capacity
            ));
        }
        if !self.plan.left_out.is_empty() {
            warnings.push(format!(
                "some cgroups stay unconfigured, past the limit of {MAX_BUCKETS} buckets or \
                 {MAX_RULE_CGROUPS} cgroups; `get` lists them. Configure their parents instead"
            ));
        }
        if self.unwatched {
            warnings.push(
                "extended attributes are polled, since there are too many cgroups to watch; \
                 raise fs.inotify.max_user_watches to twice their number"
                    .into(),
            );
        }
        warnings
    }

    fn take_tags(&mut self, watcher: &Watcher) {
        self.tags.clone_from(&watcher.tags);
        self.unwatched = watcher.incomplete;
    }
}

/// Follows the attributes for ever. Reading them takes no lock, as it may take long.
fn watch(mut watcher: Watcher) {
    loop {
        watcher.wait(POLL_PERIOD);
        let (started, user_xattrs) = (Instant::now(), state().user_xattrs);
        let changed = watcher.refresh(user_xattrs);
        let mut state = state();
        if changed || state.unsettled {
            let known = state.warnings();
            state.take_tags(&watcher);
            let failure = state
                .replan()
                .err()
                .map(|error| format!("{error:#}; trying again"));
            let news = state
                .warnings()
                .into_iter()
                .filter(|text| !known.contains(text));
            drop(state);
            news.chain(failure).for_each(|text| warn!("{text}"));
        } else {
            drop(state);
        }
        // A huge hierarchy takes long to read; spend at most a tenth of the time on it.
        thread::sleep(PAUSE.max(9 * started.elapsed()));
    }
}

/// scx_fdl's part of the loader.
#[derive(Debug)]
pub struct Buckets;

impl Extension for Buckets {
    fn follow(&self, map: &dyn Fn(&str) -> Result<MapHandle>) -> Result<()> {
        let mut state = state();
        state.slots.follow(Maps::open(map)?)?;
        if let Some(watcher) = state.watcher.take() {
            let thread = thread::Builder::new().name("attributes".into());
            thread
                .spawn(|| watch(watcher))
                .context("cannot follow extended attributes")?;
        }
        Ok(())
    }

    fn update(&self, situation: &Situation) -> Result<()> {
        let floor = situation.value("fair-floor-pct")?.unsigned_abs() * UNIT / 100;
        let mut state = state();
        let first = state.capacity == 0;
        state.capacity = u64::from(situation.online_cpus) * ((UNIT - floor) * USABLE / UNIT);
        state.user_xattrs = situation.value("user-xattrs")? != 0;
        state.rules = situation.rules();
        if first {
            state.root = extension::mount_point().unwrap_or_else(|| "/sys/fs/cgroup".into());
            let mut watcher = Watcher::new(state.root.clone());
            watcher.refresh(state.user_xattrs);
            state.take_tags(&watcher);
            state.watcher = Some(watcher);
        }
        state.replan()
    }

    fn warnings(&self) -> Vec<String> {
        state().warnings()
    }

    fn report(&self) -> Vec<CgroupReport> {
        let plan = &state().plan;
        let mut reports = Vec::new();
        for bucket in &plan.buckets {
            let set = RULE_KEYS
                .iter()
                .zip(bucket.terms.values())
                .filter(|(_, value)| *value > 0);
            let shown =
                set.map(|(key, value)| (key.name.into(), extension::show_value(key, value as i64)));
            let mut values = BTreeMap::from_iter(shown);
            if let Some(parent) = bucket.parent {
                values.insert("part_of".into(), plan.buckets[parent].label.clone().into());
            }
            if let Identity::Pool { .. } = bucket.identity {
                values.insert("shared_with".into(), bucket.label.clone().into());
            }
            reports.extend(bucket.members.iter().map(|(_, path)| CgroupReport {
                cgroup: path.to_string_lossy().into(),
                source: bucket.source.clone(),
                values: values.clone(),
            }));
        }
        reports.extend(plan.left_out.iter().map(|cgroup| CgroupReport {
            cgroup: cgroup.path.to_string_lossy().into(),
            source: cgroup.source.clone(),
            values: [("left_out".into(), true.into())].into(),
        }));
        reports
    }

    fn statistics(&self) -> Result<BTreeMap<String, CgroupStats>> {
        let state = state();
        let mut statistics = BTreeMap::new();
        for bucket in &state.plan.buckets {
            let Some(reading) = state.slots.read(&bucket.identity)? else {
                continue;
            };
            let whole = |part: u64| part as f64 / UNIT as f64;
            let stats = CgroupStats {
                figures: vec![
                    reading.run_ns as f64 / 1e9,
                    whole(reading.used),
                    whole(reading.guarantee),
                    whole(reading.boost.max(UNIT)),
                    reading.misses as f64,
                ],
                waits: Histogram {
                    sum_ns: reading.wait_ns,
                    buckets: reading.waits,
                },
            };
            // Names that are not UTF-8 can look alike.
            let mut label = bucket.label.clone();
            if statistics.contains_key(&label) {
                label += &format!("#{}", bucket.members[0].0);
            }
            statistics.insert(label, stats);
        }
        Ok(statistics)
    }
}
