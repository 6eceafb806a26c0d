//! Assigns each downlink frame to a slot as soon as it is queued, so that the upper layer can be
//! told when the frame will leave. That assignment is called a *booking*.
//!
//! Three quarters of the airtime are divided equally among the devices with a downlink GTS. This is
//! each device's *fair share*. A frame within its device's share never waits for frames that exceed
//! another device's share. A frame beyond the share is booked for the earlier of two times: when
//! the duty ledger would still be half full after all booked frames, or when the device is within
//! its share again.

use micros::{Duration, Instant};

use super::Coordinator;
use super::budget::AirtimePriority;
use super::queue::FrameState;
use crate::gts::Gts;
use crate::radio::LEAD_TIME;
use crate::service::ShortAddress;
use crate::wire::Address;

/// A device entry's `share_used_until` counts in units of 2^18 microseconds, to fit 32 bits.
const SHARE_BITS: u32 = 18;

/// A frame that is booked into a downlink slot.
struct Booking {
    slot: u64,
    /// Whether the frame is within the device's fair share.
    within_share: bool,
    destination: Address,
    airtime: Duration,
}

/// A working copy of one device's downlink state, which advances as frames are booked or predicted.
struct BookingCursor {
    gts: Gts,
    /// The first slot that a further frame may take.
    next_slot: u64,
    /// The network time from which the device's next frame is within its fair share.
    share_used_until: Duration,
    /// The airtime of the frames that have been added to this cursor but not booked in the queue.
    added: Duration,
}

impl Coordinator<'_> {
    fn bookings(&self) -> impl Iterator<Item = Booking> {
        self.queue.frames().iter().filter_map(|frame| {
            let FrameState::Booked { slot, within_share } = frame.state else {
                return None;
            };
            Some(Booking {
                slot,
                within_share,
                destination: frame.destination,
                airtime: self.schedule.payload_airtime(frame.payload.len()),
            })
        })
    }

    /// Returns a cursor that starts after a device's booked frames, or `None` if the device has no
    /// downlink GTS.
    fn booking_cursor(&self, to: ShortAddress, now: Instant) -> Option<BookingCursor> {
        let entry = self.devices.get(to)?;
        let first = self
            .schedule
            .slot_with_frame_after(now + LEAD_TIME - self.origin);
        let own = self
            .bookings()
            .filter(|it| it.destination == Address::Short(to));
        Some(BookingCursor {
            gts: entry.allocation.downlink?,
            next_slot: own.fold(first, |from, booking| from.max(booking.slot + 1)),
            share_used_until: Duration::from_micros(
                u64::from(entry.share_used_until) << SHARE_BITS,
            ),
            added: Duration::ZERO,
        })
    }

    /// Returns the device's first slot after `time` that is not booked for another device sharing
    /// the GTS.
    fn free_slot(&self, cursor: &BookingCursor, time: Duration) -> u64 {
        let from = cursor
            .next_slot
            .max(self.schedule.slot_with_frame_after(time));
        let mut slot = cursor.gts.next_slot(&self.schedule, from);
        while self.bookings().any(|booking| booking.slot == slot) {
            slot = cursor.gts.next_slot(&self.schedule, slot + 1);
        }
        slot
    }

    /// Advances the cursor by one frame. Returns the frame's slot, and whether the frame is within
    /// the device's fair share.
    fn book_next(
        &self,
        cursor: &mut BookingCursor,
        airtime: Duration,
        now: Instant,
    ) -> (u64, bool) {
        cursor.added += airtime;
        let first_share_slot = self.free_slot(cursor, cursor.share_used_until);
        let (mut booked, mut booked_within_shares) = (cursor.added, cursor.added);
        for booking in self.bookings() {
            booked += booking.airtime;
            if booking.within_share && booking.slot < first_share_slot {
                booked_within_shares += booking.airtime;
            }
        }
        let allowed_at =
            |priority, booked| now + self.budget.wait_for(priority, booked, now) - self.origin;
        let share = self.budget.fair_share_priority(now);
        let share_slot =
            first_share_slot.max(self.free_slot(cursor, allowed_at(share, booked_within_shares)));
        let slot =
            share_slot.min(self.free_slot(cursor, allowed_at(AirtimePriority::Surplus, booked)));
        if slot == share_slot {
            let devices = u64::from(self.devices.downlink_count());
            let share_refill_time = self.budget.time_to_accumulate(airtime * devices * 4 / 3);
            cursor.share_used_until = self.schedule.slot_start(slot) + share_refill_time;
        }
        cursor.next_slot = slot + 1;
        (slot, slot == share_slot)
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
            let Some(mut cursor) = self.booking_cursor(to, now) else {
                self.queue.frames_mut()[index].abandon();
                continue;
            };
            let (slot, within_share) = self.book_next(&mut cursor, airtime, now);
            self.queue.frames_mut()[index].state = FrameState::Booked { slot, within_share };
            if let Some(entry) = self.devices.get_mut(to) {
                entry.share_used_until = (cursor.share_used_until.as_micros() >> SHARE_BITS) as u32;
            }
        }
    }

    /// Cancels a device's bookings. They are made again, in the same order, at the next poll.
    pub(super) fn unbook(&mut self, to: ShortAddress) {
        for frame in self.queue.waiting_for(Address::Short(to)) {
            if matches!(frame.state, FrameState::Booked { .. }) {
                frame.state = FrameState::Unbooked;
            }
        }
    }

    /// Predicts the start of the slot in which a payload of `len` bytes would leave, if it were
    /// queued now behind the device's waiting frames and `ahead` further payloads of the same
    /// length.
    ///
    /// Returns `None` if the device has no downlink GTS.
    pub fn next_downlink(
        &mut self,
        to: ShortAddress,
        now: Instant,
        ahead: u8,
        len: usize,
    ) -> Option<Instant> {
        self.book(now);
        let mut cursor = self.booking_cursor(to, now)?;
        for _ in 0..=ahead {
            self.book_next(&mut cursor, self.schedule.payload_airtime(len), now);
        }
        Some(self.origin + self.schedule.slot_start(cursor.next_slot - 1))
    }
}
