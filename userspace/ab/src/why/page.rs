//! The report as one page, with a timeline for each of the longest waits.

use std::collections::HashMap;
use std::ops::Range;

use super::episode::Episode;
use super::finding::Finding;
use super::{Report, text};
use crate::names::one_line;
use crate::probes::{Role, Run};
use crate::report::document::{self, document};
use crate::report::svg::{self, Axis, Svg, WIDTH};
use crate::report::words;

const LEFT: f64 = 64.0;
const LANE: f64 = 30.0;
const BAR: f64 = 20.0;
/// Wider than any Latin letter of a label, in pixels.
const LETTER: f64 = 10.0;
/// The cgroups that ran longest have colours of their own.
const RIVAL_CLASSES: [&str; 3] = ["rival-1", "rival-2", "rival-3"];

fn escape(text: &str) -> String {
    svg::escape(&one_line(text))
}

fn paragraph(text: &str) -> String {
    format!("<p>{}</p>", escape(text))
}

pub fn page(report: &Report) -> String {
    let mut body: String = report
        .findings()
        .map(|finding| section(report, finding))
        .collect();
    body += &format!("<small>{}</small>\n", escape(&text::footer(report)));
    let title = match report.others.len() {
        0 => format!("Why {} waits", one_line(&report.first.subject)),
        _ => "Why the cgroups that suffer most wait".into(),
    };
    document(&title, include_str!("page.css"), &body)
}

fn section(report: &Report, finding: &Finding) -> String {
    let mut html = format!("<h2>{}</h2>", escape(&text::summary(report, finding)));
    if finding.waits > 0 {
        let rows = text::causes(finding).into_iter().map(|(share, words)| {
            let bar = format!(r#"<meter max="100" value="{share:.1}"></meter>"#);
            format!(
                "<li>{bar}<b>{share:.0}%</b><span>{}</span></li>",
                escape(&words)
            )
        });
        html += &paragraph(&text::causes_heading(report));
        html += &format!(r#"<ul class="causes">{}</ul>"#, String::from_iter(rows));
    }
    html += &paragraph(&text::remarks(report, finding).join(" "));
    if let Some(command) = &finding.advice.command {
        html += &format!("<pre>{}</pre>", escape(command));
    }
    if !finding.scene.episodes.is_empty() {
        let palette = Palette::new(finding);
        html += &format!("<h3>The longest waits</h3>{}", palette.legend());
        for episode in &finding.scene.episodes {
            let (plot, caption) = (timeline(episode, &palette), escape(&caption(episode)));
            html += &format!("<figure><figcaption>{caption}</figcaption>{plot}</figure>");
        }
    }
    format!("<section>{html}</section>\n")
}

pub fn caption(episode: &Episode) -> String {
    let wait = &episode.wait;
    let length = words::microseconds(wait.ns() as f64 / 1e3);
    format!("{} ({}) waited {length}", wait.comm.name(), wait.pid)
}

struct Palette<'a> {
    finding: &'a Finding,
    rivals: Vec<u64>,
}

impl<'a> Palette<'a> {
    fn new(finding: &'a Finding) -> Self {
        let mut times = HashMap::<u64, u64>::new();
        let lanes = finding
            .scene
            .episodes
            .iter()
            .flat_map(|episode| &episode.lanes);
        for run in lanes.flat_map(|(_, runs)| runs) {
            if run.role == Role::Normal && run.subject != Some(finding.scene.index) {
                *times.entry(run.cgroup).or_default() += run.span.end - run.span.start;
            }
        }
        let mut rivals = Vec::from_iter(times.keys().copied());
        rivals.sort_by_key(|cgroup| std::cmp::Reverse(times[cgroup]));
        rivals.truncate(RIVAL_CLASSES.len());
        Self { finding, rivals }
    }

    fn class(&self, run: &Run) -> &'static str {
        let rank = self.rivals.iter().position(|&rival| rival == run.cgroup);
        match run.role {
            Role::Idle => "idle",
            _ if run.subject == Some(self.finding.scene.index) => "own",
            Role::Realtime => "realtime",
            Role::Normal => rank.map_or("rival", |rank| RIVAL_CLASSES[rank]),
        }
    }

    fn label(&self, cgroup: u64) -> &str {
        let label = self.finding.scene.labels.get(&cgroup);
        label.map_or("an unknown cgroup", String::as_str)
    }

    fn tip(&self, run: &Run) -> String {
        let time = |ns: u64| words::microseconds(ns as f64 / 1e3);
        let who = match run.role {
            Role::Idle => "idle".into(),
            _ => format!(
                "{} ({}) in {}",
                run.comm.name(),
                run.pid,
                self.label(run.cgroup)
            ),
        };
        let interrupts = run.interrupts_ns.filter(|&ns| ns > 0);
        let interrupts = interrupts.map(|ns| format!("; {} of interrupts in this turn", time(ns)));
        let length = time(run.span.end - run.span.start);
        one_line(&format!(
            "{who}: {length}{}",
            interrupts.unwrap_or_default()
        ))
    }

    fn legend(&self) -> String {
        let rivals = self.rivals.iter().map(|&cgroup| self.label(cgroup));
        let entries = [("own", self.finding.subject.as_str())]
            .into_iter()
            .chain(RIVAL_CLASSES.into_iter().zip(rivals))
            .chain([
                ("rival", "other cgroups"),
                ("realtime", "real-time"),
                ("idle", "idle"),
                ("queued", "queued on this CPU"),
                ("throttled", "throttled"),
            ]);
        document::legend(entries.map(|(class, label)| (class, escape(label))))
    }
}

fn timeline(episode: &Episode, palette: &Palette) -> String {
    let wait = &episode.wait;
    let (unit, ns_per_unit) = if wait.ns() < 2_000_000 {
        ("µs", 1e3)
    } else {
        ("ms", 1e6)
    };
    let value = |ns: u64| ns.wrapping_sub(wait.span.start) as i64 as f64 / ns_per_unit;
    let ends = [episode.window.start, episode.window.end].map(value);
    let x = Axis::fit(ends, LEFT, WIDTH - 16.0);
    let across = |span: &Range<u64>| (x.pixel(value(span.start)), x.pixel(value(span.end)));

    let bottom = LANE * episode.lanes.len() as f64;
    let mut plot = Svg::new(bottom + 44.0, &one_line(&caption(episode)));
    plot.x_axis(
        x,
        (0.0, bottom),
        x.ticks(),
        &format!("{unit} since the wait began"),
    );
    for (lane, (cpu, runs)) in episode.lanes.iter().enumerate() {
        let top = LANE * lane as f64 + 2.0;
        plot.text("end", (LEFT - 4.0, top + BAR / 2.0), &format!("CPU {cpu}"));
        for run in runs {
            // Of thousands of short runs, the one at the start of each pixel is drawn.
            let (left, right) = across(&run.span);
            if left.ceil() == right.ceil() {
                continue;
            }
            let edges = (left.ceil(), right.ceil());
            plot.band_with_tip(
                palette.class(run),
                edges,
                (top, top + BAR),
                &palette.tip(run),
            );
            let comm = one_line(&run.comm.name());
            if run.role != Role::Idle && right - left > LETTER * comm.len() as f64 {
                plot.text("middle", ((left + right) / 2.0, top + BAR / 2.0), &comm);
            }
        }
        let below = (top + BAR + 1.0, top + BAR + 5.0);
        for (_, leg) in wait.legs.iter().filter(|leg| leg.0 == *cpu) {
            plot.band("queued", across(leg), below);
            let spells = wait.throttled.iter();
            let spells = spells.map(|spell| spell.start.max(leg.start)..spell.end.min(leg.end));
            for spell in spells.filter(|spell| !spell.is_empty()) {
                plot.band("throttled", across(&spell), below);
            }
        }
    }
    plot.finish()
}
