//! Fits one model, or chooses among several sizes.
//!
//! 1. M grows by one while it is small and fits are cheap, and doubles after that, up to [`MOST_SELECTED`].
//!    Each fit starts, among others, from the next smaller model with its heaviest components split.
//! 2. Growth stops once G² is low enough, or the criterion has got worse (twice running, in steps of one).
//! 3. The gaps beside the best M are halved until they close, or are within an eighth of M on a costly cube.

use std::iter::successors;

use ndarray::Array2;

use super::em::{Em, affordable_starts};
use super::expected_counts::ExpectedCounts;
use super::finish::finish;
use super::kernel::Kernel;
use super::layout::Layout;
use super::model::Nmf;
use super::options::{Components, Options};
use crate::selection::{Candidate, Fitted, Score};
use crate::table::Cells;
use crate::{Control, Error, Result};

/// The most components that selection tries.
const MOST_SELECTED: usize = 256;
/// Up to here, selection on a cheap cube tries every M.
const SINGLE_STEPS: usize = 8;
/// Rounding leaves less G² than this, per fact, in a model that is exact.
const EXACT_G2: f64 = 1e-9;

struct Trial {
    model: ExpectedCounts,
    score: Score,
    converged: bool,
}

impl Trial {
    fn components(&self) -> usize {
        self.model.ncols()
    }
}

pub(super) struct Search<'a> {
    cells: &'a Cells,
    layout: &'a Layout,
    options: &'a Options,
    control: &'a Control,
    total: f64,
    /// In the order tried.
    trials: Vec<Trial>,
}

impl<'a> Search<'a> {
    pub fn new(cells: &'a Cells, layout: &'a Layout, options: &'a Options, control: &'a Control) -> Self {
        Self { cells, layout, options, control, total: cells.total(), trials: Vec::new() }
    }

    /// The model that the options ask for, of at most `most` components.
    pub fn run(mut self, most: usize) -> Result<Fitted<Nmf>> {
        let (model, converged) = match self.options.components {
            Components::Fixed(components) => self.climb(components.min(most), self.control)?,
            _ => {
                let best = self.select(most.min(MOST_SELECTED))?;
                (self.trials[best].model.clone(), self.trials[best].converged)
            }
        };
        let (model, per_fact) = finish(self.cells, self.layout, model, self.control)?;
        let score = self.score(model.components(), per_fact);
        let candidate = |components: usize, tried: Score| {
            let chosen = components == model.components();
            Candidate { model: describe(components), score: if chosen { score } else { tried }, chosen }
        };
        let mut search: Vec<_> =
            self.trials.iter().map(|trial| candidate(trial.components(), trial.score)).collect();
        if search.is_empty() {
            search.push(candidate(model.components(), score));
        }
        Ok(Fitted {
            description: describe(model.components()),
            score,
            nonzero_parameters: model.nonzero_parameters(),
            log_likelihood: per_fact.min(self.layout.saturated) * self.total,
            converged,
            search,
            ..Fitted::new(model, score.parameters)
        })
    }

    /// The index of the best trial.
    fn select(&mut self, most: usize) -> Result<usize> {
        let mut components = 1;
        loop {
            self.try_size(components, most)?;
            let single_step = components < SINGLE_STEPS && self.is_cheap(components);
            let patience = if single_step { 2 } else { 1 };
            let best = self.best();
            let next = if single_step { components + 1 } else { 2 * components }.min(most);
            // Not even a perfect fit of more components would be better.
            let hopeless = self.cost(self.score(components + 1, self.layout.saturated))
                >= self.cost(self.trials[best].score);
            let worse =
                matches!(self.options.components, Components::Best(_)) && best + patience < self.trials.len();
            if components == most || hopeless || worse {
                break;
            }
            components = next;
        }
        let last = &self.trials[self.trials.len() - 1];
        if let Components::WithinG2(limit) = self.options.components
            && self.cost(self.trials[self.best()].score).is_infinite()
        {
            return Err(Error::TooLarge(format!(
                "max_g2 = {limit} is out of reach: G² is still {:.3} at M = {most}, the most that selection \
                 tries on this cube; raise max_g2, or give the number of components",
                last.score.g2
            )));
        }
        while let Some(components) = self.widest_gap() {
            // A few more fits of about this size usually follow.
            self.try_size(components, 2 * components)?;
        }
        Ok(self.best())
    }

    /// The middle of the wider gap beside the best trial, if it is worth a fit.
    fn widest_gap(&self) -> Option<usize> {
        let best = &self.trials[self.best()];
        let at = best.components();
        let sizes = || self.trials.iter().map(Trial::components);
        let below = sizes().filter(|&m| m < at).max();
        let may_win = self.cost(self.score(at + 1, self.layout.saturated)) < self.cost(best.score);
        let above = sizes().filter(|&m| m > at && may_win).min();
        // A criterion that is still falling at the largest size is lowest there.
        if may_win && above.is_none() {
            return None;
        }
        let neighbour = below.into_iter().chain(above).max_by_key(|m| m.abs_diff(at))?;
        let close_enough = if self.is_cheap(at) { 1 } else { (at / 8).max(1) };
        (neighbour.abs_diff(at) > close_enough).then_some(neighbour.midpoint(at))
    }

    fn is_cheap(&self, components: usize) -> bool {
        affordable_starts(self.layout, components) >= 32
    }

    /// What selection minimizes.
    fn cost(&self, score: Score) -> f64 {
        match self.options.components {
            // With less than one fact in all, BIC would reward parameters.
            Components::Best(criterion) => score.cost(criterion, self.total.max(1.0)),
            Components::WithinG2(limit) if score.g2 > limit.max(EXACT_G2 * self.total) => f64::INFINITY,
            _ => score.parameters,
        }
    }

    fn best(&self) -> usize {
        let cost = |index: usize| self.cost(self.trials[index].score);
        (0..self.trials.len()).min_by(|&a, &b| cost(a).total_cmp(&cost(b))).unwrap_or(0)
    }

    /// Progress is reported as if sizes went on doubling up to `most`, with one more fit like this one.
    fn try_size(&mut self, components: usize, most: usize) -> Result<()> {
        let work = |components| self.em(components, self.control).usual_work();
        let later: f64 =
            successors(Some(components), |&m| (m < most).then_some(most.min(2 * m))).map(work).sum();
        let share = (1.0 - self.control.done()) * work(components) / (work(components) + later);
        let (model, converged) = self.climb(components, &self.control.part(share))?;
        let (model, per_fact) =
            Kernel::new(self.layout, &model, self.control).share_out(&self.layout.shares)?;
        self.trials.push(Trial { model, score: self.score(components, per_fact), converged });
        Ok(())
    }

    fn em(&self, components: usize, control: &'a Control) -> Em<'a> {
        Em { layout: self.layout, options: self.options, control, components }
    }

    /// The best model found of this size, and whether it converged.
    fn climb(&self, components: usize, control: &Control) -> Result<(ExpectedCounts, bool)> {
        let layout = self.layout;
        if components == 1 {
            return Ok((Array2::from_shape_fn((layout.margins.len(), 1), |(m, _)| layout.margins[m]), true));
        }
        if components == self.cells.len() {
            return Ok((self.component_per_cell(), true));
        }
        let smaller = self.trials.iter().filter(|trial| trial.components() < components);
        let smaller = smaller.max_by_key(|trial| trial.components()).map(|trial| &trial.model);
        self.em(components, control).fit(smaller)
    }

    fn component_per_cell(&self) -> ExpectedCounts {
        let mut model = Array2::zeros((self.layout.margins.len(), self.cells.len()));
        for (codes, members) in self.cells.codes.iter().zip(&self.layout.dimensions) {
            for (cell, (&code, facts)) in codes.iter().zip(&self.cells.facts).enumerate() {
                model[[members.start + code as usize, cell]] = facts / self.total;
            }
        }
        model
    }

    fn score(&self, components: usize, log_likelihood_per_fact: f64) -> Score {
        let g2 = self.layout.deviance(log_likelihood_per_fact) * self.total;
        Score { parameters: self.layout.parameters(components), g2 }
    }
}

fn describe(components: usize) -> String {
    format!("M = {components}")
}
