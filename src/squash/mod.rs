//! Squashing as passes over a table. The methods are in `synopsis_numerics`; this module
//! plans the passes, and turns Arrow into numbers and back.

mod comparison;
mod passes;
mod payload;

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::{Expr, ident};
use itertools::Itertools;
use synopsis_numerics::Control;
use synopsis_numerics::squash::{Layout, Next, Options, Reduction, Regions, Response, Rows, Survey, plan};

use crate::columns::members::Encoder;
#[cfg(feature = "cluster")]
use crate::exec::portable::Portable;
use crate::exec::{CancelOnDrop, PassContext, from_numerics, spawn};
use crate::rows::{Source, WEIGHT, floats, keys, number};
pub(crate) use comparison::{Comparison, Line};
use passes::{ReductionPass, Shape, SurveyPass};

/// This module's passes, for a cluster's processes to recognize.
#[cfg(feature = "cluster")]
pub(crate) const PASSES: &[Portable] =
    &[Portable::of::<SurveyPass>(), Portable::of::<ReductionPass>(), Portable::of::<comparison::TallyPass>()];

/// Beyond this, products of values or of weights overflow.
const LARGEST: f64 = 1e100;

/// A table to squash, with each column's role settled.
#[derive(Debug, Clone)]
pub(crate) struct Squash {
    pub source: Source,
    pub continuous: Vec<String>,
    pub strata: Vec<String>,
    /// One of the columns above, for the likelihood method.
    pub response: Option<String>,
    pub options: Options,
}

impl Squash {
    fn shape(&self) -> Shape {
        Shape { continuous: self.continuous.len(), real_rows: self.options.method.returns_real_rows() }
    }

    /// The columns that come back in their own types.
    fn originals(&self) -> &[String] {
        if self.shape().real_rows { &self.continuous } else { &[] }
    }

    /// The names of the columns that [`Squash::solve`] returns.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.strata.iter().chain(&self.continuous).map(String::as_str).chain([WEIGHT])
    }

    fn types(&self, columns: &[String]) -> Result<Vec<DataType>> {
        columns.iter().map(|column| self.source.data_type(column)).collect()
    }

    fn inputs(&self) -> Vec<Expr> {
        let as_they_are = self.originals().iter().chain(&self.strata).map(ident);
        [self.source.weights()]
            .into_iter()
            .chain(self.continuous.iter().map(number))
            .chain(as_they_are)
            .collect()
    }

    /// The first pass. It gives `None` if there are more strata than the settings allow.
    pub async fn survey(&self, context: &PassContext) -> Result<Option<Survey>> {
        let passengers = self.types(self.originals())?.iter().map(payload::words).sum();
        let empty = Survey::new(&self.options, self.continuous.len(), passengers);
        let pass = SurveyPass { shape: self.shape(), empty, max_strata: context.settings().max_strata };
        let Some(survey) = self.source.fold(context, self.inputs(), pass).await? else { return Ok(None) };
        if survey.rows() == 0 {
            return exec_err!("the table has no facts: it has no rows, or all its weights are 0");
        }
        let names = self.continuous.iter().chain(&self.source.weight);
        let too_large = names.zip(survey.magnitudes()).find(|&(_, magnitude)| magnitude > LARGEST);
        match too_large {
            Some((name, magnitude)) => exec_err!(
                "column {name} reaches {magnitude:e} in size, and its moments would overflow. Scale it down \
                 in a subquery"
            ),
            None => Ok(Some(survey)),
        }
    }

    /// The rest of the work. Returns the strata, the continuous columns and the weights, or `None` if the
    /// points asked for are too few.
    pub async fn solve(&self, context: &PassContext, survey: Arc<Survey>) -> Result<Option<Vec<ArrayRef>>> {
        let (options, responses) = (self.options.clone(), self.responses(&survey)?);
        let surveyed = Arc::clone(&survey);
        let next = context
            .compute(move |control| plan(&surveyed, &options, responses, control).map_err(from_numerics));
        let by_stratum = match next.await? {
            Next::Done(rows) => Some(rows),
            Next::TooFewPoints => None,
            Next::Reduce(plan) => {
                let reduction = self.reduce(context, plan.layout.clone()).await?;
                let survey = Arc::clone(&survey);
                context
                    .compute(move |control| plan.solve(&survey, reduction, control).map_err(from_numerics))
                    .await?
            }
        };
        by_stratum.map(|by_stratum| self.columns(&survey, &by_stratum)).transpose()
    }

    /// The second pass. It is a task of its own, so that this future can be dropped while it is busy.
    async fn reduce(&self, context: &PassContext, layout: Layout) -> Result<Reduction> {
        let guard = CancelOnDrop(Control::default());
        let pass = ReductionPass { shape: self.shape(), layout, control: guard.0.clone() };
        let (source, context, inputs) = (self.source.clone(), context.clone(), self.inputs());
        spawn(async move { source.fold(&context, inputs, pass).await }).await
    }

    /// See [`plan`].
    fn responses(&self, survey: &Survey) -> Result<Vec<Response>> {
        let keys = survey.keys().map(|key| self.shape().categories(key));
        let strata = keys::values(&self.types(&self.strata)?, keys)?;
        if let Some(response) = &self.response {
            let in_strata = self.strata.iter().zip(&strata).filter(|(name, _)| *name == response);
            let in_strata = in_strata
                .map(|(_, values)| Ok(Response::Strata(floats(&cast(values, &DataType::Float64)?).into())));
            let in_columns = self.continuous.iter().positions(|name| name == response).map(Response::Column);
            return in_strata.chain(in_columns.map(Ok)).collect();
        }
        let mut responses = vec![];
        for column in strata.iter().filter(|_| self.options.regions == Regions::Adaptive) {
            let (mut encoder, mut codes) = (Encoder::new(column.data_type())?, vec![]);
            encoder.encode(column, &mut codes)?;
            let nulls = column.logical_nulls();
            let known = |stratum: usize| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(stratum));
            let values = (0..codes.len()).filter(|&stratum| known(stratum)).map(|stratum| codes[stratum]);
            if let Some((first, _)) = values.unique().collect_tuple() {
                let value =
                    |(stratum, &code)| if known(stratum) { f64::from(code != first) } else { f64::NAN };
                responses.push(Response::Strata(codes.iter().enumerate().map(value).collect()));
            }
        }
        Ok(responses)
    }

    fn columns(&self, survey: &Survey, by_stratum: &[Rows]) -> Result<Vec<ArrayRef>> {
        let keys = survey
            .keys()
            .zip(by_stratum)
            .flat_map(|(key, rows)| vec![self.shape().categories(key); rows.len()]);
        let mut columns = keys::values(&self.types(&self.strata)?, keys)?;
        let rows = by_stratum.iter().flat_map(|rows| (0..rows.len()).map(|row| rows.row(row))).collect_vec();
        let (types, mut word) = (self.types(self.originals())?, self.continuous.len());
        for column in 0..self.continuous.len() {
            let values: Float64Array =
                rows.iter().map(|row| Some(row[column]).filter(|v| !v.is_nan())).collect();
            let data_type = types.get(column).unwrap_or(&DataType::Float64);
            let words = word..word + payload::words(data_type);
            word = words.end;
            let words = rows.iter().flat_map(|row| &row[words.clone()]).copied().collect();
            columns.push(payload::unpack(data_type, values, words)?);
        }
        let weights = by_stratum.iter().flat_map(|rows| &rows.weights).copied();
        columns.push(Arc::new(Float64Array::from_iter_values(weights)));
        Ok(columns)
    }
}
