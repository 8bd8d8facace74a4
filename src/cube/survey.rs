//! The pass that looks at a table's columns before a cube chooses them and their bins.

use std::collections::BTreeSet;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::Result;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::columns::numbers::value_type;
use crate::exec::pass::Pass;
use crate::ordered::histogram::Histogram;
use crate::ordered::keys::{is_ordered, to_keys};

/// The smallest hashes of this many values count the distinct ones to within 3%.
const HASHES: usize = 1024;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Survey {
    pub columns: usize,
    /// The most buckets of a histogram.
    pub buckets: usize,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Profile {
    pub rows: f64,
    /// Those that are not NULL.
    pub values: f64,
    pub text_bytes: f64,
    /// `None` unless all values have keys.
    pub histogram: Option<Histogram>,
    smallest_hashes: BTreeSet<u64>,
}

impl Profile {
    pub fn distinct(&self) -> f64 {
        match (self.histogram.as_ref().and_then(Histogram::distinct), self.smallest_hashes.last()) {
            (Some(distinct), _) => distinct as f64,
            (_, Some(&last)) if self.smallest_hashes.len() == HASHES => {
                ((HASHES - 1) as f64 * u64::MAX as f64 / last as f64).min(self.values)
            }
            _ => self.smallest_hashes.len() as f64,
        }
    }

    fn add_hashes(&mut self, hashes: impl Iterator<Item = u64>) {
        let limit =
            |kept: &BTreeSet<u64>| kept.last().copied().filter(|_| kept.len() == HASHES).unwrap_or(u64::MAX);
        // A column of few values would search the set for every row, so recent hashes are remembered apart.
        let (mut below, mut recent) = (limit(&self.smallest_hashes), [u64::MAX; 512]);
        for hash in hashes {
            if hash < below
                && std::mem::replace(&mut recent[hash as usize % 512], hash) != hash
                && self.smallest_hashes.insert(hash)
            {
                if self.smallest_hashes.len() > HASHES {
                    self.smallest_hashes.pop_last();
                }
                below = limit(&self.smallest_hashes);
            }
        }
    }

    fn add(&mut self, values: &ArrayRef) -> Result<()> {
        self.rows += values.len() as f64;
        self.values += (values.len() - values.logical_null_count()) as f64;
        if let Some(keys) = is_ordered(values.data_type()).then(|| to_keys(values).ok()).flatten() {
            self.add_hashes(keys.iter().flatten().map(|key| xxh3_64(&key.to_le_bytes())));
            self.histogram
                .iter_mut()
                .for_each(|histogram| keys.iter().flatten().for_each(|key| histogram.add(key)));
            return Ok(());
        }
        self.histogram = None;
        let texts = cast(values, &DataType::Utf8View)?;
        let texts = || texts.as_string_view().iter().flatten();
        self.add_hashes(texts().map(|text| xxh3_64(text.as_bytes())));
        self.text_bytes += texts().map(str::len).sum::<usize>() as f64;
        Ok(())
    }
}

/// Whether a survey can profile a column of this type.
pub(super) fn is_surveyed(data_type: &DataType) -> bool {
    let data_type = value_type(data_type);
    is_ordered(data_type) || data_type.is_string() || *data_type == DataType::Boolean
}

impl Pass for Survey {
    const NAME: &str = "survey_columns";
    type State = Vec<Profile>;
    type Scratch = ();

    fn start(&self) -> Vec<Profile> {
        let histogram = Some(Histogram::new(self.buckets));
        vec![
            Profile { rows: 0.0, values: 0.0, text_bytes: 0.0, histogram, smallest_hashes: BTreeSet::new() };
            self.columns
        ]
    }

    fn add(&self, profiles: &mut Vec<Profile>, _: &mut (), columns: &[ArrayRef]) -> Result<()> {
        profiles.iter_mut().zip(columns).try_for_each(|(profile, values)| profile.add(values))
    }

    fn merge(&self, profiles: &mut Vec<Profile>, others: Vec<Profile>) {
        for (profile, other) in profiles.iter_mut().zip(others) {
            profile.rows += other.rows;
            profile.values += other.values;
            profile.text_bytes += other.text_bytes;
            profile.add_hashes(other.smallest_hashes.into_iter());
            profile.histogram = profile.histogram.take().zip(other.histogram).map(|(mut ours, theirs)| {
                ours.merge(theirs);
                ours
            });
        }
    }
}
