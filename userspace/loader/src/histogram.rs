//! The reader's side of `include/math/histogram.h`.

use scx_classics_declare::limits::{HISTOGRAM_BUCKETS, HISTOGRAM_STEP_BITS, HISTOGRAM_UNIT_SHIFT};

/// The shortest time that falls in `bucket`.
pub fn lower_bound_ns(bucket: usize) -> u64 {
    let steps = 1 << HISTOGRAM_STEP_BITS;
    let units = match bucket / steps {
        0 => bucket as u64,
        doublings => ((steps + bucket % steps) as u64) << (doublings - 1),
    };
    units << HISTOGRAM_UNIT_SHIFT
}

/// Times, in log-linear buckets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Histogram {
    /// The total of all samples.
    pub sum_ns: u64,
    /// How many fell in each bucket of `histogram_bucket()`.
    pub buckets: [u64; HISTOGRAM_BUCKETS],
}

impl Default for Histogram {
    fn default() -> Self {
        Self {
            sum_ns: 0,
            buckets: [0; HISTOGRAM_BUCKETS],
        }
    }
}

impl Histogram {
    /// The words of `struct time_histogram`, in order.
    pub fn words_mut(&mut self) -> impl Iterator<Item = &mut u64> {
        std::iter::once(&mut self.sum_ns).chain(&mut self.buckets)
    }

    /// What was added after `earlier`.
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            sum_ns: self.sum_ns.wrapping_sub(earlier.sum_ns),
            buckets: std::array::from_fn(|i| self.buckets[i].wrapping_sub(earlier.buckets[i])),
        }
    }

    /// The number of samples.
    pub fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }

    /// The time under which `fraction` of the samples lie, taking them to be spread evenly within
    /// a bucket. It is 0 if there are none.
    pub fn quantile_ns(&self, fraction: f64) -> f64 {
        let mut remaining = fraction * self.count() as f64;
        for (bucket, &count) in self.buckets.iter().enumerate() {
            if count > 0 && remaining <= count as f64 {
                let low = lower_bound_ns(bucket);
                let high = lower_bound_ns((bucket + 1).min(HISTOGRAM_BUCKETS - 1));
                return low as f64 + (high - low) as f64 * remaining / count as f64;
            }
            remaining -= count as f64;
        }
        0.0
    }
}
