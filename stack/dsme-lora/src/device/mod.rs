//! The device, which is a battery node's end of the MAC.
//!
//! It scans for beacons, synchronises and associates without help from the upper layer. Start
//! reading at `radio_tasks`, which decides what the radio does next and calls the procedures:
//!
//! | Procedure | Module | Its state |
//! |---|---|---|
//! | Following beacons | `beacons`, `neighbour_scan` | `scan`, `tracker`, `clock`, `idle` |
//! | Joining and leaving | `association`, `commands` | In those modules |
//! | Sending a frame | `cfp` or `contention` | `queues` |
//! | Receiving a frame | `receive` | `queues`, `event` |
//! | Securing and checking frames | `security` | `keys` |

mod association;
mod beacons;
mod cfp;
mod clock;
mod commands;
mod contention;
mod event;
mod idle;
mod keys;
mod neighbour_scan;
mod queues;
mod radio_tasks;
mod receive;
mod scan;
mod security;
mod task;
mod tracker;

use micros::{Duration, Instant, count};
use oorandom::Rand32;

use crate::cipher::Aes;
use crate::csma::{PendingAck, SequenceNumbers};
use crate::duty::{DutyLedger, DutyStatus};
use crate::gts::GtsAllocation;
use crate::params::Params;
use crate::region::{self, Band, Region};
use crate::schedule::Schedule;
use crate::scheduler::RadioState;
use crate::service::{
    ChannelAccess, Counters, ExtendedAddress, FrameHandle, SendError, ShortAddress,
};
use crate::wire::Address;
use association::{Association, AssociationState, GtsStage};
use clock::Clock;
use commands::PendingCommand;
use contention::CapAttempt;
pub use event::{DeviceEvent, LossReason};
pub use idle::IdleListening;
use keys::KeyState;
use neighbour_scan::NeighbourScan;
use queues::DeviceQueues;
use scan::Scan;
use task::RadioTask;
use tracker::BeaconTracker;
pub use tracker::{BEACON_HISTORY_LEN, MAX_EXTRA_LOST_BEACONS, MAX_LOST_BEACONS};

/// The settings of a [`Device`].
#[derive(Clone, Copy, Debug)]
pub struct DeviceConfig {
    /// The device's own EUI-64.
    pub address: ExtendedAddress,
    /// The LoRa spreading factor, 7 to 12. The rest of the schedule comes from beacons.
    pub spreading_factor: u8,
    /// The MAC's options, which must be the coordinator's.
    pub params: Params,
    /// The seed of backoffs and sequence numbers.
    pub seed: u64,
    /// Whether the device joins only secured networks, or only unsecured ones.
    pub secured: bool,
    /// The platform's AES.
    pub aes: Aes,
}

/// The MAC of a node: a DSME device.
///
/// The platform drives its radio through [`Mac`](crate::radio::Mac). The upper layer queues
/// payloads with [`Device::send`] and takes events from [`Device::poll_event`].
#[derive(Clone, Debug)]
// The fields keep this order, because those near the start take shorter instructions to reach.
#[repr(C)]
pub struct Device {
    params: Params,
    secured: bool,
    /// Whether the upper layer has changed something since the last poll.
    has_new_work: bool,
    receives_multicast: bool,
    /// How many times in a row a coordinator or the upper layer has ended the device's attempt to
    /// join before it had a GTS allocation.
    refusals: u16,
    /// The backoff periods that are added to the range from which the next MAC command's backoff is
    /// drawn. Each failed command raises this, and a successful one resets it.
    extra_command_backoff: u32,
    sequences: SequenceNumbers,
    state: AssociationState,
    pending_command: Option<PendingCommand>,
    /// The task of the radio command that is running.
    running: Option<RadioTask>,
    attempt: Option<CapAttempt>,
    radio: RadioState,
    /// The network last heard. It is kept during a scan, to tell whether the same one is found
    /// again.
    tracker: Option<BeaconTracker>,
    /// Set while the device has no beacons to follow.
    scan: Option<Scan>,
    /// The state of the scans for another coordinator, while this one's backhaul is down. It is
    /// kept when an association ends. So a device that has left for an impostor and come back does
    /// not leave again at once.
    neighbour_scan: Option<NeighbourScan>,
    /// The oldest site epoch that the device accepts.
    site_epoch: u16,
    /// Until when the receiver is on in the CAP for a reply.
    reply_until: Instant,
    /// Until when the receiver is on in the CAP for an announced broadcast.
    broadcast_until: Instant,
    /// Until when a request counts as a follow-up to the last exchange, and takes a short backoff.
    follow_up_until: Instant,
    pending_ack: Option<PendingAck>,
    address: ExtendedAddress,
    random: Rand32,
    /// Converts local time to UTC, once a beacon has carried it.
    utc: Option<Clock>,
    common_duty: DutyLedger,
    uplink_duty: DutyLedger,
    counters: Counters,
    aes: Aes,
    keys: KeyState,
    queues: DeviceQueues,
}

impl Device {
    /// Starts a device in the [default region](region::DEFAULT).
    pub fn new(config: DeviceConfig, now: Instant) -> Self {
        Self::in_region(config, region::DEFAULT, now)
    }

    /// Starts a device that uses a region's channels and keeps its limits. It begins by scanning.
    ///
    /// In a region that is not [valid](Region::is_valid) it accepts no beacon, and so never sends.
    pub fn in_region(config: DeviceConfig, region: &'static Region, now: Instant) -> Self {
        let radio = RadioState::new(region, config.spreading_factor);
        let ledger = |band| {
            DutyLedger::new(
                region,
                band,
                radio.spreading_factor,
                config.params.duty_limit,
                now,
            )
        };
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
            common_duty: ledger(Band::Common),
            uplink_duty: ledger(Band::Uplink),
            tracker: None,
            scan: None,
            neighbour_scan: None,
            site_epoch: 0,
            utc: None,
            state: AssociationState::Joining,
            refusals: 0,
            pending_command: None,
            extra_command_backoff: association::JOIN_EXTRA_BACKOFF,
            attempt: None,
            reply_until: Instant::ZERO,
            broadcast_until: Instant::ZERO,
            follow_up_until: Instant::ZERO,
            pending_ack: None,
            queues: DeviceQueues::new(),
            running: None,
            has_new_work: false,
            receives_multicast: false,
            counters: Counters::default(),
        }
    }

    /// Takes the next event for the upper layer.
    pub fn poll_event(&mut self) -> Option<DeviceEvent> {
        self.queues.poll_event()
    }

    /// Queues a payload for the coordinator, to be sent in the uplink GTS or in the CAP.
    ///
    /// The queue holds four frames. A GTS frame leaves the queue when it is sent, and is never
    /// retried.
    pub fn send(
        &mut self,
        access: ChannelAccess,
        payload: &[u8],
    ) -> Result<FrameHandle, SendError> {
        self.enqueue(access, false, payload)
    }

    /// Queues a payload for the CAP. After sending it, the device listens until the coordinator has
    /// replied, for at most 256 backoff periods.
    pub fn request(&mut self, payload: &[u8]) -> Result<FrameHandle, SendError> {
        self.enqueue(ChannelAccess::Cap, true, payload)
    }

    fn enqueue(
        &mut self,
        access: ChannelAccess,
        wants_reply: bool,
        payload: &[u8],
    ) -> Result<FrameHandle, SendError> {
        let (association, tracker) = (self.association().zip(self.tracker.as_ref()))
            .filter(|(association, _)| association.stage != GtsStage::Leaving)
            .ok_or(SendError::NotAssociated)?;
        if access != ChannelAccess::Cap
            && (access != ChannelAccess::Slot || association.allocation.uplink.is_none())
        {
            return Err(SendError::NoGts);
        }
        if payload.len() > tracker.schedule.max_payload() {
            return Err(SendError::TooLong);
        }
        let queued = self.queues.enqueue(access, wants_reply, payload);
        match queued {
            Ok(_) => self.has_new_work = true,
            Err(_) => count(&mut self.counters.queue_full),
        }
        queued
    }

    /// Withdraws a queued frame, for which no event then follows. Returns false if it has been on
    /// the air.
    pub fn cancel(&mut self, handle: FrameHandle) -> bool {
        let cancelled = self.queues.cancel(handle);
        if cancelled {
            self.attempt.take_if(|attempt| attempt.carries(handle));
        }
        cancelled
    }

    /// Starts to use the GTSs that the coordinator has allocated in this association.
    /// [`DeviceEvent::Ready`] follows.
    ///
    /// Passing the same allocation again sends nothing. Returns false if the device is not
    /// associated or the allocation does not fit the schedule.
    pub fn use_allocation(&mut self, allocation: GtsAllocation) -> bool {
        self.has_new_work = true;
        self.start_allocation(allocation)
    }

    /// Drops the association without telling the coordinator, sleeps for `pause` and joins again.
    ///
    /// If the device had no allocation, this counts as a refusal. After some refusals it first
    /// scans for another network.
    pub fn rejoin(&mut self, pause: Duration) {
        self.has_new_work = true;
        self.pause(pause);
    }

    /// Deallocates the GTSs, disassociates, and stays silent until [`Device::rejoin`].
    pub fn leave(&mut self) {
        self.has_new_work = true;
        self.start_leaving();
    }

    /// Turns the reception of [multicast frames](crate::Coordinator::send_multicast) on or off.
    /// While it is on, the device also receives every beacon. It ends with the association.
    pub fn set_multicast_reception(&mut self, is_on: bool) {
        self.receives_multicast = is_on && self.association().is_some();
    }

    /// Returns the device's own extended address.
    pub fn address(&self) -> ExtendedAddress {
        self.address
    }

    /// Returns the short address that the coordinator assigned, while the device is associated.
    pub fn short_address(&self) -> Option<ShortAddress> {
        self.association()
            .map(|association| association.short_address)
    }

    /// Returns the allocation that was passed to [`Device::use_allocation`] in this association.
    pub fn allocation(&self) -> Option<GtsAllocation> {
        let association = self.association()?;
        (association.stage != GtsStage::Unallocated).then_some(association.allocation)
    }

    /// Returns the schedule of the network last heard.
    pub fn schedule(&self) -> Option<Schedule> {
        self.tracker.as_ref().map(|tracker| tracker.schedule)
    }

    /// Returns the PAN ID of the network last heard.
    pub fn pan_id(&self) -> Option<u16> {
        self.tracker.as_ref().map(|tracker| tracker.pan_id)
    }

    /// Returns the epoch of the network last heard, which changes when its coordinator restarts.
    pub fn epoch(&self) -> Option<u16> {
        self.tracker.as_ref().map(|tracker| tracker.epoch)
    }

    /// Returns the coordinator's extended address, while the device is associated.
    pub fn coordinator_address(&self) -> Option<ExtendedAddress> {
        match self.association()?.coordinator {
            Address::Extended(address) => Some(address),
            Address::Short(_) => None,
        }
    }

    /// Returns whether the device follows the beacons and has measured its clock's rate against
    /// them.
    pub fn is_synchronised(&self) -> bool {
        (self.tracking()).is_some_and(|tracker| tracker.clock().is_calibrated())
    }

    /// Converts an instant to the time since beacon 0 of the network last heard.
    pub fn network_time(&self, at: Instant) -> Option<Duration> {
        Some(self.tracker.as_ref()?.clock().remote(at))
    }

    /// Converts an instant to Unix time in microseconds, if beacons have carried that and the error
    /// is at most 0.4 s.
    pub fn utc(&self, at: Instant) -> Option<u64> {
        self.utc.as_ref()?.utc(at)
    }

    /// Returns the state of a band's duty ledger.
    pub fn duty_status(&self, band: Band, now: Instant) -> DutyStatus {
        match band {
            Band::Common => self.common_duty.status(now),
            Band::Uplink => self.uplink_duty.status(now),
        }
    }

    /// Returns the counters.
    pub fn counters(&self) -> Counters {
        self.counters
    }

    fn association(&self) -> Option<&Association> {
        match &self.state {
            AssociationState::Associated(association) => Some(association),
            _ => None,
        }
    }

    /// Returns the beacon tracker while the device follows a network, and is neither scanning nor
    /// paused.
    fn tracking(&self) -> Option<&BeaconTracker> {
        let following = self.scan.is_none() && self.state.is_awake();
        self.tracker.as_ref().filter(|_| following)
    }
}
