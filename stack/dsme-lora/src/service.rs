//! The words that both ends of a link use with the layer above.

use crate::cipher::Key;

/// The longest payload of any schedule. [`Schedule::max_payload`](crate::Schedule::max_payload)
/// gives the limit in force.
pub const MAX_PAYLOAD: usize = 116;

pub type Payload = heapless::Vec<u8, MAX_PAYLOAD>;

/// An address that the coordinator hands out at association.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShortAddress(pub u16);

impl ShortAddress {
    pub const COORDINATOR: Self = Self(0);
    pub const BROADCAST: Self = Self(0xffff);
}

/// A radio's own EUI-64.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ExtendedAddress(pub u64);

/// The key of beacons and broadcasts, which every device of a network has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupKey {
    pub index: u8,
    pub key: Key,
}

/// What a handshake hands to a device, for one association.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkKeys {
    pub link: Key,
    pub group: GroupKey,
    /// The coordinator's next frame counter.
    pub frame_counter: u32,
    /// The number of its next beacon.
    pub next_beacon: u32,
}

/// How a payload gets on the air.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ChannelAccess {
    /// In a leased slot.
    Slot,
    /// By CSMA-CA in the contention access period.
    Cap,
    /// Inside a beacon. Coordinator only.
    Beacon,
    /// Announced by a beacon, then sent in the CAP. Coordinator only; received as [`Access::Cap`].
    Indirect,
}

/// Names a queued frame. Each ticket gets exactly one `Sent` event, unless it is cancelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FrameHandle(pub(crate) u32);

impl FrameHandle {
    /// Hands out this ticket and moves on to the next.
    pub(crate) fn issue(&mut self) -> Self {
        core::mem::replace(self, Self(self.0.wrapping_add(1)))
    }
}

/// What a coordinator's beacons say about its place in the site. The default is not sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SiteStatus {
    /// The site epoch: how many gateways the site has revoked, as far as the coordinator knows.
    pub epoch: u16,
    /// Whether what the coordinator acknowledges has long failed to get any further.
    pub backhaul_down: bool,
}

impl SiteStatus {
    /// The highest site epoch that a beacon can carry.
    pub const MAX_EPOCH: u16 = 0x7fff;
}

/// What became of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TxStatus {
    Acknowledged,
    /// Sent, and nothing acknowledges this kind of frame.
    Unconfirmed,
    /// Sent, and no acknowledgement came. It may still have arrived.
    Unacknowledged,
    NotSent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SendError {
    #[error("the queue is full; send again after the next Sent event")]
    QueueFull,
    #[error("the payload does not fit a frame of this schedule; fragment it")]
    TooLong,
    #[error("this link has no such access; lease a slot or use the CAP")]
    NoGts,
    #[error("the device is not associated; wait until it is")]
    NotAssociated,
}

micros::counters! {
    /// What a coordinator or device has done since it started.
    pub struct Counters {
        /// Beacons sent by a coordinator, or accepted by a device.
        beacons,
        /// Beacons that a device listened for in vain, or a coordinator could not send.
        missed_beacons,
        /// Times that a device lost the beacons and began to search.
        sync_losses,
        associations,
        /// Associations turned down for lack of table room or airtime.
        refused_associations,
        /// Transmissions of any kind.
        frames_sent,
        /// Payloads handed to the layer above.
        frames_received,
        /// CAP frames sent again for lack of an acknowledgement.
        retries,
        /// Frames given up without an acknowledgement.
        unacknowledged,
        /// Channel assessments that found a preamble.
        channel_busy,
        /// Frames given up because the channel stayed busy.
        access_failures,
        /// Transmissions put off or left out to keep the duty limit.
        duty_deferrals,
        /// Transmissions put off or left out because their moment had passed.
        late,
        /// Frames that the radio reported as damaged.
        damaged,
        /// Frames with a bad FCS or layout, or in a form that this MAC does not use.
        malformed,
        /// Frames from a device that is not associated, or outside the sender's slot.
        strangers,
        /// CAP frames received twice.
        duplicates,
        /// Frames and events dropped because the layer above had not taken earlier ones.
        overruns,
        /// Payloads refused because the queue was full.
        queue_full,
        /// Queued frames whose receiver stopped waiting for them.
        expired,
        /// Acknowledgements that came after their beacon had left.
        late_receipts,
        /// Receive windows in which nothing came.
        empty_windows,
        radio_faults,
        /// Frames with a wrong tag, or without one where one is needed.
        unauthentic,
        /// Genuine frames that had been sent before.
        replays,
        /// Steps of handshakes turned down for lack of airtime or queue room.
        refused_handshakes,
        /// Beacons that a coordinator heard from others that have their own places.
        neighbour_beacons,
        /// Those with another schedule, or with its own PAN id, beacon slot or channel offset.
        clashing_neighbours,
        /// Times that a device listened for other coordinators in vain while the backhaul was down.
        neighbour_scans,
        /// Times that it heard one with a newer site epoch, and left its own.
        handovers,
        /// Beacons that a device ignored because their site epoch is older than the one it knows.
        outdated_beacons,
    }
}
