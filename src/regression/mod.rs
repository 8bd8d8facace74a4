//! A generalized linear model, fitted by passes that read the weights, the response, the numeric
//! predictors and the text ones.

use std::collections::BTreeSet;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::DataType;
use datafusion::common::{Result, resources_err};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, cast, ident};
use itertools::{Itertools, chain, izip};
use serde::{Deserialize, Serialize};
use synopsis_numerics::Error;
use synopsis_numerics::glm::{Family, Fit, Newton, Observations, Predictor, Summary, Sums, Trial};
use synopsis_numerics::squash::Key;

use crate::exec::pass::Pass;
#[cfg(feature = "cluster")]
use crate::exec::portable::Portable;
use crate::exec::{PassContext, from_numerics};
use crate::rows::keys::{self, Distinct, Groups};
use crate::rows::{Source, floats, number};

/// This module's passes, for a cluster's processes to recognize.
#[cfg(feature = "cluster")]
pub(crate) const PASSES: &[Portable] = &[Portable::of::<SummaryPass>(), Portable::of::<SumsPass>()];

/// Each variable is a name, and an expression over columns that are not qualified.
#[derive(Debug, Clone)]
pub(crate) struct Regression {
    pub family: Family,
    pub response: (String, Expr),
    pub predictors: Vec<(String, Expr)>,
}

pub(crate) struct Estimates {
    /// The name of each of the fit's terms, as R would give it.
    pub names: Vec<String>,
    pub fit: Fit,
}

impl Regression {
    pub async fn fit(&self, context: &PassContext, table: &Source) -> Result<Estimates> {
        let variables = chain!([self.response.clone()], self.predictors.clone()).collect_vec();
        let complete = conjunction(variables.iter().map(|(name, _)| ident(name).is_not_null()));
        let mut source = table.select(context, variables).await?;
        if let Some(complete) = complete {
            source.plan = LogicalPlanBuilder::from(source.plan).filter(complete)?.build()?;
        }
        let (texts, numbers): (Vec<_>, Vec<_>) =
            self.predictors.iter().map(|(name, _)| name).partition(|name| source.is_text(name));
        let inputs = chain!(
            [source.weights(), number(&self.response.0)],
            numbers.iter().copied().map(number),
            texts.iter().map(|&name| cast(ident(name), DataType::Utf8View))
        )
        .collect_vec();

        let most = context.settings().max_terms;
        let factors = Distinct { columns: texts.len(), most };
        let pass = SummaryPass { family: self.family, numbers: numbers.len(), factors };
        let (summary, levels) = source.fold(context, inputs.clone(), pass).await?;
        let levels = levels.into_iter().map(Vec::from_iter).collect_vec();

        let (mut names, mut predictors) = (vec!["(Intercept)".to_string()], vec![]);
        for (name, _) in &self.predictors {
            let Some(factor) = texts.iter().position(|text| *text == name) else {
                names.push(name.clone());
                predictors.push(Predictor::Number);
                continue;
            };
            let values = keys::values(&[DataType::Utf8View], levels[factor].iter().map(Vec::as_slice))?;
            names.extend(
                values[0].as_string_view().iter().flatten().skip(1).map(|level| format!("{name}{level}")),
            );
            predictors.push(Predictor::Factor { levels: levels[factor].len() });
        }
        if names.len() > most {
            let widest = izip!(&texts, &levels).max_by_key(|(_, levels)| levels.len());
            let remedy = widest
                .map_or("Use fewer predictors".into(), |(name, _)| format!("Group the values of {name}"));
            return resources_err!(
                "the model has more than {most} terms. {remedy}, or raise synopsis.max_terms"
            );
        }

        let mut newton = Newton::new(summary, &predictors).map_err(from_numerics)?;
        loop {
            let pass = SumsPass { trial: newton.trial().clone(), levels: levels.clone() };
            let sums = source.fold(context, inputs.clone(), pass).await?;
            let (advanced, fit) = context
                .compute(move |control| {
                    let fit = newton.advance(&sums, control).map_err(from_numerics)?;
                    Ok((newton, fit))
                })
                .await?;
            match fit {
                Some(fit) => return Ok(Estimates { names, fit }),
                None => newton = advanced,
            }
        }
    }
}

/// Calls `add` with the observations in `dense`: the weights, the response, then the numeric predictors.
fn observe<T>(dense: &[ArrayRef], levels: &[Vec<usize>], add: impl FnOnce(&Observations) -> T) -> T {
    let dense = dense.iter().map(floats).collect_vec();
    let numbers = dense[2..].iter().map(AsRef::as_ref).collect();
    let levels = levels.iter().map(Vec::as_slice).collect();
    add(&Observations { weights: &dense[0], response: &dense[1], numbers, levels })
}

#[derive(Serialize, Deserialize)]
struct SummaryPass {
    family: Family,
    numbers: usize,
    factors: Distinct,
}

impl Pass for SummaryPass {
    const NAME: &str = "synopsis_glm_summary";
    type State = (Summary, Vec<BTreeSet<Key>>);
    type Scratch = Vec<Groups>;

    fn start(&self) -> Self::State {
        (Summary::new(self.family, self.numbers), self.factors.start())
    }

    fn add(&self, state: &mut Self::State, groups: &mut Vec<Groups>, columns: &[ArrayRef]) -> Result<()> {
        let (dense, texts) = columns.split_at(2 + self.numbers);
        observe(dense, &[], |observations| state.0.add(observations)).map_err(from_numerics)?;
        self.factors.add(&mut state.1, groups, texts)
    }

    fn merge(&self, state: &mut Self::State, other: Self::State) {
        state.0.merge(other.0);
        self.factors.merge(&mut state.1, other.1);
    }
}

#[derive(Serialize, Deserialize)]
struct SumsPass {
    trial: Trial,
    /// For each factor, in order.
    levels: Vec<Vec<Key>>,
}

impl Pass for SumsPass {
    const NAME: &str = "synopsis_glm_sums";
    type State = Sums;
    /// For each factor, its groups and the level of each.
    type Scratch = Vec<(Groups, Vec<usize>)>;

    fn start(&self) -> Sums {
        Sums::new(&self.trial)
    }

    fn add(&self, sums: &mut Sums, scratch: &mut Self::Scratch, columns: &[ArrayRef]) -> Result<()> {
        let (dense, texts) = columns.split_at(columns.len() - self.levels.len());
        scratch.resize_with(texts.len(), Default::default);
        let mut levels = vec![];
        for (text, keys, (groups, level_of)) in izip!(texts, &self.levels, scratch) {
            let numbers = groups.number(std::slice::from_ref(text), text.len())?;
            for key in &groups.keys[level_of.len()..] {
                level_of.push(keys.binary_search(key).map_err(|_| from_numerics(Error::changed_rows()))?);
            }
            levels.push(numbers.into_iter().map(|number| level_of[number]).collect());
        }
        observe(dense, &levels, |observations| sums.add(&self.trial, observations));
        Ok(())
    }

    fn merge(&self, sums: &mut Sums, other: Sums) {
        sums.merge(&other);
    }

    fn bytes(sums: &Sums) -> usize {
        sums.bytes()
    }
}
