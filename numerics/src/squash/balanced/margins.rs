//! The functions whose sums match exactly, and how they are chosen to suit the points.
//!
//! A margin is some basis functions within each group of a grouping, or of two. Group 0 is left out, since
//! its sums follow from those of the others and of the whole table. It is the commonest, so most rows are in
//! few margins.

use std::iter::once;
use std::ops::Range;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::squash::basis::Functions;
use crate::squash::features::Span;

/// With this many points for each function, rows can be picked that match them all with fairly even weights.
pub(super) const POINTS_PER_FUNCTION: f64 = 1.5;
/// Pairs of factors are added while each function has this many points, which keeps the weights even.
const POINTS_PER_PAIR: f64 = 2.5;
/// Even past that, this share of the points goes to the smallest pairs: those of a yes-or-no response.
const LEAST_SHARE_FOR_PAIRS: f64 = 0.1;
/// Further functions gain less, and are added only while each has this many.
const POINTS_PER_EXTRA: f64 = 5.0;
/// Nothing that is not promised is added past this number. The work grows with its cube, and takes about a second there.
const MOST_WITH_OPTIONAL: usize = 1500;

/// What a grouping is, which says what must match in its groups.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// Every basis function.
    Strata,
    /// The totals, and the functions of degree 1.
    NamedFactor,
    /// The same, but short of points the rarest levels keep only their totals.
    DefaultFactor,
    /// The totals: of NULLs, of point masses and of regions.
    Indicator,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Margin {
    grouping: usize,
    groups: Range<usize>,
    /// Another grouping, all of whose groups but 0 divide those of the first, and its number of groups.
    within: Option<(usize, usize)>,
    basis: Range<usize>,
}

impl Margin {
    fn len(&self) -> usize {
        self.groups.len() * self.within.map_or(1, |(_, groups)| groups - 1) * self.basis.len()
    }

    /// The number of a row's group among those that have functions.
    fn position(&self, groups: &[Vec<usize>], row: usize) -> Option<usize> {
        let group = groups[self.grouping][row];
        let position = self.groups.contains(&group).then(|| group - self.groups.start)?;
        match self.within {
            Some((other, count)) => Some(position * (count - 1) + groups[other][row].checked_sub(1)?),
            None => Some(position),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Margins {
    /// Each after the number of its first function. The basis over the whole table comes before them.
    margins: Vec<(usize, Margin)>,
    pub functions: usize,
    /// The functions before this one are promised. The rest are dropped if they cannot be matched.
    pub required: usize,
}

/// What there is to choose from: the basis, and each grouping's kind and number of groups.
pub(super) struct Menu<'a> {
    pub basis: &'a Functions,
    pub groupings: Vec<(Kind, usize)>,
}

impl Menu<'_> {
    /// For each grouping of these kinds, its margin of the basis functions of some degrees.
    fn singles(&self, kinds: &[Kind], degrees: Range<usize>) -> Vec<Margin> {
        let below = |degree: usize| degree.checked_sub(1).map_or(0, |lower| self.basis.up_to_degree(lower));
        let basis = below(degrees.start)..below(degrees.end);
        let margin = |(grouping, &(kind, groups)): (usize, &(Kind, usize))| {
            kinds.contains(&kind).then(|| Margin {
                grouping,
                groups: 1..groups,
                within: None,
                basis: basis.clone(),
            })
        };
        self.groupings.iter().enumerate().filter_map(margin).collect()
    }

    /// The totals of each two groupings that are wanted, given how many of the two are indicators.
    fn pairs(&self, indicators: usize) -> Vec<Margin> {
        let margin = |[a, b]: [usize; 2]| {
            let found = [a, b].iter().filter(|&&number| self.groupings[number].0 == Kind::Indicator).count();
            let (groups, within) = (1..self.groupings[a].1, Some((b, self.groupings[b].1)));
            (found == indicators).then_some(Margin { grouping: a, groups, within, basis: 0..1 })
        };
        (0..self.groupings.len()).array_combinations().filter_map(margin).collect()
    }

    fn totals(&self) -> Vec<Margin> {
        self.singles(&[Kind::Strata, Kind::NamedFactor, Kind::DefaultFactor, Kind::Indicator], 0..1)
    }

    fn named(&self) -> Vec<Margin> {
        [self.singles(&[Kind::NamedFactor], 1..2), self.singles(&[Kind::Strata], 1..usize::MAX)].concat()
    }

    /// The number of functions that are promised whatever the points, and of those that are given enough.
    pub fn promised(&self) -> (usize, usize) {
        let count = |margins: Vec<Margin>| margins.iter().map(Margin::len).sum::<usize>();
        let always = self.basis.len() + count(self.totals()) + count(self.named());
        (always, always + count(self.singles(&[Kind::DefaultFactor], 1..2)))
    }

    /// The margins for so many `points`, with at most `most` functions. If the promised ones are more than
    /// either, some of those are left out too.
    pub fn choose(&self, points: usize, most: usize, accepts_closest: bool) -> Margins {
        let room = |points_each: f64| most.min((points as f64 / points_each) as usize);
        let mut chosen = Margins { margins: Vec::new(), functions: self.basis.len(), required: 0 };
        let (needed, spare) = (room(POINTS_PER_FUNCTION), room(POINTS_PER_PAIR));
        // Totals are kept even beside a basis that the points are too few for.
        let for_totals = most.min(needed.max(self.basis.len() + spare));
        chosen.add_commonest(self.totals(), if accepts_closest { for_totals } else { most }, for_totals);
        chosen.add_commonest(self.named(), if accepts_closest { needed } else { most }, spare);
        chosen.add_commonest(
            self.singles(&[Kind::DefaultFactor], 1..2),
            needed,
            spare.min(MOST_WITH_OPTIONAL),
        );
        chosen.required = chosen.functions;

        let factors = [Kind::NamedFactor, Kind::DefaultFactor];
        let highest = self.basis.degrees[self.basis.len() - 1];
        let for_pairs =
            spare.max(needed.min(chosen.required + (LEAST_SHARE_FOR_PAIRS * points as f64) as usize));
        let higher = (2..=highest).map(|degree| self.singles(&factors, degree..degree + 1));
        let extras =
            [self.singles(&[Kind::Indicator], 1..2), self.pairs(1), self.pairs(2)].into_iter().chain(higher);
        for (tier, room) in
            once((self.pairs(0), for_pairs)).chain(extras.map(|tier| (tier, room(POINTS_PER_EXTRA))))
        {
            for margin in tier.into_iter().sorted_by_key(Margin::len) {
                if chosen.functions + margin.len() <= room.min(MOST_WITH_OPTIONAL) {
                    chosen.add(margin);
                }
            }
        }
        chosen
    }
}

impl Margins {
    fn add(&mut self, margin: Margin) {
        let first = self.functions;
        self.functions += margin.len();
        if self.functions > first {
            self.margins.push((first, margin));
        }
    }

    /// Adds all of `margins` if the functions stay within `room`. Otherwise it shares out what `less_room`
    /// leaves: the small margins stay whole, and the others keep their commonest groups.
    fn add_commonest(&mut self, margins: Vec<Margin>, room: usize, less_room: usize) {
        let fits = self.functions + margins.iter().map(Margin::len).sum::<usize>() <= room;
        let count = margins.len();
        for (done, mut margin) in margins.into_iter().sorted_by_key(Margin::len).enumerate() {
            let share = less_room.saturating_sub(self.functions) / (count - done);
            if !fits && margin.len() > share {
                margin.groups = 0..share / margin.basis.len();
            }
            self.add(margin);
        }
    }

    /// The degree of each function, given those of the basis. A group's indicator counts for nothing.
    pub fn degrees(&self, basis: &[usize]) -> Vec<usize> {
        let of_margin =
            |(_, margin): &(usize, Margin)| basis[margin.basis.clone()].iter().cycle().take(margin.len());
        basis.iter().chain(self.margins.iter().flat_map(of_margin)).copied().collect()
    }

    /// The spans of one row. `groups` has those of all rows, for each grouping.
    pub fn spans(&self, groups: &[Vec<usize>], row: usize) -> impl Iterator<Item = Span> {
        self.margins.iter().filter_map(move |(first, margin)| {
            let function = first + margin.position(groups, row)? * margin.basis.len();
            Some(Span {
                function: function as u32,
                basis: margin.basis.start as u32,
                len: margin.basis.len() as u32,
            })
        })
    }
}
