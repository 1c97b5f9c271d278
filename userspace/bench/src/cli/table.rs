//! Results as tables: a row for each figure and a column for each scheduler.

use scx_bench::results::Results;
use scx_bench::suite::{self, KERNEL};

/// One scheduler's ratio to the kernel's, for each program.
type Column = [(&'static str, f64)];

/// Three significant digits, or all before the point, in groups of three.
pub fn number(value: f64) -> String {
    let decimals = match value.abs() {
        0.0 | 99.95.. => 0,
        9.995.. => 1,
        _ => 2,
    };
    let mut text = format!("{value:.decimals$}");
    let first_digit = usize::from(value < 0.0);
    let mut group = text.find('.').unwrap_or(text.len());
    while group > first_digit + 3 {
        group -= 3;
        text.insert(group, ',');
    }
    text
}

/// The median, and half the range of the repeats in percent of it, unless that rounds to 0.
fn cell(summary: Option<[f64; 3]>) -> String {
    let Some([least, median, most]) = summary else {
        return "-".into();
    };
    match 50.0 * (most - least) / median.abs() {
        spread if spread.is_infinite() => format!("0 (to {})", number(most)),
        spread @ 0.5.. => format!("{} ±{spread:.0}%", number(median)),
        _ => number(median),
    }
}

/// Text from a file must not steer a terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// The heading, and then each experiment's name in a row of its own above its figures.
fn rows(results: &Results) -> Vec<Vec<String>> {
    let schedulers = results.distinct(|series| &series.scheduler);
    let name = |line: &&String| printable(line.strip_prefix("scx_").unwrap_or(line));
    let mut rows = vec![Vec::from_iter(
        [String::new()]
            .into_iter()
            .chain(schedulers.iter().map(name)),
    )];
    let figures = results.distinct(|series| (&series.experiment, &series.figure));
    for group in figures.chunk_by(|a, b| a.0 == b.0) {
        rows.push(vec![printable(group[0].0)]);
        for (experiment, figure) in group {
            let cells = schedulers
                .iter()
                .map(|line| cell(results.summary(line, experiment, figure)));
            rows.push(Vec::from_iter([printable(figure)].into_iter().chain(cells)));
        }
    }
    if schedulers.len() > 1 {
        rows.extend(ratios(
            results,
            &schedulers,
            &format!("speed, times the {KERNEL}'s"),
            suite::speeds,
        ));
        rows.extend(ratios(
            results,
            &schedulers,
            &format!("p99 at half load, times the {KERNEL}'s"),
            suite::tails,
        ));
    }
    rows
}

type Ratios = fn(&Results, &str) -> Vec<(&'static str, f64)>;

/// A row for each of the suite's programs that ran under the kernel's scheduler, and their mean.
fn ratios(results: &Results, schedulers: &[&String], title: &str, of: Ratios) -> Vec<Vec<String>> {
    let columns = Vec::from_iter(schedulers.iter().map(|line| of(results, line)));
    let row = |label: &str, value: &dyn Fn(&Column) -> f64| {
        let cell = |column: &Vec<_>| match value(column) {
            ratio if ratio.is_finite() => number(ratio),
            _ => "-".into(),
        };
        Vec::from_iter([label.into()].into_iter().chain(columns.iter().map(cell)))
    };
    let programs = columns[0].iter().enumerate();
    let mut rows = Vec::from_iter(
        programs.map(|(index, (program, _))| row(program, &|column| column[index].1)),
    );
    if rows.len() > 1 {
        rows.push(row("geometric mean", &suite::geometric_mean));
    }
    if !rows.is_empty() {
        rows.insert(0, vec![title.into()]);
    }
    rows
}

fn caption(results: &Results) -> String {
    let repeats = results
        .series
        .iter()
        .map(|series| series.values.len())
        .max()
        .unwrap_or(0);
    format!(
        "Linux {}, CPUs: {}, length: {}%, repeats: {repeats}. Medians, ± half the range.",
        printable(&results.kernel),
        results.cpus,
        results.length_pct
    )
}

pub fn text(results: &Results) -> String {
    let rows = rows(results);
    let width = |column: usize| {
        rows.iter()
            .filter_map(|row| Some(row.get(column)?.chars().count()))
            .max()
    };
    let widths = Vec::from_iter((0..).map_while(width).map(|width| width.min(200)));
    let mut text = caption(results) + "\n";
    for row in &rows {
        let indent = if row.len() > 1 { "  " } else { "" };
        let mut line = format!("{indent}{:<1$}", row[0], widths[0]);
        for (cell, width) in row.iter().zip(&widths).skip(1) {
            line += &format!("  {cell:>width$}");
        }
        text += line.trim_end();
        text += "\n";
    }
    text
}

pub fn markdown(results: &Results) -> String {
    let escape = |text: &String| {
        let special = ['\\', '|', '<', '[', '*', '`', '&'];
        special
            .iter()
            .fold(text.clone(), |text, &c| text.replace(c, &format!("\\{c}")))
    };
    let mut text = escape(&caption(results)) + "\n\n";
    for (index, row) in rows(results).iter().enumerate() {
        text += &match Vec::from_iter(row.iter().map(escape)).as_slice() {
            [experiment] => format!("| **{experiment}** |\n"),
            cells => format!("| {} |\n", cells.join(" | ")),
        };
        if index == 0 {
            text += &format!("|---|{}\n", "--:|".repeat(row.len() - 1));
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::{cell, number};

    #[test]
    fn numbers_keep_three_digits() {
        let shown = [0.0, 0.014, 9.996, 24.68, 99.96, 17_600.4, -1_234_567.0].map(number);
        assert_eq!(
            shown,
            ["0", "0.01", "10.0", "24.7", "100", "17,600", "-1,234,567"]
        );
    }

    #[test]
    fn a_spread_is_shown_where_there_is_one() {
        assert_eq!(cell(Some([90.0, 100.0, 130.0])), "100 ±20%");
        assert_eq!(cell(Some([99.9, 100.0, 100.1])), "100");
        assert_eq!(cell(Some([0.0, 0.0, 2.0])), "0 (to 2.00)");
        assert_eq!(cell(Some([0.0; 3])), "0");
        assert_eq!(cell(None), "-");
    }
}
