//! The cube file. `docs/file-format.md` describes its layout.

use datafusion::common::{DataFusionError, Result, exec_err};
use serde::{Deserialize, Serialize};
use synopsis_numerics::{Error, Section, Sections, Synopsis, Tag, format};

use super::columns::Columns;
use super::columns_file::{check_columns, decode_columns, encode_columns};
use super::details_file::StoredDetails;
use super::fitted::Cube;
use crate::exec::from_numerics;
use crate::lineage::Source;

pub(super) const MAGIC: &[u8; 8] = b"SYNCUBE\n";
const VERSION: u32 = 2;
const SOURCE: Tag = *b"SRCE";

#[derive(Serialize, Deserialize)]
struct StoredColumns {
    dimensions: u32,
    ipc: Vec<u8>,
}

impl Section for StoredColumns {
    const TAG: Tag = *b"COLS";
}

/// What follows a file's version.
enum Body<'a> {
    /// With its checksum checked and taken off.
    Version1(&'a [u8]),
    Sections(&'a [u8]),
}

impl Cube {
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut sections = format::write(&self.synopsis).map_err(from_numerics)?;
        sections.extend(own_sections(&self.columns, &self.source)?);
        file(&sections).inspect(|bytes| _ = self.file_size.set(bytes.len()))
    }

    pub fn file_size(&self) -> Result<usize> {
        self.file_size.get().map_or_else(|| Ok(self.to_bytes()?.len()), |&size| Ok(size))
    }

    /// Checks a file's version and checksums, and decodes nothing.
    pub fn verify(bytes: &[u8]) -> Result<()> {
        match body(bytes)? {
            Body::Version1(_) => Ok(()),
            Body::Sections(bytes) => Sections::verify(bytes).map_err(from_numerics),
        }
    }

    /// The margins and the model of a current file are decoded when a query first needs them.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let mut details: Option<StoredDetails> = None;
        let (columns, source, synopsis) = match body(bytes)? {
            Body::Version1(bytes) => read_version_1(bytes)?,
            Body::Sections(bytes) => {
                let mut sections = Sections::from_bytes(bytes).map_err(from_numerics)?;
                let columns = sections.take().map_err(from_numerics)?;
                details = sections.get().map_err(from_numerics)?;
                drop(sections.take_bytes(StoredDetails::TAG));
                let source =
                    Source::decode(&sections.take_bytes(SOURCE).map_err(from_numerics)?).map_err(damaged)?;
                (columns, source, format::read(sections).map_err(from_numerics)?)
            }
        };
        let mut columns = decode_columns(columns.ipc, columns.dimensions as usize).map_err(damaged)?;
        details
            .map_or(Ok(()), |details| details.restore(&mut columns))
            .and_then(|()| check_columns(&columns))
            .map_err(damaged)?;
        let shape = columns.dimensions.iter().map(|dimension| dimension.members.len());
        if !shape.eq(synopsis.shape().iter().copied())
            || columns.measures.len() + columns.centres.len() != synopsis.measures()
        {
            return Err(damaged("its model does not fit its columns"));
        }
        Ok(Self { file_size: bytes.len().into(), ..Self::new(columns, synopsis, source) })
    }
}

/// The size of a cube's file, less its model's.
pub(super) fn bytes_beside_model(columns: &Columns, source: &Source) -> Result<usize> {
    Ok(file(&own_sections(columns, source)?)?.len())
}

fn own_sections(columns: &Columns, source: &Source) -> Result<Sections> {
    let mut sections = Sections::default();
    StoredDetails::of(columns)?
        .iter()
        .try_for_each(|details| sections.put(details))
        .map_err(from_numerics)?;
    let columns =
        StoredColumns { dimensions: columns.dimensions.len() as u32, ipc: encode_columns(columns)? };
    sections.put(&columns).map_err(from_numerics)?;
    sections.put_bytes(SOURCE, &source.encode()?).map_err(from_numerics)?;
    Ok(sections)
}

fn file(sections: &Sections) -> Result<Vec<u8>> {
    Ok([MAGIC.as_slice(), &VERSION.to_le_bytes(), &sections.to_bytes().map_err(from_numerics)?].concat())
}

fn body(bytes: &[u8]) -> Result<Body<'_>> {
    let Some((version, rest)) = bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk) else {
        return exec_err!("this is not a cube file. cube_save writes those");
    };
    match u32::from_le_bytes(*version) {
        VERSION => Ok(Body::Sections(rest)),
        1 => {
            let (body, checksum) = rest.split_last_chunk().ok_or_else(|| damaged("it is cut short"))?;
            let is_sound =
                crc32fast::hash(&bytes[..bytes.len() - checksum.len()]) == u32::from_le_bytes(*checksum);
            is_sound.then_some(Body::Version1(body)).ok_or_else(|| damaged("its checksum is wrong"))
        }
        version => exec_err!(
            "the cube file has format version {version}, and this release reads versions up to {VERSION}. \
             Upgrade datafusion-synopsis"
        ),
    }
}

/// A compressed header, and then the model.
fn read_version_1(body: &[u8]) -> Result<(StoredColumns, Source, Synopsis)> {
    let (header, model): (&[u8], _) = postcard::take_from_bytes(body).map_err(damaged)?;
    let header = synopsis_numerics::decompress(header).map_err(from_numerics)?;
    let (source, dimensions, ipc): (crate::lineage::v1::Source, _, _) =
        postcard::from_bytes(&header).map_err(damaged)?;
    Ok((StoredColumns { dimensions, ipc }, source.into(), format::v1::read(model).map_err(from_numerics)?))
}

fn damaged(cause: impl std::fmt::Display) -> DataFusionError {
    from_numerics(Error::damaged(cause))
}
