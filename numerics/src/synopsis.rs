//! What a cube stores: exact margins, a model for the requests that none of them covers, and its error bars.

use std::sync::Arc;

use rayon::prelude::*;

use crate::base::error::require;
use crate::base::lazy::Lazy;
use crate::error_model::{Calibration, Intervals, Subject};
use crate::estimator::Estimator;
use crate::models::{Family, Model};
use crate::selection::Fitted;
use crate::table::{Cells, Link, Margin, MarginSet, Request};
use crate::{Control, Result};

/// What is known of all of a cube's cells together.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Totals {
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
    pub(crate) fit: Fitted<Family>,
    pub(crate) calibration: Calibration,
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
        let mut margins = MarginSet::new(&cells.shape);
        one_way.into_iter().for_each(|margin| margins.push(margin, false));
        control.advance(0.1);
        Self::uncalibrated(Totals::of(cells), margins, fit).calibrated(cells, &control.part(0.9))
    }

    pub(crate) fn uncalibrated(totals: Totals, margins: MarginSet, fit: Fitted<Model>) -> Self {
        let (fit, model) = (fit.with(fit.model.family()), Arc::new(Lazy::Ready(fit.model)));
        Self { totals, margins, model, fit, calibration: Calibration::default(), budget: None }
    }

    pub(crate) fn calibrated(self, cells: &Cells, control: &Control) -> Result<Self> {
        Ok(Self { calibration: Calibration::new(cells, &self.subject(), control)?, ..self })
    }

    pub(crate) fn subject(&self) -> Subject<'_> {
        let adds_up = self.fit.model != Family::Clusters
            && self.margins.iter().all(|entry| entry.dimensions.len() == 1);
        // In step with the cost of the fit. Errors vary most by the query's shape beside wide margins.
        let effort = match self.fit.model {
            _ if !adds_up => 4,
            Family::Nmf => 2,
            _ => 1,
        };
        Subject { model: self, shape: self.shape(), facts: self.facts(), adds_up, effort }
    }

    /// The family of the model, in a word.
    pub fn kind(&self) -> &'static str {
        match self.fit.model {
            Family::MaxEnt if self.margins.smallest(&Vec::from_iter(0..self.shape().len())).is_some() => {
                "exact"
            }
            Family::MaxEnt => "margins",
            Family::Clusters | Family::Nmf => "nmf",
            Family::LogLinear => "loglinear",
        }
    }

    /// Fails only for a file that is damaged behind its checksums.
    pub fn model(&self) -> Result<&Model> {
        self.model.get()
    }

    /// Error bars for an inexact answer that groups by some dimensions, and touches others only to filter.
    pub fn intervals(&self, grouped: &[usize], filtered: &[usize]) -> Intervals {
        self.calibration.intervals(grouped, filtered)
    }

    /// Error bars for the answer to a request that groups by some of its dimensions, and only filters on the others.
    pub fn intervals_for(&self, request: &Request, grouped: &[usize]) -> Intervals {
        let filtered: Vec<_> = request.dimensions().into_iter().filter(|d| !grouped.contains(d)).collect();
        self.intervals(grouped, &filtered)
    }

    pub fn shape(&self) -> &[usize] {
        &self.margins.shape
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

/// An NMF knows nothing of the margins beside it, so the groups that those rule out are dropped here.
impl Estimator for Synopsis {
    fn marginal(&self, request: &Request, control: &Control) -> Result<Cells> {
        require(request.extremes.is_empty(), "the cube does not know these minima and maxima")?;
        if let Some(entry) = self.margins.smallest(&request.dimensions()) {
            return Ok(self.margins.read(entry)?.marginal(&request.axes, &request.measures));
        }
        match self.model()? {
            Model::Nmf(nmf) => self.margins.without_impossible(request, nmf.marginal(request, control)?, &[]),
            model => model.estimator().marginal(request, control),
        }
    }

    fn rows_at_most(&self, request: &Request, control: &Control) -> f64 {
        match self.margins.smallest(&request.dimensions()) {
            Some(entry) => request.combinations().min(entry.rows as f64),
            // A damaged model gives no rows, and `marginal` says why.
            None => self.model().map_or(0.0, |model| model.estimator().rows_at_most(request, control)),
        }
    }

    fn is_exact(&self, request: &Request) -> bool {
        if !request.extremes.is_empty() {
            return false;
        }
        self.margins.smallest(&request.dimensions()).is_some()
            || self.fit.model == Family::LogLinear
                && self.model().is_ok_and(|model| model.estimator().is_exact(request))
    }

    fn expected(&self, codes: &[Vec<u32>], control: &Control) -> Result<Vec<f64>> {
        match self.model()? {
            Model::Nmf(nmf) => self.margins.zero_impossible(codes, nmf.expected(codes, control)?, &[]),
            model => model.estimator().expected(codes, control),
        }
    }
}
