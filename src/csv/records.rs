//! Splits a stream of bytes into records of text.

use bytes::{Buf, Bytes};
use csv_core::{ReadRecordResult, Reader, ReaderBuilder, Terminator};
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::dialect::Dialect;

pub(super) type ByteStream = BoxStream<'static, Result<Bytes>>;

pub(super) const NOT_UTF8: &str = "the text is not UTF-8. Save the file as UTF-8";
/// Past this a quote was surely left open, and the record would take the rest of the file.
const MOST_RECORD_BYTES: usize = 256 << 20;

pub(super) struct Record<'a> {
    /// The values, without quotes or anything between them.
    pub text: &'a str,
    ends: &'a [usize],
    /// The record as it stands in the file.
    pub raw: &'a [u8],
    pub place: Place,
}

impl<'a> Record<'a> {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Empty past the record's end.
    pub fn get(&self, index: usize) -> &'a str {
        let Some(&end) = self.ends.get(index) else { return "" };
        &self.text[index.checked_sub(1).map_or(0, |before| self.ends[before])..end]
    }

    pub fn trimmed(&self) -> impl Iterator<Item = &'a str> {
        (0..self.len()).map(|index| self.get(index).trim())
    }
}

/// Where a record ends. A part of a file does not know its first line.
#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    pub byte: u64,
    pub line: Option<u64>,
}

impl Place {
    pub fn describe(self, file: &str) -> String {
        match self.line {
            Some(line) => format!("{file}, line {line}"),
            None => format!("{file}, near byte {}", self.byte),
        }
    }

    pub fn error(self, file: &str, cause: &str) -> DataFusionError {
        exec_datafusion_err!("{}: {cause}", self.describe(file))
    }
}

pub(super) struct Records {
    file: String,
    bytes: ByteStream,
    chunk: Bytes,
    reader: Reader,
    start: Place,
    consumed: u64,
    /// Buffers for one record, and how much of each is filled.
    text: (Vec<u8>, usize),
    ends: (Vec<usize>, usize),
    /// The part of a record that came in earlier chunks.
    begun: Vec<u8>,
    /// What to say if the bytes end inside quotes.
    pub open_quote: String,
}

impl Records {
    pub fn new(file: &str, bytes: ByteStream, start: Place, delimiter: u8, dialect: &Dialect) -> Self {
        let mut reader = ReaderBuilder::new();
        reader.delimiter(delimiter).quote(dialect.quote).escape(dialect.escape).comment(dialect.comment);
        reader.terminator(dialect.terminator.map_or(Terminator::CRLF, Terminator::Any));
        // With its last line ended, whatever is left of the input is inside quotes.
        let last_line_end = Bytes::from(vec![dialect.terminator.unwrap_or(b'\n')]);
        Self {
            file: file.to_string(),
            bytes: bytes.chain(stream::iter([Ok(last_line_end)])).fuse().boxed(),
            chunk: Bytes::new(),
            reader: reader.build(),
            start,
            consumed: 0,
            text: (vec![0; 1024], 0),
            ends: (vec![0; 64], 0),
            begun: vec![],
            open_quote: "a quote is opened and never closed".to_string(),
        }
    }

    /// Visits records until `visit` gives false or the cause of an error. Gives whether more may follow.
    pub async fn visit(&mut self, mut visit: impl FnMut(&Record) -> Result<bool, String>) -> Result<bool> {
        loop {
            while self.chunk.is_empty() {
                match self.bytes.try_next().await? {
                    Some(chunk) => self.chunk = chunk,
                    None if self.text.1 + self.ends.1 == 0 => return Ok(false),
                    None => return Err(self.unfinished()),
                }
            }
            let (text, ends) = (&mut self.text, &mut self.ends);
            let (result, read, text_written, ends_written) =
                self.reader.read_record(&self.chunk, &mut text.0[text.1..], &mut ends.0[ends.1..]);
            (text.1, ends.1) = (text.1 + text_written, ends.1 + ends_written);
            self.consumed += read as u64;
            let mut raw = &self.chunk[..read];
            if result != ReadRecordResult::Record || !self.begun.is_empty() {
                self.begun.extend(raw);
                raw = &self.begun;
            }
            let mut goes_on = true;
            match result {
                ReadRecordResult::Record => {
                    let line = self.reader.line() - u64::from(raw.ends_with(b"\n"));
                    let line = self.start.line.map(|before| before + line);
                    let place = Place { byte: self.start.byte + self.consumed, line };
                    let ends = &ends.0[..std::mem::take(&mut ends.1)];
                    let text = str::from_utf8(&text.0[..std::mem::take(&mut text.1)]).ok();
                    let visited = match text.filter(|text| ends.iter().all(|&end| text.is_char_boundary(end)))
                    {
                        Some(text) => visit(&Record { text, ends, raw, place }),
                        None => Err(NOT_UTF8.to_string()),
                    };
                    goes_on = visited.map_err(|cause| place.error(&self.file, &cause))?;
                    self.begun.clear();
                }
                _ if raw.len() > MOST_RECORD_BYTES => return Err(self.unfinished()),
                ReadRecordResult::OutputFull => text.0.resize(2 * text.0.len(), 0),
                ReadRecordResult::OutputEndsFull => ends.0.resize(2 * ends.0.len(), 0),
                ReadRecordResult::InputEmpty | ReadRecordResult::End => {}
            }
            self.chunk.advance(read);
            if !goes_on {
                return Ok(true);
            }
        }
    }

    fn unfinished(&self) -> DataFusionError {
        let lines = self.begun.trim_ascii_start().iter().filter(|&&byte| byte == b'\n').count() as u64;
        let line = self.start.line.map(|before| before + self.reader.line().saturating_sub(lines));
        Place { byte: self.start.byte + self.consumed, line }.error(&self.file, &self.open_quote)
    }
}
