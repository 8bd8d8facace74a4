//! Numbers the groups of equal rows of member codes, so that plain arrays can sum and match them.

use rayon::prelude::*;

/// A bitmap beats sorting while it has at most this many bits for each row.
const BITS_PER_ROW: u64 = 256;

/// A column of codes, and a bound that they are all below.
pub type CodeColumn<'a> = (&'a [u32], usize);

/// Equal rows get equal ids, in lexicographic order.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GroupIds {
    pub of_row: Vec<u32>,
    /// All ids are below this.
    pub bound: usize,
}

impl GroupIds {
    /// The quickest ids, which may leave gaps.
    pub(crate) fn new(rows: usize, columns: &[CodeColumn]) -> Self {
        match dense_bound(rows, columns) {
            Some(bound) => Self { of_row: positions(rows, columns), bound },
            None => GroupIds::ranked(rows, columns.iter().copied()),
        }
    }

    /// Ids without gaps: each row's rank among the distinct rows.
    pub fn ranked<'a>(rows: usize, columns: impl IntoIterator<Item = CodeColumn<'a>>) -> Self {
        let mut keys = vec![0_u64; rows];
        let mut bound = 1_u64;
        for (codes, size) in columns {
            let size = size as u64;
            if bound.checked_mul(size).is_none() {
                let prefix = Self::of_keys(&keys, bound);
                if prefix.bound == rows {
                    return prefix;
                }
                keys = prefix.of_row.into_iter().map(u64::from).collect();
                bound = prefix.bound as u64;
            }
            for (key, &code) in keys.iter_mut().zip(codes) {
                *key = *key * size + u64::from(code);
            }
            bound *= size;
        }
        Self::of_keys(&keys, bound)
    }

    fn of_keys(keys: &[u64], bound: u64) -> Self {
        if bound <= BITS_PER_ROW * keys.len() as u64 {
            Self::by_bitmap(keys, bound)
        } else {
            Self::by_sorting(keys)
        }
    }

    fn by_bitmap(keys: &[u64], bound: u64) -> Self {
        let mut words = vec![0_u64; bound.div_ceil(64) as usize];
        for &key in keys {
            words[(key / 64) as usize] |= 1 << (key % 64);
        }
        let mut distinct = 0;
        let count_before = |word: &u64| {
            distinct += word.count_ones();
            distinct - word.count_ones()
        };
        let before: Vec<u32> = words.iter().map(count_before).collect();
        let rank = |&key: &u64| {
            let word = (key / 64) as usize;
            before[word] + (words[word] & ((1 << (key % 64)) - 1)).count_ones()
        };
        Self { of_row: keys.iter().map(rank).collect(), bound: distinct as usize }
    }

    fn by_sorting(keys: &[u64]) -> Self {
        let mut sorted: Vec<(u64, u32)> = keys.iter().copied().zip(0..).collect();
        sorted.par_sort_unstable_by_key(|&(key, _)| key);
        let mut ranks = Self { of_row: vec![0; keys.len()], bound: 0 };
        for equal in sorted.chunk_by(|a, b| a.0 == b.0) {
            for &(_, row) in equal {
                ranks.of_row[row as usize] = ranks.bound as u32;
            }
            ranks.bound += 1;
        }
        ranks
    }

    /// Ids on one scale for two tables, each given as its number of rows and its columns.
    pub(crate) fn shared(left: (usize, &[CodeColumn]), right: (usize, &[CodeColumn])) -> [Self; 2] {
        let rows = left.0 + right.0;
        if let Some(bound) = dense_bound(rows, left.1) {
            return [left, right].map(|(rows, columns)| Self { of_row: positions(rows, columns), bound });
        }
        let stacked: Vec<_> = left.1.iter().zip(right.1).map(|(l, r)| ([l.0, r.0].concat(), l.1)).collect();
        let mut ranks = GroupIds::ranked(rows, stacked.iter().map(|(codes, size)| (codes.as_slice(), *size)));
        let right = ranks.of_row.split_off(left.0);
        [ranks.of_row, right].map(|of_row| Self { of_row, bound: ranks.bound })
    }

    /// The total of `values` for each key.
    pub fn sum(&self, values: &[f64]) -> Vec<f64> {
        sum_by(&self.of_row, self.bound, values)
    }

    /// For each group, the value of a column that is constant within groups.
    pub fn pick(&self, values: &[u32]) -> Vec<u32> {
        let mut picked = vec![0; self.bound];
        for (&group, &value) in self.of_row.iter().zip(values) {
            picked[group as usize] = value;
        }
        picked
    }

    /// For each key that occurs, one row that has it.
    pub fn examples(&self) -> Vec<u32> {
        let mut examples = vec![0; self.bound];
        for (&key, row) in self.of_row.iter().zip(0..) {
            examples[key as usize] = row;
        }
        examples
    }

    pub(crate) fn buckets(&self) -> Buckets {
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

/// The values of the listed rows.
pub(crate) fn take<T: Copy>(values: &[T], rows: &[u32]) -> Vec<T> {
    rows.iter().map(|&row| values[row as usize]).collect()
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
fn dense_bound(rows: usize, columns: &[CodeColumn]) -> Option<usize> {
    let cells = columns.iter().try_fold(1_usize, |cells, column| cells.checked_mul(column.1))?;
    (cells <= (3 * rows + 256).min(u32::MAX as usize)).then_some(cells)
}

fn positions(rows: usize, columns: &[CodeColumn]) -> Vec<u32> {
    let mut columns = columns.iter().filter(|column| column.1 > 1);
    let mut keys = columns.next().map_or_else(|| vec![0; rows], |column| column.0.to_vec());
    for &(codes, size) in columns {
        for (key, code) in keys.iter_mut().zip(codes) {
            *key = *key * size as u32 + code;
        }
    }
    keys
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use rand::{Rng, SeedableRng};
    use rand_xoshiro::Xoshiro256PlusPlus;

    use super::*;

    #[test]
    fn ranks_are_positions_among_the_sorted_distinct_rows() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        // Small keys, keys too sparse for the bitmap, and keys wider than 64 bits.
        for (width, size) in [(0, 1), (3, 4), (3, 1000), (9, 1 << 20), (200, 3)] {
            let mut column = || (0..300).map(|_| rng.random_range(0..2) * (size as u32 - 1)).collect();
            let columns: Vec<Vec<u32>> = (0..width).map(|_| column()).collect();
            let rows = (0..300).map(|r| columns.iter().map(|c| c[r]).collect_vec()).collect_vec();
            let distinct = rows.iter().sorted().dedup().collect_vec();

            let ranks = GroupIds::ranked(300, columns.iter().map(|c| (c.as_slice(), size)));
            assert_eq!(ranks.bound, distinct.len());
            assert!(rows.iter().zip(ranks.of_row).all(|(row, rank)| distinct[rank as usize] == row));
        }
    }
}
