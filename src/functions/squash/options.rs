//! The options of `squash` that do not name columns, and which of them go together.

use datafusion::common::{Result, plan_err};
use synopsis_numerics::DEFAULT_SEED;
use synopsis_numerics::glm::Family;
use synopsis_numerics::squash::{Basis, Method, Options, Regions, Transform};

use super::roles::SquashColumns;
use crate::functions::framework::Arguments;

const METHODS: [(&str, Method); 7] = [
    ("moments", Method::Moments),
    ("subset", Method::Subset),
    ("reweighted", Method::Reweighted),
    ("empirical_likelihood", Method::EmpiricalLikelihood),
    ("likelihood", Method::Likelihood(Family::Gaussian)),
    ("random", Method::Random),
    ("stratified", Method::Stratified),
];
const REGIONS: [(&str, Regions); 5] = [
    ("adaptive", Regions::Adaptive),
    ("rectangles", Regions::Rectangles),
    ("spheres", Regions::Spheres),
    ("wavelet", Regions::Wavelet),
    ("none", Regions::None),
];
const BASES: [(&str, Basis); 3] =
    [("taylor", Basis::Taylor), ("fourier", Basis::Fourier), ("lags", Basis::Lags)];
const TRANSFORMS: [(&str, Transform); 3] =
    [("none", Transform::None), ("log", Transform::Log), ("rank", Transform::Rank)];

/// An option that the method has no use for stays unread, which makes it an error.
pub(super) fn read(arguments: &mut Arguments) -> Result<Options> {
    let mut options = Options::new(arguments.required("order", Arguments::count)?);
    options.points = arguments.count("points")?;
    options.seed = arguments.whole("seed")?.unwrap_or(DEFAULT_SEED);
    options.method = arguments.choice("method", &METHODS)?.unwrap_or_default();
    match options.method {
        Method::Random => options.regions = Regions::None,
        Method::Likelihood(_) => options.method = Method::Likelihood(arguments.family()?),
        _ => options.regions = arguments.choice("regions", &REGIONS)?.unwrap_or_default(),
    }
    options.threshold = arguments.number("threshold")?;
    if !options.method.matches_sums() {
        return Ok(options);
    }
    options.basis = arguments.choice("basis", &BASES)?.unwrap_or_default();
    options.moment_weights = arguments.each("moment_weights", Arguments::number)?;
    if arguments.has_list("transform") {
        let transforms = arguments.each("transform", |a, name| a.choice(name, &TRANSFORMS))?;
        options.column_transforms = transforms.unwrap_or_default();
    } else {
        options.transform = arguments.choice("transform", &TRANSFORMS)?.unwrap_or_default();
    }
    match (arguments.flag("exact")?, options.method) {
        (Some(true), Method::Reweighted) => {
            Err(arguments.error("'reweighted' comes close; 'empirical_likelihood' is exact or fails"))
        }
        (Some(false), Method::Subset | Method::EmpiricalLikelihood) => {
            Err(arguments.error("this method is always exact; 'reweighted' gives real rows that come close"))
        }
        (exact, _) => Ok(Options { exact: exact.unwrap_or(true), ..options }),
    }
}

/// What calls from SQL and from Rust must both satisfy.
pub(super) fn check(options: &Options, columns: &SquashColumns) -> Result<()> {
    if options.order == 0 || options.points == Some(0) {
        return plan_err!("order and points must be at least 1");
    }
    let likelihood = matches!(options.method, Method::Likelihood(_));
    if likelihood != columns.response.is_some() || (!likelihood && columns.predictors.is_some()) {
        return plan_err!("a response and predictors go with the likelihood method, and only with that");
    }
    if let Some(response) = &columns.response {
        if columns.factors.contains(response) {
            return plan_err!("the response {response} cannot be a factor. Leave it out of factors");
        }
        if columns
            .predictors
            .iter()
            .flatten()
            .any(|expr| expr.try_as_col().is_some_and(|c| c.name == *response))
        {
            return plan_err!("the response {response} cannot be a predictor. Leave it out of predictors");
        }
    }
    if let Some(name) =
        columns.factors.iter().find(|name| columns.strata.iter().flatten().any(|s| s == *name))
    {
        return plan_err!("{name} is in both strata and factors. Choose one");
    }
    let is_size = |number: &f64| (0.0..=f64::MAX).contains(number);
    match options.threshold {
        Some(_) if options.regions != Regions::Wavelet => {
            return plan_err!("threshold has no effect without regions => 'wavelet'");
        }
        Some(threshold) if !is_size(&threshold) => return plan_err!("threshold must be a number, 0 or more"),
        _ => {}
    }
    let transforms = options.column_transforms.len();
    if transforms > 0 && columns.continuous.as_ref().map(Vec::len) != Some(transforms) {
        return plan_err!("transform lists {transforms}, so columns must list as many, in the same order");
    }
    match (&options.moment_weights, options.highest_degree()) {
        (Some(_), _) if !options.accepts_closest() => plan_err!(
            "moment_weights has no effect on an exact match. Add exact => false, or method => 'reweighted'"
        ),
        (Some(weights), degrees) if weights.len() != degrees => {
            plan_err!(
                "moment_weights must have one weight for each order from 1 to {degrees}, not {}",
                weights.len()
            )
        }
        (Some(weights), _) if !weights.iter().all(is_size) || weights.iter().all(|&weight| weight == 0.0) => {
            plan_err!("moment_weights must be 0 or more, and not all 0")
        }
        _ => Ok(()),
    }
}
