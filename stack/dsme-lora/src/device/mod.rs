//! The battery end of a link. It scans, synchronises and associates unaided.

mod clock;
mod contention;
mod idle;
mod keys;
mod association;
mod mailbox;
mod neighbour_scan;
mod radio_tasks;
mod receive;
mod scan;
mod tracker;

use micros::{Duration, Instant, count};
use oorandom::Rand32;

use crate::scheduler::RadioState;
use crate::cap::{PendingAck, SequenceNumbers};
use crate::cipher::Aes;
use crate::duty::{DutyStatus, DutyLedger};
use crate::gts::GtsAllocation;
use crate::params::Params;
use crate::phy::Band;
use crate::radio::LinkQuality;
use crate::schedule::Schedule;
use crate::service::{ChannelAccess, Counters, TxStatus, ExtendedAddress, Payload, SendError, ShortAddress, FrameHandle};
use clock::{Clock, ROUNDING};
use contention::CapAttempt;
pub use idle::IdleListening;
use keys::KeyState;
use association::{PendingCommand, AssociationState, Association, Stage};
use mailbox::Mailbox;
use neighbour_scan::NeighbourScan;
use radio_tasks::RadioTask;
use scan::Scan;
use tracker::BeaconTracker;

#[derive(Clone, Copy, Debug)]
pub struct DeviceConfig {
    pub address: ExtendedAddress,
    /// 7 to 12. Everything else about the schedule comes from beacons.
    pub spreading_factor: u8,
    pub params: Params,
    pub seed: u64,
    /// Whether it joins secured networks alone, or open ones alone.
    pub secured: bool,
    pub aes: Aes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceEvent {
    /// The device has an address and can use the CAP. In a secured network its frames are open
    /// until [`Device::secure`].
    Associated,
    /// A step of a handshake, which anybody can have sent.
    Unsecured(Payload),
    /// The group key changes within this time: fetch the next for [`Device::rekey`].
    GroupKeyExpiring {
        within: Duration,
    },
    /// The adopted lease is usable. It comes again after each search that finds the same network.
    Ready,
    /// The association is gone. Every open ticket has been reported before.
    Lost(LossReason),
    Received {
        payload: Payload,
        access: ChannelAccess,
        quality: LinkQuality,
        broadcast: bool,
    },
    Sent {
        handle: FrameHandle,
        status: TxStatus,
    },
}

/// Why an association ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LossReason {
    /// The coordinator has restarted or been replaced.
    CoordinatorChanged,
    /// The coordinator has acknowledged nothing for two hours.
    AckTimeout,
    Expelled,
    /// By [`Device::leave`] or [`Device::rejoin`].
    Left,
    /// The coordinator's backhaul is down, and another coordinator has a newer site epoch.
    Handover,
}

#[derive(Clone, Debug)]
// Keeps the fields in this order: those near the start take shorter instructions to reach.
#[repr(C)]
pub struct Device {
    params: Params,
    secured: bool,
    /// Whether the layer above has changed something since the last poll.
    has_new_work: bool,
    receives_multicast: bool,
    /// Times in a row that it was turned away.
    refusals: u16,
    /// The backoff periods over which the next errand is spread.
    command_spread: u32,
    sequences: SequenceNumbers,
    state: AssociationState,
    pending_command: Option<PendingCommand>,
    running: Option<RadioTask>,
    attempt: Option<CapAttempt>,
    radio: RadioState,
    /// The network last heard. It is kept during a search, to tell whether it is found again.
    tracker: Option<BeaconTracker>,
    scan: Option<Scan>,
    /// Set while the coordinator's backhaul is down. It outlasts an association, so that a device
    /// which comes back from a false coordinator does not leave again at once.
    neighbour_scan: Option<NeighbourScan>,
    /// The oldest site epoch that the device accepts.
    site_epoch: u16,
    /// Until when the receiver is on in the CAP for a reply, and for an announced broadcast.
    reply_until: Instant,
    broadcast_until: Instant,
    /// Until when its last exchange in the CAP keeps other contenders off.
    follow_up_until: Instant,
    pending_ack: Option<PendingAck>,
    address: ExtendedAddress,
    random: Rand32,
    utc: Option<Clock>,
    common_duty: DutyLedger,
    uplink_duty: DutyLedger,
    counters: Counters,
    aes: Aes,
    keys: KeyState,
    mailbox: Mailbox,
}

impl Device {
    pub fn new(config: DeviceConfig, now: Instant) -> Self {
        let radio = RadioState::new(config.spreading_factor);
        let bucket =
            |band| DutyLedger::new(band, radio.spreading_factor, config.params.duty_limit, now);
        let mut random = Rand32::new_inc(config.seed, config.address.0);
        Self {
            address: config.address,
            params: config.params,
            secured: config.secured,
            aes: config.aes,
            keys: KeyState::NONE,
            radio,
            sequences: SequenceNumbers::new(&mut random),
            random,
            common_duty: bucket(Band::Common),
            uplink_duty: bucket(Band::Uplink),
            tracker: None,
            scan: None,
            neighbour_scan: None,
            site_epoch: 0,
            utc: None,
            state: AssociationState::Joining,
            refusals: 0,
            pending_command: None,
            command_spread: association::JOIN_SPREAD,
            attempt: None,
            reply_until: Instant::ZERO,
            broadcast_until: Instant::ZERO,
            follow_up_until: Instant::ZERO,
            pending_ack: None,
            mailbox: Mailbox::new(),
            running: None,
            has_new_work: false,
            receives_multicast: false,
            counters: Counters::default(),
        }
    }

    pub fn poll_event(&mut self) -> Option<DeviceEvent> {
        self.mailbox.poll_event()
    }

    /// Queues a payload for the coordinator. The queue holds four. A slot frame is sent once, and
    /// frees its place then.
    pub fn send(&mut self, access: ChannelAccess, payload: &[u8]) -> Result<FrameHandle, SendError> {
        self.enqueue(access, false, payload)
    }

    /// Sends in the CAP, then listens there until the coordinator has replied, for at most 256
    /// backoff periods.
    pub fn request(&mut self, payload: &[u8]) -> Result<FrameHandle, SendError> {
        self.enqueue(ChannelAccess::Cap, true, payload)
    }

    fn enqueue(
        &mut self,
        access: ChannelAccess,
        wants_reply: bool,
        payload: &[u8],
    ) -> Result<FrameHandle, SendError> {
        let (member, tracker) = (self.association().zip(self.tracker.as_ref()))
            .filter(|(member, _)| member.stage != Stage::Leaving)
            .ok_or(SendError::NotAssociated)?;
        if access != ChannelAccess::Cap && (access != ChannelAccess::Slot || member.allocation.uplink.is_none()) {
            return Err(SendError::NoGts);
        }
        if payload.len() > tracker.schedule.max_payload() {
            return Err(SendError::TooLong);
        }
        let queued = self.mailbox.enqueue(access, wants_reply, payload);
        match queued {
            Ok(_) => self.has_new_work = true,
            Err(_) => count(&mut self.counters.queue_full),
        }
        queued
    }

    /// Withdraws a frame that has not been on the air. No event follows.
    pub fn cancel(&mut self, ticket: FrameHandle) -> bool {
        let cancelled = self.mailbox.cancel(ticket);
        if cancelled {
            self.attempt.take_if(|attempt| attempt.carries(ticket));
        }
        cancelled
    }

    /// Starts to use the lease that the coordinator gave in this association; `Ready` follows.
    /// The same lease again costs nothing on the air. False if the device is not associated or
    /// the lease does not fit the schedule.
    pub fn use_allocation(&mut self, lease: GtsAllocation) -> bool {
        self.has_new_work = true;
        self.start_allocation(lease)
    }

    /// Forgets the association without a word, sleeps for `pause` and joins again. A device that
    /// had no lease takes this for a refusal, and now and then looks for another network first.
    pub fn rejoin(&mut self, pause: Duration) {
        self.has_new_work = true;
        self.pause(pause);
    }

    /// Releases its slots, disassociates, and stays silent until [`Device::rejoin`].
    pub fn leave(&mut self) {
        self.has_new_work = true;
        self.start_leaving();
    }

    /// Listens for the broadcasts of [`crate::Coordinator::feed`], and to every beacon, until told
    /// otherwise or the association ends.
    pub fn set_multicast_reception(&mut self, follows: bool) {
        self.receives_multicast = follows && self.association().is_some();
    }

    pub fn address(&self) -> ExtendedAddress {
        self.address
    }

    /// The address that the coordinator gave, while associated.
    pub fn short_address(&self) -> Option<ShortAddress> {
        self.association().map(|member| member.short_address)
    }

    pub fn allocation(&self) -> Option<GtsAllocation> {
        let member = self.association()?;
        (member.stage != Stage::Unallocated).then_some(member.allocation)
    }

    /// The schedule of the network last heard.
    pub fn schedule(&self) -> Option<Schedule> {
        self.tracker.as_ref().map(|tracker| tracker.schedule)
    }

    pub fn params(&self) -> Params {
        self.params
    }

    /// Whether it follows the beacons and has measured its clock against them.
    pub fn is_synchronised(&self) -> bool {
        (self.tracking()).is_some_and(|tracker| tracker.clock().is_calibrated())
    }

    /// The start of its first uplink slot after `after`, while it has a usable one. A frame that
    /// is queued by then leaves in it, if the duty limit allows.
    pub fn next_uplink(&self, after: Instant) -> Option<Instant> {
        let (tracker, cell) = self.tracking().zip(self.uplink_gts())?;
        let from = tracker.slot_at(after + ROUNDING) + 1;
        let slot = tracker.schedule.next_slot(cell, from);
        Some(tracker.clock().local(tracker.schedule.slot_start(slot)))
    }

    /// The time since beacon 0 of the network last heard.
    pub fn network_time(&self, at: Instant) -> Option<Duration> {
        Some(self.tracker.as_ref()?.clock().remote(at))
    }

    /// Unix time in microseconds, if beacons have carried it and it is within 0.4 s.
    pub fn utc(&self, at: Instant) -> Option<u64> {
        self.utc.as_ref()?.utc(at)
    }

    pub fn duty_status(&self, band: Band, now: Instant) -> DutyStatus {
        match band {
            Band::Common => self.common_duty.status(now),
            Band::Uplink => self.uplink_duty.status(now),
        }
    }

    pub fn counters(&self) -> Counters {
        self.counters
    }

    fn association(&self) -> Option<&Association> {
        match &self.state {
            AssociationState::Associated(member) => Some(member),
            _ => None,
        }
    }

    /// The network, while the device is following its beacons.
    fn tracking(&self) -> Option<&BeaconTracker> {
        let following = self.scan.is_none() && self.state.is_awake();
        self.tracker.as_ref().filter(|_| following)
    }
}
