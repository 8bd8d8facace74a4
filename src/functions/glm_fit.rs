//! `glm_fit(table, response, predictors)`: a generalized linear model with frequency weights.

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, cast};
use itertools::{Itertools, chain};
use synopsis_numerics::glm::{Family, Fit, Flaw, Link, ResponseModel, Term};

use super::framework::call::{Rows, one_batch};
use super::framework::report::{Cell, Report};
use super::framework::{Arguments, Call, Function};
use crate::columns::numbers::value_type;
use crate::exec::PassContext;
use crate::regression::{Predictor, Regression};
use crate::rows::Source;

pub(super) const FUNCTION: Function = Function {
    name: "glm_fit",
    example: "glm_fit(flights, delay > 15, [distance, hour], family => 'binomial')",
    positional: &["table", "response", "predictors"],
    options: &["family", "link", "offset", "robust", "weight"],
    plan,
};

/// Each family, and whether it is a quasi-likelihood.
const FAMILIES: [(&str, (Family, bool)); 6] = [
    ("gaussian", (Family::Gaussian, false)),
    ("binomial", (Family::Binomial, false)),
    ("poisson", (Family::Poisson, false)),
    ("gamma", (Family::Gamma, false)),
    ("quasibinomial", (Family::Binomial, true)),
    ("quasipoisson", (Family::Poisson, true)),
];

const LINKS: [(&str, Link); 7] = [
    ("identity", Link::Identity),
    ("log", Link::Log),
    ("inverse", Link::Inverse),
    ("sqrt", Link::Sqrt),
    ("logit", Link::Logit),
    ("probit", Link::Probit),
    ("cloglog", Link::Cloglog),
];

fn report<'a>() -> Report<(&'a String, &'a Term, &'a Fit)> {
    Report(vec![
        ("term", Cell::Text(|(name, ..)| Some(name.to_string()))),
        ("estimate", Cell::Number(|(_, term, _)| term.estimate)),
        ("std_error", Cell::Number(|(_, term, _)| term.std_error)),
        ("p_value", Cell::Number(|(_, term, _)| term.p_value)),
        ("n", Cell::Number(|(.., fit)| Some(fit.facts))),
        ("converged", Cell::Flag(|(.., fit)| Some(fit.converged))),
        ("note", Cell::Text(|(_, term, fit)| note(term, fit))),
        ("deviance", Cell::Number(|(.., fit)| Some(fit.deviance))),
        ("null_deviance", Cell::Number(|(.., fit)| Some(fit.null_deviance))),
        ("df_residual", Cell::Number(|(.., fit)| Some(fit.df_residual))),
        ("aic", Cell::Number(|(.., fit)| fit.aic)),
        ("dispersion", Cell::Number(|(.., fit)| fit.dispersion)),
    ])
}

fn note(term: &Term, fit: &Fit) -> Option<String> {
    match term.flaw {
        Some(Flaw::Collinear) => Some("collinear with earlier terms".into()),
        Some(Flaw::Diverging) => Some("separation: no finite estimate".into()),
        None => fit.overdispersion.map(|ratio| {
            format!(
                "overdispersion of {ratio:.1} makes std_error too small: use a quasi family or robust => true"
            )
        }),
    }
}

fn plan(arguments: &mut Arguments) -> Result<Call> {
    let table = arguments.required("table", Arguments::rows)?;
    let schema = table.schema();
    let response = arguments.required("response", |arguments, _| arguments.response(schema))?;
    let offset = arguments.numeric_variable("offset", schema)?;
    let weight = arguments.weight(schema)?.map(|column| column.name);

    let read = chain!([&response], &offset).flat_map(|(_, expr)| expr.column_refs());
    let used = chain!(read.map(|column| &column.name), &weight).collect_vec();
    let predictors =
        arguments.required("predictors", |arguments, name| arguments.model_terms(name, schema, &used))?;
    let regression = Regression { model: response_model(arguments)?, response, predictors, offset };
    Ok(Call::new(report().schema(), (Source::new(table.plan, weight), regression), run))
}

fn response_model(arguments: &mut Arguments) -> Result<ResponseModel> {
    let (family, quasi) = arguments.choice("family", &FAMILIES)?.unwrap_or_default();
    let links = LINKS.into_iter().filter(|(_, link)| family.links().contains(link)).collect_vec();
    let link = arguments.choice("link", &links)?.unwrap_or(family.links()[0]);
    Ok(ResponseModel { family, link, quasi, robust: arguments.flag("robust")?.unwrap_or(false) })
}

async fn run((table, regression): (Source, Regression), context: PassContext) -> Result<Rows> {
    let found = regression.fit(&context, &table).await?;
    let rows = found.names.iter().zip(&found.fit.terms).map(|(name, term)| (name, term, &found.fit));
    Ok(one_batch(report().columns(&rows.collect_vec())))
}

/// The regression arguments of the squashing functions, which take lists and the three classic families.
impl Arguments<'_> {
    pub(super) fn family(&mut self) -> Result<Family> {
        Ok(self.choice("family", &FAMILIES[..3])?.unwrap_or_default().0)
    }

    pub(super) fn response(&mut self, schema: &DFSchema) -> Result<Option<(String, Expr)>> {
        self.numeric_variable("response", schema)
    }

    /// Factors come as text.
    pub(super) fn predictors(&mut self, schema: &DFSchema) -> Result<Option<Vec<(String, Expr)>>> {
        let Some(written) = self.take("predictors") else { return Ok(None) };
        let mut predictors = vec![];
        for item in self.list("predictors", written)? {
            let Predictor { name, expr, is_factor } = self.predictor("predictors", item, schema)?;
            let needs_cast = is_factor && !value_type(&expr.get_type(schema)?).is_string();
            predictors.push((name, if needs_cast { cast(expr, DataType::Utf8View) } else { expr }));
        }
        Ok(Some(predictors))
    }
}
