//! What the server remembers for clients, bounded in number and in time.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Random, and so as good as a password for what it names.
pub(super) type Id = u128;

pub(super) struct Expiring<T> {
    entries: Mutex<HashMap<Id, (Instant, T)>>,
    capacity: usize,
    lifetime: Duration,
}

impl<T> Expiring<T> {
    pub fn new(capacity: usize, lifetime: Duration) -> Self {
        Self { entries: Mutex::default(), capacity, lifetime }
    }

    /// When full, the entry that was idle longest makes room.
    pub fn insert(&self, id: Id, value: T) {
        let mut entries = self.entries.lock();
        entries.insert(id, (Instant::now(), value));
        if entries.len() > self.capacity
            && let Some((&oldest, _)) = entries.iter().min_by_key(|(_, (used, _))| *used)
        {
            entries.remove(&oldest);
        }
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
        self.entries.lock().remove(&id).map(|(_, value)| value)
    }

    pub fn sweep(&self) {
        self.entries.lock().retain(|_, (used, _)| used.elapsed() < self.lifetime);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_idle_entry_makes_room() {
        let entries = Expiring::new(2, Duration::MAX);
        let pause = || std::thread::sleep(Duration::from_millis(1));
        entries.insert(1, 'a');
        entries.insert(2, 'b');
        pause();
        entries.get(1);
        entries.insert(3, 'c');
        assert_eq!([1, 2, 3].map(|id| entries.get(id)), [Some('a'), None, Some('c')]);
    }
}
