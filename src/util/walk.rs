//! Questions about a whole logical plan. Unlike `TreeNode::exists`, they look inside subqueries too.

use datafusion::catalog::TableProvider;
use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, LogicalPlan};

fn stop_if(found: bool) -> TreeNodeRecursion {
    if found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue }
}

pub(crate) fn has_node(plan: &LogicalPlan, matches: impl Fn(&LogicalPlan) -> Result<bool>) -> Result<bool> {
    Ok(plan.apply_with_subqueries(|node| matches(node).map(stop_if))? == TreeNodeRecursion::Stop)
}

/// Whether any part of the node's own expressions matches. Its inputs are not looked at.
pub(crate) fn node_has_expr(node: &LogicalPlan, matches: impl Fn(&Expr) -> bool) -> Result<bool> {
    let visit = |expr: &Expr| expr.exists(|part| Ok(matches(part))).map(stop_if);
    Ok(node.apply_expressions(visit)? == TreeNodeRecursion::Stop)
}

/// Whether the plan scans a matching table.
pub(crate) fn reads(plan: &LogicalPlan, matches: impl Fn(&dyn TableProvider) -> bool) -> Result<bool> {
    has_node(plan, |node| {
        let LogicalPlan::TableScan(scan) = node else { return Ok(false) };
        Ok(source_as_provider(&scan.source).is_ok_and(|table| matches(table.as_ref())))
    })
}
