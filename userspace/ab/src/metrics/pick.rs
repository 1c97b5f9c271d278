//! Finding the one number in what a command printed.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use regex_lite::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::quantity::{self, starts_with_digit};
use crate::job::last_line;

/// Where the number is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pick {
    #[default]
    LastLine,
    /// A regular expression whose one group marks where the number starts.
    Pattern(String),
    /// A path such as `.results[0].mean`.
    Json(String),
}

impl Pick {
    pub fn is_last_line(&self) -> bool {
        *self == Self::LastLine
    }

    pub fn validate(&self) -> Result<()> {
        match self {
            Self::LastLine => Ok(()),
            Self::Pattern(pattern) => compile(pattern).map(drop),
            Self::Json(path) => steps(path).map(drop),
        }
    }

    /// In seconds, bytes or ones, if it was printed with a unit.
    pub fn number(&self, printed: &str) -> Result<f64> {
        // Progress meters end their lines with a carriage return alone.
        let text = printed.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let text = text.replace('\r', "\n");
        let line = last_line(&text).context("it printed nothing")?;
        match self {
            Self::LastLine => quantity::parse(line).ok().with_context(|| {
                format!(
                    "its last line is `{line}`, not one number such as 1234.5 or 1.2ms; \
                     pick one with --metric-pattern or --metric-json"
                )
            }),
            Self::Pattern(pattern) => by_pattern(&compile(pattern)?, &text),
            Self::Json(path) => by_path(path, &text),
        }
    }
}

/// Follows the command's name.
impl fmt::Display for Pick {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::LastLine => Ok(()),
            Self::Pattern(place) | Self::Json(place) => write!(f, " at `{place}`"),
        }
    }
}

fn compile(pattern: &str) -> Result<Regex> {
    let regex = RegexBuilder::new(pattern).multi_line(true).build();
    let regex = regex.context("the pattern is no regular expression")?;
    ensure!(
        regex.captures_len() == 2,
        r"the pattern needs one pair of parentheses, around the number, as in 'tps = (\S+)'; write any others as (?:...)"
    );
    Ok(regex)
}

fn line_at(text: &str, at: usize) -> &str {
    let start = text[..at].rfind('\n').map_or(0, |end| end + 1);
    last_line(text[start..].lines().next().unwrap_or_default()).unwrap_or_default()
}

/// The number is read from the text and not from the group, so a group that leaves out the unit,
/// or some digits, cannot change it.
fn by_pattern(regex: &Regex, text: &str) -> Result<f64> {
    let mut matches = regex
        .captures_iter(text)
        .filter_map(|groups| Some((groups.get(0)?, groups.get(1)?)));
    let (whole, group) = matches.next().with_context(|| {
        let last = last_line(text).unwrap_or_default();
        format!("the pattern matches nothing that it printed, which ends with `{last}`")
    })?;
    let start = group.end() - group.as_str().trim_start().len();
    let line = line_at(text, start);
    if let Some((_, second)) = matches.next() {
        let second = line_at(text, second.start());
        bail!("the pattern matches both `{line}` and `{second}`; make it match once");
    }

    let (before, from) = text.split_at(start);
    let cut_sign = before
        .strip_suffix('-')
        .is_some_and(|before| !before.ends_with(|c: char| c.is_alphanumeric() || c == '-'));
    let digits = before.strip_suffix('.').unwrap_or(before);
    ensure!(
        !cut_sign && !digits.ends_with(|c: char| c.is_ascii_digit()),
        "the pattern's group starts in the middle of a number in `{line}`"
    );
    let (number, rest) =
        quantity::split(from).with_context(|| format!("cannot read the match in `{line}`"))?;
    // A pattern that itself matches the comma, outside its group, says that it parts two fields.
    let end = text.len() - rest.len();
    let parts_fields = group.end() <= end && (whole.end() > end || text[start..end].contains('.'));
    ensure!(
        parts_fields || !rest.strip_prefix(',').is_some_and(starts_with_digit),
        "the comma in `{line}` could mark decimals or thousands; run the command with LC_ALL=C, \
         or if it ends a field, put it in the pattern after the group"
    );
    Ok(number)
}

/// The keys and indices of `.a.b[0]["c.d"]`.
fn steps(path: &str) -> Result<Vec<String>> {
    let step = Regex::new(r#"^(?:\.?\[(\d+)\]|\.?\[?"([^"]*)"\]?|\.?([^.\[\]"|*\s]+))"#)?;
    let mut rest = path.trim().trim_start_matches('$');
    let mut steps = Vec::new();
    while !["", "."].contains(&rest) {
        let groups = step.captures(rest).with_context(|| {
            format!(r#"cannot read the JSON path at `{rest}`; write it as .results[0].mean or .a["99.9"]"#)
        })?;
        steps.extend(
            groups
                .iter()
                .skip(1)
                .flatten()
                .map(|key| key.as_str().into()),
        );
        rest = &rest[groups[0].len()..];
    }
    Ok(steps)
}

/// Of several documents, as a program that reports progress prints, the last counts.
fn by_path(path: &str, text: &str) -> Result<f64> {
    let documents = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let document = documents.last().context("it printed nothing")?;
    let document = document.context("it printed something other than JSON")?;
    let mut value = &document;
    for step in steps(path)? {
        let inner = match value {
            Value::Array(items) => step.parse().ok().and_then(|index: usize| items.get(index)),
            _ => value.get(&step),
        };
        value = inner.with_context(|| format!("its JSON has no `{step}` on the way to {path}"))?;
    }
    let number = match value {
        Value::String(text) => quantity::parse(text).ok(),
        _ => value.as_f64(),
    };
    number.with_context(|| {
        let shown = value.to_string();
        format!(
            "{path} is {}, not a number",
            last_line(&shown).unwrap_or_default()
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(pattern: &str, text: &str) -> Result<f64, String> {
        let number = Pick::Pattern(pattern.into()).number(text);
        number.map_err(|why| format!("{why:#}"))
    }

    #[test]
    fn the_unit_counts_however_the_group_is_drawn() {
        for group in [r"(\S+)", r"([\d.]+)", r"(\d+)", r"(.*)", r"([\d.]+)[mu]s"] {
            let p99 = |text| pattern(&format!(r"99%\s+{group}"), text).unwrap();
            let slow = p99("\u{feff}  50% 1.00us\r\n  99%  1.10ms\r\n\r\n");
            assert!((slow - 1.1e-3).abs() < 1e-15, "{group}: {slow}");
            assert!((p99("  99%  950.00us\n") - 950e-6).abs() < 1e-15, "{group}");
        }
    }

    #[test]
    fn a_match_that_could_be_misread_is_refused() {
        for (regex, text, complaint) in [
            (r"tps = \S+", "tps = 5", "parentheses"),
            (r"(a|b) = (\S+)", "a = 5", "parentheses"),
            (r"tps = (\S+", "tps = 5", "regular expression"),
            (r"tps = (\S+)", "connection refused", "connection refused"),
            (r"T: (\S+)", "SET: 5\rGET: 6", "match once"),
            (r"tps.*([\d.]+)", "tps = 15.25", "middle"),
            (r"gain.*?(\d+)", "gain -5", "middle"),
            (r"tps = ([\d.]+)", "tps = 1,234.5", "comma"),
            (r"tps = (\S+) now", "tps = 1.234,5 now", "comma"),
            (r"tps = (\S+)", "tps = -nan", "number"),
            (r"tps = ([\d.]+)", "tps = 5zs", "no unit"),
        ] {
            let error = pattern(regex, text).unwrap_err();
            assert!(error.contains(complaint), "{regex}: {error}");
        }
        assert_eq!(pattern(r"^GET,(\d+),", "GET,12,345"), Ok(12.0));
        assert_eq!(pattern(r"^GET,([\d.]+)", "GET,1.5,345"), Ok(1.5));
    }

    #[test]
    fn a_path_leads_into_the_last_document() {
        let text = "{\"n\": 1}\n{\"n\": 2, \"a\": [{\"99.9\": \"250ms\"}], \"no\": null}\n";
        let at = |path: &str| Pick::Json(path.into()).number(text);
        for path in ["n", ".n", "$.n"] {
            assert_eq!(at(path).unwrap(), 2.0);
        }
        for path in [r#".a[0]["99.9"]"#, r#"a.0."99.9""#] {
            assert_eq!(at(path).unwrap(), 0.25);
        }
        for path in [".no", ".a", ".a[1]", ".absent", ".a[*]", ".n | floor"] {
            assert!(at(path).is_err(), "{path}");
        }
        assert!(Pick::Json("n".into()).number("{\"n\": 1}\n{\"n\"").is_err());
    }
}
