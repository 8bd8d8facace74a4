//! The functions whose weighted sums squashing preserves.
//!
//! Every basis is a list of products, each an earlier product times one variable. A variable is a
//! column's coordinate, or for [`Basis::Fourier`] a sine or cosine of it. The span of each basis is
//! the same wherever the coordinates are centred, so a region may use its own centre and scale.

use pulp::{Arch, Simd, WithSimd};
use serde::{Deserialize, Serialize};

use crate::base::simd::LANES;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Basis {
    /// Monomials of total degree up to the order.
    #[default]
    Taylor,
    /// Sines and cosines whose frequencies add up to at most the order. A column's range is half of
    /// the longest period, so that its two ends stay apart.
    Fourier,
    /// The columns are a time series: each one's mean, and the pooled products at lags up to the order.
    Lags,
}

impl Basis {
    /// The number of functions of `columns` columns, the constant included. It saturates.
    pub fn size(self, columns: usize, order: usize) -> usize {
        let (n, k) = (columns as f64, order as f64);
        let size = match self {
            _ if order == 0 || columns == 0 => 1.0,
            Self::Taylor => choose(n + k, columns.min(order)),
            Self::Fourier => {
                (0..=columns.min(order)).map(|i| (i as f64).exp2() * choose(n, i) * choose(k, i)).sum()
            }
            Self::Lags => n + k + 2.0,
        };
        size.round() as usize
    }

    /// Fewer free points than this cannot match all functions, unless the data are degenerate.
    pub(super) fn fewest_points(self, columns: usize, order: usize) -> usize {
        let by_unknowns = self.size(columns, order).div_ceil(columns + 1);
        match self {
            Self::Lags => by_unknowns,
            // The matrix of products of the functions up to half the order has full rank.
            _ => by_unknowns.max(self.size(columns, order / 2)),
        }
    }

    /// The number of free points that nearly always suffices within a region's range.
    pub(super) fn usual_points(self, columns: usize, order: usize) -> usize {
        let fewest = self.fewest_points(columns, order);
        match self {
            _ if fewest == 1 || columns == 1 => fewest,
            Self::Lags => fewest + 2,
            _ => fewest + fewest.div_ceil(6),
        }
    }

    pub(super) fn variables_per_column(self) -> usize {
        if self == Self::Fourier { 2 } else { 1 }
    }
}

fn choose(n: f64, k: usize) -> f64 {
    (0..k).map(|i| (n - i as f64) / (i + 1) as f64).product()
}

/// Product `parent` times `variable`, which adds to `function`. Product 0 is the constant.
#[derive(Debug, Clone, Copy)]
pub(super) struct Product {
    pub parent: usize,
    pub variable: usize,
    pub function: usize,
}

/// A basis written out for some columns.
#[derive(Debug, Clone)]
pub(super) struct Functions {
    /// Products 1 and up.
    pub products: Vec<Product>,
    /// The degree of each function, in ascending order.
    pub degrees: Vec<usize>,
    /// Only the products below this number are parents.
    pub parents: usize,
}

impl Functions {
    /// `columns` are positions in the table, which tell lags. The `own` variables after theirs are the
    /// caller's own functions: each has degree 1, and is multiplied by nothing.
    pub fn new(basis: Basis, columns: &[usize], own: usize, order: usize) -> Self {
        let mut functions = Self { products: Vec::new(), degrees: vec![0], parents: 1 };
        match basis {
            Basis::Lags if order > 0 => functions.add_lags(columns, own, order),
            _ => functions.add_monomials(basis, columns.len(), own, order),
        }
        functions
    }

    pub fn len(&self) -> usize {
        self.degrees.len()
    }

    /// The number of functions of at most this degree. They come first.
    pub fn up_to_degree(&self, degree: usize) -> usize {
        self.degrees.partition_point(|&other| other <= degree)
    }

    fn add_function(&mut self, parent: usize, variable: usize, degree: usize) {
        self.products.push(Product { parent, variable, function: self.len() });
        self.degrees.push(degree);
        self.parents = self.parents.max(parent + 1);
    }

    fn add_monomials(&mut self, basis: Basis, columns: usize, own: usize, order: usize) {
        let mut parent = 0;
        while parent < self.len() && self.degrees[parent] < order {
            let first = match parent.checked_sub(1).map(|product| self.products[product].variable) {
                None => 0,
                // A sine's square is a polynomial in its cosine, so it would add nothing.
                Some(last) if basis == Basis::Fourier && last % 2 == 0 => last + 1,
                Some(last) => last,
            };
            for variable in first..columns * basis.variables_per_column() + if parent == 0 { own } else { 0 }
            {
                self.add_function(parent, variable, self.degrees[parent] + 1);
            }
            parent += 1;
        }
    }

    fn add_lags(&mut self, columns: &[usize], own: usize, order: usize) {
        self.add_monomials(Basis::Lags, columns.len(), own, 1);
        self.parents = self.len();
        for lag in 0..=order {
            let (function, before) = (self.len(), self.products.len());
            for (earlier, column) in columns.iter().enumerate() {
                if let Ok(variable) = columns.binary_search(&(column + lag)) {
                    self.products.push(Product { parent: earlier + 1, variable, function });
                }
            }
            if self.products.len() > before {
                self.degrees.push(2);
            }
        }
    }

    /// Sums of weight times function over blocks of rows, as a matrix with a row per function.
    /// Row `i` belongs to block `i % blocks`, so each vector lane sums a block of its own.
    ///
    /// `blocks` is a multiple of the lane count.
    pub fn block_sums(&self, mut variables: Vec<Vec<f64>>, weights: &[f64], blocks: usize) -> Vec<f64> {
        let length = weights.len().next_multiple_of(blocks);
        let mut padded = Vec::with_capacity(length);
        padded.extend_from_slice(weights);
        variables.iter_mut().chain([&mut padded]).for_each(|values| values.resize(length, 0.0));
        Arch::new().dispatch(BlockSums { functions: self, variables, weights: padded, blocks })
    }

    /// The value of each function at each of `rows` rows, row by row.
    pub fn values(&self, variables: Vec<Vec<f64>>, rows: usize) -> Vec<f64> {
        let blocks = rows.next_multiple_of(LANES);
        let by_function = self.block_sums(variables, &vec![1.0; rows], blocks);
        let mut values = Vec::with_capacity(rows * self.len());
        (0..rows).for_each(|row| values.extend(by_function[row..].iter().step_by(blocks)));
        values
    }

    /// The weighted sum of each function.
    pub fn sums(&self, variables: Vec<Vec<f64>>, weights: &[f64]) -> Vec<f64> {
        let sums = self.block_sums(variables, weights, LANES);
        sums.chunks_exact(LANES).map(|blocks| blocks.iter().sum()).collect()
    }
}

struct BlockSums<'a> {
    functions: &'a Functions,
    variables: Vec<Vec<f64>>,
    weights: Vec<f64>,
    blocks: usize,
}

impl WithSimd for BlockSums<'_> {
    type Output = Vec<f64>;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Vec<f64> {
        let Self { functions, variables, weights, blocks } = self;
        let mut sums = vec![0.0; functions.len() * blocks];
        let mut parents = vec![0.0; functions.parents * blocks];
        let sum_vectors = S::as_mut_simd_f64s(&mut sums).0;
        let parents = S::as_mut_simd_f64s(&mut parents).0;
        let width = parents.len() / functions.parents;
        for (layer, weights) in S::as_simd_f64s(&weights).0.chunks_exact(width).enumerate() {
            for ((sum, constant), &weight) in sum_vectors.iter_mut().zip(parents.iter_mut()).zip(weights) {
                (*constant, *sum) = (weight, simd.add_f64s(*sum, weight));
            }
            for (number, product) in (1..).zip(&functions.products) {
                let variable = &S::as_simd_f64s(&variables[product.variable]).0[layer * width..][..width];
                let sums = &mut sum_vectors[product.function * width..][..width];
                let (earlier, later) = parents.split_at_mut(number.min(functions.parents) * width);
                let factors = earlier[product.parent * width..][..width].iter().zip(variable);
                if later.is_empty() {
                    for (sum, (&a, &b)) in sums.iter_mut().zip(factors) {
                        *sum = simd.mul_add_e_f64s(a, b, *sum);
                    }
                } else {
                    for ((sum, kept), (&a, &b)) in sums.iter_mut().zip(later).zip(factors) {
                        *kept = simd.mul_f64s(a, b);
                        *sum = simd.add_f64s(*sum, *kept);
                    }
                }
            }
        }
        sums
    }
}

#[cfg(test)]
mod tests {
    use itertools::iproduct;

    use super::*;

    #[test]
    fn sizes_count_the_functions() {
        for (basis, columns, order) in iproduct!([Basis::Taylor, Basis::Fourier], 0..6, 0..6) {
            let functions = Functions::new(basis, &Vec::from_iter(0..columns), 0, order);
            assert_eq!(functions.len(), basis.size(columns, order), "{basis:?} {columns} {order}");
        }
        assert_eq!(Functions::new(Basis::Lags, &[0, 1, 2, 3], 0, 2).len(), Basis::Lags.size(4, 2));
        assert_eq!(Functions::new(Basis::Taylor, &[0, 1, 2, 3], 2, 3).len(), 35 + 2);
        assert_eq!(Basis::Taylor.size(4, 3), 35);
        assert_eq!(Basis::Taylor.size(1000, 1000), usize::MAX);
    }
}
