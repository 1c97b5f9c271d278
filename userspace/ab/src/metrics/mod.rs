//! Turning the edges of a period into one number for each metric.

pub mod cgroup;
pub mod edge;
mod http;
mod ipc;
pub mod neutral;
pub mod openmetrics;
pub mod pick;
mod prometheus;
mod quantity;
pub mod readings;
pub mod selector;
pub mod source;
