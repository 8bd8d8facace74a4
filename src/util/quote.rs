//! Names and texts as SQL writes them.

use datafusion::common::TableReference;
use itertools::Itertools;

/// In quotes always, since a name may be a keyword.
pub(crate) fn quoted_name(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub(crate) fn quoted_table(table: &TableReference) -> String {
    table.to_vec().iter().map(|part| quoted_name(part)).join(".")
}

pub(crate) fn quoted_text(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
