//! Makes a configuration file say something else, with as few edits as that takes. Nothing that a
//! person wrote is deleted but a value: lines that have to go become comments.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Result, ensure};
use serde_json::Value;
use toml::de::{DeTable, DeValue};

use super::config::{self, Pair};
use super::{Layer, Rule, Schema, same_name, value};

/// Returns `text`, which must be a valid file, changed so that it says `wanted`.
pub fn rewrite(schema: &Schema, text: &str, wanted: &Layer) -> Result<String> {
    let old = config::parse(schema, text.as_bytes())?;
    let ending = if text.is_empty() || text.ends_with('\n') {
        ""
    } else {
        "\n"
    };
    let text = &format!("{text}{ending}");
    let table = DeTable::parse(text)?;
    let pairs = config::in_file_order(table.get_ref()).into_iter();
    let (lists, settings): (Vec<_>, Vec<_>) =
        pairs.partition(|(key, _)| config::is_rules(key.get_ref()));
    let mut editor = Editor {
        text,
        edits: Vec::new(),
    };

    let shown = |layer: &Layer| {
        let pair = |(&index, &number): (&usize, &i64)| {
            let setting = &schema.settings[index];
            (setting.name, value::show(setting.kind, number))
        };
        BTreeMap::from_iter(layer.values.iter().map(pair))
    };
    // Settings must precede the first table, and a comment stays with what follows it.
    let first_table = lists.iter().map(|(key, _)| key.span().start).min();
    let place = match (settings.last(), first_table) {
        (Some((_, last)), _) => editor.line_end(last.span().end),
        (None, Some(table)) => editor.paragraph_start(table),
        (None, None) => text.len(),
    };
    let name_of = |key: &str| Some(schema.settings[schema.find(key).ok()?].name);
    editor.update(&settings, name_of, &shown(&old), &shown(wanted), place);
    if old.rules != wanted.rules {
        editor.update_rules(schema, &lists, &old.rules, &wanted.rules);
    }

    let new = editor.finish();
    let right = config::parse(schema, new.as_bytes()).is_ok_and(|said| said == *wanted);
    ensure!(
        right,
        "its layout cannot be edited; use the text of `get --toml`"
    );
    Ok(new)
}

type Values = BTreeMap<&'static str, Value>;

struct Editor<'a> {
    text: &'a str,
    /// Each range of `text` is to be replaced. They do not overlap.
    edits: Vec<(Range<usize>, String)>,
}

impl Editor<'_> {
    fn line_start(&self, offset: usize) -> usize {
        self.text[..offset].rfind('\n').map_or(0, |end| end + 1)
    }

    fn line_end(&self, offset: usize) -> usize {
        self.text[offset..]
            .find('\n')
            .map_or(self.text.len(), |end| offset + end + 1)
    }

    /// The start of the line at `offset`, or of the comments right above it.
    fn paragraph_start(&self, offset: usize) -> usize {
        let start = self.line_start(offset);
        let above = self.text[..start].split_inclusive('\n').rev();
        let comments = above.take_while(|line| line.trim_start().starts_with('#'));
        start - comments.map(str::len).sum::<usize>()
    }

    fn comment_out(&mut self, span: Range<usize>) {
        let lines = self.line_start(span.start)..self.line_end(span.end);
        let commented = self.text[lines.clone()].split_inclusive('\n');
        self.edits
            .push((lines, commented.map(|line| format!("# {line}")).collect()));
    }

    /// Turns `pairs`, which say `old`, into ones that say `new`. Any more go at `place`.
    fn update(
        &mut self,
        pairs: &[Pair],
        name_of: impl Fn(&str) -> Option<&'static str>,
        old: &Values,
        new: &Values,
        place: usize,
    ) {
        for (key, value) in pairs {
            match name_of(key.get_ref()).map(|name| (old.get(name), new.get(name))) {
                Some((_, None)) => self.comment_out(key.span().start..value.span().end),
                Some((old, Some(new))) if old != Some(new) => {
                    self.edits.push((value.span(), new.to_string()));
                }
                _ => {}
            }
        }
        let added = new.iter().filter(|(name, _)| !old.contains_key(*name));
        let lines = added.map(|(name, value)| format!("{name} = {value}\n"));
        self.edits.push((place..place, lines.collect()));
    }

    /// Rules stay where they are for as long as they are in the wanted order. The rest go last.
    fn update_rules(&mut self, schema: &Schema, lists: &[Pair], old: &[Rule], new: &[Rule]) {
        let policy = &schema.policy;
        let (mut old, mut new) = (old.iter(), new.iter().peekable());
        let mut heading = "rule";
        for (key, list) in lists {
            let entries = list.get_ref().as_array().map_or(&[][..], |list| &list[..]);
            let are_tables = self.text[self.line_start(key.span().start)..]
                .trim_start()
                .starts_with("[[");
            if !are_tables {
                self.comment_out(key.span().start..list.span().end);
            }
            for (entry, old) in entries.iter().zip(&mut old) {
                let (DeValue::Table(table), true) = (entry.get_ref(), are_tables) else {
                    continue;
                };
                heading = key.get_ref();
                let pairs = config::in_file_order(table);
                let end = pairs
                    .last()
                    .map_or(entry.span().end, |(_, value)| value.span().end);
                let Some(new) = new.next_if(|new| new.matcher == old.matcher) else {
                    self.comment_out(entry.span().start..end);
                    continue;
                };
                let name_of = |name: &str| {
                    let mut known = policy.all_rule_keys().into_iter().map(|key| key.name);
                    known.find(|known| same_name(known, name))
                };
                let [old, new] = [old, new].map(|rule| Values::from_iter(rule.pairs(policy)));
                self.update(&pairs, name_of, &old, &new, self.line_end(end));
            }
        }
        let end = self.text.len();
        for rule in new {
            let mut table = format!(
                "\n[[{heading}]]\nmatch = {}\n",
                Value::from(rule.matcher.to_string())
            );
            table.extend(
                rule.pairs(policy)
                    .map(|(key, value)| format!("{key} = {value}\n")),
            );
            self.edits.push((end..end, table));
        }
    }

    fn finish(mut self) -> String {
        self.edits
            .sort_by_key(|(range, _)| (range.start, range.end));
        let (mut text, mut done) = (String::new(), 0);
        for (range, replacement) in self.edits {
            text += self.text.get(done..range.start).unwrap_or_default();
            text += &replacement;
            done = range.end;
        }
        text + &self.text[done..]
    }
}
