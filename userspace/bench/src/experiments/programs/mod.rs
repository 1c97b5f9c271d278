//! Other people's programs.

mod client;
mod command;
pub mod make;
pub mod nginx;
pub mod postgres;
pub mod redis;
pub mod stress;

use std::cell::OnceCell;
use std::time::Duration;

use anyhow::Result;

pub use command::find_program;

use super::Setup;
use crate::secs;

/// How long a server is measured at each load.
fn window(setup: &Setup) -> Duration {
    setup.time(secs(5))
}

/// What is in `cell`, which is made on first use.
fn kept<T>(cell: &OnceCell<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(made) => Ok(made),
        None => make().map(|made| cell.get_or_init(|| made)),
    }
}

/// Half of the first rate at which `server` was saturated in this run. Latencies compare only at
/// equal loads, so a faster scheduler is offered no more.
fn half_load(setup: &Setup, server: &'static str, saturated: f64) -> f64 {
    *setup
        .first_rates
        .borrow_mut()
        .entry(server)
        .or_insert(saturated)
        / 2.0
}

#[cfg(test)]
mod tests {
    use super::{Setup, half_load};

    #[test]
    fn each_server_keeps_its_first_half_load() {
        let setup = Setup::new().unwrap();
        let loads = [("a", 100.0), ("b", 30.0), ("a", 500.0)];
        let offered = loads.map(|(server, rate)| half_load(&setup, server, rate));
        assert_eq!(offered, [50.0, 15.0, 50.0]);
    }
}
