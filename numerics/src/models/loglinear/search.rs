//! Stepwise selection of terms.
//!
//! A small table gets the textbook search: from the saturated model, drop the least useful term, or
//! from independence, add the most useful one, until the rule objects. On a large table:
//!
//! 1. Link pairs of dimensions while the model stays decomposable, which takes margins but no IPF.
//! 2. Add single terms, as far as their IPF stays small. Forward search ends here.
//! 3. Backward search takes that as the largest model within its limits, and drops single terms.
//!
//! Each stage has a budget of counted work, and keeps the best model so far when that runs out.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::likelihood::x_ln_x;
use super::options::{Direction, Rule};
use super::scorer::Scorer;
use super::terms::{neighbours, parameters, reach};
use crate::selection::{Candidate, Score};
use crate::table::{Cells, Dims, formula, maximal};
use crate::{Control, Result};

/// A table is small up to this value of cells × 4^dimensions, which the textbook search's work follows.
const SMALL: f64 = 2.5e7;
/// The budgets of the textbook search and of the stages on a large table, in about nanoseconds.
const TEXTBOOK_WORK: usize = 3_000_000_000;
const LINKING_WORK: usize = 2_000_000_000;
const STEPWISE_WORK: usize = 400_000_000;
/// A step tries every candidate while it has cost less than this. After that, it skips those that
/// looked worse, when last tried, than one that the rule accepts.
const THOROUGH_WORK: usize = 5_000_000;

/// The chosen terms, and every candidate tried.
pub(super) fn select(
    cells: &Cells,
    names: &[String],
    direction: Direction,
    rule: Rule,
    max_cells: usize,
    control: &Control,
) -> Result<(Vec<Dims>, Vec<Candidate>)> {
    let (shape, all) = (&cells.shape[..], Dims::of(0..cells.shape.len()));
    let mut search = Search {
        scorer: Scorer::new(cells, max_cells, control),
        shape,
        names,
        rule,
        facts: cells.total(),
        saturated: x_ln_x(&cells.facts),
        terms: vec![],
        score: Score { parameters: 0.0, g2: 0.0 },
        tried: vec![],
        seen: FxHashSet::default(),
    };
    let independence = maximal(all.iter().map(Dims::one));
    if all.cells(shape) * 4_f64.powi(all.len() as i32) <= SMALL {
        let max_pairs = std::mem::replace(&mut search.scorer.max_pairs, max_cells);
        let start = if direction == Direction::Backward { vec![all] } else { independence.clone() };
        if search.start(start)? && search.stepwise(direction, TEXTBOOK_WORK, &control.part(0.7))? {
            return Ok((search.terms, search.tried));
        }
        search.scorer.max_pairs = max_pairs;
    }
    if search.start(independence)? {
        let control = control.part(1.0 - control.done());
        // However many cells there are, a few passes over them for each pair of dimensions are due.
        search.link(LINKING_WORK + 10 * cells.len() * all.len() * all.len(), &control.part(0.3))?;
        search.stepwise(Direction::Forward, STEPWISE_WORK, &control.part(0.55))?;
        if direction == Direction::Backward {
            search.stepwise(direction, STEPWISE_WORK, &control.part(0.15))?;
        }
    }
    Ok((search.terms, search.tried))
}

struct Search<'a> {
    scorer: Scorer<'a>,
    shape: &'a [usize],
    names: &'a [String],
    rule: Rule,
    facts: f64,
    /// Σ x ln x.
    saturated: f64,
    /// The current model.
    terms: Vec<Dims>,
    score: Score,
    tried: Vec<Candidate>,
    seen: FxHashSet<Vec<Dims>>,
}

impl Search<'_> {
    /// Moves to a model, and says whether it is within the limits.
    fn start(&mut self, terms: Vec<Dims>) -> Result<bool> {
        let score = self.evaluate(&terms, parameters(&terms, self.shape))?;
        (self.terms, self.score) = (terms, score.unwrap_or(self.score));
        Ok(score.is_some())
    }

    fn evaluate(&mut self, terms: &[Dims], parameters: f64) -> Result<Option<Score>> {
        let score =
            self.scorer.model(terms)?.map(|sum| Score { parameters, g2: 2.0 * (self.saturated - sum) });
        Ok(score.inspect(|&score| self.record(terms, score)))
    }

    fn record(&mut self, terms: &[Dims], score: Score) {
        if self.seen.insert(terms.to_vec()) {
            let score = Score { g2: score.g2.max(0.0), ..score };
            self.tried.push(Candidate { model: formula(terms, self.names), score, chosen: false });
        }
    }

    /// Positive if lowering G² by `gain` is worth `parameters`, and larger the more clearly it is.
    fn worth(&self, gain: f64, parameters: f64) -> f64 {
        match self.rule {
            // A dimension of one member adds no parameters, and any gain is rounding.
            _ if parameters == 0.0 => f64::NEG_INFINITY,
            Rule::Criterion(criterion) => gain - criterion.penalty(self.facts) * parameters,
            Rule::Test { alpha } => {
                let p = Score { parameters: 0.0, g2: gain }.p_value(parameters + 1.0).unwrap_or(1.0);
                // Where p underflows, the exponent of Chernoff's bound still orders the candidates.
                let exponent = || (gain - parameters - parameters * (gain / parameters).ln()) / 2.0;
                alpha.ln() + if p.is_normal() { -p.ln() } else { exponent() - f64::MIN_POSITIVE.ln() }
            }
        }
    }

    /// Stage 1. Linking a and b keeps the model decomposable if their common neighbours S separate
    /// them; it adds the term S*a*b, and gains their mutual information given S.
    fn link(&mut self, budget: usize, stage: &Control) -> Result<()> {
        let end = self.scorer.work + budget;
        let mut changes: FxHashMap<(Dims, Dims), Option<(f64, Score)>> = FxHashMap::default();
        while self.scorer.work < end {
            // Most models get about two links for each dimension.
            stage.advance((1.0 - stage.done()) / self.shape.len() as f64);
            let neighbours = neighbours(&self.terms);
            let link = |(a, b): (usize, usize)| {
                let (given, pair) = (neighbours[a] & neighbours[b], Dims::of([a, b]));
                (!neighbours[a].has(b) && !reach(&neighbours, a, given).has(b)).then_some((given, pair))
            };
            // No link gains more than all of G², or than knowing the smaller dimension in every fact.
            let hopeful = |&(given, pair): &(Dims, Dims)| {
                let members = pair.iter().map(|d| self.shape[d] as f64).fold(f64::INFINITY, f64::min);
                let most = self.score.g2.min(2.0 * self.facts * members.ln());
                self.worth(most, given.cells(self.shape) * self.own_parameters(pair)) > 0.0
            };
            let pairs = (0..self.shape.len()).flat_map(|a| (a + 1..self.shape.len()).map(move |b| (a, b)));
            let links = pairs.filter_map(link).filter(hopeful).collect_vec();
            self.scorer.work += 20 * self.shape.len().pow(3);

            let new = links.iter().copied().filter(|link| !changes.contains_key(link)).collect_vec();
            let margins = |&(given, pair): &(Dims, Dims)| {
                [pair, Dims::NONE].into_iter().chain(pair.faces()).map(move |part| given | part)
            };
            self.scorer.prepare(new.iter().flat_map(margins))?;
            for link @ (given, pair) in new {
                let sums: Vec<_> = margins(&link).map(|set| self.scorer.margin(set)).try_collect()?;
                let change = sums.into_iter().flatten().collect_tuple().map(|(both, neither, a, b)| {
                    let gain = 2.0 * (both + neither - a - b);
                    let parameters = given.cells(self.shape) * self.own_parameters(pair);
                    let change = Score { parameters, g2: -gain };
                    self.linked(given | pair, change);
                    (self.worth(gain, parameters), change)
                });
                changes.insert(link, change);
            }
            let scored = links.iter().rev().filter_map(|link| Some((link.0 | link.1, changes[link]?)));
            match scored.max_by(|a, b| a.1.0.total_cmp(&b.1.0)) {
                Some((term, (worth, change))) if worth > 0.0 => {
                    (self.terms, self.score) = self.linked(term, change)
                }
                _ => break,
            }
        }
        Ok(())
    }

    /// Records and returns the current model with one more term.
    fn linked(&mut self, term: Dims, change: Score) -> (Vec<Dims>, Score) {
        let terms = self.changed(Direction::Forward, term);
        let score =
            Score { parameters: self.score.parameters + change.parameters, g2: self.score.g2 + change.g2 };
        self.scorer.work += 500 * terms.len();
        self.record(&terms, score);
        (terms, score)
    }

    /// Adds or drops one term at a time, and says whether it got to the end within the budget.
    fn stepwise(&mut self, direction: Direction, budget: usize, stage: &Control) -> Result<bool> {
        let end = self.scorer.work + budget;
        let report = |work: usize| stage.advance((work + budget - end) as f64 / budget as f64 - stage.done());
        let sign = if direction == Direction::Forward { 1.0 } else { -1.0 };
        // How good each move looked when it was last tried; above 0, the rule accepts it.
        let mut merits: FxHashMap<Dims, f64> = FxHashMap::default();
        loop {
            let mut moves = self.moves(direction);
            for &term in &moves {
                report(self.scorer.work);
                if !merits.contains_key(&term) && self.scorer.work < end {
                    merits.insert(
                        term,
                        self.worth_alone(term)?.map_or(f64::NEG_INFINITY, |worth| sign * worth),
                    );
                }
            }
            if self.scorer.work >= end {
                return Ok(false);
            }
            moves.sort_by(|a, b| merits[b].total_cmp(&merits[a]));

            let thorough_end = self.scorer.work + THOROUGH_WORK;
            let mut best: Option<(f64, Vec<Dims>, Score)> = None;
            for term in moves {
                report(self.scorer.work);
                let to_beat = best.as_ref().map(|best| best.0);
                let outdone = to_beat.is_some_and(|merit| merit >= merits[&term]);
                if self.scorer.work >= end || outdone && self.scorer.work >= thorough_end {
                    break;
                }
                let (terms, own) = (self.changed(direction, term), self.own_parameters(term));
                let score = self.evaluate(&terms, self.score.parameters + sign * own)?;
                let merit = score
                    .map_or(f64::NEG_INFINITY, |s| sign * self.worth(sign * (self.score.g2 - s.g2), own));
                merits.insert(term, merit);
                if let Some(score) = score.filter(|_| merit > to_beat.unwrap_or(0.0)) {
                    best = Some((merit, terms, score));
                }
            }
            let Some((_, terms, score)) = best else { return Ok(self.scorer.work < end) };
            (self.terms, self.score) = (terms, score);
        }
    }

    /// The interactions that can be dropped, or added, with the model staying hierarchical.
    fn moves(&mut self, direction: Direction) -> Vec<Dims> {
        if direction == Direction::Backward {
            return self.terms.iter().copied().filter(|term| term.len() > 1).collect();
        }
        // Grows the model's subsets one dimension at a time; a move is the first step outside.
        let inside = |set: Dims| self.terms.iter().any(|term| term.covers(set));
        let neighbours = neighbours(&self.terms);
        let all = Dims::of(0..self.shape.len());
        let (mut moves, mut subsets) = (vec![], all.iter().map(Dims::one).collect_vec());
        let mut work = 0;
        while let Some(subset) = subsets.pop().filter(|_| work < STEPWISE_WORK / 10) {
            let linked = subset.iter().fold(all, |linked, d| linked & neighbours[d]);
            let later = if subset.len() == 1 { all } else { linked }
                - Dims::of(0..=subset.iter().last().unwrap_or(0));
            for set in later.iter().map(|d| subset | Dims::one(d)) {
                work += 4 * self.terms.len();
                if inside(set) {
                    subsets.push(set);
                } else if set.faces().all(inside) {
                    moves.push(set);
                }
            }
        }
        self.scorer.work += work;
        moves.sort_by_key(|term| (term.len(), term.alphabetical()));
        moves
    }

    fn changed(&self, direction: Direction, term: Dims) -> Vec<Dims> {
        let others = self.terms.iter().copied().filter(|&other| other != term);
        match direction {
            Direction::Forward => maximal(others.chain([term])),
            Direction::Backward => maximal(others.chain(term.faces())),
        }
    }

    /// An interaction's worth in its own margin, as a first guess at its worth in the model.
    fn worth_alone(&mut self, term: Dims) -> Result<Option<f64>> {
        let (with, without) = (self.scorer.margin(term)?, self.scorer.model(&maximal(term.faces()))?);
        Ok(with
            .zip(without)
            .map(|(with, without)| self.worth(2.0 * (with - without), self.own_parameters(term))))
    }

    /// The parameters of an interaction, without those of its subsets.
    fn own_parameters(&self, term: Dims) -> f64 {
        term.iter().map(|d| self.shape[d] as f64 - 1.0).product()
    }
}
