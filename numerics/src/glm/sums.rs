//! A later pass: the information matrix and the score at some coefficients.

use itertools::{Itertools, izip};
use pulp::{Arch, Simd, WithSimd};
use serde::{Deserialize, Serialize};

use super::{Family, Observations};
use crate::base::simd::{add_all, add_scaled, dot};

/// Rows taken at a time, so that their columns stay in the cache.
const CHUNK: usize = 512;

/// The point at which a pass takes its sums.
///
/// Its columns are the whitened numeric ones, then an indicator for every level of every factor.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Trial {
    pub(super) family: Family,
    pub(super) whitening: Vec<Vec<f64>>,
    /// The column of each factor's first level.
    pub(super) first_levels: Vec<usize>,
    pub(super) coefficients: Vec<f64>,
    /// Whether each row starts from its own response, there being no coefficients yet.
    pub(super) starting: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sums {
    pub(super) rows: u64,
    pub(super) response_total: f64,
    pub(super) loss: f64,
    pub(super) score: Vec<f64>,
    /// The lower triangle, row by row, in a square.
    pub(super) information: Vec<f64>,
}

impl Sums {
    pub fn new(trial: &Trial) -> Self {
        let size = trial.coefficients.len();
        Self {
            rows: 0,
            response_total: 0.0,
            loss: 0.0,
            score: vec![0.0; size],
            information: vec![0.0; size * size],
        }
    }

    pub fn add(&mut self, trial: &Trial, observations: &Observations) {
        self.rows += observations.weights.len() as u64;
        self.response_total += observations.response_total();
        Arch::new().dispatch(Add { sums: self, trial, observations });
    }

    pub fn merge(&mut self, other: &Self) {
        self.rows += other.rows;
        self.response_total += other.response_total;
        self.loss += other.loss;
        add_all(&mut self.score, &other.score);
        add_all(&mut self.information, &other.information);
    }

    pub fn bytes(&self) -> usize {
        size_of_val(self.information.as_slice())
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
        let mut dense = vec![Vec::new(); trial.whitening.len()];
        for (chunk, weights) in observations.weights.chunks(CHUNK).enumerate() {
            let (start, rows) = (chunk * CHUNK, weights.len());
            let mut linear = vec![0.0; rows];
            for (column, combination, &coefficient) in
                izip!(&mut dense, &trial.whitening, &trial.coefficients)
            {
                column.clear();
                column.resize(rows, combination[0]);
                for (values, &factor) in izip!(&observations.numbers, &combination[1..]) {
                    add_scaled(simd, column, factor, &values[start..]);
                }
                add_scaled(simd, &mut linear, coefficient, column);
            }
            let indicated = izip!(&observations.levels, &trial.first_levels)
                .map(|(levels, first)| {
                    levels[start..][..rows].iter().map(|level| first + level).collect_vec()
                })
                .collect_vec();
            for columns in &indicated {
                izip!(&mut linear, columns).for_each(|(sum, &column)| *sum += trial.coefficients[column]);
            }

            let (mut slopes, mut curvatures) = (vec![0.0; rows], vec![0.0; rows]);
            let mut loss = 0.0;
            for (row, (&y, weight)) in izip!(&observations.response[start..], weights).enumerate() {
                let at = if trial.starting { trial.family.start(y) } else { linear[row] };
                let (mean, variance) = trial.family.mean_and_variance(at);
                slopes[row] = weight * (y - mean + variance * (at - linear[row]));
                curvatures[row] = weight * variance;
                loss += weight * trial.family.loss(y, at, mean);
            }
            sums.loss += loss;

            for (i, column) in dense.iter().enumerate() {
                sums.score[i] += dot(simd, column, &slopes);
                let weighted = izip!(column, &curvatures).map(|(x, curvature)| x * curvature).collect_vec();
                for (entry, earlier) in izip!(&mut sums.information[i * size..], &dense[..=i]) {
                    *entry += dot(simd, &weighted, earlier);
                }
                for columns in &indicated {
                    izip!(columns, &weighted)
                        .for_each(|(j, product)| sums.information[j * size + i] += product);
                }
            }
            for (factor, columns) in indicated.iter().enumerate() {
                izip!(columns, &slopes).for_each(|(&i, slope)| sums.score[i] += slope);
                for earlier in &indicated[..=factor] {
                    izip!(columns, earlier, &curvatures)
                        .for_each(|(i, j, c)| sums.information[i * size + j] += c);
                }
            }
        }
    }
}
