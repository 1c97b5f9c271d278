//! From ranges to the levels of a search, and from its points back to settings and rules.

use std::collections::BTreeMap;

use serde_json::Value;

use super::declarations::{Range, Values};
use super::search::{Axis, Grid, Point};
use crate::results::{Knob, Level, Settings, Space};

/// Over three decades, neighbours differ by a third. The model knows that neighbours are alike,
/// so more levels would cost it nothing but time.
const LEVELS: u32 = 25;
/// Where a time can be 0, its scale is logarithmic down to this part of its greatest value.
const KNEE: f64 = 1.0 / 300.0;

/// A value as it would be typed.
pub fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => "unset".into(),
        number => number.to_string(),
    }
}

/// Times, and counts that span a decade or so, act by their ratios.
struct Scale {
    /// Added before the logarithm is taken; none if the scale is linear.
    offset: Option<f64>,
    low: f64,
    high: f64,
}

impl Scale {
    fn new(low: i64, high: i64, is_time: bool) -> Self {
        let (low, high) = (low as f64, high as f64);
        let offset = if low > 0.0 {
            (is_time || high >= 8.0 * low).then_some(0.0)
        } else {
            is_time.then_some((KNEE * high).max(1.0))
        };
        Self { offset, low, high }
    }

    fn warp(&self, number: f64) -> f64 {
        self.offset
            .map_or(number, |offset| (number + offset).max(1e-9).ln())
    }

    fn span(&self) -> f64 {
        (self.warp(self.high) - self.warp(self.low)).max(1e-9)
    }

    /// The arm's own value may lie outside the range.
    fn position(&self, number: i64) -> f64 {
        ((self.warp(number as f64) - self.warp(self.low)) / self.span()).clamp(-0.3, 1.3)
    }

    fn number_at(&self, position: f64) -> f64 {
        let warped = self.warp(self.low) + position * self.span();
        self.offset.map_or(warped, |offset| warped.exp() - offset)
    }

    /// Evenly spread, and as round as their spacing allows.
    fn levels(&self) -> Vec<i64> {
        let at = |level: u32| self.number_at(f64::from(level) / f64::from(LEVELS - 1));
        let inner = (1..LEVELS - 1).map(|level| {
            let grain = 10f64
                .powf((at(level) - at(level - 1)).log10().floor())
                .max(1.0);
            ((at(level) / grain).round() * grain).clamp(self.low, self.high)
        });
        inner
            .chain([self.low, self.high])
            .map(|number| number as i64)
            .collect()
    }
}

/// A rule's match, and its keys with their values.
pub fn split_rule(rule: &str) -> Option<(&str, impl Iterator<Item = (&str, &str)>)> {
    let (matcher, pairs) = rule.rsplit_once(':')?;
    let pairs = pairs.split(',').filter_map(|pair| pair.split_once('='));
    Some((matcher, pairs))
}

/// The keys and values of the rule for `matcher`, among the rules that `settings` lists.
fn rule_of(settings: &Settings, matcher: &str) -> BTreeMap<String, String> {
    let rules = settings.get("rules").and_then(Value::as_array).into_iter();
    let mut rules = rules.flatten().flat_map(|rule| split_rule(rule.as_str()?));
    let rule = rules.find(|(own, _)| own.trim_end_matches('/') == matcher.trim_end_matches('/'));
    let pairs = rule.into_iter().flat_map(|(_, pairs)| pairs);
    BTreeMap::from_iter(pairs.map(|(key, value)| (key.into(), value.into())))
}

/// `own` is what the arm has in effect as it was given.
pub fn knob(range: &Range, own: &Settings) -> Knob {
    let home = match &range.matcher {
        Some(matcher) => rule_of(own, matcher).remove(&range.name),
        None => own.get(&range.name).map(text),
    };
    let numbered = |mut numbers: Vec<i64>, scale: Scale| {
        let home = home.as_ref().and_then(|home| range.number(home));
        numbers.extend(home);
        numbers.sort();
        numbers.dedup();
        let level = |number| Level {
            value: range.value(number),
            position: Some(scale.position(number)),
        };
        (
            numbers.into_iter().map(level).collect(),
            home.map(|home| range.value(home)),
        )
    };
    let word = |value| Level {
        value,
        position: None,
    };
    let (mut levels, home): (Vec<Level>, _) = match &range.values {
        Values::Between(low, high) => {
            let scale = Scale::new(*low, *high, range.is_time);
            numbered(scale.levels(), scale)
        }
        Values::Numbers(numbers) => {
            let [low, high] =
                [numbers.iter().min(), numbers.iter().max()].map(|end| end.map_or(0, |end| *end));
            numbered(numbers.clone(), Scale::new(low, high, range.is_time))
        }
        Values::Words(words) => {
            let levels = words.iter().map(|text| word(text.as_str().into()));
            (levels.collect(), home.clone().map(Value::from))
        }
    };
    let home = home.unwrap_or_default();
    let place = levels.iter().position(|level| level.value == home);
    if place.is_none() {
        levels.insert(0, word(home));
    }
    Knob {
        matcher: range.matcher.clone(),
        name: range.name.clone(),
        levels,
        home: place.unwrap_or(0),
    }
}

pub fn grid(space: &Space) -> Grid {
    let axis = |knob: &Knob| Axis {
        positions: knob.levels.iter().map(|level| level.position).collect(),
        home: knob.home,
    };
    let axes = |knobs: &Vec<Knob>| knobs.iter().map(axis).collect();
    Grid(space.arms.iter().map(axes).collect())
}

/// What `point` changes, by the knobs' labels.
pub fn changes(space: &Space, point: &Point) -> Settings {
    let knobs = space.arms[point.arm].iter().zip(&point.levels);
    let moved = knobs.filter(|(knob, level)| knob.home != **level);
    moved
        .map(|(knob, &level)| (knob.label(), knob.levels[level].value.clone()))
        .collect()
}

pub fn point(space: &Space, arm: usize, changes: &Settings) -> Point {
    let levels = space.arms[arm].iter().map(|knob| knob.level_in(changes));
    Point {
        arm,
        levels: levels.collect(),
    }
}

/// `changes` as the settings and rules of a `set`. A rule is replaced whole, so it repeats the keys
/// that it has in `own`.
pub fn settings_and_rules(changes: &Settings, own: &Settings) -> (Settings, Vec<String>) {
    let (mut settings, mut rules) = (Settings::new(), BTreeMap::new());
    for (label, value) in changes {
        match label.rsplit_once(':') {
            Some((matcher, key)) => {
                let rule = rules
                    .entry(matcher)
                    .or_insert_with(|| rule_of(own, matcher));
                rule.insert(key.into(), text(value));
            }
            None => drop(settings.insert(label.clone(), value.clone())),
        }
    }
    let rules = rules.iter().map(|(matcher, pairs)| {
        let pairs = Vec::from_iter(pairs.iter().map(|(key, value)| format!("{key}={value}")));
        format!("{matcher}:{}", pairs.join(","))
    });
    (settings, rules.collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::declarations::tests::range;
    use super::*;

    fn own() -> Settings {
        let rules = ["comm=a:slice=2ms,latency_nice=-3"];
        let own = json!({"slice-us": 2800, "hold-us": 0, "fuzz": 1, "boost": "io", "rules": rules});
        serde_json::from_value(own).unwrap()
    }

    /// With the arm's own value in brackets.
    fn levels(vary: &str) -> String {
        let knob = knob(&range(vary).unwrap(), &own());
        let mut texts = Vec::from_iter(knob.levels.iter().map(|level| text(&level.value)));
        texts[knob.home] = format!("[{}]", texts[knob.home]);
        texts.join(" ")
    }

    #[test]
    fn levels_are_round_and_span_the_range_on_its_scale() {
        let slices = levels("slice-us");
        assert!(
            slices.starts_with("100 130 180 240 ") && slices.ends_with(" 70000 100000"),
            "{slices}"
        );
        assert!(slices.contains(" 2400 [2800] 3200 "), "{slices}");
        assert!(levels("hold-us=0..30000").starts_with("[0] 30 60 100 "));
        assert_eq!(levels("slice-us=1000..1003"), "1000 1001 1002 1003 [2800]");
        assert_eq!(levels("fuzz"), "[1] 2 3 4");
        assert_eq!(levels("boost=none,all"), "[io] none all");
        assert_eq!(levels("comm=a:slice=500us,9ms"), "500us [2ms] 9ms");
        assert_eq!(levels("comm=b:latency_nice=-1..1"), "[unset] -1 0 1");
    }

    #[test]
    fn a_point_names_only_what_it_moves_and_keeps_a_rules_other_keys() {
        let knobs = [
            "fuzz",
            "boost",
            "comm=a:slice=500us",
            "comm=b:latency_nice=7",
        ];
        let space = Space {
            arms: vec![knobs.map(|vary| knob(&range(vary).unwrap(), &own())).into()],
        };
        let moved = Point {
            arm: 0,
            levels: vec![2, 1, 0, 1],
        };
        let changes = changes(&space, &moved);
        assert_eq!(point(&space, 0, &changes), moved);
        let rules = [
            "comm=a:latency_nice=-3,slice=500us",
            "comm=b:latency_nice=7",
        ];
        assert_eq!(
            json!(settings_and_rules(&changes, &own())),
            json!([{"fuzz": 3}, rules])
        );
    }
}
