//! The second pass: each row goes to its region, which recombines as it fills.

use itertools::{Itertools, izip};
use serde::{Deserialize, Serialize};

use super::chart::Space;
use super::recombine::Region;
use super::regions::{Forest, View};
use super::rows::Batch;
use super::survey::Key;
use crate::{Control, Error, Result};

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
    pub(super) view: View,
    pub(super) forest: Forest,
}

impl Layout {
    /// The leaf of each row, given its stratum.
    pub(super) fn leaves(&self, columns: &[&[f64]], mut strata: Vec<usize>) -> Vec<usize> {
        if !self.forest.cuts.is_empty() {
            let coordinates = self.view.coordinates(&self.space.maps, columns, &strata);
            self.forest.descend(&coordinates.iter().map(AsRef::as_ref).collect_vec(), &mut strata);
        }
        strata
    }

    /// The most basis functions of a region.
    pub fn functions(&self) -> usize {
        self.space.size(self.space.columns())
    }

    /// The rows that a region gathers before it halves them.
    fn capacity(&self) -> usize {
        let blocks = 2 * self.functions().max(8);
        let regions = self.forest.len() - self.forest.cuts.len();
        (BUFFERED_VALUES / (self.width + 1) / regions).clamp(blocks, BLOCK_ROWS * blocks)
    }
}

/// The recombined rows of each region.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Reduction {
    /// By node; only leaves have rows.
    pub(super) regions: Vec<Region>,
    /// The layout's number for each of the caller's strata.
    #[serde(skip)]
    strata: Vec<usize>,
}

impl Reduction {
    pub fn new(layout: &Layout) -> Self {
        let regions = vec![Region::new(&layout.space, layout.width); layout.forest.len()];
        Self { regions, strata: Vec::new() }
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
        for key in &keys[self.strata.len()..] {
            self.strata.push(layout.keys.binary_search(key).map_err(|_| Error::changed_rows())?);
        }
        let leaves = layout.leaves(&batch.columns, strata.iter().map(|&s| self.strata[s]).collect());
        let capacity = layout.capacity();
        for (row, leaf) in leaves.into_iter().enumerate() {
            let region = &mut self.regions[leaf];
            region.rows.push_from(batch, row);
            if region.rows.len() >= capacity {
                region.halve(&layout.space, control)?;
            }
        }
        Ok(())
    }

    /// Leaves each region at most one row for each function.
    pub fn compact(&mut self, layout: &Layout, control: &Control) -> Result<()> {
        self.regions.iter_mut().try_for_each(|region| region.finish(&layout.space, control))
    }

    pub fn merge(&mut self, layout: &Layout, other: &Self, control: &Control) -> Result<()> {
        let capacity = layout.capacity();
        for (region, other) in izip!(&mut self.regions, &other.regions) {
            region.merge(other);
            if region.rows.len() >= capacity {
                region.halve(&layout.space, control)?;
            }
        }
        Ok(())
    }

    /// The bytes held, roughly.
    pub fn bytes(&self) -> usize {
        let values =
            self.regions.iter().map(|region| (2 * region.rows.len() + 4) * (region.rows.width() + 1));
        values.sum::<usize>() * size_of::<f64>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::squash::{Next, Options, Survey, plan};

    #[test]
    fn a_cancelled_pass_stops_within_its_batch() {
        let (values, control) = ((0..5000).map(f64::from).collect_vec(), Control::default());
        let (batch, strata) = (Batch { columns: vec![&values], weights: &[1.0; 5000] }, [0; 5000]);
        let options = Options { points: Some(2), ..Options::new(3) };
        let mut survey = Survey::new(&options, 1, 0);
        survey.add(&batch, &strata, &[Key::new()]);
        let Ok(Next::Reduce(plan)) = plan(&survey, &options, vec![], &control) else { panic!("no plan") };

        control.cancel();
        let added = Reduction::new(&plan.layout).add(&plan.layout, &batch, &strata, &[Key::new()], &control);
        assert_eq!(added, Err(Error::Cancelled));
    }
}
