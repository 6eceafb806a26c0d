//! Profiles. The product and the paper's system run the same code, and differ only in these
//! parameter values.

use dsme_lora::{ChannelAccess, Params};
use micros::Duration;
use ndn::Signer;

/// How a gateway chooses the delay in a WAIT.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitPolicy {
    /// The delay is always the same.
    Constant(Duration),
    /// The delay is estimated from the schedule, the queue and the duty budget.
    Estimated,
}

/// The channel access that each kind of packet uses: the mapping of ICN to DSME in chapter 5 of the
/// paper.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mapping {
    /// How Interests travel to nodes. In a beacon they are broadcast, several at a time.
    pub interest_down: ChannelAccess,
    /// How readings travel from nodes, whether pushed or requested.
    pub data_up: ChannelAccess,
    /// How Interests travel from nodes, or `None` if nodes are not consumers.
    pub interest_up: Option<ChannelAccess>,
    /// How Data travels to nodes that are consumers.
    pub data_down: ChannelAccess,
    /// Whether Data for nodes is broadcast once to all that requested it.
    pub broadcast_data: bool,
    /// If set, a push node sends only an Indication in this way, and the gateway then requests the
    /// reading.
    pub indication: Option<ChannelAccess>,
}

impl Mapping {
    /// All traffic uses guaranteed time slots, and nodes are producers only.
    pub const SLOTS: Self = Self {
        interest_down: ChannelAccess::Slot,
        data_up: ChannelAccess::Slot,
        interest_up: None,
        data_down: ChannelAccess::Slot,
        broadcast_data: false,
        indication: None,
    };
}

/// The protocol parameters on which a gateway and its nodes must agree.
///
/// Start from [`Profile::DEFAULT`] or [`Profile::PAPER`] and change fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Profile {
    /// The parameters of the MAC.
    pub mac: Params,
    /// Whether packets are compressed on the air with ICNLoWPAN.
    pub compression: bool,
    /// Whether readings are under custody. They then carry their time and format, survive power
    /// cuts and are resent until acknowledged, and nodes report their health.
    ///
    /// Custody of readings that travel in slots needs `mac.beacon_acks`.
    pub custody: bool,
    /// Whether Data that no key signs carries a SHA-256 digest instead of an empty signature.
    pub digest: bool,
    /// Whether nodes and the gateway authenticate each other, frames are encrypted, and Data is
    /// signed with a key.
    pub secured: bool,
    /// Whether the gateway's upstream timers and windows follow the measured round-trip time.
    /// Otherwise they have the fixed values of chapter 6 of the paper.
    pub adaptive_timers: bool,
    /// How the gateway chooses the delay in a WAIT.
    pub wait: WaitPolicy,
    /// The channel access that each kind of packet uses.
    pub mapping: Mapping,
}

impl Profile {
    /// The profile for real sites, with compression, custody and security.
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

    /// The system as published in chapter 6 of the paper.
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

    /// Returns the signer for Data that no key signs.
    pub fn signer(&self) -> Signer<'static> {
        if self.digest {
            Signer::Digest
        } else {
            Signer::Empty
        }
    }

    /// Whether readings travel in [batches](crate::batch) instead of one Data packet each.
    pub fn uses_batches(&self) -> bool {
        self.compression && self.custody
    }

    /// Returns the distance above a pull node's next reading number from which the node refuses a
    /// request.
    ///
    /// Without custody nothing looks for gaps, so the node may skip numbers. The window is then
    /// wide, so that a consumer which kept counting through an outage is served again.
    pub fn pull_window(&self) -> u32 {
        if self.custody {
            crate::PULL_WINDOW
        } else {
            65_536
        }
    }

    /// Returns the parameters that must agree for a node and a gateway to build the same Data:
    /// `custody` in bit 0 and `digest` in bit 1.
    pub fn flags(&self) -> u8 {
        u8::from(self.custody) | u8::from(self.digest) << 1
    }
}
