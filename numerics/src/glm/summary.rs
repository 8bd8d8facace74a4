//! The first pass: how the numeric predictors depend on each other.

use itertools::{Itertools, izip};
use pulp::{Arch, Simd, WithSimd};
use serde::{Deserialize, Serialize};

use super::{Family, Observations};
use crate::Result;
use crate::base::simd::{add_scaled, dot};

/// A predictor is collinear when the earlier ones explain all but this share of its length.
const COLLINEAR: f64 = 1e-11;

/// The triangular factor R of the weighted columns: the intercept, then the numeric predictors.
/// Unlike their cross-products, it keeps the precision of nearly collinear columns.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Summary {
    pub(super) family: Family,
    pub(super) rows: u64,
    pub(super) facts: f64,
    pub(super) response_total: f64,
    /// By column.
    triangle: Vec<Vec<f64>>,
}

impl Summary {
    pub fn new(family: Family, numbers: usize) -> Self {
        Self { family, rows: 0, facts: 0.0, response_total: 0.0, triangle: vec![Vec::new(); numbers + 1] }
    }

    pub fn add(&mut self, observations: &Observations) -> Result<()> {
        self.family.check(observations.response)?;
        self.rows += observations.weights.len() as u64;
        self.facts += observations.weights.iter().sum::<f64>();
        self.response_total += observations.response_total();
        let roots = observations.weights.iter().map(|weight| weight.sqrt()).collect_vec();
        for (column, values) in self.triangle[1..].iter_mut().zip(&observations.numbers) {
            column.extend(izip!(*values, &roots).map(|(value, root)| value * root));
        }
        self.triangle[0].extend(roots);
        self.triangle = triangle(std::mem::take(&mut self.triangle), 0.0);
        Ok(())
    }

    pub fn merge(&mut self, other: Self) {
        self.rows += other.rows;
        self.facts += other.facts;
        self.response_total += other.response_total;
        izip!(&mut self.triangle, other.triangle).for_each(|(column, more)| column.extend(more));
        self.triangle = triangle(std::mem::take(&mut self.triangle), 0.0);
    }

    /// For each column, the combination of it and earlier ones that is uncorrelated with them and has
    /// a mean square of 1. A column that is collinear or `dropped` gets zeros, and is in no combination.
    pub(super) fn whitening(&self, dropped: &[bool]) -> Vec<Vec<f64>> {
        let kept = |(column, &dropped): (&Vec<f64>, _)| {
            if dropped { vec![0.0; column.len()] } else { column.clone() }
        };
        let triangle = triangle(izip!(&self.triangle, dropped).map(kept).collect(), COLLINEAR);
        let mut combinations: Vec<Vec<f64>> = Vec::new();
        for (number, column) in triangle.iter().enumerate() {
            let mut combination = vec![0.0; number + 1];
            if column[number] > 0.0 {
                combination[number] = self.facts.sqrt();
                for (earlier, share) in izip!(&combinations, column) {
                    izip!(&mut combination, earlier).for_each(|(own, other)| *own -= share * other);
                }
                combination.iter_mut().for_each(|factor| *factor /= column[number]);
            }
            combinations.push(combination);
        }
        combinations
    }
}

/// The factor R of `columns`, by modified Gram-Schmidt. A column with less than the share `tolerance`
/// of its length left gets a row of zeros.
fn triangle(columns: Vec<Vec<f64>>, tolerance: f64) -> Vec<Vec<f64>> {
    Arch::new().dispatch(Triangle { columns, tolerance })
}

struct Triangle {
    columns: Vec<Vec<f64>>,
    tolerance: f64,
}

impl WithSimd for Triangle {
    type Output = Vec<Vec<f64>>;

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) -> Self::Output {
        let size = self.columns.len();
        let mut triangle = vec![vec![0.0; size]; size];
        for number in 0..size {
            let (done, later) = self.columns.split_at_mut(number + 1);
            let column = &done[number];
            let length = dot(simd, column, column).sqrt();
            let explained = dot(simd, &triangle[number], &triangle[number]).sqrt();
            if length <= self.tolerance * explained {
                continue;
            }
            triangle[number][number] = length;
            for (other, entries) in later.iter_mut().zip(&mut triangle[number + 1..]) {
                entries[number] = dot(simd, column, other) / length;
                add_scaled(simd, other, -entries[number] / length, column);
            }
        }
        triangle
    }
}
