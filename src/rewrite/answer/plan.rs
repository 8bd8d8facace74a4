//! Builds the plan that answers a query from a cube's marginals.

use std::cell::OnceCell;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Projection, lit};
use itertools::Itertools;

use super::call::{Call, Setting};
use super::finish::HALF_A_FACT;
use super::lookups;
use super::marginal::{Marginal, Marginals};
use super::query::Query;
use super::reader::{MARGINAL, Rows};
use super::regroup::{Groups, Totals};
use super::requirements::{Reach, Requirements, Total};
use super::scan::CubeScan;
use crate::cube::Cube;
use crate::exec::OwnTable;
use crate::lineage::{Flat, Step};
use crate::rewrite::error_functions::Statistic;
use crate::rewrite::evaluate::{Evaluator, has_part_bound_later};
use crate::rewrite::kernel::nullable;
use crate::rewrite::stand_in::{number, numbered};
use crate::util::refusal::refuse;

/// An estimated row takes about as long as this many of the table's, and an exact one as that many.
const COST_OF_A_ROW: [f64; 2] = [16.0, 2.0];
/// Below this many rows, a cube is quick whatever the size of its table.
const CHEAP_ROWS: f64 = 20_000.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::rewrite) enum Purpose {
    /// The aggregate's own rows and columns.
    Shown,
    /// To stand in for the table. An estimate then has rows for groups too small to show, and these columns after
    /// the aggregate's own: whether the group is a grand total, its facts, their half-width and those in cut bins, and the four
    /// unrounded columns of each estimated call.
    Bounded,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::rewrite) enum Shape {
    /// The plan is one scan.
    Scan,
    /// It filters and groups one scan, and needs no optimizer.
    Grouped,
    /// It has joins, subqueries or parameters, which the plan around it must see.
    Open,
}

pub(in crate::rewrite) struct Answer {
    /// Its columns are [`numbered`].
    pub plan: LogicalPlan,
    pub shape: Shape,
    /// `None` if the answer is the table's.
    pub estimates: Option<Estimates>,
}

pub(in crate::rewrite) struct Estimates {
    /// Whether it is known which groups there are.
    pub groups_are_exact: bool,
    /// The position and the kind of each column that is an estimate, for [`Purpose::Bounded`].
    pub columns: Vec<(usize, Statistic)>,
    /// The relative half-width of a count of a usual size, to compare cubes by.
    pub roughness: f64,
}

pub(in crate::rewrite) fn plan(
    mut query: Query,
    name: &str,
    cube: &Arc<Cube>,
    purpose: Purpose,
    aliases: &AliasGenerator,
    evaluator: &Evaluator,
) -> Result<Answer> {
    let mut base = Requirements::new(cube, query.facts.clone());
    query.groups().iter().try_for_each(|group| base.tell_apart(group, "GROUP BY"))?;
    let (grouped, keys_of_groups) = (base.dimensions(), base.keys());
    absorb_masks(&mut query.flat, &mut base)?;

    let (fields, requests) = (query.aggregate.schema.fields(), Marginals::new(evaluator));
    let first_call = fields.len() - query.calls().len();
    let call = |(call, result)| Call::new(call, result, &base, &query.flat.schema, &requests);
    let calls: Vec<Call> = query.calls().iter().zip(&fields[first_call..]).map(call).try_collect()?;
    let needs = calls.iter().map(|call| &call.needs).collect_vec();
    let (marginals, homes) = requests.share_out(&base, &needs)?;
    marginals[0].check_groups(&grouped)?;
    if let Some(call) =
        calls.iter().position(|call| call.needs.repeats).filter(|_| purpose == Purpose::Bounded)
    {
        let name = fields[first_call + call].name();
        refuse!(
            "{name} needs the rows themselves, which the table has sooner",
            "Use count, sum, avg, stddev or a quantile"
        );
    }
    let groups_are_exact = marginals[0].is_exact;
    if query.lists_distinct_values() && !groups_are_exact {
        return Err(marginals[0].must_be_exact("DISTINCT, or a GROUP BY with no aggregate,").into());
    }
    let is_exact = marginals.iter().all(|marginal| marginal.is_exact) && calls.iter().all(Call::keeps_digits);
    let is_bounded = purpose == Purpose::Bounded && !is_exact;

    let mut totals = Totals::default();
    totals.rows_are_groups = marginals.len() == 1
        && marginals[0].needs.keys() == keys_of_groups
        && calls.iter().all(Call::is_known_to_scan)
        && rows_are_groups(&query, &marginals[0]);
    let groups = Groups::new(query.aggregate)?;
    let own_rows =
        |marginal: usize| (marginals.len() > 1).then(|| base.column(MARGINAL).eq(lit(marginal as u32)));
    totals.own_rows = own_rows(0);
    let facts = totals.sum(base.column(Total::Facts.name()));
    let uncertainties = marginals.iter().map(|_| OnceCell::new()).collect_vec();
    let uncertainty =
        |home: usize| uncertainties[home].get_or_init(|| marginals[home].uncertainty(&grouped)).clone();

    let mut outputs = if totals.rows_are_groups { query.groups().to_vec() } else { groups.keys.clone() };
    let (mut unrounded, mut columns) = (vec![], vec![]);
    for (call, &home) in calls.iter().zip(&homes) {
        let setting = Setting {
            marginal: &marginals[home],
            uncertainty: &|| uncertainty(home),
            exact_facts: (groups_are_exact && !marginals[home].is_exact).then(|| facts.clone()),
        };
        totals.own_rows = own_rows(home);
        if is_bounded
            && !call.asks_for_error
            && let Some(estimate) = call.unrounded(&setting, &mut totals)?
        {
            columns.push((outputs.len(), estimate.statistic));
            unrounded.extend(estimate.columns);
        }
        outputs.push(call.finish(&setting, &mut totals)?);
    }
    if is_bounded {
        totals.own_rows = own_rows(0);
        let all = base.column(Total::Facts.name());
        let error = uncertainty(0).of_count(&all, vec![], &mut totals);
        outputs.extend([
            groups.is_total.clone(),
            facts.clone(),
            error,
            uncertainty(0).in_doubt(all, &mut totals),
        ]);
        outputs.extend(unrounded);
    }
    let estimates = (!is_exact).then(|| {
        let usual = cube.synopsis.facts().sqrt();
        let bars = (0..marginals.len()).filter(|_| is_bounded).filter_map(|home| uncertainty(home).intervals);
        Estimates { groups_are_exact, columns, roughness: bars.map(|bars| bars.count(usual) / usual).sum() }
    });

    let most_rows = (cube.synopsis.facts() / COST_OF_A_ROW[usize::from(is_exact)]).max(CHEAP_ROWS);
    let scan =
        CubeScan::new(name, cube, &marginals, is_exact, (purpose == Purpose::Bounded).then_some(most_rows))?;
    let floor = if is_bounded { 0.0 } else { HALF_A_FACT };
    if totals.rows_are_groups {
        let rows = if query.groups().is_empty() { Rows::Total } else { Rows::Groups(floor) };
        let added =
            outputs[fields.len()..].iter().map(|output| output.get_type(scan.columns()).map(nullable));
        let fields = fields.iter().cloned().map(Ok).chain(added).collect::<Result<Vec<_>>>()?;
        let scan = scan.finishing(rows, outputs, query.groups().len(), numbered(&fields));
        return Ok(Answer { plan: OwnTable::plan_apart(name, scan)?, shape: Shape::Scan, estimates });
    }

    let is_open = query.flat.relations().next().is_some() || query.flat.exprs().any(has_part_bound_later);
    compute_before_correlating(&mut query.flat, aliases)?;
    let rows = Flat::plan(
        OwnTable::plan(query.facts.table(), scan)?,
        &query.flat.steps,
        query.flat.filters.clone(),
    )?;
    let groups = groups.plan(rows, query.groups(), totals, facts.gt_eq(lit(floor)))?;
    let outputs = outputs.into_iter().enumerate().map(|(column, output)| output.alias(number(column)));
    let plan = LogicalPlan::Projection(Projection::try_new(outputs.collect(), Arc::new(groups))?);
    Ok(Answer { plan, shape: if is_open { Shape::Open } else { Shape::Grouped }, estimates })
}

/// Hands filters on one dimension to the scan, and notes what all other conditions need.
fn absorb_masks(flat: &mut Flat, needs: &mut Requirements) -> Result<()> {
    let mut others = vec![];
    for filter in std::mem::take(&mut flat.filters) {
        match needs.reach(&filter)? {
            Reach::Dimension(dimension) => needs.of_dimension(dimension).masks.push(filter),
            _ => others.push(filter),
        }
    }
    flat.filters = others;
    let joined_on = lookups::find(flat, needs)?;
    let of_steps = flat.steps.iter().flat_map(|step| {
        let clause = if matches!(step, Step::Join(_)) { "a join" } else { "a long expression" };
        step.exprs().iter().map(move |expr| (expr, clause))
    });
    let is_join =
        |filter: &Expr| flat.relations().any(|relation| filter.column_refs().iter().any(|c| relation.has(c)));
    let of_filters =
        flat.filters.iter().map(|filter| (filter, if is_join(filter) { "a join" } else { "WHERE" }));
    for (condition, clause) in of_steps.chain(of_filters) {
        match joined_on.iter().find(|(known, ..)| *known == condition) {
            Some((_, dimension, lookup)) => needs.of_dimension(*dimension).lookups.push(lookup.clone()),
            None => needs.tell_apart(condition, clause)?,
        }
    }
    Ok(())
}

/// Whether each of the marginal's rows is one whole group of the query.
fn rows_are_groups(query: &Query, marginal: &Marginal) -> bool {
    query.flat.steps.is_empty()
        && query.flat.filters.is_empty()
        && !matches!(query.aggregate.group_expr.as_slice(), [Expr::GroupingSet(_)])
        && query
            .groups()
            .iter()
            .all(|group| marginal.needs.reach(group).is_ok_and(|reach| reach != Reach::More))
        && marginal.classes.iter().all(|classes| classes.are_distinct)
}

/// DataFusion can only take a correlated condition out of an aggregate if it compares a plain column.
fn compute_before_correlating(flat: &mut Flat, aliases: &AliasGenerator) -> Result<()> {
    for index in flat.filters.iter().positions(Expr::contains_outer).collect_vec() {
        let filter = std::mem::take(&mut flat.filters[index]);
        let compute = |part: Expr| {
            if has_part_bound_later(&part) || !part.any_column_refs() || matches!(part, Expr::Column(_)) {
                return Ok(Transformed::no(part));
            }
            Ok(Transformed::new(flat.compute(part, aliases)?, true, TreeNodeRecursion::Jump))
        };
        let filter = filter.transform_down(compute).data()?;
        flat.filters[index] = filter;
    }
    Ok(())
}
