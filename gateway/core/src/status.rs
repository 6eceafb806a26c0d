//! Snapshots of a gateway's state, for the shell and the simulator's reports.

use dsme_lora::{ExtendedAddress, ShortAddress};
use icn_dsme::Label;
use micros::Duration;

/// The state of a gateway at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// How many times the gateway has started.
    pub boot: u32,
    /// The number of registered nodes.
    pub nodes: u32,
    /// The number of readings in flash that the sink has not acknowledged.
    pub backlog: u32,
    /// Whether the store is full, so that the gateway has stopped acknowledging readings.
    pub is_full: bool,
    /// Whether the flash accepts no more records, so that no reading or registration is stored.
    pub flash_has_failed: bool,
    /// The time in microseconds since 1970, if the gateway has learnt it from the sink.
    pub utc: Option<u64>,
    /// Whether the profile is secured and there is no access list, so that no node is admitted.
    pub needs_access_list: bool,
    /// The number of nodes that have tried to join, and are not listed under the name they claim.
    pub waiting: u32,
    /// The number of readings that are being requested from nodes.
    pub fetches: u32,
    /// How full the forwarder's table of pending Interests is.
    pub pit: ndn::Occupancy,
}

/// The state of one registered node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeStatus {
    /// The name under which the node has registered.
    pub name: Label,
    /// The node's EUI-64.
    pub address: ExtendedAddress,
    /// The short address that the coordinator has assigned to the node.
    pub device: ShortAddress,
    /// The time since the node's last frame.
    pub silence: Duration,
}
