//! Carries the error bars of estimated aggregates to the rows that a statement returns.
//!
//! The operators above an estimate run here, one at a time, on [`Rows`]. Beside its value, each estimate has the
//! [`Range`](range::Range) in which the exact value lies. Beside the rows of the answer, there are those that the
//! exact result may have.
//!
//! ```text
//! origin  count(*)  range         HAVING count(*) > 500
//! ORD     900       880 to 920    shown, and sure
//! EGE     510       490 to 530    shown, and in doubt
//! HDN     495       475 to 515    not shown, and in doubt
//! ANC     100       90 to 110     dropped
//! ```
//!
//! [`Rows::error`] then adds up the ranges, and counts each row in doubt in full. An operator that is not known here
//! is a refusal.

mod aggregate;
mod carry;
mod expr;
mod join;
mod order;
mod range;
mod rows;
mod source;
mod window;

pub(super) use carry::{Carrier, Computed, has_estimate, is_quick};
pub(super) use rows::Rows;
