//! What the project ships besides programs, as far as the host can test it.

mod monitoring;
mod scripts;

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
