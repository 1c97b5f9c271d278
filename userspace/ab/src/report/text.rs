//! The report for a terminal.

use super::tables::{self, Table};
use super::{tuning, words};
use crate::analysis::Report;

pub fn text(report: &Report) -> String {
    let mut sections = Vec::new();
    for comparison in &report.comparisons {
        sections.push(section(
            &words::headline(report, comparison),
            words::explanation(report, comparison),
        ));
    }
    if let Some(search) = &report.tuning {
        let (headline, lines) = tuning::advice(search);
        sections.push(section(&headline, lines));
        sections.extend(tuning::table(search).map(table));
    }
    for (title, items) in tables::lists(report) {
        sections.push(section(
            &format!("{title}:"),
            items.iter().map(|item| format!("- {item}")),
        ));
    }
    for comparison in &report.comparisons {
        sections.extend(tables::hosts(report, comparison).map(table));
        sections.extend(tables::metrics(comparison).map(table));
    }
    sections.extend(tables::switching(report).map(table));
    let method = words::method(report)
        .into_iter()
        .map(|(label, value)| format!("{label:<10} {value}"));
    sections.push(section("Method:", method));
    words::printable(&sections.join("\n"))
}

fn section(title: &str, lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().fold(format!("{title}\n"), |text, line| {
        text + "  " + &line + "\n"
    })
}

fn table(table: Table) -> String {
    let width = |column: usize| {
        let widths = table.rows.iter().map(|row| row[column].chars().count());
        widths.max().unwrap_or(0).min(200)
    };
    let widths: Vec<usize> = (0..table.rows[0].len()).map(width).collect();
    let lines = table.rows.iter().map(|row| {
        let figures = row
            .iter()
            .zip(&widths)
            .skip(1)
            .map(|(cell, &width)| format!("  {cell:>width$}"));
        format!("{:<1$}", row[0], widths[0]) + &figures.collect::<String>()
    });
    section(&format!("{}:", table.title), lines.chain(table.footnotes))
}
