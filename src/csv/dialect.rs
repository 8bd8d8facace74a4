//! What holds for all the files of a table: its options, and what its first rows have settled.

use std::collections::HashMap;

use datafusion::catalog::Session;
use datafusion::common::config::CsvOptions;
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use regex::Regex;
use serde::{Deserialize, Serialize};

pub(super) const ADDED_OPTIONS: [&str; 6] =
    ["skip_rows", "decimal", "date_order", "total_rows", "empty_rows", "spaces"];
/// DataFusion's 1,000 rows often end before the first decimal.
const SAMPLED_ROWS: usize = 20_000;

/// An option that is `None` is left to each file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Dialect {
    pub delimiter: Option<u8>,
    pub quote: u8,
    pub escape: Option<u8>,
    pub terminator: Option<u8>,
    pub comment: Option<u8>,
    compression: String,
    pub has_header: bool,
    pub skip_rows: Option<usize>,
    pub truncated_rows: bool,
    pub keeps_empty_rows: bool,
    pub keeps_total_rows: Option<bool>,
    pub keeps_spaces: bool,
    null_regex: Option<String>,
    pub decimal: Option<char>,
    pub day_first: Option<bool>,
    /// Such a file cannot be split among threads, since a line's end need not be a row's.
    pub newlines_in_values: bool,
    pub sampled_rows: usize,
    /// Set if the columns were declared: the names that the first file has for them.
    pub header_names: Option<Vec<String>>,
}

impl Dialect {
    pub fn new(standard: &CsvOptions, all: &HashMap<String, String>, session: &dyn Session) -> Result<Self> {
        let given = |name: &str| all.get(&format!("format.{name}"));
        let is_first_of = |name: &str, first: &str, second: &str| match given(name) {
            Some(value) if value.eq_ignore_ascii_case(first) => Ok(Some(true)),
            Some(value) if value.eq_ignore_ascii_case(second) => Ok(Some(false)),
            Some(value) => plan_err!("the option {name} is '{first}' or '{second}', not '{value}'"),
            None => Ok(None),
        };
        let skip_rows = given("skip_rows").map(|rows| {
            rows.parse()
                .map_err(|_| plan_datafusion_err!("the option skip_rows is a whole number, not '{rows}'"))
        });
        let defaults = &session.config_options().catalog;
        let dialect = Self {
            delimiter: given("delimiter").map(|_| standard.delimiter),
            quote: standard.quote,
            escape: standard.escape,
            terminator: standard.terminator,
            comment: standard.comment,
            compression: standard.compression.to_string(),
            has_header: standard.has_header.unwrap_or(defaults.has_header),
            skip_rows: skip_rows.transpose()?,
            truncated_rows: standard.truncated_rows.unwrap_or(false),
            keeps_empty_rows: is_first_of("empty_rows", "keep", "skip")?.unwrap_or(false),
            keeps_total_rows: is_first_of("total_rows", "keep", "skip")?,
            keeps_spaces: is_first_of("spaces", "keep", "trim")?.unwrap_or(false),
            null_regex: standard.null_regex.clone(),
            decimal: is_first_of("decimal", ".", ",")?.map(|is_point| if is_point { '.' } else { ',' }),
            day_first: is_first_of("date_order", "dmy", "mdy")?,
            newlines_in_values: standard.newlines_in_values.unwrap_or(defaults.newlines_in_values),
            sampled_rows: standard.schema_infer_max_rec.unwrap_or(SAMPLED_ROWS),
            header_names: None,
        };
        dialect.null_regex()?;
        Ok(dialect)
    }

    pub fn compression(&self) -> Result<FileCompressionType> {
        self.compression.parse()
    }

    pub fn null_regex(&self) -> Result<Option<Regex>> {
        let regex = self.null_regex.as_deref().map(Regex::new).transpose();
        regex.map_err(|error| plan_datafusion_err!("the option null_regex is not valid: {error}"))
    }
}

/// The end of a message whose remedy is an option.
pub(super) fn give(options: &str) -> String {
    format!("give CREATE EXTERNAL TABLE the OPTIONS ({options})")
}
