//! A device's association and GTS allocation: their states, timeouts and ends.

use micros::{Duration, Instant};

use super::Device;
use super::event::LossReason;
use super::keys::KeyState;
use super::queues::StoredEvent;
use super::scan::Scan;
use crate::gts::{Gts, GtsAllocation};
use crate::service::ShortAddress;
use crate::wire::Address;
use crate::wire::command::{Direction, MacCommand};

/// How long an association lasts without an acknowledgement. The coordinator keeps an expelled
/// device's address and GTSs unused for longer than this, so two devices never use them at once.
const ASSOCIATION_TIMEOUT: Duration = Duration::from_secs(120 * 60);

/// The extra backoff periods for a first association request, so that devices which are switched on
/// together do not all send at once.
pub(super) const JOIN_EXTRA_BACKOFF: u32 = 512;

/// The state of a device's association with its coordinator.
#[derive(Clone, Copy, Debug)]
pub(super) enum AssociationState {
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
    pub(super) fn is_awake(&self) -> bool {
        matches!(self, Self::Joining | Self::Associated(_))
    }
}

/// The state of an associated device.
#[derive(Clone, Copy, Debug)]
pub(super) struct Association {
    pub short_address: ShortAddress,
    /// The address that the association response came from.
    pub coordinator: Address,
    /// The latest time at or after which the coordinator is known to have heard the device. The
    /// association's timeout counts from here.
    pub confirmed_at: Instant,
    pub allocation: GtsAllocation,
    pub stage: GtsStage,
    /// The sequence number of the last CAP data frame, and until when a retransmission of it can
    /// come.
    pub last_received: (u8, Instant),
}

/// How far an associated device has come in obtaining or releasing its GTSs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum GtsStage {
    /// The upper layer has not passed an allocation yet.
    Unallocated,
    /// The GTS handshakes are in progress.
    Allocating,
    /// The GTSs are usable.
    Ready,
    /// The device is deallocating its GTSs and disassociating.
    Leaving,
}

impl Device {
    /// Returns the GTS in which the device may send.
    pub(super) fn uplink_gts(&self) -> Option<Gts> {
        let association = self.association()?;
        association
            .allocation
            .uplink
            .filter(|_| association.stage == GtsStage::Ready)
    }

    pub(super) fn set_stage(&mut self, stage: GtsStage) {
        if let AssociationState::Associated(association) = &mut self.state {
            association.stage = stage;
        }
    }

    fn is_leaving(&self) -> bool {
        (self.association()).is_some_and(|association| association.stage == GtsStage::Leaving)
    }

    /// Records that the coordinator heard the device at or after `at`.
    pub(super) fn confirm_association(&mut self, at: Instant) {
        if let AssociationState::Associated(association) = &mut self.state {
            association.confirmed_at = association.confirmed_at.max(at);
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
            AssociationState::Associated(association)
                if now >= association.confirmed_at + ASSOCIATION_TIMEOUT =>
            {
                self.end_association(LossReason::AckTimeout)
            }
            AssociationState::Associated(_) if self.is_leaving() && self.scan.is_some() => {
                self.end_association(LossReason::Left)
            }
            _ => {}
        }
        self.check_response_timeout(now);
        let may_join = (self.tracking()).is_some_and(|tracker| tracker.association_permit);
        if matches!(self.state, AssociationState::Joining)
            && self.pending_command.is_none()
            && may_join
        {
            self.start_command(MacCommand::AssociationRequest);
        }
        let expiry = (self.association()).map_or(Instant::NEVER, |association| {
            association.confirmed_at + ASSOCIATION_TIMEOUT
        });
        expiry.min(self.response_deadline())
    }

    /// Ends a pause. After 1, 2, 4, 8 and so on refusals in a row, the device first scans for
    /// another network. It does not scan after every refusal, because a scan takes much more energy
    /// than another request.
    fn resume(&mut self, now: Instant) {
        self.state = AssociationState::Joining;
        if let Some(tracker) = self.tracker.as_ref().filter(|_| self.scan.is_none())
            && self.refusals.is_power_of_two()
        {
            self.scan = Some(Scan::for_schedule(&tracker.schedule, true, now));
        }
    }

    /// Ends the association, if there is one, and sleeps for `pause`. If the device had no GTS
    /// allocation yet, this counts as a refusal by the coordinator.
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

    /// Ends the association, if there is one, and gives up every queued frame with a `Sent` event.
    /// The device then joins again, unless it was leaving.
    pub(super) fn end_association(&mut self, reason: LossReason) {
        let leaving = self.is_leaving();
        self.queues.handle_ack_bitmap(&[], &mut self.counters);
        self.queues.flush();
        if self.association().is_some() {
            let reason = if leaving { LossReason::Left } else { reason };
            self.queues
                .push_event(StoredEvent::Lost(reason), &mut self.counters);
        }
        self.state = match leaving {
            true => AssociationState::Paused(Instant::NEVER),
            false => AssociationState::Joining,
        };
        (self.pending_command, self.attempt, self.pending_ack) = (None, None, None);
        (self.reply_until, self.broadcast_until) = (Instant::ZERO, Instant::ZERO);
        self.extra_command_backoff = JOIN_EXTRA_BACKOFF;
        (self.keys, self.receives_multicast) = (KeyState::NONE, false);
    }

    /// Starts the GTS handshakes for an allocation, unless the device already has it. Returns
    /// whether it is accepted.
    pub(super) fn start_allocation(&mut self, allocation: GtsAllocation) -> bool {
        let (AssociationState::Associated(association), Some(tracker)) =
            (&mut self.state, &self.tracker)
        else {
            return false;
        };
        let fits =
            |gts: Option<Gts>| gts.is_none_or(|gts| gts.index() < tracker.schedule.gts_count());
        if association.stage == GtsStage::Leaving
            || !fits(allocation.uplink)
            || !fits(allocation.downlink)
        {
            return false;
        }
        match association.stage {
            GtsStage::Allocating if association.allocation == allocation => {}
            GtsStage::Ready if association.allocation == allocation => self.announce_ready(),
            _ => {
                (association.allocation, association.stage) = (allocation, GtsStage::Allocating);
                self.refusals = 0;
                self.negotiate(&[Direction::Downlink, Direction::Uplink]);
            }
        }
        true
    }

    pub(super) fn announce_ready(&mut self) {
        if (self.association()).is_some_and(|association| association.stage == GtsStage::Ready) {
            self.queues
                .push_event(StoredEvent::Ready, &mut self.counters);
        }
    }

    pub(super) fn start_leaving(&mut self) {
        if self.association().is_none() {
            self.end_association(LossReason::Left);
            self.state = AssociationState::Paused(Instant::NEVER);
        } else if !self.is_leaving() {
            self.set_stage(GtsStage::Leaving);
            self.queues.flush();
            self.attempt = None;
            self.negotiate(&[Direction::Downlink, Direction::Uplink]);
        }
    }
}
