//! Inference on paired differences, one per block. Nothing here knows about schedulers.
//!
//! Because the order within a block is drawn at random, the differences are symmetric about zero
//! and uncorrelated when the arms are alike, however the host drifts. Drift costs precision only.
//! What the order does not cancel is an arm's effect on the period after its own: see `carry_over`.

mod carry_over;
mod covariate;
mod pairs;
mod sample;
mod verdict;

pub use carry_over::{CarryOver, Step};
pub use covariate::Adjustment;
pub use pairs::{Effect, Pairs, Scale};
pub use sample::{Horizon, Interval, Sample, fewest_blocks, holm, is_lopsided, least_success_rate};
pub use verdict::{Better, Verdict, blocks_for_power, size_to_decide};
