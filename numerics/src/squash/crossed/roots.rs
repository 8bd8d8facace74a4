//! The roots of the trees: the strata, each divided by the point masses that its rows lie on.
//!
//! A row's stratum and masses make one number, its cell. The cells that the sample has are the roots.

use itertools::izip;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::squash::masses::Masses;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Roots {
    pub masses: Masses,
    strata: u64,
    /// By root.
    cells: Vec<u64>,
    numbers: FxHashMap<u64, usize>,
}

impl Roots {
    /// None so far. It gives `None` if the cells are too many to number, and so to cross.
    pub fn new(masses: Masses, strata: usize) -> Option<Self> {
        let strata = strata as u64;
        masses
            .columns()
            .try_fold(strata, |cells, (_, column)| cells.checked_mul(column.masses.len() as u64 + 1))?;
        Some(Self { masses, strata, cells: Vec::new(), numbers: FxHashMap::default() })
    }

    /// The cell of each row.
    pub fn cells(&self, columns: &[&[f64]], strata: &[usize]) -> Vec<u64> {
        let (mut cells, mut radix): (Vec<_>, _) = (strata.iter().map(|&s| s as u64).collect(), self.strata);
        for (number, column) in self.masses.columns() {
            // A loop for each mass vectorizes, which a search for each row would not.
            for (code, mass) in izip!(1.., &column.masses) {
                for (cell, &value) in izip!(&mut cells, columns[number]) {
                    *cell += if value == mass.value { code * radix } else { 0 };
                }
            }
            radix *= column.masses.len() as u64 + 1;
        }
        cells
    }

    /// Makes a cell a root, if it is not one yet, and gives its number.
    pub fn insert(&mut self, cell: u64) -> usize {
        *self.numbers.entry(cell).or_insert_with(|| {
            self.cells.push(cell);
            self.cells.len() - 1
        })
    }

    #[inline]
    pub fn find(&self, cell: u64) -> Option<usize> {
        // Without masses each stratum is the root of its own number, which needs no lookup.
        match self.cells.get(cell as usize) {
            Some(&found) if found == cell => Some(cell as usize),
            _ => self.numbers.get(&cell).copied(),
        }
    }

    pub fn stratum_of(&self, cell: u64) -> usize {
        (cell % self.strata) as usize
    }

    /// The stratum of each root.
    pub fn strata(&self) -> Vec<usize> {
        self.cells.iter().map(|&cell| self.stratum_of(cell)).collect()
    }
}
