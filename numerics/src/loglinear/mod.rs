//! Hierarchical log-linear models, on sparse tables throughout.
//!
//! 1. The terms are given, or a [search](Terms::Search) picks them.
//! 2. The model is cut into irreducible components. A component of one term is its observed margin.
//! 3. Any other is fitted by accelerated IPF, on the cells that its margins allow.
//! 4. A measure's mean is a product of effects on the same terms, or their sum if it can be negative.
//!    If it has NULLs, its non-NULL count is a log-linear model of its own: never negative, but outside the
//!    terms it may pass the facts.

mod anderson;
mod effects;
mod factor;
mod ipf;
mod model;
mod network;
mod order;
mod query;
mod scorer;
mod search;
pub(crate) mod terms;
mod update;

use itertools::{Itertools, izip};
use rayon::prelude::*;

pub use effects::Effect;
use factor::{Factor, Form, Lanes};
use ipf::{Ipf, Stop};
pub use model::{LogLinear, Parts};
use network::Network;
use terms::{Decomposition, Dims, describe, maximal, parameters};
pub(crate) use update::update;

use crate::{Candidate, Cells, Control, Criterion, Error, Fitted, Margin, Result, Score};

/// The default of [`Options::max_cells`].
pub const DEFAULT_MAX_CELLS: usize = 50_000_000;
/// The most terms of a formula.
const MAX_TERMS: usize = 2000;
/// A rough fit stops when what is left is far below the model's own error. It takes some 50 ms at most.
const ROUGH: Stop = Stop { tolerance: Some(1e-2), max_sweeps: Some(5), settle: false };
const ROUGH_CELLS: usize = 1_000_000;

#[derive(Debug, Clone, PartialEq)]
pub struct Options {
    pub terms: Terms,
    /// The share of the facts by which the fitted margins may differ from the observed ones, in total.
    /// By default 1e-4, and small tables go on to 1e-11.
    pub tolerance: Option<f64>,
    /// The most sweeps of IPF. By default 10,000, and down to 100 on the largest tables.
    pub max_iterations: Option<usize>,
    /// The most rows of a margin, of IPF's tables together, and of a table made to answer a request.
    pub max_cells: usize,
}

impl Default for Options {
    fn default() -> Self {
        let terms = Terms::Search { direction: Direction::Backward, rule: Rule::Criterion(Criterion::Aic) };
        Self { terms, tolerance: None, max_iterations: None, max_cells: DEFAULT_MAX_CELLS }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Terms {
    /// Each term's dimensions, in any order. Main effects are always included.
    Given(Vec<Vec<usize>>),
    Search {
        direction: Direction,
        rule: Rule,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Backward,
    Forward,
}

/// What decides whether a term is worth its parameters.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Rule {
    Criterion(Criterion),
    /// The likelihood-ratio test at this level.
    Test {
        alpha: f64,
    },
}

/// Fits a model by maximum likelihood. The dimensions' `names` go into descriptions and messages.
pub fn fit(
    cells: &Cells,
    names: &[String],
    options: &Options,
    control: &Control,
) -> Result<Fitted<LogLinear>> {
    validate(cells, options)?;
    let width = cells.shape.len();
    let (terms, mut search) = match options.terms {
        Terms::Given(ref terms) => {
            let given = terms.iter().map(|term| Dims::of(term.iter().copied()));
            (maximal(given.chain((0..width).map(Dims::one))), vec![])
        }
        Terms::Search { direction, rule } => {
            search::select(cells, names, direction, rule, options.max_cells, &control.part(0.85))?
        }
    };
    let control = &control.part(1.0 - control.done());
    let (fitted, saturated) =
        rayon::join(|| fit_terms(cells, None, names, &terms, options, control), || x_ln_x(&cells.facts));
    let (model, converged) = fitted?;

    let x_ln_fit = model.x_ln_fit();
    let g2 = if terms.len() == 1 { 0.0 } else { (2.0 * (saturated - x_ln_fit)).max(0.0) };
    let score = Score { parameters: parameters(&terms, &cells.shape), g2 };

    let description = describe(&terms, names);
    let chosen = Candidate { model: description.clone(), score, chosen: true };
    match search.iter_mut().find(|candidate| candidate.model == description) {
        Some(candidate) => *candidate = chosen,
        None => search.push(chosen),
    }
    Ok(model.fitted(description, score, x_ln_fit, converged, search))
}

impl LogLinear {
    /// Σ x ln(estimate), from the margins alone.
    fn x_ln_fit(&self) -> f64 {
        let (mut sum, lanes) = (0.0, Lanes::facts());
        for piece in self.pieces(Dims::of(0..self.parts.shape.len()), &lanes) {
            for table in &piece.tables {
                let observed = self.observed(table.dims, &lanes).expect("a table lies in a term");
                sum += x_ln_y(&observed.lanes[0], &table.lanes[0]);
            }
            sum -= piece.divisor.map_or(0.0, |margin| x_ln_x(&margin.lanes[0]));
        }
        sum
    }

    fn fitted(
        self,
        description: String,
        score: Score,
        x_ln_fit: f64,
        converged: bool,
        search: Vec<Candidate>,
    ) -> Fitted<Self> {
        let margins = &self.parts.margins;
        let stored = margins.iter().map(|term| term.cells.len() as f64).sum::<f64>();
        let log_likelihood = x_ln_fit - x_ln_x(&[margins[0].cells.total()]);
        let nonzero_parameters = score.parameters.min(stored - 1.0);
        Fitted { model: self, description, score, nonzero_parameters, log_likelihood, converged, search }
    }
}

fn validate(cells: &Cells, options: &Options) -> Result<()> {
    let (width, most) = (cells.shape.len(), Dims::CAPACITY);
    if width > most {
        return Err(Error::TooLarge(format!(
            "a log-linear model takes at most {most} dimensions, not {width}"
        )));
    }
    let problem = match (&options.terms, options.tolerance) {
        _ if width == 0 => "a log-linear model needs at least one dimension".into(),
        _ if cells.is_empty() => "the table has no facts to fit".into(),
        _ if options.max_iterations == Some(0) => "max_iterations must be at least 1".into(),
        (_, Some(tolerance)) if !(tolerance > 0.0 && tolerance.is_finite()) => {
            format!("tolerance must be a positive number, not {tolerance}")
        }
        (&Terms::Search { rule: Rule::Test { alpha }, .. }, _) if !(alpha > 0.0 && alpha < 1.0) => {
            format!("alpha must lie between 0 and 1, not {alpha}")
        }
        (Terms::Given(terms), _) if terms.iter().flatten().any(|&d| d >= width) => {
            format!("a term names a dimension beyond the cube's {width}")
        }
        (Terms::Given(terms), _) if terms.len() > MAX_TERMS => {
            let count = terms.len();
            return Err(Error::TooLarge(format!("a formula takes at most {MAX_TERMS} terms, not {count}")));
        }
        _ => return Ok(()),
    };
    Err(Error::Invalid(problem))
}

/// The model of these terms, and whether it converged. An `earlier` model of them adds its own margins.
fn fit_terms(
    cells: &Cells,
    earlier: Option<&LogLinear>,
    names: &[String],
    terms: &[Dims],
    options: &Options,
    control: &Control,
) -> Result<(LogLinear, bool)> {
    let max_cells = options.max_cells;
    let too_large = |what: &str, dims: Dims, remedy: &str| {
        Error::TooLarge(format!(
            "{what} {} needs more than {max_cells} cells; {remedy}, use coarser dimensions, or raise \
             synopsis.max_cells",
            dims.iter().map(|d| &names[d]).join(", ")
        ))
    };
    let scales =
        |m: usize| cells.measures[m].is_never_negative() && earlier.is_none_or(|model| model.parts.scales[m]);
    let scales = (0..cells.measures.len()).map(scales).collect_vec();
    let lanes = Lanes::all(&Form::all([cells].into_iter(), &scales));
    let table = Factor::view(Dims::of(0..cells.shape.len()), cells, &lanes);
    let is_decomposable = Decomposition::new(terms).components.iter().all(|terms| terms.len() == 1);
    let summing = if is_decomposable { 1.0 } else { 0.1 };
    let margin = |(index, &term): (usize, &Dims)| {
        let _step = control.part(summing / terms.len() as f64);
        control.check()?;
        let mut margin = Margin::new(table.sum_to(term), &lanes);
        if let Some(earlier) = earlier {
            margin.cells = earlier.parts.margins[index].cells.plus(&margin.cells);
        }
        if margin.cells.len() > max_cells {
            return Err(too_large("the term over", term, "split the term"));
        }
        Ok(margin)
    };
    let margins: Vec<Margin> =
        terms.par_iter().enumerate().map(margin).collect::<Vec<_>>().into_iter().try_collect()?;

    let stop = Stop { tolerance: options.tolerance, max_sweeps: options.max_iterations, settle: true };
    let cycle = |dims| too_large("fitting the cycle of terms among", dims, "drop terms that close cycles");
    let control = &control.part(1.0 - summing);
    let (parts, converged) = fit_margins(&cells.shape, margins, scales, stop, max_cells, &cycle, control)?;
    Ok((parts.try_into()?, converged))
}

/// A fit to observed margins in canonical order, quick enough for a query to wait for.
pub(crate) fn fit_roughly(shape: &[usize], margins: Vec<Margin>, scales: Vec<bool>) -> Result<LogLinear> {
    let cycle = |_| Error::TooLarge("the cycle of margins is too large for a rough fit".into());
    let (parts, _) = fit_margins(shape, margins, scales, ROUGH, ROUGH_CELLS, &cycle, &Control::default())?;
    Parts { max_cells: DEFAULT_MAX_CELLS, ..parts }.try_into()
}

fn fit_margins(
    shape: &[usize],
    margins: Vec<Margin>,
    scales: Vec<bool>,
    stop: Stop,
    max_cells: usize,
    too_large: &dyn Fn(Dims) -> Error,
    control: &Control,
) -> Result<(Parts, bool)> {
    let lanes = &Lanes::all(&Form::all(margins.iter().map(|margin| &margin.cells), &scales));
    let terms = margins.iter().map(Margin::dims).collect_vec();
    let Decomposition { components, separators } = Decomposition::new(&terms);
    let one_way = (0..shape.len()).map(Dims::one);
    let essential = maximal(separators.into_iter().chain(one_way));
    let (mut factors, mut converged) = (vec![], true);
    let cycles = components.into_iter().filter(|terms| terms.len() > 1).collect_vec();
    for component in &cycles {
        let control = &control.part(1.0 / cycles.len() as f64);
        let dims = Dims::union(component.iter().copied());
        let sub_margin = |&term: &Dims| {
            margins
                .iter()
                .find(|margin| margin.dims().covers(term))
                .expect("it lies in a term")
                .view(lanes)
                .sum_to(term)
        };
        let observed = component.iter().map(sub_margin).collect_vec();
        let network = Network::new(&observed, shape, max_cells, control)?.ok_or_else(|| too_large(dims))?;
        let essential = maximal(essential.iter().map(|&set| set & dims));
        control.advance(0.3);
        let control = &control.part(0.7);
        let ipf = Ipf::new(&observed, network, &essential, control);

        let mut solved: Vec<Vec<Vec<f64>>> = vec![];
        for (lane, &weight) in lanes.weight_of.iter().enumerate() {
            let solution = if lane == weight {
                ipf.weights(lane, stop)?
            } else {
                ipf.sums(lane, weight, &solved[weight], stop)?
            };
            converged &= solution.converged;
            solved.push(solution.factors);
        }
        let factor = |(term, mut table): (usize, Factor)| {
            table.lanes = solved.iter_mut().map(|lane| std::mem::take(&mut lane[term]).into()).collect();
            Margin::new(table, lanes)
        };
        factors.push(observed.into_iter().enumerate().map(factor).collect());
    }
    Ok((Parts { shape: shape.to_vec(), margins, factors, scales, max_cells }, converged))
}

/// Σ x ln y, over the positive x.
fn x_ln_y(x: &[f64], y: &[f64]) -> f64 {
    izip!(x, y).filter(|(x, _)| **x > 0.0).map(|(x, y)| x * y.ln()).sum()
}

/// Σ x ln x. Most cells hold a few whole facts, so those are tallied and share their logarithms.
fn x_ln_x(values: &[f64]) -> f64 {
    let (mut tally, mut sum) = ([0_usize; 256], 0.0);
    for &x in values {
        if f64::from(x as u8) == x {
            tally[usize::from(x as u8)] += 1;
        } else {
            sum += x * x.ln();
        }
    }
    let small = izip!(0_u32.., tally).skip(2).filter(|&(_, count)| count > 0);
    sum + small.map(|(x, count)| count as f64 * f64::from(x) * f64::from(x).ln()).sum::<f64>()
}
