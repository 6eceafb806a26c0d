//! Packets to nodes.

use dsme_lora::{ChannelAccess, MAX_PAYLOAD, ShortAddress, FrameHandle};
use icn_dsme::lowpan::{self, Contexts};
use icn_dsme::{Declaration, MAX_DOWNLINK, fragment};
use micros::{Duration, count};
use ndn::{Data, Interest, Name};

use crate::context::Context;

/// Broadcasts remembered, so that Data which many nodes ask for goes out once. Past this, it may
/// go out twice.
const BROADCAST_HISTORY: usize = 16;

/// Commands, and requests to silent nodes, may each have this many frames waiting in the
/// coordinator's queue. Further frames are queued only this long before their slots, so that dead
/// nodes cannot fill the queue.
pub(crate) const MAX_EARLY_FRAMES: usize = 16;
pub(crate) const QUEUE_LEAD: Duration = Duration::from_secs(2);

/// A registered node.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Peer<'a> {
    pub device: ShortAddress,
    pub declaration: &'a Declaration,
}

#[derive(Debug, Default)]
pub(crate) struct Downlink {
    /// The latest broadcasts, each with the end of its Data's digest.
    broadcasts: heapless::HistoryBuf<(FrameHandle, Option<[u8; 8]>), BROADCAST_HISTORY>,
}

impl Downlink {
    /// Queues an Interest, in the frame of `companion` if the profile allows and it fits.
    pub(crate) fn interest(
        &mut self,
        cx: &mut Context<'_>,
        peer: Peer<'_>,
        name: Name<'_>,
        companion: Option<FrameHandle>,
    ) -> Option<FrameHandle> {
        let profile = &cx.settings.profile;
        let access = profile.mapping.interest_down;
        let broadcast = matches!(access, ChannelAccess::Beacon | ChannelAccess::Indirect);
        let mut interest = Interest::new(name);
        // One hop has no loops, so only plain NDN has to carry a nonce.
        interest.nonce = (!profile.compression).then(|| cx.nonce());
        let buffer = &mut [0; 160];
        let packet =
            lowpan::emit_interest(&interest, contexts(cx, peer, broadcast), buffer).ok()?;
        match broadcast {
            true => self.broadcast(cx, access, packet, None),
            false => {
                let companion = companion.filter(|_| profile.uses_batches());
                queue(cx, peer.device, access, packet, companion)
            }
        }
    }

    #[inline(never)]
    pub(crate) fn data(&mut self, cx: &mut Context<'_>, peer: Peer<'_>, data: &Data<'_>) {
        if cx.is_signer_revoked(data) {
            return count(&mut cx.counters.unauthentic);
        }
        let mapping = cx.settings.profile.mapping;
        let contexts = contexts(cx, peer, mapping.broadcast_data);
        let buffer = &mut [0; MAX_DOWNLINK];
        let packet = lowpan::emit_data(data.wire(), contexts, buffer).ok();
        let Some(packet) = packet.filter(|_| data.wire().len() <= MAX_DOWNLINK) else {
            return count(&mut cx.counters.oversized);
        };
        let ticket = if mapping.broadcast_data {
            let digest = data.implicit_digest().last_chunk().copied();
            let mut same = self.broadcasts.iter().filter(|(_, sent)| *sent == digest);
            let now = cx.now;
            if same.any(|&(ticket, _)| cx.mac(|mac| mac.departure_time(ticket, now)).is_some()) {
                return;
            }
            self.broadcast(cx, mapping.data_down, packet, digest)
        } else {
            // A node that fetches on demand listens in the CAP after its Interest.
            let access = mapping
                .interest_up
                .map_or(ChannelAccess::Cap, |_| mapping.data_down);
            queue(cx, peer.device, access, packet, None)
        };
        match ticket {
            Some(_) => count(&mut cx.counters.air_data),
            None => count(&mut cx.counters.downlink_full),
        }
    }

    fn broadcast(
        &mut self,
        cx: &mut Context<'_>,
        access: ChannelAccess,
        packet: &[u8],
        digest: Option<[u8; 8]>,
    ) -> Option<FrameHandle> {
        let last = self.broadcasts.recent();
        let alike = last.filter(|(_, last)| last.is_some() == digest.is_some());
        let companion = alike.map(|&(ticket, _)| ticket);
        let ticket = queue(cx, ShortAddress::BROADCAST, access, packet, companion)?;
        self.broadcasts.write((ticket, digest));
        Some(ticket)
    }
}

fn contexts<'a>(cx: &Context<'_>, peer: Peer<'a>, broadcast: bool) -> Option<Contexts<'a>> {
    cx.settings.profile.compression.then_some(match broadcast {
        true => Contexts::Site(&peer.declaration.site),
        false => Contexts::Node(peer.declaration),
    })
}

/// Queues all of a packet's fragments or none, and gives the last one's ticket.
pub(crate) fn queue(
    cx: &mut Context<'_>,
    to: ShortAddress,
    access: ChannelAccess,
    packet: &[u8],
    companion: Option<FrameHandle>,
) -> Option<FrameHandle> {
    let tag = cx.platform.random() as u16;
    cx.mac(|mac| {
        let frame = &mut [0; MAX_PAYLOAD][..mac.max_payload(access).min(MAX_PAYLOAD)];
        let fragments = fragment::count(packet.len(), frame.len());
        if fragments == 1 && companion.is_some_and(|ticket| mac.append(ticket, packet)) {
            return companion;
        }
        let mut tickets = heapless::Vec::<FrameHandle, 12>::new();
        for index in 0..fragments {
            let payload = fragment::emit(packet, tag, index, frame).ok();
            let payload = payload.filter(|_| !tickets.is_full());
            let Some(ticket) = payload.and_then(|bytes| mac.send(to, access, bytes).ok()) else {
                tickets.iter().for_each(|&ticket| _ = mac.cancel(ticket));
                return None;
            };
            tickets.extend([ticket]);
        }
        tickets.last().copied()
    })
}
