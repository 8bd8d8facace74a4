//! Writes an aggregate's argument in terms of the marginal's additive columns.
//!
//! A row of the marginal stands for many facts that agree on the dimensions. An argument can be
//! summed over them if it is linear in the measures there. With `f` facts, of which `n` have a delay
//! and those delays sum to `s`:
//!
//! | argument | its count | its sum |
//! |---|---|---|
//! | `hour` | `f` | `hour·f` |
//! | `delay` | `n` | `s` |
//! | `delay / 60.0 + hour` | `n` | `s / 60 + hour·n` |
//! | `coalesce(delay, 5)` | `f` | `s + 5·(f − n)` |
//! | `CASE WHEN hour > 6 THEN delay END` | `n` or 0 | `s` or 0 |

use std::collections::BTreeMap;

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result};
use datafusion::functions::core::coalesce::CoalesceFunc;
use datafusion::functions::core::nvl::NVLFunc;
use datafusion::logical_expr::{BinaryExpr, Case, Expr, ExprSchemable, Operator, lit};
use itertools::Itertools;

use super::requirements::{Requirements, Total};
use super::units::{Units, keeps_digits, only_if};
use crate::columns::numbers::scale;
use crate::util::refusal::{as_sql, refuse};

/// An argument that is a sum of terms on each fact for which it is not NULL.
#[derive(Clone)]
pub(super) struct Linear {
    /// The facts for which the argument is not NULL.
    pub count: Expr,
    /// Whether those are all of a row's facts or none of them.
    is_all_or_none: bool,
    /// By measure, or `None` for a constant, and by a number that tells that measure's terms apart.
    pub terms: BTreeMap<(Option<usize>, usize), Term>,
    pub units: Units,
}

/// A coefficient times a measure, or by itself.
#[derive(Clone)]
pub(super) struct Term {
    /// In units of the argument's last digit. It is only evaluated where there are `facts`.
    pub coefficient: Expr,
    /// The facts that the term is added for. A measure's term takes all of its values or none.
    pub facts: Expr,
}

pub(super) struct Linearizer<'n, 'a> {
    pub needs: &'n mut Requirements<'a>,
    /// The types of the argument's columns.
    pub schema: &'n DFSchema,
    pub units: Units,
}

impl Linearizer<'_, '_> {
    pub fn linear(&mut self, argument: &Expr) -> Result<Linear> {
        let facts = self.needs.total(Total::Facts);
        if !self.needs.uses_measure(argument) {
            let constant = self.term(None, self.units.of(argument, self.schema)?, facts);
            return self.unless_null(constant, argument);
        }
        let result = argument.get_type(self.schema)?;
        if let Some((value, otherwise)) =
            as_coalesce(argument).filter(|(_, other)| !self.needs.uses_measure(other))
        {
            let (value, otherwise) = (self.rescaled(value, &result)?, self.rescaled(otherwise, &result)?);
            let missing = |facts: Expr| only_if(facts.clone().gt(lit(0.0)), facts - value.count.clone());
            let count = only_if(otherwise.count.clone().gt(lit(0.0)), facts)
                + only_if(otherwise.count.clone().eq(lit(0.0)), value.count.clone());
            let is_all_or_none = value.is_all_or_none || otherwise.count == self.needs.total(Total::Facts);
            let filled = otherwise.map_facts(missing);
            return Ok(Linear { count, is_all_or_none, ..value.with_terms_of(filled) });
        }
        match argument {
            Expr::Column(column) => {
                if let Some(measure) = self.needs.measure(column) {
                    let count = self.needs.total(Total::Count(measure));
                    return Ok(Linear {
                        is_all_or_none: false,
                        ..self.term(Some(measure), self.units.one(), count)
                    });
                }
            }
            Expr::Cast(cast) if keeps_digits(&cast.expr.get_type(self.schema)?, &result) => {
                return self.rescaled(&cast.expr, &result);
            }
            Expr::Negative(inner) => return Ok(self.linear(inner)?.times(&self.units.number(-1))),
            Expr::Case(case) => return self.case(case),
            // A difference of unsigned numbers wraps around on the table.
            Expr::BinaryExpr(binary)
                if result.is_numeric() && !(binary.op == Operator::Minus && result.is_unsigned_integer()) =>
            {
                if let Some(linear) = self.arithmetic(binary, &result)? {
                    return Ok(linear);
                }
            }
            _ => {}
        }
        let argument = as_sql(argument);
        refuse!(
            "it keeps only counts and sums of its measures, which do not give {argument}",
            "Compute that as a measure of its own when you fit the cube"
        )
    }

    fn term(&self, measure: Option<usize>, coefficient: Expr, facts: Expr) -> Linear {
        let terms = BTreeMap::from([((measure, 0), Term { coefficient, facts: facts.clone() })]);
        Linear { count: facts, is_all_or_none: true, terms, units: self.units.clone() }
    }

    /// An operand, in units of the last digit of `result`.
    fn rescaled(&mut self, operand: &Expr, result: &DataType) -> Result<Linear> {
        let shift = self.units.power_of_ten(scale(result) - scale(&operand.get_type(self.schema)?))?;
        Ok(self.linear(operand)?.times(&shift))
    }

    fn arithmetic(
        &mut self,
        BinaryExpr { left, op, right }: &BinaryExpr,
        result: &DataType,
    ) -> Result<Option<Linear>> {
        let measured = [left, right].map(|operand| self.needs.uses_measure(operand));
        let (linear, factor) = if measured[0] { (left, right) } else { (right, left) };
        Ok(Some(match (op, measured) {
            (Operator::Plus | Operator::Minus, _) => {
                let sign = self.units.number(if *op == Operator::Plus { 1 } else { -1 });
                let (left, right) =
                    (self.rescaled(left, result)?, self.rescaled(right, result)?.times(&sign));
                match measured {
                    [true, true] => self.sum_of_measures(left, right)?,
                    [true, false] => left.plus(right),
                    _ => right.plus(left),
                }
            }
            (Operator::Multiply, [true, false] | [false, true]) => {
                let digits = [linear, factor]
                    .into_iter()
                    .map(|operand| operand.get_type(self.schema))
                    .map_ok(|t| scale(&t));
                let shift = self.units.power_of_ten(scale(result) - digits.sum::<Result<i32>>()?)?;
                let product = self.linear(linear)?.times(&self.units.of(factor, self.schema)?).times(&shift);
                self.unless_null(product, factor)?
            }
            (Operator::Divide, [true, false]) if result.is_floating() => {
                let quotient = self.linear(linear)?.times(&(lit(1.0) / self.units.of(factor, self.schema)?));
                self.unless_null(quotient, factor)?
            }
            (Operator::Divide, [true, false]) => refuse!(
                "it keeps only counts and sums of its measures, and dividing a {result} rounds each row",
                "Divide the aggregate instead, or cast the measure to DOUBLE"
            ),
            _ => return Ok(None),
        }))
    }

    /// The sum of one measure over the facts on which another is not NULL is not kept, so neither may have NULLs.
    fn sum_of_measures(&self, left: Linear, right: Linear) -> Result<Linear> {
        for side in [&left, &right].into_iter().filter(|side| !side.is_all_or_none) {
            for measure in side.measures() {
                if self.needs.has_nulls(measure)? {
                    let name = self.needs.cube.columns.measures[measure].name();
                    refuse!(
                        "{name} has NULLs, and it does not know the other measures on just those rows",
                        "Write coalesce({name}, 0), add up the aggregates instead, or fit the sum as a measure"
                    );
                }
            }
        }
        let (has_left, has_right) = (left.count.clone().gt(lit(0.0)), right.count.clone().gt(lit(0.0)));
        Ok(Linear {
            is_all_or_none: true,
            ..left.only_if(&has_right).with_terms_of(right.only_if(&has_left))
        })
    }

    /// The conditions are checked with the rest of the plan's expressions.
    fn case(&mut self, case: &Case) -> Result<Linear> {
        let results = case.when_then_expr.iter().map(|(_, then)| then).chain(&case.else_expr);
        let branches: Vec<Linear> = results.map(|result| self.linear(result)).try_collect()?;
        let choose = |of: &dyn Fn(&Linear) -> Option<&Expr>, zero: Expr| {
            let mut values = branches.iter().map(|branch| Box::new(of(branch).unwrap_or(&zero).clone()));
            let conditions = case.when_then_expr.iter().map(|(when, _)| when.clone());
            let arms = conditions.zip(values.by_ref()).collect();
            Expr::Case(Case::new(case.expr.clone(), arms, values.next().or(Some(Box::new(zero.clone())))))
        };
        let zero = self.units.number(0);
        let term = |key| Term {
            coefficient: choose(&|branch| Some(&branch.terms.get(key)?.coefficient), zero.clone()),
            facts: choose(&|branch| Some(&branch.terms.get(key)?.facts), lit(0.0)),
        };
        Ok(Linear {
            count: choose(&|branch| Some(&branch.count), lit(0.0)),
            is_all_or_none: branches.iter().all(|branch| branch.is_all_or_none),
            terms: branches
                .iter()
                .flat_map(|branch| branch.terms.keys())
                .unique()
                .map(|key| (*key, term(key)))
                .collect(),
            units: self.units.clone(),
        })
    }

    fn unless_null(&self, linear: Linear, value: &Expr) -> Result<Linear> {
        // A lookup's column may be padded with NULLs, whatever its table says.
        let never_null = !value.any_column_refs() && !value.nullable(self.schema)?;
        Ok(if never_null { linear } else { linear.only_if(&value.clone().is_not_null()) })
    }
}

impl Linear {
    fn map_facts(mut self, map: impl Fn(Expr) -> Expr) -> Self {
        self.terms.values_mut().for_each(|term| term.facts = map(std::mem::take(&mut term.facts)));
        Self { count: map(self.count), ..self }
    }

    /// NULL wherever the condition does not hold.
    pub fn only_if(self, condition: &Expr) -> Self {
        self.map_facts(|facts| only_if(condition.clone(), facts))
    }

    fn times(mut self, factor: &Expr) -> Self {
        for term in self.terms.values_mut() {
            term.coefficient = self.units.product(std::mem::take(&mut term.coefficient), factor.clone());
        }
        self
    }

    /// Adds a value that has no measure, for the facts on which neither is NULL.
    fn plus(self, constant: Self) -> Self {
        let sum = self.only_if(&constant.count.clone().gt(lit(0.0)));
        let count = sum.count.clone();
        sum.with_terms_of(constant.map_facts(|_| count.clone()))
    }

    fn with_terms_of(mut self, other: Self) -> Self {
        for ((measure, _), term) in other.terms {
            let next = self.terms.keys().filter(|(own, _)| *own == measure).count();
            self.terms.insert((measure, next), term);
        }
        self
    }

    pub fn measures(&self) -> impl Iterator<Item = usize> {
        self.terms.keys().filter_map(|(measure, _)| *measure).dedup()
    }

    /// Every expression over a row of the marginal that it holds.
    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.terms.values().flat_map(|term| [&term.coefficient, &term.facts]).chain([&self.count])
    }

    /// The measure whose sum this is, if it is just that.
    pub fn as_plain_measure(&self) -> Option<usize> {
        let (&(measure, _), term) = self.terms.iter().exactly_one().ok()?;
        measure.filter(|_| term.coefficient == self.units.one() && matches!(term.facts, Expr::Column(_)))
    }

    /// The argument's sum over a row's facts.
    pub fn sum(&self, needs: &Requirements) -> Expr {
        if let Some(measure) = self.as_plain_measure() {
            return self.units.total(needs.column(Total::Sum(measure).name()));
        }
        let zero = self.units.number(0);
        let term = |(&(measure, _), term): (&(Option<usize>, usize), &Term)| {
            let product = match measure {
                Some(measure) => {
                    let total = self.units.total(needs.column(Total::Sum(measure).name()));
                    self.units.product(self.units.finite(term.coefficient.clone()), total)
                }
                None => self.units.product(term.coefficient.clone(), self.units.total(term.facts.clone())),
            };
            let arm = (Box::new(term.facts.clone().gt(lit(0.0))), Box::new(product));
            Expr::Case(Case::new(None, vec![arm], Some(Box::new(zero.clone()))))
        };
        self.terms.iter().map(term).reduce(|a, b| a + b).unwrap_or_else(|| zero.clone())
    }
}

/// The two arguments of `coalesce`, or of the `CASE` that `PREPARE` makes of it.
fn as_coalesce(argument: &Expr) -> Option<(&Expr, &Expr)> {
    fn uncast(expr: &Expr) -> &Expr {
        if let Expr::Cast(cast) = expr { uncast(&cast.expr) } else { expr }
    }
    match argument {
        Expr::ScalarFunction(call)
            if call.func.inner().is::<CoalesceFunc>() || call.func.inner().is::<NVLFunc>() =>
        {
            call.args.iter().collect_tuple()
        }
        Expr::Case(Case { expr: None, when_then_expr, else_expr }) => match when_then_expr.as_slice() {
            [(when, then)] if matches!(when.as_ref(), Expr::IsNotNull(x) if uncast(x) == uncast(then)) => {
                Some((then.as_ref(), else_expr.as_deref()?))
            }
            _ => None,
        },
        _ => None,
    }
}
