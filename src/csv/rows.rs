//! The rows of one file, or of a part of it.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::Result;
use datafusion_datasource::boundary_stream::AlignedBoundaryStream;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectMeta, ObjectStore};
use regex::Regex;

use super::dialect::{Dialect, give};
use super::layout::Layout;
use super::records::{ByteStream, Place, Record, Records};
use super::values::{MISSING, quoted};

/// The layout is found in a head of this many bytes, or of a few lines if those are longer.
const HEAD_BYTES: Range<usize> = 64 << 10..16 << 20;
const HEAD_LINES: usize = 32;
const TOTALS: [&str; 3] = ["total", "totals", "grand total"];

/// How to read a file's values.
pub(super) struct Reader {
    pub file: String,
    pub dialect: Dialect,
    pub layout: Layout,
    null_regex: Option<Regex>,
}

impl Reader {
    /// The value in a column, unless it is missing.
    pub fn value<'a>(&self, row: &Record<'a>, column: usize, is_text: bool) -> Option<&'a str> {
        let value = row.get(column);
        let value = if is_text && self.dialect.keeps_spaces { value } else { value.trim() };
        let is_missing = match &self.null_regex {
            _ if value.is_empty() => true,
            Some(regex) => regex.is_match(value),
            None if is_text => {
                value == "NA"
                    && self.layout.quotes_all_text
                    && !row.raw.windows(4).any(|raw| raw == b"\"NA\"")
            }
            None => !value.starts_with(|first: char| first.is_ascii_digit()) && MISSING.contains(&value),
        };
        (!is_missing).then_some(value)
    }

    fn check_width(&self, row: &Record, is_part: bool) -> Result<(), String> {
        let (Layout { names, unnamed, delimiter, .. }, width) = (&self.layout, row.len());
        let may_be_short =
            || self.dialect.truncated_rows || (width..names.len()).all(|gap| unnamed.contains(&gap));
        let is_padded = || row.trimmed().skip(names.len()).all(str::is_empty);
        if width == names.len() || if width < names.len() { may_be_short() } else { is_padded() } {
            return Ok(());
        }
        let remedy = if is_part {
            format!("If values hold line breaks, {}", give("'newlines_in_values' 'true'"))
        } else if width < names.len() {
            format!("Remove it, or to fill it with NULLs {}", give("'truncated_rows' 'true'"))
        } else {
            format!(
                "Put quotes around values that hold {:?}. For a title above the header or another separator, {}",
                char::from(*delimiter),
                give("'skip_rows' '1', 'delimiter' ','")
            )
        };
        let start = quoted(row.get(0));
        Err(format!(
            "the row that starts {start} has {width} values, but the file has {} columns. {remedy}",
            names.len()
        ))
    }
}

pub(super) struct Rows {
    pub reader: Reader,
    records: Records,
    is_part: bool,
    ends_file: bool,
    totals: usize,
    /// Set while the last row looks like a sum of the others.
    last_total: Option<Place>,
}

impl Rows {
    /// A `part` is a range of bytes, and has the rows that start in it.
    pub async fn open(
        store: Arc<dyn ObjectStore>,
        file: &ObjectMeta,
        part: Option<Range<u64>>,
        dialect: &Dialect,
    ) -> Result<Self> {
        let name = file.location.to_string();
        let bytes = async |range: Range<u64>, line_end| -> Result<ByteStream> {
            let (store, path) = (Arc::clone(&store), file.location.clone());
            let bytes =
                AlignedBoundaryStream::new(store, path, range.start, range.end, file.size, line_end).await?;
            Ok(dialect.compression()?.convert_stream(bytes.err_into().boxed())?.fuse().boxed())
        };
        let mut rest = bytes(0..file.size, b'\n').await?;
        let (mut head, mut lines) = (vec![], 0);
        while (head.len() < HEAD_BYTES.start || (lines < HEAD_LINES && head.len() < HEAD_BYTES.end))
            && let Some(chunk) = rest.try_next().await?
        {
            lines += chunk.iter().filter(|byte| b"\r\n".contains(byte)).count();
            head.extend(chunk);
        }
        let head = Bytes::from(head);
        let layout = Layout::of(&name, &head, dialect).await?;

        let (mut start, first_byte) = (layout.start, layout.start.byte as usize);
        let ends_file = part.as_ref().is_none_or(|part| part.end >= file.size);
        let rows = match part.filter(|part| part.start > 0 || !ends_file) {
            None => stream::iter([Ok(head.slice(first_byte..))]).chain(rest).boxed(),
            Some(part) => {
                if part.start > start.byte {
                    start = Place { byte: part.start, line: None };
                }
                let line_end = head[..first_byte].last().copied().or(dialect.terminator).unwrap_or(b'\n');
                let is_crlf = line_end == b'\r' && head.get(first_byte) == Some(&b'\n');
                bytes(start.byte..part.end, if is_crlf { b'\n' } else { line_end }).await?
            }
        };
        let mut records = Records::new(&name, rows, start, layout.delimiter, dialect);
        if !ends_file {
            records.open_quote =
                format!("a value holds a line break, so {}", give("'newlines_in_values' 'true'"));
        }
        let reader =
            Reader { file: name, dialect: dialect.clone(), layout, null_regex: dialect.null_regex()? };
        Ok(Self { reader, records, is_part: start.line.is_none(), ends_file, totals: 0, last_total: None })
    }

    /// Visits rows until `visit` gives false or the cause of an error. Gives whether more may follow.
    pub async fn visit(
        &mut self,
        mut visit: impl FnMut(&Reader, &Record) -> Result<bool, String>,
    ) -> Result<bool> {
        let Self { reader, records, totals, last_total, is_part, .. } = self;
        let (dialect, width) = (&reader.dialect, reader.layout.names.len());
        let read = records.visit(|row| {
            let text = row.text.trim_start();
            // With one column, a pair of quotes is how a missing value is written.
            let is_row = || {
                (dialect.keeps_empty_rows && row.len() > 1)
                    || (width == 1 && row.raw.contains(&dialect.quote))
            };
            if text.is_empty() && !is_row() {
                return Ok(true);
            }
            reader.check_width(row, *is_part)?;
            *last_total = None;
            if text.starts_with(['t', 'T', 'g', 'G']) && width > 1 && is_total(row) {
                match dialect.keeps_total_rows {
                    Some(true) => {}
                    Some(false) => return Ok(true),
                    // A word that other rows have too is a value, unless the row leaves gaps.
                    None => {
                        *last_total = (*totals == 0 || row.trimmed().any(str::is_empty)).then_some(row.place)
                    }
                }
                *totals += 1;
            }
            visit(reader, row)
        });
        let has_more = read.await?;
        match self.last_total.filter(|_| self.ends_file && !has_more) {
            Some(place) => {
                let remedy = give("'total_rows' 'skip'");
                let cause = format!(
                    "the last row seems to be a total of the others. Remove it, or {remedy} or 'keep'"
                );
                Err(place.error(&self.reader.file, &cause))
            }
            None => Ok(has_more),
        }
    }
}

fn is_total(row: &Record) -> bool {
    let label = row.trimmed().find(|value| !value.is_empty()).unwrap_or_default();
    TOTALS.iter().any(|total| label.trim_end_matches(':').eq_ignore_ascii_case(total))
}
