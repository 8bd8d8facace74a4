//! Codes a cube's levels and its measures' roles, and its exceptions.

use super::coder::Coder;
use super::margins::describe;
use super::predictor::{Contexts, Kind};
use super::tables::table;
use crate::Result;
use crate::base::error::require;
use crate::error_model::Exceptions;
use crate::table::{Cells, DimensionKind, Dims, Entry, Margin, Role, Schema};

const KINDS: [DimensionKind; 3] = [DimensionKind::Category, DimensionKind::Number, DimensionKind::Time];

pub(super) fn schema(
    coder: &mut Coder,
    shape: &[usize],
    measures: usize,
    given: Option<&Schema>,
) -> Result<Schema> {
    shape.iter().try_for_each(|&members| coder.spend(members, 1))?;
    let kind = |d: usize| {
        let (kind, single_valued) = given.map_or((KINDS[0], true), |schema| schema.kinds[d]);
        let kind = coder.index(KINDS.iter().position(|&other| other == kind).unwrap_or(0), KINDS.len())?;
        Ok((KINDS[kind], coder.choice(single_valued)))
    };
    let kinds = (0..shape.len()).map(kind).collect::<Result<_>>()?;
    let role = |measure: usize| {
        let code = match given.map(|schema| schema.roles[measure]) {
            None | Some(Role::Modelled) => 0,
            Some(Role::Optional) => 1,
            Some(Role::OfDimension(d)) => 2 + d,
        };
        Ok(match coder.index(code, 2 + shape.len())? {
            0 => Role::Modelled,
            1 => Role::Optional,
            code => Role::OfDimension(code - 2),
        })
    };
    let roles: Vec<_> = (0..measures).map(role).collect::<Result<_>>()?;
    let levels = coder.list(given.map(|schema| &schema.levels[..]), |coder, given| {
        let dimension = coder.index(given.map_or(0, |level| level.0), shape.len())?;
        coder.spend(shape[dimension], 1)?;
        Ok((dimension, level(coder, shape[dimension], given.map(|level| &level.1[..]))?))
    })?;
    let is_flat = levels.is_empty() && roles.iter().all(|&role| role == Role::Modelled);
    let room = Dims::CAPACITY - usize::from(!levels.is_empty());
    require(is_flat || shape.len() + levels.len() <= room, "its model has too many levels")?;
    Ok(Schema::new(shape, kinds, levels, roles))
}

/// Runs of members that share a member of the level, which are numbered as they first occur.
fn level(coder: &mut Coder, members: usize, given: Option<&[u32]>) -> Result<Vec<u32>> {
    coder.forget(members);
    let (mut of_member, mut seen, mut last, mut last_length) = (Vec::with_capacity(members), 0, u64::MAX, 0);
    while of_member.len() < members {
        let run =
            given.and_then(|given| given[of_member.len()..].chunk_by(|a, b| a == b).next()).unwrap_or(&[0]);
        let (member, next) = (u64::from(run[0]), last.wrapping_add(1));
        let contexts =
            Contexts::new(Kind::Member, [&[i64::from(next == seen)], &[last as i64], &[last_length as i64]]);
        last = if coder.flag(contexts.part(0), member == next) {
            next
        } else {
            seen.wrapping_sub(coder.number(contexts.part(1), seen.wrapping_sub(member)))
        };
        if !coder.flag(contexts.part(2), run.len() as u64 == last_length) {
            last_length = coder.number(contexts.part(3), run.len() as u64);
        }
        require(
            last <= seen && (1..=(members - of_member.len()) as u64).contains(&last_length),
            "a level is out of range",
        )?;
        seen += u64::from(last == seen);
        of_member.resize(of_member.len() + last_length as usize, last as u32);
    }
    Ok(of_member)
}

/// A correction's table has its sizes as its facts, and their signs follow.
pub(super) fn exceptions(
    coder: &mut Coder,
    schema: &Schema,
    given: Option<&Exceptions>,
) -> Result<Exceptions> {
    let checked = coder.index(given.map_or(0, |exceptions| exceptions.checked), schema.width() + 1)?;
    let corrections = coder.list(given.map(|exceptions| &exceptions.corrections[..]), |coder, given| {
        let entry = describe(coder, &schema.shape, 0, &[], given.map(Entry::describing).as_ref())?;
        let sizes = given.map(|given| Cells {
            facts: given.cells.facts.iter().map(|x| x.abs()).collect(),
            ..given.cells.clone()
        });
        let mut cells = table(coder, &entry, &schema.shape, &[], sizes.as_ref())?;
        for (row, size) in cells.facts.iter_mut().enumerate() {
            *size *= if coder.choice(given.is_some_and(|given| given.cells.facts[row] < 0.0)) {
                -1.0
            } else {
                1.0
            };
        }
        Ok(Margin { dimensions: entry.dimensions, cells })
    })?;
    require(
        corrections.is_empty() || schema.shape.len() <= Dims::CAPACITY,
        "its model has too many dimensions",
    )?;
    Ok(Exceptions { checked, corrections })
}

/// The bytes of exceptions in a file.
pub(crate) fn exceptions_size(schema: &Schema, given: &Exceptions) -> Result<usize> {
    let mut coder = Coder::writer();
    exceptions(&mut coder, schema, Some(given))?;
    Ok(coder.into_section().len())
}
