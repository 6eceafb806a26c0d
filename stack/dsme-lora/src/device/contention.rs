//! Slotted CSMA-CA, with channel activity detection as the clear channel assessment.

use micros::{Instant, count};

use super::Device;
use super::plan::Task;
use crate::agenda::{Agenda, Window, is_late};
use crate::cap::{REPLY_PERIODS, backoff_range};
use crate::phy::symbols;
use crate::radio::{FrameBytes, LEAD, Operation};
use crate::service::{Access, Delivery, Ticket};
use crate::wire::command::{LONGEST_COMMAND, MacCommand};
use crate::wire::security::LINK_OVERHEAD;
use crate::wire::{Address, Body, DATA_OVERHEAD, Header};

/// How far into a backoff period the channel is assessed, in LoRa symbols. A preamble that starts
/// with the period is then seen even if the two clocks differ by this much.
const DETECT_SYMBOLS: u16 = 4;

/// For this many periods after an exchange of its own, a device has the floor: other contenders are
/// still waiting for a clear contention window. Its next command or request then goes with the
/// least delay, so that the several steps of joining follow one another closely.
const FLOOR_PERIODS: u32 = 8;
const FOLLOW_UP_RANGE: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Job {
    /// The oldest CAP frame of the mailbox.
    Data(Ticket),
    Errand(MacCommand),
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    /// A backoff is to be drawn.
    Undrawn,
    /// The channel is to be assessed this many more times from this period on; then the frame goes.
    Sensing {
        period: u64,
        left: u8,
    },
    AwaitingAck(Window),
}

/// One frame on its way through the CAP.
#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    job: Job,
    phase: Phase,
    len: u8,
    sequence: u8,
    /// The number of backoff periods to draw from.
    range: u32,
    /// Whether its first backoff is the short one of a device that has the floor.
    follows_up: bool,
    backoffs: u8,
    transmissions: u8,
}

impl Attempt {
    pub fn carries(&self, ticket: Ticket) -> bool {
        self.job == Job::Data(ticket)
    }

    pub fn is_errand(&self) -> bool {
        matches!(self.job, Job::Errand(_))
    }

    pub fn awaits_ack(&self) -> bool {
        matches!(self.phase, Phase::AwaitingAck(_))
    }

    /// An association request gives up at the first obstacle, so that devices which have begun
    /// to join can finish before more begin.
    fn yields(&self) -> bool {
        self.job == Job::Errand(MacCommand::AssociationRequest)
    }

    fn is_broadcast(&self) -> bool {
        matches!(self.job, Job::Errand(MacCommand::GtsNotify(_)))
    }
}

impl Device {
    /// Puts the next step of the current attempt on the agenda, starting one if there is work.
    pub(super) fn plan_contention(&mut self, now: Instant, agenda: &mut Agenda<Task>) {
        if self.attempt.is_none() {
            self.attempt = self.next_attempt(now);
        }
        let (Some(attempt), Some(tracker)) = (&mut self.attempt, &self.tracker) else {
            return;
        };
        let (schedule, clock) = (&tracker.schedule, tracker.clock());
        if let Phase::AwaitingAck(window) = attempt.phase {
            return agenda.listen(window, Task::Ack);
        }
        loop {
            if let Phase::Sensing { period, left } = attempt.phase {
                let start = schedule.period_start(period);
                let offset = if left > 0 { DETECT_SYMBOLS } else { 0 };
                let at = clock.local(start + symbols(self.radio.spreading_factor, offset));
                if !is_late(at, now) {
                    // Only this interval's beacon shows that the coordinator has not restarted
                    // and given this device's address to another.
                    let current = schedule.beacon_of(schedule.slot_at(start)) == tracker.last;
                    if current && tracker.may_send(at) {
                        agenda.act(at, Task::Contend);
                    }
                    return;
                }
            }
            let len = usize::from(attempt.len);
            let longest = schedule.exchange_periods(schedule.max_frame());
            let affordable = self
                .common_duty
                .ready(schedule.airtime(len + schedule.if_secured(LINK_OVERHEAD)) * 2);
            let (range, left) = match core::mem::take(&mut attempt.follows_up) && affordable <= now
            {
                true => (FOLLOW_UP_RANGE, 1),
                false => (
                    attempt.range,
                    u32::from(self.params.csma.contention_window).clamp(1, longest),
                ),
            };
            let from = schedule.period_after(clock.remote(affordable.max(now + LEAD)));
            let length = left + schedule.exchange_periods(len);
            attempt.phase = Phase::Sensing {
                period: schedule.back_off(from, range, length, &mut self.random),
                left: left as u8,
            };
        }
    }

    fn next_attempt(&mut self, now: Instant) -> Option<Attempt> {
        let range = backoff_range(self.params.csma.min_be);
        let (job, len, range, joining) = match self.errand.filter(|errand| errand.unsent) {
            Some(errand) => (
                Job::Errand(errand.command),
                LONGEST_COMMAND,
                range + self.spread,
                self.spread == 0,
            ),
            None => {
                let frame = self.mailbox.head(Access::Cap)?;
                let len = frame.payload.len() + DATA_OVERHEAD;
                (Job::Data(frame.ticket), len, range, frame.wants_reply)
            }
        };
        Some(Attempt {
            job,
            phase: Phase::Undrawn,
            len: len as u8,
            sequence: self.sequences.next(matches!(job, Job::Data(_))),
            range,
            follows_up: joining && now < self.floor_until,
            backoffs: 0,
            transmissions: 0,
        })
    }

    /// The step that was planned for `at`.
    pub(super) fn contend(&mut self, at: Instant) -> Option<(Operation, Task)> {
        let attempt = self.attempt?;
        if !matches!(attempt.phase, Phase::Sensing { left: 0, .. }) {
            return Some((Operation::Detect, Task::Detect));
        }
        self.attempt.as_mut()?.phase = Phase::Undrawn;
        let frame = self.cap_frame(&attempt)?;
        let tracker = self.tracker.as_ref()?;
        let airtime = tracker.schedule.airtime(frame.len());
        if !self.common_duty.spend(airtime, micros::Duration::ZERO, at) {
            count(&mut self.counters.duty_deferrals);
            return None;
        }
        // The reply can come although the acknowledgement is lost, so listening starts now.
        let until = tracker.after_periods(at, REPLY_PERIODS);
        let wants_reply = match (attempt.job, &mut self.errand) {
            (Job::Errand(command), Some(errand)) => {
                errand.sent_at = at;
                if errand.has_answer() {
                    errand.answer_until = until;
                }
                command == MacCommand::DataRequest && self.params.indirect
            }
            _ => {
                let frame = self.mailbox.head(Access::Cap)?;
                frame.tried = true;
                frame.wants_reply
            }
        };
        if wants_reply && (attempt.transmissions == 0 || self.reply_until != Instant::ZERO) {
            self.reply_until = until;
        }
        self.attempt.as_mut()?.transmissions += 1;
        Some((Operation::Transmit(frame), Task::Contend))
    }

    fn cap_frame(&mut self, attempt: &Attempt) -> Option<FrameBytes> {
        let extended = Address::Extended(self.address);
        let (from, to) = match (attempt.job, self.member()) {
            (_, None) => (extended, Address::COORDINATOR),
            (Job::Errand(MacCommand::Disassociation), Some(member)) => {
                (extended, member.coordinator)
            }
            (_, Some(member)) if attempt.is_broadcast() => {
                (Address::Short(member.short), Address::BROADCAST)
            }
            (_, Some(member)) => (Address::Short(member.short), Address::COORDINATOR),
        };
        let header = Header {
            ack_request: !attempt.is_broadcast(),
            ..Header::new(self.tracker.as_ref()?.pan, from, to, attempt.sequence)
        };
        let plain = header.emit(match attempt.job {
            Job::Errand(command) => Body::Command(command),
            Job::Data(_) => Body::Data(&self.mailbox.head(Access::Cap)?.payload),
        });
        self.seal(plain)
    }

    pub(super) fn assessed(&mut self, clear: bool, now: Instant) {
        let Some(attempt) = &mut self.attempt else {
            return;
        };
        let csma = self.params.csma;
        match &mut attempt.phase {
            Phase::Sensing { period, left } if clear => {
                *period += 1;
                *left = left.saturating_sub(1);
            }
            _ => {
                attempt.phase = Phase::Undrawn;
                attempt.range = (2 * attempt.range).min(backoff_range(csma.max_be));
                if attempt.backoffs >= csma.max_backoffs || attempt.yields() {
                    count(&mut self.counters.access_failures);
                    self.give_up(now);
                } else {
                    attempt.backoffs += 1;
                }
            }
        }
    }

    pub(super) fn transmitted(&mut self, now: Instant) {
        let (Some(attempt), Some(tracker)) = (&mut self.attempt, &self.tracker) else {
            return;
        };
        attempt.phase = Phase::AwaitingAck(tracker.schedule.ack_window(now));
        if attempt.is_broadcast() {
            self.take_floor(now);
            self.finish_attempt(Delivery::Unconfirmed, now);
        }
    }

    pub(super) fn take_floor(&mut self, now: Instant) {
        if let Some(tracker) = &self.tracker {
            self.floor_until = tracker.after_periods(now, FLOOR_PERIODS);
        }
    }

    pub(super) fn acknowledged(&mut self, sequence: u8, now: Instant) {
        if (self.attempt).is_some_and(|it| it.awaits_ack() && it.sequence == sequence) {
            self.confirm(now);
            self.finish_attempt(Delivery::Acknowledged, now);
        }
    }

    /// Retries or gives up if the acknowledgement can no longer come.
    pub(super) fn check_ack(&mut self, now: Instant) {
        let Some(attempt) = &mut self.attempt else {
            return;
        };
        if !matches!(attempt.phase, Phase::AwaitingAck(it) if self.radio.entry(it, now).is_none()) {
            return;
        }
        let csma = self.params.csma;
        if attempt.transmissions > csma.max_retries.min(u8::MAX - 1) || attempt.yields() {
            count(&mut self.counters.unacknowledged);
            self.give_up(now);
        } else {
            count(&mut self.counters.retries);
            (attempt.phase, attempt.backoffs) = (Phase::Undrawn, 0);
            attempt.range = backoff_range(csma.min_be);
        }
    }

    fn give_up(&mut self, now: Instant) {
        let tried = (self.attempt).is_some_and(|attempt| attempt.transmissions > 0);
        if let Some(tracker) = &mut self.tracker {
            // If the device has been expelled, the next beacon will say so.
            tracker.wake();
        }
        let delivery = match tried {
            true => Delivery::Unacknowledged,
            false => Delivery::NotSent,
        };
        self.finish_attempt(delivery, now);
    }

    fn finish_attempt(&mut self, delivery: Delivery, now: Instant) {
        match self.attempt.take().map(|attempt| attempt.job) {
            Some(Job::Errand(_)) => self.errand_sent(delivery, now),
            Some(Job::Data(_)) => self.mailbox.finish(Access::Cap, delivery),
            None => {}
        }
    }
}
