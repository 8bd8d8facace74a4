//! Flattens an aggregate's input into one fact table, followed by filters and lookup joins.
//!
//! Projections and aliases vanish: their expressions are inlined, so that every expression refers
//! to the fact table's or a lookup's own columns. That is sound because the facts are never on the
//! NULL-padded side of a join.

use std::sync::Arc;

use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, JoinType, NullEquality, Result, TableReference};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{grouping_set_to_exprlist, split_conjunction_owned};
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, Join, LogicalPlan, Subquery, SubqueryAlias, TableScan,
};

use super::refusal::refuse;

pub(super) struct Query<'a> {
    pub aggregate: &'a Aggregate,
    /// The qualifier of the fact table's columns.
    pub facts: TableReference,
    /// The columns of the fact table and of the lookups.
    pub roots: DFSchema,
    pub steps: Vec<Step>,
    /// The aggregate's distinct grouping expressions.
    pub groups: Vec<Expr>,
    pub aggregates: Vec<Expr>,
}

pub(super) enum Step {
    /// One conjunct of a filter.
    Filter(Expr),
    Join(Lookup),
}

/// A join with the facts on its left.
pub(super) struct Lookup {
    pub table: Arc<LogicalPlan>,
    pub join_type: JoinType,
    pub on: Vec<(Expr, Expr)>,
    pub filter: Option<Expr>,
    pub null_equality: NullEquality,
    pub null_aware: bool,
}

type IsFacts<'a> = &'a dyn Fn(&TableScan) -> bool;

/// The first matching scan whose rows reach `plan` without being aggregated.
pub(super) fn find_scan<'a>(plan: &'a LogicalPlan, matches: IsFacts) -> Option<&'a TableScan> {
    let mut pending = vec![plan];
    while let Some(plan) = pending.pop() {
        match plan {
            LogicalPlan::TableScan(scan) if matches(scan) => return Some(scan),
            LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(Distinct::All(_)) => {}
            _ => pending.extend(plan.inputs().into_iter().rev()),
        }
    }
    None
}

impl<'a> Query<'a> {
    pub fn new(aggregate: &'a Aggregate, is_facts: IsFacts, aliases: &AliasGenerator) -> Result<Self> {
        let mut query = Self {
            aggregate,
            facts: TableReference::bare(aliases.next("__cube")),
            roots: DFSchema::empty(),
            steps: vec![],
            groups: vec![],
            aggregates: vec![],
        };
        // What each column of the node last visited is, in terms of the roots.
        let mut columns = vec![];
        for node in path_to_facts(&aggregate.input, is_facts)?.into_iter().rev() {
            columns = match node {
                Node::Scan(scan) => query.start(scan)?,
                Node::Join(join, facts_on_left) => query.join(join, facts_on_left, columns, aliases)?,
                Node::Other(LogicalPlan::Projection(projection)) => {
                    query.inline_all(&projection.expr, projection.input.schema(), &columns)?
                }
                Node::Other(LogicalPlan::Filter(filter)) => {
                    query.filter(&filter.predicate, filter.input.schema(), &columns)?;
                    columns
                }
                Node::Other(_) => columns,
            };
        }
        let input = aggregate.input.schema();
        query.groups = query.inline_all(grouping_set_to_exprlist(&aggregate.group_expr)?, input, &columns)?;
        query.aggregates = query.inline_all(&aggregate.aggr_expr, input, &columns)?;
        Ok(query)
    }

    /// Every expression that may refer to the fact table.
    pub fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let of_steps = self.steps.iter_mut().flat_map(|step| match step {
            Step::Filter(predicate) => vec![predicate],
            Step::Join(lookup) => {
                lookup.on.iter_mut().map(|(key, _)| key).chain(&mut lookup.filter).collect()
            }
        });
        of_steps.chain(&mut self.groups).chain(&mut self.aggregates)
    }

    fn start(&mut self, scan: &TableScan) -> Result<Vec<Expr>> {
        let table = scan.source.schema();
        self.roots = DFSchema::try_from_qualified_schema(self.facts.clone(), &table)?;
        let root = |name: &String| Expr::Column(Column::new(Some(self.facts.clone()), name));
        let projected = scan.projected_schema.fields().iter().map(|field| root(field.name())).collect();
        if !scan.filters.is_empty() {
            let all: Vec<Expr> = table.fields().iter().map(|field| root(field.name())).collect();
            let schema = DFSchema::try_from_qualified_schema(scan.table_name.clone(), &table)?;
            scan.filters.iter().try_for_each(|filter| self.filter(filter, &schema, &all))?;
        }
        Ok(projected)
    }

    fn filter(&mut self, predicate: &Expr, schema: &DFSchema, columns: &[Expr]) -> Result<()> {
        let predicate = self.inline(predicate, schema, columns)?;
        self.steps.extend(split_conjunction_owned(predicate).into_iter().map(Step::Filter));
        Ok(())
    }

    fn join(
        &mut self,
        join: &Join,
        facts_on_left: bool,
        facts: Vec<Expr>,
        aliases: &AliasGenerator,
    ) -> Result<Vec<Expr>> {
        let (table, join_type) = match facts_on_left {
            true => (&join.right, join.join_type),
            false => (&join.left, join.join_type.swap()),
        };
        if matches!(join_type, JoinType::Right | JoinType::Full) {
            refuse!(
                "it is on the NULL-padded side of an outer join. Aggregate it in a subquery, and join that"
            );
        }
        let only_tested =
            matches!(join_type, JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark);
        if only_tested || table.exists(|node| Ok(matches!(node, LogicalPlan::Subquery(_))))? {
            refuse!("a lateral or semi join reads its rows. Aggregate it in a subquery, and join that");
        }

        let alias = TableReference::bare(aliases.next("__lookup"));
        let table = LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(Arc::clone(table), alias.clone())?);
        self.roots = self.roots.join(table.schema())?;
        let looked_up: Vec<Expr> = table.schema().columns().into_iter().map(Expr::Column).collect();
        let (left, right) = if facts_on_left { (&facts, &looked_up) } else { (&looked_up, &facts) };
        let both = [left.as_slice(), right].concat();

        let key = |(l, r): &(Expr, Expr)| {
            let (l, r) =
                (self.inline(l, join.left.schema(), left)?, self.inline(r, join.right.schema(), right)?);
            Ok(if facts_on_left { (l, r) } else { (r, l) })
        };
        let on = join.on.iter().map(key).collect::<Result<_>>()?;
        let filter = |filter| self.inline(filter, &join.left.schema().join(join.right.schema())?, &both);
        let filter = join.filter.as_ref().map(filter).transpose()?;
        let (null_equality, null_aware) = (join.null_equality, join.null_aware);
        self.steps.push(Step::Join(Lookup {
            table: Arc::new(table),
            join_type,
            on,
            filter,
            null_equality,
            null_aware,
        }));

        Ok(match join_type {
            JoinType::LeftSemi | JoinType::LeftAnti => facts,
            JoinType::LeftMark => [facts, vec![Expr::Column(Column::new(Some(alias), "mark"))]].concat(),
            _ => both,
        })
    }

    fn inline_all<'e>(
        &self,
        exprs: impl IntoIterator<Item = &'e Expr>,
        schema: &DFSchema,
        columns: &[Expr],
    ) -> Result<Vec<Expr>> {
        exprs.into_iter().map(|expr| self.inline(expr, schema, columns)).collect()
    }

    /// Rewrites an expression over `schema`, whose columns are defined by `columns`.
    fn inline(&self, expr: &Expr, schema: &DFSchema, columns: &[Expr]) -> Result<Expr> {
        let inline = |mut expr| {
            Ok(Transformed::yes(match expr {
                Expr::Column(column) => columns[schema.index_of_column(&column)?].clone(),
                Expr::Alias(alias) => *alias.expr,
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
                let field = Arc::clone(self.roots.qualified_field_from_column(&column)?.1);
                Ok(Transformed::yes(Expr::OuterReferenceColumn(field, column)))
            }
            other => Ok(Transformed::no(other)),
        };
        let inline = |expr| match &expr {
            Expr::OuterReferenceColumn(_, column) => match schema.maybe_index_of_column(column) {
                Some(index) => columns[index].clone().transform_up(as_outer),
                None => Ok(Transformed::no(expr)),
            },
            _ => Ok(Transformed::no(expr)),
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

pub(super) fn subquery_of(expr: &mut Expr) -> Option<&mut Subquery> {
    match expr {
        Expr::Exists(exists) => Some(&mut exists.subquery),
        Expr::InSubquery(in_subquery) => Some(&mut in_subquery.subquery),
        Expr::SetComparison(comparison) => Some(&mut comparison.subquery),
        Expr::ScalarSubquery(subquery) => Some(subquery),
        _ => None,
    }
}

enum Node<'a> {
    Scan(&'a TableScan),
    /// With whether the facts are on its left.
    Join(&'a Join, bool),
    Other(&'a LogicalPlan),
}

/// The nodes from `plan` down to the fact table. Each must treat equal rows alike.
fn path_to_facts<'a>(mut plan: &'a LogicalPlan, is_facts: IsFacts) -> Result<Vec<Node<'a>>> {
    let mut path = vec![];
    loop {
        let obstacle = match plan {
            LogicalPlan::TableScan(scan) if scan.fetch.is_none() => {
                path.push(Node::Scan(scan));
                return Ok(path);
            }
            LogicalPlan::Join(join) => {
                let facts_on_left = find_scan(&join.left, is_facts).is_some();
                if facts_on_left && find_scan(&join.right, is_facts).is_some() {
                    refuse!("it joins the rows of two cubes. Aggregate each in a subquery, and join those");
                }
                path.push(Node::Join(join, facts_on_left));
                plan = if facts_on_left { &join.left } else { &join.right };
                continue;
            }
            LogicalPlan::Sort(sort) if sort.fetch.is_some() => "LIMIT",
            LogicalPlan::Projection(_)
            | LogicalPlan::Filter(_)
            | LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::Sort(_)
            | LogicalPlan::Repartition(_) => {
                path.push(Node::Other(plan));
                plan = plan.inputs()[0];
                continue;
            }
            LogicalPlan::Limit(_) | LogicalPlan::TableScan(_) => "LIMIT",
            LogicalPlan::Window(_) => "a window function",
            LogicalPlan::Union(_) => "UNION",
            LogicalPlan::Distinct(_) => "DISTINCT ON",
            LogicalPlan::Unnest(_) => "UNNEST",
            _ => "an operator",
        };
        refuse!("{obstacle} is applied to its rows, which it does not have. Aggregate first, in a subquery");
    }
}
