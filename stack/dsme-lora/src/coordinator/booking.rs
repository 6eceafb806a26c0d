//! Gives each downlink frame its slot when it is queued, so that its departure can be promised.
//!
//! Three quarters of the airtime are divided equally among the devices with a downlink slot. A
//! frame within its device's share waits for nobody's surplus. Any other goes when the ledger, less
//! everything that is booked, is still half full, or when the share has caught up.

use micros::{Duration, Instant};

use super::Coordinator;
use super::budget::Claim;
use super::queue::State;
use crate::lease::Cell;
use crate::radio::LEAD;
use crate::service::Short;
use crate::wire::Address;

/// [`Member::share_paid`](super::Member) counts in units of 2^18 microseconds.
const SHARE_BITS: u32 = 18;

/// One device's place in the downlink, as frames are added to it.
struct Line {
    cell: Cell,
    /// The first slot that a further frame may take.
    from: u64,
    share_paid: Duration,
    /// The airtime of frames that have been added here but not to the queue.
    added: Duration,
}

impl Coordinator<'_> {
    fn bookings(&self) -> impl Iterator<Item = (u64, bool, Address, Duration)> {
        self.queue.frames().iter().filter_map(|frame| {
            let State::Booked { slot, fair } = frame.state else {
                return None;
            };
            let airtime = self.schedule.payload_airtime(frame.payload.len());
            Some((slot, fair, frame.to, airtime))
        })
    }

    fn line(&self, to: Short, now: Instant) -> Option<Line> {
        let member = self.members.get(to)?;
        let first = self
            .schedule
            .slot_with_frame_after(now + LEAD - self.origin);
        let own = self.bookings().filter(|it| it.2 == Address::Short(to));
        Some(Line {
            cell: member.lease.down?,
            from: own.fold(first, |from, (slot, ..)| from.max(slot + 1)),
            share_paid: Duration::from_micros(u64::from(member.share_paid) << SHARE_BITS),
            added: Duration::ZERO,
        })
    }

    /// The first slot of a line that starts after `time` and is not booked for a sharer.
    fn free_slot(&self, line: &Line, time: Duration) -> u64 {
        let from = line.from.max(self.schedule.slot_with_frame_after(time));
        let mut slot = self.schedule.next_slot(line.cell, from);
        while self.bookings().any(|(booked, ..)| booked == slot) {
            slot = self.schedule.next_slot(line.cell, slot + 1);
        }
        slot
    }

    /// Adds a frame to a line, and gives its slot and whether the device's share pays for it.
    fn add(&self, line: &mut Line, airtime: Duration, now: Instant) -> (u64, bool) {
        line.added += airtime;
        let turn = self.free_slot(line, line.share_paid);
        let (mut owed, mut owed_fair) = (line.added, line.added);
        for (slot, fair, _, airtime) in self.bookings() {
            owed += airtime;
            if fair && slot < turn {
                owed_fair += airtime;
            }
        }
        let affordable = |claim, owed| now + self.budget.wait(claim, owed, now) - self.origin;
        let share = self.budget.share(now);
        let fair = turn.max(self.free_slot(line, affordable(share, owed_fair)));
        let slot = fair.min(self.free_slot(line, affordable(Claim::Surplus, owed)));
        if slot == fair {
            let devices = u64::from(self.members.allocator.downlinks());
            let paid_in = self.budget.time_to_save(airtime * devices * 4 / 3);
            line.share_paid = self.schedule.slot_start(slot) + paid_in;
        }
        line.from = slot + 1;
        (slot, slot == fair)
    }

    /// Books every frame that has no slot yet, oldest first.
    pub(super) fn book(&mut self, now: Instant) {
        for index in 0..self.queue.frames().len() {
            let frame = &self.queue.frames()[index];
            if frame.state != State::Unbooked {
                continue;
            }
            let (to, airtime) = (
                frame.short(),
                self.schedule.payload_airtime(frame.payload.len()),
            );
            let Some(mut line) = self.line(to, now) else {
                self.queue.frames_mut()[index].abandon();
                continue;
            };
            let (slot, fair) = self.add(&mut line, airtime, now);
            self.queue.frames_mut()[index].state = State::Booked { slot, fair };
            if let Some(member) = self.members.get_mut(to) {
                member.share_paid = (line.share_paid.as_micros() >> SHARE_BITS) as u32;
            }
        }
    }

    /// Takes back all of a device's bookings, to be made again in the same order.
    pub(super) fn unbook(&mut self, to: Short) {
        for frame in self.queue.waiting(Address::Short(to)) {
            if matches!(frame.state, State::Booked { .. }) {
                frame.state = State::Unbooked;
            }
        }
    }

    /// The start of the slot in which a payload of `len` bytes would leave if it were queued now,
    /// behind those that are queued and `ahead` more of its size. `None` without a downlink slot.
    pub fn next_downlink(
        &mut self,
        to: Short,
        now: Instant,
        ahead: u8,
        len: usize,
    ) -> Option<Instant> {
        self.book(now);
        let mut line = self.line(to, now)?;
        for _ in 0..=ahead {
            self.add(&mut line, self.schedule.payload_airtime(len), now);
        }
        Some(self.origin + self.schedule.slot_start(line.from - 1))
    }
}
