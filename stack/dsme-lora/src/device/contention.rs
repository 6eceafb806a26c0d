//! Sends a device's frames in the CAP by slotted CSMA-CA.
//!
//! LoRa's channel activity detection serves as the clear channel assessment (CCA).

use micros::{Duration, Instant, count};
use oorandom::Rand32;

use super::Device;
use super::task::RadioTask;
use super::tracker::BeaconTracker;
use crate::csma::{REPLY_WAIT_PERIODS, backoff_range};
use crate::duty::DutyLedger;
use crate::params::CsmaParams;
use crate::phy::symbol_time;
use crate::radio::{FrameBytes, LEAD_TIME, Operation};
use crate::scheduler::{RadioScheduler, RxWindow, is_late};
use crate::service::{ChannelAccess, FrameHandle, TxStatus};
use crate::wire::command::{MAX_COMMAND_LEN, MacCommand};
use crate::wire::security::LINK_KEY_OVERHEAD;
use crate::wire::{Address, Body, DATA_OVERHEAD, Header};

/// How far into a backoff period the CCA is made, in LoRa symbols. A preamble that starts with the
/// period is then detected even if the two clocks differ by this much.
const CCA_OFFSET_SYMBOLS: u16 = 4;

/// For this many backoff periods after a device's own exchange, other devices are still waiting for
/// a clear contention window. A command or request that the device starts in this time is a
/// *follow-up*. It has a very short backoff and a single CCA, so that the steps of joining follow
/// one another closely.
const FOLLOW_UP_PERIODS: u32 = 8;
/// The number of backoff periods from which a follow-up's backoff is drawn.
const FOLLOW_UP_RANGE: u32 = 2;

/// The frame that a [`CapAttempt`] sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum CapFrame {
    /// The oldest CAP frame in the device's queue.
    Data(FrameHandle),
    Command(MacCommand),
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    /// A backoff has to be drawn.
    NeedsBackoff,
    /// The channel is assessed `ccas_left` more times from this backoff period on, and then the
    /// frame is sent.
    Sensing { period: u64, ccas_left: u8 },
    /// The frame has been sent, and its acknowledgement is due in this window.
    AwaitingAck(RxWindow),
}

/// The transmission of one frame in the CAP, with its backoffs and retries.
#[derive(Clone, Copy, Debug)]
pub(super) struct CapAttempt {
    frame: CapFrame,
    phase: Phase,
    /// The frame's length without the security overhead.
    len: u8,
    sequence: u8,
    /// The number of backoff periods to draw from.
    backoff_range: u32,
    /// Whether the next backoff is the short one of a follow-up.
    is_follow_up: bool,
    /// How often the channel has been busy since the last transmission.
    backoffs: u8,
    transmissions: u8,
}

impl CapAttempt {
    pub(super) fn carries(&self, handle: FrameHandle) -> bool {
        self.frame == CapFrame::Data(handle)
    }

    pub(super) fn is_command(&self) -> bool {
        matches!(self.frame, CapFrame::Command(_))
    }

    pub(super) fn awaits_ack(&self) -> bool {
        matches!(self.phase, Phase::AwaitingAck(_))
    }

    /// Returns whether the frame is given up at the first busy channel or missing acknowledgement.
    /// That applies to association requests, so that devices which have begun to join can finish
    /// before more begin.
    fn is_single_try(&self) -> bool {
        self.frame == CapFrame::Command(MacCommand::AssociationRequest)
    }

    fn is_broadcast(&self) -> bool {
        matches!(self.frame, CapFrame::Command(MacCommand::GtsNotify(_)))
    }

    /// Draws the backoff period in which to start assessing the channel. It is late enough for the
    /// ledger to hold twice the frame's airtime.
    fn back_off(
        &mut self,
        tracker: &BeaconTracker,
        ledger: &DutyLedger,
        csma: CsmaParams,
        now: Instant,
        random: &mut Rand32,
    ) {
        let (schedule, len) = (&tracker.schedule, usize::from(self.len));
        let airtime = schedule.airtime(len + schedule.if_secured(LINK_KEY_OVERHEAD));
        let allowed_at = ledger.available_at(airtime * 2);
        let (range, ccas) = if core::mem::take(&mut self.is_follow_up) && allowed_at <= now {
            (FOLLOW_UP_RANGE, 1)
        } else {
            let longest = schedule.exchange_periods(schedule.max_frame_len());
            (
                self.backoff_range,
                u32::from(csma.contention_window).clamp(1, longest),
            )
        };
        let earliest = tracker.clock().remote(allowed_at.max(now + LEAD_TIME));
        let length = ccas + schedule.exchange_periods(len);
        self.phase = Phase::Sensing {
            period: schedule.draw_backoff(schedule.period_after(earliest), range, length, random),
            ccas_left: ccas as u8,
        };
    }
}

impl Device {
    /// Offers the next step of the current attempt, and starts an attempt if a frame is waiting.
    pub(super) fn plan_contention(
        &mut self,
        now: Instant,
        scheduler: &mut RadioScheduler<RadioTask>,
    ) {
        if self.attempt.is_none() {
            self.attempt = self.next_attempt(now);
        }
        let (Some(attempt), Some(tracker)) = (&mut self.attempt, &self.tracker) else {
            return;
        };
        let (schedule, clock) = (&tracker.schedule, tracker.clock());
        if let Phase::AwaitingAck(window) = attempt.phase {
            return scheduler.offer_window(window, RadioTask::AwaitAck);
        }
        loop {
            if let Phase::Sensing { period, ccas_left } = attempt.phase {
                let start = schedule.period_start(period);
                let offset = if ccas_left > 0 { CCA_OFFSET_SYMBOLS } else { 0 };
                let at = clock.local(start + symbol_time(self.radio.spreading_factor, offset));
                if !is_late(at, now) {
                    // The device sends in the CAP only after receiving the current interval's
                    // beacon. Without it, the coordinator might have restarted and given this
                    // device's short address to another device.
                    let has_current_beacon =
                        schedule.beacon_of_slot(schedule.slot_at(start)) == tracker.last_beacon;
                    if has_current_beacon && tracker.may_send(at) {
                        scheduler.offer_action(at, RadioTask::Csma);
                    }
                    return;
                }
            }
            attempt.back_off(
                tracker,
                &self.common_duty,
                self.params.csma,
                now,
                &mut self.random,
            );
        }
    }

    /// Starts an attempt for the pending MAC command, or else for the oldest CAP frame.
    fn next_attempt(&mut self, now: Instant) -> Option<CapAttempt> {
        let range = backoff_range(self.params.csma.min_be);
        let (cap_frame, len, range, may_follow_up) =
            match self.pending_command.filter(|pending| pending.is_unsent) {
                Some(pending) => (
                    CapFrame::Command(pending.command),
                    MAX_COMMAND_LEN,
                    range + self.extra_command_backoff,
                    self.extra_command_backoff == 0,
                ),
                None => {
                    let frame = self.queues.head(ChannelAccess::Cap)?;
                    let len = frame.payload.len() + DATA_OVERHEAD;
                    (CapFrame::Data(frame.handle), len, range, frame.wants_reply)
                }
            };
        Some(CapAttempt {
            frame: cap_frame,
            phase: Phase::NeedsBackoff,
            len: len as u8,
            sequence: self.sequences.next(matches!(cap_frame, CapFrame::Data(_))),
            backoff_range: range,
            is_follow_up: may_follow_up && now < self.follow_up_until,
            backoffs: 0,
            transmissions: 0,
        })
    }

    /// Returns the CCA or the transmission that was planned for `at`. A transmission's airtime is
    /// charged.
    pub(super) fn next_csma_operation(&mut self, at: Instant) -> Option<(Operation, RadioTask)> {
        let attempt = self.attempt?;
        if !matches!(attempt.phase, Phase::Sensing { ccas_left: 0, .. }) {
            return Some((Operation::Detect, RadioTask::Cca));
        }
        self.attempt.as_mut()?.phase = Phase::NeedsBackoff;
        let frame = self.build_cap_frame(&attempt)?;
        let tracker = self.tracker.as_ref()?;
        let airtime = tracker.schedule.airtime(frame.len());
        if !self.common_duty.try_spend(airtime, Duration::ZERO, at) {
            count(&mut self.counters.duty_deferrals);
            return None;
        }
        // The reply can come even if the acknowledgement is lost, so listening starts now.
        let until = tracker.after_periods(at, REPLY_WAIT_PERIODS);
        let wants_reply = match (attempt.frame, &mut self.pending_command) {
            (CapFrame::Command(command), Some(pending)) => {
                pending.sent_at = at;
                if pending.expects_response() {
                    pending.response_deadline = until;
                }
                command == MacCommand::DataRequest && self.params.indirect
            }
            _ => {
                let frame = self.queues.head(ChannelAccess::Cap)?;
                frame.was_transmitted = true;
                frame.wants_reply
            }
        };
        // A retry does not turn the receiver on again if the reply has already arrived.
        if wants_reply && (attempt.transmissions == 0 || self.reply_until != Instant::ZERO) {
            self.reply_until = until;
        }
        self.attempt.as_mut()?.transmissions += 1;
        Some((Operation::Transmit(frame), RadioTask::Csma))
    }

    fn build_cap_frame(&mut self, attempt: &CapAttempt) -> Option<FrameBytes> {
        let extended = Address::Extended(self.address);
        let (from, to) = match (attempt.frame, self.association()) {
            (_, None) => (extended, Address::COORDINATOR),
            (CapFrame::Command(MacCommand::Disassociation), Some(association)) => {
                (extended, association.coordinator)
            }
            (_, Some(association)) if attempt.is_broadcast() => (
                Address::Short(association.short_address),
                Address::BROADCAST,
            ),
            (_, Some(association)) => (
                Address::Short(association.short_address),
                Address::COORDINATOR,
            ),
        };
        let header = Header {
            ack_request: !attempt.is_broadcast(),
            ..Header::new(self.tracker.as_ref()?.pan_id, from, to, attempt.sequence)
        };
        let plain = header.emit(match attempt.frame {
            CapFrame::Command(command) => Body::Command(command),
            CapFrame::Data(_) => Body::Data(&self.queues.head(ChannelAccess::Cap)?.payload),
        });
        self.secure_frame(plain)
    }

    /// Moves on to the next backoff period if the channel was clear, and otherwise backs off or
    /// gives up.
    pub(super) fn handle_cca(&mut self, clear: bool, now: Instant) {
        let Some(attempt) = &mut self.attempt else {
            return;
        };
        let csma = self.params.csma;
        match &mut attempt.phase {
            Phase::Sensing { period, ccas_left } if clear => {
                *period += 1;
                *ccas_left = ccas_left.saturating_sub(1);
            }
            _ => {
                attempt.phase = Phase::NeedsBackoff;
                attempt.backoff_range = (2 * attempt.backoff_range).min(backoff_range(csma.max_be));
                if attempt.backoffs >= csma.max_backoffs || attempt.is_single_try() {
                    count(&mut self.counters.access_failures);
                    self.give_up(now);
                } else {
                    attempt.backoffs += 1;
                }
            }
        }
    }

    /// Starts to await the acknowledgement of the frame just sent. A broadcast is finished at once.
    pub(super) fn handle_cap_sent(&mut self, now: Instant) {
        let (Some(attempt), Some(tracker)) = (&mut self.attempt, &self.tracker) else {
            return;
        };
        attempt.phase = Phase::AwaitingAck(tracker.schedule.ack_window(now));
        if attempt.is_broadcast() {
            self.open_follow_up_window(now);
            self.finish_attempt(TxStatus::Unconfirmed, now);
        }
    }

    /// Lets a command or request in the next [`FOLLOW_UP_PERIODS`] count as a follow-up.
    pub(super) fn open_follow_up_window(&mut self, now: Instant) {
        if let Some(tracker) = &self.tracker {
            self.follow_up_until = tracker.after_periods(now, FOLLOW_UP_PERIODS);
        }
    }

    /// Finishes the attempt if this acknowledgement is the one that it awaits.
    pub(super) fn handle_ack(&mut self, sequence: u8, now: Instant) {
        if (self.attempt).is_some_and(|it| it.awaits_ack() && it.sequence == sequence) {
            self.confirm_association(now);
            self.finish_attempt(TxStatus::Acknowledged, now);
        }
    }

    /// Retries the frame or gives it up, if its acknowledgement can no longer come.
    pub(super) fn check_ack_timeout(&mut self, now: Instant) {
        let Some(attempt) = &mut self.attempt else {
            return;
        };
        if !matches!(attempt.phase, Phase::AwaitingAck(it) if self.radio.listen_start(it, now).is_none())
        {
            return;
        }
        let csma = self.params.csma;
        if attempt.transmissions > csma.max_retries.min(u8::MAX - 1) || attempt.is_single_try() {
            count(&mut self.counters.unacknowledged);
            self.give_up(now);
        } else {
            count(&mut self.counters.retries);
            (attempt.phase, attempt.backoffs) = (Phase::NeedsBackoff, 0);
            attempt.backoff_range = backoff_range(csma.min_be);
        }
    }

    fn give_up(&mut self, now: Instant) {
        let tried = (self.attempt).is_some_and(|attempt| attempt.transmissions > 0);
        if let Some(tracker) = &mut self.tracker {
            // The cause may be that the device has been expelled, which the next beacon would show.
            tracker.require_next_beacon();
        }
        let status = match tried {
            true => TxStatus::Unacknowledged,
            false => TxStatus::NotSent,
        };
        self.finish_attempt(status, now);
    }

    fn finish_attempt(&mut self, status: TxStatus, now: Instant) {
        match self.attempt.take().map(|attempt| attempt.frame) {
            Some(CapFrame::Command(_)) => self.handle_command_sent(status, now),
            Some(CapFrame::Data(_)) => self.queues.finish(ChannelAccess::Cap, status),
            None => {}
        }
    }
}
