//! Figures and verdicts as people read them.

use std::time::Duration;

use crate::analysis::{Comparison, Estimate, IntervalKind, Report};
use crate::metrics::source::Source;
use crate::plan::Better;
use crate::results::Host;
use crate::stats::Verdict;

/// About four significant digits.
pub fn number(value: f64) -> String {
    match value.abs() {
        0.0 => "0".into(),
        size if !(1e-4..1e9).contains(&size) => format!("{value:.3e}"),
        size => format!("{value:.*}", (3.0 - size.log10().floor()).max(0.0) as usize),
    }
}

pub fn percent(value: f64) -> String {
    format!("{value:+.*}%", if value.abs() < 100.0 { 2 } else { 0 })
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

pub fn interval(estimate: &Estimate) -> Option<String> {
    estimate
        .interval()
        .map(|interval| format!("{} to {}", percent(interval.low), percent(interval.high)))
}

/// Keeps text from a results file or a task's name from steering the terminal.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|c| {
            if c.is_control() && c != '\n' {
                '\u{fffd}'
            } else {
                c
            }
        })
        .collect()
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
    match comparison.verdict {
        Verdict::Equivalent => format!("{arm} is equivalent to {baseline}, to within {margin}%."),
        Verdict::Better => format!("{arm} is better than {baseline}."),
        Verdict::Worse => format!("{arm} is worse than {baseline}."),
        Verdict::NoWorse => {
            format!("{arm} is no worse than {baseline} by {margin}% or more, and may be better.")
        }
        Verdict::Inconclusive => format!("{arm} against {baseline} is inconclusive."),
        Verdict::Failed => format!("{arm} failed."),
    }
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
    sentences.push(match (estimate.effect_pct, interval(estimate)) {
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
    });
    if let Some(more) = comparison.blocks_still_needed {
        let total = more.saturating_add(estimate.blocks as u64);
        sentences.push(format!(
            "That does not show them to be alike. A verdict needs about {}, {total} in all.",
            count(more, "more block")
        ));
    }
    if let Some(more) = comparison.hosts_still_needed {
        sentences.push(format!(
            "That does not show them to be alike. A verdict needs about {}.",
            count(more, "more host")
        ));
    }
    sentences.extend(spread(comparison));
    if let (Some(calibration), Some(sd)) = (&comparison.calibration, comparison.sd_pct) {
        sentences.push(format!(
            "This is an A/A calibration. Blocks scatter by {sd:.2}%, so finding an effect of {}% takes \
             about {}. With the labels drawn afresh, {:.1}% of runs like this one would show a difference.",
            report.plan.margin_pct,
            count(calibration.blocks_for_margin, "block"),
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

/// The plan and the method, as labels and their values.
pub fn method(report: &Report) -> Vec<(&'static str, String)> {
    let plan = &report.plan;
    let direction = if plan.better == Better::Higher {
        "higher"
    } else {
        "lower"
    };
    let period = match plan.metric {
        Source::Bench { .. } => "one run".into(),
        _ => duration(Duration::from_millis(plan.period_ms)),
    };
    let washout = duration(Duration::from_millis(plan.washout_ms));
    let kind = match report.interval {
        IntervalKind::Fixed => "paired t over blocks",
        IntervalKind::Anytime => "over blocks, widened to stay valid whenever the run is stopped",
        IntervalKind::AcrossHosts => "t over the hosts' effects",
    };
    let jointly = if plan.arms.len() > 2 {
        " for all arms together"
    } else {
        ""
    };
    let mut rows = vec![
        (
            "Metric",
            format!("{}; {direction} is better", report.metric),
        ),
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
    if !plan.guards.is_empty() {
        rows.push((
            "Guards",
            plan.guards
                .iter()
                .map(ToString::to_string)
                .collect::<Vec<_>>()
                .join("; "),
        ));
    }
    if let [only] = &report.hosts[..] {
        rows.push(("Host", format!("{}: {}", only.name, host(only))));
    }
    rows
}
