//! Questions about a whole logical plan. Unlike `TreeNode::exists`, they look inside subqueries too.

use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison};
use datafusion::logical_expr::{Expr, LogicalPlan, Subquery};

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

pub(crate) fn subquery_of(expr: &mut Expr) -> Option<&mut Subquery> {
    match expr {
        Expr::Exists(Exists { subquery, .. })
        | Expr::InSubquery(InSubquery { subquery, .. })
        | Expr::SetComparison(SetComparison { subquery, .. })
        | Expr::ScalarSubquery(subquery) => Some(subquery),
        _ => None,
    }
}

/// The columns of the enclosing query that this node refers to, if it is a subquery.
pub(crate) fn outer_references(expr: &Expr) -> impl Iterator<Item = &Column> {
    let references = match expr {
        Expr::Exists(Exists { subquery, .. })
        | Expr::InSubquery(InSubquery { subquery, .. })
        | Expr::SetComparison(SetComparison { subquery, .. })
        | Expr::ScalarSubquery(subquery) => subquery.outer_ref_columns.as_slice(),
        _ => &[],
    };
    references.iter().filter_map(|outer| {
        if let Expr::OuterReferenceColumn(_, column) = outer { Some(column) } else { None }
    })
}

/// The columns that an expression reads, through its subqueries too.
pub(crate) fn columns_in(expr: &Expr) -> Vec<Column> {
    let mut columns = vec![];
    let note = |part: &Expr| {
        columns.extend(part.try_as_col().into_iter().chain(outer_references(part)).cloned());
        Ok(TreeNodeRecursion::Continue)
    };
    expr.apply(note).map(|_| columns).unwrap_or_default()
}
