//! The scheduler under which experiments run, and the proof that it stayed attached.

use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use scx_bench::experiments::find_program;
pub use scx_bench::suite::KERNEL;
use scx_bench::{secs, wait_until};
use scx_classics_host::SchedExt;

use super::tuned::{self, Setting, TUNED, Tuning};

/// Long enough for the verifier under emulation.
const PATIENCE: std::time::Duration = secs(1200);

/// What the kernel says is attached. Its count of attachments shows even a brief fallback.
#[derive(Clone, PartialEq)]
pub struct Attachment {
    pub ops: Option<String>,
    count: u64,
}

impl Attachment {
    pub fn now() -> Self {
        let now = SchedExt::read();
        Self {
            ops: now.attached().map(|attached| attached.ops),
            count: now.enable_seq,
        }
    }
}

/// What a `--scheduler` stands for.
pub enum Choice {
    /// Whichever is running, which may be the kernel's.
    Present,
    Tuned(Vec<Setting>),
    Program(PathBuf, Vec<String>),
}

pub fn parse(line: &str) -> Result<Choice> {
    let words = shlex::split(line).with_context(|| format!("a quote is not closed in {line:?}"))?;
    let (name, args) = words
        .split_first()
        .context("a scheduler's command line is empty")?;
    match name.as_str() {
        KERNEL if args.is_empty() => Ok(Choice::Present),
        TUNED => {
            let settings = tuned::parse(args)?;
            settings
                .iter()
                .try_for_each(|setting| setting.inverse().map(drop))?;
            Ok(Choice::Tuned(settings))
        }
        _ => {
            let program = find_program(name).with_context(|| {
                format!("there is no program {name:?}; install it, or give its path")
            })?;
            Ok(Choice::Program(program, args.into()))
        }
    }
}

/// Dropping this unloads the scheduler, if we loaded it.
pub struct Scheduler {
    loader: Option<(Child, File)>,
    attachment: Attachment,
    tuning: Option<Tuning>,
}

impl Scheduler {
    /// Returns once it is in force.
    pub fn start(choice: &Choice) -> Result<Self> {
        let mut scheduler = Self {
            loader: None,
            attachment: Attachment::now(),
            tuning: None,
        };
        let (program, args) = match choice {
            Choice::Present => return Ok(scheduler),
            Choice::Tuned(settings) => {
                scheduler.tuning = Some(Tuning::apply(settings)?);
                return Ok(scheduler);
            }
            Choice::Program(program, args) => (program, args),
        };
        let mut command = Command::new(program);
        let log = tempfile::tempfile()?;
        command
            .args(args)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log.try_clone()?)
            .process_group(0);
        // SAFETY: prctl is safe between fork and exec. The scheduler ends with us, however we do.
        unsafe {
            command.pre_exec(|| {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGINT as usize);
                Ok(())
            })
        };
        scheduler.loader = Some((
            command
                .spawn()
                .with_context(|| format!("running {command:?}"))?,
            log,
        ));
        wait_until("the scheduler to attach", PATIENCE, || {
            scheduler.check_loader()?;
            let now = Attachment::now();
            Ok(now.ops.is_some() && now.count != scheduler.attachment.count)
        })?;
        scheduler.attachment = Attachment::now();
        Ok(scheduler)
    }

    fn check_loader(&mut self) -> Result<()> {
        if let Some((child, log)) = &mut self.loader
            && let Some(status) = child.try_wait()?
        {
            let mut said = Vec::new();
            log.rewind().and_then(|()| log.read_to_end(&mut said))?;
            let said = String::from_utf8_lossy(&said);
            bail!(
                "it ended with {status}: {}",
                said.trim().lines().last().unwrap_or_default()
            );
        }
        Ok(())
    }

    /// Fails unless this scheduler has been in force ever since it started.
    pub fn check(&mut self) -> Result<()> {
        self.check_loader()?;
        ensure!(
            Attachment::now() == self.attachment,
            "the scheduler changed or was ejected; see dmesg"
        );
        Ok(())
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        let Some((child, _)) = &mut self.loader else {
            return;
        };
        for signal in [libc::SIGINT, libc::SIGKILL] {
            if matches!(child.try_wait(), Ok(None)) {
                // SAFETY: no pointers. The child is not reaped, so the id is still its own.
                unsafe { libc::killpg(child.id() as i32, signal) };
                let _ = wait_until("its exit", secs(60), || Ok(child.try_wait()?.is_some()));
            }
        }
        let _ = wait_until("the kernel's scheduler", secs(60), || {
            Ok(SchedExt::read().state != "disabling")
        });
    }
}
