//! Turning the edges of a period into one number for each metric.

pub mod edge;
mod ipc;
pub mod neutral;
pub mod openmetrics;
pub mod readings;
pub mod source;
