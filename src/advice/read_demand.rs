//! Reads from an aggregate the join, dimensions and measures that would answer it.

use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, JoinType, Result};
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{Aggregate, BinaryExpr, Expr, ExprSchemable, Operator, Volatility};
use datafusion::sql::unparser::Unparser;
use datafusion::sql::unparser::dialect::CustomDialectBuilder;
use itertools::Itertools;

use super::demand::{Demand, Dimension};
use super::queries::Counter;
use crate::lineage::{Flat, Relation, as_key};
use crate::ordered::levels::has_calendar;
use crate::rewrite::as_call;
use crate::util::quote::quoted_table;
use crate::util::refusal::refuse;
use crate::util::walk::{columns_in, outer_references, subquery_of};

impl Demand {
    /// Gives `None` for an aggregate that reads only other aggregates.
    pub(super) async fn of(aggregate: &Aggregate, counter: &mut Counter<'_>) -> Result<Option<Self>> {
        let groups = grouping_set_to_exprlist(&aggregate.group_expr)?;
        let outputs = groups.iter().copied().chain(&aggregate.aggr_expr);
        let flat = Flat::new(&aggregate.input, outputs, false, &AliasGenerator::new())?;
        let mut facts: Option<(usize, &Relation)> = None;
        let inner: Vec<&Relation> = flat.relations().filter(|own| own.join_type == JoinType::Inner).collect();
        for relation in inner {
            let Some(name) = relation.scan().map(|scan| scan.table_name.clone()) else { continue };
            let rows = counter.numbers(format!("SELECT count(*) FROM {}", quoted_table(&name))).await?[0];
            if facts.is_none_or(|(most, _)| rows > most) {
                facts = Some((rows, relation));
            }
        }
        let read = |(rows, facts)| Ok(Self { facts: rows, ..Reader::new(&flat, facts).read(groups.len())? });
        facts.map(read).transpose()
    }
}

struct Reader<'a> {
    flat: &'a Flat,
    /// The facts, and the tables that are joined to them by keys.
    tables: Vec<&'a Relation>,
    demand: Demand,
}

impl<'a> Reader<'a> {
    fn new(flat: &'a Flat, facts: &'a Relation) -> Self {
        let mut reader = Self { flat, tables: vec![facts], demand: Demand::default() };
        // Tables are taken in the order of their names, so that the order of a query's joins does not matter.
        let mut waiting = flat
            .relations()
            .filter(|own| own.table.alias != facts.table.alias && own.scan().is_some())
            .sorted_by_key(|own| own.scan().map(|scan| scan.table_name.clone()))
            .collect_vec();
        while let Some(next) = waiting.iter().position(|table| reader.is_joined(table)) {
            reader.tables.push(waiting.remove(next));
        }
        reader
    }

    fn is_joined(&self, table: &Relation) -> bool {
        let is_known = |column: &Column| table.has(column) || self.tables.iter().any(|own| own.has(column));
        let links = |condition: &Expr| {
            as_key(condition).is_some_and(|pair| {
                table.has(pair[0]) != table.has(pair[1]) && pair.into_iter().all(is_known)
            })
        };
        match table.join_type {
            JoinType::Inner => self.flat.filters.iter().any(links),
            JoinType::Left => {
                table.conditions.iter().any(links)
                    && table.conditions.iter().flat_map(columns_in).all(|own| is_known(&own))
            }
            _ => false,
        }
    }

    fn table_of(&self, column: &Column) -> Option<usize> {
        self.tables.iter().position(|table| table.has(column))
    }

    fn read(mut self, groups: usize) -> Result<Demand> {
        let (flat, mut keys) = (self.flat, vec![]);
        for filter in &flat.filters {
            match as_key(filter).map(|pair| pair.map(|column| (self.table_of(column), column))) {
                Some([(Some(a), left), (Some(b), right)]) if a != b => {
                    let pair =
                        [self.sql(&Expr::Column(left.clone()))?, self.sql(&Expr::Column(right.clone()))?];
                    keys.push(pair.iter().sorted().join(" = "));
                }
                _ if self.is_correlated(filter)? => keys.push(format!("({})", self.sql(filter)?)),
                _ => self.tested(filter)?,
            }
        }
        for step in &flat.steps {
            if !step
                .relation()
                .is_some_and(|own| self.tables.iter().any(|table| table.table.alias == own.table.alias))
            {
                step.exprs().iter().try_for_each(|expr| self.value(expr, false))?;
            }
        }
        flat.outputs[..groups].iter().try_for_each(|group| self.value(group, false))?;
        flat.outputs[groups..].iter().try_for_each(|call| self.aggregated(call))?;

        let mut source = String::new();
        for (position, table) in self.tables.iter().enumerate() {
            let named = self.named(position);
            let on: Vec<String> =
                table.conditions.iter().map(|condition| self.sql(condition)).try_collect()?;
            source += &match table.join_type {
                _ if position == 0 => format!("FROM {named}"),
                JoinType::Left => format!(" LEFT JOIN {named} ON {}", on.join(" AND ")),
                _ => format!(" CROSS JOIN {named}"),
            };
        }
        if !keys.is_empty() {
            source += &format!(" WHERE {}", keys.iter().sorted().dedup().join(" AND "));
        }
        Ok(Demand { source, ..self.demand })
    }

    /// A table under its alias.
    fn named(&self, table: usize) -> String {
        let name = self.tables[table].scan().map(|scan| quoted_table(&scan.table_name)).unwrap_or_default();
        format!("{name} AS {}", alias(table))
    }

    /// Whether a condition has a subquery that refers to these tables, and needs no others. Only a row can answer
    /// such a one, so the cube is fitted under it.
    fn is_correlated(&self, condition: &Expr) -> Result<bool> {
        Ok(condition.exists(|part| Ok(outer_references(part).next().is_some()))?
            && columns_in(condition).iter().all(|column| self.table_of(column).is_some()))
    }

    fn sql(&self, expr: &Expr) -> Result<String> {
        let rename = |column: Column| Column::new(self.table_of(&column).map(alias), column.name);
        let rename_outer = |expr| {
            Ok(match expr {
                Expr::OuterReferenceColumn(field, column) if self.table_of(&column).is_some() => {
                    Transformed::yes(Expr::OuterReferenceColumn(field, rename(column)))
                }
                other => Transformed::no(other),
            })
        };
        let renamed = expr.clone().unalias_nested().data.transform_up(|mut expr| {
            if let Some(subquery) = subquery_of(&mut expr) {
                let plan = subquery.subquery.as_ref().clone();
                subquery.subquery = plan
                    .transform_up(|node| node.map_expressions(|expr| expr.transform_up(rename_outer)))?
                    .data
                    .into();
            }
            Ok(Transformed::yes(match expr {
                Expr::Column(column) => Expr::Column(rename(column)),
                other => other,
            }))
        });
        let dialect = CustomDialectBuilder::new().with_identifier_quote_style('"').build();
        Ok(Unparser::new(&dialect).expr_to_sql(&renamed.data()?)?.to_string())
    }

    /// Whether the source alone can compute the expression, and gets the same each time.
    fn is_own(&self, expr: &Expr) -> Result<bool> {
        let is_foreign = |expr: &Expr| {
            Ok(match expr {
                Expr::Column(column) => self.table_of(column).is_none(),
                Expr::ScalarFunction(call) => call.func.signature().volatility != Volatility::Immutable,
                Expr::OuterReferenceColumn(..) => {
                    refuse!(
                        "the aggregate is in a correlated subquery",
                        "Group by the correlated column, and join that"
                    );
                }
                Expr::Exists(_) | Expr::InSubquery(_) | Expr::ScalarSubquery(_)
                    if columns_in(expr).into_iter().any(|own| !expr.column_refs().contains(&own)) =>
                {
                    refuse!("a subquery is correlated with its table", "Write the subquery as a join");
                }
                Expr::Exists(_) | Expr::InSubquery(_) | Expr::ScalarSubquery(_) | Expr::Placeholder(_) => {
                    true
                }
                _ => false,
            })
        };
        Ok(!expr.exists(is_foreign)? && expr.any_column_refs())
    }

    /// An expression whose values the query tells apart, or only compares if it `is_tested`.
    fn value(&mut self, expr: &Expr, is_tested: bool) -> Result<()> {
        if !self.is_own(expr)? {
            return children(expr).into_iter().try_for_each(|child| self.value(child, false));
        }
        let table =
            expr.column_refs().into_iter().filter_map(|column| self.table_of(column)).all_equal_value();
        let dimension = Dimension {
            data_type: expr.get_type(&self.flat.schema)?,
            table: table.ok().map(|table| format!("FROM {}", self.named(table))),
            is_only_tested: true,
        };
        self.demand.dimensions.entry(self.sql(expr)?).or_insert(dimension).is_only_tested &= is_tested;
        Ok(())
    }

    /// A condition. What it compares with literals becomes a dimension. Without literals it is one itself.
    fn tested(&mut self, condition: &Expr) -> Result<()> {
        let (parts, has_literal) =
            (children(condition), condition.exists(|expr| Ok(matches!(expr, Expr::Literal(..))))?);
        match condition {
            Expr::BinaryExpr(BinaryExpr { op: Operator::And | Operator::Or, .. }) | Expr::Not(_) => {
                parts.into_iter().try_for_each(|part| self.tested(part))
            }
            _ if has_literal => parts.into_iter().try_for_each(|part| self.value(part, true)),
            _ => self.value(condition, false),
        }
    }

    /// An expression that is added up.
    fn summed(&mut self, expr: &Expr) -> Result<()> {
        match expr {
            Expr::Case(case) => {
                case.expr.iter().try_for_each(|compared| self.value(compared, false))?;
                for (when, then) in &case.when_then_expr {
                    self.tested(when)?;
                    self.summed(then)?;
                }
                case.else_expr.iter().try_for_each(|otherwise| self.summed(otherwise))
            }
            _ if self.is_own(expr)? && expr.get_type(&self.flat.schema)?.is_numeric() => {
                self.demand.measures.insert(self.sql(expr)?, expr.get_type(&self.flat.schema)?);
                Ok(())
            }
            _ => self.value(expr, false),
        }
    }

    fn aggregated(&mut self, call: &Expr) -> Result<()> {
        let Some(call) = as_call(call) else { return Ok(()) };
        let (name, params) = (call.func.name(), &call.params);
        params.filter.iter().try_for_each(|filter| self.tested(filter))?;
        let is_spread = ["stddev", "stddev_pop", "var", "var_pop", "min", "max"].contains(&name);
        if params.distinct || !(is_spread || ["count", "sum", "avg"].contains(&name)) {
            let mut inputs = params.args.iter().chain(params.order_by.iter().map(|sort| &sort.expr));
            return inputs.try_for_each(|input| self.value(input, false));
        }
        // The least and the greatest of times are kept at any period.
        if let [time] = params.args.as_slice()
            && has_calendar(&time.get_type(&self.flat.schema)?)
        {
            return self.value(time, true);
        }
        self.demand.needs_spread |= is_spread;
        params.args.iter().try_for_each(|argument| self.summed(argument))
    }
}

fn alias(table: usize) -> String {
    format!("t{}", table + 1)
}

fn children(expr: &Expr) -> Vec<&Expr> {
    let mut children = vec![];
    let found = expr.apply_children(|child| {
        children.push(child);
        Ok(TreeNodeRecursion::Continue)
    });
    found.map(|_| children).unwrap_or_default()
}
