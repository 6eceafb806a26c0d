//! Drives the coordinator's radio: plans the next task at each poll, and dispatches its outcome.

use micros::{Instant, count};

use super::Coordinator;
use super::budget::AirtimePriority;
use super::neighbours::OwnBeacons;
use super::task::RadioTask;
use crate::radio::{Command, FrameBytes, Mac, Operation, Outcome, Step};
use crate::scheduler::{Channel, Decision, RadioScheduler, ReceivedFrame, RxWindow, is_late};
use crate::wire::Body;

impl Mac for Coordinator<'_> {
    fn poll(&mut self, now: Instant) -> Step {
        (self.has_new_work, self.last_polled) = (false, now);
        // If a chosen action cannot be carried out, preparing it still changes the state. So the
        // next plan does not offer it again, and the loop ends.
        loop {
            let (command, task) = match self.plan(now).decide() {
                Decision::Sleep(until) => return Step::Sleep { until },
                Decision::Listen(command, task) => (command, task),
                Decision::Execute(at, task) => match self.prepare_command(at, task) {
                    Some(command) => (command, task),
                    None => continue,
                },
            };
            self.running = Some(task);
            return Step::Run(command);
        }
    }

    fn complete(&mut self, now: Instant, outcome: Outcome<'_>) {
        self.last_polled = now;
        let received = self.radio.handle_outcome(now, outcome, &mut self.counters);
        let task = self.running.take();
        match (task, received) {
            (Some(RadioTask::Beacon), _) => self.expel_unallocated(now),
            (Some(RadioTask::SendInCap), _) => self.handle_cap_sent(now),
            (Some(RadioTask::Uplink { slot, gts }), Some(received)) => {
                self.receive_in_slot(&received, slot, gts)
            }
            (Some(RadioTask::ListenInCap | RadioTask::AwaitAck), Some(received)) => {
                self.receive_in_cap(&received)
            }
            (Some(RadioTask::Neighbour), Some(received)) => {
                self.receive_from_neighbour(&received, now)
            }
            _ => {}
        }
        if task == Some(RadioTask::ListenInCap) {
            self.neighbours.steer(&mut self.origin, &self.schedule, now);
        }
    }

    fn wants_radio(&self) -> bool {
        self.has_new_work && self.running == Some(RadioTask::ListenInCap)
    }

    fn has_events(&self) -> bool {
        !self.events.is_empty() || self.queue.next_finished().is_some()
    }
}

impl Coordinator<'_> {
    /// Offers everything that the radio could do next to a new scheduler.
    fn plan(&mut self, now: Instant) -> RadioScheduler<RadioTask> {
        let mut scheduler = RadioScheduler::new(self.radio, now);
        self.plan_beacon(now, &mut scheduler);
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
        let awaiting_ack = self.plan_contention(now, &mut scheduler);
        self.queue.remove_unreported();
        self.plan_downlink(now, &mut scheduler);
        let cap = self.schedule.cap_at(now - self.origin);
        if !awaiting_ack {
            let window = RxWindow::common(self.origin + cap.start, self.origin + cap.end);
            scheduler.offer_window(window, RadioTask::ListenInCap);
            self.plan_multicast(now, &mut scheduler);
        }
        let next_number = self.next_beacon.number;
        (self.neighbours).plan(
            &self.schedule,
            self.origin,
            next_number,
            now,
            &mut scheduler,
        );
        self.plan_uplink(now, self.schedule.slot_at(cap.start), &mut scheduler);
        scheduler
    }

    /// Builds the command of a transmitting task. Returns `None` if the transmission has been
    /// dropped or postponed.
    fn prepare_command(&mut self, at: Instant, task: RadioTask) -> Option<Command> {
        let frame = match task {
            RadioTask::Beacon => self.send_beacon(at),
            RadioTask::SendAck => self.send_ack(at),
            RadioTask::Downlink(index) => self.send_in_slot(at, index),
            RadioTask::Multicast => self.transmit_multicast(at),
            _ => self.transmit_in_cap(at),
        }?;
        Some((self.radio).command(at, Channel::Common, Operation::Transmit(frame)))
    }

    fn receive_from_neighbour(&mut self, received: &ReceivedFrame<'_>, now: Instant) {
        let own = OwnBeacons {
            pan_id: self.pan_id,
            schedule: &self.schedule,
            origin: &mut self.origin,
            next_number: self.next_beacon.number,
            beacon_allowed_at: self.budget.beacon_allowed_at(),
        };
        (self.neighbours).handle_frame(received, own, now, &mut self.counters);
    }

    fn send_ack(&mut self, at: Instant) -> Option<FrameBytes> {
        let ack = self.pending_ack.take()?;
        let mut frame = ack.header.emit(Body::Ack);
        if !ack.is_unsecured {
            frame = self.secure_frame(frame, ack.header.destination)?;
        }
        let is_allowed =
            (self.budget).try_spend(AirtimePriority::Ack, self.schedule.airtime(frame.len()), at);
        if !is_allowed {
            count(&mut self.counters.duty_deferrals);
        }
        is_allowed.then_some(frame)
    }
}
