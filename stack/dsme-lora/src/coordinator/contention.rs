//! Sends the coordinator's frames in the CAP, one at a time, with backoff and retries.
//!
//! The coordinator makes no separate channel assessment, because it listens throughout its backoff.
//! If a frame is arriving at its start time, it misses that time and backs off again. This protects
//! whole frames, whereas channel activity detection finds only preambles.

use micros::{Duration, Instant, count};

use super::Coordinator;
use super::budget::AirtimePriority;
use super::queue::{FrameState, QueuedFrame};
use super::task::RadioTask;
use crate::csma::{REPLY_WAIT_PERIODS, backoff_range};
use crate::radio::{FrameBytes, LEAD_TIME};
use crate::scheduler::{RadioScheduler, RxWindow, is_late};
use crate::service::{FrameHandle, TxStatus};
use crate::wire::security::GROUP_KEY_OVERHEAD;
use crate::wire::{Address, Header};

/// The highest backoff exponent for a frame's first transmission. It is low because the receiving
/// device has its receiver on during the backoff.
const MAX_INITIAL_BE: u8 = 2;

#[derive(Clone, Copy, Debug)]
enum Phase {
    /// A start time has to be drawn.
    NeedsBackoff,
    /// The frame starts at this time.
    Waiting(Instant),
    /// The frame has been sent, and its acknowledgement is due in this window.
    AwaitingAck(RxWindow),
}

/// The transmission of one queued frame in the CAP, retries included.
#[derive(Clone, Copy, Debug)]
pub(super) struct CapAttempt {
    handle: FrameHandle,
    sequence: u8,
    phase: Phase,
}

impl CapAttempt {
    pub(super) fn carries(&self, handle: FrameHandle) -> bool {
        self.handle == handle
    }
}

impl Coordinator<'_> {
    /// Returns the network time until which a device that starts to wait for a reply now keeps
    /// listening.
    fn cap_deadline(&self, now: Instant) -> Duration {
        match self.params.listen_in_cap {
            true => Duration::MAX,
            false => (self.schedule).after_periods(now - self.origin, REPLY_WAIT_PERIODS),
        }
    }

    /// Gives new CAP frames their deadline, and drops those whose deadline has passed.
    fn expire_cap_frames(&mut self, now: Instant) {
        for index in 0..self.queue.frames().len() {
            match self.queue.frames()[index].state {
                FrameState::Cap(None) => {
                    self.queue.frames_mut()[index].state =
                        FrameState::Cap(Some(self.cap_deadline(now)));
                }
                FrameState::Cap(Some(until)) if now - self.origin > until => {
                    count(&mut self.counters.expired);
                    self.queue.frames_mut()[index].abandon();
                }
                _ => {}
            }
        }
    }

    /// Returns the frame of the current attempt, unless it has been finished or cancelled.
    fn attempted_frame(&mut self) -> Option<&mut QueuedFrame> {
        (self.queue.get_mut(self.attempt?.handle)).filter(|frame| frame.is_cap())
    }

    /// Offers the next step of the current attempt, and starts an attempt if a frame is waiting.
    /// Returns whether that step is to await an acknowledgement.
    pub(super) fn plan_contention(
        &mut self,
        now: Instant,
        scheduler: &mut RadioScheduler<RadioTask>,
    ) -> bool {
        if let Some(Phase::AwaitingAck(window)) = self.attempt.map(|attempt| attempt.phase) {
            if self.radio.listen_start(window, now).is_some() {
                scheduler.offer_window(window, RadioTask::AwaitAck);
                return true;
            }
            self.handle_ack_timeout();
        }
        self.expire_cap_frames(now);
        if self.attempted_frame().is_none() {
            let next = self.queue.frames().iter().find(|frame| frame.is_cap());
            self.attempt = next.map(|frame| CapAttempt {
                handle: frame.handle,
                sequence: self.sequences.next(frame.command.is_none()),
                phase: Phase::NeedsBackoff,
            });
        }
        let frame = self
            .attempted_frame()
            .map(|it| (it.frame_len(), it.transmissions));
        if let (Some(attempt), Some((len, transmissions))) = (self.attempt, frame) {
            let at = match attempt.phase {
                Phase::Waiting(at) if !is_late(at, now) => at,
                _ => self.draw_start_time(len, transmissions, now),
            };
            self.set_phase(Phase::Waiting(at));
            scheduler.offer_action(at, RadioTask::SendInCap);
        }
        false
    }

    fn set_phase(&mut self, phase: Phase) {
        if let Some(attempt) = &mut self.attempt {
            attempt.phase = phase;
        }
    }

    /// Draws the start time of a frame of `len` bytes, no earlier than the duty limit allows.
    fn draw_start_time(&mut self, len: usize, transmissions: u8, now: Instant) -> Instant {
        let (schedule, csma) = (&self.schedule, self.params.csma);
        let airtime = schedule.airtime(len + schedule.if_secured(GROUP_KEY_OVERHEAD));
        let wait = self.budget.wait_for(AirtimePriority::Data, airtime, now);
        let from = schedule.period_after(now + wait + LEAD_TIME - self.origin);
        let exponent = csma
            .min_be
            .min(MAX_INITIAL_BE)
            .saturating_add(transmissions);
        let range = backoff_range(exponent.min(csma.max_be));
        // The first period is spent listening.
        let length = 1 + schedule.exchange_periods(len);
        let period = schedule.draw_backoff(from, range, length, &mut self.random);
        self.origin + schedule.period_start(period + 1)
    }

    /// Builds the frame that was planned for `at` and charges its airtime.
    pub(super) fn transmit_in_cap(&mut self, at: Instant) -> Option<FrameBytes> {
        self.set_phase(Phase::NeedsBackoff);
        let (pan, sequence) = (self.pan_id, self.attempt?.sequence);
        let (to, is_unsecured) = self
            .attempted_frame()
            .map(|it| (it.destination, it.is_unsecured))?;
        let from = match to {
            Address::Extended(_) => Address::Extended(self.address),
            Address::Short(_) => Address::COORDINATOR,
        };
        let more = |frame: &&mut QueuedFrame| {
            frame.is_cap() && frame.command.is_none() && frame.is_unsecured == is_unsecured
        };
        let header = Header {
            ack_request: to != Address::BROADCAST,
            frame_pending: self.queue.waiting_for(to).filter(more).count() > 1,
            ..Header::new(pan, from, to, sequence)
        };
        let plain = header.emit(self.attempted_frame()?.body());
        let Some(bytes) = (if is_unsecured {
            Some(plain)
        } else {
            self.secure_frame(plain, to)
        }) else {
            self.attempted_frame()?.abandon();
            return None;
        };
        if !(self.budget).try_spend(
            AirtimePriority::Data,
            self.schedule.airtime(bytes.len()),
            at,
        ) {
            count(&mut self.counters.duty_deferrals);
            return None;
        }
        let frame = self.attempted_frame()?;
        frame.transmissions = frame.transmissions.saturating_add(1);
        Some(bytes)
    }

    /// Starts to await the acknowledgement of the frame just sent. A broadcast is finished at once.
    pub(super) fn handle_cap_sent(&mut self, now: Instant) {
        self.set_phase(Phase::AwaitingAck(self.schedule.ack_window(now)));
        if self
            .attempted_frame()
            .is_some_and(|it| it.destination == Address::BROADCAST)
        {
            self.finish_attempt(TxStatus::Unconfirmed);
        }
    }

    /// Finishes the attempt if this acknowledgement is the one that it awaits.
    pub(super) fn handle_ack(&mut self, header: &Header, is_unsecured: bool) {
        let awaited = self.attempt.is_some_and(|attempt| {
            matches!(attempt.phase, Phase::AwaitingAck(_)) && attempt.sequence == header.sequence
        });
        if awaited
            && self.attempted_frame().is_some_and(|it| {
                (it.destination, it.is_unsecured) == (header.source, is_unsecured)
            })
        {
            self.finish_attempt(TxStatus::Acknowledged);
        }
    }

    /// Retries the frame, or gives it up after macMaxFrameRetries.
    fn handle_ack_timeout(&mut self) {
        self.set_phase(Phase::NeedsBackoff);
        let limit = self.params.csma.max_retries.min(u8::MAX - 1);
        if self
            .attempted_frame()
            .is_some_and(|it| it.transmissions > limit)
        {
            count(&mut self.counters.unacknowledged);
            self.finish_attempt(TxStatus::Unacknowledged);
        } else {
            count(&mut self.counters.retries);
        }
    }

    fn finish_attempt(&mut self, status: TxStatus) {
        if let Some(frame) = self.attempted_frame() {
            frame.state = FrameState::Done(status);
            let (to, data) = (frame.destination, frame.command.is_none());
            if data && status != TxStatus::Unacknowledged {
                // This frame's frame pending bit has restarted the receiver's wait for a reply, so
                // the other frames for that receiver get a new deadline.
                let rest = self.queue.waiting_for(to).filter(|frame| frame.is_cap());
                rest.for_each(|frame| frame.state = FrameState::Cap(None));
            }
        }
        self.attempt = None;
    }
}
