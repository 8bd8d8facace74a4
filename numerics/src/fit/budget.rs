//! Keeps a model that was fitted to a number of bytes small when cells are added.
//!
//! 1. One-way margins and those asked for stay exact, whatever they take. The rest may outgrow its bytes by a quarter.
//! 2. An NMF is rounded to about its earlier size, and margins are kept in the order of their choice while they fit.
//! 3. An exact cube that no longer fits still has all its cells, and is fitted anew.

use serde::{Deserialize, Serialize};

use super::choose_margins::Pool;
use super::mixture::{STEPS, finest_rounding, needed_entries, unit};
use super::{Goal, Options, PAIRS_PART, clustering, default_spare};
use crate::format::SizeCounter;
use crate::models::clusters::Clusters;
use crate::models::nmf::Nmf;
use crate::synopsis::Synopsis;
use crate::table::{Cells, Dims, Margin, holder};
use crate::{Control, Result};

/// What a fit was allowed, which later updates keep to.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Budget {
    /// The bytes beyond those of the smallest model. A fit to an error has no limit.
    pub(super) spare: usize,
    pub(super) exact: Vec<Vec<usize>>,
    pub(crate) names: Vec<String>,
}

impl Budget {
    pub fn suits(&self, dimensions: usize) -> bool {
        dimensions <= Dims::CAPACITY
            && self.names.len() == dimensions
            && self.exact.iter().flatten().all(|&d| d < dimensions)
    }

    /// Takes the margins that do not fit beside the `nmf` out of `margins`, and returns them.
    pub fn trim(
        &self,
        margins: &mut Vec<Margin>,
        added: &Cells,
        nmf: Option<&Nmf>,
        control: &Control,
    ) -> Result<Vec<Margin>> {
        let is_required = |margin: &Margin| {
            margin.dimensions.len() == 1
                || self.exact.iter().any(|exact| Dims::of(exact.iter().copied()) == margin.dims())
        };
        let (required, chosen): (Vec<_>, Vec<_>) = margins.drain(..).partition(is_required);
        *margins = required;
        let meter = SizeCounter::new(&added.shape, added.measures.len());
        let mut meter = margins.iter().try_fold(meter, |meter, margin| meter.with_margin(margin))?;
        let bytes = meter.bytes().saturating_add(self.spare).saturating_add(self.spare / 4);
        if let Some(nmf) = nmf {
            meter = meter.with_nmf(nmf)?;
        }
        let mut dropped: Vec<Margin> = vec![];
        let share = 1.0 / chosen.len() as f64;
        for margin in chosen {
            control.check()?;
            control.advance(share);
            // A margin takes more than any part of it.
            let hopeless = dropped.iter().any(|part| margin.covers(&part.dimensions));
            match (!hopeless)
                .then(|| meter.with_margin(&margin))
                .transpose()?
                .filter(|with| with.bytes() <= bytes)
            {
                Some(with) => {
                    meter = with;
                    margins.push(margin);
                }
                None => dropped.push(margin),
            }
        }
        Ok(dropped)
    }

    pub fn fit(&self, cells: &Cells, control: &Control) -> Result<Synopsis> {
        let options =
            Options { goal: Goal::Spare(self.spare), exact: self.exact.clone(), ..Options::default() };
        super::fit(cells, &self.names, 0, &options, control)
    }

    /// The default grows with the members, and so do clusters, which cannot be rounded any further.
    pub fn grown(&self, earlier: &Synopsis, added: &Cells) -> Self {
        let shapes = [&earlier.shape, &added.shape];
        let [before, after] = shapes.map(|shape| default_spare(shape, added.measures.len()));
        let growth = earlier.clusters().map_or(1.0, |clusters| {
            shapes[1][clusters.axis.dimension] as f64 / shapes[0][clusters.axis.dimension] as f64
        });
        let spare = if self.spare == before { after } else { (self.spare as f64 * growth) as usize };
        Self { spare, ..self.clone() }
    }
}

/// The stored form of the `earlier` clusters with the `added` cells, which the `margins` have already.
pub(crate) fn reclustered(
    earlier: &Clusters,
    added: &Cells,
    margins: &[Margin],
    control: &Control,
) -> Result<Nmf> {
    Ok(clustering::extended(earlier, added, control)?
        .to_nmf(holder(margins, earlier.axis.dimension), unit(added)))
}

/// The same cells, with sums of decimals rid of the rounding errors that would cost bytes.
pub(crate) fn tidied(cells: &Cells) -> Cells {
    Pool::new(cells).margin(Dims::of(0..cells.shape.len())).cells
}

/// Rounds the `updated` model to about as many bytes for each member as the `earlier` one took, but lets it
/// grow no further than a fit's share of the `allowance`.
pub(crate) fn shrunk(
    updated: &Nmf,
    earlier: &Nmf,
    added: &Cells,
    allowance: &Budget,
    control: &Control,
) -> Result<Nmf> {
    let meter = SizeCounter::new(&added.shape, added.measures.len());
    let members = |nmf: &Nmf| nmf.facts.profiles.iter().map(|profile| profile.nrows()).sum::<usize>();
    let before = meter.with_nmf(earlier)?.bytes();
    let share = allowance.spare - allowance.spare / PAIRS_PART;
    // Roundings come in steps, so without a little more each update would end smaller than the last.
    let bytes = ((before + before / 16) * members(updated) / members(earlier)).min(share.max(before));
    // The earlier cells are unknown, so any entry that the earlier model had may be needed.
    let mut needed = needed_entries(updated, added, control)?;
    for (needed, profile) in needed.iter_mut().zip(&earlier.facts.profiles) {
        profile.indexed_iter().for_each(|(at, &p)| needed[at] |= p > 0.0);
    }
    let unit = unit(added);
    let finest = finest_rounding(updated, &needed, unit, &meter, bytes, control)?;
    Ok(finest.map_or_else(|| updated.pruned(STEPS[1], unit, &needed), |(model, _)| model))
}
