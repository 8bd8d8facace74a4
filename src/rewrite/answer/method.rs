//! The ways in which a cube can work out an aggregate call, and what each needs of it.

use arrow::datatypes::DataType;
use datafusion::common::{Column, DFSchema, Result};
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Expr, ExprSchemable, cast};

use super::linear::{Linear, Linearizer};
use super::query::is_blind_to_repeats;
use super::requirements::{Requirements, Total};
use super::units::{Units, only_if};
use crate::rewrite::error_functions::Statistic;
use crate::util::refusal::refuse;

pub(super) enum Method {
    /// From the argument's count and sum.
    Additive {
        linear: Linear,
        /// The same in whole numbers, if an exact sum would otherwise lose digits.
        whole: Option<Box<Linear>>,
    },
    /// A spread, from a measure's count, sum and squares.
    Squares { measure: usize, totals: [Expr; 3] },
    /// From the facts of each of a dimension's members: their least and greatest value, and their number.
    Distribution { masses: [Expr; 3], is_in_bins: bool },
    /// A measure's least or greatest value.
    Extreme(Expr),
    /// That of a dimension in bins, if it has a bin of its own. These are the bins' ends.
    EndOfBins([Expr; 2]),
    /// The aggregate itself, on the members that occur or on a row for each fact.
    Unchanged,
}

/// A call, and the rest of what its methods are made from.
pub(super) struct Methods<'m, 'a> {
    pub function: &'m AggregateFunction,
    /// What the call gives, or gives the error of.
    pub statistic: Option<Statistic>,
    pub result: &'m DataType,
    /// What the query's groups and filters need.
    pub base: &'m Requirements<'a>,
    pub schema: &'m DFSchema,
}

type Built<'a> = Result<(Method, Requirements<'a>)>;

impl<'a> Methods<'_, 'a> {
    /// Each method that may serve, or why it does not. The likeliest to be accurate comes first.
    pub fn all(&self) -> Vec<Built<'a>> {
        let (function, arguments) = (self.function.func.inner(), &self.function.params.args);
        let column = arguments.first().and_then(plain_column);
        let measure = column.and_then(|column| self.base.measure(column));
        let with_spread = measure.filter(|_| !self.base.cube.columns.centres.is_empty());
        let binned =
            column.and_then(|column| self.base.dimension(column)).filter(|&d| self.base.is_in_bins(d));
        let is_extreme =
            (function.is::<Min>() || function.is::<Max>()) && matches!(arguments[..], [Expr::Column(_)]);
        let mut methods = vec![];
        match self.statistic {
            _ if is_extreme => {
                methods.extend(with_spread.map(|measure| self.extreme(measure, function.is::<Max>())));
                methods.push(
                    binned.map_or_else(|| self.unchanged(false), |dimension| self.end_of_bins(dimension)),
                );
            }
            _ if is_blind_to_repeats(self.function) => methods.push(self.unchanged(false)),
            Some(Statistic::Count | Statistic::Sum | Statistic::Average)
                if arguments.len() == 1 && self.result.is_numeric() =>
            {
                methods.push(self.additive(false));
                // A column that is both a measure and a dimension may be exact as one and not as the other.
                let both = arguments[0]
                    .column_refs()
                    .into_iter()
                    .filter(|column| self.base.measure(column).is_some());
                let mut both = both.filter_map(|column| self.base.dimension(column));
                if both.any(|dimension| methods[0].is_err() || !self.base.is_in_bins(dimension)) {
                    methods.push(self.additive(true));
                }
            }
            Some(Statistic::Variance { .. }) => {
                methods.extend(with_spread.map(|measure| self.squares(measure)));
                methods.push(self.distribution(binned));
            }
            Some(Statistic::Quantile) => {
                methods.push(self.distribution(binned));
                methods.extend(self.result.is_decimal().then(|| self.unchanged(true)));
            }
            _ => methods.push(self.unchanged(true)),
        }
        methods
    }

    fn needs(&self) -> Result<Requirements<'a>> {
        let mut needs = self.base.clone();
        self.function.params.filter.iter().try_for_each(|filter| needs.tell_apart(filter, "FILTER"))?;
        Ok(needs)
    }

    fn filtered(&self, total: Expr) -> Expr {
        self.function.params.filter.iter().fold(total, |total, filter| only_if(*filter.clone(), total))
    }

    fn clause(&self) -> String {
        format!(
            "{}({})",
            self.function.func.name(),
            if self.function.params.distinct { "DISTINCT …" } else { "" }
        )
    }

    fn additive(&self, as_dimensions: bool) -> Built<'a> {
        let mut needs = Requirements { as_dimensions, ..self.needs()? };
        let mut linearize = |units| -> Result<Linear> {
            let linear = Linearizer { needs: &mut needs, schema: self.schema, units }
                .linear(&self.function.params.args[0])?;
            Ok(self.function.params.filter.iter().fold(linear, |linear, filter| linear.only_if(filter)))
        };
        let (linear, is_count) = (linearize(Units::Float)?, self.statistic == Some(Statistic::Count));
        let has_digits = !is_count
            && !self.result.is_floating()
            && self.base.cube.source.weight.is_none()
            && linear.as_plain_measure().is_none();
        let whole = has_digits.then(|| linearize(Units::whole_for(self.result))).transpose()?.map(Box::new);
        // A count needs to know no more of a value than whether it is NULL.
        let read = match is_count {
            true => vec![&linear.count],
            false => linear.exprs().chain(whole.iter().flat_map(|whole| whole.exprs())).collect(),
        };
        read.into_iter().try_for_each(|expr| needs.tell_apart(expr, "a condition of CASE"))?;
        Ok((Method::Additive { linear, whole }, needs))
    }

    fn squares(&self, measure: usize) -> Built<'a> {
        let (mut needs, squares) = (self.needs()?, self.base.cube.columns.measures.len() + measure);
        let totals = [Total::Count(measure), Total::Sum(measure), Total::Sum(squares)];
        Ok((
            Method::Squares { measure, totals: totals.map(|total| self.filtered(needs.total(total))) },
            needs,
        ))
    }

    fn distribution(&self, binned: Option<usize>) -> Built<'a> {
        let (mut needs, argument) = (self.needs()?, &self.function.params.args[0]);
        if !argument.get_type(self.schema)?.is_numeric() {
            let clause = self.clause();
            refuse!("{clause} takes a number", "Convert the value");
        }
        let ends = match binned {
            Some(dimension) => needs.ends(dimension),
            None => {
                needs.tell_apart(argument, &self.clause()).map(|()| [argument.clone(), argument.clone()])?
            }
        };
        let [low, high] = ends.map(|end| cast(end, DataType::Float64));
        let masses = [low, high, self.filtered(needs.total(Total::Facts))];
        Ok((Method::Distribution { masses, is_in_bins: binned.is_some() }, needs))
    }

    fn extreme(&self, measure: usize, is_greatest: bool) -> Built<'a> {
        let mut needs = self.needs()?;
        Ok((
            Method::Extreme(needs.total(if is_greatest { Total::Max(measure) } else { Total::Min(measure) })),
            needs,
        ))
    }

    fn end_of_bins(&self, dimension: usize) -> Built<'a> {
        let mut needs = self.needs()?;
        Ok((Method::EndOfBins(needs.ends(dimension)), needs))
    }

    fn unchanged(&self, repeats: bool) -> Built<'a> {
        let (mut needs, params) = (Requirements { repeats, ..self.needs()? }, &self.function.params);
        let mut inputs = params.args.iter().chain(params.order_by.iter().map(|sort| &sort.expr));
        inputs.try_for_each(|input| needs.tell_apart(input, &self.clause()))?;
        Ok((Method::Unchanged, needs))
    }
}

/// The column, if the expression is one as it is or as a `DOUBLE`.
fn plain_column(expr: &Expr) -> Option<&Column> {
    match expr {
        Expr::Cast(cast) if *cast.field.data_type() == DataType::Float64 => cast.expr.try_as_col(),
        _ => expr.try_as_col(),
    }
}
