//! Predicts when a node's reading will arrive, from the node's slots and its duty ledger.
//!
//! The gateway cannot see a node's ledger, so it keeps an estimate from the frames that it
//! receives. Frame counts come from [`Load`], and slots and airtime from the coordinator.

use dsme_lora::{ChannelAccess, Coordinator, ShortAddress};
use icn_dsme::{Load, Profile};
use micros::{Duration, Instant};

use crate::context::Context;
use crate::custody::NodeState;

/// The time from the end of a frame until its reading can be served: a flash write, with a margin.
const STORING_TIME: Duration = Duration::from_millis(20);

/// Charges the estimate of a node's duty ledger for a slot frame with `len` bytes of payload.
pub(crate) fn charge_frame(cx: &mut Context<'_>, node: &mut NodeState, len: usize) {
    let (frame_refill, full_refill) = cx.mac(|mac| mac.uplink_refill_times(len));
    let full = node.ledger_full_at().max(cx.now) + frame_refill;
    node.set_ledger_full_at(full.min(cx.now + full_refill));
}

/// Assumes that a node's ledger has no airtime left, after a reply has failed to arrive. The
/// estimate may have been too high, because a ledger starts empty at a boot and is also charged for
/// frames that the gateway did not receive.
pub(super) fn assume_empty_ledger(cx: &mut Context<'_>, node: &mut NodeState) {
    let (_, full_refill) = cx.mac(|mac| mac.uplink_refill_times(0));
    node.set_ledger_full_at(cx.now + full_refill);
}

/// Returns when the gateway will be able to serve a reading. The node can send the reading from
/// `ready` on, after `ahead` other readings. `load` describes the reading's stream, unless that is
/// `health`.
pub(super) fn arrival(
    cx: &mut Context<'_>,
    node: &NodeState,
    load: Option<Load>,
    ready: Instant,
    ahead: usize,
) -> Instant {
    let reply = ExpectedReply {
        profile: &cx.settings.profile,
        device: node.device().unwrap_or(ShortAddress::BROADCAST),
        ledger_full_at: node.ledger_full_at().max(cx.now),
        load,
        ahead: ahead as u64,
    };
    cx.mac(|mac| reply.end(mac, ready)) + STORING_TIME
}

/// A reading that a node has yet to send.
struct ExpectedReply<'a> {
    profile: &'a Profile,
    device: ShortAddress,
    /// When the node's duty ledger will be full, if it sends nothing more.
    ledger_full_at: Instant,
    load: Option<Load>,
    ahead: u64,
}

impl ExpectedReply<'_> {
    /// Returns the end of the slot or CAP that carries the reading's last frame.
    fn end(&self, mac: &Coordinator<'_>, mut ready: Instant) -> Instant {
        let (profile, schedule) = (self.profile, mac.schedule());
        let frames = (self.load).map_or(1, |load| load.frames_per_reading(profile, &schedule));
        if profile.mapping.interest_down != ChannelAccess::Slot {
            // Contention may delay the Interest until the next CAP.
            ready += schedule.superframe();
        }
        if profile.mapping.data_up != ChannelAccess::Slot {
            return ready + schedule.superframe() * (1 + frames);
        }
        // A fragment waits for the beacon that acknowledges the one before.
        let pause = match profile.mac.beacon_acks {
            true => schedule.beacon_interval() - schedule.slot(),
            false => Duration::ZERO,
        };
        let slot_after = |after| mac.next_uplink(self.device, after).unwrap_or(after);
        let last_slot = (1..frames).fold(slot_after(ready), |slot, _| slot_after(slot + pause));

        // The node's duty limit must also allow these frames, and the frames ahead of them.
        let len = self.load.map_or(0, |load| load.packet_len(profile));
        let (frame_refill, full_refill) = mac.uplink_refill_times(len.min(schedule.max_payload()));
        let per_frame = (self.load).map_or(1, |load| load.readings_per_frame(profile, &schedule));
        let all_frames = frames * (1 + self.ahead).div_ceil(per_frame);
        let within_duty_limit = self.ledger_full_at + frame_refill * all_frames - full_refill;
        last_slot.max(slot_after(within_duty_limit.max(ready))) + schedule.slot()
    }
}
