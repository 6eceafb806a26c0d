//! The device's side of the contention-free period (CFP): it sends in its uplink GTS and listens in
//! its downlink GTS.

use micros::{Duration, Instant, count};

use super::Device;
use super::clock::ROUNDING;
use super::task::RadioTask;
use crate::radio::{Command, FrameBytes, Operation};
use crate::scheduler::{Channel, MIN_LEAD_TIME, RadioScheduler};
use crate::service::{ChannelAccess, TxStatus};
use crate::wire::{Address, Body, Header};

impl Device {
    /// Returns the start of the first uplink slot after `after`, while the device has a usable
    /// uplink GTS. A frame that is queued by then leaves in it, if the duty limit allows.
    pub fn next_uplink(&self, after: Instant) -> Option<Instant> {
        let (tracker, gts) = self.tracking().zip(self.uplink_gts())?;
        let from = tracker.slot_at(after + ROUNDING) + 1;
        let slot = gts.next_slot(&tracker.schedule, from);
        Some(tracker.clock().local(tracker.schedule.slot_start(slot)))
    }

    /// Offers the scheduler the next two slots of the downlink GTS, since the first may already be
    /// over.
    pub(super) fn plan_downlink(&self, now: Instant, scheduler: &mut RadioScheduler<RadioTask>) {
        let gts = self
            .association()
            .and_then(|association| association.allocation.downlink);
        let Some((tracker, gts)) = self.tracker.as_ref().zip(gts) else {
            return;
        };
        let first = gts.next_slot(&tracker.schedule, tracker.slot_at(now));
        for slot in [first, gts.next_slot(&tracker.schedule, first + 1)] {
            let window = tracker.slot_window(slot, self.params.windows);
            scheduler.offer_window(window, RadioTask::Downlink);
        }
    }

    /// Offers the scheduler the first uplink slot in which the duty limit allows the oldest GTS
    /// frame.
    pub(super) fn plan_uplink(&mut self, now: Instant, scheduler: &mut RadioScheduler<RadioTask>) {
        let gts = self.uplink_gts();
        let (Some(tracker), Some(gts), Some(frame)) =
            (&self.tracker, gts, self.queues.head(ChannelAccess::Slot))
        else {
            return;
        };
        let (schedule, clock) = (&tracker.schedule, tracker.clock());
        let allowed_at =
            (self.uplink_duty).available_at(schedule.payload_airtime(frame.payload.len()));
        let earliest = clock.remote(allowed_at.max(now) + MIN_LEAD_TIME + ROUNDING);
        let slot = gts.next_slot(schedule, schedule.slot_with_frame_after(earliest));
        let at = clock.local(schedule.frame_start(slot));
        // The slot is not offered if the clock would be too uncertain by then, or if no more frames
        // can await an acknowledgement. The next beacon resolves both, and `plan_beacon` offers
        // that beacon.
        if tracker.may_send(at)
            && self
                .queues
                .can_await_ack(schedule.beacon_of_slot(slot).wrapping_add(1))
        {
            scheduler.offer_action(at, RadioTask::Uplink(slot));
        }
    }

    /// Builds the command that sends the oldest GTS frame in `slot`, and charges its airtime.
    pub(super) fn send_in_slot(&mut self, at: Instant, slot: u64) -> Option<Command> {
        let (short, index) = (self.short_address()?, self.uplink_gts()?.index());
        let tracker = self.tracker.as_ref()?;
        let (schedule, hopping) = (tracker.schedule, tracker.hopping);
        let (from, sequence) = (
            Address::Short(short),
            schedule.uplink_sequence(slot, tracker.epoch),
        );
        let header = Header::new(tracker.pan_id, from, Address::COORDINATOR, sequence);
        let frame = header.emit(Body::Data(&self.queues.head(ChannelAccess::Slot)?.payload));
        let secured_frame = self.secure_frame(frame);
        let spend_airtime = |frame: &FrameBytes| {
            (self.uplink_duty).try_spend(schedule.airtime(frame.len()), Duration::ZERO, at)
        };
        let Some(frame) = secured_frame.filter(spend_airtime) else {
            // The slot was chosen so that the duty limit allows the frame. If the frame cannot be
            // sent even so, it must leave the queue, or it would be planned again for ever.
            count(&mut self.counters.duty_deferrals);
            self.queues.finish(ChannelAccess::Slot, TxStatus::NotSent);
            return None;
        };
        if self.params.beacon_acks {
            let beacon = schedule.beacon_of_slot(slot).wrapping_add(1);
            self.queues.await_ack(beacon, schedule.ack_bit(slot, index));
        } else {
            self.queues
                .finish(ChannelAccess::Slot, TxStatus::Unconfirmed);
        }
        let channel = Channel::Uplink(schedule.uplink_hz(slot, index, hopping));
        Some((self.radio).command(at, channel, Operation::Transmit(frame)))
    }
}
