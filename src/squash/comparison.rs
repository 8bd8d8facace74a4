//! A squashed table beside a random and a stratified sample of its size, each against the whole table.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat_batches;
use datafusion::common::{Result, exec_err, resources_err};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder};
use futures::TryStreamExt;
use itertools::{Itertools, chain, izip};
use serde::{Deserialize, Serialize};
use synopsis_numerics::squash::{Batch, Method, Options, Survey, TAILS, Tally, Yardstick};

use super::Squash;
use crate::exec::PassContext;
use crate::exec::pass::Pass;
use crate::regression::{Estimates, Regression};
use crate::rows::{Source, floats, number};

/// The table's quantiles are found to one part in this many rows.
const YARDSTICK_ROWS: usize = 1 << 16;

/// Both tables have the `continuous` and `strata` columns.
pub(crate) struct Comparison {
    pub table: Source,
    pub squashed: Source,
    pub continuous: Vec<String>,
    pub strata: Vec<String>,
    pub order: usize,
    pub seed: u64,
    pub regression: Option<Regression>,
}

pub(crate) struct Line {
    pub statistic: String,
    pub column: Option<String>,
    /// For the squashed table, the random sample and the stratified one, if the points allow one.
    pub values: Vec<Option<f64>>,
}

impl Comparison {
    pub async fn lines(&self, context: &PassContext) -> Result<Vec<Line>> {
        let squashed = self.numbers(context, &self.squashed).await?;
        let points = squashed.num_rows();
        if points == 0 {
            return exec_err!("squash_report: the squashed table has no rows of positive weight");
        }
        // The survey for the largest sample serves them all.
        let Some(survey) =
            self.squash(Method::Stratified, points.max(YARDSTICK_ROWS)).survey(context).await?
        else {
            return resources_err!("squash_report: the table has more strata than synopsis.max_strata");
        };
        let survey = Arc::new(survey);
        let mut small = vec![(self.squashed.clone(), squashed)];
        for method in [Method::Random, Method::Stratified] {
            small.extend(self.sample(context, &survey, method, points).await?);
        }
        let sample = self.sample(context, &survey, Method::Random, YARDSTICK_ROWS).await?;
        let (_, sample) = sample.expect("a random sample can have any size");
        drop(survey);

        let mut yardstick = with_batch(sample.columns(), |sample| Yardstick::new(sample, self.order));
        let inputs = self.inputs(&self.table);
        yardstick.calibrate(&self.table.fold(context, inputs.clone(), TallyPass(yardstick.clone())).await?);
        let tally = self.table.fold(context, inputs, TallyPass(yardstick.clone())).await?;

        let errors_of =
            |numbers: &RecordBatch| with_batch(numbers.columns(), |small| yardstick.errors(&tally, small));
        let errors = small.iter().map(|(_, numbers)| errors_of(numbers)).collect_vec();
        let sizes = small.iter().map(|(_, numbers)| Some(numbers.num_rows() as f64)).collect();
        let mut lines = vec![Line { statistic: "rows".into(), column: None, values: sizes }];
        for degree in 0..self.order {
            let values = errors.iter().map(|errors| Some(errors.moments[degree])).collect();
            lines.push(Line { statistic: format!("moments of order {}", degree + 1), column: None, values });
        }
        for ((column, name), (tail, share)) in
            self.continuous.iter().enumerate().cartesian_product(TAILS.iter().enumerate())
        {
            let values = errors.iter().map(|errors| errors.quantiles[column][tail]).collect();
            lines.push(Line { statistic: format!("quantile {share}"), column: Some(name.clone()), values });
        }
        if let Some(regression) = &self.regression {
            let (exact, mut values) = (regression.fit(context, &self.table).await?, vec![]);
            for (source, _) in &small {
                values.push(mean_squared_error(&exact, &regression.fit(context, source).await?));
            }
            lines.push(Line { statistic: "coefficients".into(), column: None, values });
        }
        Ok(lines)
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

    fn squash(&self, method: Method, points: usize) -> Squash {
        Squash {
            source: self.table.clone(),
            continuous: self.continuous.clone(),
            strata: self.strata.clone(),
            response: None,
            options: Options { method, points: Some(points), seed: self.seed, ..Options::new(1) },
        }
    }

    /// A sample and its [`Self::numbers`], or `None` if the strata need more points.
    async fn sample(
        &self,
        context: &PassContext,
        survey: &Arc<Survey>,
        method: Method,
        points: usize,
    ) -> Result<Option<(Source, RecordBatch)>> {
        let squash = self.squash(method, points);
        let Some(columns) = squash.solve(context, Arc::clone(survey)).await? else { return Ok(None) };
        let source = Source::of_batch(RecordBatch::try_from_iter(squash.names().zip(columns))?)?;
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
