//! What a query needs from the cube: which members it keeps, which it tells apart, and which measures.
//!
//! Members that agree on every single-dimension expression of the query are interchangeable, so the
//! marginal pools them and one of them stands for the rest. `origin = 'SFO' OR hour > 18` then costs
//! four rows, whatever the number of origins and hours.

use std::collections::{BTreeMap, BTreeSet};

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result, TableReference};
use datafusion::logical_expr::{Expr, LogicalPlan};
use synopsis_numerics::{Control, Estimator, Request};

use crate::cube::Cube;
use crate::exec::from_numerics;
use crate::rewrite::evaluate::is_bound_later;
use crate::util::refusal::refuse;
use crate::util::walk::outer_references;

/// A value column of the marginal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Total {
    Facts,
    Count(usize),
    Sum(usize),
    Min(usize),
    Max(usize),
}

impl Total {
    pub fn name(self) -> String {
        match self {
            Self::Facts => "__facts".to_string(),
            Self::Count(measure) => format!("__count_{measure}"),
            Self::Sum(measure) => format!("__sum_{measure}"),
            Self::Min(measure) => format!("__min_{measure}"),
            Self::Max(measure) => format!("__max_{measure}"),
        }
    }
}

/// The columns for the least and the greatest value of a dimension's bins.
pub(super) fn end_names(dimension: usize) -> [String; 2] {
    ["low", "high"].map(|end| format!("__{end}_{dimension}"))
}

/// How the query looks at one dimension. All are expressions over that dimension alone.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct DimensionUse {
    /// The filters that keep members.
    pub masks: Vec<Expr>,
    /// Members that differ in one of these must be told apart.
    pub keys: Vec<Expr>,
    pub lookups: Vec<Lookup>,
    /// Whether it reads the ends of each bin.
    pub wants_ends: bool,
}

/// A join on `key = <an expression over a lookup table>`.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Lookup {
    pub key: Expr,
    /// The lookup's side of the condition, then each of its columns that the rest of the query uses.
    pub rows: LogicalPlan,
}

impl DimensionUse {
    /// Whether the plan reads the dimension's members.
    pub fn is_shown(&self) -> bool {
        !self.keys.is_empty() || !self.lookups.is_empty()
    }

    fn add_key(&mut self, key: &Expr) {
        if !self.keys.contains(key) {
            self.keys.push(key.clone());
        }
    }
}

#[derive(Clone)]
pub(super) struct Requirements<'a> {
    pub cube: &'a Cube,
    pub facts: TableReference,
    pub uses: BTreeMap<usize, DimensionUse>,
    pub measures: BTreeSet<usize>,
    pub extremes: BTreeSet<usize>,
    /// Whether the marginal must have a row for each fact.
    pub repeats: bool,
    /// Whether a column that is both a measure and a dimension is read as the dimension.
    pub as_dimensions: bool,
}

/// What an expression depends on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    Nothing,
    Dimension(usize),
    More,
}

impl<'a> Requirements<'a> {
    pub fn new(cube: &'a Cube, facts: TableReference) -> Self {
        let (uses, measures, extremes) = Default::default();
        Self { cube, facts, uses, measures, extremes, repeats: false, as_dimensions: false }
    }

    /// Both together. They must have the same masks and lookups.
    pub fn with(&self, other: &Self) -> Self {
        let mut both = self.clone();
        both.measures.extend(&other.measures);
        both.extremes.extend(&other.extremes);
        both.repeats |= other.repeats;
        for (dimension, theirs) in &other.uses {
            let ours = both.uses.entry(*dimension).or_default();
            theirs.keys.iter().for_each(|key| ours.add_key(key));
            ours.wants_ends |= theirs.wants_ends;
        }
        both
    }

    pub fn column(&self, name: impl Into<String>) -> Expr {
        Expr::Column(Column::new(Some(self.facts.clone()), name))
    }

    /// The marginal's column for a total, which is needed from now on.
    pub fn total(&mut self, total: Total) -> Expr {
        match total {
            Total::Facts => {}
            Total::Count(measure) | Total::Sum(measure) => self.measures.extend([measure]),
            Total::Min(measure) | Total::Max(measure) => self.extremes.extend([measure]),
        }
        self.column(total.name())
    }

    pub fn is_in_bins(&self, dimension: usize) -> bool {
        self.cube.columns.dimensions[dimension].highest.is_some()
    }

    /// The marginal's columns for the ends of a dimension's bins, which are needed from now on.
    pub fn ends(&mut self, dimension: usize) -> [Expr; 2] {
        self.of_dimension(dimension).wants_ends = true;
        end_names(dimension).map(|name| self.column(name))
    }

    fn name_in_cube<'c>(&self, column: &'c Column) -> Option<&'c str> {
        (column.relation.as_ref() == Some(&self.facts)).then_some(&column.name)
    }

    pub fn measure(&self, column: &Column) -> Option<usize> {
        let is_dimension = self.as_dimensions && self.dimension(column).is_some();
        self.cube.columns.measure(self.name_in_cube(column)?).filter(|_| !is_dimension)
    }

    pub fn dimension(&self, column: &Column) -> Option<usize> {
        self.cube.columns.dimension(self.name_in_cube(column)?)
    }

    /// The facts of the whole cube, and a measure's count and sum.
    fn grand_totals(&self, measure: usize) -> Result<[f64; 3]> {
        let total =
            self.cube.synopsis.marginal(&Request::default().with_measures([measure]), &Control::default());
        let (_, values) = total.map_err(from_numerics)?.into_columns();
        Ok([0, 1, 2].map(|column| values[column].iter().sum()))
    }

    pub fn has_nulls(&self, measure: usize) -> Result<bool> {
        self.grand_totals(measure).map(|[facts, count, _]| count != facts)
    }

    /// About how far a measure's values lie from their mean, in its units.
    pub fn spread(&self, measure: usize) -> Result<f64> {
        let columns = &self.cube.columns;
        if columns.centres.is_empty() {
            return Ok(self.cube.synopsis.magnitude(measure) / self.grand_totals(measure)?[1].max(1.0));
        }
        let [_, count, squares] = self.grand_totals(columns.measures.len() + measure)?;
        Ok((squares / count.max(1.0)).sqrt())
    }

    pub fn uses_measure(&self, expr: &Expr) -> bool {
        expr.column_refs().into_iter().any(|column| self.measure(column).is_some())
    }

    /// Whether the scan can evaluate `expr` by itself: it reads totals and constants only.
    pub fn is_known_to_scan(&self, expr: &Expr) -> bool {
        let unknown = |expr: &Expr| match expr {
            Expr::Column(column) => self.name_in_cube(column).is_none() || self.dimension(column).is_some(),
            other => is_bound_later(other),
        };
        expr.exists(|expr| Ok(unknown(expr))).is_ok_and(|found| !found)
    }

    pub fn reach(&self, expr: &Expr) -> Result<Reach> {
        let mut reach = Reach::Nothing;
        expr.apply(|expr| {
            let found = match expr {
                Expr::Column(column) => self.dimension(column).map_or(Reach::More, Reach::Dimension),
                Expr::ScalarFunction(call) if expr.is_volatile_node() => {
                    let name = call.name();
                    refuse!(
                        "{name}() gives each row another value, and it has no rows",
                        "Leave the function out"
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
        self.uses.keys().copied().collect()
    }

    /// How many expressions tell members apart so far.
    pub fn keys(&self) -> usize {
        self.uses.values().map(|used| used.keys.len()).sum()
    }

    pub fn of_dimension(&mut self, dimension: usize) -> &mut DimensionUse {
        self.uses.entry(dimension).or_default()
    }

    /// Makes sure that `expr` has one value on each row of the marginal. `clause` says where it stands.
    pub fn tell_apart(&mut self, expr: &Expr, clause: &str) -> Result<()> {
        expr.apply(|expr| {
            match self.reach(expr)? {
                Reach::Nothing => {}
                Reach::Dimension(dimension) => self.of_dimension(dimension).add_key(expr),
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
        let measure =
            |expr: &Expr| expr.try_as_col().filter(|c| self.measure(c).is_some()).map(|c| c.name.clone());
        if let Expr::IsNull(tested) | Expr::IsNotNull(tested) = expr
            && let Some(name) = measure(tested)
        {
            refuse!(
                "{clause} uses the measure {name}, of which it keeps only counts and sums",
                "count({name}), sum and avg already skip its NULLs, and count(*) - count({name}) counts them. Use those"
            );
        }
        if let Some(name) = measure(expr) {
            refuse!(
                "{clause} uses the measure {name}, of which it keeps only counts and sums",
                "Fit the cube with {name} as a dimension"
            );
        }
        outer_references(expr).try_for_each(|column| self.tell_apart(&Expr::Column(column.clone()), clause))
    }
}
