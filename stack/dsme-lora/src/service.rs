//! The types that both a coordinator and a device exchange with the upper layer.

use crate::cipher::Key;

/// The longest payload under any schedule, in bytes.
/// [`Schedule::max_payload`](crate::Schedule::max_payload) gives the limit of a particular one.
pub const MAX_PAYLOAD: usize = 116;

/// The payload of a data frame.
pub type Payload = heapless::Vec<u8, MAX_PAYLOAD>;

/// A 16-bit address, which the coordinator assigns at association.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShortAddress(pub u16);

impl ShortAddress {
    /// The address of the coordinator in its own PAN.
    pub const COORDINATOR: Self = Self(0);
    /// The address of all devices.
    pub const BROADCAST: Self = Self(0xffff);
}

/// A 64-bit address: the EUI-64 of a radio.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ExtendedAddress(pub u64);

/// The key that secures beacons and broadcasts. Every device of a network has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupKey {
    /// The key index that frames under this key carry, 1 to 255.
    pub index: u8,
    /// The key itself.
    pub key: Key,
}

/// The keys and counters of one association, which the upper layer's handshake carries from the
/// coordinator to a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkKeys {
    /// The key that only this device and the coordinator have.
    pub link: Key,
    /// The group key in use.
    pub group: GroupKey,
    /// The coordinator's next frame counter. The device rejects lower ones as replays.
    pub frame_counter: u32,
    /// The number of the coordinator's next beacon.
    pub next_beacon: u32,
}

/// How a payload gets access to the channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ChannelAccess {
    /// In an allocated GTS.
    Slot,
    /// By CSMA-CA in the contention access period (CAP).
    Cap,
    /// Inside a beacon. Only a coordinator can send this way.
    Beacon,
    /// In the CAP, after a beacon has listed the receiver as a pending address. Only a coordinator
    /// can send this way. The device reports the frame as [`ChannelAccess::Cap`].
    Indirect,
}

/// Identifies a queued frame. Each handle gets exactly one `Sent` event, unless its frame is
/// cancelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FrameHandle(pub(crate) u32);

impl FrameHandle {
    /// Treats `self` as a counter: returns its present value and increments it.
    pub(crate) fn issue(&mut self) -> Self {
        core::mem::replace(self, Self(self.0.wrapping_add(1)))
    }
}

/// The state of the site as a coordinator's beacons announce it. The default value is not sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SiteStatus {
    /// The site epoch: the number of gateway revocations that the coordinator knows of.
    pub epoch: u16,
    /// Whether the gateway has for a long time been unable to pass readings on upstream. The
    /// coordinator goes on acknowledging frames meanwhile.
    pub backhaul_down: bool,
}

impl SiteStatus {
    /// The highest site epoch that a beacon can carry.
    pub const MAX_EPOCH: u16 = 0x7fff;
}

/// The result of sending a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TxStatus {
    /// The receiver acknowledged the frame.
    Acknowledged,
    /// The frame was sent, and is of a kind that is never acknowledged.
    Unconfirmed,
    /// The frame was sent, but no acknowledgement came. It may still have arrived.
    Unacknowledged,
    /// The frame was given up before it had been on the air.
    NotSent,
}

/// Why a payload is not accepted for sending.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SendError {
    /// The transmit queue has no room.
    #[error("the queue is full; send again after the next Sent event")]
    QueueFull,
    /// The payload is longer than the schedule allows.
    #[error("the payload does not fit a frame of this schedule; fragment it")]
    TooLong,
    /// The device has no GTS in this direction, or the sender cannot use this kind of channel
    /// access.
    #[error("this link has no such access; allocate a GTS or use the CAP")]
    NoGts,
    /// The device is not associated.
    #[error("the device is not associated; wait until it is")]
    NotAssociated,
}

micros::counters! {
    /// Counts what a coordinator or device has done since it started.
    pub struct Counters {
        /// Beacons sent by a coordinator, or accepted by a device.
        beacons,
        /// Beacons that a device listened for in vain, or that a coordinator could not send.
        missed_beacons,
        /// Times that a device lost the beacons and began to scan.
        sync_losses,
        /// Associations that were established.
        associations,
        /// Associations refused for lack of table room or airtime.
        refused_associations,
        /// Transmissions of any kind.
        frames_sent,
        /// Payloads handed to the upper layer.
        frames_received,
        /// CAP frames sent again for lack of an acknowledgement.
        retries,
        /// Frames given up without an acknowledgement.
        unacknowledged,
        /// Channel assessments that found a preamble.
        channel_busy,
        /// Frames given up because the channel stayed busy.
        access_failures,
        /// Transmissions deferred or skipped to keep the duty limit.
        duty_deferrals,
        /// Transmissions deferred or skipped because their start time had passed.
        late,
        /// Frames that the radio reported as damaged.
        damaged,
        /// Frames with a bad FCS or layout, or in a form that this MAC does not use.
        malformed,
        /// Frames from a device that is not associated, or that the sender's GTS does not account
        /// for: in another device's slot, or with the wrong sequence number for the slot.
        strangers,
        /// CAP frames received twice.
        duplicates,
        /// Frames and events dropped because the upper layer had not taken earlier ones.
        overruns,
        /// Payloads refused because the queue was full.
        queue_full,
        /// Queued frames dropped because their receiver had stopped waiting for them.
        expired,
        /// Calls of `Coordinator::acknowledge` that came after the beacon which should have carried
        /// the acknowledgement.
        late_receipts,
        /// Receive windows in which no frame came.
        empty_windows,
        /// Radio commands that ended in a fault.
        radio_faults,
        /// Frames with a wrong MIC, or without one where one is required.
        unauthentic,
        /// Authentic frames that had been received before.
        replays,
        /// Handshake messages refused for lack of airtime or queue room.
        refused_handshakes,
        /// Beacons that a coordinator received from correctly placed neighbours.
        neighbour_beacons,
        /// Beacons that a coordinator received from misconfigured neighbours: those with another
        /// schedule, or with the same PAN ID, beacon slot or channel offset as this coordinator.
        clashing_neighbours,
        /// Scans for another coordinator that a device made while the backhaul was down, and that
        /// found none with a newer site epoch.
        neighbour_scans,
        /// Times that such a scan found a newer site epoch, so that the device left its
        /// coordinator.
        handovers,
        /// Beacons that a device ignored because their site epoch is older than the one it
        /// requires.
        outdated_beacons,
    }
}
