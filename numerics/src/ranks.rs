//! Numbers the distinct rows of columns of small integers, in lexicographic order.

use rayon::prelude::*;

use crate::keys::sum_by;

/// A bitmap beats sorting while it has at most this many bits for each row.
const BITS_PER_ROW: u64 = 256;

/// Each row's rank among the distinct rows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ranks {
    pub of_row: Vec<u32>,
    pub distinct: usize,
}

impl Ranks {
    /// Each of the `columns` is `rows` codes, and a bound that they are all below.
    pub fn new<'a>(rows: usize, columns: impl IntoIterator<Item = (&'a [u32], usize)>) -> Self {
        let mut keys = vec![0_u64; rows];
        let mut bound = 1_u64;
        for (codes, size) in columns {
            let size = size as u64;
            if bound.checked_mul(size).is_none() {
                let prefix = Self::of_keys(&keys, bound);
                if prefix.distinct == rows {
                    return prefix;
                }
                keys = prefix.of_row.into_iter().map(u64::from).collect();
                bound = prefix.distinct as u64;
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
        Self { of_row: keys.iter().map(rank).collect(), distinct: distinct as usize }
    }

    fn by_sorting(keys: &[u64]) -> Self {
        let mut sorted: Vec<(u64, u32)> = keys.iter().copied().zip(0..).collect();
        sorted.par_sort_unstable_by_key(|&(key, _)| key);
        let mut ranks = Self { of_row: vec![0; keys.len()], distinct: 0 };
        for equal in sorted.chunk_by(|a, b| a.0 == b.0) {
            for &(_, row) in equal {
                ranks.of_row[row as usize] = ranks.distinct as u32;
            }
            ranks.distinct += 1;
        }
        ranks
    }

    /// The total of `values` for each rank.
    pub(crate) fn sum(&self, values: &[f64]) -> Vec<f64> {
        sum_by(&self.of_row, self.distinct, values)
    }

    /// For each rank, the value of a column that is constant within ranks.
    pub fn pick(&self, values: &[u32]) -> Vec<u32> {
        let mut picked = vec![0; self.distinct];
        for (&rank, &value) in self.of_row.iter().zip(values) {
            picked[rank as usize] = value;
        }
        picked
    }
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

            let ranks = Ranks::new(300, columns.iter().map(|c| (c.as_slice(), size)));
            assert_eq!(ranks.distinct, distinct.len());
            assert!(rows.iter().zip(ranks.of_row).all(|(row, rank)| distinct[rank as usize] == row));
        }
    }
}
