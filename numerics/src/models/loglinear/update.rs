//! Adds cells to a model without the cells that it was fitted to. Its margins are sufficient statistics,
//! so the result is the fit of its terms to all the cells.

use itertools::Itertools;

use super::fit::fit_terms;
use super::model::LogLinear;
use super::options::Options;
use super::terms::parameters;
use crate::base::error::require;
use crate::selection::{Fitted, Score};
use crate::table::Cells;
use crate::{Control, Result};

/// The fit of the model's terms to its own cells and to `added`, without a description or G².
pub(crate) fn update(
    model: &LogLinear,
    added: &Cells,
    max_cells: usize,
    control: &Control,
) -> Result<Fitted<LogLinear>> {
    require(model.parts.start().is_none(), "a model with a starting table takes no more rows; fit it again")?;
    let names = (1..=added.shape.len()).map(|d| format!("dimension {d}")).collect_vec();
    let options = Options { max_cells, ..Options::default() };
    let (updated, converged) = fit_terms(added, Some(model), &names, &model.terms, &options, control)?;
    Ok(updated.assessed(converged))
}

impl LogLinear {
    /// What the margins alone say of the fit, which is all but a description and G².
    pub(crate) fn assessed(self, converged: bool) -> Fitted<Self> {
        let score = Score { parameters: parameters(&self.terms, &self.parts.shape), g2: f64::NAN };
        let x_ln_fit = self.x_ln_fit();
        self.fitted(String::new(), score, x_ln_fit, converged, vec![])
    }
}
