//! Sizes and intervals that several parts of the gateway, or its platform, must agree on.

use micros::Duration;

/// The most nodes that one gateway serves. The coordinator's device table must have this size.
pub const MAX_NODES: usize = 1024;

/// The number of frames that the coordinator's transmit queue must hold.
pub const DOWNLINK_FRAMES: usize = 56;

/// The longest packet that the gateway receives from upstream or sends there, in bytes.
pub const MAX_PACKET: usize = 1496;

/// The time between sweeps. A sweep visits every node, to expire registrations and to age routes
/// and gaps. Those ages are counted in sweeps, so that each fits in a byte.
pub(crate) const SWEEP_INTERVAL: Duration = Duration::from_secs(30);
