//! The C that BPF runs, compiled for the host.

pub const MS: u64 = 1_000_000;
pub const TICK: u64 = 7_874_015;
pub const SLICE: u64 = 94_488_000;
pub const THRESHOLD: u64 = 30;
pub const MIN_BATCH: u64 = 136;
pub const AUTO: u64 = 0;
pub const INTERACTIVE: u64 = 1;
pub const BATCH: u64 = 2;
pub const EMPTY: u64 = 1 << 60;

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct History {
    pub run_ns: u64,
    pub sleep_ns: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub used_ns: u64,
    pub first: u64,
    pub last: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Calendar {
    pub insert: u64,
    pub drain: u64,
}

#[link(name = "policy_host", kind = "static")]
unsafe extern "C" {
    pub safe static c_interact_score: extern "C" fn(&History, u64) -> u64;
    pub safe static c_interact_update: extern "C" fn(&mut History, u64, u64);
    pub safe static c_interact_fork: extern "C" fn(&mut History);
    pub safe static c_window_update: extern "C" fn(&mut Window, u64, u64);
    pub safe static c_usage_levels: extern "C" fn(&Window) -> u64;
    pub safe static c_timeshare_priority: extern "C" fn(u64, i64, u64, u64, u64) -> u64;
    pub safe static c_slice_for_load: extern "C" fn(u64, u64) -> u64;
    pub safe static c_should_preempt: extern "C" fn(u64, u64, u64) -> bool;
    pub safe static c_calendar_slot: extern "C" fn(&Calendar, u64) -> u64;
    pub safe static c_calendar_settle: extern "C" fn(&mut Calendar, u64);
    pub safe static c_calendar_tick: extern "C" fn(&mut Calendar, u64);
    pub safe static c_batch_delay: extern "C" fn(i64, u64, u64) -> u64;
    pub safe static c_interactive_budget: extern "C" fn(u64, u64) -> u64;
    pub safe static c_overrun_delay: extern "C" fn(u64, u64) -> u64;
    pub safe static c_batch_budget: extern "C" fn(u64, i64) -> u64;
    pub safe static c_interactive_allowance: extern "C" fn(u64, u64) -> u64;
    pub safe static c_jittered: extern "C" fn(u64, u32) -> u64;
}

/// From milliseconds.
pub fn history(run: u64, sleep: u64) -> History {
    History {
        run_ns: run * MS,
        sleep_ns: sleep * MS,
    }
}

/// From milliseconds.
pub fn window(used: u64, first: u64, last: u64) -> Window {
    Window {
        used_ns: used * MS,
        first: first * MS,
        last: last * MS,
    }
}

/// At the default threshold, unmarked.
pub fn priority(history: &History, nice: i64, usage: u64) -> u64 {
    let score = c_interact_score(history, THRESHOLD);
    c_timeshare_priority(score, nice, usage, THRESHOLD, AUTO)
}
