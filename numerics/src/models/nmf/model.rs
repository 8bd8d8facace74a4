//! The fitted model, and what it says of single cells.

use ndarray::{Array2, ArrayView2};

use super::expected_counts;
use crate::table::{Axis, Link, Request};

/// A mixture of components, within each of which the dimensions are independent.
///
/// All estimates are sums of one joint table, so they add up. The price is that where a measure has NULLs,
/// its count can pass the facts in a marginal of two or more axes: cap it after the last sum.
#[derive(Debug, Clone, PartialEq)]
pub struct Nmf {
    pub(crate) facts: Factors,
    pub(crate) measures: Vec<Effects>,
}

/// A table of counts: total · Σₘ weight(m) · Π profile(member, m).
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Factors {
    pub total: f64,
    pub weights: Vec<f64>,
    /// For each dimension, members × components, row-major.
    pub profiles: Vec<Array2<f64>>,
}

/// A measure. Within a component, a member's average is the component's mean plus the member's offset.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Effects {
    /// The facts whose measure is not NULL, unless all are.
    pub counts: Option<Factors>,
    pub means: Vec<f64>,
    /// Shaped like the profiles. They average zero under them, so a roll-up drops them too.
    pub offsets: Vec<Array2<f64>>,
    /// A cell's average is the mean times its members' ratios to it, or else the mean plus their offsets.
    pub link: Link,
}

impl Nmf {
    pub fn components(&self) -> usize {
        self.facts.weights.len()
    }

    /// P(component), heaviest first.
    pub fn weights(&self) -> &[f64] {
        &self.facts.weights
    }

    /// P(member | component), as members × components.
    pub fn profile(&self, dimension: usize) -> ArrayView2<'_, f64> {
        self.facts.profiles[dimension].view()
    }

    /// How many components have facts among the members that the request keeps.
    pub fn components_used(&self, request: &Request) -> usize {
        let reaches =
            |axis: &Axis, m| axis.kept().any(|(member, _)| self.profile(axis.dimension)[[member, m]] > 0.0);
        let used = |&m: &usize| self.weights()[m] > 0.0 && request.axes.iter().all(|axis| reaches(axis, m));
        (0..self.components()).filter(used).count()
    }

    /// Adds a dimension whose members are the components themselves.
    pub(crate) fn insert_components_as_dimension(&mut self, dimension: usize) {
        let identity = Array2::eye(self.components());
        for Effects { counts, offsets, .. } in &mut self.measures {
            counts.iter_mut().for_each(|counts| counts.profiles.insert(dimension, identity.clone()));
            offsets.insert(dimension, Array2::zeros(identity.dim()));
        }
        self.facts.profiles.insert(dimension, identity);
    }

    pub(super) fn heaviest_first(&self) -> Self {
        let order = expected_counts::by_weight(self.weights());
        let values = |values: &[f64]| order.iter().map(|&m| values[m]).collect();
        let matrices =
            |all: &[Array2<f64>]| all.iter().map(|matrix| expected_counts::columns(matrix, &order)).collect();
        let factors = |Factors { total, weights, profiles }: &Factors| Factors {
            total: *total,
            weights: values(weights),
            profiles: matrices(profiles),
        };
        let effects = |Effects { counts, means, offsets, link }: &Effects| Effects {
            link: *link,
            counts: counts.as_ref().map(factors),
            means: values(means),
            offsets: matrices(offsets),
        };
        Self { facts: factors(&self.facts), measures: self.measures.iter().map(effects).collect() }
    }

    /// The free parameters that are not zero.
    pub(crate) fn nonzero_parameters(&self) -> f64 {
        let nonzero = self.facts.profiles.iter().flatten().filter(|&&p| p > 0.0).count();
        let alive = self.weights().iter().filter(|&&weight| weight > 0.0).count();
        (nonzero + alive) as f64 - (alive * self.facts.profiles.len() + 1) as f64
    }
}
