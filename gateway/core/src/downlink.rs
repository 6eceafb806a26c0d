//! Puts a packet for a node into the coordinator's queue, in fragments if need be.

use dsme_lora::{ChannelAccess, FrameHandle, MAX_PAYLOAD, ShortAddress};
use icn_dsme::fragment;
use micros::{Duration, count};

use crate::context::Context;

/// The most frames that are queued long before their slots. The limit applies separately to
/// commands and to Interests for silent nodes. Further frames are queued only [`QUEUE_LEAD`] before
/// their slots, so that dead nodes cannot fill the coordinator's queue.
pub(crate) const MAX_EARLY_FRAMES: usize = 16;

/// How long before its slot a frame is queued, if it may not be queued early.
pub(crate) const QUEUE_LEAD: Duration = Duration::from_secs(2);

/// The most fragments of one packet. The coordinator queues no more frames for one device.
const MAX_FRAGMENTS: usize = 12;

/// Queues all of a packet's fragments or none, and returns the handle of the last frame.
///
/// If `append_to` is a frame that is still queued and has room, the packet is appended to that
/// frame instead.
pub(crate) fn queue(
    cx: &mut Context<'_>,
    to: ShortAddress,
    access: ChannelAccess,
    packet: &[u8],
    append_to: Option<FrameHandle>,
) -> Option<FrameHandle> {
    let tag = cx.platform.random() as u16;
    cx.mac(|mac| {
        let frame = &mut [0; MAX_PAYLOAD][..mac.max_payload(access).min(MAX_PAYLOAD)];
        let fragments = fragment::count(packet.len(), frame.len());
        if fragments == 1 && append_to.is_some_and(|handle| mac.append(handle, packet)) {
            return append_to;
        }
        let mut handles = heapless::Vec::<FrameHandle, MAX_FRAGMENTS>::new();
        for index in 0..fragments {
            let payload = fragment::emit(packet, tag, index, frame).ok();
            let payload = payload.filter(|_| !handles.is_full());
            let Some(handle) = payload.and_then(|bytes| mac.send(to, access, bytes).ok()) else {
                handles.iter().for_each(|&handle| _ = mac.cancel(handle));
                return None;
            };
            handles.extend([handle]);
        }
        handles.last().copied()
    })
}

/// Queues a reply to a node. If there is no room, the reply is dropped and counted, and the node
/// repeats its request.
pub(crate) fn queue_reply(
    cx: &mut Context<'_>,
    to: ShortAddress,
    access: ChannelAccess,
    packet: &[u8],
) {
    if queue(cx, to, access, packet, None).is_none() {
        count(&mut cx.counters.downlink_full);
    }
}
