//! The key under which the dissector keeps the state of one sender.

use dsme_lora::{Key, ShortAddress};

/// Identifies a sequence of frames whose fragments are reassembled together.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Flow {
    pub(crate) pan: u16,
    /// The short address of the end that is not the gateway.
    pub(crate) device: ShortAddress,
    /// Whether the frames go from the device to the gateway.
    pub(crate) is_uplink: bool,
    /// Whether the frames request an acknowledgement. This separates a device's frames in the CAP
    /// from those in its GTS.
    pub(crate) requests_ack: bool,
    /// The key that decrypted the frames, if they were encrypted.
    pub(crate) key: Option<Key>,
}
