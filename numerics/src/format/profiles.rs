//! Codes an NMF model bit for bit, which is cheap once its numbers are rounded.
//!
//! A column's entry at its likeliest member is left out if it is just what the others leave.

use itertools::Itertools;
use ndarray::Array2;

use super::coder::Coder;
use super::predictor::{Contexts, Kind, half_octaves};
use crate::Result;
use crate::base::error::require;
use crate::base::float::exponent;
use crate::models::nmf::{Effects, Factors, Nmf, likeliest, remainder};
use crate::table::Link;

pub(super) fn nmf(coder: &mut Coder, shape: &[usize], measures: usize, given: Option<&Nmf>) -> Result<Nmf> {
    let components = coder.length(given.map_or(0, Nmf::components), 1)?;
    coder.forget(shape.iter().sum::<usize>().saturating_mul(components));
    require(components > 0, "its model has no components")?;
    let facts = factors(coder, shape, components, given.map(|nmf| &nmf.facts))?;
    let measure = |m| effects(coder, shape, &facts, m, given.map(|nmf| &nmf.measures[m]));
    Ok(Nmf { measures: (0..measures).map(measure).try_collect()?, facts })
}

fn floats(coder: &mut Coder, length: usize, given: Option<&Vec<f64>>) -> Result<Vec<f64>> {
    let mut usual = 0;
    let float = |at: usize| {
        let value =
            coder.float(Contexts::plain(Kind::Float), [usual, 0], given.map_or(0.0, |values| values[at]))?;
        usual = exponent(value);
        Ok(value)
    };
    (0..length).map(float).collect()
}

fn factors(
    coder: &mut Coder,
    shape: &[usize],
    components: usize,
    given: Option<&Factors>,
) -> Result<Factors> {
    coder.spend(shape.iter().sum(), components)?;
    let total = coder.plain_float(given.map_or(0.0, |factors| factors.total))?;
    let weights = floats(coder, components, given.map(|factors| &factors.weights))?;
    let mut profiles = shape.iter().map(|&members| Array2::zeros((members, components))).collect_vec();
    for (m, weight) in weights.iter().enumerate() {
        let size = exponent(weight * total);
        let mut previous_top = 0;
        for (d, profile) in profiles.iter_mut().enumerate() {
            let given = given.map(|factors| factors.profiles[d].column(m));
            let top = coder.index(given.map_or(0, likeliest), shape[d])?;
            let (mut seen, mut held) = (0, 0.0);
            for member in (0..shape[d]).filter(|&member| member != top) {
                let [dimension, at, top, previous_top] =
                    [d, member, top, previous_top].map(|index| index as i64);
                let column =
                    [dimension, size, half_octaves(held / (seen as f64 + 1.0)) / 2, 4 * at / shape[d] as i64];
                let contexts = Contexts::new(
                    Kind::Probability,
                    [&[dimension, at, top], &column, &[dimension, at, previous_top]],
                );
                let p = coder.float(contexts, [-1, size], given.map_or(0.0, |column| column[member]))?;
                (seen, held) = (seen + 1, held + f64::from(p > 0.0));
                profile[[member, m]] = p;
            }
            let left = remainder(profile.column(m), None, top);
            profile[[top, m]] = unless_left(coder, left, given.map(|column| column[top]))?;
            previous_top = top;
        }
    }
    // Rounding may carry a probability just past 1.
    let sound = weights.iter().chain(profiles.iter().flatten()).all(|p| (0.0..1.001).contains(p));
    require(sound && total >= 0.0, "a probability in its model is out of range")?;
    Ok(Factors { total, weights, profiles })
}

fn effects(
    coder: &mut Coder,
    shape: &[usize],
    facts: &Factors,
    measure: usize,
    given: Option<&Effects>,
) -> Result<Effects> {
    let components = facts.weights.len();
    coder.spend(shape.iter().sum(), components)?;
    let counts = given.and_then(|effects| effects.counts.as_ref());
    let counts =
        coder.choice(counts.is_some()).then(|| factors(coder, shape, components, counts)).transpose()?;
    let base = counts.as_ref().unwrap_or(facts);
    let means = floats(coder, components, given.map(|effects| &effects.means))?;
    let scales = coder.choice(given.is_some_and(|effects| effects.link.multiplies()));
    let offsets = |(d, profile): (usize, &Array2<f64>)| {
        let given = given.map(|effects| &effects.offsets[d]);
        let exponents =
            given.into_iter().flatten().filter(|&&x| x != 0.0).map(|&x| exponent(x)).collect_vec();
        let usual = exponents.iter().sum::<i64>() / exponents.len().max(1) as i64;
        let usual = coder.signed(Contexts::plain(Kind::Structure), usual).clamp(-1023, 1023);
        let mut offsets = Array2::zeros(profile.dim());
        for (m, column) in profile.columns().into_iter().enumerate() {
            let top = likeliest(column);
            for (member, &p) in column.iter().enumerate().filter(|&(member, _)| member != top) {
                let size = exponent(p * base.weights[m] * base.total);
                let own = [measure, d, usize::from(p > 0.0), member].map(|index| index as i64);
                let contexts = Contexts::new(Kind::Offset, [&[own[0], size], &own[..3], &own]);
                // Apart from the profiles' precisions, which lie around 0.
                let precision = size / 2 + 4096 * (measure as i64 + 1);
                let (offset, to_zero) = (given.map_or(0.0, |all| all[[member, m]]), -means[m]);
                let is_zero = scales && coder.flag(contexts.part(-1), offset.to_bits() == to_zero.to_bits());
                offsets[[member, m]] =
                    if is_zero { to_zero } else { coder.float(contexts, [usual, precision], offset)? };
            }
            let left = remainder(offsets.column(m), Some(column), top);
            offsets[[top, m]] = unless_left(coder, left, given.map(|all| all[[top, m]]))?;
        }
        Ok(offsets)
    };
    let offsets = base.profiles.iter().enumerate().map(offsets).collect::<Result<_>>()?;
    Ok(Effects { counts, means, offsets, link: Link::log_if(scales) })
}

fn unless_left(coder: &mut Coder, left: f64, given: Option<f64>) -> Result<f64> {
    if coder
        .flag(Contexts::plain(Kind::Determined), given.is_some_and(|value| value.to_bits() == left.to_bits()))
    {
        return require(left.is_finite(), "a number in its model is not finite").map(|()| left);
    }
    coder.plain_float(given.unwrap_or(0.0))
}
