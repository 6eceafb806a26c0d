//! The events that a device reports to the upper layer.

use micros::Duration;

use crate::radio::LinkQuality;
use crate::service::{ChannelAccess, FrameHandle, Payload, TxStatus};

/// What a [`Device`](super::Device) reports to the upper layer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceEvent {
    /// The device has a short address and can use the CAP. In a secured network its frames are
    /// unsecured until [`install_keys`](super::Device::install_keys).
    Associated,
    /// An unsecured payload has arrived in a secured network. It should be a handshake message, but
    /// anybody can have sent it.
    Unsecured(Payload),
    /// The group key is about to change. The upper layer should fetch the next one and pass it to
    /// [`set_next_group_key`](super::Device::set_next_group_key).
    GroupKeyExpiring {
        /// The time left until the change.
        within: Duration,
    },
    /// The allocation passed to [`use_allocation`](super::Device::use_allocation) is usable. The
    /// event comes again after each scan that finds the same network.
    Ready,
    /// The association has ended. Every queued frame has had its `Sent` event before this one.
    Lost(LossReason),
    /// A payload has arrived from the coordinator.
    Received {
        /// The frame's payload.
        payload: Payload,
        /// Whether it came in a GTS, in the CAP or in a beacon.
        access: ChannelAccess,
        /// The frame's signal quality.
        quality: LinkQuality,
        /// Whether it was addressed to all devices.
        broadcast: bool,
    },
    /// A queued frame has been sent or given up.
    Sent {
        /// The handle that the frame got when it was queued.
        handle: FrameHandle,
        /// What became of the frame.
        status: TxStatus,
    },
}

/// Why an association ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LossReason {
    /// The coordinator has restarted or been replaced.
    CoordinatorChanged,
    /// The coordinator has acknowledged nothing for two hours.
    AckTimeout,
    /// A beacon named the device as expelled, or the coordinator denied its GTS request.
    Expelled,
    /// The upper layer called [`leave`](super::Device::leave) or [`rejoin`](super::Device::rejoin).
    Left,
    /// The coordinator's backhaul is down, and another coordinator has a newer site epoch.
    Handover,
}
