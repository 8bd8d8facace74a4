//! Sorts the bins of an ordered dimension into classes, and cuts those that a query does not treat alike all through.
//!
//! 1. A bin is whole if each of the query's [`steps`] has one value at both of its ends.
//! 2. Any other is searched for the exact places at which the steps change. Where those are too many, evenly spaced
//!    values stand for it.
//! 3. The cube is asked for a cut bin as a class of its own, and its facts are shared out among the pieces by their
//!    widths. All that could lie in a piece or outside it is in doubt.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, Int64Array};
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::or;
use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::logical_expr::Expr;
use itertools::{Itertools, izip};
use synopsis_numerics::{Axis, GroupIds};

use super::classes::{Classes, OnMembers, Piece, rank};
use super::requirements::DimensionUse;
use super::steps::steps;
use crate::columns::members::{decode, has_negative_zero};
use crate::ordered::keys::{from_keys, key_of, number, to_keys, width};

/// Each round of the search splits a span this many ways, so that 16 rounds find any key.
const WAYS: i128 = 16;
/// Past this many places to search for, the search would take longer than the query.
const MOST_SEARCHED: usize = 1000;
/// The values that stand for all bins together, and for one at most. A day then has one in each hour.
const SAMPLES: (usize, usize) = (50_000, 24);
/// A single float has no width, but is not impossible.
const LEAST_SHARE: f64 = 1e-9;

/// Keys of one member, from the first to the last. `None` is NULL.
#[derive(Debug, Clone, Copy)]
struct Span {
    member: u32,
    ends: Option<(i64, i64)>,
    /// Whether the query is known to treat all its values alike.
    is_proven: bool,
}

struct Cutter<'a> {
    on: &'a OnMembers<'a>,
    data_type: &'a DataType,
}

impl Cutter<'_> {
    fn values(&self, spans: &[Span], key: impl Fn(&Span, i64, i64) -> i64) -> Result<ArrayRef> {
        let keys: Int64Array =
            spans.iter().map(|span| span.ends.map(|(low, high)| key(span, low, high))).collect();
        from_keys(&keys, self.data_type)
    }

    /// A value that stands for each span.
    fn examples(&self, spans: &[Span]) -> Result<ArrayRef> {
        self.values(spans, |span, low, high| if span.is_proven { low } else { low.midpoint(high) })
    }

    /// Splits the spans so that each of `exprs` has one value on each.
    fn cut<'e>(&self, spans: Vec<Span>, exprs: impl Iterator<Item = &'e Expr>) -> Result<Vec<Span>> {
        let steps = steps(exprs, self.on.schema())?;
        if steps.is_empty() {
            return Ok(spans);
        }
        let is_wide = |span: &Span| span.is_proven && span.ends.is_some_and(|(low, high)| low < high);
        let (wide, mut done): (Vec<Span>, Vec<Span>) = spans.into_iter().partition(is_wide);
        let compiled: Vec<_> = steps.iter().map(|step| self.on.compile(step)).try_collect()?;
        let differ = |low: &ArrayRef, high: &ArrayRef| -> Result<Vec<bool>> {
            let mut differ = BooleanArray::from(vec![false; low.len()]);
            for step in &compiled {
                differ = or(&differ, &distinct(&step(low)?, &step(high)?)?)?;
            }
            Ok(differ.values().iter().collect())
        };
        let is_cut = |spans: &[Span]| {
            differ(&self.values(spans, |_, low, _| low)?, &self.values(spans, |_, _, high| high)?)
        };
        // A step may fail on values that the table does not have, and then proves nothing.
        let cut_at_all = is_cut(&wide).unwrap_or_else(|_| vec![true; wide.len()]);
        let (cut, whole): (Vec<_>, Vec<_>) =
            wide.into_iter().zip(cut_at_all).partition(|(_, is_cut)| *is_cut);
        done.extend(whole.into_iter().map(|(span, _)| span));
        let cut = cut.into_iter().map(|(span, _)| span).collect_vec();

        let search = || {
            let (mut open, mut found) = (cut.clone(), vec![]);
            while !open.is_empty() {
                let parts =
                    (open.len() <= MOST_SEARCHED).then(|| open.iter().flat_map(split_keys).collect_vec())?;
                let is_cut = is_cut(&parts).ok()?;
                open.clear();
                parts
                    .into_iter()
                    .zip(is_cut)
                    .for_each(|(part, is_cut)| if is_cut { open.push(part) } else { found.push(part) });
            }
            found.sort_by_key(|span| (span.member, span.ends));
            // The search leaves many neighbours that no step tells apart.
            let examples = self.examples(&found).ok()?;
            let pairs = found.len().saturating_sub(1);
            let changes =
                differ(&examples.slice(0, pairs), &examples.slice(found.len() - pairs, pairs)).ok()?;
            let join = |(a, ends_a): (Span, bool), (b, ends_b): (Span, bool)| match a.ends.zip(b.ends) {
                Some(((low, last), (first, high)))
                    if !ends_a && a.member == b.member && last + 1 == first =>
                {
                    Ok((Span { ends: Some((low, high)), ..a }, ends_b))
                }
                _ => Err(((a, ends_a), (b, ends_b))),
            };
            Some(
                found
                    .into_iter()
                    .zip(changes.into_iter().chain([true]))
                    .coalesce(join)
                    .map(|(span, _)| span)
                    .collect_vec(),
            )
        };
        let is_bare = steps.iter().any(|step| matches!(step, Expr::Column(_)));
        match (!is_bare).then(search).flatten() {
            Some(found) => done.extend(found),
            None => done.extend(
                cut.iter().flat_map(|span| self.samples(span, (SAMPLES.0 / cut.len()).clamp(1, SAMPLES.1))),
            ),
        }
        done.sort_by_key(|span| (span.member, span.ends));
        Ok(done)
    }

    /// At most `count` parts of equal widths.
    fn samples(&self, span: &Span, count: usize) -> Vec<Span> {
        let Some((low, high)) = span.ends else { return vec![*span] };
        let (from, length) = (number(low, self.data_type), width(low, high, self.data_type));
        let starts =
            (1..count).map(|part| key_of(from + length * part as f64 / count as f64, self.data_type));
        let starts = [low]
            .into_iter()
            .chain(starts.filter(|start| (low..=high).contains(start)))
            .dedup()
            .collect_vec();
        let lasts = starts.iter().skip(1).map(|next| next - 1).chain([high]);
        starts
            .iter()
            .zip(lasts)
            .map(|(&low, high)| Span { ends: Some((low, high)), is_proven: low == high, ..*span })
            .collect()
    }
}

fn split_keys(span: &Span) -> impl Iterator<Item = Span> + use<> {
    let (span, (low, high)) = (*span, span.ends.unwrap_or_default());
    let start = move |part: i128| i128::from(low) + (i128::from(high) - i128::from(low) + 1) * part / WAYS;
    let parts =
        (0..WAYS).map(move |part| (start(part), start(part + 1) - 1)).filter(|(low, high)| low <= high);
    parts.map(move |(low, high)| Span { ends: Some((low as i64, high as i64)), ..span })
}

impl Classes {
    /// For a dimension whose `members` are the least values of bins that reach up to `highest`.
    pub fn of_bins(
        dimension: usize,
        members: &ArrayRef,
        highest: &ArrayRef,
        used: &DimensionUse,
        on: &OnMembers,
    ) -> Result<Self> {
        let (cutter, data_type) = (Cutter { on, data_type: members.data_type() }, members.data_type());
        let bins =
            izip!(&to_keys(members)?, &to_keys(highest)?).map(|(low, high)| low.zip(high)).collect_vec();
        let spans = (0..).zip(&bins).map(|(member, &ends)| Span { member, ends, is_proven: true }).collect();
        let spans = cutter.cut(spans, used.masks.iter())?;
        let (kept, _) = on.kept(&used.masks, &cutter.examples(&spans)?)?;
        let keys = || used.keys.iter().chain(used.lookups.iter().map(|lookup| &lookup.key));
        let spans = cutter.cut(kept.into_iter().map(|span| spans[span as usize]).collect(), keys())?;

        let values = cutter.examples(&spans)?;
        let codes = on.codes(keys(), &values).filter(|_| !used.wants_ends);
        let is_pooled = codes.is_some() && !has_negative_zero(&values);
        let apart = || GroupIds { of_row: (0..spans.len() as u32).collect(), bound: spans.len() };
        let alike = codes.map_or_else(apart, |codes| rank(spans.len(), &codes));

        // Classes of whole bins come first, so that each has its own position among the examples.
        let (mut class_of, mut class_of_alike) = (vec![Axis::EXCLUDED; bins.len()], vec![None; alike.bound]);
        let (mut examples, mut cut) = (vec![], vec![]);
        for (member, own) in &(0..spans.len()).chunk_by(|&span| spans[span].member as usize) {
            let own = own.collect_vec();
            let (first, last) = (&spans[own[0]], &spans[own[own.len() - 1]]);
            let is_gapless = own
                .windows(2)
                .all(|pair| spans[pair[0]].ends.map(|e| e.1 + 1) == spans[pair[1]].ends.map(|e| e.0));
            let is_whole = first.ends.zip(last.ends).map(|(first, last)| (first.0, last.1)) == bins[member]
                && is_gapless
                && own
                    .iter()
                    .all(|&span| spans[span].is_proven && alike.of_row[span] == alike.of_row[own[0]]);
            if is_whole {
                class_of[member] = *class_of_alike[alike.of_row[own[0]] as usize].get_or_insert_with(|| {
                    examples.push(own[0] as u32);
                    examples.len() as u32 - 1
                });
            } else {
                cut.push((member, own));
            }
        }
        let (whole, mut pieces) = (examples.len(), vec![]);
        for (member, own) in cut {
            class_of[member] = (whole + pieces.len()) as u32;
            let length =
                |ends: Option<(i64, i64)>| ends.map_or(1.0, |(low, high)| width(low, high, data_type));
            let alike_together = own
                .into_iter()
                .sorted_by_key(|&span| alike.of_row[span])
                .chunk_by(|&span| alike.of_row[span]);
            let piece = |spans_alike: Vec<usize>| {
                examples.push(spans_alike[0] as u32);
                let share = spans_alike.iter().map(|&span| length(spans[span].ends)).sum::<f64>()
                    / length(bins[member]);
                Piece {
                    example: examples.len() as u32 - 1,
                    share: if share > LEAST_SHARE { share.min(1.0) } else { LEAST_SHARE },
                }
            };
            pieces.push(alike_together.into_iter().map(|(_, spans)| spans.collect()).map(piece).collect());
        }

        let samples = spans.iter().filter(|span| !span.is_proven).count();
        let ends = |key: fn(&Span, i64, i64) -> i64| decode(&cutter.values(&spans, key)?, examples.clone());
        Ok(Self {
            used: used.clone(),
            axis: Axis { dimension, class_of, classes: whole + pieces.len() },
            ends: used
                .wants_ends
                .then(|| -> Result<_> { Ok([ends(|_, low, _| low)?, ends(|_, _, high| high)?]) })
                .transpose()?,
            examples: decode(&values, examples.clone())?,
            are_distinct: is_pooled && pieces.is_empty(),
            is_finer_than_bins: !used.wants_ends && samples > SAMPLES.1 && 2 * alike.bound > samples,
            pieces: Arc::new(pieces),
        })
    }
}
