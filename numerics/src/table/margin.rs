//! A table that knows which of the cube's attributes it is over.

use std::borrow::Cow;

use itertools::Itertools;

use super::cells::Cells;
use super::dims::Dims;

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
}
