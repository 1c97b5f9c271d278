//! An experiment's results: a file of JSON lines that only ever grows.

mod file;
mod record;
mod tune;
mod upgrade;

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};

#[cfg(fuzzing)]
pub use file::parse;
pub use file::{Journal, open_log, read};
pub use record::{
    Cause, End, FORMAT, Failure, Header, Host, Method, Outcome, Period, Record, Settings, Start,
    Topology, Trip, now,
};
pub use tune::{Knob, Level, Searched, Space, Trial, Winner};

use crate::plan::Plan;
use crate::stats::{Horizon, Pairs};

/// The records of one experiment on one host, arranged for analysis.
#[derive(Clone, Debug)]
pub struct Results {
    pub header: Header,
    pub starts: Vec<Start>,
    pub canaries: Vec<Period>,
    /// The periods of each block, in the order in which they ran.
    blocks: BTreeMap<u32, Vec<Period>>,
    pub failures: Vec<Failure>,
    pub trips: Vec<Trip>,
    pub searched: Searched,
    /// How the last stretch ended, unless it crashed or is still running.
    pub end: Option<End>,
    /// Lines that a crash or a full disk cut short.
    pub torn: u32,
    last_arm: usize,
    upgrade: upgrade::Upgrade,
}

impl Results {
    pub fn new(header: Header) -> Self {
        Self {
            header,
            starts: Vec::new(),
            canaries: Vec::new(),
            blocks: BTreeMap::new(),
            failures: Vec::new(),
            end: None,
            torn: 0,
            trips: Vec::new(),
            searched: Searched::default(),
            last_arm: 0,
            upgrade: Default::default(),
        }
    }

    pub fn plan(&self) -> &Plan {
        &self.header.plan
    }

    /// The host as it was when the experiment began.
    pub fn host(&self) -> Option<&Host> {
        self.starts.first().map(|start| &start.host)
    }

    pub fn add(&mut self, mut record: Record) -> Result<()> {
        if let Record::Period(Period { arm, block, .. })
        | Record::Trip(Trip { arm, block, .. })
        | Record::Failure(Failure { arm, block, .. }) = record
        {
            let plan = self.plan();
            ensure!(
                arm < plan.arms.len() && block <= plan.blocks,
                "it is not in the plan"
            );
        }
        if let Record::Period(period) = &mut record {
            period.previous = std::mem::replace(&mut self.last_arm, period.arm);
            // A lease sets every live setting, so only a canary shows which were left at their defaults.
            let canary = self
                .canaries
                .iter()
                .rfind(|canary| canary.arm == period.arm);
            if let Some(canary) = canary.filter(|_| period.block > 0) {
                period.defaults.clone_from(&canary.defaults);
            }
            self.upgrade.apply(&self.header.plan, &mut period.readings);
        }
        match record {
            Record::Header(_) => bail!("a second header; keep each experiment in its own folder"),
            Record::Start(start) => {
                // Periods on either side of a gap are not a pair, so a block cut short runs afresh.
                self.blocks.split_off(&(self.blocks_done() + 1));
                self.starts.push(start);
                self.end = None;
            }
            Record::Period(period) if period.block == 0 => self.canaries.push(period),
            Record::Period(period) => {
                let block = self.blocks.entry(period.block).or_default();
                ensure!(
                    block.iter().all(|p| p.arm != period.arm),
                    "the period is there twice"
                );
                block.push(period);
            }
            Record::Failure(failure) => self.failures.push(failure),
            Record::Trip(trip) => self.trips.push(trip),
            Record::Space(_) | Record::Trial(_) | Record::Winner(_) => {
                self.searched.add(record, &mut self.header.plan)?;
            }
            Record::End(end) => self.end = Some(end),
            Record::Unknown => {}
        }
        Ok(())
    }

    /// Whether the plan has a search that has not chosen its second arm yet.
    pub fn is_searching(&self) -> bool {
        self.plan().tune.is_some() && self.searched.winner.is_none()
    }

    pub fn failure(&self, arm: usize) -> Option<&Failure> {
        self.failures.iter().find(|failure| failure.arm == arm)
    }

    /// The arms that may still run.
    pub fn surviving_arms(&self) -> Vec<usize> {
        (0..self.plan().arms.len())
            .filter(|&arm| self.failure(arm).is_none())
            .collect()
    }

    /// The number of the last block in which every surviving arm had its turn.
    pub fn blocks_done(&self) -> u32 {
        let arms = self.surviving_arms();
        let whole = |block: &[Period]| arms.iter().all(|&arm| block.iter().any(|p| p.arm == arm));
        self.blocks
            .iter()
            .rev()
            .find(|(_, block)| whole(block))
            .map_or(0, |(&number, _)| number)
    }

    pub fn is_finished(&self) -> bool {
        self.blocks_done() == self.plan().blocks
            || self
                .end
                .as_ref()
                .is_some_and(|end| end.outcome == Outcome::StoppedEarly)
    }

    /// Whoever looks at an unfinished experiment may stop it because of what they see, so only a
    /// plan that was carried out to its fixed end earns the narrower interval.
    pub fn horizon(&self) -> Horizon {
        let plan = self.plan();
        if self.is_finished() && !plan.stop_early {
            Horizon::Fixed
        } else {
            Horizon::Anytime {
                planned: plan.blocks,
            }
        }
    }

    /// All periods but the canaries, void ones included.
    pub fn periods(&self) -> impl Iterator<Item = &Period> {
        self.blocks.values().flatten()
    }

    /// The periods of `arm` that count.
    pub fn periods_of(&self, arm: usize) -> impl Iterator<Item = &Period> {
        self.periods()
            .filter(move |period| period.arm == arm && period.void.is_none())
    }

    /// The blocks that count.
    pub fn sound_blocks(&self) -> impl Iterator<Item = &[Period]> {
        let blocks = self.blocks.values().map(Vec::as_slice);
        blocks.filter(|block| block.iter().all(|p| p.void.is_none()))
    }

    /// The baseline's period and `arm`'s, in each block that counts and has both.
    pub fn duels(&self, arm: usize) -> impl Iterator<Item = [&Period; 2]> {
        self.sound_blocks().filter_map(move |block| {
            let of = |arm| block.iter().find(|period| period.arm == arm);
            Some([of(0)?, of(arm)?])
        })
    }

    /// What `value` makes of those periods, where it makes something of both.
    pub fn pairs_by(&self, arm: usize, value: impl Fn(&Period) -> Option<f64>) -> Pairs {
        let pairs = self.duels(arm);
        Pairs(pairs.filter_map(|[a, b]| value(a).zip(value(b))).collect())
    }

    /// A reading that went off its scale stands at its bound.
    pub fn pairs(&self, arm: usize, metric: &str) -> Pairs {
        self.pairs_by(arm, |period| period.readings.value_or_bound(metric))
    }
}
