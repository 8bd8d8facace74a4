//! Chooses exact margins, greedily, by the workload error that they save for each byte.
//!
//! 1. A margin is a candidate once all its faces are chosen, since those predict most of its bytes.
//! 2. What it saves grows with the queries that touch it, and with the root of the information that no two
//!    of its faces hold: by Pinsker's inequality, that bounds the error of joining those instead.
//! 3. The best candidate is coded for real, and kept if it fits.

use itertools::Itertools;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::tuning::margins::{
    CERTAINTY, FEWEST_CANDIDATES, KEPT_PART, LEEWAY, MOST_CANDIDATES, MOST_MARGINS, MOST_WORK, ROUNDING,
    SLOW_BYTES,
};
use crate::base::float::UNITS_PER_ONE;
use crate::format::{margins_size, push};
use crate::table::{Cells, Dims, Margin, MarginSet};
use crate::workload::Workload;
use crate::{Control, Result};

struct Candidate {
    /// Kept if it is small.
    margin: Option<Margin>,
    entropy: f64,
    /// A guess.
    bytes: f64,
}

/// The margins of one cube, summed on demand.
pub(super) struct Chooser<'a> {
    cells: &'a Cells,
    workload: &'a Workload,
    /// For each column of values, the units in which all are whole, if there are such.
    units: Vec<Option<f64>>,
    candidates: FxHashMap<Dims, Candidate>,
}

impl<'a> Chooser<'a> {
    pub fn new(cells: &'a Cells, workload: &'a Workload) -> Self {
        let units = |values: &Vec<f64>| {
            let usual = values.iter().map(|x| x.abs()).sum::<f64>() / values.len() as f64;
            let whole =
                |units: f64, x: f64| ((x * units).round() / units - x).abs() <= ROUNDING * (x.abs() + usual);
            // In larger sums, rounding errors could pass for a unit.
            let small = UNITS_PER_ONE.into_iter().take_while(|units| units * usual * ROUNDING < 1e-4);
            small.into_iter().find(|&units| values.iter().all(|&x| whole(units, x)))
        };
        let units = cells.numbers().map(units).collect();
        Self { cells, workload, units, candidates: FxHashMap::default() }
    }

    /// Sums of decimals lose their rounding errors here, which would cost six bytes each.
    pub fn margin(&self, dims: Dims) -> Margin {
        let dimensions = dims.iter().collect_vec();
        let mut cells = self.cells.margin(&dimensions);
        for (column, (values, units)) in cells.numbers_mut().zip(&self.units).enumerate() {
            if let Some(units) = units {
                let rounded = |x: f64| (x * units).round() / units + 0.0;
                values.iter_mut().filter(|x| column > 0 || rounded(**x) > 0.0).for_each(|x| *x = rounded(*x));
            }
        }
        Margin { dimensions, cells }
    }

    /// Adds margins of at most `widest` dimensions, while all take at most `bytes`.
    pub fn grow(
        &mut self,
        mut chosen: MarginSet,
        widest: usize,
        bytes: usize,
        control: &Control,
    ) -> Result<MarginSet> {
        let (all, widest) = (Dims::of(0..self.cells.shape.len()), widest.min(self.workload.widest()));
        let (mut newest, mut used) = (chosen.dims().collect_vec(), margins_size(&chosen)?);
        let (mut seen, mut waiting) = (FxHashSet::default(), vec![]);
        while chosen.entries.len() < MOST_MARGINS && used < bytes {
            let wider = newest.drain(..).filter(|dims| dims.len() < widest);
            let wider = wider.flat_map(|dims| (all - dims).iter().map(move |d| dims | Dims::one(d)));
            let held = chosen.dims().collect_vec();
            let is_held = |dims: Dims| held.iter().any(|held| held.covers(dims));
            let ready =
                wider.filter(|&dims| dims.faces().all(is_held) && !is_held(dims) && seen.insert(dims));
            let ready = ready.filter(|&dims| self.workload.demand(dims, all.len()) > 0.0).collect_vec();
            for dims in self.sum(ready, control)? {
                waiting.push((self.gain(dims) / self.candidates[&dims].bytes, dims));
            }
            let Some(best) = waiting.iter().position_max_by(|a, b| a.0.total_cmp(&b.0)) else { break };
            let dims = waiting.swap_remove(best).1;
            control.check()?;
            control.advance(used as f64 / bytes as f64 - control.done());
            let candidate = &self.candidates[&dims];
            if candidate.bytes < LEEWAY[usize::from(candidate.bytes > SLOW_BYTES)] * (bytes - used) as f64 {
                let mut more = chosen.clone();
                push(&mut more, candidate.margin.clone().unwrap_or_else(|| self.margin(dims)));
                if let Some(size) = Some(margins_size(&more)?).filter(|&size| size <= bytes) {
                    (chosen, used) = (more, size);
                    newest.push(dims);
                }
            }
        }
        Ok(chosen)
    }

    /// Makes candidates of as many of the `sets` as the limits allow, smallest first, and returns those.
    fn sum(&mut self, mut sets: Vec<Dims>, control: &Control) -> Result<Vec<Dims>> {
        sets.sort_by(|a, b| a.cells(&self.cells.shape).total_cmp(&b.cells(&self.cells.shape)));
        let work = self.cells.len() * (self.workload.widest() + self.cells.values.len());
        let affordable = (MOST_WORK / work).clamp(FEWEST_CANDIDATES, MOST_CANDIDATES);
        let new = sets.iter().copied().filter(|dims| !self.candidates.contains_key(dims));
        let new = new.take(affordable.saturating_sub(self.candidates.len())).collect_vec();
        let candidate = |dims| control.check().map(|()| (dims, self.candidate(dims)));
        let new: Vec<_> = new.into_par_iter().map(candidate).collect::<Result<_>>()?;
        self.candidates.extend(new);
        sets.retain(|dims| self.candidates.contains_key(dims));
        Ok(sets)
    }

    fn candidate(&self, dims: Dims) -> Candidate {
        let margin = self.margin(dims);
        let unit = (self.cells.len() as f64 / margin.cells.total()).max(1.0);
        // A count costs about as much as its place and its Poisson noise, and a sum as much again.
        let bits: f64 = margin.cells.facts.iter().map(|x| 2.0 + (1.0 + x * unit).log2() / 2.0).sum();
        let bytes = (64.0 + bits * (1 + self.cells.measures()) as f64) / 8.0;
        let (entropy, small) = (margin.cells.entropy(), margin.cells.len() <= self.cells.len() / KEPT_PART);
        Candidate { margin: small.then_some(margin), entropy, bytes }
    }

    fn entropy(&mut self, dims: Dims) -> f64 {
        if !self.candidates.contains_key(&dims) {
            self.candidates.insert(dims, self.candidate(dims));
        }
        self.candidates[&dims].entropy
    }

    fn gain(&mut self, dims: Dims) -> f64 {
        let faces = dims.faces().collect_vec();
        let information = |[&a, &b]: [&Dims; 2]| {
            self.entropy(a) + self.entropy(b) - self.entropy(a & b) - self.entropy(dims)
        };
        let information = faces.iter().array_combinations().map(information).fold(f64::MAX, f64::min);
        self.workload.demand(dims, self.cells.shape.len()) * (information.max(0.0).sqrt() + CERTAINTY)
    }
}
