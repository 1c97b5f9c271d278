//! The C that BPF runs, compiled for the host, and a machine made of it.

pub const MS: u64 = 1_000_000;
pub const SLICE: u64 = 6 << 20;
pub const ISO_TICK: u64 = 4 * MS;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Entity {
    pub deadline: u64,
    pub left_ns: i64,
    pub nice: i32,
    pub countdown: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct IsoAverage {
    pub stepped_at: u64,
    pub used_ns: u64,
    pub level: u32,
    pub refractory: bool,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub enum Band {
    Iso,
    Normal,
    Promoted,
    Idleprio,
}

#[link(name = "policy_host", kind = "static")]
unsafe extern "C" {
    pub safe static c_deadline_offset: extern "C" fn(i32, u64) -> u64;
    pub safe static c_entity_expire: extern "C" fn(&mut Entity, u64, u64);
    pub safe static c_entity_is_spent: extern "C" fn(&Entity, bool, u64) -> bool;
    pub safe static c_entity_top_up: extern "C" fn(&mut Entity, u64, u64);
    pub safe static c_entity_pay: extern "C" fn(&mut Entity, u64, u64, u64);
    pub safe static c_entity_renice: extern "C" fn(&mut Entity, i32, u64);
    pub safe static c_entity_trim: extern "C" fn(&mut Entity, u64, u64);
    pub safe static c_entity_fork: extern "C" fn(&mut Entity, &mut Entity, i64, u64, u64);
    pub safe static c_entity_donate: extern "C" fn(&mut Entity, &mut Entity, u64, u64);
    pub safe static c_standing: extern "C" fn(Band, u64, u64) -> u64;
    pub safe static c_queue_key: extern "C" fn(Band, u64, u64, u64) -> u64;
    pub safe static c_outranks: extern "C" fn(u64, bool, u64) -> bool;
    pub safe static c_iso_advance: extern "C" fn(&mut IsoAverage, u64, u32);
    pub safe static c_smt_bias: extern "C" fn(Band, &Entity) -> u32;
    pub safe static c_smt_tolerance: extern "C" fn(Band, &Entity) -> u32;
    pub safe static c_smt_admits: extern "C" fn(u32, u32) -> bool;
    pub safe static c_visiting_order: extern "C" fn(u32, u32, u32, u32) -> u32;
    pub safe static c_group_start: extern "C" fn(u32, u32) -> u32;
}

/// A task that has just been given a slice.
pub fn fresh(nice: i32, now: u64) -> Entity {
    let mut task = Entity {
        nice,
        ..Entity::default()
    };
    c_entity_expire(&mut task, now, SLICE);
    task
}

impl IsoAverage {
    /// Lets one tick pass, all of it in the ISO class or none.
    pub fn tick(&mut self, iso: bool, limit_pct: u32) {
        self.used_ns += ISO_TICK * u64::from(iso);
        c_iso_advance(self, self.stepped_at + ISO_TICK, limit_pct);
    }

    /// Runs an ISO hog until it is demoted or restored, and returns the ticks that took.
    pub fn ticks_to_change(&mut self, limit_pct: u32) -> Option<u32> {
        let before = self.refractory;
        (1..100_000).find(|_| {
            self.tick(!before, limit_pct);
            self.refractory != before
        })
    }
}

/// What one hog got.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outcome {
    pub share_pct: f64,
    pub longest_wait_ms: f64,
}

/// Runs hogs at these nice levels on `cpus` CPUs, a slice at a time, earliest key first.
pub fn run_hogs(nices: &[i32], cpus: usize) -> Vec<Outcome> {
    const WARM_UP: u64 = 100;
    const ROUNDS: u64 = 6000;
    let mut queue = Vec::from_iter(nices.iter().map(|&nice| fresh(nice, 0)).enumerate());
    let mut outcomes = vec![Outcome::default(); nices.len()];
    let mut stopped = vec![0; nices.len()];
    for round in 0..WARM_UP + ROUNDS {
        let now = round * SLICE;
        queue.sort_by_key(|(_, task)| c_queue_key(Band::Normal, task.deadline, now, SLICE));
        for (index, task) in &mut queue[..cpus] {
            if round >= WARM_UP {
                let outcome = &mut outcomes[*index];
                let waited_ms = (now - stopped[*index]) as f64 / 1e6;
                outcome.share_pct += 100.0 / ROUNDS as f64;
                outcome.longest_wait_ms = outcome.longest_wait_ms.max(waited_ms);
            }
            stopped[*index] = now + SLICE;
            c_entity_expire(task, now + SLICE, SLICE);
        }
        queue.rotate_left(cpus);
    }
    outcomes
}
