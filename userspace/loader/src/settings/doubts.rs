//! Rules that are well formed, but do nothing as things stand.

use scx_classics_declare::Context;

use super::{Effective, Machine, Matcher, Schema};
use crate::matches::Matches;

/// One line for each doubt.
pub fn about_rules(
    schema: &Schema,
    machine: Machine,
    effective: &Effective,
    matches: &Matches,
) -> Vec<String> {
    let (host, owners) = (effective.view(schema, machine), matches.owners());
    let matcher = |index: usize| &effective.rules[index].0.matcher;
    let mut doubts = Vec::new();
    for (index, (rule, _)) in effective.rules.iter().enumerate() {
        let mut doubt = |text: &str| doubts.push(format!("rule {} {text}", rule.matcher));

        // One that takes every task yields only to a closer match of its own kind.
        let of_a_kind = |earlier: &Matcher| match earlier {
            Matcher::Comm(_) => matches!(rule.matcher, Matcher::Comm(_)),
            _ => rule.matcher.names_cgroups(),
        };
        let mut rival = (0..index)
            .map(matcher)
            .find(|m| m.takes_all() && !of_a_kind(m));
        match matches.by_rule.get(&index).map(Vec::as_slice) {
            Some([]) if matches!(rule.matcher, Matcher::Pod(_)) => {
                doubt("matches no pod on this node yet")
            }
            Some([]) => doubt("matches no cgroup yet"),
            Some(all @ [first, ..]) if all.iter().all(|c| owners[&*c.path] != index) => {
                rival = Some(matcher(owners[&*first.path]));
            }
            _ => {}
        }
        if let Some(rival) = rival {
            doubt(&format!(
                "is hidden by rule {rival}, which comes first; swap them"
            ));
        }
        if let Matcher::Comm(name) = &rule.matcher
            && let Some(mistake) = about_comm(name)
        {
            doubt(mistake);
        }
        for (key, value) in schema.policy.all_rule_keys().iter().zip(&rule.values) {
            if let Some((setting, word)) = key.needs
                && value.is_some()
                && host.choice(setting) != word
            {
                doubt(&format!(
                    "sets {}, which has no effect without --{setting} {word}",
                    key.name
                ));
            }
        }
    }
    doubts
}

/// A task may have any name, so none of these can be refused.
fn about_comm(name: &str) -> Option<&'static str> {
    let stem = name.strip_suffix('*').unwrap_or(name);
    if stem.contains([',', '|']) {
        Some("is taken as one name; write a rule for each")
    } else if stem.starts_with(['/', '.']) && stem.contains('/') {
        Some("looks like a path; comm is the program's name alone, as in /proc/PID/comm")
    } else if stem.contains(['*', '?', '[', '{']) {
        Some("is taken letter by letter; the only wildcard in a name is a * at its end")
    } else {
        None
    }
}
