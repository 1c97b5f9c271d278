//! The accounts behind `cpu.weight`, which every policy shares.

use proptest::prelude::*;

use crate::c::{MS, c_to_virtual, load};

const TICK: u64 = 4 * MS;
const QUANTUM: u64 = 8 * MS;
const NORMAL: u64 = load(1024);

#[repr(C)]
#[derive(Default)]
struct Floor([u64; 3]);

#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Account {
    vtime: u64,
    excess: u64,
    lag: u64,
    times: [u64; 4],
    nr_tasks: u32,
    spoiled: bool,
    steady: bool,
}

#[repr(C)]
struct Outlook {
    now: u64,
    tick_ns: u64,
    load: u64,
    runnable: u64,
    waiting: u64,
    pace: u64,
    contended: bool,
    crowded: bool,
}

#[link(name = "policy_host", kind = "static")]
unsafe extern "C" {
    safe static c_floor_note: extern "C" fn(&mut Floor, u64, u64, u64);
    safe static c_floor_value: extern "C" fn(&Floor) -> u64;
    safe static c_account_vtime: extern "C" fn(&Account, u64) -> u64;
    safe static c_account_level: extern "C" fn(&mut Account, &Outlook);
    safe static c_account_sample: extern "C" fn(&mut Account, i32, bool, u64, u64);
    safe static c_is_steady: extern "C" fn(&Account, u64, u64) -> bool;
    safe static c_room_to_run: extern "C" fn(i64, u64, u64) -> u64;
    safe static c_modest_rate: extern "C" fn(u64, u64, u32) -> u64;
    safe static c_modest_after: extern "C" fn(u64, u64, u64, u64) -> u64;
}

const START: u64 = 100_000 * MS;

/// Among siblings that wait at `floor`.
fn among(floor: u64, now: u64) -> Outlook {
    Outlook {
        now,
        tick_ns: TICK,
        load: NORMAL,
        runnable: floor,
        waiting: floor,
        pace: QUANTUM,
        contended: true,
        crowded: true,
    }
}

/// One that has had a task for two ticks, at `vtime`.
fn steady(vtime: u64) -> Account {
    let mut account = Account::default();
    for (now, change) in [(START - TICK, 1), (START, 0)] {
        c_account_level(&mut account, &among(vtime, now));
        assert!(!c_is_steady(&account, now, TICK));
        c_account_sample(&mut account, change, false, now, TICK);
    }
    assert!(c_is_steady(&account, START, TICK));
    account
}

#[test]
fn a_floor_forgets_after_two_windows() {
    let mut floor = Floor::default();
    let seen = [(0, 50), (1, 30), (2, 70), (3, 60), (4, 90), (20, 95)].map(|(tick, vtime)| {
        c_floor_note(&mut floor, vtime, START + tick * TICK, TICK);
        c_floor_value(&floor)
    });
    assert_eq!(seen, [50, 30, 30, 30, 60, 95]);
}

#[test]
fn a_sleeper_keeps_its_debt_and_earns_nothing() {
    for (floor, expected) in [(900 * MS, 900 * MS), (90 * MS, 100 * MS)] {
        let mut account = steady(100 * MS);
        c_account_sample(&mut account, -1, false, START, TICK);
        c_account_level(&mut account, &among(floor, START + 10 * TICK));
        assert_eq!(account.vtime, expected);
        assert!(!c_is_steady(&account, START + 10 * TICK, TICK));
    }
}

#[test]
fn only_waiting_earns_more_than_two_quanta() {
    for (waits, lag) in [(false, 2 * QUANTUM), (true, 500 * MS)] {
        let mut account = steady(0);
        c_account_sample(&mut account, 0, waits, START, TICK);
        c_account_level(&mut account, &among(500 * MS, START + TICK));
        assert_eq!(500 * MS - account.vtime, lag);
    }
}

#[test]
fn leads_are_forgiven_while_nobody_waits_and_the_cpu_is_not_shared() {
    for (crowded, lead) in [(false, QUANTUM), (true, 500 * MS)] {
        let mut account = steady(500 * MS);
        let view = Outlook {
            contended: false,
            crowded,
            ..among(0, START + TICK)
        };
        c_account_level(&mut account, &view);
        assert_eq!(account.vtime, lead);
    }
}

#[test]
fn the_quantum_is_the_heavier_cgroups() {
    let tenth = NORMAL / 10;
    assert_eq!(c_room_to_run(0, NORMAL, NORMAL), QUANTUM + 1);
    assert_eq!(c_room_to_run(0, tenth, NORMAL) / 1000, 799);
    assert_eq!(c_room_to_run(0, NORMAL, tenth), QUANTUM + 1);
    assert_eq!(c_room_to_run(QUANTUM as i64 + 1, NORMAL, tenth), 0);
}

#[test]
fn modest_is_half_of_what_the_weights_come_to() {
    // A quarter of the weight on 4 CPUs comes to one.
    let rate = c_modest_rate(NORMAL, 4 * NORMAL, 4);
    assert_eq!(c_modest_after(0, START, 20 * MS, rate), START - 10 * MS);
    assert_eq!(c_modest_after(START, START, 20 * MS, rate), START + 40 * MS);
    assert_eq!(
        c_modest_after(START, START, 60_000 * MS, rate),
        START + 1000 * MS
    );
}

proptest! {
    /// Two cgroups run away from a sibling that is pinned elsewhere, and whichever is behind gets
    /// the next tick. Their leads stay bounded, and their weights still divide the CPU.
    #[test]
    fn melting_keeps_siblings_in_order(weights in [256..4096u64, 256..4096u64], floor: u64) {
        let (mut accounts, mut ticks) = ([steady(floor); 2], [0, 0]);
        for now in (1..=2000).map(|tick| START + tick * TICK) {
            let lead = |i: usize| c_account_vtime(&accounts[i], now).wrapping_sub(floor);
            prop_assert!(lead(0).max(lead(1)) < 1000 * MS);
            let next = usize::from(lead(1) < lead(0));
            for (account, weight) in accounts.iter_mut().zip(weights) {
                c_account_level(account, &Outlook { load: load(weight), ..among(floor, now) });
            }
            let vtime = &mut accounts[next].vtime;
            *vtime = vtime.wrapping_add(c_to_virtual(TICK, load(weights[next])));
            ticks[next] += 1;
        }
        let due = 2000 * weights[0] / (weights[0] + weights[1]);
        prop_assert!(due.abs_diff(ticks[0]) <= 40, "{ticks:?} for {due}");
    }
}
