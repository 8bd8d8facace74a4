//! How the value columns of two tables multiply.
//!
//! Each column travels in a *lane*. Facts, non-NULL counts and sums with a log link are weights, which multiply. Any
//! other sum is its weight times a mean, and those means add, so such sums follow the product rule: s·w' + w·s'.

use super::cells::Cells;
use super::values::Link;

/// How a measure is modelled.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Form {
    pub has_nulls: bool,
    pub link: Link,
}

impl Form {
    /// The form of each measure of the tables, given its link.
    pub fn all<'a>(tables: impl Iterator<Item = &'a Cells> + Clone, links: &[Link]) -> Vec<Self> {
        let has_nulls = |m: usize| tables.clone().any(|table| table.has_nulls(m));
        links.iter().enumerate().map(|(m, &link)| Self { has_nulls: has_nulls(m), link }).collect()
    }
}

/// Which of a table's columns travel as lanes. Lane 0 is the facts.
#[derive(Debug, Clone)]
pub(crate) struct ValueColumns {
    /// Each lane's weight lane, which is itself unless it is a sum of means that add.
    pub weight_of: Vec<usize>,
    /// Each measure's number, count lane and sum lane. Without NULLs, its count is the facts.
    pub measures: Vec<(usize, usize, usize)>,
}

impl ValueColumns {
    pub fn new(measures: impl IntoIterator<Item = usize>, forms: &[Form]) -> Self {
        let mut lanes = Self { weight_of: vec![0], measures: vec![] };
        for measure in measures {
            let Form { has_nulls, link } = forms[measure];
            let count = if has_nulls { lanes.weight_of.len() } else { 0 };
            lanes.weight_of.extend(has_nulls.then_some(count));
            let sum = lanes.weight_of.len();
            lanes.weight_of.push(if link.multiplies() { sum } else { count });
            lanes.measures.push((measure, count, sum));
        }
        lanes
    }

    /// Those of all measures.
    pub fn all(forms: &[Form]) -> Self {
        Self::new(0..forms.len(), forms)
    }

    pub fn facts() -> Self {
        Self::new([], &[])
    }

    /// The cells with these `lanes`.
    pub fn cells(&self, shape: Vec<usize>, codes: Vec<Vec<u32>>, mut lanes: Vec<Vec<f64>>) -> Cells {
        let mut cells = Cells { shape, codes, ..Cells::default() };
        for &(measure, count, sum) in &self.measures {
            cells.push_measure(measure, lanes[count].clone(), std::mem::take(&mut lanes[sum]));
        }
        Cells { facts: lanes.swap_remove(0), ..cells }
    }

    /// The pairs of left and right lanes whose products add up to `lane`.
    pub fn products(&self, lane: usize) -> impl Iterator<Item = (usize, usize)> {
        let weight = self.weight_of[lane];
        [(lane, weight), (weight, lane)].into_iter().take(if weight == lane { 1 } else { 2 })
    }
}
