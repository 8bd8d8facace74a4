//! Builds the plan that answers a flattened query from a cube's marginal.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, JoinConstraint, Result, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::functions_aggregate::expr_fn::sum;
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{
    Aggregate, Expr, Filter, Join, LogicalPlan, LogicalPlanBuilder, Projection, bitwise_and, cast, lit,
};
use itertools::Itertools;
use synopsis_numerics::{Estimator, Intervals, Request};

use super::finish::{HALF_A_FACT, Statistic};
use super::hierarchy::{Hierarchy, conditions};
use super::needs::{Needs, Reach, Total};
use super::query::{Query, Step};
use super::recipe::{Method, Recipe};
use super::refusal::refuse;
use super::scan::{CubeScan, Rows};
use super::sealed::{can_be_sealed, seal};
use crate::cube::Cube;

pub(super) fn answer(mut query: Query, name: &str, cube: Arc<Cube>) -> Result<LogicalPlan> {
    let mut needs = Needs::new(&cube.columns, query.facts.clone());
    for group in &query.groups {
        needs.tell_apart(group, "GROUP BY")?;
    }
    let (grouped, keys_of_groups) = (needs.dimensions(), needs.keys());
    let steps = absorb_masks(&mut query, &mut needs)?;
    let schema = &query.aggregate.schema;
    let results = &schema.fields()[schema.fields().len() - query.aggregates.len()..];
    let recipe = |(call, result)| Recipe::new(call, result, &mut needs, &query.roots);
    let mut recipes: Vec<Recipe> = query.aggregates.iter().zip(results).map(recipe).try_collect()?;

    let touched = needs.dimensions();
    let exact = cube.synopsis.is_exact(&Request::margin(cube.synopsis.shape(), &touched));
    if exact {
        recipes.iter_mut().try_for_each(|recipe| recipe.guard_digits(&needs, &cube.synopsis))?;
    } else {
        check_estimable(query.aggregate, &recipes, &touched, &cube)?;
    }
    let filtered = touched.into_iter().filter(|dimension| !grouped.contains(dimension)).collect_vec();
    let has_bars = !exact && recipes.iter().any(|recipe| matches!(recipe.method, Method::Error(..)));
    let intervals = has_bars.then(|| Arc::new(cube.synopsis.intervals(&grouped, &filtered)));
    let keeps_all = recipes.iter().any(|recipe| matches!(recipe.method, Method::Estimate(Statistic::Facts)));
    let floor = if keeps_all { 0.0 } else { HALF_A_FACT };

    let rows_are_groups = steps.is_empty()
        && !matches!(query.aggregate.group_expr.as_slice(), [Expr::GroupingSet(_)])
        && needs.keys() == keys_of_groups
        && query.groups.iter().all(|group| needs.reach(group).is_ok_and(|reach| reach != Reach::More))
        && recipes.iter().all(|recipe| !matches!(recipe.method, Method::Unchanged(_)))
        && recipes.iter().flat_map(|recipe| &recipe.parts).all(|part| needs.is_known_to_scan(part));
    let facts = needs.total(Total::Facts);
    let scan = CubeScan::new(name, Arc::clone(&cube), exact, &query.facts, needs)?;
    if rows_are_groups {
        let rows = if query.groups.is_empty() { Rows::Total } else { Rows::Groups(floor) };
        let finished = recipes.into_iter().map(|recipe| recipe.finish(intervals.as_ref(), |part| part));
        let outputs = query.groups.into_iter().chain(finished).collect();
        return stand_in(name, Arc::new(scan.finishing(rows, outputs, numbered(schema))), schema);
    }
    let marginal = LogicalPlanBuilder::scan(query.facts.clone(), provider_as_source(Arc::new(scan)), None)?;
    let rows = steps.into_iter().try_fold(marginal.build()?, apply)?;
    let (groups, outputs) = regroup(rows, &query, (facts, floor), recipes, intervals.as_ref())?;
    match can_be_sealed(&groups)? {
        true => seal(name, exact, groups, outputs, schema),
        false => renamed(groups, outputs.into_iter(), schema),
    }
}

/// Hands filters on one dimension to the scan, and gives the steps that are left.
fn absorb_masks(query: &mut Query, needs: &mut Needs) -> Result<Vec<Step>> {
    let (hierarchies, mut left) = (Hierarchy::all(query, needs)?, vec![]);
    for step in std::mem::take(&mut query.steps) {
        if let Step::Filter(predicate) = &step
            && let Reach::Dimension(dimension) = needs.reach(predicate)?
        {
            needs.mask(dimension, predicate.clone());
            continue;
        }
        let clause = if matches!(step, Step::Filter(_)) { "WHERE" } else { "a join" };
        for condition in conditions(&step) {
            match hierarchies.iter().find(|hierarchy| hierarchy.condition == condition) {
                Some(hierarchy) => {
                    needs.lenses.entry(hierarchy.dimension).or_default().hierarchies.push(hierarchy.clone())
                }
                None => needs.tell_apart(&condition, clause)?,
            }
        }
        left.push(step);
    }
    Ok(left)
}

/// Refuses what only an exact answer can give.
fn check_estimable(aggregate: &Aggregate, recipes: &[Recipe], touched: &[usize], cube: &Cube) -> Result<()> {
    let asker = match recipes.iter().find(|recipe| matches!(recipe.method, Method::Unchanged(_))) {
        Some(recipe) => recipe.result.name(),
        None if lists_distinct_values(aggregate) => "DISTINCT, or a GROUP BY with no aggregate,",
        None => return Ok(()),
    };
    let touched = touched.iter().map(|&d| cube.columns.dimensions[d].field.name()).join(", ");
    refuse!(
        "{asker} must know which combinations of {touched} occur, and it only estimates those. Touch one \
         dimension only, ask for count(*) by group, or query the table"
    );
}

/// Whether the aggregate is there for its groups alone. `PREPARE` optimizes a plan before the rule
/// sees it, and turns `count(DISTINCT x)` into a grouping by `x AS alias1`.
pub(super) fn lists_distinct_values(aggregate: &Aggregate) -> bool {
    let was_distinct = |group: &Expr| matches!(group, Expr::Alias(alias) if alias.name == "alias1");
    aggregate.aggr_expr.is_empty() || aggregate.group_expr.iter().any(was_distinct)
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

/// Groups the rows of `input` as the query does, and leaves out groups whose `facts` are below `floor`.
/// Also gives the query's columns, as expressions over those groups.
fn regroup(
    input: LogicalPlan,
    query: &Query,
    (facts, floor): (Expr, f64),
    recipes: Vec<Recipe>,
    intervals: Option<&Arc<Intervals>>,
) -> Result<(LogicalPlan, Vec<Expr>)> {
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
    let mut present = total(facts).gt_eq(lit(floor));
    let finished = recipes.into_iter().map(|recipe| recipe.finish(intervals, &mut total)).collect_vec();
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
    outputs.extend(finished);
    Ok((plan, outputs))
}

/// A name for a column that needs no qualifier to be unique.
pub(super) fn number(column: usize) -> String {
    format!("#{column}")
}

/// `schema`'s fields, each under its [`number`].
pub(super) fn numbered(schema: &DFSchema) -> SchemaRef {
    let fields = schema.fields().iter().enumerate();
    Arc::new(Schema::new(
        fields.map(|(index, field)| field.as_ref().clone().with_name(number(index))).collect_vec(),
    ))
}

/// A scan of `table`, whose fields are [`numbered`], that takes the place of a node with `schema`.
pub(super) fn stand_in(name: &str, table: Arc<dyn TableProvider>, schema: &DFSchema) -> Result<LogicalPlan> {
    let scan =
        LogicalPlanBuilder::scan(TableReference::bare(name), provider_as_source(table), None)?.build()?;
    let columns = scan.schema().columns().into_iter().map(Expr::Column);
    renamed(scan, columns, schema)
}

pub(super) fn renamed(
    input: LogicalPlan,
    exprs: impl Iterator<Item = Expr>,
    schema: &DFSchema,
) -> Result<LogicalPlan> {
    let exprs = exprs
        .zip(schema.iter())
        .map(|(expr, (table, field))| expr.alias_qualified(table.cloned(), field.name()));
    Ok(LogicalPlan::Projection(Projection::try_new(exprs.collect(), Arc::new(input))?))
}
