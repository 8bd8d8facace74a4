//! A histogram of keys that merges, and does not depend on the order of the rows.
//!
//! It counts each key until there are too many, and then drops their lowest bit, as often as it takes. Floats so get
//! buckets of equal relative width.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Bucket {
    /// The least and the greatest key seen.
    pub low: i64,
    pub high: i64,
    pub count: f64,
}

impl Bucket {
    pub fn with(self, other: Self) -> Self {
        Self {
            low: self.low.min(other.low),
            high: self.high.max(other.high),
            count: self.count + other.count,
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Histogram {
    most_buckets: usize,
    dropped_bits: u32,
    buckets: FxHashMap<i64, Bucket>,
}

impl Histogram {
    pub fn new(most_buckets: usize) -> Self {
        Self { most_buckets: most_buckets.max(2), dropped_bits: 0, buckets: FxHashMap::default() }
    }

    pub fn add(&mut self, key: i64) {
        self.add_bucket(Bucket { low: key, high: key, count: 1.0 });
    }

    fn add_bucket(&mut self, bucket: Bucket) {
        let place = self.buckets.entry(bucket.low >> self.dropped_bits);
        place.and_modify(|own| *own = own.with(bucket)).or_insert(bucket);
        if self.buckets.len() > self.most_buckets {
            self.coarsen(self.dropped_bits + 1);
        }
    }

    fn coarsen(&mut self, dropped_bits: u32) {
        self.dropped_bits = dropped_bits;
        std::mem::take(&mut self.buckets).into_values().for_each(|bucket| self.add_bucket(bucket));
    }

    pub fn merge(&mut self, other: Self) {
        self.coarsen(self.dropped_bits.max(other.dropped_bits));
        other.buckets.into_values().for_each(|bucket| self.add_bucket(bucket));
    }

    /// The number of distinct keys, if it is still known.
    pub fn distinct(&self) -> Option<usize> {
        (self.dropped_bits == 0).then_some(self.buckets.len())
    }

    /// In ascending order.
    pub fn buckets(&self) -> Vec<Bucket> {
        self.buckets.values().copied().sorted_by_key(|bucket| bucket.low).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_split_of_the_rows_gives_the_same_buckets() {
        let of = |keys: &mut dyn Iterator<Item = i64>| {
            let mut histogram = Histogram::new(20);
            keys.for_each(|key| histogram.add(key * key % 1009 - 300));
            histogram
        };
        let mut merged = of(&mut (0..7).rev());
        merged.merge(of(&mut (7..500).rev()));
        assert_eq!(merged.buckets(), of(&mut (0..500)).buckets());
        assert_eq!(merged.buckets().iter().map(|bucket| bucket.count).sum::<f64>(), 500.0);
    }
}
