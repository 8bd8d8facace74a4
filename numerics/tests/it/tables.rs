//! Published contingency tables.

use synopsis_numerics::Cells;

/// A dense table, in which the first dimension varies fastest, as in R.
pub struct Table {
    pub names: &'static [&'static str],
    pub shape: &'static [usize],
    pub counts: &'static [u32],
}

/// Table 1 of Missaoui, Goutte, Kouomou Choupo and Boujenoui, "A Probabilistic Model for Data Cube
/// Compression and Query Approximation": 214 firms.
pub const GOVERNANCE: Table = Table {
    names: &["qi", "duality", "size", "ussx"],
    shape: &[3, 2, 4, 2],
    counts: &[
        0, 7, 0, 4, 3, 0, 7, 21, 12, 6, 12, 4, 11, 13, 11, 4, 4, 2, 0, 3, 1, 0, 2, 0, 0, 1, 2, 0, 0, 0, 4,
        12, 0, 7, 10, 1, 4, 4, 14, 5, 8, 2, 0, 3, 7, 0, 2, 1,
    ],
};

/// R's `HairEyeColor` (Snee, 1974).
pub const HAIR_EYE_COLOR: Table = Table {
    names: &["Hair", "Eye", "Sex"],
    shape: &[4, 4, 2],
    counts: &[
        32, 53, 10, 3, 11, 50, 10, 30, 10, 25, 7, 5, 3, 15, 7, 8, 36, 66, 16, 4, 9, 34, 7, 64, 5, 29, 7, 5,
        2, 14, 7, 8,
    ],
};

/// R's `UCBAdmissions` (Bickel, Hammel and O'Connell, 1975).
pub const UCB_ADMISSIONS: Table = Table {
    names: &["Admit", "Gender", "Dept"],
    shape: &[2, 2, 6],
    counts: &[
        512, 313, 89, 19, 353, 207, 17, 8, 120, 205, 202, 391, 138, 279, 131, 244, 53, 138, 94, 299, 22, 351,
        24, 317,
    ],
};

/// R's `Titanic` (Dawson, 1995).
pub const TITANIC: Table = Table {
    names: &["Class", "Sex", "Age", "Survived"],
    shape: &[4, 2, 2, 2],
    counts: &[
        0, 0, 35, 0, 0, 0, 17, 0, 118, 154, 387, 670, 4, 13, 89, 3, 5, 11, 13, 0, 1, 13, 14, 0, 57, 14, 75,
        192, 140, 80, 76, 20,
    ],
};

/// `values` of the R package poLCA (Stouffer and Toby, 1951).
pub const VALUES: Table = Table {
    names: &["A", "B", "C", "D"],
    shape: &[2, 2, 2, 2],
    counts: &[20, 38, 6, 25, 9, 24, 4, 23, 2, 7, 1, 6, 2, 6, 1, 42],
};

impl Table {
    /// The members of every cell, empty ones included, in the order of `counts`.
    pub fn codes(&self) -> Vec<Vec<u32>> {
        let column = |d: usize| {
            let stride: usize = self.shape[..d].iter().product();
            (0..self.counts.len()).map(|cell| (cell / stride % self.shape[d]) as u32).collect()
        };
        (0..self.shape.len()).map(column).collect()
    }

    pub fn cells(&self) -> Cells {
        let facts = self.counts.iter().copied().map(f64::from).collect();
        Cells { shape: self.shape.to_vec(), codes: self.codes(), facts, values: vec![] }.merged()
    }
}

#[test]
fn tables_have_their_published_totals() {
    let totals =
        [(GOVERNANCE, 214), (HAIR_EYE_COLOR, 592), (UCB_ADMISSIONS, 4526), (TITANIC, 2201), (VALUES, 216)];
    for (table, total) in totals {
        assert_eq!(table.names.len(), table.shape.len());
        assert_eq!(table.counts.len(), table.shape.iter().product());
        assert_eq!(table.cells().total(), f64::from(total));
    }
}
