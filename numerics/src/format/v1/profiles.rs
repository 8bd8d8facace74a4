//! Reads an NMF. A column's entry at its likeliest member was left out if it is just what the others leave.

use ndarray::Array2;

use super::context_mixer::{Contexts, Kind, scale};
use super::decoder::Decoder;
use crate::Result;
use crate::base::error::require;
use crate::base::float::exponent;
use crate::models::nmf::{Effects, Factors, Nmf, likeliest, remainder};
use crate::table::Link;

pub(super) fn nmf(decoder: &mut Decoder, shape: &[usize], measures: usize) -> Result<Nmf> {
    let components = decoder.length(1)?;
    require(components > 0, "its model has no components")?;
    let facts = factors(decoder, shape, components)?;
    let measures = (0..measures as u64)
        .map(|measure| effects(decoder, shape, &facts, measure))
        .collect::<Result<_>>()?;
    Ok(Nmf { facts, measures })
}

fn floats(decoder: &mut Decoder, length: usize) -> Result<Vec<f64>> {
    let mut usual = 0;
    (0..length)
        .map(|_| decoder.float(Contexts::plain(Kind::Float), [usual, 0]).inspect(|&x| usual = exponent(x)))
        .collect()
}

fn factors(decoder: &mut Decoder, shape: &[usize], components: usize) -> Result<Factors> {
    decoder.spend(shape.iter().sum(), components)?;
    let (total, weights) = (decoder.plain_float()?, floats(decoder, components)?);
    let mut profiles: Vec<_> = shape.iter().map(|&members| Array2::zeros((members, components))).collect();
    for (m, weight) in weights.iter().enumerate() {
        let (size, mut previous_top) = (exponent(weight * total), 0);
        for (d, profile) in (0..).zip(&mut profiles) {
            let members = profile.nrows() as u64;
            let (top, mut held) = (decoder.index(members)? as u64, 0.0);
            for (seen, member) in (0..members).filter(|&member| member != top).enumerate() {
                let column = [d, size as u64, scale(held / (seen as f64 + 1.0)) / 2, 4 * member / members];
                let contexts = Contexts::new(
                    Kind::Probability,
                    [&[d, member, top], &column, &[d, member, previous_top]],
                );
                let p = decoder.float(contexts, [-1, size])?;
                held += f64::from(p > 0.0);
                profile[[member as usize, m]] = p;
            }
            profile[[top as usize, m]] =
                unless_left(decoder, remainder(profile.column(m), None, top as usize))?;
            previous_top = top;
        }
    }
    let sound = weights.iter().chain(profiles.iter().flatten()).all(|p| (0.0..1.001).contains(p));
    require(sound && total >= 0.0, "a probability in its model is out of range")?;
    Ok(Factors { total, weights, profiles })
}

fn effects(decoder: &mut Decoder, shape: &[usize], facts: &Factors, measure: u64) -> Result<Effects> {
    let components = facts.weights.len();
    decoder.spend(shape.iter().sum(), components)?;
    let counts = decoder.choice().then(|| factors(decoder, shape, components)).transpose()?;
    let (base, means, scales) =
        (counts.as_ref().unwrap_or(facts), floats(decoder, components)?, decoder.choice());
    let offsets = |(d, profile): (u64, &Array2<f64>)| {
        let usual = decoder.signed(Contexts::plain(Kind::Structure)).clamp(-1023, 1023);
        let mut offsets = Array2::zeros(profile.dim());
        for (m, column) in profile.columns().into_iter().enumerate() {
            let top = likeliest(column);
            for (member, &p) in column.iter().enumerate().filter(|&(member, _)| member != top) {
                let (size, own) = (
                    exponent(p * base.weights[m] * base.total),
                    [measure, d, u64::from(p > 0.0), member as u64],
                );
                let contexts = Contexts::new(Kind::Offset, [&[measure, size as u64], &own[..3], &own]);
                offsets[[member, m]] = if scales && decoder.flag(contexts.part(u64::MAX)) {
                    -means[m]
                } else {
                    decoder.float(contexts, [usual, size / 2 + 4096 * (measure as i64 + 1)])?
                };
            }
            offsets[[top, m]] = unless_left(decoder, remainder(offsets.column(m), Some(column), top))?;
        }
        Ok(offsets)
    };
    let offsets = (0..).zip(&base.profiles).map(offsets).collect::<Result<_>>()?;
    Ok(Effects { counts, means, offsets, link: Link::log_if(scales) })
}

fn unless_left(decoder: &mut Decoder, left: f64) -> Result<f64> {
    if decoder.flag(Contexts::plain(Kind::Determined)) {
        return require(left.is_finite(), "a number in its model is not finite").map(|()| left);
    }
    decoder.plain_float()
}
