//! Gives each downlink frame its slot when it is queued, so that its departure can be promised.
//!
//! Three quarters of the airtime are divided equally among the devices with a downlink slot. A
//! frame within its device's share waits for nobody's surplus. Any other goes when the ledger, less
//! everything that is booked, is still half full, or when the share has caught up.

use micros::{Duration, Instant};

use super::Coordinator;
use super::budget::AirtimePriority;
use super::queue::FrameState;
use crate::gts::Gts;
use crate::radio::LEAD_TIME;
use crate::service::ShortAddress;
use crate::wire::Address;

/// [`Member::share_paid`](super::Member) counts in units of 2^18 microseconds.
const SHARE_BITS: u32 = 18;

/// One device's place in the downlink, as frames are added to it.
struct BookingCursor {
    gts: Gts,
    /// The first slot that a further frame may take.
    next_slot: u64,
    share_paid_until: Duration,
    /// The airtime of frames that have been added here but not to the queue.
    added: Duration,
}

impl Coordinator<'_> {
    fn bookings(&self) -> impl Iterator<Item = (u64, bool, Address, Duration)> {
        self.queue.frames().iter().filter_map(|frame| {
            let FrameState::Booked { slot, within_share: fair } = frame.state else {
                return None;
            };
            let airtime = self.schedule.payload_airtime(frame.payload.len());
            Some((slot, fair, frame.destination, airtime))
        })
    }

    fn booking_cursor(&self, to: ShortAddress, now: Instant) -> Option<BookingCursor> {
        let member = self.devices.get(to)?;
        let first = self
            .schedule
            .slot_with_frame_after(now + LEAD_TIME - self.origin);
        let own = self.bookings().filter(|it| it.2 == Address::Short(to));
        Some(BookingCursor {
            gts: member.allocation.downlink?,
            next_slot: own.fold(first, |from, (slot, ..)| from.max(slot + 1)),
            share_paid_until: Duration::from_micros(u64::from(member.share_paid_until) << SHARE_BITS),
            added: Duration::ZERO,
        })
    }

    /// The first slot of a line that starts after `time` and is not booked for a sharer.
    fn free_slot(&self, line: &BookingCursor, time: Duration) -> u64 {
        let from = line.next_slot.max(self.schedule.slot_with_frame_after(time));
        let mut slot = self.schedule.next_slot(line.gts, from);
        while self.bookings().any(|(booked, ..)| booked == slot) {
            slot = self.schedule.next_slot(line.gts, slot + 1);
        }
        slot
    }

    /// Adds a frame to a line, and gives its slot and whether the device's share pays for it.
    fn book_next(&self, line: &mut BookingCursor, airtime: Duration, now: Instant) -> (u64, bool) {
        line.added += airtime;
        let turn = self.free_slot(line, line.share_paid_until);
        let (mut owed, mut owed_fair) = (line.added, line.added);
        for (slot, fair, _, airtime) in self.bookings() {
            owed += airtime;
            if fair && slot < turn {
                owed_fair += airtime;
            }
        }
        let affordable = |claim, owed| now + self.budget.wait_for(claim, owed, now) - self.origin;
        let share = self.budget.fair_share_priority(now);
        let fair = turn.max(self.free_slot(line, affordable(share, owed_fair)));
        let slot = fair.min(self.free_slot(line, affordable(AirtimePriority::Surplus, owed)));
        if slot == fair {
            let devices = u64::from(self.devices.allocator.downlink_count());
            let paid_in = self.budget.time_to_save(airtime * devices * 4 / 3);
            line.share_paid_until = self.schedule.slot_start(slot) + paid_in;
        }
        line.next_slot = slot + 1;
        (slot, slot == fair)
    }

    /// Books every frame that has no slot yet, oldest first.
    pub(super) fn book(&mut self, now: Instant) {
        for index in 0..self.queue.frames().len() {
            let frame = &self.queue.frames()[index];
            if frame.state != FrameState::Unbooked {
                continue;
            }
            let (to, airtime) = (
                frame.short_address(),
                self.schedule.payload_airtime(frame.payload.len()),
            );
            let Some(mut line) = self.booking_cursor(to, now) else {
                self.queue.frames_mut()[index].abandon();
                continue;
            };
            let (slot, fair) = self.book_next(&mut line, airtime, now);
            self.queue.frames_mut()[index].state = FrameState::Booked { slot, within_share: fair };
            if let Some(member) = self.devices.get_mut(to) {
                member.share_paid_until = (line.share_paid_until.as_micros() >> SHARE_BITS) as u32;
            }
        }
    }

    /// Takes back all of a device's bookings, to be made again in the same order.
    pub(super) fn unbook(&mut self, to: ShortAddress) {
        for frame in self.queue.waiting_for(Address::Short(to)) {
            if matches!(frame.state, FrameState::Booked { .. }) {
                frame.state = FrameState::Unbooked;
            }
        }
    }

    /// The start of the slot in which a payload of `len` bytes would leave if it were queued now,
    /// behind those that are queued and `ahead` more of its size. `None` without a downlink slot.
    pub fn next_downlink(
        &mut self,
        to: ShortAddress,
        now: Instant,
        ahead: u8,
        len: usize,
    ) -> Option<Instant> {
        self.book(now);
        let mut line = self.booking_cursor(to, now)?;
        for _ in 0..=ahead {
            self.book_next(&mut line, self.schedule.payload_airtime(len), now);
        }
        Some(self.origin + self.schedule.slot_start(line.next_slot - 1))
    }
}
