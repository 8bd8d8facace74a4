//! Fits a model of given or chosen terms by maximum likelihood.

use itertools::Itertools;
use rayon::prelude::*;

use super::factor::Factor;
use super::ipf::{Ipf, Stop};
use super::likelihood::{x_ln_x, x_ln_y};
use super::model::{LogLinear, Parts};
use super::network::Network;
use super::options::{DEFAULT_MAX_CELLS, Options, Terms, validate};
use super::search;
use super::terms::{Decomposition, parameters};
use crate::selection::{Candidate, Fitted, Score};
use crate::table::{Cells, Dims, Form, Link, Margin, ValueColumns, formula, maximal};
use crate::{Control, Error, Result};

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

    let description = formula(&terms, names);
    let chosen = Candidate { model: description.clone(), score, chosen: true };
    match search.iter_mut().find(|candidate| candidate.model == description) {
        Some(candidate) => *candidate = chosen,
        None => search.push(chosen),
    }
    Ok(model.fitted(description, score, x_ln_fit, converged, search))
}

impl LogLinear {
    /// Σ x ln(estimate), from the margins alone.
    pub(super) fn x_ln_fit(&self) -> f64 {
        let (mut sum, lanes) = (0.0, ValueColumns::facts());
        for conditional in self.conditionals(Dims::of(0..self.parts.shape.len()), &lanes) {
            for table in &conditional.tables {
                let observed = self.observed(table.dims, &lanes).expect("a table lies in a term");
                sum += x_ln_y(&observed.lanes[0], &table.lanes[0]);
            }
            sum -= conditional.divisor.map_or(0.0, |margin| x_ln_x(&margin.lanes[0]));
        }
        sum
    }

    pub(super) fn fitted(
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
        Fitted {
            description,
            score,
            nonzero_parameters,
            log_likelihood,
            converged,
            search,
            ..Fitted::new(self, 0.0)
        }
    }
}

/// The model of these terms, and whether it converged. An `earlier` model of them adds its own margins.
pub(super) fn fit_terms(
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
    let link = |m: usize| Link::of(cells.sum(m)).and(earlier.map_or(Link::Log, |model| model.parts.links[m]));
    let links = (0..cells.measures()).map(link).collect_vec();
    let lanes = ValueColumns::all(&Form::all([cells].into_iter(), &links));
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
    let (parts, converged) = fit_margins(&cells.shape, margins, links, stop, max_cells, &cycle, control)?;
    Ok((parts.try_into()?, converged))
}

/// A few sweeps of IPF towards observed margins in canonical order, in tables of at most `max_cells` cells.
pub(crate) fn fit_roughly(
    shape: &[usize],
    margins: Vec<Margin>,
    links: Vec<Link>,
    (tolerance, sweeps): (f64, usize),
    max_cells: usize,
    control: &Control,
) -> Result<LogLinear> {
    let stop = Stop { tolerance: Some(tolerance), max_sweeps: Some(sweeps), settle: false };
    let cycle = |_| Error::TooLarge("the cycle of margins is too large for a rough fit".into());
    let (parts, _) = fit_margins(shape, margins, links, stop, max_cells, &cycle, &control.part(0.0))?;
    Parts { max_cells: DEFAULT_MAX_CELLS, ..parts }.try_into()
}

fn fit_margins(
    shape: &[usize],
    margins: Vec<Margin>,
    links: Vec<Link>,
    stop: Stop,
    max_cells: usize,
    too_large: &dyn Fn(Dims) -> Error,
    control: &Control,
) -> Result<(Parts, bool)> {
    let lanes = &ValueColumns::all(&Form::all(margins.iter().map(|margin| &margin.cells), &links));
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
    Ok((Parts { shape: shape.to_vec(), margins, factors, links, max_cells }, converged))
}
