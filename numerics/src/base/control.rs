use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use crate::{Error, Result};

/// Lets the caller follow a long computation, stop it, and bound its memory. Clones share all three.
#[derive(Debug, Clone, Default)]
pub struct Control {
    cancelled: Arc<AtomicBool>,
    memory: Option<Arc<dyn Memory>>,
    progress: Arc<Progress>,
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

    /// A control with the same memory, which is cancelled and followed apart from this one.
    pub fn detached(&self) -> Self {
        Self { memory: self.memory.clone(), ..Self::default() }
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

    /// The control for a step that is `share` of this work. The step is done when its control is dropped.
    pub fn part(&self, share: f64) -> Self {
        let progress = Progress { done: AtomicU64::new(0), whole: Some((Arc::clone(&self.progress), share)) };
        Self { progress: Arc::new(progress), ..self.clone() }
    }

    /// Reports that another `share` of this work is done. Anything past the whole is ignored.
    pub fn advance(&self, share: f64) {
        self.progress.advance(share);
    }

    /// The share of this work that is done, from 0 to 1. It never falls.
    pub fn done(&self) -> f64 {
        f64::from_bits(self.progress.done.load(Ordering::Relaxed))
    }

    /// Claims memory until the result is dropped.
    pub fn hold(&self, bytes: usize) -> Result<Held> {
        let mut held = Held { memory: self.memory.clone(), bytes: 0 };
        held.grow(bytes).map(|()| held)
    }
}

#[derive(Debug, Default)]
struct Progress {
    /// The bits of a float.
    done: AtomicU64,
    /// The work that this is a step of, and its share in it.
    whole: Option<(Arc<Progress>, f64)>,
}

impl Progress {
    fn advance(&self, share: f64) {
        let add = |done: u64| (f64::from_bits(done) + share.max(0.0)).min(1.0);
        let (Ok(before) | Err(before)) =
            self.done.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |done| Some(add(done).to_bits()));
        if let Some((whole, own)) = &self.whole {
            whole.advance((add(before) - f64::from_bits(before)) * own);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.advance(1.0);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_add_up_to_the_whole_and_no_further() {
        let whole = Control::default();
        let (first, second) = (whole.part(0.75), whole.part(0.25));
        first.part(0.5).advance(0.1);
        assert_eq!(whole.done(), 0.375, "a step that ends early is done");
        second.advance(7.0);
        second.advance(-1.0);
        assert_eq!((second.done(), whole.done()), (1.0, 0.625));
        drop((first, second));
        assert_eq!(whole.done(), 1.0);
    }
}
