//! Builds the plan that answers a flattened query from a cube's marginal.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, JoinConstraint, Result, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::functions::math::expr_fn::abs;
use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::count::Count;
use datafusion::functions_aggregate::expr_fn::sum;
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, Filter, Join, LogicalPlan, LogicalPlanBuilder, Projection, bitwise_and,
    cast, lit,
};
use itertools::Itertools;
use synopsis_numerics::{Estimator, Request};

use super::additive::{Linear, only_if};
use super::finish::{Finish, HALF_A_FACT, Statistic, too_many_digits};
use super::needs::{Needs, Reach, Total};
use super::query::{Query, Step};
use super::refusal::refuse;
use super::scan::{CubeScan, Rows};
use crate::cube::Cube;
use crate::numbers::{WHOLE_LIMIT, scale};

/// Aggregates that give the same for a value seen once as for one seen many times.
const BLIND_TO_REPEATS: [&str; 7] =
    ["min", "max", "bool_and", "bool_or", "bit_and", "bit_or", "approx_distinct"];

/// How one of the query's aggregates is computed from the marginal.
enum Recipe {
    /// From the group's sums of `parts`.
    Summed { statistic: Statistic, digits: i32, parts: Vec<Expr> },
    /// By the aggregate itself, which only cares which members occur.
    Unchanged(AggregateFunction),
}

pub(super) fn answer(mut query: Query, name: &str, cube: Arc<Cube>) -> Result<LogicalPlan> {
    let mut needs = Needs::new(&cube.columns, query.facts.clone());
    let steps = absorb_masks(&mut query, &mut needs)?;
    for group in &query.groups {
        needs.tell_apart(group, "GROUP BY")?;
    }
    let keys_of_groups: usize = needs.lenses.values().map(|lens| lens.keys.len()).sum();
    let results =
        &query.aggregate.schema.fields()[query.aggregate.schema.fields().len() - query.aggregates.len()..];
    let recipe = |(call, result)| Recipe::new(call, result, &mut needs, &query.roots);
    let mut recipes: Vec<Recipe> = query.aggregates.iter().zip(results).map(recipe).try_collect()?;

    let exact = cube
        .synopsis
        .is_exact(&Request::margin(cube.synopsis.shape(), &needs.lenses.keys().copied().collect_vec()));
    check_exactness(&query, &mut recipes, results, exact, &needs, &cube)?;

    let rows_are_groups = steps.is_empty()
        && !has_grouping_sets(query.aggregate)
        && needs.lenses.values().map(|lens| lens.keys.len()).sum::<usize>() == keys_of_groups
        && query.groups.iter().all(|group| needs.reach(group).is_ok_and(|reach| reach != Reach::More))
        && recipes.iter().all(|recipe| match recipe {
            Recipe::Summed { parts, .. } => parts.iter().all(|part| needs.is_known_to_scan(part)),
            Recipe::Unchanged(_) => false,
        });
    let facts = needs.total(Total::Facts);
    let scan = CubeScan::new(name, Arc::clone(&cube), &query.facts, needs)?;
    if !rows_are_groups {
        let marginal =
            LogicalPlanBuilder::scan(query.facts.clone(), provider_as_source(Arc::new(scan)), None)?;
        return regroup(
            steps.into_iter().try_fold(marginal.build()?, apply)?,
            &query,
            facts,
            recipes,
            results,
        );
    }
    let rows = if query.groups.is_empty() { Rows::Total } else { Rows::Groups };
    let finished =
        recipes.into_iter().zip(results).map(|(recipe, result)| recipe.finish(result, |expr| expr));
    let outputs = query.groups.into_iter().chain(finished).collect();
    let schema = &query.aggregate.schema;
    stand_in(name, Arc::new(scan.finishing(rows, outputs, numbered(schema))), schema)
}

/// Hands filters on one dimension to the scan, and gives the steps that are left.
fn absorb_masks(query: &mut Query, needs: &mut Needs) -> Result<Vec<Step>> {
    let mut left = vec![];
    for step in std::mem::take(&mut query.steps) {
        match &step {
            Step::Filter(predicate) => match needs.reach(predicate)? {
                Reach::Dimension(dimension) => {
                    needs.mask(dimension, predicate.clone());
                    continue;
                }
                _ => needs.tell_apart(predicate, "WHERE")?,
            },
            Step::Join(lookup) => {
                let mut conditions = lookup.on.iter().map(|(key, _)| key).chain(&lookup.filter);
                conditions.try_for_each(|condition| needs.tell_apart(condition, "a join"))?;
            }
        }
        left.push(step);
    }
    Ok(left)
}

impl Recipe {
    fn new(call: &Expr, result: &FieldRef, needs: &mut Needs, roots: &DFSchema) -> Result<Self> {
        let Expr::AggregateFunction(function) = call else { refuse!("{call} is not an aggregate") };
        let (params, name) = (&function.params, function.func.name());
        if params.distinct || BLIND_TO_REPEATS.contains(&name) {
            let clause = if params.distinct { format!("{name}(DISTINCT …)") } else { format!("{name}()") };
            let order = params.order_by.iter().map(|sort| &sort.expr);
            let mut inputs = params.args.iter().chain(params.filter.as_deref()).chain(order);
            inputs.try_for_each(|input| needs.tell_apart(input, &clause))?;
            return Ok(Self::Unchanged(function.clone()));
        }

        let implementation = function.func.inner();
        let (statistic, argument) = match params.args.as_slice() {
            [argument] if implementation.is::<Count>() => (Statistic::Count, argument),
            [argument] if implementation.is::<Sum>() => (Statistic::Sum, argument),
            [argument] if implementation.is::<Avg>() => (Statistic::Average, argument),
            _ => refuse!(
                "{name}() needs the rows themselves. Use count, sum or avg of one value, or query the table"
            ),
        };
        if !result.data_type().is_numeric() {
            refuse!(
                "{name}() of a {} is not a number. Convert the value, or query the table",
                result.data_type()
            );
        }
        let linear = Linear::new(argument, needs, roots)?;
        let mut parts = vec![linear.count.clone()];
        if statistic != Statistic::Count {
            parts.push(linear.sum(needs));
        }
        if let Some(filter) = &params.filter {
            needs.tell_apart(filter, "FILTER")?;
            parts = parts.into_iter().map(|part| only_if(*filter.clone(), part)).collect();
        }
        parts.iter().try_for_each(|part| needs.tell_apart(part, "a condition of CASE"))?;
        Ok(Self::Summed { statistic, digits: scale(&argument.get_type(roots)?), parts })
    }

    /// The result column. `total` gives the group's value of a part or an aggregate.
    fn finish(self, result: &FieldRef, mut total: impl FnMut(Expr) -> Expr) -> Expr {
        match self {
            Self::Summed { statistic, digits, parts } => {
                Finish::call(statistic, digits, result, parts.into_iter().map(total).collect())
            }
            Self::Unchanged(function) => total(Expr::AggregateFunction(function)),
        }
    }
}

/// Refuses what only an exact answer can give, and has exact sums checked for lost digits.
fn check_exactness(
    query: &Query,
    recipes: &mut [Recipe],
    results: &[FieldRef],
    exact: bool,
    needs: &Needs,
    cube: &Cube,
) -> Result<()> {
    if !exact {
        let unchanged =
            recipes.iter().zip(results).find(|(recipe, _)| matches!(recipe, Recipe::Unchanged(_)));
        let asker = match unchanged {
            Some((_, result)) => result.name(),
            None if lists_distinct_values(query.aggregate) => "DISTINCT, or a GROUP BY with no aggregate,",
            None => return Ok(()),
        };
        let touched = needs.lenses.keys().map(|&d| cube.columns.dimensions[d].field.name()).join(", ");
        refuse!(
            "{asker} must know which combinations of {touched} occur, and it only estimates those. Touch one \
             dimension only, ask for count(*) by group, or query the table"
        );
    }
    for (recipe, result) in recipes.iter_mut().zip(results) {
        if let Recipe::Summed { parts, .. } = recipe
            && let Some(sum) = parts.get(1).filter(|_| !result.data_type().is_floating())
        {
            if needs.measures_in(sum).any(|measure| cube.synopsis.magnitude(measure) >= WHOLE_LIMIT) {
                refuse!("{}", too_many_digits(result.name()));
            }
            if !matches!(sum, Expr::Column(_)) {
                parts.push(abs(sum.clone()));
            }
        }
    }
    Ok(())
}

/// Whether the aggregate is there for its groups alone. `PREPARE` optimizes a plan before the rule
/// sees it, and turns `count(DISTINCT x)` into a grouping by `x AS alias1`.
pub(super) fn lists_distinct_values(aggregate: &Aggregate) -> bool {
    let was_distinct = |group: &Expr| matches!(group, Expr::Alias(alias) if alias.name == "alias1");
    aggregate.aggr_expr.is_empty() || aggregate.group_expr.iter().any(was_distinct)
}

fn has_grouping_sets(aggregate: &Aggregate) -> bool {
    matches!(aggregate.group_expr.as_slice(), [Expr::GroupingSet(_)])
}

fn apply(input: LogicalPlan, step: Step) -> Result<LogicalPlan> {
    let input = Arc::new(input);
    Ok(match step {
        Step::Filter(predicate) => LogicalPlan::Filter(Filter::try_new(predicate, input)?),
        Step::Join(lookup) => LogicalPlan::Join(Join::try_new(
            input,
            lookup.table,
            lookup.on,
            lookup.filter,
            lookup.join_type,
            JoinConstraint::On,
            lookup.null_equality,
            lookup.null_aware,
        )?),
    })
}

/// Groups the rows of `input` as the query does, leaves out empty groups, and finishes the rest.
fn regroup(
    input: LogicalPlan,
    query: &Query,
    facts: Expr,
    recipes: Vec<Recipe>,
    results: &[FieldRef],
) -> Result<LogicalPlan> {
    let column = |name: &str| Expr::Column(Column::new_unqualified(name));
    let key_name = |index: usize| format!("__key_{index}");

    let mut aggregates: Vec<Expr> = vec![];
    let mut total = |expr: Expr| {
        let call = if matches!(expr, Expr::AggregateFunction(_)) { expr } else { sum(expr) };
        let index = aggregates.iter().position(|known| *known == call).unwrap_or_else(|| {
            aggregates.push(call);
            aggregates.len() - 1
        });
        column(&format!("__total_{index}"))
    };
    let mut present = total(facts).gt_eq(lit(HALF_A_FACT));
    let finished = recipes
        .into_iter()
        .zip(results)
        .map(|(recipe, result)| recipe.finish(result, &mut total))
        .collect_vec();
    let aggregates =
        aggregates.into_iter().enumerate().map(|(index, call)| call.alias(format!("__total_{index}")));

    // Keys are computed first: two that were written differently may be equal once inlined.
    let keys = query.groups.iter().enumerate().map(|(index, group)| group.clone().alias(key_name(index)));
    let keyed = input.schema().columns().into_iter().map(Expr::Column).chain(keys).collect();
    let keyed = LogicalPlan::Projection(Projection::try_new(keyed, Arc::new(input))?);
    let written = grouping_set_to_exprlist(&query.aggregate.group_expr)?;
    let key = |group: Expr| {
        let index = written.iter().position(|&known| *known == group);
        Ok(index.map_or(Transformed::no(group), |index| Transformed::yes(column(&key_name(index)))))
    };
    let mut outputs = (0..written.len()).map(|index| column(&key_name(index))).collect_vec();
    let groups = match query.aggregate.group_expr.as_slice() {
        [sets @ Expr::GroupingSet(_)] => {
            // The grand total has a row even without facts. All of its id's low bits are set.
            let id = column(Aggregate::INTERNAL_GROUPING_ID);
            let all = lit(u64::MAX.checked_shr(64_u32.saturating_sub(written.len() as u32)).unwrap_or(0));
            present = present.or(bitwise_and(cast(id.clone(), DataType::UInt64), all.clone()).eq(all));
            outputs.push(id);
            vec![sets.clone().map_children(key).data()?]
        }
        _ => outputs.clone(),
    };

    let mut plan = LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(keyed), groups, aggregates.collect())?);
    if !written.is_empty() {
        plan = apply(plan, Step::Filter(present))?;
    }
    renamed(plan, outputs.into_iter().chain(finished), &query.aggregate.schema)
}

/// `schema`'s fields under names that need no qualifier to be unique.
pub(super) fn numbered(schema: &DFSchema) -> SchemaRef {
    let fields = schema.fields().iter().enumerate();
    Arc::new(Schema::new(
        fields.map(|(index, field)| field.as_ref().clone().with_name(format!("#{index}"))).collect_vec(),
    ))
}

/// A scan of `table`, whose fields are [`numbered`], that takes the place of a node with `schema`.
pub(super) fn stand_in(name: &str, table: Arc<dyn TableProvider>, schema: &DFSchema) -> Result<LogicalPlan> {
    let scan =
        LogicalPlanBuilder::scan(TableReference::bare(name), provider_as_source(table), None)?.build()?;
    let columns = scan.schema().columns().into_iter().map(Expr::Column);
    renamed(scan, columns, schema)
}

fn renamed(input: LogicalPlan, exprs: impl Iterator<Item = Expr>, schema: &DFSchema) -> Result<LogicalPlan> {
    let exprs = exprs
        .zip(schema.iter())
        .map(|(expr, (table, field))| expr.alias_qualified(table.cloned(), field.name()));
    Ok(LogicalPlan::Projection(Projection::try_new(exprs.collect(), Arc::new(input))?))
}
