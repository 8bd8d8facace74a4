//! Picks one row from each slot, by local search, so that the picks are close to the table.
//!
//! The distance has two parts. One is the Mahalanobis distance of the functions' sums, under their variance
//! in a random pick; it is what calibration must make up for by uneven weights. The other is χ² over the
//! histograms. Each slot in turn takes the row that makes their sum least.

use faer::Mat;
use itertools::{Itertools, izip};
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use super::histograms::{Binned, Histograms};
use crate::squash::features::{Features, chunks};
use crate::{Control, Result};

/// The search ends after this many sweeps, or once one changes only this share of the picks. Each sweep
/// gains much less than the one before.
const MOST_SWEEPS: usize = 4;
const SETTLED_SHARE: f64 = 0.02;
/// In a random pick, the histograms' part of the distance is this much for each point. The sums' part is one
/// for each function, so the two are of a size when the functions are as many as they usually get.
const HISTOGRAM_WEIGHT: f64 = 1.0;

/// The rows to pick from, and what the picks should add up to. Weights are shares of the table.
pub(super) struct Search<'a> {
    pub features: &'a Features,
    pub means: &'a [f64],
    /// The inverse of the sums' variance in a random pick.
    pub precision: &'a Mat<f64>,
    pub histograms: &'a Histograms,
    pub binned: &'a Binned,
    pub cells: &'a [f64],
    /// For each row, its chance in a random pick, and its weight if it is picked.
    pub chances: &'a [f64],
    pub weights: &'a [f64],
}

/// How far the picks are from the table, in a form that makes the cost of one more row quick to find.
struct Gap<'a> {
    search: &'a Search<'a>,
    /// The precision times the error of the sums.
    pull: Vec<f64>,
    /// For each cell, the weight of its squared error, and that weight times its error.
    cell_weights: Vec<f64>,
    cell_pull: Vec<f64>,
}

impl Search<'_> {
    pub fn pick(&self, slots: &[Vec<usize>], seed: u64, control: &Control) -> Result<Vec<usize>> {
        let (features, mut rng) = (self.features, Xoshiro256PlusPlus::seed_from_u64(seed));
        let mut picks = slots.iter().map(|slot| self.draw(slot, &mut rng)).collect_vec();
        let _memory = control.hold(picks.len() * features.functions * size_of::<f32>())?;
        let mut gap = Gap::new(self, &picks);
        let lengths = gap.squared_lengths();
        // What each pick adds to the pull. Single precision halves the memory, and is ample for a search.
        let picked = features.select(&picks, features.functions);
        let mut pulls: Vec<Vec<f32>> = Vec::with_capacity(picks.len());
        for rows in chunks(picks.len()) {
            control.check()?;
            let products = picked.products(self.precision, rows.clone());
            pulls.extend(
                rows.enumerate().map(|(c, slot)| self.weighted(picks[slot], products.col_as_slice(c))),
            );
        }

        let mut order = (0..slots.len()).filter(|&slot| slots[slot].len() > 1).collect_vec();
        for _ in 0..MOST_SWEEPS {
            order.shuffle(&mut rng);
            let mut changes = 0;
            for &slot in &order {
                control.check()?;
                gap.add(picks[slot], &pulls[slot], -1.0);
                let costs = slots[slot].iter().map(|&row| (gap.cost(row, lengths[row]), row));
                let best = costs.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(picks[slot], |(_, row)| row);
                if best != picks[slot] {
                    (picks[slot], pulls[slot]) =
                        (best, self.weighted(best, &features.product(self.precision, best)));
                    changes += 1;
                }
                gap.add(picks[slot], &pulls[slot], 1.0);
            }
            control.advance(1.0 / MOST_SWEEPS as f64);
            if f64::from(changes) <= SETTLED_SHARE * order.len() as f64 {
                break;
            }
        }
        Ok(picks)
    }

    fn draw(&self, slot: &[usize], rng: &mut impl Rng) -> usize {
        *slot.choose_weighted(rng, |&row| self.chances[row]).unwrap_or(&slot[0])
    }

    fn weighted(&self, row: usize, product: &[f64]) -> Vec<f32> {
        product.iter().map(|value| (value * self.weights[row]) as f32).collect()
    }

    fn cells_of(&self, row: usize) -> impl Iterator<Item = usize> {
        self.histograms.cells_of(self.binned.row(row))
    }

    /// The inverse of each cell's variance in a random pick, scaled so that a table of many cells counts for
    /// more than one of few, but not in proportion.
    fn cell_weights(&self, points: usize) -> Vec<f64> {
        let mut variances = vec![0.0; self.cells.len()];
        let squares = izip!(self.chances, self.weights).map(|(chance, w)| chance * w * w).collect_vec();
        self.histograms.add(self.binned, &squares, &mut variances);
        // A cell that expects less than a point cannot be balanced, and must not be chased.
        let one_point = (points as f64).powi(-2);
        let mut weights = variances.iter().map(|variance| (variance + one_point).recip()).collect_vec();
        let mut total = 0.0;
        for cells in self.histograms.tables() {
            let expected: f64 = cells.clone().map(|cell| variances[cell] * weights[cell]).sum();
            weights[cells].iter_mut().for_each(|weight| *weight /= expected.sqrt());
            total += expected.sqrt();
        }
        let factor = HISTOGRAM_WEIGHT * points as f64 / total;
        weights.into_iter().map(|weight| weight * factor).collect()
    }
}

impl<'a> Gap<'a> {
    fn new(search: &'a Search<'a>, picks: &[usize]) -> Self {
        let mut errors = search.means.iter().map(|mean| -mean).collect_vec();
        let mut cell_pull = search.cells.iter().map(|share| -share).collect_vec();
        for &row in picks {
            search.features.add_row(row, search.weights[row], &mut errors);
            search.cells_of(row).for_each(|cell| cell_pull[cell] += search.weights[row]);
        }
        let cell_weights = search.cell_weights(picks.len());
        izip!(&mut cell_pull, &cell_weights).for_each(|(error, weight)| *error *= weight);
        let pull = (search.precision * faer::ColRef::from_slice(&errors)).iter().copied().collect();
        Self { search, pull, cell_weights, cell_pull }
    }

    /// The distance that each row spans by itself at weight 1.
    fn squared_lengths(&self) -> Vec<f64> {
        let in_cells = |row| self.search.cells_of(row).map(|cell| self.cell_weights[cell]).sum::<f64>();
        let in_sums = self.search.features.quadratic_forms(self.search.precision);
        in_sums.into_iter().enumerate().map(|(row, length)| length + in_cells(row)).collect()
    }

    /// Adds a row to the picks, or for a `sign` of −1 takes it out.
    fn add(&mut self, row: usize, pull: &[f32], sign: f64) {
        izip!(&mut self.pull, pull).for_each(|(sum, &pull)| *sum += sign * f64::from(pull));
        let weight = sign * self.search.weights[row];
        self.search.cells_of(row).for_each(|cell| self.cell_pull[cell] += weight * self.cell_weights[cell]);
    }

    /// By how much the distance grows if a row of this squared length is added.
    fn cost(&self, row: usize, length: f64) -> f64 {
        let (search, weight) = (self.search, self.search.weights[row]);
        let in_cells: f64 = search.cells_of(row).map(|cell| self.cell_pull[cell]).sum();
        weight * (2.0 * (search.features.dot(row, &self.pull) + in_cells) + weight * length)
    }
}
