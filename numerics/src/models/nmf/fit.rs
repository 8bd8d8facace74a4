//! The way into a fit.

use super::model::Nmf;
use super::options::{Components, Options};
use super::{layout, search};
use crate::selection::Fitted;
use crate::table::Cells;
use crate::{Control, Result};

/// About the part of a fit that arranging the cells takes.
const LAYOUT_SHARE: f64 = 0.05;

/// Fits a model to the cells by maximum likelihood.
pub fn fit(cells: &Cells, options: &Options, control: &Control) -> Result<Fitted<Nmf>> {
    options.validate()?;
    cells.validate()?;
    let needed = match options.components {
        Components::Fixed(components) => components.min(cells.len()),
        _ => 1,
    };
    let most = options.most_components(cells, needed)?;
    let layout = layout::Layout::new(cells, &control.part(LAYOUT_SHARE))?;
    search::Search::new(cells, &layout, options, &control.part(1.0 - LAYOUT_SHARE)).run(most)
}
