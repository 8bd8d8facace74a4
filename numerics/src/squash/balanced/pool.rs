//! The second pass: the table's sums and histograms, and a priority sample of rows to pick from.

use itertools::{Itertools, izip};
use rand::Rng;
use serde::{Deserialize, Serialize};

use super::design::{Design, Sketch};
use crate::base::simd::add_all;
use crate::squash::features::chunks;
use crate::squash::rows::{Batch, Rows};
use crate::squash::survey::{Key, Survey, next_generator, nth_lowest};
use crate::{Control, Result};

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Draw {
    stratum: usize,
    /// The row's weight times its importance. Its priority is uniform below the inverse.
    size: f64,
    priority: f64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Pool {
    /// The weighted sum of each function. The first is the total weight.
    pub(super) sums: Vec<f64>,
    pub(super) cells: Vec<f64>,
    rows: Rows,
    draws: Vec<Draw>,
    /// The pool has the rows whose priority is below this.
    threshold: f64,
    seed: u64,
    /// The design's number for each of the caller's strata.
    #[serde(skip)]
    strata: Vec<usize>,
}

/// A pool's rows, weighted to stand for the table.
pub(super) struct Candidates {
    pub rows: Rows,
    pub strata: Vec<usize>,
    /// Whether each row was sure to be sampled.
    pub certain: Vec<bool>,
}

impl Pool {
    pub fn new(design: &Design) -> Self {
        Self {
            sums: vec![0.0; design.margins.functions],
            cells: vec![0.0; design.histograms.cells],
            rows: Rows::new(design.width),
            draws: Vec::new(),
            threshold: f64::INFINITY,
            seed: design.seed,
            strata: Vec::new(),
        }
    }

    /// Adds rows, each in the stratum `keys[strata[row]]`. Between calls, `keys` may only grow.
    pub fn add(
        &mut self,
        design: &Design,
        batch: &Batch,
        strata: &[usize],
        keys: &[Key],
        control: &Control,
    ) -> Result<()> {
        Survey::number_keys(&design.keys, keys, &mut self.strata)?;
        let strata = strata.iter().map(|&stratum| self.strata[stratum]).collect_vec();
        let mut rng = next_generator(&mut self.seed, batch, &strata);
        let (chart, directions) = (design.chart(), design.sketch.as_ref().map(Sketch::matrix));
        // Summing each batch apart keeps the rounding of billions of rows small.
        let mut sums = vec![0.0; self.sums.len()];
        for rows in chunks(strata.len()) {
            control.check()?;
            let (batch, strata) = (batch.slice(rows.clone()), &strata[rows]);
            let features = design.features(&chart, &batch, strata);
            let binned = design.histograms.bin(&design.space, &batch.columns, strata);
            design.histograms.add(&binned, batch.weights, &mut self.cells);
            let importances = match design.sketch.as_ref().zip(directions.as_ref()) {
                Some((sketch, directions)) => sketch.importances(directions, &features),
                None => vec![1.0; strata.len()],
            };
            for (row, (&stratum, &weight, importance)) in
                izip!(strata, batch.weights, importances).enumerate()
            {
                features.add_row(row, weight, &mut sums);
                let size = weight * importance;
                let priority = (1.0 - rng.random::<f64>()) / size;
                if priority < self.threshold {
                    self.rows.push_from(&batch, row);
                    self.draws.push(Draw { stratum, size, priority });
                }
            }
        }
        add_all(&mut self.sums, &sums);
        if self.draws.len() > 2 * design.pool_rows {
            self.thin(design);
        }
        Ok(())
    }

    /// Keeps only as many rows as the design wants.
    fn thin(&mut self, design: &Design) {
        let priorities = self.draws.iter().map(|draw| draw.priority).collect();
        let threshold = self.threshold.min(nth_lowest(priorities, design.pool_rows));
        self.rows.keep(self.draws.iter().positions(|draw| draw.priority < threshold).map(|row| (row, 1.0)));
        self.draws.retain(|draw| draw.priority < threshold);
        self.threshold = threshold;
    }

    pub fn merge(&mut self, design: &Design, other: Self) {
        add_all(&mut self.sums, &other.sums);
        add_all(&mut self.cells, &other.cells);
        self.rows.append(&other.rows);
        self.draws.extend(other.draws);
        self.threshold = self.threshold.min(other.threshold);
        self.thin(design);
    }

    /// The bytes held, roughly.
    pub fn bytes(&self) -> usize {
        (self.sums.len() + self.cells.len() + 2 * self.rows.len() * (self.rows.width() + 4))
            * size_of::<f64>()
    }

    pub(super) fn candidates(&self) -> Candidates {
        let chances = self.draws.iter().map(|draw| (draw.size * self.threshold).min(1.0)).collect_vec();
        let mut rows = self.rows.clone();
        izip!(&mut rows.weights, &chances).for_each(|(weight, chance)| *weight /= chance);
        let strata = self.draws.iter().map(|draw| draw.stratum).collect();
        Candidates { rows, strata, certain: chances.iter().map(|&chance| chance == 1.0).collect() }
    }
}
