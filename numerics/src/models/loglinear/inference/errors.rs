//! The standard errors of effects that sum to zero.
//!
//! An effect is a linear function of the design's parameters: over the terms that hold its dimensions, the sum of
//! their parameters averaged along the other dimensions and centred along its own.

use faer::Mat;
use itertools::{Itertools, izip};

use super::design::Design;
use super::support::Support;
use crate::models::loglinear::effects::Effect;
use crate::models::loglinear::model::LogLinear;
use crate::selection::Caveat;
use crate::table::{Cells, Dims};
use crate::{Control, Result};

/// The limit on effects × columns², at which solving for all of them takes some 100 ms.
const MOST_WORK: usize = 2_000_000_000;
/// The limit on effects × columns, whose coefficients are held at once.
const MOST_COEFFICIENTS: usize = 4_000_000;

impl LogLinear {
    /// Fills in the standard errors of this model's `effects`, as far as they exist and are affordable. If cells
    /// vanish or structural zeros alias parameters, an effect that the data do not determine becomes NaN.
    pub fn add_std_errors(
        &self,
        effects: &mut [Effect],
        support: Option<&Support>,
        control: &Control,
    ) -> Result<()> {
        let caveat = self.caveat(support);
        let undetermined = matches!(caveat, Some(Caveat::VanishingCells | Caveat::NotIdentified));
        let rows = effects.iter().map(|effect| effect.lambda.len()).sum::<usize>();
        let errors =
            self.std_errors(effects, rows, support, control)?.unwrap_or_else(|| vec![f64::NAN; rows]);
        let mut errors = errors.into_iter();
        for effect in effects {
            effect.std_error = errors.by_ref().take(effect.lambda.len()).collect();
            for (lambda, error) in izip!(&mut effect.lambda, &mut effect.std_error) {
                if lambda.is_nan() || (undetermined && error.is_nan()) {
                    (*lambda, *error) = (f64::NAN, f64::NAN);
                }
            }
        }
        Ok(())
    }

    fn std_errors(
        &self,
        effects: &[Effect],
        rows: usize,
        support: Option<&Support>,
        control: &Control,
    ) -> Result<Option<Vec<f64>>> {
        let columns: usize = self.parts.margins.iter().map(|term| term.cells.len()).sum();
        if rows.saturating_mul(columns) > MOST_COEFFICIENTS.min(MOST_WORK / columns.max(1)) {
            return Ok(None);
        }
        let Some(cells) = self.supported_cells(support, control)? else { return Ok(None) };
        let Some(design) = Design::new(&self.terms, &cells) else { return Ok(None) };
        let (functions, complete) = self.coefficients(effects, rows, &design, &cells);
        control.check()?;

        let (structure, information) = (design.structure(), design.information(&cells.facts));
        if information.rank() != structure.rank() {
            // The fitted counts differ by so many orders of magnitude that rounding hides some of them.
            return Ok(None);
        }
        let found = izip!(
            information.std_errors(functions.as_ref()),
            structure.estimable(functions.as_ref()),
            complete
        );
        Ok(Some(
            found
                .map(|(error, estimable, complete)| if estimable && complete { error } else { f64::NAN })
                .collect(),
        ))
    }

    /// A column of coefficients for each row of each effect, and whether all the terms that it needs are complete.
    fn coefficients(
        &self,
        effects: &[Effect],
        rows: usize,
        design: &Design,
        cells: &Cells,
    ) -> (Mat<f64>, Vec<bool>) {
        // A member with no facts has no effect, and is left out of the averages.
        let members = (0..cells.shape.len()).map(|d| cells.ranks([d]).bound).collect_vec();
        let examples = design.terms.iter().map(|(margin, _)| margin.examples()).collect_vec();
        let (mut functions, mut complete) = (Mat::<f64>::zeros(design.columns, rows), vec![]);
        for effect in effects {
            let (own, start) = (Dims::of(effect.dimensions.iter().copied()), complete.len());
            let holders =
                || izip!(&self.terms, &design.terms, &examples).filter(|(term, ..)| term.covers(own));
            let is_complete =
                holders().all(|(term, (margin, _), _)| margin.bound as f64 == term.cells(&members));
            complete.resize(start + effect.lambda.len(), is_complete);
            for (&term, (_, first), examples) in holders().filter(|_| is_complete) {
                let average = (term - own).cells(&members).recip();
                for row in 0..effect.lambda.len() {
                    for (coefficient, &cell) in
                        izip!(&mut functions.col_as_slice_mut(start + row)[*first..], examples)
                    {
                        let centre = |(&d, codes): (&usize, &Vec<u32>)| {
                            f64::from(cells.codes[d][cell as usize] == codes[row])
                                - (members[d] as f64).recip()
                        };
                        *coefficient =
                            average * izip!(&effect.dimensions, &effect.codes).map(centre).product::<f64>();
                    }
                }
            }
        }
        (functions, complete)
    }
}
