//! ICN over DSME: what nodes, gateways and applications say to each other, and how it is made to
//! fit LoRa frames. It holds formats only, and is the one crate that knows both names and slots.
//!
//! `docs/protocol.md` describes every byte.
#![no_std]

pub mod ask;
pub mod bytes;
mod declaration;
mod format;
pub mod previous;
pub mod fragment;
mod health;
mod label;
mod load;
pub mod lowpan;
pub mod notice;
pub mod numbering;
mod profile;
pub mod push;
mod reading;
mod refusal;
mod refused_nodes;
pub mod registration;
pub mod batch;
mod timestamp;
pub mod stream_list;

pub use declaration::{Declaration, DeclaredStream, StreamId};
pub use format::{Format, Kind, Unit, UnitError};
pub use health::{GatewayHealth, NodeHealth, ResetCause, StreamHealth};
pub use label::{Label, LabelError};
pub use load::{Load, Mode, gts_requirements};
pub use profile::{Mapping, Profile, WaitPolicy};
pub use reading::{Reading, StreamName, Selector};
pub use refusal::Refusal;
pub use refused_nodes::{RefusedNode, RefusedNodes};
pub use timestamp::Timestamp;

/// The longest value of a reading, in bytes.
pub const MAX_VALUE: usize = 1024;

/// The longest Data of a reading, with room for the octets that precede it on the air.
pub const MAX_PACKET: usize = MAX_VALUE + 224;

/// The longest Data of a reading that a key has signed.
pub const MAX_SIGNED_PACKET: usize = MAX_VALUE + 352;

/// The longest packet that a gateway sends to a node.
pub const MAX_DOWNLINK: usize = 768;

/// Streams of one node, besides [`HEALTH`].
pub const MAX_STREAMS: usize = 3;

/// The stream in which a node reports its [`Health`], and a gateway its [`GatewayHealth`].
pub const HEALTH_STREAM: &str = "health";

/// Asked for a number less than this far above its next, a pull node samples all up to it.
pub const PULL_WINDOW: u32 = 16;

/// ContentTypes of control replies, so that no payload can be taken for one.
pub mod content_type {
    pub const WAIT: u64 = 9001;
    pub const REFUSAL: u64 = 9002;
    /// The Content is another Data packet.
    pub const WRAPPED: u64 = 9003;
    pub const ACKNOWLEDGEMENT: u64 = 9004;
    /// What became of a command.
    pub const RETURN: u64 = 9006;
    /// How far a command has come.
    pub const PROGRESS: u64 = 9007;
}

/// Why a message could not be read or written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("the message is malformed")]
    Malformed,
    #[error("the message is too long")]
    TooLong,
    #[error("the message is from a newer release")]
    UnsupportedVersion,
    #[error("the packet was compressed against an unknown context")]
    UnknownContext,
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

/// A name of generic components. Three labels always fit.
pub fn name_from_words<const N: usize>(words: &[&str]) -> Result<ndn::NameBuf<N>, Error> {
    let mut name = ndn::NameBuf::new();
    push_words(&mut name, words).map(|()| name)
}

/// [`name_of`] in place, which spares a node's stack the copies.
fn push_words<const N: usize>(name: &mut ndn::NameBuf<N>, words: &[&str]) -> Result<(), Error> {
    for word in words {
        name.push_generic(word.as_bytes())?;
    }
    Ok(())
}

/// What follows `words` in `name`, if it starts with them.
pub fn strip_words<'a>(name: ndn::Name<'a>, words: &[&str]) -> Option<ndn::Name<'a>> {
    let mut components = name.components();
    let is_next = |word: &&str| components.next() == Some(ndn::Component::generic(word.as_bytes()));
    words.iter().all(is_next).then(|| name.suffix(words.len()))
}

/// FNV-1a of the labels, each behind a slash. Stored formats depend on it.
pub fn hash_labels(labels: &[&str]) -> u32 {
    let bytes = labels
        .iter()
        .flat_map(|label| "/".bytes().chain(label.bytes()));
    bytes.fold(0x811C_9DC5, |hash, byte| {
        (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    })
}
