//! Reassembles the packets that nodes send in several fragments.

use dsme_lora::{ChannelAccess, ShortAddress};
use icn_dsme::MAX_PACKET;
use icn_dsme::fragment::{Fragment, Reassembly};
use managed::ManagedSlice;

use super::message::UplinkFrame;
use crate::context::Context;

/// The most packets that can be in reassembly at once.
pub(crate) const REASSEMBLY_BUFFERS: usize = 8;

/// How many reassembly buffers the frames of slots may use. One more is reserved for the CAP, so
/// that long readings cannot keep out a long registration request.
pub const SLOT_REASSEMBLY_BUFFERS: usize = REASSEMBLY_BUFFERS - 1;

/// An incomplete packet may be evicted once no fragment has come for this many seconds, and also
/// for this many of its node's slots. With a shorter time, slow nodes could keep evicting each
/// other's packets, and none would be completed.
const STALE_AFTER_S: u32 = 300;
const STALE_AFTER_SLOTS: u64 = 4;

/// The fragments of one packet so far.
#[derive(Clone, Debug)]
pub(crate) struct ReassemblyBuffer {
    /// The device, and whether its fragments come in slots.
    source: (ShortAddress, bool),
    /// When the packet may be evicted, in seconds.
    stale_at_s: u32,
    reassembly: Reassembly<MAX_PACKET>,
}

impl ReassemblyBuffer {
    pub(crate) const EMPTY: Self = Self {
        source: (ShortAddress::COORDINATOR, false),
        stale_at_s: 0,
        reassembly: Reassembly::EMPTY,
    };
}

/// The reassembly buffers. While all are in use, the fragments of further nodes are declined, and
/// those nodes send them again.
pub(super) struct Reassembler<'a>(ManagedSlice<'a, ReassemblyBuffer>);

impl<'a> Reassembler<'a> {
    pub(super) fn new(buffers: ManagedSlice<'a, ReassemblyBuffer>) -> Self {
        Self(buffers)
    }

    /// Adds a frame's fragment, and returns the whole packet, or no bytes while that is incomplete.
    /// Returns `None` if the fragment is out of order or no buffer is free.
    #[inline(never)]
    pub(super) fn add(
        &mut self,
        cx: &mut Context<'_>,
        frame: &UplinkFrame,
        fragment: &Fragment<'_>,
    ) -> Option<&[u8]> {
        let (in_slot, now_s) = (frame.access == ChannelAccess::Slot, cx.seconds());
        let source = (frame.from, in_slot);
        let is_reusable = |it: &ReassemblyBuffer| {
            fragment.is_first() && (it.reassembly.packet().is_some() || it.stale_at_s <= now_s)
        };
        let usable = if in_slot {
            SLOT_REASSEMBLY_BUFFERS
        } else {
            REASSEMBLY_BUFFERS
        };
        // A complete packet is kept as long as possible, since its last fragment may come again.
        let buffer = (self.0.iter_mut().skip(REASSEMBLY_BUFFERS - usable))
            .filter(|it| it.source == source || is_reusable(it))
            .min_by_key(|it| (it.source != source, it.stale_at_s))?;
        let gap = cx.mac(|mac| {
            Some(
                mac.allocation_of(frame.from)?
                    .uplink()?
                    .gap(&mac.schedule()),
            )
        });
        let slots_time = gap.filter(|_| in_slot).unwrap_or_default() * STALE_AFTER_SLOTS;
        buffer.source = source;
        buffer.stale_at_s = now_s + STALE_AFTER_S.max(slots_time.as_secs() as u32);
        buffer.reassembly.add(fragment).ok()?;
        Some(buffer.reassembly.packet().unwrap_or_default())
    }
}
