//! What a cube stores: exact margins, a model for the requests that none of them covers, and its error bars.

use std::sync::Arc;

use itertools::Itertools;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::base::float::ratio;
use crate::base::lazy::Lazy;
use crate::error_model::{Calibration, Exceptions, Intervals, Subject, Truth};
use crate::estimator::Estimator;
use crate::models::maxent::{MaxEnt, Settings};
use crate::models::{Family, Model};
use crate::selection::Fitted;
use crate::table::{Cells, Closeness, Dims, Link, Margin, MarginSet, Request, Schema, Value};
use crate::{Control, Error, Result};

/// What is known of all of a cube's cells together.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub facts: f64,
    /// For each measure, the total size of the cells' sums.
    pub magnitudes: Vec<f64>,
    pub links: Vec<Link>,
}

impl Totals {
    pub fn of(cells: &Cells) -> Self {
        let measure = |m| (cells.magnitude(m), Link::of(cells.sum(m)));
        let (magnitudes, links) = (0..cells.measures()).map(measure).unzip();
        Self { facts: cells.total(), magnitudes, links }
    }

    /// Those of both tables' cells together. The default stands for no cells.
    pub fn and(&self, other: &Self) -> Self {
        let magnitudes = self.magnitudes.iter().zip_longest(&other.magnitudes);
        let links = self.links.iter().zip_longest(&other.links);
        Self {
            facts: self.facts + other.facts,
            magnitudes: magnitudes.map(|pair| pair.map_any(|&a| a, |&b| b).reduce(|a, b| a + b)).collect(),
            links: links.map(|pair| pair.map_any(|&a| a, |&b| b).reduce(Link::and)).collect(),
        }
    }
}

/// What `cube_fit` was allowed, which later updates keep to.
#[derive(Debug, Clone)]
pub(crate) struct Budget {
    /// The bytes beyond those of the smallest model. A fit to an error has no limit.
    pub spare: usize,
    /// The dimensions of each margin that must be exact.
    pub exact: Vec<Vec<usize>>,
    /// The dimensions', for descriptions.
    pub names: Vec<String>,
}

/// A fitted cube, over member codes. One that came from a file decodes its parts as requests need them.
#[derive(Debug, Clone)]
pub struct Synopsis {
    pub(crate) totals: Totals,
    /// Every one-way margin is among them.
    pub(crate) margins: MarginSet,
    pub(crate) model: Arc<Lazy<Model>>,
    /// Estimates the measures that the model lacks. It is the model itself if that is of its family.
    pub(crate) maxent: MaxEnt,
    pub(crate) fit: Fitted<Family>,
    pub(crate) calibration: Calibration,
    pub(crate) exceptions: Exceptions,
    /// `None` unless `cube_fit` chose the model.
    pub(crate) budget: Option<Budget>,
}

impl Synopsis {
    /// Completes a model of `cells`.
    pub fn new(cells: &Cells, fit: Fitted<Model>, control: &Control) -> Result<Self> {
        let one_way = |dimension| {
            control.check()?;
            Ok(Margin { dimensions: vec![dimension], cells: cells.margin(&[dimension]) })
        };
        let one_way: Vec<_> = (0..cells.shape.len()).into_par_iter().map(one_way).collect::<Result<_>>()?;
        let mut margins = MarginSet::new(Schema::plain(&cells.shape, cells.measures()));
        one_way.into_iter().for_each(|margin| margins.push(margin, false));
        control.advance(0.1);
        Self::uncalibrated(Totals::of(cells), margins, fit)
            .calibrated(Truth::Cells(cells), &control.part(0.9))
    }

    pub(crate) fn uncalibrated(totals: Totals, margins: MarginSet, fit: Fitted<Model>) -> Self {
        let maxent = match &fit.model {
            Model::MaxEnt(model) => model.clone(),
            _ => MaxEnt::new(&margins, &totals.links, Settings::of(&margins.schema), None),
        };
        let (fit, model) = (fit.with(fit.model.family()), Arc::new(Lazy::Ready(fit.model)));
        Self {
            totals,
            margins,
            model,
            maxent,
            fit,
            calibration: Calibration::default(),
            exceptions: Exceptions::default(),
            budget: None,
        }
    }

    pub(crate) fn calibrated(self, truth: Truth, control: &Control) -> Result<Self> {
        let calibration = Calibration::new(truth, &self.subject(), control)?;
        Ok(Self { calibration, ..self })
    }

    pub(crate) fn subject(&self) -> Subject<'_> {
        let is_wide =
            self.fit.model == Family::Clusters || self.margins.iter().any(|entry| entry.dimensions.len() > 1);
        let adds_up = !is_wide && self.margins.schema.is_flat();
        // In step with the cost of the fit. Errors vary most by the query's shape beside wide margins.
        let effort = match self.fit.model {
            _ if is_wide => 4,
            Family::Nmf => 2,
            _ => 1,
        };
        let resolve = Box::new(|request: &Request| {
            Dims::of(self.maxent.resolve(request, None).into_iter().map(|axis| axis.1))
        });
        Subject {
            model: self,
            shape: self.shape(),
            margins: &self.margins,
            resolve,
            facts: self.facts(),
            adds_up,
            effort,
        }
    }

    /// The family of the model, in a word.
    pub fn kind(&self) -> &'static str {
        match self.fit.model {
            Family::MaxEnt if self.margins.holder(Dims::of(0..self.shape().len()), &[]).is_some() => "exact",
            Family::MaxEnt => "margins",
            Family::Clusters | Family::Nmf => "nmf",
            Family::LogLinear => "loglinear",
        }
    }

    /// Fails only for a file that is damaged behind its checksums.
    pub fn model(&self) -> Result<&Model> {
        self.model.get()
    }

    /// Error bars for the answer to a request that groups by some of its dimensions, and only filters on the others.
    pub fn intervals_for(&self, request: &Request, grouped: &[usize]) -> Intervals {
        let filtered: Vec<_> = request.dimensions().into_iter().filter(|d| !grouped.contains(d)).collect();
        // If a margin is damaged, the answer itself says so.
        self.calibration.intervals(
            grouped,
            &filtered,
            &Closeness::of(request, &self.margins).unwrap_or_default(),
        )
    }

    /// Error bars for an answer that is far from any stored margin.
    pub fn intervals(&self, grouped: &[usize], filtered: &[usize]) -> Intervals {
        self.calibration.intervals(grouped, filtered, &Closeness::default())
    }

    /// The most dimensions of which all margins are exact, or had each of their groups' facts checked against the truth.
    pub fn checked(&self) -> usize {
        if self.kind() == "exact" { self.shape().len() } else { self.exceptions.checked.max(1) }
    }

    /// A request for those of the measures that the model has, by its numbers.
    fn for_model(&self, request: &Request) -> Request {
        let modelled = self.margins.schema.modelled();
        let measures =
            request.measures.iter().filter_map(|measure| modelled.binary_search(measure).ok()).collect();
        Request { axes: request.axes.clone(), measures, extremes: vec![], floor: request.floor }
    }

    /// The model's answer, with its exceptions.
    fn estimate(&self, request: &Request, control: &Control) -> Result<Cells> {
        let (mut own, schema) = (self.for_model(request), &self.margins.schema);
        let correction = match self.exceptions.corrections.is_empty() {
            true => None,
            false => self.exceptions.for_request(&self.margins, &self.maxent.resolve(request, None))?,
        };
        if correction.as_ref().is_some_and(|cells| cells.facts.iter().any(|&added| added > 0.0)) {
            own.floor = 0.0;
        }
        let estimate = match self.model()? {
            // An NMF knows nothing of the margins beside it.
            Model::Nmf(nmf) => self.margins.without_impossible(request, nmf.marginal(&own, control)?, &[])?,
            model => model.estimator().marginal(&own, control)?,
        };
        Ok(correction.iter().fold(estimate, Exceptions::apply).renumbered(&schema.modelled()))
    }

    pub fn shape(&self) -> &[usize] {
        self.margins.shape()
    }

    pub fn facts(&self) -> f64 {
        self.totals.facts
    }

    /// The cells of the whole cube, empty ones included.
    pub fn cells(&self) -> f64 {
        self.shape().iter().map(|&members| members as f64).product()
    }

    pub fn measures(&self) -> usize {
        self.totals.magnitudes.len()
    }

    /// No observed sum of the measure is larger than this.
    pub fn magnitude(&self, measure: usize) -> f64 {
        self.totals.magnitudes[measure]
    }

    pub fn fit(&self) -> &Fitted<Family> {
        &self.fit
    }
}

impl Estimator for Synopsis {
    fn marginal(&self, request: &Request, control: &Control) -> Result<Cells> {
        let mut cells = match self.margins.exact(request)? {
            Some(cells) => cells,
            None => self.estimate(request, control)?,
        };
        let wanted = request.values();
        for &measure in &request.measures {
            if cells.column(Value::Sum(measure)).is_none() {
                // An exact group may have far fewer estimated facts.
                let estimate = self.maxent.measure(
                    &Request { floor: request.floor / 1024.0, ..request.clone() },
                    measure,
                    control,
                )?;
                let [count, sum] = at_rates_of(&cells, &estimate);
                cells.push_measure(measure, count, sum);
            }
        }
        if cells.kinds() != wanted {
            let columns = wanted.iter().map(|&value| cells.column(value).cloned()).collect::<Option<_>>();
            cells.values = columns
                .ok_or_else(|| Error::Invalid("the cube does not know these minima and maxima".into()))?;
        }
        Ok(cells)
    }

    fn rows_at_most(&self, request: &Request, control: &Control) -> f64 {
        match self.margins.refining(request).first() {
            Some(entry) => request.combinations().min(entry.rows as f64),
            // A damaged model gives no rows, and `marginal` says why.
            None => self
                .model()
                .map_or(0.0, |model| model.estimator().rows_at_most(&self.for_model(request), control)),
        }
    }

    fn is_exact(&self, request: &Request) -> bool {
        let refining = self.margins.refining(request);
        let is_known = |value| refining.iter().any(|entry| self.margins.knows(entry, value));
        let is_in_a_term = || self.model().is_ok_and(|model| model.estimator().is_exact(request));
        !refining.is_empty() && request.values().into_iter().all(is_known)
            || self.fit.model == Family::LogLinear && request.extremes.is_empty() && is_in_a_term()
    }

    fn expected(&self, codes: &[Vec<u32>], control: &Control) -> Result<Vec<f64>> {
        match self.model()? {
            Model::Nmf(nmf) => self.margins.zero_impossible(codes, nmf.expected(codes, control)?, &[]),
            model => model.estimator().expected(codes, control),
        }
    }
}

/// The count and the sum of the `estimate`'s measure for other cells' facts: at its rates in the same group, or overall.
fn at_rates_of(cells: &Cells, estimate: &Cells) -> [Vec<f64>; 2] {
    let [ours, theirs] = cells.shared_ids(estimate);
    let facts = theirs.sum(&estimate.facts);
    [estimate.count(0), estimate.sum(0)].map(|column| {
        let (totals, overall) = (theirs.sum(column), ratio(column.iter().sum(), estimate.total()));
        let rate = |group: usize| if facts[group] > 0.0 { totals[group] / facts[group] } else { overall };
        ours.of_row.iter().zip(&cells.facts).map(|(&group, facts)| facts * rate(group as usize)).collect()
    })
}
