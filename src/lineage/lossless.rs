//! Finds the joins of a cube's source that neither drop nor repeat a fact. A query may leave those out.
//!
//! A join repeats no fact if its table's keys are unique. It then drops none if the rows are as many without it.

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use datafusion::common::alias::AliasGenerator;
use datafusion::common::{Column, JoinType, Result};
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, LogicalPlanBuilder, Operator, lit};
use futures::TryStreamExt;
use itertools::Itertools;

use super::definition::{Arranged, Definition};
use super::digest::Digester;
use super::flatten::{Flat, Step};
use crate::exec::PassContext;

impl Definition {
    /// The definition of the `columns` of `table`, which was just found to have `rows` rows.
    pub async fn new(
        table: &LogicalPlan,
        columns: &[Column],
        rows: f64,
        context: &PassContext,
    ) -> Result<Self> {
        let outputs = columns.iter().cloned().map(Expr::Column).collect_vec();
        let flat = Flat::new(table, &outputs, false, &AliasGenerator::new())?;
        let source = Arranged::around_largest(flat, context).await?;
        let lossless = source.lossless(rows, context).await?;
        source.define(&lossless, &Digester::new(context.state().config_options()))
    }
}

impl Arranged {
    async fn around_largest(flat: Flat, context: &PassContext) -> Result<Self> {
        let inner =
            flat.relations().filter(|relation| relation.join_type == JoinType::Inner).cloned().collect_vec();
        let (mut facts, mut most) = (&inner[0], 0.0);
        for relation in
            inner.iter().filter(|relation| inner.len() > 1 && relation.scan().is_some()).collect_vec()
        {
            let rows = count_rows(relation.plan(), context).await?;
            if rows > most {
                (facts, most) = (relation, rows);
            }
        }
        Ok(Self::new(flat, facts))
    }

    /// Whether each table's join is lossless. That of a table can only be if those of the tables joined to it are.
    async fn lossless(&self, rows: f64, context: &PassContext) -> Result<Vec<bool>> {
        let tables = self.relations.len();
        let is_leaf_without = |table: usize, gone: &[bool]| {
            (1..tables).all(|other| gone[other] || !self.parents(other).contains(&table))
        };
        let mut unique = vec![false; tables];
        for table in (1..tables).rev() {
            unique[table] = is_leaf_without(table, &unique) && self.has_unique_keys(table, context).await?;
        }
        // One count settles the usual case, in which all keys have their rows.
        if !unique.contains(&true) || self.rows_without(&unique, context).await? == Some(rows) {
            return Ok(unique);
        }
        let mut gone = vec![false; tables];
        for table in (1..tables).rev() {
            gone[table] = unique[table] && is_leaf_without(table, &gone);
            gone[table] = gone[table] && self.rows_without(&gone, context).await? == Some(rows);
        }
        Ok(gone)
    }

    async fn has_unique_keys(&self, table: usize, context: &PassContext) -> Result<bool> {
        let relation = &self.relations[table];
        let key = |condition: &Expr| {
            let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = condition else {
                return None;
            };
            let is_own =
                |side: &Expr| side.any_column_refs() && side.column_refs().iter().all(|c| relation.has(c));
            let is_key =
                |(own, other): &(&Expr, &Expr)| is_own(own) && !self.tables_of(other).contains(&table);
            [(left.as_ref(), right.as_ref()), (right, left)]
                .into_iter()
                .find(is_key)
                .map(|(own, _)| own.clone())
        };
        let keys = self.conditions_of(table).filter_map(key).unique().collect_vec();
        if keys.is_empty()
            || relation.scan().is_none()
            || ![JoinType::Inner, JoinType::Left].contains(&relation.join_type)
        {
            return Ok(false);
        }
        // A NULL key matches nothing, however often it occurs.
        let present = keys.iter().cloned().map(Expr::is_not_null);
        let keys = keys.iter().enumerate().map(|(index, key)| key.clone().alias(format!("key_{index}")));
        let repeated = LogicalPlanBuilder::from(Flat::plan(relation.plan(), [], present)?)
            .aggregate(keys, [count(lit(1)).alias("rows")])?
            .filter(Expr::Column(Column::from_name("rows")).gt(lit(1)))?;
        Ok(count_rows(repeated.build()?, context).await? == 0.0)
    }

    /// The rows of the source without the tables that are `gone`, unless the rest needs one of them.
    async fn rows_without(&self, gone: &[bool], context: &PassContext) -> Result<Option<f64>> {
        let stays = |expr: &&Expr| self.tables_of(expr).iter().all(|&table| !gone[table]);
        let is_kept = |step: &&Step| match step {
            Step::Join(relation) => {
                let position = self.relations.iter().position(|own| own.table.alias == relation.table.alias);
                position.is_some_and(|table| table > 0 && !gone[table])
            }
            Step::Compute(_, expr) => stays(&expr),
        };
        let steps = self.flat.steps.iter().filter(is_kept).collect_vec();
        if !steps.iter().flat_map(|step| step.exprs()).all(|expr| stays(&expr)) {
            return Ok(None);
        }
        let rows =
            Flat::plan(self.relations[0].plan(), steps, self.flat.filters.iter().filter(stays).cloned())?;
        count_rows(rows, context).await.map(Some)
    }
}

pub(crate) async fn count_rows(plan: LogicalPlan, context: &PassContext) -> Result<f64> {
    let plan = LogicalPlanBuilder::from(plan).aggregate(Vec::<Expr>::new(), [count(lit(1_i64))])?.build()?;
    let batches: Vec<_> = context.run(&plan).await?.try_collect().await?;
    let counts = batches.iter().flat_map(|batch| batch.column(0).as_primitive::<Int64Type>().values());
    Ok(counts.sum::<i64>() as f64)
}
