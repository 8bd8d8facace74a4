/// Why a computation gave no result. Messages reach users, so each names the cause and the remedy.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The input or an option makes no sense.
    #[error("{0}")]
    Invalid(String),
    /// The work would pass a documented limit.
    #[error("{0}")]
    TooLarge(String),
    /// The caller's [`Memory`](crate::Memory) refused a claim. No result may depend on that, so nothing falls back.
    #[error("{0}")]
    OutOfMemory(String),
    /// The caller lost interest; see [`Control`](crate::Control).
    #[error("the computation was cancelled")]
    Cancelled,
}

impl Error {
    /// A cube's file cannot be read.
    pub fn damaged(cause: impl std::fmt::Display) -> Self {
        const DAMAGED: &str = "the cube file is damaged";
        // One part's damage may come to light while another is read.
        Self::Invalid(match cause.to_string() {
            cause if cause.starts_with(DAMAGED) => cause,
            cause => format!("{DAMAGED}: {cause}. Restore it from a copy, or fit the cube again"),
        })
    }

    /// Two passes over one table saw different rows.
    pub fn changed_rows() -> Self {
        Self::Invalid(
            "the table gave different rows when it was read again; store it with CREATE TABLE first".into(),
        )
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

pub(crate) fn require(holds: bool, problem: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Invalid(problem.into())) }
}
