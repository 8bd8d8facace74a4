//! What a query needs from the cube: which members it keeps, which it tells apart, and which measures.
//!
//! Members that agree on every single-dimension expression of the query are interchangeable, so the
//! marginal pools them and one of them stands for the rest. `origin = 'SFO' OR hour > 18` then costs
//! four rows, whatever the number of origins and hours.

use std::collections::{BTreeMap, BTreeSet};

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result, TableReference};
use datafusion::logical_expr::Expr;

use super::hierarchy::Hierarchy;
use super::refusal::refuse;
use crate::cube::Columns;

/// An additive column of the marginal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Total {
    Facts,
    Count(usize),
    Sum(usize),
}

impl Total {
    pub fn name(self) -> String {
        match self {
            Self::Facts => "__facts".to_string(),
            Self::Count(measure) => format!("__count_{measure}"),
            Self::Sum(measure) => format!("__sum_{measure}"),
        }
    }
}

/// How the query looks at one dimension. All are expressions over that dimension alone.
#[derive(Debug, Clone, Default)]
pub(super) struct Lens {
    pub masks: Vec<Expr>,
    pub keys: Vec<Expr>,
    pub hierarchies: Vec<Hierarchy>,
}

impl Lens {
    /// Whether the plan reads the dimension's members.
    pub fn is_shown(&self) -> bool {
        !self.keys.is_empty() || !self.hierarchies.is_empty()
    }
}

pub(super) struct Needs<'a> {
    columns: &'a Columns,
    facts: TableReference,
    pub lenses: BTreeMap<usize, Lens>,
    pub measures: BTreeSet<usize>,
}

/// What an expression depends on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    Nothing,
    Dimension(usize),
    More,
}

impl<'a> Needs<'a> {
    pub fn new(columns: &'a Columns, facts: TableReference) -> Self {
        Self { columns, facts, lenses: BTreeMap::new(), measures: BTreeSet::new() }
    }

    /// The marginal's column for a total, which is needed from now on.
    pub fn total(&mut self, total: Total) -> Expr {
        if let Total::Count(measure) | Total::Sum(measure) = total {
            self.measures.insert(measure);
        }
        Expr::Column(Column::new(Some(self.facts.clone()), total.name()))
    }

    fn name_in_cube<'c>(&self, column: &'c Column) -> Option<&'c str> {
        (column.relation.as_ref() == Some(&self.facts)).then_some(&column.name)
    }

    pub fn measure(&self, column: &Column) -> Option<usize> {
        self.columns.measure(self.name_in_cube(column)?)
    }

    pub fn uses_measure(&self, expr: &Expr) -> bool {
        expr.column_refs().into_iter().any(|column| self.measure(column).is_some())
    }

    /// The measures whose sums `expr` reads.
    pub fn measures_in(&self, expr: &Expr) -> impl Iterator<Item = usize> {
        let names: Vec<&str> = expr.column_refs().into_iter().filter_map(|c| self.name_in_cube(c)).collect();
        self.measures
            .iter()
            .copied()
            .filter(move |&measure| names.contains(&Total::Sum(measure).name().as_str()))
    }

    /// Whether the scan can evaluate `expr` by itself: it reads totals and constants only.
    pub fn is_known_to_scan(&self, expr: &Expr) -> bool {
        let unknown = |expr: &Expr| match expr {
            Expr::Column(column) => {
                self.name_in_cube(column).is_none_or(|name| self.columns.dimension(name).is_some())
            }
            other => is_bound_later(other),
        };
        expr.exists(|expr| Ok(unknown(expr))).is_ok_and(|found| !found)
    }

    pub fn reach(&self, expr: &Expr) -> Result<Reach> {
        let mut reach = Reach::Nothing;
        expr.apply(|expr| {
            let found = match expr {
                Expr::Column(column) => {
                    let dimension = self.name_in_cube(column).and_then(|name| self.columns.dimension(name));
                    dimension.map_or(Reach::More, Reach::Dimension)
                }
                Expr::ScalarFunction(call) if expr.is_volatile_node() => {
                    refuse!(
                        "{}() gives each row another value, and it has no rows. Query the table",
                        call.name()
                    )
                }
                _ if is_bound_later(expr) => Reach::More,
                _ => return Ok(TreeNodeRecursion::Continue),
            };
            reach = if reach == Reach::Nothing || reach == found { found } else { Reach::More };
            Ok(if reach == Reach::More { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        })?;
        Ok(reach)
    }

    /// The dimensions touched so far.
    pub fn dimensions(&self) -> Vec<usize> {
        self.lenses.keys().copied().collect()
    }

    /// How many expressions tell members apart so far.
    pub fn keys(&self) -> usize {
        self.lenses.values().map(|lens| lens.keys.len()).sum()
    }

    pub fn mask(&mut self, dimension: usize, predicate: Expr) {
        self.lenses.entry(dimension).or_default().masks.push(predicate);
    }

    /// Makes sure that `expr` has one value on each row of the marginal. `clause` says where it stands.
    pub fn tell_apart(&mut self, expr: &Expr, clause: &str) -> Result<()> {
        expr.apply(|expr| {
            match self.reach(expr)? {
                Reach::Nothing => {}
                Reach::Dimension(dimension) => {
                    let keys = &mut self.lenses.entry(dimension).or_default().keys;
                    if !keys.contains(expr) {
                        keys.push(expr.clone());
                    }
                }
                Reach::More => {
                    self.look_inside(expr, clause)?;
                    return Ok(TreeNodeRecursion::Continue);
                }
            }
            Ok(TreeNodeRecursion::Jump)
        })?;
        Ok(())
    }

    /// Handles what a walk over an expression's children does not reach.
    fn look_inside(&mut self, expr: &Expr, clause: &str) -> Result<()> {
        if let Expr::IsNull(tested) | Expr::IsNotNull(tested) = expr
            && let Some(column) = tested.try_as_col().filter(|column| self.measure(column).is_some())
        {
            refuse!(
                "{clause} uses the measure {0}, of which it keeps only counts and sums. count({0}), sum and avg \
                 already skip its NULLs, and count(*) - count({0}) counts them",
                column.name
            );
        }
        let subquery = match expr {
            Expr::Column(column) if self.measure(column).is_some() => refuse!(
                "{clause} uses the measure {0}, of which it keeps only counts and sums. Fit the cube with \
                 {0}, or bands of it, as a dimension, or query the table",
                column.name
            ),
            Expr::Exists(exists) => &exists.subquery,
            Expr::InSubquery(in_subquery) => &in_subquery.subquery,
            Expr::SetComparison(comparison) => &comparison.subquery,
            Expr::ScalarSubquery(subquery) => subquery,
            _ => return Ok(()),
        };
        for outer in &subquery.outer_ref_columns {
            if let Expr::OuterReferenceColumn(_, column) = outer {
                self.tell_apart(&Expr::Column(column.clone()), clause)?;
            }
        }
        Ok(())
    }
}

/// Whether the node gets its value only in the plan around the scan.
pub(super) fn is_bound_later(expr: &Expr) -> bool {
    matches!(
        expr,
        Expr::Exists(_)
            | Expr::InSubquery(_)
            | Expr::SetComparison(_)
            | Expr::ScalarSubquery(_)
            | Expr::OuterReferenceColumn(..)
            | Expr::Placeholder(_)
            | Expr::ScalarVariable(..)
            | Expr::Lambda(_)
            | Expr::LambdaVariable(_)
    )
}
