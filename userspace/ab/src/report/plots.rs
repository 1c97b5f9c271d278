//! The page's three kinds of plot.

use super::svg::{Axis, Svg, WIDTH};
use super::words;
use crate::analysis::Estimate;
use crate::histogram::Histogram;
use crate::plan::{self, PRIMARY};
use crate::results::{Period, Results};

pub const TOP: f64 = 8.0;
pub const AXIS_HEIGHT: f64 = 44.0;
const ROW_HEIGHT: f64 = 26.0;
const PLOT_BOTTOM: f64 = 260.0;
pub const PLOT_LEFT: f64 = 108.0;
pub const PLOT_RIGHT: f64 = WIDTH - 32.0;

/// The class that gives an arm its colour.
pub fn class(arm: usize) -> String {
    format!("arm-{}", plan::letter(arm))
}

/// A label, the arm that gives it its colour, and the effect.
pub type EffectRow<'a> = (String, usize, &'a Estimate);

fn shortened(label: &str) -> String {
    // A password is known by what follows it, so it is masked before the cut.
    let label = words::printable(label);
    if label.chars().count() <= 36 {
        label
    } else {
        label.chars().take(35).chain(['…']).collect()
    }
}

/// Each effect as a dot on its interval, over the band of the margin if there is one.
pub fn effects(
    mut rows: Vec<EffectRow>,
    margin_pct: Option<f64>,
    axis_title: &str,
) -> Option<String> {
    rows.retain(|(.., estimate)| estimate.effect_pct.is_some());
    if rows.is_empty() {
        return None;
    }
    let bottom = TOP + ROW_HEIGHT * rows.len() as f64;
    let margin = margin_pct.unwrap_or(0.0);
    let ends = rows
        .iter()
        .flat_map(|(.., e)| [e.effect_pct, e.ci_low_pct, e.ci_high_pct]);
    let ends: Vec<f64> = ends.flatten().chain([-margin, margin]).collect();
    // One huge effect must not flatten all the others.
    let compressed = rows.len() > 1 && ends.iter().any(|end| end.abs() > 200.0);
    let warp = |pct: f64| {
        if compressed {
            (pct / 20.0).asinh()
        } else {
            pct
        }
    };
    let x = Axis::fit(ends.into_iter().map(warp), 280.0, PLOT_RIGHT);
    let pixel = |pct| x.pixel(warp(pct));
    let mut ticks = x.ticks();
    if compressed {
        let marks = [-1e3, -100.0, -30.0, 0.0, 30.0, 100.0, 300.0, 1e3, 1e4, 1e5];
        ticks = marks.map(|pct| (warp(pct), pct.to_string())).into();
        ticks.retain(|tick| x.pixel(tick.0) > x.from && x.pixel(tick.0) < x.to);
    }
    ticks.iter_mut().for_each(|tick| tick.1.push('%'));

    let mut svg = Svg::new(
        bottom + AXIS_HEIGHT,
        "Effects with their confidence intervals",
    );
    svg.band("margin", (pixel(-margin), pixel(margin)), (TOP, bottom));
    svg.x_axis(x, (TOP, bottom), ticks, axis_title);
    svg.line("zero", [(pixel(0.0), TOP), (pixel(0.0), bottom)]);
    for (i, (label, arm, estimate)) in rows.iter().enumerate() {
        let (y, effect) = (TOP + ROW_HEIGHT * (i as f64 + 0.5), estimate.effect_pct?);
        svg.text("end", (x.from - 10.0, y), &shortened(label));
        if let Some(interval) = estimate.interval() {
            svg.line(
                &format!("interval {}", class(*arm)),
                [interval.low, interval.high].map(|end| (pixel(end), y)),
            );
        }
        let interval = estimate
            .interval()
            .map_or("no interval yet".into(), words::range);
        svg.dot(
            &class(*arm),
            (pixel(effect), y),
            &format!("{label}: {} ({interval})", words::percent(effect)),
        );
    }
    Some(svg.finish())
}

/// The primary metric of every period, with a strip above it that shows which arm ran.
pub fn timeline(run: &Results) -> Option<String> {
    let began = run.periods().next()?.time;
    let (unit, seconds) = match run.periods().last()?.time - began {
        ..300.0 => ("seconds", 1.0),
        ..18_000.0 => ("minutes", 60.0),
        _ => ("hours", 3600.0),
    };
    let when = |period: &Period, part: f64| (period.time + part * period.seconds - began) / seconds;
    let value = |period: &Period| {
        period
            .readings
            .get(PRIMARY)
            .ok()
            .filter(|_| period.void.is_none())
    };
    let x = Axis::fit(
        run.periods().flat_map(|p| [when(p, 0.0), when(p, 1.0)]),
        PLOT_LEFT,
        PLOT_RIGHT,
    );
    let y = Axis::fit(run.periods().filter_map(value), PLOT_BOTTOM, TOP + 18.0);

    let mut svg = Svg::new(
        PLOT_BOTTOM + AXIS_HEIGHT,
        "The primary metric in each period, by arm",
    );
    svg.x_axis(
        x,
        (y.to, y.from),
        x.ticks(),
        &format!("{unit} since the first period"),
    );
    svg.y_axis(y, x, y.ticks(), &shortened(&run.plan().metric.to_string()));
    svg.text("end", (x.from - 8.0, TOP + 5.0), "arm");
    let point = |period: &Period| Some((x.pixel(when(period, 0.5)), y.pixel(value(period)?)));
    for arm in 0..run.plan().arms.len() {
        svg.line(
            &format!("trace {}", class(arm)),
            run.periods_of(arm).filter_map(point),
        );
    }
    for period in run.periods() {
        let left = x.pixel(when(period, 0.0));
        svg.band(
            &class(period.arm),
            (left, x.pixel(when(period, 1.0)).max(left + 1.0)),
            (TOP, TOP + 10.0),
        );
        if let (Some(point), Some(value)) = (point(period), value(period)) {
            let tip = format!(
                "{}, block {}: {}",
                plan::letter(period.arm),
                period.block,
                words::number(value)
            );
            svg.dot(&format!("period {}", class(period.arm)), point, &tip);
        }
    }
    Some(svg.finish())
}

/// For each arm, the share of observations above each value. Both axes are logarithmic, since
/// schedulers differ in the tail.
pub fn tails(arms: &[Histogram], label: fn(f64) -> String, axis_title: &str) -> Option<String> {
    let curve = |histogram: &Histogram| -> Vec<(f64, f64)> {
        let total = histogram.count();
        let mut above = total;
        let corners = histogram.buckets().flat_map(|(from, to, count)| {
            above -= count;
            // The axis has no zero, so a curve ends at half an observation.
            [(from, above + count), (to, above.max(0.5))]
        });
        let drawable = corners.filter(|&(value, _)| value > 0.0);
        drawable
            .map(|(value, above)| (value.log10(), (above / total).log10()))
            .collect()
    };
    let curves: Vec<_> = arms.iter().map(curve).collect();
    let points = || curves.iter().flatten();
    points().next()?;
    let x = Axis::fit(points().map(|point| point.0), PLOT_LEFT, PLOT_RIGHT);
    let y = Axis::fit(
        points().map(|point| point.1).chain([0.0, -1.0]),
        PLOT_BOTTOM,
        TOP,
    );

    let mut svg = Svg::new(PLOT_BOTTOM + AXIS_HEIGHT, "Latency distributions, by arm");
    // Within a few decades, their thirds or tenths are marked too.
    let steps = match x.multiples(1.0).count() {
        0 => 10.0,
        1..=2 => 3.0,
        _ => 1.0,
    };
    let rounded = |power: f64| {
        format!("{:.0e}", 10f64.powf(power))
            .parse()
            .unwrap_or(f64::NAN)
    };
    let mut marks: Vec<f64> = x.multiples(1.0 / steps).map(rounded).collect();
    marks.dedup();
    svg.x_axis(
        x,
        (TOP, PLOT_BOTTOM),
        marks
            .iter()
            .map(|&mark| (mark.log10(), label(mark)))
            .collect(),
        axis_title,
    );
    let share = |power: f64| {
        format!(
            "{:.*}%",
            (-power - 2.0).max(0.0) as usize,
            10f64.powf(power + 2.0)
        )
    };
    svg.y_axis(
        y,
        x,
        y.multiples(1.0)
            .map(|power| (power, share(power)))
            .collect(),
        "share above that value",
    );
    for (arm, curve) in curves.iter().enumerate() {
        svg.line(
            &format!("tail {}", class(arm)),
            curve
                .iter()
                .map(|point| (x.pixel(point.0), y.pixel(point.1))),
        );
    }
    Some(svg.finish())
}

/// One dot for each period, in a row for each arm.
pub fn strips(arms: &[Vec<f64>], axis_title: &str) -> Option<String> {
    arms.iter().flatten().next()?;
    let bottom = TOP + ROW_HEIGHT * arms.len() as f64;
    let x = Axis::fit(arms.iter().flatten().copied(), PLOT_LEFT, PLOT_RIGHT);
    let mut svg = Svg::new(bottom + AXIS_HEIGHT, "Latency distributions, by arm");
    svg.x_axis(x, (TOP, bottom), x.ticks(), axis_title);
    for (arm, values) in arms.iter().enumerate() {
        let y = TOP + ROW_HEIGHT * (arm as f64 + 0.5);
        svg.text("end", (x.from - 8.0, y), &plan::letter(arm).to_string());
        // An even sample keeps a large fleet's page small.
        for &value in values.iter().step_by(values.len() / 500 + 1) {
            svg.dot(
                &format!("faint {}", class(arm)),
                (x.pixel(value), y),
                &words::number(value),
            );
        }
    }
    Some(svg.finish())
}
