//! The parts of `scx_ab tune` that need no host: what a scheduler lets be varied, the levels that
//! this comes to, and the search among them. `run::tune` carries a search out.

pub mod declarations;
pub mod search;
pub mod space;
