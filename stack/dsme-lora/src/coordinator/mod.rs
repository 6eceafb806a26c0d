//! The PAN coordinator, which is the gateway's end of the MAC.
//!
//! It sends the beacons, assigns short addresses, allocates GTSs and queues downlink frames. Start
//! reading at `radio_tasks`, which decides what the radio does next and calls the procedures:
//!
//! | Procedure | Module | Its state |
//! |---|---|---|
//! | Beacons | `beacons`, `neighbours` | Those modules, `origin`, `steering` and `overlap` |
//! | Joining and leaving | `association` | `devices` |
//! | Queueing a frame | `send`, then `booking` for a GTS | `queue` |
//! | Sending it | `cfp`, `contention` or `multicast` | `budget` |
//! | Receiving a frame | `receive` | `event` |
//! | Securing and checking frames | `security` | `keys` |

mod association;
mod beacons;
mod booking;
mod budget;
mod cfp;
mod contention;
mod devices;
mod event;
mod keys;
mod multicast;
mod neighbours;
mod origin;
mod overlap;
mod queue;
mod radio_tasks;
mod receive;
mod security;
mod send;
mod steering;
mod task;

use heapless::Deque;
use managed::ManagedSlice;
use micros::{Duration, Instant, count};
use oorandom::Rand32;

use crate::cipher::{Aes, Key};
use crate::csma::{PendingAck, SequenceNumbers};
use crate::duty::DutyStatus;
use crate::params::Params;
use crate::placement::Placement;
use crate::radio::LEAD_TIME;
use crate::region::Band;
use crate::schedule::Schedule;
use crate::scheduler::RadioState;
use crate::service::{Counters, ExtendedAddress};
pub use beacons::AckToken;
use beacons::NextBeacon;
use budget::AirtimeBudget;
use contention::CapAttempt;
pub use devices::DeviceEntry;
use devices::DeviceTable;
pub use event::CoordinatorEvent;
use keys::KeySchedule;
use neighbours::Neighbours;
use origin::TimeOrigin;
pub use queue::QueuedFrame;
use queue::TxQueue;
use task::RadioTask;

/// The number of events that can wait for the upper layer. While the queue is full, received frames
/// are dropped and not acknowledged.
const MAX_EVENTS: usize = 8;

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
    /// The duty ledger starts empty, so the first beacon waits until the ledger holds its airtime.
    /// A coordinator with neighbours also listens for their beacons first, for some beacon
    /// intervals.
    pub fn new(config: CoordinatorConfig, tables: CoordinatorTables<'a>, now: Instant) -> Self {
        let schedule = config.schedule;
        let budget = AirtimeBudget::new(&schedule, config.params.duty_limit, now);
        let mut random = Rand32::new(config.seed);
        let neighbours = Neighbours::new(config.placement, &schedule, now);
        let earliest_beacon = budget.beacon_allowed_at() + LEAD_TIME;
        Self {
            pan_id: config.pan_id,
            address: config.address,
            epoch: config.epoch,
            schedule,
            params: config.params,
            origin: TimeOrigin::at(earliest_beacon + neighbours.initial_scan_time(&schedule)),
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
        let Some((index, status)) = self.queue.next_finished() else {
            return self.events.pop_front();
        };
        let frame = &self.queue.frames()[index];
        let event = CoordinatorEvent::Sent {
            handle: frame.handle,
            to: frame.short_address(),
            status,
        };
        self.queue.remove(index);
        Some(event)
    }

    /// Queues an event for the upper layer. Returns false, and counts an overrun, if there is no
    /// room.
    fn push_event(&mut self, event: CoordinatorEvent) -> bool {
        let kept = self.events.push_back(event).is_ok();
        if !kept {
            count(&mut self.counters.overruns);
        }
        kept
    }

    /// Converts an instant to network time, the time since beacon 0.
    pub fn network_time(&self, at: Instant) -> Duration {
        at - self.origin
    }

    /// Returns the coordinator's own extended address.
    pub fn address(&self) -> ExtendedAddress {
        self.address
    }

    /// Returns the number that identifies this start of the coordinator.
    pub fn epoch(&self) -> u16 {
        self.epoch
    }

    /// Returns the network's schedule.
    pub fn schedule(&self) -> Schedule {
        self.schedule
    }

    /// Returns whether the coordinator is configured to share the air with others.
    pub fn has_neighbours(&self) -> bool {
        self.neighbours.are_expected()
    }

    /// Returns the state of a band's duty ledger.
    pub fn duty_status(&self, band: Band, now: Instant) -> DutyStatus {
        match band {
            Band::Common => self.budget.status(now),
            // A coordinator never sends on the uplink channels, so this reports a ledger that has
            // never been used.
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
