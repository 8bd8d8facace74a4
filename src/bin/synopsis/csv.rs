//! CSV files as people save them. DataFusion takes every file to be separated by commas and to start
//! with its header, so this looks at the first lines before it does.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::common::{Result, plan_err};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::datasource::listing_table_factory::ListingTableFactory;
use datafusion::logical_expr::CreateExternalTable;
use futures::{TryStreamExt, future};
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};

/// The rows from which types are guessed. DataFusion's 1,000 often end before the first decimal or `NA`.
pub const INFERRED_ROWS: usize = 20_000;
const SEPARATORS: [u8; 4] = *b",;\t|";
const HEAD_BYTES: u64 = 64 << 10;
const MOST_TITLE_LINES: usize = 20;
/// Whoever gives one of these has said how the file is laid out.
const LAYOUT_OPTIONS: [&str; 7] =
    ["delimiter", "comment", "terminator", "quote", "escape", "compression", "truncated_rows"];

/// `STORED AS CSV`.
#[derive(Debug)]
pub struct CsvFactory;

#[async_trait]
impl TableProviderFactory for CsvFactory {
    async fn create(
        &self,
        session: &dyn Session,
        command: &CreateExternalTable,
    ) -> Result<Arc<dyn TableProvider>> {
        let mut command = command.clone();
        command.options.entry("format.schema_infer_max_rec".to_string()).or_insert(INFERRED_ROWS.to_string());
        let laid_out =
            LAYOUT_OPTIONS.iter().any(|option| command.options.contains_key(&format!("format.{option}")));
        if let Some(location) = command.locations.first().filter(|_| !laid_out && !command.unbounded)
            && let Some([head, tail]) = ends(location, session).await?
        {
            let has_header = command
                .options
                .get("format.has_header")
                .is_none_or(|given| !given.eq_ignore_ascii_case("false"));
            let separator = separator(&head, has_header, location)?;
            if has_empty_row(&head, separator) || has_empty_row(&tail, separator) {
                return plan_err!(
                    "{location} has empty rows, with nothing but separators or spaces, which would count as rows of \
                     NULLs. Remove them, or keep them: CREATE EXTERNAL TABLE with OPTIONS ('delimiter' '{}', \
                     'truncated_rows' 'true')",
                    char::from(separator)
                );
            }
            command.options.insert("format.delimiter".to_string(), char::from(separator).to_string());
        }
        ListingTableFactory::new().create(session, &command).await
    }
}

/// The location's first file that is not empty. In a folder, it must have the extension.
pub async fn first_file(
    location: &str,
    extension: &str,
    session: &dyn Session,
) -> Result<Option<(Arc<dyn ObjectStore>, ObjectMeta)>> {
    let url = ListingTableUrl::parse(location)?;
    let store = session.runtime_env().object_store(&url)?;
    let files =
        url.list_all_files(session, store.as_ref(), if url.is_collection() { extension } else { "" }).await?;
    let file = files.try_filter(|file| future::ready(file.size > 0)).try_next().await?;
    Ok(file.map(|file| (store, file)))
}

/// The first and the last whole lines of the location's first file. A short file is all head.
async fn ends(location: &str, session: &dyn Session) -> Result<Option<[Vec<u8>; 2]>> {
    let Some((store, file)) = first_file(location, ".csv", session).await? else { return Ok(None) };
    let mut head = store.get_range(&file.location, 0..file.size.min(HEAD_BYTES)).await?.to_vec();
    let mut tail = vec![];
    if file.size > HEAD_BYTES {
        let ends_line = |byte: &u8| b"\r\n".contains(byte);
        head.truncate(head.iter().rposition(ends_line).unwrap_or(head.len()));
        let last = store.get_range(&file.location, file.size - HEAD_BYTES..file.size).await?;
        tail.extend(last.iter().skip_while(|byte| !ends_line(byte)));
    }
    Ok(Some([head, tail]))
}

fn rows(text: &[u8], separator: u8) -> Vec<csv::ByteRecord> {
    let mut reader = csv::ReaderBuilder::new();
    let reader = reader.delimiter(separator).has_headers(false).flexible(true).from_reader(text);
    reader.into_byte_records().flatten().collect()
}

/// In a file of one column, a blank value is just a value.
fn has_empty_row(text: &[u8], separator: u8) -> bool {
    let rows = rows(text, separator);
    rows.iter().any(|row| row.len() > 1) && rows.iter().any(|row| row.as_slice().trim_ascii().is_empty())
}

/// The first separator that splits all lines into the same several fields.
fn separator(head: &[u8], has_header: bool, location: &str) -> Result<u8> {
    let readings = SEPARATORS.map(|separator| (separator, rows(head, separator)));
    let is_table = |rows: &[csv::ByteRecord]| {
        rows.first().is_some_and(|first| first.len() > 1 && rows.iter().all(|row| row.len() == first.len()))
    };
    // A spreadsheet pads a title with separators. Of a real header, only an index column has no name.
    let is_title = |row: &csv::ByteRecord| has_header && row.iter().skip(1).all(<[u8]>::is_empty);

    if let Some((separator, _)) = readings.iter().find(|(_, rows)| is_table(rows) && !is_title(&rows[0])) {
        return Ok(*separator);
    }
    for (separator, rows) in &readings {
        let is_header =
            |&row: &usize| rows.len() > row + 1 && is_table(&rows[row..]) && !is_title(&rows[row]);
        let narrower_above =
            |&row: &usize| rows[..row].iter().all(|above| above.len() < rows[row].len() || is_title(above));
        if let Some(header) = (1..MOST_TITLE_LINES).find(is_header).filter(narrower_above) {
            let first = String::from_utf8_lossy(&rows[header][0]);
            return plan_err!(
                "{location} seems to have a title above its header, which starts with {first:?}. Remove the lines \
                 above the header, or start each with # and use CREATE EXTERNAL TABLE with OPTIONS ('comment' '#', \
                 'delimiter' '{}'). If it has no title, give OPTIONS ('delimiter' ',')",
                char::from(*separator)
            );
        }
    }
    // One column, or a ragged row that DataFusion will point out. The header has the best say.
    let widest = readings.iter().rev().max_by_key(|(_, rows)| rows.first().map_or(0, csv::ByteRecord::len));
    Ok(widest.map_or(b',', |(separator, _)| *separator))
}
