//! Batches that cross between Python and Rust through Arrow's C stream interface, which copies no data.

use arrow::array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow::datatypes::SchemaRef;
use arrow::ffi_stream::{ArrowArrayStreamReader, FFI_ArrowArrayStream};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::work::error;

#[pyclass(frozen, module = "datafusion_synopsis._native")]
pub struct Rows {
    pub schema: SchemaRef,
    pub batches: Vec<RecordBatch>,
    /// The cubes whose estimates they use.
    #[pyo3(get)]
    pub cubes: Vec<String>,
}

impl Rows {
    /// Drains a `pyarrow.Table`.
    pub fn import(table: &Bound<PyAny>) -> PyResult<Self> {
        let mut stream = FFI_ArrowArrayStream::empty();
        table
            .call_method0("to_reader")?
            .call_method1("_export_to_c", ((&raw mut stream).expose_provenance(),))?;
        let reader = ArrowArrayStreamReader::try_new(stream).map_err(error)?;
        let schema = reader.schema();
        Ok(Self { schema, batches: reader.collect::<Result<_, _>>().map_err(error)?, cubes: vec![] })
    }
}

#[pymethods]
impl Rows {
    fn stream<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let reader = RecordBatchIterator::new(self.batches.clone().into_iter().map(Ok), self.schema.clone());
        PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(reader)), c"arrow_array_stream")
    }

    fn __len__(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }

    /// The names of the columns, and then the first rows as the command line prints their values.
    fn head(&self, count: usize) -> PyResult<Vec<Vec<String>>> {
        let options = FormatOptions::default().with_null("NULL");
        let mut lines = vec![self.schema.fields().iter().map(|field| field.name().clone()).collect()];
        for (batch, row) in self
            .batches
            .iter()
            .flat_map(|batch| (0..batch.num_rows()).map(move |row| (batch, row)))
            .take(count)
        {
            let cells = batch
                .columns()
                .iter()
                .map(|column| ArrayFormatter::try_new(column, &options)?.value(row).try_to_string());
            lines.push(cells.collect::<Result<_, _>>().map_err(error)?);
        }
        Ok(lines)
    }
}
