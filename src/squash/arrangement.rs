//! A table whose categorical columns are settled as strata or factors, and the passes over it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Float64Array, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err, resources_err};
use datafusion::logical_expr::{Expr, ident};
use itertools::{Itertools, chain, izip};
use synopsis_numerics::Control;
use synopsis_numerics::squash::balanced::{self, Factor, Outcome};
use synopsis_numerics::squash::crossed::Crossing;
use synopsis_numerics::squash::{Masses, Options, PilotModel, Regions, RowShape, Rows, Survey, Variable};

use super::levels::Levels;
use super::passes::{PoolPass, ReductionPass, SurveyPass};
use super::payload;
use super::reader::Reader;
use super::request::{RegressionColumns, Squash};
use crate::columns::members::Encoder;
use crate::exec::pass::Pass;
use crate::exec::{CancelOnDrop, PassContext, from_numerics, spawn};
use crate::rows::{WEIGHT, floats, keys, number};

/// Beyond this, products of values or of weights overflow.
const LARGEST: f64 = 1e100;
/// The balanced design may match this many times `synopsis.max_moments` sums. Its functions are mostly 0, and
/// it has one system to solve where the crossed design has one for each region.
pub(super) const SUMS_PER_MOMENT: usize = 4;

pub(super) struct Arrangement<'a> {
    squash: &'a Squash,
    strata: Vec<String>,
    factors: Vec<(String, Levels)>,
    reader: Reader,
}

impl<'a> Arrangement<'a> {
    /// Every categorical column is crossed, and so is each pattern of NULLs.
    pub fn crossed(squash: &'a Squash) -> Self {
        let strata = chain!(&squash.strata, &squash.undecided).cloned().collect();
        let mut crossed = Self::with_factors(squash, strata, vec![]);
        crossed.reader.splits_nulls = true;
        crossed
    }

    pub fn with_factors(squash: &'a Squash, strata: Vec<String>, factors: Vec<(String, Levels)>) -> Self {
        let codes =
            |levels: &Levels| (0..levels.len()).map(|code| (levels.key(code).clone(), code)).collect();
        let reader = Reader {
            numbers: squash.numbers().count(),
            codes: factors.iter().map(|(_, levels)| codes(levels)).collect(),
            originals: if squash.options.method.returns_real_rows() { squash.continuous.len() } else { 0 },
            splits_nulls: false,
        };
        Self { squash, strata, factors, reader }
    }

    /// The columns that come back in their own types.
    fn originals(&self) -> &[String] {
        &self.squash.continuous[..self.reader.originals]
    }

    fn factor_names(&self) -> impl Iterator<Item = &String> {
        self.factors.iter().map(|(name, _)| name)
    }

    fn types(&self, columns: &[String]) -> Result<Vec<DataType>> {
        columns.iter().map(|column| self.squash.source.data_type(column)).collect()
    }

    fn inputs(&self) -> Vec<Expr> {
        let as_they_are = chain!(self.factor_names(), self.originals(), &self.strata).map(ident);
        chain!([self.squash.source.weights()], self.squash.numbers().map(number), as_they_are).collect()
    }

    /// The first pass. It gives `None` if there are more than `max_strata` strata.
    pub async fn survey(&self, context: &PassContext, max_strata: usize) -> Result<Option<Survey>> {
        let Squash { source, continuous, own_functions, options, .. } = self.squash;
        let shape = RowShape {
            continuous: continuous.len(),
            own_functions: own_functions.len(),
            factors: self.factors.len(),
            payload: self.types(self.originals())?.iter().map(payload::words).sum(),
        };
        let pass = SurveyPass { reader: self.reader.clone(), empty: Survey::new(options, shape), max_strata };
        let Some(survey) = source.fold(context, self.inputs(), pass).await? else { return Ok(None) };
        if survey.rows() == 0 {
            return exec_err!("the table has no facts: it has no rows, or all its weights are 0");
        }
        let names = self.squash.numbers().chain(&source.weight);
        let too_large = names.zip(survey.magnitudes()).find(|&(_, magnitude)| magnitude > LARGEST);
        match too_large {
            Some((name, magnitude)) => exec_err!(
                "column {name} reaches {magnitude:e} in size, and its moments would overflow. Scale it down \
                 in a subquery"
            ),
            None => Ok(Some(survey)),
        }
    }

    /// Runs the crossed design, or gives `None` if the points are too few for it.
    pub async fn cross(
        &self,
        context: &PassContext,
        survey: &Arc<Survey>,
        options: &Options,
        masses: Masses,
    ) -> Result<Option<RecordBatch>> {
        match Crossing::new(survey, options, masses) {
            Some(crossing) => self.cross_as(context, survey, options, crossing).await,
            None => Ok(None),
        }
    }

    pub async fn cross_as(
        &self,
        context: &PassContext,
        survey: &Arc<Survey>,
        options: &Options,
        crossing: Crossing,
    ) -> Result<Option<RecordBatch>> {
        let (options, models) = (options.clone(), self.pilot_models(context, survey)?);
        let plan = compute(context, survey, move |survey, control| {
            crossing.plan(survey, &options, &models, control)
        });
        let Some(plan) = plan.await? else { return Ok(None) };
        let (reader, layout) = (self.reader.clone(), plan.layout.clone());
        let reduction = self.slow_pass(context, |control| ReductionPass { reader, layout, control }).await?;
        let rows =
            compute(context, survey, move |survey, control| plan.solve(survey, reduction, control)).await?;
        rows.map(|rows| self.batch(survey, &rows)).transpose()
    }

    pub async fn plan_balance(&self, context: &PassContext, survey: &Arc<Survey>) -> Result<balanced::Plan> {
        let factor = |(name, levels): &(_, Levels)| Factor {
            levels: levels.len(),
            named: self.squash.factors.contains(name),
        };
        let factors = self.factors.iter().map(factor).collect_vec();
        let (options, models) = (self.squash.options.clone(), self.pilot_models(context, survey)?);
        let most = context.settings().max_moments.saturating_mul(SUMS_PER_MOMENT);
        compute(context, survey, move |survey, control| {
            balanced::Plan::new(survey, &options, &Masses::find(survey), &factors, &models, most, control)
        })
        .await
    }

    /// Runs the balanced design, or gives `None` if the points are too few for it.
    pub async fn balance(
        &self,
        context: &PassContext,
        survey: &Arc<Survey>,
        mut plan: balanced::Plan,
    ) -> Result<Option<RecordBatch>> {
        plan =
            compute(context, survey, move |survey, control| plan.aim(survey, control).map(|()| plan)).await?;
        loop {
            let (reader, design) = (self.reader.clone(), plan.design.clone());
            let pool = self.slow_pass(context, |control| PoolPass { reader, design, control }).await?;
            match compute(context, survey, move |survey, control| plan.solve(survey, &pool, control)).await? {
                Outcome::Done(rows) => return self.batch(survey, &rows).map(Some),
                Outcome::Repeat(wiser) => plan = *wiser,
                Outcome::TooFewPoints => return Ok(None),
            }
        }
    }

    /// A pass whose batches take long. It is a task of its own, so that this future can be dropped meanwhile.
    async fn slow_pass<P: Pass>(
        &self,
        context: &PassContext,
        pass: impl FnOnce(Control) -> P,
    ) -> Result<P::State> {
        let guard = CancelOnDrop(Control::default());
        let pass = pass(guard.0.clone());
        let (source, context, inputs) = (self.squash.source.clone(), context.clone(), self.inputs());
        spawn(async move { source.fold(&context, inputs, pass).await }).await
    }

    /// The regressions that guide the cuts: the given one, or else one for each strata column of two values.
    fn pilot_models(&self, context: &PassContext, survey: &Survey) -> Result<Vec<PilotModel>> {
        let keys = survey.keys().map(|key| self.reader.categories(key));
        let strata = keys::values(&self.types(&self.strata)?, keys)?;
        let numbers = (0..self.reader.numbers).map(Variable::Column);
        let Some(RegressionColumns { response, predictors }) = &self.squash.regression else {
            let guiding = strata.iter().filter(|_| self.squash.options.regions == Regions::Adaptive);
            let responses: Vec<_> = guiding.map(|column| indicators(column, 1)).try_collect()?;
            let model = |response| PilotModel { response, predictors: numbers.clone().collect() };
            return Ok(responses.into_iter().flatten().flatten().map(model).collect());
        };

        let in_numbers = |name| self.squash.numbers().position(|other| other == name).map(Variable::Column);
        let in_strata =
            |name| izip!(&self.strata, &strata).find(|(other, _)| *other == name).map(|(_, values)| values);
        let response = match in_strata(response) {
            Some(values) => Variable::Strata(floats(&cast(values, &DataType::Float64)?).into()),
            None => in_numbers(response).expect("a response is a stratum or a continuous column"),
        };
        let Some(names) = predictors else {
            let predictors = numbers.filter(|variable| *variable != response).collect();
            return Ok(vec![PilotModel { response, predictors }]);
        };
        let (most, mut predictors) = (context.settings().max_terms, vec![]);
        for name in names {
            let terms = match (in_strata(name), self.factors.iter().find_position(|(other, _)| other == name))
            {
                (Some(values), _) => indicators(values, most)?,
                (_, Some((factor, (_, levels)))) => {
                    let column = self.reader.numbers + factor;
                    Some((1..levels.len()).map(|code| Variable::Level { column, code }).collect())
                }
                _ => Some(in_numbers(name).into_iter().collect()),
            };
            match terms.filter(|terms| predictors.len() + terms.len() < most) {
                Some(terms) => predictors.extend(terms),
                None => {
                    return resources_err!(
                        "squash: with {name}, the regression has more than {most} terms (synopsis.max_terms). \
                         Leave it out of predictors"
                    );
                }
            }
        }
        Ok(vec![PilotModel { response, predictors }])
    }

    /// The result, from the rows of each of the survey's strata.
    pub fn batch(&self, survey: &Survey, by_stratum: &[Rows]) -> Result<RecordBatch> {
        let keys = izip!(survey.keys(), by_stratum)
            .flat_map(|(key, rows)| vec![self.reader.categories(key); rows.len()]);
        let mut columns = keys::values(&self.types(&self.strata)?, keys)?;
        let rows = by_stratum.iter().flat_map(|rows| (0..rows.len()).map(|row| rows.row(row))).collect_vec();
        for (column, (name, levels)) in (self.reader.numbers..).zip(&self.factors) {
            let keys = rows.iter().map(|row| levels.key(row[column] as usize).as_slice());
            columns.extend(keys::values(&[self.squash.source.data_type(name)?], keys)?);
        }
        let (types, mut word) = (self.types(self.originals())?, self.reader.numbers + self.factors.len());
        for column in 0..self.squash.continuous.len() {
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
        let names = chain!(&self.strata, self.factor_names(), &self.squash.continuous).map(String::as_str);
        Ok(RecordBatch::try_from_iter(names.chain([WEIGHT]).zip(columns))?)
    }
}

/// Runs numerics that read the survey, beside the runtime.
async fn compute<T: Send + 'static>(
    context: &PassContext,
    survey: &Arc<Survey>,
    work: impl FnOnce(&Survey, &Control) -> synopsis_numerics::Result<T> + Send + 'static,
) -> Result<T> {
    let survey = Arc::clone(survey);
    context.compute(move |control| work(&survey, control).map_err(from_numerics)).await
}

/// A variable for each value but the first of a column that has one for each stratum, unless that makes more
/// than `most`.
fn indicators(column: &ArrayRef, most: usize) -> Result<Option<Vec<Variable>>> {
    let (mut encoder, mut codes) = (Encoder::new(column.data_type())?, vec![]);
    encoder.encode(column, &mut codes)?;
    let nulls = column.logical_nulls();
    let known = |stratum: usize| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(stratum));
    let levels =
        (0..codes.len()).filter(|&stratum| known(stratum)).map(|stratum| codes[stratum]).unique().skip(1);
    let indicator = |level: &u32| {
        let value = |(stratum, code)| if known(stratum) { f64::from(code == level) } else { f64::NAN };
        Variable::Strata(codes.iter().enumerate().map(value).collect())
    };
    let levels = levels.collect_vec();
    Ok((levels.len() <= most).then(|| levels.iter().map(indicator).collect()))
}
