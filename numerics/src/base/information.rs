//! An information matrix that may be singular, through its pivoted Cholesky factor.
//!
//! Pivoting picks a basis of the parameters. The others are held at zero, which gives a generalized inverse.
//! A linear function of the parameters has the same variance under any such choice if it is *estimable*.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt_pivoting::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::{Mat, MatRef, Par};
use itertools::{Itertools, izip};

/// A parameter adds nothing when the others leave this share of its information. Rounding leaves about 1e-13.
const SINGULAR: f64 = 1e-10;
/// A function is estimable when the basis explains all but this share of it.
const UNEXPLAINED: f64 = 1e-6;

pub(crate) struct Information {
    /// The parameters, those of the basis first.
    order: Vec<usize>,
    /// By parameter, the factor that makes its diagonal entry 1.
    scales: Vec<f64>,
    /// The factor of the scaled matrix: a row for each parameter in `order`, a column for each of the basis.
    lower: Mat<f64>,
}

impl Information {
    /// Reads the lower triangle. A matrix that is not finite has rank 0.
    pub fn new(mut matrix: Mat<f64>) -> Self {
        let size = matrix.nrows();
        let scale = |i: usize| if matrix[(i, i)] > 0.0 { matrix[(i, i)].sqrt().recip() } else { 0.0 };
        let scales = (0..size).map(scale).collect_vec();
        for (j, column) in matrix.col_iter_mut().enumerate() {
            izip!(column.iter_mut(), &scales).for_each(|(entry, scale)| *entry = *entry * scale * scales[j]);
        }
        let (mut order, mut positions) = ((0..size).collect_vec(), vec![0; size]);
        let mut buffer =
            MemBuffer::new(cholesky_in_place_scratch::<usize, f64>(size, Par::Seq, Default::default()));
        let stack = MemStack::new(&mut buffer);
        let factored = cholesky_in_place(
            matrix.as_mut(),
            &mut order,
            &mut positions,
            Par::Seq,
            stack,
            Default::default(),
        );
        let pivots = factored.map_or(0, |(info, _)| info.rank);
        let rank = (0..pivots).take_while(|&j| matrix[(j, j)].powi(2) > SINGULAR).count();
        let lower = Mat::from_fn(size, rank, |i, j| if i >= j { matrix[(i, j)] } else { 0.0 });
        Self { order, scales, lower }
    }

    pub fn rank(&self) -> usize {
        self.lower.ncols()
    }

    /// The first parameter that is not in the basis.
    pub fn redundant(&self) -> Option<usize> {
        self.order.get(self.rank()).copied()
    }

    /// Newton's step for a score.
    pub fn solve(&self, score: &[f64]) -> Vec<f64> {
        let mut whitened = self.whiten(MatRef::from_column_major_slice(score, score.len(), 1));
        self.basis().transpose().solve_upper_triangular_in_place(&mut whitened);
        let mut step = vec![0.0; score.len()];
        izip!(&self.order, whitened.col(0).iter()).for_each(|(&i, x)| step[i] = x * self.scales[i]);
        step
    }

    /// A generalized inverse: the parameters' covariance.
    pub fn inverse(&self) -> Mat<f64> {
        let whitened = self.whiten(Mat::<f64>::identity(self.order.len(), self.order.len()).as_ref());
        whitened.transpose() * &whitened
    }

    /// The standard error of each linear function, given as a column of coefficients.
    pub fn std_errors(&self, functions: MatRef<f64>) -> Vec<f64> {
        self.whiten(functions).col_iter().map(|column| column.norm_l2()).collect()
    }

    /// Whether the data determine each linear function.
    pub fn estimable(&self, functions: MatRef<f64>) -> Vec<bool> {
        let scaled = self.scaled(functions, self.order.len());
        let unexplained = &scaled - &self.lower * self.whiten(functions);
        izip!(unexplained.col_iter(), scaled.col_iter())
            .map(|(rest, whole)| rest.norm_max() <= UNEXPLAINED * whole.norm_max())
            .collect()
    }

    fn basis(&self) -> MatRef<'_, f64> {
        self.lower.subrows(0, self.rank())
    }

    fn scaled(&self, functions: MatRef<f64>, rows: usize) -> Mat<f64> {
        Mat::from_fn(rows, functions.ncols(), |i, j| {
            functions[(self.order[i], j)] * self.scales[self.order[i]]
        })
    }

    /// The functions in coordinates whose covariance is the identity.
    fn whiten(&self, functions: MatRef<f64>) -> Mat<f64> {
        let mut whitened = self.scaled(functions, self.rank());
        self.basis().solve_lower_triangular_in_place(&mut whitened);
        whitened
    }
}

#[cfg(test)]
mod tests {
    use faer::mat;

    use super::*;

    #[test]
    fn only_sums_of_aliased_parameters_are_estimable() {
        // The first two parameters enter as their sum, which has information 4; the third has 1e-8 of its own.
        let information = Information::new(mat![[4.0, 0.0, 0.0], [4.0, 4.0, 0.0], [0.0, 0.0, 1e-8]]);
        let functions = mat![[1.0, 0.0, 1.0], [1.0, 0.0, 0.0], [0.0, 1.0, 0.0]];
        assert_eq!(information.rank(), 2);
        assert_eq!(information.estimable(functions.as_ref()), [true, true, false]);
        let errors = information.std_errors(functions.as_ref());
        assert!((errors[0] - 0.5).abs() < 1e-12 && (errors[1] - 1e4).abs() < 1e-8);
    }
}
