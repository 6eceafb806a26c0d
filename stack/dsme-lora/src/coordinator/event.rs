//! The events that a coordinator reports to the upper layer.

use super::beacons::AckToken;
use crate::radio::LinkQuality;
use crate::service::{
    ChannelAccess, ExtendedAddress, FrameHandle, Payload, ShortAddress, TxStatus,
};

/// What a [`Coordinator`](super::Coordinator) reports to the upper layer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CoordinatorEvent {
    /// A device has associated. One that associates again keeps its short address and its GTSs.
    ///
    /// In a secured network this comes once the device has used the keys from
    /// [`issue_keys`](super::Coordinator::issue_keys).
    Associated {
        /// The short address that the device was given.
        device: ShortAddress,
        /// The device's own address.
        address: ExtendedAddress,
    },
    /// A device has disassociated, or was silent for half an hour without having been allocated
    /// GTSs.
    Left {
        /// The short address that the device had.
        device: ShortAddress,
    },
    /// A payload has arrived from an associated device.
    Received {
        /// The sender.
        from: ShortAddress,
        /// The frame's payload.
        payload: Payload,
        /// Whether it came in a GTS or in the CAP.
        access: ChannelAccess,
        /// The frame's signal quality.
        quality: LinkQuality,
        /// The token to pass to [`acknowledge`](super::Coordinator::acknowledge), if beacons
        /// acknowledge this frame.
        ack_token: Option<AckToken>,
    },
    /// An unsecured payload has arrived in a secured network. It should be a handshake message, but
    /// anybody can have sent it.
    Unsecured {
        /// The short address that the frame claims to come from.
        from: ShortAddress,
        /// The extended address for which that short address is reserved.
        address: ExtendedAddress,
        /// The frame's payload.
        payload: Payload,
    },
    /// A queued frame has been sent or given up.
    Sent {
        /// The handle that the frame got when it was queued.
        handle: FrameHandle,
        /// The frame's receiver.
        to: ShortAddress,
        /// What became of the frame.
        status: TxStatus,
    },
}
