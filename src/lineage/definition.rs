//! What a cube stands for: its source's tables, conditions and columns, in a form that no spelling changes.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};

use datafusion::common::{Column, ExprSchema, JoinType, Result};
use datafusion::logical_expr::Expr;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::digest::{Digest, Digester, Scope, join_name};
use super::flatten::{Flat, Relation, Step, as_key};
use super::identity::Identity;
use crate::columns::numbers::value_type;
use crate::util::refusal::{Refusal, as_sql};
use crate::util::walk::columns_in;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Definition {
    /// The facts come first, and every other table after one that it is joined to.
    pub(super) tables: Vec<Table>,
    /// The sets of columns that the joins make equal, each in ascending order.
    pub(super) equal: Vec<Vec<Place>>,
    /// The conditions other than those.
    pub(super) filters: Vec<Condition>,
    /// For each of the cube's columns, what it is, if that is known.
    pub(super) columns: Vec<Option<Digest>>,
}

/// A table's position in the definition, and the name of one of its columns.
pub(super) type Place = (usize, String);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Table {
    pub identity: Identity,
    /// For messages only.
    pub name: String,
    /// The kind and the conditions of any join but an inner one.
    pub outer_join: Option<Digest>,
    /// The earlier tables that its conditions refer to.
    pub parents: BTreeSet<usize>,
    /// Whether the fit saw that joining it neither drops nor repeats a fact.
    pub is_lossless: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Condition {
    pub digest: Digest,
    pub tables: BTreeSet<usize>,
    /// For messages only.
    pub sql: String,
}

/// Gives the columns of a flat plan their digests, once its tables have their positions.
pub(super) struct Naming<'a> {
    pub digester: &'a Digester<'a>,
    /// By position. A query may lack some.
    pub relations: Vec<Option<&'a Relation>>,
    equal: &'a [Vec<Place>],
    computed: RefCell<HashMap<Column, Digest>>,
}

impl<'a> Naming<'a> {
    pub fn new(
        flat: &Flat,
        relations: Vec<Option<&'a Relation>>,
        equal: &'a [Vec<Place>],
        digester: &'a Digester<'a>,
    ) -> Self {
        let naming = Self { digester, relations, equal, computed: RefCell::default() };
        for step in &flat.steps {
            if let Step::Compute(column, expr) = step
                && let Some(digest) = naming.digest(expr)
            {
                naming.computed.borrow_mut().insert(column.clone(), digest);
            }
        }
        naming
    }

    pub fn place(&self, column: &Column) -> Option<Place> {
        let table = self.relations.iter().position(|relation| relation.is_some_and(|own| own.has(column)))?;
        Some((table, column.name.clone()))
    }

    pub fn column_at(&self, (table, name): &Place) -> Option<Column> {
        Some(Column::new(Some(self.relations.get(*table).copied()??.table.alias.clone()), name))
    }

    /// The set of equal columns that this one is in.
    pub fn equals(&self, column: &Column) -> Option<&'a Vec<Place>> {
        let place = self.place(column)?;
        self.equal.iter().find(|equal| equal.contains(&place))
    }

    /// Columns that are equal have the digest of the first of them.
    pub fn of_column(&self, column: &Column) -> Option<Digest> {
        match self.equals(column).and_then(|equal| equal.first().cloned()).or_else(|| self.place(column)) {
            Some(place) => Some(column_digest(&place)),
            None => self.computed.borrow().get(column).copied(),
        }
    }

    pub fn digest(&self, expr: &Expr) -> Option<Digest> {
        self.digester.expr(expr, Scope::new(&|column| self.of_column(column)))
    }

    /// What [`Table::outer_join`] holds. The outer `None` is for a join that has no digest.
    pub fn outer_join(&self, relation: &Relation) -> Option<Option<Digest>> {
        if relation.join_type == JoinType::Inner {
            return Some(None);
        }
        let conditions: BTreeSet<_> =
            relation.conditions.iter().map(|c| self.digest(c)).collect::<Option<_>>()?;
        Some(Some(Digest::of((join_name(relation.join_type)?, relation.null_aware, conditions))))
    }
}

pub(super) fn column_digest(place: &Place) -> Digest {
    Digest::of(("column", place))
}

/// The two columns of a filter that makes them interchangeable. Floats are equal without being the same: 0 and -0.
pub(super) fn equated<'e>(filter: &'e Expr, flat: &Flat) -> Option<[&'e Column; 2]> {
    let pair = as_key(filter)?;
    let [data_type, other] = pair.map(|column| flat.schema.data_type(column).ok());
    let is_joined_inner =
        |column: &&Column| flat.relations().any(|own| own.join_type == JoinType::Inner && own.has(column));
    let is_plain = data_type.is_some_and(|own| !value_type(own).is_floating() && !own.is_nested());
    (is_plain && other == data_type && pair.iter().all(is_joined_inner)).then_some(pair)
}

/// The sets of columns that the filters make equal.
pub(super) fn equal_columns(flat: &Flat) -> Vec<BTreeSet<Column>> {
    let mut sets: Vec<BTreeSet<Column>> = vec![];
    for pair in flat.filters.iter().filter_map(|filter| equated(filter, flat)) {
        let touched = sets.extract_if(.., |set| pair.iter().any(|column| set.contains(*column))).flatten();
        let merged = touched.chain(pair.map(Column::clone)).collect();
        sets.push(merged);
    }
    sets
}

/// The columns of tables that an expression reads, through computed columns too.
pub(super) fn table_columns(expr: &Expr, flat: &Flat) -> BTreeSet<Column> {
    let mut columns: BTreeSet<Column> = columns_in(expr).into_iter().collect();
    for step in flat.steps.iter().rev() {
        if let Step::Compute(column, expr) = step
            && columns.remove(column)
        {
            columns.extend(columns_in(expr));
        }
    }
    columns
}

/// A flat source whose tables have their positions.
pub(super) struct Arranged {
    /// Its filters tie each of a set of equal columns to the first.
    pub flat: Flat,
    pub relations: Vec<Relation>,
}

impl Arranged {
    /// Orders the tables breadth first, from the one that holds the `facts`.
    pub fn new(mut flat: Flat, facts: &Relation) -> Self {
        let conditions = flat.relations().flat_map(|relation| &relation.conditions).chain(&flat.filters);
        let links = conditions.map(|condition| table_columns(condition, &flat)).collect_vec();
        let touches = |link: &BTreeSet<Column>, table: &Relation| link.iter().any(|column| table.has(column));
        let mut waiting =
            flat.relations().filter(|own| own.table.alias != facts.table.alias).cloned().collect_vec();
        let (mut relations, mut visited) = (vec![facts.clone()], 0);
        while let Some(table) = relations.get(visited).cloned() {
            let is_linked =
                |next: &mut Relation| links.iter().any(|link| touches(link, &table) && touches(link, next));
            relations.extend(waiting.extract_if(.., is_linked));
            visited += 1;
        }
        relations.extend(waiting);

        let position =
            |column: &Column| (relations.iter().position(|own| own.has(column)), column.name.clone());
        let ties = equal_columns(&flat).into_iter().flat_map(|equal| {
            let equal = equal.into_iter().sorted_by_key(position).map(Expr::Column).collect_vec();
            // A column that is equated with itself must still not be NULL.
            let others = &equal[1.min(equal.len() - 1)..];
            others.iter().map(|other| equal[0].clone().eq(other.clone())).collect_vec()
        });
        let others = flat.filters.iter().filter(|filter| equated(filter, &flat).is_none()).cloned();
        flat.filters = ties.chain(others).collect();
        Self { flat, relations }
    }

    pub fn tables_of(&self, expr: &Expr) -> BTreeSet<usize> {
        let position = |column: &Column| self.relations.iter().position(|relation| relation.has(column));
        table_columns(expr, &self.flat).iter().filter_map(position).collect()
    }

    /// The conditions that join a table to earlier ones, and those on it alone.
    pub fn conditions_of(&self, table: usize) -> impl Iterator<Item = &Expr> {
        let own =
            self.flat.filters.iter().filter(move |filter| self.tables_of(filter).last() == Some(&table));
        self.relations[table].conditions.iter().chain(own)
    }

    pub fn parents(&self, table: usize) -> BTreeSet<usize> {
        self.conditions_of(table)
            .flat_map(|condition| self.tables_of(condition))
            .filter(|&t| t != table)
            .collect()
    }

    /// `lossless` tells of each table.
    pub fn define(&self, lossless: &[bool], digester: &Digester) -> Result<Definition> {
        let Self { flat, relations } = self;
        let unknown = || {
            let reason = "its source has a function or an operator that may give other rows each time";
            Refusal::new(reason, "Fit it without now(), random() and their like")
        };
        let all = || relations.iter().map(Some).collect_vec();
        let plain = Naming::new(flat, all(), &[], digester);
        let places = |equal: &BTreeSet<Column>| {
            equal.iter().filter_map(|column| plain.place(column)).sorted().collect()
        };
        let equal: Vec<Vec<Place>> = equal_columns(flat).iter().map(places).collect();
        let naming = Naming::new(flat, all(), &equal, digester);

        let table = |(position, relation): (usize, &Relation)| {
            Some(Table {
                identity: Identity::Tree(relation_digest(relation, digester)?),
                name: relation.scan().map_or("a subquery", |scan| scan.table_name.table()).to_string(),
                outer_join: naming.outer_join(relation)?,
                parents: self.parents(position),
                is_lossless: lossless[position],
            })
        };
        let condition = |filter: &Expr| {
            Some(Condition {
                digest: naming.digest(filter)?,
                tables: self.tables_of(filter),
                sql: as_sql(filter),
            })
        };
        let filters = flat.filters.iter().filter(|filter| equated(filter, flat).is_none()).map(condition);
        let filters = filters.collect::<Option<_>>().ok_or_else(unknown)?;
        let tables = relations.iter().enumerate().map(table).collect::<Option<_>>().ok_or_else(unknown)?;
        // A constant would stand in for every literal that equals it.
        let column = |output: &Expr| naming.digest(output).filter(|_| !columns_in(output).is_empty());
        let columns = flat.outputs.iter().map(column).collect();
        Ok(Definition { tables, filters, columns, equal: equal.clone() })
    }
}

/// A table's columns go by their names, and so must those of a subquery.
pub(super) fn relation_digest(relation: &Relation, digester: &Digester) -> Option<Digest> {
    match relation.scan() {
        Some(_) => digester.plan(&relation.table.input, &|_| None),
        None => digester.table(&relation.plan()),
    }
}
