use rayon::prelude::*;

use super::group_ids::{CodeColumn, GroupIds};
use super::request::{Axis, Request};
use crate::{Error, Result};

/// Fewer rows are done before another thread would wake.
const PARALLEL_ROWS: usize = 1 << 17;

/// A measure's additive columns, a value for each cell.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Measure {
    /// The facts whose measure is not NULL.
    pub count: Vec<f64>,
    pub sum: Vec<f64>,
}

/// The non-empty cells of a cube or of one of its marginals, column by column.
///
/// Rows are distinct, and their facts are positive and finite. Fits take rows in the lexicographic
/// order that [`Cells::merged`] and [`Cells::marginal`] give; a model's estimates come in any order.
/// A member may have no cell at all, if it was only seen in rows of weight zero.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Cells {
    /// The number of members of each dimension.
    pub shape: Vec<usize>,
    /// For each dimension, each cell's member.
    pub codes: Vec<Vec<u32>>,
    pub facts: Vec<f64>,
    pub measures: Vec<Measure>,
}

impl Cells {
    /// The number of non-empty cells.
    pub fn len(&self) -> usize {
        self.facts.len()
    }

    pub fn is_empty(&self) -> bool {
        self.facts.is_empty()
    }

    /// The memory that the cells take.
    pub fn bytes(&self) -> usize {
        self.len() * (4 * self.codes.len() + 8 + 16 * self.measures.len())
    }

    /// The number of facts.
    pub fn total(&self) -> f64 {
        self.facts.iter().sum()
    }

    /// Σ x ln(x / N), which no model passes. G² is twice a model's distance below it.
    pub fn saturated_log_likelihood(&self) -> f64 {
        let total = self.total();
        self.facts.iter().map(|x| x * (x / total).ln()).sum()
    }

    /// The facts, and the count of each measure that has NULLs.
    pub(crate) fn count_columns(&self) -> usize {
        1 + self.measures.iter().filter(|measure| measure.count != self.facts).count()
    }

    /// The facts, and then each measure's counts and sums.
    pub(crate) fn values(&self) -> impl Iterator<Item = &Vec<f64>> {
        [&self.facts]
            .into_iter()
            .chain(self.measures.iter().flat_map(|measure| [&measure.count, &measure.sum]))
    }

    /// The columns of members, and those of [`values`](Self::values).
    pub fn into_columns(self) -> (Vec<Vec<u32>>, Vec<Vec<f64>>) {
        let measures = self.measures.into_iter().flat_map(|measure| [measure.count, measure.sum]);
        (self.codes, [self.facts].into_iter().chain(measures).collect())
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut Vec<f64>> {
        let measures = self.measures.iter_mut().flat_map(|measure| [&mut measure.count, &mut measure.sum]);
        [&mut self.facts].into_iter().chain(measures)
    }

    /// −Σ p ln p, over the cells' shares of the facts.
    pub(crate) fn entropy(&self) -> f64 {
        -self.saturated_log_likelihood() / self.total()
    }

    pub(crate) fn columns(&self, dimensions: impl IntoIterator<Item = usize>) -> Vec<CodeColumn<'_>> {
        dimensions.into_iter().map(|d| (self.codes[d].as_slice(), self.shape[d])).collect()
    }

    /// Each cell's row in the margin over `dimensions`.
    pub(crate) fn ranks(&self, dimensions: impl IntoIterator<Item = usize>) -> GroupIds {
        GroupIds::ranked(self.len(), self.columns(dimensions))
    }

    /// Turns any rows into cells: sorts them, adds up equal ones, and drops those with no facts.
    pub fn merged(&self) -> Self {
        if self.facts.contains(&0.0) {
            let rows: Vec<u32> = (0..self.len() as u32).filter(|&r| self.facts[r as usize] != 0.0).collect();
            return self.take(&rows).merged();
        }
        let ranks = self.ranks(0..self.shape.len());
        self.map_columns(|codes| ranks.pick(codes), |values| ranks.sum(values))
    }

    /// These cells added to `later` ones, which have all their members.
    pub(crate) fn plus(&self, later: &Self) -> Self {
        let mut both = later.clone();
        both.codes.iter_mut().zip(&self.codes).for_each(|(both, codes)| both.extend(codes));
        both.values_mut().zip(self.values()).for_each(|(both, values)| both.extend(values));
        both.merged()
    }

    /// The listed rows, in that order.
    pub fn take(&self, rows: &[u32]) -> Self {
        self.map_columns(|codes| take(codes, rows), |values| take(values, rows))
    }

    /// The exact answer to a request.
    pub fn marginal(&self, request: &Request) -> Self {
        let masks = request.axes.iter().filter(|axis| axis.class_of.contains(&Axis::EXCLUDED));
        let rows = unmasked(masks.map(|axis| (axis, &self.codes[axis.dimension][..])));
        let rows = rows.unwrap_or_else(|| (0..self.len() as u32).collect());
        let classes = |axis: &Axis| {
            let codes = &self.codes[axis.dimension];
            rows.iter().map(|&row| axis.class_of[codes[row as usize] as usize]).collect()
        };
        let kept = Self {
            shape: request.shape(),
            codes: request.axes.iter().map(classes).collect(),
            facts: take(&self.facts, &rows),
            measures: request.measures.iter().map(|&m| self.measures[m].map(|v| take(v, &rows))).collect(),
        };
        kept.merged()
    }

    /// The whole margin over `dimensions`, with all measures.
    pub fn margin(&self, dimensions: &[usize]) -> Self {
        let keys = GroupIds::new(self.len(), &self.columns(dimensions.iter().copied()));
        let facts = keys.sum(&self.facts);
        let present: Vec<u32> = (0..keys.bound as u32).filter(|&key| facts[key as usize] != 0.0).collect();
        let rows = take(&keys.examples(), &present);
        Self {
            shape: dimensions.iter().map(|&d| self.shape[d]).collect(),
            codes: dimensions.iter().map(|&d| take(&self.codes[d], &rows)).collect(),
            facts: take(&facts, &present),
            measures: self
                .measures
                .iter()
                .map(|m| m.map(|values| take(&keys.sum(values), &present)))
                .collect(),
        }
    }

    /// Refuses cells that no model can be fitted to.
    pub(crate) fn validate(&self) -> Result<()> {
        let finite = |values: &[f64]| values.iter().sum::<f64>().is_finite();
        let problem = if self.shape.is_empty() {
            "a cube needs at least one dimension".into()
        } else if self.is_empty() {
            "the table has no facts to fit; it needs a row of positive weight".into()
        } else if let Some(facts) = self.facts.iter().find(|&&facts| !(facts.is_finite() && facts > 0.0)) {
            format!("a cell has {facts} facts; weights must be positive and finite")
        } else if !self.total().is_normal() {
            "the total weight is out of range; rescale the weights".into()
        } else if let Some(m) = self.measures.iter().position(|m| !(finite(&m.count) && finite(&m.sum))) {
            format!("the sum of measure {} is not finite; filter out or rescale its values", m + 1)
        } else {
            return Ok(());
        };
        Err(Error::Invalid(problem))
    }

    fn map_columns(
        &self,
        codes: impl Fn(&[u32]) -> Vec<u32> + Sync,
        values: impl Fn(&[f64]) -> Vec<f64>,
    ) -> Self {
        let columns_per_task = if self.len() < PARALLEL_ROWS { usize::MAX } else { 1 };
        Self {
            shape: self.shape.clone(),
            codes: self.codes.par_iter().with_min_len(columns_per_task).map(|column| codes(column)).collect(),
            facts: values(&self.facts),
            measures: self.measures.iter().map(|measure| measure.map(&values)).collect(),
        }
    }
}

impl Measure {
    /// The total size of the cells' sums.
    pub fn magnitude(&self) -> f64 {
        self.sum.iter().map(|sum| sum.abs()).sum()
    }

    /// Whether no group of cells has a negative sum.
    pub(crate) fn is_never_negative(&self) -> bool {
        self.sum.iter().all(|&sum| sum >= 0.0)
    }

    fn map(&self, column: impl Fn(&[f64]) -> Vec<f64>) -> Self {
        Self { count: column(&self.count), sum: column(&self.sum) }
    }
}

pub(crate) fn take<T: Copy>(values: &[T], rows: &[u32]) -> Vec<T> {
    rows.iter().map(|&row| values[row as usize]).collect()
}

/// The rows whose codes no axis excludes; `None` without axes.
pub(crate) fn unmasked<'a>(columns: impl Iterator<Item = (&'a Axis, &'a [u32])>) -> Option<Vec<u32>> {
    columns.fold(None, |kept, (axis, codes)| {
        let class_of = &axis.class_of[..];
        let passes = |row: u32| class_of[codes[row as usize] as usize] != Axis::EXCLUDED;
        Some(match kept {
            None => select(0..codes.len() as u32, passes),
            Some(rows) => select(rows.into_iter(), passes),
        })
    })
}

/// A filter without branches, which masks would make unpredictable.
pub(crate) fn select(rows: impl ExactSizeIterator<Item = u32>, passes: impl Fn(u32) -> bool) -> Vec<u32> {
    let (mut kept, mut count) = (vec![0; rows.len()], 0);
    for row in rows {
        kept[count] = row;
        count += usize::from(passes(row));
    }
    kept.truncate(count);
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows() -> Cells {
        Cells {
            shape: vec![2, 3],
            codes: vec![vec![1, 0, 1, 0, 0], vec![2, 1, 2, 0, 2]],
            facts: vec![1.0, 2.0, 3.0, 4.0, 0.0],
            measures: vec![Measure {
                count: vec![1.0, 0.0, 2.0, 4.0, 0.0],
                sum: vec![5.0, 0.0, -1.0, 8.0, 0.0],
            }],
        }
    }

    #[test]
    fn merging_sorts_adds_and_drops_empty_rows() {
        let cells = rows().merged();
        assert_eq!(cells.codes, [[0, 0, 1], [0, 1, 2]]);
        assert_eq!(cells.facts, [4.0, 2.0, 4.0]);
        assert_eq!(cells.measures[0].sum, [8.0, 0.0, 4.0]);
    }

    #[test]
    fn a_marginal_masks_and_pools_members() {
        let axis = Axis { dimension: 1, class_of: vec![0, Axis::EXCLUDED, 0], classes: 1 };
        let marginal = rows().marginal(&Request { axes: vec![axis], measures: vec![0], floor: 0.0 });
        assert_eq!(marginal.facts, [8.0]);
        assert_eq!(marginal.measures[0].count, [7.0]);
    }
}
