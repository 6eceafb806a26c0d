//! When a node's reading will have arrived, from its slots and its duty ledger.

use dsme_lora::{ChannelAccess, Coordinator, ShortAddress};
use icn_dsme::{Load, Profile};
use micros::{Duration, Instant};

use crate::context::Context;
use crate::registry::NodeState;

/// From the end of a frame until its reading can be served: the flash write, with room to spare.
const SETTLING: Duration = Duration::from_millis(20);

const TENTH: Duration = Duration::from_millis(100);

fn rested(member: &NodeState) -> Instant {
    Instant::ZERO + TENTH * member.airtime_full_ds.into()
}

fn set_rested(member: &mut NodeState, rested: Instant) {
    member.airtime_full_ds = rested.as_micros().div_ceil(TENTH.as_micros()) as u32;
}

/// Follows a node's duty ledger by the slot frames that are heard from it.
pub(crate) fn charge(cx: &mut Context<'_>, member: &mut NodeState, len: usize) {
    let (frame, whole) = cx.mac(|mac| mac.uplink_refill_times(len));
    let rested = (rested(member).max(cx.now) + frame).min(cx.now + whole);
    set_rested(member, rested);
}

/// A reply has not come. The node's ledger may be emptier than it seemed: it starts empty at a
/// boot, and pays for lost frames too.
pub(crate) fn assume_spent(cx: &mut Context<'_>, member: &mut NodeState) {
    let (_, whole) = cx.mac(|mac| mac.uplink_refill_times(0));
    set_rested(member, cx.now + whole);
}

/// When the gateway will hold a reading that the node has at `ready`, behind `ahead` others.
pub(crate) fn arrival(
    cx: &mut Context<'_>,
    member: &NodeState,
    load: Option<Load>,
    ready: Instant,
    ahead: usize,
) -> Instant {
    let reply = Reply {
        profile: &cx.settings.profile,
        device: member.device().unwrap_or(ShortAddress::BROADCAST),
        rested: rested(member).max(cx.now),
        load,
        ahead: ahead as u64,
    };
    cx.mac(|mac| reply.end(mac, ready)) + SETTLING
}

struct Reply<'a> {
    profile: &'a Profile,
    device: ShortAddress,
    rested: Instant,
    load: Option<Load>,
    ahead: u64,
}

impl Reply<'_> {
    /// The end of the slot or CAP in which its last frame comes.
    fn end(&self, mac: &Coordinator<'_>, mut ready: Instant) -> Instant {
        let (profile, schedule) = (self.profile, mac.schedule());
        let frames = self.load.map_or(1, |load| load.frames_per_reading(profile, &schedule));
        if profile.mapping.interest_down != ChannelAccess::Slot {
            // Contention may put the Interest off until the next CAP.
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
        let last = (1..frames).fold(slot_after(ready), |slot, _| slot_after(slot + pause));

        let bytes = self.load.map_or(0, |load| load.packet_len(profile));
        let (frame, whole) = mac.uplink_refill_times(bytes.min(schedule.max_payload()));
        let per_frame = self
            .load
            .map_or(1, |load| load.readings_per_frame(profile, &schedule));
        let unpaid = frames * (1 + self.ahead).div_ceil(per_frame);
        let paid = self.rested + frame * unpaid - whole;
        last.max(slot_after(paid.max(ready))) + schedule.slot()
    }
}
