//! Exact margins, and the groups that they rule out.

use std::borrow::Cow;

use itertools::Itertools;

use super::cells::Cells;
use super::dims::Dims;
use super::group_ids::{GroupIds, take};
use super::request::{Axis, Request};

/// A table over some of the cube's dimensions.
#[derive(Debug, Clone, PartialEq)]
pub struct Margin {
    /// In increasing order.
    pub dimensions: Vec<usize>,
    pub cells: Cells,
}

impl Margin {
    pub(crate) fn dims(&self) -> Dims {
        Dims::of(self.dimensions.iter().copied())
    }

    fn column(&self, dimension: usize) -> Option<usize> {
        self.dimensions.binary_search(&dimension).ok()
    }

    /// Its own margin over some of its dimensions, which are in increasing order.
    pub(crate) fn part(&self, dimensions: &[usize]) -> Cow<'_, Self> {
        if dimensions == self.dimensions {
            return Cow::Borrowed(self);
        }
        let columns = dimensions.iter().filter_map(|&d| self.column(d)).collect_vec();
        Cow::Owned(Self { dimensions: dimensions.to_vec(), cells: self.cells.margin(&columns) })
    }

    /// The answer over those of the request's axes that it has.
    pub(crate) fn marginal(&self, axes: &[Axis], measures: &[usize]) -> Cells {
        let own = |axis: &Axis| Some(Axis { dimension: self.column(axis.dimension)?, ..axis.clone() });
        let axes = axes.iter().filter_map(own).collect();
        self.cells.marginal(&Request { axes, measures: measures.to_vec(), extremes: vec![], floor: 0.0 })
    }

    /// Clears the mark of each row whose classes have no facts here. `codes` has a column for each axis.
    pub(crate) fn rule_out(&self, axes: &[Axis], codes: &[Vec<u32>], possible: &mut [bool]) {
        let observed = self.marginal(axes, &[]);
        let shared = axes.iter().zip(codes).filter(|(axis, _)| self.column(axis.dimension).is_some());
        let columns = shared.map(|(axis, codes)| (codes.as_slice(), axis.classes)).collect_vec();
        let [rows, own] = GroupIds::shared(
            (possible.len(), &columns),
            (observed.len(), &observed.columns(0..columns.len())),
        );
        let facts = take(&own.sum(&observed.facts), &rows.of_row);
        possible.iter_mut().zip(facts).for_each(|(possible, facts)| *possible &= facts > 0.0);
    }
}
