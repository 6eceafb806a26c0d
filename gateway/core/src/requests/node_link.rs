//! Sends Interests and Data to nodes: compressed with ICNLoWPAN, and in the kind of frame that the
//! profile's mapping prescribes.

use dsme_lora::{ChannelAccess, FrameHandle, ShortAddress};
use icn_dsme::lowpan::{self, Contexts};
use icn_dsme::{Declaration, MAX_DOWNLINK};
use micros::count;
use ndn::{Data, Interest, Name};

use crate::context::Context;
use crate::downlink;

/// The number of broadcasts that are remembered, so that Data which many nodes request is sent only
/// once. Data that has dropped out of this history may be sent twice.
const BROADCAST_HISTORY: usize = 16;

/// The last 8 bytes of a Data packet's implicit digest.
type DigestTail = [u8; 8];

/// A registered node, with the declaration that provides its compression contexts.
#[derive(Clone, Copy, Debug)]
pub(super) struct Peer<'a> {
    pub device: ShortAddress,
    pub declaration: &'a Declaration,
}

/// The sending side of the radio link for NDN packets.
#[derive(Debug, Default)]
pub(super) struct NodeLink {
    /// The frames of the latest broadcasts. A Data packet has its digest, and an Interest has none.
    broadcasts: heapless::HistoryBuf<(FrameHandle, Option<DigestTail>), BROADCAST_HISTORY>,
}

impl NodeLink {
    /// Queues an Interest, and returns its frame. The Interest is appended to the frame `append_to`
    /// if the profile allows that and it fits.
    pub(super) fn send_interest(
        &mut self,
        cx: &mut Context<'_>,
        peer: Peer<'_>,
        name: Name<'_>,
        append_to: Option<FrameHandle>,
    ) -> Option<FrameHandle> {
        let profile = &cx.settings.profile;
        let access = profile.mapping.interest_down;
        let is_broadcast = matches!(access, ChannelAccess::Beacon | ChannelAccess::Indirect);
        let mut interest = Interest::new(name);
        // A single hop has no loops, so only uncompressed NDN has to carry a nonce.
        interest.nonce = (!profile.compression).then(|| cx.nonce());
        let (contexts, buffer) = (contexts(cx, peer, is_broadcast), &mut [0; 160]);
        let packet = lowpan::emit_interest(&interest, contexts, buffer).ok()?;
        match is_broadcast {
            true => self.broadcast(cx, access, packet, None),
            false => {
                let append_to = append_to.filter(|_| profile.uses_batches());
                downlink::queue(cx, peer.device, access, packet, append_to)
            }
        }
    }

    /// Queues Data that a node has requested. A failure is counted.
    #[inline(never)]
    pub(super) fn send_data(&mut self, cx: &mut Context<'_>, peer: Peer<'_>, data: &Data<'_>) {
        let mapping = cx.settings.profile.mapping;
        let contexts = contexts(cx, peer, mapping.broadcast_data);
        let buffer = &mut [0; MAX_DOWNLINK];
        let packet = lowpan::emit_data(data.wire(), contexts, buffer).ok();
        let Some(packet) = packet.filter(|_| data.wire().len() <= MAX_DOWNLINK) else {
            return count(&mut cx.counters.oversized);
        };
        let frame = if mapping.broadcast_data {
            let digest = data.implicit_digest().last_chunk().copied();
            if self.is_queued(cx, digest) {
                return;
            }
            self.broadcast(cx, mapping.data_down, packet, digest)
        } else {
            // If the mapping has no `interest_up`, the Interest came from a node's on-demand fetch.
            // Such a node listens in the CAP after its Interest.
            let access = (mapping.interest_up).map_or(ChannelAccess::Cap, |_| mapping.data_down);
            downlink::queue(cx, peer.device, access, packet, None)
        };
        match frame {
            Some(_) => count(&mut cx.counters.air_data),
            None => count(&mut cx.counters.downlink_full),
        }
    }

    /// Returns whether a broadcast of the Data with this digest is still waiting to be sent.
    fn is_queued(&self, cx: &mut Context<'_>, digest: Option<DigestTail>) -> bool {
        let now = cx.now;
        let mut same = self.broadcasts.iter().filter(|(_, sent)| *sent == digest);
        same.any(|&(frame, _)| cx.mac(|mac| mac.departure_time(frame, now)).is_some())
    }

    /// Queues a broadcast, in the last broadcast's frame if both are Interests or both are Data.
    fn broadcast(
        &mut self,
        cx: &mut Context<'_>,
        access: ChannelAccess,
        packet: &[u8],
        digest: Option<DigestTail>,
    ) -> Option<FrameHandle> {
        let last = self.broadcasts.recent();
        let same_type = last.filter(|(_, last)| last.is_some() == digest.is_some());
        let append_to = same_type.map(|&(frame, _)| frame);
        let frame = downlink::queue(cx, ShortAddress::BROADCAST, access, packet, append_to)?;
        self.broadcasts.write((frame, digest));
        Some(frame)
    }
}

/// Returns the contexts to compress with, or `None` if the profile does not compress. A broadcast
/// may elide only the site's name, which all of its receivers share.
fn contexts<'a>(cx: &Context<'_>, peer: Peer<'a>, is_broadcast: bool) -> Option<Contexts<'a>> {
    let contexts = match is_broadcast {
        true => Contexts::Site(&peer.declaration.site),
        false => Contexts::Node(peer.declaration),
    };
    cx.settings.profile.compression.then_some(contexts)
}
