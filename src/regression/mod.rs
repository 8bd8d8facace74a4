//! A generalized linear model, fitted by passes over the source's rows.

pub(crate) mod formula;
mod passes;
mod predictors;

use std::slice;

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlanBuilder, cast, ident};
use itertools::{Itertools, chain, izip};
use synopsis_numerics::glm::{Family, Fit, ResponseModel, Scoring, Specification};

use crate::columns::numbers::value_type;
#[cfg(feature = "cluster")]
use crate::exec::portable::Portable;
use crate::exec::{PassContext, from_numerics};
use crate::rows::keys::{self, Distinct};
use crate::rows::{Source, number};
use passes::{SummaryPass, SumsPass};
pub(crate) use predictors::{Predictor, Predictors};

/// This module's passes, for a cluster's processes to recognize.
#[cfg(feature = "cluster")]
pub(crate) const PASSES: &[Portable] = &[Portable::of::<SummaryPass>(), Portable::of::<SumsPass>()];

/// The response and the offset are each a name, and an expression over columns that are not qualified.
#[derive(Debug, Clone)]
pub(crate) struct Regression {
    pub model: ResponseModel,
    pub response: (String, Expr),
    pub predictors: Predictors,
    pub offset: Option<(String, Expr)>,
}

pub(crate) struct Estimates {
    /// The name of each of the fit's terms, as R would give it.
    pub names: Vec<String>,
    pub fit: Fit,
}

impl Regression {
    /// Main effects under the canonical link. Text is a factor.
    pub fn plain(
        family: Family,
        response: (String, Expr),
        predictors: Vec<(String, Expr)>,
        schema: &DFSchema,
    ) -> Result<Self> {
        let predictor = |(name, expr): (String, Expr)| -> Result<Predictor> {
            Ok(Predictor { is_factor: value_type(&expr.get_type(schema)?).is_string(), name, expr })
        };
        let predictors = Predictors::main_effects(predictors.into_iter().map(predictor).try_collect()?);
        Ok(Self { model: family.into(), response, predictors, offset: None })
    }

    pub async fn fit(&self, context: &PassContext, table: &Source) -> Result<Estimates> {
        let predictors = self.predictors.variables.iter().map(|p| (p.name.clone(), p.expr.clone()));
        let variables = chain!([self.response.clone()], predictors, self.offset.clone()).collect_vec();
        let complete = conjunction(variables.iter().map(|(name, _)| ident(name).is_not_null()));
        let mut source = table.select(context, variables).await?;
        if let Some(complete) = complete {
            source.plan = LogicalPlanBuilder::from(source.plan).filter(complete)?.build()?;
        }
        let mut estimates = self.fit_terms(context, &source, &self.predictors).await?;
        if self.offset.is_some() {
            // The null model keeps the offset, so its intercept has no closed form.
            let null = self.fit_terms(context, &source, &Predictors::default()).await?;
            estimates.fit.null_deviance = null.fit.deviance;
        }
        Ok(estimates)
    }

    /// `source` has a column for each variable, and no NULLs.
    async fn fit_terms(
        &self,
        context: &PassContext,
        source: &Source,
        predictors: &Predictors,
    ) -> Result<Estimates> {
        let key_type = |factor: &Predictor| -> Result<DataType> {
            let own = value_type(&source.data_type(&factor.name)?).clone();
            Ok(if own.is_string() { DataType::Utf8View } else { own })
        };
        let types: Vec<DataType> = predictors.factors().map(key_type).try_collect()?;
        let inputs = chain!(
            [source.weights(), number(&self.response.0)],
            predictors.numbers().map(|predictor| number(&predictor.name)),
            self.offset.iter().map(|(name, _)| number(name)),
            izip!(predictors.factors(), &types).map(|(factor, to)| cast(ident(&factor.name), to.clone()))
        )
        .collect_vec();
        let offset = self.offset.as_ref().map(|_| predictors.numbers().count());
        let model = Specification { response: self.model, products: predictors.products(), offset };

        let most = context.settings().max_terms;
        let pass = SummaryPass { model: model.clone(), factors: Distinct { columns: types.len(), most } };
        let (summary, levels) = source.fold(context, inputs.clone(), pass).await?;
        let levels = levels.into_iter().map(Vec::from_iter).collect_vec();
        let mut values = vec![];
        for (data_type, keys) in izip!(&types, &levels) {
            values.extend(keys::values(slice::from_ref(data_type), keys.iter().map(Vec::as_slice))?);
        }
        let names = predictors.names(&values, most)?;

        let mut scoring =
            Scoring::new(model, summary, levels.iter().map(Vec::len).collect()).map_err(from_numerics)?;
        loop {
            let pass = SumsPass { trial: scoring.trial().clone(), levels: levels.clone() };
            let sums = source.fold(context, inputs.clone(), pass).await?;
            let (advanced, fit) = context
                .compute(move |control| {
                    let fit = scoring.advance(&sums, control).map_err(from_numerics)?;
                    Ok((scoring, fit))
                })
                .await?;
            match fit {
                Some(fit) => return Ok(Estimates { names, fit }),
                None => scoring = advanced,
            }
        }
    }
}
