//! The aggregate queries that a session ran with `max_error` set.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::outcome::Outcome;

#[derive(Debug, Clone, Default)]
pub(crate) struct Logged {
    pub calls: usize,
    pub seconds: f64,
    /// That of the last call.
    pub outcome: Outcome,
}

/// An extension of the `SessionConfig`. The default keeps nothing.
#[derive(Debug, Default)]
pub(crate) struct QueryLog(pub Option<Mutex<BTreeMap<String, Logged>>>);

impl QueryLog {
    pub fn entries(&self) -> Vec<(String, Logged)> {
        self.0.iter().flat_map(|entries| entries.lock().clone()).collect()
    }
}
