//! What an experiment needs, gathered and tried out before anything on the host is changed.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::guards::Guards;
use super::launch::Program;
use super::{assignments, classics, loader};
use crate::host::SchedExt;
use crate::metrics::neutral::Sensors;
use crate::plan::{Arm, Plan};

fn prepare(arm: &Arm, timeout: Duration) -> Result<Option<Program>> {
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
    Ok(Some(Program {
        path,
        args: args.into(),
        check,
        launch: None,
        tuning: None,
    }))
}

pub struct Equipment {
    /// By arm; none for the kernel's scheduler, and for an arm that will not run.
    pub programs: Vec<Option<Program>>,
    pub sensors: Sensors,
    pub guards: Guards,
}

impl Equipment {
    /// `current` is the scheduler that runs now, unless that is the kernel's.
    pub fn gather(plan: &Plan, surviving_arms: &[usize], current: Option<Program>) -> Result<Self> {
        for metric in plan.metrics().iter().filter(|m| !m.source.is_bench()) {
            let trial = metric.read(Duration::from_millis(plan.period_ms)).wait();
            trial.with_context(|| format!("cannot read the metric `{}`", metric.name))?;
        }
        let mut programs: Vec<_> = plan.arms.iter().map(|_| None).collect();
        for &arm in surviving_arms {
            let timeout = Duration::from_millis(plan.load_timeout_ms);
            programs[arm] = match &plan.arms[arm] {
                arm if arm.is_current() => current.clone(),
                arm => prepare(arm, timeout)?,
            };
            assignments::check(plan.arms[arm].assignments())?;
        }
        let sensors = Sensors::open(plan.wait_percentiles)?;
        Ok(Self {
            programs,
            guards: Guards::new(plan, &sensors)?,
            sensors,
        })
    }
}
