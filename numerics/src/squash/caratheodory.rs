//! Carathéodory's theorem as an algorithm: a sum of many vectors of length K is also a positive
//! combination of at most K of them.
//!
//! 1. Scale the matrix of vectors, and bring it to reduced row echelon form. The pivots' columns are
//!    the basis, and every other column is written in terms of it. Dependent rows vanish.
//! 2. Take one such column, and trade weight between it and the basis until some weight is zero.
//! 3. If that weight was in the basis, the column takes its place by one more pivot. Repeat.
//!
//! The trade goes either way, at odds that leave each weight's expectation as it was, as in the cube method of
//! balanced sampling. So sums that are not matched come out right on average.

use pulp::{Arch, Simd, WithSimd};
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::base::simd::{LANES, add_scaled, extremes};

/// Entries start at most 1 in size, so anything below this is left over from rounding.
const ROUNDING: f64 = 1e-13;
/// A pivot below this would cost digits, so it is not left to chance: the larger of the two is taken.
const SAFE_PIVOT: f64 = 1e-3;

/// A factor for each of the first `columns` columns of the row-major `matrix`, such that the scaled
/// columns have the same sum as before. No factor is negative, and only as many as the rank are
/// positive. The first row is positive, and `stride` is a multiple of the lane count.
pub(super) fn sparse_factors(matrix: Vec<f64>, stride: usize, columns: usize) -> Vec<f64> {
    Arch::new().dispatch(Tableau { matrix, stride, free: (0..columns).collect(), column: Vec::new() })
}

struct Tableau {
    matrix: Vec<f64>,
    stride: usize,
    /// The original number of each column that is neither in the basis nor dropped. These columns are
    /// kept at the left, with zeros after them.
    free: Vec<usize>,
    /// The column last taken out.
    column: Vec<f64>,
}

impl WithSimd for Tableau {
    type Output = Vec<f64>;

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) -> Vec<f64> {
        let sizes = self.equilibrate(simd);
        let mut weights = sizes.clone();
        // The draws follow from the matrix, so the same rows give the same result.
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(
            self.matrix.iter().take(4 * self.stride).sum::<f64>().to_bits(),
        );
        let mut basis = self.reduce(simd);
        while let Some(last) = self.free.len().checked_sub(1) {
            let entering = self.take_column(last);
            let (step, leaving) = self.longest_step(&basis, &weights, weights[entering], rng.random());
            weights[entering] -= step;
            for (&member, entry) in basis.iter().zip(&self.column) {
                weights[member] = (weights[member] + step * entry).max(0.0);
            }
            if let Some(row) = leaving {
                weights[std::mem::replace(&mut basis[row], entering)] = 0.0;
                self.pivot(simd, row);
            }
        }
        // Ties leave weights that are zero but for rounding.
        let factor = |(&weight, size)| if weight > ROUNDING / 100.0 { weight / size } else { 0.0 };
        weights.iter().zip(sizes).map(factor).collect()
    }
}

impl Tableau {
    /// Scales rows, then columns, to a largest entry of 1. Returns the columns' former sizes.
    #[inline(always)]
    fn equilibrate<S: Simd>(&mut self, simd: S) -> Vec<f64> {
        let mut sizes = vec![f64::MIN_POSITIVE; self.stride];
        for row in self.matrix.chunks_exact_mut(self.stride) {
            let (low, high) = extremes(simd, row);
            let factor = simd.splat_f64s(high.max(-low).max(f64::MIN_POSITIVE).recip());
            for (entry, size) in S::as_mut_simd_f64s(row).0.iter_mut().zip(S::as_mut_simd_f64s(&mut sizes).0)
            {
                *entry = simd.mul_f64s(*entry, factor);
                *size = simd.max_f64s(*size, simd.abs_f64s(*entry));
            }
        }
        for row in self.matrix.chunks_exact_mut(self.stride) {
            for (entry, &size) in S::as_mut_simd_f64s(row).0.iter_mut().zip(S::as_simd_f64s(&sizes).0) {
                *entry = simd.div_f64s(*entry, size);
            }
        }
        sizes.truncate(self.free.len());
        sizes
    }

    /// Gauss-Jordan elimination. Returns the pivot column of each row that remains.
    #[inline(always)]
    fn reduce<S: Simd>(&mut self, simd: S) -> Vec<usize> {
        let mut basis = Vec::new();
        while basis.len() * self.stride < self.matrix.len() {
            let start = basis.len() * self.stride;
            let row = &self.matrix[start..][..self.free.len().next_multiple_of(LANES)];
            let (low, high) = extremes(simd, row);
            let largest = if high >= -low { high } else { low };
            match row.iter().position(|&entry| entry == largest) {
                Some(position) if largest.abs() > ROUNDING => {
                    basis.push(self.take_column(position));
                    self.pivot(simd, basis.len() - 1);
                }
                _ => {
                    let last = self.matrix.len() - self.stride;
                    self.matrix.copy_within(last.., start);
                    self.matrix.truncate(last);
                }
            }
        }
        basis
    }

    /// Moves a free column to `self.column`, and returns its original number.
    #[inline(always)]
    fn take_column(&mut self, position: usize) -> usize {
        let last = self.free.len() - 1;
        self.column.clear();
        self.column.extend(self.matrix.chunks_exact_mut(self.stride).map(|row| {
            let entry = row[position];
            row[position] = row[last];
            row[last] = 0.0;
            entry
        }));
        self.free.swap_remove(position)
    }

    /// Makes the column last taken the basis column of `row`.
    #[inline(always)]
    fn pivot<S: Simd>(&mut self, simd: S, row: usize) {
        let width = self.free.len().next_multiple_of(LANES);
        let (above, rest) = self.matrix.split_at_mut(row * self.stride);
        let (pivot_row, below) = rest.split_at_mut(self.stride);
        let factor = simd.splat_f64s(self.column[row].recip());
        for entry in S::as_mut_simd_f64s(&mut pivot_row[..width]).0 {
            *entry = simd.mul_f64s(*entry, factor);
        }
        for (rows, entries) in [(above, &self.column[..row]), (below, &self.column[row + 1..])] {
            for (other, entry) in rows.chunks_exact_mut(self.stride).zip(entries) {
                add_scaled(simd, &mut other[..width], -entry, pivot_row);
            }
        }
    }

    /// How much weight moves from the column last taken to the basis (or back, if negative), and the
    /// row whose weight reaches zero by it. `draw` is uniform below 1, and picks the direction.
    #[inline(always)]
    fn longest_step(&self, basis: &[usize], weights: &[f64], own: f64, draw: f64) -> (f64, Option<usize>) {
        // A row's rate is the inverse of the step that takes its weight to zero.
        let (mut forward, mut back) = ((-own.recip(), None), (0.0, None));
        for (row, (&member, &entry)) in basis.iter().zip(&self.column).enumerate() {
            let rate = if entry.abs() > ROUNDING { entry / weights[member] } else { 0.0 };
            if rate < forward.0 {
                forward = (rate, Some(row));
            }
            if rate > back.0 {
                back = (rate, Some(row));
            }
        }
        let pivot = |row: Option<usize>| row.map_or(1.0, |row| self.column[row].abs());
        let goes_back = match back.1 {
            None => false,
            Some(_) if pivot(forward.1).min(pivot(back.1)) < SAFE_PIVOT => pivot(back.1) > pivot(forward.1),
            Some(_) => draw * -forward.0 < (1.0 - draw) * back.0,
        };
        let Some(row) = (if goes_back { back.1 } else { forward.1 }) else { return (own, None) };
        (-weights[basis[row]] / self.column[row], Some(row))
    }
}
