use itertools::izip;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::group_ids::{CodeColumn, GroupIds, take};
use super::request::{Axis, Request};
use super::values::{Value, ValueColumn};
use crate::{Error, Result};

/// Fewer rows are done before another thread would wake.
const PARALLEL_ROWS: usize = 1 << 17;

/// The non-empty cells of a cube or of one of its marginals, column by column.
///
/// Rows are distinct, and their facts are positive and finite. Fits take rows in the lexicographic
/// order that [`Cells::merged`] and [`Cells::marginal`] give; a model's estimates come in any order.
/// A member may have no cell at all, if it was only seen in rows of weight zero.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Cells {
    /// The number of members of each dimension.
    pub shape: Vec<usize>,
    /// For each dimension, each cell's member.
    pub codes: Vec<Vec<u32>>,
    pub facts: Vec<f64>,
    pub values: Vec<ValueColumn>,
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
        self.len() * (4 * self.codes.len() + 8 + 8 * self.values.len())
    }

    /// The number of facts.
    pub fn total(&self) -> f64 {
        self.facts.iter().sum()
    }

    /// How many facts a unit of weight counts for in rounding, so that the scale of weights changes nothing.
    pub(crate) fn unit(&self) -> f64 {
        self.len() as f64 / self.total()
    }

    /// Σ x ln(x / N), which no model passes. G² is twice a model's distance below it.
    pub fn saturated_log_likelihood(&self) -> f64 {
        let total = self.total();
        self.facts.iter().map(|x| x * (x / total).ln()).sum()
    }

    /// The number of measures whose sums it has.
    pub fn measures(&self) -> usize {
        self.values.iter().filter(|column| matches!(column.value, Value::Sum(_))).count()
    }

    pub fn column(&self, value: Value) -> Option<&ValueColumn> {
        self.values.iter().find(|column| column.value == value)
    }

    /// Each cell's facts whose measure is not NULL. Panics unless the table has them.
    pub fn count(&self, measure: usize) -> &[f64] {
        &self.column(Value::Count(measure)).expect("the table has the measure").data
    }

    /// Each cell's sum of a measure. Panics unless the table has them.
    pub fn sum(&self, measure: usize) -> &[f64] {
        &self.column(Value::Sum(measure)).expect("the table has the measure").data
    }

    pub fn push_measure(&mut self, measure: usize, count: Vec<f64>, sum: Vec<f64>) {
        self.values.extend(
            izip!(Value::totals([measure]), [count, sum]).map(|(value, data)| ValueColumn { value, data }),
        );
    }

    pub fn push_extremes(&mut self, measure: usize, min: Vec<f64>, max: Vec<f64>) {
        self.values.extend(
            izip!(Value::extremes([measure]), [min, max]).map(|(value, data)| ValueColumn { value, data }),
        );
    }

    /// The cells with only some of their measures, numbered from 0 in that order, and without extremes.
    pub(crate) fn with_only(mut self, measures: &[usize]) -> Self {
        let mut all = std::mem::take(&mut self.values);
        for (value, renumbered) in
            izip!(Value::totals(measures.iter().copied()), Value::totals(0..measures.len()))
        {
            let at = all.iter().position(|column| column.value == value).expect("the table has the measure");
            self.values.push(ValueColumn { value: renumbered, data: all.swap_remove(at).data });
        }
        self
    }

    /// Gives each measure the number that `measures` has at its own.
    pub(crate) fn renumbered(mut self, measures: &[usize]) -> Self {
        self.values
            .iter_mut()
            .for_each(|column| column.value = column.value.of(measures[column.value.measure()]));
        self
    }

    pub(crate) fn kinds(&self) -> Vec<Value> {
        self.values.iter().map(|column| column.value).collect()
    }

    /// Ids on one scale for the rows of two tables over the same dimensions.
    pub(crate) fn shared_ids(&self, other: &Self) -> [GroupIds; 2] {
        let [ours, theirs] = [self, other].map(|cells| cells.columns(0..self.shape.len()));
        GroupIds::shared((self.len(), &ours), (other.len(), &theirs))
    }

    /// The total size of the cells' sums of a measure.
    pub fn magnitude(&self, measure: usize) -> f64 {
        self.sum(measure).iter().map(|sum| sum.abs()).sum()
    }

    /// Whether there are cells, and their facts and counts are ones that rows can give.
    pub(crate) fn has_sound_counts(&self) -> bool {
        let mut counts = self.values.iter().filter(|column| matches!(column.value, Value::Count(_)));
        self.facts.iter().all(|&x| x > 0.0)
            && counts.all(|column| column.data.iter().all(|&x| x >= 0.0))
            && !self.is_empty()
            && self.total().is_finite()
    }

    pub(crate) fn has_nulls(&self, measure: usize) -> bool {
        self.count(measure) != self.facts
    }

    /// The facts, and the count of each measure that has NULLs.
    pub(crate) fn count_columns(&self) -> usize {
        1 + (0..self.measures()).filter(|&measure| self.has_nulls(measure)).count()
    }

    /// The facts, and then each value column.
    pub(crate) fn numbers(&self) -> impl Iterator<Item = &Vec<f64>> {
        [&self.facts].into_iter().chain(self.values.iter().map(|column| &column.data))
    }

    pub(crate) fn numbers_mut(&mut self) -> impl Iterator<Item = &mut Vec<f64>> {
        [&mut self.facts].into_iter().chain(self.values.iter_mut().map(|column| &mut column.data))
    }

    /// The columns of members; and the facts, followed by each value column.
    pub fn into_columns(self) -> (Vec<Vec<u32>>, Vec<Vec<f64>>) {
        (
            self.codes,
            [self.facts].into_iter().chain(self.values.into_iter().map(|column| column.data)).collect(),
        )
    }

    /// G² and Pearson's X², given each cell's `expected` facts under a model with the same total. NaN without cells.
    pub(crate) fn goodness_of_fit(&self, expected: &[f64]) -> (f64, f64) {
        if self.is_empty() {
            return (f64::NAN, f64::NAN);
        }
        // An empty cell adds its expected facts to X², and those are what the others leave.
        let (mut g2, mut x2) = (0.0, self.total());
        for (x, mean) in self.facts.iter().zip(expected) {
            g2 += 2.0 * x * (x / mean).ln();
            x2 += (x - mean).powi(2) / mean - mean;
        }
        (g2.max(0.0), x2.max(0.0))
    }

    /// Whether both have the same cells in the same order, with the same facts but for rounding.
    pub(crate) fn has_same_facts(&self, other: &Self) -> bool {
        self.codes == other.codes
            && self.facts.iter().zip(&other.facts).all(|(a, b)| (a - b).abs() <= 1e-9 * a)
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
        Self {
            shape: self.shape.clone(),
            codes: self.map_codes(|codes| ranks.pick(codes)),
            facts: ranks.sum(&self.facts),
            values: self.values.iter().map(|column| column.merge(&ranks)).collect(),
        }
    }

    /// These cells added to `later` ones, which have all their members. The result has the value columns of both.
    pub(crate) fn plus(&self, later: &Self) -> Self {
        let mut both = later.clone();
        both.codes.iter_mut().zip(&self.codes).for_each(|(both, codes)| both.extend(codes));
        both.facts.extend(&self.facts);
        both.values.retain_mut(|both| {
            self.column(both.value).map(|column| both.data.extend(&column.data)).is_some()
        });
        both.merged()
    }

    /// The listed rows, in that order.
    pub fn take(&self, rows: &[u32]) -> Self {
        Self {
            shape: self.shape.clone(),
            codes: self.map_codes(|codes| take(codes, rows)),
            facts: take(&self.facts, rows),
            values: self.values.iter().map(|column| column.take(rows)).collect(),
        }
    }

    /// The exact answer to a request.
    pub fn marginal(&self, request: &Request) -> Self {
        self.pooled(&request.axes, &request.values())
    }

    /// The cells of the axes' classes, with those of the `values` that it has.
    pub(crate) fn pooled(&self, axes: &[Axis], values: &[Value]) -> Self {
        let masks = axes.iter().filter(|axis| axis.class_of.contains(&Axis::EXCLUDED));
        let rows = unmasked(masks.map(|axis| (axis, &self.codes[axis.dimension][..])));
        let rows = rows.unwrap_or_else(|| (0..self.len() as u32).collect());
        let classes = |axis: &Axis| {
            let codes = &self.codes[axis.dimension];
            rows.iter().map(|&row| axis.class_of[codes[row as usize] as usize]).collect()
        };
        let kept = Self {
            shape: axes.iter().map(|axis| axis.classes).collect(),
            codes: axes.iter().map(classes).collect(),
            facts: take(&self.facts, &rows),
            values: values.iter().filter_map(|&value| Some(self.column(value)?.take(&rows))).collect(),
        };
        kept.merged()
    }

    /// The whole margin over `dimensions`, with all value columns.
    pub fn margin(&self, dimensions: &[usize]) -> Self {
        self.grouped(&self.columns(dimensions.iter().copied()), &self.kinds())
    }

    /// The margin over any columns of codes, with those of the `values` that it has.
    pub(crate) fn grouped(&self, columns: &[CodeColumn], values: &[Value]) -> Self {
        let groups = GroupIds::new(self.len(), columns);
        let facts = groups.sum(&self.facts);
        let present = select(0..groups.bound as u32, |group| facts[group as usize] != 0.0);
        let rows = take(&groups.examples(), &present);
        Self {
            shape: columns.iter().map(|column| column.1).collect(),
            codes: columns.iter().map(|column| take(column.0, &rows)).collect(),
            facts: take(&facts, &present),
            values: values
                .iter()
                .filter_map(|&value| Some(self.column(value)?.merge(&groups).take(&present)))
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
        } else if let Some(m) =
            (0..self.measures()).find(|&m| !(finite(self.count(m)) && finite(self.sum(m))))
        {
            format!("the sum of measure {} is not finite; filter out or rescale its values", m + 1)
        } else {
            return Ok(());
        };
        Err(Error::Invalid(problem))
    }

    fn map_codes(&self, codes: impl Fn(&[u32]) -> Vec<u32> + Sync) -> Vec<Vec<u32>> {
        let columns_per_task = if self.len() < PARALLEL_ROWS { usize::MAX } else { 1 };
        self.codes.par_iter().with_min_len(columns_per_task).map(|column| codes(column)).collect()
    }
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
            values: vec![
                ValueColumn { value: Value::Count(0), data: vec![1.0, 0.0, 2.0, 4.0, 0.0] },
                ValueColumn { value: Value::Sum(0), data: vec![5.0, 0.0, -1.0, 8.0, 0.0] },
            ],
        }
    }

    #[test]
    fn merging_sorts_adds_and_drops_empty_rows() {
        let cells = rows().merged();
        assert_eq!(cells.codes, [[0, 0, 1], [0, 1, 2]]);
        assert_eq!(cells.facts, [4.0, 2.0, 4.0]);
        assert_eq!(cells.sum(0), [8.0, 0.0, 4.0]);
    }

    #[test]
    fn a_marginal_masks_and_pools_members() {
        let axis = Axis { dimension: 1, class_of: vec![0, Axis::EXCLUDED, 0], classes: 1 };
        let marginal =
            rows().marginal(&Request { axes: vec![axis], measures: vec![0], extremes: vec![], floor: 0.0 });
        assert_eq!(marginal.facts, [8.0]);
        assert_eq!(marginal.count(0), [7.0]);
    }
}
