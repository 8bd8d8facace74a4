//! Non-negative multi-way array factorization: P(i, j, …) = Σₘ P(m) · P(i | m) · P(j | m) · …
//!
//! 1. `layout` arranges the non-empty cells, over which `kernel` makes one pass of EM.
//! 2. `em` races starts to a maximum of the likelihood, and `search` chooses the number of components.
//! 3. `finish` prunes the winner, makes its one-way margins exact, and adds the measures.
//! 4. `marginal` answers queries from the profiles, and `assign` sorts rows into components.

mod assign;
mod em;
mod finish;
mod kernel;
mod layout;
mod marginal;
mod merge;
mod model;
mod options;
mod real;
mod round;
mod search;
mod tally;
mod update;

pub use model::Nmf;
pub(crate) use model::{Effects, Factors};
pub use options::{Components, Options};
pub(crate) use round::{likeliest, remainder};
pub(crate) use tally::ratio;
pub(crate) use update::update;

use crate::{Cells, Control, Error, Fitted, Result};

/// About the part of a fit that arranging the cells takes.
const LAYOUT_SHARE: f64 = 0.05;

/// Fits a model to the cells by maximum likelihood.
pub fn fit(cells: &Cells, options: &Options, control: &Control) -> Result<Fitted<Nmf>> {
    options.validate()?;
    check_cells(cells)?;
    let needed = match options.components {
        Components::Fixed(components) => components.min(cells.len()),
        _ => 1,
    };
    let most = options.most_components(cells, needed)?;
    let layout = layout::Layout::new(cells, &control.part(LAYOUT_SHARE))?;
    search::Search::new(cells, &layout, options, &control.part(1.0 - LAYOUT_SHARE)).run(most)
}

pub(crate) fn check_cells(cells: &Cells) -> Result<()> {
    let finite = |values: &[f64]| values.iter().sum::<f64>().is_finite();
    let problem = if cells.shape.is_empty() {
        "a cube needs at least one dimension".into()
    } else if cells.is_empty() {
        "the table has no facts to fit; it needs a row of positive weight".into()
    } else if let Some(facts) = cells.facts.iter().find(|&&facts| !(facts.is_finite() && facts > 0.0)) {
        format!("a cell has {facts} facts; weights must be positive and finite")
    } else if !cells.total().is_normal() {
        "the total weight is out of range; rescale the weights".into()
    } else if let Some(m) = cells.measures.iter().position(|m| !(finite(&m.count) && finite(&m.sum))) {
        format!("the sum of measure {} is not finite; filter out or rescale its values", m + 1)
    } else {
        return Ok(());
    };
    Err(Error::Invalid(problem))
}
