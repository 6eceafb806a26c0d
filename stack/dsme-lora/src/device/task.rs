//! The tasks among which a device's radio is shared.

/// The purpose of a radio command. It tells the device how to handle the outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RadioTask {
    /// Listening for the beacon with this number.
    Beacon(u32),
    /// Listening for a frame at a known time, which other work does not cut short.
    Downlink,
    /// Listening in the CAP or for any beacon, which other work may cut short.
    Listen,
    /// Listening for an acknowledgement.
    AwaitAck,
    /// Sending an acknowledgement.
    SendAck,
    /// Sending in the slot with this number.
    Uplink(u64),
    /// A step of CSMA-CA. As an offer to the scheduler, it stands for the next CCA or transmission.
    /// As the running task it is always a transmission, since a CCA runs as `Cca`.
    Csma,
    /// Assessing the channel for CSMA-CA.
    Cca,
}
