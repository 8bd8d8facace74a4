//! The first pass: the response's totals, and how the numeric predictors depend on each other.

use faer::Mat;
use itertools::{Itertools, chain, izip};
use serde::{Deserialize, Serialize};

use super::design::Observations;
use super::family::Family;
use super::specification::Specification;
use crate::Result;
use crate::base::simd::add_all;

/// A predictor is collinear when the earlier ones explain all but this share of its length.
const COLLINEAR: f64 = 1e-11;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Summary {
    pub(super) rows: u64,
    /// The total weight.
    pub(super) facts: f64,
    /// The weighted sum of the response's absolute values.
    pub(super) response_total: f64,
    response_sum: f64,
    /// Whether a binomial response has proportions. Each row is then one observation, of `weight` trials.
    pub(super) grouped: bool,
    /// The part of the log-likelihood that no coefficient changes.
    pub(super) constant: f64,
    /// For each term with indicators, the weighted sum of squares of the values that they multiply.
    pub(super) squares: Vec<f64>,
    /// By column, the factor R of the QR decomposition of the weighted intercept and numeric terms. Unlike
    /// their cross-products, it keeps the precision of nearly collinear columns.
    triangle: Vec<Vec<f64>>,
}

impl Summary {
    pub fn new(model: &Specification) -> Self {
        let dense = model.products.iter().filter(|product| product.is_dense()).count();
        let squares = vec![0.0; model.products.len() - dense];
        Self { squares, triangle: vec![Vec::new(); 1 + dense], ..Self::default() }
    }

    /// It needs no levels of factors.
    pub fn add(&mut self, model: &Specification, observations: &Observations) -> Result<()> {
        let (family, Observations { response, weights, .. }) = (model.response.family, observations);
        family.check(response)?;
        self.rows += weights.len() as u64;
        self.facts += weights.iter().sum::<f64>();
        self.response_total += observations.response_total();
        self.response_sum += izip!(*response, *weights).map(|(y, weight)| y * weight).sum::<f64>();
        self.grouped |= family == Family::Binomial && response.iter().any(|y| y * (1.0 - y) > 0.0);
        self.constant += izip!(*response, *weights).map(|(&y, &w)| family.constant(y, w)).sum::<f64>();

        let (dense, sparse): (Vec<_>, Vec<_>) = model.products.iter().partition(|product| product.is_dense());
        for (squares, product) in izip!(&mut self.squares, sparse) {
            *squares += izip!(&*product.values(observations), *weights).map(|(x, w)| x * x * w).sum::<f64>();
        }
        let roots = weights.iter().map(|weight| weight.sqrt()).collect_vec();
        for (column, product) in izip!(&mut self.triangle[1..], dense) {
            column.extend(izip!(&*product.values(observations), &roots).map(|(value, root)| value * root));
        }
        self.triangle[0].extend(roots);
        self.shrink();
        Ok(())
    }

    pub fn merge(&mut self, other: Self) {
        self.rows += other.rows;
        self.facts += other.facts;
        self.response_total += other.response_total;
        self.response_sum += other.response_sum;
        self.grouped |= other.grouped;
        self.constant += other.constant;
        add_all(&mut self.squares, &other.squares);
        izip!(&mut self.triangle, other.triangle).for_each(|(column, more)| column.extend(more));
        self.shrink();
    }

    pub(super) fn mean(&self) -> f64 {
        self.response_sum / self.facts
    }

    /// What the degrees of freedom count.
    pub(super) fn observations(&self) -> f64 {
        if self.grouped { self.rows as f64 } else { self.facts }
    }

    pub(super) fn is_finite(&self) -> bool {
        chain!(self.triangle.iter().flatten(), &self.squares).all(|value| value.is_finite())
    }

    fn shrink(&mut self) {
        let triangle = self.decompose(&(0..self.triangle.len()).collect_vec());
        self.triangle = triangle.col_iter().map(|column| column.iter().copied().collect()).collect();
    }

    /// The factor R of some of the columns.
    fn decompose(&self, columns: &[usize]) -> Mat<f64> {
        let matrix = Mat::from_fn(self.triangle[0].len(), columns.len(), |i, j| self.triangle[columns[j]][i]);
        if matrix.nrows() == 0 { matrix } else { matrix.qr().thin_R().to_owned() }
    }

    /// For each column, the combination of it and earlier ones that is uncorrelated with them and has
    /// a mean square of 1. A column that is collinear or `dropped` gets zeros, and is in no combination.
    pub(super) fn whitening(&self, dropped: &[bool]) -> Vec<Vec<f64>> {
        let mut kept = (0..self.triangle.len()).filter(|&column| !dropped[column]).collect_vec();
        // A collinear column spoils the diagonal after it, so they are taken out one at a time.
        let triangle = loop {
            let triangle = self.decompose(&kept);
            let is_collinear = |&j: &usize| triangle[(j, j)].abs() <= COLLINEAR * triangle.col(j).norm_l2();
            match (0..triangle.nrows()).find(is_collinear) {
                Some(collinear) => kept.remove(collinear),
                None => break triangle,
            };
        };
        // There may be fewer rows than columns.
        kept.truncate(triangle.nrows());
        let mut inverse = Mat::identity(kept.len(), kept.len());
        triangle.subcols(0, kept.len()).solve_upper_triangular_in_place(&mut inverse);

        let mut combinations = (1..=self.triangle.len()).map(|length| vec![0.0; length]).collect_vec();
        for (j, &column) in kept.iter().enumerate() {
            let scale = self.facts.sqrt().copysign(triangle[(j, j)]);
            for (i, &earlier) in kept[..=j].iter().enumerate() {
                combinations[column][earlier] = scale * inverse[(i, j)];
            }
        }
        combinations
    }
}
