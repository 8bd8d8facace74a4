//! A planned call of a table function. Planning and `EXPLAIN` run none of it.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::ExecutionPlan;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryFutureExt, stream};

use crate::exec::{Batches, OwnTable, PassContext, Scan, SourceExec};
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
        LogicalPlanBuilder::from(OwnTable::plan_apart(function, CallTable { function, call: self })?)
            .alias(function)?
            .build()
    }

    fn start(&self, context: PassContext, wanted: Vec<usize>) -> Batches {
        let schema = Arc::clone(&self.schema);
        let batch = move |columns: Result<Vec<ArrayRef>>| {
            Ok(RecordBatch::try_new(Arc::clone(&schema), columns?)?.project(&wanted)?)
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
impl Scan for CallTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.call.schema)
    }

    fn is_exact(&self) -> bool {
        false
    }

    async fn scan(
        &self,
        session: &dyn Session,
        columns: Vec<usize>,
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let schema = Arc::new(self.call.schema.project(&columns)?);
        let (function, call, context) = (self.function, self.call.clone(), PassContext::new(session, limit)?);
        Ok(Arc::new(SourceExec::new(
            Self::OPERATOR,
            schema,
            move || vec![("name", function.to_string())],
            move || call.start(context.clone(), columns.clone()),
        )))
    }
}
