//! `CREATE EXTERNAL TABLE` and `FROM 'file'`, which give the same table for the same files.

use std::path::Path;
use std::sync::{Arc, Weak};

use arrow::datatypes::{DataType, Schema};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory, UrlTableFactory};
use datafusion::common::{DFSchema, Result, TableReference, plan_datafusion_err, plan_err};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::listing::{ListingOptions, ListingTable, ListingTableConfig};
use datafusion::datasource::provider::DefaultTableFactory;
use datafusion::execution::SessionState;
use datafusion::logical_expr::CreateExternalTable;
use itertools::Itertools;
use parking_lot::RwLock;

use super::location::Listing;
use super::parquet;
use crate::csv::CsvFiles;
use crate::exec::state_of;

/// The extensions that `FROM 'file'` knows, and the format of each.
const FORMATS: [(&str, &str); 8] = [
    ("parquet", "PARQUET"),
    ("csv", "CSV"),
    ("tsv", "CSV"),
    ("json", "JSON"),
    ("ndjson", "JSON"),
    ("jsonl", "JSON"),
    ("arrow", "ARROW"),
    ("cube", "CUBE"),
];

/// `FROM 'file'`.
#[derive(Debug)]
pub(super) struct FileTables(pub Weak<RwLock<SessionState>>);

#[async_trait]
impl UrlTableFactory for FileTables {
    async fn try_new(&self, location: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let is_plain_name = !location.contains(['.', '/']);
        // Answered without waiting, so that a mistyped name among a function's arguments gets a suggestion.
        if is_plain_name && !Path::new(location).exists() {
            return Ok(None);
        }
        let Some(state) = self.0.upgrade().map(|state| state.read().clone()) else { return Ok(None) };
        match table_at(location, &state).await {
            // The name of a table that is being created is looked up too, and may also be a folder's.
            Err(_) if is_plain_name => Ok(None),
            table => table,
        }
    }
}

/// The table that `FROM 'location'` reads, if the location has a file of a known format.
pub async fn table_at(location: &str, state: &SessionState) -> Result<Option<Arc<dyn TableProvider>>> {
    let listing = Listing::of(location, state).await?;
    let known = listing.files.iter().filter(|file| file.size > 0).find_map(|file| {
        let path = file.location.as_ref().to_lowercase();
        let (extension, compression) =
            ListingTableConfig::infer_file_extension_and_compression_type(&path).ok()?;
        Some((FORMATS.into_iter().find(|(known, _)| *known == extension)?, compression))
    });
    let Some(((extension, format), compression)) = known else { return Ok(None) };
    let name = TableReference::bare(location);
    let mut command = CreateExternalTable::builder(name, location, format, DFSchema::empty().into()).build();
    if format == "CUBE" {
        let Some(cubes) = state.table_factories().get(format) else { return Ok(None) };
        return cubes.create(state, &command).await.map(Some);
    }
    let extension = [extension].into_iter().chain(compression.as_deref()).join(".");
    command.options.extend(compression.map(|compression| ("format.compression".to_string(), compression)));
    open(&command, vec![listing], Some(extension), state).await.map(Some)
}

/// `CREATE EXTERNAL TABLE`.
#[derive(Debug)]
pub(super) struct TableFactory;

#[async_trait]
impl TableProviderFactory for TableFactory {
    async fn create(
        &self,
        session: &dyn Session,
        command: &CreateExternalTable,
    ) -> Result<Arc<dyn TableProvider>> {
        if command.unbounded {
            return DefaultTableFactory::new().create(session, command).await;
        }
        let mut listings = vec![];
        for location in &command.locations {
            listings.push(Listing::of(location, session).await?);
        }
        open(command, listings, None, state_of(session)?).await
    }
}

/// Unless the columns are declared, a folder stands for its files with `extension`, or else the format's own.
async fn open(
    command: &CreateExternalTable,
    mut listings: Vec<Listing>,
    extension: Option<String>,
    state: &SessionState,
) -> Result<Arc<dyn TableProvider>> {
    let is_csv = command.file_type.eq_ignore_ascii_case("csv");
    let factory = state.get_file_format_factory(&command.file_type);
    let factory = factory.ok_or_else(|| plan_datafusion_err!("there is no format {}", command.file_type))?;
    let mut options = command.options.clone();
    options.retain(|option, _| !(is_csv && CsvFiles::adds_option(option)));
    let mut format = factory.create(state, &options)?;

    let declared = Some(command.schema.as_arrow()).filter(|schema| !schema.fields().is_empty());
    if declared.is_none() {
        let own = format.compression_type().and_then(|kind| format.get_ext_with_compression(&kind).ok());
        let extension = extension.or(own).unwrap_or_else(|| format.get_ext());
        listings = listings.into_iter().map(|all| all.with_extension(&extension, state)).try_collect()?;
        if let Some(empty) = listings.iter().position(|listing| listing.files.is_empty()) {
            let location = &command.locations[empty];
            return plan_err!(
                "{location} has no .{extension} file. Check the location, or declare the columns"
            );
        }
    }
    let Ok(store) = listings.iter().map(|listing| listing.url.object_store()).all_equal_value() else {
        return plan_err!(
            "a table's locations must be in one store, and a pattern that spans folders be alone"
        );
    };
    let store = state.runtime_env().object_store(store)?;
    let files = listings.iter().flat_map(|listing| &listing.files).filter(|file| file.size > 0);
    let files = files.cloned().collect_vec();
    if let Some(twice) = files.iter().map(|file| &file.location).duplicates().next() {
        return plan_err!("{twice} is in two of the locations, and would be counted twice");
    }

    let partitions = partition_columns(command, &listings, state)?;
    let in_files = |schema: &Schema| {
        let fields =
            schema.fields().iter().filter(|field| partitions.iter().all(|(name, _)| name != field.name()));
        Arc::new(Schema::new_with_metadata(fields.cloned().collect_vec(), schema.metadata.clone()))
    };
    let schema = match declared.map(in_files) {
        declared if is_csv => {
            let (csv, schema) =
                CsvFiles::open(format, &command.options, declared, state, &store, &files).await?;
            format = Arc::new(csv) as Arc<dyn FileFormat>;
            schema
        }
        Some(declared) => declared,
        None if format.get_ext() == "parquet" => {
            parquet::schema(format.as_ref(), state, &store, &files).await?
        }
        None => format.infer_schema(state, &store, &files).await?,
    };

    let urls = listings.into_iter().map(|listing| listing.url.with_table_ref(command.name.clone())).collect();
    let schema = in_files(&schema);
    let options = ListingOptions::new(format)
        .with_file_extension("")
        .with_table_partition_cols(partitions)
        .with_file_sort_order(command.order_exprs.clone());
    let config =
        ListingTableConfig::new_with_multi_paths(urls).with_listing_options(options).with_schema(schema);
    let table = ListingTable::try_new(config)?
        .with_cache(state.runtime_env().cache_manager.get_file_statistic_cache())
        .with_definition(command.definition.clone())
        .with_constraints(command.constraints.clone())
        .with_column_defaults(command.column_defaults.clone());
    Ok(Arc::new(table))
}

/// The columns that `name=value` folders give. DataFusion would pass over a file that lacks one.
fn partition_columns(
    command: &CreateExternalTable,
    listings: &[Listing],
    state: &SessionState,
) -> Result<Vec<(String, DataType)>> {
    let is_declared = !command.schema.fields().is_empty();
    let infers = !is_declared && state.config_options().execution.listing_table_factory_infer_partitions;
    let found = listings.iter().flat_map(Listing::partition_names).collect_vec();
    let mut names = command.table_partition_cols.iter().map(String::as_str).collect_vec();
    if names.is_empty() && infers {
        names =
            found.iter().map(|(_, names)| names).max_by_key(|names| names.len()).cloned().unwrap_or_default();
    }
    if let Some((file, _)) = found.iter().find(|(_, own)| !own.starts_with(&names)) {
        let folders = names.iter().map(|name| format!("{name}=…/")).join("");
        return plan_err!(
            "{} is not in folders named {folders}, as the table's files must be",
            file.location
        );
    }
    let column = |name: &str| {
        let data_type = match is_declared {
            true => command.schema.field_with_unqualified_name(name)?.data_type().clone(),
            false => DataType::Dictionary(Box::new(DataType::UInt16), Box::new(DataType::Utf8)),
        };
        Ok((name.to_string(), data_type))
    };
    names.into_iter().map(column).collect()
}
