//! A cube's columns and their members as bytes: an Arrow IPC stream of one row, with a list of members for each.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, new_empty_array};
use arrow::buffer::{Buffer, OffsetBuffer};
use arrow::datatypes::{DataType, FieldRef};
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use arrow::ipc::{MetadataVersion, root_as_message};
use datafusion::common::{Result, exec_err};
use itertools::Itertools;

use super::columns::{Columns, Dimension};
use crate::columns::members::Encoder;
use crate::columns::numbers::value_type;

pub(super) fn encode_columns(columns: &Columns) -> Result<Vec<u8>> {
    let list = |field: &FieldRef, members: ArrayRef| -> Result<(&str, ArrayRef)> {
        let offsets = OffsetBuffer::from_lengths([members.len()]);
        Ok(("", Arc::new(ListArray::try_new(Arc::clone(field), offsets, members, None)?)))
    };
    let dimensions = columns.dimensions.iter().map(|d| match d.highest {
        // Bins are stored with the details, in far fewer bytes.
        Some(_) => list(&d.field, new_empty_array(d.field.data_type())),
        None => list(&d.field, Arc::clone(&d.members)),
    });
    let measures = columns.measures.iter().map(|field| list(field, new_empty_array(field.data_type())));
    let batch = RecordBatch::try_from_iter(dimensions.chain(measures).collect::<Result<Vec<_>>>()?)?;
    let options = IpcWriteOptions::try_new(8, false, MetadataVersion::V5)?;
    let mut writer = StreamWriter::try_new_with_options(vec![], batch.schema_ref(), options)?;
    writer.write(&batch)?;
    Ok(writer.into_inner()?)
}

/// Whether every buffer of an IPC stream is uncompressed and lies in its message, which Arrow takes on trust.
fn is_plain_ipc(mut stream: &[u8]) -> Option<bool> {
    loop {
        // A message is a marker, a length, that much metadata, and a body. Length 0 ends the stream.
        let (length, rest) = stream.strip_prefix(&[0xff; 4])?.split_first_chunk()?;
        let (metadata, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        if metadata.is_empty() {
            return Some(true);
        }
        let message = root_as_message(metadata).ok()?;
        stream = rest.get(usize::try_from(message.bodyLength()).ok()?..)?;
        let batch = message.header_as_record_batch().or_else(|| message.header_as_dictionary_batch()?.data());
        let Some(batch) = batch else { continue };
        let body = 0..=message.bodyLength();
        let fits = |buffer: &arrow::ipc::Buffer| {
            body.contains(&buffer.offset()) && (0..=body.end() - buffer.offset()).contains(&buffer.length())
        };
        if batch.compression().is_some() || !batch.buffers()?.iter().all(fits) {
            return Some(false);
        }
    }
}

/// The first `dimensions` of the columns are dimensions, and the rest are measures.
pub(super) fn decode_columns(bytes: Vec<u8>, dimensions: usize) -> Result<Columns> {
    if !is_plain_ipc(&bytes).unwrap_or(false) {
        return exec_err!("its columns cannot be read");
    }
    // Unlike a reader, the decoder allocates nothing on a length's say-so. It does panic at some malformed types.
    let decoded =
        catch_unwind(AssertUnwindSafe(|| StreamDecoder::new().decode(&mut Buffer::from_vec(bytes))));
    let Some(batch) = decoded.ok().transpose()?.flatten() else {
        return exec_err!("its columns cannot be read");
    };
    let mut columns = Columns::default();
    for list in batch.columns() {
        let DataType::List(field) = list.data_type() else { return exec_err!("a column is no list") };
        let (field, members) = (Arc::clone(field), Arc::clone(list.as_list::<i32>().values()));
        if columns.dimensions.len() < dimensions {
            columns.dimensions.push(Dimension::new(field, members));
        } else {
            columns.measures.push(field);
        }
    }
    Ok(columns)
}

/// Checks what a fit ensures, and queries rely on.
pub(super) fn check_columns(columns: &Columns) -> Result<()> {
    if !columns.schema().fields().iter().map(|field| field.name()).all_unique() {
        return exec_err!("two columns have one name");
    }
    if columns.measures.iter().any(|field| !value_type(field.data_type()).is_numeric()) {
        return exec_err!("a measure is not numeric");
    }
    for Dimension { field, members, .. } in &columns.dimensions {
        if Encoder::knowing(members)?.distinct() != members.len() {
            return exec_err!("{} repeats a member", field.name());
        }
    }
    Ok(())
}
