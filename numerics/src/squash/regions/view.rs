//! The coordinates in which each scheme of regions sees the rows.

use std::borrow::Cow;

use itertools::{Itertools, izip};
use serde::{Deserialize, Serialize};

use super::pilot::{Pilot, PilotModel};
use crate::glm::Family;
use crate::squash::options::{Method, Options, Regions};
use crate::squash::rows::{Rows, Standard, standard};
use crate::squash::transform::Map;
use crate::{Control, Result};

/// The most two-valued columns whose boundaries guide the cuts. Each one takes cuts from the columns.
const MAX_BOUNDARIES: usize = 4;
/// With more continuous columns, finding a boundary would cost more than the passes.
const MAX_BOUNDARY_COLUMNS: usize = 64;
/// The standard deviations of a likelihood coordinate that count as one unit of log-odds. With fewer, the
/// few rows that a sharp boundary misclassifies would draw all the cuts.
const LIKELIHOOD_DEVIATIONS: f64 = 10.0;

/// The coordinates that trees cut.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::squash) enum View {
    /// The columns, and the log-odds of some two-valued strata columns. Any model that relates such a
    /// column to the others bends at its boundary, however sharp and oblique that is.
    Columns(Vec<Pilot>),
    /// Distance from the centre, and direction. Holds each stratum's standard for each column.
    Spheres(Vec<Vec<Standard>>),
    Likelihood(Pilot),
}

impl View {
    /// `samples` are those of the strata. The likelihood method has one of `models`.
    pub fn new(
        options: &Options,
        maps: &[Map],
        models: &[PilotModel],
        samples: &[Rows],
        control: &Control,
    ) -> Result<Self> {
        let standards = |rows: &Rows| {
            let mapped = |(c, map): (usize, &Map)| standard(rows.weighted(c).map(|(v, w)| (map.apply(v), w)));
            maps.iter().enumerate().map(mapped).collect()
        };
        Ok(match (options.method, options.regions) {
            (Method::Likelihood(family), _) => {
                Self::Likelihood(Pilot::fit(family, &models[0], samples, control)?)
            }
            (_, Regions::Spheres) => Self::Spheres(samples.iter().map(standards).collect()),
            (_, Regions::Adaptive) if maps.len() <= MAX_BOUNDARY_COLUMNS => {
                let fit = |model| Pilot::fit(Family::Binomial, model, samples, control);
                let mut pilots: Vec<_> = models.iter().map(fit).try_collect()?;
                pilots.sort_by(|a, b| b.steepness().total_cmp(&a.steepness()));
                pilots.truncate(MAX_BOUNDARIES);
                Self::Columns(pilots)
            }
            _ => Self::Columns(Vec::new()),
        })
    }

    /// The coordinates of the sample of the stratum with this number.
    pub fn of_sample(&self, maps: &[Map], stratum: usize, sample: &Rows) -> Rows {
        sample.as_batch(|batch| {
            let coordinates = self.coordinates(maps, &batch.columns, &vec![stratum; sample.len()]);
            let mut rows = Rows::new(coordinates.len());
            for (row, &weight) in sample.weights.iter().enumerate() {
                rows.push(coordinates.iter().map(|values| values[row]), weight);
            }
            rows
        })
    }

    /// The coordinates of rows, whose continuous columns come first in `columns`.
    pub fn coordinates<'a>(
        &self,
        maps: &[Map],
        columns: &[&'a [f64]],
        strata: &[usize],
    ) -> Vec<Cow<'a, [f64]>> {
        let mapped = izip!(maps, columns).map(|(map, &column)| match map {
            Map::Identity => Cow::Borrowed(column),
            _ => column.iter().map(|&value| map.apply(value)).collect(),
        });
        match self {
            Self::Columns(pilots) => {
                mapped.chain(pilots.iter().map(|pilot| pilot.boundary(columns, strata).into())).collect()
            }
            Self::Spheres(standards) => {
                let [mut radii, mut farthest, mut directions] = [(); 3].map(|()| vec![0.0; strata.len()]);
                for (column, values) in mapped.enumerate() {
                    for (row, &value) in values.iter().enumerate() {
                        let z = standards[strata[row]][column].score(value);
                        radii[row] += z * z;
                        if z.abs() > farthest[row] {
                            (farthest[row], directions[row]) = (z.abs(), ((column + 1) as f64).copysign(z));
                        }
                    }
                }
                vec![radii.into(), directions.into()]
            }
            Self::Likelihood(pilot) => {
                pilot.likelihood(columns, strata).into_iter().map(Cow::Owned).collect()
            }
        }
    }

    /// The length that counts as 1 along each coordinate of `samples`.
    pub fn units(&self, samples: &[Rows]) -> Vec<f64> {
        let width = samples[0].width();
        // Log-odds stay as they are: a weak boundary deserves few cuts.
        let (log_odds, deviations) = match self {
            Self::Columns(pilots) => (pilots.len(), 1.0),
            Self::Spheres(_) => (0, 1.0),
            Self::Likelihood(pilot) => (usize::from(pilot.has_boundary()), LIKELIHOOD_DEVIATIONS),
        };
        let pooled = |c| standard(samples.iter().flat_map(|rows| rows.weighted(c))).deviation;
        (0..width - log_odds).map(|c| deviations * pooled(c)).pad_using(width, |_| 1.0).collect()
    }
}
