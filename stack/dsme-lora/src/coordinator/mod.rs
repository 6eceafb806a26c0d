//! The gateway end of a link: it sends the beacons, hands out addresses and leases slots.

mod beacons;
mod booking;
mod budget;
mod contention;
mod feeding;
mod keys;
mod members;
mod neighbours;
mod origin;
mod overlap;
mod plan;
mod queue;
mod receive;

use heapless::Deque;
use managed::ManagedSlice;
use micros::{Duration, Instant, count};
use oorandom::Rand32;

use crate::agenda::Radio;
use crate::cap::{AckDue, Sequences};
use crate::cipher::{Aes, Key};
use crate::duty::{Airtime, Bucket};
use crate::lease::{Lease, Needs, NoRoom};
use crate::params::Params;
use crate::phy::Band;
use crate::placement::Placement;
use crate::radio::{LEAD, Quality};
use crate::schedule::Schedule;
use crate::service::{Access, Counters, Delivery, Extended, Payload, SendError, Short, Ticket};
use crate::wire::Address;
use beacons::Bulletin;
pub use beacons::Receipt;
use budget::Budget;
use contention::Attempt;
use keys::Keys;
pub use members::Member;
use members::Members;
use neighbours::Neighbours;
use origin::Origin;
use plan::Task;
pub use queue::Queued;
use queue::{Queue, State};

/// Events that wait to be taken. With no room left, frames are dropped unacknowledged.
const EVENTS: usize = 8;
/// How many beacons announce an indirect frame before it is given up.
const ANNOUNCEMENTS: u8 = 16;
/// A secured broadcast is longer than other frames by this many bytes.
const GROUP_KEY_INDEX: usize = 1;

#[derive(Clone, Copy, Debug)]
pub struct CoordinatorConfig {
    pub pan: u16,
    pub address: Extended,
    pub schedule: Schedule,
    pub params: Params,
    /// It must [fit](Placement::fits) the schedule.
    pub placement: Placement,
    /// Must differ from one start to the next.
    pub epoch: u16,
    pub seed: u64,
    /// The source of every key of a secured schedule. Must be random, and new at each start.
    pub secret: Key,
    pub aes: Aes,
}

/// A coordinator's memory. Whatever the entries hold is ignored.
pub struct CoordinatorTables<'a> {
    /// One entry for each device that can be associated.
    pub devices: ManagedSlice<'a, Member>,
    /// One entry for each frame that can wait, the MAC's own included.
    pub queue: ManagedSlice<'a, Queued>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CoordinatorEvent {
    /// Also when a device associates again. It then keeps its short address and its lease. With a
    /// secured schedule it comes once the device has used the keys of a [`Coordinator::grant`].
    Associated { device: Short, address: Extended },
    /// It disassociated, or was silent for half an hour without having been given a lease.
    Left { device: Short },
    Received {
        from: Short,
        payload: Payload,
        access: Access,
        quality: Quality,
        /// For [`Coordinator::acknowledge`], if beacons acknowledge this frame.
        receipt: Option<Receipt>,
    },
    /// A step of a handshake, which anybody can have sent. Only with a secured schedule.
    Open {
        from: Short,
        address: Extended,
        payload: Payload,
    },
    Sent {
        ticket: Ticket,
        to: Short,
        delivery: Delivery,
    },
}

pub struct Coordinator<'a> {
    pan: u16,
    address: Extended,
    epoch: u16,
    schedule: Schedule,
    params: Params,
    origin: Origin,
    neighbours: Neighbours,
    radio: Radio,
    random: Rand32,
    sequences: Sequences,
    budget: Budget,
    keys: Keys,
    members: Members<'a>,
    queue: Queue<'a>,
    bulletin: Bulletin,
    attempt: Option<Attempt>,
    ack_due: Option<AckDue>,
    events: Deque<CoordinatorEvent, EVENTS>,
    running: Option<Task>,
    /// The latest time that the port has given.
    polled: Instant,
    /// Whether the layer above has queued a frame since then.
    disturbed: bool,
    counters: Counters,
}

impl<'a> Coordinator<'a> {
    /// The first beacon leaves as soon as the duty ledger, which starts empty, can pay for it. A
    /// coordinator with neighbours first listens for them, for some beacon intervals.
    pub fn new(config: CoordinatorConfig, tables: CoordinatorTables<'a>, now: Instant) -> Self {
        let schedule = config.schedule;
        let budget = Budget::new(&schedule, config.params.duty_limit, now);
        let mut random = Rand32::new(config.seed);
        let neighbours = Neighbours::new(config.placement, &schedule, now);
        let affordable = budget.bucket.ready(schedule.beacon_airtime()) + LEAD;
        Self {
            pan: config.pan,
            address: config.address,
            epoch: config.epoch,
            schedule,
            params: config.params,
            origin: Origin::at(affordable + neighbours.survey(&schedule)),
            neighbours,
            radio: Radio::new(schedule.orders().spreading_factor),
            sequences: Sequences::new(&mut random),
            random,
            budget,
            keys: Keys::new(config.aes, config.secret),
            members: Members::new(tables.devices, schedule, config.placement),
            queue: Queue::new(tables.queue),
            bulletin: Bulletin::FIRST,
            attempt: None,
            ack_due: None,
            events: Deque::new(),
            running: None,
            polled: now,
            disturbed: false,
            counters: Counters::default(),
        }
    }

    pub fn pop_event(&mut self) -> Option<CoordinatorEvent> {
        let Some((index, delivery)) = self.queue.finished() else {
            return self.events.pop_front();
        };
        let frame = &self.queue.frames()[index];
        let event = CoordinatorEvent::Sent {
            ticket: frame.ticket,
            to: frame.short(),
            delivery,
        };
        self.queue.remove(index);
        Some(event)
    }

    /// Gives a device its slots, which it keeps however little it uses them. Needs that its lease
    /// already meets get that lease again.
    pub fn lease(&mut self, device: Short, needs: Needs) -> Result<Lease, NoRoom> {
        let before = self.lease_of(device);
        let lease = self.members.lease(device, &needs);
        if self.lease_of(device) != before {
            self.unbook(device);
        }
        lease
    }

    /// Whether a device would get these slots if it gave its own up.
    pub fn could_lease(&mut self, device: Short, needs: Needs) -> bool {
        let lease = self.lease_of(device).unwrap_or(Lease::NONE);
        self.members.allocator.would_fit(lease, &needs)
    }

    /// Frees the slots that are kept for a device from an earlier association, if `needs` can then
    /// be met. Its next lease is then made to measure, and not merely good enough.
    pub fn vacate(&mut self, device: Short, needs: Needs) {
        if self.could_lease(device, needs) && self.members.vacate(device) {
            self.unbook(device);
        }
    }

    /// Ends an association, and has beacons tell the device. Its queued frames are reported. Its
    /// address and slots go to others once it cannot be using them: when it has associated again,
    /// or two hours after it was last heard.
    pub fn expel(&mut self, device: Short) {
        if self.members.candidate(device).is_some() {
            self.abandon_frames(device);
        }
        if self.members.expel(device, self.polled - self.origin) {
            self.give_notice(device);
        }
    }

    fn abandon_frames(&mut self, device: Short) {
        (self.queue.waiting(Address::Short(device))).for_each(Queued::abandon);
    }

    /// Queues a payload, at most 12 for one device. Anything but a slot frame may be for
    /// [`Short::BROADCAST`]. A CAP frame is given up once its receiver has stopped listening.
    pub fn send(&mut self, to: Short, access: Access, payload: &[u8]) -> Result<Ticket, SendError> {
        let member = self.members.get(to);
        if member.is_none() && to != Short::BROADCAST {
            return Err(SendError::Unknown);
        }
        let state = match access {
            Access::Slot if member.is_some_and(|it| it.lease.down.is_some()) => State::Unbooked,
            Access::Slot => return Err(SendError::NoSlot),
            Access::Cap => State::Cap(None),
            Access::Beacon => State::Beacon,
            Access::Indirect => State::Held(ANNOUNCEMENTS),
        };
        self.enqueue(to, state, payload, false)
    }

    /// Queues a payload for a device's downlink slot, as a broadcast to all that share the slot.
    pub fn broadcast_in_slot(
        &mut self,
        device: Short,
        payload: &[u8],
    ) -> Result<Ticket, SendError> {
        if payload.len() + GROUP_KEY_INDEX > self.schedule.max_payload() {
            return Err(SendError::TooLong);
        }
        let ticket = self.send(device, Access::Slot, payload)?;
        if let Some(frame) = self.queue.get_mut(ticket) {
            frame.is_for_sharers = true;
        }
        Ok(ticket)
    }

    fn enqueue(
        &mut self,
        to: Short,
        state: State,
        payload: &[u8],
        open: bool,
    ) -> Result<Ticket, SendError> {
        let limit = self.payload_limit(state);
        let payload = (Payload::from_slice(payload).ok())
            .filter(|payload| payload.len() <= limit)
            .ok_or(SendError::TooLong)?;
        let queued = self.queue.push(Queued {
            to: Address::Short(to),
            state,
            payload,
            open,
            ..Queued::EMPTY
        });
        match queued {
            Ok(_) => self.disturbed |= matches!(state, State::Cap(_)),
            Err(_) => count(&mut self.counters.queue_full),
        }
        queued
    }

    /// The longest payload that an access can carry.
    pub fn max_payload(&self, access: Access) -> usize {
        match access {
            Access::Beacon => self.max_beacon_payload(),
            _ => self.schedule.max_payload(),
        }
    }

    fn payload_limit(&self, state: State) -> usize {
        self.max_payload(match state {
            State::Beacon => Access::Beacon,
            _ => Access::Cap,
        })
    }

    /// Adds bytes to a frame that has not been on the air, if they fit.
    pub fn append(&mut self, ticket: Ticket, bytes: &[u8]) -> bool {
        let (beacon, other) = (self.max_beacon_payload(), self.schedule.max_payload());
        let Some(frame) = self.queue.get_mut(ticket).filter(|it| it.is_unsent()) else {
            return false;
        };
        let limit = match frame.state {
            State::Beacon => beacon,
            _ if frame.is_for_sharers => other - GROUP_KEY_INDEX,
            _ => other,
        };
        let added = frame.payload.len() + bytes.len() <= limit
            && frame.payload.extend_from_slice(bytes).is_ok();
        if added && frame.is_cap() {
            // The moment that was drawn for it may now be too close to the end of the CAP.
            self.attempt.take_if(|attempt| attempt.carries(ticket));
        }
        added
    }

    /// Withdraws a frame that has not been on the air. No event follows.
    pub fn cancel(&mut self, ticket: Ticket) -> bool {
        let index = self.queue.position(ticket);
        let unsent = index.filter(|&index| self.queue.frames()[index].is_unsent());
        unsent.map(|index| self.queue.remove(index)).is_some()
    }

    /// Has the next beacon acknowledge a frame. Once that beacon has left, it does nothing.
    pub fn acknowledge(&mut self, receipt: Receipt) {
        if !self.bulletin.acknowledge(receipt) {
            count(&mut self.counters.late_receipts);
        }
    }

    /// The start of the slot in which a queued frame leaves; for the other accesses, the earliest
    /// that it can. `None` once it has left.
    pub fn departure(&mut self, ticket: Ticket, now: Instant) -> Option<Instant> {
        self.book(now);
        let (schedule, time) = (&self.schedule, now - self.origin);
        let beacon = schedule.beacon_start(self.bulletin.number);
        let departure = match self.queue.get_mut(ticket)?.state {
            State::Booked { slot, .. } => schedule.slot_start(slot),
            State::Cap(_) => schedule.after_periods(time, 0),
            State::Beacon => beacon,
            State::Feed => schedule.feed_after(time),
            State::Held(_) => schedule.after_periods(beacon, 0),
            State::Unbooked | State::Done(_) => return None,
        };
        Some(self.origin + departure)
    }

    /// The start of a device's first uplink slot after `after`.
    pub fn next_uplink(&self, device: Short, after: Instant) -> Option<Instant> {
        let cell = self.members.get(device)?.lease.up?;
        let from = self.schedule.slot_at(after - self.origin) + 1;
        Some(self.origin + (self.schedule).slot_start(self.schedule.next_slot(cell, from)))
    }

    /// How long a device takes to earn the airtime of an uplink slot frame with this much payload,
    /// and to fill its ledger from empty. Both are zero without the duty limit.
    pub fn uplink_earning(&self, len: usize) -> (Duration, Duration) {
        let spreading_factor = self.schedule.orders().spreading_factor;
        let enforced = self.params.duty_limit;
        let bucket = Bucket::new(Band::Uplink, spreading_factor, enforced, Instant::ZERO);
        let frame = bucket.time_to_earn(self.schedule.payload_airtime(len));
        (frame, bucket.time_to_earn(bucket.size()))
    }

    /// Has beacons carry Unix time, which was this many microseconds at that instant.
    pub fn set_utc(&mut self, utc: Option<(Instant, u64)>) {
        self.bulletin.utc = utc;
    }

    /// Has the beacons carry this status from now on.
    pub fn set_site_status(&mut self, status: crate::SiteStatus) {
        self.bulletin.site_status = status;
    }

    /// The time since beacon 0, which the devices follow.
    pub fn network_time(&self, at: Instant) -> Duration {
        at - self.origin
    }

    pub fn address_of(&self, device: Short) -> Option<Extended> {
        self.members.get(device).map(|member| member.address)
    }

    /// The short address that is kept for a device, even if it has no keys yet.
    pub fn short_of(&self, address: Extended) -> Option<Short> {
        self.members.find(address)
    }

    pub fn lease_of(&self, device: Short) -> Option<Lease> {
        self.members.get(device)?.current_lease()
    }

    /// Every device that holds a lease.
    pub fn leases(&self) -> impl Iterator<Item = (Short, Lease)> {
        (self.members.iter()).filter_map(|(short, member)| Some((short, member.current_lease()?)))
    }

    pub fn address(&self) -> Extended {
        self.address
    }

    pub fn schedule(&self) -> Schedule {
        self.schedule
    }

    pub fn has_neighbours(&self) -> bool {
        self.neighbours.placement.of > 1
    }

    pub fn params(&self) -> Params {
        self.params
    }

    pub fn airtime(&self, band: Band, now: Instant) -> Airtime {
        match band {
            Band::Common => self.budget.bucket.report(now),
            // A coordinator never sends there.
            Band::Uplink => {
                Bucket::new(band, self.radio.spreading_factor, true, Instant::ZERO).report(now)
            }
        }
    }

    pub fn counters(&self) -> Counters {
        self.counters
    }
}
