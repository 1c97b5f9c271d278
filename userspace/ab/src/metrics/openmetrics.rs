//! One metric out of a page in the OpenMetrics or Prometheus text format.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::edge::{Edge, Value};
use super::http::Access;
use super::selector::{self, Labels, Selector};
use crate::job::last_line;

const MAX_BUCKETS: usize = 10_000;

/// What the user says that a series is.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Counter,
    Gauge,
}

pub fn scrape(
    url: &str,
    access: &Access,
    selector: &Selector,
    kind: Option<Kind>,
    timeout: Duration,
) -> Result<Edge> {
    // Unless it is told otherwise, an exporter turns `a.b` into `a_b`, which is then the name to ask for.
    let accept = if selector.has_quoted_names() {
        "text/plain;version=1.0.0;escaping=allow-utf-8, text/plain;q=0.7, */*;q=0.5"
    } else {
        "text/plain, */*;q=0.5"
    };
    let answer = access
        .get(url, accept, timeout)
        .and_then(|answer| answer.success());
    let answer = answer.context("cannot scrape the metric's page")?;
    Ok(Edge {
        at: answer.at,
        ..select(selector, kind, &answer.body)?
    })
}

/// The samples that share a set of labels, by the suffix of their names.
#[derive(Default)]
struct Samples {
    plain: Option<f64>,
    total: Option<f64>,
    sum: Option<f64>,
    count: Option<f64>,
    buckets: Vec<(f64, f64)>,
}

/// All that a page has under one name.
#[derive(Default)]
struct Family<'a> {
    declared: Option<&'a str>,
    series: BTreeMap<Labels, Samples>,
    /// The newest timestamp.
    stamp: Option<f64>,
}

impl<'a> Family<'a> {
    fn read(selector: &Selector, page: &'a str) -> Result<Self> {
        let mut family = Self::default();
        for line in page.trim_start_matches('\u{feff}').lines().map(str::trim) {
            if let Some(comment) = line.strip_prefix('#') {
                if let Some(subject) = comment.trim_start().strip_prefix("TYPE")
                    && let Some((name, kind)) = selector::split_name(subject.trim_start())
                    && name == selector.name
                {
                    family.declared = Some(kind.trim());
                }
            } else if line.starts_with('{') || line.starts_with(&selector.name) {
                let added = family.add(selector, line);
                let line = last_line(line).unwrap_or_default();
                added.with_context(|| format!("cannot make sense of `{line}`"))?;
            }
        }
        Ok(family)
    }

    fn add(&mut self, selector: &Selector, line: &str) -> Option<()> {
        let (name, mut labels, rest) = selector::split_series(line)?;
        let suffix = name.strip_prefix(&selector.name);
        let Some(suffix @ ("" | "_total" | "_sum" | "_count" | "_bucket")) = suffix else {
            return Some(());
        };
        if !selector.accepts(&labels) {
            return Some(());
        }
        // An exemplar may follow the value and the timestamp.
        let mut fields = rest
            .split('#')
            .next()?
            .split_whitespace()
            .map(|field| field.parse::<f64>().ok());
        let value = fields.next()??;
        if let Some(stamp) = fields.next() {
            self.stamp = Some(stamp?.max(self.stamp.unwrap_or(f64::MIN)));
        }
        if suffix == "_bucket" {
            let bound = labels.iter().position(|(name, _)| name == "le")?;
            let bound = labels.remove(bound).1.parse().ok()?;
            let buckets = &mut self.series.entry(labels).or_default().buckets;
            buckets.push((bound, value));
            return (buckets.len() <= MAX_BUCKETS).then_some(());
        }
        let samples = self.series.entry(labels).or_default();
        let slot = match suffix {
            "_total" => &mut samples.total,
            "_sum" => &mut samples.sum,
            "_count" => &mut samples.count,
            _ => &mut samples.plain,
        };
        *slot = Some(value);
        Some(())
    }

    fn values(&self, value: impl Fn(&Samples) -> Option<Value>) -> Option<BTreeMap<String, Value>> {
        let series = self.series.iter();
        let series =
            series.filter_map(|(labels, samples)| Some((format!("{labels:?}"), value(samples)?)));
        Some(BTreeMap::from_iter(series)).filter(|series| !series.is_empty())
    }
}

impl Samples {
    fn distribution(&self) -> Option<Value> {
        let mut buckets = self.buckets.clone();
        buckets.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (sum, count) = (self.sum, self.count?);
        (sum.is_some() || !buckets.is_empty()).then_some(Value::distribution(sum, count, buckets))
    }
}

/// Each series that `selector` picks. The user's word on their `kind` outranks the page's.
pub fn select(selector: &Selector, kind: Option<Kind>, page: &str) -> Result<Edge> {
    let (name, family) = (&selector.name, Family::read(selector, page)?);
    let named_as_counter = ["_total", "_count", "_sum", "_bucket"]
        .iter()
        .any(|suffix| name.ends_with(suffix));
    let plain_kind = kind.or(match family.declared {
        Some("gauge") => Some(Kind::Gauge),
        Some("counter") => Some(Kind::Counter),
        _ => named_as_counter.then_some(Kind::Counter),
    });
    let plain = family.values(|samples| match plain_kind? {
        Kind::Counter => samples.plain.map(Value::Counter),
        Kind::Gauge => samples.plain.map(Value::Gauge),
    });
    let has_plain = family
        .series
        .values()
        .any(|samples| samples.plain.is_some());
    let totals = || family.values(|samples| samples.total.map(Value::Counter));
    let series = match plain {
        Some(series) => {
            ensure!(
                plain_kind == Some(Kind::Counter) || series.len() == 1,
                "{} series of the gauge {name} match; add labels",
                series.len()
            );
            Some(series)
        }
        None if plain_kind == Some(Kind::Counter) => totals().or_else(|| {
            family
                .values(Samples::distribution)
                .filter(|_| kind.is_none())
        }),
        None if kind.is_some() => None,
        None => family
            .values(Samples::distribution)
            .or_else(|| totals().filter(|_| !has_plain)),
    };
    match (series, family.declared) {
        (Some(series), _) => Ok(Edge {
            at: Instant::now(),
            stamp: family.stamp,
            series,
        }),
        (None, Some("summary")) if has_plain => {
            bail!("a summary's quantiles span more than one period; use a histogram")
        }
        _ if has_plain => {
            bail!(
                "no `# TYPE` line says whether {name} is a counter or a gauge; give --metric-kind"
            )
        }
        _ if kind.is_some() && !family.series.is_empty() => {
            bail!("{name} is not of that kind; leave out --metric-kind")
        }
        _ => bail!("the page has no series of {name} with those labels"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGE: &str = r#"# HELP requests Served.
# TYPE requests counter
requests_total{code="200",path="/a\"}#"} 10 1700000001.5 # {trace="x"} 1
requests_total{code="200",path="/b",} 5e0 1700000000
requests_total{code="500"} 2
requests_created{code="200"} 1700000000
# TYPE queue gauge
queue{shard="0"} 3
queue{shard="1"} 4
# TYPE latency histogram
latency_bucket{op="a",le="+Inf"} 9
latency_bucket{op="a",le="0.1"} 4
latency_bucket{op="b",le="0.1"} 1
latency_bucket{op="b",le="+Inf"} 1
latency_sum{op="a"} 1.5
latency_sum{op="b"} 0.5
latency_count{op="a"} 9
latency_count{op="b"} 1
# TYPE pause summary
pause{quantile="0.99"} 7
pause_sum 3
pause_count 2
untyped 1
# TYPE "http.größe" gauge
{"http.größe","net.peer"="a b"} 8
{"net.peer"="c","http.größe"} 9
{"rpc.time_sum"} 6
{"rpc.time_count"} 3
# EOF
"#;

    fn values(page: &str, selector: &str, kind: Option<Kind>) -> Result<Vec<Value>, String> {
        let edge = selector
            .parse()
            .and_then(|selector| select(&selector, kind, page));
        Ok(edge
            .map_err(|why| why.to_string())?
            .series
            .into_values()
            .collect())
    }

    fn counters(counts: &[f64]) -> Vec<Value> {
        counts.iter().copied().map(Value::Counter).collect()
    }

    fn distribution(sum: f64, count: f64, buckets: &[(f64, f64)]) -> Value {
        Value::distribution(Some(sum), count, buckets.into())
    }

    #[test]
    fn keeps_series_apart_however_the_lines_end() {
        for page in [
            PAGE.into(),
            format!("\u{feff}{}", PAGE.replace('\n', "\r\n\r\n")),
        ] {
            let of = |selector| values(&page, selector, None).unwrap();
            assert_eq!(of("requests"), counters(&[10.0, 5.0, 2.0]));
            assert_eq!(
                of(r#"requests_total{ code = "200" }"#),
                counters(&[10.0, 5.0])
            );
            assert_eq!(of(r#"requests{path="/a\"}#"}"#), counters(&[10.0]));
            assert_eq!(of(r#"queue{shard="1"}"#), [Value::Gauge(4.0)]);
            assert_eq!(of("latency_count"), counters(&[9.0, 1.0]));
            assert_eq!(of(r#"latency_bucket{le="0.1"}"#), counters(&[4.0, 1.0]));
            let histograms = [
                distribution(1.5, 9.0, &[(0.1, 4.0), (f64::INFINITY, 9.0)]),
                distribution(0.5, 1.0, &[(0.1, 1.0), (f64::INFINITY, 1.0)]),
            ];
            assert_eq!(of("latency"), histograms);
            assert_eq!(of("pause"), [distribution(3.0, 2.0, &[])]);
            let edge = select(&"requests".parse().unwrap(), None, &page).unwrap();
            assert_eq!(edge.stamp, Some(1700000001.5));
        }
    }

    #[test]
    fn operators_mean_what_they_do_in_promql() {
        for (labels, want) in [
            (r#"code!="200""#, &[2.0][..]),
            (r#"code=~"2..|5\d\d""#, &[10.0, 5.0, 2.0]),
            (r#"code=~"5\\d+""#, &[2.0]),
            (r#"code!~'5.*',path!="/b""#, &[10.0]),
            (r#"path="""#, &[2.0]),
            (r#"path=~".+""#, &[10.0, 5.0]),
        ] {
            let selector = format!("requests{{{labels}}}");
            assert_eq!(
                values(PAGE, &selector, None),
                Ok(counters(want)),
                "{labels}"
            );
        }
    }

    #[test]
    fn quoted_names_and_untyped_series_are_read() {
        let of = |selector, kind| values(PAGE, selector, kind).unwrap();
        assert_eq!(
            of(r#"{"http.größe","net.peer"="a b"}"#, None),
            [Value::Gauge(8.0)]
        );
        assert_eq!(
            of(r#"{"net.peer"!~"a.*","http.größe"}"#, None),
            [Value::Gauge(9.0)]
        );
        assert_eq!(of(r#"{"rpc.time"}"#, None), [distribution(6.0, 3.0, &[])]);
        assert_eq!(of("untyped", Some(Kind::Gauge)), [Value::Gauge(1.0)]);
        assert_eq!(of("untyped", Some(Kind::Counter)), counters(&[1.0]));
        assert_eq!(of("queue", Some(Kind::Counter)), counters(&[3.0, 4.0]));
    }

    #[test]
    fn what_is_absent_or_ambiguous_is_an_error() {
        for (selector, complaint) in [
            ("absent", "no series"),
            (r#"requests{code="404"}"#, "no series"),
            (r#"requests{code=~"2"}"#, "no series"),
            (r#"requests{code=~"2)|(5"}"#, "regular expression"),
            ("queue", "add labels"),
            ("untyped", "--metric-kind"),
            (r#"pause{quantile="0.99"}"#, "histogram"),
            (r#"requests{code>"2"}"#, "operators"),
            (r#"{code="200"}"#, "NAME"),
            ("rate(requests[1m])", "--metric-query"),
        ] {
            let error = values(PAGE, selector, None).unwrap_err();
            assert!(error.contains(complaint), "{selector}: {error}");
        }
        let error = values(PAGE, "latency", Some(Kind::Gauge)).unwrap_err();
        assert!(error.contains("leave out"), "{error}");
        for line in ["a_total 1,5", "a_total{x=\"1} 2", "a_total", "a_bucket 1"] {
            assert!(
                values(line, "a", None).unwrap_err().contains("sense"),
                "{line}"
            );
        }
    }
}
