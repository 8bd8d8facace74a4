//! The likelihood-ratio test of two nested models of one table.

use super::design::rank;
use super::support::Support;
use crate::models::loglinear::model::LogLinear;
use crate::models::loglinear::terms::parameters;
use crate::selection::chi_squared_tail;
use crate::table::{Dims, Margin};
use crate::{Control, Error, Result};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Comparison {
    /// The smaller model's G², less the larger one's.
    pub g2: f64,
    /// The parameters that the larger model adds on the cells that the smaller one leaves positive.
    pub df: Option<f64>,
    pub p_value: Option<f64>,
}

impl LogLinear {
    /// Whether each of its terms lies in one of `larger`.
    pub(crate) fn is_nested_in(&self, larger: &Self) -> bool {
        self.terms.iter().all(|&term| larger.terms.iter().any(|wide| wide.covers(term)))
    }

    /// Tests this model, whose support is given, against a `larger` one that gains `g2`.
    pub(crate) fn test_against(
        &self,
        larger: &Self,
        support: Option<&Support>,
        g2: f64,
        control: &Control,
    ) -> Result<Comparison> {
        let shape = &self.parts.shape;
        let is_shared = |own: &Margin| {
            let wide = larger.parts.margins.iter().find(|wide| wide.dims().covers(own.dims()));
            wide.is_some_and(|wide| wide.part(&own.dimensions).cells.has_same_facts(&own.cells))
        };
        if *shape != larger.parts.shape || !self.parts.margins.iter().all(is_shared) {
            return Err(Error::Invalid(
                "the cubes were fitted on different facts; fit both on one table".into(),
            ));
        }
        let same_start = match (self.parts.start(), larger.parts.start()) {
            (Some(own), Some(theirs)) => own.cells.has_same_facts(&theirs.cells),
            (own, theirs) => own.is_none() && theirs.is_none(),
        };
        if !same_start {
            return Err(Error::Invalid("the cubes differ in zeros or offset; fit both with the same".into()));
        }

        let whole = Dims::of(0..shape.len()).cells(shape);
        let unrestricted = self.is_decomposable() && !self.has_empty_margin();
        let df = if unrestricted || support.is_some_and(|support| support.cells == whole) {
            Some(parameters(&larger.terms, shape) - parameters(&self.terms, shape))
        } else {
            let cells = self.supported_cells(support, control)?;
            cells.as_ref().and_then(|cells| Some(rank(&larger.terms, cells)? - rank(&self.terms, cells)?))
        };
        // The statistic depends on the larger model's margins alone, so it is they that must not be sparse.
        let facts = self.parts.margins[0].cells.total();
        let p_value = df.filter(|&df| df <= facts).and_then(|df| chi_squared_tail(g2, df));
        Ok(Comparison { g2, df, p_value })
    }
}
