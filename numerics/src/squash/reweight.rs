//! New weights for a sample, so that its basis sums are those of its region.
//!
//! Both methods stay as near to the sampling weights as they can, and both have a convex dual with one
//! multiplier per function, which damped Newton steps minimize.

use itertools::{Itertools, izip};

use super::chart::{Chart, Space};
use super::gram::{combine_rows, solve_damped, squared_length};
use super::rows::Rows;
use crate::{Control, Result};

const USUAL_STEPS: f64 = 10.0;
const MAX_STEPS: usize = 100;
/// Sums match when each is this close, in units of its function's root mean square.
const TOLERANCE: f64 = 1e-11;
/// Least squares: the cost of unequal weights beside a squared error in a mean, and how much more each
/// further degree gives way. Without it, sums out of the sample's reach would leave only a few rows.
const RIDGE: f64 = 1e-8;
const RIDGE_PER_DEGREE: f64 = 100.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Criterion {
    /// The least squared error of the sums, with a slight penalty on the weights' entropy.
    LeastSquares,
    /// The greatest Σ log(weight) among the weights that match.
    EmpiricalLikelihood,
}

impl Criterion {
    /// A row's term of the dual, the factor for its weight, and the term's curvature.
    fn at(self, score: f64) -> [f64; 3] {
        match self {
            Self::LeastSquares => [score.exp(); 3],
            Self::EmpiricalLikelihood if score >= 1.0 => [f64::INFINITY; 3],
            Self::EmpiricalLikelihood => [-(-score).ln_1p(), (1.0 - score).recip(), (1.0 - score).powi(-2)],
        }
    }
}

/// `sample` with the sums of `region`. Only empirical likelihood can fail, which gives `None`.
pub(super) fn reweight(
    space: &Space,
    region: &Rows,
    sample: &Rows,
    criterion: Criterion,
    control: &Control,
) -> Result<Option<Rows>> {
    if sample.is_empty() {
        return Ok(None);
    }
    let (count, total) = (sample.len(), region.total_weight());
    let mut result = sample.clone();
    result.scale_to(total);
    let priors = result.weights.iter().map(|weight| weight / total).collect_vec();
    let mut both = result.clone();
    both.append(region);
    let chart = Chart::new(space, &both);
    // The features and a scaled copy, then a Gram matrix and its factor.
    let _memory = control.hold(chart.bytes_of_values(both.len() + chart.functions.len()))?;
    let (features, degrees) = (centred_features(&chart, &both, count), &chart.functions.degrees[1..]);
    if degrees.is_empty() {
        return Ok(Some(result));
    }
    // Scaling a function down is the same as raising its ridge.
    let (features, ridge) = match criterion {
        Criterion::LeastSquares => {
            let scales = degrees.iter().map(|&degree| RIDGE_PER_DEGREE.powf((1.0 - degree as f64) / 2.0));
            (izip!(features, scales).flat_map(|(f, s)| f.into_iter().map(move |v| v * s)).collect(), RIDGE)
        }
        Criterion::EmpiricalLikelihood => (features.concat(), 0.0),
    };
    let dual = |multipliers: &[f64]| {
        let terms = combine_rows(&features, multipliers).into_iter().map(|s| criterion.at(s)).collect_vec();
        let value: f64 = izip!(&terms, &priors).map(|(term, prior)| term[0] * prior).sum();
        (value + ridge * squared_length(multipliers) / 2.0, terms)
    };
    let mut multipliers = vec![0.0; degrees.len()];
    let (mut value, mut terms) = dual(&multipliers);
    let mut matched = false;
    for _ in 0..MAX_STEPS {
        control.check()?;
        control.advance((1.0 - control.done()) / USUAL_STEPS);
        let weights = izip!(&terms, &priors).map(|(term, prior)| term[1] * prior).collect_vec();
        let slope = |(f, m): (&[f64], &f64)| izip!(f, &weights).map(|(f, w)| f * w).sum::<f64>() + ridge * m;
        let gradient = features.chunks_exact(count).zip(&multipliers).map(slope).collect_vec();
        let mass: f64 = weights.iter().sum();
        matched = gradient.iter().all(|slope| slope.abs() <= TOLERANCE * mass);
        if matched {
            break;
        }
        let roots = izip!(&terms, &priors).map(|(term, prior)| (term[2] * prior).sqrt()).collect_vec();
        let scaled = izip!(&features, roots.iter().cycle()).map(|(f, root)| f * root).collect_vec();
        let Some(step) = solve_damped(&scaled, ridge.max(f64::MIN_POSITIVE), &gradient) else { break };
        let trials = (0..40).map(|halvings| {
            let trial =
                izip!(&multipliers, &step).map(|(m, s)| m - s / f64::from(halvings).exp2()).collect_vec();
            (dual(&trial), trial)
        });
        // Near the optimum, the gain is below the rounding of the dual's value.
        let mut better = trials.filter(|((trial, _), _)| *trial <= value + 1e-14 * (1.0 + value.abs()));
        let Some(found) = better.next() else { break };
        ((value, terms), multipliers) = found;
    }
    result.keep(terms.iter().map(|term| term[1]).enumerate());
    result.scale_to(total);
    Ok((matched || criterion == Criterion::LeastSquares).then_some(result))
}

/// Each function but the constant at the sample's rows, less its mean in the region and over its root
/// mean square. `both` holds the `count` rows of the sample, then those of the region.
fn centred_features(chart: &Chart, both: &Rows, count: usize) -> Vec<Vec<f64>> {
    let region_weights = &both.weights[count..];
    let total: f64 = region_weights.iter().sum();
    let mut features = chart.values(chart.coordinates.clone(), both.len()).split_off(1);
    for values in &mut features {
        let mean = izip!(&values[count..], region_weights).map(|(v, w)| v * w).sum::<f64>() / total;
        let squares = izip!(&*values, &both.weights).map(|(v, w)| v * v * w).sum::<f64>() / (2.0 * total);
        values.truncate(count);
        values.iter_mut().for_each(|value| *value = (*value - mean) / squares.sqrt().max(f64::MIN_POSITIVE));
    }
    features
}
