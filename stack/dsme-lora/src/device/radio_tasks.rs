//! Drives the device's radio: plans the next task at each poll, and dispatches its outcome.

use micros::{Duration, Instant, count};

use super::Device;
use super::association::Stage;
use super::clock::ROUNDING;
use super::scan::Scan;
use crate::params::RxWindowMode;

use crate::radio::{Command, FrameBytes, Mac, Operation, Outcome, Step};
use crate::scheduler::{Channel, Decision, MIN_LEAD_TIME, RadioScheduler, RxWindow, is_late};
use crate::service::{ChannelAccess, TxStatus};
use crate::wire::{Address, Body, Header};

/// The purpose of a radio command. It tells the device how to handle the outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RadioTask {
    /// Listening for the beacon with this number.
    Beacon(u32),
    /// Listening for a frame at a known time, which other work does not cut short.
    Downlink,
    /// Listening in the CAP or for any beacon, which other work may cut short.
    Listen,
    /// Listening for an acknowledgement.
    AwaitAck,
    /// Sending an acknowledgement.
    SendAck,
    /// Sending in the slot with this number.
    Uplink(u64),
    /// When offered, the next step of CSMA-CA. When running, its transmission.
    Csma,
    /// Assessing the channel for CSMA-CA.
    Cca,
}

impl Mac for Device {
    fn poll(&mut self, now: Instant) -> Step {
        self.has_new_work = false;
        // An action that turns out to be impossible changes the state, so the next plan leaves it
        // out.
        loop {
            let (command, task) = match self.plan(now).decide() {
                Decision::Sleep(until) => return Step::Sleep { until },
                Decision::Listen(command, task) => (command, task),
                Decision::Execute(at, task) => match self.prepare_command(at, task) {
                    Some(action) => action,
                    None => continue,
                },
            };
            if let (RadioTask::Beacon(number), Some(tracker)) = (task, &mut self.tracker) {
                tracker.listening_for = Some(number);
            }
            self.running = Some(task);
            return Step::Run(command);
        }
    }

    fn complete(&mut self, now: Instant, outcome: Outcome<'_>) {
        let heard = self.radio.handle_outcome(now, outcome, &mut self.counters);
        match self.running.take() {
            Some(RadioTask::Cca) => self.handle_cca(outcome == Outcome::Clear, now),
            Some(RadioTask::Csma) => self.handle_cap_sent(now),
            _ => {}
        }
        if let Some(heard) = heard.filter(|_| self.state.is_awake()) {
            self.receive(heard, now);
        }
    }

    fn wants_radio(&self) -> bool {
        self.has_new_work && self.running == Some(RadioTask::Listen)
    }

    fn has_events(&self) -> bool {
        self.mailbox.has_events()
    }
}

impl Device {
    /// Handles timeouts, and offers everything that the radio could do next to a new scheduler.
    fn plan(&mut self, now: Instant) -> RadioScheduler<RadioTask> {
        let mut agenda = RadioScheduler::new(self.radio, now);
        self.check_missed_beacons(now);
        self.check_ack_timeout(now);
        agenda.wake_at(self.handle_timeouts(now));
        if !self.state.is_awake() {
            return agenda;
        }
        if self.tracker.is_none() && self.scan.is_none() {
            self.scan = Some(Scan::new(self.radio.spreading_factor, now));
        }
        if let Some(scan) = &mut self.scan {
            agenda.offer_window(scan.window(&self.radio, now), RadioTask::Listen);
            self.plan_lost_beacon(&mut agenda);
            return agenda;
        }
        if self
            .pending_ack
            .take_if(|ack| is_late(ack.at, now))
            .is_some()
        {
            count(&mut self.counters.late);
        }
        if let Some(ack) = self.pending_ack {
            agenda.offer_action(ack.at, RadioTask::SendAck);
            return agenda;
        }
        self.plan_contention(now, &mut agenda);
        self.plan_beacon(&mut agenda);
        self.plan_downlink(now, &mut agenda);
        self.plan_uplink(now, &mut agenda);
        self.plan_cap_listening(now, &mut agenda);
        self.plan_multicast(now, &mut agenda);
        self.plan_neighbour_scan(now, &mut agenda);
        agenda
    }

    /// Accounts for beacons that have passed unreceived, and starts a scan if too many were missed.
    fn check_missed_beacons(&mut self, now: Instant) {
        let Some(tracker) = &mut self.tracker else {
            return;
        };
        if tracker.advance(&self.radio, now) {
            count(&mut self.counters.missed_beacons);
            if tracker.is_lost() {
                count(&mut self.counters.sync_losses);
                self.scan = Some(Scan::for_schedule(&tracker.schedule, false, now));
            }
        }
        if (self.mailbox.ack_beacon()).is_some_and(|beacon| beacon < tracker.upcoming) {
            self.mailbox.handle_ack_bitmap(&[], &mut self.counters);
        }
    }

    /// Offers the next beacon that the device needs. An idle device skips some.
    fn plan_beacon(&self, agenda: &mut RadioScheduler<RadioTask>) {
        let Some(tracker) = &self.tracker else { return };
        let params = self.params;
        let idle = params.windows == RxWindowMode::Measured
            && !params.indirect
            && !params.listen_in_cap
            && (self.association()).is_some_and(|member| member.stage == Stage::Ready)
            && !self.receives_multicast
            && self.attempt.is_none()
            && self.mailbox.ack_beacon().is_none();
        let number = tracker.next_beacon(idle);
        let window = tracker.beacon_window(number, params.windows);
        agenda.offer_window(window, RadioTask::Beacon(number));
        if params.windows == RxWindowMode::WholeSlot {
            let rest_of_slot = tracker.beacon_window(number - 1, params.windows);
            agenda.offer_window(rest_of_slot, RadioTask::Downlink);
        }
    }

    /// Offers the next beacon time of the lost network, between the dwells of a scan. That costs
    /// almost nothing, and ends the scan at once if only the link was down.
    fn plan_lost_beacon(&self, agenda: &mut RadioScheduler<RadioTask>) {
        if let Some(tracker) = &self.tracker
            && tracker.clock().is_calibrated()
            && self.association().is_some()
        {
            agenda.offer_window(
                tracker.beacon_window(tracker.upcoming, RxWindowMode::Measured),
                RadioTask::Downlink,
            );
        }
    }

    /// Offers the next two slots of the downlink GTS, since the first may already be over.
    fn plan_downlink(&self, now: Instant, agenda: &mut RadioScheduler<RadioTask>) {
        let cell = self
            .association()
            .and_then(|member| member.allocation.downlink);
        let Some((tracker, cell)) = self.tracker.as_ref().zip(cell) else {
            return;
        };
        let first = cell.next_slot(&tracker.schedule, tracker.slot_at(now));
        for slot in [first, cell.next_slot(&tracker.schedule, first + 1)] {
            let window = tracker.slot_window(slot, self.params.windows);
            agenda.offer_window(window, RadioTask::Downlink);
        }
    }

    /// Offers the first uplink slot in which the oldest GTS frame is affordable.
    fn plan_uplink(&mut self, now: Instant, agenda: &mut RadioScheduler<RadioTask>) {
        let cell = self.uplink_gts();
        let (Some(tracker), Some(cell), Some(frame)) =
            (&self.tracker, cell, self.mailbox.head(ChannelAccess::Slot))
        else {
            return;
        };
        let (schedule, clock) = (&tracker.schedule, tracker.clock());
        let affordable =
            (self.uplink_duty).affordable_at(schedule.payload_airtime(frame.payload.len()));
        let earliest = clock.remote(affordable.max(now) + MIN_LEAD_TIME + ROUNDING);
        let slot = cell.next_slot(schedule, schedule.slot_with_frame_after(earliest));
        let at = clock.local(schedule.frame_start(slot));
        // Otherwise a beacon must come first, and that is planned anyway.
        if tracker.may_send(at)
            && self
                .mailbox
                .can_await_ack(schedule.beacon_of_slot(slot).wrapping_add(1))
        {
            agenda.offer_action(at, RadioTask::Uplink(slot));
        }
    }

    /// Offers the CAP while the device awaits a response, a reply or an announced broadcast.
    fn plan_cap_listening(&self, now: Instant, agenda: &mut RadioScheduler<RadioTask>) {
        let Some(tracker) = &self.tracker else { return };
        let until = if self.params.listen_in_cap && self.association().is_some() {
            Instant::NEVER
        } else {
            let answer = self
                .pending_command
                .map_or(Instant::ZERO, |it| it.response_deadline);
            answer.max(self.reply_until).max(self.broadcast_until)
        };
        if until > now && !self.attempt.is_some_and(|attempt| attempt.awaits_ack()) {
            let clock = tracker.clock();
            let cap = tracker.schedule.cap_at(clock.remote(now));
            let window = RxWindow::common(clock.local(cap.start), clock.local(cap.end).min(until));
            agenda.offer_window(window, RadioTask::Listen);
        }
    }

    fn plan_multicast(&self, now: Instant, agenda: &mut RadioScheduler<RadioTask>) {
        if let Some(tracker) = self.tracker.as_ref().filter(|_| self.receives_multicast)
            && !self.attempt.is_some_and(|attempt| attempt.awaits_ack())
        {
            for window in tracker.multicast_windows(now) {
                agenda.offer_window(window, RadioTask::Downlink);
            }
        }
    }

    /// Builds the command of an action. Returns `None` if it is not to run after all.
    fn prepare_command(&mut self, at: Instant, task: RadioTask) -> Option<(Command, RadioTask)> {
        let (operation, task) = match task {
            RadioTask::Uplink(slot) => return Some((self.send_in_slot(at, slot)?, task)),
            RadioTask::SendAck => (self.send_ack(at)?, task),
            _ => self.next_csma_operation(at)?,
        };
        Some((self.radio.command(at, Channel::Common, operation), task))
    }

    fn send_ack(&mut self, at: Instant) -> Option<Operation> {
        let ack = self.pending_ack.take()?;
        let mut frame = ack.header.emit(Body::Ack);
        if !ack.is_unsecured {
            frame = self.secure_frame(frame)?;
        }
        let airtime = self.tracker.as_ref()?.schedule.airtime(frame.len());
        if !self.common_duty.try_spend(airtime, Duration::ZERO, at) {
            count(&mut self.counters.duty_deferrals);
            return None;
        }
        Some(Operation::Transmit(frame))
    }

    fn send_in_slot(&mut self, at: Instant, slot: u64) -> Option<Command> {
        let (short, gts) = (self.short_address()?, self.uplink_gts()?.index());
        let tracker = self.tracker.as_ref()?;
        let (schedule, hopping) = (tracker.schedule, tracker.hopping);
        let (from, sequence) = (
            Address::Short(short),
            schedule.uplink_sequence(slot, tracker.epoch),
        );
        let header = Header::new(tracker.pan_id, from, Address::COORDINATOR, sequence);
        let frame = header.emit(Body::Data(&self.mailbox.head(ChannelAccess::Slot)?.payload));
        let sealed = self.secure_frame(frame);
        let paid = |frame: &FrameBytes| {
            (self.uplink_duty).try_spend(schedule.airtime(frame.len()), Duration::ZERO, at)
        };
        let Some(frame) = sealed.filter(paid) else {
            // The slot was chosen to be affordable. If the frame is refused anyway, it must leave
            // the queue, or it would be planned forever.
            count(&mut self.counters.duty_deferrals);
            self.mailbox.finish(ChannelAccess::Slot, TxStatus::NotSent);
            return None;
        };
        if self.params.beacon_acks {
            let beacon = schedule.beacon_of_slot(slot).wrapping_add(1);
            self.mailbox.await_ack(beacon, schedule.ack_bit(slot, gts));
        } else {
            self.mailbox
                .finish(ChannelAccess::Slot, TxStatus::Unconfirmed);
        }
        let channel = Channel::Uplink(schedule.uplink_hz(slot, gts, hopping));
        Some((self.radio).command(at, channel, Operation::Transmit(frame)))
    }
}
