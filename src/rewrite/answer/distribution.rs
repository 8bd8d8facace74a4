//! Aggregates that need the distribution of a dimension within each group: quantiles, and a spread without sums.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, Signature, Volatility, lit,
};
use itertools::izip;
use serde::{Deserialize, Serialize};

use crate::exec::pass::{decode, encode};
use crate::rewrite::kernel::floats;

/// DataFusion interpolates between two values in steps of this size.
const INTERPOLATION_STEPS: f64 = 1e6;

/// Facts whose values lie evenly from `low` to `high`.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Mass {
    low: f64,
    high: f64,
    facts: f64,
    /// Those that cut bins leave in doubt, over the facts.
    doubt: f64,
}

/// A group's values, in ascending order. It is never empty.
pub(super) struct Distribution<'a>(&'a [Mass]);

impl Distribution<'_> {
    pub fn count(&self) -> f64 {
        self.0.iter().map(|mass| mass.facts).sum()
    }

    pub fn in_doubt(&self) -> f64 {
        self.0.iter().map(|mass| mass.facts * mass.doubt).sum()
    }

    /// The mass that holds the value at a position from 0, and how far into it that is.
    fn at(&self, position: f64) -> (Mass, f64) {
        let mut before = 0.0;
        for &mass in self.0 {
            if before + mass.facts > position {
                return (mass, ((position - before + 0.5) / mass.facts).clamp(0.0, 1.0));
            }
            before += mass.facts;
        }
        (self.0[self.0.len() - 1], 1.0)
    }

    fn position(&self, share: f64) -> f64 {
        share * (self.count() - 1.0).max(0.0)
    }

    /// As `percentile_cont`.
    pub fn quantile(&self, share: f64) -> f64 {
        let value = |position: f64| {
            let (Mass { low, high, .. }, part) = self.at(position);
            if low < high { low + (high - low) * part } else { low }
        };
        let position = self.position(share);
        let (below, above) = (value(position.floor()), value(position.ceil()));
        let part = (position.fract() * INTERPOLATION_STEPS).floor() / INTERPOLATION_STEPS;
        if position.fract() == 0.0 { below } else { below + (above - below) * part }
    }

    /// As `median`, which differs from the quantile where the values are infinite.
    pub fn median(&self) -> f64 {
        let position = self.position(0.5);
        let [(below, _), (above, _)] = [position.floor(), position.ceil()].map(|position| self.at(position));
        if below.low < below.high || above.low < above.high {
            self.quantile(0.5)
        } else {
            below.low.midpoint(above.low)
        }
    }

    /// How far the quantile may be off, if this many facts may be on its wrong side.
    pub fn quantile_error(&self, share: f64, misplaced: f64) -> f64 {
        let (position, value) = (self.position(share), self.quantile(share));
        let (least, _) = self.at((position - misplaced).floor().max(0.0));
        let (most, _) = self.at((position + misplaced).ceil());
        (value - least.low).max(most.high - value)
    }

    /// The sum of the squared deviations from the mean.
    pub fn squares(&self) -> f64 {
        let middle = |mass: &Mass| mass.low.midpoint(mass.high);
        let mean = self.0.iter().map(|mass| mass.facts * middle(mass)).sum::<f64>() / self.count();
        let within = |mass: &Mass| (mass.high - mass.low).powi(2) / 12.0;
        self.0.iter().map(|mass| mass.facts * ((middle(mass) - mean).powi(2) + within(mass))).sum()
    }

    /// How far the standard deviation may be off, since it is not known where in their bins the values lie.
    pub fn deviation_error(&self) -> f64 {
        (self.0.iter().map(|mass| mass.facts * ((mass.high - mass.low) / 2.0).powi(2)).sum::<f64>()
            / self.count())
        .sqrt()
    }
}

type Summary = Arc<dyn Fn(&Distribution) -> f64 + Send + Sync>;

/// An aggregate that gives a `summary` of the rows' masses, or NULL if they have no facts. Its last argument is
/// their doubt.
pub(super) fn summarize(
    [low, high, facts]: [Expr; 3],
    summary: impl Fn(&Distribution) -> f64 + Send + Sync + 'static,
) -> AggregateFunction {
    let function =
        Summarize { summary: Arc::new(summary), signature: Signature::any(4, Volatility::Immutable) };
    AggregateFunction::new_udf(
        Arc::new(AggregateUDF::from(function)),
        vec![low, high, facts, lit(0.0)],
        false,
        None,
        vec![],
        None,
    )
}

struct Summarize {
    summary: Summary,
    signature: Signature,
}

impl fmt::Debug for Summarize {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl PartialEq for Summarize {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.summary, &other.summary)
    }
}

impl Eq for Summarize {}

impl Hash for Summarize {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.summary).cast::<()>().hash(state);
    }
}

impl AggregateUDFImpl for Summarize {
    fn name(&self) -> &str {
        "of_distribution"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Float64)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Arc::new(Field::new(format!("{}[masses]", args.name), DataType::Binary, true))])
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Masses { masses: vec![], summary: Arc::clone(&self.summary) }))
    }
}

struct Masses {
    masses: Vec<Mass>,
    summary: Summary,
}

impl fmt::Debug for Masses {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.masses.fmt(f)
    }
}

impl Accumulator for Masses {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let mass = |(low, high, facts, doubt): (Option<f64>, Option<f64>, Option<f64>, Option<f64>)| {
            Some(Mass { low: low?, high: high?, facts: facts.filter(|&facts| facts > 0.0)?, doubt: doubt? })
        };
        self.masses.extend(
            izip!(&floats(&columns[0])?, &floats(&columns[1])?, &floats(&columns[2])?, &floats(&columns[3])?)
                .filter_map(mass),
        );
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        for state in states[0].as_binary::<i32>().iter().flatten() {
            self.masses.extend(decode::<Vec<Mass>>(state)?);
        }
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::Binary(Some(encode(&self.masses)?))])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.masses.sort_by(|a, b| a.low.total_cmp(&b.low));
        Ok(ScalarValue::Float64(
            (!self.masses.is_empty()).then(|| (self.summary)(&Distribution(&self.masses))),
        ))
    }

    fn size(&self) -> usize {
        size_of_val(self) + size_of::<Mass>() * self.masses.capacity()
    }
}
