//! A planned call of a table function. Planning and `EXPLAIN` run none of it.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, TableReference, project_schema};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableType};
use datafusion::physical_plan::ExecutionPlan;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryFutureExt, stream};

use crate::exec::{Batches, PassContext, SourceExec};
use crate::fit::Fit;

/// The columns of each batch of a result. They take their names from the call's schema.
pub(crate) type Rows = stream::BoxStream<'static, Result<Vec<ArrayRef>>>;

/// A result of one batch.
pub(crate) fn one_batch(columns: Vec<ArrayRef>) -> Rows {
    stream::iter([Ok(columns)]).boxed()
}

/// A user's columns, then a function's own. A name that is taken gets an underscore appended.
pub(crate) fn result_schema(users: &[FieldRef], added: impl IntoIterator<Item = Field>) -> Schema {
    let mut taken = HashSet::new();
    let unique = |field: Field| {
        let mut name = field.name().clone();
        while !taken.insert(name.clone()) {
            name.push('_');
        }
        field.with_name(name)
    };
    Schema::new(users.iter().map(|field| field.as_ref().clone()).chain(added).map(unique).collect::<Vec<_>>())
}

#[derive(Clone)]
pub(crate) struct Call {
    schema: SchemaRef,
    /// The fit, if that is what the call does.
    pub fit: Option<Fit>,
    run: Arc<dyn Fn(PassContext) -> BoxFuture<'static, Result<Rows>> + Send + Sync>,
}

impl Call {
    /// `run` gets its own clone of `input` each time: views and prepared statements execute repeatedly.
    pub fn new<I, F>(schema: impl Into<SchemaRef>, input: I, run: fn(I, PassContext) -> F) -> Self
    where
        I: Clone + Send + Sync + 'static,
        F: Future<Output = Result<Rows>> + Send + 'static,
    {
        Self {
            schema: schema.into(),
            fit: None,
            run: Arc::new(move |context| run(input.clone(), context).boxed()),
        }
    }

    pub fn with_fit(self, fit: Fit) -> Self {
        Self { fit: Some(fit), ..self }
    }

    pub fn into_scan(self, function: &'static str) -> Result<LogicalPlan> {
        let table = provider_as_source(Arc::new(CallTable { function, call: self }));
        LogicalPlanBuilder::scan(TableReference::bare(function), table, None)?.build()
    }

    fn start(&self, context: PassContext, projection: Option<Vec<usize>>) -> Batches {
        let schema = Arc::clone(&self.schema);
        let batch = move |columns: Result<Vec<ArrayRef>>| {
            let batch = RecordBatch::try_new(Arc::clone(&schema), columns?)?;
            Ok(match &projection {
                Some(projection) => batch.project(projection)?,
                None => batch,
            })
        };
        (self.run)(context).try_flatten_stream().map(batch).boxed()
    }
}

pub(crate) struct CallTable {
    function: &'static str,
    pub(crate) call: Call,
}

impl CallTable {
    /// The name of a call in a physical plan.
    pub const OPERATOR: &str = "SynopsisFunction";
}

impl fmt::Debug for CallTable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}()", self.function)
    }
}

#[async_trait]
impl TableProvider for CallTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.call.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let schema = project_schema(&self.call.schema, projection)?;
        let (function, call) = (self.function, self.call.clone());
        let (context, projection) = (PassContext::new(session, limit)?, projection.cloned());
        Ok(Arc::new(SourceExec::new(
            Self::OPERATOR,
            schema,
            move || vec![("name", function.to_string())],
            move || call.start(context.clone(), projection.clone()),
        )))
    }
}
