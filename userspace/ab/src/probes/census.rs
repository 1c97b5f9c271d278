//! Switches and migrations of all tasks, living or not.

use anyhow::{Context, Result};

use super::ProbesSkel;
pub use super::skeleton::types::counts as Counts;

/// `/proc` has these counters only for tasks that still exist, and perf's would run in every
/// context switch.
pub struct Census(ProbesSkel<'static>);

impl Census {
    pub fn attach() -> Result<Self> {
        super::load(&["census_"], |_| Ok(())).map(Self)
    }

    /// Visits every task. Only the difference between two results has a meaning.
    pub fn take(&self) -> Result<Counts> {
        super::visit_tasks(&self.0.links.census_living)?;
        let variables = self.0.maps.bss_data.as_ref();
        Ok(variables.context("the census has no totals")?.totals)
    }
}
