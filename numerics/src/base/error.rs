/// Why a computation gave no result. Messages reach users, so each names the cause and the remedy.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The input or an option makes no sense.
    #[error("{0}")]
    Invalid(String),
    /// The work would pass a documented limit.
    #[error("{0}")]
    TooLarge(String),
    /// The caller lost interest; see [`Control`](crate::Control).
    #[error("the computation was cancelled")]
    Cancelled,
}

impl Error {
    /// Two passes over one table saw different rows.
    pub fn changed_rows() -> Self {
        Self::Invalid(
            "the table gave different rows when it was read again; store it with CREATE TABLE first".into(),
        )
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;
