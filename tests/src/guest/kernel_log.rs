//! The kernel's log, a scenario's worth at a time.

use std::fs::{File, OpenOptions};
use std::io::{ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;

use anyhow::{Context, Result};

const WARNING: u32 = 4;
const INFO: u32 = 6;
/// How the kernel announces a bug or a stall. Nothing excuses a line that has one of these.
const ALARMS: &[&str] = &[
    "WARNING:",
    "BUG:",
    "Oops",
    "detected stall",
    "blocked for more than",
];
/// Warnings that say nothing about a scheduler's health.
const HARMLESS: &[&str] = &[
    // Callbacks and field writes that older kernels need.
    "deprecated",
    // The emulator was kept waiting by its host.
    "hrtimer: interrupt took",
    "clocksource",
    "DL replenish lagged",
    // Leaving an RCU section with interrupts off raised RCU's softirq, just before the CPU idled.
    "local softirq work is pending, handler #200",
];

pub struct KernelLog(File);

pub struct Message {
    level: u32,
    pub text: String,
}

impl Message {
    /// Whether it fails a scenario. An ejection that was declared logs errors and a stack itself,
    /// so then only the kernel's reports of its own bugs count.
    pub fn is_fault(&self, allowed: &[String], ejected: bool) -> bool {
        let mentions = |word: &str| self.text.contains(word);
        let excused =
            HARMLESS.iter().copied().any(mentions) || allowed.iter().any(|text| mentions(text));
        self.level <= WARNING && (ALARMS.iter().copied().any(mentions) || !(excused || ejected))
    }
}

/// `messages` less the reports, from "cut here" to "end trace", that have one of `texts`.
pub fn without_reports<'a>(messages: &'a [Message], texts: &[String]) -> Vec<&'a Message> {
    let parts = messages
        .chunk_by(|this, next| !this.text.contains("end trace") && !next.text.contains("cut here"));
    let is_excused = |part: &[Message]| {
        let has = |text: &str| part.iter().any(|message| message.text.contains(text));
        has("cut here") && has("end trace") && texts.iter().any(|text| has(text))
    };
    parts.filter(|part| !is_excused(part)).flatten().collect()
}

impl KernelLog {
    /// Starts after the messages of the boot.
    pub fn open() -> Result<Self> {
        let mut file = OpenOptions::new()
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open("/dev/kmsg")?;
        file.seek(SeekFrom::End(0))?;
        Ok(Self(file))
    }

    /// The messages since the last call.
    pub fn drain(&mut self) -> Result<Vec<Message>> {
        let (mut messages, mut record) = (Vec::new(), [0; 8192]);
        loop {
            messages.push(match self.0.read(&mut record) {
                Ok(length) => parse(&String::from_utf8_lossy(&record[..length]))
                    .context("a malformed kernel message")?,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(messages),
                Err(error) if error.kind() == ErrorKind::BrokenPipe => Message {
                    level: WARNING,
                    text: "the log overflowed".into(),
                },
                Err(error) => return Err(error).context("reading the kernel's log"),
            });
        }
    }
}

/// A record is `PRIORITY,SEQUENCE,MICROSECONDS,FLAGS;TEXT`, and then lines of device data.
fn parse(record: &str) -> Option<Message> {
    let (header, text) = record.lines().next()?.split_once(';')?;
    let mut fields = header.split(',');
    let level = fields.next()?.parse::<u32>().ok()? & 7;
    let seconds = fields.nth(1)?.parse::<f64>().ok()? / 1e6;
    // The rest of a line that another message cut in two gets the default level, a warning's.
    let is_fragment = fields.next()? == "c";
    Some(Message {
        level: if is_fragment { INFO } else { level },
        text: format!("[{seconds:.6}] {text}"),
    })
}

#[test]
fn only_the_named_report_is_excused() {
    let lines = "before,cut here,known,end trace,between,cut here,other,end trace,known";
    let messages = Vec::from_iter(lines.split(',').map(|text| Message {
        level: WARNING,
        text: text.into(),
    }));
    let left = without_reports(&messages, &["known".into()]);
    let left = Vec::from_iter(left.iter().map(|message| message.text.as_str()));
    assert_eq!(
        left.join(","),
        "before,between,cut here,other,end trace,known"
    );
}

#[test]
fn no_excuse_covers_a_bug() {
    let is_fault = |text: &str, ejected| {
        let message = parse(&format!("3,812,52513798,-;{text}\n")).unwrap();
        message.is_fault(&["sched_ext".into()], ejected)
    };
    for ejected in [false, true] {
        assert!(!is_fault("sched_ext: a peer's remark", ejected));
        assert!(is_fault(
            "BUG: scheduling while atomic: sched_ext_helpe",
            ejected
        ));
        assert!(is_fault(
            "WARNING: CPU: 0 at kernel/time/clocksource.c:1",
            ejected
        ));
        assert!(is_fault(
            "rcu: INFO: rcu_preempt detected stalls on CPUs",
            ejected
        ));
    }
    assert!(is_fault("Call Trace:", false) && !is_fault("Call Trace:", true));
}

#[test]
fn a_line_is_judged_by_its_start() {
    let is_fault = |record| parse(record).unwrap().is_fault(&[], false);
    assert!(is_fault("4,812,52513798,-;done.\n"));
    assert!(!is_fault("4,812,52513798,c;done.\n"));
}
