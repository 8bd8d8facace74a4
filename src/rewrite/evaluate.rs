//! Evaluates expressions outside a plan.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchemaRef, Result};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};

use super::kernel::Kernel;

/// The settings and the moment under which a statement's expressions run.
#[derive(Debug, Clone)]
pub(super) struct Evaluator {
    options: Arc<ConfigOptions>,
    props: ExecutionProps,
}

impl Evaluator {
    /// For a statement that starts now.
    pub fn new(options: &ConfigOptions) -> Self {
        let (options, mut props) = (Arc::new(options.clone()), ExecutionProps::new());
        props.mark_start_execution(Arc::clone(&options));
        Self { options, props }
    }

    pub fn of(session: &dyn Session) -> Self {
        let (options, mut props) =
            (Arc::clone(session.config().options()), session.execution_props().clone());
        props.config_options = Some(Arc::clone(&options));
        Self { options, props }
    }

    pub fn compile(&self, expr: &Expr, schema: &DFSchemaRef) -> Result<Arc<dyn PhysicalExpr>> {
        let plan =
            |expr| create_physical_expr(expr, schema, &self.props, &PhysicalPlanningContext::default());
        if !expr.exists(|expr| Ok(needs_simplifying(expr)))? {
            return plan(expr);
        }
        let context = SimplifyContext::builder()
            .with_schema(Arc::clone(schema))
            .with_config_options(Arc::clone(&self.options))
            .with_query_execution_start_time(self.props.query_execution_start_time);
        plan(&ExprSimplifier::new(context.build()).simplify(expr.clone())?)
    }
}

/// Some functions, such as `now` and `coalesce`, can only run once simplified. Other expressions skip the cost.
pub(super) fn needs_simplifying(expr: &Expr) -> bool {
    match expr {
        Expr::ScalarFunction(call) => !call.func.inner().is::<Kernel>(),
        Expr::AggregateFunction(call) => !call.func.inner().is::<Sum>() || call.params.distinct,
        _ => false,
    }
}

/// Whether the node gets its value only in the plan around it.
pub(super) fn is_bound_later(expr: &Expr) -> bool {
    matches!(
        expr,
        Expr::Exists(_)
            | Expr::InSubquery(_)
            | Expr::SetComparison(_)
            | Expr::ScalarSubquery(_)
            | Expr::OuterReferenceColumn(..)
            | Expr::Placeholder(_)
            | Expr::ScalarVariable(..)
            | Expr::Lambda(_)
            | Expr::LambdaVariable(_)
    )
}

pub(super) fn has_part_bound_later(expr: &Expr) -> bool {
    expr.exists(|part| Ok(is_bound_later(part))).unwrap_or(true)
}
