//! A PromQL query over exactly one period, asked once the server has all of that period's samples.

use std::str::FromStr;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, bail, ensure};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use regex_lite::Regex;
use serde_json::Value as Json;

use super::edge::{Edge, Value};
use super::http::Access;
use crate::job::last_line;

const PERIOD: &str = "$period";
const MAX_QUERY_BYTES: usize = 4096;
const STRING: &str = r#"(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]*`)"#;

/// A query that cannot see past the period's start through a range.
#[derive(Debug, PartialEq)]
pub struct Query {
    expression: String,
    /// What stands before each `[$period]`.
    ranged: Vec<String>,
    /// Set if the query was `histogram_quantile` of `expression`. Prometheus would hide how wide
    /// the bucket is, and give the last bound for anything past it, so the buckets are fetched.
    pub quantile: Option<f64>,
}

impl FromStr for Query {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        ensure!(
            text.len() <= MAX_QUERY_BYTES,
            "it is longer than {MAX_QUERY_BYTES} bytes"
        );
        // The same text with its strings and comments blanked, byte for byte.
        let blank = |found: &regex_lite::Captures| " ".repeat(found[0].len());
        let code = Regex::new(&format!("{STRING}|#.*"))?.replace_all(text, blank);

        let mut ranged = Vec::new();
        let range = Regex::new(r"([\w:]*\s*(?:\{[^{}]*\})?)\s*\[([^\]]*)\]")?;
        for found in range.captures_iter(&code) {
            let selector = found.get(1).map_or("", |part| text[part.range()].trim());
            ensure!(
                !found[2].contains(':'),
                "a subquery's first steps see samples from before the period; use [{PERIOD}] on the series itself"
            );
            ensure!(
                found[2].trim() == PERIOD && !selector.is_empty(),
                "write each range as [{PERIOD}], in single quotes for the shell; any other mixes the arms' periods"
            );
            ranged.push(selector.to_owned());
        }
        ensure!(
            !ranged.is_empty(),
            "it must cover the period, as rate(NAME[{PERIOD}]) and avg_over_time(NAME[{PERIOD}]) do"
        );
        ensure!(
            !Regex::new(r"(?i)@|[\])}\s]offset\s+[-\d]")?.is_match(&code),
            "`offset` and `@` would move it off the period"
        );
        ranged.sort();
        ranged.dedup();

        let mut query = Self {
            expression: text.into(),
            ranged,
            quantile: None,
        };
        if code.contains("histogram_quantile") && text.contains("_bucket") {
            let whole = Regex::new(r"(?s)^\s*histogram_quantile\s*\(\s*([\d.]+)\s*,(.*)\)\s*$")?;
            let parts = whole
                .captures(&code)
                .and_then(|parts| Some((parts[1].parse().ok()?, parts.get(2)?)));
            let (quantile, inner) = parts.filter(|(_, inner)| is_balanced(inner.as_str())).context(
                "histogram_quantile(Q, ...) must be the whole query, so that its buckets can be checked",
            )?;
            ensure!(
                quantile > 0.0 && quantile < 1.0,
                "the quantile must lie between 0 and 1, as 0.99 does"
            );
            (query.expression, query.quantile) = (text[inner.range()].into(), Some(quantile));
        }
        Ok(query)
    }
}

fn is_balanced(code: &str) -> bool {
    let depth = code.chars().try_fold(0usize, |depth, c| match c {
        '(' => Some(depth + 1),
        ')' => depth.checked_sub(1),
        _ => Some(depth),
    });
    depth == Some(0)
}

/// One series of an answer.
struct Sample {
    labels: Json,
    value: f64,
}

pub struct Server<'a> {
    pub url: &'a str,
    pub access: &'a Access,
    pub deadline: Instant,
}

impl Server<'_> {
    /// Evaluates `expression` at `time` by the server's clock, or now. Also says when it answered.
    fn ask(&self, expression: &str, time: Option<f64>) -> Result<(Vec<Sample>, Instant)> {
        let (base, parameters) = self.url.split_once('?').unwrap_or((self.url, ""));
        let base = base.trim_end_matches('/').trim_end_matches("/api/v1/query");
        let query = utf8_percent_encode(expression, NON_ALPHANUMERIC);
        let mut url = format!("{base}/api/v1/query?query={query}");
        url.extend(time.map(|time| format!("&time={time:.3}")));
        url.extend((!parameters.is_empty()).then(|| format!("&{parameters}")));
        let timeout = self.deadline.saturating_duration_since(Instant::now());
        let answer = self
            .access
            .get(&url, "application/json", timeout)
            .context("cannot ask Prometheus")?;

        let body: Json = serde_json::from_str(&answer.body).unwrap_or_default();
        if let Some(complaint) = body["error"].as_str().and_then(last_line) {
            bail!("Prometheus refuses the query: {complaint}");
        }
        let at = answer.success().context("cannot ask Prometheus")?.at;
        if let Some(warning) = body["warnings"][0].as_str().and_then(last_line) {
            bail!("Prometheus warns that its answer may be wrong: {warning}");
        }
        let sample = |labels: &Json, pair: &Json| {
            Some(Sample {
                labels: labels.clone(),
                value: pair[1].as_str()?.parse().ok()?,
            })
        };
        let result = &body["data"]["result"];
        let samples = match (body["data"]["resultType"].as_str(), result.as_array()) {
            (Some("scalar"), _) => sample(&Json::Null, result).map(|sample| vec![sample]),
            (Some("vector"), Some(all)) => all
                .iter()
                .map(|one| sample(&one["metric"], &one["value"]))
                .collect(),
            (Some(_), _) => None,
            (None, _) => bail!("what answers at that address is not Prometheus's query API"),
        };
        Ok((
            samples.context("the query must give plain numbers, as rate(...) does")?,
            at,
        ))
    }

    /// A series' samples arrive in order, so it is whole once it has one from after `end`.
    fn await_samples(
        &self,
        selector: &str,
        range: &str,
        end: f64,
        patience: Instant,
    ) -> Result<()> {
        let began = Instant::now();
        loop {
            match self
                .ask(&format!("min(timestamp({selector}))"), None)?
                .0
                .first()
            {
                Some(oldest) if oldest.value >= end => return Ok(()),
                Some(_) => ensure!(
                    Instant::now() < patience,
                    "stale: Prometheus has not scraped all of {selector} since the period ended; \
                     if its scrapes are that rare, raise --metric-timeout"
                ),
                // A series that never was is for the query to judge: it may say `or vector(0)`.
                None => {
                    let earlier = format!("count_over_time({selector}[{range}])");
                    if self.ask(&earlier, Some(end))?.0.is_empty() {
                        return Ok(());
                    }
                    // One scrape may fail. But the arm may be the cause, so it gets less time.
                    ensure!(
                        began.elapsed() < patience.saturating_duration_since(began) / 4,
                        "stale: Prometheus has lost {selector}, as when its target is down"
                    );
                }
            }
            let pause =
                (began.elapsed() / 4).clamp(Duration::from_millis(50), Duration::from_secs(1));
            thread::sleep(pause.min(patience.saturating_duration_since(Instant::now())));
        }
    }

    /// What `query` gives for the `span` that ended at `ended`.
    pub fn read(&self, query: &Query, ended: Instant, span: Duration) -> Result<Edge> {
        // Samples carry the server's time, which need not be this host's.
        let (clock, at) = self.ask("time()", None)?;
        let end = clock
            .first()
            .context("Prometheus does not tell the time")?
            .value
            - (at - ended).as_secs_f64();
        let range = format!("{}ms", span.as_millis().max(1));
        let patience = ended + self.deadline.saturating_duration_since(ended).mul_f64(0.9);
        for selector in &query.ranged {
            self.await_samples(selector, &range, end, patience)?;
        }
        let as_range = Regex::new(r"\[\s*\$period\s*\]")?;
        let expression = as_range.replace_all(&query.expression, format!("[{range}]"));
        let expression = expression.replace(PERIOD, &format!("{:.3}", span.as_secs_f64()));
        let value = match &self.ask(&expression, Some(end))?.0[..] {
            [] => bail!(
                "the query gives nothing; check its names and labels, and that a period spans several scrapes"
            ),
            buckets if query.quantile.is_some() => distribution(buckets)?,
            [one] => Value::Gauge(one.value),
            many => bail!(
                "the query gives {} series; make them one, as with sum(...)",
                many.len()
            ),
        };
        Ok(Edge::now(value))
    }
}

fn distribution(samples: &[Sample]) -> Result<Value> {
    const CURE: &str = "the quantile needs one series for each bucket, as sum by (le) (...) gives";
    let bucket =
        |sample: &Sample| Some((sample.labels["le"].as_str()?.parse().ok()?, sample.value));
    let mut buckets: Vec<(f64, f64)> = samples
        .iter()
        .map(bucket)
        .collect::<Option<_>>()
        .context(CURE)?;
    buckets.sort_by(|a, b| a.0.total_cmp(&b.0));
    ensure!(buckets.is_sorted_by(|a, b| a.0 < b.0), CURE);
    let (_, count) = *buckets
        .last()
        .filter(|last| last.0.is_infinite())
        .context(CURE)?;
    Ok(Value::distribution(None, count, buckets))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_series_behind_each_range() {
        let text = r#"sum(rate(a:b{x=~"[5m]}@", y='é'} [$period])) / sum(increase({"c.d"}[ $period ])) # [1h]"#;
        let query: Query = text.parse().unwrap();
        assert_eq!(query.ranged, [r#"a:b{x=~"[5m]}@", y='é'}"#, r#"{"c.d"}"#]);
        assert_eq!((&*query.expression, query.quantile), (text, None));
    }

    #[test]
    fn a_quantile_is_taken_from_the_buckets() {
        let inner = r#" sum by (le) (rate(t_bucket{a=")"}[$period]))"#;
        let query: Query = format!("histogram_quantile(0.99,{inner})").parse().unwrap();
        assert_eq!((&*query.expression, query.quantile), (inner, Some(0.99)));
    }

    #[test]
    fn a_query_that_could_see_another_period_is_refused() {
        let quantile = "histogram_quantile(0.9, rate(t_bucket[$period]))";
        for (text, complaint) in [
            ("rate(a[5m])", "$period"),
            ("rate(a[])", "single quotes"),
            ("rate(a[$period]) / rate(b[1m])", "$period"),
            ("job:a:rate5m", "cover the period"),
            ("max_over_time(sum(a)[$period:1s])", "subquery"),
            ("rate(a[$period] offset 1m)", "offset"),
            ("rate(a[$period] @ 17)", "offset"),
            (&format!("1000 * {quantile}"), "whole query"),
            (&format!("{quantile} - {quantile}"), "whole query"),
        ] {
            let error = text.parse::<Query>().unwrap_err().to_string();
            assert!(error.contains(complaint), "{text}: {error}");
        }
    }
}
