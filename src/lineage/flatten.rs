//! Brings any mix of joins, filters, projections, views and aliases into one form: tables, then conditions.
//!
//! ```sql
//! FROM (SELECT x + 1 AS y, k FROM a WHERE x > 0) s JOIN b ON s.k = b.k LEFT JOIN c ON y = c.k
//! -- becomes
//! FROM a, b LEFT JOIN c ON a.x + 1 = c.k WHERE a.x > 0 AND a.k = b.k
//! ```
//!
//! Every expression then refers to the tables' own columns. Whatever cannot be taken apart, such as an aggregate or
//! the NULL-padded side of a join, counts as one table.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, JoinConstraint, JoinType, NullEquality, Result, TableReference};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{
    conjunction, disjunction, split_binary, split_conjunction, split_conjunction_owned,
};
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, Filter, Join, LogicalPlan, Operator, Projection, Subquery,
    SubqueryAlias, TableScan, TableScanBuilder, binary_expr,
};

use itertools::Itertools;

use crate::util::refusal::refuse;
use crate::util::walk::{columns_in, node_has_expr, subquery_of};

/// An expression that inlining makes longer by this many nodes is computed once instead. A chain of subqueries that
/// each use a column twice would otherwise double in size with each link.
const MOST_GROWTH: usize = 128;
/// A few milliseconds' work, and far more than a person or a BI tool writes.
const MOST_NODES: usize = 200_000;

#[derive(Debug, Clone)]
pub(crate) struct Flat {
    pub steps: Vec<Step>,
    /// The conjuncts of all filters and inner joins. They hold after the last step.
    pub filters: Vec<Expr>,
    /// The expressions that were asked for.
    pub outputs: Vec<Expr>,
    /// The columns of all steps.
    pub schema: DFSchema,
}

#[derive(Debug, Clone)]
pub(crate) enum Step {
    Join(Relation),
    Compute(Column, Expr),
}

/// A table, joined on the right of all that comes before it.
#[derive(Debug, Clone)]
pub(crate) struct Relation {
    /// Under an alias of its own.
    pub table: SubqueryAlias,
    pub join_type: JoinType,
    /// An inner join has none: they are among the filters.
    pub conditions: Vec<Expr>,
    /// Whether this anti join is a `NOT IN`.
    pub null_aware: bool,
}

impl Step {
    pub fn relation(&self) -> Option<&Relation> {
        if let Self::Join(relation) = self { Some(relation) } else { None }
    }

    pub fn exprs(&self) -> &[Expr] {
        match self {
            Self::Join(relation) => &relation.conditions,
            Self::Compute(_, expr) => std::slice::from_ref(expr),
        }
    }

    pub fn exprs_mut(&mut self) -> &mut [Expr] {
        match self {
            Self::Join(relation) => &mut relation.conditions,
            Self::Compute(_, expr) => std::slice::from_mut(expr),
        }
    }

    pub fn apply(&self, input: LogicalPlan) -> Result<LogicalPlan> {
        let relation = match self {
            Self::Join(relation) => relation,
            Self::Compute(column, expr) => {
                let computed = expr.clone().alias_qualified(column.relation.clone(), &column.name);
                let exprs =
                    input.schema().columns().into_iter().map(Expr::Column).chain([computed]).collect();
                return Projection::try_new(exprs, Arc::new(input)).map(LogicalPlan::Projection);
            }
        };
        // The optimizer finds the keys among the conditions. Given one that is a constant, it would drop it.
        let (mut on, mut filter) = (vec![], vec![]);
        for condition in relation.conditions.iter().cloned() {
            match condition {
                Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right })
                    if relation.null_aware && on.is_empty() =>
                {
                    on.push((*left, *right));
                }
                other => filter.push(other),
            }
        }
        let join = Join::try_new(
            Arc::new(input),
            Arc::new(relation.plan()),
            on,
            conjunction(filter),
            relation.join_type,
            JoinConstraint::On,
            NullEquality::NullEqualsNothing,
            relation.null_aware,
        );
        join.map(LogicalPlan::Join)
    }
}

impl Relation {
    pub fn plan(&self) -> LogicalPlan {
        LogicalPlan::SubqueryAlias(self.table.clone())
    }

    pub fn scan(&self) -> Option<&TableScan> {
        match self.table.input.as_ref() {
            LogicalPlan::TableScan(scan) if is_whole(scan) => Some(scan),
            _ => None,
        }
    }

    pub fn has(&self, column: &Column) -> bool {
        column.relation.as_ref() == Some(&self.table.alias)
    }
}

fn is_whole(scan: &TableScan) -> bool {
    scan.projection.is_none() && scan.filters.is_empty() && scan.fetch.is_none()
}

impl Flat {
    /// Flattens `plan`, and `outputs`, which are expressions over it. If the caller is `blind_to_repeats` of rows,
    /// semi joins become inner joins.
    pub fn new<'a>(
        plan: &LogicalPlan,
        outputs: impl IntoIterator<Item = &'a Expr>,
        blind_to_repeats: bool,
        aliases: &AliasGenerator,
    ) -> Result<Self> {
        let flat = Self { steps: vec![], filters: vec![], outputs: vec![], schema: DFSchema::empty() };
        let mut flattener = Flattener { flat, aliases, blind_to_repeats, nodes: 0 };
        let columns = flattener.walk(plan)?;
        for output in outputs {
            let output = flattener.inline(output, plan.schema(), &columns)?;
            flattener.flat.outputs.push(output);
        }
        flattener.flat.drop_unused_columns();
        Ok(flattener.flat)
    }

    pub fn relations(&self) -> impl Iterator<Item = &Relation> {
        self.steps.iter().filter_map(Step::relation)
    }

    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.steps.iter().flat_map(Step::exprs).chain(&self.filters).chain(&self.outputs)
    }

    pub fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        self.steps.iter_mut().flat_map(Step::exprs_mut).chain(&mut self.filters).chain(&mut self.outputs)
    }

    pub fn drop_unused_columns(&mut self) {
        if self.steps.iter().all(|step| step.relation().is_some()) {
            return;
        }
        let mut used: HashSet<Column> =
            self.filters.iter().chain(&self.outputs).flat_map(columns_in).collect();
        self.steps.reverse();
        self.steps.retain(|step| {
            let is_used = !matches!(step, Step::Compute(column, _) if !used.contains(column));
            used.extend(step.exprs().iter().filter(|_| is_used).flat_map(columns_in));
            is_used
        });
        self.steps.reverse();
    }

    /// `first` with the `steps` applied to it, under the `filters`.
    pub fn plan<'a>(
        first: LogicalPlan,
        steps: impl IntoIterator<Item = &'a Step>,
        filters: impl IntoIterator<Item = Expr>,
    ) -> Result<LogicalPlan> {
        let rows = steps.into_iter().try_fold(first, |rows, step| step.apply(rows))?;
        match conjunction(filters) {
            Some(filter) => Filter::try_new(filter, Arc::new(rows)).map(LogicalPlan::Filter),
            None => Ok(rows),
        }
    }

    /// Adds a step that computes `expr`, and gives its column.
    pub fn compute(&mut self, expr: Expr, aliases: &AliasGenerator) -> Result<Expr> {
        let column = Column::new(Some(aliases.next("__computed")), "value");
        self.add_column(&column, expr.get_type(&self.schema)?)?;
        self.steps.push(Step::Compute(column.clone(), expr));
        Ok(Expr::Column(column))
    }

    fn add_column(&mut self, column: &Column, data_type: DataType) -> Result<()> {
        let field = (column.relation.clone(), Arc::new(Field::new(&column.name, data_type, true)));
        self.schema = self.schema.join(&DFSchema::new_with_metadata(vec![field], Default::default())?)?;
        Ok(())
    }
}

struct Flattener<'a> {
    flat: Flat,
    aliases: &'a AliasGenerator,
    blind_to_repeats: bool,
    /// The size of all that inlining has made.
    nodes: usize,
}

impl Flattener<'_> {
    /// Takes a plan apart, and gives what each of its columns is.
    fn walk(&mut self, plan: &LogicalPlan) -> Result<Vec<Expr>> {
        match plan {
            _ if node_has_expr(plan, Expr::is_volatile_node)? => self.table(plan, JoinType::Inner),
            LogicalPlan::TableScan(scan) if scan.fetch.is_none() && !is_whole(scan) => {
                let whole =
                    TableScanBuilder::new(scan.table_name.clone(), Arc::clone(&scan.source)).build()?;
                let schema = Arc::clone(&whole.projected_schema);
                let columns = self.table(&LogicalPlan::TableScan(whole), JoinType::Inner)?;
                scan.filters.iter().try_for_each(|filter| self.filter(filter, &schema, &columns))?;
                let projected = scan.projected_schema.columns().into_iter().map(Expr::Column);
                projected.map(|column| self.inline(&column, &schema, &columns)).collect()
            }
            LogicalPlan::Projection(Projection { expr, input, .. }) => {
                let columns = self.walk(input)?;
                expr.iter().map(|expr| self.project(expr, input.schema(), &columns)).collect()
            }
            LogicalPlan::Filter(Filter { predicate, input, .. }) => {
                let columns = self.walk(input)?;
                self.filter(predicate, input.schema(), &columns)?;
                Ok(columns)
            }
            LogicalPlan::Sort(sort) if sort.fetch.is_none() => self.walk(&sort.input),
            LogicalPlan::SubqueryAlias(_) | LogicalPlan::Repartition(_) => self.walk(plan.inputs()[0]),
            LogicalPlan::Join(join) if join.join_type != JoinType::Full && !is_lateral(join) => {
                self.join(join)
            }
            _ => self.table(plan, JoinType::Inner),
        }
    }

    fn table(&mut self, plan: &LogicalPlan, join_type: JoinType) -> Result<Vec<Expr>> {
        let mut plan = plan;
        while let LogicalPlan::SubqueryAlias(aliased) = plan {
            plan = &aliased.input;
        }
        let alias = TableReference::bare(self.aliases.next("__table"));
        let table = SubqueryAlias::try_new(Arc::new(plan.clone()), alias)?;
        self.flat.schema = self.flat.schema.join(&table.schema)?;
        let columns = table.schema.columns().into_iter().map(Expr::Column).collect();
        self.flat.steps.push(Step::Join(Relation {
            table,
            join_type,
            conditions: vec![],
            null_aware: false,
        }));
        Ok(columns)
    }

    fn filter(&mut self, predicate: &Expr, schema: &DFSchema, columns: &[Expr]) -> Result<()> {
        let predicate = self.inline(predicate, schema, columns)?;
        self.flat.filters.extend(split_conjunction_owned(predicate).into_iter().flat_map(factored));
        Ok(())
    }

    fn project(&mut self, expr: &Expr, schema: &DFSchema, columns: &[Expr]) -> Result<Expr> {
        let inlined = self.inline(expr, schema, columns)?;
        let is_renaming = matches!(expr.clone().unalias(), Expr::Column(_));
        if is_renaming || size(&inlined) <= size(expr) + MOST_GROWTH {
            return Ok(inlined);
        }
        self.flat.compute(inlined, self.aliases)
    }

    fn join(&mut self, join: &Join) -> Result<Vec<Expr>> {
        use JoinType::{Inner, LeftAnti, LeftMark, LeftSemi, Right, RightAnti, RightMark, RightSemi};
        let swapped = matches!(join.join_type, Right | RightSemi | RightAnti | RightMark);
        let (kept, other, written) = match swapped {
            true => (&join.right, &join.left, join.join_type.swap()),
            false => (&join.left, &join.right, join.join_type),
        };
        let join_type = if written == LeftSemi && self.blind_to_repeats { Inner } else { written };
        let kept_columns = self.walk(kept)?;
        let other_columns =
            if join_type == Inner { self.walk(other)? } else { self.table(other, join_type)? };

        let mut conditions = vec![];
        let equals = match join.null_equality {
            NullEquality::NullEqualsNothing => Operator::Eq,
            NullEquality::NullEqualsNull => Operator::IsNotDistinctFrom,
        };
        for (left, right) in &join.on {
            let (ours, theirs) = if swapped { (right, left) } else { (left, right) };
            let ours = self.inline(ours, kept.schema(), &kept_columns)?;
            conditions.push(binary_expr(ours, equals, self.inline(theirs, other.schema(), &other_columns)?));
        }
        let (left, right) =
            if swapped { (&other_columns, &kept_columns) } else { (&kept_columns, &other_columns) };
        let both = [left.as_slice(), right].concat();
        if let Some(filter) = &join.filter {
            let schema = join.left.schema().join(join.right.schema())?;
            conditions.extend(split_conjunction_owned(self.inline(filter, &schema, &both)?));
        }

        let mut alias = None;
        match self.flat.steps.last_mut() {
            Some(Step::Join(relation)) if join_type != Inner => {
                (relation.conditions, relation.null_aware) = (conditions, join.null_aware);
                alias = Some(relation.table.alias.clone());
            }
            _ => self.flat.filters.extend(conditions),
        }
        Ok(match written {
            LeftSemi | LeftAnti => kept_columns,
            LeftMark => {
                let mark = Column::new(alias, "mark");
                self.flat.add_column(&mark, DataType::Boolean)?;
                [kept_columns, vec![Expr::Column(mark)]].concat()
            }
            _ => both,
        })
    }

    /// Rewrites an expression over `schema`, whose columns are defined by `columns`.
    fn inline(&mut self, expr: &Expr, schema: &DFSchema, columns: &[Expr]) -> Result<Expr> {
        let inline = |mut expr| {
            Ok(Transformed::yes(match expr {
                Expr::Column(column) => {
                    let definition = &columns[schema.index_of_column(&column)?];
                    self.nodes += size(definition);
                    if self.nodes > MOST_NODES {
                        refuse!(
                            "its subqueries' columns spell out to more than {MOST_NODES} operators",
                            "Use fewer or shorter expressions"
                        );
                    }
                    definition.clone()
                }
                Expr::Alias(alias) => *alias.expr,
                // DataFusion forgets the subquery's NULLs when a constant is looked for in it.
                Expr::InSubquery(search) if !search.expr.any_column_refs() => {
                    refuse!("it looks for a constant in a subquery", "Write the condition with EXISTS");
                }
                _ => {
                    if let Some(subquery) = subquery_of(&mut expr).filter(|s| !s.outer_ref_columns.is_empty())
                    {
                        self.inline_correlation(subquery, schema, columns)?;
                    }
                    expr
                }
            }))
        };
        expr.clone().transform_up(inline).data()
    }

    fn inline_correlation(&self, subquery: &mut Subquery, schema: &DFSchema, columns: &[Expr]) -> Result<()> {
        let as_outer = |expr| match expr {
            Expr::Column(column) => {
                let field = Arc::clone(self.flat.schema.qualified_field_from_column(&column)?.1);
                Ok(Transformed::yes(Expr::OuterReferenceColumn(field, column)))
            }
            other => Ok(Transformed::no(other)),
        };
        let inline = |mut expr| match &expr {
            Expr::OuterReferenceColumn(_, column) => match schema.maybe_index_of_column(column) {
                Some(index) => columns[index].clone().transform_up(as_outer),
                None => Ok(Transformed::no(expr)),
            },
            _ => {
                let nested = subquery_of(&mut expr).into_iter().flat_map(|nested| &nested.outer_ref_columns);
                if nested.into_iter().any(|outer| matches!(outer, Expr::OuterReferenceColumn(_, column) if schema.has_column(column))) {
                    refuse!("a subquery within a subquery refers to its rows", "Write the inner one as a join");
                }
                Ok(Transformed::no(expr))
            }
        };
        let plan = subquery.subquery.as_ref().clone().transform_up(|node| {
            let names = NamePreserver::new(&node);
            node.map_expressions(|expr| {
                let name = names.save(&expr);
                Ok(expr.transform_up(inline)?.update_data(|expr| name.restore(expr)))
            })
        })?;
        subquery.outer_ref_columns = plan.data.all_out_ref_exprs();
        subquery.subquery = Arc::new(plan.data);
        Ok(())
    }
}

/// `(k AND a) OR (k AND b)` as `k` and `a OR b`, for any `k` that equates two columns. A join's keys may stand so.
fn factored(condition: Expr) -> Vec<Expr> {
    let choices = split_binary(&condition, Operator::Or).into_iter().map(split_conjunction).collect_vec();
    let is_key = |part: &&Expr| as_key(part).is_some() && choices.iter().all(|choice| choice.contains(part));
    let keys = choices[0].iter().copied().filter(is_key).collect_vec();
    if keys.is_empty() {
        return vec![condition];
    }
    let rest = |choice: &Vec<&Expr>| {
        conjunction(choice.iter().copied().filter(|part| !keys.contains(part)).cloned())
    };
    let rest = choices.iter().map(rest).collect::<Option<Vec<_>>>().and_then(disjunction);
    keys.into_iter().cloned().chain(rest).collect()
}

/// The two columns of a condition that equates them.
pub(crate) fn as_key(condition: &Expr) -> Option<[&Column; 2]> {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = condition else { return None };
    Some([left.try_as_col()?, right.try_as_col()?])
}

fn is_lateral(join: &Join) -> bool {
    let mut right = join.right.as_ref();
    while let LogicalPlan::SubqueryAlias(_) | LogicalPlan::Projection(_) = right {
        right = right.inputs()[0];
    }
    matches!(right, LogicalPlan::Subquery(_))
}

fn size(expr: &Expr) -> usize {
    let mut nodes = 0;
    let count = |_: &Expr| {
        nodes += 1;
        Ok(TreeNodeRecursion::Continue)
    };
    expr.apply(count).map_or(0, |_| nodes)
}
