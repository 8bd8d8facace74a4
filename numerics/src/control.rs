use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::{Error, Result};

/// Lets the caller stop a long computation, and bound its memory. Clones share both.
#[derive(Debug, Clone, Default)]
pub struct Control {
    cancelled: Arc<AtomicBool>,
    memory: Option<Arc<dyn Memory>>,
}

/// Where a computation asks before it allocates much.
pub trait Memory: Debug + Send + Sync {
    fn take(&self, bytes: usize) -> Result<()>;
    fn give_back(&self, bytes: usize);
}

impl Control {
    pub fn with_memory(memory: Arc<dyn Memory>) -> Self {
        Self { memory: Some(memory), ..Self::default() }
    }

    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }

    /// Long loops call this every few milliseconds.
    pub fn check(&self) -> Result<()> {
        if self.cancelled.load(Ordering::Relaxed) {
            return Err(Error::Cancelled);
        }
        Ok(())
    }

    /// Claims memory until the result is dropped.
    pub fn hold(&self, bytes: usize) -> Result<Held> {
        let mut held = Held { memory: self.memory.clone(), bytes: 0 };
        held.grow(bytes).map(|()| held)
    }
}

/// A claim on memory.
#[derive(Debug)]
pub struct Held {
    memory: Option<Arc<dyn Memory>>,
    bytes: usize,
}

impl Held {
    pub fn grow(&mut self, bytes: usize) -> Result<()> {
        if let Some(memory) = &self.memory {
            memory.take(bytes)?;
            self.bytes += bytes;
        }
        Ok(())
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if let Some(memory) = &self.memory {
            memory.give_back(self.bytes);
        }
    }
}
