//! A squashed table beside a random and a stratified sample of its size, each against the whole table.

use std::collections::HashMap;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat_batches;
use datafusion::common::{Result, exec_err, resources_err};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder};
use futures::TryStreamExt;
use itertools::{Itertools, chain, izip};
use serde::{Deserialize, Serialize};
use synopsis_numerics::squash::{Batch, Errors, Method, Options, Regions, TAILS, Tally, Yardstick};

use super::source::{floats, number};
use super::{Estimates, Regression, Source, Squash, WEIGHT};
use crate::fold::Fold;
use crate::session::Caller;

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
    pub async fn lines(&self, caller: &Caller) -> Result<Vec<Line>> {
        let points = self.numbers(caller, &self.squashed).await?.num_rows();
        if points == 0 {
            return exec_err!("squash_report: the squashed table has no rows of positive weight");
        }
        let small = [
            Some(self.squashed.clone()),
            self.sample(caller, Method::Random, points).await?,
            self.sample(caller, Method::Stratified, points).await?,
        ];

        let Some(sample) = self.sample(caller, Method::Random, YARDSTICK_ROWS).await? else {
            return resources_err!("squash_report: the table has more strata than synopsis.max_strata");
        };
        let sample = self.numbers(caller, &sample).await?;
        let mut yardstick = with_batch(sample.columns(), |sample| Yardstick::new(sample, self.order));
        let inputs = self.inputs(&self.table);
        yardstick.calibrate(&self.table.fold(caller, inputs.clone(), TallyPass(yardstick.clone())).await?);
        let tally = self.table.fold(caller, inputs, TallyPass(yardstick.clone())).await?;

        let (mut sizes, mut errors) = (vec![], Vec::<Errors>::new());
        for source in small.iter().flatten() {
            let numbers = self.numbers(caller, source).await?;
            sizes.push(Some(numbers.num_rows() as f64));
            errors.push(with_batch(numbers.columns(), |small| yardstick.errors(&tally, small)));
        }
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
            let (exact, mut values) = (regression.fit(caller, &self.table).await?, vec![]);
            for source in small.iter().flatten() {
                values.push(mean_squared_error(&exact, &regression.fit(caller, source).await?));
            }
            lines.push(Line { statistic: "coefficients".into(), column: None, values });
        }
        Ok(lines)
    }

    fn inputs(&self, source: &Source) -> Vec<Expr> {
        chain!([source.weights()], self.continuous.iter().map(number)).collect()
    }

    /// A small table's weights and continuous columns.
    async fn numbers(&self, caller: &Caller, source: &Source) -> Result<RecordBatch> {
        let most = caller.settings().max_points.max(YARDSTICK_ROWS);
        let inputs = self.inputs(source).into_iter().enumerate().map(|(i, input)| input.alias(i.to_string()));
        let plan = LogicalPlanBuilder::from(source.plan.clone()).project(inputs)?.limit(0, Some(most + 1))?;
        let stream = caller.run(&plan.build()?).await?;
        let numbers = concat_batches(&stream.schema(), &stream.try_collect::<Vec<_>>().await?)?;
        if numbers.num_rows() > most {
            return resources_err!(
                "squash_report: the squashed table has more than {most} rows. Give the large table first, \
                 or raise synopsis.max_points"
            );
        }
        Ok(numbers)
    }

    /// `None` if there are too many strata for it.
    async fn sample(&self, caller: &Caller, method: Method, points: usize) -> Result<Option<Source>> {
        let regions = if method == Method::Random { Regions::None } else { Regions::Adaptive };
        let squash = Squash {
            source: self.table.clone(),
            continuous: self.continuous.clone(),
            strata: self.strata.clone(),
            response: None,
            options: Options { method, regions, points: Some(points), seed: self.seed, ..Options::new(1) },
        };
        let Some(survey) = squash.survey(caller).await? else { return Ok(None) };
        let Some(columns) = squash.solve(caller, survey).await? else { return Ok(None) };
        Source::of_batch(RecordBatch::try_from_iter(squash.names().zip(columns))?, WEIGHT).map(Some)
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

impl Fold for TallyPass {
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
