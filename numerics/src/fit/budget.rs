//! Keeps a model that was fitted to a number of bytes small when cells are added.
//!
//! 1. One-way margins and those asked for stay exact, whatever they take. The rest may outgrow its bytes by a quarter.
//! 2. An NMF is rounded to about its earlier size, and margins are kept in the order of their choice while they fit.
//! 3. An exact cube that no longer fits still has all its cells, and is fitted anew.

use super::mixture::{finest_rounding, needed_entries};
use super::options::default_spare;
use super::tuning::mixture::STEPS;
use super::tuning::search::PAIRS_PART;
use crate::format::{margins_size, nmf_size, push};
use crate::models::Model;
use crate::models::nmf::Nmf;
use crate::synopsis::{Budget, Synopsis};
use crate::table::{Cells, Dims, Margin, MarginSet, Schema};
use crate::{Control, Result};

/// The `margins` that fit beside a model of `model_bytes`, and those that do not.
pub(super) fn trim(
    budget: &Budget,
    margins: Vec<Margin>,
    schema: Schema,
    model_bytes: usize,
    control: &Control,
) -> Result<(MarginSet, Vec<Margin>)> {
    let is_required = |margin: &Margin| {
        margin.dimensions.len() == 1
            || budget.exact.iter().any(|exact| Dims::of(exact.iter().copied()) == margin.dims())
    };
    let (required, chosen): (Vec<_>, Vec<_>) = margins.into_iter().partition(is_required);
    let mut kept = MarginSet::new(schema);
    required.into_iter().for_each(|margin| push(&mut kept, margin));
    let bytes = margins_size(&kept)?
        .saturating_add(budget.spare)
        .saturating_add(budget.spare / 4)
        .saturating_sub(model_bytes);
    fill(kept, chosen, bytes, control)
}

/// Adds those of the `chosen` margins, in turn, that leave all within `bytes`. Also gives the others.
pub(super) fn fill(
    mut kept: MarginSet,
    chosen: Vec<Margin>,
    bytes: usize,
    control: &Control,
) -> Result<(MarginSet, Vec<Margin>)> {
    let (mut dropped, share) = (Vec::<Margin>::new(), 1.0 / chosen.len() as f64);
    for margin in chosen {
        control.check()?;
        control.advance(share);
        // A margin takes more than any part of it.
        if !dropped.iter().any(|part| {
            margin.dims().covers(part.dims())
                && part.cells.kinds().iter().all(|&value| margin.cells.column(value).is_some())
        }) {
            let mut more = kept.clone();
            push(&mut more, margin.clone());
            if margins_size(&more)? <= bytes {
                kept = more;
                continue;
            }
        }
        dropped.push(margin);
    }
    Ok((kept, dropped))
}

/// The default grows with the members, and so do clusters, which cannot be rounded any further.
pub(super) fn grown(budget: &Budget, earlier: &Synopsis, added: &Cells) -> Result<Budget> {
    let [before, after] = [earlier.shape(), &added.shape].map(|shape| default_spare(shape, added.measures()));
    let growth = match earlier.model()? {
        Model::Clusters(clusters) => {
            let axis = &clusters.raked.axis;
            added.shape[axis.dimension] as f64 / axis.class_of.len() as f64
        }
        _ => 1.0,
    };
    let spare = if budget.spare == before { after } else { (budget.spare as f64 * growth) as usize };
    Ok(Budget { spare, ..budget.clone() })
}

/// Rounds the `updated` model to about as many bytes for each member as the `earlier` one took, but lets it
/// grow no further than a fit's share of the `budget`.
pub(super) fn shrunk(
    updated: &Nmf,
    earlier: &Nmf,
    added: &Cells,
    budget: &Budget,
    control: &Control,
) -> Result<Nmf> {
    let members = |nmf: &Nmf| nmf.facts.profiles.iter().map(|profile| profile.nrows()).sum::<usize>();
    let before = nmf_size(earlier)?;
    let share = budget.spare - budget.spare / PAIRS_PART;
    // Roundings come in steps, so without a little more each update would end smaller than the last.
    let bytes = ((before + before / 16) * members(updated) / members(earlier)).min(share.max(before));
    // The earlier cells are unknown, so any entry that the earlier model had may be needed.
    let mut needed = needed_entries(updated, added, control)?;
    for (needed, profile) in needed.iter_mut().zip(&earlier.facts.profiles) {
        profile.indexed_iter().for_each(|(at, &p)| needed[at] |= p > 0.0);
    }
    let unit = added.unit();
    let finest = finest_rounding(updated, &needed, unit, bytes, control)?;
    Ok(finest.map_or_else(|| updated.pruned(STEPS[1], unit, &needed), |(model, _)| model))
}
