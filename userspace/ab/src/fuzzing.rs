//! What the targets in `fuzz/` call. Any panic is a finding.

use crate::analysis::{Fleet, Report};
use crate::metrics::openmetrics;
use crate::metrics::selector::Selector;
use crate::{report, results};

/// Results that are accepted must make a report in every form.
pub fn results_file(bytes: &[u8]) {
    let Ok(results) = results::parse(bytes) else {
        return;
    };
    let sources = [("fuzzed".into(), results)];
    if let Ok(fleet) = Fleet::pool(&sources) {
        let report = Report::new(&fleet);
        std::hint::black_box((report::text(&report), report::html(&report, &fleet)));
    }
}

/// The first line is the selector, and the rest the page.
pub fn metric_text(text: &str) {
    if let Some((Ok(selector), page)) = text
        .split_once('\n')
        .map(|(first, page)| (first.parse::<Selector>(), page))
    {
        let _ = openmetrics::select(&selector, None, page);
    }
}
