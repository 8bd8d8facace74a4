//! Schemas, batches and errors as clients get them.

use std::error::Error;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use arrow::ipc::writer::IpcWriteOptions;
use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::error::FlightError;
use arrow_flight::{FlightData, IpcMessage, SchemaAsIpc};
use bytes::Bytes;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::SendableRecordBatchStream;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt, future};
use itertools::Itertools;
use tonic::{Code, Status};

use crate::util::batches::cast_batch;

/// An error travels in a header, percent-encoded, and gRPC clients drop headers over 8 KiB.
const MAX_ERROR_BYTES: usize = 2400;
/// Half of what gRPC clients take by default.
const MESSAGE_BYTES: usize = 2 << 20;

pub(super) type Messages<T> = BoxStream<'static, Result<T, Status>>;

/// JDBC reads neither view types nor dictionaries.
fn plain_type(data_type: &DataType) -> DataType {
    let plain = |field: &FieldRef| Arc::new(plain_field(field));
    match data_type {
        DataType::Utf8View => DataType::Utf8,
        DataType::BinaryView => DataType::Binary,
        DataType::Dictionary(_, values) => plain_type(values),
        DataType::RunEndEncoded(_, values) => plain_type(values.data_type()),
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::ListView(item)
        | DataType::LargeListView(item) => DataType::List(plain(item)),
        DataType::FixedSizeList(item, size) => DataType::FixedSizeList(plain(item), *size),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(plain).collect()),
        DataType::Map(entries, sorted) => DataType::Map(plain(entries), *sorted),
        other => other.clone(),
    }
}

fn plain_field(field: &FieldRef) -> Field {
    let mut field = field.as_ref().clone().with_data_type(plain_type(field.data_type()));
    // JDBC takes a result's precision and scale from the metadata, not from the type.
    if let DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) =
        *field.data_type()
    {
        field.metadata_mut().insert("ARROW:FLIGHT:SQL:PRECISION".into(), precision.to_string());
        field.metadata_mut().insert("ARROW:FLIGHT:SQL:SCALE".into(), scale.to_string());
    }
    field
}

pub(super) fn plain_schema(schema: &Schema) -> Schema {
    Schema::new(schema.fields().iter().map(plain_field).collect::<Vec<_>>())
}

/// Every column is nullable: DataFusion's plans disagree on that from stage to stage, and ADBC rejects a
/// stream that differs from what was announced.
pub(super) fn result_schema(schema: &Schema, estimating_cubes: &[String]) -> Schema {
    let fields: Vec<_> = schema.fields().iter().map(|field| plain_field(field).with_nullable(true)).collect();
    let mut schema = Schema::new(fields);
    if !estimating_cubes.is_empty() {
        schema.metadata.insert("synopsis.estimated".into(), "true".into());
        schema.metadata.insert("synopsis.cubes".into(), estimating_cubes.join(", "));
    }
    schema
}

pub(super) fn schema_bytes(schema: &Schema) -> Result<Bytes> {
    Ok(IpcMessage::try_from(SchemaAsIpc::new(schema, &IpcWriteOptions::default()))?.0)
}

/// Returns once the first rows are there. By then a fit is stored, and an early error is the call's own.
pub(super) async fn send_result(
    schema: SchemaRef,
    batches: SendableRecordBatchStream,
) -> Result<Messages<FlightData>> {
    let mut batches = batches.try_filter(|batch| future::ready(batch.num_rows() > 0)).fuse();
    let first = batches.try_next().await?;
    let sent = Arc::clone(&schema);
    let convert = move |batch: Result<RecordBatch>| cast_batch(&batch?, &sent);
    Ok(send(schema, stream::iter(first.map(Ok)).chain(batches).map(convert)))
}

pub(super) fn send(
    schema: SchemaRef,
    batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
) -> Messages<FlightData> {
    let pieces =
        batches.map(|batch| Ok::<_, DataFusionError>(stream::iter(split(batch?)?).map(Ok))).try_flatten();
    let encoder = FlightDataEncoderBuilder::new().with_schema(schema).with_max_flight_data_size(usize::MAX);
    encoder.build(pieces.map_err(|error| FlightError::from(status(error)))).map_err(Status::from).boxed()
}

/// Pieces of at most [`MESSAGE_BYTES`], or of one row. arrow-flight's own split takes all rows to be of one size.
fn split(batch: RecordBatch) -> Result<Vec<RecordBatch>> {
    let (rows, pieces) = (batch.num_rows(), slice_bytes(&batch).div_ceil(MESSAGE_BYTES));
    if pieces <= 1 || rows <= 1 {
        return Ok(vec![batch]);
    }
    let (step, is_nested) =
        (rows.div_ceil(pieces), batch.columns().iter().any(|column| column.data_type().is_nested()));
    let piece = |start: usize| {
        let end = rows.min(start + step);
        // A slice of a list would still count the items of all rows.
        split(match is_nested {
            true => take_record_batch(&batch, &UInt64Array::from_iter_values(start as u64..end as u64))?,
            false => batch.slice(start, end - start),
        })
    };
    (0..rows).step_by(step).map(piece).flatten_ok().collect()
}

/// The bytes of the batch's own rows, whatever buffers it shares with others.
pub(super) fn slice_bytes(batch: &RecordBatch) -> usize {
    let bytes = |column: &ArrayRef| {
        column.to_data().get_slice_memory_size().unwrap_or(column.get_buffer_memory_size())
    };
    batch.columns().iter().map(bytes).sum()
}

/// Wraps any error. A [`Status`] reaches the client as it is.
pub(super) fn external(error: impl Error + Send + Sync + 'static) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

pub(super) fn status(error: DataFusionError) -> Status {
    let mut causes = std::iter::successors(Some(&error as &dyn Error), |&cause| cause.source());
    let (code, mut message) = match causes.find_map(|cause| cause.downcast_ref::<Status>()) {
        Some(status) => (status.code(), status.message().to_string()),
        None => (code(&error), error.strip_backtrace()),
    };
    if message.len() > MAX_ERROR_BYTES {
        message.truncate(message.floor_char_boundary(MAX_ERROR_BYTES));
        message.push_str("...");
    }
    Status::new(code, message)
}

fn code(error: &DataFusionError) -> Code {
    match error.find_root() {
        DataFusionError::ResourcesExhausted(_) => Code::ResourceExhausted,
        DataFusionError::NotImplemented(_) => Code::Unimplemented,
        DataFusionError::Internal(_) | DataFusionError::ExecutionJoin(_) => Code::Internal,
        _ => Code::InvalidArgument,
    }
}
