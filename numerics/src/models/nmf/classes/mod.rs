//! Latent class analysis: the mixture of [`Nmf`](super::Nmf), fitted to the answers that people gave.
//!
//! 1. A missing answer has the factor 1 in every class, so it drops out of the likelihood. That is right if
//!    answers are missing at random.
//! 2. `fit` finds the best maximum without covariates, with the starts and the kernel of an NMF.
//! 3. `refine` goes on from there to full precision, while `membership` regresses the classes on any covariates.
//! 4. `errors` works out standard errors from the outer products of the people's scores.
//!
//! The result is an ordinary NMF of the table, in which a missing answer is a member: each class gets the share of
//! it that the posteriors give. It answers queries as any other does. [`LatentClasses`] holds the rest.

mod errors;
mod fit;
mod membership;
mod model;
mod refine;
mod survey;

pub use fit::{Analysis, fit};
pub use model::{Coefficient, Covariate, LatentClasses};
pub use survey::Survey;
