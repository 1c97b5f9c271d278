//! The writer's side of `include/config/settings.h` and `include/config/rules.h`.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
use libbpf_rs::libbpf_sys::bpf_map_create_opts;
use libbpf_rs::{MapCore, MapFlags, MapHandle, MapType, Object};
use memmap2::{MmapOptions, MmapRaw};
use scx_classics_declare::limits::MAX_RULES;

use crate::latency::{ByRule, Targets};
use crate::matches::Matches;
use crate::settings::{Effective, Matcher, Rule, Schema};
use crate::tuner::Target;

/// `enum rule_subject_kind`
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum SubjectKind {
    Cgroup,
    Comm,
    Uid,
    Pid,
    CommStem,
    StemLengths,
}

/// `struct rule_subject`, without the copy that it belongs to.
type Subject = (SubjectKind, [u8; 16]);

/// The position of the first rule that matches each subject.
type Index = BTreeMap<Subject, u32>;

pub struct Publisher {
    schema: Arc<Schema>,
    targets: Arc<Targets>,
    /// `struct published`
    memory: MmapRaw,
    generation: u64,
    index_map: MapHandle,
    /// What `index_map` holds for each copy.
    indexed: [Index; 2],
    grace: GracePeriod,
    /// A callback may still be reading the idle copy.
    idle_in_use: bool,
}

impl Publisher {
    pub fn new(schema: Arc<Schema>, targets: Arc<Targets>, object: &Object) -> Result<Self> {
        let map = super::map(object, ".data.published")?;
        let count = 1 + 2 * settings_words(&schema) + 2 * MAX_RULES * rule_words(&schema);
        ensure!(
            map.value_size() as usize == count * 8,
            "struct published does not match the declarations"
        );
        let memory = MmapOptions::new()
            .len(count * 8)
            .map_raw(map.as_fd().as_raw_fd());
        Ok(Self {
            schema,
            targets,
            memory: memory.context("cannot map the settings")?,
            generation: 0,
            index_map: super::map(object, "rule_index")?,
            indexed: Default::default(),
            grace: GracePeriod::new().context("cannot make a map of maps")?,
            idle_in_use: false,
        })
    }

    fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, lives as long as `self`, and is reached only so.
        unsafe { std::slice::from_raw_parts(self.memory.as_ptr().cast(), self.memory.len() / 8) }
    }

    fn wait_for_readers(&mut self) -> Result<()> {
        if self.idle_in_use {
            self.grace.wait().context("cannot wait for BPF's readers")?;
            self.idle_in_use = false;
        }
        Ok(())
    }

    fn write_index(&mut self, copy: usize, wanted: &Index) -> Result<()> {
        let key = |(kind, id): &Subject| {
            let (copy, kind) = ((copy as u32).to_ne_bytes(), (*kind as u32).to_ne_bytes());
            [&copy[..], &kind, id].concat()
        };
        let present = &mut self.indexed[copy];
        let unwanted = present.keys().filter(|s| !wanted.contains_key(s)).copied();
        for subject in unwanted.collect::<Vec<_>>() {
            self.index_map.delete(&key(&subject))?;
            present.remove(&subject);
        }
        for (subject, rule) in wanted {
            if present.get(subject) != Some(rule) {
                let value = rule.to_ne_bytes();
                self.index_map
                    .update(&key(subject), &value, MapFlags::ANY)?;
                present.insert(*subject, *rule);
            }
        }
        Ok(())
    }

    fn write_values(&self, copy: usize, generation: u64, effective: &Effective) {
        let schema = &self.schema;
        let (settings, rules) = self.words()[1..].split_at(2 * settings_words(schema));

        let published = schema.settings[..schema.nr_published].iter();
        let values = published.zip(&effective.entries);
        let values = values.map(|(setting, entry)| (entry.value * setting.scale()) as u64);
        let wanted = effective.rules.iter();
        let wanted = wanted.map(|(rule, _)| (rule.matcher.to_string(), rule.latency_ns()));
        let grants = self.targets.grant(wanted);
        let nr_targets = grants.iter().filter(|&&grant| grant != 0).count();
        let header = [generation, grants.len() as u64, nr_targets as u64];
        let destination = &settings[copy * settings_words(schema)..];
        store(destination, header.into_iter().chain(values));

        let slots = rules.chunks(rule_words(schema)).skip(copy * MAX_RULES);
        for ((slot, (rule, _)), grant) in slots.zip(&effective.rules).zip(grants) {
            store(slot, rule_values(rule, grant));
        }
    }
}

impl Target for Publisher {
    fn publish(&mut self, effective: &Effective, matches: &Matches) -> Result<()> {
        self.wait_for_readers()?;
        let generation = self.generation + 1;
        let copy = (generation & 1) as usize;
        self.write_index(copy, &index(effective, matches))
            .context("cannot hand the rules to BPF")?;
        self.write_values(copy, generation, effective);
        self.words()[0].store(generation, Ordering::Release);

        // The first generation precedes the attachment, so nobody read the one before it.
        self.idle_in_use = self.generation > 0;
        self.generation = generation;
        // Waiting now lets the next update take effect at once. It reports a failure.
        let _ = self.wait_for_readers();
        self.targets.sweep();
        Ok(())
    }

    fn wakeups(&self) -> ByRule {
        self.targets.total().unwrap_or_default()
    }
}

fn settings_words(schema: &Schema) -> usize {
    3 + schema.nr_published
}

fn rule_words(schema: &Schema) -> usize {
    2 + schema.policy.all_rule_keys().len()
}

fn store(destination: &[AtomicU64], values: impl Iterator<Item = u64>) {
    for (word, value) in destination.iter().zip(values) {
        word.store(value, Ordering::Relaxed);
    }
}

/// `struct rule_values`
fn rule_values(rule: &Rule, grant: u32) -> impl Iterator<Item = u64> {
    let bits = rule.values.iter().enumerate();
    let set = bits
        .map(|(bit, value)| u64::from(value.is_some()) << bit)
        .sum();
    [set, grant.into()]
        .into_iter()
        .chain(rule.values.iter().map(|value| value.unwrap_or(0) as u64))
}

fn index(effective: &Effective, matches: &Matches) -> Index {
    let mut index = Index::new();
    for (position, (rule, _)) in effective.rules.iter().enumerate() {
        let mut add = |kind: SubjectKind, bytes: &[u8]| {
            let mut id = [0; 16];
            id[..bytes.len()].copy_from_slice(bytes);
            index.entry((kind, id)).or_insert(position as u32);
        };
        match &rule.matcher {
            Matcher::Comm(name) => match name.strip_suffix('*') {
                Some(stem) => {
                    add(SubjectKind::CommStem, stem.as_bytes());
                    *index
                        .entry((SubjectKind::StemLengths, [0; 16]))
                        .or_default() |= 1 << stem.len();
                }
                None => add(SubjectKind::Comm, name.as_bytes()),
            },
            Matcher::Uid(uid) => add(SubjectKind::Uid, &u64::from(*uid).to_ne_bytes()),
            Matcher::Pid(pid) => add(SubjectKind::Pid, &u64::from(*pid).to_ne_bytes()),
            Matcher::Cgroup(_) | Matcher::Unit(_) | Matcher::Pod(_) => {
                for cgroup in matches.by_rule.get(&position).into_iter().flatten() {
                    add(SubjectKind::Cgroup, &cgroup.id.to_ne_bytes());
                }
            }
        }
    }
    index
}

/// Waits until every BPF program that was running has returned.
///
/// The kernel promises that much for an update of a map of maps, so one is kept for the purpose.
/// `membarrier` would be simpler, but is refused on `nohz_full` machines.
struct GracePeriod {
    inner: MapHandle,
    outer: MapHandle,
}

impl GracePeriod {
    fn new() -> libbpf_rs::Result<Self> {
        let mut options = bpf_map_create_opts {
            sz: size_of::<bpf_map_create_opts>() as _,
            ..Default::default()
        };
        let inner = MapHandle::create(MapType::Array, Some("grace_inner"), 4, 4, 1, &options)?;
        options.inner_map_fd = inner.as_fd().as_raw_fd() as u32;
        let outer = MapHandle::create(MapType::ArrayOfMaps, Some("grace"), 4, 4, 1, &options)?;
        Ok(Self { inner, outer })
    }

    fn wait(&self) -> libbpf_rs::Result<()> {
        let inner = self.inner.as_fd().as_raw_fd().to_ne_bytes();
        self.outer.update(&[0; 4], &inner, MapFlags::ANY)
    }
}
