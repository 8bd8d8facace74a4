//! The second pass: each row goes to its region, which recombines as it fills.

use std::collections::BTreeMap;

use itertools::izip;
use serde::{Deserialize, Serialize};

use super::recombine::Region;
use super::roots::Roots;
use crate::squash::chart::Space;
use crate::squash::regions::Partition;
use crate::squash::rows::Batch;
use crate::squash::survey::{Key, Survey};
use crate::{Control, Result};

/// All buffers together hold about this many values, unless the regions' functions need more.
const BUFFERED_VALUES: usize = 1 << 22;
/// Rows in a block, at most. With more, the eliminations are already a small part of the work.
const BLOCK_ROWS: usize = 128;

/// Where each row belongs, and what to keep of it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Layout {
    pub(super) keys: Vec<Key>,
    pub(super) width: usize,
    pub(super) space: Space,
    pub(super) roots: Roots,
    pub(super) partition: Partition,
}

impl Layout {
    /// The most basis functions of a region.
    pub fn functions(&self) -> usize {
        self.space.size()
    }

    /// The rows that a region gathers before it halves them.
    fn capacity(&self) -> usize {
        let blocks = 2 * self.functions().max(8);
        let regions = self.partition.forest.len() - self.partition.forest.cuts.len();
        (BUFFERED_VALUES / (self.width + 1) / regions).clamp(blocks, BLOCK_ROWS * blocks)
    }
}

/// The recombined rows of each region.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Reduction {
    /// By node; only leaves have rows.
    pub(super) regions: Vec<Region>,
    /// The rows whose stratum and point masses never came together in the sample, by [`Roots::cells`].
    pub(super) unforeseen: BTreeMap<u64, Region>,
    /// The layout's number for each of the caller's strata.
    #[serde(skip)]
    strata: Vec<usize>,
}

impl Reduction {
    pub fn new(layout: &Layout) -> Self {
        let regions = vec![Region::new(&layout.space, layout.width); layout.partition.forest.len()];
        Self { regions, unforeseen: BTreeMap::new(), strata: Vec::new() }
    }

    /// Adds rows, each in the stratum `keys[strata[row]]`. Between calls, `keys` may only grow.
    pub fn add(
        &mut self,
        layout: &Layout,
        batch: &Batch,
        strata: &[usize],
        keys: &[Key],
        control: &Control,
    ) -> Result<()> {
        Survey::number_keys(&layout.keys, keys, &mut self.strata)?;
        let strata: Vec<_> = strata.iter().map(|&stratum| self.strata[stratum]).collect();
        let cells = layout.roots.cells(&batch.columns, &strata);
        let roots: Vec<_> = cells.iter().map(|&cell| layout.roots.find(cell)).collect();
        let mut leaves: Vec<_> = roots.iter().map(|root| root.unwrap_or(0)).collect();
        layout.partition.descend(&layout.space, &batch.columns, &strata, &mut leaves);
        let capacity = layout.capacity();
        for (row, (leaf, root)) in izip!(leaves, roots).enumerate() {
            let region = match root {
                Some(_) => &mut self.regions[leaf],
                None => self
                    .unforeseen
                    .entry(cells[row])
                    .or_insert_with(|| Region::new(&layout.space, layout.width)),
            };
            region.rows.push_from(batch, row);
            if region.rows.len() >= capacity {
                region.halve(&layout.space, control)?;
            }
        }
        Ok(())
    }

    /// Leaves each region at most one row for each function.
    pub fn compact(&mut self, layout: &Layout, control: &Control) -> Result<()> {
        self.regions
            .iter_mut()
            .chain(self.unforeseen.values_mut())
            .try_for_each(|region| region.finish(&layout.space, control))
    }

    pub fn merge(&mut self, layout: &Layout, other: &Self, control: &Control) -> Result<()> {
        let capacity = layout.capacity();
        let merge = |region: &mut Region, other| {
            region.merge(other);
            if region.rows.len() >= capacity {
                region.halve(&layout.space, control)?;
            }
            Ok(())
        };
        izip!(&mut self.regions, &other.regions).try_for_each(|(region, other)| merge(region, other))?;
        for (&cell, other) in &other.unforeseen {
            merge(
                self.unforeseen.entry(cell).or_insert_with(|| Region::new(&layout.space, layout.width)),
                other,
            )?;
        }
        Ok(())
    }

    /// The bytes held, roughly.
    pub fn bytes(&self) -> usize {
        let values = self
            .regions
            .iter()
            .chain(self.unforeseen.values())
            .map(|region| (2 * region.rows.len() + 4) * (region.rows.width() + 1));
        values.sum::<usize>() * size_of::<f64>()
    }
}
