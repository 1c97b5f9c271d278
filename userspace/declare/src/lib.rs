//! What a policy declares, once: its settings, counters, task classes and rule keys.
//!
//! The build turns a [`Policy`] into `declared.h` for the BPF side. The loader turns the same
//! value into flags, validation, live updates and statistics.
//!
//! ```
//! use scx_classics_declare::{Counter, MS, Policy, RuleKey, Setting, TaskClass, US};
//!
//! pub const POLICY: Policy = Policy {
//!     settings: &[
//!         // In C: cfg->mode == MODE_FIXED
//!         Setting::choice("mode", &["classic", "fixed"], "fixed", "Which variant runs"),
//!         // In C: cfg->slice_ns
//!         Setting::duration("slice-us", 100..=100_000, 3000, "How long a task runs")
//!             .aliases(&["quantum-us"])
//!             .computed("100000 in classic mode, else 3000", |host| {
//!                 if host.choice("mode") == "classic" { 100_000 } else { 3000 }
//!             }),
//!     ],
//!     // In C: count(CTR_BOOSTS)
//!     counters: &[Counter::new("boosts", "Tasks whose priority was raised")],
//!     // In C: record_wait(CLASS_NORMAL, ns)
//!     classes: &[TaskClass::new("normal", "Every task")],
//!     // In C: rule->set & RULE_HAS_SLICE, rule->slice_ns
//!     rule_keys: &[RuleKey::duration("slice", 100 * US..=100 * MS, "The task's own slice")],
//!     ..Policy::new("demo", "Round robin")
//! };
//! assert_eq!(POLICY.check(), Ok(()));
//! ```

pub mod common;
pub mod limits;
mod policy;
mod setting;

pub use policy::{CgroupFigure, Counter, Policy, Preset, RuleValidator, TaskClass, Validator};
pub use setting::{Computed, Context, Kind, MS, RuleKey, SEC, Setting, US};
