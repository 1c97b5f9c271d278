//! What the targets in `fuzz/` call. Any panic is a finding.

use crate::control::service;
use crate::settings::testing::{schema, tuner};
use crate::settings::{Layers, Rule, config};

/// Answers each line as a request, on a scheduler of its own.
pub fn control_requests(bytes: &[u8]) {
    service::answer_lines(tuner(Layers::default(), None).0, bytes);
}

/// A rule that is accepted must print as one that means the same.
pub fn rule(text: &str) {
    let policy = schema().policy;
    if let Ok(rule) = Rule::parse(&policy, text) {
        let printed = format!("{}:{}", rule.matcher, rule.values_text(&policy));
        assert_eq!(Rule::parse(&policy, &printed).ok(), Some(rule));
    }
}

/// A file that is accepted must print as one that loads back the same.
pub fn config_file(bytes: &[u8]) {
    let printed = |bytes: &[u8]| {
        let mut tuner = tuner(Layers::default(), None).0;
        tuner
            .replace_file(config::parse(&schema(), bytes).ok()?, false)
            .ok()?;
        Some(tuner.report().to_toml())
    };
    if let Some(first) = printed(bytes) {
        assert_eq!(printed(first.as_bytes()), Some(first));
    }
}
