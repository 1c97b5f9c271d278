//! Figures and verdicts as people read them.

use std::time::{Duration, UNIX_EPOCH};

use crate::analysis::{Advice, Comparison, Estimate, Further, IntervalKind, Report};
use crate::metrics::cgroup;
use crate::metrics::source::Source;
use crate::plan::{Better, MAX_BLOCKS};
use crate::results::Host;
use crate::secrets;
use crate::stats::{Interval, Verdict};

/// About four significant digits.
pub fn number(value: f64) -> String {
    match value.abs() {
        0.0 => "0".into(),
        size if !(1e-4..1e9).contains(&size) => format!("{value:.3e}"),
        size => format!("{value:.*}", (3.0 - size.log10().floor()).max(0.0) as usize),
    }
}

pub fn percent(value: f64) -> String {
    match value.abs() {
        ..100.0 => format!("{value:+.2}%"),
        ..1e9 => format!("{value:+.0}%"),
        _ => format!("{value:+.0e}%"),
    }
}

pub fn microseconds(us: f64) -> String {
    let (value, unit) = match us {
        ..1e3 => (us, "µs"),
        ..1e6 => (us / 1e3, "ms"),
        _ => (us / 1e6, "s"),
    };
    format!("{value:.*} {unit}", usize::from(value < 10.0))
}

pub fn duration(duration: Duration) -> String {
    humantime::format_duration(duration).to_string()
}

pub fn count(n: u64, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

pub fn time_left(left: Duration) -> String {
    duration(Duration::from_secs(left.as_secs())) + " left"
}

pub fn range(Interval { low, high }: Interval) -> String {
    format!("{} to {}", percent(low), percent(high))
}

/// Keeps text from a results file or a task's name from steering the terminal, or giving away a
/// password. All that is shown passes through here.
pub fn printable(text: &str) -> String {
    secrets::mask(text).replace(|c: char| c.is_control() && c != '\n', "\u{fffd}")
}

pub fn host(host: &Host) -> String {
    let topology = &host.topology;
    format!(
        "Linux {}, {}, {}, {}{}",
        host.kernel,
        count(topology.cpus.into(), "CPU"),
        count(topology.cores.into(), "core"),
        count(topology.nodes.into(), "node"),
        topology
            .model
            .as_ref()
            .map(|model| format!(", {model}"))
            .unwrap_or_default()
    )
}

pub fn headline(report: &Report, comparison: &Comparison) -> String {
    let arm = format!("{} ({})", comparison.letter, comparison.arm);
    let baseline = format!("A ({})", report.baseline);
    let margin = report.plan.margin_pct;
    let verdict = match comparison.verdict {
        Verdict::Equivalent => format!("{arm} is equivalent to {baseline}, to within {margin}%."),
        Verdict::Better => format!("{arm} is better than {baseline}."),
        Verdict::Worse => format!("{arm} is worse than {baseline}."),
        Verdict::NoWorse => {
            format!("{arm} is no worse than {baseline} by {margin}% or more, and may be better.")
        }
        Verdict::Inconclusive => format!("{arm} against {baseline} is inconclusive."),
        Verdict::Failed => return format!("{arm} failed."),
    };
    trade_off(report, comparison).map_or(verdict.clone(), |figures| format!("{verdict} {figures}."))
}

/// A word or two for the primary metric.
pub fn primary_name(source: &Source) -> String {
    match (source.quantile(), source) {
        (Some(q), _) => format!("p{}", (q * 1e8).round() / 1e6),
        (_, Source::Url { series, .. }) => series.split('{').next().unwrap_or_default().into(),
        _ if source.is_wall_time() => "time".into(),
        _ => "primary".into(),
    }
}

/// The primary metric's change beside those of the further ones: "p99 -61%; batch.slice's CPU -3%".
fn trade_off(report: &Report, comparison: &Comparison) -> Option<String> {
    /// Of many cgroups, the headline has room for those whose use of the CPU changed most.
    const CGROUPS: usize = 3;
    let figure = |title: &str, estimate: &Estimate, settled: bool| {
        let change = estimate.effect_pct.map_or("unknown".into(), |pct| {
            format!("{pct:+.*}%", usize::from(pct.abs() < 2.0))
        });
        let unsure = !settled && estimate.effect_pct.is_some();
        format!("{title} {change}{}", if unsure { " (unsure)" } else { "" })
    };
    let (named, cgroups) = comparison.further.split_at(report.plan.also.len());
    let named = named
        .iter()
        .filter(|f| Some(&f.metric) != report.plan.covariate.as_ref());
    let mut cgroups: Vec<_> = cgroups
        .iter()
        .filter(|f| cgroup::is_cpu(&f.metric))
        .collect();
    let size = |further: &Further| further.estimate.effect_pct.map_or(0.0, f64::abs);
    cgroups.sort_by(|a, b| b.settled.cmp(&a.settled).then(size(b).total_cmp(&size(a))));
    let further = named.chain(cgroups.into_iter().take(CGROUPS));
    let further: Vec<_> = further
        .map(|f| figure(&f.title, &f.estimate, f.settled))
        .collect();
    let settled = !matches!(comparison.verdict, Verdict::Inconclusive | Verdict::NoWorse);
    let primary = figure(
        &primary_name(&report.plan.metric),
        &comparison.estimate,
        settled,
    );
    (!further.is_empty()).then(|| format!("{primary}; {}", further.join("; ")))
}

fn advice(advice: Advice, blocks: usize) -> String {
    let what = match advice {
        Advice::Finish(_) => "Let the run finish, with --resume if it has stopped".into(),
        Advice::Blocks(more) => format!(
            "A verdict needs about {}, {} in all: run the plan again with --blocks {more} and \
             another --out, and report on both",
            count(more.into(), "more block"),
            blocks + more as usize
        ),
        Advice::Hosts(more) => format!("A verdict needs about {}", count(more.into(), "more host")),
        Advice::OutOfReach => format!(
            "At this noise not even {MAX_BLOCKS} would give a verdict; try a longer --period, a \
             --covariate or a wider --margin"
        ),
    };
    format!("That does not show them to be alike. {what}.")
}

/// The sentences that back a headline.
pub fn explanation(report: &Report, comparison: &Comparison) -> Vec<String> {
    let estimate = &comparison.estimate;
    let mut sentences = Vec::new();
    for failed in &comparison.failures {
        let when = match failed.failure.block {
            0 => "its canary period".into(),
            block => format!("block {block}"),
        };
        sentences.push(format!(
            "It {} in {when} on {}: {}",
            failed.failure.cause.words(),
            failed.host,
            failed.failure.detail
        ));
    }
    let blocks = count(estimate.blocks as u64, "block");
    sentences.push(
        match (estimate.effect_pct, estimate.interval().map(range)) {
            (Some(effect), Some(interval)) => format!(
                "The metric changed by {} ({}% interval: {interval}) over {blocks}.",
                percent(effect),
                confidence(report)
            ),
            (Some(effect), None) => {
                format!(
                    "The metric changed by {} over {blocks}, too few for an interval.",
                    percent(effect)
                )
            }
            (None, _) if estimate.blocks < 2 || report.hosts.len() > 1 => {
                format!("There is too little to compare, with usable readings from {blocks}.")
            }
            (None, _) if estimate.baseline_mean == estimate.arm_mean => {
                "The metric never changed, so its source is probably stale or too coarse.".into()
            }
            (None, _) => "The baseline averaged zero, so the change is no percentage of it.".into(),
        },
    );
    if let (Some(name), Some(pct)) = (&report.plan.covariate, comparison.covariate_explained_pct) {
        sentences.push(format!(
            "It is adjusted for {name}, which explained {pct:.0}% of the noise."
        ));
    }
    sentences.extend(comparison.covariate_refused.clone());
    sentences.extend(comparison.doubts.iter().map(|doubt| doubt.detail.clone()));
    sentences.extend(comparison.advice.map(|more| advice(more, estimate.blocks)));
    sentences.extend(spread(comparison));
    if let (Some(calibration), Some(sd)) = (&comparison.calibration, comparison.sd_pct) {
        let blocks = match calibration.blocks_for_margin {
            blocks if blocks <= MAX_BLOCKS.into() => format!("about {}", count(blocks, "block")),
            _ => "more blocks than a run can have".into(),
        };
        sentences.push(format!(
            "This is an A/A calibration. Blocks scatter by {sd:.2}%, so finding an effect of {}% takes \
             {blocks}. With the labels drawn afresh, {:.1}% of runs like this one would show a difference.",
            report.plan.margin_pct,
            100.0 * calibration.false_positive_rate
        ));
        if matches!(comparison.verdict, Verdict::Better | Verdict::Worse) {
            sentences.push(
                "The arms are the same, so this winner is chance or a flaw in the metric.".into(),
            );
        }
    }
    sentences
}

fn spread(comparison: &Comparison) -> Option<String> {
    let effects: Vec<f64> = comparison
        .by_host
        .iter()
        .filter_map(|host| host.estimate.effect_pct)
        .collect();
    Some(format!(
        "Across the {} with an estimate it ranged from {} to {}, with a standard deviation of {:.2}%.",
        count(effects.len() as u64, "host"),
        percent(effects.iter().copied().reduce(f64::min)?),
        percent(effects.iter().copied().reduce(f64::max)?),
        comparison.sd_pct?
    ))
}

fn confidence(report: &Report) -> f64 {
    (1e4 * (1.0 - report.plan.alpha)).round() / 100.0
}

/// The primary metric, and which way it should move.
pub fn metric(report: &Report) -> String {
    let direction = match report.plan.better {
        Better::Higher => "higher",
        Better::Lower => "lower",
    };
    format!("{}; {direction} is better", report.metric)
}

/// When the readings were taken and by what, and what reports on them.
pub fn provenance(report: &Report) -> String {
    // Beyond the year 9999 there is no such form.
    let began = report.began.filter(|time| (0.0..2e11).contains(time));
    let began = began.map(|time| UNIX_EPOCH + Duration::from_secs(time as u64));
    let began = began.map(|time| format!(" from {}", humantime::format_rfc3339_seconds(time)));
    format!(
        "measured{} by scx_ab {}; reported by scx_ab {}",
        began.unwrap_or_default(),
        Vec::from_iter(report.versions.iter().cloned()).join(", "),
        env!("CARGO_PKG_VERSION")
    )
}

/// The plan and the method, as labels and their values.
pub fn method(report: &Report) -> Vec<(&'static str, String)> {
    let plan = &report.plan;
    let period = match plan.metric {
        Source::Bench { .. } => "one run".into(),
        _ => duration(Duration::from_millis(plan.period_ms)),
    };
    let washout = duration(Duration::from_millis(plan.washout_ms));
    let kind = match report.interval {
        IntervalKind::Fixed => "paired t over blocks",
        IntervalKind::Anytime => "over blocks, widened to stay valid whenever the run is stopped",
        IntervalKind::Repeated => "paired t over blocks, widened since the plan was run again",
        IntervalKind::AcrossHosts => "t over the hosts' effects",
    };
    let jointly = if plan.arms.len() > 2 {
        " for all arms together"
    } else {
        ""
    };
    let mut rows = vec![
        ("Metric", metric(report)),
        (
            "Plan",
            format!(
                "{} blocks; each period {period} after {washout} of wash-out; margin {}%",
                plan.blocks, plan.margin_pct
            ),
        ),
        (
            "Intervals",
            format!("{}%{jointly}, {kind}", confidence(report)),
        ),
    ];
    rows.extend(
        plan.also
            .iter()
            .map(|also| ("Also", format!("{}: {}", also.name, also.source))),
    );
    if !plan.guards.is_empty() {
        let guards = Vec::from_iter(plan.guards.iter().map(ToString::to_string));
        rows.push(("Guards", guards.join("; ")));
    }
    if let [only] = &report.hosts[..] {
        rows.push(("Host", format!("{}: {}", only.name, host(only))));
    }
    rows.push(("Readings", provenance(report)));
    rows
}
