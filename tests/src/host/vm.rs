//! One running guest.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use scx_bench::{Policy, secs, task};
use tempfile::TempDir;

use super::files::{Files, hash};
use super::qemu::Qemu;
use super::{lockstep, snapshot};
use crate::machine::{Clock, Turns};
use crate::protocol::{EVENT_MARK, Event, Order};
use crate::{Scenario, Tier};

const BOOT_TIMEOUT: Duration = secs(600);
/// How long a guest that ran out of time gets to show its logs.
const ABORT_TIMEOUT: Duration = secs(30);

/// A kernel as guests get it.
pub struct Image {
    pub path: PathBuf,
    /// Its initramfs, without any scenario's needs.
    pub files: Files,
    pub fingerprint: u64,
    /// Whether it can read a virtio disk, as resuming from a snapshot takes.
    pub has_disk: bool,
}

enum Line {
    Text(String),
    Event(Event),
}

/// The guest's input, which the harness and a host half share.
#[derive(Clone)]
struct Orders(Arc<Mutex<ChildStdin>>);

impl Orders {
    fn send(&self, order: &Order) -> Result<()> {
        let mut input = self
            .0
            .lock()
            .map_err(|_| anyhow!("a thread panicked while writing to the guest"))?;
        writeln!(input, "{}", serde_json::to_string(order)?).context("the guest is gone")
    }
}

/// A host half's connection to one guest. Dropping it tells the guest that the half has returned.
pub struct Link {
    address: SocketAddr,
    orders: Orders,
    signals: Receiver<String>,
}

impl Link {
    /// The address on the host's loopback that leads to the guest's port. The guest must listen
    /// on 0.0.0.0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Sends a message to [`Guest::wait_for_host`](crate::Guest::wait_for_host).
    pub fn signal(&self, message: &str) -> Result<()> {
        self.orders.send(&Order::Signal(message.to_owned()))
    }

    /// Waits for the next message from [`Guest::signal_host`](crate::Guest::signal_host).
    pub fn wait(&self) -> Result<String> {
        self.signals
            .recv()
            .context("the guest's half ended without a signal")
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let _ = self.orders.send(&Order::HostFinished);
    }
}

/// How a scenario ended in one guest.
pub struct Ending {
    pub output: String,
    pub failure: Option<String>,
    pub reusable: bool,
}

pub struct Vm {
    qemu: Child,
    folder: TempDir,
    orders: Orders,
    lines: Receiver<Line>,
    address: Option<SocketAddr>,
    signals: Option<mpsc::Sender<String>>,
    /// Prints the guest's output as it comes, instead of collecting it.
    live: bool,
}

impl Vm {
    /// Starts the machine of `scenario` with these files in it.
    pub fn start(
        qemu: &Qemu,
        image: &Image,
        scenario: &Scenario,
        mut files: Files,
    ) -> Result<Self> {
        let free_address = |_| TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr();
        let address = scenario.host.as_ref().map(free_address).transpose()?;
        let forward = address
            .zip(scenario.host.as_ref())
            .map(|(address, (port, _))| (address.port(), *port));
        let kernel = match scenario.machine.turns() {
            Some(Turns::Lockstep) => lockstep::kernel(qemu, image)?,
            _ => image.path.clone(),
        };
        let prepare = |initramfs: &Files| {
            let folder = tempfile::Builder::new().prefix("scx-tests-").tempdir()?;
            initramfs.pack(&folder.path().join("initramfs"))?;
            let mut command =
                qemu.command(&scenario.machine, &kernel, "console".as_ref(), forward)?;
            command.args(["-initrd", "initramfs"]);
            anyhow::Ok((command, folder))
        };

        let mut vm = if image.has_disk
            && forward.is_none()
            && matches!(scenario.machine.clock, Clock::Counted { .. })
        {
            let (mut command, folder) = prepare(&image.files)?;
            files.pack(&folder.path().join(snapshot::DISK))?;
            snapshot::equip(&mut command, folder.path())?;
            let key = hash(&(
                &qemu.version,
                image.fingerprint,
                Vec::from_iter(command.get_args()),
            ));
            let state = snapshot::find_or_make(key, "zst", |state| {
                let (mut command, folder) = prepare(&image.files)?;
                snapshot::equip(&mut command, folder.path())?;
                let mut first = Self::spawn(command, folder)?;
                first.await_boot()?;
                snapshot::save(first.folder.path(), state)
            })?;
            snapshot::resume(&mut command, folder.path(), &state)?;
            let vm = Self::spawn(command, folder)?;
            // Restoring the serial port may lose the first byte, but only the line's end matters.
            // If QEMU has already failed, `await_boot` shows why.
            let _ = vm.orders.send(&Order::Resume);
            vm
        } else {
            files.extend(&image.files);
            let (command, folder) = prepare(&files)?;
            Self::spawn(command, folder)?
        };
        if matches!(scenario.machine.clock, Clock::Parallel { .. }) {
            vm.keep_timers_punctual();
        }
        (vm.address, vm.live) = (address, scenario.tier == Tier::Demo);
        Ok(vm)
    }

    /// QEMU's main thread delivers the guest's timer interrupts. If it queues behind the emulated CPUs,
    /// each is milliseconds late. This needs a privilege, and the guest runs without it too.
    fn keep_timers_punctual(&self) {
        let urgent = task().policy(Policy::Fifo(1)).reset_on_fork();
        let _ = urgent.apply_to_pid(self.qemu.id() as i32);
    }

    fn spawn(mut command: Command, folder: TempDir) -> Result<Self> {
        command
            .current_dir(&folder)
            .stderr(File::create(folder.path().join("qemu"))?);
        let mut qemu = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("starting QEMU")?;
        let (input, output) = qemu
            .stdin
            .take()
            .zip(qemu.stdout.take())
            .context("QEMU has no pipes")?;
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
                let line = String::from_utf8_lossy(&line);
                let event = line
                    .split_once(EVENT_MARK)
                    .and_then(|(_, json)| serde_json::from_str(json).ok());
                let _ =
                    sender.send(event.map_or_else(|| Line::Text(line.into_owned()), Line::Event));
            }
        });
        let orders = Orders(Arc::new(Mutex::new(input)));
        Ok(Self {
            qemu,
            folder,
            orders,
            lines,
            address: None,
            signals: None,
            live: false,
        })
    }

    pub fn await_boot(&mut self) -> Result<()> {
        let mut output = String::new();
        match self.next_event(Instant::now() + BOOT_TIMEOUT, &mut output) {
            Ok(Event::Booted) => Ok(()),
            _ => bail!("the guest did not boot\n{output}{}", self.logs()),
        }
    }

    /// The way to this guest for a host half, if its scenario has one.
    pub fn link(&mut self) -> Option<Link> {
        let (sender, signals) = mpsc::channel();
        self.signals = Some(sender);
        Some(Link {
            address: self.address?,
            orders: self.orders.clone(),
            signals,
        })
    }

    /// Follows the guest through its next scenario.
    pub fn await_ending(&mut self, timeout: Duration) -> Ending {
        let (deadline, mut output) = (Instant::now() + timeout, String::new());
        let (failure, reusable) = loop {
            let fault = match self.next_event(deadline, &mut output) {
                Ok(Event::Finished { failure, reusable }) => break (failure, reusable),
                Ok(Event::Signal(message)) => {
                    let _ = self.signals.as_ref().map(|signals| signals.send(message));
                    continue;
                }
                Ok(Event::Booted) | Err(RecvTimeoutError::Disconnected) => {
                    "the guest died".to_owned()
                }
                Err(RecvTimeoutError::Timeout) => {
                    let _ = self.orders.send(&Order::Abort);
                    let _ = self.next_event(Instant::now() + ABORT_TIMEOUT, &mut output);
                    format!("the scenario timed out after {timeout:?} of the host's time")
                }
            };
            break (Some(format!("{fault}\n{}", self.logs())), false);
        };
        self.signals = None;
        Ending {
            output,
            failure,
            reusable,
        }
    }

    fn next_event(
        &self,
        deadline: Instant,
        output: &mut String,
    ) -> Result<Event, RecvTimeoutError> {
        loop {
            let left = deadline
                .checked_duration_since(Instant::now())
                .ok_or(RecvTimeoutError::Timeout)?;
            match self.lines.recv_timeout(left)? {
                Line::Event(event) => return Ok(event),
                Line::Text(text) if self.live => println!("{text}"),
                Line::Text(text) => output.extend([&text, "\n"]),
            }
        }
    }

    fn logs(&self) -> String {
        let read = |name| {
            String::from_utf8_lossy(&fs::read(self.folder.path().join(name)).unwrap_or_default())
                .replace('\r', "")
        };
        format!(
            "--- the kernel's console\n{}--- QEMU\n{}",
            read("console"),
            read("qemu")
        )
    }
}

impl Drop for Vm {
    fn drop(&mut self) {
        let _ = self.qemu.kill();
        let _ = self.qemu.wait();
    }
}
