//! The gateway end of a link: it sends the beacons, hands out addresses and leases slots.

mod beacons;
mod booking;
mod budget;
mod contention;
mod multicast;
mod keys;
mod devices;
mod neighbours;
mod origin;
mod overlap;
mod radio_tasks;
mod queue;
mod receive;

use heapless::Deque;
use managed::ManagedSlice;
use micros::{Duration, Instant, count};
use oorandom::Rand32;

use crate::scheduler::RadioState;
use crate::cap::{PendingAck, SequenceNumbers};
use crate::cipher::{Aes, Key};
use crate::duty::{DutyStatus, DutyLedger};
use crate::gts::{GtsAllocation, GtsRequirements, AllocationError};
use crate::params::Params;
use crate::phy::Band;
use crate::placement::Placement;
use crate::radio::{LEAD_TIME, LinkQuality};
use crate::schedule::Schedule;
use crate::service::{ChannelAccess, Counters, TxStatus, ExtendedAddress, Payload, SendError, ShortAddress, FrameHandle};
use crate::wire::Address;
use beacons::NextBeacon;
pub use beacons::AckToken;
use budget::AirtimeBudget;
use contention::CapAttempt;
use keys::KeySchedule;
pub use devices::DeviceEntry;
use devices::DeviceTable;
use neighbours::Neighbours;
use origin::TimeOrigin;
use radio_tasks::RadioTask;
pub use queue::QueuedFrame;
use queue::{TxQueue, FrameState};

/// Events that wait to be taken. With no room left, frames are dropped unacknowledged.
const MAX_EVENTS: usize = 8;
/// How many beacons announce an indirect frame before it is given up.
const MAX_ANNOUNCEMENTS: u8 = 16;
/// A secured broadcast is longer than other frames by this many bytes.
const KEY_INDEX_LEN: usize = 1;

#[derive(Clone, Copy, Debug)]
pub struct CoordinatorConfig {
    pub pan_id: u16,
    pub address: ExtendedAddress,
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
    pub devices: ManagedSlice<'a, DeviceEntry>,
    /// One entry for each frame that can wait, the MAC's own included.
    pub queue: ManagedSlice<'a, QueuedFrame>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CoordinatorEvent {
    /// Also when a device associates again. It then keeps its short address and its lease. With a
    /// secured schedule it comes once the device has used the keys of a [`Coordinator::grant`].
    Associated { device: ShortAddress, address: ExtendedAddress },
    /// It disassociated, or was silent for half an hour without having been given a lease.
    Left { device: ShortAddress },
    Received {
        from: ShortAddress,
        payload: Payload,
        access: ChannelAccess,
        quality: LinkQuality,
        /// For [`Coordinator::acknowledge`], if beacons acknowledge this frame.
        ack_token: Option<AckToken>,
    },
    /// A step of a handshake, which anybody can have sent. Only with a secured schedule.
    Unsecured {
        from: ShortAddress,
        address: ExtendedAddress,
        payload: Payload,
    },
    Sent {
        handle: FrameHandle,
        to: ShortAddress,
        status: TxStatus,
    },
}

pub struct Coordinator<'a> {
    pan_id: u16,
    address: ExtendedAddress,
    epoch: u16,
    schedule: Schedule,
    params: Params,
    origin: TimeOrigin,
    neighbours: Neighbours,
    radio: RadioState,
    random: Rand32,
    sequences: SequenceNumbers,
    budget: AirtimeBudget,
    keys: KeySchedule,
    devices: DeviceTable<'a>,
    queue: TxQueue<'a>,
    next_beacon: NextBeacon,
    attempt: Option<CapAttempt>,
    pending_ack: Option<PendingAck>,
    events: Deque<CoordinatorEvent, MAX_EVENTS>,
    running: Option<RadioTask>,
    /// The latest time that the port has given.
    last_polled: Instant,
    /// Whether the layer above has queued a frame since then.
    has_new_work: bool,
    counters: Counters,
}

impl<'a> Coordinator<'a> {
    /// The first beacon leaves as soon as the duty ledger, which starts empty, can pay for it. A
    /// coordinator with neighbours first listens for them, for some beacon intervals.
    pub fn new(config: CoordinatorConfig, tables: CoordinatorTables<'a>, now: Instant) -> Self {
        let schedule = config.schedule;
        let budget = AirtimeBudget::new(&schedule, config.params.duty_limit, now);
        let mut random = Rand32::new(config.seed);
        let neighbours = Neighbours::new(config.placement, &schedule, now);
        let affordable = budget.ledger.affordable_at(schedule.beacon_airtime()) + LEAD_TIME;
        Self {
            pan_id: config.pan_id,
            address: config.address,
            epoch: config.epoch,
            schedule,
            params: config.params,
            origin: TimeOrigin::at(affordable + neighbours.survey_time(&schedule)),
            neighbours,
            radio: RadioState::new(schedule.config().spreading_factor),
            sequences: SequenceNumbers::new(&mut random),
            random,
            budget,
            keys: KeySchedule::new(config.aes, config.secret),
            devices: DeviceTable::new(tables.devices, schedule, config.placement),
            queue: TxQueue::new(tables.queue),
            next_beacon: NextBeacon::FIRST,
            attempt: None,
            pending_ack: None,
            events: Deque::new(),
            running: None,
            last_polled: now,
            has_new_work: false,
            counters: Counters::default(),
        }
    }

    pub fn poll_event(&mut self) -> Option<CoordinatorEvent> {
        let Some((index, delivery)) = self.queue.next_finished() else {
            return self.events.pop_front();
        };
        let frame = &self.queue.frames()[index];
        let event = CoordinatorEvent::Sent {
            handle: frame.handle,
            to: frame.short_address(),
            status: delivery,
        };
        self.queue.remove(index);
        Some(event)
    }

    /// Gives a device its slots, which it keeps however little it uses them. Needs that its lease
    /// already meets get that lease again.
    pub fn allocate_gts(&mut self, device: ShortAddress, needs: GtsRequirements) -> Result<GtsAllocation, AllocationError> {
        let before = self.allocation_of(device);
        let lease = self.devices.allocate_gts(device, &needs);
        if self.allocation_of(device) != before {
            self.unbook(device);
        }
        lease
    }

    /// Whether a device would get these slots if it gave its own up.
    pub fn can_allocate_gts(&mut self, device: ShortAddress, needs: GtsRequirements) -> bool {
        let lease = self.allocation_of(device).unwrap_or(GtsAllocation::NONE);
        self.devices.allocator.would_fit(lease, &needs)
    }

    /// Frees the slots that are kept for a device from an earlier association, if `needs` can then
    /// be met. Its next lease is then made to measure, and not merely good enough.
    pub fn release_previous_gts(&mut self, device: ShortAddress, needs: GtsRequirements) {
        if self.can_allocate_gts(device, needs) && self.devices.release_unused_gts(device) {
            self.unbook(device);
        }
    }

    /// Ends an association, and has beacons tell the device. Its queued frames are reported. Its
    /// address and slots go to others once it cannot be using them: when it has associated again,
    /// or two hours after it was last heard.
    pub fn expel(&mut self, device: ShortAddress) {
        if self.devices.candidate(device).is_some() {
            self.abandon_frames(device);
        }
        if self.devices.expel(device, self.last_polled - self.origin) {
            self.announce_expulsion(device);
        }
    }

    fn abandon_frames(&mut self, device: ShortAddress) {
        (self.queue.waiting_for(Address::Short(device))).for_each(QueuedFrame::abandon);
    }

    /// Queues a payload, at most 12 for one device. Anything but a slot frame may be for
    /// [`Short::BROADCAST`]. A CAP frame is given up once its receiver has stopped listening.
    pub fn send(&mut self, to: ShortAddress, access: ChannelAccess, payload: &[u8]) -> Result<FrameHandle, SendError> {
        let member = self.devices.get(to);
        if member.is_none() && to != ShortAddress::BROADCAST {
            return Err(SendError::NotAssociated);
        }
        let state = match access {
            ChannelAccess::Slot if member.is_some_and(|it| it.allocation.downlink.is_some()) => FrameState::Unbooked,
            ChannelAccess::Slot => return Err(SendError::NoGts),
            ChannelAccess::Cap => FrameState::Cap(None),
            ChannelAccess::Beacon => FrameState::Beacon,
            ChannelAccess::Indirect => FrameState::Indirect(MAX_ANNOUNCEMENTS),
        };
        self.enqueue(to, state, payload, false)
    }

    /// Queues a payload for a device's downlink slot, as a broadcast to all that share the slot.
    pub fn broadcast_in_slot(
        &mut self,
        device: ShortAddress,
        payload: &[u8],
    ) -> Result<FrameHandle, SendError> {
        if payload.len() + KEY_INDEX_LEN > self.schedule.max_payload() {
            return Err(SendError::TooLong);
        }
        let ticket = self.send(device, ChannelAccess::Slot, payload)?;
        if let Some(frame) = self.queue.get_mut(ticket) {
            frame.is_slot_broadcast = true;
        }
        Ok(ticket)
    }

    fn enqueue(
        &mut self,
        to: ShortAddress,
        state: FrameState,
        payload: &[u8],
        open: bool,
    ) -> Result<FrameHandle, SendError> {
        let limit = self.payload_limit(state);
        let payload = (Payload::from_slice(payload).ok())
            .filter(|payload| payload.len() <= limit)
            .ok_or(SendError::TooLong)?;
        let queued = self.queue.push(QueuedFrame {
            destination: Address::Short(to),
            state,
            payload,
            is_unsecured: open,
            ..QueuedFrame::EMPTY
        });
        match queued {
            Ok(_) => self.has_new_work |= matches!(state, FrameState::Cap(_)),
            Err(_) => count(&mut self.counters.queue_full),
        }
        queued
    }

    /// The longest payload that an access can carry.
    pub fn max_payload(&self, access: ChannelAccess) -> usize {
        match access {
            ChannelAccess::Beacon => self.max_beacon_payload(),
            _ => self.schedule.max_payload(),
        }
    }

    fn payload_limit(&self, state: FrameState) -> usize {
        self.max_payload(match state {
            FrameState::Beacon => ChannelAccess::Beacon,
            _ => ChannelAccess::Cap,
        })
    }

    /// Adds bytes to a frame that has not been on the air, if they fit.
    pub fn append(&mut self, ticket: FrameHandle, bytes: &[u8]) -> bool {
        let (beacon, other) = (self.max_beacon_payload(), self.schedule.max_payload());
        let Some(frame) = self.queue.get_mut(ticket).filter(|it| it.is_unsent()) else {
            return false;
        };
        let limit = match frame.state {
            FrameState::Beacon => beacon,
            _ if frame.is_slot_broadcast => other - KEY_INDEX_LEN,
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
    pub fn cancel(&mut self, ticket: FrameHandle) -> bool {
        let index = self.queue.position(ticket);
        let unsent = index.filter(|&index| self.queue.frames()[index].is_unsent());
        unsent.map(|index| self.queue.remove(index)).is_some()
    }

    /// Has the next beacon acknowledge a frame. Once that beacon has left, it does nothing.
    pub fn acknowledge(&mut self, receipt: AckToken) {
        if !self.next_beacon.acknowledge(receipt) {
            count(&mut self.counters.late_receipts);
        }
    }

    /// The start of the slot in which a queued frame leaves; for the other accesses, the earliest
    /// that it can. `None` once it has left.
    pub fn departure_time(&mut self, ticket: FrameHandle, now: Instant) -> Option<Instant> {
        self.book(now);
        let (schedule, time) = (&self.schedule, now - self.origin);
        let beacon = schedule.beacon_start(self.next_beacon.number);
        let departure = match self.queue.get_mut(ticket)?.state {
            FrameState::Booked { slot, .. } => schedule.slot_start(slot),
            FrameState::Cap(_) => schedule.after_periods(time, 0),
            FrameState::Beacon => beacon,
            FrameState::Multicast => schedule.next_multicast_start(time),
            FrameState::Indirect(_) => schedule.after_periods(beacon, 0),
            FrameState::Unbooked | FrameState::Done(_) => return None,
        };
        Some(self.origin + departure)
    }

    /// The start of a device's first uplink slot after `after`.
    pub fn next_uplink(&self, device: ShortAddress, after: Instant) -> Option<Instant> {
        let cell = self.devices.get(device)?.allocation.uplink?;
        let from = self.schedule.slot_at(after - self.origin) + 1;
        Some(self.origin + (self.schedule).slot_start(self.schedule.next_slot(cell, from)))
    }

    /// How long a device takes to earn the airtime of an uplink slot frame with this much payload,
    /// and to fill its ledger from empty. Both are zero without the duty limit.
    pub fn uplink_refill_times(&self, len: usize) -> (Duration, Duration) {
        let spreading_factor = self.schedule.config().spreading_factor;
        let enforced = self.params.duty_limit;
        let bucket = DutyLedger::new(Band::Uplink, spreading_factor, enforced, Instant::ZERO);
        let frame = bucket.time_to_earn(self.schedule.payload_airtime(len));
        (frame, bucket.time_to_earn(bucket.capacity()))
    }

    /// Has beacons carry Unix time, which was this many microseconds at that instant.
    pub fn set_utc(&mut self, utc: Option<(Instant, u64)>) {
        self.next_beacon.utc = utc;
    }

    /// Has the beacons carry this status from now on.
    pub fn set_site_status(&mut self, status: crate::SiteStatus) {
        self.next_beacon.site_status = status;
    }

    /// The time since beacon 0, which the devices follow.
    pub fn network_time(&self, at: Instant) -> Duration {
        at - self.origin
    }

    pub fn extended_address_of(&self, device: ShortAddress) -> Option<ExtendedAddress> {
        self.devices.get(device).map(|member| member.address)
    }

    /// The short address that is kept for a device, even if it has no keys yet.
    pub fn short_address_of(&self, address: ExtendedAddress) -> Option<ShortAddress> {
        self.devices.find(address)
    }

    pub fn allocation_of(&self, device: ShortAddress) -> Option<GtsAllocation> {
        self.devices.get(device)?.current_allocation()
    }

    /// Every device that holds a lease.
    pub fn allocations(&self) -> impl Iterator<Item = (ShortAddress, GtsAllocation)> {
        (self.devices.iter()).filter_map(|(short, member)| Some((short, member.current_allocation()?)))
    }

    pub fn address(&self) -> ExtendedAddress {
        self.address
    }

    pub fn schedule(&self) -> Schedule {
        self.schedule
    }

    pub fn has_neighbours(&self) -> bool {
        self.neighbours.placement.coordinators > 1
    }

    pub fn params(&self) -> Params {
        self.params
    }

    pub fn duty_status(&self, band: Band, now: Instant) -> DutyStatus {
        match band {
            Band::Common => self.budget.ledger.status(now),
            // A coordinator never sends there.
            Band::Uplink => {
                DutyLedger::new(band, self.radio.spreading_factor, true, Instant::ZERO).status(now)
            }
        }
    }

    pub fn counters(&self) -> Counters {
        self.counters
    }
}
