//! Puts cubes' answers in the places of a statement's aggregates.

use std::sync::Arc;
use std::time::Duration;

use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DataFusionError, Result, TableReference};
use datafusion::logical_expr::{Aggregate, LogicalPlan, TableScan};
use datafusion::physical_plan::ExecutionPlan;
use futures::FutureExt;
use futures::future::BoxFuture;
use itertools::Itertools;

use super::fallback_exec::FallbackExec;
use crate::config::Settings;
use crate::cube::{Cube, CubeTable};
use crate::exec::OwnTable;
use crate::lineage::{Digester, QueryShape, ScannedTable, Snapshots};
use crate::rewrite::answer::{self, Answer, Purpose, Query, Shape, as_aggregate, find_scan, obstacle};
use crate::rewrite::bound::{Carrier, Computed, Rows};
use crate::rewrite::evaluate::Evaluator;
use crate::rewrite::planner::Planner;
use crate::rewrite::stand_in::{numbered, stand_in};
use crate::util::refusal::{Refusal, refuse};
use crate::util::walk::reads;

/// Of the cubes that can only estimate an aggregate, those with the narrowest bars work it out, and the best answers.
const MOST_TRIED: usize = 3;
/// An estimate may read other tables up to this share of its own table's rows, or that many rows.
const OTHER_ROWS: (f64, f64) = (0.05, 200_000.0);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Accept {
    Estimates,
    ExactOnly,
}

/// The cubes that were fitted on any of these tables.
pub(super) fn cubes_of<'a>(
    cubes: &'a [CubeTable],
    tables: &[ScannedTable],
) -> impl Iterator<Item = &'a CubeTable> {
    cubes.iter().filter(|table| {
        table.cube().source.tables.iter().any(|own| tables.iter().any(|read| own.is_of(read)))
    })
}

/// The cube behind each answer in the plan, and whether that answer is exact.
pub(super) fn cubes_used(plan: &LogicalPlan) -> Result<Vec<(String, bool)>> {
    let mut used = vec![];
    plan.apply_with_subqueries(|node| {
        used.extend(
            OwnTable::scanned_by::<Computed>(node).map(|answer| (answer.cube.clone(), answer.is_exact)),
        );
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(used)
}

type NamedCube<'c> = (&'c str, Arc<Cube>);

/// A cube's plan for an aggregate.
struct Candidate<'c> {
    name: &'c str,
    cube: Arc<Cube>,
    answer: Answer,
}

/// One statement's search for cubes.
pub(super) struct Substitution<'a> {
    pub carrier: Carrier<'a>,
    snapshots: Snapshots<'a>,
    aliases: AliasGenerator,
    /// The cubes that have given estimates.
    estimators: Vec<Arc<Cube>>,
    /// Why cubes do not answer.
    reasons: Vec<String>,
}

impl<'a> Substitution<'a> {
    pub fn new(planner: Planner<'a>) -> Self {
        let staleness = Settings::of(planner.state.config_options()).max_staleness;
        Self {
            carrier: Carrier { planner, evaluator: Evaluator::of(planner.state), most_rows: f64::INFINITY },
            snapshots: Snapshots::new(
                planner.state,
                Duration::try_from_secs_f64(staleness).unwrap_or(Duration::MAX),
            ),
            aliases: AliasGenerator::new(),
            estimators: vec![],
            reasons: vec![],
        }
    }

    pub fn note(&mut self, cube: &str, error: &DataFusionError) {
        let why =
            Refusal::of(error).map_or_else(|| format!("it failed: {}", error.message()), Refusal::to_string);
        self.reasons.push(format!("{cube} does not answer: {why}"));
    }

    /// The plan, telling `EXPLAIN` why cubes do not answer for the tables that it reads.
    pub fn explained(&self, plan: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        if self.reasons.is_empty() {
            plan
        } else {
            Arc::new(FallbackExec::new(self.reasons.iter().unique().cloned().collect(), plan))
        }
    }

    /// Refuses a plan with estimates that has more to do than to finish them.
    pub fn check_only_estimates(&self, plan: &LogicalPlan) -> Result<()> {
        let tables = ScannedTable::all(plan, self.carrier.planner.state.config_options())?;
        let is_facts =
            |table: &ScannedTable| self.estimators.iter().any(|cube| cube.source.has_facts_in(table));
        if tables.iter().any(is_facts) {
            refuse!(
                "the query reads its table in another place too",
                "Ask for the estimate in a query of its own"
            );
        }
        check_no_other_estimate(plan, true)
    }

    /// Works from the innermost aggregates outwards, since an outer one may join the answer of an inner one.
    pub fn of_all<'s>(
        &'s mut self,
        plan: LogicalPlan,
        cubes: &'s [CubeTable],
        accept: Accept,
    ) -> BoxFuture<'s, Result<LogicalPlan>> {
        async move {
            let mut parts = vec![];
            plan.apply_subqueries(|subquery| {
                parts.push(subquery.clone());
                Ok(TreeNodeRecursion::Continue)
            })?;
            parts.extend(plan.inputs().into_iter().cloned());
            let mut answered = vec![];
            for part in parts {
                answered.push(self.of_all(part, cubes, accept).await?);
            }
            let mut answered = answered.into_iter();
            let mut next = |part| Ok(Transformed::yes(answered.next().unwrap_or(part)));
            let plan = plan.map_subqueries(&mut next).data()?.map_children(&mut next).data()?;

            let Some(aggregate) = as_aggregate(&plan)? else { return Ok(plan) };
            match self.of_one(&aggregate, cubes, accept).await? {
                Some(answer) => stand_in(&answer.cube.clone(), answer, plan.schema()),
                None => Ok(plan.clone()),
            }
        }
        .boxed()
    }

    async fn of_one(
        &mut self,
        aggregate: &Aggregate,
        cubes: &[CubeTable],
        accept: Accept,
    ) -> Result<Option<Computed>> {
        let tables = ScannedTable::all(&aggregate.input, self.carrier.planner.state.config_options())?;
        let (mut matches, mut estimates) = (vec![], vec![]);
        for (table, query) in self.queries(aggregate, cubes_of(cubes, &tables).collect()) {
            match query {
                Ok(query) => matches.push((table, query)),
                Err(error) => self.note(table.0, &error),
            }
        }
        // The smallest cubes come first, because they are the likeliest to be exact and the quickest.
        matches.sort_by(|((_, a), _), ((_, b), _)| a.synopsis.cells().total_cmp(&b.synopsis.cells()));
        for ((name, cube), query) in matches {
            let answer =
                answer::plan(query, name, &cube, Purpose::Bounded, &self.aliases, &self.carrier.evaluator);
            match answer.map(|answer| Candidate { name, cube, answer }) {
                Ok(exact) if exact.answer.estimates.is_none() => {
                    match self.compute(&exact, aggregate, &tables).await {
                        Ok(answer) => return Ok(Some(answer)),
                        Err(error) => self.note(name, &error),
                    }
                }
                Ok(estimate) => estimates.extend((accept == Accept::Estimates).then_some(estimate)),
                Err(error) => self.note(name, &error),
            }
        }

        let roughness =
            |candidate: &Candidate| candidate.answer.estimates.as_ref().map_or(0.0, |own| own.roughness);
        let mut answers = vec![];
        for candidate in estimates.into_iter().sorted_by(|a, b| roughness(a).total_cmp(&roughness(b))) {
            match self.compute(&candidate, aggregate, &tables).await {
                Ok(answer) => answers.push((answer, candidate.cube)),
                Err(error) => self.note(candidate.name, &error),
            }
            if answers.len() == MOST_TRIED {
                break;
            }
        }
        let error = |answer: &Computed| answer.rows.error().unwrap_or(f64::INFINITY);
        let best = answers.into_iter().min_by(|a, b| error(&a.0).total_cmp(&error(&b.0)));
        let Some((answer, cube)) = best else { return Ok(None) };
        self.carrier.most_rows = self.carrier.most_rows.min(other_rows(&cube));
        self.estimators.push(cube);
        Ok(Some(answer))
    }

    /// The aggregate in terms of each cube's columns, or why it cannot be put so.
    fn queries<'c, 'q>(
        &self,
        aggregate: &'q Aggregate,
        cubes: Vec<&'c CubeTable>,
    ) -> Vec<(NamedCube<'c>, Result<Query<'q>>)> {
        let cubes = cubes.into_iter().map(|table| (table.name(), table.cube()));
        let flatten = || {
            let node = LogicalPlan::Aggregate(aggregate.clone());
            if !node.all_out_ref_exprs().is_empty() {
                refuse!(
                    "the aggregate is in a correlated subquery",
                    "Group by the correlated column, and join that"
                );
            }
            // Working out the answer here must not run a fit, and another estimate's error would go uncounted.
            check_no_other_estimate(&node, false)?;
            Query::flatten(aggregate, &self.aliases)
        };
        if cubes.len() == 0 {
            return vec![];
        }
        let flat = match flatten().map_err(Arc::new) {
            Ok(flat) => flat,
            Err(error) => {
                return cubes.map(|cube| (cube, Err(DataFusionError::Shared(Arc::clone(&error))))).collect();
            }
        };
        let options = self.carrier.planner.state.config_options();
        let digester = Digester::new(options);
        let shape = QueryShape::new(&flat, &digester);
        let query = |cube: &Cube| {
            let (facts, definition) =
                (TableReference::bare(self.aliases.next("__cube")), cube.source.definition.as_ref());
            if let Some(flat) =
                definition.map_err(Refusal::clone)?.rewrite(&shape, &cube.columns.schema(), &facts)?
            {
                return Ok(Query { aggregate, facts, flat });
            }
            let is_facts = |scan: &TableScan| {
                ScannedTable::of_scan(scan, options).is_some_and(|t| cube.source.has_facts_in(&t))
            };
            match flat.relations().find(|relation| find_scan(&relation.table.input, &is_facts).is_some()) {
                Some(relation) => Err(obstacle(relation, &is_facts).into()),
                None => refuse!(
                    "the aggregate is not of the rows that it was fitted on",
                    "Fit a cube on this aggregate's input"
                ),
            }
        };
        cubes.map(|cube| (query(&cube.1), cube)).map(|(query, cube)| (cube, query)).collect()
    }

    async fn compute(
        &mut self,
        candidate: &Candidate<'_>,
        aggregate: &Aggregate,
        tables: &[ScannedTable],
    ) -> Result<Computed> {
        let Candidate { name, cube, answer: Answer { plan, shape, estimates } } = candidate;
        cube.source.check_fresh(tables, &mut self.snapshots).await?;
        let planner = self.carrier.planner;
        let batch = match shape {
            Shape::Scan | Shape::Grouped => planner.collect(planner.unoptimized(plan.clone()).await?).await?,
            Shape::Open => {
                let others = ScannedTable::all(plan, planner.state.config_options())?;
                if others.iter().any(|table| cube.source.has_facts_in(table)) {
                    refuse!(
                        "the query joins its table's rows with each other",
                        "Aggregate each side in a subquery, and join those"
                    );
                }
                let most_rows = if estimates.is_some() { other_rows(cube) } else { f64::INFINITY };
                Carrier { planner, evaluator: self.carrier.evaluator.clone(), most_rows }
                    .run(plan.clone())
                    .await?
            }
        };
        let rows = match estimates {
            Some(estimates) => Rows::estimated(&aggregate.schema, &batch, estimates)?,
            None => Rows::exact(&aggregate.schema, &batch)?,
        };
        let schema = numbered(aggregate.schema.fields());
        Ok(Computed { cube: name.to_string(), rows, is_exact: estimates.is_none(), schema })
    }
}

fn other_rows(cube: &Cube) -> f64 {
    (OTHER_ROWS.0 * cube.synopsis.facts()).max(OTHER_ROWS.1)
}

/// Refuses a plan that reads a named cube's estimate or a table function, or one of the estimates made here
/// unless they `are_carried`.
fn check_no_other_estimate(plan: &LogicalPlan, are_carried: bool) -> Result<()> {
    if reads(plan, |table| {
        OwnTable::may_be_estimate(table) && !(are_carried && OwnTable::of::<Computed>(table).is_some())
    })? {
        refuse!("the query also reads another estimate", "Ask for each in a query of its own");
    }
    Ok(())
}
