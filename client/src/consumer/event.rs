//! What a consumer reports about its requests.

use icn_dsme::Refusal;
use micros::Instant;
use ndn::{NackReason, NameBuf};

use crate::verifier::VerifyError;

/// Identifies one call of [`Consumer::request`](crate::Consumer::request).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub(super) u64);

/// The progress or result of a request.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConsumerEvent {
    /// The gateway has answered with WAIT. The consumer fetches the reading when that time is up.
    Wait {
        /// The request.
        id: RequestId,
        /// When the gateway expects to have the reading.
        until: Instant,
        /// The reading's name, with its number.
        name: Box<NameBuf>,
    },
    /// The request has succeeded.
    Done {
        /// The request.
        id: RequestId,
        /// The whole Data packet. Its signature has been verified.
        data: Vec<u8>,
    },
    /// The request has been given up.
    Failed {
        /// The request.
        id: RequestId,
        /// Why its last attempt failed.
        reason: FetchFailure,
    },
}

/// Why a request has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FetchFailure {
    /// No usable Data arrived within the Interest's lifetime.
    #[error("no answer came in time")]
    Timeout,
    /// A forwarder has returned the Interest.
    #[error("the network answered with a Nack: {0}")]
    Nack(NackReason),
    /// The gateway has refused the ask.
    #[error("{0}")]
    Refused(Refusal),
    /// The Interest could not be encoded.
    #[error("the name does not fit a packet")]
    TooLong,
    /// Data arrived, but failed verification.
    #[error("{0}")]
    Unauthentic(VerifyError),
}
