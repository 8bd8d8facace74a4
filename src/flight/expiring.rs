//! What the server remembers for clients, bounded in number and in time.

use std::time::{Duration, Instant};

use lru::LruCache;
use parking_lot::Mutex;

/// Random, and so as good as a password for what it names.
pub(super) type Id = u128;

/// A least-recently-used cache whose entries know when they were last used.
pub(super) struct Expiring<T> {
    entries: Mutex<LruCache<Id, (Instant, T)>>,
    lifetime: Duration,
}

impl<T> Expiring<T> {
    pub fn new(capacity: usize, lifetime: Duration) -> Self {
        let capacity = capacity.try_into().expect("a capacity is a constant above 0");
        Self { entries: Mutex::new(LruCache::new(capacity)), lifetime }
    }

    pub fn insert(&self, id: Id, value: T) {
        self.entries.lock().put(id, (Instant::now(), value));
    }

    /// Also starts the entry's lifetime anew.
    pub fn get(&self, id: Id) -> Option<T>
    where
        T: Clone,
    {
        let mut entries = self.entries.lock();
        let (used, value) = entries.get_mut(&id)?;
        *used = Instant::now();
        Some(value.clone())
    }

    pub fn take(&self, id: Id) -> Option<T> {
        self.entries.lock().pop(&id).map(|(_, value)| value)
    }

    pub fn sweep(&self) {
        let mut entries = self.entries.lock();
        while entries.peek_lru().is_some_and(|(_, (used, _))| used.elapsed() >= self.lifetime) {
            entries.pop_lru();
        }
    }
}
