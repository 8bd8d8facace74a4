//! What a request's errors depend on, beside its dimensions and its groups' sizes.
//!
//! - How close it is to one that a stored margin answers exactly. A margin at a coarser level leaves only the members
//!   that the request cuts to be estimated. One that lacks a filter's dimension leaves only those that it excludes.
//! - How many members it adds up in each group. Their errors are correlated, and so cancel less than noise would.

use itertools::{Itertools, izip};

use super::group_ids::sum_by;
use super::margin_set::{Entry, MarginSet};
use super::request::{Axis, Request};
use super::schema::{Role, Schema};
use super::values::Value;
use crate::Result;
use crate::base::float::ratio;

/// The most halvings of the estimated share that count, since a filter on another dimension can concentrate it.
/// The constants here give a stored surface its meaning, so they are part of the file format.
const MOST_HALVINGS: u8 = 6;
/// Going through a longer list of members would slow every query on it.
const MOST_MEMBERS: usize = 4096;
/// Probes see only a sample of a longer list, so they cannot learn what excluding a few of its members does.
const MOST_PROBED: usize = 32;
const EXACT: u8 = u8::MAX;
/// A level of n members leaves about this over n of a measure's variation to its members' means.
const SPREAD_IN_MEMBERS: f64 = 4.0;

/// The default is as far as can be, and adds up nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Closeness {
    /// Those of the facts, and then of each measure.
    halvings: Vec<u8>,
    /// The binary logarithm of the members in a group, of the axes that have levels and of the others.
    pub breadth: [u8; 2],
}

impl Closeness {
    pub fn of(request: &Request, margins: &MarginSet) -> Result<Self> {
        let schema = &margins.schema;
        let (mut cut, mut excluded, mut members) = (vec![1.0; schema.shape.len()], vec![], [1.0_f64; 2]);
        for axis in &request.axes {
            cut[axis.dimension] = 0.0;
            if !Self::reads_members(schema, axis.dimension) {
                excluded.push(1.0);
                continue;
            }
            let one_way = margins.one_way(axis.dimension, &[])?;
            let facts = sum_by(&one_way.codes[0], one_way.shape[0], &one_way.facts);
            for level in schema.attributes(axis.dimension).skip(1) {
                cut[level] = cut_share(axis, &facts, &schema.of_member(level), schema.shape[level]);
            }
            let kept: f64 = axis.kept().map(|(member, _)| facts[member]).sum();
            excluded.push(if axis.classes == 1 && axis.class_of.len() <= MOST_PROBED {
                (one_way.total() / kept - 1.0).max(f64::MIN_POSITIVE)
            } else {
                1.0
            });
            let is_flat = schema.attributes(axis.dimension).count() == 1;
            members[usize::from(is_flat)] *= axis.kept().count() as f64 / axis.classes as f64;
        }
        let share = |entry: &Entry| {
            let of_axis = |(axis, &excluded): (&Axis, &f64)| {
                let own = entry.dimensions.iter().find(|&&a| schema.dimension(a) == axis.dimension);
                own.map_or(excluded, |&attribute| cut[attribute])
            };
            Some(izip!(&request.axes, &excluded).map(of_axis).sum::<f64>()).filter(|&share| share < 1.0)
        };
        let near = margins.iter().filter_map(|entry| Some((entry, share(entry)?))).collect_vec();
        let halvings = |value: Option<Value>| {
            let of_entry = |&(entry, share): &(&Entry, f64)| match value
                .filter(|&value| !margins.knows(entry, value))
            {
                None => Some(share),
                Some(value) => {
                    let role = schema.roles[value.measure()];
                    let own =
                        entry.dimensions.iter().find(|&&a| role == Role::OfDimension(schema.dimension(a)))?;
                    Some(share + SPREAD_IN_MEMBERS / schema.shape[*own] as f64)
                }
            };
            match near.iter().filter_map(of_entry).fold(1.0, f64::min) {
                0.0 => EXACT,
                share => (-share.log2() as u8).min(MOST_HALVINGS),
            }
        };
        let values = [None].into_iter().chain((0..schema.roles.len()).map(|m| Some(Value::Sum(m))));
        Ok(Self {
            halvings: values.map(halvings).collect(),
            breadth: members.map(|count| count.log2().round() as u8),
        })
    }

    /// Whether it matters which of the dimension's members a request keeps.
    pub fn reads_members(schema: &Schema, dimension: usize) -> bool {
        schema.shape[dimension] <= MOST_MEMBERS || schema.attributes(dimension).count() > 1
    }

    /// How often the estimated share of the facts, or of a measure, can be halved. `None` if they are exact.
    pub fn halvings(&self, measure: Option<usize>) -> Option<u8> {
        Some(self.halvings.get(measure.map_or(0, |measure| measure + 1)).copied().unwrap_or(0))
            .filter(|&own| own != EXACT)
    }

    /// Leaves out all measures but one, which becomes the first.
    pub fn only(&self, measure: Option<usize>) -> Self {
        let kept = [Some(0), measure.map(|measure| measure + 1)];
        Self {
            halvings: kept.into_iter().filter_map(|at| self.halvings.get(at?).copied()).collect(),
            ..*self
        }
    }
}

/// The greatest share of a class's facts that lies in members of a level that have other classes too.
fn cut_share(axis: &Axis, facts: &[f64], of_member: &[u32], members: usize) -> f64 {
    let (mut first, mut is_cut) = (vec![None; members], vec![false; members]);
    for (&member, &class) in izip!(of_member, &axis.class_of) {
        is_cut[member as usize] |= *first[member as usize].get_or_insert(class) != class;
    }
    let (mut all, mut cut) = (vec![0.0; axis.classes], vec![0.0; axis.classes]);
    for (member, class) in axis.kept() {
        all[class] += facts[member];
        cut[class] += facts[member] * f64::from(is_cut[of_member[member] as usize]);
    }
    let least = if is_cut.contains(&true) { f64::MIN_POSITIVE } else { 0.0 };
    izip!(cut, all).map(|(cut, all)| ratio(cut, all)).fold(least, f64::max)
}
