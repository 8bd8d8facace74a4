//! A table over memory that another library owns, such as the columns of a Python frame.
//!
//! Its owner can write to that memory unseen, so the identity of its arrays proves nothing. Its version is a hash
//! of their bytes instead, which also lets a stored cube recognize the same rows in a later process.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use arrow::array::{ArrayData, RecordBatch};
use arrow::buffer::Buffer;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{MemTable, Session, TableProvider};
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use itertools::Itertools;
use rayon::prelude::*;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::exec::compute;
use crate::lineage::Freshness;

/// A frame is often one batch, which DataFusion would read on one thread.
const ROWS_PER_SLICE: usize = 64 << 10;
const BYTES_PER_TASK: usize = 4 << 20;

#[derive(Debug)]
pub(super) struct SharedTable {
    batches: Vec<RecordBatch>,
    slices: MemTable,
}

impl SharedTable {
    pub fn new(schema: SchemaRef, batches: Vec<RecordBatch>, partitions: usize) -> Result<Self> {
        let slices = batches.iter().flat_map(|batch| {
            let starts = (0..batch.num_rows()).step_by(ROWS_PER_SLICE);
            starts.map(|start| batch.slice(start, ROWS_PER_SLICE.min(batch.num_rows() - start)))
        });
        let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
        let mut parts = vec![vec![]; rows.div_ceil(ROWS_PER_SLICE).clamp(1, partitions)];
        let (share, mut dealt) = (rows.div_ceil(parts.len()), 0);
        for slice in slices {
            let part = dealt / share;
            dealt += slice.num_rows();
            parts[part].push(slice);
        }
        Ok(Self { slices: MemTable::try_new(schema, parts)?, batches })
    }
}

#[async_trait]
impl TableProvider for SharedTable {
    fn schema(&self) -> SchemaRef {
        self.slices.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.slices.scan(session, projection, filters, limit).await
    }
}

#[derive(Debug)]
pub(super) struct HashOfContents;

#[async_trait]
impl Freshness for HashOfContents {
    async fn version(&self, table: &dyn TableProvider) -> Result<Option<String>> {
        let Some(table) = table.downcast_ref::<SharedTable>() else { return Ok(None) };
        let (mut hasher, mut buffers) = (Xxh3::new(), vec![]);
        for column in table.batches.iter().flat_map(RecordBatch::columns) {
            take_apart(&column.to_data(), &mut hasher, &mut buffers);
        }
        compute(move |_| {
            // Batches that are slices of one array each hold all of its text, which is hashed once.
            let place = |buffer: &Buffer| (buffer.as_ptr().addr(), buffer.len());
            let distinct = buffers.iter().unique_by(|buffer| place(buffer)).collect_vec();
            let hash =
                |buffer: &&Buffer| (place(buffer), buffer.par_chunks(BYTES_PER_TASK).map(xxh3_64).collect());
            let hashes: HashMap<_, Vec<u64>> = distinct.par_iter().map(hash).collect();
            buffers.iter().for_each(|buffer| hashes[&place(buffer)].hash(&mut hasher));
            Ok(Some(format!("{:x}", hasher.digest128())))
        })
        .await
    }
}

/// Hashes an array's shape, and lists its buffers.
fn take_apart(array: &ArrayData, shape: &mut Xxh3, buffers: &mut Vec<Buffer>) {
    (array.offset(), array.len(), array.nulls().map(|nulls| nulls.offset())).hash(shape);
    buffers.extend(array.buffers().iter().chain(array.nulls().map(|nulls| nulls.buffer())).cloned());
    array.child_data().iter().for_each(|child| take_apart(child, shape, buffers));
}
