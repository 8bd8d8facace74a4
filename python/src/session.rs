//! A session that any Python thread may use. Statements take turns.

use std::path::PathBuf;
use std::sync::Arc;

use datafusion::common::{DataFusionError, ScalarValue};
use datafusion_synopsis::files::Warnings;
use datafusion_synopsis::session::{self, Answer, describe_stage, parse_size};
use datafusion_synopsis::{Progress, plot};
use futures::TryStreamExt;
use pyo3::prelude::*;
use tokio::sync::Mutex;

use crate::rows::Rows;
use crate::work::{error, wait};

#[pyclass(frozen, module = "datafusion_synopsis._native")]
pub struct Session {
    session: Arc<Mutex<session::Session>>,
    progress: Arc<Progress>,
    warnings: Arc<Warnings>,
}

#[pymethods]
impl Session {
    #[new]
    fn new(py: Python, store: Option<PathBuf>, memory_limit: Option<&str>) -> PyResult<Self> {
        let memory_limit = memory_limit.map(parse_size).transpose().map_err(error)?;
        let open = async move || session::Session::open(store.as_deref(), memory_limit).await;
        let mut session = wait(py, open, || Ok(()))?;
        let (progress, warnings) = (session.progress(), session.warnings());
        Ok(Self { session: Arc::new(Mutex::new(session)), progress, warnings })
    }

    /// `parameters` is a table of one row. `report` is told of the progress, as words and a share.
    fn sql(
        &self,
        py: Python,
        sql: String,
        parameters: Option<&Bound<PyAny>>,
        report: &Bound<PyAny>,
    ) -> PyResult<Rows> {
        let batches = parameters.map(Rows::import).transpose()?.map_or(vec![], |rows| rows.batches);
        let values = batches
            .iter()
            .flat_map(|batch| batch.columns())
            .map(|column| ScalarValue::try_from_array(column, 0));
        let (values, session) = (values.collect::<Result<_, _>>().map_err(error)?, Arc::clone(&self.session));
        let run = async move || {
            let mut session = session.lock().await;
            let Answer { stream, estimators } = session.sql(&sql, values).await?;
            let schema = stream.schema();
            Ok::<_, DataFusionError>(Rows { schema, batches: stream.try_collect().await?, cubes: estimators })
        };
        wait(py, run, || report.call1(describe_stage(self.progress.stage())).map(drop))
    }

    fn register_path(&self, py: Python, name: String, location: String) -> PyResult<()> {
        let session = Arc::clone(&self.session);
        wait(py, async move || session.lock().await.register_path(&name, &location).await, || Ok(()))
    }

    fn register_table(&self, py: Python, name: String, table: &Bound<PyAny>) -> PyResult<()> {
        let (Rows { schema, batches, .. }, session) = (Rows::import(table)?, Arc::clone(&self.session));
        wait(py, async move || session.lock().await.register_shared(&name, schema, batches).await, || Ok(()))
    }

    fn plot(&self, py: Python, cube: String) -> PyResult<String> {
        let session = Arc::clone(&self.session);
        wait(py, async move || plot::svg(&cube, &mut *session.lock().await).await, || Ok(()))
    }

    fn warnings(&self) -> Vec<String> {
        self.warnings.take()
    }
}
