//! Drives the device's radio: plans the next task at each poll, and dispatches its outcome.

use micros::{Duration, Instant, count};

use super::Device;
use super::scan::Scan;
use super::task::RadioTask;
use crate::radio::{Command, Mac, Operation, Outcome, Step};
use crate::scheduler::{Channel, Decision, RadioScheduler, RxWindow, is_late};
use crate::wire::Body;

impl Mac for Device {
    fn poll(&mut self, now: Instant) -> Step {
        self.has_new_work = false;
        // If a chosen action cannot be carried out, preparing it still changes the state. So the
        // next plan does not offer it again, and the loop ends.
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
        let received = self.radio.handle_outcome(now, outcome, &mut self.counters);
        match self.running.take() {
            Some(RadioTask::Cca) => self.handle_cca(outcome == Outcome::Clear, now),
            Some(RadioTask::Csma) => self.handle_cap_sent(now),
            _ => {}
        }
        if let Some(received) = received.filter(|_| self.state.is_awake()) {
            self.receive(received, now);
        }
    }

    fn wants_radio(&self) -> bool {
        self.has_new_work && self.running == Some(RadioTask::Listen)
    }

    fn has_events(&self) -> bool {
        self.queues.has_events()
    }
}

impl Device {
    /// Handles timeouts, and offers everything that the radio could do next to a new scheduler.
    fn plan(&mut self, now: Instant) -> RadioScheduler<RadioTask> {
        let mut scheduler = RadioScheduler::new(self.radio, now);
        self.check_missed_beacons(now);
        self.check_ack_timeout(now);
        scheduler.wake_at(self.handle_timeouts(now));
        if !self.state.is_awake() {
            return scheduler;
        }
        if self.tracker.is_none() && self.scan.is_none() {
            self.scan = Some(Scan::new(self.radio.spreading_factor, now));
        }
        if let Some(scan) = &mut self.scan {
            scheduler.offer_window(scan.window(&self.radio, now), RadioTask::Listen);
            self.plan_lost_beacon(&mut scheduler);
            return scheduler;
        }
        if self
            .pending_ack
            .take_if(|ack| is_late(ack.at, now))
            .is_some()
        {
            count(&mut self.counters.late);
        }
        if let Some(ack) = self.pending_ack {
            scheduler.offer_action(ack.at, RadioTask::SendAck);
            return scheduler;
        }
        self.plan_contention(now, &mut scheduler);
        self.plan_beacon(&mut scheduler);
        self.plan_downlink(now, &mut scheduler);
        self.plan_uplink(now, &mut scheduler);
        self.plan_cap_listening(now, &mut scheduler);
        self.plan_multicast(now, &mut scheduler);
        self.plan_neighbour_scan(now, &mut scheduler);
        scheduler
    }

    /// Offers the CAP while the device awaits a response, a reply or an announced broadcast.
    fn plan_cap_listening(&self, now: Instant, scheduler: &mut RadioScheduler<RadioTask>) {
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
            scheduler.offer_window(window, RadioTask::Listen);
        }
    }

    fn plan_multicast(&self, now: Instant, scheduler: &mut RadioScheduler<RadioTask>) {
        if let Some(tracker) = self.tracker.as_ref().filter(|_| self.receives_multicast)
            && !self.attempt.is_some_and(|attempt| attempt.awaits_ack())
        {
            for window in tracker.multicast_windows(now) {
                scheduler.offer_window(window, RadioTask::Downlink);
            }
        }
    }

    /// Builds the command of a transmission or channel assessment. Returns `None` if the action has
    /// been dropped or postponed.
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
}
