//! Reassembles downlink packets, without mixing fragments that were protected differently.

use icn_dsme::fragment::{Fragment, Reassembly};
use icn_dsme::{Error, MAX_DOWNLINK};

/// Who can have sent a frame, judging by the key that protected it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sender {
    /// The frame was not secured.
    Anybody,
    /// The frame was secured with the group key, which all of the gateway's nodes hold.
    AnyMember,
    /// The frame was secured with the link key, which only the gateway shares with this node.
    Gateway,
}

/// The one packet that is being reassembled.
#[derive(Clone, Debug)]
pub(super) struct Defragmenter {
    reassembly: Reassembly<MAX_DOWNLINK>,
    /// Who can have sent the fragments so far.
    sender: Sender,
}

impl Defragmenter {
    pub(super) const EMPTY: Self = Self {
        reassembly: Reassembly::EMPTY,
        sender: Sender::Anybody,
    };

    /// Adds a fragment. One from a different kind of sender discards the earlier fragments, so that
    /// a forged fragment cannot become part of a better protected packet.
    pub(super) fn add(&mut self, fragment: &Fragment<'_>, sender: Sender) -> Result<(), Error> {
        if core::mem::replace(&mut self.sender, sender) != sender {
            self.reassembly = Reassembly::EMPTY;
        }
        self.reassembly.add(fragment).map(drop)
    }

    /// Returns the packet once it is complete.
    pub(super) fn packet(&self) -> Option<&[u8]> {
        self.reassembly.packet()
    }
}
