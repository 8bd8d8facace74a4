//! How far each cell's fitted count follows its own observed one. A residual's variance is less by that share.

use itertools::{Itertools, chain, iproduct, izip};

use super::design::Design;
use super::support::Support;
use crate::estimator::Estimator;
use crate::models::loglinear::factor::Factor;
use crate::models::loglinear::model::LogLinear;
use crate::table::{Cells, Dims, GroupIds, ValueColumns};
use crate::{Control, Result};

impl LogLinear {
    /// The leverage of the listed cells, or `None` if it is too costly. It is NaN for a cell that is fitted by 0.
    pub(crate) fn leverages(
        &self,
        codes: &[Vec<u32>],
        support: Option<&Support>,
        control: &Control,
    ) -> Result<Option<Vec<f64>>> {
        let shape = &self.parts.shape;
        let rows = codes.first().map_or(0, Vec::len);
        let asked = |dims: Dims| dims.iter().map(|d| (&codes[d][..], shape[d])).collect_vec();
        // Each listed cell's value in a table, or 0.
        let look_up = |table: &Factor, values: &[f64]| {
            let [own, theirs] =
                GroupIds::shared((rows, &asked(table.dims)), (table.len(), &table.columns(table.dims)));
            let values = theirs.sum(values);
            own.of_row.into_iter().map(move |key| values[key as usize])
        };
        if self.is_decomposable() {
            // Haberman's closed form: the fitted count times Σ 1 / terms' margins − Σ 1 / separators' margins.
            let mut sums = vec![0.0; rows];
            for (sign, margin) in self.signed_margins() {
                izip!(&mut sums, look_up(&margin, &margin.lanes[0]))
                    .for_each(|(sum, facts)| *sum += sign / facts);
            }
            return Ok(Some(
                izip!(self.expected(codes, control)?, sums).map(|(mean, sum)| mean * sum).collect(),
            ));
        }

        let Some(cells) = self.supported_cells(support, control)? else { return Ok(None) };
        let Some(design) = Design::new(&self.terms, &cells) else { return Ok(None) };
        let covariance = design.information(&cells.facts).inverse();
        let leverage = |(row, mean): (usize, &f64)| {
            mean * iproduct!(design.row(row), design.row(row)).map(|at| covariance[at]).sum::<f64>()
        };
        let leverages = cells.facts.iter().enumerate().map(leverage).collect_vec();
        let table = Factor::view(Dims::of(0..shape.len()), &cells, &ValueColumns::facts());
        Ok(Some(
            look_up(&table, &leverages)
                .map(|leverage| if leverage > 0.0 { leverage } else { f64::NAN })
                .collect(),
        ))
    }

    /// For a decomposable model: the margins that multiply to its fit, with 1, and those that divide it, with −1.
    pub(super) fn signed_margins(&self) -> impl Iterator<Item = (f64, Factor<'_>)> {
        let signed = chain!(
            self.components.iter().map(|&(dims, _)| (1.0, dims)),
            self.separators.iter().map(|&s| (-1.0, s))
        );
        signed.filter_map(|(sign, dims)| Some((sign, self.observed(dims, &ValueColumns::facts())?)))
    }

    /// Whether `cells` have the margins that the model was fitted to, and so give the same fit.
    pub(crate) fn has_margins_of(&self, cells: &Cells) -> bool {
        cells.shape == self.parts.shape
            && self
                .parts
                .margins
                .iter()
                .all(|term| term.cells.has_same_facts(&cells.margin(&term.dimensions)))
    }
}
