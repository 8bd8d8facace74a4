//! The scan of CSV files, as DataFusion runs it.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileOpenFuture, FileOpener, FileScanConfig, FileSource};
use datafusion::datasource::projection::{ProjectionOpener, SplitProjection};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::projection::ProjectionExprs;
use datafusion::physical_plan::{PhysicalExpr, apply_expression_roots};
use futures::{FutureExt, StreamExt, stream};
use itertools::Itertools;
use object_store::ObjectStore;

use super::columns::{Column, positions};
use super::dialect::Dialect;
use super::rows::Rows;

/// A batch ends early once it has this much text, since Arrow's offsets have 32 bits.
const MOST_BATCH_BYTES: usize = 256 << 20;

#[derive(Clone)]
pub(crate) struct CsvScan {
    pub dialect: Dialect,
    schema: TableSchema,
    projection: SplitProjection,
    batch_size: usize,
    metrics: ExecutionPlanMetricsSet,
}

impl CsvScan {
    pub fn new(dialect: Dialect, schema: TableSchema) -> Self {
        let projection = SplitProjection::unprojected(&schema);
        Self { dialect, schema, projection, batch_size: 8192, metrics: ExecutionPlanMetricsSet::new() }
    }
}

impl FileSource for CsvScan {
    fn create_file_opener(
        &self,
        store: Arc<dyn ObjectStore>,
        _: &FileScanConfig,
        _: usize,
    ) -> Result<Arc<dyn FileOpener>> {
        let opener = Arc::new(Opener { scan: Arc::new(self.clone()), store });
        ProjectionOpener::try_new(self.projection.clone(), opener, self.schema.file_schema())
    }

    fn table_schema(&self) -> &TableSchema {
        &self.schema
    }

    fn with_batch_size(&self, batch_size: usize) -> Arc<dyn FileSource> {
        Arc::new(Self { batch_size, ..self.clone() })
    }

    fn projection(&self) -> Option<&ProjectionExprs> {
        Some(&self.projection.source)
    }

    fn try_pushdown_projection(&self, projection: &ProjectionExprs) -> Result<Option<Arc<dyn FileSource>>> {
        let projection =
            SplitProjection::new(self.schema.file_schema(), &self.projection.source.try_merge(projection)?);
        Ok(Some(Arc::new(Self { projection, ..self.clone() })))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(self.projection.source.iter(), visit)
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        &self.metrics
    }

    fn file_type(&self) -> &str {
        "csv"
    }

    fn supports_repartitioning(&self) -> bool {
        !self.dialect.newlines_in_values && self.dialect.compression().is_ok_and(|kind| !kind.is_compressed())
    }
}

struct Opener {
    scan: Arc<CsvScan>,
    store: Arc<dyn ObjectStore>,
}

impl FileOpener for Opener {
    fn open(&self, file: PartitionedFile) -> Result<FileOpenFuture> {
        let (scan, store) = (Arc::clone(&self.scan), Arc::clone(&self.store));
        let open = async move {
            let part = file.range.map(|range| range.start as u64..range.end as u64);
            let rows = Rows::open(store, &file.object_meta, part, &scan.dialect).await?;
            let (all, wanted) = (scan.schema.file_schema(), &scan.projection.file_indices);
            let positions = positions(&rows.reader, all)?;
            let column = |&index: &usize| Column::new(Arc::clone(&all.fields()[index]), positions[index]);
            let (columns, schema) = (wanted.iter().map(column).collect(), Arc::new(all.project(wanted)?));
            let batches = Batches { rows, columns, schema, batch_size: scan.batch_size };
            Ok(stream::try_unfold(batches, Batches::next).boxed())
        };
        Ok(open.boxed())
    }
}

struct Batches {
    rows: Rows,
    columns: Vec<Column>,
    schema: SchemaRef,
    batch_size: usize,
}

impl Batches {
    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        let (mut rows, mut bytes) = (0, 0);
        let read = self.rows.visit(|reader, row| {
            self.columns.iter_mut().try_for_each(|column| column.push(reader, row))?;
            (rows, bytes) = (rows + 1, bytes + row.text.len());
            Ok(rows < self.batch_size && bytes < MOST_BATCH_BYTES)
        });
        read.await?;
        if rows == 0 {
            return Ok(None);
        }
        let file = &self.rows.reader.file;
        let columns = self.columns.iter_mut().map(|column| column.finish(file)).try_collect()?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &options)
            .map_err(|error| exec_datafusion_err!("{file}: {error}"))?;
        Ok(Some((batch, self)))
    }
}
