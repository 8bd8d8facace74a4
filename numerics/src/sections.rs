//! The container of a cube's file: tagged, checksummed sections, each read on its own.
//!
//! To store something new, implement [`Section`] for it, and [`put`](Sections::put) it among a fit's `sections`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// Four letters. A reader may skip a section that it does not know if the first is small, and not if it is a capital.
pub type Tag = [u8; 4];

/// Compressed bytes may expand to this many, and [`EXPANSION`] more for each, which bounds what a forged file takes.
const FREE_BYTES: usize = 64 << 20;
const EXPANSION: usize = 1024;
/// zstd's strongest level takes about a second for every 3 MB, so larger sections get a quicker one.
const SMALL_SECTION: usize = 1 << 20;
/// Starts a frame that zstd skips.
const SKIPPABLE_FRAME: u32 = 0x184d_2a50;

/// What is stored as a section of its own, in `postcard`'s encoding. Its fields are part of the file format.
pub trait Section: Serialize + DeserializeOwned {
    const TAG: Tag;
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Compression {
    None,
    Zstd,
}

/// A section as it lies in a file.
#[derive(Serialize, Deserialize)]
struct Frame<'a> {
    tag: Tag,
    compression: Compression,
    payload: &'a [u8],
    checksum: [u8; 4],
}

/// Sections by their tags. Clones share their bytes.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Sections(BTreeMap<Tag, (Compression, Arc<[u8]>)>);

impl Sections {
    pub fn put<T: Section>(&mut self, value: &T) -> Result<()> {
        self.put_bytes(T::TAG, &postcard::to_stdvec(value).map_err(cannot_write)?)
    }

    pub fn get<T: Section>(&self) -> Result<Option<T>> {
        self.bytes(T::TAG)?.map(|bytes| postcard::from_bytes(&bytes).map_err(Error::damaged)).transpose()
    }

    /// Removes and reads a section that must be there.
    pub fn take<T: Section>(&mut self) -> Result<T> {
        postcard::from_bytes(&self.take_bytes(T::TAG)?).map_err(Error::damaged)
    }

    /// Stores bytes, compressed if that makes them fewer.
    pub fn put_bytes(&mut self, tag: Tag, bytes: &[u8]) -> Result<()> {
        let level = if bytes.len() <= SMALL_SECTION { 19 } else { 3 };
        let mut packed = zstd::bulk::compress(bytes, level).map_err(cannot_write)?;
        let least = bytes.len().saturating_sub(FREE_BYTES).div_ceil(EXPANSION);
        if let Some(padding) = least.checked_sub(packed.len()) {
            packed.extend([SKIPPABLE_FRAME, padding as u32].map(u32::to_le_bytes).as_flattened());
            packed.resize(packed.len() + padding, 0);
        }
        let stored = if packed.len() < bytes.len() {
            (Compression::Zstd, packed.into())
        } else {
            (Compression::None, bytes.into())
        };
        self.0.insert(tag, stored);
        Ok(())
    }

    /// Stores bytes that have an entropy coding of their own.
    pub(crate) fn put_coded(&mut self, tag: Tag, bytes: Vec<u8>) {
        self.0.insert(tag, (Compression::None, bytes.into()));
    }

    pub fn take_bytes(&mut self, tag: Tag) -> Result<Vec<u8>> {
        let bytes = self.bytes(tag)?.map(Cow::into_owned);
        self.0.remove(&tag);
        bytes.ok_or_else(|| Error::damaged(format!("it lacks the section {}", tag.escape_ascii())))
    }

    fn bytes(&self, tag: Tag) -> Result<Option<Cow<'_, [u8]>>> {
        Ok(match self.0.get(&tag) {
            None => None,
            Some((Compression::None, bytes)) => Some(Cow::Borrowed(&bytes[..])),
            Some((Compression::Zstd, bytes)) => Some(decompress(bytes)?.into()),
        })
    }

    /// The first section that a reader may not skip.
    pub(crate) fn required(&self) -> Option<&Tag> {
        self.0.keys().find(|tag| !tag[0].is_ascii_lowercase())
    }

    /// Adds another's sections.
    pub fn extend(&mut self, others: Self) {
        self.0.extend(others.0);
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let frames = self.0.iter().map(|(&tag, &(compression, ref payload))| Frame {
            tag,
            compression,
            payload,
            checksum: checksum(tag, compression, payload),
        });
        postcard::to_stdvec(&frames.collect::<Vec<_>>()).map_err(cannot_write)
    }

    /// Checks every checksum, and decodes nothing.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let entry = |frame: Frame| (frame.tag, (frame.compression, frame.payload.into()));
        Ok(Self(checked_frames(bytes)?.into_iter().map(entry).collect()))
    }

    /// Fails where [`Self::from_bytes`] would, and copies nothing.
    pub fn verify(bytes: &[u8]) -> Result<()> {
        checked_frames(bytes).map(drop)
    }
}

fn checked_frames(bytes: &[u8]) -> Result<Vec<Frame<'_>>> {
    let (frames, rest): (Vec<Frame>, _) =
        postcard::take_from_bytes(bytes).map_err(|_| Error::damaged("it is cut short or garbled"))?;
    let is_sound = |frame: &Frame| frame.checksum == checksum(frame.tag, frame.compression, frame.payload);
    if !(rest.is_empty() && frames.iter().all(is_sound)) {
        return Err(Error::damaged("a checksum is wrong"));
    }
    Ok(frames)
}

fn checksum(tag: Tag, compression: Compression, payload: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    [&tag[..], &[compression as u8], payload].into_iter().for_each(|part| hasher.update(part));
    hasher.finalize().to_le_bytes()
}

fn cannot_write(error: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("a section of the cube file cannot be written: {error}"))
}

/// Expands zstd's frames, as far as a sound file can need.
pub fn decompress(bytes: &[u8]) -> Result<Vec<u8>> {
    let (limit, mut plain) = (bytes.len().saturating_mul(EXPANSION).saturating_add(FREE_BYTES), vec![]);
    let decoder = zstd::Decoder::with_buffer(bytes).map_err(Error::damaged)?;
    decoder.take((limit as u64).saturating_add(1)).read_to_end(&mut plain).map_err(Error::damaged)?;
    if plain.len() > limit {
        return Err(Error::damaged("a part of it expands to more than its bytes can hold"));
    }
    Ok(plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bomb_is_refused_and_a_section_that_compresses_as_well_still_opens() {
        let zeros = vec![0; FREE_BYTES + (8 << 20)];
        let bomb = zstd::bulk::compress(&zeros, 1).unwrap();
        assert!(decompress(&bomb).unwrap_err().to_string().contains("expands to more"));

        let mut sections = Sections::default();
        sections.put_bytes(*b"ZERO", &zeros).unwrap();
        let file = sections.to_bytes().unwrap();
        assert!(
            file.len() < 10_000
                && Sections::from_bytes(&file).unwrap().take_bytes(*b"ZERO").unwrap() == zeros
        );
    }
}
