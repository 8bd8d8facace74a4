//! What a user should know of a file that was read without an error.

use datafusion::catalog::Session;
use parking_lot::Mutex;

/// Nobody may be reading them, as in a server.
const MOST_WARNINGS: usize = 1000;

/// The warnings of a session. [`register`](crate::files::register) makes it an extension of the `SessionConfig`.
#[derive(Debug, Default)]
pub struct Warnings(Mutex<Log>);

#[derive(Debug, Default)]
struct Log {
    messages: Vec<String>,
    taken: usize,
}

impl Warnings {
    /// A message is given once, however often its file is opened.
    pub(crate) fn add(session: &dyn Session, message: String) {
        let Some(warnings) = session.config().get_extension::<Self>() else { return };
        let messages = &mut warnings.0.lock().messages;
        if messages.len() < MOST_WARNINGS && !messages.contains(&message) {
            messages.push(message);
        }
    }

    /// Those that are new since the last call.
    pub fn take(&self) -> Vec<String> {
        let Log { messages, taken } = &mut *self.0.lock();
        messages[std::mem::replace(taken, messages.len())..].to_vec()
    }
}
