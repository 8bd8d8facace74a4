//! Results as CSV or JSON. Each batch is written by itself, so that many can be written at once.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::json::writer::{JsonArray, JsonFormat, LineDelimited};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use arrow::{csv, json};

use crate::cli::error::Result;

/// Writes a batch, given whether it is the first of its result. Only the first may be empty.
pub type Encode = fn(&RecordBatch, bool) -> Result<Vec<u8>>;

pub fn csv(batch: &RecordBatch, is_first: bool) -> Result<Vec<u8>> {
    let flat = |column: &ArrayRef| -> Result<ArrayRef> {
        if !column.data_type().is_nested() {
            return Ok(Arc::clone(column));
        }
        let formatter = ArrayFormatter::try_new(column, &FormatOptions::default())?;
        Ok(Arc::new(StringArray::from_iter_values(
            (0..column.len()).map(|row| formatter.value(row).to_string()),
        )))
    };
    let names = batch.schema_ref().fields().iter().map(|field| field.name());
    let columns = batch.columns().iter().map(flat).collect::<Result<Vec<_>>>()?;
    let mut writer = csv::WriterBuilder::new().with_header(is_first).build(vec![]);
    writer.write(&RecordBatch::try_from_iter(names.zip(columns))?)?;
    Ok(writer.into_inner())
}

pub fn json_lines(batch: &RecordBatch, _: bool) -> Result<Vec<u8>> {
    json::<LineDelimited>(batch)
}

/// The array is left open.
pub fn json_array(batch: &RecordBatch, is_first: bool) -> Result<Vec<u8>> {
    let mut text = json::<JsonArray>(batch)?;
    text.splice(..text.len().min(1), if is_first { *b"[" } else { *b"," });
    Ok(text)
}

fn json<F: JsonFormat>(batch: &RecordBatch) -> Result<Vec<u8>> {
    let mut writer = json::WriterBuilder::new().with_explicit_nulls(true).build::<_, F>(vec![]);
    writer.write(batch)?;
    Ok(writer.into_inner())
}
