//! A later pass: the information matrix and the score at some coefficients.

use itertools::{Itertools, izip};
use pulp::{Arch, Simd, WithSimd};
use serde::{Deserialize, Serialize};

use super::design::Observations;
use super::link::Mean;
use super::specification::{ResponseModel, Specification};
use crate::base::simd::{add_all, add_scaled, dot};

/// Rows taken at a time, so that their columns stay in the cache.
const CHUNK: usize = 512;

/// The point at which a pass takes its sums.
///
/// Its columns are the whitened numeric ones. Then each term with indicators has a spare column, which
/// collects the rows at a reference level, and its own columns.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Trial {
    pub(super) model: Specification,
    /// Each factor's number of levels.
    pub(super) levels: Vec<usize>,
    pub(super) whitening: Vec<Vec<f64>>,
    /// The spare column of each term with indicators.
    pub(super) spares: Vec<usize>,
    pub(super) coefficients: Vec<f64>,
    pub(super) stage: Stage,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Stage {
    /// There are no coefficients yet, so each row starts from its own response. The deviance is that of
    /// the response's overall `mean`.
    Start {
        mean: f64,
    },
    Scoring,
    /// The cross-products of the observations' scores take the place of the information.
    Sandwich {
        grouped: bool,
    },
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Sums {
    pub(super) rows: u64,
    pub(super) response_total: f64,
    /// NaN if a mean is outside the family's range.
    pub(super) deviance: f64,
    /// Pearson's X².
    pub(super) pearson: f64,
    pub(super) score: Vec<f64>,
    /// The lower triangle, row by row, in a square.
    information: Vec<f64>,
}

impl Sums {
    pub fn new(trial: &Trial) -> Self {
        let size = trial.coefficients.len();
        Self { score: vec![0.0; size], information: vec![0.0; size * size], ..Self::default() }
    }

    pub fn add(&mut self, trial: &Trial, observations: &Observations) {
        self.rows += observations.weights.len() as u64;
        self.response_total += observations.response_total();
        Arch::new().dispatch(Add { sums: self, trial, observations });
    }

    pub fn merge(&mut self, other: &Self) {
        self.rows += other.rows;
        self.response_total += other.response_total;
        self.deviance += other.deviance;
        self.pearson += other.pearson;
        add_all(&mut self.score, &other.score);
        add_all(&mut self.information, &other.information);
    }

    pub fn bytes(&self) -> usize {
        size_of_val(self.information.as_slice())
    }

    pub(super) fn information(&self, i: usize, j: usize) -> f64 {
        self.information[i.max(j) * self.score.len() + i.min(j)]
    }

    /// Adds the rows' deviance, and returns what each gives to the score and to the information.
    #[inline(always)]
    fn evaluate(
        &mut self,
        trial: &Trial,
        response: &[f64],
        weights: &[f64],
        linear: &[f64],
    ) -> [Vec<f64>; 2] {
        let ResponseModel { family, link, .. } = trial.model.response;
        let (mut slopes, mut curvatures) = (vec![0.0; linear.len()], vec![0.0; linear.len()]);
        let (mut deviance, mut pearson) = (0.0, 0.0);
        for (&y, weight, &linear, slope, curvature) in
            izip!(response, weights, linear, &mut slopes, &mut curvatures)
        {
            let at = match trial.stage {
                Stage::Start { mean } => Some(link.linear(family.start(y)))
                    .filter(|own| own.is_finite())
                    .unwrap_or_else(|| link.linear(mean)),
                _ => linear,
            };
            let mean = link.mean(at);
            let (residual, precision) = (y - mean.value, family.variance(mean).recip());
            let (score, information) =
                (residual * mean.slope * precision, mean.slope * precision * mean.slope);
            *slope = weight * (score + information * (at - linear));
            *curvature = match trial.stage {
                Stage::Sandwich { grouped: true } => (weight * score).powi(2),
                Stage::Sandwich { grouped: false } => weight * score * score,
                _ => weight * information,
            };
            pearson += weight * residual * residual * precision;
            deviance += match trial.stage {
                Stage::Start { mean } => weight * family.deviance(y, Mean::new(mean, 0.0)),
                _ if family.allows(mean) => weight * family.deviance(y, mean),
                _ => f64::NAN,
            };
        }
        self.deviance += deviance;
        self.pearson += pearson;
        [slopes, curvatures]
    }
}

struct Add<'a> {
    sums: &'a mut Sums,
    trial: &'a Trial,
    observations: &'a Observations<'a>,
}

impl WithSimd for Add<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { sums, trial, observations } = self;
        let size = trial.coefficients.len();
        let (numeric, sparse): (Vec<_>, Vec<_>) = trial.model.products.iter().partition(|p| p.is_dense());
        let numbers = numeric.iter().map(|product| product.values(observations)).collect_vec();
        // For each term with indicators: each row's one column that is not zero, and its value there.
        let sparse = izip!(sparse, &trial.spares)
            .map(|(product, spare)| {
                let columns = product.slots(observations, &trial.levels).into_iter().map(|slot| spare + slot);
                (columns.collect_vec(), product.values(observations))
            })
            .collect_vec();

        let mut dense = vec![Vec::new(); trial.whitening.len()];
        for (chunk, weights) in observations.weights.chunks(CHUNK).enumerate() {
            let rows = chunk * CHUNK..chunk * CHUNK + weights.len();
            let sparse =
                sparse.iter().map(|(at, values)| (&at[rows.clone()], &values[rows.clone()])).collect_vec();
            let mut linear = match trial.model.offset {
                Some(offset) => observations.numbers[offset][rows.clone()].to_vec(),
                None => vec![0.0; rows.len()],
            };
            for (column, combination, &coefficient) in
                izip!(&mut dense, &trial.whitening, &trial.coefficients)
            {
                column.clear();
                column.resize(rows.len(), combination[0]);
                for (values, &factor) in izip!(&numbers, &combination[1..]) {
                    add_scaled(simd, column, factor, &values[rows.start..]);
                }
                add_scaled(simd, &mut linear, coefficient, column);
            }
            for &(columns, values) in &sparse {
                izip!(&mut linear, columns, values)
                    .for_each(|(sum, &j, x)| *sum += trial.coefficients[j] * x);
            }

            let [slopes, curvatures] = sums.evaluate(trial, &observations.response[rows], weights, &linear);
            let weigh = |values: &[f64]| izip!(values, &curvatures).map(|(x, c)| x * c).collect_vec();
            for (i, column) in dense.iter().enumerate() {
                sums.score[i] += dot(simd, column, &slopes);
                let weighted = weigh(column);
                for (entry, earlier) in izip!(&mut sums.information[i * size..], &dense[..=i]) {
                    *entry += dot(simd, &weighted, earlier);
                }
                for &(columns, values) in &sparse {
                    izip!(columns, values, &weighted)
                        .for_each(|(j, x, w)| sums.information[j * size + i] += x * w);
                }
            }
            for (term, &(columns, values)) in sparse.iter().enumerate() {
                izip!(columns, values, &slopes).for_each(|(&i, x, slope)| sums.score[i] += x * slope);
                let weighted = weigh(values);
                for &(earlier, values) in &sparse[..=term] {
                    izip!(columns, earlier, values, &weighted)
                        .for_each(|(i, j, x, w)| sums.information[i * size + j] += x * w);
                }
            }
        }
    }
}
