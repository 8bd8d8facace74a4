//! Cuts strata into regions. A scheme is a choice of coordinates, the [`View`], and a rule for the next cut.

mod forest;
mod pilot;
mod view;
mod wavelet;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::chart::Space;
use super::options::Options;
use super::rows::Rows;
use crate::{Control, Result};
use forest::Forest;
pub(super) use forest::Limits;
pub use pilot::{PilotModel, Variable};
pub(super) use view::View;

/// Regions: trees of cuts, and the coordinates that they cut.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Partition {
    view: View,
    pub forest: Forest,
}

impl Partition {
    /// Each root is one region.
    pub fn uncut(roots: usize) -> Self {
        Self { view: View::Columns(Vec::new()), forest: Forest::new(roots) }
    }

    /// Grows a tree on the sample of each root, which comes after the number of its stratum.
    pub fn grow(
        options: &Options,
        space: &Space,
        view: View,
        roots: impl Iterator<Item = (usize, Rows)>,
        limits: &Limits,
        control: &Control,
    ) -> Result<Self> {
        let viewed = roots.map(|(stratum, rows)| view.of_sample(&space.maps, stratum, &rows)).collect_vec();
        let units = view.units(&viewed);
        Ok(Self { forest: forest::grow(options, viewed, &units, limits, control)?, view })
    }

    /// Moves each row from its root in `nodes` down to its leaf.
    pub fn descend(&self, space: &Space, columns: &[&[f64]], strata: &[usize], nodes: &mut [usize]) {
        if !self.forest.cuts.is_empty() {
            let coordinates = self.view.coordinates(&space.maps, columns, strata);
            self.forest.descend(&coordinates.iter().map(AsRef::as_ref).collect_vec(), nodes);
        }
    }
}
