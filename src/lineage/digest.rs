//! Hashes of expressions and plans as trees. Equal digests mean equal results on equal tables.
//!
//! A digest is stored in a cube's file, so it is made only of what stays the same from one DataFusion release
//! to the next: names given here, SQL's function names, and Arrow's C format strings and memory layout. What may
//! give another result next time, or is not known here, has no digest.

use std::cell::Cell;

use arrow::array::ArrayData;
use arrow::datatypes::DataType;
use arrow::ffi::FFI_ArrowSchema;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, JoinType, NullEquality, Result, ScalarValue};
use datafusion::logical_expr::expr::{NullTreatment, SetQuantifier};
use datafusion::logical_expr::{
    Distinct, Expr, GroupingSet, LogicalPlan, Operator, ScalarUDF, SortExpr, Subquery, TableScan, Volatility,
    WindowFrame, WindowFrameBound, WindowFrameUnits,
};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Digest(u64);

impl Digest {
    pub fn of(value: impl Serialize) -> Self {
        Self(xxh3_64(&postcard::to_stdvec(&value).expect("tuples of plain values serialize")))
    }

    pub fn bits(self) -> u64 {
        self.0
    }

    pub fn of_type(data_type: &DataType) -> Option<Self> {
        fn of_schema(schema: &FFI_ArrowSchema) -> Digest {
            let children = schema.children().map(|child| (child.name(), of_schema(child))).collect_vec();
            Digest::of((schema.format(), children, schema.dictionary().map(of_schema)))
        }
        FFI_ArrowSchema::try_from(data_type).ok().as_ref().map(of_schema)
    }

    fn of_value(value: &ScalarValue) -> Option<Self> {
        fn of_data(data: &ArrayData) -> Digest {
            let buffers = data.buffers().iter().map(|buffer| buffer.as_slice()).collect_vec();
            let valid = data.nulls().map(|nulls| nulls.iter().collect_vec());
            let children = data.child_data().iter().map(of_data).collect_vec();
            Digest::of((data.offset(), data.len(), buffers, valid, children))
        }
        let data = value.to_array().ok()?.to_data();
        Some(Self::of((
            "value",
            Self::of_type(data.data_type())?,
            (!value.is_null()).then(|| of_data(&data)),
        )))
    }
}

/// Gives the digest of a column, if the column is known.
pub(super) type Columns<'a> = &'a dyn Fn(&Column) -> Option<Digest>;

/// The columns that an expression can see.
#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub own: Columns<'a>,
    /// Those of the queries around a subquery.
    pub outer: Columns<'a>,
}

impl<'a> Scope<'a> {
    pub fn new(own: Columns<'a>) -> Self {
        Self { own, outer: &|_| None }
    }
}

/// The name of an enum's variant, for the variants that are listed.
macro_rules! name_of {
    ($value:expr, $type:ident: $($variant:ident)+) => {
        [$(($type::$variant, stringify!($variant))),+].into_iter().find(|(known, _)| *known == $value).map(|(_, name)| name)
    };
}

pub(super) fn join_name(join_type: JoinType) -> Option<&'static str> {
    name_of!(join_type, JoinType: Inner Left Right Full LeftSemi RightSemi LeftAnti RightAnti LeftMark RightMark)
}

fn operator_name(operator: Operator) -> Option<&'static str> {
    name_of!(operator, Operator: Eq NotEq Lt LtEq Gt GtEq Plus Minus Multiply Divide Modulo And Or IsDistinctFrom
        IsNotDistinctFrom RegexMatch RegexIMatch RegexNotMatch RegexNotIMatch LikeMatch ILikeMatch NotLikeMatch
        NotILikeMatch BitwiseAnd BitwiseOr BitwiseXor BitwiseShiftRight BitwiseShiftLeft StringConcat)
}

pub(crate) struct Digester<'a> {
    pub(super) options: &'a ConfigOptions,
    identify: fn(&TableScan, &ConfigOptions) -> Option<Digest>,
    /// Whether anything digested so far follows the session's time zone.
    pub(super) follows_time_zone: Cell<bool>,
}

impl<'a> Digester<'a> {
    /// `identify` gives the digest of a scan's table.
    pub(super) fn with_tables(
        options: &'a ConfigOptions,
        identify: fn(&TableScan, &ConfigOptions) -> Option<Digest>,
    ) -> Self {
        Self { options, identify, follows_time_zone: Cell::new(false) }
    }

    /// The digest of a plan's rows and of its columns' names.
    pub fn table(&self, plan: &LogicalPlan) -> Option<Digest> {
        let names = plan.schema().fields().iter().map(|field| field.name()).collect_vec();
        Some(Digest::of((self.plan(plan, &|_| None)?, names)))
    }

    pub(super) fn expr(&self, expr: &Expr, scope: Scope) -> Option<Digest> {
        self.replace(expr.clone(), scope, &|_| None).ok()?.1
    }

    /// Replaces the largest parts of `expr` for whose digests there is a `stand_in`. Also gives its own digest.
    pub(super) fn replace(
        &self,
        expr: Expr,
        scope: Scope,
        stand_in: &dyn Fn(Digest) -> Option<Expr>,
    ) -> Result<(Expr, Option<Digest>)> {
        let mut children = Some(vec![]);
        let replace_child = |child| {
            let (child, digest) = self.replace(child, scope, stand_in)?;
            children = children.take().zip(digest).map(|(mut children, digest)| {
                children.push(digest);
                children
            });
            Ok(Transformed::yes(child))
        };
        let expr = expr.map_children(replace_child).data()?;
        let digest = children.and_then(|children| self.node(&expr, children, scope));
        Ok((digest.and_then(stand_in).unwrap_or(expr), digest))
    }

    fn node(&self, expr: &Expr, mut children: Vec<Digest>, scope: Scope) -> Option<Digest> {
        let own = match expr {
            Expr::Alias(_) => return children.pop(),
            Expr::Column(column) => return (scope.own)(column),
            Expr::OuterReferenceColumn(_, column) => Digest::of(("outer", (scope.outer)(column)?)),
            Expr::Literal(value, _) => return Digest::of_value(value),
            Expr::Cast(cast) => {
                match cast.expr.as_literal().and_then(|v| v.cast_to(cast.field.data_type()).ok()) {
                    // `PREPARE` folds these before the rule sees them.
                    Some(value) => return Digest::of_value(&value),
                    None => Digest::of(("cast", Digest::of_type(cast.field.data_type())?)),
                }
            }
            Expr::TryCast(cast) => Digest::of(("try cast", Digest::of_type(cast.field.data_type())?)),
            Expr::BinaryExpr(binary) => {
                Digest::of(operator_name(in_standard_order(binary.op, &mut children))?)
            }
            Expr::Like(like) => Digest::of(("like", like.negated, like.escape_char, like.case_insensitive)),
            Expr::SimilarTo(like) => {
                Digest::of(("similar", like.negated, like.escape_char, like.case_insensitive))
            }
            Expr::Not(_) => Digest::of("not"),
            Expr::Negative(_) => Digest::of("negative"),
            Expr::IsNull(_) | Expr::IsUnknown(_) => Digest::of("is null"),
            Expr::IsNotNull(_) | Expr::IsNotUnknown(_) => Digest::of("is not null"),
            Expr::IsTrue(_) => Digest::of("is true"),
            Expr::IsFalse(_) => Digest::of("is false"),
            Expr::IsNotTrue(_) => Digest::of("is not true"),
            Expr::IsNotFalse(_) => Digest::of("is not false"),
            Expr::Between(between) => Digest::of(("between", between.negated)),
            Expr::InList(list) => Digest::of(("in", list.negated)),
            Expr::Case(case) => Digest::of(("case", case.expr.is_some(), case.else_expr.is_some())),
            Expr::ScalarFunction(call) => self.function(&call.func)?,
            Expr::HigherOrderFunction(call) if call.func.signature().volatility == Volatility::Immutable => {
                Digest::of(("higher order", call.func.name()))
            }
            Expr::Lambda(lambda) => Digest::of(("lambda", &lambda.params)),
            Expr::LambdaVariable(variable) => Digest::of(("variable", &variable.name)),
            Expr::AggregateFunction(call) => {
                let given = &call.params;
                let clauses = (given.distinct, given.filter.is_some(), directions(&given.order_by));
                Digest::of(("aggregate", call.func.name(), clauses, skips_nulls(given.null_treatment)))
            }
            Expr::WindowFunction(call) => {
                let given = &call.params;
                let clauses = (given.distinct, given.filter.is_some(), directions(&given.order_by));
                let window = (given.args.len(), frame(&given.window_frame)?);
                Digest::of(("window", call.fun.name(), clauses, window, skips_nulls(given.null_treatment)))
            }
            Expr::GroupingSet(GroupingSet::Rollup(_)) => Digest::of("rollup"),
            Expr::GroupingSet(GroupingSet::Cube(_)) => Digest::of("cube"),
            Expr::GroupingSet(GroupingSet::GroupingSets(sets)) => {
                Digest::of(("sets", sets.iter().map(Vec::len).collect_vec()))
            }
            Expr::Exists(exists) => {
                Digest::of(("exists", exists.negated, self.subquery(&exists.subquery, scope)?))
            }
            Expr::InSubquery(test) => {
                Digest::of(("in query", test.negated, self.subquery(&test.subquery, scope)?))
            }
            Expr::SetComparison(test) => {
                let comparison = (operator_name(test.op)?, test.quantifier == SetQuantifier::All);
                Digest::of(("compare to query", comparison, self.subquery(&test.subquery, scope)?))
            }
            Expr::ScalarSubquery(subquery) => Digest::of(("query", self.subquery(subquery, scope)?)),
            _ => return None,
        };
        Some(Digest::of((own, children)))
    }

    fn function(&self, function: &ScalarUDF) -> Option<Digest> {
        let for_this_session = function.inner().with_updated_config(self.options);
        // A view keeps the function that it was made with, and with it the time zone of that moment.
        if function.signature().volatility != Volatility::Immutable
            || for_this_session.as_ref().is_some_and(|current| current != function)
        {
            return None;
        }
        // `to_unixtime` reads the setting only when it runs.
        if for_this_session.is_some() || function.name() == "to_unixtime" {
            self.follows_time_zone.set(true);
        }
        Some(Digest::of(("call", function.name())))
    }

    fn subquery(&self, subquery: &Subquery, scope: Scope) -> Option<Digest> {
        let further_out = |column: &Column| Some(Digest::of(("outer", (scope.outer)(column)?)));
        self.plan(&subquery.subquery, &|column| (scope.own)(column).or_else(|| further_out(column)))
    }

    /// Columns go by their positions, so aliases make no difference.
    pub(super) fn plan(&self, plan: &LogicalPlan, outer: Columns) -> Option<Digest> {
        let inputs = plan.inputs();
        let own = match plan {
            LogicalPlan::SubqueryAlias(_) | LogicalPlan::Subquery(_) | LogicalPlan::Repartition(_) => {
                return self.plan(inputs[0], outer);
            }
            LogicalPlan::TableScan(scan) => {
                let table = (self.identify)(scan, self.options)?;
                if scan.projection.is_none() && scan.fetch.is_none() && scan.filters.is_empty() {
                    return Some(table);
                }
                Digest::of(("scan", table, &scan.projection, scan.fetch))
            }
            LogicalPlan::Projection(_) => Digest::of("select"),
            LogicalPlan::Filter(_) => Digest::of("where"),
            LogicalPlan::Window(_) => Digest::of("window"),
            LogicalPlan::Union(_) => Digest::of("union"),
            LogicalPlan::Aggregate(aggregate) => Digest::of(("group", aggregate.group_expr.len())),
            LogicalPlan::Sort(sort) => Digest::of(("sort", directions(&sort.expr), sort.fetch)),
            LogicalPlan::Limit(limit) => Digest::of(("limit", limit.skip.is_some())),
            LogicalPlan::Join(join) => {
                let nulls = (join.null_equality == NullEquality::NullEqualsNull, join.null_aware);
                Digest::of(("join", join_name(join.join_type)?, join.on.len(), nulls))
            }
            LogicalPlan::Distinct(Distinct::All(_)) => Digest::of("distinct"),
            LogicalPlan::Distinct(Distinct::On(on)) => {
                Digest::of(("distinct on", on.on_expr.len(), on.sort_expr.as_deref().map(directions)))
            }
            LogicalPlan::Values(values) => Digest::of(("values", values.values.len())),
            LogicalPlan::EmptyRelation(empty) => Digest::of(("empty", empty.produce_one_row)),
            LogicalPlan::Unnest(unnest) => {
                let depths = unnest.list_type_columns.iter().map(|(column, list)| (column, list.depth));
                Digest::of(("unnest", depths.collect_vec(), unnest.options.preserve_nulls()))
            }
            _ => return None,
        };
        let place = |column: &Column| match inputs.as_slice() {
            [] => Some(Digest::of(("named", &column.name))),
            _ => inputs.iter().enumerate().find_map(|(side, input)| {
                Some(Digest::of(("input", side, input.schema().maybe_index_of_column(column)?)))
            }),
        };
        let scope = Scope { own: &place, outer };
        let exprs: Option<Vec<_>> = plan.expressions().iter().map(|expr| self.expr(expr, scope)).collect();
        let inputs: Option<Vec<_>> = inputs.iter().map(|input| self.plan(input, outer)).collect();
        Some(Digest::of((own, exprs?, inputs?)))
    }
}

/// Puts the operands in one order where either gives the same, so that `a < b` is also `b > a`.
fn in_standard_order(operator: Operator, operands: &mut [Digest]) -> Operator {
    use Operator::{
        And, Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, Multiply, NotEq, Or, Plus,
    };
    let mirrored = match operator {
        Eq | NotEq | IsDistinctFrom | IsNotDistinctFrom | And | Or | Plus | Multiply => operator,
        Lt => Gt,
        Gt => Lt,
        LtEq => GtEq,
        GtEq => LtEq,
        _ => return operator,
    };
    if operands.is_sorted() {
        return operator;
    }
    operands.reverse();
    mirrored
}

fn directions(order: &[SortExpr]) -> Vec<(bool, bool)> {
    order.iter().map(|key| (key.asc, key.nulls_first)).collect()
}

fn skips_nulls(treatment: Option<NullTreatment>) -> bool {
    treatment == Some(NullTreatment::IgnoreNulls)
}

fn frame(frame: &WindowFrame) -> Option<Digest> {
    let end = |bound: &WindowFrameBound| match bound {
        WindowFrameBound::Preceding(offset) => Some((-1_i8, Some(Digest::of_value(offset)?))),
        WindowFrameBound::CurrentRow => Some((0, None)),
        WindowFrameBound::Following(offset) => Some((1, Some(Digest::of_value(offset)?))),
    };
    let units = name_of!(frame.units, WindowFrameUnits: Rows Range Groups)?;
    Some(Digest::of((units, end(&frame.start_bound)?, end(&frame.end_bound)?)))
}
