//! Weighted rows of numbers, as they arrive and as they are kept.

use serde::{Deserialize, Serialize};

/// Source rows, column by column. NULL is NaN.
///
/// Columns past the continuous ones are payload, which travels with its row: see [`RowShape`](super::RowShape).
#[derive(Debug, Clone)]
pub struct Batch<'a> {
    pub columns: Vec<&'a [f64]>,
    /// Positive and finite.
    pub weights: &'a [f64],
}

impl Batch<'_> {
    pub(super) fn slice(&self, rows: std::ops::Range<usize>) -> Self {
        let columns = self.columns.iter().map(|column| &column[rows.clone()]).collect();
        Self { columns, weights: &self.weights[rows] }
    }
}

/// Kish's effective sample size: the number of equal weights that would give a mean the same variance.
pub fn effective_size(weights: &[f64]) -> f64 {
    weights.iter().sum::<f64>().powi(2) / weights.iter().map(|weight| weight * weight).sum::<f64>()
}

/// The values that are not NULL, ascending, each with its weight.
pub(super) fn sorted(values: impl Iterator<Item = (f64, f64)>) -> Vec<(f64, f64)> {
    let mut values: Vec<_> = values.filter(|(value, _)| !value.is_nan()).collect();
    values.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    values
}

/// The values that cut the `sorted` ones into `parts` of about equal weight, each the greatest of its part.
pub(super) fn quantile_edges(sorted: &[(f64, f64)], parts: usize) -> Vec<f64> {
    let step = sorted.iter().map(|(_, weight)| weight).sum::<f64>() / parts as f64;
    let (mut edges, mut below) = (Vec::new(), 0.0);
    for &(value, weight) in sorted {
        if ((below + weight) / step).floor() > (below / step).floor() && edges.last() != Some(&value) {
            edges.push(value);
        }
        below += weight;
    }
    edges
}

/// Weighted rows, row by row.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Rows {
    width: usize,
    values: Vec<f64>,
    pub weights: Vec<f64>,
}

impl Rows {
    pub(super) fn new(width: usize) -> Self {
        Self { width, ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.weights.len()
    }

    pub fn is_empty(&self) -> bool {
        self.weights.is_empty()
    }

    pub(super) fn width(&self) -> usize {
        self.width
    }

    pub fn row(&self, row: usize) -> &[f64] {
        &self.values[row * self.width..][..self.width]
    }

    pub(super) fn column(&self, column: usize) -> impl ExactSizeIterator<Item = f64> + '_ {
        self.values.chunks_exact(self.width).map(move |row| row[column])
    }

    pub(super) fn column_mut(&mut self, column: usize) -> impl Iterator<Item = &mut f64> {
        self.values.chunks_exact_mut(self.width).map(move |row| &mut row[column])
    }

    /// A column's values, each with its row's weight.
    pub(super) fn weighted(&self, column: usize) -> impl Iterator<Item = (f64, f64)> + '_ {
        self.column(column).zip(self.weights.iter().copied())
    }

    pub(super) fn total_weight(&self) -> f64 {
        self.weights.iter().sum()
    }

    /// Calls `read` with these rows column by column.
    pub(super) fn as_batch<T>(&self, read: impl FnOnce(&Batch) -> T) -> T {
        let columns: Vec<Vec<f64>> = (0..self.width).map(|column| self.column(column).collect()).collect();
        read(&Batch { columns: columns.iter().map(Vec::as_slice).collect(), weights: &self.weights })
    }

    #[inline]
    pub(super) fn push(&mut self, row: impl IntoIterator<Item = f64>, weight: f64) {
        self.values.extend(row);
        self.weights.push(weight);
    }

    #[inline]
    pub(super) fn push_from(&mut self, batch: &Batch, row: usize) {
        self.push(batch.columns.iter().map(|column| column[row]), batch.weights[row]);
    }

    pub(super) fn append(&mut self, other: &Self) {
        self.values.extend_from_slice(&other.values);
        self.weights.extend_from_slice(&other.weights);
    }

    pub(super) fn select(&self, rows: impl IntoIterator<Item = usize>) -> Self {
        let mut selected = Self::new(self.width);
        for row in rows {
            selected.push(self.row(row).iter().copied(), self.weights[row]);
        }
        selected
    }

    /// Keeps only `rows`, which ascend, each with its weight multiplied by its factor.
    pub(super) fn keep(&mut self, rows: impl Iterator<Item = (usize, f64)>) {
        let mut kept = 0;
        for (row, factor) in rows {
            self.values.copy_within(row * self.width..(row + 1) * self.width, kept * self.width);
            self.weights[kept] = self.weights[row] * factor;
            kept += usize::from(self.weights[kept] > 0.0);
        }
        self.values.truncate(kept * self.width);
        self.weights.truncate(kept);
    }

    /// Makes rows that were sampled for a priority below `threshold` stand for the others too.
    pub(super) fn stand_for_unsampled(&mut self, threshold: f64) {
        self.weights.iter_mut().for_each(|weight| *weight = weight.max(threshold.recip()));
    }

    pub(super) fn scale_to(&mut self, total: f64) {
        let factor = total / self.total_weight();
        self.weights.iter_mut().for_each(|weight| *weight *= factor);
    }

    pub(super) fn shrink_to_fit(&mut self) {
        self.values.shrink_to_fit();
        self.weights.shrink_to_fit();
    }
}

/// The least and the greatest value seen, NULLs aside.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Range {
    pub low: f64,
    pub high: f64,
}

impl Range {
    pub const EMPTY: Self = Self { low: f64::INFINITY, high: f64::NEG_INFINITY };

    #[inline]
    pub fn include(&mut self, value: f64) {
        // Branches beat `min` and `max` here, because a new extreme is rare.
        if value < self.low {
            self.low = value;
        }
        if value > self.high {
            self.high = value;
        }
    }

    pub fn varies(&self) -> bool {
        self.low < self.high
    }

    /// Widens each of `ranges` to cover its counterpart.
    pub fn merge_all(ranges: &mut [Self], others: &[Self]) {
        for (range, other) in ranges.iter_mut().zip(others) {
            *range = Self { low: range.low.min(other.low), high: range.high.max(other.high) };
        }
    }
}

/// What standardizes a column.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Standard {
    pub mean: f64,
    /// 1 for a constant.
    pub deviation: f64,
}

impl Standard {
    /// NULL counts as the mean.
    #[inline]
    pub fn score(&self, value: f64) -> f64 {
        if value.is_nan() { 0.0 } else { (value - self.mean) * self.deviation.recip() }
    }
}

pub(super) fn standard(values: impl Iterator<Item = (f64, f64)>) -> Standard {
    let (mean, variance) = mean_and_variance(values);
    Standard { mean, deviation: if variance > 0.0 { variance.sqrt() } else { 1.0 } }
}

/// The mean and the variance of weighted values. NULLs are skipped, and no values give zeros.
pub(super) fn mean_and_variance(values: impl Iterator<Item = (f64, f64)>) -> (f64, f64) {
    let mut values = values.filter(|(value, _)| !value.is_nan()).peekable();
    // Sums about one of the values lose no precision to a large offset.
    let Some(&(origin, _)) = values.peek() else { return (0.0, 0.0) };
    let (mut total, mut sum, mut squares) = (0.0, 0.0, 0.0);
    for (value, weight) in values {
        total += weight;
        sum += weight * (value - origin);
        squares += weight * (value - origin) * (value - origin);
    }
    let shift = sum / total;
    (origin + shift, (squares / total - shift * shift).max(0.0))
}
