//! Sparse tables that are masked, summed and multiplied. A row has a lane for each of some [`ValueColumns`].

use std::borrow::Cow;

use crate::table::{Axis, Buckets, Cells, CodeColumn, Dims, GroupIds, ValueColumns, select, take, unmasked};

/// A table whose missing rows are zero.
#[derive(Debug, Clone)]
pub(crate) struct Factor<'a> {
    pub dims: Dims,
    pub shape: Vec<usize>,
    pub codes: Vec<Cow<'a, [u32]>>,
    pub lanes: Vec<Cow<'a, [f64]>>,
}

impl<'a> Factor<'a> {
    pub fn view(dims: Dims, cells: &'a Cells, lanes: &ValueColumns) -> Self {
        let mut values = vec![Cow::from(&cells.facts)];
        for &(measure, count_lane, _) in &lanes.measures {
            let (count, sum) = (cells.count(measure), cells.sum(measure));
            values.extend((count_lane != 0).then(|| count.into()));
            values.push(sum.into());
        }
        let codes = cells.codes.iter().map(Cow::from).collect();
        Self { dims, shape: cells.shape.clone(), codes, lanes: values }
    }

    pub fn into_cells(self, lanes: &ValueColumns) -> Cells {
        let codes = self.codes.into_iter().map(Cow::into_owned).collect();
        lanes.cells(self.shape, codes, self.lanes.into_iter().map(Cow::into_owned).collect())
    }

    pub fn len(&self) -> usize {
        self.lanes[0].len()
    }

    pub fn columns(&self, dims: Dims) -> Vec<CodeColumn<'_>> {
        dims.iter().map(|d| self.dims.position(d)).map(|c| (&*self.codes[c], self.shape[c])).collect()
    }

    pub fn keys(&self, dims: Dims) -> GroupIds {
        GroupIds::new(self.len(), &self.columns(dims))
    }

    /// GroupIds that leave no gaps.
    pub fn ranks(&self, dims: Dims) -> GroupIds {
        GroupIds::ranked(self.len(), self.columns(dims))
    }

    /// Both tables' keys over the dimensions that they share.
    pub fn shared_keys(&self, other: &Factor) -> [GroupIds; 2] {
        let shared = self.dims & other.dims;
        GroupIds::shared((self.len(), &self.columns(shared)), (other.len(), &other.columns(shared)))
    }

    /// Drops the rows that any of the axes excludes.
    pub fn masked(self, axes: &[&Axis]) -> Self {
        let masks = axes.iter().filter(|axis| self.dims.has(axis.dimension));
        match unmasked(masks.map(|&axis| (axis, &*self.codes[self.dims.position(axis.dimension)]))) {
            Some(rows) => self.take(&rows),
            None => self,
        }
    }

    /// Drops the rows with no facts, or fewer than `floor`.
    pub fn at_least(self, floor: f64) -> Self {
        let rows = rows_at_least(&self.lanes[0], floor);
        if rows.len() == self.len() { self } else { self.take(&rows) }
    }

    fn take(&self, rows: &[u32]) -> Self {
        let lanes = self.lanes.iter().map(|lane| take(lane, rows).into()).collect();
        Self::assemble(&[(self, self.dims, rows)], lanes)
    }

    /// A table whose codes are the given dimensions of the given rows of other tables.
    pub fn assemble(sources: &[(&Factor, Dims, &[u32])], lanes: Vec<Cow<'a, [f64]>>) -> Self {
        let dims = Dims::union(sources.iter().map(|source| source.1));
        let column = |d| {
            let (table, _, rows) = sources.iter().find(|source| source.1.has(d)).expect("it is their union");
            let column = table.dims.position(d);
            (table.shape[column], take(&table.codes[column], rows).into())
        };
        let (shape, codes) = dims.iter().map(column).unzip();
        Self { dims, shape, codes, lanes }
    }

    /// Replaces members by their classes. Rows may then repeat, until they are summed.
    pub fn classify(&mut self, axis: &Axis) {
        let column = self.dims.position(axis.dimension);
        self.codes[column] = take(&axis.class_of, &self.codes[column]).into();
        self.shape[column] = axis.classes;
    }

    /// The margin over `dims`, in lexicographic order.
    pub fn sum_to(&self, dims: Dims) -> Factor<'static> {
        let keys = self.keys(dims);
        let facts = keys.sum(&self.lanes[0]);
        let present = rows_at_least(&facts, 0.0);
        let sums = std::iter::once(facts).chain(self.lanes[1..].iter().map(|lane| keys.sum(lane)));
        let lanes = sums.map(|sums| take(&sums, &present).into()).collect();
        Factor::assemble(&[(self, dims, &take(&keys.examples(), &present))], lanes)
    }

    /// What undoes a product with this table.
    pub fn inverse(mut self, lanes: &ValueColumns) -> Self {
        let invert = |(lane, &weight): (usize, &usize)| {
            let sign = if lane == weight { 1.0 } else { -1.0 };
            let values = self.lanes[lane].iter().zip(&*self.lanes[weight]);
            values.map(|(value, &w)| if w > 0.0 { sign * value / w / w } else { 0.0 }).collect()
        };
        self.lanes = lanes.weight_of.iter().enumerate().map(invert).collect();
        self
    }

    /// Multiplies by a table over some of the same dimensions. Rows stay in place, even at zero.
    pub fn absorb(&mut self, other: &Factor, lanes: &ValueColumns) {
        let [own, theirs] = self.shared_keys(other);
        let by_key: Vec<Vec<f64>> = other.lanes.iter().map(|lane| theirs.sum(lane)).collect();
        let multiply = |lane| {
            let product = |(left, right): (usize, usize)| -> Vec<f64> {
                let (rows, right) = (self.lanes[left].iter().zip(&own.of_row), &by_key[right][..]);
                rows.map(|(value, &key)| value * right[key as usize]).collect()
            };
            let add = |a: Vec<f64>, b: Vec<f64>| a.into_iter().zip(b).map(|(a, b)| a + b).collect();
            lanes.products(lane).map(product).reduce(add).unwrap_or_default().into()
        };
        self.lanes = (0..self.lanes.len()).map(multiply).collect();
    }
}

/// The rows of one table that match each row of another.
pub(crate) struct Matches {
    pub left: Vec<u32>,
    pub right: Buckets,
}

impl Matches {
    pub fn new(left: &Factor, right: &Factor) -> Self {
        let [left, right] = left.shared_keys(right);
        Self { left: left.of_row, right: right.buckets() }
    }

    pub fn pairs(&self) -> usize {
        self.left.iter().map(|&key| self.right.range(key).len()).sum()
    }

    /// The product of the matched tables, summed to `kept`, or `None` past `max_rows` rows.
    ///
    /// This is Gustavson's sparse matrix product: one group of left rows at a time is accumulated
    /// over the right's kept dimensions, so memory follows the result and not the pairs.
    pub fn product(
        &self,
        [left, right]: [&Factor; 2],
        kept: Dims,
        lanes: &ValueColumns,
        floor: f64,
        max_rows: usize,
    ) -> Option<Factor<'static>> {
        let (left_kept, right_kept) = (kept & left.dims, kept - left.dims);
        let (group_keys, slot_keys) = (left.keys(left_kept), right.keys(right_kept));
        let (groups, width) = (group_keys.buckets(), slot_keys.bound);
        let slots = take(&slot_keys.of_row, &self.right.rows);
        let right_lanes: Vec<_> = right.lanes.iter().map(|lane| take(lane, &self.right.rows)).collect();
        let examples = slot_keys.examples();

        let mut sums = vec![vec![0.0; width]; left.lanes.len()];
        let mut values = vec![vec![]; left.lanes.len()];
        let (mut left_rows, mut right_rows) = (vec![], vec![]);
        for group in (0..group_keys.bound as u32).map(|key| groups.get(key)).filter(|rows| !rows.is_empty()) {
            let ranges = || group.iter().map(|&row| self.right.range(self.left[row as usize]));
            for (lane, sums) in sums.iter_mut().enumerate() {
                for (l, r) in lanes.products(lane) {
                    let (sums, left, right) = (&mut sums[..], &*left.lanes[l], &right_lanes[r][..]);
                    for (&row, range) in group.iter().zip(ranges()) {
                        let scale = left[row as usize];
                        for (&slot, value) in slots[range.clone()].iter().zip(&right[range]) {
                            sums[slot as usize] += scale * value;
                        }
                    }
                }
            }
            let emit = |slot: usize| {
                let facts = sums[0][slot];
                if facts > 0.0 && facts >= floor {
                    left_rows.push(group[0]);
                    right_rows.push(examples[slot]);
                    values.iter_mut().zip(&sums).for_each(|(values, sums)| values.push(sums[slot]));
                }
                sums.iter_mut().for_each(|sums| sums[slot] = 0.0);
            };
            if ranges().map(|range| range.len()).sum::<usize>() >= width {
                (0..width).for_each(emit);
            } else {
                ranges().flat_map(|range| &slots[range]).map(|&slot| slot as usize).for_each(emit);
            }
            if left_rows.len() > max_rows {
                return None;
            }
        }
        let sources = [(left, left_kept, &left_rows[..]), (right, right_kept, &right_rows[..])];
        Some(Factor::assemble(&sources, values.into_iter().map(Cow::from).collect()))
    }
}

fn rows_at_least(facts: &[f64], floor: f64) -> Vec<u32> {
    // The smallest positive float, so that one comparison also drops zeros.
    let floor = floor.max(f64::from_bits(1));
    select(0..facts.len() as u32, |row| facts[row as usize] >= floor)
}
