//! What a gateway needs from the board or simulator that it runs on.

use icn_dsme::Refusal;
use ndn::Name;

/// Something that has happened in the gateway, which a platform may log or measure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A node has registered. The renewal of a current registration is not reported.
    Registered {
        /// The node's name.
        node: &'a str,
    },
    /// A node's handshake or registration was refused.
    Refused {
        /// The name that the node claimed. It is empty if the request was malformed.
        node: &'a str,
        /// Why the node was refused.
        reason: Refusal,
    },
    /// A registration has ended: the node has left, was expelled, or was silent for too long.
    Expired {
        /// The node's name.
        node: &'a str,
    },
    /// A new access list is in force.
    AccessListInstalled,
    /// A reading has arrived by radio, and is not a known duplicate.
    ReadingReceived {
        /// The reading's name.
        name: Name<'a>,
    },
}

/// The services of a board or simulator: flash, entropy, cryptography and the link upstream.
///
/// The gateway only reads the flash through this trait. It requests writes and erases through
/// [`Gateway::flash_op`](crate::Gateway::flash_op).
pub trait Platform: journal::flash::Flash {
    /// Returns random bits. Keys are made from them, so they must be unpredictable and differ from
    /// boot to boot.
    fn random(&mut self) -> u64;

    /// Returns the platform's implementation of AES and P-256.
    fn crypto(&self) -> &dyn trust::Crypto;

    /// Queues an NDN packet for upstream. Returns false if the link has no room for it.
    fn send(&mut self, packet: &[u8]) -> bool;

    /// Receives an event. The gateway does not depend on what the platform does with it.
    fn handle_event(&mut self, event: Event<'_>);
}
