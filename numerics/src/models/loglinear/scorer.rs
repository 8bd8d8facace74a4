//! Scores the models of a search, remembering every margin and component that it has met.
//!
//! Σ x ln(fit) adds up over a model's components, less its separators, so a candidate costs only the
//! component that it changes. For a margin, it is that margin's Σ x ln x.

use itertools::Itertools;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::factor::Factor;
use super::ipf::{Ipf, Stop};
use super::likelihood::{x_ln_x, x_ln_y};
use super::network::Network;
use super::terms::Decomposition;
use crate::table::{Cells, Dims, ValueColumns};
use crate::{Control, Result};

/// The most cells in the tables of a candidate's IPF. It keeps the chosen model quick to query too.
const MAX_PAIRS: usize = 300_000;
/// G² is second order in the margins' error, so this ranks candidates far more finely than it looks.
const STOP: Stop = Stop { tolerance: Some(1e-5), max_sweeps: Some(200), settle: true };

pub(super) struct Scorer<'a> {
    table: Factor<'a>,
    max_cells: usize,
    /// The limit on the cells of a component's IPF.
    pub max_pairs: usize,
    control: &'a Control,
    /// Each margin's Σ x ln x; `None` past the limits.
    sums: FxHashMap<Dims, Option<f64>>,
    margins: FxHashMap<Dims, Factor<'static>>,
    components: FxHashMap<Vec<Dims>, Option<f64>>,
    /// The effort so far, in units of about a nanosecond.
    pub work: usize,
}

impl<'a> Scorer<'a> {
    pub fn new(cells: &'a Cells, max_cells: usize, control: &'a Control) -> Self {
        Self {
            table: Factor::view(Dims::of(0..cells.shape.len()), cells, &ValueColumns::facts()),
            max_cells,
            max_pairs: MAX_PAIRS.min(max_cells),
            control,
            sums: FxHashMap::default(),
            margins: FxHashMap::default(),
            components: FxHashMap::default(),
            work: 0,
        }
    }

    /// Computes the margins' scores in parallel, ahead of their use.
    pub fn prepare(&mut self, sets: impl IntoIterator<Item = Dims>) -> Result<()> {
        let missing = sets.into_iter().filter(|set| !self.sums.contains_key(set)).unique().collect_vec();
        self.work += missing.iter().map(|set| self.table.len() * (2 + set.len())).sum::<usize>();
        let score = |&set: &Dims| {
            self.control.check()?;
            let facts = self.table.keys(set).sum(&self.table.lanes[0]);
            let fits =
                facts.len() <= self.max_cells || facts.iter().filter(|&&x| x > 0.0).count() <= self.max_cells;
            Ok((set, fits.then(|| x_ln_x(&facts))))
        };
        let scores: Vec<_> = missing.par_iter().map(score).collect::<Result<_>>()?;
        self.sums.extend(scores);
        Ok(())
    }

    /// Σ x ln(fit) of a model in canonical form; `None` past the limits.
    pub fn model(&mut self, terms: &[Dims]) -> Result<Option<f64>> {
        self.control.check()?;
        self.work += 2000 + 50 * terms.len() * terms.len();
        let Decomposition { components, separators } = Decomposition::new(terms);
        let mut sum = 0.0;
        for component in components {
            let Some(score) = self.component(component)? else { return Ok(None) };
            sum += score;
        }
        for separator in separators {
            let Some(score) = self.margin(separator)? else { return Ok(None) };
            sum -= score;
        }
        Ok(Some(sum))
    }

    pub fn margin(&mut self, set: Dims) -> Result<Option<f64>> {
        if !self.sums.contains_key(&set) {
            self.prepare([set])?;
        }
        Ok(self.sums[&set])
    }

    fn component(&mut self, terms: Vec<Dims>) -> Result<Option<f64>> {
        if let [term] = terms[..] {
            return self.margin(term);
        }
        if let Some(&score) = self.components.get(&terms) {
            return Ok(score);
        }
        let score = self.fit(&terms)?;
        self.components.insert(terms, score);
        Ok(score)
    }

    fn fit(&mut self, terms: &[Dims]) -> Result<Option<f64>> {
        for &term in terms {
            if !self.margins.contains_key(&term) {
                let covering = self.margins.values().filter(|margin| margin.dims.covers(term));
                let source = covering.min_by_key(|margin| (margin.len(), margin.dims)).unwrap_or(&self.table);
                self.work += source.len() * (3 + term.len());
                self.margins.insert(term, source.sum_to(term));
            }
        }
        if terms.iter().any(|term| self.margins[term].len() > self.max_pairs) {
            return Ok(None);
        }
        let margins = terms.iter().map(|term| self.margins[term].clone()).collect_vec();
        let Some(network) = Network::new(&margins, &self.table.shape, self.max_pairs, self.control)? else {
            self.work += 10 * self.max_pairs;
            return Ok(None);
        };
        self.work += 30 * network.pairs;
        let solution = Ipf::new(&margins, network, &[], &self.control.part(0.0)).weights(0, STOP)?;
        self.work += solution.work;
        Ok(Some(margins.iter().zip(&solution.factors).map(|(margin, f)| x_ln_y(&margin.lanes[0], f)).sum()))
    }
}
