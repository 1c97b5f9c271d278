//! Putting an arm in place, and taking it away again.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow};

use super::classics::{Change, Lease, Tuning};
use super::launch::Program;
use super::loader::Loader;
use super::outgoing::Outgoing;
use super::stop::Stop;
use crate::host::SchedExt;
use crate::plan::{self, Arm, Plan};
use crate::results::{Cause, Method};

pub struct Switcher {
    programs: Vec<Option<Program>>,
    dir: PathBuf,
    load_timeout: Duration,
    /// For each arm, the change that turns the baseline into it, if leases can do the switching.
    changes: Option<BTreeMap<usize, Change>>,
    lease: Option<Lease>,
    loader: Option<Loader>,
    outgoing: Option<Outgoing>,
    /// The arm whose command line `loader` runs.
    loaded: usize,
    /// Fails for good once a scheduler could not be detached.
    clearance: Result<()>,
}

pub fn not_applied(why: anyhow::Error) -> Stop {
    Stop::Failed(
        Cause::DidNotLoad,
        format!("its settings were not applied: {why:#}"),
    )
}

impl Switcher {
    pub fn new(plan: &Plan, programs: Vec<Option<Program>>, dir: &Path) -> Self {
        Self {
            programs,
            dir: dir.into(),
            load_timeout: Duration::from_millis(plan.load_timeout_ms),
            changes: None,
            lease: None,
            loader: None,
            outgoing: None,
            loaded: 0,
            clearance: Ok(()),
        }
    }

    pub fn program(&self, arm: usize) -> Option<&Program> {
        self.programs[arm].as_ref()
    }

    pub fn loader(&self) -> Option<&Loader> {
        self.loader.as_ref()
    }

    /// Switches by lease from now on, if the arms' settings show that all of them can be.
    pub fn try_leases(&mut self, arms: &[usize], tunings: &[Option<Tuning>]) -> bool {
        if self.changes.is_some() {
            return true;
        }
        let change = |arm: usize| {
            let (base, program) = (self.program(0)?, self.program(arm)?);
            let (from, to) = (tunings[0].as_ref()?, tunings[arm].as_ref()?);
            // Behind a wrapper there is no telling what else the command lines do.
            let direct = base.check.is_some() && program.path == base.path;
            let alike = direct && from.other_flags(&base.args) == to.other_flags(&program.args);
            Some((arm, from.change_to(to).filter(|_| alike)?))
        };
        self.changes = arms.iter().map(|&arm| change(arm)).collect();
        self.changes.is_some()
    }

    /// Leaves two arms: the baseline and `winner`, which is `arm` with `change`.
    pub fn narrow(&mut self, arm: usize, change: Change, winner: &Arm) {
        let mut program = self.programs[arm].clone();
        if arm == 0 {
            self.changes = Some([(0, Change::default()), (1, change)].into());
        } else {
            self.unload();
            if let (Some(program), Some([_, args @ ..])) = (&mut program, winner.command()) {
                program.args = args.into();
            }
        }
        self.programs.truncate(1);
        self.programs.push(program);
    }

    /// Returns the state of sched_ext that must last until `leave`. With a `change`, the arm's
    /// scheduler gets that on lease, and stays attached for the next period that brings one.
    pub fn enter(
        &mut self,
        arm: usize,
        change: Option<&Change>,
    ) -> Result<(SchedExt, Method), Stop> {
        let shared = self.changes.is_some() && change.is_none();
        let loaded = if shared { 0 } else { arm };
        let name = match shared {
            true => "shared".into(),
            false => plan::letter(arm).to_string(),
        };
        let log = self.dir.join(format!("arm-{name}.log"));
        let successor = self.take_over(loaded, &log);
        if std::mem::replace(&mut self.loaded, loaded) != loaded || !(shared || change.is_some()) {
            self.unload();
        }
        if self.clearance.is_err() {
            return Err(anyhow!("the previous arm could not be detached").into());
        }
        let Some(program) = &self.programs[loaded] else {
            let now = SchedExt::read();
            return if now.is_disabled() {
                Ok((now, Method::None))
            } else {
                Err(Stop::intruder(&now))
            };
        };
        let loader = match &mut self.loader {
            // It had the baseline's settings by then, so the arm whose turn it is gets no blame.
            Some(loader) if loader.has_exited() => {
                return Err(
                    anyhow!("the scheduler that the arms share ended between two periods").into(),
                );
            }
            Some(loader) => loader,
            empty => {
                let loader = match successor {
                    Some(successor) => empty.insert(successor),
                    None => {
                        let loader = empty.insert(Loader::start(program.command(), &log)?);
                        loader.await_attachment(self.load_timeout)?;
                        loader
                    }
                };
                if let Some(tuning) = &program.tuning {
                    tuning.restore().map_err(not_applied)?;
                }
                loader
            }
        };
        let Some(change) = change.or_else(|| self.changes.as_ref()?.get(&arm)) else {
            return Ok((loader.state.clone(), Method::Reload));
        };
        self.lease = Some(Lease::take(change).map_err(not_applied)?);
        Ok((loader.state.clone(), Method::Lease))
    }

    /// Ends a period that went well. Returns what `unload` does, if it came to that.
    pub fn leave(&mut self) -> Option<String> {
        match self.lease.take().map(Lease::release) {
            Some(Ok(())) => None,
            None if self.program(self.loaded).is_some_and(|p| p.check.is_some()) => {
                self.outgoing = self.loader.take().map(Outgoing::keep);
                None
            }
            _ => self.unload(),
        }
    }

    /// Has `arm` replace the outgoing scheduler, if there is one and it can. Otherwise that one is
    /// stopped, so that an arm is blamed only for a start that fails with nothing in its way.
    fn take_over(&mut self, arm: usize, log: &Path) -> Option<Loader> {
        let outgoing = self.reclaim()?;
        let program = self.program(arm).filter(|program| program.check.is_some());
        let result = match program {
            Some(program) => outgoing.hand_over(program.command(), log, self.load_timeout),
            None => Err(outgoing.stop().1),
        };
        result.map_err(|detached| self.note(detached)).ok()
    }

    fn reclaim(&mut self) -> Option<Loader> {
        let reclaimed = self.outgoing.take()?.reclaim();
        reclaimed.map_err(|error| self.note(Err(error))).ok()?
    }

    fn note(&mut self, detached: Result<()>) {
        if detached.is_err() {
            self.clearance = detached;
        }
    }

    /// Returns to the kernel's scheduler. If a process had to end for that, says how it did.
    pub fn unload(&mut self) -> Option<String> {
        self.lease = None;
        let (epitaph, detached) = self.loader.take().or_else(|| self.reclaim())?.stop();
        self.note(detached);
        Some(epitaph)
    }

    /// Whether everything that was attached has been seen to go.
    pub fn into_clearance(self) -> Result<()> {
        self.clearance
    }
}
