//! From a client's SQL to a statement that is ready to run. Nothing here has an effect, up to `run`.

use std::sync::Arc;
use std::time::Instant;

use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, resources_err};
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::{DdlStatement, LogicalPlan, Statement};
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::{
    EmptyRecordBatchStream, ExecutionPlan, StatisticsArgs, StatisticsContext, execute_stream,
};
use datafusion::sql::parser;
use datafusion::sql::sqlparser::tokenizer::TokenWithSpan;
use futures::StreamExt;
use tokio::runtime::Handle;

use super::clients::{Clients, Session};
use super::expiring::Id;
use super::files::Folders;
use super::{guard, wire};
use crate::catalog::Host;
use crate::functions::CallTable;
use crate::rewrite::{LoggedCall, physical_plan};
use crate::statement::{check_loses_nothing, letter_case, parameters, parse_one, tokenize};

pub(super) const MAX_SQL_BYTES: usize = 4_000_000;
/// A query over at most this many combinations of rows takes a few milliseconds.
const SMALL_QUERY_ROWS: usize = 100_000;

fn parse(sql: &str, state: &SessionState) -> Result<(parser::Statement, Vec<TokenWithSpan>)> {
    if sql.len() > MAX_SQL_BYTES {
        return resources_err!("the statement is longer than 4 MB. Send its values as bound parameters");
    }
    let options = state.config_options();
    let mut tokens = tokenize(sql, options)?;
    parameters::number_question_marks(&mut tokens)?;
    Ok((parse_one(tokens.clone(), options)?, tokens))
}

pub(super) async fn logical_plan(sql: &str, state: &SessionState, folders: &Folders) -> Result<LogicalPlan> {
    let (statement, tokens) = parse(sql, state)?;
    guard::check_tables(&state.resolve_table_references(&statement)?, state, folders)?;
    let plan = letter_case::plan(statement, &tokens, state).await?;
    guard::check_plan(&plan, Host::of(state).read_only, folders)?;
    check_loses_nothing(&plan, state)?;
    Ok(plan)
}

/// Replaces an `EXECUTE` by the statement that it stands for, which passed the guard at its `PREPARE`.
pub(super) async fn resolve_execute(plan: LogicalPlan, session: &Session) -> Result<LogicalPlan> {
    match plan {
        LogicalPlan::Statement(Statement::Execute(_)) => {
            Ok(session.context().execute_logical_plan(plan).await?.into_unoptimized_plan())
        }
        _ => Ok(plan),
    }
}

/// Whether the statement's one result is the number of rows that it wrote.
pub(super) fn counts_rows(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Dml(_) | LogicalPlan::Copy(_))
}

enum Work {
    Query(Arc<dyn ExecutionPlan>),
    /// Changes the catalog, a table or a file.
    Write(LogicalPlan),
    /// Changes one client's session.
    Session(LogicalPlan),
}

pub(super) struct Planned {
    work: Work,
    session: Arc<Session>,
    /// The result's schema as it is sent.
    pub schema: SchemaRef,
    pub counts_rows: bool,
    call: Option<LoggedCall>,
}

impl Planned {
    pub async fn new(plan: LogicalPlan, state: &SessionState, session: Arc<Session>) -> Result<Self> {
        let counts_rows = counts_rows(&plan);
        let work = match plan {
            LogicalPlan::Statement(
                Statement::SetVariable(_)
                | Statement::ResetVariable(_)
                | Statement::Prepare(_)
                | Statement::Deallocate(_),
            )
            | LogicalPlan::Ddl(DdlStatement::CreateFunction(_) | DdlStatement::DropFunction(_)) => {
                Work::Session(plan)
            }
            LogicalPlan::Ddl(_) => Work::Write(plan),
            // A MemTable carries out an UPDATE or a DELETE while it plans it.
            _ if plan.exists(|node| Ok(self::counts_rows(node)))? => Work::Write(plan),
            _ => Work::Query(physical_plan(plan, state).await?),
        };
        let schema = match &work {
            Work::Query(plan) => {
                wire::result_schema(&plan.schema(), &crate::exec::estimating_cubes(plan.as_ref()))
            }
            Work::Write(LogicalPlan::Ddl(_)) | Work::Session(_) => Schema::empty(),
            Work::Write(plan) => wire::result_schema(plan.schema().as_arrow(), &[]),
        };
        Ok(Self { work, session, schema: Arc::new(schema), counts_rows, call: None })
    }

    /// Enters a query in the client's log once it has run.
    pub fn logged(mut self, sql: &str, started: Instant) -> Self {
        if let Work::Query(plan) = &self.work {
            self.call = LoggedCall::new(|| sql.to_string(), started, plan.as_ref(), &self.session.state);
        }
        self
    }

    /// Whether a client may run this for its effect, and never read its result.
    pub fn may_have_effect(&self) -> bool {
        let Work::Query(plan) = &self.work else { return true };
        plan.exists(|node| Ok(node.name() == CallTable::OPERATOR)).unwrap_or(true)
    }

    /// Dropping the stream cancels the statement.
    pub async fn run(
        self,
        client: Option<Id>,
        clients: &Clients,
        workers: &Handle,
    ) -> Result<SendableRecordBatchStream> {
        let Self { work, session, schema, call, .. } = self;
        let task = Arc::clone(&session.task);
        match work {
            Work::Query(plan) if is_small(&plan)? => {
                Ok(LoggedCall::until_the_end_of(call, execute_stream(plan, task)?))
            }
            Work::Query(plan) => Ok(run_on(workers, plan.schema(), async {
                Ok(LoggedCall::until_the_end_of(call, execute_stream(plan, task)?))
            })),
            Work::Write(plan) => Ok(run_on(workers, schema, async move {
                session.context().execute_logical_plan(plan).await?.execute_stream().await
            })),
            Work::Session(plan) => {
                clients.change(client, plan).await?;
                Ok(Box::pin(EmptyRecordBatchStream::new(schema)))
            }
        }
    }
}

/// Whether the plan is sure to be quick, even if it joins every row with every other.
fn is_small(plan: &Arc<dyn ExecutionPlan>) -> Result<bool> {
    let mut combinations = 1_usize;
    plan.apply(|node| {
        if node.is::<UnnestExec>() {
            combinations = usize::MAX;
        } else if node.children().is_empty() {
            let statistics = StatisticsContext::new().compute(node.as_ref(), &StatisticsArgs::new())?;
            let rows = statistics.num_rows.get_value().map_or(usize::MAX, |&rows| rows.max(1));
            combinations = combinations.saturating_mul(rows);
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(combinations <= SMALL_QUERY_ROWS)
}

fn run_on(
    workers: &Handle,
    schema: SchemaRef,
    start: impl Future<Output = Result<SendableRecordBatchStream>> + Send + 'static,
) -> SendableRecordBatchStream {
    let mut builder = RecordBatchReceiverStreamBuilder::new(schema, 2);
    let sender = builder.tx();
    let forward = async move {
        let mut batches = start.await?;
        while let Some(batch) = batches.next().await.transpose()? {
            if sender.send(Ok(batch)).await.is_err() {
                break;
            }
        }
        Ok(())
    };
    builder.spawn_on(forward, workers);
    builder.build()
}

#[cfg(test)]
mod tests {
    use datafusion::prelude::SessionContext;

    use super::*;

    #[tokio::test]
    async fn only_a_query_of_few_rows_is_small() {
        for (sql, small) in [
            ("SELECT * FROM (VALUES (1), (2)) a, (VALUES (3), (4)) b", true),
            ("SELECT * FROM range(1000) a, range(1000) b", false),
            ("SELECT unnest(range(1000000))", false),
        ] {
            let plan = SessionContext::new().sql(sql).await.unwrap().create_physical_plan().await.unwrap();
            assert_eq!(is_small(&plan).unwrap(), small, "{sql}");
        }
    }
}
