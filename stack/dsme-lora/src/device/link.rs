//! The association and the lease, and the MAC commands that start, keep and end them.

use micros::{Duration, Instant, count};

use super::keys::Keys;
use super::mailbox::Note;
use super::scan::Scan;
use super::{Device, Loss};
use crate::cap::REPLY_PERIODS;
use crate::lease::{Cell, Direction, Lease};
use crate::params::Allocation;
use crate::service::{Delivery, Short};
use crate::wire::Address;
use crate::wire::command::{Gts, MacCommand};

/// How long an association lasts without an acknowledgement. The coordinator keeps an expelled
/// device's address and slots unused for longer, so nothing is ever used by two devices.
const HOLD: Duration = Duration::from_secs(120 * 60);
/// When a device with nothing to say asks for an acknowledgement. Hourly traffic prevents it.
const PROBE_AFTER: Duration = Duration::from_secs(75 * 60);

/// How long a device sleeps when the coordinator's table is full.
const FULL_PAUSE: Duration = Duration::from_secs(30 * 60);

/// The backoff periods over which a first association request is spread.
pub const JOIN_SPREAD: u32 = 512;
/// Failures widen the spread up to this: some 20 minutes of CAP at SF7, enough for 1,000 devices.
const MAX_SPREAD: u32 = 1 << 16;
/// How long an answer is awaited if the request was not acknowledged, in backoff periods.
const UNLIKELY_ANSWER_PERIODS: u32 = 24;

#[derive(Clone, Copy, Debug)]
pub enum Link {
    /// Told to sleep this long, from the next poll.
    Pausing(Duration),
    Paused(Instant),
    Joining,
    Member(Membership),
}

impl Link {
    pub fn is_awake(&self) -> bool {
        matches!(self, Self::Joining | Self::Member(_))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Membership {
    pub short: Short,
    /// The address that the association response came from.
    pub coordinator: Address,
    /// The coordinator is known to have heard the device at or after this time.
    pub confirmed: Instant,
    pub lease: Lease,
    pub stage: Stage,
    /// The sequence number of the last CAP data frame, and until when a repeat can come.
    pub last_received: (u8, Instant),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Unleased,
    Allocating,
    Ready,
    Leaving,
}

/// The one MAC command in progress.
#[derive(Clone, Copy, Debug)]
pub struct Errand {
    pub command: MacCommand,
    /// Whether it has yet to get through the CAP.
    pub unsent: bool,
    /// Until when the receiver is on for the answer.
    pub answer_until: Instant,
    /// When it was last sent.
    pub sent_at: Instant,
}

impl Errand {
    pub fn has_answer(&self) -> bool {
        matches!(
            self.command,
            MacCommand::AssociationRequest | MacCommand::GtsRequest(_)
        )
    }
}

impl Device {
    /// The cell that the device may send in.
    pub(super) fn uplink(&self) -> Option<Cell> {
        let member = self.member()?;
        member.lease.up.filter(|_| member.stage == Stage::Ready)
    }

    fn set_stage(&mut self, stage: Stage) {
        if let Link::Member(member) = &mut self.link {
            member.stage = stage;
        }
    }

    fn is_leaving(&self) -> bool {
        (self.member()).is_some_and(|member| member.stage == Stage::Leaving)
    }

    pub(super) fn confirm(&mut self, at: Instant) {
        if let Link::Member(member) = &mut self.link {
            member.confirmed = member.confirmed.max(at);
        }
    }

    /// Acts on the passing of time, and says when it must next do so.
    pub(super) fn tend_link(&mut self, now: Instant) -> Instant {
        if let Link::Pausing(pause) = self.link {
            self.link = Link::Paused(now + pause);
        }
        match self.link {
            Link::Paused(until) if now < until => return until,
            Link::Paused(_) => self.resume(now),
            Link::Member(member) if now >= member.confirmed + HOLD => self.lose(Loss::Sync),
            Link::Member(_) if self.is_leaving() && self.scan.is_some() => self.lose(Loss::Left),
            _ => {}
        }
        if let Some(errand) = self.errand
            && !errand.unsent
            && now >= errand.answer_until
        {
            self.errand_failed(errand.command);
        }
        let may_join = (self.tracking()).is_some_and(|tracker| tracker.association_permit);
        if matches!(self.link, Link::Joining) && self.errand.is_none() && may_join {
            self.start_errand(MacCommand::AssociationRequest);
        }
        let expiry = (self.member()).map_or(Instant::NEVER, |member| member.confirmed + HOLD);
        let errand = self.errand.filter(|errand| !errand.unsent);
        expiry.min(errand.map_or(Instant::NEVER, |errand| errand.answer_until))
    }

    /// Looks for another network after the first refusal in a row, the second, the fourth and so
    /// on: a search costs much more than asking again.
    fn resume(&mut self, now: Instant) {
        self.link = Link::Joining;
        if let Some(tracker) = self.tracker.as_ref().filter(|_| self.scan.is_none())
            && self.refusals.is_power_of_two()
        {
            self.scan = Some(Scan::knowing(&tracker.schedule, true, now));
        }
    }

    /// Ends the association, if there is one, and sleeps. Without a lease that is a refusal.
    pub(super) fn pause(&mut self, pause: Duration) {
        if self.link.is_awake() && self.lease().is_none() {
            self.refusals = self.refusals.wrapping_add(1);
        }
        self.lose(Loss::Left);
        self.link = Link::Pausing(pause);
        if let Some(tracker) = &mut self.tracker {
            tracker.trying = None;
        }
    }

    /// Ends the association, if there is one, and starts over.
    pub(super) fn lose(&mut self, loss: Loss) {
        let leaving = self.is_leaving();
        self.mailbox.settle(&[], &mut self.counters);
        self.mailbox.flush();
        if self.member().is_some() {
            let loss = if leaving { Loss::Left } else { loss };
            self.mailbox.note(Note::Lost(loss), &mut self.counters);
        }
        self.link = match leaving {
            true => Link::Paused(Instant::NEVER),
            false => Link::Joining,
        };
        (self.errand, self.attempt, self.ack_due) = (None, None, None);
        (self.reply_until, self.broadcast_until) = (Instant::ZERO, Instant::ZERO);
        self.spread = JOIN_SPREAD;
        (self.keys, self.follows_feed) = (Keys::NONE, false);
    }

    pub(super) fn take_lease(&mut self, lease: Lease) -> bool {
        let (Link::Member(member), Some(tracker)) = (&mut self.link, &self.tracker) else {
            return false;
        };
        let fits = |cell: Option<Cell>| cell.is_none_or(|c| c.gts() < tracker.schedule.gts_count());
        if member.stage == Stage::Leaving || !fits(lease.up) || !fits(lease.down) {
            return false;
        }
        match member.stage {
            Stage::Allocating if member.lease == lease => {}
            Stage::Ready if member.lease == lease => self.announce_ready(),
            _ => {
                (member.lease, member.stage) = (lease, Stage::Allocating);
                self.refusals = 0;
                self.negotiate(&[Direction::Down, Direction::Up]);
            }
        }
        true
    }

    pub(super) fn announce_ready(&mut self) {
        if (self.member()).is_some_and(|member| member.stage == Stage::Ready) {
            self.mailbox.note(Note::Ready, &mut self.counters);
        }
    }

    pub(super) fn start_leaving(&mut self) {
        if self.member().is_none() {
            self.lose(Loss::Left);
            self.link = Link::Paused(Instant::NEVER);
        } else if !self.is_leaving() {
            self.set_stage(Stage::Leaving);
            self.mailbox.flush();
            self.attempt = None;
            self.negotiate(&[Direction::Down, Direction::Up]);
        }
    }

    /// Starts the handshake for the first of these directions that needs one. With none left,
    /// the lease is in force or, when leaving, given back.
    fn negotiate(&mut self, directions: &[Direction]) {
        let Some((member, tracker)) = self.member().zip(self.tracker.as_ref()) else {
            return;
        };
        let allocate = member.stage != Stage::Leaving;
        let next = directions.iter().find_map(|&direction| {
            let cell = member.lease.exclusive(direction)?;
            Some(Gts::new(&tracker.schedule, cell, direction, allocate))
        });
        self.end_errand();
        match next.filter(|_| self.params.allocation == Allocation::Negotiated) {
            Some(gts) => self.start_errand(MacCommand::GtsRequest(gts)),
            None if allocate => {
                self.set_stage(Stage::Ready);
                self.announce_ready();
            }
            None => self.start_errand(MacCommand::Disassociation),
        }
    }

    fn negotiate_after(&mut self, gts: Gts) {
        self.negotiate(match gts.direction {
            Direction::Down => &[Direction::Up],
            Direction::Up => &[],
        });
    }

    /// Asks for frames that a beacon announced, or for a sign that the association still stands.
    pub(super) fn poll_coordinator(&mut self, announced: bool, now: Instant) {
        let Some(member) = self.member() else { return };
        if self.errand.is_none() && (announced || now >= member.confirmed + PROBE_AFTER) {
            self.start_errand(MacCommand::DataRequest);
        }
    }

    fn start_errand(&mut self, command: MacCommand) {
        self.errand = Some(Errand {
            command,
            unsent: true,
            answer_until: Instant::ZERO,
            sent_at: Instant::ZERO,
        });
    }

    fn end_errand(&mut self) {
        self.errand = None;
        self.spread = 0;
        self.attempt.take_if(|attempt| attempt.is_errand());
    }

    /// The errand's command has been through the CAP.
    pub(super) fn errand_sent(&mut self, delivery: Delivery, now: Instant) {
        let (Some(errand), Some(tracker)) = (&mut self.errand, &self.tracker) else {
            return;
        };
        match errand.command {
            MacCommand::GtsNotify(gts) => self.negotiate_after(gts),
            MacCommand::Disassociation => self.lose(Loss::Left),
            MacCommand::DataRequest if delivery == Delivery::Acknowledged => self.end_errand(),
            _ => {
                errand.unsent = false;
                errand.answer_until = match delivery {
                    Delivery::Acknowledged => tracker.after_periods(now, REPLY_PERIODS),
                    Delivery::Unacknowledged if errand.has_answer() => {
                        tracker.after_periods(now, UNLIKELY_ANSWER_PERIODS)
                    }
                    _ => now,
                };
            }
        }
    }

    fn errand_failed(&mut self, command: MacCommand) {
        self.errand = None;
        // A failure costs little, and slow growth settles close to the number of contenders.
        self.spread = (self.spread + self.spread / 8 + 16).min(MAX_SPREAD);
        match command {
            MacCommand::GtsRequest(gts) if gts.allocate => self.start_errand(command),
            MacCommand::GtsRequest(gts) => self.negotiate_after(gts),
            _ => {}
        }
    }

    /// Acts on a command from the coordinator.
    pub(super) fn answered(&mut self, answer: MacCommand, from: Address, now: Instant) {
        let Some(errand) = self.errand else { return };
        match (errand.command, answer) {
            // Only an answer to a request of this errand dates the association.
            _ if errand.sent_at == Instant::ZERO => {}
            (MacCommand::AssociationRequest, MacCommand::AssociationResponse(Some(short))) => {
                self.end_errand();
                self.link = Link::Member(Membership {
                    short,
                    coordinator: from,
                    confirmed: errand.sent_at,
                    lease: Lease::NONE,
                    stage: Stage::Unleased,
                    last_received: (0, Instant::ZERO),
                });
                count(&mut self.counters.associations);
                self.mailbox.note(Note::Associated, &mut self.counters);
            }
            (MacCommand::AssociationRequest, MacCommand::AssociationResponse(None)) => {
                count(&mut self.counters.refused_associations);
                self.pause(FULL_PAUSE);
            }
            (
                MacCommand::GtsRequest(asked),
                MacCommand::GtsResponse {
                    device,
                    gts,
                    granted,
                },
            ) if gts == asked && Some(device) == self.short() => {
                self.end_errand();
                self.take_floor(now);
                match granted {
                    true => self.start_errand(MacCommand::GtsNotify(gts)),
                    false => self.lose(Loss::Expelled),
                }
            }
            _ => {}
        }
    }
}
