//! The configuration file.

use std::fs::OpenOptions;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::{Layer, Matcher, Rule, Schema, same_name};
use crate::exit::invalid;

const MAX_BYTES: u64 = 1 << 20;

/// Reads the file at `path`. An error names the file and the line.
pub fn load(schema: &Schema, path: &Path) -> Result<Layer> {
    let name = path.display();
    let bytes = read(path).map_err(|error| invalid(format!("cannot read {name}: {error}")))?;
    parse(schema, &bytes).with_context(|| name.to_string())
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    // A pipe would block the open, and would read as empty the second time.
    let mut options = OpenOptions::new();
    let file = options
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)?;
    ensure!(file.metadata()?.is_file(), "it is not a regular file");
    let mut bytes = Vec::new();
    file.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_BYTES,
        "it is over the limit of 1 MiB"
    );
    Ok(bytes)
}

pub fn parse(schema: &Schema, bytes: &[u8]) -> Result<Layer> {
    let text = decode(bytes);
    let reader = Reader {
        schema,
        text: &text,
    };
    let table = DeTable::parse(&text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        let line = text
            .lines()
            .nth(reader.line(offset) - 1)
            .unwrap_or_default();
        let line: String = line.trim().chars().take(80).collect();
        invalid(format!("{line:?} is not TOML: {}", error.message())).context(reader.at(offset))
    })?;

    let mut layer = Layer::default();
    for (key, value) in in_file_order(table.get_ref()) {
        let (name, here) = (key.get_ref(), || reader.at(key.span().start));
        if !is_rules(name) {
            schema
                .find(name)
                .and_then(|_| layer.add_value(schema, name, &scalar(name, value.get_ref())?))
                .with_context(here)?;
        } else if let DeValue::Array(rules) = value.get_ref() {
            for entry in rules.iter() {
                let rule = reader.rule(entry)?;
                let here = || reader.at(entry.span().start);
                layer.add_rule(rule).with_context(here)?;
            }
        } else {
            return Err(invalid("start each rule with [[rule]]").context(here()));
        }
    }
    Ok(layer)
}

/// The text, with every line ending in `\n`.
pub fn decode(bytes: &[u8]) -> String {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    text.replace("\r\n", "\n").replace('\r', "\n")
}

pub type Pair<'t, 'i> = (&'t Spanned<DeString<'i>>, &'t Spanned<DeValue<'i>>);

pub fn in_file_order<'t, 'i>(table: &'t DeTable<'i>) -> Vec<Pair<'t, 'i>> {
    let mut pairs: Vec<_> = table.iter().collect();
    pairs.sort_by_key(|(key, _)| key.span().start);
    pairs
}

pub fn is_rules(key: &str) -> bool {
    same_name(key, "rule") || same_name(key, "rules")
}

/// The value as it would be typed after a flag.
fn scalar(name: &str, value: &DeValue) -> Result<String> {
    Ok(match value {
        DeValue::String(text) => text.to_string(),
        DeValue::Boolean(switch) => switch.to_string(),
        DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
            .map_or_else(|_| number.to_string(), |number| number.to_string()),
        // 3.000 may mean three or three thousand, so only a single zero is dropped.
        DeValue::Float(number) => {
            let text = number.as_str();
            text.strip_suffix(".0").unwrap_or(text).to_owned()
        }
        _ => return Err(invalid(format!("{name} takes one number or word"))),
    })
}

struct Reader<'a> {
    schema: &'a Schema,
    text: &'a str,
}

impl Reader<'_> {
    fn line(&self, offset: usize) -> usize {
        let before = self.text.bytes().take(offset);
        1 + before.filter(|&byte| byte == b'\n').count()
    }

    fn at(&self, offset: usize) -> String {
        format!("line {}", self.line(offset))
    }

    /// The text of a match. systemd writes a `-` in a cgroup's name as `\x2d`, which TOML would turn
    /// back into `-` between double quotes, so there it stands for itself.
    fn matcher(&self, value: &Spanned<DeValue>) -> Result<String> {
        let text = scalar("match", value.get_ref())?;
        let (raw, kind) = (
            &self.text[value.span()],
            text.split('=').next().unwrap_or_default(),
        );
        if !raw.starts_with('"') || !(same_name(kind, "cgroup") || same_name(kind, "unit")) {
            return Ok(text);
        }
        let parts = raw.split(r"\\").map(|part| part.replace(r"\x", r"\\x"));
        let literal = Vec::from_iter(parts).join(r"\\");
        scalar("match", DeValue::parse(&literal)?.get_ref())
    }

    fn rule(&self, entry: &Spanned<DeValue>) -> Result<Rule> {
        let policy = &self.schema.policy;
        let here = || self.at(entry.span().start);
        let pairs = match entry.get_ref() {
            DeValue::String(_) => {
                return Rule::parse(policy, &self.matcher(entry)?).with_context(here);
            }
            DeValue::Table(table) => in_file_order(table),
            _ => Vec::new(),
        };
        let is_match = |(key, _): &Pair| same_name(key.get_ref(), "match");
        let (matches, keys): (Vec<_>, Vec<_>) = pairs.into_iter().partition(is_match);
        let [(key, value)] = matches[..] else {
            let error = invalid("a rule needs one match, such as match = \"comm=worker\"");
            return Err(error.context(here()));
        };
        let matcher = self.matcher(value).and_then(|text| Matcher::parse(&text));
        let mut rule = Rule::new(policy, matcher.with_context(|| self.at(key.span().start))?);
        for (key, value) in keys {
            let name = key.get_ref();
            let is_key = policy
                .all_rule_keys()
                .iter()
                .any(|k| same_name(k.name, name));
            if !is_key && self.schema.find(name).is_ok() {
                let stem = name
                    .rsplit_once(['-', '_'])
                    .map_or(&**name, |(stem, _)| stem);
                let meant = policy
                    .all_rule_keys()
                    .into_iter()
                    .find(|k| same_name(k.name, stem));
                let cure = meant.map(|k| {
                    format!(
                        "in a rule write {}, with the unit in its value, or ",
                        k.name
                    )
                });
                let error = invalid(format!(
                    "{name} is a setting; {}move it above the first [[rule]]",
                    cure.unwrap_or_default()
                ));
                return Err(error.context(self.at(key.span().start)));
            }
            scalar(name, value.get_ref())
                .and_then(|text| rule.set(policy, name, &text))
                .with_context(|| self.at(key.span().start))?;
        }
        rule.validate(policy).with_context(here)?;
        Ok(rule)
    }
}
