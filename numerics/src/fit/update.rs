//! Adds rows to a cube whose own cells are gone.
//!
//! 1. Exact margins add the new cells' margins to their own.
//! 2. The model takes in the new cells as its family does, and learns their new members.
//! 3. A cube that was fitted to a size drops the margins that it can no longer afford.
//! 4. The error bars are calibrated again, with the earlier model and its bars in place of the earlier cells.

use itertools::izip;
use rayon::prelude::*;

use crate::estimator::Estimator;
use crate::models::nmf::Nmf;
use crate::selection::Fitted;
use crate::synopsis::{Model, Synopsis};
use crate::table::{Cells, Margin, Measure, Request};
use crate::{Control, Error, Result, fit, loglinear, nmf};

impl Synopsis {
    /// The cube of its own facts and of `added`, whose new members have the codes after the known ones.
    ///
    /// `max_cells` limits the model's tables. Fit statistics that would take the earlier cells are NaN.
    pub fn updated(&self, added: &Cells, max_cells: usize, control: &Control) -> Result<Self> {
        if added.is_empty() && added.shape == self.shape {
            return Ok(self.clone());
        }
        self.check_addition(added)?;
        let mut margins = self.grown_margins(added, max_cells, &control.part(0.1))?;
        let fit = self.updated_model(added, &margins, max_cells, &control.part(0.4))?;
        let allowance = self.allowance.as_ref().map(|allowance| allowance.grown(self, added));
        if let Some(allowance) = &allowance {
            let dropped = allowance.trim(&mut margins, added, fit.model.nmf(), &control.part(0.2))?;
            if let Some(whole) = dropped.iter().find(|margin| margin.dimensions.len() == self.shape.len()) {
                return allowance.fit(&whole.cells, &control.part(1.0 - control.done()));
            }
        }
        let mut updated = Self {
            shape: added.shape.clone(),
            facts: self.facts + added.total(),
            magnitudes: izip!(&self.magnitudes, &added.measures)
                .map(|(size, more)| size + more.magnitude())
                .collect(),
            scales: izip!(&self.scales, &added.measures)
                .map(|(&scales, more)| scales && more.is_never_negative())
                .collect(),
            margins,
            fit,
            calibration: Default::default(),
            allowance,
            joins: Default::default(),
        };
        updated.assess_joins(f64::NAN)?;
        updated.fit.score.g2 = self.deviance(added, &updated);
        let description = updated.allowance.as_ref().map(|allowance| updated.describe(&allowance.names));
        updated.fit.name(description.unwrap_or_else(|| self.fit.description.clone()));
        let control = &control.part(1.0 - control.done());
        Ok(Self { calibration: self.calibration.updated(self, added, &updated, control)?, ..updated })
    }

    /// The `margins` have the `added` cells already.
    fn updated_model(
        &self,
        added: &Cells,
        margins: &[Margin],
        max_cells: usize,
        control: &Control,
    ) -> Result<Fitted<Model>> {
        Ok(match (&self.fit.model, self.clusters()) {
            (_, Some(clusters)) => {
                fit::unassessed(Model::Nmf(fit::reclustered(clusters, added, margins, control)?))
            }
            (Model::Margins, _) => fit::unassessed(Model::Margins),
            (Model::LogLinear(model), _) => {
                loglinear::update(model, added, max_cells, control)?.map(Model::LogLinear)
            }
            (Model::Nmf(model), _) => {
                let shrink = self
                    .allowance
                    .as_ref()
                    .map(|allowance| move |nmf: &Nmf| fit::shrunk(nmf, model, added, allowance, control));
                nmf::update(model, added, max_cells, shrink, control)?.map(Model::Nmf)
            }
        })
    }

    fn grown_margins(&self, added: &Cells, max_cells: usize, control: &Control) -> Result<Vec<Margin>> {
        let margin = |Margin { dimensions, cells }: &Margin| {
            control.check()?;
            let cells = fit::tidied(&cells.plus(&added.margin(dimensions)));
            control.advance(1.0 / self.margins.len() as f64);
            Ok(Margin { dimensions: dimensions.clone(), cells })
        };
        let margins: Vec<Margin> = self.margins.par_iter().map(margin).collect::<Result<_>>()?;
        match margins.iter().map(|margin| margin.cells.len()).find(|&cells| cells > max_cells) {
            None => Ok(margins),
            Some(cells) => Err(Error::TooLarge(format!(
                "an exact margin would have {cells} cells, and the limit is {max_cells}. Fit the cube again, or \
                 raise synopsis.max_cells"
            ))),
        }
    }

    /// G² takes every cell's total. Those are known if the cube is exact, or all added cells have a new member.
    fn deviance(&self, added: &Cells, updated: &Self) -> f64 {
        if updated.is_exact(&Request::margin(&added.shape, &Vec::from_iter(0..self.shape.len()))) {
            return 0.0;
        }
        let is_new = |cell: usize| {
            izip!(&added.codes, &self.shape).any(|(codes, &known)| codes[cell] as usize >= known)
        };
        let earlier = self.fit.log_likelihood + self.fit.score.g2 / 2.0;
        if (earlier + updated.fit.log_likelihood).is_nan() || !(0..added.len()).all(is_new) {
            return f64::NAN;
        }
        let between = [self.facts, added.total()].map(|facts| facts * (facts / updated.facts).ln());
        let saturated = earlier + added.saturated_log_likelihood() + between[0] + between[1];
        2.0 * (saturated - updated.fit.log_likelihood).max(0.0)
    }

    fn check_addition(&self, added: &Cells) -> Result<()> {
        let has_all_members = izip!(&added.shape, &self.shape).all(|(now, before)| now >= before);
        let overflows = |(size, more): (&f64, &Measure)| !(size + more.magnitude()).is_finite();
        let problem = if added.shape.len() != self.shape.len() || added.measures.len() != self.measures() {
            "the added rows need the cube's dimensions and measures; to change those, fit the cube again"
        } else if !has_all_members {
            "the added rows must number the cube's members as it does"
        } else if added.is_empty() {
            "the table has no facts to add; it needs a row of positive weight"
        } else if !(self.facts + added.total()).is_finite() {
            "the total weight is out of range; rescale the weights"
        } else if izip!(&self.magnitudes, &added.measures).any(overflows) {
            "the sum of a measure is not finite; filter out or rescale its values"
        } else {
            return Ok(());
        };
        Err(Error::Invalid(problem.into()))
    }
}
