//! The normal equations that the iterative solvers are built on.

use faer::linalg::matmul::triangular::{BlockStructure, matmul};
use faer::linalg::solvers::{Llt, Solve};
use faer::{Accum, Mat, MatMut, MatRef, Par, Side};

/// Adds `A Aᵀ` to the lower triangle of `gram`.
pub(super) fn add_gram(gram: MatMut<f64>, a: MatRef<f64>) {
    let (lower, full) = (BlockStructure::TriangularLower, BlockStructure::Rectangular);
    matmul(gram, lower, Accum::Add, a, full, a.transpose(), full, 1.0, Par::Seq);
}

pub(super) fn solve(factor: &Llt<f64>, right: &[f64]) -> Vec<f64> {
    let mut solution = right.to_vec();
    factor.solve_in_place(MatMut::from_column_major_slice_mut(&mut solution, right.len(), 1));
    solution
}

/// Solves `(A Aᵀ + damping I) y = right`, for a row-major `A` with as many rows as `right`.
/// Gives `None` if rounding has made the system singular.
pub(super) fn solve_damped(a: &[f64], damping: f64, right: &[f64]) -> Option<Vec<f64>> {
    let size = right.len();
    let a = MatRef::from_row_major_slice(a, size, a.len() / size);
    let mut gram = Mat::<f64>::zeros(size, size);
    add_gram(gram.as_mut(), a);
    for i in 0..size {
        // The relative part keeps dependent functions from breaking the factorization.
        gram[(i, i)] += damping + 1e-14 * gram[(i, i)];
    }
    Some(solve(&gram.llt(Side::Lower).ok()?, right))
}

/// `Aᵀ y`, for a row-major `A` with as many rows as `y`.
pub(super) fn combine_rows(a: &[f64], y: &[f64]) -> Vec<f64> {
    let mut sums = vec![0.0; a.len() / y.len()];
    for (row, factor) in a.chunks_exact(sums.len()).zip(y) {
        sums.iter_mut().zip(row).for_each(|(sum, entry)| *sum += factor * entry);
    }
    sums
}

pub(super) fn squared_length(vector: &[f64]) -> f64 {
    vector.iter().map(|x| x * x).sum()
}
