//! The numbers that a maximum-entropy estimate depends on.

use std::cmp::Reverse;

use itertools::Itertools;

use crate::table::Schema;

/// A cube's file keeps its own, so that its answers stay as they were calibrated when the defaults change.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Settings {
    /// A dimension of this many members is large: its margins with the others may be out of reach.
    pub large_members: usize,
    /// A dimension is a proxy if a large one tells this share of its entropy. The most telling few are used.
    pub predicted_share: f64,
    pub most_proxies: usize,
    /// The most dimensions that IPF fits with all their cycles.
    pub widest_cycle: usize,
    /// The junction trees that are tried for a margin, times its dimensions.
    pub tree_effort: usize,
    /// IPF stops at this deviation, or after this many sweeps, when what is left is far below the model's own error.
    pub tolerance: f64,
    pub sweeps: usize,
    /// The most cells of IPF's tables, at which it takes some 50 ms.
    pub most_cells: usize,
    /// An answer from a tree is raked to the parts that the tree lacks while its rows times the parts are at most this.
    pub most_raked: usize,
    /// A fit uses no level of a number with fewer members, even if that is all that the request tells apart.
    pub fine_members: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            large_members: 500,
            predicted_share: 0.25,
            most_proxies: 3,
            widest_cycle: 4,
            tree_effort: 32,
            tolerance: 1e-2,
            sweeps: 5,
            most_cells: 1_000_000,
            most_raked: 400_000,
            fine_members: 12,
        }
    }
}

impl Settings {
    /// With levels there are far more fits to make, so each must be quicker, and raking makes up for it.
    pub fn of(schema: &Schema) -> Self {
        let most_cells = if schema.levels.is_empty() { Self::default().most_cells } else { 150_000 };
        Self { most_cells, ..Self::default() }
    }

    /// The large dimensions that have no levels to stand in for them, largest first.
    pub fn large_in(self, schema: &Schema) -> impl Iterator<Item = usize> {
        self.large(&schema.shape[..schema.width()]).filter(|&d| schema.attributes(d).count() == 1)
    }

    /// The large dimensions, largest first.
    pub fn large(self, shape: &[usize]) -> impl Iterator<Item = usize> {
        (0..shape.len()).filter(|&d| shape[d] >= self.large_members).sorted_by_key(|&d| Reverse(shape[d]))
    }
}
