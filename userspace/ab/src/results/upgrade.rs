//! Version 0.1.0 stored a counter that stood still, a time-out and a quantile past the last bucket
//! as no more than missing. Their reasons tell them apart, so they read as they would today.

use crate::metrics::edge::PAST_LAST_BUCKET;
use crate::metrics::readings::Readings;
use crate::plan::{Better, PRIMARY, Plan};

const STOOD_STILL: &str = "stale: the counter did not move";
const TIMED_OUT: &str = "no answer within";

#[derive(Clone, Debug, Default)]
pub struct Upgrade {
    /// The highest bucket bound so far. The last one is no lower.
    top_bucket: Option<f64>,
}

impl Upgrade {
    pub fn apply(&mut self, plan: &Plan, readings: &mut Readings) {
        let source = &plan.metric;
        let buckets = readings.histograms.get(PRIMARY).into_iter();
        let bounds = buckets.flat_map(|h| h.buckets()).map(|bucket| bucket.1);
        self.top_bucket = bounds.chain(self.top_bucket).reduce(f64::max);
        let bound = match readings.get(PRIMARY) {
            Ok(_) if !source.needs_opening() && !source.is_wall_time() => {
                readings.gauges.insert(PRIMARY.into());
                None
            }
            // Of a histogram or a summary the same was said when nothing was observed, which is no
            // latency of zero. Where lower is better, the reading therefore stays lost.
            Err(STOOD_STILL)
                if plan.better == Better::Higher
                    && self.top_bucket.is_none()
                    && source.quantile().is_none() =>
            {
                readings.missing.remove(PRIMARY);
                readings.values.insert(PRIMARY.into(), 0.0);
                None
            }
            Err(PAST_LAST_BUCKET) => self.top_bucket,
            Err(why) if why.starts_with(TIMED_OUT) && source.is_wall_time() => {
                Some(plan.metric_timeout_ms as f64 / 1e3)
            }
            _ => None,
        };
        if let Some(bound) = bound {
            readings.at_least.entry(PRIMARY.into()).or_insert(bound);
        }
    }
}
