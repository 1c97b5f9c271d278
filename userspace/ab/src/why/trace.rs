//! The episodes in Chrome's trace event format, which Perfetto reads.
//!
//! Each episode is a process. Its first track has the wait, and each CPU has a track of its own.

use std::ops::Range;

use serde_json::{Value, json};

use super::Report;
use super::episode::Episode;
use super::finding::Finding;
use super::page;
use crate::probes::Role;

pub fn trace(report: &Report) -> String {
    let episodes = report.findings().flat_map(|finding| {
        let episodes = finding.scene.episodes.iter();
        episodes.map(move |episode| (finding, episode))
    });
    let events = (1..).zip(episodes);
    let events = events.flat_map(|(pid, (finding, episode))| events_of(pid, finding, episode));
    json!({"displayTimeUnit": "ns", "traceEvents": Vec::from_iter(events)}).to_string()
}

fn events_of(pid: u32, finding: &Finding, episode: &Episode) -> Vec<Value> {
    // Tracks are threads, whose numbers must differ from process to process.
    let tid = |track: usize| 1000 * pid as usize + track;
    let name = |what, track, name: &str| json!({"ph": "M", "name": what, "pid": pid, "tid": tid(track), "args": {"name": name}});
    // Every episode starts at zero, so that all are in sight together.
    let slice = |track, name: &str, span: &Range<u64>, args| {
        let start = span.start.saturating_sub(episode.window.start) as f64 / 1e3;
        let length = span.end.saturating_sub(span.start) as f64 / 1e3;
        json!({"ph": "X", "name": name, "pid": pid, "tid": tid(track), "ts": start, "dur": length, "args": args})
    };
    let title = format!("{}: {}", finding.subject, page::caption(episode));
    let mut events = vec![
        name("process_name", 0, &title),
        name("thread_name", 0, "wait"),
    ];
    for (cpu, span) in &episode.wait.legs {
        events.push(slice(0, &format!("queued on CPU {cpu}"), span, json!({})));
    }
    for span in &episode.wait.throttled {
        events.push(name("thread_name", 1, "cpu.max"));
        events.push(slice(1, "throttled", span, json!({})));
    }
    for (track, (cpu, runs)) in (2..).zip(&episode.lanes) {
        events.push(name("thread_name", track, &format!("CPU {cpu}")));
        events.extend(runs.iter().filter(|run| run.role != Role::Idle).map(|run| {
            let args = json!({
                "pid": run.pid,
                "cgroup": finding.scene.labels.get(&run.cgroup),
                "realtime": run.role == Role::Realtime,
                "interrupts_ns": run.interrupts_ns,
            });
            slice(track, &run.comm.name(), &run.span, args)
        }));
    }
    events
}
