//! The model matrix of a log-linear model on some cells. Its columns overlap, so its rank is found by pivoting.

use faer::Mat;
use itertools::{Itertools, izip};

use crate::base::information::Information;
use crate::table::{Cells, Dims, GroupIds};

/// The limits on the columns and on cells × terms². At either, the information takes some 30 ms to form and factor.
const MOST_COLUMNS: usize = 1000;
const MOST_PRODUCTS: usize = 20_000_000;

/// The parameters of these terms that the `cells` determine, the intercept included. `None` past the limits.
pub(in crate::models::loglinear) fn rank(terms: &[Dims], cells: &Cells) -> Option<f64> {
    Some(Design::new(terms, cells)?.structure().rank() as f64)
}

pub(super) struct Design {
    /// For each term: the cell of its margin that each row lies in, and the first of its columns.
    pub terms: Vec<(GroupIds, usize)>,
    pub columns: usize,
    pub rows: usize,
}

impl Design {
    /// `None` past the limits.
    pub fn new(terms: &[Dims], cells: &Cells) -> Option<Self> {
        if cells.len() * terms.len().pow(2) > MOST_PRODUCTS {
            return None;
        }
        let mut design = Self { terms: vec![], columns: 0, rows: cells.len() };
        for term in terms {
            let (margin, first) = (cells.ranks(term.iter()), design.columns);
            design.columns += margin.bound;
            design.terms.push((margin, first));
        }
        (design.columns <= MOST_COLUMNS).then_some(design)
    }

    /// The columns in which a row is 1, in increasing order.
    pub fn row(&self, row: usize) -> impl Iterator<Item = usize> + Clone {
        self.terms.iter().map(move |(margin, first)| first + margin.of_row[row] as usize)
    }

    /// Xᵀ diag(`weights`) X.
    pub fn information(&self, weights: &[f64]) -> Information {
        let mut matrix = Mat::<f64>::zeros(self.columns, self.columns);
        for (term, (margin, first)) in self.terms.iter().enumerate() {
            for (earlier, start) in &self.terms[..=term] {
                for (&i, &j, weight) in izip!(&margin.of_row, &earlier.of_row, weights) {
                    matrix[(first + i as usize, start + j as usize)] += weight;
                }
            }
        }
        Information::new(matrix)
    }

    /// The information if every row counts alike. It shows what the rows determine, whatever their counts.
    pub fn structure(&self) -> Information {
        self.information(&vec![1.0; self.rows])
    }

    /// Xᵀ `values`: their margins.
    pub fn margins(&self, values: &[f64]) -> Vec<f64> {
        self.terms.iter().flat_map(|(margin, _)| margin.sum(values)).collect()
    }

    /// X `parameters`.
    pub fn predict(&self, parameters: &[f64]) -> Vec<f64> {
        (0..self.rows).map(|row| self.row(row).map(|column| parameters[column]).sum()).collect_vec()
    }
}
