//! A device's association and GTS allocation, and the MAC commands that start, keep and end them.

use micros::{Duration, Instant, count};

use super::keys::KeyState;
use super::mailbox::StoredEvent;
use super::scan::Scan;
use super::{Device, LossReason};
use crate::csma::REPLY_WAIT_PERIODS;
use crate::gts::{Gts, GtsAllocation};

use crate::params::AllocationMode;
use crate::service::{ShortAddress, TxStatus};
use crate::wire::Address;
use crate::wire::command::{Direction, GtsDescriptor, MacCommand};

/// How long an association lasts without an acknowledgement. The coordinator keeps an expelled
/// device's address and GTSs unused for longer, so two devices never use the same.
const ASSOCIATION_TIMEOUT: Duration = Duration::from_secs(120 * 60);
/// After this long without an acknowledgement, a device sends data requests to get one. Hourly
/// traffic prevents that.
const KEEP_ALIVE_AFTER: Duration = Duration::from_secs(75 * 60);

/// How long a device sleeps when the coordinator's table is full.
const PAN_AT_CAPACITY_PAUSE: Duration = Duration::from_secs(30 * 60);

/// The number of backoff periods over which a first association request is spread.
pub const JOIN_SPREAD: u32 = 512;
/// Failures widen the spread up to this many periods: some 20 minutes of CAP at SF7, enough for
/// 1,000 devices.
const MAX_SPREAD: u32 = 1 << 16;
/// How many backoff periods a response is awaited if the request was not acknowledged.
const UNACKNOWLEDGED_WAIT_PERIODS: u32 = 24;

/// Where a device stands with its coordinator.
#[derive(Clone, Copy, Debug)]
pub enum AssociationState {
    /// The device is to sleep for this long, counted from the next poll.
    Pausing(Duration),
    /// The device sleeps until this time.
    Paused(Instant),
    /// The device is scanning for beacons or requesting association.
    Joining,
    Associated(Association),
}

impl AssociationState {
    /// Returns whether the device uses its radio.
    pub fn is_awake(&self) -> bool {
        matches!(self, Self::Joining | Self::Associated(_))
    }
}

/// The state of an associated device.
#[derive(Clone, Copy, Debug)]
pub struct Association {
    pub short_address: ShortAddress,
    /// The address that the association response came from.
    pub coordinator: Address,
    /// The coordinator is known to have heard the device at or after this time.
    pub confirmed_at: Instant,
    pub allocation: GtsAllocation,
    pub stage: Stage,
    /// The sequence number of the last CAP data frame, and until when a retransmission of it can
    /// come.
    pub last_received: (u8, Instant),
}

/// How far an associated device is with its GTSs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The upper layer has not passed an allocation yet.
    Unallocated,
    /// The GTS handshakes are in progress.
    Allocating,
    /// The GTSs are usable.
    Ready,
    /// The device is deallocating its GTSs and disassociating.
    Leaving,
}

/// The MAC command in progress. A device has at most one.
#[derive(Clone, Copy, Debug)]
pub struct PendingCommand {
    pub command: MacCommand,
    /// Whether the command has yet to get through the CAP.
    pub is_unsent: bool,
    /// Until when the receiver is on for the response.
    pub response_deadline: Instant,
    /// When the command was last sent, or zero if it has not been.
    pub sent_at: Instant,
}

impl PendingCommand {
    pub fn expects_response(&self) -> bool {
        matches!(
            self.command,
            MacCommand::AssociationRequest | MacCommand::GtsRequest(_)
        )
    }
}

impl Device {
    /// Returns the GTS in which the device may send.
    pub(super) fn uplink_gts(&self) -> Option<Gts> {
        let member = self.association()?;
        member
            .allocation
            .uplink
            .filter(|_| member.stage == Stage::Ready)
    }

    fn set_stage(&mut self, stage: Stage) {
        if let AssociationState::Associated(member) = &mut self.state {
            member.stage = stage;
        }
    }

    fn is_leaving(&self) -> bool {
        (self.association()).is_some_and(|member| member.stage == Stage::Leaving)
    }

    /// Records that the coordinator heard the device at or after `at`.
    pub(super) fn confirm_association(&mut self, at: Instant) {
        if let AssociationState::Associated(member) = &mut self.state {
            member.confirmed_at = member.confirmed_at.max(at);
        }
    }

    /// Acts on the timeouts that have passed, and requests association if that is due. Returns the
    /// next deadline.
    pub(super) fn handle_timeouts(&mut self, now: Instant) -> Instant {
        if let AssociationState::Pausing(pause) = self.state {
            self.state = AssociationState::Paused(now + pause);
        }
        match self.state {
            AssociationState::Paused(until) if now < until => return until,
            AssociationState::Paused(_) => self.resume(now),
            AssociationState::Associated(member)
                if now >= member.confirmed_at + ASSOCIATION_TIMEOUT =>
            {
                self.end_association(LossReason::AckTimeout)
            }
            AssociationState::Associated(_) if self.is_leaving() && self.scan.is_some() => {
                self.end_association(LossReason::Left)
            }
            _ => {}
        }
        if let Some(errand) = self.pending_command
            && !errand.is_unsent
            && now >= errand.response_deadline
        {
            self.handle_command_failed(errand.command);
        }
        let may_join = (self.tracking()).is_some_and(|tracker| tracker.association_permit);
        if matches!(self.state, AssociationState::Joining)
            && self.pending_command.is_none()
            && may_join
        {
            self.start_command(MacCommand::AssociationRequest);
        }
        let expiry = (self.association()).map_or(Instant::NEVER, |member| {
            member.confirmed_at + ASSOCIATION_TIMEOUT
        });
        let errand = self.pending_command.filter(|errand| !errand.is_unsent);
        expiry.min(errand.map_or(Instant::NEVER, |errand| errand.response_deadline))
    }

    /// Ends a pause. After the 1st, 2nd, 4th and so on refusal in a row, the device first scans for
    /// another network: a scan costs much more than asking again.
    fn resume(&mut self, now: Instant) {
        self.state = AssociationState::Joining;
        if let Some(tracker) = self.tracker.as_ref().filter(|_| self.scan.is_none())
            && self.refusals.is_power_of_two()
        {
            self.scan = Some(Scan::for_schedule(&tracker.schedule, true, now));
        }
    }

    /// Ends the association, if there is one, and sleeps. Without an allocation this counts as a
    /// refusal.
    pub(super) fn pause(&mut self, pause: Duration) {
        if self.state.is_awake() && self.allocation().is_none() {
            self.refusals = self.refusals.wrapping_add(1);
        }
        self.end_association(LossReason::Left);
        self.state = AssociationState::Pausing(pause);
        if let Some(tracker) = &mut self.tracker {
            tracker.listening_for = None;
        }
    }

    /// Ends the association, if there is one, and reports every queued frame. The device then joins
    /// again, unless it was leaving.
    pub(super) fn end_association(&mut self, loss: LossReason) {
        let leaving = self.is_leaving();
        self.mailbox.handle_ack_bitmap(&[], &mut self.counters);
        self.mailbox.flush();
        if self.association().is_some() {
            let loss = if leaving { LossReason::Left } else { loss };
            self.mailbox
                .push_event(StoredEvent::Lost(loss), &mut self.counters);
        }
        self.state = match leaving {
            true => AssociationState::Paused(Instant::NEVER),
            false => AssociationState::Joining,
        };
        (self.pending_command, self.attempt, self.pending_ack) = (None, None, None);
        (self.reply_until, self.broadcast_until) = (Instant::ZERO, Instant::ZERO);
        self.command_spread = JOIN_SPREAD;
        (self.keys, self.receives_multicast) = (KeyState::NONE, false);
    }

    /// Starts the GTS handshakes for an allocation, unless the device already has it. Returns
    /// whether it is accepted.
    pub(super) fn start_allocation(&mut self, lease: GtsAllocation) -> bool {
        let (AssociationState::Associated(member), Some(tracker)) =
            (&mut self.state, &self.tracker)
        else {
            return false;
        };
        let fits =
            |cell: Option<Gts>| cell.is_none_or(|c| c.index() < tracker.schedule.gts_count());
        if member.stage == Stage::Leaving || !fits(lease.uplink) || !fits(lease.downlink) {
            return false;
        }
        match member.stage {
            Stage::Allocating if member.allocation == lease => {}
            Stage::Ready if member.allocation == lease => self.announce_ready(),
            _ => {
                (member.allocation, member.stage) = (lease, Stage::Allocating);
                self.refusals = 0;
                self.negotiate(&[Direction::Downlink, Direction::Uplink]);
            }
        }
        true
    }

    pub(super) fn announce_ready(&mut self) {
        if (self.association()).is_some_and(|member| member.stage == Stage::Ready) {
            self.mailbox
                .push_event(StoredEvent::Ready, &mut self.counters);
        }
    }

    pub(super) fn start_leaving(&mut self) {
        if self.association().is_none() {
            self.end_association(LossReason::Left);
            self.state = AssociationState::Paused(Instant::NEVER);
        } else if !self.is_leaving() {
            self.set_stage(Stage::Leaving);
            self.mailbox.flush();
            self.attempt = None;
            self.negotiate(&[Direction::Downlink, Direction::Uplink]);
        }
    }

    /// Starts the GTS handshake for the first of these directions that needs one. With none left,
    /// the allocation becomes usable, or a leaving device disassociates.
    fn negotiate(&mut self, directions: &[Direction]) {
        let Some((member, tracker)) = self.association().zip(self.tracker.as_ref()) else {
            return;
        };
        let allocate = member.stage != Stage::Leaving;
        let next = directions.iter().find_map(|&direction| {
            let cell = member.allocation.exclusive(direction)?;
            Some(cell.descriptor(&tracker.schedule, direction, allocate))
        });
        self.end_command();
        match next.filter(|_| self.params.allocation == AllocationMode::Negotiated) {
            Some(gts) => self.start_command(MacCommand::GtsRequest(gts)),
            None if allocate => {
                self.set_stage(Stage::Ready);
                self.announce_ready();
            }
            None => self.start_command(MacCommand::Disassociation),
        }
    }

    /// Continues with the direction that follows this GTS's: the downlink comes first.
    fn negotiate_after(&mut self, gts: GtsDescriptor) {
        self.negotiate(match gts.direction {
            Direction::Downlink => &[Direction::Uplink],
            Direction::Uplink => &[],
        });
    }

    /// Sends a data request if a beacon has listed the device as pending, or to keep the
    /// association alive.
    pub(super) fn poll_coordinator(&mut self, announced: bool, now: Instant) {
        let Some(member) = self.association() else {
            return;
        };
        if self.pending_command.is_none()
            && (announced || now >= member.confirmed_at + KEEP_ALIVE_AFTER)
        {
            self.start_command(MacCommand::DataRequest);
        }
    }

    fn start_command(&mut self, command: MacCommand) {
        self.pending_command = Some(PendingCommand {
            command,
            is_unsent: true,
            response_deadline: Instant::ZERO,
            sent_at: Instant::ZERO,
        });
    }

    fn end_command(&mut self) {
        self.pending_command = None;
        self.command_spread = 0;
        self.attempt.take_if(|attempt| attempt.is_command());
    }

    /// Moves on once the pending command has been through the CAP, successfully or not.
    pub(super) fn handle_command_sent(&mut self, delivery: TxStatus, now: Instant) {
        let (Some(errand), Some(tracker)) = (&mut self.pending_command, &self.tracker) else {
            return;
        };
        match errand.command {
            MacCommand::GtsNotify(gts) => self.negotiate_after(gts),
            MacCommand::Disassociation => self.end_association(LossReason::Left),
            MacCommand::DataRequest if delivery == TxStatus::Acknowledged => self.end_command(),
            _ => {
                errand.is_unsent = false;
                errand.response_deadline = match delivery {
                    TxStatus::Acknowledged => tracker.after_periods(now, REPLY_WAIT_PERIODS),
                    TxStatus::Unacknowledged if errand.expects_response() => {
                        tracker.after_periods(now, UNACKNOWLEDGED_WAIT_PERIODS)
                    }
                    _ => now,
                };
            }
        }
    }

    /// Widens the backoff spread after a command got no response, and retries a GTS allocation.
    fn handle_command_failed(&mut self, command: MacCommand) {
        self.pending_command = None;
        // A failure costs little, and slow growth makes the spread settle near the number of
        // contenders.
        self.command_spread = (self.command_spread + self.command_spread / 8 + 16).min(MAX_SPREAD);
        match command {
            MacCommand::GtsRequest(gts) if gts.allocate => self.start_command(command),
            MacCommand::GtsRequest(gts) => self.negotiate_after(gts),
            _ => {}
        }
    }

    /// Handles a MAC command from the coordinator, if it is the response to the pending one.
    pub(super) fn handle_response(&mut self, answer: MacCommand, from: Address, now: Instant) {
        let Some(errand) = self.pending_command else {
            return;
        };
        match (errand.command, answer) {
            // An association is dated by its request, so a response counts only once that has been
            // sent.
            _ if errand.sent_at == Instant::ZERO => {}
            (MacCommand::AssociationRequest, MacCommand::AssociationResponse(Some(short))) => {
                self.end_command();
                self.state = AssociationState::Associated(Association {
                    short_address: short,
                    coordinator: from,
                    confirmed_at: errand.sent_at,
                    allocation: GtsAllocation::NONE,
                    stage: Stage::Unallocated,
                    last_received: (0, Instant::ZERO),
                });
                count(&mut self.counters.associations);
                self.mailbox
                    .push_event(StoredEvent::Associated, &mut self.counters);
            }
            (MacCommand::AssociationRequest, MacCommand::AssociationResponse(None)) => {
                count(&mut self.counters.refused_associations);
                self.pause(PAN_AT_CAPACITY_PAUSE);
            }
            (
                MacCommand::GtsRequest(asked),
                MacCommand::GtsResponse {
                    device,
                    gts,
                    granted,
                },
            ) if gts == asked && Some(device) == self.short_address() => {
                self.end_command();
                self.open_follow_up_window(now);
                match granted {
                    true => self.start_command(MacCommand::GtsNotify(gts)),
                    false => self.end_association(LossReason::Expelled),
                }
            }
            _ => {}
        }
    }
}
