//! Chooses exact margins, greedily, by the workload error that they save for each byte.
//!
//! 1. A margin is a candidate once all its faces are chosen, since those predict most of its bytes.
//! 2. What it saves grows with the queries that touch it, and with the root of the information that no two
//!    of its faces hold: by Pinsker's inequality, that bounds the error of joining those instead.
//! 3. The best candidate is coded for real, and kept if it fits.

use std::sync::Arc;

use itertools::Itertools;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::workload::{self, WIDEST};
use crate::base::float::UNITS_PER_ONE;
use crate::format::SizeCounter;
use crate::table::{Cells, Dims, Margin};
use crate::{Control, Result};

/// Candidates are summed until that has read this many values, which takes some five seconds.
const MOST_WORK: usize = 2_000_000_000;
/// A query looks through all margins, and a search through all candidates.
const MOST_MARGINS: usize = 2000;
const MOST_CANDIDATES: usize = 20_000;
/// Even the largest cube gets this many.
const FEWEST_CANDIDATES: usize = 200;
/// A candidate is kept for later if it has this many times fewer cells than the cube.
const KEPT_PART: usize = 64;
/// A candidate is coded if its guess is less than this many times the room: in general, and if coding is slow.
const LEEWAY: [f64; 2] = [8.0, 1.5];
const SLOW_BYTES: f64 = 250_000.0;
/// A margin is worth this share of its gain to each wider query.
const WIDER_QUERIES: f64 = 0.5;
/// An exact answer is worth this much more than an estimate that happens to be right.
const CERTAINTY: f64 = 1e-3;
/// What adding up leaves of a decimal is within this share of the values' size.
const ROUNDING: f64 = 1e-13;

/// Margins in the order of the file, and their bytes.
#[derive(Clone)]
pub(super) struct Chosen {
    pub margins: Vec<Arc<Margin>>,
    pub meter: SizeCounter,
}

impl Chosen {
    /// Adds the margin if all then take at most `bytes`.
    pub fn add(&mut self, margin: Arc<Margin>, bytes: usize) -> Result<bool> {
        let meter = self.meter.with_margin(&margin)?;
        let fits = meter.bytes() <= bytes;
        if fits {
            self.meter = meter;
            self.margins.push(margin);
        }
        Ok(fits)
    }

    pub fn dims(&self) -> impl Iterator<Item = Dims> {
        self.margins.iter().map(|margin| margin.dims())
    }

    /// Those of `all` dimensions that share no margin with this one.
    pub fn unlinked(&self, dimension: usize, all: Dims) -> Dims {
        all - Dims::union(self.dims().filter(|dims| dims.has(dimension)))
    }

    pub fn covers(&self, dims: Dims) -> bool {
        self.dims().any(|chosen| chosen.covers(dims))
    }
}

struct Candidate {
    /// Kept if it is small.
    margin: Option<Arc<Margin>>,
    entropy: f64,
    /// A guess.
    bytes: f64,
}

/// The margins of one cube, summed on demand.
pub(super) struct Pool<'a> {
    cells: &'a Cells,
    /// For each column of values, the units in which all are whole, if there are such.
    units: Vec<Option<f64>>,
    candidates: FxHashMap<Dims, Candidate>,
}

impl<'a> Pool<'a> {
    pub fn new(cells: &'a Cells) -> Self {
        let units = |values: &Vec<f64>| {
            let usual = values.iter().map(|x| x.abs()).sum::<f64>() / values.len() as f64;
            let whole =
                |units: f64, x: f64| ((x * units).round() / units - x).abs() <= ROUNDING * (x.abs() + usual);
            // In larger sums, rounding errors could pass for a unit.
            let small = UNITS_PER_ONE.into_iter().take_while(|units| units * usual * ROUNDING < 1e-4);
            small.into_iter().find(|&units| values.iter().all(|&x| whole(units, x)))
        };
        let units = cells.values().map(units).collect();
        Self { cells, units, candidates: FxHashMap::default() }
    }

    /// Sums of decimals lose their rounding errors here, which would cost six bytes each.
    pub fn margin(&self, dims: Dims) -> Margin {
        let dimensions = dims.iter().collect_vec();
        let mut cells = self.cells.margin(&dimensions);
        for (column, (values, units)) in cells.values_mut().zip(&self.units).enumerate() {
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
        mut chosen: Chosen,
        widest: usize,
        bytes: usize,
        control: &Control,
    ) -> Result<Chosen> {
        let all = Dims::of(0..self.cells.shape.len());
        let mut newest = chosen.dims().collect_vec();
        let (mut seen, mut waiting) = (FxHashSet::default(), vec![]);
        while chosen.margins.len() < MOST_MARGINS && chosen.meter.bytes() < bytes {
            let room = bytes - chosen.meter.bytes();
            let wider = newest.drain(..).filter(|dims| dims.len() < widest.min(WIDEST));
            let wider = wider.flat_map(|dims| (all - dims).iter().map(move |d| dims | Dims::one(d)));
            let ready = |&dims: &Dims| dims.faces().all(|face| chosen.covers(face)) && !chosen.covers(dims);
            let ready = wider.filter(ready).filter(|&dims| seen.insert(dims)).collect_vec();
            for dims in self.sum(ready, control)? {
                waiting.push((self.gain(dims) / self.candidates[&dims].bytes, dims));
            }
            let Some(best) = waiting.iter().position_max_by(|a, b| a.0.total_cmp(&b.0)) else { break };
            let dims = waiting.swap_remove(best).1;
            control.check()?;
            control.advance(chosen.meter.bytes() as f64 / bytes as f64 - control.done());
            let candidate = &self.candidates[&dims];
            let leeway = LEEWAY[usize::from(candidate.bytes > SLOW_BYTES)];
            if candidate.bytes < leeway * room as f64 {
                let margin = candidate.margin.clone().unwrap_or_else(|| Arc::new(self.margin(dims)));
                newest.extend(chosen.add(margin, bytes)?.then_some(dims));
            }
        }
        Ok(chosen)
    }

    /// Makes candidates of as many of the `sets` as the limits allow, smallest first, and returns those.
    fn sum(&mut self, mut sets: Vec<Dims>, control: &Control) -> Result<Vec<Dims>> {
        sets.sort_by(|a, b| a.cells(&self.cells.shape).total_cmp(&b.cells(&self.cells.shape)));
        let work = self.cells.len() * (WIDEST + 2 * self.cells.measures.len());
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
        let unit = super::facts_per_weight(self.cells.len(), margin.cells.total());
        // A count costs about as much as its place and its Poisson noise, and a sum as much again.
        let bits: f64 = margin.cells.facts.iter().map(|x| 2.0 + (1.0 + x * unit).log2() / 2.0).sum();
        let bytes = (64.0 + bits * (1 + self.cells.measures.len()) as f64) / 8.0;
        let (entropy, small) = (margin.cells.entropy(), margin.cells.len() <= self.cells.len() / KEPT_PART);
        Candidate { margin: small.then(|| Arc::new(margin)), entropy, bytes }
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
        let (width, own) = (self.cells.shape.len(), dims.len());
        let touching = |touched: usize| {
            let chance: f64 = (0..own).map(|i| (touched - i) as f64 / (width - i) as f64).product();
            chance * workload::share(touched, width) * if touched == own { 1.0 } else { WIDER_QUERIES }
        };
        (own..=WIDEST).map(touching).sum::<f64>() * (information.max(0.0).sqrt() + CERTAINTY)
    }
}
