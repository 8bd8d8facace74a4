//! When a cube stands for a table, and how a query on the table reads in terms of the cube.
//!
//! A cube stands for a table if each of its columns is a column of the table, or an expression over
//! those. Each such *definition* is kept as text, so that it survives in the cube's file.

use std::sync::Arc;

use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::utils::quote_identifier;
use datafusion::common::{Column, DFSchema, Result, TableReference};
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan};

use super::needs::is_bound_later;
use super::query::{Query, subquery_of};
use super::refusal::refuse;
use crate::cube::Cube;

/// The definitions of `columns`, if `table` only picks or computes them from each row of one table.
pub(crate) fn definitions<'a>(
    table: &LogicalPlan,
    columns: impl Iterator<Item = &'a Column>,
) -> Option<Vec<String>> {
    let columns = columns.cloned().map(Expr::Column).collect();
    let aggregate = Aggregate::try_new(Arc::new(table.clone()), columns, vec![]).ok()?;
    let query = Query::new(&aggregate, &|_| true, &AliasGenerator::new())
        .ok()
        .filter(|query| query.steps.is_empty())?;
    query.groups.iter().map(|group| definition(group, &query.facts, &query.roots)).collect()
}

/// The text of an expression over the columns of the fact table alone.
fn definition(expr: &Expr, facts: &TableReference, roots: &DFSchema) -> Option<String> {
    let mut foreign = false;
    let unqualify = |expr| {
        Ok(match expr {
            Expr::Column(column) if column.relation.as_ref() == Some(facts) => {
                // Quoted, a column called `a + b` is not taken for a sum.
                Transformed::yes(Expr::Column(Column::new_unqualified(quote_identifier(&column.name))))
            }
            other => {
                foreign |= matches!(other, Expr::Column(_)) || is_bound_later(&other);
                Transformed::no(other)
            }
        })
    };
    let text = expr.clone().transform_up(unqualify).ok().filter(|plain| plain.transformed)?.data;
    Some(format!("{text}: {}", expr.get_type(roots).ok()?)).filter(|_| !foreign)
}

impl Query<'_> {
    /// Puts the cube's columns in the place of their definitions, and fails if any of the table's are left.
    pub(super) fn move_to(&mut self, cube: &Cube) -> Result<()> {
        let (facts, roots) = (self.facts.clone(), self.roots.clone());
        let (schema, definitions) =
            (cube.columns.schema(), cube.source.definitions.as_deref().unwrap_or_default());
        let in_cube = |expr: &Expr| {
            let definition = definition(expr, &facts, &roots)?;
            let (field, _) =
                schema.fields().iter().zip(definitions).find(|(_, known)| **known == definition)?;
            Some(Column::new(Some(facts.clone()), field.name()))
        };
        let replace = |mut expr: Expr| {
            if let Some(column) = in_cube(&expr) {
                return Ok(Transformed::new(Expr::Column(column), true, TreeNodeRecursion::Jump));
            }
            if let Expr::Column(column) = &expr
                && column.relation.as_ref() == Some(&facts)
            {
                refuse!("it does not have the column {}", column.name);
            }
            if subquery_of(&mut expr).is_some_and(|subquery| !subquery.outer_ref_columns.is_empty()) {
                refuse!("a subquery is correlated with the table");
            }
            Ok(Transformed::no(expr))
        };
        for expr in self.exprs_mut() {
            *expr = std::mem::take(expr).transform_down(replace).data()?;
        }

        let lookups = roots.iter().filter(|(table, _)| *table != Some(&facts));
        let fields = schema.fields().iter().map(|field| (Some(&facts), field)).chain(lookups);
        let fields = fields.map(|(table, field)| (table.cloned(), Arc::clone(field))).collect();
        self.roots = DFSchema::new_with_metadata(fields, Default::default())?;
        Ok(())
    }
}
