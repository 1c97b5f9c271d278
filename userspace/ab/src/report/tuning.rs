//! A search in words, as a table, and as plots of the metric against each setting.

use super::plots::{self, AXIS_HEIGHT, PLOT_LEFT, PLOT_RIGHT, TOP};
use super::svg::{Axis, Svg};
use super::tables::Table;
use super::words;
use crate::analysis::{BEST_FILE, Tuning, TuningOutcome, Varied};
use crate::tune::space::text;

const PLOT_BOTTOM: f64 = 170.0;
/// The least room between two labels of an axis.
const LABEL_WIDTH: f64 = 70.0;
/// The arm whose colour the page also gives to failures.
const VERMILION: usize = 6;

pub const CAPTION: &str = "Each dot is a period of the search, in which other settings varied too. \
    Grey is the arm as it was given, the line marks the search's choice, and dots above the plot tripped a guard.";

/// What to do now, and the lines that go with it.
pub fn advice(tuning: &Tuning) -> (String, Vec<String>) {
    let mut lines = Vec::new();
    let headline = match (tuning.outcome, &tuning.config, &tuning.scheduler) {
        (TuningOutcome::Searching, ..) => format!(
            "The search is unfinished, after {} of {} periods; --resume continues it.",
            tuning.periods, tuning.periods_planned
        ),
        (TuningOutcome::Confirming, ..) => "The search's winner is not yet confirmed; --resume continues its blocks.".into(),
        (TuningOutcome::Won, Some(_), Some(scheduler)) => {
            lines.push(format!("Load it with `{scheduler} --config DIR/{BEST_FILE}`, or make it the unit's file."));
            format!("Use {BEST_FILE}: the search's winner beat the baseline in fresh blocks.")
        }
        (TuningOutcome::Won, ..) => "Use B: the search's winner beat the baseline in fresh blocks. It takes no configuration file.".into(),
        (TuningOutcome::Keep, ..) => "Keep what you have: nothing that the search found was shown to be better.".into(),
    };
    let trips = tuning
        .trials
        .iter()
        .filter(|trial| trial.tripped.is_some())
        .count();
    lines.extend((trips > 0).then(|| {
        format!(
            "A guard tripped in {} of the search.",
            words::count(trips as u64, "period")
        )
    }));
    (headline, lines)
}

fn name(tuning: &Tuning, varied: &Varied) -> String {
    if tuning
        .settings
        .iter()
        .all(|other| other.arm_index == varied.arm_index)
    {
        return varied.name.clone();
    }
    format!("{} of {}", varied.name, varied.arm)
}

pub fn table(tuning: &Tuning) -> Option<Table> {
    tuning.winner.as_ref()?;
    let rows = tuning.settings.iter().map(|varied| {
        let chosen = if varied.chosen.is_null() {
            "-".into()
        } else {
            text(&varied.chosen)
        };
        let relevance = varied
            .relevance
            .map_or("-".into(), |p| format!("{:.0}%", 100.0 * p));
        vec![name(tuning, varied), text(&varied.given), chosen, relevance]
    });
    let heading = ["setting", "given", "in B", "matters"]
        .map(String::from)
        .into();
    Some(Table {
        title: format!(
            "Settings, after {} of search",
            words::count(tuning.periods.into(), "period")
        ),
        rows: [heading].into_iter().chain(rows).collect(),
        footnotes: vec![
            "matters: the model's belief that the setting has any effect. It is no test.".into(),
        ],
    })
}

pub fn plots(tuning: &Tuning, metric: &str) -> Option<String> {
    let plots = tuning
        .settings
        .iter()
        .map(|varied| plot(tuning, varied, metric));
    plots.reduce(|all, one| all + &one)
}

fn plot(tuning: &Tuning, varied: &Varied, metric: &str) -> String {
    let knob = &varied.knob;
    let numbers = knob.levels.iter().any(|level| level.position.is_some());
    let place = |level: usize| {
        knob.levels[level]
            .position
            .unwrap_or(if numbers { -0.15 } else { level as f64 })
    };
    let trials = || {
        tuning
            .trials
            .iter()
            .zip(1..)
            .filter(|(trial, _)| trial.arm_index == varied.arm_index)
    };
    let x = Axis::fit((0..knob.levels.len()).map(place), PLOT_LEFT, PLOT_RIGHT);
    let y = Axis::fit(
        trials().filter_map(|(trial, _)| trial.value),
        PLOT_BOTTOM,
        TOP + 18.0,
    );

    let mut ticks: Vec<(f64, String)> = Vec::new();
    for (index, level) in knob.levels.iter().enumerate() {
        if ticks
            .last()
            .is_none_or(|last| x.pixel(place(index)) - x.pixel(last.0) >= LABEL_WIDTH)
        {
            ticks.push((place(index), text(&level.value)));
        }
    }
    let title = name(tuning, varied);
    let mut svg = Svg::new(
        PLOT_BOTTOM + AXIS_HEIGHT,
        &format!("The metric against {title}"),
    );
    svg.x_axis(x, (y.to, y.from), ticks, &title);
    svg.y_axis(y, x, y.ticks(), metric);
    if !varied.chosen.is_null() {
        let chosen = x.pixel(place(knob.level_in(&tuning.changes)));
        svg.line(
            &format!("interval faint {}", plots::class(1)),
            [(chosen, y.to), (chosen, y.from)],
        );
    }
    for (trial, number) in trials() {
        let level = knob.level_in(&trial.changes);
        let (colour, height, said) = match (&trial.tripped, trial.value) {
            (None, Some(value)) => (
                usize::from(!trial.changes.is_empty()),
                y.pixel(value),
                words::number(value),
            ),
            (why, _) => (VERMILION, TOP + 4.0, why.clone().unwrap_or_default()),
        };
        let tip = format!(
            "trial {number}, at {}: {said}",
            text(&knob.levels[level].value)
        );
        svg.dot(&plots::class(colour), (x.pixel(place(level)), height), &tip);
    }
    svg.finish()
}
