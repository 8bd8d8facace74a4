//! Tells tables apart without reading anything. Two tables over the same files, read the same way, are one.

use std::fmt::Display;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::config::{ConfigField, ConfigOptions, Visit};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, TableReference};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::csv::CsvFormat;
use datafusion::datasource::file_format::json::JsonFormat;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{LogicalPlan, TableScan};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::digest::{Digest, Digester};

/// A table that a plan reads.
#[derive(Debug, Clone)]
pub(crate) struct ScannedTable {
    /// With its catalog and schema.
    pub name: TableReference,
    pub provider: Arc<dyn TableProvider>,
    pub(super) digest: Option<Digest>,
}

impl ScannedTable {
    pub fn new(name: &TableReference, provider: Arc<dyn TableProvider>, options: &ConfigOptions) -> Self {
        let name = name.clone().resolve(&options.catalog.default_catalog, &options.catalog.default_schema);
        let name = TableReference::from(name);
        Self { digest: digest(&name, provider.as_ref(), options), name, provider }
    }

    pub fn of_scan(scan: &TableScan, options: &ConfigOptions) -> Option<Self> {
        Some(Self::new(&scan.table_name, source_as_provider(&scan.source).ok()?, options))
    }

    /// Every table that `plan` reads, in its subqueries too.
    pub fn all(plan: &LogicalPlan, options: &ConfigOptions) -> Result<Vec<Self>> {
        let mut tables: Vec<Self> = vec![];
        plan.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node
                && let Ok(provider) = source_as_provider(&scan.source)
                && !tables.iter().any(|table| Arc::ptr_eq(&table.provider, &provider))
            {
                tables.push(Self::new(&scan.table_name, provider, options));
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(tables)
    }

    /// Whether the other is this table, or one whose listing starts at the same path.
    pub fn may_share_files_with(&self, other: &dyn TableProvider) -> bool {
        let paths = |table: &dyn TableProvider| {
            let urls = table.downcast_ref::<ListingTable>().into_iter().flat_map(ListingTable::table_paths);
            urls.map(|url| url.prefix().clone()).collect_vec()
        };
        paths(other).iter().any(|path| paths(self.provider.as_ref()).contains(path))
    }

    pub(super) fn files(&self) -> Option<&ListingTable> {
        self.provider.downcast_ref()
    }
}

impl<'a> Digester<'a> {
    pub fn new(options: &'a ConfigOptions) -> Self {
        Self::with_tables(options, |scan, options| ScannedTable::of_scan(scan, options)?.digest)
    }
}

/// A table or a subquery, as a cube's file names it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Identity {
    Tree(Digest),
    /// From a file of format version 1.
    V1(u64),
}

impl Identity {
    /// Whether this names a table, or a subquery that has this `digest` and is no `table`.
    pub fn names(self, digest: Option<Digest>, table: Option<&ScannedTable>) -> bool {
        match self {
            Self::Tree(own) => digest == Some(own),
            Self::V1(own) => table.is_some_and(|table| v1_identity(table) == own),
        }
    }
}

fn digest(name: &TableReference, table: &dyn TableProvider, options: &ConfigOptions) -> Option<Digest> {
    let schema = table.schema();
    let columns =
        schema.fields().iter().map(|field| Some((field.name(), Digest::of_type(field.data_type())?)));
    let columns: Vec<_> = columns.collect::<Option<_>>()?;
    let files = table.downcast_ref::<ListingTable>().and_then(|files| {
        let urls = files.table_paths().iter();
        let urls =
            urls.map(|url| (url.as_str(), url.get_glob().as_ref().map(|glob| glob.as_str()))).collect_vec();
        let listing = (&files.options().file_extension, options.execution.listing_table_ignore_subdirectory);
        Some(Digest::of((urls, listing, reading(files.options().format.as_ref(), options)?)))
    });
    Some(Digest::of(("table", columns, files.unwrap_or_else(|| Digest::of(name.to_vec())))))
}

/// The options that decide which rows a format reads from a file. Those of a host's own format are not known.
pub(super) fn reading(format: &dyn FileFormat, options: &ConfigOptions) -> Option<Digest> {
    #[cfg(feature = "files")]
    if let Some(csv) = format.downcast_ref::<crate::csv::CsvFiles>() {
        return Some(Digest::of(csv.options()));
    }
    let mut given = GivenOptions::default();
    if let Some(csv) = format.downcast_ref::<CsvFormat>() {
        csv.options().visit(&mut given, "csv", "");
        // A table that does not say whether it has a header follows the session.
        given.some("header", csv.options().has_header.unwrap_or(options.catalog.has_header), "");
    } else if let Some(json) = format.downcast_ref::<JsonFormat>() {
        json.options().visit(&mut given, "json", "");
    } else if !["parquet", "arrow", "avro"].contains(&format.get_ext().as_str()) {
        return None;
    }
    Some(Digest::of((format.get_ext(), given.0)))
}

/// Each option that has a value, as `OPTIONS (…)` would spell it.
#[derive(Default)]
struct GivenOptions(Vec<(String, String)>);

impl Visit for GivenOptions {
    fn some<V: Display>(&mut self, key: &str, value: V, _: &'static str) {
        self.0.push((key.to_string(), value.to_string()));
    }

    fn none(&mut self, _: &str, _: &'static str) {}
}

/// Frozen. If a later DataFusion prints these differently, the cube is merely stale until it is refreshed.
fn v1_identity(table: &ScannedTable) -> u64 {
    let schema = table.provider.schema();
    let columns =
        schema.fields().iter().map(|field| (field.name(), field.data_type().to_string())).collect_vec();
    let place = table.files().map_or_else(
        || table.name.table().to_string(),
        |files| {
            let urls = files.table_paths().iter();
            let urls = urls.map(|url| (url.as_str(), url.get_glob().as_ref().map(ToString::to_string)));
            let format = &files.options().format;
            format!("{:?} {:?}", urls.collect_vec(), (format.get_ext() != "parquet").then_some(format))
        },
    );
    xxh3_64(format!("{columns:?} {place}").as_bytes())
}
