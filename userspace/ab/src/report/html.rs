//! The report as one page, with no scripts and nothing to fetch.

use super::document::{self, document};
use super::plots;
use super::svg::escape;
use super::tables::{self, Table};
use super::{tuning, words};
use crate::analysis::{Comparison, Fleet, Report};
use crate::histogram::Histogram;
use crate::metrics::neutral::{WAIT_HISTOGRAM, WAIT_MEAN};
use crate::plan::{self, Better, PRIMARY};

/// Of a larger fleet, only this many runs get a timeline.
const MAX_TIMELINES: usize = 12;

pub fn html(report: &Report, fleet: &Fleet) -> String {
    let mut body: String = report
        .comparisons
        .iter()
        .map(|comparison| verdict(report, comparison))
        .collect();
    if let Some(search) = &report.tuning {
        let (headline, lines) = tuning::advice(search);
        body += &section(&headline, Some(all("p", &lines)));
        body += &table(tuning::table(search), None);
        let plots = tuning::plots(search, &words::primary_name(&report.plan.metric));
        body += &section(
            "The search",
            plots.map(|plots| figure(plots, tuning::CAPTION)),
        );
    }
    for (title, items) in tables::lists(report) {
        body += &section(title, Some(format!("<ul>{}</ul>", all("li", items))));
    }
    body += &section("Effect on the primary metric", primary_effects(report));
    body += &section("Timeline", timelines(fleet));
    body += &section("Latency distributions", distributions(fleet));
    for (comparison, arm) in report.comparisons.iter().zip(1..) {
        body += &table(tables::hosts(report, comparison), None);
        let (further, secondary) = (comparison.further.iter(), comparison.secondary.iter());
        let further = further.map(|f| (f.title.clone(), arm, &f.estimate));
        let rows = further.chain(secondary.map(|s| (tables::starred(s), arm, &s.estimate)));
        let plot = plots::effects(rows.collect(), None, "change against A");
        body += &table(tables::metrics(comparison), plot);
    }
    body += &table(tables::switching(report), None);
    body += &table(tables::in_effect(report), None);
    let method = words::method(report)
        .into_iter()
        .map(|(label, value)| tag("dt", label) + &tag("dd", &value));
    body += &section(
        "Method",
        Some(format!("<dl>{}</dl>", method.collect::<String>())),
    );

    let title = match &report.hosts[..] {
        [host] => format!("Scheduler comparison on {}", host.name),
        hosts => format!("Scheduler comparison on {} hosts", hosts.len()),
    };
    let provenance = tag("small", &words::provenance(report));
    document(&title, "", &format!("{provenance}\n{body}"))
}

fn tag(name: &str, text: &str) -> String {
    format!("<{name}>{}</{name}>", escape(text))
}

fn all(name: &str, texts: &[String]) -> String {
    texts.iter().map(|text| tag(name, text)).collect()
}

fn section(title: &str, content: Option<String>) -> String {
    content
        .map(|content| format!("<section>{}{content}</section>\n", tag("h2", title)))
        .unwrap_or_default()
}

fn figure(plot: String, caption: &str) -> String {
    format!("<figure>{plot}{}</figure>", tag("figcaption", caption))
}

fn verdict(report: &Report, comparison: &Comparison) -> String {
    format!(
        "<section class=\"verdict {}\">{}{}{}</section>\n",
        comparison.verdict.words().replace(' ', "-"),
        tag("h2", &words::headline(report, comparison)),
        tag("small", &format!("Metric: {}", words::metric(report))),
        all("p", &words::explanation(report, comparison))
    )
}

fn table(table: Option<Table>, plot: Option<String>) -> String {
    let Some(table) = table else {
        return String::new();
    };
    let row = |(i, cells): (usize, &Vec<String>)| {
        format!("<tr>{}</tr>", all(if i == 0 { "th" } else { "td" }, cells))
    };
    let rows: String = table.rows.iter().enumerate().map(row).collect();
    let (plot, footnotes) = (plot.unwrap_or_default(), all("small", &table.footnotes));
    let content = format!("{plot}<table>{rows}</table>{footnotes}");
    section(&table.title, Some(content))
}

fn legend(fleet: &Fleet) -> String {
    let entries = fleet.plan().arms.iter().enumerate().map(|(arm, name)| {
        let name = tag("code", &name.to_string());
        (plots::class(arm), format!("{} {name}", plan::letter(arm)))
    });
    document::legend(entries)
}

fn primary_effects(report: &Report) -> Option<String> {
    let mut rows = Vec::new();
    for (comparison, arm) in report.comparisons.iter().zip(1..) {
        let letter = comparison.letter;
        let label = match comparison.by_host[..] {
            [] => format!("{letter}: {}", comparison.arm),
            _ => format!("{letter} on all hosts"),
        };
        rows.push((label, arm, &comparison.estimate));
        let hosts = comparison.by_host.iter();
        rows.extend(hosts.map(|h| (format!("{letter} on {}", h.host), arm, &h.estimate)));
    }
    let axis_title = match report.plan.better {
        Better::Higher => "← worse     change against A     better →",
        Better::Lower => "← better     change against A     worse →",
    };
    let margin = report.plan.margin_pct;
    let plot = plots::effects(rows, Some(margin), axis_title)?;
    let caption = format!("Bars are confidence intervals. The band is the margin, ±{margin}%.");
    Some(figure(plot, &caption))
}

fn timelines(fleet: &Fleet) -> Option<String> {
    let plotted = fleet.runs().filter_map(|run| {
        Some(figure(
            plots::timeline(run)?,
            &format!("The primary metric on {}.", run.host()?.name),
        ))
    });
    let mut figures: String = plotted.take(MAX_TIMELINES).collect();
    if fleet.runs().count() > MAX_TIMELINES {
        figures += &tag(
            "small",
            "For any other host's timeline, report on its folder alone.",
        );
    }
    (!figures.is_empty()).then(|| legend(fleet) + &figures)
}

fn distributions(fleet: &Fleet) -> Option<String> {
    let arms = || 0..fleet.plan().arms.len();
    let readings = |arm| {
        fleet
            .runs()
            .flat_map(move |run| run.periods_of(arm))
            .map(|period| &period.readings)
    };
    let merged = |name: &str| -> Vec<Histogram> {
        let of_arm = |arm| {
            readings(arm)
                .filter_map(|r| r.histograms.get(name))
                .flat_map(Histogram::buckets)
                .collect()
        };
        arms().map(of_arm).collect()
    };
    let tails = |name, label, axis_title, caption| {
        Some(figure(
            plots::tails(&merged(name), label, axis_title)?,
            caption,
        ))
    };
    let caption = "The share of the primary metric's observations that exceeded each value.";
    let primary = tails(PRIMARY, |v| v.to_string(), "the primary metric", caption);
    let caption = "The share of all run-queue waits that lasted longer than each time.";
    let waits = tails(
        WAIT_HISTOGRAM,
        words::microseconds,
        "run-queue wait",
        caption,
    );
    let waits = waits.or_else(|| {
        let means = |arm| readings(arm).flat_map(|r| r.get(WAIT_MEAN)).collect();
        let means = Vec::from_iter(arms().map(means));
        let plot = plots::strips(&means, "mean run-queue wait (µs)")?;
        let caption =
            "One dot for each period. With --wait-percentiles, every single wait is counted.";
        Some(figure(plot, caption))
    });
    let figures: String = primary.into_iter().chain(waits).collect();
    (!figures.is_empty()).then(|| legend(fleet) + &figures)
}
