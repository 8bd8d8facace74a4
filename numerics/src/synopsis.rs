//! What a cube stores: exact margins, and a model for the requests that none of them covers.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::calibration::{Calibration, Intervals};
use crate::nmf::Nmf;
use crate::{Axis, Cells, Control, Criterion, Error, Estimator, Fitted, Request, Result, Score};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Model {
    Nmf(Nmf),
}

impl Model {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Nmf(_) => "nmf",
        }
    }

    pub fn nmf(&self) -> Option<&Nmf> {
        match self {
            Self::Nmf(nmf) => Some(nmf),
        }
    }

    fn estimator(&self) -> &dyn Estimator {
        match self {
            Self::Nmf(nmf) => nmf,
        }
    }
}

/// The observed cells over some of the cube's dimensions.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Margin {
    dimensions: Vec<usize>,
    cells: Cells,
}

impl Margin {
    fn covers(&self, dimensions: &[usize]) -> bool {
        dimensions.iter().all(|dimension| self.dimensions.contains(dimension))
    }

    fn marginal(&self, request: &Request) -> Cells {
        let own = |axis: &Axis| {
            let dimension = self.dimensions.iter().position(|&d| d == axis.dimension)?;
            Some(Axis { dimension, ..axis.clone() })
        };
        let axes = request.axes.iter().filter_map(own).collect();
        self.cells.marginal(&Request { axes, measures: request.measures.clone(), floor: request.floor })
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Synopsis {
    shape: Vec<usize>,
    facts: f64,
    /// For each measure, the total size of the cells' sums.
    magnitudes: Vec<f64>,
    /// Every one-way margin is among them.
    margins: Vec<Margin>,
    fit: Fitted<Model>,
    calibration: Calibration,
}

impl Synopsis {
    /// Completes a model of `cells`.
    pub fn new(cells: &Cells, fit: Fitted<Model>, control: &Control) -> Result<Self> {
        let one_way = |dimension| {
            control.check()?;
            Ok(Margin { dimensions: vec![dimension], cells: cells.one_way(dimension) })
        };
        let mut synopsis = Self {
            shape: cells.shape.clone(),
            facts: cells.total(),
            magnitudes: cells.measures.iter().map(|measure| measure.magnitude()).collect(),
            margins: (0..cells.shape.len()).into_par_iter().map(one_way).collect::<Result<_>>()?,
            fit,
            calibration: Calibration::default(),
        };
        synopsis.calibration = Calibration::new(cells, &synopsis, control)?;
        Ok(synopsis)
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

    /// The smallest stored margin that has all of `dimensions`.
    fn margin(&self, dimensions: &[usize]) -> Option<&Margin> {
        self.margins.iter().filter(|margin| margin.covers(dimensions)).min_by_key(|margin| margin.cells.len())
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let plain = postcard::to_stdvec(self).expect("a model has nothing that cannot be serialized");
        zstd::bulk::compress(&plain, 3).expect("compressing in memory cannot fail")
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let plain = zstd::decode_all(bytes).map_err(|error| Error::Invalid(error.to_string()))?;
        postcard::from_bytes(&plain).map_err(|error| Error::Invalid(error.to_string()))
    }
}

impl Estimator for Synopsis {
    fn marginal(&self, request: &Request) -> Result<Cells> {
        match self.margin(&request.dimensions()) {
            Some(margin) => Ok(margin.marginal(request)),
            None => self.fit.model.estimator().marginal(request),
        }
    }

    fn rows_at_most(&self, request: &Request) -> f64 {
        match self.margin(&request.dimensions()) {
            Some(margin) => request.combinations().min(margin.cells.len() as f64),
            None => self.fit.model.estimator().rows_at_most(request),
        }
    }

    fn is_exact(&self, request: &Request) -> bool {
        self.margin(&request.dimensions()).is_some() || self.fit.model.estimator().is_exact(request)
    }

    fn expected(&self, codes: &[Vec<u32>], control: &Control) -> Result<Vec<f64>> {
        self.fit.model.estimator().expected(codes, control)
    }
}
