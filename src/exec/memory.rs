//! Lets the numerics claim memory from the session's pool.

use datafusion::execution::memory_pool::{MemoryReservation, human_readable_size};
use synopsis_numerics::{Error, Memory};

/// A share of the session's memory pool.
#[derive(Debug)]
pub(super) struct Pool(pub MemoryReservation);

impl Memory for Pool {
    fn take(&self, bytes: usize) -> Result<(), Error> {
        self.0.try_grow(bytes).map_err(|_| {
            Error::TooLarge(format!(
                "the work needs at least {} of memory, more than the memory limit leaves. Use fewer or coarser \
                 columns, a smaller model or fewer points, or raise the limit (--memory-limit)",
                human_readable_size(self.0.size() + bytes)
            ))
        })
    }

    fn give_back(&self, bytes: usize) {
        self.0.shrink(bytes);
    }
}
