//! How one file is laid out, as its first lines show.

use std::collections::HashSet;

use bytes::Bytes;
use datafusion::common::Result;
use futures::{StreamExt, stream};
use itertools::Itertools;

use super::dialect::Dialect;
use super::records::{NOT_UTF8, Place, Records};
use super::values::{self, Evidence, MISSING, Reading};

/// Of those that fit equally well the last wins, since commas also occur in numbers and names.
const SEPARATORS: [u8; 4] = *b",|;\t";
/// Enough to outvote any title.
const COMPARED_LINES: usize = 100;
const MOST_TITLE_LINES: usize = 20;

pub(super) struct Layout {
    pub delimiter: u8,
    /// Distinct, and never empty.
    pub names: Vec<String>,
    /// The columns that the header gives no name.
    pub unnamed: Vec<usize>,
    /// Where the rows start.
    pub start: Place,
    /// Whether the decimal mark is a point, if the file shows it.
    pub has_decimal_point: Option<bool>,
    /// R quotes all text, so that a bare `NA` is a missing value even among words.
    pub quotes_all_text: bool,
}

/// A record that is not blank.
struct Line {
    cells: Vec<String>,
    quotes: usize,
    follows_gap: bool,
    end: Place,
}

impl Layout {
    pub async fn of(file: &str, head: &Bytes, dialect: &Dialect) -> Result<Self> {
        let text = match str::from_utf8(head) {
            Ok(text) => text,
            // The head may end within a character.
            Err(error) if error.error_len().is_none() => {
                head.utf8_chunks().next().map_or("", |run| run.valid())
            }
            Err(error) => {
                let line =
                    1 + head[..error.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count() as u64;
                return Err(Place { byte: 0, line: Some(line) }.error(file, NOT_UTF8));
            }
        };
        // Excel's way to name the separator.
        let first_line = text.trim_start_matches('\u{feff}').split(['\r', '\n']).next().unwrap_or_default();
        let named =
            first_line.strip_prefix("sep=").filter(|rest| rest.len() == 1).map(|rest| rest.as_bytes()[0]);
        let skipped = dialect.skip_rows.unwrap_or(usize::from(named.is_some()));
        let skipped_bytes: usize = text.split_inclusive('\n').take(skipped).map(str::len).sum();
        let top = Place { byte: skipped_bytes as u64, line: Some(skipped as u64) };
        let read =
            async |delimiter, most| lines(head.slice(skipped_bytes..), top, delimiter, dialect, most).await;

        let (mut delimiter, mut best) = (dialect.delimiter.or(named).unwrap_or(b','), (0, 0));
        for separator in SEPARATORS.into_iter().filter(|_| dialect.delimiter.or(named).is_none()) {
            let fit @ (_, width) = usual_width(&read(separator, COMPARED_LINES).await);
            if width > 1 && fit >= best {
                (delimiter, best) = (separator, fit);
            }
        }
        let lines = read(delimiter, if delimiter == b',' { COMPARED_LINES } else { usize::MAX }).await;
        let header = if dialect.has_header && dialect.skip_rows.is_none() { header_line(&lines) } else { 0 };
        let (header, rows) = match lines[header..].split_first() {
            Some((header, rows)) if dialect.has_header => (Some(header), rows),
            _ => (None, &lines[..]),
        };
        let written = match header {
            Some(header) => header.cells.clone(),
            None => vec![String::new(); rows.first().map_or(0, |row| row.cells.len())],
        };
        Ok(Self {
            delimiter,
            names: distinct_names(&written),
            unnamed: written.iter().positions(|name| header.is_some() && name.is_empty()).collect(),
            start: header.map_or(top, |header| {
                // The line feed after a carriage return is still to be read, and will be counted then.
                let is_ended = head.get(header.end.byte as usize - 1) == Some(&b'\n');
                let line = header.end.line.map(|line| line - u64::from(!is_ended));
                Place { byte: header.end.byte.min(head.len() as u64), line }
            }),
            has_decimal_point: dialect
                .decimal
                .map(|mark| mark == '.')
                .or_else(|| has_decimal_point(rows, delimiter)),
            quotes_all_text: header.is_some_and(|header| header.quotes >= 2 * header.cells.len())
                && rows.iter().any(|row| row.quotes > 0),
        })
    }

    /// The column that has this name, or else has it in another letter case and is not one of `all` itself.
    pub fn position(&self, name: &str, all: &[&str]) -> Option<usize> {
        let is_alike =
            |own: &String| own.to_lowercase() == name.to_lowercase() && !all.contains(&own.as_str());
        self.names.iter().position(|own| own == name).or_else(|| self.names.iter().position(is_alike))
    }
}

async fn lines(text: Bytes, start: Place, delimiter: u8, dialect: &Dialect, most: usize) -> Vec<Line> {
    let (mut lines, mut follows_gap, mut last_line) = (vec![], false, start.line);
    let mut records = Records::new("", stream::iter([Ok(text)]).boxed(), start, delimiter, dialect);
    let read = records.visit(|record| {
        follows_gap |= record.place.line > last_line.map(|line| line + 1) && !record.text.contains('\n');
        last_line = record.place.line;
        if record.text.trim().is_empty() {
            follows_gap = true;
        } else {
            lines.push(Line {
                cells: record.trimmed().map(str::to_string).collect(),
                quotes: record.raw.iter().filter(|&&byte| byte == dialect.quote).count(),
                follows_gap: std::mem::take(&mut follows_gap),
                end: record.place,
            });
        }
        Ok(lines.len() < most)
    });
    // The head may end inside quotes. A real fault is met again when the rows are read.
    read.await.ok();
    lines
}

/// How many lines have the commonest number of cells, and that number.
fn usual_width(lines: &[Line]) -> (usize, usize) {
    let counts = lines.iter().map(|line| line.cells.len()).counts();
    counts.into_iter().map(|(width, lines)| (lines, width)).max().unwrap_or_default()
}

/// The first line, unless the lines show beyond doubt that a title stands above the header.
fn header_line(lines: &[Line]) -> usize {
    let (_, width) = usual_width(lines);
    let is_filled = |cell: &&String| !cell.is_empty();
    let most_filled = lines.iter().map(|line| line.cells.iter().filter(is_filled).count()).max().unwrap_or(0);
    // A spreadsheet pads a title with separators.
    let is_title = |line: &Line| {
        line.cells.len() < width
            || 2 * line.cells.iter().filter(is_filled).count() <= most_filled + usize::from(width > 3)
    };
    let Some(found @ 1..) = lines.iter().take(MOST_TITLE_LINES).position(|line| !is_title(line)) else {
        return 0;
    };

    let is_value =
        |cell: &str| values::number(cell) != Reading::Neither || values::moment(cell) != Reading::Neither;
    let is_year = |cell: &str| cell.parse().is_ok_and(|year: u32| (1900..2100).contains(&year));
    let (header, rows) = (&lines[found], &lines[found + 1..]);
    let is_set_apart = header.follows_gap || lines[found - 1].cells[0].starts_with('#');
    let is_name = |cell: &String| {
        (is_set_apart && is_year(cell)) || !(is_value(cell) || MISSING.contains(&cell.as_str()))
    };
    let heads_values = |column: usize| {
        let mut below = rows.iter().filter_map(|row| row.cells.get(column)).filter(is_filled);
        !header.cells[column].is_empty() && below.any(|cell| is_value(cell))
    };
    let is_header =
        header.cells.iter().all(is_name) && (is_set_apart || (0..header.cells.len()).any(heads_values));
    if is_header { found } else { 0 }
}

fn distinct_names(written: &[String]) -> Vec<String> {
    let mut taken = HashSet::new();
    let name = |(index, name): (usize, &String)| {
        let name = if name.is_empty() { format!("column_{}", index + 1) } else { name.clone() };
        let numbered =
            (1..).map(|repeat| format!("{name}_{repeat}")).filter(|other| !written.contains(other));
        [name.clone()].into_iter().chain(numbered).find(|name| taken.insert(name.clone()))
    };
    written.iter().enumerate().filter_map(name).collect()
}

/// Semicolons are how the countries of the decimal comma separate values, so there 1.250 alone settles nothing.
fn has_decimal_point(rows: &[Line], delimiter: u8) -> Option<bool> {
    if delimiter == b',' {
        return Some(true);
    }
    let (mut evidence, mut has_commas) = (Evidence::default(), false);
    for cell in rows.iter().flat_map(|row| &row.cells) {
        let reading = values::number(cell);
        has_commas |= reading != Reading::Neither && cell.contains(',');
        evidence.add(&reading);
    }
    evidence.is_first().or((delimiter != b';' && !has_commas).then_some(true))
}
