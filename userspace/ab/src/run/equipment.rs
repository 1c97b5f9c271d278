//! What an experiment needs, gathered and tried out before anything on the host is changed.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::guards::Guards;
use super::{classics, loader};
use crate::host::SchedExt;
use crate::metrics::neutral::Sensors;
use crate::plan::{Arm, Plan};

/// An arm's command line, ready to run.
pub struct Program {
    pub path: PathBuf,
    pub args: Vec<String>,
    /// What its `check` found, if it is a scheduler that has one.
    pub check: Option<Vec<String>>,
}

impl Program {
    fn prepare(arm: &Arm, timeout: Duration) -> Result<Option<Self>> {
        let Some([name, args @ ..]) = arm.command() else {
            return Ok(None);
        };
        ensure!(
            SchedExt::is_supported(),
            "this kernel has no sched_ext; boot Linux 6.12 or later with CONFIG_SCHED_CLASS_EXT"
        );
        let path = loader::find_program(name)?;
        let check = classics::is_program_of_one(&path)
            .then(|| classics::check(Command::new(&path), args, timeout));
        let check = check
            .transpose()
            .with_context(|| format!("`{arm}` would not load"))?;
        Ok(Some(Self {
            path,
            args: args.into(),
            check,
        }))
    }
}

pub struct Equipment {
    /// By arm; none for the kernel's scheduler, and for an arm that will not run.
    pub programs: Vec<Option<Program>>,
    pub sensors: Sensors,
    pub guards: Guards,
}

impl Equipment {
    pub fn gather(plan: &Plan, surviving_arms: &[usize]) -> Result<Self> {
        for metric in plan.metrics().iter().filter(|m| !m.source.is_bench()) {
            let trial = metric.read(Duration::from_millis(plan.period_ms)).wait();
            trial.with_context(|| format!("cannot read the metric `{}`", metric.name))?;
        }
        let mut programs: Vec<_> = plan.arms.iter().map(|_| None).collect();
        for &arm in surviving_arms {
            programs[arm] =
                Program::prepare(&plan.arms[arm], Duration::from_millis(plan.load_timeout_ms))?;
        }
        let sensors = Sensors::open(plan.wait_percentiles)?;
        Ok(Self {
            programs,
            guards: Guards::new(plan, &sensors)?,
            sensors,
        })
    }
}
