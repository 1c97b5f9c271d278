//! The report as one page, with no scripts and nothing to fetch.

use super::document::document;
use super::plots::{self, EffectRow};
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
        let secondaries = comparison.secondary.iter();
        let further = comparison.further.iter().map(|f| EffectRow {
            label: f.title.clone(),
            arm,
            estimate: &f.estimate,
        });
        let rows = secondaries.map(|s| EffectRow {
            label: tables::starred(s),
            arm,
            estimate: &s.estimate,
        });
        body += &table(
            tables::metrics(comparison),
            plots::effects(further.chain(rows).collect(), None, "change against A"),
        );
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
    let Some(Table {
        title,
        rows,
        footnotes,
    }) = table
    else {
        return String::new();
    };
    let row = |(i, cells): (usize, &Vec<String>)| {
        format!("<tr>{}</tr>", all(if i == 0 { "th" } else { "td" }, cells))
    };
    let rows: String = rows.iter().enumerate().map(row).collect();
    let content = format!(
        "{}<table>{rows}</table>{}",
        plot.unwrap_or_default(),
        all("small", &footnotes)
    );
    section(&title, Some(content))
}

fn legend(fleet: &Fleet) -> String {
    let entry = |(arm, name): (usize, &plan::Arm)| {
        format!(
            "<li><i class=\"{}\"></i>{} {}</li>",
            plots::class(arm),
            plan::letter(arm),
            tag("code", &name.to_string())
        )
    };
    format!(
        "<ul class=\"legend\">{}</ul>",
        fleet
            .plan()
            .arms
            .iter()
            .enumerate()
            .map(entry)
            .collect::<String>()
    )
}

fn primary_effects(report: &Report) -> Option<String> {
    let mut rows = Vec::new();
    for (
        Comparison {
            letter,
            arm: name,
            estimate,
            by_host,
            ..
        },
        arm,
    ) in report.comparisons.iter().zip(1..)
    {
        let label = if by_host.is_empty() {
            format!("{letter}: {name}")
        } else {
            format!("{letter} on all hosts")
        };
        rows.push(EffectRow {
            label,
            arm,
            estimate,
        });
        rows.extend(by_host.iter().map(|h| EffectRow {
            label: format!("{letter} on {}", h.host),
            arm,
            estimate: &h.estimate,
        }));
    }
    let axis_title = match report.plan.better {
        Better::Higher => "← worse     change against A     better →",
        Better::Lower => "← better     change against A     worse →",
    };
    let plot = plots::effects(rows, Some(report.plan.margin_pct), axis_title)?;
    Some(figure(
        plot,
        &format!(
            "Bars are confidence intervals. The band is the margin, ±{}%.",
            report.plan.margin_pct
        ),
    ))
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
    let primary = plots::tails(
        &merged(PRIMARY),
        |value| value.to_string(),
        "the primary metric",
    )
    .map(|plot| {
        figure(
            plot,
            "The share of the primary metric's observations that exceeded each value.",
        )
    });
    let waits = plots::tails(
        &merged(WAIT_HISTOGRAM),
        words::microseconds,
        "run-queue wait",
    )
    .map(|plot| {
        figure(
            plot,
            "The share of all run-queue waits that lasted longer than each time.",
        )
    })
    .or_else(|| {
        let means = arms().map(|arm| {
            readings(arm)
                .filter_map(|r| r.get(WAIT_MEAN).ok())
                .collect()
        });
        let plot = plots::strips(&means.collect::<Vec<_>>(), "mean run-queue wait (µs)")?;
        Some(figure(
            plot,
            "One dot for each period. With --wait-percentiles, every single wait is counted.",
        ))
    });
    let figures: String = primary.into_iter().chain(waits).collect();
    (!figures.is_empty()).then(|| legend(fleet) + &figures)
}
