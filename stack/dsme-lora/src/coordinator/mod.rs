//! The PAN coordinator, which is the gateway's end of the MAC.
//!
//! It sends the beacons, assigns short addresses, allocates GTSs and queues downlink frames. This
//! file has its state and its simple queries. Start reading at `radio_tasks`, which decides what
//! the radio does next and calls each procedure.

mod beacons;
mod booking;
mod budget;
mod contention;
mod devices;
mod keys;
mod multicast;
mod neighbours;
mod origin;
mod overlap;
mod queue;
mod radio_tasks;
mod receive;

use heapless::Deque;
use managed::ManagedSlice;
use micros::{Duration, Instant, count};
use oorandom::Rand32;

use crate::cipher::{Aes, Key};
use crate::csma::{PendingAck, SequenceNumbers};
use crate::duty::DutyStatus;
use crate::gts::{AllocationError, GtsAllocation, GtsRequirements};
use crate::params::Params;
use crate::placement::Placement;
use crate::radio::{LEAD_TIME, LinkQuality};
use crate::region::Band;
use crate::schedule::Schedule;
use crate::scheduler::RadioState;
use crate::service::{
    ChannelAccess, Counters, ExtendedAddress, FrameHandle, Payload, SendError, ShortAddress,
    TxStatus,
};
use crate::wire::Address;
pub use beacons::AckToken;
use beacons::NextBeacon;
use budget::AirtimeBudget;
use contention::CapAttempt;
pub use devices::DeviceEntry;
use devices::DeviceTable;
use keys::KeySchedule;
use neighbours::Neighbours;
use origin::TimeOrigin;
pub use queue::QueuedFrame;
use queue::{FrameState, TxQueue};
use radio_tasks::RadioTask;

/// The number of events that can wait for the upper layer. When they are that many, received frames
/// are dropped unacknowledged.
const MAX_EVENTS: usize = 8;
/// How many beacons announce an indirect frame before it is given up.
const MAX_ANNOUNCEMENTS: u8 = 16;
/// A secured broadcast is longer than other frames by this many bytes.
const KEY_INDEX_LEN: usize = 1;

/// The settings of a [`Coordinator`].
#[derive(Clone, Copy, Debug)]
pub struct CoordinatorConfig {
    /// The PAN ID, which must differ from those of its neighbours.
    pub pan_id: u16,
    /// The coordinator's own EUI-64.
    pub address: ExtendedAddress,
    /// The superframe structure and the region.
    pub schedule: Schedule,
    /// The MAC's options.
    pub params: Params,
    /// The coordinator's place among its neighbours, which must [fit](Placement::fits) the
    /// schedule.
    pub placement: Placement,
    /// A number by which devices notice a restart. It must differ from one start to the next.
    pub epoch: u16,
    /// The seed of backoffs and sequence numbers.
    pub seed: u64,
    /// The secret from which every key of a secured network is derived. It must be random, and new
    /// at each start.
    pub secret: Key,
    /// The platform's AES.
    pub aes: Aes,
}

/// The memory for a coordinator's tables, which the caller supplies. The entries' contents are
/// ignored.
pub struct CoordinatorTables<'a> {
    /// One entry for each device that can be associated. When all are used, association is refused.
    pub devices: ManagedSlice<'a, DeviceEntry>,
    /// One entry for each frame that can wait, MAC commands included. When all are used, sending is
    /// refused.
    pub queue: ManagedSlice<'a, QueuedFrame>,
}

/// What a [`Coordinator`] reports to the upper layer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CoordinatorEvent {
    /// A device has associated. One that associates again keeps its short address and its GTSs.
    ///
    /// In a secured network this comes once the device has used the keys from
    /// [`Coordinator::issue_keys`].
    Associated {
        device: ShortAddress,
        address: ExtendedAddress,
    },
    /// A device has disassociated, or was silent for half an hour without having been allocated
    /// GTSs.
    Left { device: ShortAddress },
    /// A payload has arrived from an associated device.
    Received {
        /// The sender.
        from: ShortAddress,
        /// The frame's payload.
        payload: Payload,
        /// Whether it came in a GTS or in the CAP.
        access: ChannelAccess,
        /// The frame's signal quality.
        quality: LinkQuality,
        /// The token to pass to [`Coordinator::acknowledge`], if beacons acknowledge this frame.
        ack_token: Option<AckToken>,
    },
    /// An unsecured payload has arrived in a secured network. It should be a handshake message, but
    /// anybody can have sent it.
    Unsecured {
        /// The short address that the frame claims to come from.
        from: ShortAddress,
        /// The extended address for which that short address is reserved.
        address: ExtendedAddress,
        /// The frame's payload.
        payload: Payload,
    },
    /// A queued frame has been sent or given up.
    Sent {
        /// The handle that the frame got when it was queued.
        handle: FrameHandle,
        /// The frame's receiver.
        to: ShortAddress,
        /// What became of the frame.
        status: TxStatus,
    },
}

/// The MAC of a gateway: a DSME PAN coordinator.
///
/// The platform drives its radio through [`Mac`](crate::radio::Mac). The upper layer queues
/// payloads with [`Coordinator::send`] and takes events from [`Coordinator::poll_event`].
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
    /// The task of the radio command that is running.
    running: Option<RadioTask>,
    /// The latest time that the platform has passed in.
    last_polled: Instant,
    /// Whether the upper layer has queued a frame since the last poll that should cut listening
    /// short.
    has_new_work: bool,
    counters: Counters,
}

impl<'a> Coordinator<'a> {
    /// Starts a coordinator.
    ///
    /// The first beacon is sent as soon as the duty ledger, which starts empty, can pay for it. A
    /// coordinator with neighbours first listens for them for some beacon intervals.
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
            radio: RadioState::new(schedule.region(), schedule.config().spreading_factor),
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

    /// Takes the next event for the upper layer. `Sent` events come before all others.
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

    /// Allocates GTSs to a device, which keeps them however little it uses them. If its present
    /// allocation meets the requirements, that is returned.
    pub fn allocate_gts(
        &mut self,
        device: ShortAddress,
        needs: GtsRequirements,
    ) -> Result<GtsAllocation, AllocationError> {
        let before = self.allocation_of(device);
        let lease = self.devices.allocate_gts(device, &needs);
        if self.allocation_of(device) != before {
            self.unbook(device);
        }
        lease
    }

    /// Returns whether the requirements could be met if the device released its present GTSs.
    pub fn can_allocate_gts(&mut self, device: ShortAddress, needs: GtsRequirements) -> bool {
        let lease = self.allocation_of(device).unwrap_or(GtsAllocation::NONE);
        self.devices.allocator.would_fit(lease, &needs)
    }

    /// Releases the GTSs that are kept for a device from an earlier association, if the
    /// requirements can then be met. Its next allocation then matches them exactly, where the old
    /// one might exceed them.
    pub fn release_previous_gts(&mut self, device: ShortAddress, needs: GtsRequirements) {
        if self.can_allocate_gts(device, needs) && self.devices.release_unused_gts(device) {
            self.unbook(device);
        }
    }

    /// Ends a device's association, and announces that in the following beacons. Its queued frames
    /// are given up and reported.
    ///
    /// Its short address and GTSs go to other devices only once it cannot be using them: when it
    /// has associated again, or two hours after it was last heard.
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

    /// Queues a payload, of at most 12 for one device.
    ///
    /// Any frame but one for a GTS may go to [`ShortAddress::BROADCAST`]. A CAP frame is given up
    /// once its receiver has stopped listening.
    pub fn send(
        &mut self,
        to: ShortAddress,
        access: ChannelAccess,
        payload: &[u8],
    ) -> Result<FrameHandle, SendError> {
        let member = self.devices.get(to);
        if member.is_none() && to != ShortAddress::BROADCAST {
            return Err(SendError::NotAssociated);
        }
        let state = match access {
            ChannelAccess::Slot if member.is_some_and(|it| it.allocation.downlink.is_some()) => {
                FrameState::Unbooked
            }
            ChannelAccess::Slot => return Err(SendError::NoGts),
            ChannelAccess::Cap => FrameState::Cap(None),
            ChannelAccess::Beacon => FrameState::Beacon,
            ChannelAccess::Indirect => FrameState::Indirect(MAX_ANNOUNCEMENTS),
        };
        self.enqueue(to, state, payload, false)
    }

    /// Queues a payload for a device's downlink GTS, as a broadcast to all devices that share the
    /// GTS.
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

    /// Returns the longest payload that a kind of channel access can carry.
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

    /// Adds bytes to a queued frame. Returns false if they do not fit or the frame has been on the
    /// air.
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
            // The start time that was drawn for the frame may now be too close to the end of the
            // CAP.
            self.attempt.take_if(|attempt| attempt.carries(ticket));
        }
        added
    }

    /// Withdraws a queued frame, for which no event then follows. Returns false if it has been on
    /// the air.
    pub fn cancel(&mut self, ticket: FrameHandle) -> bool {
        let index = self.queue.position(ticket);
        let unsent = index.filter(|&index| self.queue.frames()[index].is_unsent());
        unsent.map(|index| self.queue.remove(index)).is_some()
    }

    /// Sets a received frame's acknowledgement bit in the next beacon. If the beacon that should
    /// have carried the bit has been sent, the call is only counted.
    pub fn acknowledge(&mut self, receipt: AckToken) {
        if !self.next_beacon.acknowledge(receipt) {
            count(&mut self.counters.late_receipts);
        }
    }

    /// Returns when a queued frame leaves: the start of its slot for a GTS frame, and the earliest
    /// possible time for any other. Returns `None` once it has left.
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

    /// Returns the start of a device's first uplink slot after `after`.
    pub fn next_uplink(&self, device: ShortAddress, after: Instant) -> Option<Instant> {
        let cell = self.devices.get(device)?.allocation.uplink?;
        let from = self.schedule.slot_at(after - self.origin) + 1;
        Some(self.origin + (self.schedule).slot_start(cell.next_slot(&self.schedule, from)))
    }

    /// Returns how long a device's duty ledger takes to earn an uplink frame with a payload of
    /// `len` bytes, and how long it takes to fill from empty. Both are zero without the duty limit.
    pub fn uplink_refill_times(&self, len: usize) -> (Duration, Duration) {
        let bucket =
            (self.schedule).duty_ledger(Band::Uplink, self.params.duty_limit, Instant::ZERO);
        let frame = bucket.time_to_earn(self.schedule.payload_airtime(len));
        (frame, bucket.time_to_earn(bucket.capacity()))
    }

    /// Sets the Unix time that beacons carry, as an instant and the Unix microseconds at that
    /// instant. With `None` they carry network time.
    pub fn set_utc(&mut self, utc: Option<(Instant, u64)>) {
        self.next_beacon.utc = utc;
    }

    /// Sets the site status that beacons carry from now on.
    pub fn set_site_status(&mut self, status: crate::SiteStatus) {
        self.next_beacon.site_status = status;
    }

    /// Converts an instant to network time, the time since beacon 0.
    pub fn network_time(&self, at: Instant) -> Duration {
        at - self.origin
    }

    /// Returns the extended address of an associated device.
    pub fn extended_address_of(&self, device: ShortAddress) -> Option<ExtendedAddress> {
        self.devices.get(device).map(|member| member.address)
    }

    /// Returns the short address that is reserved for a device, even if it has no keys yet.
    pub fn short_address_of(&self, address: ExtendedAddress) -> Option<ShortAddress> {
        self.devices.find(address)
    }

    /// Returns the GTSs of an associated device, if it has been allocated any.
    pub fn allocation_of(&self, device: ShortAddress) -> Option<GtsAllocation> {
        self.devices.get(device)?.current_allocation()
    }

    /// Lists every device that has an allocation.
    pub fn allocations(&self) -> impl Iterator<Item = (ShortAddress, GtsAllocation)> {
        (self.devices.iter())
            .filter_map(|(short, member)| Some((short, member.current_allocation()?)))
    }

    /// Returns the coordinator's own extended address.
    pub fn address(&self) -> ExtendedAddress {
        self.address
    }

    /// Returns the network's schedule.
    pub fn schedule(&self) -> Schedule {
        self.schedule
    }

    /// Returns whether the coordinator is configured to share the air with others.
    pub fn has_neighbours(&self) -> bool {
        self.neighbours.placement.coordinators > 1
    }

    /// Returns the MAC's options.
    pub fn params(&self) -> Params {
        self.params
    }

    /// Returns the state of a band's duty ledger.
    pub fn duty_status(&self, band: Band, now: Instant) -> DutyStatus {
        match band {
            Band::Common => self.budget.ledger.status(now),
            // A coordinator never sends on the uplink channels, so an unused ledger stands in.
            Band::Uplink => self
                .schedule
                .duty_ledger(band, true, Instant::ZERO)
                .status(now),
        }
    }

    /// Returns the counters.
    pub fn counters(&self) -> Counters {
        self.counters
    }
}
