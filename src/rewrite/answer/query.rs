//! An aggregate in terms of one cube's columns.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::common::alias::AliasGenerator;
use datafusion::common::{JoinType, Result, TableReference};
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{Aggregate, Distinct, Expr, LogicalPlan, TableScan};

use crate::lineage::{Flat, Relation};
use crate::util::refusal::Refusal;
use crate::util::walk::node_has_expr;

pub(in crate::rewrite) struct Query<'a> {
    pub aggregate: &'a Aggregate,
    /// The qualifier of the cube's columns.
    pub facts: TableReference,
    /// What is applied to the cube's rows. Its outputs are the distinct grouping expressions, then the calls.
    pub flat: Flat,
}

impl Query<'_> {
    pub fn flatten(aggregate: &Aggregate, aliases: &AliasGenerator) -> Result<Flat> {
        let outputs =
            grouping_set_to_exprlist(&aggregate.group_expr)?.into_iter().chain(&aggregate.aggr_expr);
        // `PREPARE` makes semi joins of the inner joins under such an aggregate. This undoes that.
        let is_blind = |call: &Expr| as_call(call).is_some_and(is_blind_to_repeats);
        Flat::new(&aggregate.input, outputs, aggregate.aggr_expr.iter().all(is_blind), aliases)
    }

    pub fn groups(&self) -> &[Expr] {
        &self.flat.outputs[..self.flat.outputs.len() - self.aggregate.aggr_expr.len()]
    }

    pub fn calls(&self) -> &[Expr] {
        &self.flat.outputs[self.groups().len()..]
    }

    /// Whether the aggregate is there for its groups alone. `PREPARE` optimizes a plan before the rule
    /// sees it, and turns `count(DISTINCT x)` into a grouping by `x AS alias1`.
    pub fn lists_distinct_values(&self) -> bool {
        let was_distinct = |group: &Expr| matches!(group, Expr::Alias(alias) if alias.name == "alias1");
        self.aggregate.aggr_expr.is_empty() || self.aggregate.group_expr.iter().any(was_distinct)
    }
}

pub(crate) fn as_call(expr: &Expr) -> Option<&AggregateFunction> {
    match expr {
        Expr::Alias(alias) => as_call(&alias.expr),
        Expr::AggregateFunction(call) => Some(call),
        _ => None,
    }
}

/// Whether the call gives the same for a value seen once as for one seen many times.
pub(super) fn is_blind_to_repeats(call: &AggregateFunction) -> bool {
    let function = call.func.inner();
    call.params.distinct
        || function.is::<Min>()
        || function.is::<Max>()
        || ["bool_and", "bool_or", "bit_and", "bit_or", "approx_distinct"].contains(&function.name())
}

/// `SELECT DISTINCT` is a grouping by all columns.
pub(crate) fn as_aggregate(node: &LogicalPlan) -> Result<Option<Cow<'_, Aggregate>>> {
    Ok(match node {
        LogicalPlan::Aggregate(aggregate) => Some(Cow::Borrowed(aggregate)),
        LogicalPlan::Distinct(Distinct::All(input)) => {
            let columns = input.schema().columns().into_iter().map(Expr::Column).collect();
            Some(Cow::Owned(Aggregate::try_new(Arc::clone(input), columns, vec![])?))
        }
        _ => None,
    })
}

type IsFacts<'a> = &'a dyn Fn(&TableScan) -> bool;

/// The first matching scan whose rows reach `plan` without being aggregated.
pub(in crate::rewrite) fn find_scan<'a>(plan: &'a LogicalPlan, matches: IsFacts) -> Option<&'a TableScan> {
    let mut pending = vec![plan];
    while let Some(plan) = pending.pop() {
        match plan {
            LogicalPlan::TableScan(scan) if matches(scan) => return Some(scan),
            LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(Distinct::All(_)) => {}
            _ => pending.extend(plan.inputs().into_iter().rev()),
        }
    }
    None
}

/// What keeps the facts that lie inside a relation from being a table of their own.
pub(in crate::rewrite) fn obstacle(relation: &Relation, is_facts: IsFacts) -> Refusal {
    let join_later = |reason| Refusal::new(reason, "Aggregate it in a subquery, and join that");
    let is_volatile = |node| node_has_expr(node, Expr::is_volatile_node).unwrap_or(false);
    let node = match relation.table.input.as_ref() {
        // An alias renames columns that have one name.
        renaming @ LogicalPlan::Projection(own) if !is_volatile(renaming) => own.input.as_ref(),
        node => node,
    };
    let operator = match (relation.join_type, node) {
        (JoinType::Left, _) => return join_later("it is on the NULL-padded side of an outer join"),
        (JoinType::Inner, _) if is_volatile(node) => {
            let reason = "a function such as random() gives each row another value, and it has no rows";
            return Refusal::new(reason, "Leave the function out");
        }
        (JoinType::Inner, LogicalPlan::Join(join)) if join.join_type == JoinType::Full => {
            return join_later("it is on the NULL-padded side of an outer join");
        }
        (JoinType::Inner, LogicalPlan::Join(join)) if find_scan(&join.right, is_facts).is_some() => "LATERAL",
        (JoinType::Inner, LogicalPlan::Join(_)) => return join_later("a lateral join reads its rows"),
        (JoinType::Inner, LogicalPlan::Limit(_) | LogicalPlan::Sort(_) | LogicalPlan::TableScan(_)) => {
            "LIMIT"
        }
        (JoinType::Inner, LogicalPlan::Window(_)) => "a window function",
        (JoinType::Inner, LogicalPlan::Union(_)) => "UNION",
        (JoinType::Inner, LogicalPlan::Distinct(_)) => "DISTINCT ON",
        (JoinType::Inner, LogicalPlan::Unnest(_)) => "UNNEST",
        (JoinType::Inner, _) => "an operator",
        _ => return join_later("a semi or anti join tests its rows"),
    };
    Refusal::new(
        format!("{operator} is applied to its rows, which it does not have"),
        "Aggregate first, in a subquery",
    )
}
