//! `scx_muqss iso -- CMD`: asks for the ISO class, and becomes the command.
//!
//! A stock kernel has no SCHED_ISO. The request is a slice of a telling length instead, which
//! needs no privilege and is inherited. BPF decides whether to honour it.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process;

use anyhow::{Context, Result};
use scx_classics_loader::Subcommand;
use scx_classics_loader::clap::{Arg, ArgMatches, Command, value_parser};
use scx_classics_loader::host::Attached;

/// `ISO_MARK_NS` in bpf/classes.h. Other programs may set it too, so it must never change.
const MARK_NS: u64 = 100_004;

const SCHED_EXT: u32 = 7;

/// Exit statuses, as those of env(1) and nice(1).
const CANNOT_MARK: i32 = 125;
const CANNOT_RUN: i32 = 126;
const NOT_FOUND: i32 = 127;

pub const SUBCOMMAND: Subcommand = Subcommand { define, run };

fn define() -> Command {
    Command::new("iso")
        .about("Run a command, and all that it starts, in the ISO class")
        .after_help(
            "For users other than root this has an effect only if the scheduler has \
             --unprivileged-iso on, or a rule with iso=allow that matches them.",
        )
        .arg(
            Arg::new("command")
                .value_name("COMMAND")
                .help("The program and its arguments")
                .required(true)
                .num_args(1..)
                .trailing_var_arg(true)
                .value_parser(value_parser!(OsString)),
        )
}

fn run(matches: &ArgMatches) -> Result<()> {
    let mut words = matches
        .get_many::<OsString>("command")
        .into_iter()
        .flatten();
    let program = words.next().context("name a command")?;
    if let Err(error) = mark_self() {
        say(&format!(
            "cannot ask for the ISO class: {error}; check that sched_setattr is allowed here"
        ));
        process::exit(CANNOT_MARK);
    }
    if !Attached::now().is_some_and(|attached| attached.is("scx_muqss")) {
        say("the scheduler is not running; the command is not in the ISO class until it is");
    }
    let error = process::Command::new(program).args(words).exec();
    say(&format!("cannot run {program:?}: {error}"));
    process::exit(if error.kind() == io::ErrorKind::NotFound {
        NOT_FOUND
    } else {
        CANNOT_RUN
    })
}

fn say(message: &str) {
    // A closed standard error is no reason not to run the command.
    let _ = writeln!(io::stderr(), "scx_muqss: {message}");
}

/// Keeps the nice level, and SCHED_EXT, without which a scheduler in partial mode would lose us.
fn mark_self() -> io::Result<()> {
    let check = |result| {
        if result == 0 {
            Ok(())
        } else {
            Err(io::Error::last_os_error())
        }
    };
    let size = size_of::<libc::sched_attr>();
    // SAFETY: `sched_attr` is plain data, and the kernel writes at most `size` bytes of it.
    let mut attributes = unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        check(libc::syscall(
            libc::SYS_sched_getattr,
            0,
            &raw mut attributes,
            size,
            0,
        ))?;
        attributes
    };
    if attributes.sched_policy != SCHED_EXT {
        attributes.sched_policy = libc::SCHED_OTHER as u32;
    }
    attributes.sched_flags &= libc::SCHED_FLAG_RESET_ON_FORK as u64;
    attributes.sched_priority = 0;
    attributes.sched_runtime = MARK_NS;
    // SAFETY: the kernel reads as many bytes as it has just stored in `attributes.size`.
    check(unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) })
}
