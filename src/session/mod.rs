//! The session of the command line, for other front ends too: DataFusion with the extension, [files](crate::files)
//! in any store, and the guards on statements. It needs the cargo feature `cli`.
//!
//! Plan and run its statements on threads with a stack of [`STACK_BYTES`](crate::STACK_BYTES).

mod advice;
mod shared_table;

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::{Result, ScalarValue, TableReference, plan_err};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion::sql::sqlparser::dialect::Dialect;
use datafusion::sql::sqlparser::tokenizer::TokenWithSpan;
use indicatif::HumanCount;

use crate::api::Cube;
use crate::exec::{Progress, Stage, estimating_cubes};
use crate::extension::Extension;
use crate::files::{self, Warnings};
use crate::rewrite::{LoggedCall, QueryLog, physical_plan};
use crate::statement::{as_text, check_loses_nothing, dialect, letter_case, parameters, parse_one, tokenize};
pub use advice::with_advice;
use shared_table::{HashOfContents, SharedTable};

/// The bytes in a size such as `4g` or `1000000`.
pub fn parse_size(size: &str) -> Result<usize> {
    size.parse().or_else(|_| SessionContext::parse_capacity_limit("the memory limit", &size.to_uppercase()))
}

/// A few words for a progress bar, and the share that is done if it is known.
pub fn describe_stage(stage: Option<Stage>) -> (String, Option<f64>) {
    let (doing, share) = match stage {
        Some(Stage::Reading { rows: rows @ 1.., of }) => {
            (format!("{} rows read", HumanCount(rows as u64)), of.map(|of| rows as f64 / of as f64))
        }
        Some(Stage::Computing(share)) => ("computing".to_string(), (share > 0.0).then_some(share)),
        _ => ("working".to_string(), None),
    };
    (doing, share.map(|share| share.min(1.0)))
}

/// A statement that has started.
pub struct Answer {
    /// Dropping it cancels the statement.
    pub stream: SendableRecordBatchStream,
    /// The cubes whose estimates it uses.
    pub estimators: Vec<String>,
}

/// Runs statements one after another.
pub struct Session {
    ctx: SessionContext,
    /// Copying the context's state takes as long as a query on a cube, so queries share one copy.
    state: SessionState,
    task: Arc<TaskContext>,
}

impl Session {
    /// `store` is a folder or a URL that keeps the cubes. The memory limit is in bytes.
    pub async fn open(store: Option<&Path>, memory_limit: Option<usize>) -> Result<Self> {
        // A cached listing would hide files that arrive while the session lasts.
        let mut runtime = files::with_object_stores(RuntimeEnvBuilder::new().with_object_list_cache_limit(0));
        if let Some(bytes) = memory_limit {
            runtime = runtime.with_memory_limit(bytes, 1.0);
        }
        let config = SessionConfig::new().with_information_schema(true).with_extension(QueryLog::open());
        let ctx = SessionContext::new_with_config_rt(config, runtime.build_arc()?);
        files::register(&ctx);

        let mut extension = Extension::new().with_freshness(Arc::new(HashOfContents));
        if let Some(location) = store {
            let store = files::open_store(location, &ctx.runtime_env()).await?;
            store.problems().for_each(|problem| Warnings::add(&ctx.state(), problem.to_string()));
            extension = extension.with_store(store);
        }
        extension.register(&ctx)?;
        Ok(Self::of(ctx))
    }

    /// Takes the context's settings as they are now.
    pub(crate) fn of(ctx: SessionContext) -> Self {
        Self { state: ctx.state(), task: ctx.task_ctx(), ctx }
    }

    /// Starts to follow the statements that run.
    pub fn progress(&mut self) -> Arc<Progress> {
        let progress = Arc::new(Progress::default());
        self.ctx.state_ref().write().config_mut().set_extension(Arc::clone(&progress));
        *self = Self::of(self.ctx.clone());
        progress
    }

    /// For its catalog. Change settings by `SET`.
    pub fn context(&self) -> &SessionContext {
        &self.ctx
    }

    pub(crate) fn state(&self) -> &SessionState {
        &self.state
    }

    pub(crate) fn dialect(&self) -> Box<dyn Dialect> {
        dialect(self.state.config_options())
    }

    /// The warnings about files and the store.
    pub fn warnings(&self) -> Arc<Warnings> {
        self.state.config().get_extension().unwrap_or_default()
    }

    /// Makes a table of what `FROM 'location'` reads. `name` is exact, and any table but a cube gives it up.
    pub async fn register_path(&self, name: &str, location: &str) -> Result<()> {
        match files::table_at(location, &self.state).await? {
            Some(table) => self.register(name, table).await,
            None => plan_err!("{location} does not exist, is empty, or has an unknown extension"),
        }
    }

    /// The same for batches whose memory another library owns, and may change. The table is read-only.
    pub async fn register_shared(
        &self,
        name: &str,
        schema: SchemaRef,
        batches: Vec<RecordBatch>,
    ) -> Result<()> {
        let table = SharedTable::new(schema, batches, self.state.config().target_partitions())?;
        self.register(name, Arc::new(table)).await
    }

    async fn register(&self, name: &str, table: Arc<dyn TableProvider>) -> Result<()> {
        let name = TableReference::bare(name);
        // Dropping a cube would also remove it from the store.
        if self.ctx.table_exist(name.clone())? && Cube::named(&self.ctx, name.clone()).await.is_ok() {
            return plan_err!("{name} is a cube. Choose another name, or use DROP TABLE first");
        }
        self.ctx.deregister_table(name.clone())?;
        self.ctx.register_table(name, table).map(drop)
    }

    /// Starts one statement. `values` fill its parameters, which are `?` or `$1`, `$2` and so on.
    pub async fn sql(&mut self, sql: &str, values: Vec<ScalarValue>) -> Result<Answer> {
        let mut tokens = tokenize(sql, self.state.config_options())?;
        parameters::number_question_marks(&mut tokens)?;
        self.execute(tokens, values).await
    }

    pub(crate) async fn execute(
        &mut self,
        tokens: Vec<TokenWithSpan>,
        values: Vec<ScalarValue>,
    ) -> Result<Answer> {
        let (started, statement) = (Instant::now(), parse_one(tokens.clone(), self.state.config_options())?);
        self.state.mark_start_execution();
        let mut plan = letter_case::plan(statement, &tokens, &self.state).await?;
        if !values.is_empty() {
            plan = parameters::bind(plan, values)?;
        }
        check_loses_nothing(&plan, &self.state)?;
        if matches!(plan, LogicalPlan::Ddl(_) | LogicalPlan::Statement(_)) {
            plan = self.ctx.execute_logical_plan(plan).await?.into_unoptimized_plan();
            *self = Self::of(self.ctx.clone());
        }
        let plan = physical_plan(plan, &self.state).await?;
        let call = LoggedCall::new(
            || as_text(tokens.iter().map(|word| &word.token)),
            started,
            plan.as_ref(),
            &self.state,
        );
        Ok(Answer {
            estimators: estimating_cubes(plan.as_ref()),
            stream: LoggedCall::until_the_end_of(call, Progress::execute(plan, Arc::clone(&self.task))?),
        })
    }
}
