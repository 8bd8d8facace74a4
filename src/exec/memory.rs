//! Lets the numerics claim memory from the session's pool.

use std::sync::Arc;

use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryPool, MemoryReservation, human_readable_size,
};
use datafusion::execution::runtime_env::RuntimeEnv;
use synopsis_numerics::{Control, Error, Memory};

/// A [`Control`] that takes memory from the runtime's pool.
pub(crate) fn pooled_control(runtime: &RuntimeEnv) -> Control {
    let pool = Arc::clone(&runtime.memory_pool);
    Control::with_memory(Arc::new(Share {
        reservation: MemoryConsumer::new("synopsis").register(&pool),
        pool,
    }))
}

#[derive(Debug)]
struct Share {
    reservation: MemoryReservation,
    pool: Arc<dyn MemoryPool>,
}

impl Memory for Share {
    fn take(&self, bytes: usize) -> Result<(), Error> {
        self.reservation.try_grow(bytes).map_err(|_| {
            let beside = match self.pool.reserved().saturating_sub(self.reservation.size()) {
                0 => String::new(),
                others => format!(" beside the {} that other operators hold", human_readable_size(others)),
            };
            Error::OutOfMemory(format!(
                "the work needs at least {} of memory{beside}, more than the memory limit leaves. Use fewer or \
                 coarser columns, a smaller model or fewer points, or raise the limit (--memory-limit)",
                human_readable_size(self.reservation.size() + bytes)
            ))
        })
    }

    fn give_back(&self, bytes: usize) {
        self.reservation.shrink(bytes);
    }
}
