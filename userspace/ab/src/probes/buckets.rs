//! Times counted in the buckets of `bpf/buckets.h`.

use std::collections::BTreeMap;

use crate::histogram::Histogram;

const UNIT_NS: u64 = 64;
const SUB_BUCKETS: u16 = 16;

/// How many times fell into each bucket that has any.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Buckets(BTreeMap<u16, u64>);

impl FromIterator<(u16, u64)> for Buckets {
    fn from_iter<I: IntoIterator<Item = (u16, u64)>>(counts: I) -> Self {
        let mut buckets = Self::default();
        buckets.extend(counts);
        buckets
    }
}

impl Extend<(u16, u64)> for Buckets {
    fn extend<I: IntoIterator<Item = (u16, u64)>>(&mut self, counts: I) {
        for (bucket, count) in counts.into_iter().filter(|&(_, count)| count > 0) {
            *self.0.entry(bucket).or_default() += count;
        }
    }
}

impl Buckets {
    pub fn lower_bound_ns(bucket: u16) -> u64 {
        let shift = (bucket / SUB_BUCKETS).saturating_sub(1);
        (u64::from(bucket - shift * SUB_BUCKETS) << shift) * UNIT_NS
    }

    /// Each bucket with its count, the shortest first.
    pub fn counts(&self) -> impl DoubleEndedIterator<Item = (u16, u64)> {
        self.0.iter().map(|(&bucket, &count)| (bucket, count))
    }

    pub fn count(&self) -> u64 {
        self.0.values().sum()
    }

    /// The buckets that hold the slowest `part` of the times, the longest first, each with the
    /// fraction of it that belongs to them.
    pub fn tail(&self, part: f64) -> impl Iterator<Item = (u16, f64)> {
        let mut left = part * self.count() as f64;
        self.counts().rev().map_while(move |(bucket, count)| {
            let fraction = (left / count as f64).min(1.0);
            left -= count as f64;
            (fraction > 1e-9).then_some((bucket, fraction))
        })
    }

    pub fn since(&self, earlier: &Self) -> Self {
        let before = |bucket| earlier.0.get(&bucket).copied().unwrap_or(0);
        let growth = |(bucket, count): (u16, u64)| (bucket, count.saturating_sub(before(bucket)));
        self.counts().map(growth).collect()
    }

    pub fn in_us(&self) -> Histogram {
        let bound = |bucket| Self::lower_bound_ns(bucket) as f64 / 1e3;
        let range = |(bucket, count)| (bound(bucket), bound(bucket + 1), count as f64);
        self.counts().map(range).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounds_double_every_sixteen_buckets() {
        let bounds = [0, 1, 31, 32, 33, 48, 432].map(Buckets::lower_bound_ns);
        assert_eq!(bounds, [0, 64, 1984, 2048, 2176, 4096, 1 << 36]);
    }

    #[test]
    fn the_tail_takes_part_of_its_first_bucket() {
        let buckets = Buckets::from_iter([(10, 900), (50, 96), (70, 4), (80, 0)]);
        let tail = |part| Vec::from_iter(buckets.tail(part));
        assert_eq!(tail(0.002), [(70, 0.5)]);
        assert_eq!(tail(0.028), [(70, 1.0), (50, 0.25)]);
        assert_eq!(tail(1.0), [(70, 1.0), (50, 1.0), (10, 1.0)]);
    }
}
