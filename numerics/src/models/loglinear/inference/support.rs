//! The cells whose maximum-likelihood estimate is positive, known as the facial set.
//!
//! A zero margin rules its cells out at once. But the likelihood may also keep rising as some other empty cells
//! go to zero, although all margins are positive. In a 2 × 2 × 2 table without the three-way term, two opposite
//! empty corners do that. Such cells *vanish*, and the effects that they depend on have no finite estimate.
//!
//! Which cells vanish depends only on which are empty. So Newton's method runs on a table of ones and zeros, which
//! is well scaled: a cell that vanishes shrinks by a factor of e or more at every step, while the others settle.

use itertools::{Itertools, izip};
use serde::{Deserialize, Serialize};

use super::design::Design;
use crate::estimator::Estimator;
use crate::models::loglinear::model::LogLinear;
use crate::models::loglinear::terms::parameters;
use crate::selection::Caveat;
use crate::table::{Cells, Dims, GroupIds, Request};
use crate::{Control, Result};

/// The most cells that are listed one by one. That takes a few milliseconds.
const MOST_CELLS: f64 = 100_000.0;
/// The other cells have settled when a step gains less log-likelihood than this.
const NO_GAIN: f64 = 1e-6;
/// A cell whose logarithm then still falls by this much vanishes. So does one that is already below `VANISHED`,
/// where the information no longer sees it.
const FALLING: f64 = 0.5;
const VANISHED: f64 = 1e-9;
/// About 20 steps reach `NO_GAIN`.
const MAX_STEPS: usize = 100;

/// What the pattern of empty cells does to a model.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Support {
    /// The cells whose estimate is positive.
    pub cells: f64,
    /// The parameters that those determine, the intercept included.
    pub rank: f64,
    /// The positions of the cells that vanish, among those that the margins allow, in lexicographic order.
    pub vanishing: Vec<u32>,
}

impl Support {
    /// The degrees of freedom of G² and X².
    pub fn df(&self) -> f64 {
        self.cells - self.rank
    }
}

impl LogLinear {
    /// Whether the fit has a closed form. No cell vanishes then.
    pub(super) fn is_decomposable(&self) -> bool {
        self.parts.factors.is_empty()
    }

    /// Whether some cell of a term's margin is empty.
    pub(super) fn has_empty_margin(&self) -> bool {
        self.parts.margins.iter().any(|term| (term.cells.len() as f64) < term.dims().cells(&self.parts.shape))
    }

    /// What the empty cells do to the effects.
    pub(crate) fn caveat(&self, support: Option<&Support>) -> Option<Caveat> {
        match support {
            Some(support) if !support.vanishing.is_empty() => Some(Caveat::VanishingCells),
            _ if self.has_empty_margin() => Some(Caveat::ZeroMargins),
            // Structural zeros can cut a table into parts that nothing compares.
            Some(support)
                if self.parts.start().is_some()
                    && support.rank <= parameters(&self.terms, &self.parts.shape) =>
            {
                Some(Caveat::NotIdentified)
            }
            _ => None,
        }
    }

    /// The fitted cells that the margins allow, in lexicographic order. `None` if they may be too many.
    pub(super) fn possible_cells(&self, control: &Control) -> Result<Option<Cells>> {
        let request = Request::margin(&self.parts.shape, &(0..self.parts.shape.len()).collect_vec());
        let few = self.rows_at_most(&request, control) <= MOST_CELLS.min(self.parts.max_cells as f64);
        few.then(|| Ok(self.marginal(&request, control)?.merged())).transpose()
    }

    /// The fitted cells whose estimate is positive. `None` if they are too many, or not known.
    pub(super) fn supported_cells(
        &self,
        support: Option<&Support>,
        control: &Control,
    ) -> Result<Option<Cells>> {
        let vanishing = match support {
            Some(support) => &support.vanishing[..],
            None if self.is_decomposable() => &[],
            None => return Ok(None),
        };
        let kept = |cells: Cells| {
            cells.take(
                &(0..cells.len() as u32).filter(|row| vanishing.binary_search(row).is_err()).collect_vec(),
            )
        };
        Ok(self.possible_cells(control)?.map(kept))
    }

    /// The support of this fit of `observed`, or `None` if it is too costly to find.
    pub(crate) fn support(&self, observed: &Cells, control: &Control) -> Result<Option<Support>> {
        let whole = Dims::of(0..self.parts.shape.len()).cells(&self.parts.shape);
        if observed.len() as f64 == whole || (self.is_decomposable() && !self.has_empty_margin()) {
            let rank = 1.0 + parameters(&self.terms, &self.parts.shape);
            return Ok(Some(Support { cells: whole, rank, vanishing: vec![] }));
        }
        let Some(possible) = self.possible_cells(control)? else { return Ok(None) };
        if self.is_decomposable() {
            let rank = self.signed_margins().map(|(sign, margin)| sign * margin.len() as f64).sum();
            return Ok(Some(Support { cells: possible.len() as f64, rank, vanishing: vec![] }));
        }
        let Some(design) = Design::new(&self.terms, &possible) else { return Ok(None) };
        let all = || 0..self.parts.shape.len();
        let [listed, seen] = GroupIds::shared(
            (possible.len(), &possible.columns(all())),
            (observed.len(), &observed.columns(all())),
        );
        let counts = seen.sum(&observed.facts);
        let occupied = listed.of_row.iter().map(|&cell| f64::from(counts[cell as usize] > 0.0)).collect_vec();
        facial_set(&design, &occupied, control)
    }
}

/// `occupied` is 1 for a cell with facts and 0 for an empty one.
fn facial_set(design: &Design, occupied: &[f64], control: &Control) -> Result<Option<Support>> {
    let mut fitted = vec![1.0; design.rows];
    let mut rank = design.structure().rank();
    let support = |fitted: &[f64], rank: usize| {
        let vanishing = fitted.iter().positions(|&mean| mean == 0.0).map(|row| row as u32).collect_vec();
        Ok(Some(Support { cells: (fitted.len() - vanishing.len()) as f64, rank: rank as f64, vanishing }))
    };
    // If the occupied cells determine every parameter, none can move on its own to empty a cell.
    let occupied_rank = design.information(occupied).rank();
    for _ in 0..MAX_STEPS {
        if rank == occupied_rank {
            return support(&fitted, rank);
        }
        control.check()?;
        let information = design.information(&fitted);
        let residuals = izip!(occupied, &fitted).map(|(x, mean)| x - mean).collect_vec();
        let step = design.predict(&information.solve(&design.margins(&residuals)));
        let falls = |(&mean, &step): (&f64, &f64)| mean > 0.0 && step < -FALLING;
        // fitted · (1 + step) has the observed margins. If it is positive, that proves that no cell vanishes.
        if information.rank() == rank && !izip!(&fitted, &step).any(falls) {
            return support(&fitted, rank);
        }
        if izip!(&residuals, &step).map(|(residual, step)| residual * step).sum::<f64>() > NO_GAIN {
            fitted = ascend(&fitted, &step, occupied);
            continue;
        }
        for (mean, step) in izip!(&mut fitted, &step) {
            *mean *= f64::from(*mean >= VANISHED && !falls((&*mean, step)));
        }
        rank = design.information(&fitted.iter().map(|&mean| f64::from(mean > 0.0)).collect_vec()).rank();
    }
    Ok(None)
}

/// Takes the step in the logarithms, halved until it raises the Poisson likelihood.
fn ascend(fitted: &[f64], step: &[f64], occupied: &[f64]) -> Vec<f64> {
    let live = || izip!(fitted, step, occupied).filter(|(mean, ..)| **mean > 0.0);
    let gains = |&length: &f64| {
        live().map(|(mean, s, x)| x * length * s - mean * (length * s).exp_m1()).sum::<f64>() > 0.0
    };
    let length = (0..30).map(|halvings| 0.5_f64.powi(halvings)).find(gains).unwrap_or(0.0);
    // A cell must not underflow to 0, which marks those already found to vanish.
    let moved = |(&mean, step): (&f64, &f64)| {
        if mean > 0.0 { (mean * (length * step).exp()).max(1e-30) } else { 0.0 }
    };
    izip!(fitted, step).map(moved).collect()
}
