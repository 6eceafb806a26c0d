//! The MAC commands that a device sends: association, the GTS handshake, data requests and
//! disassociation. One is in progress at a time.

use micros::{Duration, Instant, count};

use super::Device;
use super::association::{Association, AssociationState, GtsStage};
use super::event::LossReason;
use super::queues::StoredEvent;
use crate::csma::REPLY_WAIT_PERIODS;
use crate::gts::GtsAllocation;
use crate::params::AllocationMode;
use crate::service::TxStatus;
use crate::wire::Address;
use crate::wire::command::{Direction, GtsDescriptor, MacCommand};

/// After this long without an acknowledgement, a device sends data requests to get one. A device
/// that sends a frame every hour never needs to.
const KEEP_ALIVE_AFTER: Duration = Duration::from_secs(75 * 60);

/// How long a device sleeps when the coordinator's table is full.
const PAN_AT_CAPACITY_PAUSE: Duration = Duration::from_secs(30 * 60);

/// The most extra backoff periods that failed commands can add up to. They are about 20 minutes of
/// CAP at SF7, which is enough for 1,000 devices that join at once.
const MAX_EXTRA_BACKOFF: u32 = 1 << 16;

/// How many backoff periods a response is awaited if the request was not acknowledged.
const UNACKNOWLEDGED_WAIT_PERIODS: u32 = 24;

/// The MAC command in progress. A device has at most one.
#[derive(Clone, Copy, Debug)]
pub(super) struct PendingCommand {
    pub command: MacCommand,
    /// Whether CSMA-CA has yet to finish with the command, by sending it or by giving it up.
    pub is_unsent: bool,
    /// Until when the receiver is on for the response.
    pub response_deadline: Instant,
    /// When the command was last sent, or zero if it has not been.
    pub sent_at: Instant,
}

impl PendingCommand {
    pub(super) fn expects_response(&self) -> bool {
        matches!(
            self.command,
            MacCommand::AssociationRequest | MacCommand::GtsRequest(_)
        )
    }
}

impl Device {
    pub(super) fn start_command(&mut self, command: MacCommand) {
        self.pending_command = Some(PendingCommand {
            command,
            is_unsent: true,
            response_deadline: Instant::ZERO,
            sent_at: Instant::ZERO,
        });
    }

    /// Starts the GTS handshake for the first of these directions that needs one. With none left,
    /// the allocation becomes usable, or a leaving device disassociates.
    pub(super) fn negotiate(&mut self, directions: &[Direction]) {
        let Some((association, tracker)) = self.association().zip(self.tracker.as_ref()) else {
            return;
        };
        let allocate = association.stage != GtsStage::Leaving;
        let next = directions.iter().find_map(|&direction| {
            let gts = association.allocation.exclusive(direction)?;
            Some(gts.descriptor(&tracker.schedule, direction, allocate))
        });
        self.end_command();
        match next.filter(|_| self.params.allocation == AllocationMode::Negotiated) {
            Some(descriptor) => self.start_command(MacCommand::GtsRequest(descriptor)),
            None if allocate => {
                self.set_stage(GtsStage::Ready);
                self.announce_ready();
            }
            None => self.start_command(MacCommand::Disassociation),
        }
    }

    /// Starts the handshake that follows the one for this GTS. The downlink's handshake comes
    /// first, and then the uplink's.
    fn negotiate_after(&mut self, descriptor: GtsDescriptor) {
        self.negotiate(match descriptor.direction {
            Direction::Downlink => &[Direction::Uplink],
            Direction::Uplink => &[],
        });
    }

    /// Sends a data request if a beacon has listed the device as pending, or to keep the
    /// association alive.
    pub(super) fn poll_coordinator(&mut self, announced: bool, now: Instant) {
        let Some(association) = self.association() else {
            return;
        };
        if self.pending_command.is_none()
            && (announced || now >= association.confirmed_at + KEEP_ALIVE_AFTER)
        {
            self.start_command(MacCommand::DataRequest);
        }
    }

    /// Takes the next step once CSMA-CA has sent the pending command or given it up.
    pub(super) fn handle_command_sent(&mut self, status: TxStatus, now: Instant) {
        let (Some(pending), Some(tracker)) = (&mut self.pending_command, &self.tracker) else {
            return;
        };
        match pending.command {
            MacCommand::GtsNotify(descriptor) => self.negotiate_after(descriptor),
            MacCommand::Disassociation => self.end_association(LossReason::Left),
            MacCommand::DataRequest if status == TxStatus::Acknowledged => self.end_command(),
            _ => {
                pending.is_unsent = false;
                pending.response_deadline = match status {
                    TxStatus::Acknowledged => tracker.after_periods(now, REPLY_WAIT_PERIODS),
                    TxStatus::Unacknowledged if pending.expects_response() => {
                        tracker.after_periods(now, UNACKNOWLEDGED_WAIT_PERIODS)
                    }
                    _ => now,
                };
            }
        }
    }

    /// Handles a MAC command from the coordinator, if it is the response to the pending one.
    pub(super) fn handle_response(&mut self, response: MacCommand, from: Address, now: Instant) {
        let Some(pending) = self.pending_command else {
            return;
        };
        match (pending.command, response) {
            // An association's timeout counts from when its request was sent, so a response is
            // ignored until the request has been sent.
            _ if pending.sent_at == Instant::ZERO => {}
            (MacCommand::AssociationRequest, MacCommand::AssociationResponse(Some(short))) => {
                self.end_command();
                self.state = AssociationState::Associated(Association {
                    short_address: short,
                    coordinator: from,
                    confirmed_at: pending.sent_at,
                    allocation: GtsAllocation::NONE,
                    stage: GtsStage::Unallocated,
                    last_received: (0, Instant::ZERO),
                });
                count(&mut self.counters.associations);
                self.queues
                    .push_event(StoredEvent::Associated, &mut self.counters);
            }
            (MacCommand::AssociationRequest, MacCommand::AssociationResponse(None)) => {
                count(&mut self.counters.refused_associations);
                self.pause(PAN_AT_CAPACITY_PAUSE);
            }
            (
                MacCommand::GtsRequest(requested),
                MacCommand::GtsResponse {
                    device,
                    gts: descriptor,
                    granted,
                },
            ) if descriptor == requested && Some(device) == self.short_address() => {
                self.end_command();
                self.open_follow_up_window(now);
                match granted {
                    true => self.start_command(MacCommand::GtsNotify(descriptor)),
                    false => self.end_association(LossReason::Expelled),
                }
            }
            _ => {}
        }
    }

    /// Gives the pending command up if its response is overdue.
    pub(super) fn check_response_timeout(&mut self, now: Instant) {
        if let Some(pending) = self.pending_command
            && !pending.is_unsent
            && now >= pending.response_deadline
        {
            self.handle_command_failed(pending.command);
        }
    }

    /// Returns until when the response to a command that has been sent is awaited.
    pub(super) fn response_deadline(&self) -> Instant {
        let sent = self.pending_command.filter(|pending| !pending.is_unsent);
        sent.map_or(Instant::NEVER, |pending| pending.response_deadline)
    }

    /// Lengthens the backoff after a command got no response. A request to allocate a GTS is then
    /// sent again, and a request to deallocate one is skipped.
    fn handle_command_failed(&mut self, command: MacCommand) {
        self.pending_command = None;
        // A failed try takes little energy, so the range grows slowly. It then settles near the
        // number of contending devices, instead of overshooting it.
        self.extra_command_backoff =
            (self.extra_command_backoff + self.extra_command_backoff / 8 + 16)
                .min(MAX_EXTRA_BACKOFF);
        match command {
            MacCommand::GtsRequest(descriptor) if descriptor.allocate => {
                self.start_command(command)
            }
            MacCommand::GtsRequest(descriptor) => self.negotiate_after(descriptor),
            _ => {}
        }
    }

    fn end_command(&mut self) {
        self.pending_command = None;
        self.extra_command_backoff = 0;
        self.attempt.take_if(|attempt| attempt.is_command());
    }
}
