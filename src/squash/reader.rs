//! Turns a pass's Arrow columns into the numerics' rows.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use arrow::array::{Array, ArrayRef};
use datafusion::common::Result;
use itertools::{Itertools, izip};
use serde::{Deserialize, Serialize};
use synopsis_numerics::Error;
use synopsis_numerics::squash::{Batch, Key};

use super::payload;
use crate::exec::from_numerics;
use crate::rows::floats;
use crate::rows::keys::Groups;

/// The columns come in this order: the weights, the numbers as `DOUBLE`, the factors, the originals, the strata.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Reader {
    pub numbers: usize,
    /// For each factor, the code of each level.
    pub codes: Vec<BTreeMap<Key, usize>>,
    /// The continuous columns in their own types, if real rows are wanted.
    pub originals: usize,
    /// Whether each pattern of NULLs among the numbers is a stratum of its own.
    pub splits_nulls: bool,
}

/// What a partition has numbered so far.
#[derive(Default)]
pub(super) struct Numbering {
    strata: Strata,
    /// For each factor, its groups and the code of each.
    factors: Vec<(Groups, Vec<f64>)>,
}

impl Reader {
    /// Calls `add` with a batch, the number of each row's stratum, and the strata's keys.
    pub fn read<T>(
        &self,
        numbering: &mut Numbering,
        columns: &[ArrayRef],
        add: impl FnOnce(&Batch, &[usize], &[Key]) -> T,
    ) -> Result<T> {
        let weights = floats(&columns[0]);
        let (numbers, rest) = columns[1..].split_at(self.numbers);
        let (factors, rest) = rest.split_at(self.codes.len());
        let (originals, strata) = rest.split_at(self.originals);

        let mut values = numbers.iter().map(floats).collect_vec();
        numbering.factors.resize_with(factors.len(), Default::default);
        for (column, codes, (groups, known)) in izip!(factors, &self.codes, &mut numbering.factors) {
            let numbers = groups.number(std::slice::from_ref(column), weights.len())?;
            for key in &groups.keys[known.len()..] {
                known.push(*codes.get(key).ok_or_else(|| from_numerics(Error::changed_rows()))? as f64);
            }
            values.push(numbers.into_iter().map(|group| known[group]).collect());
        }
        values.extend(originals.iter().flat_map(payload::pack).map(Cow::Owned));
        let batch = Batch { columns: values.iter().map(AsRef::as_ref).collect(), weights: &weights };
        let splitting = if self.splits_nulls { numbers } else { &[] };
        let strata = numbering.strata.number(strata, splitting, weights.len())?;
        Ok(add(&batch, &strata, &numbering.strata.keys))
    }

    /// The part of a stratum's key that holds the values of its categorical columns.
    pub fn categories<'a>(&self, key: &'a Key) -> &'a [u8] {
        &key[..key.len() - if self.splits_nulls { self.numbers } else { 0 }]
    }
}

/// Numbers strata. A key is the categorical values, then a byte for each continuous column that is 1 for NULL.
#[derive(Default)]
struct Strata {
    groups: Groups,
    keys: Vec<Key>,
    numbers: HashMap<Key, usize>,
    /// For each group, the stratum of its rows without NULL, once there is one.
    complete: Vec<Option<usize>>,
}

impl Strata {
    fn number(
        &mut self,
        categorical: &[ArrayRef],
        continuous: &[ArrayRef],
        rows: usize,
    ) -> Result<Vec<usize>> {
        let mut numbers = self.groups.number(categorical, rows)?;
        self.complete.resize(self.groups.keys.len(), None);
        let with_nulls = continuous.iter().filter_map(|column| column.nulls()).collect_vec();
        let mut key = Key::new();
        for (row, number) in numbers.iter_mut().enumerate() {
            let (group, complete) = (*number, with_nulls.iter().all(|nulls| nulls.is_valid(row)));
            *number = match self.complete[group] {
                Some(stratum) if complete => stratum,
                _ => {
                    key.clone_from(&self.groups.keys[group]);
                    key.extend(continuous.iter().map(|column| u8::from(column.is_null(row))));
                    let stratum = self.number_of(&key);
                    self.complete[group] = self.complete[group].or(complete.then_some(stratum));
                    stratum
                }
            };
        }
        Ok(numbers)
    }

    fn number_of(&mut self, key: &Key) -> usize {
        self.numbers.get(key).copied().unwrap_or_else(|| {
            self.numbers.insert(key.clone(), self.keys.len());
            self.keys.push(key.clone());
            self.keys.len() - 1
        })
    }
}
