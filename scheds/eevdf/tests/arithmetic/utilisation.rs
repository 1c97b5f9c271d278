//! `include/math/utilisation.h`

use proptest::prelude::*;

use crate::c::MS;

#[repr(C)]
#[derive(Default)]
struct Utilisation {
    value: u16,
    unbroken_us: u16,
}

// SAFETY: src/bpf/host.c defines them with these types.
unsafe extern "C" {
    safe static c_faded: extern "C" fn(u64, u64) -> u64;
    safe static c_utilisation_update: extern "C" fn(&mut Utilisation, u64, u64, u64);
    safe static c_capacity_used: extern "C" fn(&Utilisation) -> u32;
}

proptest! {
    #[test]
    fn the_half_life_is_32_ms(ns in 0..2000 * MS) {
        let exact = 32768.0 * 0.5f64.powf(ns as f64 / 32e6);
        prop_assert!((c_faded(32768, ns) as f64 - exact).abs() <= 0.035 * exact + 2.0);
    }

    #[test]
    fn work_with_pauses_counts_by_its_speed(duty_pct in 1..85u64, speed in 200..=1024u64) {
        let mut utilisation = Utilisation::default();
        for _ in 0..300 {
            c_utilisation_update(&mut utilisation, 2 * MS, 2 * MS * duty_pct / 100, speed);
        }
        let used = u64::from(c_capacity_used(&utilisation));
        prop_assert!(used.abs_diff(duty_pct * speed / 100) <= 8);
    }

    #[test]
    fn a_saturated_cpu_asks_for_full_speed_however_slow_it_is(speed in 1..=1024u64, tick in 1..=10u64) {
        let mut utilisation = Utilisation::default();
        for _ in 0..70 / tick {
            c_utilisation_update(&mut utilisation, tick * MS, tick * MS, speed);
        }
        // schedutil adds a quarter.
        prop_assert!(c_capacity_used(&utilisation) * 5 / 4 >= 1024);
    }
}
