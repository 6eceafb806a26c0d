//! The coordinator's side of the contention-free period (CFP): it sends in downlink GTSs and
//! listens in uplink GTSs.

use micros::{Duration, Instant, count};

use super::Coordinator;
use super::budget::AirtimePriority;
use super::queue::FrameState;
use super::task::RadioTask;
use crate::phy::lock_time;
use crate::radio::FrameBytes;
use crate::region::Band;
use crate::scheduler::{Channel, RadioScheduler, RxWindow, is_late};
use crate::service::{ShortAddress, TxStatus};
use crate::wire::security::KEY_INDEX_LEN;
use crate::wire::{Address, Header};

impl Coordinator<'_> {
    /// Returns the start of a device's first uplink slot after `after`.
    pub fn next_uplink(&self, device: ShortAddress, after: Instant) -> Option<Instant> {
        let gts = self.devices.get(device)?.allocation.uplink?;
        let from = self.schedule.slot_at(after - self.origin) + 1;
        Some(self.origin + (self.schedule).slot_start(gts.next_slot(&self.schedule, from)))
    }

    /// Returns how long a device's duty ledger takes to earn an uplink frame with a payload of
    /// `len` bytes, and how long it takes to fill from empty. Both are zero without the duty limit.
    pub fn uplink_refill_times(&self, len: usize) -> (Duration, Duration) {
        let ledger =
            (self.schedule).duty_ledger(Band::Uplink, self.params.duty_limit, Instant::ZERO);
        let frame = ledger.time_to_earn(self.schedule.payload_airtime(len));
        (frame, ledger.time_to_earn(ledger.capacity()))
    }

    /// Offers the earliest booked downlink frame to the scheduler. Frames whose slot has passed are
    /// booked again.
    pub(super) fn plan_downlink(
        &mut self,
        now: Instant,
        scheduler: &mut RadioScheduler<RadioTask>,
    ) {
        loop {
            self.book(now);
            let frames = self.queue.frames().iter().enumerate();
            let booked = frames.filter_map(|(index, frame)| match frame.state {
                FrameState::Booked { slot, .. } => Some((slot, index)),
                _ => None,
            });
            let Some((slot, index)) = booked.min() else {
                return;
            };
            let at = self.origin + self.schedule.frame_start(slot);
            if !is_late(at, now) {
                return scheduler.offer_action(at, RadioTask::Downlink(index));
            }
            count(&mut self.counters.late);
            self.unbook(self.queue.frames()[index].short_address());
        }
    }

    /// Offers the scheduler a receive window for the first allocated uplink slot before slot
    /// `until`.
    pub(super) fn plan_uplink(
        &self,
        now: Instant,
        until: u64,
        scheduler: &mut RadioScheduler<RadioTask>,
    ) {
        let schedule = &self.schedule;
        let length = schedule.guard() * 2 + lock_time(self.radio.spreading_factor);
        for slot in schedule.slot_at(now - self.origin)..until {
            let Some(gts) = self.devices.uplink_gts_of_slot(slot) else {
                continue;
            };
            let open = self.origin + schedule.slot_start(slot);
            let window = RxWindow {
                open,
                close: open + length,
                channel: Channel::Uplink(schedule.uplink_hz(slot, gts, self.neighbours.hopping())),
            };
            if self.radio.listen_start(window, now).is_some() {
                return scheduler.offer_window(window, RadioTask::Uplink { slot, gts });
            }
        }
    }

    /// Builds the frame at this index of the queue, and charges its airtime. If the duty limit does
    /// not allow the frame, the device's frames are booked again.
    pub(super) fn send_in_slot(&mut self, at: Instant, index: usize) -> Option<FrameBytes> {
        let frame = &mut self.queue.frames_mut()[index];
        let (receiver, len) = match frame.is_slot_broadcast {
            true => (Address::BROADCAST, frame.payload.len() + KEY_INDEX_LEN),
            false => (frame.destination, frame.payload.len()),
        };
        if !(self.budget).try_spend(
            AirtimePriority::Booked,
            self.schedule.payload_airtime(len),
            at,
        ) {
            count(&mut self.counters.duty_deferrals);
            let to = frame.short_address();
            self.unbook(to);
            return None;
        }
        frame.state = FrameState::Done(TxStatus::Unconfirmed);
        let sequence = self.sequences.next(false);
        let header = Header::new(self.pan_id, Address::COORDINATOR, receiver, sequence);
        let plain = header.emit(frame.body());
        self.secure_frame(plain, header.destination)
    }
}
