//! Settings, which hold for the whole scheduler, and rule keys, which hold for chosen tasks.

use std::ops::RangeInclusive;

/// A microsecond, in nanoseconds.
pub const US: i64 = 1000;
/// A millisecond, in nanoseconds.
pub const MS: i64 = 1000 * US;
/// A second, in nanoseconds.
pub const SEC: i64 = 1000 * MS;

/// The endings of a duration's flag, and the nanoseconds in each.
const UNITS: [(&str, i64); 4] = [("-ns", 1), ("-us", US), ("-ms", MS), ("-s", SEC)];

/// How a value is written. Every value is held as an `i64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A time. BPF sees nanoseconds.
    Duration,
    /// A whole number.
    Integer,
    /// `on` (1) or `off` (0).
    Switch,
    /// One of these words, held as its position.
    Choice(&'static [&'static str]),
}

/// What a computed default or a validator may ask about.
pub trait Context {
    /// The number of online CPUs.
    fn online_cpus(&self) -> u32;
    /// The length of the kernel's tick.
    fn tick_ns(&self) -> u64;
    /// Whether the running kernel's `struct structure` has this field.
    fn kernel_has_field(&self, structure: &str, field: &str) -> bool;
    /// Whether the running kernel's BTF has a function or type of this name.
    fn kernel_has_symbol(&self, name: &str) -> bool;
    /// Whether the running kernel handles interrupts, and with them BPF's timers, in threads.
    fn threads_interrupts(&self) -> bool;
    /// A setting's value, in its flag's unit. A computed default sees the settings declared
    /// before its own.
    fn value(&self, name: &str) -> i64;
    /// The word that a choice is set to, under the same condition.
    fn choice(&self, name: &str) -> &'static str;
}

/// A default that depends on the machine or on other settings.
#[derive(Clone, Copy, Debug)]
pub struct Computed {
    /// The formula in words, for `--help`.
    pub description: &'static str,
    /// The formula. Its result is clamped to the setting's range.
    pub compute: fn(&dyn Context) -> i64,
}

/// One flag, configuration key and field of `struct settings`.
#[derive(Clone, Copy, Debug)]
pub struct Setting {
    /// The flag without its dashes.
    pub name: &'static str,
    /// Other names that are accepted.
    pub aliases: &'static [&'static str],
    /// What it does, and what it trades.
    pub help: &'static str,
    /// How its value is written.
    pub kind: Kind,
    /// The least value, in the flag's unit.
    pub min: i64,
    /// The greatest value, in the flag's unit.
    pub max: i64,
    /// The default, unless it is computed.
    pub default: i64,
    /// Replaces `default`.
    pub computed: Option<Computed>,
    /// Why it cannot change while the scheduler runs, if it cannot.
    pub load_time: Option<&'static str>,
    /// Whether `scx_ab tune` varies it without being asked to.
    pub worth_tuning: bool,
}

impl Setting {
    /// A time. `name` ends in `-ns`, `-us`, `-ms` or `-s`, the unit of `range` and `default`.
    pub const fn duration(
        name: &'static str,
        range: RangeInclusive<i64>,
        default: i64,
        help: &'static str,
    ) -> Self {
        Self {
            kind: Kind::Duration,
            ..Self::integer(name, range, default, help)
        }
    }

    /// A whole number. Its field is signed if the range is.
    pub const fn integer(
        name: &'static str,
        range: RangeInclusive<i64>,
        default: i64,
        help: &'static str,
    ) -> Self {
        Self {
            name,
            aliases: &[],
            help,
            kind: Kind::Integer,
            min: *range.start(),
            max: *range.end(),
            default,
            computed: None,
            load_time: None,
            worth_tuning: false,
        }
    }

    /// `on` or `off`.
    pub const fn switch(name: &'static str, default: bool, help: &'static str) -> Self {
        Self {
            kind: Kind::Switch,
            ..Self::integer(name, 0..=1, default as i64, help)
        }
    }

    /// One of `words`. C gets an enum of `NAME_WORD`, in this order.
    pub const fn choice(
        name: &'static str,
        words: &'static [&'static str],
        default: &'static str,
        help: &'static str,
    ) -> Self {
        let default = position(words, default);
        Self {
            kind: Kind::Choice(words),
            ..Self::integer(name, 0..=words.len() as i64 - 1, default, help)
        }
    }

    /// Accepts other names for it, in the same unit.
    pub const fn aliases(mut self, aliases: &'static [&'static str]) -> Self {
        self.aliases = aliases;
        self
    }

    /// Computes the default. It is computed again whenever a setting or the machine changes.
    pub const fn computed(
        mut self,
        description: &'static str,
        compute: fn(&dyn Context) -> i64,
    ) -> Self {
        self.computed = Some(Computed {
            description,
            compute,
        });
        self
    }

    /// Makes `set` refuse it. `reason` completes "cannot change while running: ".
    pub const fn load_time(mut self, reason: &'static str) -> Self {
        self.load_time = Some(reason);
        self
    }

    /// Has `scx_ab tune` vary it by default. For a live setting that trades one kind of speed for
    /// another in the default mode, and whose whole range is safe to try on a busy host.
    pub const fn worth_tuning(mut self) -> Self {
        self.worth_tuning = true;
        self
    }

    /// The name without its unit, and the nanoseconds in that unit.
    pub(crate) fn split_unit(&self) -> Option<(&'static str, i64)> {
        UNITS
            .iter()
            .filter(|_| self.kind == Kind::Duration)
            .find_map(|&(suffix, ns)| Some((self.name.strip_suffix(suffix)?, ns)))
    }

    /// What its value is multiplied by on the way to BPF.
    pub fn scale(&self) -> i64 {
        self.split_unit().map_or(1, |(_, ns)| ns)
    }

    /// Its field in `struct settings`.
    pub fn field(&self) -> String {
        match self.split_unit() {
            Some((stem, _)) => format!("{stem}_ns"),
            None => self.name.to_owned(),
        }
        .replace('-', "_")
    }
}

/// One key of `--rule MATCH:KEY=VALUE`, and one field of `struct rule_values`.
#[derive(Clone, Copy, Debug)]
pub struct RuleKey {
    /// The key, with underscores between words.
    pub name: &'static str,
    /// What it does to the tasks that the rule matches.
    pub help: &'static str,
    /// How its value is written. A duration carries its unit, as in `500us`.
    pub kind: Kind,
    /// The least value; nanoseconds for a duration.
    pub min: i64,
    /// The greatest value; nanoseconds for a duration.
    pub max: i64,
    /// The choice, and its word, without which the key does nothing.
    pub needs: Option<(&'static str, &'static str)>,
    /// A word that it takes in place of a number. Its value is [`RuleKey::WORD`].
    pub word: Option<&'static str>,
}

impl RuleKey {
    /// The value of a key that is set to its [`word`](Self::word).
    pub const WORD: i64 = i64::MIN;

    /// Also accepts `word`, for a number that the policy works out itself.
    pub const fn or_word(self, word: &'static str) -> Self {
        Self {
            word: Some(word),
            ..self
        }
    }

    /// Has the loader warn of a rule with this key unless `setting` is `word`.
    pub const fn needs(self, setting: &'static str, word: &'static str) -> Self {
        Self {
            needs: Some((setting, word)),
            ..self
        }
    }

    /// A time, with its range in nanoseconds.
    pub const fn duration(
        name: &'static str,
        range: RangeInclusive<i64>,
        help: &'static str,
    ) -> Self {
        Self {
            kind: Kind::Duration,
            ..Self::integer(name, range, help)
        }
    }

    /// A whole number.
    pub const fn integer(
        name: &'static str,
        range: RangeInclusive<i64>,
        help: &'static str,
    ) -> Self {
        Self {
            name,
            help,
            kind: Kind::Integer,
            min: *range.start(),
            max: *range.end(),
            needs: None,
            word: None,
        }
    }

    /// `on` or `off`.
    pub const fn switch(name: &'static str, help: &'static str) -> Self {
        Self {
            kind: Kind::Switch,
            ..Self::integer(name, 0..=1, help)
        }
    }

    /// One of `words`. C gets an enum of `RULE_NAME_WORD`, in this order.
    pub const fn choice(
        name: &'static str,
        words: &'static [&'static str],
        help: &'static str,
    ) -> Self {
        Self {
            kind: Kind::Choice(words),
            ..Self::integer(name, 0..=words.len() as i64 - 1, help)
        }
    }

    /// Its field in `struct rule_values`.
    pub fn field(&self) -> String {
        match self.kind {
            Kind::Duration => format!("{}_ns", self.name),
            _ => self.name.to_owned(),
        }
    }
}

const fn position(words: &[&str], wanted: &str) -> i64 {
    let mut index = 0;
    while index < words.len() {
        if words[index].eq_ignore_ascii_case(wanted) {
            return index as i64;
        }
        index += 1;
    }
    panic!("the default is not one of the choices");
}
