//! A `DOUBLE` cannot hold every `BIGINT` or `DECIMAL`. So that real rows come back as they were, the bits
//! of such values travel beside their rounded ones, in words that the numerics copy and never read.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, Float64Array, make_array};
use arrow::buffer::Buffer;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::Result;

/// The number of words that a value needs beside its `DOUBLE`.
pub(super) fn words(data_type: &DataType) -> usize {
    match data_type {
        DataType::Float64 => 0,
        other => other.primitive_width().unwrap_or(0) / size_of::<u64>(),
    }
}

/// A column for each word.
pub(super) fn pack(column: &ArrayRef) -> Vec<Vec<f64>> {
    let (words, data) = (words(column.data_type()), column.to_data());
    let word = |word: usize| {
        let all = &data.buffers()[0].typed_data::<f64>()[data.offset() * words..][..data.len() * words];
        let values = all.chunks_exact(words).map(|value| value[word]);
        // What lies under a NULL must not make equal rows differ.
        match data.nulls() {
            Some(nulls) => values.zip(nulls).map(|(value, valid)| if valid { value } else { 0.0 }).collect(),
            None => values.collect(),
        }
    };
    (0..words).map(word).collect()
}

/// The column of this type that has the `rounded` values, from its `words` row by row.
pub(super) fn unpack(data_type: &DataType, rounded: Float64Array, words: Vec<f64>) -> Result<ArrayRef> {
    let values: ArrayRef = match words.is_empty() {
        true => Arc::new(rounded),
        false => {
            let data = ArrayData::builder(data_type.clone()).len(rounded.len());
            let data = data.nulls(rounded.nulls().cloned()).add_buffer(Buffer::from_vec(words));
            make_array(data.align_buffers(true).build()?)
        }
    };
    Ok(cast(&values, data_type)?)
}
