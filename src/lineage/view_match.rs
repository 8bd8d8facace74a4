//! Finds a cube's definition in a query, and rewrites the query in terms of the cube's columns.
//!
//! 1. Each table of the definition is paired with one of the query's. A lossless one may go without.
//! 2. The query must have every condition that the definition has on those tables. They are then dropped.
//! 3. Each largest expression that the cube has as a column is replaced by it. None of the paired tables' own
//!    columns may be left.
//!
//! The query's other tables and conditions stay, and are applied to the cube's marginal.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::{Column, DFSchema, DataFusionError, JoinType, Result, TableReference};
use datafusion::logical_expr::Expr;
use itertools::Itertools;

use super::definition::{Definition, Naming, Table, equal_columns, equated, relation_digest};
use super::digest::{Digest, Digester, Scope};
use super::flatten::{Flat, Relation};
use super::identity::ScannedTable;
use crate::util::refusal::{Refusal, refuse};
use crate::util::walk::columns_in;

/// Pairings multiply only where one table has several aliases. This allows four of them, twice over.
const MOST_PAIRINGS: usize = 1000;

/// What all cubes need to know of a query.
pub(crate) struct QueryShape<'a> {
    flat: &'a Flat,
    digester: &'a Digester<'a>,
    tables: Vec<(&'a Relation, Option<Digest>, Option<ScannedTable>)>,
    equal: Vec<BTreeSet<Column>>,
}

impl<'a> QueryShape<'a> {
    pub fn new(flat: &'a Flat, digester: &'a Digester<'a>) -> Self {
        let describe = |relation: &'a Relation| {
            let table = relation.scan().and_then(|scan| ScannedTable::of_scan(scan, digester.options));
            let digest =
                table.as_ref().map_or_else(|| relation_digest(relation, digester), |table| table.digest);
            (relation, digest, table)
        };
        Self { flat, digester, tables: flat.relations().map(describe).collect(), equal: equal_columns(flat) }
    }
}

/// How far a pairing got before it failed. The furthest gives the most useful reason.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reached {
    Tables,
    Joins,
    Filters,
    Columns,
}

impl Definition {
    /// The query with the cube, whose columns are `cube`, in place of its source. They get the qualifier `alias`.
    /// Gives `None` if the query does not join the cube's facts as a table of its own.
    pub fn rewrite(&self, query: &QueryShape, cube: &Schema, alias: &TableReference) -> Result<Option<Flat>> {
        let choices = self.tables.iter().map(|table| {
            let same = query.tables.iter().filter(|(relation, digest, scanned)| {
                table.identity.names(*digest, scanned.as_ref())
                    && (relation.join_type == JoinType::Inner) == table.outer_join.is_none()
            });
            same.map(|(relation, ..)| Some(*relation)).chain([None]).collect_vec()
        });
        let pairings = choices.multi_cartesian_product().take(MOST_PAIRINGS).filter(|pairing| {
            pairing.first().is_some_and(Option::is_some)
                && pairing.iter().flatten().map(|relation| &relation.table.alias).all_unique()
        });
        let mut furthest: Option<(Reached, DataFusionError)> = None;
        for pairing in pairings {
            let naming = Naming::new(query.flat, pairing, &self.equal, query.digester);
            let mut reached = Reached::Tables;
            match self.rewrite_paired(query, &naming, cube, alias, &mut reached) {
                Ok(flat) => return Ok(Some(flat)),
                Err(error) if furthest.as_ref().is_none_or(|(best, _)| reached > *best) => {
                    furthest = Some((reached, error));
                }
                Err(_) => {}
            }
        }
        furthest.map_or(Ok(None), |(_, error)| Err(error))
    }

    fn rewrite_paired(
        &self,
        query: &QueryShape,
        naming: &Naming,
        cube: &Schema,
        alias: &TableReference,
        reached: &mut Reached,
    ) -> Result<Flat> {
        self.check_tables(naming)?;
        *reached = Reached::Joins;
        self.check_joins(query, naming)?;
        *reached = Reached::Filters;
        let mut flat = query.flat.clone();
        flat.filters = self.other_filters(query.flat, naming)?;
        *reached = Reached::Columns;

        let paired = |column: &Column| naming.place(column).is_some();
        let is_paired =
            |own: &Relation| naming.relations.iter().flatten().any(|t| t.table.alias == own.table.alias);
        flat.steps.retain(|step| !step.relation().is_some_and(is_paired));
        let in_cube = |digest: Digest| {
            let (field, _) =
                cube.fields().iter().zip(&self.columns).find(|(_, own)| **own == Some(digest))?;
            Some(Expr::Column(Column::new(Some(alias.clone()), field.name())))
        };
        let of_column = |column: &Column| naming.of_column(column);
        let scope = Scope::new(&of_column);
        for expr in flat.exprs_mut() {
            *expr = naming.digester.replace(std::mem::take(expr), scope, &in_cube)?.0;
        }
        flat.drop_unused_columns();

        let lacking = flat
            .exprs()
            .flat_map(columns_in)
            .filter(paired)
            .map(|column| column.name)
            .sorted()
            .dedup()
            .collect_vec();
        if flat
            .exprs()
            .any(|expr| columns_in(expr).iter().any(|c| paired(c) && !expr.column_refs().contains(c)))
        {
            refuse!("a subquery is correlated with its table", "Write the subquery as a join");
        }
        if !lacking.is_empty() {
            let (columns, them) = if lacking.len() == 1 { ("column", "it") } else { ("columns", "them") };
            let lacking = lacking.join(", ");
            refuse!("it does not have the {columns} {lacking}", "Add {them} to its dims or measures");
        }

        let others =
            flat.schema.iter().filter(|(table, field)| !paired(&Column::new(table.cloned(), field.name())));
        let fields = cube.fields().iter().map(|field| (Some(alias), field)).chain(others);
        let fields = fields.map(|(table, field)| (table.cloned(), Arc::clone(field))).collect();
        flat.schema = DFSchema::new_with_metadata(fields, Default::default())?;
        Ok(flat)
    }

    fn check_tables(&self, naming: &Naming) -> Result<()> {
        let is_paired = |table: usize| naming.relations.get(table).is_some_and(Option::is_some);
        let needed = self.tables.iter().enumerate().filter(|&(position, table)| {
            let links_others =
                |(other, child): (usize, &Table)| is_paired(other) && child.parents.contains(&position);
            !is_paired(position) && (!table.is_lossless || self.tables.iter().enumerate().any(links_others))
        });
        let needed = needed.map(|(_, table)| &table.name).join(", ");
        if !needed.is_empty() {
            refuse!(
                "it was fitted on a join with {needed} that the query lacks, and that may drop or repeat rows",
                "Fit a cube on the query's own tables"
            );
        }
        Ok(())
    }

    fn check_joins(&self, query: &QueryShape, naming: &Naming) -> Result<()> {
        let differs =
            |what: String| Refusal::new(format!("it was fitted on {what}"), "Fit a cube on the query's join");
        for equal in &self.equal {
            let columns = equal.iter().filter_map(|place| naming.column_at(place)).collect_vec();
            let is_lone_key = columns.len() < equal.len() && columns.len() < 2;
            if !is_lone_key
                && !query.equal.iter().any(|set| columns.iter().all(|column| set.contains(column)))
            {
                let names = columns.iter().map(|column| &column.name).join(" = ");
                return Err(differs(format!("{names}, which the query does not ask for")).into());
            }
        }
        for (table, relation) in self.tables.iter().zip(&naming.relations) {
            if relation.is_some_and(|relation| naming.outer_join(relation) != Some(table.outer_join)) {
                return Err(differs(format!("another join with {}", table.name)).into());
            }
        }
        Ok(())
    }

    /// The query's filters that the cube's rows do not pass already.
    fn other_filters(&self, query: &Flat, naming: &Naming) -> Result<Vec<Expr>> {
        let is_joined_on = |filter: &&Expr| {
            equated(filter, query)
                .is_some_and(|[a, b]| naming.equals(a).is_some() && naming.equals(a) == naming.equals(b))
        };
        let digest = |filter: &Expr| if self.filters.is_empty() { None } else { naming.digest(filter) };
        let filters = query.filters.iter().filter(|filter| !is_joined_on(filter));
        let mut filters = filters.map(|filter| (digest(filter), filter)).collect_vec();
        // A condition on a table that the query leaves out dropped no row, or the table would not be lossless.
        let applies = |tables: &BTreeSet<usize>| {
            tables.iter().all(|&t| naming.relations.get(t).is_some_and(Option::is_some))
        };
        let lacking = self.filters.iter().filter(|own| {
            applies(&own.tables) && !filters.iter().any(|(digest, _)| *digest == Some(own.digest))
        });
        let lacking = lacking.map(|condition| &condition.sql).join(" AND ");
        if !lacking.is_empty() {
            refuse!(
                "it holds only the rows where {lacking}, which the query does not ask for",
                "Fit it without that condition"
            );
        }
        filters.retain(|(digest, _)| !self.filters.iter().any(|own| Some(own.digest) == *digest));
        Ok(filters.into_iter().map(|(_, filter)| filter.clone()).collect())
    }
}
