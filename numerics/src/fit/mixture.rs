//! An NMF that takes a given number of bytes.
//!
//! 1. The bytes and a bound on the work set the number of components. A large cube is thinned first.
//! 2. Each cell keeps its entries in its likeliest component, so that no observed cell becomes impossible.
//! 3. Bisection finds the finest rounding that fits.

use itertools::izip;
use ndarray::Array2;
use rayon::prelude::*;

use super::tuning::mixture::{
    BATCH, BISECTIONS, BYTES_PER_ENTRY, CELLS_PER_COMPONENT, MOST_CELLS, MOST_ITERATIONS, MOST_MEMBERS,
    MOST_WORK, STEPS, TOLERANCE,
};
use crate::estimator::Estimator;
use crate::format::nmf_size;
use crate::models::nmf::{self, Components, Nmf};
use crate::selection::{Fitted, Score};
use crate::table::Cells;
use crate::{Control, Result};

/// The most components worth fitting for `bytes`.
pub(super) fn components(cells: &Cells, bytes: usize, max_parameters: usize) -> usize {
    if cells.shape.iter().any(|&members| members > MOST_MEMBERS) {
        return 0;
    }
    let entries = cells.shape.iter().sum::<usize>() * (cells.count_columns() + cells.measures());
    let by_work = MOST_WORK / (cells.len().min(MOST_CELLS) * cells.shape.len());
    let by_bytes = bytes as f64 / (entries as f64 * BYTES_PER_ENTRY);
    (by_bytes as usize)
        .min(by_work)
        .min(cells.len() / CELLS_PER_COMPONENT)
        .min(max_parameters / cells.shape.iter().sum::<usize>())
}

/// A fitted model, before rounding.
pub(super) struct Mixture {
    fit: Fitted<Nmf>,
    needed: Vec<Array2<bool>>,
}

impl Mixture {
    pub fn fit(cells: &Cells, components: usize, seed: u64, control: &Control) -> Result<Self> {
        let options = nmf::Options {
            components: Components::Fixed(components),
            seed,
            restarts: Some(1),
            tolerance: Some(TOLERANCE),
            max_iterations: Some(MOST_ITERATIONS),
            max_parameters: usize::MAX,
        };
        let thinned = (cells.len() > MOST_CELLS).then(|| thinned(cells));
        let fit = nmf::fit(thinned.as_ref().unwrap_or(cells), &options, &control.part(0.8))?;
        let needed = needed_entries(&fit.model, cells, control)?;
        Ok(Self { fit, needed })
    }

    pub fn components(&self) -> usize {
        self.fit.model.components()
    }

    /// The finest rounding that takes at most `bytes`, and what it takes.
    pub fn within(&self, cells: &Cells, bytes: usize, control: &Control) -> Result<Option<(Nmf, usize)>> {
        finest_rounding(&self.fit.model, &self.needed, cells.unit(), bytes, control)
    }

    /// How well a rounded copy fits the cells.
    pub fn assess(&self, model: Nmf, cells: &Cells, control: &Control) -> Result<Fitted<Nmf>> {
        let expected = in_batches(cells, control, |codes| model.expected(codes, control))?;
        let total = cells.total();
        let terms = izip!(&cells.facts, expected).map(|(x, e)| x * (e / total).max(f64::MIN_POSITIVE).ln());
        let log_likelihood: f64 = terms.sum();
        let g2 = 2.0 * (cells.saturated_log_likelihood() - log_likelihood).max(0.0);
        let (score, nonzero_parameters) = (Score { g2, ..self.fit.score }, model.nonzero_parameters());
        Ok(Fitted { score, nonzero_parameters, log_likelihood, ..self.fit.with(model) })
    }
}

/// For each dimension, the entries of the cells' members in the cells' likeliest components.
pub(super) fn needed_entries(model: &Nmf, cells: &Cells, control: &Control) -> Result<Vec<Array2<bool>>> {
    let blank = |&members: &usize| Array2::from_elem((members, model.components()), false);
    let mut needed: Vec<_> = cells.shape.iter().map(blank).collect();
    let likeliest = in_batches(cells, control, |codes| Ok(model.assign(codes).0))?;
    for (needed, codes) in izip!(&mut needed, &cells.codes) {
        izip!(codes, &likeliest).for_each(|(&member, &m)| needed[[member as usize, m as usize]] = true);
    }
    Ok(needed)
}

pub(super) fn finest_rounding(
    model: &Nmf,
    needed: &[Array2<bool>],
    unit: f64,
    bytes: usize,
    control: &Control,
) -> Result<Option<(Nmf, usize)>> {
    let ([mut fine, mut coarse], mut best) = (STEPS, None);
    for _ in 0..BISECTIONS {
        control.check()?;
        let step = (fine * coarse).sqrt();
        let model = model.pruned(step, unit, needed);
        let size = nmf_size(&model)?;
        if size <= bytes {
            (coarse, best) = (step, Some((model, size)));
        } else {
            fine = step;
        }
    }
    Ok(best)
}

/// A value for each cell, computed in parallel.
fn in_batches<T: Send>(
    cells: &Cells,
    control: &Control,
    values: impl Fn(&[Vec<u32>]) -> Result<Vec<T>> + Sync,
) -> Result<Vec<T>> {
    let batch = |first: usize| {
        control.check()?;
        let rows = first..cells.len().min(first + BATCH);
        values(&cells.codes.iter().map(|codes| codes[rows.clone()].to_vec()).collect::<Vec<_>>())
    };
    let batches: Vec<_> =
        (0..cells.len()).into_par_iter().step_by(BATCH).map(batch).collect::<Result<_>>()?;
    Ok(batches.into_iter().flatten().collect())
}

/// Priority sampling: keeps the heavy cells, and an evenly spaced sample of the light ones that stands for them all.
fn thinned(cells: &Cells) -> Cells {
    let kept = |heavy: f64| cells.facts.iter().map(|x| (x / heavy).min(1.0)).sum::<f64>();
    let heavy =
        (0..8).fold(cells.total() / MOST_CELLS as f64, |heavy, _| heavy * kept(heavy) / MOST_CELLS as f64);
    let (mut rows, mut owed) = (vec![], 0.5);
    for (row, facts) in cells.facts.iter().enumerate() {
        // An irrational jitter keeps the spacing out of step with the last dimension's members.
        let jitter = (rows.len() as f64 * std::f64::consts::SQRT_2).fract() - 0.5;
        owed += if *facts < heavy { facts / heavy } else { 0.0 };
        if *facts >= heavy || owed >= 1.0 + jitter {
            owed -= f64::from(*facts < heavy);
            rows.push(row as u32);
        }
    }
    let mut thinned = cells.take(&rows);
    for column in &mut thinned.values {
        izip!(&mut column.data, &thinned.facts).for_each(|(x, facts)| *x = *x / facts * heavy.max(*facts));
    }
    thinned.facts.iter_mut().for_each(|facts| *facts = facts.max(heavy));
    thinned
}
