//! The rules that have a latency target, and how their wake-ups have fared: the reader's side of
//! `include/features/latency/accounts.h`.

use std::collections::BTreeMap;
use std::sync::Mutex;

use anyhow::{Context, Result};
use libbpf_rs::{MapCore, MapFlags, MapHandle};
use serde_json::{Value, json};

use crate::bpf;
use crate::histogram::Histogram;
use crate::sys::lock;

/// The figures of [`Wakeups::figures`]: each one's name, type and meaning.
#[rustfmt::skip]
pub const FIGURES: [(&str, &str, &str); 5] = [
    ("target_us", "float", "The rule's latency target"),
    ("met", "u64", "Wake-ups that had a CPU within the target"),
    ("met_pct", "float", "Their share of all wake-ups; 100 if there were none"),
    ("missed_over_share", "u64", "Wake-ups that missed it because the tasks were past their share"),
    ("missed_over_quota", "u64", "Wake-ups that missed it because cpu.max was used up"),
];

/// The wake-ups under one rule, since it was given its present target.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Wakeups {
    /// BPF's name for the rule with this target.
    grant: u32,
    pub target_ns: u64,
    pub met: u64,
    pub over_share: u64,
    pub over_quota: u64,
    /// For no such reason.
    pub missed: u64,
    pub waits: Histogram,
}

/// By the rule's match.
pub type ByRule = BTreeMap<String, Wakeups>;

impl Wakeups {
    /// The start of `struct rule_account`, in order.
    fn words_mut(&mut self) -> impl Iterator<Item = &mut u64> {
        let counts = [
            &mut self.met,
            &mut self.over_share,
            &mut self.over_quota,
            &mut self.missed,
        ];
        counts.into_iter().chain(self.waits.words_mut())
    }

    pub fn figures(&self) -> Value {
        let met_pct = match self.met + self.over_share + self.over_quota + self.missed {
            0 => 100.0,
            all => 100.0 * self.met as f64 / all as f64,
        };
        let values = [
            json!(self.target_ns as f64 / 1e3),
            json!(self.met),
            json!(met_pct),
            json!(self.over_share),
            json!(self.over_quota),
        ];
        Value::from_iter(FIGURES.iter().map(|figure| figure.0).zip(values))
    }
}

/// What was added to `now` after `earlier`.
pub fn since(now: &ByRule, earlier: &ByRule) -> ByRule {
    let (mut added, mut earlier) = (now.clone(), earlier.clone());
    for (rule, now) in &mut added {
        if let Some(then) = earlier.get_mut(rule).filter(|then| then.grant == now.grant) {
            (now.words_mut().zip(then.words_mut())).for_each(|(now, then)| *now -= *then);
        }
    }
    added
}

#[derive(Default)]
struct State {
    /// With what earlier maps have counted.
    rules: ByRule,
    last_grant: u32,
    accounts: Option<MapHandle>,
}

fn grant_in(key: &[u8]) -> u32 {
    key.first_chunk()
        .map_or(0, |&word| u32::from_ne_bytes(word))
}

impl State {
    fn total(&self) -> Result<ByRule> {
        let mut rules = self.rules.clone();
        let Some(accounts) = self.accounts.as_ref().filter(|_| !rules.is_empty()) else {
            return Ok(rules);
        };
        let mut by_grant = BTreeMap::from_iter(rules.values_mut().map(|rule| (rule.grant, rule)));
        for key in accounts.keys() {
            let account = accounts.lookup(&key, MapFlags::ANY);
            let account = account.context("cannot read the rules' wake-ups")?;
            if let Some((rule, account)) = by_grant.get_mut(&grant_in(&key)).zip(account) {
                (rule.words_mut().zip(bpf::words(&account))).for_each(|(sum, word)| *sum += word);
            }
        }
        Ok(rules)
    }
}

/// Any thread may call it.
#[derive(Default)]
pub struct Targets(Mutex<State>);

impl Targets {
    /// Reads from `accounts` from now on.
    pub fn follow(&self, accounts: MapHandle) -> Result<()> {
        let mut state = lock(&self.0);
        state.rules = state.total()?;
        state.accounts = Some(accounts);
        Ok(())
    }

    /// Takes each rule's match and target, if it has one. Returns each one's grant, or 0.
    pub fn grant(&self, rules: impl Iterator<Item = (String, Option<u64>)>) -> Vec<u32> {
        let state = &mut *lock(&self.0);
        let mut known = std::mem::take(&mut state.rules);
        let grant = |(rule, target_ns): (String, Option<u64>)| {
            let Some(target_ns) = target_ns else { return 0 };
            let kept = known.remove(&rule).filter(|old| old.target_ns == target_ns);
            let wakeups = kept.unwrap_or_else(|| {
                state.last_grant += 1;
                Wakeups {
                    grant: state.last_grant,
                    target_ns,
                    ..Wakeups::default()
                }
            });
            state.rules.entry(rule).or_insert(wakeups).grant
        };
        rules.map(grant).collect()
    }

    /// Frees the accounts of grants that have ended. One that BPF opens again goes the next time.
    pub fn sweep(&self) {
        let state = lock(&self.0);
        let Some(accounts) = &state.accounts else {
            return;
        };
        let mut keys = Vec::from_iter(accounts.keys());
        keys.retain(|key| state.rules.values().all(|rule| rule.grant != grant_in(key)));
        keys.iter().for_each(|key| drop(accounts.delete(key)));
    }

    pub fn total(&self) -> Result<ByRule> {
        lock(&self.0).total()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_lasts_while_its_rule_and_target_do() {
        let targets = Targets::default();
        let grant = |rules: &[(&str, Option<u64>)]| {
            targets.grant(rules.iter().map(|&(rule, target)| (rule.into(), target)))
        };
        assert_eq!(
            grant(&[("a", Some(1)), ("b", None), ("c", Some(1))]),
            [1, 0, 2]
        );
        assert_eq!(grant(&[("c", Some(1)), ("a", Some(2))]), [2, 3]);
        assert_eq!(grant(&[]), [0; 0]);
        assert_eq!(grant(&[("c", Some(1))]), [4]);
    }

    #[test]
    fn a_new_target_counts_from_zero() {
        let at = |grant, met| {
            let wakeups = Wakeups {
                grant,
                met,
                ..Wakeups::default()
            };
            ByRule::from([("a".into(), wakeups)])
        };
        assert_eq!(since(&at(1, 7), &at(1, 5)), at(1, 2));
        assert_eq!(since(&at(2, 3), &at(1, 5)), at(2, 3));
    }
}
