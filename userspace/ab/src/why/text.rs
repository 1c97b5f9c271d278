//! A report in sentences, for the terminal and the page.

use super::Report;
use super::finding::{Cause, Finding};
use crate::names::one_line;
use crate::probes::Kind;
use crate::report::words;

/// Smaller shares are left to the JSON.
const LEAST_SHOWN_PCT: f64 = 0.5;
const MAX_SHOWN: usize = 8;
/// With fewer waits in the tail, its shares are anecdotes.
const FEW_WAITS: f64 = 10.0;

fn with_commas(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", with_commas(thousands), number % 1000),
    }
}

/// Without the noise that arithmetic leaves in `100 * 0.999`.
fn percentage(fraction: f64) -> f64 {
    (fraction * 1e6).round() / 1e4
}

pub fn summary(report: &Report, finding: &Finding) -> String {
    let times = [
        finding.p50_us,
        finding.p99_us,
        finding.quantile_us,
        finding.longest_us,
    ];
    let [Some(p50), Some(p99), Some(quantile), Some(longest)] =
        times.map(|us| us.map(words::microseconds))
    else {
        return format!(
            "{} never waited for a CPU in {:.1} s.",
            finding.subject, report.seconds
        );
    };
    let upper = match percentage(report.quantile) {
        percent if percent > 50.0 => format!("p{percent} {quantile}"),
        _ => format!("p99 {p99}"),
    };
    let times = match finding.waits {
        1 => "once".into(),
        waits => format!("{} times", with_commas(waits)),
    };
    format!(
        "{} waited {times} for a CPU: p50 {p50}, {upper}, longest {longest}.",
        finding.subject
    )
}

pub fn causes_heading(report: &Report) -> String {
    match percentage(1.0 - report.quantile) {
        100.0 => "Of the time in all its waits:".into(),
        percent => format!("Of the time in the slowest {percent}% of waits:"),
    }
}

fn describe(cause: &Cause) -> String {
    let label = match cause.label.as_deref() {
        Some("/") => Some("the root cgroup"),
        label => label,
    };
    let what = match cause.kind {
        Kind::Behind => format!("behind {}", label.unwrap_or("other cgroups")),
        Kind::Own => "behind its own threads".into(),
        Kind::Throttled => format!(
            "throttled by the cpu.max of {}",
            label.unwrap_or("another cgroup")
        ),
        Kind::Realtime => "behind real-time tasks".into(),
        Kind::Interrupts => "behind interrupts".into(),
        Kind::Stolen => "stolen by the hypervisor".into(),
        Kind::Other => "on a CPU that was idle or waking".into(),
    };
    match &cause.comm {
        Some(comm) => format!("{what} ({comm})"),
        None => what,
    }
}

/// Each share with its words. Throttling is always there, as the first thing that people suspect.
pub fn causes(finding: &Finding) -> Vec<(f64, String)> {
    let shown = finding.causes.iter().take(MAX_SHOWN);
    let shown = shown.filter(|cause| cause.share_pct >= LEAST_SHOWN_PCT);
    let mut lines = Vec::from_iter(shown.map(|cause| (cause.share_pct, describe(cause))));
    let rest = 100.0 - lines.iter().map(|line| line.0).sum::<f64>();
    if rest >= 1.0 {
        lines.push((rest, "smaller causes".into()));
    }
    if finding.share_of(Kind::Throttled) < LEAST_SHOWN_PCT {
        lines.push((0.0, "throttled by cpu.max".into()));
    }
    lines
}

/// All that follows the causes, but for the command.
pub fn remarks(report: &Report, finding: &Finding) -> Vec<String> {
    let mut lines = Vec::new();
    if finding.waits > 0 {
        let (allowed, forbidden) = (finding.idle_allowed_pct, finding.idle_forbidden_pct);
        lines.push(format!(
            "A CPU that it may use was idle for {allowed:.0}% of that time."
        ));
        if forbidden >= LEAST_SHOWN_PCT {
            lines.push(format!(
                "Its affinity or cpuset kept it from an idle CPU for {forbidden:.0}%."
            ));
        }
        lines.push(format!(
            "In all, it waited for {:.1}% of the time in which it wanted a CPU.",
            finding.waiting_pct
        ));
        if (finding.waits as f64) * (1.0 - report.quantile) < FEW_WAITS {
            lines.push("These shares rest on fewer than ten waits; watch for longer.".into());
        }
    }
    if finding.guessed_waits > 0 {
        lines.push(format!(
            "{} outlasted the CPUs' history, and the part that was known stood in for the rest.",
            words::count(finding.guessed_waits, "wait")
        ));
    }
    lines.push(finding.advice.text.clone());
    lines
}

pub fn footer(report: &Report) -> String {
    format!(
        "Scheduler: {}. Watched for {:.1} s; {} lost.",
        report.scheduler,
        report.seconds,
        words::count(report.lost_events, "event")
    )
}

pub fn text(report: &Report) -> String {
    let mut lines = Vec::new();
    for finding in report.findings() {
        lines.push(summary(report, finding));
        if finding.waits > 0 {
            lines.push(causes_heading(report));
            let causes = causes(finding).into_iter();
            lines.extend(causes.map(|(share, words)| format!("{share:>5.0}%  {words}")));
        }
        lines.extend(remarks(report, finding));
        lines.extend(
            finding
                .advice
                .command
                .iter()
                .map(|command| format!("Try:  {command}")),
        );
        lines.push(String::new());
    }
    lines.push(footer(report));
    lines.iter().map(|line| one_line(line) + "\n").collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn figures_read_well() {
        let counts = [0, 999, 48_210, 1_000_005].map(super::with_commas);
        assert_eq!(counts, ["0", "999", "48,210", "1,000,005"]);
        assert_eq!(
            [0.999, 1.0 - 0.999, 1.0 - 0.99].map(super::percentage),
            [99.9, 0.1, 1.0]
        );
    }
}
