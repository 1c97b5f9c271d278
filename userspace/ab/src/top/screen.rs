//! One display of `top`.

use super::{Distribution, Frame, Order, Row, TopArgs};
use crate::names::one_line;
use crate::probes::Grouping;
use crate::report::words;

const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// A histogram's columns, a factor of √10 apart from 1 µs; the last takes 0.3 s and more.
const COLUMNS: usize = 12;
const SCALE: &str = "1µs   1ms   ";
const WIDEST_NAME: usize = 40;

pub fn render(frame: &Frame, args: &TopArgs) -> String {
    let heading = match args.grouping() {
        Grouping::Comm => "command",
        Grouping::Cgroup => "cgroup",
    };
    let order = match args.sort {
        Order::Harm => "most harmed",
        Order::Wait => "most waiting",
        Order::P99 => "longest p99",
        Order::Throttled => "most throttled",
    };
    let lost = match frame.lost_events {
        0 => String::new(),
        lost => format!(" Lost: {}.", words::count(lost, "event")),
    };
    let shown = &frame.groups[..args.rows.min(frame.groups.len())];
    let widths = shown.iter().map(|row| row.label.chars().count());
    let width = widths.max().unwrap_or(0).clamp(15, WIDEST_NAME);
    let mut text = format!(
        "Scheduler: {}. The last {:.1} s, {order} first; harm and throttled in ms per second.{lost}\n\
         {heading:<width$}   harm throttled   runs/s  wait p50      p99 |{SCALE}|   run p50      p99 |{SCALE}|\n",
        one_line(&frame.scheduler),
        frame.seconds
    );
    for row in shown {
        let Row { wait, run, .. } = row;
        let [harm, throttled] = [row.harm_us, row.throttled_us].map(|us| us / 1e3 / frame.seconds);
        text += &format!(
            "{:<width$} {harm:>6.0} {throttled:>9.0} {:>8.0}  {}  {}\n",
            shortened(&one_line(&row.label), width),
            run.count as f64 / frame.seconds,
            cells(wait),
            cells(run)
        );
    }
    text
}

/// The middle of a long name says the least: it is a pod's hash, or a path's inner levels.
fn shortened(name: &str, width: usize) -> String {
    let mut letters = Vec::from_iter(name.chars());
    if let Some(excess) = letters.len().checked_sub(width + 1) {
        letters.splice(width / 2..width / 2 + excess + 2, ['…']);
    }
    String::from_iter(letters)
}

fn cells(times: &Distribution) -> String {
    let mut columns = [0.0; COLUMNS];
    for (from, _, count) in times.histogram_us.buckets() {
        columns[((2.0 * from.log10()) as usize).min(COLUMNS - 1)] += count;
    }
    let tallest = columns.into_iter().fold(1.0, f64::max);
    // Rounding up keeps a rare long wait visible.
    let bars = columns.map(|count| BARS[(8.0 * count / tallest).ceil() as usize]);
    let [p50, p99] =
        [times.p50_us, times.p99_us].map(|us| us.map_or("-".into(), words::microseconds));
    format!("{p50:>8} {p99:>8} |{}|", String::from_iter(bars))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_long_name_loses_its_middle() {
        let shortened = ["abcdef", "abcdéfg", "abcdefghijk"].map(|name| super::shortened(name, 6));
        assert_eq!(shortened, ["abcdef", "abc…fg", "abc…jk"]);
    }
}
