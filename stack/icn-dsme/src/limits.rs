//! The sizes and limits on which nodes, gateways and applications agree.

/// The longest value of a reading, in bytes.
pub const MAX_VALUE: usize = 1024;

/// The longest Data packet of a reading that no key has signed, in bytes, with room for the
/// dispatch that precedes it on the air.
pub const MAX_PACKET: usize = MAX_VALUE + 224;

/// The longest Data packet of a reading with an ECDSA signature, in bytes.
pub const MAX_SIGNED_PACKET: usize = MAX_VALUE + 352;

/// The longest packet that a gateway sends to a node, in bytes.
pub const MAX_DOWNLINK: usize = 768;

/// The most streams that a node can declare, not counting [`HEALTH_STREAM`](crate::HEALTH_STREAM).
pub const MAX_STREAMS: usize = 3;

/// How far ahead of its next reading number a pull node can be asked. For a request within this
/// window, the node samples every reading up to the requested number, so that no gap arises.
pub const PULL_WINDOW: u32 = 16;

/// The length of a node's ECDSA signature, as r and s.
pub const SIGNATURE_LEN: usize = 64;
