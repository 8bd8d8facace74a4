//! The session that the command line runs its statements in.

use std::path::Path;
use std::sync::Arc;

use datafusion::catalog::DynamicFileCatalog;
use datafusion::common::Result;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::dialect::Dialect;
use datafusion::sql::sqlparser::tokenizer::TokenWithSpan;
use datafusion_synopsis::{
    Extension, Progress, Store, check_loses_nothing, dialect, estimating_cubes, parse_statements,
};

use crate::csv::CsvFactory;
use crate::files::Files;
use crate::output::note;

pub async fn session(memory_limit: Option<usize>, store: Option<&Path>) -> Result<SessionContext> {
    // A cached listing would hide files that arrive while the session lasts.
    let mut runtime = RuntimeEnvBuilder::new().with_object_list_cache_limit(0);
    if let Some(bytes) = memory_limit {
        runtime = runtime.with_memory_limit(bytes, 1.0);
    }
    let config = SessionConfig::new().with_information_schema(true);
    let ctx = SessionContext::new_with_config_rt(config, runtime.build_arc()?);
    let files = Arc::new(Files::default());
    files.0.session_store().with_state(ctx.state_weak_ref());
    ctx.register_catalog_list(Arc::new(DynamicFileCatalog::new(
        Arc::clone(ctx.state().catalog_list()),
        files,
    )));
    ctx.state_ref().write().table_factories_mut().insert("CSV".to_string(), Arc::new(CsvFactory));

    let mut extension = Extension::new();
    if let Some(folder) = store {
        let store = Store::in_folder(folder).await?;
        store.problems().for_each(|problem| note(format_args!("Warning: {problem}")));
        extension = extension.with_store(store);
    }
    extension.register(&ctx)?;
    Ok(ctx)
}

/// A statement that has started.
pub struct Answer {
    pub stream: SendableRecordBatchStream,
    /// The cubes whose estimates it uses.
    pub estimators: Vec<String>,
}

pub struct Engine {
    ctx: SessionContext,
    /// Copying the session's state takes as long as a query on a cube, so queries share one copy.
    state: SessionState,
    task: Arc<TaskContext>,
}

impl Engine {
    pub fn new(ctx: SessionContext) -> Self {
        Self { state: ctx.state(), task: ctx.task_ctx(), ctx }
    }

    /// Starts to follow the statements that run.
    pub fn progress(&mut self) -> Arc<Progress> {
        let progress = Arc::new(Progress::default());
        self.ctx.state_ref().write().config_mut().set_extension(Arc::clone(&progress));
        *self = Self::new(self.ctx.clone());
        progress
    }

    pub fn context(&self) -> &SessionContext {
        &self.ctx
    }

    pub fn state(&self) -> &SessionState {
        &self.state
    }

    pub fn dialect(&self) -> Box<dyn Dialect> {
        dialect(self.state.config_options())
    }

    /// The statement in `tokens`, unless they are all comments and white space.
    pub fn parse(&self, tokens: Vec<TokenWithSpan>) -> Result<Option<Statement>> {
        Ok(parse_statements(tokens, self.state.config_options())?.pop())
    }

    pub async fn query(&mut self, sql: &str) -> Result<Answer> {
        self.execute(self.state.sql_to_statement(sql, &Default::default())?).await
    }

    pub async fn execute(&mut self, statement: Statement) -> Result<Answer> {
        self.state.mark_start_execution();
        let mut plan = self.state.statement_to_plan(statement).await?;
        check_loses_nothing(&plan, &self.state)?;
        if matches!(plan, LogicalPlan::Ddl(_) | LogicalPlan::Statement(_)) {
            plan = self.ctx.execute_logical_plan(plan).await?.into_unoptimized_plan();
            *self = Self::new(self.ctx.clone());
        }
        let plan = self.state.create_physical_plan(&plan).await?;
        Ok(Answer {
            estimators: estimating_cubes(plan.as_ref()),
            stream: Progress::execute(plan, Arc::clone(&self.task))?,
        })
    }
}
