//! A fitted model: its stored data, and what is derived from them.

use std::sync::{Arc, OnceLock};

use itertools::Itertools;

use super::factor::Factor;
use super::terms::Decomposition;
use crate::table::{Cells, Dims, Form, Link, Margin, Value, ValueColumns, maximal};
use crate::{Error, Result};

/// Sub-margins are remembered for terms of at most this many dimensions: 30 tables a term at most.
const REMEMBERED_WIDTH: usize = 5;

/// All that a model stores. A decomposable model is its observed margins and nothing else.
#[derive(Debug, Clone, PartialEq)]
pub struct Parts {
    /// The number of members of each dimension.
    pub shape: Vec<usize>,
    /// The terms in canonical order, each with its observed margin.
    pub margins: Vec<Margin>,
    /// For each component without a closed form, a factor for each of its terms. Their product is
    /// the component's fitted table. A model with a [starting table](Self::start) is one such component.
    pub factors: Vec<Vec<Margin>>,
    /// For each measure.
    pub links: Vec<Link>,
    /// The most rows of any table made while answering a request.
    pub max_cells: usize,
}

impl Parts {
    /// The table that the terms' factors multiply, if that is not 1 in every cell. Cells that it lacks cannot
    /// occur. It is stored as one more factor, over all dimensions.
    pub fn start(&self) -> Option<&Margin> {
        let [factors] = &self.factors[..] else { return None };
        let [start] = factors.get(self.margins.len()..)? else { return None };
        (start.dimensions.len() == self.shape.len()).then_some(start)
    }
}

impl Margin {
    pub(super) fn new(table: Factor, lanes: &ValueColumns) -> Self {
        Self { dimensions: table.dims.iter().collect(), cells: table.into_cells(lanes) }
    }

    pub(super) fn view(&self, lanes: &ValueColumns) -> Factor<'_> {
        Factor::view(self.dims(), &self.cells, lanes)
    }

    fn is_sound(&self, shape: &[usize], measures: usize) -> bool {
        let cells = &self.cells;
        let sound_codes = |(codes, &size): (&Vec<u32>, &usize)| {
            codes.len() == cells.len() && codes.iter().all(|&code| (code as usize) < size)
        };
        self.dimensions.is_sorted_by(|a, b| a < b)
            && self.dimensions.iter().map(|&d| shape.get(d)).eq(cells.shape.iter().map(Some))
            && cells.codes.len() == cells.shape.len()
            && cells.codes.iter().zip(&cells.shape).all(sound_codes)
            && cells.values.iter().map(|column| column.value).eq(Value::totals(0..measures))
            && cells.values.iter().all(|column| column.data.len() == cells.len())
    }
}

/// A hierarchical log-linear model of a cube. Clones share their data.
#[derive(Debug, Clone)]
pub struct LogLinear {
    pub(super) parts: Arc<Parts>,
    pub(super) terms: Vec<Dims>,
    /// Each component's dimensions, and its place in [`Parts::factors`] if it has no closed form.
    pub(super) components: Vec<(Dims, Option<usize>)>,
    pub(super) separators: Vec<Dims>,
    pub(super) forms: Vec<Form>,
    /// For each narrow term, its sub-margins by the bits of their columns, made on first use.
    sub_margins: Arc<Vec<Vec<OnceLock<Cells>>>>,
}

impl LogLinear {
    /// The terms that lie in no other, largest first.
    pub fn terms(&self) -> Vec<Vec<usize>> {
        self.parts.margins.iter().map(|term| term.dimensions.clone()).collect()
    }

    /// What to store; `try_from` makes the model again.
    pub fn parts(&self) -> &Parts {
        &self.parts
    }

    /// The observed margin over `dims`, if a term holds them all.
    pub(super) fn observed(&self, dims: Dims, lanes: &ValueColumns) -> Option<Factor<'_>> {
        let covering = self.terms.iter().positions(|term| term.covers(dims));
        let term = covering.min_by_key(|&term| self.parts.margins[term].cells.len())?;
        let (margin, all) = (&self.parts.margins[term], self.terms[term]);
        Some(if dims == all {
            margin.view(lanes)
        } else if all.len() > REMEMBERED_WIDTH {
            margin.view(lanes).sum_to(dims)
        } else {
            let slot = dims.iter().map(|d| 1 << all.position(d)).sum::<usize>();
            let cells = self.sub_margins[term][slot].get_or_init(|| {
                let lanes = ValueColumns::all(&self.forms);
                margin.view(&lanes).sum_to(dims).into_cells(&lanes)
            });
            Factor::view(dims, cells, lanes)
        })
    }
}

impl TryFrom<Parts> for LogLinear {
    type Error = Error;

    fn try_from(parts: Parts) -> Result<Self> {
        let damaged =
            || Error::Invalid("the log-linear model's tables do not fit together; fit it again".into());
        let measures = parts.links.len();
        let mut tables = parts.margins.iter().chain(parts.factors.iter().flatten());
        if parts.margins.is_empty()
            || parts.shape.len() > Dims::CAPACITY
            || !tables.all(|term| term.is_sound(&parts.shape, measures))
        {
            return Err(damaged());
        }
        let dims_of = |tables: &[Margin]| tables.iter().map(Margin::dims).collect_vec();
        let terms = dims_of(&parts.margins);
        if terms != maximal(terms.iter().copied().chain((0..parts.shape.len()).map(Dims::one))) {
            return Err(damaged());
        }

        let Decomposition { components, separators } = match parts.start() {
            Some(start) => {
                Decomposition { components: vec![[&terms[..], &[start.dims()]].concat()], separators: vec![] }
            }
            None => Decomposition::new(&terms),
        };
        let component = |terms: Vec<Dims>| {
            let fitted = parts.factors.iter().position(|factors| dims_of(factors) == terms);
            (terms.len() == 1 || fitted.is_some()).then(|| (Dims::union(terms), fitted)).ok_or_else(damaged)
        };
        let components = components.into_iter().map(component).try_collect()?;
        let slots = |term: &Dims| if term.len() > REMEMBERED_WIDTH { 0 } else { 1 << term.len() };
        Ok(Self {
            components,
            separators,
            forms: Form::all(parts.margins.iter().map(|margin| &margin.cells), &parts.links),
            sub_margins: Arc::new(terms.iter().map(|term| vec![OnceLock::new(); slots(term)]).collect()),
            terms,
            parts: Arc::new(parts),
        })
    }
}
