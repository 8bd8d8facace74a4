//! A source as format version 1 stored it, and its migration. The types here are frozen.

use std::sync::Arc;

use datafusion::common::TableReference;
use serde::Deserialize;

use super::definition::{Definition, Table, column_digest};
use super::fingerprint::{self, Fingerprint};
use super::identity::Identity;
use super::source::{self, Call};
use crate::util::refusal::Refusal;

#[derive(Deserialize)]
pub(crate) struct Source {
    sql: String,
    weight: Option<String>,
    call: Option<String>,
    /// A hash of the plan's text, which identifies nothing.
    _plan: u64,
    stamps: Option<Vec<Stamp>>,
    /// For each of the cube's columns, the text of its expression, a colon and its type.
    definitions: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Stamp {
    name: String,
    identity: u64,
    contents: Contents,
}

#[derive(Deserialize)]
enum Contents {
    Files(Vec<u64>),
    Version(String),
    Memory(),
}

impl From<Source> for source::Source {
    fn from(old: Source) -> Self {
        let too_little =
            Refusal::new("its file says too little about its source", "cube_refresh fits it again");
        let facts = old.stamps.iter().flatten().next();
        let name = facts.map(|stamp| TableReference::parse_str(&stamp.name));
        let definition = facts.zip(name.as_ref()).zip(old.definitions).map(|((stamp, name), texts)| {
            let column = |text: &String| Some(column_digest(&(0, plain_column(text)?)));
            let table = Table {
                identity: Identity::V1(stamp.identity),
                name: name.table().to_string(),
                outer_join: None,
                parents: Default::default(),
                is_lossless: false,
            };
            let columns = texts.iter().map(column).collect();
            Definition { tables: vec![table], equal: vec![], filters: vec![], columns }
        });
        let settings = [
            ("catalog.default_catalog", name.as_ref().and_then(TableReference::catalog)),
            ("catalog.default_schema", name.as_ref().and_then(TableReference::schema)),
            ("sql_parser.dialect", Some("generic")),
        ];
        let settings =
            settings.iter().filter_map(|(key, value)| Some((key.to_string(), (*value)?.to_string())));
        Self {
            sql: old.sql,
            weight: old.weight,
            call: old.call.map(|sql| Call { sql, settings: settings.collect() }),
            plan: None,
            time_zone: None,
            never_fresh: old.stamps.is_none().then(|| too_little.clone()),
            tables: old.stamps.into_iter().flatten().map(Stamp::migrate).collect(),
            definition: definition.ok_or(too_little),
        }
    }
}

impl Stamp {
    fn migrate(self) -> Fingerprint {
        let contents = match self.contents {
            Contents::Files(hashes) => fingerprint::Contents::V1Files(hashes),
            Contents::Version(version) => fingerprint::Contents::Version(version),
            Contents::Memory() => fingerprint::Contents::Memory(None),
        };
        Fingerprint {
            name: self.name,
            identity: Identity::V1(self.identity),
            contents,
            bytes: 0,
            confirmed: Arc::default(),
        }
    }
}

/// The name in a definition that is one column. The text of any other has lost its parentheses, and cannot be trusted.
fn plain_column(definition: &str) -> Option<String> {
    let mut ends = definition.match_indices(": ").map(|(end, _)| &definition[..end]);
    ends.find_map(|text| match TableReference::parse_str(text) {
        TableReference::Bare { table }
            if TableReference::bare(Arc::clone(&table)).to_quoted_string() == text =>
        {
            Some(table.to_string())
        }
        _ => None,
    })
}
