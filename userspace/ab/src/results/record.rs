//! The lines of a results file. Within one [`FORMAT`], fields and kinds of record may be added,
//! since readers pass over what they do not know, but none may change its meaning.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::tune::{Space, Trial, Winner};
use crate::metrics::readings::Readings;
use crate::plan::Plan;

pub const FORMAT: u64 = 1;

/// A scheduler's settings by name, as it reports them itself.
pub type Settings = BTreeMap<String, serde_json::Value>;

/// Seconds since 1970, to the millisecond.
pub fn now() -> f64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .map_or(0.0, |t| t.as_millis() as f64 / 1e3)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "record", rename_all = "snake_case")]
pub enum Record {
    Header(Header),
    Start(Start),
    Period(Period),
    Failure(Failure),
    Trip(Trip),
    Space(Space),
    Trial(Box<Trial>),
    Winner(Winner),
    End(End),
    #[serde(other)]
    Unknown,
}

/// The first line.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    pub format: u64,
    /// Random; tells a copy of these results from another experiment.
    pub id: String,
    pub seed: u32,
    /// Where the plan's commands run.
    pub working_dir: String,
    pub plan: Plan,
}

/// Written when the experiment begins, and each time it is resumed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Start {
    pub time: f64,
    pub version: String,
    pub host: Host,
    /// The ops name of the scheduler that had to make way.
    pub displaced: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    pub kernel: String,
    pub topology: Topology,
    pub cpufreq_governor: Option<String>,
    pub numa_balancing: Option<bool>,
    /// How many cgroups set `cpu.max`, which the kernel enforces only for its own scheduler.
    pub cgroups_with_quota: u32,
}

/// Counts of what is online.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Topology {
    pub model: Option<String>,
    pub cpus: u32,
    pub cores: u32,
    pub last_level_caches: u32,
    pub nodes: u32,
}

/// One arm's turn.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Period {
    /// From 1. Block 0 holds the canary periods, which are never analysed.
    pub block: u32,
    /// An index into the plan's arms.
    pub arm: usize,
    /// When measuring began.
    pub time: f64,
    pub seconds: f64,
    pub switch: Switch,
    /// The attached scheduler's name in sysfs; none for the kernel's own.
    pub ops: Option<String>,
    /// Whether it scheduled only tasks that had asked for it.
    pub partial: bool,
    pub settings: Option<Settings>,
    /// The settings that nobody chose, which may rightly differ from host to host. Stored in canaries.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub defaults: Vec<String>,
    /// What the files that the arm wrote to then read.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub assigned: BTreeMap<String, String>,
    /// The arm that ran just before. The order of the records holds it.
    #[serde(skip)]
    pub previous: usize,
    /// In canary periods: what the scheduler's `check` said this host would lose.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<Vec<String>>,
    /// Why the period does not count, for a reason that is not the arm's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub void: Option<String>,
    #[serde(flatten)]
    pub readings: Readings,
}

/// What it cost to put an arm in place and take it away.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Switch {
    pub method: Method,
    pub in_ms: f64,
    pub out_ms: f64,
    /// The mean run-queue wait from the start of the switch to the end of the wash-out.
    pub wait_mean_us: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    /// The kernel's scheduler takes over by itself.
    #[default]
    None,
    Reload,
    /// A `set` that lasts as long as the connection that made it.
    Lease,
}

/// An arm that will not run again in this experiment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub time: f64,
    pub block: u32,
    pub arm: usize,
    pub cause: Cause,
    pub detail: String,
}

/// A guard tripped, and no arm could be shown to be the cause.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trip {
    pub time: f64,
    pub block: u32,
    /// The suspect: the last arm under which the guard had held.
    pub arm: usize,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    DidNotLoad,
    Ejected,
    Guard,
}

impl Cause {
    pub fn words(self) -> &'static str {
        match self {
            Self::DidNotLoad => "did not load",
            Self::Ejected => "was ejected",
            Self::Guard => "tripped a guard",
        }
    }
}

/// How a stretch that began with a [`Start`] ended. A crash leaves none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct End {
    pub time: f64,
    pub outcome: Outcome,
    pub detail: String,
    /// Whether the host was seen to run what it ran before.
    pub restored: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Completed,
    StoppedEarly,
    Interrupted,
    ArmFailed,
    GuardTripped,
    Error,
}
