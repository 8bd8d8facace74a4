//! What a pass measures in each row: the values of the functions, and from those how unusual the row is.

use faer::Mat;
use faer::linalg::solvers::Llt;
use itertools::Itertools;
use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;
use rand_xoshiro::Xoshiro256PlusPlus;
use serde::{Deserialize, Serialize};

use super::grouping::Grouping;
use super::histograms::Histograms;
use super::margins::Margins;
use crate::squash::chart::{Chart, Space};
use crate::squash::features::{Features, chunks};
use crate::squash::gram::squared_length;
use crate::squash::rows::Batch;
use crate::squash::survey::Key;

/// The random directions that estimate a leverage. With 16, it is seldom off by more than a factor of 2.
const DIRECTIONS: usize = 16;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Design {
    pub(super) keys: Vec<Key>,
    pub(super) width: usize,
    pub(super) space: Space,
    /// The columns' transformed means.
    pub(super) centres: Vec<f64>,
    pub(super) groupings: Vec<Grouping>,
    pub(super) margins: Margins,
    pub(super) histograms: Histograms,
    pub(super) pool_rows: usize,
    pub(super) seed: u64,
    /// Without one, all rows are equally likely to be in the pool.
    pub(super) sketch: Option<Sketch>,
}

impl Design {
    pub(super) fn chart(&self) -> Chart<'_> {
        Chart::of_table(&self.space, &self.centres)
    }

    pub(super) fn features(&self, chart: &Chart, batch: &Batch, strata: &[usize]) -> Features {
        let width = chart.functions.len();
        let mut features = Features::new(width, self.margins.functions);
        for rows in chunks(strata.len()) {
            let (Batch { columns, .. }, strata) = (batch.slice(rows.clone()), &strata[rows]);
            let groups = self.groupings.iter().map(|g| g.groups(&self.space, &columns, strata)).collect_vec();
            let values = chart.values(chart.locate(&columns), strata.len());
            for (row, values) in values.chunks_exact(width).enumerate() {
                features.push(values, self.margins.spans(&groups, row));
            }
        }
        features
    }
}

/// Estimates a row's leverage, xᵀ G⁻¹ x for the Gram matrix G of a sample, by random projections.
///
/// It averages the number of functions. A row with a level or a combination that the sample lacks has an
/// enormous one, so the next sample has that row.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Sketch {
    /// For each function, its part in each direction.
    directions: Vec<f64>,
    /// No leverage counts for more, so that rows which the sample lacked by chance do not fill the next one.
    ceiling: f64,
}

impl Sketch {
    pub fn new(factor: &Llt<f64>, ceiling: f64, seed: u64) -> Self {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let draw = |_, _| rng.sample::<f64, _>(StandardNormal) / (DIRECTIONS as f64).sqrt();
        let mut directions = Mat::from_fn(factor.L().nrows(), DIRECTIONS, draw);
        factor.L().transpose().solve_upper_triangular_in_place(&mut directions);
        Self { directions: directions.row_iter().flat_map(|row| row.iter().copied()).collect(), ceiling }
    }

    pub fn matrix(&self) -> Mat<f64> {
        Mat::from_fn(DIRECTIONS, self.directions.len() / DIRECTIONS, |i, j| {
            self.directions[j * DIRECTIONS + i]
        })
    }

    /// How much more likely than by its weight each row is to be sampled. Half of it is the same for all.
    pub fn importances(&self, matrix: &Mat<f64>, features: &Features) -> Vec<f64> {
        let projections = features.products(matrix, 0..features.len());
        let leverage = |row| squared_length(projections.col_as_slice(row)).min(self.ceiling);
        (0..features.len()).map(|row| 1.0 + leverage(row) / features.functions as f64).collect()
    }
}
