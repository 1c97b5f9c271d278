//! One metric out of a page in the OpenMetrics or Prometheus text format.

use std::str::FromStr;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, bail, ensure};

use super::edge::Value;

const MAX_PAGE_BYTES: u64 = 64 << 20;

/// The page, and when the server began to answer.
pub fn fetch(url: &str, timeout: Duration) -> Result<(String, Instant)> {
    // The metric must be this host's, so the request goes where it was told and nowhere else.
    let config = ureq::Agent::config_builder()
        .proxy(None)
        .max_redirects(0)
        .timeout_global(Some(timeout));
    let request = config
        .build()
        .new_agent()
        .get(url)
        .header("Accept", "text/plain, */*;q=0.5");
    let mut response = request
        .call()
        .with_context(|| format!("cannot scrape {url}"))?;
    let at = Instant::now();
    ensure!(
        response.status().is_success(),
        "{url} answers {}; give the final address",
        response.status()
    );
    let page = response
        .body_mut()
        .with_config()
        .limit(MAX_PAGE_BYTES)
        .read_to_vec();
    Ok((
        String::from_utf8_lossy(&page.context("cannot read the page (64 MiB at most)")?).into(),
        at,
    ))
}

type Labels = Vec<(String, String)>;

/// `name` or `name{label="value",...}`. All series that have those labels are added up.
#[derive(Debug)]
pub struct Selector {
    name: String,
    labels: Labels,
}

#[derive(Debug, PartialEq)]
pub struct Scrape {
    pub value: Value,
    /// The newest timestamp among the series.
    pub stamp: Option<f64>,
}

impl FromStr for Selector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, rest) = split_name(text.trim());
        match split_labels(rest) {
            Some((labels, "")) if !name.is_empty() => Ok(Self {
                name: name.into(),
                labels,
            }),
            _ => bail!("write NAME or NAME{{label=\"value\",...}}; there are no other operators"),
        }
    }
}

fn split_name(text: &str) -> (&str, &str) {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != ':');
    text.split_at(end.unwrap_or(text.len()))
}

/// Reads the braces, if there are any, and returns what follows.
fn split_labels(text: &str) -> Option<(Labels, &str)> {
    let mut labels = Labels::new();
    let Some(mut rest) = text.trim_start().strip_prefix('{') else {
        return Some((labels, text));
    };
    loop {
        rest = rest.trim_start_matches([',', ' ', '\t']);
        if let Some(after) = rest.strip_prefix('}') {
            return Some((labels, after));
        }
        let (name, after) = split_name(rest);
        let mut chars = after
            .trim_start()
            .strip_prefix('=')?
            .trim_start()
            .strip_prefix('"')?
            .chars();
        let mut value = String::new();
        loop {
            match chars.next()? {
                '"' => break,
                '\\' => value.push(chars.next().map(|c| if c == 'n' { '\n' } else { c })?),
                c => value.push(c),
            }
        }
        labels.push((name.into(), value));
        rest = chars.as_str();
    }
}

/// The sums of the selected series, by the suffix of their names.
#[derive(Default)]
struct Family {
    plain: Option<f64>,
    plain_series: usize,
    total: Option<f64>,
    sum: Option<f64>,
    count: Option<f64>,
    buckets: Vec<(f64, f64)>,
    stamp: Option<f64>,
}

impl Family {
    fn add(&mut self, suffix: &str, labels: &Labels, rest: &str) -> Option<()> {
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
        let slot = match suffix {
            "_total" => &mut self.total,
            "_sum" => &mut self.sum,
            "_count" => &mut self.count,
            "_bucket" => {
                let bound = labels
                    .iter()
                    .find(|(name, _)| name == "le")?
                    .1
                    .parse()
                    .ok()?;
                match self.buckets.iter_mut().find(|bucket| bucket.0 == bound) {
                    Some(bucket) => bucket.1 += value,
                    None => self.buckets.push((bound, value)),
                }
                return (self.buckets.len() <= 10_000).then_some(());
            }
            _ => {
                self.plain_series += 1;
                &mut self.plain
            }
        };
        *slot = Some(slot.unwrap_or(0.0) + value);
        Some(())
    }
}

impl Selector {
    pub fn select(&self, page: &str) -> Result<Scrape> {
        let name = self.name.as_str();
        let mut family = Family::default();
        let mut declared = None;
        for line in page.trim_start_matches('\u{feff}').lines().map(str::trim) {
            if let Some(comment) = line.strip_prefix('#') {
                if let ["TYPE", subject, kind] =
                    comment.split_whitespace().take(4).collect::<Vec<_>>()[..]
                    && subject == name
                {
                    declared = Some(kind);
                }
                continue;
            }
            let (series, rest) = split_name(line);
            let Some(suffix @ ("" | "_total" | "_sum" | "_count" | "_bucket")) =
                series.strip_prefix(name)
            else {
                continue;
            };
            let added = split_labels(rest).and_then(|(labels, rest)| {
                let selected = self.labels.iter().all(|label| labels.contains(label));
                if selected {
                    family.add(suffix, &labels, rest)
                } else {
                    Some(())
                }
            });
            added.with_context(|| {
                format!(
                    "cannot make sense of `{}`",
                    &line[..line.floor_char_boundary(200)]
                )
            })?;
        }

        let stamp = family.stamp;
        family.buckets.sort_by(|a, b| a.0.total_cmp(&b.0));
        let counts = ["_total", "_count", "_sum"]
            .iter()
            .any(|suffix| name.ends_with(suffix));
        let value = match (declared, family) {
            (
                Some("gauge"),
                Family {
                    plain: Some(value),
                    plain_series,
                    ..
                },
            ) => {
                ensure!(
                    plain_series == 1,
                    "{plain_series} series of the gauge {name} match; add labels"
                );
                Value::Gauge(value)
            }
            (
                Some("counter"),
                Family {
                    plain: Some(value), ..
                },
            ) => Value::Counter(value),
            (
                _,
                Family {
                    plain: Some(value), ..
                },
            ) if counts => Value::Counter(value),
            (
                Some("counter"),
                Family {
                    total: Some(value), ..
                },
            ) => Value::Counter(value),
            (
                _,
                Family {
                    count: Some(count),
                    sum,
                    buckets,
                    ..
                },
            ) if sum.is_some() || !buckets.is_empty() => Value::Distribution {
                sum,
                count,
                buckets,
            },
            (
                _,
                Family {
                    plain: None,
                    total: Some(value),
                    ..
                },
            ) => Value::Counter(value),
            (Some("summary"), Family { plain: Some(_), .. }) => {
                bail!("a summary's quantiles span more than one period; use a histogram")
            }
            (_, Family { plain: Some(_), .. }) => {
                bail!(
                    "no `# TYPE` line says whether {name} is a counter or a gauge; use --metric-cmd"
                )
            }
            _ => bail!("the page has no series of {name} with those labels"),
        };
        Ok(Scrape { value, stamp })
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
# EOF
"#;

    fn select(page: &str, selector: &str) -> Result<Scrape, String> {
        selector
            .parse::<Selector>()
            .and_then(|s| s.select(page))
            .map_err(|why| why.to_string())
    }

    #[test]
    fn selects_and_sums_series_however_the_lines_end() {
        for page in [
            PAGE.into(),
            format!("\u{feff}{}", PAGE.replace('\n', "\r\n\r\n")),
        ] {
            let value = |selector| select(&page, selector).unwrap().value;
            assert_eq!(value("requests"), Value::Counter(17.0));
            assert_eq!(
                value(r#"requests_total{ code = "200" }"#),
                Value::Counter(15.0)
            );
            assert_eq!(value(r#"requests{path="/a\"}#"}"#), Value::Counter(10.0));
            assert_eq!(value(r#"queue{shard="1"}"#), Value::Gauge(4.0));
            assert_eq!(value("latency_count"), Value::Counter(10.0));
            let buckets = vec![(0.1, 5.0), (f64::INFINITY, 10.0)];
            assert_eq!(
                value("latency"),
                Value::Distribution {
                    sum: Some(2.0),
                    count: 10.0,
                    buckets
                }
            );
            assert_eq!(
                value("pause"),
                Value::Distribution {
                    sum: Some(3.0),
                    count: 2.0,
                    buckets: vec![]
                }
            );
            assert_eq!(select(&page, "requests").unwrap().stamp, Some(1700000001.5));
        }
    }

    #[test]
    fn what_is_absent_or_ambiguous_is_an_error() {
        for (selector, complaint) in [
            ("absent", "no series"),
            (r#"requests{code="404"}"#, "no series"),
            ("queue", "add labels"),
            ("untyped", "TYPE"),
            (r#"pause{quantile="0.99"}"#, "histogram"),
            (r#"requests{code=~"2.."}"#, "operators"),
            ("rate(requests[1m])", "operators"),
        ] {
            assert!(
                select(PAGE, selector).unwrap_err().contains(complaint),
                "{selector}"
            );
        }
        for line in ["a_total 1,5", "a_total{x=\"1} 2", "a_total", "a_bucket 1"] {
            assert!(select(line, "a").unwrap_err().contains("sense"), "{line}");
        }
    }
}
