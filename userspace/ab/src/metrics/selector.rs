//! The names of series, as pages write them and as users select them.

use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};
use regex_lite::Regex;

/// Sorted by name.
pub type Labels = Vec<(String, String)>;

/// A metric's name and the conditions on its labels, in PromQL's spelling.
#[derive(Debug)]
pub struct Selector {
    pub name: String,
    matchers: Vec<Matcher>,
}

#[derive(Debug)]
struct Matcher {
    label: String,
    negated: bool,
    wanted: Wanted,
}

#[derive(Debug)]
enum Wanted {
    Text(String),
    Pattern(Regex),
}

impl FromStr for Selector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        const USAGE: &str = r#"write NAME, NAME{label="value",...} or {"NAME",...}, with the operators =, !=, =~ and !~; PromQL goes to a Prometheus server, with --metric-query"#;
        let (name, terms, rest) = split(text.trim()).context(USAGE)?;
        ensure!(rest.is_empty(), USAGE);
        let matcher = |(label, operator, value): Term| {
            let wanted = if operator.ends_with('~') {
                // Alone first, since `a)|(b` would pass once it is wrapped.
                let whole = Regex::new(&value).and_then(|_| Regex::new(&format!("^(?s:{value})$")));
                Wanted::Pattern(
                    whole.with_context(|| format!("`{value}` is no regular expression"))?,
                )
            } else {
                Wanted::Text(value)
            };
            let negated = operator.starts_with('!');
            Ok(Matcher {
                label,
                negated,
                wanted,
            })
        };
        let matchers = terms.into_iter().map(matcher).collect::<Result<_>>()?;
        Ok(Self { name, matchers })
    }
}

impl Selector {
    /// As in PromQL, an absent label is an empty one.
    pub fn accepts(&self, labels: &Labels) -> bool {
        self.matchers.iter().all(|matcher| {
            let label = labels.iter().find(|(name, _)| *name == matcher.label);
            let value = label.map_or("", |(_, value)| value);
            matcher.negated
                != match &matcher.wanted {
                    Wanted::Text(text) => text == value,
                    Wanted::Pattern(pattern) => pattern.is_match(value),
                }
        })
    }

    /// Whether it has a name that can only be written in quotes.
    pub fn has_quoted_names(&self) -> bool {
        let labels = self.matchers.iter().map(|matcher| &matcher.label);
        labels
            .chain([&self.name])
            .any(|name| !name.chars().all(is_bare))
    }
}

/// The name and labels that start a line of a page, and the rest of it.
pub fn split_series(line: &str) -> Option<(String, Labels, &str)> {
    let (name, terms, rest) = split(line)?;
    let label = |(label, operator, value): Term| (operator == "=").then_some((label, value));
    let mut labels: Labels = terms.into_iter().map(label).collect::<Option<_>>()?;
    labels.sort();
    Some((name, labels, rest))
}

pub fn is_bare(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == ':'
}

/// A name, bare or in quotes, and what follows it.
pub fn split_name(text: &str) -> Option<(String, &str)> {
    split_quoted(text).or_else(|| {
        let (name, rest) = text.split_at(text.find(|c| !is_bare(c)).unwrap_or(text.len()));
        (!name.is_empty()).then(|| (name.into(), rest))
    })
}

/// A backslash that escapes nothing stays, so that `=~"5\d\d"` means what it seems to.
pub fn split_quoted(text: &str) -> Option<(String, &str)> {
    let mut chars = text.chars();
    let quote = chars.next().filter(|c| "\"'`".contains(*c))?;
    let mut value = String::new();
    loop {
        match chars.next()? {
            c if c == quote => return Some((value, chars.as_str())),
            '\\' if quote != '`' => match chars.next()? {
                'n' => value.push('\n'),
                c if c == quote || c == '\\' => value.push(c),
                c => value.extend(['\\', c]),
            },
            c => value.push(c),
        }
    }
}

/// A label, an operator and a value.
type Term = (String, &'static str, String);

fn split(text: &str) -> Option<(String, Vec<Term>, &str)> {
    let (mut name, rest) = split_name(text).map_or((None, text), |(name, rest)| (Some(name), rest));
    let mut terms = Vec::new();
    let Some(mut rest) = rest.trim_start().strip_prefix('{') else {
        return Some((name?, terms, rest));
    };
    loop {
        rest = rest.trim_start_matches([',', ' ', '\t']);
        if let Some(after) = rest.strip_prefix('}') {
            return Some((name?, terms, after));
        }
        let quoted = rest.starts_with('"');
        let (label, after) = split_name(rest)?;
        rest = after.trim_start();
        let mut operators = ["=~", "!~", "!=", "="].into_iter();
        if let Some(operator) = operators.find(|operator| rest.starts_with(operator)) {
            let (value, after) = split_quoted(rest[operator.len()..].trim_start())?;
            terms.push((label, operator, value));
            rest = after;
        } else if !quoted || name.replace(label).is_some() {
            return None;
        }
    }
}
