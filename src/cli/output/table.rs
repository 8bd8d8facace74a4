//! Results as tables, made to fit the terminal.

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use comfy_table::{CellAlignment, ContentArrangement, Table};
use itertools::Itertools;
use unicode_width::UnicodeWidthStr;

use crate::cli::error::Result;

/// The borders of DataFusion's tables.
const BORDERS: &str = "||--+-++|    ++++++";
/// A column's margins, and the border after it.
const PADDING: usize = 3;
/// A result that is too wide is turned on its side if it has no more rows than this. Otherwise it loses columns.
const FEW_ROWS: usize = 3;

#[derive(Clone, Copy)]
pub struct Layout {
    pub max_rows: usize,
    /// The terminal's columns, at the prompt.
    pub width: Option<u16>,
    /// Whether every result has a line for each value.
    pub expanded: bool,
}

impl Default for Layout {
    fn default() -> Self {
        Self { max_rows: usize::MAX, width: None, expanded: false }
    }
}

/// The table, and the names of the columns that it has no room for.
pub fn render<'a>(
    schema: &'a Schema,
    batches: &[RecordBatch],
    layout: Layout,
) -> Result<(String, Vec<&'a str>)> {
    let names = schema.fields().iter().map(|field| field.name().as_str()).collect_vec();
    let mut rows: Vec<Vec<String>> = vec![];
    for batch in batches {
        let options = FormatOptions::default().with_null("NULL");
        let columns: Vec<_> =
            batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options)).try_collect()?;
        rows.extend(
            (0..batch.num_rows())
                .map(|row| columns.iter().map(|column| column.value(row).to_string()).collect()),
        );
    }
    let (shown, hidden): (Vec<usize>, Vec<usize>) = match layout.width {
        // The two columns of `EXPLAIN` and `SHOW` mean nothing apart.
        Some(width) if names.len() > 2 => fitting(&names, &rows, width.into()),
        _ => ((0..names.len()).collect(), vec![]),
    };

    let mut table = Table::new();
    table.load_preset(BORDERS);
    if !rows.is_empty() && (layout.expanded || (!hidden.is_empty() && rows.len() <= FEW_ROWS)) {
        table
            .set_content_arrangement(ContentArrangement::Dynamic)
            .set_width(layout.width.unwrap_or(u16::MAX));
        let record = |row: &Vec<String>| {
            table.clone().add_rows(names.iter().zip(row).map(|(&name, value)| [name, value])).to_string()
        };
        return Ok((rows.iter().map(record).join("\n"), vec![]));
    }
    table.set_header(shown.iter().map(|&column| names[column]));
    table.add_rows(rows.iter().map(|row| shown.iter().map(|&column| &row[column])));
    for (place, &column) in table.column_iter_mut().zip(&shown) {
        if layout.width.is_some() && schema.field(column).data_type().is_numeric() {
            place.set_cell_alignment(CellAlignment::Right);
        }
    }
    Ok((table.to_string(), hidden.into_iter().map(|column| names[column]).collect()))
}

/// The columns that fit in `width`, and the rest. Keys come first and totals last, so both ends are preferred.
fn fitting(names: &[&str], rows: &[Vec<String>], width: usize) -> (Vec<usize>, Vec<usize>) {
    let mut used = 1;
    let fits = |&column: &usize| {
        let texts = rows.iter().map(|row| row[column].as_str()).chain([names[column]]);
        let needed = PADDING + texts.flat_map(str::lines).map(UnicodeWidthStr::width).max().unwrap_or(0);
        let fits = column == 0 || used + needed <= width;
        used += if fits { needed } else { 0 };
        fits
    };
    let from_both_ends = (0..names.len()).interleave((0..names.len()).rev()).take(names.len());
    let kept = from_both_ends.filter(fits).collect_vec();
    (0..names.len()).partition(|column| kept.contains(column))
}
