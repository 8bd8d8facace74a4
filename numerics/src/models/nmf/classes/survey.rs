//! The input of a latent class analysis.

use itertools::{Itertools, izip};

use super::model::Covariate;
use crate::table::Cells;

/// People's answers and covariates.
#[derive(Debug, Clone)]
pub struct Survey {
    /// The first dimension is the *stratum*, a person's combination of covariate values. Without covariates it has
    /// one member. The others are the items.
    pub cells: Cells,
    /// For each item, the member that stands for no answer, if it has one.
    pub missing: Vec<Option<u32>>,
    pub covariates: Vec<Covariate>,
    /// For each of the covariates' terms, its value in each stratum.
    pub terms: Vec<Vec<f64>>,
}

impl Survey {
    /// Each cell's member of each item.
    pub(super) fn answers(&self) -> &[Vec<u32>] {
        &self.cells.codes[1..]
    }

    /// The cells over the items alone.
    pub fn item_cells(&self) -> Cells {
        let mut cells = self.without_covariates();
        cells.shape.remove(0);
        cells.codes.remove(0);
        cells
    }

    /// The cells as if everybody were in one stratum.
    pub(super) fn without_covariates(&self) -> Cells {
        let mut cells = self.cells.clone();
        if std::mem::replace(&mut cells.shape[0], 1) == 1 {
            return cells;
        }
        cells.codes[0].fill(0);
        cells.merged()
    }

    /// The cells over the items, of the people who answered them all.
    pub(super) fn complete_cases(&self) -> Cells {
        let cells = self.item_cells();
        let mut complete = vec![true; cells.len()];
        for (codes, &missing) in izip!(&cells.codes, &self.missing) {
            izip!(&mut complete, codes).for_each(|(complete, &code)| *complete &= Some(code) != missing);
        }
        cells.take(&complete.iter().positions(|&complete| complete).map(|row| row as u32).collect_vec())
    }
}
