//! The C that BPF runs, compiled for the host.

pub const TICK: u64 = 7_874_015;

/// A load average of 1.
pub const ONE: u64 = 2048;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub estcpu: u32,
    pub carry_ns: u32,
    pub second: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shard {
    pub first: u32,
    pub size: u32,
}

#[link(name = "policy_host", kind = "static")]
unsafe extern "C" {
    pub safe static c_load_after_sample: extern "C" fn(u64, u64) -> u64;
    pub safe static c_load_per_cpu: extern "C" fn(u64, u64) -> u64;
    pub safe static c_estcpu_limit: extern "C" fn(u64, u64) -> u64;
    pub safe static c_user_priority: extern "C" fn(u64, i64, u64, u64) -> u64;
    pub safe static c_nice_cost: extern "C" fn(i32) -> u64;
    pub safe static c_bucket_of: extern "C" fn(u64) -> u64;
    pub safe static c_decayed: extern "C" fn(u64, u64, u64) -> u64;
    pub safe static c_sleep_decays: extern "C" fn(u64) -> u64;
    pub safe static c_usage_charge: extern "C" fn(&mut Usage, u64, u64);
    safe static c_find_shard: extern "C" fn(&mut Shard, &Shard, u32, u32, u32);
}

pub fn shard_of(cache: Shard, rank: u32, limit: u32, threads: u32) -> Shard {
    let mut shard = Shard::default();
    c_find_shard(&mut shard, &cache, rank, limit, threads);
    shard
}
