//! A squashed table beside a random and a stratified sample of its size, each against the whole table.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::concat_batches;
use datafusion::common::{Result, exec_err, resources_err};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder};
use futures::TryStreamExt;
use itertools::{Itertools, chain, izip};
use serde::{Deserialize, Serialize};
use synopsis_numerics::squash::{
    Batch, Errors, Masses, Method, Options, Survey, TAILS, Tally, Yardstick, effective_size,
};

use super::arrangement::Arrangement;
use super::levels::{self, Levels};
use super::request::Squash;
use crate::columns::members::as_text;
use crate::exec::PassContext;
use crate::exec::pass::Pass;
use crate::regression::{Estimates, Regression};
use crate::rows::{Source, floats, keys, number};

/// The table's quantiles are found to one part in this many rows.
const YARDSTICK_ROWS: usize = 1 << 16;
/// The most categories of a column that get a line each: the commonest. All count towards its distance.
const MOST_CATEGORIES: usize = 1000;

/// Both tables have the `continuous` and `categorical` columns.
pub(crate) struct Comparison {
    pub table: Source,
    pub squashed: Source,
    pub continuous: Vec<String>,
    pub categorical: Vec<String>,
    pub order: usize,
    pub seed: u64,
    pub regression: Option<Regression>,
}

pub(crate) struct Line {
    pub statistic: String,
    pub column: Option<String>,
    /// For the squashed table, the random sample and the stratified one, if the points allow one.
    pub values: Vec<Option<f64>>,
    /// The share of the table that the values are errors in, if they are.
    pub table_share: Option<f64>,
}

impl Line {
    fn new(
        statistic: impl Into<String>,
        column: Option<&String>,
        values: impl Iterator<Item = Option<f64>>,
    ) -> Self {
        Self {
            statistic: statistic.into(),
            column: column.cloned(),
            values: values.collect(),
            table_share: None,
        }
    }

    /// The errors of some `found` shares of a column's value.
    fn of_share(value: &str, column: &String, exact: f64, found: impl Iterator<Item = f64>) -> Self {
        let errors = found.map(|share| Some((share - exact).abs()));
        Self { table_share: Some(exact), ..Self::new(format!("share of {value}"), Some(column), errors) }
    }
}

impl Comparison {
    pub async fn lines(&self, context: &PassContext) -> Result<Vec<Line>> {
        let squashed = self.numbers(context, &self.squashed).await?;
        let points = squashed.num_rows();
        if points == 0 {
            return exec_err!("squash_report: the squashed table has no rows of positive weight");
        }
        let levels = self.levels(context, &self.table).await?;
        let mut small = vec![(self.squashed.clone(), squashed)];
        let sample = self.draw_samples(context, &levels, points, &mut small).await?;

        let mut yardstick = with_batch(sample.columns(), |sample| Yardstick::new(sample, self.order));
        let inputs = self.inputs(&self.table);
        yardstick.calibrate(&self.table.fold(context, inputs.clone(), TallyPass(yardstick.clone())).await?);
        let tally = self.table.fold(context, inputs, TallyPass(yardstick.clone())).await?;
        let errors_of =
            |numbers: &RecordBatch| with_batch(numbers.columns(), |small| yardstick.errors(&tally, small));
        let errors = small.iter().map(|(_, numbers)| errors_of(numbers)).collect_vec();

        let weights = || small.iter().map(|(_, numbers)| floats(numbers.column(0)));
        let mut lines = vec![
            Line::new("rows", None, weights().map(|weights| Some(weights.len() as f64))),
            Line::new("effective sample size", None, weights().map(|weights| Some(effective_size(&weights)))),
        ];
        lines.extend(self.continuous_lines(&errors));
        let mut found = vec![];
        for (source, _) in &small {
            found.push(self.levels(context, source).await?);
        }
        for (column, (name, exact)) in izip!(&self.categorical, &levels).enumerate() {
            lines.extend(self.category_lines(name, exact, found.iter().map(|levels| &levels[column]))?);
        }
        if let Some(regression) = &self.regression {
            let (exact, mut values) = (regression.fit(context, &self.table).await?, vec![]);
            for (source, _) in &small {
                values.push(mean_squared_error(&exact, &regression.fit(context, source).await?));
            }
            lines.push(Line::new("coefficients", None, values.into_iter()));
        }
        Ok(lines)
    }

    fn continuous_lines(&self, errors: &[Errors]) -> Vec<Line> {
        let of_degree = |degree: usize| {
            Line::new(
                format!("moments of order {}", degree + 1),
                None,
                errors.iter().map(|e| Some(e.moments[degree])),
            )
        };
        let mut lines = (0..self.order).map(of_degree).collect_vec();
        for (column, name) in self.continuous.iter().enumerate() {
            let errors = errors.iter().map(|errors| &errors.columns[column]).collect_vec();
            for (tail, share) in TAILS.iter().enumerate() {
                lines.push(Line::new(
                    format!("quantile {share}"),
                    Some(name),
                    errors.iter().map(|e| e.quantiles[tail]),
                ));
            }
            lines.push(Line::new("distance", Some(name), errors.iter().map(|e| Some(e.distance))));
            for (mass, &(value, exact, _)) in errors[0].masses.iter().enumerate() {
                lines.push(Line::of_share(
                    &value.to_string(),
                    name,
                    exact,
                    errors.iter().map(|e| e.masses[mass].2),
                ));
            }
        }
        lines
    }

    /// The total variation distance of a categorical column, and the errors of its categories' shares.
    fn category_lines<'a>(
        &self,
        name: &String,
        exact: &Levels,
        found: impl Iterator<Item = &'a Levels>,
    ) -> Result<Vec<Line>> {
        let found: Vec<HashMap<_, _>> = found.map(|levels| levels.shares().collect()).collect();
        let share = |found: &HashMap<_, f64>, key| found.get(&key).copied().unwrap_or(0.0);
        // Both sets of shares add up to 1, so the shortfalls are half of all the differences.
        let distance =
            |found| Some(exact.shares().map(|(key, exact)| (exact - share(found, key)).max(0.0)).sum());
        let mut lines = vec![Line::new("distance", Some(name), found.iter().map(distance))];
        let shown = exact.shares().take(MOST_CATEGORIES).collect_vec();
        let values =
            keys::values(&[self.table.data_type(name)?], shown.iter().map(|(key, _)| key.as_slice()))?;
        for ((key, exact), value) in izip!(shown, as_text(&values[0])?.as_string::<i32>()) {
            lines.push(Line::of_share(
                value.unwrap_or("NULL"),
                name,
                exact,
                found.iter().map(|f| share(f, key)),
            ));
        }
        Ok(lines)
    }

    async fn levels(&self, context: &PassContext, source: &Source) -> Result<Vec<Levels>> {
        let most = context.settings().max_strata;
        let found = levels::count(context, source, &self.categorical, most).await?;
        let known = |(levels, name): (Option<Levels>, &String)| match levels {
            Some(levels) => Ok(levels),
            None => resources_err!(
                "squash_report: {name} has more than {most} values (synopsis.max_strata). Leave it out of the \
                 squashed table"
            ),
        };
        izip!(found, &self.categorical).map(known).collect()
    }

    fn inputs(&self, source: &Source) -> Vec<Expr> {
        chain!([source.weights()], self.continuous.iter().map(number)).collect()
    }

    /// A small table's weights and continuous columns.
    async fn numbers(&self, context: &PassContext, source: &Source) -> Result<RecordBatch> {
        let most = context.settings().max_points.max(YARDSTICK_ROWS);
        let inputs = self.inputs(source).into_iter().enumerate().map(|(i, input)| input.alias(i.to_string()));
        let plan = LogicalPlanBuilder::from(source.plan.clone()).project(inputs)?.limit(0, Some(most + 1))?;
        let stream = context.run(&plan.build()?).await?;
        let numbers = concat_batches(&stream.schema(), &stream.try_collect::<Vec<_>>().await?)?;
        if numbers.num_rows() > most {
            return resources_err!(
                "squash_report: the squashed table has more than {most} rows. Give the large table first, \
                 or raise synopsis.max_points"
            );
        }
        Ok(numbers)
    }

    /// Adds a random sample of `points` rows to `small`, and a stratified one if they are enough for the
    /// strata. Returns the [`Self::numbers`] of a random sample for the yardstick.
    async fn draw_samples(
        &self,
        context: &PassContext,
        levels: &[Levels],
        points: usize,
        small: &mut Vec<(Source, RecordBatch)>,
    ) -> Result<RecordBatch> {
        let options =
            |method, points| Options { method, points: Some(points), seed: self.seed, ..Options::new(1) };
        // The survey for the largest sample serves them all.
        let squash = Squash {
            source: self.table.clone(),
            continuous: self.continuous.clone(),
            own_functions: vec![],
            strata: vec![],
            factors: vec![],
            undecided: self.categorical.clone(),
            regression: None,
            options: options(Method::Stratified, points.max(YARDSTICK_ROWS)),
        };
        let mut arrangement = Arrangement::crossed(&squash);
        let mut methods = vec![Method::Random, Method::Stratified];
        let mut survey = arrangement.survey(context, points).await?;
        if survey.is_none() {
            let factors = izip!(self.categorical.clone(), levels.to_vec()).collect();
            (arrangement, methods) =
                (Arrangement::with_factors(&squash, vec![], factors), vec![Method::Random]);
            survey = arrangement.survey(context, 1).await?;
        }
        let survey = Arc::new(survey.expect("a table without strata columns has one stratum"));
        for method in methods {
            small.extend(self.sample(context, &arrangement, &survey, options(method, points)).await?);
        }
        let sample =
            self.sample(context, &arrangement, &survey, options(Method::Random, YARDSTICK_ROWS)).await?;
        Ok(sample.expect("a random sample can have any size").1)
    }

    /// A sample and its [`Self::numbers`], or `None` if the strata need more points.
    async fn sample(
        &self,
        context: &PassContext,
        arrangement: &Arrangement<'_>,
        survey: &Arc<Survey>,
        options: Options,
    ) -> Result<Option<(Source, RecordBatch)>> {
        let batch = match survey.immediate_result(&options) {
            Some(rows) => Some(arrangement.batch(survey, &rows)?),
            None => arrangement.cross(context, survey, &options, Masses::default()).await?,
        };
        let Some(batch) = batch else { return Ok(None) };
        let source = Source::of_batch(batch)?;
        let numbers = self.numbers(context, &source).await?;
        Ok(Some((source, numbers)))
    }
}

/// In the exact fit's standard errors, over the terms that both fits have.
fn mean_squared_error(exact: &Estimates, found: &Estimates) -> Option<f64> {
    let found: HashMap<_, _> = izip!(&found.names, &found.fit.terms).collect();
    let squares = izip!(&exact.names, &exact.fit.terms)
        .filter_map(|(name, term)| {
            Some(((found.get(name)?.estimate? - term.estimate?) / term.std_error?).powi(2))
        })
        .collect_vec();
    Some(squares.iter().sum::<f64>() / squares.len() as f64).filter(|mean| mean.is_finite())
}

/// Calls `read` with the batch whose weights are the first of `columns`.
fn with_batch<T>(columns: &[ArrayRef], read: impl FnOnce(&Batch) -> T) -> T {
    let columns = columns.iter().map(floats).collect_vec();
    read(&Batch { weights: &columns[0], columns: columns[1..].iter().map(AsRef::as_ref).collect() })
}

#[derive(Serialize, Deserialize)]
pub(super) struct TallyPass(Yardstick);

impl Pass for TallyPass {
    const NAME: &str = "synopsis_tally";
    type State = Tally;
    type Scratch = ();

    fn start(&self) -> Tally {
        self.0.empty_tally()
    }

    fn add(&self, tally: &mut Tally, (): &mut (), columns: &[ArrayRef]) -> Result<()> {
        with_batch(columns, |batch| self.0.add(tally, batch));
        Ok(())
    }

    fn merge(&self, tally: &mut Tally, other: Tally) {
        tally.merge(&other);
    }
}
