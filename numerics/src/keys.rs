//! Small integer keys for rows of member codes, to group and match them through plain arrays.

use crate::Ranks;

/// A column of codes, and a bound that they are all below.
pub(crate) type Column<'a> = (&'a [u32], usize);

/// Equal rows get equal keys, in lexicographic order. Unlike ranks, keys may leave gaps.
pub(crate) struct Keys {
    pub of_row: Vec<u32>,
    pub bound: usize,
}

impl Keys {
    pub fn new(rows: usize, columns: &[Column]) -> Self {
        match dense_bound(rows, columns) {
            Some(bound) => Self { of_row: positions(rows, columns), bound },
            None => Ranks::new(rows, columns.iter().copied()).into(),
        }
    }

    /// Keys on one scale for two tables, each given as its number of rows and its columns.
    pub fn shared(left: (usize, &[Column]), right: (usize, &[Column])) -> [Self; 2] {
        let rows = left.0 + right.0;
        if let Some(bound) = dense_bound(rows, left.1) {
            return [left, right].map(|(rows, columns)| Self { of_row: positions(rows, columns), bound });
        }
        let stacked: Vec<_> = left.1.iter().zip(right.1).map(|(l, r)| ([l.0, r.0].concat(), l.1)).collect();
        let mut ranks = Ranks::new(rows, stacked.iter().map(|(codes, size)| (codes.as_slice(), *size)));
        let right = ranks.of_row.split_off(left.0);
        [ranks.of_row, right].map(|of_row| Self { of_row, bound: ranks.distinct })
    }

    /// The total of `values` for each key.
    pub fn sum(&self, values: &[f64]) -> Vec<f64> {
        sum_by(&self.of_row, self.bound, values)
    }

    /// For each key that occurs, one row that has it.
    pub fn examples(&self) -> Vec<u32> {
        let mut examples = vec![0; self.bound];
        for (&key, row) in self.of_row.iter().zip(0..) {
            examples[key as usize] = row;
        }
        examples
    }

    pub fn buckets(&self) -> Buckets {
        let mut starts = vec![0_u32; self.bound + 2];
        for &key in &self.of_row {
            starts[key as usize + 2] += 1;
        }
        for key in 2..starts.len() {
            starts[key] += starts[key - 1];
        }
        let mut rows = vec![0; self.of_row.len()];
        for (&key, row) in self.of_row.iter().zip(0..) {
            let next = &mut starts[key as usize + 1];
            rows[*next as usize] = row;
            *next += 1;
        }
        Buckets { starts, rows }
    }
}

impl From<Ranks> for Keys {
    fn from(ranks: Ranks) -> Self {
        Self { of_row: ranks.of_row, bound: ranks.distinct }
    }
}

/// Rows sorted by key.
pub(crate) struct Buckets {
    starts: Vec<u32>,
    pub rows: Vec<u32>,
}

impl Buckets {
    /// Where a key's rows lie in `rows`.
    pub fn range(&self, key: u32) -> std::ops::Range<usize> {
        self.starts[key as usize] as usize..self.starts[key as usize + 1] as usize
    }

    pub fn get(&self, key: u32) -> &[u32] {
        &self.rows[self.range(key)]
    }
}

/// The total of `values` for each of the `keys`, which are below `bound`.
pub(crate) fn sum_by(keys: &[u32], bound: usize, values: &[f64]) -> Vec<f64> {
    let mut sums = vec![0.0; bound];
    for (&key, value) in keys.iter().zip(values) {
        sums[key as usize] += value;
    }
    sums
}

/// The size of the dense table, if walking it costs less than ranking the rows.
fn dense_bound(rows: usize, columns: &[Column]) -> Option<usize> {
    let cells = columns.iter().try_fold(1_usize, |cells, column| cells.checked_mul(column.1))?;
    (cells <= (3 * rows + 256).min(u32::MAX as usize)).then_some(cells)
}

fn positions(rows: usize, columns: &[Column]) -> Vec<u32> {
    let mut columns = columns.iter().filter(|column| column.1 > 1);
    let mut keys = columns.next().map_or_else(|| vec![0; rows], |column| column.0.to_vec());
    for &(codes, size) in columns {
        for (key, code) in keys.iter_mut().zip(codes) {
            *key = *key * size as u32 + code;
        }
    }
    keys
}
