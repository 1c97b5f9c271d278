//! The longest waits, each with what all CPUs did meanwhile.

use std::cmp::Reverse;
use std::ops::Range;

use crate::host;
use crate::probes::{MAX_SUBJECTS, Run, Subjects, Wait};

const KEPT: usize = 5;
const MAX_LANES: usize = 32;

#[derive(Clone)]
pub struct Episode {
    pub wait: Wait,
    /// The wait, with a margin on either side.
    pub window: Range<u64>,
    /// By CPU, in order.
    pub lanes: Vec<(u32, Vec<Run>)>,
}

pub struct Episodes {
    /// For each subject, the longest first.
    pub kept: [Vec<Episode>; MAX_SUBJECTS],
    room: usize,
}

impl Episodes {
    pub fn new(wanted: bool) -> Self {
        Self {
            kept: Default::default(),
            room: if wanted { KEPT } else { 0 },
        }
    }

    pub fn consider(&mut self, mut waits: Vec<(usize, Wait)>, subjects: &Subjects) {
        waits.sort_by_key(|(_, wait)| Reverse(wait.ns()));
        for (subject, wait) in waits {
            let kept = &mut self.kept[subject];
            let place = kept.partition_point(|episode| episode.wait.ns() >= wait.ns());
            if place < self.room {
                kept.insert(place, capture(wait, subjects));
                kept.truncate(self.room);
            }
        }
    }
}

fn capture(wait: Wait, subjects: &Subjects) -> Episode {
    // The future is not recorded yet, but a millisecond has passed since the wait ended.
    let margin = wait.ns() / 20;
    let window = wait.span.start.saturating_sub(margin)..wait.span.end + margin.min(1_000_000);
    let mut cpus = host::online_cpus();
    cpus.sort_by_key(|&cpu| wait.legs.iter().map(|leg| leg.0.abs_diff(cpu)).min());
    cpus.truncate(MAX_LANES);
    cpus.sort();
    let lanes = cpus
        .into_iter()
        .map(|cpu| (cpu, subjects.runs(cpu, &window)));
    Episode {
        lanes: lanes.collect(),
        window,
        wait,
    }
}
