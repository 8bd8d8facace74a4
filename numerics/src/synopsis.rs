//! What a cube stores: exact margins, and a model for the requests that none of them covers.

use std::borrow::Cow;
use std::sync::Arc;

use itertools::Itertools;
use rayon::prelude::*;

use crate::error_model::{Calibration, Intervals};
use crate::estimator::Estimator;
use crate::fit::Budget;
use crate::models::loglinear::LogLinear;
use crate::models::maxent::local_fit::Joins;
use crate::models::nmf::Nmf;
use crate::selection::{Criterion, Fitted, Score};
use crate::table::{Cells, Dims, Margin, Request, maximal, smallest, take};
use crate::{Control, Result};

#[derive(Debug, Clone)]
pub enum Model {
    /// Nothing but the exact margins. They are joined anew for each set of dimensions.
    Margins,
    Nmf(Nmf),
    LogLinear(LogLinear),
}

impl Model {
    pub fn nmf(&self) -> Option<&Nmf> {
        if let Self::Nmf(nmf) = self { Some(nmf) } else { None }
    }

    pub fn loglinear(&self) -> Option<&LogLinear> {
        if let Self::LogLinear(model) = self { Some(model) } else { None }
    }
}

#[derive(Debug, Clone)]
pub struct Synopsis {
    pub(crate) shape: Vec<usize>,
    pub(crate) facts: f64,
    /// For each measure, the total size of the cells' sums.
    pub(crate) magnitudes: Vec<f64>,
    /// For each measure, whether no cell's sum is negative. Its effects then multiply rather than add.
    pub(crate) scales: Vec<bool>,
    /// Every one-way margin is among them. Each is coded against those before it, so parts come first.
    pub(crate) margins: Vec<Margin>,
    pub(crate) fit: Fitted<Model>,
    pub(crate) calibration: Calibration,
    /// `None` unless `cube_fit` chose the model.
    pub(crate) allowance: Option<Budget>,
    pub(crate) joins: Arc<Joins>,
}

impl Synopsis {
    /// Completes a model of `cells`.
    pub fn new(cells: &Cells, fit: Fitted<Model>, control: &Control) -> Result<Self> {
        let one_way = |dimension| {
            control.check()?;
            Ok(Margin { dimensions: vec![dimension], cells: cells.margin(&[dimension]) })
        };
        let margins = (0..cells.shape.len()).into_par_iter().map(one_way).collect::<Result<_>>()?;
        control.advance(0.1);
        Self::uncalibrated(cells, margins, fit).calibrated(cells, &control.part(0.9))
    }

    pub(crate) fn uncalibrated(cells: &Cells, margins: Vec<Margin>, fit: Fitted<Model>) -> Self {
        Self {
            shape: cells.shape.clone(),
            facts: cells.total(),
            magnitudes: cells.measures.iter().map(|measure| measure.magnitude()).collect(),
            scales: cells.measures.iter().map(|measure| measure.is_never_negative()).collect(),
            margins,
            fit,
            calibration: Calibration::default(),
            allowance: None,
            joins: Arc::default(),
        }
    }

    pub(crate) fn calibrated(self, cells: &Cells, control: &Control) -> Result<Self> {
        Ok(Self { calibration: Calibration::new(cells, &self, control)?, ..self })
    }

    /// The family of the model, in a word.
    pub fn kind(&self) -> &'static str {
        match self.fit.model {
            Model::Margins if self.margins.iter().any(|m| m.dimensions.len() == self.shape.len()) => "exact",
            Model::Margins => "margins",
            Model::Nmf(_) => "nmf",
            Model::LogLinear(_) => "loglinear",
        }
    }

    /// Error bars for an inexact answer that groups by some dimensions, and touches others only to filter.
    pub fn intervals(&self, grouped: &[usize], filtered: &[usize]) -> Intervals {
        self.calibration.intervals(grouped, filtered)
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn facts(&self) -> f64 {
        self.facts
    }

    /// The cells of the whole cube, empty ones included.
    pub fn cells(&self) -> f64 {
        self.shape.iter().map(|&members| members as f64).product()
    }

    pub fn measures(&self) -> usize {
        self.magnitudes.len()
    }

    /// No observed sum of the measure is larger than this.
    pub fn magnitude(&self, measure: usize) -> f64 {
        self.magnitudes[measure]
    }

    pub fn fit(&self) -> &Fitted<Model> {
        &self.fit
    }

    /// AIC or BIC of a model of this cube.
    pub fn information(&self, score: Score, criterion: Criterion) -> f64 {
        score.information(criterion, self.cells(), self.facts)
    }

    /// Whether joins of the margins answer what none of them covers.
    pub(crate) fn is_joined(&self) -> bool {
        matches!(self.fit.model, Model::Margins) || self.clusters().is_some()
    }

    /// Whether all answers are sums of one table.
    pub(crate) fn adds_up(&self) -> bool {
        self.margins.iter().all(|margin| margin.dimensions.len() == 1) && self.clusters().is_none()
    }

    /// Asks the model for `request`. `ask` also gets the margins whose zeros the model keeps by itself.
    fn ask<T>(
        &self,
        request: &Request,
        ask: impl FnOnce(&dyn Estimator, &Request, &[Dims]) -> Result<T>,
    ) -> Result<T> {
        match &self.fit.model {
            Model::Nmf(nmf) if self.clusters().is_none() => ask(nmf, request, &[]),
            Model::LogLinear(model) => ask(model, request, &[]),
            Model::Margins | Model::Nmf(_) => {
                let join = self.join(Dims::of(request.dimensions()))?;
                ask(&join.model, &join.translate(request), &join.terms)
            }
        }
    }

    /// Whether each row of an answer has facts in every exact margin that is not among the `kept`.
    fn possible(&self, request: &Request, codes: &[Vec<u32>], kept: &[Dims]) -> Vec<bool> {
        let mut possible = vec![true; codes.first().map_or(0, Vec::len)];
        let wide =
            self.margins.iter().filter(|margin| margin.dimensions.len() > 1).map(Margin::dims).collect_vec();
        if !wide.is_empty() {
            let touched = Dims::of(request.dimensions());
            let parts = wide.into_iter().map(|dims| dims & touched).filter(|part| part.len() > 1);
            for part in maximal(parts).into_iter().filter(|part| !kept.contains(part)) {
                let margin = smallest(&self.margins, &part.iter().collect_vec()).expect("it is part of one");
                margin.rule_out(&request.axes, codes, &mut possible);
            }
        }
        possible
    }
}

impl Estimator for Synopsis {
    fn marginal(&self, request: &Request) -> Result<Cells> {
        if let Some(margin) = smallest(&self.margins, &request.dimensions()) {
            return Ok(margin.marginal(&request.axes, &request.measures));
        }
        self.ask(request, |model, own, kept| {
            let cells = model.marginal(own)?;
            let possible = self.possible(request, &cells.codes, kept);
            if !possible.contains(&false) {
                return Ok(cells);
            }
            Ok(cells.take(&(0..).zip(possible).filter_map(|(row, kept)| kept.then_some(row)).collect_vec()))
        })
    }

    fn rows_at_most(&self, request: &Request) -> f64 {
        let rows = match smallest(&self.margins, &request.dimensions()) {
            Some(margin) => Ok(request.combinations().min(margin.cells.len() as f64)),
            None => self.ask(request, |model, request, _| Ok(model.rows_at_most(request))),
        };
        rows.unwrap_or(request.combinations())
    }

    fn is_exact(&self, request: &Request) -> bool {
        smallest(&self.margins, &request.dimensions()).is_some()
            || self.fit.model.loglinear().is_some_and(|model| model.is_exact(request))
    }

    fn expected(&self, codes: &[Vec<u32>], control: &Control) -> Result<Vec<f64>> {
        let request = Request::margin(&self.shape, &(0..self.shape.len()).collect_vec());
        self.ask(&request, |model, _, kept| {
            let mut columns = Cow::Borrowed(codes);
            if let Some(clusters) =
                self.clusters().filter(|_| Dims::union(kept.iter().copied()).len() > codes.len())
            {
                columns.to_mut().push(take(&clusters.labels(), &codes[clusters.axis.dimension]));
            }
            let cells =
                model.expected(&columns, control)?.into_iter().zip(self.possible(&request, codes, kept));
            Ok(cells.map(|(facts, possible)| if possible { facts } else { 0.0 }).collect())
        })
    }
}
