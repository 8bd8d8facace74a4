//! CSV files as people save them. DataFusion's reader takes all files of a table to be laid out alike, and
//! matches their columns by position. This one reads each file by its own header:
//!
//! 1. `layout` finds the separator, the header and the decimal mark in the file's first lines.
//! 2. `rows` streams the rows below the header, which `records` splits into values.
//! 3. When a table is declared, `sample` infers its columns from the first rows of each file.
//! 4. When it is scanned, `columns` converts the values that a query needs, as `values` spells them out.

mod columns;
mod dialect;
mod layout;
mod records;
mod rows;
mod sample;
mod source;
mod values;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::{Result, Statistics, plan_err};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::csv::CsvFormat;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::physical_plan::{FileScanConfig, FileSinkConfig, FileSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::physical_expr::LexRequirement;
use datafusion::physical_plan::ExecutionPlan;
use object_store::{ObjectMeta, ObjectStore};

use dialect::Dialect;
pub(crate) use source::CsvScan;

#[derive(Debug)]
pub(crate) struct CsvFiles {
    dialect: Dialect,
    /// DataFusion's own format, which writes the files of an `INSERT`.
    writer: Arc<dyn FileFormat>,
}

impl CsvFiles {
    /// All that decides what is read.
    pub fn options(&self) -> &Dialect {
        &self.dialect
    }

    /// Whether this is an option that DataFusion's format does not know.
    pub fn adds_option(option: &str) -> bool {
        option.strip_prefix("format.").is_some_and(|name| dialect::ADDED_OPTIONS.contains(&name))
    }

    /// The format of these files, and their columns.
    pub async fn open(
        writer: Arc<dyn FileFormat>,
        options: &HashMap<String, String>,
        declared: Option<SchemaRef>,
        session: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        files: &[ObjectMeta],
    ) -> Result<(Self, SchemaRef)> {
        let Some(standard) = writer.downcast_ref::<CsvFormat>() else {
            return plan_err!("the session has a CSV format of its own");
        };
        let mut dialect = Dialect::new(standard.options(), options, session)?;
        let schema = sample::settle(&mut dialect, declared, session, store, files).await?;
        Ok((Self { dialect, writer }, schema))
    }
}

#[async_trait]
impl FileFormat for CsvFiles {
    fn get_ext(&self) -> String {
        self.writer.get_ext()
    }

    fn get_ext_with_compression(&self, compression: &FileCompressionType) -> Result<String> {
        self.writer.get_ext_with_compression(compression)
    }

    fn compression_type(&self) -> Option<FileCompressionType> {
        self.writer.compression_type()
    }

    async fn infer_schema(
        &self,
        session: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        files: &[ObjectMeta],
    ) -> Result<SchemaRef> {
        sample::settle(&mut self.dialect.clone(), None, session, store, files).await
    }

    async fn infer_stats(
        &self,
        _: &dyn Session,
        _: &Arc<dyn ObjectStore>,
        schema: SchemaRef,
        _: &ObjectMeta,
    ) -> Result<Statistics> {
        Ok(Statistics::new_unknown(&schema))
    }

    fn file_source(&self, schema: TableSchema) -> Arc<dyn FileSource> {
        Arc::new(CsvScan::new(self.dialect.clone(), schema))
    }

    async fn create_physical_plan(
        &self,
        _: &dyn Session,
        scan: FileScanConfig,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(DataSourceExec::from_data_source(scan))
    }

    async fn create_writer_physical_plan(
        &self,
        input: Arc<dyn ExecutionPlan>,
        session: &dyn Session,
        sink: FileSinkConfig,
        order: Option<LexRequirement>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.writer.create_writer_physical_plan(input, session, sink, order).await
    }
}
