//! One request to the cube, and how the calls of an aggregate are shared out among several.
//!
//! `count(*)` by origin is exact, and must stay so beside a `count(*) FILTER (…)` on three more dimensions. So each
//! call joins a marginal that is exact for it, if there is one.

use std::cell::RefCell;
use std::sync::Arc;

use datafusion::common::Result;
use itertools::Itertools;
use synopsis_numerics::{Estimator, Request};

use super::classes::{Classes, OnMembers};
use super::error_bars::Uncertainty;
use super::reader::DOUBT;
use super::requirements::Requirements;
use crate::rewrite::evaluate::Evaluator;
use crate::util::refusal::{Refusal, refuse};

pub(super) struct Marginal<'a> {
    pub needs: Requirements<'a>,
    /// For each axis of the request.
    pub classes: Vec<Arc<Classes>>,
    pub request: Request,
    /// Whether the cube knows the request exactly.
    is_stored: bool,
    /// Whether it does, and the query cuts no bin.
    pub is_exact: bool,
}

impl Marginal<'_> {
    fn name(&self, classes: &Classes) -> &String {
        self.needs.cube.columns.dimensions[classes.axis.dimension].field.name()
    }

    fn cut(&self) -> Option<&Arc<Classes>> {
        self.classes.iter().find(|classes| !classes.pieces.is_empty())
    }

    /// Why an estimate will not do for the `asker`.
    pub fn must_be_exact(&self, asker: &str) -> Refusal {
        let touched = self.classes.iter().map(|classes| self.name(classes)).join(", ");
        let reason = match self.cut() {
            Some(cut) => {
                format!("{asker} must know the values of {}, which it keeps only in bins", self.name(cut))
            }
            None if !self.request.extremes.is_empty() => format!("it does not keep {asker} by {touched}"),
            None => format!(
                "{asker} must know which combinations of {touched} occur, and it only estimates those"
            ),
        };
        Refusal::new(reason, format!("Fit it with cube_fit and exact => [[{touched}]]"))
    }

    /// Refuses groups that are finer than the bins of one of the `grouped` dimensions.
    pub fn check_groups(&self, grouped: &[usize]) -> Result<()> {
        let is_too_fine =
            |classes: &&Arc<Classes>| classes.is_finer_than_bins && grouped.contains(&classes.axis.dimension);
        if let Some(name) = self.classes.iter().find(is_too_fine).map(|classes| self.name(classes)) {
            refuse!(
                "it keeps {name} only in bins, and the groups are finer than those",
                "Group by something coarser, such as date_trunc or floor, or fit it with exact => [[{name}]]"
            );
        }
        Ok(())
    }

    /// For an estimate whose groups differ in the `grouped` dimensions.
    pub fn uncertainty(&self, grouped: &[usize]) -> Uncertainty {
        Uncertainty {
            intervals: (!self.is_stored)
                .then(|| Arc::new(self.needs.cube.synopsis.intervals_for(&self.request, grouped))),
            doubt: self.cut().map(|_| self.needs.column(DOUBT)),
        }
    }
}

/// Makes the marginals of one query, and sorts each dimension's members once for all that use it alike.
pub(super) struct Marginals<'e> {
    evaluator: &'e Evaluator,
    sorted: RefCell<Vec<Arc<Classes>>>,
}

impl<'e> Marginals<'e> {
    pub fn new(evaluator: &'e Evaluator) -> Self {
        Self { evaluator, sorted: RefCell::default() }
    }

    pub fn marginal<'a>(&self, needs: Requirements<'a>) -> Result<Marginal<'a>> {
        let (mut classes, mut sorted) = (vec![], self.sorted.borrow_mut());
        for (&dimension, used) in &needs.uses {
            let known =
                sorted.iter().position(|known| known.axis.dimension == dimension && known.used == *used);
            if known.is_none() {
                let column = &needs.cube.columns.dimensions[dimension];
                let on = OnMembers::new(column, &needs.facts, self.evaluator)?;
                sorted.push(Arc::new(match &column.highest {
                    Some(highest) => Classes::of_bins(dimension, &column.members, highest, used, &on)?,
                    None => Classes::of_values(dimension, column, used, &on)?,
                }));
            }
            classes.extend(
                Some(&sorted[known.unwrap_or(sorted.len() - 1)]).filter(|own| !own.keeps_all()).cloned(),
            );
        }
        let axes = classes.iter().map(|classes| classes.axis.clone()).collect();
        let [measures, extremes] =
            [&needs.measures, &needs.extremes].map(|set| set.iter().copied().collect());
        let request = Request { axes, measures, extremes, floor: 0.0 };
        let is_stored = needs.cube.synopsis.is_exact(&request);
        let is_exact = is_stored && classes.iter().all(|classes| classes.pieces.is_empty());
        Ok(Marginal { needs, classes, request, is_stored, is_exact })
    }

    /// The marginals for an aggregate whose groups need `base`, and the one that each of its `calls` reads. The
    /// first tells which groups there are.
    pub fn share_out<'a>(
        &self,
        base: &Requirements<'a>,
        calls: &[&Requirements<'a>],
    ) -> Result<(Vec<Marginal<'a>>, Vec<usize>)> {
        let all = self.marginal(calls.iter().fold(base.clone(), |all, call| all.with(call)))?;
        if all.is_exact && !all.needs.repeats {
            return Ok((vec![all], vec![0; calls.len()]));
        }
        let (mut marginals, mut homes) = (vec![self.marginal(base.clone())?], vec![]);
        let lists_bins = |needs: &Requirements| needs.uses.values().any(|used| used.wants_ends);
        for &call in calls {
            let (own, mut home) = (self.marginal(call.clone())?, None);
            let is_alike =
                |other: &Marginal| (other.is_exact, other.needs.repeats) == (own.is_exact, call.repeats);
            for (index, marginal) in marginals.iter_mut().enumerate().filter(|(_, other)| is_alike(other)) {
                let both = self.marginal(marginal.needs.with(call))?;
                // An estimate is best over no more dimensions than it needs. But where the groups themselves are
                // estimates, one marginal keeps a group's parts from adding up to more than the group.
                let may_share =
                    marginal.needs.dimensions() == call.dimensions() || (index == 0 && !lists_bins(call));
                if both.is_exact || (!own.is_exact && may_share) {
                    (*marginal, home) = (both, Some(index));
                    break;
                }
            }
            homes.push(home.unwrap_or(marginals.len()));
            marginals.extend(home.is_none().then_some(own));
        }
        Ok((marginals, homes))
    }
}
