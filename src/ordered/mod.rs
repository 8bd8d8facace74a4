//! Numbers and times as ordered dimensions. A cube keeps them in bins, and at several levels of detail.
//!
//! 1. [`keys`] maps every such value to an integer in the same order.
//! 2. A pass makes a [`histogram`] of those, from which [`bins`] draws the edges of the finest bins.
//! 3. [`levels`] groups the members into coarser ones: wider bins, or the calendar's periods and cycles.

pub(crate) mod bins;
mod cut_points;
pub(crate) mod histogram;
pub(crate) mod keys;
pub(crate) mod levels;
