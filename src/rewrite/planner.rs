//! Makes physical plans from inside a scan, with as much of DataFusion's optimizing as each needs.

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use async_trait::async_trait;
use datafusion::catalog::{CatalogProviderList, Session};
use datafusion::common::config::TableOptions;
use datafusion::common::{DFSchema, Result};
use datafusion::execution::config::SessionConfig;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::registry::ExtensionTypeRegistryRef;
use datafusion::logical_expr::{AggregateUDF, Expr, HigherOrderUDF, LogicalPlan, ScalarUDF, WindowUDF};
use datafusion::optimizer::Optimizer;
use datafusion::optimizer::simplify_expressions::SimplifyExpressions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::combine_partial_final_agg::CombinePartialFinalAggregate;
use datafusion::physical_plan::operator_statistics::StatisticsRegistry;
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr, collect};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};

use super::evaluate::needs_simplifying;
use crate::exec::{exact_state, state_of};
use crate::util::walk::{has_node, node_has_expr};

type Rule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

/// Takes plans that are already analyzed, so that no cube answers within them.
#[derive(Clone, Copy)]
pub(super) struct Planner<'a> {
    pub state: &'a SessionState,
}

impl<'a> Planner<'a> {
    pub fn new(session: &'a dyn Session) -> Result<Self> {
        Ok(Self { state: state_of(session)? })
    }

    /// The plan as the host's own optimizer rules leave it. They may change what it means, and a statement that a cube
    /// answers never reaches the optimizer.
    pub fn under_host_rules(self, plan: LogicalPlan) -> Result<LogicalPlan> {
        static BUILT_IN: LazyLock<Optimizer> = LazyLock::new(Optimizer::new);
        let rules = self
            .state
            .optimizers()
            .iter()
            .filter(|rule| BUILT_IN.rules.iter().all(|own| own.name() != rule.name()));
        let optimizer = Optimizer::with_rules(rules.cloned().collect());
        if optimizer.rules.is_empty() { Ok(plan) } else { optimizer.optimize(plan, self.state, |_, _| {}) }
    }

    /// A plan to run here.
    pub async fn optimized(self, plan: LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        self.plan_with(plan, self.state.physical_optimizers()).await
    }

    /// A plan for a scan to return. DataFusion optimizes it with the plan around it, which must happen only once.
    pub async fn for_a_scan(self, plan: LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        self.plan_with(plan, &[]).await
    }

    async fn plan_with(self, plan: LogicalPlan, rules: &[Rule]) -> Result<Arc<dyn ExecutionPlan>> {
        let plan = self.state.optimizer().optimize(plan, self.state, |_, _| {})?;
        let session = WithRules { state: self.state, rules, table_options: None };
        self.state.query_planner().create_physical_plan(&plan, &session).await
    }

    /// A plan of one partition with no join or subquery, as it stands. Filtering and grouping a few hundred rows
    /// takes less time than optimizing the plan that does it.
    pub async fn unoptimized(self, mut plan: LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        if has_node(&plan, |node| node_has_expr(node, needs_simplifying))? {
            let simplify = Optimizer::with_rules(vec![Arc::new(SimplifyExpressions::new())]);
            plan = simplify.optimize(plan, self.state, |_, _| {})?;
        }
        let session = WithRules { state: self.state, rules: &[], table_options: None };
        DefaultPhysicalPlanner::default().create_physical_plan(&plan, &session).await
    }

    pub async fn collect(self, plan: Arc<dyn ExecutionPlan>) -> Result<RecordBatch> {
        let plan = CombinePartialFinalAggregate::new().optimize(plan, self.state.config_options())?;
        // The session's own task context copies all its functions, which no operator looks up.
        let task = TaskContext::default()
            .with_session_config(self.state.config().clone())
            .with_runtime(Arc::clone(self.state.runtime_env()));
        Ok(concat_batches(&plan.schema(), &collect(Arc::clone(&plan), Arc::new(task)).await?)?)
    }
}

/// The session with other physical optimizer rules. Copying its state instead takes as long as a query on a cube.
struct WithRules<'a> {
    state: &'a SessionState,
    rules: &'a [Rule],
    table_options: Option<TableOptions>,
}

#[async_trait]
impl Session for WithRules<'_> {
    fn physical_optimizers(&self) -> &[Rule] {
        self.rules
    }

    /// A table that plans a query of its own is part of a larger statement, whose error would go uncounted.
    async fn create_physical_plan(&self, plan: &LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        exact_state(self.state)?.create_physical_plan(plan).await
    }

    fn session_id(&self) -> &str {
        self.state.session_id()
    }

    fn config(&self) -> &SessionConfig {
        self.state.config()
    }

    fn catalog_list(&self) -> Arc<dyn CatalogProviderList> {
        Session::catalog_list(self.state)
    }

    fn query_planner(&self) -> Arc<dyn QueryPlanner + Send + Sync> {
        Session::query_planner(self.state)
    }

    fn optimize(&self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        exact_state(self.state)?.optimize(plan)
    }

    fn statistics_registry(&self) -> Option<&StatisticsRegistry> {
        self.state.statistics_registry()
    }

    fn create_physical_expr(&self, expr: Expr, schema: &DFSchema) -> Result<Arc<dyn PhysicalExpr>> {
        self.state.create_physical_expr(expr, schema)
    }

    fn scalar_functions(&self) -> &HashMap<String, Arc<ScalarUDF>> {
        Session::scalar_functions(self.state)
    }

    fn higher_order_functions(&self) -> &HashMap<String, Arc<HigherOrderUDF>> {
        Session::higher_order_functions(self.state)
    }

    fn aggregate_functions(&self) -> &HashMap<String, Arc<AggregateUDF>> {
        Session::aggregate_functions(self.state)
    }

    fn window_functions(&self) -> &HashMap<String, Arc<WindowUDF>> {
        Session::window_functions(self.state)
    }

    fn extension_type_registry(&self) -> &ExtensionTypeRegistryRef {
        Session::extension_type_registry(self.state)
    }

    fn runtime_env(&self) -> &Arc<RuntimeEnv> {
        self.state.runtime_env()
    }

    fn execution_props(&self) -> &ExecutionProps {
        self.state.execution_props()
    }

    fn as_any(&self) -> &dyn Any {
        self.state
    }

    fn table_options(&self) -> &TableOptions {
        self.table_options.as_ref().unwrap_or(self.state.table_options())
    }

    fn table_options_mut(&mut self) -> &mut TableOptions {
        self.table_options.get_or_insert_with(|| self.state.table_options().clone())
    }

    fn task_ctx(&self) -> Arc<TaskContext> {
        self.state.task_ctx()
    }
}
