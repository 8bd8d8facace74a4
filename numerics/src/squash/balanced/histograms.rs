//! Histograms of each column, and of each pair of columns, which the picked rows should come close to.
//!
//! They have far more cells than there are points, so they cannot match. Coming close is what serves the
//! statistics that moments say little about: quantiles, thresholds, interactions and trees.

use itertools::{Itertools, izip};
use serde::{Deserialize, Serialize};

use super::grouping::Grouping;
use crate::squash::chart::Space;
use crate::squash::masses::Masses;
use crate::squash::rows::{Rows, quantile_edges, sorted};

/// The bins of a column's ordinary values, alone and in a pair. Either way a cell has tens of points.
const FINE_BINS: usize = 32;
const COARSE_BINS: usize = 6;
/// Groups past this one share a bin. They are the rarest, and have too few points to be divided further.
const LAST_BIN: usize = 63;
/// The work grows with the pairs, so only the first columns are paired, categorical ones first.
const MOST_PAIRED: usize = 48;

/// A row's cell is `offset + stride * (its bin on the first axis) + (its bin on the second)`.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Table {
    axes: [usize; 2],
    stride: usize,
    offset: usize,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Histograms {
    /// The categorical columns, the continuous ones finely, and the same coarsely.
    axes: Vec<Grouping>,
    /// The number of axes before the coarse ones: one for each column.
    pub columns: usize,
    tables: Vec<Table>,
    pub cells: usize,
}

/// The bins of some rows on each axis, row by row.
pub(super) struct Binned {
    axes: usize,
    bins: Vec<u8>,
}

impl Binned {
    pub fn row(&self, row: usize) -> &[u8] {
        &self.bins[row * self.axes..][..self.axes]
    }
}

impl Histograms {
    /// `sample` is a random one of the table, whose first `numbers` columns are binned.
    pub fn new(categorical: Vec<Grouping>, numbers: usize, masses: &Masses, sample: &Rows) -> Self {
        let binned = |column: usize| {
            let masses =
                masses.columns().filter(|&(number, _)| number == column).flat_map(|(_, c)| &c.masses);
            let masses = masses.map(|mass| mass.value).collect_vec();
            let ordinary = sorted(sample.weighted(column).filter(|(value, _)| !masses.contains(value)));
            [FINE_BINS, COARSE_BINS].map(|bins| {
                let around_masses = masses.iter().flat_map(|mass| [mass.next_down(), *mass]);
                let edges = quantile_edges(&ordinary, bins).into_iter().take(bins - 1).chain(around_masses);
                Grouping::Bins { column, edges: edges.sorted_by(f64::total_cmp).dedup().collect() }
            })
        };
        let (fine, coarse): (Vec<_>, Vec<_>) = (0..numbers).map(|column| binned(column).into()).unzip();
        let columns = categorical.len() + numbers;
        let paired = (0..categorical.len()).chain(columns..columns + numbers).take(MOST_PAIRED).collect_vec();
        let axes = [categorical, fine, coarse].concat();

        let bins = |axis: usize| axes[axis].len().min(LAST_BIN + 1);
        let (mut tables, mut cells) = (Vec::new(), 0);
        let pairs = paired.into_iter().array_combinations();
        for [a, b] in (0..columns).map(|axis| [axis; 2]).chain(pairs) {
            let stride = if a == b { 0 } else { bins(b) };
            tables.push(Table { axes: [a, b], stride, offset: cells });
            cells += stride * (bins(a) - 1) + bins(b);
        }
        Self { axes, columns, tables, cells }
    }

    pub fn bin(&self, space: &Space, columns: &[&[f64]], strata: &[usize]) -> Binned {
        let mut bins = vec![0; strata.len() * self.axes.len()];
        for (number, axis) in self.axes.iter().enumerate() {
            let of_axis = bins.iter_mut().skip(number).step_by(self.axes.len());
            izip!(of_axis, axis.groups(space, columns, strata))
                .for_each(|(bin, group)| *bin = group.min(LAST_BIN) as u8);
        }
        Binned { axes: self.axes.len(), bins }
    }

    /// The cell in each table of a row that has these bins.
    #[inline]
    pub fn cells_of(&self, bins: &[u8]) -> impl Iterator<Item = usize> {
        self.tables.iter().map(|&Table { axes: [a, b], stride, offset }| {
            offset + stride * usize::from(bins[a]) + usize::from(bins[b])
        })
    }

    /// The cells of each table.
    pub fn tables(&self) -> impl Iterator<Item = std::ops::Range<usize>> {
        self.tables.iter().map(|table| table.offset).chain([self.cells]).tuple_windows().map(|(a, b)| a..b)
    }

    /// Adds each row's weight to its cells.
    pub fn add(&self, binned: &Binned, weights: &[f64], totals: &mut [f64]) {
        for (row, weight) in weights.iter().enumerate() {
            self.cells_of(binned.row(row)).for_each(|cell| totals[cell] += weight);
        }
    }
}
