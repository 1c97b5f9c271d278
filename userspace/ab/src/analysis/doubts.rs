//! The ways in which readings can mislead, and how each is recognised.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Fleet;
use crate::plan::{self, PRIMARY, Plan};
use crate::report::words::{self, number};
use crate::results::{Period, Results};
use crate::stats::Sample;

/// A reason to claim less than the interval says, with its cure if it has one.
#[derive(Clone, Debug, Serialize)]
pub struct Doubt {
    pub kind: Kind,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    LostReadings,
    Coarse,
    Rising,
    Unlike,
    CarryOver,
    Order,
    Mean,
    Split,
    TooFew,
    CutShort,
    Unconfirmed,
}

impl Kind {
    pub fn because(self, detail: String) -> Doubt {
        Doubt { kind: self, detail }
    }
}

impl Doubt {
    pub fn yields_to_more_blocks(&self) -> bool {
        use Kind::{CutShort, Mean, Order, TooFew, Unconfirmed};
        matches!(self.kind, Order | Mean | TooFew | CutShort | Unconfirmed)
    }
}

/// What the periods so far already show to be wrong with the primary metric, for the console.
pub fn early_warnings(results: &Results) -> Vec<Doubt> {
    let plan = results.plan();
    let canaries: Vec<_> = results.canaries.iter().collect();
    let coarse = Resolution::of(plan, &canaries, PRIMARY).filter(|r| r.pct >= plan.margin_pct);
    let coarse = coarse.map(|resolution| resolution.doubt(plan.margin_pct));
    let rising = rising(&Fleet::of_one(results), PRIMARY);
    coarse.into_iter().chain(rising).collect()
}

/// The readings that one side of a comparison did not deliver.
#[derive(Default)]
pub struct Losses<'a> {
    /// Those lost for a reason that the other side suffered as often are put down to the source.
    pub unread: usize,
    /// Those known only to exceed a bound.
    pub beyond: usize,
    why: &'a str,
}

impl<'a> Losses<'a> {
    /// `side` is `arm` or the baseline.
    pub fn of(fleet: &Fleet<'a>, arm: usize, side: usize, metric: &str) -> Self {
        let mut losses = Self::default();
        let mut excess: BTreeMap<String, (i64, &str)> = BTreeMap::new();
        let mut count = |whose: usize, why: &'a str| {
            // Ports, process ids and times differ from one failure to the next.
            let reason = why.replace(|c: char| c.is_ascii_digit(), "");
            excess.entry(reason).or_insert((0, why)).0 += if whose == side { 1 } else { -1 };
        };
        for run in fleet.runs() {
            for period in run.duels(arm).flatten() {
                match period.readings.get(metric) {
                    Ok(_) => {}
                    Err(why) if !period.readings.at_least.contains_key(metric) => {
                        count(period.arm, why)
                    }
                    Err(why) if period.arm == side => {
                        (losses.beyond, losses.why) = (losses.beyond + 1, why)
                    }
                    Err(_) => {}
                }
            }
            for trip in run.trips.iter().filter(|trip| [0, arm].contains(&trip.arm)) {
                count(trip.arm, "a guard tripped during or after its turn");
            }
        }
        for (excess, why) in excess.into_values().filter(|excess| excess.0 > 0) {
            (losses.unread, losses.why) = (losses.unread + excess as usize, why);
        }
        losses
    }

    pub fn doubt(&self, side: usize) -> Doubt {
        let (letter, why) = (plan::letter(side), self.why);
        let count = |n: usize| words::count(n as u64, "reading");
        Kind::LostReadings.because(if self.unread > 0 {
            format!(
                "{letter} lost {} that the other arm did not ({why}). The estimate leaves such \
                 blocks out; the verdict takes them to be as bad as can be for {letter}.",
                count(self.unread)
            )
        } else {
            format!(
                "Under {letter}, {} went off the scale ({why}). The estimate takes each at its \
                 bound, and the truth lies beyond; a longer --metric-timeout or higher buckets would show it.",
                count(self.beyond)
            )
        })
    }
}

/// The least change that a metric can show.
pub struct Resolution {
    pub pct: f64,
    /// Of a quantile: the bucket that a middling reading lay in.
    pub bucket: Option<(f64, f64)>,
    step: f64,
}

fn bucket(period: &Period, metric: &str) -> Option<(f64, f64)> {
    let value = period.readings.get(metric).ok()?;
    let mut buckets = period.readings.histograms.get(metric)?.buckets();
    // The slack is for rounding in a quantile that lies right on a bound.
    let (from, to, _) = buckets.find(|bucket| value <= bucket.1 + 1e-9 * bucket.1.abs())?;
    Some((from, to))
}

/// The most that a quantile can have been, or one step more for one past the last bucket.
pub fn bucket_top(period: &Period, metric: &str) -> Option<f64> {
    let beyond = period.readings.at_least.get(metric);
    let beyond = beyond.map(|bound| bound + bound.abs());
    beyond.or(bucket(period, metric).map(|bucket| bucket.1))
}

/// The step that all values are multiples of, if they are short decimals.
fn step(values: &[f64]) -> Option<f64> {
    fn gcd(a: u64, b: u64) -> u64 {
        if b == 0 { a } else { gcd(b, a % b) }
    }
    (0..10).map(|places| 10f64.powi(places)).find_map(|scale| {
        let common = values.iter().try_fold(0, |common, value| {
            let units = (value * scale).abs();
            let whole = units < 1e9 && (units - units.round()).abs() <= 1e-12 * units;
            whole.then(|| gcd(common, units.round() as u64))
        })?;
        // A handful of values share a factor by chance.
        Some(if values.len() < 10 { 1 } else { common } as f64 / scale)
    })
}

impl Resolution {
    fn of(plan: &Plan, periods: &[&Period], metric: &str) -> Option<Self> {
        let read = |period: &&Period| period.readings.get(metric).ok();
        let values: Vec<f64> = periods.iter().filter_map(read).collect();
        let level = values.iter().map(|v| v.abs()).sum::<f64>() / values.len() as f64;
        let metrics = plan.metrics();
        let source = &metrics.iter().find(|m| m.name == metric)?.source;
        let (step, bucket) = if source.quantile().is_some() {
            let mut buckets: Vec<_> = periods.iter().filter_map(|p| bucket(p, metric)).collect();
            buckets.sort_by(|a, b| a.1.total_cmp(&b.1));
            let middling = *buckets.get(buckets.len() / 2)?;
            let widths: f64 = buckets.iter().map(|(from, to)| to - from).sum();
            (widths / buckets.len() as f64, Some(middling))
        } else {
            (step(&values)?, None)
        };
        (level > 0.0 && step > 0.0).then(|| Self {
            pct: 100.0 * step / level,
            bucket,
            step,
        })
    }

    /// On the host where it is worst.
    pub fn between(fleet: &Fleet, arm: usize, metric: &str) -> Option<Self> {
        let hosts = fleet.hosts().iter().filter_map(|host| {
            let duels = host.runs.iter().flat_map(|run| run.duels(arm));
            let found = Self::of(fleet.plan(), &duels.flatten().collect::<Vec<_>>(), metric)?;
            // Noise that is wider than a step makes rounding average out.
            let pairs = host.pairs(arm, metric).0;
            let noise = Sample::new(pairs.iter().map(|(a, b)| b - a).collect())?.sd;
            (found.bucket.is_some() || noise < found.step).then_some(found)
        });
        hosts.max_by(|a, b| a.pct.total_cmp(&b.pct))
    }

    pub fn doubt(&self, margin_pct: f64) -> Doubt {
        let (cause, cure) = match self.bucket {
            Some((from, to)) => (
                format!("The quantile lies somewhere in the bucket from {from} to {to}"),
                "Only an arm that moves it to another bucket can win. Give the histogram finer \
                 buckets there, or leave out --metric-quantile to compare means",
            ),
            None => (
                format!("The readings move in steps of {}", self.step),
                "Print more digits, or widen --margin",
            ),
        };
        Kind::Coarse.because(format!(
            "{cause}, which hides a change of {}%, so the metric cannot show arms to be within \
             {margin_pct}% of each other. {cure}.",
            number(self.pct)
        ))
    }
}

/// A running total that is read as a level is the same under any arm, give or take a period.
pub fn rising(fleet: &Fleet, metric: &str) -> Option<Doubt> {
    let only_rises = |run: &Results| {
        let gauges = run.periods().filter(|p| p.readings.gauges.contains(metric));
        let values: Vec<f64> = gauges.filter_map(|p| p.readings.get(metric).ok()).collect();
        let count = |holds: fn(&[f64]) -> bool| values.windows(2).filter(|w| holds(w)).count();
        let (rises, falls) = (count(|w| w[1] > w[0]), count(|w| w[1] < w[0]));
        // A counter may stand still under one arm, and may be reset now and then.
        let resets = count(|w| w[1] < w[0] && w[1] < w[0] / 2.0);
        rises >= (values.len() / 3).max(7) && falls == resets && resets <= values.len() / 12
    };
    fleet.runs().any(only_rises).then(|| {
        Kind::Rising.because(
            "The readings only ever rise, as a counter's do, so they say nothing about any one \
             period. Have the command print a level or a rate, or add --metric-counter."
                .into(),
        )
    })
}

/// One command line can be several arms: it may name a file, or a program that was upgraded.
pub fn unlike(fleet: &Fleet, arm: usize) -> Option<Doubt> {
    [arm, 0].into_iter().find_map(|arm| {
        let mut periods = fleet.hosts().iter().flat_map(|host| {
            let periods = host.runs.iter().flat_map(move |run| run.periods_of(arm));
            periods.map(|period| (&host.description.name, period))
        });
        let (mut here, mut first) = periods.next()?;
        let (there, what) = periods.find_map(|(host, period)| {
            let what = difference(first, period);
            // A period in which the scheduler did not answer is no yardstick.
            if what.is_none() && first.settings.is_none() {
                (here, first) = (host, period);
            }
            Some((host, what?))
        })?;
        let (letter, [was, is]) = (plan::letter(arm), &what.1);
        Some(Kind::Unlike.because(if here == there {
            format!(
                "{letter} was not one arm: on {here}, {} was {was} and then {is}. Run it again.",
                what.0
            )
        } else {
            format!(
                "{letter} was not one arm: {} was {was} on {here} and {is} on {there}. Report on \
                 unlike hosts separately.",
                what.0
            )
        }))
    })
}

/// The first thing that was not the same in both, and what it was in each.
fn difference(a: &Period, b: &Period) -> Option<(String, [String; 2])> {
    if a.ops != b.ops {
        let names = [a, b].map(|period| period.ops.clone().unwrap_or("the kernel's".into()));
        // A scheduler's name ends in its build's target.
        let [x, y] = names.each_ref().map(|ops| ops.replace("aarch64", "x86_64"));
        if x != y {
            return Some(("the scheduler".into(), names));
        }
    }
    let (ours, theirs) = (a.settings.as_ref()?, b.settings.as_ref()?);
    let chosen = |name: &&String| !(a.defaults.contains(name) && b.defaults.contains(name));
    let mut differing = ours
        .keys()
        .filter(|name| ours.get(*name) != theirs.get(*name));
    let name = differing.find(chosen)?;
    let value = |settings: &crate::results::Settings| {
        settings
            .get(name)
            .map_or("absent".into(), ToString::to_string)
    };
    Some((name.clone(), [value(ours), value(theirs)]))
}
