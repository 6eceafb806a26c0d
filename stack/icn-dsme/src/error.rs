//! The error type of every codec in this crate.

/// Why a message could not be read or written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The bytes end early, or a field has a value that the format does not allow.
    #[error("the message is malformed")]
    Malformed,
    /// The message exceeds a limit of the format or the buffer that it is written to.
    #[error("the message is too long")]
    TooLong,
    /// The version, dispatch or kind is not one that this release knows.
    #[error("the message is from a newer release")]
    UnsupportedVersion,
    /// A compressed name refers to an ICNLoWPAN context that the receiver does not have.
    #[error("the packet was compressed against an unknown context")]
    UnknownContext,
    /// A fragment does not continue the packet that is being reassembled.
    #[error("a fragment came before its predecessor")]
    OutOfOrder,
}

impl From<ndn::Error> for Error {
    fn from(error: ndn::Error) -> Self {
        match error {
            ndn::Error::TooLong => Self::TooLong,
            _ => Self::Malformed,
        }
    }
}
