//! Codes a set of margins as a directory, and a block for each that is decoded on first use.
//!
//! A block needs those of the margins that hold its faces, and no others.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::{Itertools, izip};
use rayon::prelude::*;

use super::coder::Coder;
use super::predictor::{Contexts, Kind};
use super::tables::{Face, MOST_POSSIBLE, POSSIBLE_PER_ROW, is_dense, table};
use super::values::units;
use crate::base::error::require;
use crate::base::lazy::cached;
use crate::table::{Cells, Dims, Entry, Margin, MarginSet, Value, maximal};
use crate::{Error, Result};

/// A margin of more dimensions has no faces.
const WIDEST: usize = 16;
const MOST_FACES: usize = 12;
/// What a table costs to keep, in values.
const UPKEEP: usize = 256;
const KINDS: [Value; 4] = [Value::Count(0), Value::Sum(0), Value::Min(0), Value::Max(0)];

/// Adds a margin to a set, after a *scaffold* if it needs one: a margin that serves only as its parent.
pub(crate) fn push(set: &mut MarginSet, margin: Margin) {
    push_entry(set, margin, false);
}

fn push_entry(set: &mut MarginSet, margin: Margin, is_scaffold: bool) {
    if let Some(parent) = scaffold(set, &margin) {
        push_entry(set, parent, true);
    }
    set.push(margin, is_scaffold);
}

fn has_faces(set: &MarginSet, dimensions: &[usize], rows: usize) -> bool {
    dimensions.len() <= WIDEST && rows <= MOST_POSSIBLE && set.schema.shape.len() <= Dims::CAPACITY
}

/// It has only the value columns that are whole in some unit, since others predict next to nothing.
fn scaffold(set: &MarginSet, margin: &Margin) -> Option<Margin> {
    let dims = (margin.dimensions.len() > 1 && has_faces(set, &margin.dimensions, margin.cells.len()))
        .then(|| margin.dims())?;
    if set.entries.iter().any(|entry| (dims - set.schema.closure(entry.dims())).len() <= 1) {
        return None;
    }
    let last = dims.iter().min_by_key(|&d| set.schema.shape[d])?;
    let mut parent = margin.part(&(dims - Dims::one(last)).iter().collect_vec()).into_owned();
    let units = margin.cells.numbers().map(|values| units(values)).collect_vec();
    for (sums, units) in izip!(parent.cells.numbers_mut(), &units) {
        units.inspect(|units| sums.iter_mut().for_each(|x| *x = (*x * units).round() / units));
    }
    let mut is_whole = units[1..].iter().map(Option::is_some);
    parent.cells.values.retain(|column| is_whole.next() == Some(true) && !column.value.is_extreme());
    is_dense(margin.cells.len(), parent.cells.len(), set.schema.shape[last]).then_some(parent)
}

/// For the facts and each value column, the largest parts of a margin that earlier ones hold, each with the smallest
/// of those.
fn faces<'a>(set: &'a MarginSet, entry: &Entry) -> Vec<(Dims, &'a Entry)> {
    if !has_faces(set, &entry.dimensions, entry.rows) {
        return vec![];
    }
    let dims = set.schema.closure(entry.dims());
    let earlier = set.entries[..entry.place]
        .iter()
        .filter(|other| other.rows / POSSIBLE_PER_ROW <= entry.rows + UPKEEP);
    let earlier = earlier
        .map(|other| (set.schema.closure(other.dims()) & dims, other.as_ref()))
        .filter(|(part, _)| !part.is_empty())
        .collect_vec();
    let holders = |value: Option<&Value>| {
        earlier
            .iter()
            .positions(|(_, other)| value.is_none_or(|value| other.values.contains(value)))
            .collect_vec()
    };
    let faces = |holders: Vec<usize>| {
        let holders = holders.into_iter().map(|at| earlier[at]).collect_vec();
        let smallest = |part: Dims| {
            let covering = holders.iter().filter(|(held, _)| held.covers(part)).map(|&(_, other)| other);
            (
                part,
                covering.min_by_key(|other| (other.rows, other.dimensions.len())).expect("it is part of one"),
            )
        };
        maximal(holders.iter().map(|&(part, _)| part).unique())
            .into_iter()
            .take(MOST_FACES)
            .map(smallest)
            .collect_vec()
    };
    let columns = [None].into_iter().chain(entry.values.iter().map(Some));
    columns
        .map(holders)
        .unique()
        .flat_map(faces)
        .unique_by(|(part, other)| (*part, other.place))
        .take(2 * MOST_FACES)
        .collect()
}

fn block(coder: &mut Coder, set: &MarginSet, entry: &Entry, given: Option<&Cells>) -> Result<Cells> {
    let face = |(part, holder): (Dims, &Entry)| {
        let part = set.schema.finest(part);
        let (columns, levels) =
            part.iter().map(|attribute| set.schema.source(&entry.dimensions, attribute)).unzip();
        Ok(Face { columns, levels, cells: set.part(holder, part, &entry.values)? })
    };
    let faces: Vec<_> = faces(set, entry).into_iter().map(face).collect::<Result<_>>()?;
    let cells = table(coder, entry, &set.schema.shape, &faces, given).map_err(Error::damaged)?;
    require(cells.has_sound_counts(), "a margin's counts are out of range")
        .map_err(Error::damaged)
        .map(|()| cells)
}

fn encoded<'a>(set: &MarginSet, entry: &'a Entry) -> Result<&'a Vec<u8>> {
    cached(&entry.encoded, || {
        let mut coder = Coder::writer();
        block(&mut coder, set, entry, Some(&set.read(entry)?.cells))?;
        Ok(coder.into_block())
    })
}

fn decode(set: &MarginSet, entry: &Entry) -> Result<Cells> {
    // The margins that it rests on are decoded oldest first, so that no chain of them can overflow the stack.
    let (mut needed, mut pending) = (BTreeSet::new(), vec![entry]);
    while let Some(next) = pending.pop() {
        let holders = faces(set, next).into_iter().map(|(_, holder)| holder);
        pending
            .extend(holders.filter(|holder| holder.decoded.get().is_none() && needed.insert(holder.place)));
    }
    needed.into_iter().try_for_each(|place| set.read(&set.entries[place]).map(drop))?;
    block(&mut Coder::block_reader(encoded(set, entry)?), set, entry, None)
}

/// Codes the margins that are not coded yet, in parallel.
fn encode_all(set: &MarginSet) -> Result<()> {
    let fresh = set.entries.iter().filter(|entry| entry.encoded.get().is_none()).collect_vec();
    fresh.par_iter().try_for_each(|entry| encoded(set, entry).map(drop))
}

/// About the bytes that the set takes in a file.
pub(crate) fn margins_size(set: &MarginSet) -> Result<usize> {
    encode_all(set)?;
    set.entries.iter().map(|entry| Ok(encoded(set, entry)?.len() + 3 + entry.dimensions.len() / 2)).sum()
}

/// All of an entry but its cells. Its value columns are cheap if they are the `usual` ones.
pub(super) fn describe(
    coder: &mut Coder,
    shape: &[usize],
    measures: usize,
    usual: &[Value],
    given: Option<&Entry>,
) -> Result<Entry> {
    let dimension = |coder: &mut Coder, d: Option<&usize>| coder.index(d.copied().unwrap_or(0), shape.len());
    let dimensions = coder.list(given.map(|entry| &entry.dimensions[..]), dimension)?;
    require(
        !dimensions.is_empty() && dimensions.is_sorted_by(|a, b| a < b),
        "a table's dimensions are out of order",
    )?;
    let value = |coder: &mut Coder, value: Option<&Value>| {
        let kind = KINDS.iter().position(|&kind| Some(kind) == value.map(|value| value.of(0)));
        let kind = KINDS[coder.index(kind.unwrap_or(0), KINDS.len())?];
        Ok(kind.of(coder.index(value.map_or(0, |value| value.measure()), measures)?))
    };
    let values = match coder
        .flag(Contexts::plain(Kind::Determined), given.is_some_and(|entry| entry.values == usual))
    {
        true => usual.to_vec(),
        false => coder.list(given.map(|entry| &entry.values[..]), value)?,
    };
    let rows = coder.length(given.map_or(0, |entry| entry.rows), 1 + dimensions.len() + values.len())?;
    coder.spend(UPKEEP, 1 + values.len())?;
    require(rows > 0 && values.iter().all_unique(), "a table is empty or repeats a column")?;
    let is_scaffold = coder.choice(given.is_some_and(|entry| entry.is_scaffold));
    Ok(Entry { dimensions, rows, values, is_scaffold, ..Entry::default() })
}

/// The margins that follow those of `base`.
pub(super) fn margins(
    coder: &mut Coder,
    mut base: MarginSet,
    given: Option<&MarginSet>,
) -> Result<MarginSet> {
    given.map(encode_all).transpose()?;
    let (measures, all) = (base.schema.roles.len(), Value::totals(base.schema.modelled()));
    coder.list(given.map(|set| &set.entries[base.entries.len()..]), |coder, given| {
        let given = given.map(Arc::as_ref);
        let entry = describe(coder, &base.schema.shape, measures, &all, given)?;
        let has_count = |value: &Value| {
            !matches!(value, Value::Sum(_)) || entry.values.contains(&Value::Count(value.measure()))
        };
        require(
            entry.is_scaffold || entry.values.iter().all(has_count),
            "a margin has sums without their counts",
        )?;
        let encoded =
            coder.block(given.and_then(|entry| entry.encoded.get()).map_or(&[], Vec::as_slice))?.into();
        base.entries.push(Arc::new(Entry {
            place: base.entries.len(),
            encoded,
            decode: Some(decode),
            ..entry
        }));
        Ok(())
    })?;
    base.validate().map(|()| base)
}
