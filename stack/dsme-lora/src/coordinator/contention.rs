//! How a coordinator sends in the CAP.
//!
//! It listens through its backoff. That shows whole frames where CAD shows only preambles, so it
//! needs no other channel assessment: a frame that is arriving makes it late, and it backs off
//! again.

use micros::{Duration, Instant, count};

use super::Coordinator;
use super::budget::Claim;
use super::plan::Task;
use super::queue::{Queued, State};
use crate::agenda::{Agenda, Window, is_late};
use crate::cap::{REPLY_PERIODS, backoff_range};
use crate::radio::{FrameBytes, LEAD};
use crate::service::{Delivery, Ticket};
use crate::wire::security::GROUP_OVERHEAD;
use crate::wire::{Address, Header};

/// The coordinator's first backoff exponent at most: a device is paying to listen meanwhile.
const FIRST_EXPONENT: u8 = 2;

#[derive(Clone, Copy, Debug)]
enum Phase {
    Undrawn,
    /// The frame goes at this time.
    Waiting(Instant),
    AwaitingAck(Window),
}

/// The one frame that is on its way through the CAP.
#[derive(Clone, Copy, Debug)]
pub(super) struct Attempt {
    ticket: Ticket,
    sequence: u8,
    phase: Phase,
}

impl Attempt {
    pub fn carries(&self, ticket: Ticket) -> bool {
        self.ticket == ticket
    }
}

impl Coordinator<'_> {
    /// Until when a device that starts to listen now keeps listening.
    fn patience(&self, now: Instant) -> Duration {
        match self.params.listen_in_cap {
            true => Duration::MAX,
            false => (self.schedule).after_periods(now - self.origin, REPLY_PERIODS),
        }
    }

    /// Dates new CAP frames, and drops those that nobody listens for any more.
    fn expire_cap_frames(&mut self, now: Instant) {
        for index in 0..self.queue.frames().len() {
            match self.queue.frames()[index].state {
                State::Cap(None) => {
                    self.queue.frames_mut()[index].state = State::Cap(Some(self.patience(now)));
                }
                State::Cap(Some(until)) if now - self.origin > until => {
                    count(&mut self.counters.expired);
                    self.queue.frames_mut()[index].abandon();
                }
                _ => {}
            }
        }
    }

    fn attempted(&mut self) -> Option<&mut Queued> {
        (self.queue.get_mut(self.attempt?.ticket)).filter(|frame| frame.is_cap())
    }

    /// Puts the next step on the agenda, and says whether that is to await an acknowledgement.
    pub(super) fn plan_contention(&mut self, now: Instant, agenda: &mut Agenda<Task>) -> bool {
        if let Some(Phase::AwaitingAck(window)) = self.attempt.map(|attempt| attempt.phase) {
            if self.radio.entry(window, now).is_some() {
                agenda.listen(window, Task::Ack);
                return true;
            }
            self.unacknowledged();
        }
        self.expire_cap_frames(now);
        if self.attempted().is_none() {
            let next = self.queue.frames().iter().find(|frame| frame.is_cap());
            self.attempt = next.map(|frame| Attempt {
                ticket: frame.ticket,
                sequence: self.sequences.next(frame.command.is_none()),
                phase: Phase::Undrawn,
            });
        }
        let frame = self
            .attempted()
            .map(|it| (it.frame_len(), it.transmissions));
        if let (Some(attempt), Some((len, transmissions))) = (self.attempt, frame) {
            let at = match attempt.phase {
                Phase::Waiting(at) if !is_late(at, now) => at,
                _ => self.back_off(len, transmissions, now),
            };
            self.set_phase(Phase::Waiting(at));
            agenda.act(at, Task::Contend);
        }
        false
    }

    fn set_phase(&mut self, phase: Phase) {
        if let Some(attempt) = &mut self.attempt {
            attempt.phase = phase;
        }
    }

    fn back_off(&mut self, len: usize, transmissions: u8, now: Instant) -> Instant {
        let (schedule, csma) = (&self.schedule, self.params.csma);
        let airtime = schedule.airtime(len + schedule.if_secured(GROUP_OVERHEAD));
        let wait = self.budget.wait(Claim::Data, airtime, now);
        let from = schedule.period_after(now + wait + LEAD - self.origin);
        let exponent = csma
            .min_be
            .min(FIRST_EXPONENT)
            .saturating_add(transmissions);
        let range = backoff_range(exponent.min(csma.max_be));
        // The first period is spent listening.
        let length = 1 + schedule.exchange_periods(len);
        let period = schedule.back_off(from, range, length, &mut self.random);
        self.origin + schedule.period_start(period + 1)
    }

    /// Makes and pays for the frame that was planned for `at`.
    pub(super) fn contend(&mut self, at: Instant) -> Option<FrameBytes> {
        self.set_phase(Phase::Undrawn);
        let (pan, sequence) = (self.pan, self.attempt?.sequence);
        let (to, open) = self.attempted().map(|it| (it.to, it.open))?;
        let from = match to {
            Address::Extended(_) => Address::Extended(self.address),
            Address::Short(_) => Address::COORDINATOR,
        };
        let more =
            |frame: &&mut Queued| frame.is_cap() && frame.command.is_none() && frame.open == open;
        let header = Header {
            ack_request: to != Address::BROADCAST,
            pending: self.queue.waiting(to).filter(more).count() > 1,
            ..Header::new(pan, from, to, sequence)
        };
        let plain = header.emit(self.attempted()?.body());
        let Some(bytes) = (if open {
            Some(plain)
        } else {
            self.seal(plain, to)
        }) else {
            self.attempted()?.abandon();
            return None;
        };
        if !(self.budget).spend(Claim::Data, self.schedule.airtime(bytes.len()), at) {
            count(&mut self.counters.duty_deferrals);
            return None;
        }
        let frame = self.attempted()?;
        frame.transmissions = frame.transmissions.saturating_add(1);
        Some(bytes)
    }

    pub(super) fn transmitted(&mut self, now: Instant) {
        self.set_phase(Phase::AwaitingAck(self.schedule.ack_window(now)));
        if self
            .attempted()
            .is_some_and(|it| it.to == Address::BROADCAST)
        {
            self.finish_attempt(Delivery::Unconfirmed);
        }
    }

    pub(super) fn acknowledged(&mut self, header: &Header, open: bool) {
        let awaited = self.attempt.is_some_and(|attempt| {
            matches!(attempt.phase, Phase::AwaitingAck(_)) && attempt.sequence == header.sequence
        });
        if awaited
            && self
                .attempted()
                .is_some_and(|it| (it.to, it.open) == (header.from, open))
        {
            self.finish_attempt(Delivery::Acknowledged);
        }
    }

    fn unacknowledged(&mut self) {
        self.set_phase(Phase::Undrawn);
        let limit = self.params.csma.max_retries.min(u8::MAX - 1);
        if self.attempted().is_some_and(|it| it.transmissions > limit) {
            count(&mut self.counters.unacknowledged);
            self.finish_attempt(Delivery::Unacknowledged);
        } else {
            count(&mut self.counters.retries);
        }
    }

    fn finish_attempt(&mut self, delivery: Delivery) {
        if let Some(frame) = self.attempted() {
            frame.state = State::Done(delivery);
            let (to, data) = (frame.to, frame.command.is_none());
            if data && delivery != Delivery::Unacknowledged {
                // The pending bit has renewed the receiver's patience.
                let rest = self.queue.waiting(to).filter(|frame| frame.is_cap());
                rest.for_each(|frame| frame.state = State::Cap(None));
            }
        }
        self.attempt = None;
    }
}
