//! Profiles: sets of parameter values for one code path.

use dsme_lora::{ChannelAccess, Params};
use micros::Duration;
use ndn::Signer;

/// The time that a WAIT gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitPolicy {
    Constant(Duration),
    /// From the schedule, the queue and the duty budget.
    Estimated,
}

/// Which part of the superframe each kind of packet uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mapping {
    /// Interests to nodes. In the beacon they are broadcast, several at a time.
    pub interest_down: ChannelAccess,
    /// Readings from nodes, pushed or asked for.
    pub data_up: ChannelAccess,
    /// Interests from nodes, if nodes are consumers.
    pub interest_up: Option<ChannelAccess>,
    /// Data to nodes that are consumers.
    pub data_down: ChannelAccess,
    /// Such Data is broadcast, once for all who asked.
    pub broadcast_data: bool,
    /// A push node only tells the name of a reading, and the gateway then asks for it.
    pub indication: Option<ChannelAccess>,
}

impl Mapping {
    /// Everything in slots; nodes are producers only.
    pub const SLOTS: Self = Self {
        interest_down: ChannelAccess::Slot,
        data_up: ChannelAccess::Slot,
        interest_up: None,
        data_down: ChannelAccess::Slot,
        broadcast_data: false,
        indication: None,
    };
}

/// Nodes and their gateway must use the same profile. Start from a constant and change fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Profile {
    pub mac: Params,
    /// ICNLoWPAN compression on the air.
    pub compression: bool,
    /// Readings carry their time and format, are kept across power cuts and are resent until
    /// acknowledged, and nodes report their health. Needs `mac.beacon_acks` if they use slots.
    pub custody: bool,
    /// Data carries a SHA-256 digest, not an empty signature.
    pub digest: bool,
    /// Nodes and gateway prove who they are, frames are encrypted, and Data is signed with a key.
    pub secured: bool,
    /// The gateway's timers and windows on the wire follow the round trips that it measures.
    /// Otherwise they are the fixed ones of chapter 6.
    pub adaptive_timers: bool,
    pub wait: WaitPolicy,
    pub mapping: Mapping,
}

impl Profile {
    /// The product.
    pub const DEFAULT: Self = Self {
        mac: Params::DEFAULT,
        compression: true,
        custody: true,
        digest: true,
        secured: true,
        adaptive_timers: true,
        wait: WaitPolicy::Estimated,
        mapping: Mapping::SLOTS,
    };

    /// Chapter 6 as published.
    pub const PAPER: Self = Self {
        mac: Params::PAPER,
        compression: false,
        custody: false,
        digest: false,
        secured: false,
        adaptive_timers: false,
        wait: WaitPolicy::Constant(Duration::from_secs(32)),
        mapping: Mapping::SLOTS,
    };

    /// For Data that no key signs.
    pub fn signer(&self) -> Signer<'static> {
        if self.digest {
            Signer::Digest
        } else {
            Signer::Empty
        }
    }

    /// Whether readings travel as [runs](crate::run), not as one Data packet each.
    pub fn uses_batches(&self) -> bool {
        self.compression && self.custody
    }

    /// A pull node refuses a number this far above its next. Without custody nobody looks for gaps,
    /// so it may skip numbers, and a consumer that has counted on through an outage is served again.
    pub fn pull_window(&self) -> u32 {
        if self.custody {
            crate::PULL_WINDOW
        } else {
            65_536
        }
    }

    /// What must agree for a node and a gateway to build the same Data.
    pub fn flags(&self) -> u8 {
        u8::from(self.custody) | u8::from(self.digest) << 1
    }
}
