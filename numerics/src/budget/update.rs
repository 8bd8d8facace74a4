//! Keeps a model that was fitted to a number of bytes small when cells are added.

use super::margins::Pool;
use super::mixture::{STEPS, finest_rounding, needed_entries, unit};
use crate::codec::Meter;
use crate::loglinear::terms::Dims;
use crate::nmf::Nmf;
use crate::{Cells, Control, Result};

/// The same cells, with sums of decimals rid of the rounding errors that would cost bytes.
pub(crate) fn tidied(cells: &Cells, control: &Control) -> Cells {
    Pool::new(cells, control).margin(Dims::of(0..cells.shape.len())).cells
}

/// Rounds the `updated` model to as many bytes for each member as the `earlier` one took, or as near as can be.
pub(crate) fn shrunk(updated: &Nmf, earlier: &Nmf, added: &Cells, control: &Control) -> Result<Nmf> {
    let meter = Meter::new(&added.shape, added.measures.len());
    let members = |nmf: &Nmf| nmf.facts.profiles.iter().map(|profile| profile.nrows()).sum::<usize>();
    let bytes = meter.with_nmf(earlier)?.bytes() * members(updated) / members(earlier);
    // The earlier cells are unknown, so any entry that the earlier model had may be needed.
    let mut needed = needed_entries(updated, added, control)?;
    for (needed, profile) in needed.iter_mut().zip(&earlier.facts.profiles) {
        profile.indexed_iter().for_each(|(at, &p)| needed[at] |= p > 0.0);
    }
    let unit = unit(added);
    let finest = finest_rounding(updated, &needed, unit, &meter, bytes, control)?;
    Ok(finest.map_or_else(|| updated.pruned(STEPS[1], unit, &needed), |(model, _)| model))
}
