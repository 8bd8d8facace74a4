//! The first pass: each stratum's size and ranges, and a sample of its rows.
//!
//! This is priority sampling. Each row draws a priority, uniform over its weight, and a stratum keeps the rows below its threshold.
//! Thresholds only fall, so two surveys merge exactly. They are set so that the table's lowest
//! priorities are always kept, and so that a rare stratum still has rows enough to be cut into regions.

use std::hash::BuildHasher;

use itertools::Itertools;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::{Deserialize, Serialize};

use super::options::{DEFAULT_MAX_POINTS, Method, Options};
use super::rows::{Batch, Range, Rows};
use crate::{Error, Result};

/// The sample holds about this many values, within the bounds on its rows below. That places thousands of
/// cuts well, and costs little beside the pass itself.
const SAMPLE_VALUES: usize = 1 << 20;
const SAMPLE_ROWS: (usize, usize) = (1 << 14, 1 << 17);
/// Without cuts to place, this many rows are enough to find the point masses.
const SMALL_SAMPLE_ROWS: usize = 1 << 12;

/// How many columns of each kind a row has, in their order.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct RowShape {
    pub continuous: usize,
    /// The values of the caller's own functions, whose sums must match too. No other point has such values,
    /// so with any of these the result is made of real rows.
    pub own_functions: usize,
    /// The code of each factor's level.
    pub factors: usize,
    /// Bits that travel with a row, and are never read.
    pub payload: usize,
}

impl RowShape {
    /// The columns that have sums.
    pub fn numbers(self) -> usize {
        self.continuous + self.own_functions
    }

    pub(super) fn width(self) -> usize {
        self.numbers() + self.factors + self.payload
    }
}

/// What names a stratum. Strata are sorted by it.
pub type Key = Vec<u8>;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Stratum {
    pub key: Key,
    pub rows: u64,
    pub weight: f64,
    pub ranges: Vec<Range>,
    pub sample: Rows,
    pub priorities: Vec<f64>,
    pub threshold: f64,
    /// The weight of each distinct row, by its bits, while the table has few enough.
    distinct: FxHashMap<Vec<u64>, f64>,
}

impl Stratum {
    fn lower_threshold(&mut self, threshold: f64) {
        self.threshold = self.threshold.min(threshold);
        let threshold = self.threshold;
        self.sample.keep(self.priorities.iter().positions(|&p| p < threshold).map(|row| (row, 1.0)));
        self.priorities.retain(|&priority| priority < threshold);
    }

    /// The sample, with weights that make it stand for the stratum.
    pub fn weighted_sample(&self) -> Rows {
        let mut sample = self.sample.clone();
        sample.stand_for_unsampled(self.threshold);
        sample.scale_to(self.weight);
        sample
    }

    fn distinct_rows(&self) -> Rows {
        let mut rows = Rows::new(self.sample.width());
        for (bits, &weight) in self.distinct.iter().sorted_by_key(|(bits, _)| *bits) {
            rows.push(bits.iter().map(|&bits| f64::from_bits(bits)), weight);
        }
        rows
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Survey {
    pub(super) shape: RowShape,
    seed: u64,
    sample_size: usize,
    max_distinct: usize,
    /// The number of distinct rows, until it passes `max_distinct`.
    distinct: Option<usize>,
    pub(super) strata: Vec<Stratum>,
    /// For each column that has sums, whether it has NULL.
    nulls: Vec<bool>,
    /// The threshold of the table as a whole.
    threshold: f64,
    /// Rows added to the samples since they were last thinned.
    added: usize,
}

impl Survey {
    pub fn new(options: &Options, shape: RowShape) -> Self {
        let points = options.points.unwrap_or(DEFAULT_MAX_POINTS);
        let large = (SAMPLE_VALUES / shape.width().max(1)).clamp(SAMPLE_ROWS.0, SAMPLE_ROWS.1);
        Self {
            shape,
            seed: options.seed,
            sample_size: points + if options.needs_large_sample() { large } else { SMALL_SAMPLE_ROWS },
            max_distinct: points,
            distinct: Some(0),
            strata: Vec::new(),
            nulls: vec![false; shape.numbers()],
            threshold: f64::INFINITY,
            added: 0,
        }
    }

    /// Adds rows, each in the stratum `keys[strata[row]]`. Between calls, `keys` may only grow.
    pub fn add(&mut self, batch: &Batch, strata: &[usize], keys: &[Key]) {
        for key in &keys[self.strata.len()..] {
            self.strata.push(Stratum {
                key: key.clone(),
                rows: 0,
                weight: 0.0,
                ranges: vec![Range::EMPTY; self.shape.numbers()],
                sample: Rows::new(self.shape.width()),
                priorities: Vec::new(),
                threshold: f64::INFINITY,
                distinct: FxHashMap::default(),
            });
        }
        let mut rng = next_generator(&mut self.seed, batch, strata);
        for (row, (&stratum, &weight)) in strata.iter().zip(batch.weights).enumerate() {
            let stratum = &mut self.strata[stratum];
            stratum.rows += 1;
            stratum.weight += weight;
            stratum
                .ranges
                .iter_mut()
                .zip(&batch.columns)
                .for_each(|(range, column)| range.include(column[row]));
            let draw = 1.0 - rng.random::<f64>();
            if draw < stratum.threshold * weight {
                stratum.sample.push_from(batch, row);
                stratum.priorities.push(draw / weight);
                self.added += 1;
            }
        }
        for (nulls, column) in self.nulls.iter_mut().zip(&batch.columns) {
            *nulls = column.iter().fold(*nulls, |found, value| found | value.is_nan());
        }
        let mut bits = Vec::new();
        for (row, &stratum) in strata.iter().enumerate() {
            if self.distinct.is_none() {
                break;
            }
            bits.clear();
            bits.extend(batch.columns.iter().map(|column| column[row].to_bits()));
            self.count_distinct(stratum, &bits, batch.weights[row]);
        }
        if self.added > self.sample_size.max(self.strata.len()) {
            self.thin();
        }
    }

    fn count_distinct(&mut self, stratum: usize, bits: &[u64], weight: f64) {
        let Some(count) = self.distinct else { return };
        if let Some(total) = self.strata[stratum].distinct.get_mut(bits) {
            *total += weight;
        } else if count < self.max_distinct {
            self.strata[stratum].distinct.insert(bits.to_vec(), weight);
            self.distinct = Some(count + 1);
        } else {
            self.forget_distinct();
        }
    }

    fn forget_distinct(&mut self) {
        self.distinct = None;
        self.strata.iter_mut().for_each(|stratum| stratum.distinct = FxHashMap::default());
    }

    /// The priority below which the whole table has at most `rows` rows, all of them in the sample.
    fn threshold_for(&self, rows: usize) -> f64 {
        let all = self.strata.iter().flat_map(|stratum| &stratum.priorities);
        self.threshold.min(nth_lowest(all.copied().collect(), rows))
    }

    /// Lowers the thresholds as far as the sample's size allows.
    fn thin(&mut self) {
        self.threshold = self.threshold_for(self.sample_size);
        let reserved = (self.sample_size / 2 / self.strata.len().max(1)).max(1);
        for stratum in &mut self.strata {
            let mut threshold = self.threshold;
            if stratum.priorities.iter().filter(|&&priority| priority < threshold).count() < reserved {
                threshold = nth_lowest(stratum.priorities.clone(), reserved);
            }
            stratum.lower_threshold(threshold);
        }
        self.added = 0;
    }

    /// Afterwards the strata are in the order of their keys, and no more rows may be added.
    pub fn merge(&mut self, other: Self) {
        self.threshold = self.threshold.min(other.threshold);
        self.nulls.iter_mut().zip(other.nulls).for_each(|(nulls, more)| *nulls |= more);
        self.strata.extend(other.strata);
        self.strata.sort_by(|a, b| a.key.cmp(&b.key));
        self.strata.dedup_by(|later, kept| {
            if later.key == kept.key {
                kept.rows += later.rows;
                kept.weight += later.weight;
                Range::merge_all(&mut kept.ranges, &later.ranges);
                kept.sample.append(&later.sample);
                kept.priorities.append(&mut later.priorities);
                kept.threshold = kept.threshold.min(later.threshold);
                later
                    .distinct
                    .drain()
                    .for_each(|(bits, weight)| *kept.distinct.entry(bits).or_default() += weight);
            }
            later.key == kept.key
        });
        let distinct = self.strata.iter().map(|stratum| stratum.distinct.len()).sum();
        match (self.distinct, other.distinct) {
            (Some(_), Some(_)) if distinct <= self.max_distinct => self.distinct = Some(distinct),
            _ => self.forget_distinct(),
        }
        self.thin();
    }

    pub fn keys(&self) -> impl ExactSizeIterator<Item = &Key> {
        self.strata.iter().map(|stratum| &stratum.key)
    }

    pub fn rows(&self) -> u64 {
        self.strata.iter().map(|stratum| stratum.rows).sum()
    }

    /// The largest absolute value of each continuous column, then the total weight.
    pub fn magnitudes(&self) -> impl Iterator<Item = f64> {
        let largest = |range: Range| range.high.max(-range.low).max(0.0);
        self.ranges().into_iter().map(largest).chain([self.total_weight()])
    }

    /// The range of each column that has sums.
    pub(super) fn ranges(&self) -> Vec<Range> {
        let mut ranges = vec![Range::EMPTY; self.shape.numbers()];
        self.strata.iter().for_each(|stratum| Range::merge_all(&mut ranges, &stratum.ranges));
        ranges
    }

    pub fn columns_with_nulls(&self) -> impl Iterator<Item = usize> {
        self.nulls.iter().positions(|&nulls| nulls)
    }

    /// The points asked for, or the default for a table of this size.
    pub fn points(&self, options: &Options) -> usize {
        options.points.unwrap_or((self.rows() as usize / 100).clamp(1, DEFAULT_MAX_POINTS))
    }

    /// The result for each stratum, if it takes no further pass: the distinct rows, or a random sample.
    pub fn immediate_result(&self, options: &Options) -> Option<Vec<Rows>> {
        let points = self.points(options);
        if self.distinct.is_some_and(|distinct| distinct <= points) {
            return Some(self.strata.iter().map(Stratum::distinct_rows).collect());
        }
        (options.method == Method::Random).then(|| self.random_sample(points))
    }

    /// The number of the stratum that has each of a partition's `keys`, appended to `numbers` as keys appear.
    pub(super) fn number_keys(known: &[Key], keys: &[Key], numbers: &mut Vec<usize>) -> Result<()> {
        for key in &keys[numbers.len()..] {
            numbers.push(known.binary_search(key).map_err(|_| Error::changed_rows())?);
        }
        Ok(())
    }

    pub(super) fn total_weight(&self) -> f64 {
        self.strata.iter().map(|stratum| stratum.weight).sum()
    }

    /// The bytes held, roughly.
    pub fn bytes(&self) -> usize {
        let rows =
            self.strata.iter().map(|stratum| 2 * stratum.sample.len() + 2 * stratum.distinct.len() + 4);
        rows.sum::<usize>() * (self.shape.width() + 4) * size_of::<f64>()
    }

    /// A simple random sample of at most `count` rows of the whole table, by stratum.
    pub(super) fn random_sample(&self, count: usize) -> Vec<Rows> {
        let threshold = self.threshold_for(count);
        let sample = |stratum: &Stratum| {
            let mut sample = stratum.sample.select(stratum.priorities.iter().positions(|&p| p < threshold));
            sample.stand_for_unsampled(threshold);
            sample
        };
        let mut samples = self.strata.iter().map(sample).collect_vec();
        let factor = self.total_weight() / samples.iter().map(Rows::total_weight).sum::<f64>();
        samples.iter_mut().flat_map(|sample| &mut sample.weights).for_each(|weight| *weight *= factor);
        samples
    }
}

/// The generator for a batch's draws. Partitions start from one seed, and stirring in their first rows makes
/// their draws independent.
pub(super) fn next_generator(seed: &mut u64, batch: &Batch, strata: &[usize]) -> Xoshiro256PlusPlus {
    let head = ..strata.len().min(64);
    let values = batch.columns.iter().flat_map(|column| &column[head]).map(|value| value.to_bits());
    let digest = FxBuildHasher.hash_one((*seed, values.collect_vec(), &strata[head]));
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(digest);
    *seed = rng.random();
    rng
}

/// The value that has `rank` others below it, or infinity if there are too few.
pub(super) fn nth_lowest(mut values: Vec<f64>, rank: usize) -> f64 {
    if rank < values.len() { *values.select_nth_unstable_by(rank, f64::total_cmp).1 } else { f64::INFINITY }
}
