//! Values that are made on first use.

use std::fmt;
use std::sync::OnceLock;

use super::error::Result;

/// The cell's value, made now if need be. Two threads may both make it: `get_or_init` would wait for the other,
/// and so for itself if `make` waits for parallel work that wants the same value.
pub(crate) fn cached<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}

/// A value, or the way to make it.
pub(crate) enum Lazy<T> {
    Ready(T),
    Deferred(OnceLock<T>, Box<dyn Fn() -> Result<T> + Send + Sync>),
}

impl<T> Lazy<T> {
    pub fn new(make: impl Fn() -> Result<T> + Send + Sync + 'static) -> Self {
        Self::Deferred(OnceLock::new(), Box::new(make))
    }

    pub fn get(&self) -> Result<&T> {
        match self {
            Self::Ready(value) => Ok(value),
            Self::Deferred(cell, make) => cached(cell, make),
        }
    }
}

impl<T> fmt::Debug for Lazy<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Lazy")
    }
}
