//! Fits a model of given or chosen terms by maximum likelihood.

use itertools::Itertools;
use rayon::prelude::*;

use super::factor::Factor;
use super::inference::rank;
use super::ipf::{Ipf, Stop};
use super::likelihood::{x_ln_x, x_ln_y};
use super::model::{LogLinear, Parts};
use super::network::Network;
use super::options::{DEFAULT_MAX_CELLS, Options, Terms, validate};
use super::search;
use super::terms::{Decomposition, parameters};
use crate::estimator::Estimator;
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
        Terms::Given(ref terms) => (hierarchy(terms, width), vec![]),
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

/// The canonical form of the given terms and all main effects.
fn hierarchy(terms: &[Vec<usize>], width: usize) -> Vec<Dims> {
    maximal(terms.iter().map(|term| Dims::of(term.iter().copied())).chain((0..width).map(Dims::one)))
}

/// Fits given terms whose effects multiply a starting table. The cells that it lacks are structural zeros.
pub fn fit_from(
    start: &Cells,
    cells: &Cells,
    names: &[String],
    options: &Options,
    control: &Control,
) -> Result<Fitted<LogLinear>> {
    validate(cells, options)?;
    let (Terms::Given(given), 0) = (&options.terms, cells.measures()) else {
        return Err(Error::Invalid(
            "a fit with structural zeros or an offset needs a formula, and takes no measures".into(),
        ));
    };
    let (shape, max_cells) = (&cells.shape, options.max_cells);
    let (terms, all, lanes) =
        (hierarchy(given, shape.len()), Dims::of(0..shape.len()), ValueColumns::facts());
    let table = Factor::view(all, cells, &lanes);
    let mut tables = terms.iter().map(|&term| table.sum_to(term)).collect_vec();
    let margins = tables.iter().map(|margin| Margin::new(margin.clone(), &lanes)).collect();
    // IPF's products stay in range if the start is near 1, whatever the offset's unit.
    let unit = start.total() / start.len() as f64;
    let scaled = Cells { facts: start.facts.iter().map(|x| x / unit).collect(), ..start.clone() };
    tables.push(Factor::view(all, &scaled, &lanes));
    let [observed, listed] = table.shared_keys(&tables[terms.len()]);
    let listed = listed.sum(&scaled.facts);
    if !observed.of_row.iter().all(|&cell| listed[cell as usize].is_normal()) {
        return Err(Error::Invalid(
            "a cell has facts although its offset is 0, so that it cannot occur. Mend or leave out its rows"
                .into(),
        ));
    }

    let network = Network::new(&tables, shape, max_cells, control)?.ok_or_else(|| {
        Error::TooLarge(format!(
            "the fit needs more than {max_cells} cells; use coarser dimensions, or raise synopsis.max_cells"
        ))
    })?;
    let stop = Stop { tolerance: options.tolerance, max_sweeps: options.max_iterations, settle: true };
    let one_way = all.iter().map(Dims::one).collect_vec();
    let mut solution = Ipf::new(&tables, network, &one_way, control).with_start().weights(0, stop)?;
    solution.factors[0].iter_mut().for_each(|factor| *factor /= unit);
    solution.factors[terms.len()].clone_from(&start.facts);
    let factor = |(mut table, values): (Factor, Vec<f64>)| {
        table.lanes = vec![values.into()];
        Margin::new(table, &lanes)
    };
    let factors = vec![tables.into_iter().zip(solution.factors).map(factor).collect()];
    let model =
        LogLinear::try_from(Parts { shape: shape.clone(), margins, factors, links: vec![], max_cells })?;

    let x_ln_fit = x_ln_y(&cells.facts, &model.expected(&cells.codes, control)?);
    let g2 = (2.0 * (x_ln_x(&cells.facts) - x_ln_fit)).max(0.0);
    let score =
        Score { parameters: rank(&terms, start).map_or(parameters(&terms, shape), |rank| rank - 1.0), g2 };
    let mut fitted = model.fitted(String::new(), score, x_ln_fit, solution.converged, vec![]);
    fitted.name(formula(&terms, names));
    Ok(fitted)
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
