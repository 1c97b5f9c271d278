//! What a source says at the edges of a period, and the one number that lies between them.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};

use super::readings::AtLeast;
use crate::histogram::Histogram;

pub const PAST_LAST_BUCKET: &str = "the quantile lies beyond the histogram's last bound";
const RESET: &str = "the counter was reset";

/// What the source said at one edge of a period.
pub struct Edge {
    pub at: Instant,
    /// The source's own timestamp, if it gives one.
    pub stamp: Option<f64>,
    /// By their labels. They are kept apart, since in a sum one series can hide another's reset.
    pub series: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Gauge(f64),
    Counter(f64),
    Distribution(Distribution),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Distribution {
    pub sum: Option<f64>,
    pub count: f64,
    /// A histogram's `(upper bound, cumulative count)`; a summary has none.
    pub buckets: Vec<(f64, f64)>,
}

impl Value {
    pub fn distribution(sum: Option<f64>, count: f64, buckets: Vec<(f64, f64)>) -> Self {
        Self::Distribution(Distribution {
            sum,
            count,
            buckets,
        })
    }

    /// Applies `counts` to each pair of counts, and `sums` to the sums, which may rightly fall.
    fn combine(
        &self,
        other: &Self,
        counts: fn(f64, f64) -> Result<f64>,
        sums: fn(f64, f64) -> f64,
    ) -> Result<Self> {
        Ok(match (self, other) {
            (Self::Counter(a), Self::Counter(b)) => Self::Counter(counts(*a, *b)?),
            (Self::Distribution(a), Self::Distribution(b)) => {
                ensure!(
                    a.buckets
                        .iter()
                        .map(|b| b.0)
                        .eq(b.buckets.iter().map(|b| b.0)),
                    "the histogram's buckets differ between scrapes or between series"
                );
                let buckets = a.buckets.iter().zip(&b.buckets);
                let buckets = buckets.map(|(a, b)| Ok((a.0, counts(a.1, b.1)?)));
                let sum = a.sum.zip(b.sum).map(|(a, b)| sums(a, b));
                let count = counts(a.count, b.count)?;
                Self::distribution(sum, count, buckets.collect::<Result<_>>()?)
            }
            _ => bail!("the metric changed its type"),
        })
    }
}

fn growth(start: f64, end: f64) -> Result<f64> {
    ensure!(end >= start, RESET);
    Ok(end - start)
}

/// A period's one number, and what is known about it besides.
pub struct Reduced {
    pub value: Result<f64>,
    pub histogram: Option<Histogram>,
    pub is_gauge: bool,
}

impl Edge {
    /// Of a source that has one series and no clock.
    pub fn now(value: Value) -> Self {
        Self {
            at: Instant::now(),
            stamp: None,
            series: [(String::new(), value)].into(),
        }
    }

    /// What all series together gained since `start`. One that is new began at zero.
    fn gained_since(&self, start: &Self) -> Result<Value> {
        ensure!(
            start.series.keys().all(|key| self.series.contains_key(key)),
            "a series vanished"
        );
        let gains = self.series.iter().map(|(key, now)| {
            let gain = |then: &Value| then.combine(now, growth, |then, now| now - then);
            start.series.get(key).map_or(Ok(now.clone()), gain)
        });
        let total = gains.reduce(|a, b| a?.combine(&b?, |a, b| Ok(a + b), |a, b| a + b));
        total.context("there is no series")?
    }

    /// A gauge as it stands, a counter's rate, or the mean or `quantile` of what was observed.
    pub fn reduce(&self, start: Option<&Self>, quantile: Option<f64>) -> Result<Reduced> {
        if let (Some(then), Some(now)) = (start.and_then(|edge| edge.stamp), self.stamp) {
            ensure!(now > then, "stale: the sample's timestamp did not move");
        }
        let plain = |value, is_gauge| Reduced {
            value: Ok(value),
            histogram: None,
            is_gauge,
        };
        if let [Value::Gauge(value)] = self.series.values().collect::<Vec<_>>()[..] {
            return Ok(plain(*value, true));
        }
        let start = start.context("it was not read at the period's start")?;
        match self.gained_since(start)? {
            Value::Gauge(_) => bail!("the metric changed its type"),
            Value::Counter(gain) => Ok(plain(gain / (self.at - start.at).as_secs_f64(), false)),
            Value::Distribution(seen) => {
                let (count, buckets) = (seen.count, seen.buckets);
                ensure!(count > 0.0, "nothing was observed");
                let (histogram, overflow) = observations(&buckets);
                let value = match quantile {
                    Some(q) => {
                        let finite = histogram.count();
                        let mut bounds = buckets.iter().map(|bucket| bucket.0);
                        let beyond = AtLeast {
                            bound: bounds.rfind(|bound| bound.is_finite()).unwrap_or(0.0),
                            why: PAST_LAST_BUCKET.into(),
                        };
                        let value = histogram.quantile(q * (finite + overflow) / finite);
                        value.ok_or(beyond.into())
                    }
                    None => seen.sum.map(|sum| sum / count).context("it has no _sum"),
                };
                Ok(Reduced {
                    value,
                    histogram: (!buckets.is_empty()).then_some(histogram),
                    is_gauge: false,
                })
            }
        }
    }
}

/// What fell into each bounded bucket, and how much fell beyond them.
fn observations(cumulative: &[(f64, f64)]) -> (Histogram, f64) {
    let (mut buckets, mut overflow) = (Vec::new(), 0.0);
    let (mut from, mut below) = (None, 0.0);
    for &(to, total) in cumulative {
        // An exporter that is updated while it is read can be off by a count or two.
        let count = (total - below).max(0.0);
        if to.is_finite() {
            buckets.push((from.unwrap_or(to.min(0.0)), to, count));
        } else {
            overflow = count;
        }
        (from, below) = (Some(to), below + count);
    }
    (buckets.into_iter().collect(), overflow)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn over_two_seconds(start: &[Value], end: &[Value], quantile: Option<f64>) -> Result<f64> {
        let began = Instant::now();
        let edge = |values: &[Value], seconds| Edge {
            at: began + Duration::from_secs(seconds),
            stamp: None,
            series: (0..).map(|i| i.to_string()).zip(values.to_vec()).collect(),
        };
        edge(end, 2).reduce(Some(&edge(start, 0)), quantile)?.value
    }

    fn rate(start: &[f64], end: &[f64]) -> Result<f64, String> {
        let counters = |counts: &[f64]| counts.iter().map(|n| Value::Counter(*n)).collect();
        let [start, end]: [Vec<_>; 2] = [start, end].map(counters);
        over_two_seconds(&start, &end, None).map_err(|why| why.to_string())
    }

    fn histogram(sum: f64, counts: [f64; 3]) -> Value {
        let buckets = [0.1, 0.2, f64::INFINITY].into_iter().zip(counts).collect();
        Value::distribution(Some(sum), counts[2], buckets)
    }

    #[test]
    fn a_counter_that_stands_still_is_a_rate_of_zero() {
        assert_eq!(rate(&[100.0], &[160.0]), Ok(30.0));
        assert_eq!(rate(&[100.0], &[100.0]), Ok(0.0));
    }

    #[test]
    fn no_series_hides_behind_the_others() {
        assert_eq!(rate(&[10.0, 20.0], &[12.0, 24.0, 4.0]), Ok(5.0));
        assert_eq!(rate(&[100.0, 50.0], &[900.0, 7.0]), Err(RESET.into()));
        assert!(rate(&[9.0, 5.0], &[90.0]).unwrap_err().contains("vanished"));
        let start = [histogram(9.0, [50.0; 3]), histogram(9.0, [50.0; 3])];
        let end = [histogram(90.0, [500.0; 3]), histogram(1.0, [5.0; 3])];
        let why = over_two_seconds(&start, &end, None).unwrap_err();
        assert_eq!(why.to_string(), RESET);
    }

    #[test]
    fn a_histogram_counts_only_what_happened_within_the_period() {
        let start = [histogram(9.0, [500.0; 3])];
        let end = [histogram(21.0, [550.0, 590.0, 600.0])];
        let reduce = |quantile| over_two_seconds(&start, &end, quantile);
        assert_eq!(reduce(None).unwrap(), 0.12);
        assert!((reduce(Some(0.7)).unwrap() - 0.15).abs() < 1e-12);
        let beyond: AtLeast = reduce(Some(0.95)).unwrap_err().downcast().unwrap();
        assert_eq!(beyond.bound, 0.2);
        assert!(over_two_seconds(&start, &start, None).is_err());
    }

    #[test]
    fn a_sample_with_an_old_timestamp_is_stale() {
        for value in [Value::Gauge(3.0), Value::Counter(3.0)] {
            let edge = Edge {
                stamp: Some(17.0),
                ..Edge::now(value)
            };
            let why = edge.reduce(Some(&edge), None).err().unwrap();
            assert!(why.to_string().contains("stale"));
        }
    }
}
