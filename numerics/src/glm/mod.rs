//! Generalized linear models with frequency weights, from sums that merge.
//!
//! 1. A first pass fills a [`Summary`], from which the numeric predictors are whitened. Their
//!    cross-products then lose no precision, whatever their offsets and scales.
//! 2. Each later pass fills [`Sums`] at a [`Trial`]. A factor costs the same however many levels it has.
//! 3. [`Scoring`] solves for the next trial, until the coefficients settle or are seen to diverge.
//! 4. Robust standard errors take one more pass, for the middle of the sandwich.

mod design;
mod family;
mod fit;
mod link;
mod scoring;
mod specification;
mod summary;
mod sums;

pub use design::{Observations, Product, Variable};
pub use family::Family;
pub use fit::{Fit, Flaw, Term};
pub use link::Link;
pub use scoring::Scoring;
pub use specification::{ResponseModel, Specification};
pub use summary::Summary;
pub use sums::{Sums, Trial};

use crate::{Control, Result};

/// Fits rows that are in memory and have no factors.
pub(crate) fn fit_numbers(family: Family, observations: &Observations, control: &Control) -> Result<Fit> {
    let terms: Vec<_> =
        (0..observations.numbers.len()).map(|number| vec![Variable::Number(number)]).collect();
    let model = Specification { response: family.into(), products: Product::coded(&terms), offset: None };
    let mut summary = Summary::new(&model);
    summary.add(&model, observations)?;
    let mut scoring = Scoring::new(model, summary, Vec::new())?;
    loop {
        let mut sums = Sums::new(scoring.trial());
        sums.add(scoring.trial(), observations);
        if let Some(fit) = scoring.advance(&sums, control)? {
            return Ok(fit);
        }
    }
}
