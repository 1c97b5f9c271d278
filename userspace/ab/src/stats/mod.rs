//! Inference on paired differences, one per block. Nothing here knows about schedulers.
//!
//! Because the order within a block is drawn at random, the differences are symmetric about zero
//! and uncorrelated when the arms are alike, however the host drifts. Drift costs precision only.

mod pairs;
mod sample;
mod verdict;

pub use pairs::{Effect, Pairs};
pub use sample::{Horizon, Interval, Sample, blocks_for_power, holm};
pub use verdict::{Better, Verdict, blocks_to_decide};
