//! Waiting, with an eye on the host all the while.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::guards::Guards;
use super::loader::Loader;
use super::stop::Stop;
use crate::host::SchedExt;
use crate::job::Job;
use crate::metrics::neutral::Sensors;
use crate::results::Cause;
use crate::sys;

/// How long trouble can go unnoticed. It cannot go unrecorded, thanks to `enable_seq`.
const TICK: Duration = Duration::from_millis(200);

/// Events that upset every scheduler alike.
pub struct Upsets {
    hotplug_seq: u64,
    suspended: Duration,
}

impl Upsets {
    pub fn from_now() -> Self {
        Self {
            hotplug_seq: SchedExt::read().hotplug_seq,
            suspended: sys::time_suspended(),
        }
    }

    fn check(&self, now: &SchedExt) -> Result<(), Stop> {
        if sys::time_suspended() > self.suspended + Duration::from_secs(1) {
            Err(Stop::Void("the host was suspended".into()))
        } else if now.hotplug_seq != self.hotplug_seq {
            Err(Stop::Void("a CPU went on or off line".into()))
        } else {
            Ok(())
        }
    }
}

/// One arm's turn, from the moment it is in place.
pub struct Watch<'a> {
    pub arm: usize,
    /// The state of sched_ext with this arm in place.
    pub expected: SchedExt,
    pub loader: Option<&'a Loader>,
    pub upsets: &'a Upsets,
    pub guards: &'a mut Guards,
    pub sensors: &'a Sensors,
}

impl Watch<'_> {
    fn verify(&mut self, ending: bool) -> Result<(), Stop> {
        Stop::if_signalled()?;
        // In this order, a loader that a hotplug has ended is never taken for an ejection.
        let exited = self.loader.is_some_and(Loader::has_exited);
        let now = SchedExt::read();
        self.upsets.check(&now)?;
        if exited || now != self.expected {
            return Err(match self.loader {
                Some(_) if now == self.expected => {
                    Stop::Failed(Cause::Ejected, "its process ended".into())
                }
                Some(_) => Stop::Failed(Cause::Ejected, "the kernel detached it".into()),
                None => Stop::intruder(&now),
            });
        }
        self.guards
            .poll(self.arm, self.sensors, ending)
            .map_err(Stop::guard)
    }

    pub fn sleep(&mut self, time: Duration) -> Result<(), Stop> {
        let end = Instant::now() + time;
        while let Some(left) = end
            .checked_duration_since(Instant::now())
            .filter(|left| !left.is_zero())
        {
            self.verify(false)?;
            thread::sleep(left.min(TICK));
        }
        Ok(())
    }

    /// The job's own result, if nothing stopped the period first.
    pub fn wait_for<T: Send + 'static>(&mut self, job: Job<T>) -> Result<Result<T>, Stop> {
        loop {
            if let Some(result) = job.poll(TICK) {
                return Ok(result);
            }
            self.verify(false)?;
        }
    }

    /// Hears out the guards, and proves that the arm was in place to the very end.
    pub fn finish(&mut self) -> Result<(), Stop> {
        self.verify(true)?;
        while self.guards.is_busy() {
            thread::sleep(TICK / 10);
            self.verify(true)?;
        }
        Ok(())
    }
}
