//! The error codes, each with its message.

use icn_dsme::Refusal;
use journal::MountError;
use lora_icn_node::SetupError;

/// The code of the gateway's refusal that is numbered 0 on the air. Refusal `n` has this code minus
/// `n`.
///
/// cbindgen:ignore
pub(crate) const FIRST_REFUSAL_CODE: i32 = -256;

/// The errors that functions return. lora_icn_describe() gives the cause and the remedy of each.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[repr(C)]
pub enum Error {
    /// A pointer or a required callback is NULL.
    #[error("a pointer or a required callback is NULL: give one")]
    Null = -1,
    /// A pointer is not aligned for its type.
    #[error("a pointer is not aligned for its type: declare the object with that type")]
    Misaligned = -2,
    /// The node's memory or a text buffer is too small.
    #[error("the memory or buffer is too small: give sizeof(lora_icn_node) or LORA_ICN_TEXT_SIZE")]
    TooSmall = -3,
    /// A struct's `size` field is wrong.
    #[error("a struct's size field is wrong: set it to the struct's sizeof")]
    StructSize = -4,
    /// A struct sets a field that only a later release of the library knows.
    #[error("a struct uses fields of a later release: link that release's library")]
    Newer = -5,
    /// A value is out of range.
    #[error("a value is out of range: see its comment in lora_icn.h")]
    Argument = -6,
    /// A site, node or stream name, or a name to fetch, is not valid.
    #[error("a name is not valid: use 1 to 32 letters, digits, '.', '_' or '-', or a URI to fetch")]
    Name = -7,
    /// The secret key is not a valid P-256 key.
    #[error("the secret key is not valid: draw another 32 random bytes")]
    Key = -8,
    /// The anchor is not a valid public key.
    #[error("the anchor is not valid: copy the 66 digits that `lora-icn site list` shows")]
    Anchor = -9,
    /// A lora_icn_stream is not valid.
    #[error("a stream is not valid, or its unit is over 12 bytes: see lora_icn_stream")]
    Stream = -10,
    /// The flash holds a log that a later release has written.
    #[error("the flash holds the log of a later release: link that release, or erase the flash")]
    Flash = -11,
    /// The memory does not hold a started node.
    #[error("the node is not started: call lora_icn_start() first")]
    NotStarted = -12,
    /// Another call on the same node is under way.
    #[error("another call is under way: call outside callbacks, and give a radio task a lock")]
    Busy = -13,
    /// An operation's end was reported twice or not at all.
    #[error("operations and their ends are out of step: report each operation's end once")]
    Order = -14,
    /// The time is earlier than in a previous call, or is 2^56 or more.
    #[error("the time went back, or is past 2^56: use a 64-bit clock that never wraps")]
    Time = -15,
    /// An earlier fetch has not ended yet.
    #[error("an earlier fetch is under way: wait for its event")]
    Fetching = -16,
    /// The application has no such method. Only the port's `call` callback returns this.
    #[error("the application has no such method: check the method's name")]
    Method = -17,
}

impl Error {
    /// cbindgen:ignore
    pub(crate) const ALL: [Self; 17] = {
        use Error::*;
        [
            Null, Misaligned, TooSmall, StructSize, Newer, Argument, Name, Key, Anchor, Stream,
            Flash, NotStarted, Busy, Order, Time, Fetching, Method,
        ]
    };
}

impl From<SetupError> for Error {
    fn from(error: SetupError) -> Self {
        match error {
            SetupError::Flash(MountError::TooSmall) => Self::Argument,
            SetupError::Flash(_) => Self::Flash,
            _ => Self::Stream,
        }
    }
}

/// Runs the body of a C function, and converts its result to 0 or an error code.
pub(crate) fn to_code(body: impl FnOnce() -> Result<(), Error>) -> i32 {
    body().map_or_else(|error| error as i32, |()| 0)
}

/// Returns the code by which C knows a gateway's refusal.
pub(crate) fn refusal_code(refusal: Refusal) -> i32 {
    FIRST_REFUSAL_CODE - refusal as i32
}
