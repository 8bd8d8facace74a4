//! The columns of a regression's model matrix, coded as R codes them.
//!
//! A term is a product of variables. Its numbers multiply. Its factors give an indicator for each combination of
//! their levels. So `g:x` is `x` in one column for each level of `g`, and zero in the others.

use std::borrow::Cow;

use itertools::izip;
use serde::{Deserialize, Serialize};

/// Complete rows of finite values, column by column.
#[derive(Debug, Clone)]
pub struct Observations<'a> {
    pub response: &'a [f64],
    /// Positive.
    pub weights: &'a [f64],
    pub numbers: Vec<&'a [f64]>,
    /// For each factor, each row's level.
    pub levels: Vec<&'a [usize]>,
}

impl Observations<'_> {
    /// A checksum that tells whether two passes saw the same rows.
    pub(super) fn response_total(&self) -> f64 {
        self.response.iter().zip(self.weights).map(|(response, weight)| response.abs() * weight).sum()
    }
}

/// A position among the numbers or among the factors of [`Observations`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Variable {
    Number(usize),
    Factor(usize),
}

/// One term of a formula.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Product {
    numbers: Vec<usize>,
    /// Each factor, and the first of its levels that has an indicator.
    factors: Vec<(usize, usize)>,
}

impl Product {
    /// A factor's first level is the reference, with no indicator, if an earlier term holds the rest of the product.
    pub fn coded(terms: &[Vec<Variable>]) -> Vec<Self> {
        let code = |(position, term): (usize, &Vec<Variable>)| {
            let mut product = Self::default();
            for variable in term {
                let holds_rest = |earlier: &Vec<_>| term.iter().all(|v| v == variable || earlier.contains(v));
                let has_reference = term.len() == 1 || terms[..position].iter().any(holds_rest);
                match *variable {
                    Variable::Number(number) => product.numbers.push(number),
                    Variable::Factor(factor) => product.factors.push((factor, usize::from(has_reference))),
                }
            }
            product
        };
        terms.iter().enumerate().map(code).collect()
    }

    /// Whether it is one column of numbers, with no indicators.
    pub(super) fn is_dense(&self) -> bool {
        self.factors.is_empty()
    }

    /// Its columns, given each factor's number of levels.
    pub fn width(&self, levels: &[usize]) -> usize {
        let widths = self.factors.iter().map(|&(factor, first)| levels[factor].saturating_sub(first));
        widths.fold(1, usize::saturating_mul)
    }

    /// The level of each of its factors in one of its columns. The first factor varies fastest.
    pub fn levels_of(&self, mut column: usize, levels: &[usize]) -> Vec<usize> {
        let level = |&(factor, first): &(usize, usize)| {
            let width = levels[factor] - first;
            let level = first + column % width;
            column /= width;
            level
        };
        self.factors.iter().map(level).collect()
    }

    /// The product of its numbers in each row.
    pub(super) fn values<'a>(&self, observations: &Observations<'a>) -> Cow<'a, [f64]> {
        let columns = self.numbers.iter().map(|&number| Cow::Borrowed(observations.numbers[number]));
        let product = columns.reduce(|a, b| izip!(&*a, &*b).map(|(a, b)| a * b).collect());
        product.unwrap_or_else(|| vec![1.0; observations.weights.len()].into())
    }

    /// The column that holds each row's value, from 1. It is 0 for a row at a reference level.
    pub(super) fn slots(&self, observations: &Observations, levels: &[usize]) -> Vec<usize> {
        let (mut slots, mut stride) = (vec![1; observations.weights.len()], 1);
        for &(factor, first) in &self.factors {
            for (slot, &level) in izip!(&mut slots, observations.levels[factor]) {
                *slot = usize::from((*slot > 0) & (level >= first))
                    * (*slot + level.saturating_sub(first) * stride);
            }
            stride *= levels[factor] - first;
        }
        slots
    }
}
