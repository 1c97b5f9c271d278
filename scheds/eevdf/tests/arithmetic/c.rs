//! The C that BPF runs, compiled for the host, and a queue made of it.

pub const MS: u64 = 1_000_000;
pub const SLICE: u64 = 2_800_000;

/// A weight as a load.
pub const fn load(weight: u64) -> u64 {
    weight << 10
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Entity {
    pub vruntime: u64,
    pub deadline: u64,
    pub lag: i64,
    pub load: u64,
    pub carry: u32,
    pub request_ns: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Average {
    pub vtime: u64,
    pub excess: i64,
    pub load: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Limit {
    pub quota_ns: u64,
    pub period_ns: u64,
    pub burst_ns: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Pool {
    pub limit: Limit,
    pub runtime_ns: i64,
    pub period_end: u64,
    pub cpus: [u64; 2],
}

#[link(name = "policy_host", kind = "static")]
unsafe extern "C" {
    pub safe static c_nice_weight: extern "C" fn(i32) -> u32;
    pub safe static c_load_within_parent: extern "C" fn(u64, u64, i64, u64) -> u64;
    pub safe static c_to_virtual: extern "C" fn(u64, u64) -> u64;
    pub safe static c_to_real: extern "C" fn(u64, u64) -> u64;
    pub safe static c_average_add: extern "C" fn(&mut Average, u64, u64);
    pub safe static c_average_remove: extern "C" fn(&mut Average, u64, u64);
    pub safe static c_is_eligible: extern "C" fn(&Average, u64) -> bool;
    pub safe static c_virtual_request: extern "C" fn(&Entity) -> u64;
    pub safe static c_entity_charge: extern "C" fn(&mut Entity, &mut Average, u64) -> bool;
    pub safe static c_entity_renew: extern "C" fn(&mut Entity);
    pub safe static c_entity_detach: extern "C" fn(&mut Entity, u64, u64);
    pub safe static c_entity_attach: extern "C" fn(&mut Entity, &mut Average);
    pub safe static c_entity_reweight: extern "C" fn(&mut Entity, &mut Average, u64, u64);
    pub safe static c_entity_yield: extern "C" fn(&mut Entity, &mut Average);
    pub safe static c_protection: extern "C" fn(&Entity, &Average, u64) -> u64;
    pub safe static c_lag_limit_ns: extern "C" fn(u64, u64, u64) -> u64;
    pub safe static c_lag_after_sleep: extern "C" fn(&Entity, u64, u64) -> i64;
    pub safe static c_first_deadline: extern "C" fn(&Entity) -> u64;
    pub safe static c_latency_nice_request: extern "C" fn(u64, i32) -> u64;
    pub safe static c_average_burst: extern "C" fn(u32, u64) -> u32;
    pub safe static c_wakes_wide: extern "C" fn(u32, u32, u32) -> bool;
    pub safe static c_pool_refill: extern "C" fn(&mut Pool, &Limit, u64);
    pub safe static c_pool_spend: extern "C" fn(&mut Pool, u64, u32);
    pub safe static c_pool_allowance: extern "C" fn(&Pool, u32) -> u64;
    pub safe static c_pool_wait: extern "C" fn(&Pool, u64) -> u64;
}

/// A detached entity with a whole request ahead of it.
pub fn entity(load: u64, request_ns: u64) -> Entity {
    let mut entity = Entity {
        load,
        request_ns: request_ns as u32,
        ..Entity::default()
    };
    entity.deadline = c_virtual_request(&entity);
    entity
}

/// Entities and their average. The pick is a plain search; the VM tests check BPF's two queues.
#[derive(Default)]
pub struct Queue {
    pub average: Average,
    pub entities: Vec<Entity>,
    /// Indices, the longest queued first.
    order: Vec<usize>,
}

impl Queue {
    /// From (vruntime, weight, request).
    pub fn of(tasks: &[(u64, u64, u64)]) -> Self {
        let mut queue = Self::default();
        for &(vruntime, weight, request_ns) in tasks {
            let mut new = entity(load(weight), request_ns);
            new.vruntime = vruntime;
            c_entity_renew(&mut new);
            c_average_add(&mut queue.average, vruntime, new.load);
            queue.order.push(queue.entities.len());
            queue.entities.push(new);
        }
        queue
    }

    pub fn join(&mut self, mut new: Entity) -> Entity {
        c_entity_attach(&mut new, &mut self.average);
        self.order.push(self.entities.len());
        self.entities.push(new);
        new
    }

    /// Removes an entity, and puts the last one in its place.
    pub fn leave(&mut self, index: usize, limit_ns: u64) -> Entity {
        let mut old = self.entities.swap_remove(index);
        self.order = (0..self.entities.len()).collect();
        c_entity_detach(&mut old, self.average.vtime, limit_ns);
        let moment = old.load.wrapping_mul(old.vruntime);
        c_average_remove(&mut self.average, moment, old.load);
        old
    }

    pub fn eligible(&self) -> Vec<bool> {
        let test = |entity: &Entity| c_is_eligible(&self.average, entity.vruntime);
        self.entities.iter().map(test).collect()
    }

    pub fn pick(&self) -> usize {
        let eligible = self.eligible();
        let due = |&i: &usize| self.entities[i].deadline.wrapping_sub(self.average.vtime) as i64;
        let candidates = self.order.iter().copied().filter(|&i| eligible[i]);
        candidates.min_by_key(due).expect("nothing is eligible")
    }

    /// Runs the pick to its deadline, or for its hold if that is longer. Returns it and the time.
    pub fn run_next(&mut self, hold_ns: impl Fn(usize) -> u64) -> (usize, u64) {
        let index = self.pick();
        let running = &mut self.entities[index];
        let left = running.deadline.wrapping_sub(running.vruntime);
        let ns = c_to_real(left, running.load).max(hold_ns(index));
        assert!(c_entity_charge(running, &mut self.average, ns));
        c_entity_renew(running);
        self.order.retain(|&i| i != index);
        self.order.push(index);
        (index, ns)
    }
}
