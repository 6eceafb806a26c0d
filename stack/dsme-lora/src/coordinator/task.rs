//! The tasks among which a coordinator's radio is shared.

/// The purpose of a radio command. It tells the coordinator how to handle the outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RadioTask {
    /// Sending a beacon.
    Beacon,
    /// Listening in the CAP, which other work may cut short.
    ListenInCap,
    /// Listening for an acknowledgement.
    AwaitAck,
    /// Sending an acknowledgement.
    SendAck,
    /// Sending in the CAP.
    SendInCap,
    /// Listening in an uplink slot, given with its GTS index.
    Uplink { slot: u64, gts: u16 },
    /// Sending the frame at this index of the queue in its downlink slot.
    Downlink(usize),
    /// Sending a multicast frame.
    Multicast,
    /// Listening for another coordinator's beacon.
    Neighbour,
}
