//! The messages that nodes, gateways and applications exchange, and the compression that fits them
//! into LoRa frames.
//!
//! This is the only crate that knows both NDN names and DSME slots. It holds formats and
//! arithmetic, and knows nothing of protocol state, timers or I/O. `docs/protocol.md` describes
//! every byte.
//!
//! Start with [`Reading`] and [`Declaration`], then follow the link that you care about:
//!
//! - On the radio: [`registration`], [`batch`], [`notice`], [`previous`], [`lowpan`] and
//!   [`fragment`].
//! - Between a gateway and its sink: [`push`] and [`numbering`].
//! - Between a gateway and a consumer: [`ask`] and [`stream_list`].
//!
//! A `parse` or `emit` function handles a whole message. A `read` or `write` function handles one
//! part of a message, on a [`bytes::Reader`] or [`bytes::Writer`].
#![no_std]

pub mod ask;
pub mod batch;
pub mod bytes;
mod declaration;
mod format;
pub mod fragment;
mod health;
mod label;
mod load;
pub mod lowpan;
pub mod notice;
pub mod numbering;
pub mod previous;
mod profile;
pub mod push;
mod reading;
mod refusal;
mod refused_nodes;
pub mod registration;
pub mod stream_list;
mod timestamp;

pub use declaration::{Declaration, DeclaredStream, StreamId};
pub use format::{Format, Kind, Unit, UnitError};
pub use health::{GatewayHealth, NodeHealth, ResetCause, StreamHealth};
pub use label::{Label, LabelError};
pub use load::{Load, Mode, gts_requirements};
pub use profile::{Mapping, Profile, WaitPolicy};
pub use reading::{Reading, Selector, StreamName};
pub use refusal::Refusal;
pub use refused_nodes::{RefusedNode, RefusedNodes};
pub use timestamp::Timestamp;

/// The longest value of a reading, in bytes.
pub const MAX_VALUE: usize = 1024;

/// The longest Data packet of a reading that no key has signed, in bytes, with room for the
/// dispatch that precedes it on the air.
pub const MAX_PACKET: usize = MAX_VALUE + 224;

/// The longest Data packet of a reading with an ECDSA signature, in bytes.
pub const MAX_SIGNED_PACKET: usize = MAX_VALUE + 352;

/// The longest packet that a gateway sends to a node, in bytes.
pub const MAX_DOWNLINK: usize = 768;

/// The most streams that a node can declare, not counting [`HEALTH_STREAM`].
pub const MAX_STREAMS: usize = 3;

/// The name of the stream that carries a node's [`NodeHealth`] or a gateway's [`GatewayHealth`].
pub const HEALTH_STREAM: &str = "health";

/// How far ahead a pull node can be asked. For a number less than this far above its next one, the
/// node samples every reading up to that number.
pub const PULL_WINDOW: u32 = 16;

/// The NDN ContentTypes of control replies. They keep a reply from being mistaken for a reading.
pub mod content_type {
    /// The reading is not available yet. The Content gives its name and when to fetch it.
    pub const WAIT: u64 = 9001;
    /// The request is refused. The Content holds the code of a [`Refusal`](crate::Refusal).
    pub const REFUSAL: u64 = 9002;
    /// The Content is another Data packet.
    pub const WRAPPED: u64 = 9003;
    /// The sink has stored the reading that a trigger offered.
    pub const ACKNOWLEDGEMENT: u64 = 9004;
    /// The Content is a node's final answer to a command.
    pub const RETURN: u64 = 9006;
    /// The Content tells how far a command has progressed at the gateway.
    pub const PROGRESS: u64 = 9007;
}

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

/// Builds a name with one generic component for each word. Three labels always fit a
/// [`ndn::NameBuf`] of the default size.
pub fn name_from_words<const N: usize>(words: &[&str]) -> Result<ndn::NameBuf<N>, Error> {
    let mut name = ndn::NameBuf::new();
    push_words(&mut name, words).map(|()| name)
}

/// Appends one generic component for each word. Working in place saves a node's stack the copies
/// that [`name_from_words`] makes.
fn push_words<const N: usize>(name: &mut ndn::NameBuf<N>, words: &[&str]) -> Result<(), Error> {
    for word in words {
        name.push_generic(word.as_bytes())?;
    }
    Ok(())
}

/// Returns the rest of `name` if it starts with `words`, as generic components.
pub fn strip_words<'a>(name: ndn::Name<'a>, words: &[&str]) -> Option<ndn::Name<'a>> {
    let mut components = name.components();
    let is_next = |word: &&str| components.next() == Some(ndn::Component::generic(word.as_bytes()));
    words.iter().all(is_next).then(|| name.suffix(words.len()))
}

/// Returns the 32-bit FNV-1a hash of the labels, each preceded by a slash. Formats in flash depend
/// on this value.
pub fn hash_labels(labels: &[&str]) -> u32 {
    let bytes = labels
        .iter()
        .flat_map(|label| "/".bytes().chain(label.bytes()));
    bytes.fold(0x811C_9DC5, |hash, byte| {
        (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    })
}
