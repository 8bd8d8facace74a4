//! The cube file. `docs/file-format.md` describes its layout.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, new_empty_array};
use arrow::buffer::{Buffer, OffsetBuffer};
use arrow::datatypes::{DataType, FieldRef};
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use arrow::ipc::{MetadataVersion, root_as_message};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err, plan_err};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::logical_expr::CreateExternalTable;
use itertools::Itertools;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use serde::{Deserialize, Serialize};
use synopsis_numerics::Synopsis;

use super::{Columns, Cube, CubeTable, Dimension};
use crate::columns::members::Encoder;
use crate::columns::numbers::value_type;
use crate::exec::{compute, from_numerics};
use crate::lineage::Source;

const MAGIC: &[u8; 8] = b"SYNCUBE\n";
const VERSION: u32 = 1;
/// zstd's strongest level takes about a second for every 3 MB, so large headers get a quicker one.
const SMALL_HEADER: usize = 1 << 20;

/// All but the model.
#[derive(Serialize, Deserialize)]
struct Header {
    source: Source,
    dimensions: usize,
    /// An Arrow IPC stream of one row, with a list of members for each column of the cube.
    columns: Vec<u8>,
}

impl Cube {
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = file_head(&self.columns, &self.source)?;
        bytes.extend(self.synopsis.to_bytes().map_err(from_numerics)?);
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        self.file_size.get_or_init(|| bytes.len());
        Ok(bytes)
    }

    pub fn file_size(&self) -> Result<usize> {
        self.file_size.get().map_or_else(|| Ok(self.to_bytes()?.len()), |&size| Ok(size))
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let Some((version, rest)) = bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk) else {
            return exec_err!("this is not a cube file. cube_save writes those");
        };
        let version = u32::from_le_bytes(*version);
        if version != VERSION {
            return exec_err!(
                "the cube file has format version {version}, and this release reads version {VERSION}. \
                 Upgrade datafusion-synopsis"
            );
        }
        let (body, checksum) = rest.split_last_chunk().ok_or_else(|| damaged("it is cut short"))?;
        if crc32fast::hash(&bytes[..bytes.len() - checksum.len()]) != u32::from_le_bytes(*checksum) {
            return Err(damaged("its checksum is wrong"));
        }

        let (header, model): (&[u8], _) = postcard::take_from_bytes(body).map_err(damaged)?;
        let header: Header =
            postcard::from_bytes(&zstd::decode_all(header).map_err(damaged)?).map_err(damaged)?;
        let columns = decode_columns(header.columns, header.dimensions).map_err(damaged)?;
        let synopsis = Synopsis::from_bytes(model).map_err(|error| damaged(from_numerics(error)))?;
        let shape = columns.dimensions.iter().map(|dimension| dimension.members.len());
        if !shape.eq(synopsis.shape().iter().copied()) || columns.measures.len() != synopsis.measures() {
            return Err(damaged("its model does not fit its columns"));
        }
        check_columns(&columns).map_err(damaged)?;
        Ok(Self { file_size: bytes.len().into(), ..Self::new(columns, synopsis, header.source) })
    }
}

/// The size of a cube's file, less its model's.
pub(super) fn bytes_beside_model(columns: &Columns, source: &Source) -> Result<usize> {
    Ok(file_head(columns, source)?.len() + size_of::<u32>())
}

/// The bytes before the model.
fn file_head(columns: &Columns, source: &Source) -> Result<Vec<u8>> {
    let header = Header {
        source: source.clone(),
        dimensions: columns.dimensions.len(),
        columns: encode_columns(columns)?,
    };
    let external = |error| DataFusionError::External(Box::new(error));
    let header = postcard::to_stdvec(&header).map_err(external)?;
    let header = zstd::bulk::compress(&header, if header.len() <= SMALL_HEADER { 19 } else { 3 })?;
    postcard::to_extend(&header, [MAGIC.as_slice(), &VERSION.to_le_bytes()].concat()).map_err(external)
}

fn damaged(cause: impl std::fmt::Display) -> DataFusionError {
    exec_datafusion_err!("the cube file is damaged: {cause}. Restore it from a copy, or fit the cube again")
}

fn encode_columns(columns: &Columns) -> Result<Vec<u8>> {
    let list = |field: &FieldRef, members: ArrayRef| -> Result<(&str, ArrayRef)> {
        let offsets = OffsetBuffer::from_lengths([members.len()]);
        Ok(("", Arc::new(ListArray::try_new(Arc::clone(field), offsets, members, None)?)))
    };
    let dimensions = columns.dimensions.iter().map(|d| list(&d.field, Arc::clone(&d.members)));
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

fn decode_columns(bytes: Vec<u8>, dimensions: usize) -> Result<Columns> {
    if !is_plain_ipc(&bytes).unwrap_or(false) {
        return exec_err!("its columns cannot be read");
    }
    // Unlike a reader, the decoder allocates nothing on a length's say-so. It does panic at some malformed types.
    let decoded =
        catch_unwind(AssertUnwindSafe(|| StreamDecoder::new().decode(&mut Buffer::from_vec(bytes))));
    let Some(batch) = decoded.ok().transpose()?.flatten() else {
        return exec_err!("its columns cannot be read");
    };
    let mut columns = Columns { dimensions: vec![], measures: vec![] };
    for list in batch.columns() {
        let DataType::List(field) = list.data_type() else { return exec_err!("a column is no list") };
        let (field, members) = (Arc::clone(field), Arc::clone(list.as_list::<i32>().values()));
        if columns.dimensions.len() < dimensions {
            columns.dimensions.push(Dimension { field, members });
        } else {
            columns.measures.push(field);
        }
    }
    Ok(columns)
}

/// Checks what a fit ensures, and queries rely on.
fn check_columns(columns: &Columns) -> Result<()> {
    if !columns.schema().fields().iter().map(|field| field.name()).all_unique() {
        return exec_err!("two columns have one name");
    }
    if columns.measures.iter().any(|field| !value_type(field.data_type()).is_numeric()) {
        return exec_err!("a measure is not numeric");
    }
    for Dimension { field, members } in &columns.dimensions {
        if Encoder::knowing(members)?.distinct() != members.len() {
            return exec_err!("{} repeats a member", field.name());
        }
    }
    Ok(())
}

/// Where a cube file lies, in any of the session's object stores.
pub(crate) struct CubeFile {
    store: Arc<dyn ObjectStore>,
    path: Path,
    location: String,
}

impl CubeFile {
    pub fn at(location: &str, session: &dyn Session) -> Result<Self> {
        let url = ListingTableUrl::parse(location)?;
        if url.is_collection() || url.get_glob().is_some() {
            return plan_err!("{location} is a folder or a pattern, but a cube is one file. Name the file");
        }
        let store = session.runtime_env().object_store(&url)?;
        Ok(Self { store, path: url.prefix().clone(), location: location.to_string() })
    }

    pub async fn read(&self) -> Result<Cube> {
        let read = async {
            // A wrong path may lead to a file of any size, so look at its first bytes before the rest.
            let mut bytes = self.store.get_range(&self.path, 0..MAGIC.len() as u64).await?;
            if bytes == MAGIC.as_slice() {
                bytes = self.store.get(&self.path).await?.bytes().await?;
            }
            compute(move |_| Cube::from_bytes(&bytes)).await
        };
        read.await.map_err(|error| error.context(format!("cannot open the cube file {}", self.location)))
    }

    /// Whether there is something here that a write would destroy.
    pub async fn exists(&self) -> Result<bool> {
        match self.store.head(&self.path).await {
            Ok(file) => Ok(file.size > 0),
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    /// Object stores write a file whole or not at all.
    pub async fn write(&self, bytes: Vec<u8>) -> Result<()> {
        self.store.put(&self.path, bytes.into()).await?;
        Ok(())
    }
}

/// `CREATE EXTERNAL TABLE x STORED AS CUBE LOCATION 'x.cube'`.
#[derive(Debug)]
pub(crate) struct CubeFactory;

#[async_trait]
impl TableProviderFactory for CubeFactory {
    async fn create(
        &self,
        session: &dyn Session,
        command: &CreateExternalTable,
    ) -> Result<Arc<dyn TableProvider>> {
        let plain = command.schema.fields().is_empty()
            && command.table_partition_cols.is_empty()
            && command.order_exprs.is_empty()
            && command.options.is_empty()
            && !command.unbounded;
        let ([location], true) = (command.locations.as_slice(), plain) else {
            return plan_err!(
                "STORED AS CUBE takes one LOCATION, and no columns, order, partitions or options"
            );
        };
        let cube = CubeFile::at(location, session)?.read().await?;
        Ok(Arc::new(CubeTable::new(command.name.table(), Arc::new(cube))))
    }
}
