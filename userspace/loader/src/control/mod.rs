//! The control socket. Its protocol and its client are in `scx_classics_host`.

pub mod service;
#[cfg(test)]
mod tests;

use std::time::Duration;

use scx_classics_host::control::Client;

/// For an answer.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// A command's way to the running instance of `program`.
pub fn client(program: &str) -> Client<'_> {
    Client {
        program: Some(program),
        patience: PATIENCE,
    }
}
