//! Single values, to and from text.

use std::time::Duration;

use anyhow::Result;
use scx_classics_declare::{Kind, MS, RuleKey, SEC, Setting, US};
use serde_json::Value;

use super::same_name;
use crate::exit::invalid;

/// A setting's value, in the unit of its flag.
pub fn parse_setting(setting: &Setting, text: &str) -> Result<i64> {
    parse_plain(setting.kind, text)
        .filter(|value| (setting.min..=setting.max).contains(value))
        .ok_or_else(|| refusal(setting.name, &setting_range(setting), text))
}

/// A rule key's value; nanoseconds for a duration.
pub fn parse_key(key: &RuleKey, text: &str) -> Result<i64> {
    if key.word.is_some_and(|word| same_name(word, text)) {
        return Ok(RuleKey::WORD);
    }
    match key.kind {
        Kind::Duration => parse_duration(text).and_then(|d| d.as_nanos().try_into().ok()),
        kind => parse_plain(kind, text),
    }
    .filter(|value| (key.min..=key.max).contains(value))
    .ok_or_else(|| refusal(key.name, &key_range(key), text))
}

/// A time with its unit, such as `500us` or `1h30m`.
pub fn parse_duration(text: &str) -> Option<Duration> {
    // In lower case, because humantime would read 10M as ten months.
    humantime::parse_duration(&text.trim().to_lowercase()).ok()
}

fn parse_plain(kind: Kind, text: &str) -> Option<i64> {
    match kind {
        Kind::Duration | Kind::Integer => text.trim().parse().ok(),
        Kind::Switch => match text.trim().to_ascii_lowercase().as_str() {
            "on" | "true" | "yes" | "1" => Some(1),
            "off" | "false" | "no" | "0" => Some(0),
            _ => None,
        },
        Kind::Choice(words) => {
            let position = words.iter().position(|word| same_name(word, text))?;
            Some(position as i64)
        }
    }
}

fn refusal(name: &str, range: &str, text: &str) -> anyhow::Error {
    let text: String = text.chars().take(64).collect();
    invalid(format!("{name} takes {range}, not {text:?}"))
}

/// What a setting accepts, in words.
pub fn setting_range(setting: &Setting) -> String {
    let unit = match (setting.kind, setting.scale()) {
        (Kind::Duration, SEC) => " of seconds",
        (Kind::Duration, MS) => " of milliseconds",
        (Kind::Duration, US) => " of microseconds",
        (Kind::Duration, _) => " of nanoseconds",
        _ => "",
    };
    plain_range(setting.kind, setting.min, setting.max, unit)
}

/// What a rule key accepts, in words.
pub fn key_range(key: &RuleKey) -> String {
    let (min, max) = (key.min, key.max);
    let range = match key.kind {
        Kind::Duration => format!(
            "a time with its unit, from {} to {}",
            format_ns(min),
            format_ns(max)
        ),
        kind => plain_range(kind, min, max, ""),
    };
    key.word
        .map_or(range.clone(), |word| format!("{range}, or {word}"))
}

fn plain_range(kind: Kind, min: i64, max: i64, unit: &str) -> String {
    match kind {
        Kind::Duration | Kind::Integer => format!("a whole number{unit} from {min} to {max}"),
        Kind::Switch => "on or off".to_owned(),
        Kind::Choice(words) => format!("one of {}", words.join(", ")),
    }
}

/// A setting's value as it is shown: a number, or a word.
pub fn show(kind: Kind, value: i64) -> Value {
    match kind {
        Kind::Duration | Kind::Integer => value.into(),
        Kind::Switch => if value == 0 { "off" } else { "on" }.into(),
        Kind::Choice(words) => words[value as usize].into(),
    }
}

/// A rule key's value as it is shown.
pub fn show_key(key: &RuleKey, value: i64) -> Value {
    match key.kind {
        _ if value == RuleKey::WORD => key.word.into(),
        Kind::Duration => format_ns(value).into(),
        kind => show(kind, value),
    }
}

/// A shown value as it would be typed.
pub fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

/// In the largest unit that loses nothing.
fn format_ns(ns: i64) -> String {
    let units = [(SEC, "s"), (MS, "ms"), (US, "us")];
    let exact = units.into_iter().find(|(size, _)| ns % size == 0);
    let (size, unit) = exact.unwrap_or((1, "ns"));
    format!("{}{unit}", ns / size)
}
