//! What every method needs: errors, cancellation and memory, and vector arithmetic.

pub(crate) mod anderson;
pub(crate) mod control;
pub(crate) mod error;
pub(crate) mod float;
pub(crate) mod information;
pub(crate) mod lazy;
pub(crate) mod simd;
