//! The values of many functions at many rows, when most functions are 0 at most rows.
//!
//! The first functions are a basis, which is stored in full. Each later one is a basis function times the
//! indicator of a group of rows. So a row only notes where some of its basis values recur.

use std::ops::Range;

use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, MatRef, Par};
use itertools::{Itertools, izip};
use pulp::{Arch, Simd, WithSimd};
use rayon::prelude::*;

use super::gram::add_gram;
use crate::base::simd::{self, LANES};

/// Rows go through matrix products this many at a time, which keeps their copies in the cache.
pub(super) const CHUNK_ROWS: usize = 256;

/// In one row, the `len` functions from `function` on have the values of the basis functions from `basis` on.
#[derive(Debug, Clone, Copy)]
pub(super) struct Span {
    pub function: u32,
    pub basis: u32,
    pub len: u32,
}

#[derive(Debug, Clone)]
pub(super) struct Features {
    pub functions: usize,
    /// The number of basis functions.
    width: usize,
    basis_values: Vec<f64>,
    /// The spans of all rows, each row's in the order of their functions, and where each row's start.
    spans: Vec<Span>,
    starts: Vec<usize>,
}

impl Features {
    pub fn new(width: usize, functions: usize) -> Self {
        Self { functions, width, basis_values: Vec::new(), spans: Vec::new(), starts: vec![0] }
    }

    pub fn push(&mut self, basis_values: &[f64], spans: impl IntoIterator<Item = Span>) {
        self.basis_values.extend_from_slice(basis_values);
        self.spans.extend(spans);
        self.starts.push(self.spans.len());
    }

    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }

    /// Some of the rows, with only the first `functions` functions.
    pub fn select(&self, rows: &[usize], functions: usize) -> Self {
        let mut selected = Self::new(self.width, functions);
        for &row in rows {
            let spans = self.spans(row).iter().filter(|span| (span.function as usize) < functions);
            selected.push(self.basis(row), spans.copied());
        }
        selected
    }

    fn basis(&self, row: usize) -> &[f64] {
        &self.basis_values[row * self.width..][..self.width]
    }

    fn spans(&self, row: usize) -> &[Span] {
        &self.spans[self.starts[row]..self.starts[row + 1]]
    }

    /// A row's runs of values past the basis, each after the number of its first function.
    fn sparse_runs(&self, row: usize) -> impl Iterator<Item = (usize, &[f64])> {
        let basis = self.basis(row);
        let run = |span: &Span| (span.function as usize, &basis[span.basis as usize..][..span.len as usize]);
        self.spans(row).iter().map(run)
    }

    fn runs(&self, row: usize) -> impl Iterator<Item = (usize, &[f64])> {
        std::iter::once((0, self.basis(row))).chain(self.sparse_runs(row))
    }

    /// A row's functions past the basis that may not be 0, with their values.
    fn sparse_entries(&self, row: usize) -> impl Iterator<Item = (usize, f64)> {
        self.sparse_runs(row).flat_map(|(first, values)| izip!(first.., values.iter().copied()))
    }

    /// A matrix with a column of basis values for each of `rows`.
    fn basis_block(&self, rows: Range<usize>) -> MatRef<'_, f64> {
        let values = &self.basis_values[rows.start * self.width..rows.end * self.width];
        MatRef::from_column_major_slice(values, self.width, rows.len())
    }

    /// The inner product of a row with `vector`.
    pub fn dot(&self, row: usize, vector: &[f64]) -> f64 {
        self.runs(row).map(|(first, values)| dot(values, &vector[first..])).sum()
    }

    /// Adds a multiple of a row to `sums`.
    pub fn add_row(&self, row: usize, factor: f64, sums: &mut [f64]) {
        self.runs(row)
            .for_each(|(first, values)| add_scaled(&mut sums[first..][..values.len()], factor, values));
    }

    /// The weighted sum of each function.
    pub fn sums(&self, weights: &[f64]) -> Vec<f64> {
        let mut sums = vec![0.0; self.functions];
        weights.iter().enumerate().for_each(|(row, &weight)| self.add_row(row, weight, &mut sums));
        sums
    }

    /// Each function's root mean square under `shares`, or the size of its entry in `means` if that is more.
    /// A function that is 0 throughout gets 1.
    pub fn scales(&self, shares: &[f64], means: &[f64]) -> Vec<f64> {
        let mut squares = vec![0.0; self.functions];
        for (row, share) in shares.iter().enumerate() {
            for (first, values) in self.runs(row) {
                izip!(&mut squares[first..], values).for_each(|(sum, value)| *sum += share * value * value);
            }
        }
        izip!(&mut squares, means).for_each(|(square, mean)| *square = (mean * mean).max(*square));
        squares.into_iter().map(|square| if square.is_normal() { square.sqrt() } else { 1.0 }).collect()
    }

    /// The lower triangle of the weighted sums of each two functions' products.
    pub fn gram(&self, weights: &[f64]) -> Mat<f64> {
        let mut gram = Mat::zeros(self.functions, self.functions);
        let (mut left, mut right) = gram.as_mut().split_at_col_mut(self.width);
        let (mut corner, mut cross) = left.as_mut().split_at_row_mut(self.width);
        let among_basis = || {
            for rows in chunks(self.len()) {
                let (block, roots) = (self.basis_block(rows.clone()), weights[rows].iter().map(|w| w.sqrt()));
                let roots = roots.collect_vec();
                let scaled = Mat::from_fn(self.width, roots.len(), |i, j| block[(i, j)] * roots[j]);
                add_gram(corner.as_mut(), scaled.as_ref());
            }
        };
        // Each other function's products with those before it are summed in a column of their own.
        let with_the_rest = || {
            let mut columns = Mat::zeros(self.functions, self.functions - self.width);
            for (row, &weight) in weights.iter().enumerate() {
                for (function, value) in self.sparse_entries(row) {
                    let column = columns.col_as_slice_mut(function - self.width);
                    for (first, values) in self.runs(row).take_while(|&(first, _)| first <= function) {
                        add_scaled(&mut column[first..][..values.len()], weight * value, values);
                    }
                }
            }
            columns
        };
        let ((), columns) = rayon::join(among_basis, with_the_rest);
        let (with_basis, among_rest) = columns.transpose().split_at_col(self.width);
        cross.copy_from(with_basis);
        right.as_mut().split_at_row_mut(self.width).1.copy_from(among_rest);
        gram
    }

    /// `matrix` times a row.
    pub fn product(&self, matrix: &Mat<f64>, row: usize) -> Vec<f64> {
        let mut product = vec![0.0; matrix.nrows()];
        for (first, values) in self.runs(row) {
            izip!(first.., values)
                .for_each(|(f, &value)| add_scaled(&mut product, value, matrix.col_as_slice(f)));
        }
        product
    }

    /// `matrix` times each of `rows`, as columns.
    pub fn products(&self, matrix: &Mat<f64>, rows: Range<usize>) -> Mat<f64> {
        let mut products = Mat::zeros(matrix.nrows(), rows.len());
        let (basis_columns, block) = (matrix.subcols(0, self.width), self.basis_block(rows.clone()));
        matmul(&mut products, Accum::Replace, basis_columns, block, 1.0, Par::Seq);
        for (column, row) in rows.enumerate() {
            let product = products.col_as_slice_mut(column);
            self.sparse_entries(row)
                .for_each(|(f, value)| add_scaled(product, value, matrix.col_as_slice(f)));
        }
        products
    }

    /// xᵀ M x for each row x, where M is the symmetric `matrix`.
    pub fn quadratic_forms(&self, matrix: &Mat<f64>) -> Vec<f64> {
        let of_chunk = |rows: Range<usize>| {
            let mut products = Mat::zeros(self.width, rows.len());
            let (corner, block) =
                (matrix.submatrix(0, 0, self.width, self.width), self.basis_block(rows.clone()));
            matmul(&mut products, Accum::Replace, corner, block, 1.0, Par::Seq);
            let of_row = |(column, row)| {
                let mut form = dot(self.basis(row), products.col_as_slice(column));
                for (start, values) in self.sparse_runs(row) {
                    for (function, value) in izip!(start.., values) {
                        // By symmetry, each earlier run counts twice.
                        let earlier = self.runs(row).take_while(|&(first, _)| first < start);
                        let column = matrix.col_as_slice(function);
                        let across: f64 = earlier.map(|(first, values)| dot(values, &column[first..])).sum();
                        form += value * (2.0 * across + dot(values, &column[start..]));
                    }
                }
                form
            };
            rows.enumerate().map(of_row).collect_vec()
        };
        chunks(self.len()).collect_vec().into_par_iter().flat_map_iter(of_chunk).collect()
    }
}

/// The rows below `rows`, [`CHUNK_ROWS`] at a time.
pub(super) fn chunks(rows: usize) -> impl Iterator<Item = Range<usize>> {
    (0..rows).step_by(CHUNK_ROWS).map(move |start| start..rows.min(start + CHUNK_ROWS))
}

/// Runs of at most this many values are not worth a dispatch to vector instructions.
const SHORT_RUN: usize = LANES;

#[inline]
fn dot(a: &[f64], b: &[f64]) -> f64 {
    struct Dot<'a>(&'a [f64], &'a [f64]);
    impl WithSimd for Dot<'_> {
        type Output = f64;
        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) -> f64 {
            simd::dot(simd, self.0, self.1)
        }
    }
    if a.len() <= SHORT_RUN {
        Dot(a, b).with_simd(pulp::Scalar::new())
    } else {
        Arch::new().dispatch(Dot(a, b))
    }
}

#[inline]
fn add_scaled(target: &mut [f64], factor: f64, source: &[f64]) {
    struct AddScaled<'a>(&'a mut [f64], f64, &'a [f64]);
    impl WithSimd for AddScaled<'_> {
        type Output = ();
        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) {
            simd::add_scaled(simd, self.0, self.1, self.2);
        }
    }
    let short = target.len() <= SHORT_RUN;
    let work = AddScaled(target, factor, source);
    if short { work.with_simd(pulp::Scalar::new()) } else { Arch::new().dispatch(work) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn products_agree_with_the_full_matrix() {
        let (rows, width, functions) = (CHUNK_ROWS + 3, 11, 11 + 2 + 3 * 9);
        let (mut features, mut full) = (Features::new(width, functions), Mat::<f64>::zeros(functions, rows));
        for row in 0..rows {
            let values = (0..width).map(|f| ((row * 13 + f * f) as f64).sin()).collect_vec();
            let spans = [(11 + row % 2, 0, 1), (13 + 9 * (row % 3), 1, 9)];
            for (function, basis, len) in [(0, 0, width), spans[0], spans[1]] {
                (0..len).for_each(|k| full[(function + k, row)] = values[basis + k]);
            }
            let span = |(f, b, len)| Span { function: f as u32, basis: b as u32, len: len as u32 };
            features.push(&values, spans.map(span));
        }
        let close = |a: f64, b: f64| assert!((a - b).abs() < 1e-9 * (1.0 + b.abs()), "{a} {b}");
        let (gram, expected) = (features.gram(&vec![2.0; rows]), &full * full.transpose());
        (0..functions).for_each(|i| (0..=i).for_each(|j| close(gram[(i, j)], 2.0 * expected[(i, j)])));
        let (products, forms) = (&expected * &full, features.quadratic_forms(&expected));
        for row in [0, 1, 2, rows - 1] {
            close(forms[row], features.dot(row, products.col_as_slice(row)));
            izip!(features.product(&expected, row), products.col_as_slice(row))
                .for_each(|(a, &b)| close(a, b));
            let found = features.products(&expected, row..row + 1);
            izip!(found.col_as_slice(0), products.col_as_slice(row)).for_each(|(&a, &b)| close(a, b));
        }
    }
}
