//! Describes the link-layer keys of a run, with which its frames can be decrypted afterwards.

use dsme_lora::{ExtendedAddress, GroupKey, Key, ShortAddress};
use micros::Instant;

/// The keys that a node held from some time on, with the addresses that its frames' nonces need.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SessionKeys {
    /// When the node got the keys, in virtual time.
    pub from: Instant,
    /// The gateway's PAN id.
    pub pan: u16,
    /// The gateway's EUI-64.
    pub gateway: ExtendedAddress,
    /// The gateway's epoch, which it draws anew at each boot.
    pub epoch: u16,
    /// The node's EUI-64.
    pub node: ExtendedAddress,
    /// The short address that the gateway has given the node.
    pub short: ShortAddress,
    /// The key of the frames between this node and the gateway.
    pub link_key: Key,
    /// The key of the gateway's beacons and broadcasts.
    pub group_key: GroupKey,
}
