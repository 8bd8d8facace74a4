//! A region's rows, reduced as they stream by to a few of them with the same basis sums.
//!
//! 1. Rows gather in a buffer. When it is full they are dealt into 2K blocks, for K functions.
//! 2. Carathéodory's theorem picks K blocks, and factors for their weights, with the same sums.
//! 3. The other blocks are dropped, which frees half of the buffer.
//!
//! The state is nothing but weighted rows, so two states merge by concatenation.

use serde::{Deserialize, Serialize};

use crate::base::simd::LANES;
use crate::squash::caratheodory::sparse_factors;
use crate::squash::chart::{Chart, Space};
use crate::squash::rows::{Range, Rows};
use crate::{Control, Result};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Region {
    pub rows: Rows,
    /// The range of each continuous column, over the rows that have been through [`Region::halve`].
    pub ranges: Vec<Range>,
}

impl Region {
    pub fn new(space: &Space, width: usize) -> Self {
        Self { rows: Rows::new(width), ranges: vec![Range::EMPTY; space.columns()] }
    }

    pub fn merge(&mut self, other: &Self) {
        self.rows.append(&other.rows);
        Range::merge_all(&mut self.ranges, &other.ranges);
    }

    /// Drops about half of the rows. Returns whether those left are linearly independent.
    pub fn halve(&mut self, space: &Space, control: &Control) -> Result<bool> {
        control.check()?;
        let mut chart = Chart::new(space, &self.rows);
        Range::merge_all(&mut self.ranges, &chart.ranges);
        let rows = self.rows.len();
        let blocks = rows.min(2 * chart.functions.len()).next_multiple_of(LANES);
        if rows > 1 {
            let coordinates = std::mem::take(&mut chart.coordinates);
            let sums = chart.functions.block_sums(chart.variables(coordinates), &self.rows.weights, blocks);
            let factors = sparse_factors(sums, blocks, blocks.min(rows));
            let kept: Vec<_> = factors.into_iter().enumerate().filter(|&(_, factor)| factor > 0.0).collect();
            let layer = |start| kept.iter().map(move |&(block, factor)| (start + block, factor));
            self.rows.keep((0..rows).step_by(blocks).flat_map(layer).filter(|&(row, _)| row < rows));
        }
        Ok(rows <= blocks)
    }

    /// Leaves at most one row for each function.
    pub fn finish(&mut self, space: &Space, control: &Control) -> Result<()> {
        // The sums of twice as many blocks as functions, and the products that they are made of.
        let functions = space.size();
        let _memory = control.hold(2 * functions * self.rows.len().min(2 * functions) * size_of::<f64>())?;
        while !self.halve(space, control)? {}
        self.rows.shrink_to_fit();
        Ok(())
    }
}
