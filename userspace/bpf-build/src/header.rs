//! Writes `declared.h`. It needs no other header, so that it also compiles on the host.

use scx_classics_declare::{Kind, Policy, limits};

const UNSIGNED: &str = "unsigned long long";
const SIGNED: &str = "long long";

/// The text of `declared.h`. The loader writes both structs as arrays of words, in this order.
pub fn generate(policy: &Policy) -> String {
    let mut text = "/* Generated from src/policy.rs. */\n#pragma once\n\n".to_owned();
    for (name, value) in [
        ("MAX_RULES", limits::MAX_RULES),
        ("MAX_RULE_CGROUPS", limits::MAX_RULE_CGROUPS),
        ("MAX_LEDGERS", limits::MAX_LEDGERS),
        ("MAX_CGROUP_DEPTH", limits::MAX_CGROUP_DEPTH),
        ("HISTOGRAM_UNIT_SHIFT", limits::HISTOGRAM_UNIT_SHIFT),
        ("HISTOGRAM_STEP_BITS", limits::HISTOGRAM_STEP_BITS),
        ("HISTOGRAM_BUCKETS", limits::HISTOGRAM_BUCKETS),
    ] {
        text += &format!("#define {name} {value}\n");
    }

    let settings = policy.all_settings();
    text += &format!("\nstruct settings {{\n\t{UNSIGNED} generation;\n\t{UNSIGNED} nr_rules;\n");
    text += &format!("\t{UNSIGNED} nr_targets;\n");
    for setting in &settings {
        let c_type = if setting.min < 0 { SIGNED } else { UNSIGNED };
        text += &format!("\t{c_type} {};\n", setting.field());
    }
    text += &format!("}};\n\nstruct rule_values {{\n\t{UNSIGNED} set;\n\t{UNSIGNED} grant;\n");
    for key in policy.all_rule_keys() {
        text += &format!("\t{SIGNED} {};\n", key.field());
    }
    text += "};\n\n";
    for (bit, key) in policy.all_rule_keys().iter().enumerate() {
        text += &format!("#define RULE_HAS_{} (1ULL << {bit})\n", upper(key.name));
    }

    let settings = settings.iter().map(|s| (s.name.to_owned(), s.kind));
    let keys = policy.all_rule_keys().into_iter();
    for (name, kind) in settings.chain(keys.map(|k| (format!("rule_{}", k.name), k.kind))) {
        if let Kind::Choice(words) = kind {
            text += &format!("\nenum {{\n{}}};\n", members(&name, words.iter().copied()));
        }
    }
    let counters = members("ctr", policy.all_counters().iter().map(|c| c.name));
    let classes = members("class", policy.classes.iter().map(|c| c.name));
    text += &format!("\nenum counter {{\n{counters}\tNR_COUNTERS\n}};\n");
    text + &format!("\nenum task_class {{\n{classes}\tNR_CLASSES\n}};\n")
}

fn members<'a>(prefix: &str, names: impl Iterator<Item = &'a str>) -> String {
    names
        .map(|name| format!("\t{}_{},\n", upper(prefix), upper(name)))
        .collect()
}

fn upper(name: &str) -> String {
    name.to_ascii_uppercase().replace('-', "_")
}
