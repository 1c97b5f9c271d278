//! Collects what `bpf/tally.h` has counted on each CPU.

use std::mem::offset_of;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use scx_classics_host::Attached;

use super::mapped::Mapped;
use super::{OpenProbesSkel, ProbesSkel, types};

/// Entries on one side, for all CPUs together. Each takes 48 bytes.
const ENTRIES: usize = 1 << 19;
const SMALLEST_SHEET: usize = 1 << 11;
const LARGEST_SHEET: usize = 1 << 16;
/// Limits whose spells are remembered; the kernel's scheduler takes one for each CPU that it throttles.
const LIMITS: u32 = 16384;
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// Asking which scheduler runs takes longer than most drains, and others wait meanwhile.
const FOLLOW_EVERY: Duration = Duration::from_secs(1);

/// A command's name as the kernel keeps it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Comm(pub(super) [u64; 2]);

impl Comm {
    /// `None` if no task can have this name.
    pub fn new(name: &str) -> Option<Self> {
        let mut words = [[0; 8]; 2];
        let room = words.as_flattened_mut()[..15].get_mut(..name.len())?;
        room.copy_from_slice(name.as_bytes());
        (!name.is_empty()).then(|| Self(words.map(u64::from_ne_bytes)))
    }

    pub fn name(self) -> String {
        let bytes = self.0.map(u64::to_ne_bytes);
        let name = bytes.as_flattened().split(|&byte| byte == 0).next();
        String::from_utf8_lossy(name.unwrap_or_default()).into()
    }
}

pub struct Entry {
    pub kind: u8,
    pub subject: u8,
    pub bucket: u16,
    pub cpu: u32,
    pub cgroup: u64,
    pub comm: Comm,
    pub count: u64,
    pub ns: u64,
}

pub struct Tally {
    sheets: Mapped<types::sheet>,
    entries: Mapped<types::tally_entry>,
    pause: Duration,
    lost: u64,
    followed_at: Instant,
}

impl Tally {
    /// Sizes the tally, and the table of throttling that its users have in common.
    pub fn prepare(open: &mut OpenProbesSkel, cpus: usize) -> Result<()> {
        let size = (ENTRIES / cpus.next_power_of_two()).clamp(SMALLEST_SHEET, LARGEST_SHEET);
        super::options(open)?.sheet_size = size as u32;
        let maps = &mut open.maps;
        maps.sheets.set_max_entries(2 * cpus as u32)?;
        maps.entries.set_max_entries((2 * cpus * size) as u32)?;
        Ok(maps.limits.set_max_entries(LIMITS)?)
    }

    pub fn new(skeleton: &mut ProbesSkel) -> Result<Self> {
        follow_scheduler(skeleton)?;
        Ok(Self {
            sheets: Mapped::new(&skeleton.maps.sheets)?,
            entries: Mapped::new(&skeleton.maps.entries)?,
            pause: SHORTEST_PAUSE,
            lost: 0,
            followed_at: Instant::now(),
        })
    }

    /// How long the sheets can be left before the next [`drain`](Self::drain).
    pub fn pause(&self) -> Duration {
        self.pause
    }

    /// The events that have not been counted, from the start.
    pub fn lost(&self, skeleton: &ProbesSkel) -> u64 {
        self.lost + super::skipped(skeleton)
    }

    /// Hands over what was counted since the last call, and returns which side that was on.
    pub fn drain(
        &mut self,
        skeleton: &mut ProbesSkel,
        mut each: impl FnMut(Entry),
    ) -> Result<usize> {
        if self.followed_at.elapsed() >= FOLLOW_EVERY {
            self.followed_at = Instant::now();
            follow_scheduler(skeleton)?;
        }
        let variables = super::variables(skeleton)?;
        let side = variables.side as usize;
        variables.side ^= 1;
        // A program that has just read the old side runs for microseconds, with interrupts off.
        thread::sleep(Duration::from_millis(1));

        let size = self.entries.len() / self.sheets.len();
        let (used_at, lost_at) = (
            offset_of!(types::sheet, used),
            offset_of!(types::sheet, lost),
        );
        let mut fullest = 0;
        for sheet in (side..self.sheets.len()).step_by(2) {
            let used = size.min(self.sheets.read::<u64>(sheet, used_at) as usize);
            for index in sheet * size..sheet * size + used {
                let types::tally_entry { key, ns, count, .. } = self.entries.read(index, 0);
                each(Entry {
                    kind: key.tag as u8,
                    subject: (key.tag >> 8) as u8,
                    bucket: (key.tag >> 16) as u16,
                    cpu: (key.tag >> 32) as u32,
                    cgroup: key.cgroup,
                    comm: Comm(key.comm),
                    count: count.into(),
                    ns,
                });
            }
            self.lost += self.sheets.read::<u64>(sheet, lost_at);
            self.sheets.write(sheet, used_at, 0u64);
            self.sheets.write(sheet, lost_at, 0u64);
            fullest = fullest.max(used);
        }
        let pause = match fullest * 4 / size {
            0 => self.pause * 2,
            1 => self.pause,
            _ => self.pause / 2,
        };
        self.pause = pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        Ok(side)
    }
}

fn follow_scheduler(skeleton: &mut ProbesSkel) -> Result<()> {
    let ours = Attached::now().and_then(|attached| attached.ours());
    super::variables(skeleton)?.ours_is_running = ours.is_some().into();
    Ok(())
}
